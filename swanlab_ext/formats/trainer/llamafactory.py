"""LLaMA-Factory's `trainer_log.jsonl`, and the console of its v1 trainer."""

from swanlab_ext.formats.base import LogFormat, Role, split_before
from swanlab_ext.formats.common.cells import CellStyle
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.literals import json_numbers, json_object, whole_number
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.common.markers import STEP, Event, Marker
from swanlab_ext.formats.trainer.shared import ELAPSED, derive_common
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import clock_in
from swanlab_ext.model import metrics, token_formulas

_DURATION = lazy_regex(r"(?:(\d{1,5}) days?, )?(\d{1,5}):(\d\d):(\d\d)")
_CONSOLE_STEP = lazy_regex(r" >> epoch: (\d{1,9}), step: (\d{1,14}), (?=loss: )")
_TOKENS_PER_STEP = "train/tokens_per_step"
_KEYS = {
    "lr": metrics.LEARNING_RATE,
    "throughput": "perf/mean_job_tokens_per_s",
    "vram_allocated": metrics.PEAK_MEMORY,
    "vram_reserved": "perf/vram_reserved",
    "predict_loss": metrics.TEST_LOSS,
    "reward": metrics.REWARD,
}
# Two writers' clocks differ by the seconds between their starts; a restart sets the clock back to nearly nothing.
_RESTART_SHARE = 0.75


class LlamaFactory(LogFormat[LoggedLaunch]):
    """One JSON object in a line. It times the steps by `elapsed_time`, which also shows where a launch begins."""

    names = ("llamafactory",)
    has_companions = True
    file_names = ("trainer_log.jsonl",)
    is_console = False
    without_fixed_length = names
    step_mark = lazy_regex(r'"current_steps": ?\d|"loss": ?[^{}\n]{1,1000}"total_steps": ?\d')

    _has_empty_rows = False  # in the middle of the launch, where one would otherwise mean its end
    _elapsed = 0.0
    _since: tuple[int, float, float] | None = None  # step, seconds and tokens where the window began

    def read_step(self, line: str) -> bool:
        if '_steps"' not in line:
            return False
        for text in line.split("{")[1:] or [line]:
            row = json_object("{" + text, 0)
            if row is not None and "total_steps" in row:
                self._read_row(row)
            elif '_steps"' in text:
                self.unreadable(text)
        return True

    def _read_row(self, row: dict[str, object]) -> None:
        numbers = json_numbers(row)
        step, total = whole_number(row.get("current_steps", row.get("step"))), whole_number(row["total_steps"])
        if step is None or (row.get("loss") is not None and "loss" not in numbers):
            self.unreadable()
            return
        for name in ("current_steps", "step", "total_steps"):
            numbers.pop(name, None)
        if numbers.get("total_tokens") == 0:  # counting is off
            numbers = {name: value for name, value in numbers.items() if name not in ("total_tokens", "throughput")}
        values = {_KEYS.get(name) or metrics.trainer_key(name): value for name, value in numbers.items()}
        if found := _DURATION.fullmatch(str(row.get("elapsed_time"))):
            days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
            values[ELAPSED] = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
            if metrics.LOSS in values and values[ELAPSED] < _RESTART_SHARE * self._elapsed and self.launch.steps:
                self.relaunch()
                self._since = None
            self._elapsed = values[ELAPSED]
        if metrics.LOSS in values:
            self._read_training(step, values)
            self._has_empty_rows = len(self.launch.steps) > 1 and (self._has_empty_rows or self.launch.finished)
            self.launch.finished = False
            if total:
                self.launch.facts["total_steps"] = total
        elif self.launch.steps:
            self._read_pause(step, total, values)
        else:  # a job that only evaluates or predicts counts its batches
            self.launch.finished = step == total

    def _read_training(self, step: int, values: dict[str, float]) -> None:
        """Add a row, with the time and the tokens of one of its steps."""
        if ELAPSED in values:
            if self.launch.steps and step <= self.launch.steps[-1]:
                self.problem(
                    say(
                        "repeated a step while the clock ran on, as when two jobs write one file. Each step's first "
                        "row was kept, so the curve and the step times may mix both"
                    )
                )
                return
            now = (step, values[ELAPSED], values.get(metrics.TOTAL_TOKENS, 0.0))
            self._since = self._since or now
            steps, seconds, tokens = (new - old for new, old in zip(now, self._since, strict=True))
            if seconds > 0 and steps > 0:  # else let the window grow: the clock has whole seconds
                self._since = now
                values[metrics.STEP_TIME] = seconds / steps
                if tokens > 0:
                    values[_TOKENS_PER_STEP] = tokens / steps
        self.row(step, None, tuple(values), values.values())

    def _read_pause(self, step: int, total: int | None, values: dict[str, float]) -> None:
        """Read an evaluation, or the row without a loss that ends a run."""
        scores = {key: value for key, value in values.items() if key.startswith(("eval/", "test/"))}
        if scores:
            self.launch.add_extra(scores, step)
            if self._since and self._since[0] == step and ELAPSED in values:
                self.launch.add_extra({metrics.EVAL_TIME: values[ELAPSED] - self._since[1]}, step)
                self._since = (step, values[ELAPSED], self._since[2])
        elif metrics.EPOCH in values and total == self.launch.facts.get("total_steps"):
            # Evaluations of several data sets also give rows without a loss, in the middle of a run.
            self.launch.finished = not self._has_empty_rows or step >= 0.99 * (total or 0)

    @staticmethod
    def derive(run: Derivation[LoggedLaunch]) -> None:
        derive_common(run)
        run.alias("train/rewards/accuracies", "train/accuracy")  # DPO's, under the name that its Trainer uses
        run.elapsed = run.get(ELAPSED)
        run.samples_from_batch()
        if tokens := run.series.pop(_TOKENS_PER_STEP, None):
            run.tokens_from_count(tokens.at(run.step_time.steps), token_formulas.TOTAL_TOKENS)
        elif metrics.STEP_TIME in run.series:
            run.notices.append(say("No tokens/s: the log counts no tokens (train with include_num_input_tokens_seen)"))


class LlamaFactoryConsole(LogFormat[LoggedLaunch]):
    """`epoch: 0, step: 1, loss: 2.7, ...`: the rows of v1's `trainer_log.jsonl`, rounded but with a clock."""

    names = ("llamafactory-console",)
    role = Role.COPY
    without_fixed_length = names
    step_mark = _CONSOLE_STEP
    markers = (Marker("Resumed from checkpoint: step=", Event.RESUMES, STEP),)
    cell_style = CellStyle(
        separator=", ",
        name=lazy_regex(r"[\w/@.-]{1,400}"),
        keys=lambda names: tuple(map(metrics.trainer_key, names)),
        is_surely_cell=lazy_regex("total_steps: ").match,
    )

    def read_step(self, line: str) -> bool:
        pieces = split_before(_CONSOLE_STEP, line)
        for before, head, body in pieces:
            cells, numbers = self.cells.read(body)
            values = {metrics.EPOCH: float(head[1]), **dict(zip(cells.keys, numbers, strict=True))}
            total = whole_number(values.pop("train/total_steps", None))
            step, clock = int(head[2]), clock_in(before)
            if metrics.LOSS not in values:
                self.unreadable(line)
            elif self.is_usable(cells, body) and self.row(step, clock, tuple(values), values.values()):
                self.launch.time_last_row(clock)
                if total:
                    self.launch.facts["total_steps"] = total
        return bool(pieces)

    @staticmethod
    def derive(run: Derivation[LoggedLaunch]) -> None:
        derive_common(run)
        run.samples_from_batch()
