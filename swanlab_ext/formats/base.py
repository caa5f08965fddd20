"""What every log format shares. A format is a subclass that reads lines into launches."""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic

import numpy as np

from swanlab_ext import limits
from swanlab_ext.errors import LimitError
from swanlab_ext.failures.evidence import ErrorReader
from swanlab_ext.formats.common.cells import CellReader, Cells, CellStyle
from swanlab_ext.formats.common.derive import Derivation, L
from swanlab_ext.formats.common.literals import Dump, facts_in_line
from swanlab_ext.formats.common.logged_launch import Keys, LoggedLaunch
from swanlab_ext.formats.common.markers import SAVES, TEXTS, Event, Marker
from swanlab_ext.formats.common.patterns import Found, Patterns, matches
from swanlab_ext.formats.common.step_block import StepBlock
from swanlab_ext.formats.line_filter import Content, LineFilter
from swanlab_ext.language import say
from swanlab_ext.line_parts import CUT, clock_in, loose_clock_in
from swanlab_ext.model import metrics
from swanlab_ext.model.notices import LINE_CUT
from swanlab_ext.model.series import Floats
from swanlab_ext.pattern_set import LineSearch
from swanlab_ext.plain import flatten

Marks = Sequence[re.Pattern[str]]

_SAME_MOMENT_S = 2.0
_RELAUNCH_S = 30.0
_PLACES_NAMED = 3
_STEP_LINES_BEFORE_BLOCK = (16, 17)  # without others between them. One of the two ends a step that has two lines


@dataclass
class Lines:
    """Some lines of one file, without the empty ones."""

    path: Path
    texts: list[str]
    numbers: Sequence[int]  # as an editor shows them
    first: int = 0  # how many lines of the source precede them
    next_number: int = 0  # of the line that follows them
    overlong: list[int] = field(default_factory=list)  # the numbers of lines that were left out
    is_unfinished: bool = False  # they end the file, and more of the last one may yet be written
    text: str = field(default="", init=False)  # that they were cut from, if it is just these lines


class Role(Enum):
    """What a format's files are to their job."""

    STEPS = auto()  # the record of its steps
    SNAPSHOT = auto()  # its whole history so far, saved again with each checkpoint
    CONSOLE = auto()  # settings, errors, and metric lines that name no step
    COPY = auto()  # a second record of the steps, which fills the gaps of the first, or stands in for it


class LogFormat(Generic[L]):
    """Reads one source, line by line, into `launches`.

    A subclass sets the class variables, and writes `read_step`, `read_other` and `derive`. They report what they find
    through `row`, `header` and `problem`.
    """

    names: ClassVar[tuple[str, ...]]  # for --format; the first is the default label
    step_mark: ClassVar[re.Pattern[str] | None]  # found in step lines only: decides the format
    header_mark: ClassVar[re.Pattern[str] | None] = None  # identifies a file of this format that has no steps
    markers: ClassVar[tuple[Marker, ...]] = ()  # besides the saves, which all formats share
    # A pattern that is found in each line that `read_step` or `read_other` takes. Other lines are passed over in
    # bulk, unless the format is `in_list` just then. It is not inherited, and without it all lines are read.
    line_words: ClassVar[str]
    launch_type: ClassVar[type[Any]] = LoggedLaunch
    cell_style: ClassVar[CellStyle]  # for `cells`, where its step lines are `name: value` cells
    role: ClassVar[Role] = Role.STEPS
    has_companions: ClassVar[bool] = False  # snapshots and consoles may tell more of its launches
    file_names: ClassVar[tuple[str, ...]] = ()  # its files' own names, which are read wherever they lie
    is_console: ClassVar[bool] = True  # its lines are worth keeping as the experiment's console
    in_time_order: ClassVar[bool] = True  # if not, only the first clock in the header is sure to precede training
    logs_mean_loss: ClassVar[bool] = True  # over the steps since its last line
    every_rank_logs: ClassVar[bool] = False  # each rank prints step lines of its own
    whole_document: ClassVar[bool] = False  # read_step gets all of the text at once
    without_fixed_length: ClassVar[tuple[str, ...]] = ()  # the names under which only a count gives tokens/s

    def __init__(
        self,
        path: Path,
        label: str | None = None,
        foreign_marks: Marks = (),
        patterns: Patterns = (),
        logging_steps: int | None = None,
    ) -> None:
        """`foreign_marks` find other frameworks' step lines in the same log. The last two arguments are the user's."""
        self.logging_steps = logging_steps
        self._patterns = patterns
        self._forced_label = label
        self._foreign_marks = foreign_marks
        self.launch: L = self.launch_type(label or self.names[0], path)
        self.launches = [self.launch]
        self._lines = Lines(path, [], [])
        self._line = 0
        self._errors = ErrorReader(self.launch.ending)
        self._markers = (*self.markers, *SAVES)
        self._headers_seen: set[str] = set()
        self._dump: Dump | None = None
        self._rows_at_foreign_step: int | None = None
        self.in_list = False  # the next line may count whatever it says, as in a list of settings
        self.bytes_read = 0  # by `read_file`

    @cached_property
    def cells(self) -> CellReader:
        return CellReader(self.cell_style)

    @property
    def has_trained(self) -> bool:
        """Whether the present launch has logged a training row."""
        return bool(self.launch.steps)

    def read_step(self, line: str) -> bool:
        """Read the line if it holds a step, and say whether it did. This is called for most lines: be quick."""
        raise NotImplementedError

    def read_steps(self, texts: list[str]) -> bool:
        """Read the steps that are printed like the last one, which is `texts[0]`, and give them to `rows`. Optional."""
        return False

    def read_file(self, path: Path) -> None:
        """Read what was added to the file. Only a format of binary files does this, in place of `read_step`."""
        raise NotImplementedError

    def read_other(self, line: str) -> None:
        """Read settings and evaluations."""

    def pause(self, final: bool) -> None:
        """Called after the last line that there is for now, or with `final` at all."""
        if final and self._dump:
            self._dump.close()
        for launch in self.launches:
            launch.gather()

    @staticmethod
    def derive(run: Derivation[L]) -> None:
        """Add the common metrics to a launch, now that settings from other files and flags are known."""
        run.samples_from_batch()
        if "seq_length" in run.facts:
            run.tokens_from_length()

    def feed(self, lines: Lines, line_filter: LineFilter | None = None) -> tuple[list[str], bool]:
        """Read more lines. Returns those that held no step, and whether they may hold another format's."""
        self._lines = lines
        others = []
        read_step = self.read_step
        texts = lines.texts
        search = LineSearch(texts, lines.text)
        may_hold_step = False
        place = after_step = step_lines = 0
        while place < len(texts):
            line = texts[place]
            self._line = lines.first + place
            if read_step(line):
                step_lines += 1
                if "CANCELLED" in line:  # SLURM writes this into the middle of whatever was being printed
                    self.read_errors(line)
                elif step_lines in _STEP_LINES_BEFORE_BLOCK and self._read_block():
                    place = self._line - lines.first
                    step_lines = 0
                after_step = place + 1
            else:
                step_lines = 0
                content = Content.STEP
                if line_filter:
                    sought = line_filter.after_prefixes if self._errors.has_task_prefixes else line_filter.at_first
                    content = line_filter.content_of(line, sought)
                if not content and self._may_pass_over:
                    end = search.next_from(place + 1, sought)
                    passed = texts[place:end]
                    self.pass_over(passed, lines.numbers[place:end])
                    others += passed
                    place = end
                    continue
                others.append(line)
                may_hold_step |= content is Content.STEP
                self.read_context(line, is_plain=content < Content.EVENT)
            place += 1
            if not self._patterns:
                continue
            for found in matches(self._patterns, line):
                if not found.is_whole:
                    self.problem(say("matched a pattern, but had a group that is cut short or is not a number"))
                if found.values:
                    self.add_found(found, line)
                if self.launch.steps and self.launch.row_lines[-1] == self._line:
                    after_step = place
        for number in lines.overlong:
            self.problem(say("had over {count:,} characters, and could not be read", count=limits.LINE_CHARS), number)
        if not self._is_after_foreign_step:
            self.launch.end_line = lines.first + len(lines.texts)
            earlier = [] if after_step else self.launch.ending.last_lines
            self.launch.ending.last_lines = [*earlier, *texts[after_step:][-3:]][-3:] if self.is_console else []
        return others, may_hold_step

    def _read_block(self) -> bool:
        """Read more steps at once, if nothing else wants to see each. The last of their lines is then the present."""
        if not self.launch.steps or self._patterns or self._errors.has_open_errors:
            return False
        place = self.launch.row_lines[-1] - self._lines.first
        return place >= 0 and self.read_steps(self._lines.texts[place:])

    @property
    def _may_pass_over(self) -> bool:
        is_in_dump = self._dump and self._dump.open
        needs_every_line = is_in_dump or self._patterns or self._errors.needs_every_line or self.in_list
        return not needs_every_line and "line_words" in vars(type(self))

    def pass_over(self, texts: list[str], numbers: Sequence[int]) -> None:
        """Do as `read_context` would with lines that have no telling word. `read_step` has seen only the first."""
        if not self._is_after_foreign_step:
            self._errors.pass_over(texts, numbers)
        if self._is_starting:
            self._date_start(texts)

    def add_found(self, found: Found, line: str) -> None:
        """Add what one of the user's patterns found."""
        launch = self.launch
        if found.step is None and not launch.steps:
            self.problem(say("matched a pattern that has no step group, but came before any step"))
            return
        step = launch.steps[-1] if found.step is None else found.step
        launch.pattern_keys.update(found.values)
        if launch.add_first(found.values, step, loose_clock_in(line)):
            self.problem(say("gave a pattern's metric a second value at one step, and the first was kept"))

    @property
    def _is_after_foreign_step(self) -> bool:
        """Whether another framework has trained since this launch's last step: what follows is not about it."""
        return self._rows_at_foreign_step == len(self.launch.steps)

    def read_context(self, line: str, is_plain: bool = False) -> None:
        """Read a line that holds no step: its settings, its clock and, unless it `is_plain`, its markers and errors."""
        if self._foreign_marks and any(mark.search(line) for mark in self._foreign_marks):
            self._end_at_foreign_step()
            return
        if self._dump and self._dump.open:
            self._dump.feed(line)
        self.read_other(line)
        if not is_plain:
            self.read_markers(line)
        if not self._is_after_foreign_step:
            self.read_errors(line, is_plain)
        if self._is_starting:
            self._date_start([line])
            for fact, value in facts_in_line(line).items():
                self.launch.facts.setdefault(fact, value)

    @property
    def _is_starting(self) -> bool:
        return not self.has_trained and not self.launch.finished and not self._errors.has_open_errors

    def _date_start(self, texts: list[str]) -> None:
        launch = self.launch
        if not launch.training_began and (self.in_time_order or not launch.started):
            clocks = map(clock_in, reversed(texts) if self.in_time_order else texts)
            launch.started = next(filter(None, clocks), launch.started)

    def read_errors(self, line: str, is_plain: bool = False) -> None:
        """Look for errors in the present line."""
        self._errors.feed(line, self._lines.path, self._lines.numbers[self._line - self._lines.first], is_plain)

    def training_goes_on(self, has_bar: bool = False) -> None:
        if self._errors.has_open_errors:
            self._errors.goes_on(has_bar)

    def _end_at_foreign_step(self) -> None:
        """End this launch's lines here, since another framework logs a step on the present line."""
        launch = self.launch
        if not launch.steps:
            launch.first_line = self._line + 1
            launch.started = None
            launch.finished = False
            self.training_goes_on()
        elif not self._is_after_foreign_step:
            launch.end_line = self._line
            self._rows_at_foreign_step = len(launch.steps)

    def label(self, name: str) -> None:
        """Name the framework, unless the user has."""
        self.launch.label = self._forced_label or name

    def header(self, once: str | None = None) -> None:
        """Report a line that a program prints as it starts. `once` names a line that no launch prints twice."""
        launch = self.launch
        died_in_training = launch.training_began and launch.has_error
        if self.has_trained or launch.finished or died_in_training or once in self._headers_seen:
            self.relaunch()
        elif self._errors.has_open_errors:
            self._errors.starts_again(self._lines.texts[self._line - self._lines.first])
        if once:
            self._headers_seen.add(once)

    def training_ends(self) -> None:
        if not self._is_after_foreign_step:
            self.launch.finished = True

    def read_markers(self, line: str) -> None:
        for marker in [marker for marker in self._markers if marker.words in line]:
            if found := marker.rest.match(line, line.rfind(marker.words) + len(marker.words)):
                self._apply(marker, found, line)

    def _apply(self, marker: Marker, found: re.Match[str], line: str) -> None:
        """Change the launch as a marker says."""
        event = marker.event
        facts: dict[str, Any] = {name: text for name, text in found.groupdict().items() if text}
        facts |= {name: int(text.replace(",", "")) for name, text in facts.items() if name not in TEXTS}
        step = facts.pop("step", None)
        if event is Event.LOADS and self.launch.training_began:
            self.relaunch()
        if event in (Event.HEADER, Event.LOADS, Event.RESUMES, Event.STARTS):
            self.header(marker.once)
        launch = self.launch
        if event is Event.FACT and self.has_trained:
            return
        if event is Event.RESUMES:
            launch.resumed_from = step or 0
        elif event is Event.STARTS:
            launch.started = clock_in(line) or launch.started
            launch.training_began = True
        elif event is Event.ENDS:
            self.training_ends()
        elif event in (Event.SAVES, Event.BEGINS_SAVE, Event.ENDS_SAVE):
            if self._is_after_foreign_step or (step is None and not launch.steps):
                return
            launch.add_extra({metrics.CHECKPOINT: 1.0}, step)
            launch.first_saved = launch.first_saved or clock_in(line)
            if "save_dir" in facts and "save_dir" in launch.all_facts():  # a setting names it better
                del facts["save_dir"]
            if event is not Event.SAVES:  # 0 says that no save has ended
                facts["saved_step"] = step if event is Event.ENDS_SAVE else launch.facts.get("saved_step", 0)
        launch.facts.update(facts)

    def relaunch(self) -> None:
        """Close the present launch, and begin the next with the present line."""
        if len(self.launches) >= limits.LAUNCHES_PER_FILE:
            raise LimitError(
                say("training starts over {count:,} times in it. Split it by job", count=limits.LAUNCHES_PER_FILE)
            )
        if self._dump:
            self._dump.close()
        if not self._is_after_foreign_step:
            self.launch.end_line = self._line
        self.launch = self.launch_type(self.launch.label, self._lines.path, self._line)
        self.launches.append(self.launch)
        self._errors = ErrorReader(self.launch.ending)
        self.in_list = False
        self._headers_seen = set()
        self._rows_at_foreign_step = None

    def row(self, step: int, time: float | None, keys: Keys, values: Collection[float]) -> bool:
        """Add a training step. A step that goes back begins a new launch, unless another rank is repeating it."""
        launch = self.launch
        if not 0 <= step <= limits.STEP:
            self.unreadable()
            return False
        if self._dump:  # it has lost its end, if it is still open
            self._dump.close()
            self._dump = None
        if launch.steps and step <= launch.steps[-1]:
            place = bisect_left(launch.steps, step)
            apart = None if time is None else abs(time - launch.times[place])
            if step == launch.steps[-1] and (apart is None or apart < _RELAUNCH_S):
                self.problem(say("repeated the step before, whose first values were kept"))
                return False
            if launch.steps[place] == step and apart is not None and apart < _SAME_MOMENT_S:
                return False
            self.relaunch()
        elif self._errors.has_open_errors:
            self._errors.goes_on()
        self.launch.add_row(step, time, self._line, keys, values)
        return True

    def rows(self, block: StepBlock, steps: Floats, keys: Keys, values: Sequence[Floats | float]) -> bool:
        """Add the block's steps but its first. Unless they all simply rise, they are left to `read_step`."""
        first_line = self.launch.row_lines[-1] + block.lines_a_step
        if self._line != first_line - 1 or not (np.diff(steps) > 0).all() or steps[-1] > limits.STEP:
            return False
        lines = range(first_line, first_line + (len(steps) - 1) * block.lines_a_step, block.lines_a_step)
        self.launch.add_rows(steps[1:], block.times[1:], lines)
        self.launch.extend_rows(keys, np.column_stack(np.broadcast_arrays(*values))[1:])
        self._line = lines.stop - 1
        return True

    def is_usable(self, cells: Cells, body: str) -> bool:
        """Report a line that is cut. Its whole cells count, unless the launch's id would be made from them."""
        half_written = self._lines.is_unfinished and body.endswith(CUT) and not self.launch.steps
        if cells.cut or half_written:
            self.unreadable(CUT)
        return not half_written

    def collect_dump(self, line: str, start: int, accept: Callable[[dict[str, Any]], bool] = bool) -> None:
        """Begin to read a printed dict of settings. Those that `accept` refuses are something else."""
        if self._dump:
            self._dump.close()
        launch = self.launch
        place = self._place()

        def done(settings: dict[str, Any], is_whole: bool) -> None:
            if not settings and not is_whole:
                launch.note(
                    say("The settings at {place} are cut, damaged or too large, and were left out", place=place)
                )
            elif not is_whole:
                launch.note(say("Some of the settings at {place} are cut or damaged, and were left out", place=place))
            if accept(settings):
                launch.config.update(flatten(settings))

        self._dump = Dump(line, start, done)

    def unreadable(self, line: str = "") -> None:
        """Report that the present line is a damaged step line."""
        if line.endswith(CUT):
            self.problem(LINE_CUT.say())
        else:
            self.problem(say("looked like a step but could not be read"))

    def problem(self, what: str, number: int | None = None) -> None:
        """Count a line, by default the present one, of which `what` is true."""
        launch = self.launch
        launch.problem_counts[what] = launch.problem_counts.get(what, 0) + 1
        if launch.problem_counts[what] <= _PLACES_NAMED:
            launch.problem_places.setdefault(what, []).append(self._place(number))

    def _place(self, number: int | None = None) -> str:
        return f"{self._lines.path.name}:{number or self._lines.numbers[self._line - self._lines.first]}"


def split_before(mark: re.Pattern[str], line: str) -> list[tuple[str, re.Match[str], str]]:
    """Return each match with the text before and after it, up to its neighbours: ranks glue their lines together."""
    pieces = []
    start = 0
    found = mark.search(line)
    while found:
        end = found.end()
        following = mark.search(line, end)
        pieces.append((line[start : found.start()], found, line[end : following.start()] if following else line[end:]))
        start = end
        found = following
    return pieces
