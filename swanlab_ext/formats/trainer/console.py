"""A Hugging Face Trainer's console: `{'loss': 1.2, 'learning_rate': 3e-05, 'epoch': 0.4}` between progress bars."""

import math
import re
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from swanlab_ext import limits
from swanlab_ext.formats.base import LogFormat, Role
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.literals import json_numbers, json_object, python_literal
from swanlab_ext.formats.common.patterns import Found
from swanlab_ext.formats.trainer.console_launch import ConsoleLaunch, Row
from swanlab_ext.formats.trainer.shared import BANNER, ELAPSED, derive_common, read_sizes, trainer_values
from swanlab_ext.formats.trainer.steps.transcript import UNKNOWN, Epoch, TrainingBars
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import clock_in, without_launcher
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import NUMBERED_ROWS, REACHED_STEP

_ROW = lazy_regex(
    r"\{'(?:loss|lm loss)': |\{'eps': [^,]{1,20}, 'objective/"  # the last is TRL's PPO
    r"|\{'(?=[^{}]{0,4000}, 'loss': [^{}]{0,4000}'epoch': )"
)
_OTHER_ROW = lazy_regex(r"\{'(?:eval_[^']{1,200}|train_runtime)': ")
_BAR = lazy_regex(r"\d%\|[^|]{0,400}\| ?(\d{1,14})/(\d{1,14}) \[(?:(\d{1,5}):)?(\d\d):(\d\d)<")
# The Trainer's bars have no title, and ms-swift's is "Train".
_OTHER_TITLE = lazy_regex(r"[A-Za-z)](?<!Train)(?<!Training): +\d{0,2}$")
_STATED_STEP = lazy_regex(r"(\d{1,14})(?:/(\d{1,14}))?")
_STEP_FIELDS = ("global_step/max_steps", "iteration", "global_step")  # ms-swift's
_INTERVAL_SETTING = lazy_regex(r"(?:^|, )(logging|eval)_steps=(\d{1,9}(?:\.\d{1,9})?),")
_BY_EPOCH_SETTING = lazy_regex(r"(?:^|, )(logging|eval)(?:uation)?_strategy=[<\w.]{0,20}(?i:epoch)")
_KAGGLE_RECORD = '{"stream_name":'
_WIPE_CHARS = 3
_PERCENT_CHARS = 3


class TrainerConsole(LogFormat[ConsoleLaunch]):
    """Collects the lines and the bars of each launch. Their steps are worked out at every pause."""

    names = ("hf-console",)
    role = Role.CONSOLE
    launch_type = ConsoleLaunch
    without_fixed_length = names
    markers = BANNER
    line_words = (
        r"\{'|\{.stream_name|world size:|Config \{|max_steps is given|Saving prediction results"
        "|(examples|[Ee]pochs?|steps) =|(logging|eval|evaluation)_st"
    )
    step_mark = None
    row_mark = lazy_regex(r"\{'loss': [^{}\n]{0,4000}'learning_rate': ")
    header_mark = lazy_regex(
        r"\[(?:INFO|WARNING)\|(?:\w{1,60}\.py:\d+\]|\d{4}-\d\d-\d\d )|\{'(?:loss|lm loss)': |, 'loss/policy_avg': "
        r"|, 'loss': [^{}\n]{0,4000}'epoch': |Total optimization steps = "
        r"|(?:it/s|s/it)\] {0,40}\n {3,400}\n {0,2}\d{1,3}%\|"  # standard error alone, with a bar that is redrawn
    )

    _follows_bar = False
    _bar_step = 0
    _bar_step_at_row = 0
    _follows_row = False
    _is_wiped = False
    _stored_launches = 0  # those before the present one, which are whole

    @property
    def has_trained(self) -> bool:
        return bool(self.launch.rows)

    def read_step(self, line: str) -> bool:
        if not line.startswith(_KAGGLE_RECORD, 1):
            return self._read_piece(line)
        # Kaggle saves a console as JSON, one record in a line.
        text = str((json_object(line, 1) or {}).get("data", ""))
        for piece in filter(None, re.split("[\r\n]", text)):
            if not self._read_piece(piece):
                self.read_context(piece)
        return True

    def pass_over(self, texts: list[str], numbers: Sequence[int]) -> None:
        for line in texts[1:]:  # most are bars
            self._read_piece(line)
        super().pass_over(texts, numbers)

    def _read_piece(self, line: str) -> bool:
        found = _ROW.search(line) if "{'" in line else None
        if found:
            self._read_bars(line[: found.start()])
            is_read = self._read_row(line, found.start())
            self._read_bars(line[found.start() :])
            return is_read
        if "%|" in line:
            self._read_bars(line)
        elif self._follows_bar and line.endswith(" " * _WIPE_CHARS) and not without_launcher(line).strip():
            self._is_wiped = True
        return False

    def _read_bars(self, text: str) -> None:
        for found in _BAR.finditer(text):
            start = found.start()
            self._follows_bar = start < _PERCENT_CHARS or not _OTHER_TITLE.search(text, max(start - 8, 0), start)
            if self._follows_bar:
                step, total, hours, minutes, seconds = map(int, found.groups("0"))
                if step != self._bar_step:
                    self._errors.bar_moves()
                self._bar_step = step
                if self._follows_row and self._is_wiped:  # the bar before the row may have been out of date
                    self._bar_step_at_row = step
                self._follows_row = False
                self.launch.transcript.add_bar(step, total, (hours * 60 + minutes) * 60 + seconds, self._is_wiped)
                self._is_wiped = False

    def _read_row(self, line: str, start: int) -> bool:
        printed = _printed_dict(line[start : line.find("}", start) + 1])
        values = trainer_values(json_numbers(printed)) if isinstance(printed, dict) else {}
        if metrics.LOSS not in values:
            if not isinstance(printed, dict):
                self.unreadable(line)
                self.launch.rows.append(Row({}, None, self._line))
                self.launch.transcript.add_row(Epoch())
            return False
        if self._is_printed_by_script(values) or self._merge_with_last_row(values):
            return True
        epoch = Epoch.printed_as(printed.get("epoch"))
        step, total = _stated_step(printed)
        if step != UNKNOWN and step == self.launch.last_stated_step:
            self.problem(say("repeated the step before, whose first values were kept"))
            return True
        if self._starts_over(epoch, step):
            self._relaunch_with_its_bars()
        self.training_goes_on(has_bar=self._bar_step > len(self.launch.rows))
        launch = self.launch
        self._bar_step_at_row = self._bar_step
        self._follows_row = True
        launch.loose_rows.append(values)
        launch.rows.append(Row(values, clock_in(line[:start]), self._line))
        launch.transcript.add_row(epoch, values.get(metrics.LEARNING_RATE, values.get("train/lr", math.nan)), step)
        launch.last_stated_step = max(launch.last_stated_step, step)
        if total:
            launch.transcript.header["total_steps"] = total
        return True

    def _is_printed_by_script(self, values: dict[str, float]) -> bool:
        """Tell a loss that a script prints itself from the Trainer's rows, which have a learning rate."""
        launch = self.launch
        has_had_rates = bool(launch.rows) and metrics.LEARNING_RATE in launch.rows[0].values
        return has_had_rates and not launch.finished and metrics.LEARNING_RATE not in values

    def _merge_with_last_row(self, values: dict[str, float]) -> bool:
        """Merge a line that repeats the last row, as other ranks and LLaMA-Factory's short form do."""
        launch = self.launch
        last = launch.rows[-1].values if launch.rows else {}
        if values == last and values[metrics.LOSS] != 0:
            has_moved = self._bar_step > self._bar_step_at_row  # the rows of a stuck run are all alike
            launch.repeats_rows |= len(launch.rows) == 1 and not has_moved  # else the two are equal by chance
            return launch.repeats_rows and not has_moved
        if (metrics.GRAD_NORM in values) == (metrics.GRAD_NORM in last) or not _agree(values, last):
            return False
        launch.add_to_last_row(values)
        return True

    def _starts_over(self, epoch: Epoch, stated_step: int) -> bool:
        transcript = self.launch.transcript
        if not transcript.row_count:
            return False
        if stated_step != UNKNOWN:
            return stated_step < self.launch.last_stated_step
        return bool(transcript.final_epoch) or epoch.value + epoch.error < transcript.epochs[-1]

    def _relaunch_with_its_bars(self) -> None:
        """Begin a launch at this row, and give it the bars from its step 0 on."""
        earlier = self.launch.transcript
        table = earlier.bar_table()
        steps, totals, _, rows_before, _ = table.T
        is_start = (steps == 0) & (rows_before == earlier.row_count)
        # Evaluations start bars too. The training's bar is that of the earlier launch, or else the longest.
        total = TrainingBars(earlier).total
        if total not in totals[is_start]:
            total = totals[is_start].max(initial=0)
        starts = np.flatnonzero(is_start & (totals == total))
        first = starts[-1] if len(starts) else len(table)
        earlier.bars = array("q", table[:first].ravel().tolist())
        self.relaunch()
        for step, total, seconds, _, is_redrawn in table[first:].tolist():
            self.launch.transcript.add_bar(step, total, seconds, is_redrawn)

    def read_other(self, line: str) -> None:
        if "%|" in line and line.endswith("]"):
            return
        if "world size:" in line and (self.launch.training_began or self.has_trained):
            self.relaunch()
        transcript = self.launch.transcript
        if "Config {" in line and "Model config" in line and not self.launch.config:
            self.collect_dump(line, line.rindex("{"))
        elif "{'" in line and (found := _OTHER_ROW.search(line)):
            self._read_scores(line[found.start() : line.find("}", found.start()) + 1])
        elif "max_steps is given" in line:
            transcript.header["max_steps"] = 1
        elif not self.has_trained:
            if "Saving prediction results to" in line and not self.launch.training_began:
                self.training_ends()
            read_sizes(self.launch, line, transcript.header)
            if "_st" in line:  # the TrainingArguments, which many scripts print in the order of the alphabet
                for name, value in _INTERVAL_SETTING.findall(line):
                    transcript.header[f"{name}_steps"] = float(value)
                for name in _BY_EPOCH_SETTING.findall(line):
                    transcript.header.pop(f"{name}_steps", None)

    def _read_scores(self, text: str) -> None:
        """Read an evaluation or the closing summary."""
        printed = _printed_dict(text)
        if not isinstance(printed, dict):
            return
        launch = self.launch
        transcript = launch.transcript
        numbers = json_numbers(printed)
        scores = {key: value for key, value in trainer_values(numbers).items() if not key.startswith("train/")}
        epoch = Epoch.printed_as(printed.get("epoch"))
        if "train_runtime" in printed:
            transcript.final_epoch = epoch
            transcript.total_by_speed = _total_by_speed(numbers)
            self.training_ends()
        if scores and scores not in launch.scores[-1:]:
            launch.scores.append(scores)
            transcript.add_evaluation(epoch, next(iter(scores)), is_after_training=bool(transcript.final_epoch))

    def add_found(self, found: Found, line: str) -> None:
        if found.step is None and self.has_trained:
            self.launch.pattern_keys.update(found.values)
            self.launch.add_to_last_row(found.values)
        else:
            super().add_found(found, line)

    def pause(self, final: bool) -> None:
        for launch in self.launches[self._stored_launches :]:
            launch.logging_steps = self.logging_steps
            launch.store_steps(final or launch is not self.launch)
        self._stored_launches = len(self.launches) - 1
        super().pause(final)

    @staticmethod
    def derive(run: Derivation[ConsoleLaunch]) -> None:
        run.notices += run.launch.step_notices
        if NUMBERED_ROWS in run.facts:  # true steps can't stand beside the rows' numbers
            run.series.pop(metrics.CHECKPOINT, None)
            for fact in ("total_steps", "saved_step", REACHED_STEP):
                run.facts.pop(fact, None)
        derive_common(run)
        run.elapsed = run.get(ELAPSED)
        run.samples_from_batch()


def _printed_dict(text: str) -> Any:
    """Read a printed dict. Most are JSON but for their quotes, and JSON is read ten times faster."""
    return json_object(text.replace("'", '"'), 0) or python_literal(text)


def _stated_step(printed: dict[str, Any]) -> tuple[int, int]:
    """Return the step and the total that a row names, or UNKNOWN and 0."""
    for name in _STEP_FIELDS:
        if name in printed and (found := _STATED_STEP.fullmatch(str(printed[name]))):
            return int(found[1]), int(found[2] or 0)
    return UNKNOWN, 0


def _total_by_speed(summary: dict[str, float]) -> tuple[float, float] | None:
    runtime = summary.get("train_runtime", math.nan)
    speed = summary.get("train_steps_per_second", math.nan)
    # The speed has three decimals. Newer versions also round both to four digits.
    fewest = runtime * (speed - 0.0005) * 0.999
    most = runtime * (speed + 0.0005) * 1.001
    return (math.ceil(fewest), math.floor(most)) if 0 < fewest < most < limits.STEP else None


def _agree(one: dict[str, float], other: dict[str, float]) -> bool:
    """Whether two rows have the same loss and epoch, but for rounding."""
    keys = (metrics.LOSS, metrics.EPOCH)
    return all(math.isclose(one.get(key, -1), other.get(key, -2), rel_tol=1e-3, abs_tol=0.0051) for key in keys)
