"""Decide what a run that was just read is to a run that is known, launch by launch. `relate` does it.

Two runs are one only on evidence. An equal first row is none, because every job of a sweep with one seed has it.
A rerun even repeats the whole curve, but it repeats neither the clock nor the timings.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import product
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from swanlab_ext.formats import BY_NAME
from swanlab_ext.model import metrics
from swanlab_ext.model.curves import AS_PRINTED, EXACT, FOUR_DIGITS, Overlap, Tolerance, are_close, overlap_of
from swanlab_ext.model.facts import contradict
from swanlab_ext.model.launch import MODEL_FACTS, NO_END, LaunchRecord, kept_until
from swanlab_ext.model.run import CURVE_KEYS, Run
from swanlab_ext.model.series import Series
from swanlab_ext.reading.joining.restarts import signs_of_resume

COMPARED_KEYS = (*CURVE_KEYS, metrics.LEARNING_RATE, metrics.RESTART)
TELLING_ROWS = 3  # equal rows that two runs don't have by chance, if their timings are equal too
_TELLING_ROWS_UNTIMED = 10
_RENUMBERED_ROWS = 50  # that are looked at to see the same values at other steps
_ROWS_OF_AN_OLDER_COPY = 0.9  # as a share of the known rows. A correction alone drops fewer.
_REVISED_ROWS = 2  # at the end of a log, whose timings may change as it goes on
_UNSAVED_ROWS = 3  # that a callback may have lost when it was killed
_SAME_JOB = (*MODEL_FACTS, "total_steps")
_RUNTIME = metrics.trainer_key("train_runtime")

_SAME_MOMENT_S = 1
_NODES_APART_S = 60  # in the time at which they start one job
_LOGGING_DELAY_S = 60  # between a callback's point and the same row in a log
_ENDING_DELAY_S = 600  # between a callback's last point and the last write to a log
_OTHER_PACE = 1.25  # as a ratio. A log's durations may hold pauses that a callback leaves out.
_ZONE_STEP_S = 900  # time zones differ by whole quarters of an hour
_DAY_S = 24 * 3600


class Relation(Enum):
    """What a run or a launch that was just read is to one that is known."""

    OTHER = auto()
    ALIKE = auto()  # nothing tells the two apart, but too little shows that they are one. They are kept apart.
    SAME = auto()  # as far along or further, or with corrected values
    BEHIND = auto()  # an older state, which adds no row
    RENUMBERED = auto()  # a launch whose rows now have other steps


@dataclass
class Known:
    """A run that is known, and what is known of its logs."""

    run: Run
    # Asked last, since it may read the logs. None if they are on another machine.
    is_in_its_logs: Callable[[], bool | None] = lambda: True
    is_read_alike: bool = True  # by the same release as the new run, and with the same flags for parsing
    is_tracked: bool = False  # a callback stored it, so it has no logs


class Pair(NamedTuple):
    """One launch, by its place in the known run and in the new one. Either may lack it."""

    old: int | None
    new: int | None
    relation: Relation = Relation.SAME


@dataclass
class Match:
    """What a new run is to a known one."""

    known: Known
    relation: Relation
    pairs: list[Pair] = field(default_factory=list)  # the launches of both, in the order in which they ran
    is_copy: bool = False  # other logs, which still hold it, made the known run
    strength: tuple[int, ...] = ()  # of several matches, the greatest is the best


def relate(known: Known, run: Run, taken: Collection[tuple[str, str]] = ()) -> Match:
    """Return what `run` is to `known`. `taken` are the `launch_keys` of launches that are other runs'."""
    if known.is_tracked:
        return Match(known, _relate_to_callbacks_run(known.run, run))
    old = known.run.split_by_launch([*COMPARED_KEYS, _RUNTIME])
    new = run.split_by_launch([*COMPARED_KEYS, _RUNTIME])
    shares_log = not set(known.run.sources).isdisjoint(run.sources)
    free = [place for place, launch in enumerate(old) if not any(key in taken for key in launch.keys)]
    found = _pair_launches(known, run, old, new, free, shares_log)
    signs = _signs_of_resume(known, run, old, new[0]) if not found and len(old) - 1 in free else None
    pairs = _line_up(old, new, found)
    launches = [new[pair.new or 0] if pair.old is None else old[pair.old] for pair in pairs]  # the known, if any
    if not (found or signs) or _is_branch(known, launches, pairs, shares_log):
        return Match(known, Relation.OTHER)
    if found and all(pair.relation is Relation.ALIKE for pair in found):
        return Match(known, Relation.ALIKE)
    relation = Relation.BEHIND if _is_behind(launches, new, pairs) else Relation.SAME
    is_copy = bool(found and not shares_log and known.is_in_its_logs())
    has_its_start = any(pair.new == 0 for pair in found)  # of two stored parts of one run, the earlier goes on
    return Match(known, relation, pairs, is_copy, (bool(found), shares_log, has_its_start, len(found), *(signs or ())))


def distance_from_callbacks_run(tracked: Run, run: Run) -> tuple[bool, float]:
    """Return what to sort by where a log prints the values of several callbacks' runs, as reruns have them."""
    return not _is_in_output_folder(tracked, run), abs(run.finished_at - tracked.finished_at)


def _pair_launches(
    known: Known, run: Run, old: list[LaunchRecord], new: list[LaunchRecord], free: list[int], shares_log: bool
) -> list[Pair]:
    """Find the launches that both have. Those that begin at one step are tried first, and the latest before others."""
    has_clocks = known.run.clock == run.clock == "logged"
    relate_launches = _relate_in_same_logs if shares_log else _relate_in_other_logs
    by_first_step: dict[int, list[int]] = {}
    for place in reversed(free):
        by_first_step.setdefault(old[place].first_step, []).append(place)
    pairs: dict[int, Pair] = {}
    unpaired = set(free)
    for is_first_pass, at_new in product((True, False), reversed(range(len(new)))):
        if at_new in pairs:
            continue
        places = by_first_step.get(new[at_new].first_step, []) if is_first_pass else sorted(unpaired, reverse=True)
        for at_old in filter(unpaired.__contains__, places):
            comparison = _Comparison(old[at_old], new[at_new], has_clocks, EXACT)
            if old[at_old].ids[:1] == new[at_new].ids[:1] and comparison.headers_apart_s > _NODES_APART_S:
                continue  # a fresh start with the same seed
            relation = relate_launches(known, comparison, is_last=at_old == len(old) - 1)
            if relation is not Relation.OTHER:
                pairs[at_new] = Pair(at_old, at_new, relation)
                unpaired.remove(at_old)
                break
    return list(pairs.values())


def _line_up(old: list[LaunchRecord], new: list[LaunchRecord], found: list[Pair]) -> list[Pair]:
    """Put the launches of both in order. One that is only known ran before one that is only new, as a rule."""
    by_new = {pair.new: pair for pair in found}
    by_old = {pair.old: pair for pair in found}
    pairs = [by_new.get(place, Pair(None, place)) for place in range(len(new))]
    at = 0
    for place, launch in enumerate(old):
        if place in by_old:
            at = pairs.index(by_old[place]) + 1
            continue
        while at < len(pairs) and pairs[at].old is None and _ran_before(new[pairs[at].new or 0], launch):
            at += 1
        pairs.insert(at, Pair(place, None))
        at += 1
    return pairs


def _ran_before(one: LaunchRecord, other: LaunchRecord) -> bool:
    if one.first_time is None or other.first_time is None:
        return not one.continues and other.continues
    return one.first_time < other.first_time


def _signs_of_resume(known: Known, run: Run, old: list[LaunchRecord], first: LaunchRecord) -> tuple[bool, ...] | None:
    """Tell whether the run goes on from a known one whose last launch is not in the logs just read. None if not."""
    last = old[-1]
    is_same_job = not {*last.sources, *last.folders}.isdisjoint([*first.sources, *first.folders])
    if not is_same_job or BY_NAME.get(known.run.format) is not BY_NAME.get(run.format):
        return None
    # It does not follow the known launch in their log, which alone would join them.
    signs = signs_of_resume([*old[:-1], replace(last, sources=[])], first)
    return signs or ((False,) if _is_later_in_log(last, first) else None)


def _is_later_in_log(old: LaunchRecord, new: LaunchRecord) -> bool:
    """Tell whether a log that has lost all the known rows of a launch holds steps that its job had yet to train."""
    if new.first_step <= old.last_step or not new.continues or set(old.sources).isdisjoint(new.sources):
        return False
    is_earlier = old.last_time is not None and new.first_time is not None and new.first_time < old.last_time
    if is_earlier or contradict(old.facts, new.facts, *_SAME_JOB, "save_dir"):
        return False
    return new.first_step <= old.last_step + 2 * new.interval or old.facts.get("total_steps", 0) >= new.last_step


def _is_branch(known: Known, launches: list[LaunchRecord], pairs: list[Pair], shares_log: bool) -> bool:
    """Tell whether the new run's own launches make another run of it, whatever the two have in common."""
    if not all(launch.continues for launch in launches[1:]):
        return True  # two fresh starts
    first_known = next(place for place, pair in enumerate(pairs) if pair.old is not None)
    first_new = next((place for place in range(first_known, len(pairs)) if pairs[place].old is None), None)
    if first_new is None:
        return False
    added = launches[first_new]
    is_in_other_logs = not shares_log and any(None not in pair for pair in pairs)
    if is_in_other_logs and known.is_in_its_logs():
        return True  # a copy of a job's folder resumed by itself, and the original may resume too
    lost = [launch for launch, pair in zip(launches, pairs[:first_new], strict=False) if pair.new is None]
    if not lost or added.checkpoint >= max(launch.last_step for launch in lost):
        return False
    # It would replace steps that no log holds any more.
    if known.run.state == "finished" or (is_in_other_logs and added.checkpoint <= lost[-1].checkpoint):
        return True
    # A single row does not show how often its job logs, so it may be the first of a fresh start.
    is_single_row = added.first_step == added.last_step and added.resumed_from is None
    return is_single_row and not ("total_steps" in lost[-1].facts and "total_steps" in added.facts)


def _is_behind(launches: list[LaunchRecord], new: list[LaunchRecord], pairs: list[Pair]) -> bool:
    """Tell whether the known run goes further, and has every row that the new one would add."""
    ends = kept_until([launch.checkpoint for launch in launches[1:]])
    for pair, launch, end in zip(pairs, launches, ends, strict=True):
        if pair.new is None or pair.relation is Relation.BEHIND:
            continue
        steps = _curve_of(new[pair.new]).until(end).steps
        if pair.old is not None and pair.relation is not Relation.RENUMBERED:
            steps = steps[(steps < launch.first_step) | (steps > launch.last_step)]
        if len(steps):
            return False
    last = pairs[-1]
    return last.new is None or last.relation is Relation.BEHIND or new[last.new].last_step < launches[-1].last_step


def _curve_of(launch: LaunchRecord) -> Series:
    return launch.get(next((key for key in CURVE_KEYS if key in launch.series), ""))


class _Comparison:
    """Two launches, compared at the steps that both have."""

    def __init__(self, old: LaunchRecord, new: LaunchRecord, has_clocks: bool, tolerance: Tolerance) -> None:
        self.old = old
        self.new = new
        key = next((key for key in CURVE_KEYS if key in old.series and key in new.series), "")
        self.old_curve = old.get(key)
        self.new_curve = new.get(key)
        steps_overlap = new.first_step <= old.last_step and old.first_step <= new.last_step
        self.shares_first_row = steps_overlap and not set(old.ids).isdisjoint(new.ids)
        self.began_together = old.first_time is not None and old.first_time == new.first_time
        starts = [launch.first_time for launch in (old, new) if launch.has_header and launch.first_time is not None]
        self.headers_apart_s = abs(starts[0] - starts[1]) if len(starts) == 2 else 0
        shared = overlap_of(self.old_curve, self.new_curve, tolerance)
        self.shared_steps = shared.steps
        self.differs_at = int(shared.differing_steps.min(initial=NO_END))
        self.agreed = shared.take(shared.steps < self.differs_at)
        self.distinct_values = len(np.unique(self.agreed.other))
        self.clock_shift: float | None = None  # in seconds, at the first shared step
        if has_clocks and len(shared.steps):
            old_time, new_time = (curve.since(shared.steps[0]).times[0] for curve in (self.old_curve, self.new_curve))
            self.clock_shift = abs(float(old_time - new_time))

    def durations(self, before_step: int) -> Overlap:
        """Compare the steps' durations. The first may have been measured from a row that one of them lacks."""
        both = overlap_of(self.old.get(metrics.STEP_TIME), self.new.get(metrics.STEP_TIME), EXACT)
        return both.take((both.steps > self.shared_steps.min(initial=NO_END)) & (both.steps < before_step))

    def speeds_differ(self) -> bool:
        """Tell whether any of the agreed steps took another time, but for the last few."""
        differs = ~self.durations(self.differs_at).agrees
        return bool(differs[:-_REVISED_ROWS].any() or differs.sum() > len(differs) / 2)

    def most_speeds_differ(self) -> bool:
        differs = ~self.durations(self.differs_at).agrees
        return len(differs) >= TELLING_ROWS and bool(differs.sum() > len(differs) / 2)

    def timings_repeat(self, before_step: int) -> bool:
        """Tell whether most steps took exactly as long in both, and not always the same time."""
        durations = self.durations(before_step)
        equal = durations.one[durations.agrees]
        return len(equal) > len(durations.steps) / 2 and len(np.unique(equal)) >= TELLING_ROWS

    def settings_differ(self) -> bool:
        """Tell whether the learning rates differ, or the seconds that a Trainer says the training took."""
        rates = overlap_of(self.old.get(metrics.LEARNING_RATE), self.new.get(metrics.LEARNING_RATE), FOUR_DIGITS)
        if (rates.differing_steps < self.differs_at).any():
            return True
        runtimes = [launch.get(_RUNTIME).values[-1] for launch in (self.old, self.new) if _RUNTIME in launch.series]
        return len(runtimes) == 2 and not are_close(runtimes[0], runtimes[1], AS_PRINTED)

    def renumbering(self) -> Relation | None:
        """Tell whether both begin with the same values in the same order, but at other steps. None if not."""
        rows = slice(min(len(self.old_curve), len(self.new_curve)))
        old = self.old_curve.take(rows)
        new = self.new_curve.take(rows)
        if np.array_equal(old.values, new.values):
            has_just_begun = self.new.has_inferred_steps and len(self.old_curve) < _TELLING_ROWS_UNTIMED
            is_telling = has_just_begun or len(np.unique(new.values)) >= TELLING_ROWS
            is_renumbered = is_telling and not np.array_equal(old.steps, new.steps)
        else:  # a correction may also have added or dropped some rows
            old_pairs, new_pairs = _neighbours(self.old_curve), _neighbours(self.new_curve)
            in_order = len(old_pairs & new_pairs)
            is_most = in_order >= 2 and in_order > min(len(old_pairs), len(new_pairs)) / 2
            is_renumbered = is_most and overlap_of(self.old_curve, self.new_curve, EXACT).agrees.sum() <= in_order / 2
        if not is_renumbered:
            return None
        is_older = len(self.new_curve) < _ROWS_OF_AN_OLDER_COPY * len(self.old_curve)
        return Relation.BEHIND if is_older else Relation.RENUMBERED


def _relate_in_same_logs(known: Known, both: _Comparison, is_last: bool) -> Relation:
    """The path is the same, but a log may be rotated, copied over, or written anew by another launch or job."""
    old, new = both.old, both.new
    if relation := both.renumbering():
        return relation
    is_other_time = both.clock_shift is not None and not _is_time_zone_shift(both.clock_shift, _SAME_MOMENT_S)
    if both.shares_first_row:
        has_same_logs = set(new.ids) <= set(old.ids) and set(new.sources) == set(old.sources)
        if (
            known.is_read_alike
            and has_same_logs
            and (is_other_time or both.headers_apart_s > 0 or both.most_speeds_differ())
        ):
            return Relation.OTHER  # a rerun wrote over the log
    elif new.has_header and new.first_step > old.first_step:
        return Relation.OTHER  # a resume, even if it repeats the losses
    elif not len(both.shared_steps):  # rotation may have taken all the rows that are known and kept
        is_abandoned_end = old.first_step < new.first_step <= old.last_step == new.last_step and not is_last
        is_rest = is_abandoned_end or (is_last and _is_later_in_log(old, new))
        return Relation.SAME if is_rest else Relation.OTHER
    else:
        needed = 2 if new.first_step == old.first_step and not both.began_together else 1
        is_other = is_other_time or both.speeds_differ() or contradict(old.facts, new.facts, *_SAME_JOB)
        if is_other or both.distinct_values < needed:
            return Relation.OTHER
    # Other values are a correction if another rank gives them, or if the same row or the same moment has them.
    has_other_main_log = old.ids[:1] != new.ids[:1] and both.shares_first_row and new.first_step == old.first_step
    is_corrected = has_other_main_log or not both.distinct_values or both.clock_shift == 0
    is_same = both.differs_at == NO_END or is_corrected or both.timings_repeat(NO_END)
    return Relation.SAME if is_same else Relation.OTHER


def _relate_in_other_logs(known: Known, both: _Comparison, is_last: bool) -> Relation:
    """The new logs may be a copy, or the same logs after a move, or another job's."""
    old, new = both.old, both.new
    if both.shares_first_row and (relation := both.renumbering()) and known.is_in_its_logs() is False:
        return relation
    if not len(both.shared_steps):  # a later launch has abandoned its rows, or a server gave too few of them
        is_alike = both.shares_first_row or (not old.ids and old.first_step == new.first_step)
        return Relation.ALIKE if is_alike else Relation.OTHER
    if both.differs_at < NO_END or both.speeds_differ() or both.settings_differ():
        return Relation.OTHER
    shift = both.clock_shift
    may_be_other_zone = shift is not None and both.shares_first_row and _is_time_zone_shift(shift, _SAME_MOMENT_S)
    is_other_time = shift is not None and shift >= _SAME_MOMENT_S and not may_be_other_zone
    if is_other_time or contradict(old.facts, new.facts, *_SAME_JOB, "save_dir"):
        return Relation.OTHER

    has_same_clock = shift is not None or (both.began_together and "save_dir" in old.facts.keys() & new.facts.keys())
    if both.timings_repeat(NO_END) or (has_same_clock and len(both.shared_steps) >= TELLING_ROWS):
        return Relation.SAME
    has_moved = known.is_in_its_logs() is False
    if has_moved and both.shares_first_row:
        is_proven = both.distinct_values > 1 or shift is not None or both.began_together
    elif has_moved or (old.first_step, old.last_step) == (new.first_step, new.last_step):
        is_proven = both.distinct_values >= TELLING_ROWS
    else:  # two logs that lie side by side may be two jobs that have not parted yet, however long they have agreed
        is_proven = known.is_in_its_logs() is None and both.distinct_values >= _TELLING_ROWS_UNTIMED
    return Relation.SAME if is_proven else Relation.ALIKE


def _relate_to_callbacks_run(tracked: Run, run: Run) -> Relation:
    """A log is that training's if it prints the callback's values, and was written at its time or in its place."""
    first_step = int(run.training_steps[0])
    restarts = np.setdiff1d(tracked.get(metrics.RESTART).since(first_step + 1).steps, run.get(metrics.RESTART).steps)
    end = int(restarts.min(initial=NO_END)) - 1  # the log holds nothing of a launch that resumed there
    exact = LaunchRecord(0, 0, 0, series={key: points.until(end) for key, points in tracked.series.items()})
    printed = LaunchRecord(0, 0, 0, series=run.series)
    exact = replace(exact, series={key: points for key, points in exact.series.items() if len(points)})
    both = _Comparison(exact, printed, tracked.clock == run.clock == "logged", AS_PRINTED)
    if not len(both.shared_steps) or both.differs_at < NO_END or both.settings_differ():
        return Relation.OTHER
    if both.clock_shift is not None and not _is_time_zone_shift(both.clock_shift, _LOGGING_DELAY_S):
        return Relation.OTHER
    if len(both.new_curve.since(tracked.last_step + 1)) > _UNSAVED_ROWS and tracked.state != "running":
        return Relation.OTHER  # it holds steps that nothing else would keep
    durations = both.durations(NO_END)
    shorter, longer = sorted((durations.one.sum(), durations.other.sum()))
    ends_with_it = abs(run.finished_at - tracked.finished_at) < _ENDING_DELAY_S and longer <= _OTHER_PACE * shorter
    has_same_runtime = _RUNTIME in exact.series and _RUNTIME in run.series
    is_proven = has_same_runtime or _is_in_output_folder(tracked, run) or both.clock_shift is not None or ends_with_it
    is_whole = both.distinct_values > 1 and has_same_runtime
    return Relation.SAME if is_proven and (both.distinct_values >= TELLING_ROWS or is_whole) else Relation.ALIKE


def _is_in_output_folder(tracked: Run, run: Run) -> bool:
    folder = tracked.fact("output_dir") or tracked.fact("save_dir")
    if not isinstance(folder, str) or not PurePath(folder).parts:
        return False
    names = PurePath(folder).parts  # it may be a relative path
    return any(parent.parts[-len(names) :] == names for source in run.sources for parent in PurePath(source).parents)


def _is_time_zone_shift(seconds: float, tolerance: float) -> bool:
    """Tell whether another `--tz` may have moved a time by so much. No shift at all counts too."""
    beyond_a_step = (seconds + tolerance) % _ZONE_STEP_S
    return seconds < _DAY_S - tolerance and beyond_a_step < 2 * tolerance


def _neighbours(curve: Series) -> set[tuple[float, float]]:
    """Return each of the first values paired with the next."""
    values = curve.values[:_RENUMBERED_ROWS].tolist()
    return set(zip(values, values[1:], strict=False))
