"""What every log format shares. A format is a subclass that reads lines into launches."""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, ClassVar

from swanlab_ext import limits
from swanlab_ext.errors import LimitError
from swanlab_ext.formats.derive import Derivation
from swanlab_ext.formats.failures import FailureWatch
from swanlab_ext.formats.launch import Keys, Launch
from swanlab_ext.formats.literals import Dump
from swanlab_ext.formats.scan import CUT, clock_in
from swanlab_ext.plain import flatten

_SAME_MOMENT_S = 2.0
_RELAUNCH_S = 30.0
_VERSIONS = re.compile(
    r"(PyTorch|torch|torch_npu|MindSpore|Megatron-Core|CANN|transformers)[ _]version[ .:=\"]{1,60}(\d[\w.+-]{1,30})"
)


class LogFormat:
    names: ClassVar[tuple[str, ...]]  # for --format; the first is the default label
    step_mark: ClassVar[re.Pattern[str] | None]  # found in step lines only: decides the format
    header_mark: ClassVar[re.Pattern[str] | None] = None  # identifies a file of this format that has no steps
    in_time_order: ClassVar[bool] = True  # if not, only the first clock in the header is sure to precede training
    whole_document: ClassVar[bool] = False  # read_step gets all of the text at once

    def __init__(self, path: Path, label: str | None = None, keep_console: bool = True) -> None:
        self.path = path
        self._forced_label = label
        self._keep_console = keep_console
        self.launch = Launch(label or self.names[0], path)
        self.launches = [self.launch]
        self._line_number = 0
        self._failures = FailureWatch()
        self._dump: Dump | None = None
        self._problems: dict[tuple[Launch, str], list[Any]] = {}

    def read_step(self, line: str) -> bool:
        """Read the line if it holds a step, and say whether it did. This is called for every line: be quick."""
        raise NotImplementedError

    def read_other(self, line: str) -> None:
        """Read settings, evaluations and markers."""

    def close(self) -> None:
        """Called after the last line."""

    @staticmethod
    def derive(run: Derivation) -> None:
        """Add the common metrics to one launch, now that settings from other files and flags are known."""

    def feed(self, path: Path, lines: Iterable[tuple[int, str]]) -> None:
        self.path = path
        keep_console = self._keep_console and not self.whole_document
        for self._line_number, line in lines:
            if len(line) > limits.LINE_CHARS and not self.whole_document:
                self.problem(f"over {limits.LINE_CHARS:,} characters long, and passed over")
                continue
            if not self.read_step(line):
                self._read_context(line)
            if keep_console:
                launch = self.launch
                launch.console.add(len(launch.steps), line)

    def _read_context(self, line: str) -> None:
        if self._dump and self._dump.open:
            self._dump.feed(line)
        self.read_other(line)
        launch = self.launch
        self._failures.feed(line, launch)
        if not launch.steps and not launch.finished and not launch.error:
            if "training" not in launch.traits and (self.in_time_order or not launch.started):
                launch.started = clock_in(line) or launch.started
            if "version" in line and (found := _VERSIONS.search(line)):
                name = found[1].lower().replace("pytorch", "torch").replace("-", "_")
                launch.facts.setdefault(f"{name}_version", found[2])

    def finish(self) -> list[Launch]:
        if self._dump:
            self._dump.abandon()
        self.close()
        for (launch, what), (count, *places) in self._problems.items():
            more = ", ..." if count > len(places) else ""
            launch.note(f"{count:,} line{'s' * (count > 1)} {what}: {', '.join(places)}{more}")
        return self.launches

    def label(self, name: str) -> None:
        self.launch.format = self._forced_label or name

    def header(self, once: str | None = None) -> None:
        """A line that a program prints as it starts. `once` names a line that no launch prints twice."""
        launch = self.launch
        if launch.steps or launch.finished or once in launch.traits:
            self.relaunch()
        elif launch.error:
            self._failures.training_goes_on(launch)
        if once:
            self.launch.traits.add(once)

    def training_starts(self, line: str) -> None:
        self.header()
        self.launch.started = clock_in(line) or self.launch.started
        self.launch.traits.add("training")

    def resumes(self, step: int) -> None:
        self.header()
        self.launch.resumed_from = step

    def relaunch(self) -> None:
        if len(self.launches) >= limits.LAUNCHES_PER_FILE:
            raise LimitError(f"training starts over {limits.LAUNCHES_PER_FILE:,} times in it; split it by job")
        if self._dump:
            self._dump.abandon()
        self.launch = Launch(self.launch.format, self.path)
        self.launches.append(self.launch)
        self._failures = FailureWatch()

    def row(self, step: int, time: float | None, keys: Keys, values: Collection[float]) -> bool:
        """Add a training step. A step that goes back begins a new launch, unless another rank is repeating it."""
        launch = self.launch
        if not 0 <= step <= limits.STEP:
            self.unreadable()
            return False
        if launch.steps and step <= launch.steps[-1]:
            place = bisect_left(launch.steps, step)
            apart = None if time is None else abs(time - launch.times[place])
            if step == launch.steps[-1] and (apart is None or apart < _RELAUNCH_S):
                self.problem("repeated the step before, whose first values were kept")
                return False
            if launch.steps[place] == step and apart is not None and apart < _SAME_MOMENT_S:
                return False
            self.relaunch()
        elif launch.error:
            self._failures.training_goes_on(launch)
        self.launch.add_row(step, time, keys, values)
        return True

    def collect_dump(self, line: str, start: int, accept: Callable[[dict[str, Any]], bool] = bool) -> None:
        """Begin to read a printed dict of settings. Those that `accept` refuses are something else."""
        if self._dump:
            self._dump.abandon()
        launch, place = self.launch, self._place()

        def done(settings: dict[str, Any] | None) -> None:
            if settings is None:
                launch.note(f"The settings at {place} are cut, damaged or past the size limits, and were left out")
            elif accept(settings):
                launch.config.update(flatten(settings))

        self._dump = Dump(line, start, done)

    def unreadable(self, line: str = "") -> None:
        if line.endswith(CUT):
            self.problem("cut short, and the incomplete part left out")
        else:
            self.problem("looked like a step but could not be read")

    def problem(self, what: str) -> None:
        entry = self._problems.setdefault((self.launch, what), [0])
        entry[0] += 1
        if len(entry) <= 3:
            entry.append(self._place())

    def _place(self) -> str:
        return f"{self.path.name}:{self._line_number}"


def split_before(mark: re.Pattern[str], line: str) -> list[tuple[str, re.Match[str], str]]:
    """Each match with the text before and after it, up to its neighbours: ranks glue their lines together."""
    pieces, start, found = [], 0, mark.search(line)
    while found:
        following = mark.search(line, found.end())
        end = following.start() if following else len(line)
        pieces.append((line[start : found.start()], found, line[found.end() : end]))
        start, found = found.end(), following
    return pieces
