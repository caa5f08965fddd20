"""One launch of a Trainer's console. It keeps its lines, since a later one may tell the steps of all."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import isnan
from typing import NamedTuple

import numpy as np

from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.trainer.shared import ELAPSED, EVAL_RUNTIME, evaluations_left_out
from swanlab_ext.formats.trainer.steps.evaluations import place_evaluations
from swanlab_ext.formats.trainer.steps.rows import Basis, Placement, place_rows
from swanlab_ext.formats.trainer.steps.transcript import UNKNOWN, TrainingBars, Transcript
from swanlab_ext.language import plural, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import NUMBERED_ROWS, REACHED_STEP
from swanlab_ext.model.notices import with_hint
from swanlab_ext.model.series import EMPTY, Floats, Ints

_OF_STORED_ROWS = ("steps", "times", "row_lines", "first_row", "timer")  # and a launch's private tables


class Row(NamedTuple):
    """One training line."""

    values: dict[str, float]  # empty if the line is damaged. It still takes its turn
    clock: float | None
    line: int


@dataclass(eq=False)
class ConsoleLaunch(LoggedLaunch):
    """`store_steps` turns its `rows` and `scores` into the steps and series that every launch has."""

    transcript: Transcript = field(default_factory=Transcript)
    rows: list[Row] = field(default_factory=list)
    scores: list[dict[str, float]] = field(default_factory=list)  # of each evaluation in the transcript
    logging_steps: int | None = None  # the user's
    repeats_rows: bool = False  # several ranks print each one
    last_stated_step: int = UNKNOWN  # where the rows name their steps
    stored_rows: Ints = field(default_factory=lambda: EMPTY.steps)  # the steps that they were stored at
    stored_scores: Ints = field(default_factory=lambda: EMPTY.steps)
    step_notices: list[str] = field(default_factory=list)  # how sure the steps are, if no other record has them

    def add_to_last_row(self, values: dict[str, float]) -> None:
        """Add the values that the last row does not have yet, whether or not its step is known."""
        last = self.rows[-1].values
        news = {key: value for key, value in values.items() if key not in last}
        if last and news:
            last.update(news)
            if len(self.stored_rows) == len(self.rows) and self.stored_rows[-1] != UNKNOWN:
                self.extend_row(tuple(news), news.values())

    def with_errors(self, errors: "ConsoleLaunch") -> "ConsoleLaunch":
        tells_more = errors.transcript.bars or errors.training_began
        if not self.rows or self.transcript.bars or errors.rows or not tells_more:
            return self
        transcript = replace(
            self.transcript,
            bars=errors.transcript.bars,
            bars_are_apart=True,
            header={**errors.transcript.header, **self.transcript.header},
        )
        joined = replace(self, transcript=transcript, facts={**errors.facts, **self.facts})
        joined.resumed_from = errors.resumed_from if self.resumed_from is None else self.resumed_from
        joined.forget_steps()
        joined.store_steps(final=True)
        return joined

    def with_rows_numbered(self) -> LoggedLaunch:
        if len(self.loose_rows) < 2:
            return self
        numbered = replace(self, facts={**self.facts, NUMBERED_ROWS: True}, resumed_from=None, pattern_keys=set())
        numbered.forget_steps()
        rows = np.arange(1, len(self.rows) + 1)
        scores = np.array([evaluation.rows_before for evaluation in self.transcript.evaluations], np.int64)
        numbered._store(rows, scores, np.full(len(rows), np.nan), has_bars=True)  # so that no step is timed
        fact = say("Nothing tells the steps of its metric lines, so this report numbers them from 1 in place of steps")
        hint = say("For the true steps, give the job's --logging-steps, or add its trainer_state.json")
        numbered.step_notices = [with_hint(fact, hint)]
        return numbered

    def store_steps(self, final: bool) -> None:
        """Store the lines whose steps are known by now. If earlier ones turn out to be misplaced, store all anew."""
        transcript = self.transcript
        transcript.header["resumed_from"] = self.resumed_from or 0
        transcript.header["global_batch_size"] = self.facts.get("global_batch_size", 0)
        bars = TrainingBars(transcript)
        placement = place_rows(transcript, bars, self.logging_steps)
        row_steps = placement.steps
        score_steps = place_evaluations(transcript, bars, row_steps)
        if not final and _awaits_its_bar(transcript, bars) and len(self.stored_rows) < len(row_steps):
            row_steps = row_steps[:-1]
        for steps, stored in ((row_steps, self.stored_rows), (score_steps, self.stored_scores)):
            if not np.array_equal(steps[: len(stored)], stored):
                self.forget_steps()
        self._store(row_steps, score_steps, bars.seconds_at(row_steps), has_bars=bool(len(bars.steps)))
        if self.steps and bars.total:
            self.facts.setdefault("total_steps", bars.total)
        self.facts.pop(REACHED_STEP, None)
        if not self.steps and bars.last_step and (self.rows or self.training_began or bars.is_redrawn.any()):
            self.facts[REACHED_STEP] = bars.last_step
        self.step_notices = list(self._notices_about(placement)) if self.steps else []

    def forget_steps(self) -> None:
        """Drop what `store_steps` has stored. Values that came with a step of their own stay."""
        in_rows = {key for row in self.rows for key in row.values}
        kept_keys = {metrics.CHECKPOINT, *self.pattern_keys} - in_rows
        kept = {key: points for key, points in self.series.items() if key in kept_keys}
        for name, blank in vars(LoggedLaunch(self.label, self.path)).items():
            if name in _OF_STORED_ROWS or name.startswith("_"):
                setattr(self, name, blank)
        self.stored_rows = EMPTY.steps
        self.stored_scores = EMPTY.steps
        for key, points in kept.items():
            for step, value, time in zip(points.steps.tolist(), points.values, points.times, strict=True):
                self.add_extra({key: value}, step, time)

    def _store(self, row_steps: Ints, score_steps: Ints, elapsed: Floats, has_bars: bool) -> None:
        """Add the new lines in the order in which they were printed, so that evaluations are left out of step times."""
        evaluations = self.transcript.evaluations
        next_scores = len(self.stored_scores)
        for place in range(len(self.stored_rows), len(row_steps) + 1):
            while next_scores < len(evaluations) and evaluations[next_scores].rows_before <= place:
                self.timer.leave_out(self.scores[next_scores].get(EVAL_RUNTIME, 0))
                if score_steps[next_scores] != UNKNOWN:
                    self.add_extra(self.scores[next_scores], int(score_steps[next_scores]))
                next_scores += 1
            if place < len(row_steps) and row_steps[place] != UNKNOWN and self.rows[place].values:
                self._store_row(self.rows[place], int(row_steps[place]), elapsed[place], has_bars)
        self.stored_rows = row_steps
        self.stored_scores = score_steps[:next_scores]

    def _store_row(self, row: Row, step: int, elapsed: float, has_bars: bool) -> None:
        values = dict(row.values)
        seconds = None if has_bars else row.clock
        if not isnan(elapsed):
            seconds = elapsed
            values[ELAPSED] = elapsed
        if seconds is not None and (step_time := self.timer.seconds_a_step(step, seconds)):
            values[metrics.STEP_TIME] = step_time
        self.add_row(step, row.clock, row.line, tuple(values), values.values())
        if len(self.steps) == 1:
            self.identify_by(step, row.clock, [(metrics.LOSS, values[metrics.LOSS])])

    def _notices_about(self, placement: Placement) -> Iterator[str]:
        interval = self.interval if len(self.steps) > 1 else self.steps[0] - (self.resumed_from or 0)
        if placement.basis is Basis.SCHEDULE:
            yield say(
                "The log names no steps. Its epochs, totals and other numbers fit logging_steps={interval}, "
                "which was used",
                interval=interval,
            )
        elif placement.basis is Basis.NEAREST_BAR:
            yield say("The log names no steps. They were taken from the nearest progress bars, and may be a little off")
        if self.logging_steps not in (None, interval) and placement.basis is not Basis.FLAG:
            yield say("--logging-steps was not used, since the log itself tells its steps")
        if count := sum(bool(self.rows[place].values) for place in np.flatnonzero(self.stored_rows == UNKNOWN)):
            yield plural(
                count,
                "1 metric line was left out, since nothing tells its step",
                "{count:,} metric lines were left out, since nothing tells their steps",
            )
        unplaced = (self.scores[place] for place in np.flatnonzero(self.stored_scores == UNKNOWN))
        if count := sum("single_value/train_runtime" not in scores for scores in unplaced):
            yield evaluations_left_out(count)


def _awaits_its_bar(transcript: Transcript, bars: TrainingBars) -> bool:
    """Whether the bar that tqdm draws after the last row is still to come. The one before it may be out of date."""
    if not transcript.row_count or transcript.final_epoch or transcript.stated_steps[-1] != UNKNOWN:
        return False
    return bool(bars.before[-1] != UNKNOWN and bars.after[-1] == UNKNOWN)
