"""A Trainer logs at every multiple of one interval. List the schedules that it may have had, and test them."""

import math
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from swanlab_ext.formats.trainer.steps.learning_rates import end_of_schedule
from swanlab_ext.formats.trainer.steps.transcript import UNKNOWN, Range, TrainingBars, Transcript
from swanlab_ext.model.series import Floats, Ints

Mask = NDArray[np.bool_]

_LONGEST_INTERVAL = 20_000  # unless the log or the user names a longer one
_SAMPLE_ROWS = 24  # all schedules are tested on so many rows, and the last one left on all
_FEW_ROWS = 12
_MOST_STARTS = 8
_MOST_ROWS = 0.8  # other output may damage a few bars
_BUFFERED_ROWS = 200  # more never wait in the buffer of standard output
_SKIPPED_STEPS = 3  # that fp16 may have skipped between the rows, and again before them


class Schedules:
    """Each schedule is a first step and an interval. Each `by_` method says which of them fit one clue."""

    def __init__(self, transcript: Transcript, bars: TrainingBars, named_intervals: Iterable[int]) -> None:
        self._transcript = transcript
        self._bars = bars
        self._places = _places_of(transcript)
        self._resumed_from = int(transcript.header.get("resumed_from", 0))
        self._sample = np.unique(np.linspace(0, transcript.row_count - 1, _SAMPLE_ROWS).astype(np.int64))
        self.firsts, self.intervals = self._all_schedules(named_intervals)
        self._steps = self._steps_at(self._places[self._sample])
        least, most = transcript.epoch_bounds()
        parts = np.array_split(self._steps, len(self._steps) // 2_000 + 1)  # the whole would double the memory
        lengths = [epoch_lengths(part, least[self._sample], most[self._sample]) for part in parts]
        self._shortest, self._longest = np.concatenate(lengths, axis=1)

    def _all_schedules(self, named_intervals: Iterable[int]) -> tuple[Ints, Ints]:
        bars = self._bars
        longest = min((bars.total or math.inf) / max(self._places[-1] - 1, 1), _LONGEST_INTERVAL)
        intervals = np.union1d(np.arange(1, int(longest) + 1), np.array(list(named_intervals), np.int64))
        starts = [(self._resumed_from // intervals + 1) * intervals]
        if not self._resumed_from:
            starts.append(np.ones_like(intervals))  # logging_first_step
            # The log's beginning may be lost, or it may have resumed without a word.
            starts += [place * intervals for place in _first_places(self._transcript, self._places)]
        for step in (bars.before[0], bars.after[0], *bars.redrawn_steps[:1]):
            starts.append(np.where(step % intervals == 0, step, UNKNOWN))
        firsts = np.sort(np.array(starts), axis=0)
        is_new = np.diff(firsts, axis=0, prepend=UNKNOWN) != 0
        is_kept = is_new & (firsts > 0)
        return firsts[is_kept], np.broadcast_to(intervals, firsts.shape)[is_kept]

    def _steps_at(self, places: Ints, which: Mask | slice = slice(None)) -> Ints:
        """Return a table with a line for each schedule."""
        firsts = self.firsts[which, None]
        intervals = self.intervals[which, None]
        steps = firsts // intervals + places
        steps *= intervals
        steps[:, places == 0] = firsts
        return steps

    def steps_of_only(self, left: Mask) -> Ints | None:
        """Return the steps of all rows, if the schedules that are left agree on them and the epochs allow them."""
        if not left.any() or (self._steps != self._steps[left.argmax()])[left].any():
            return None
        steps = self._steps_at(self._places, np.arange(len(left)) == left.argmax())[0]
        return steps if fit_one_epoch_length(*epoch_lengths(steps, *self._transcript.epoch_bounds())) else None

    @cached_property
    def possible(self) -> Mask:
        """Which schedules nothing in the log rules out."""
        fits = fit_one_epoch_length(self._shortest, self._longest)
        if self._bars.total:
            fits &= self._steps[:, -1] <= self._bars.total
        redrawn = self._bars.redrawn_steps
        if len(redrawn) >= max(self._transcript.row_count, 2):
            fits &= _mostly(np.isin(self._steps, redrawn) | (self._steps >= self._bars.last_step))
        return fits

    def by_bars_beside_rows(self) -> Mask:
        is_before = self._steps == self._bars.before[self._sample]
        if self._transcript.row_count == 1:
            return _mostly(is_before)
        return _mostly(is_before | (self._steps == self._bars.after[self._sample]))

    def by_bars_beyond_chance(self) -> Mask | None:
        """Bars that were not redrawn may be late, and then most of a few may fit a wrong schedule."""
        if not self._bars.come_in_order:
            return None
        fits = self.by_bars_beside_rows()
        if self._bars.is_redrawn.any() or self._transcript.row_count > _FEW_ROWS:
            return fits
        before = self._bars.before[self._sample]
        return fits & ((self._steps == before) | (before == UNKNOWN)).all(axis=1)

    def by_bars_one_step_behind(self) -> Mask | None:
        """wandb may keep the last bar before the one of the row's own step."""
        if not self._bars.come_in_order:
            return None
        return _mostly(np.isin(self._steps - self._bars.before[self._sample], (0, 1)))

    def by_redrawn_bars(self) -> Mask | None:
        steps = self._bars.redrawn_for_rows()
        steps = steps[steps > 1]
        if not len(steps) or len(steps) > self._transcript.row_count + _BUFFERED_ROWS:
            return None
        is_first_redrawn = np.isin(self.firsts, self._bars.redrawn_steps) & (self.firsts <= steps[0])
        return is_first_redrawn & (np.gcd.reduce(steps) % self.intervals == 0)

    def by_interval(self, interval: int | None) -> Mask | None:
        return self.intervals == interval if interval else None

    def by_learning_rates(self, total: Range | None) -> Mask | None:
        end = end_of_schedule(np.array(self._transcript.learning_rates), self._places)
        if end is None or total is None:
            return None
        nearest, furthest = ((self.firsts // self.intervals + place) * self.intervals for place in end.place)
        # A row shows the rate of its own step or of the next one, by version.
        is_exact = (furthest >= total[0] - 0.01) & (nearest <= total[1] + 1.01)
        slack = _SKIPPED_STEPS * (end.reach + 2)
        return _first_of(is_exact & self.possible, (furthest >= total[0] - 1) & (nearest <= total[1] + 1 + slack))

    def by_warm_up(self) -> Mask | None:
        """A step 1 that is logged out of turn makes the first gap between the rates shorter than the next two."""
        gaps = np.diff(self._transcript.learning_rates[:4])
        if len(gaps) < 3 or not gaps[1] or not math.isclose(gaps[1], gaps[2], rel_tol=1e-6):
            return None
        share = np.where(self.firsts % self.intervals == 0, 1, 1 - 1 / self.intervals)
        return np.isclose(share, gaps[0] / gaps[1], rtol=1e-4)

    def by_last_step(self, last_step: Range | None) -> Mask | None:
        """In a log that has ended, no further row was due."""
        if last_step is None:
            return None
        last_rows = self._steps[:, -1]
        return (last_rows <= last_step[1]) & (last_rows + self.intervals > last_step[0])

    def by_epoch_length(self, length: Range | None) -> Mask | None:
        if length is None:
            return None
        shortest = np.maximum(self._shortest, length[0])
        longest = np.minimum(self._longest, length[1])
        return _first_of((shortest <= longest) & self.possible, fit_one_epoch_length(shortest, longest))

    def by_usual_start(self, left: Mask) -> Mask | None:
        """Of schedules that differ only in their start, take the Trainer's default."""
        if len(np.unique(self.intervals[left])) != 1:
            return None
        return self.firsts == (self._resumed_from // self.intervals + 1) * self.intervals


def epoch_lengths(steps: Ints, least_epochs: Floats, most_epochs: Floats) -> tuple[Floats, Floats]:
    """Return the fewest and the most steps that an epoch can have, if the rows had these steps."""
    with np.errstate(divide="ignore", invalid="ignore"):
        shortest = np.fmax.reduce(steps / most_epochs, axis=-1, initial=0)
        longest = np.fmin.reduce(steps / least_epochs, axis=-1, initial=np.inf)
    return shortest, longest


def fit_one_epoch_length(shortest: Floats, longest: Floats) -> Mask:
    """An epoch's last step may have fewer batches, so its length seems to vary between two whole numbers."""
    return np.ceil(shortest - 1e-6) - 1 <= np.floor(longest + 1e-6)


def _mostly(table: Mask) -> Mask:
    return table.mean(axis=1) >= _MOST_ROWS


def _first_of(strict: Mask, lenient: Mask) -> Mask:
    return strict if strict.any() else lenient


def _places_of(transcript: Transcript) -> Ints:
    """Count the intervals from the first row to each. Where the epochs are fine enough, they show lost rows."""
    gaps = np.diff(transcript.epochs)
    counts = np.ones(len(gaps), np.int64)
    known = np.isfinite(gaps)
    if known.sum() > 2 and (usual := np.median(gaps[known])) > 0:
        is_clear = known & (usual > 6 * np.array(transcript.epoch_errors)[1:])
        counts[is_clear] = np.clip(np.round(gaps[is_clear] / usual), 1, _LONGEST_INTERVAL)
    return np.concatenate([[0], np.cumsum(counts)])


def _first_places(transcript: Transcript, places: Ints) -> range:
    """Return how many intervals after step 0 the first row may be, going by the epochs."""
    least, most = transcript.epoch_bounds()
    if not least[-1] > most[0]:
        return range(0)
    fewest = round(least[0] * places[-1] / (most[-1] - least[0]))
    highest = round(most[0] * places[-1] / (least[-1] - most[0]))
    return range(fewest, highest + 1) if 1 < fewest <= highest < fewest + _MOST_STARTS else range(0)
