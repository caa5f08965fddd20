"""Find the copies of one launch's steps that different ranks, nodes or loggers wrote."""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto

import numpy as np

from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import contradict
from swanlab_ext.model.series import Floats, Ints, Series
from swanlab_ext.reading.clock import CLOCK_SKEW_S
from swanlab_ext.reading.joining.launch import Launch, lead_key
from swanlab_ext.reading.source_reader import SourceLaunch
from swanlab_ext.reading.sources.layouts import VERSION_FOLDER
from swanlab_ext.reading.sources.source import Source

_LOCKSTEP_S = 10  # how far the ranks of one job drift apart, beyond one step
_SHARED_BY_RANKS = ("devices", "global_batch_size", "seq_length", "layers", "hidden_size", "model")
_ROWS_COMPARED = 2000
_LAST_ROWS_COMPARED = 8
_TELLING_TIMINGS = 3  # so many equal durations in one row are no chance


class Likeness(Enum):
    """What two sources' launches are to each other."""

    SAME = auto()
    DIFFERENT = auto()
    FIRST_ROW_ONLY = auto()  # which is no evidence, since all jobs of a sweep with one seed share it


def join_ranks(with_steps: list[SourceLaunch]) -> list[Launch]:
    """Group what one format's sources saw by launch."""
    order = {seen: place for place, seen in enumerate(with_steps)}
    groups = {seen: [seen] for seen in with_steps}
    begin_alike = []
    for one, other in _likely_pairs(with_steps):
        if groups[one] is groups[other]:
            continue
        found = likeness(one, other)
        if found is Likeness.SAME:
            small, large = sorted((groups[one], groups[other]), key=len)
            large += small
            groups.update(dict.fromkeys(small, large))
        elif found is Likeness.FIRST_ROW_ONLY:
            begin_alike.append((one, other))
    distinct = {id(group): group for group in groups.values()}
    launches = {key: Launch(sorted(group, key=order.__getitem__)) for key, group in distinct.items()}
    for longer, shorter in begin_alike:
        if groups[longer] is not groups[shorter]:
            launches[id(groups[shorter])].begins_like = longer.source
    return sorted(launches.values(), key=lambda launch: order[launch.copies[-1]])


def _likely_pairs(with_steps: list[SourceLaunch]) -> Iterator[tuple[SourceLaunch, SourceLaunch]]:
    """Pair each launch with those whose last rows it has, by their values or by its name. All pairs are too many."""
    if len({seen.text for seen in with_steps}) < 2:
        return
    leads = {seen: seen.logged.series[lead_key(seen.logged.series)] for seen in with_steps}
    ending_with: dict[tuple[int, str], list[SourceLaunch]] = defaultdict(list)
    for seen, lead in leads.items():
        for mark in _marks(seen, lead, np.array(seen.logged.steps[-2:])):
            ending_with[mark].append(seen)
    last_steps = np.unique([step for step, _ in ending_with])
    for seen, lead in leads.items():
        steps = seen.logged.steps
        within = last_steps[last_steps.searchsorted(steps[0]) : last_steps.searchsorted(steps[-1], "right")]
        others = (other for mark in _marks(seen, lead, within) for other in ending_with.get(mark, ()))
        for other in dict.fromkeys(others):
            named_alike = shared_name(seen.source) == shared_name(other.source)
            if other is not seen and (named_alike or _has_end_of(lead, leads[other])):
                yield seen, other


def _has_end_of(lead: Series, other: Series) -> bool:
    """Tell whether none of the other's last values differs. Among many jobs, one rounded loss is often the same."""
    end = other.take(slice(-_LAST_ROWS_COMPARED, None))
    ours = lead.at(end.steps)
    return not ((ours < end.values) | (ours > end.values)).any()


def _marks(seen: SourceLaunch, lead: Series, steps: Ints) -> Iterator[tuple[int, str]]:
    for step, value in zip(steps.tolist(), lead.at(steps).tolist(), strict=True):
        yield step, repr(value)
        yield step, shared_name(seen.source)


def shared_name(source: Source) -> str:
    """A platform may give one launch's logs names of several kinds, as for its nodes and for its ranks."""
    return source.launch if source.launch_is_certain else source.launch_name


def named_as_two_launches(one: Source, other: Source) -> bool:
    """Tell whether a platform has named both logs, and as those of different launches."""
    folders = {one.job_folder.name, other.job_folder.name}
    if len(folders) == 2 and all(map(VERSION_FOLDER.fullmatch, folders)):
        return True
    return one.launch_is_certain and other.launch_is_certain and one.launch != other.launch


def likeness(one: SourceLaunch, other: SourceLaunch) -> Likeness:
    """Tell whether two sources hold the steps of one launch."""
    if one.text is other.text or one.format is not other.format or contradict(one.facts, other.facts, "total_steps"):
        return Likeness.DIFFERENT
    steps, lags = _shared_rows(one.logged, other.logged)
    if not len(steps) or named_as_two_launches(one.source, other.source):
        return Likeness.DIFFERENT
    clocked = one.logged.clocked and other.logged.clocked
    in_lockstep = clocked and _in_lockstep(lags, one.logged)
    outcomes, timings = _agreement(one.logged, other.logged, steps)
    named_alike = shared_name(one.source) == shared_name(other.source)

    # Data-parallel ranks may each print their own loss, and early pipeline stages print none.
    if named_alike and one.source.rank_is_certain and outcomes.get(metrics.LEARNING_RATE, True):
        name_proves_it = one.source.is_process_log or one.source.launch_is_certain
        ran_together = in_lockstep if clocked else name_proves_it and one.place == other.place
        if ran_together and _could_be_ranks(one, other):
            return Likeness.SAME
    if not all(outcomes.values()) or not (outcomes or timings):
        return Likeness.DIFFERENT

    # A rerun with the same seed repeats the losses, but neither the clock nor the timings. Ranks time their own steps.
    same_timings = all(timings.values())
    ranks = {one.source.rank, other.source.rank}
    are_two_ranks = None not in ranks and (len(ranks) == 2 or one.source.node != other.source.node)
    is_copy = same_timings and (in_lockstep or named_alike or not clocked)
    if not is_copy and not (in_lockstep and are_two_ranks):
        return Likeness.DIFFERENT
    if len(steps) == 1 and steps[0] == one.logged.steps[0] == other.logged.steps[0]:
        same_moment = clocked and abs(lags[0]) <= 1
        if not (same_timings and len(timings) >= (1 if same_moment else _TELLING_TIMINGS)):
            return Likeness.FIRST_ROW_ONLY
    return Likeness.SAME


def _shared_rows(one: LoggedLaunch, other: LoggedLaunch) -> tuple[Ints, Floats]:
    """Return the steps that both have, or an even sample of them, and how much later `one` logged each."""
    steps, in_one, in_other = np.intersect1d(one.steps, other.steps, assume_unique=True, return_indices=True)
    sample = np.linspace(0, len(steps) - 1, min(len(steps), _ROWS_COMPARED)).round().astype(int)
    lags = np.array(one.times)[in_one[sample]] - np.array(other.times)[in_other[sample]]
    return steps[sample], lags


def _agreement(one: LoggedLaunch, other: LoggedLaunch, steps: Ints) -> tuple[dict[str, bool], dict[str, bool]]:
    """Tell for each series that both have whether it is the same at these steps: the outcomes, and the timings."""
    outcomes: dict[str, bool] = {}
    timings: dict[str, bool] = {}
    ours = one.series
    theirs = other.series
    for key in ours.keys() & theirs.keys():
        left = ours[key].at(steps)
        right = theirs[key].at(steps)
        both = ~np.isnan(left) & ~np.isnan(right)
        if both.any():
            is_timing = key.startswith(("perf/", "timing")) or "interval" in key
            (timings if is_timing else outcomes)[key] = np.array_equal(left[both], right[both])
    return outcomes, timings


def _in_lockstep(lags: Floats, launch: LoggedLaunch) -> bool:
    """Ranks wait for each other at every step. Separate jobs drift apart."""
    if not abs(lags[-1]) < CLOCK_SKEW_S:  # also if it is NaN
        return False
    seconds_a_row = (launch.times[-1] - launch.times[0]) / max(len(launch.times) - 1, 1)
    early, late = np.nanquantile(lags, [0.1, 0.9])
    return bool(late - early <= _LOCKSTEP_S + seconds_a_row)


def _could_be_ranks(one: SourceLaunch, other: SourceLaunch) -> bool:
    """A folder called `rank_64` in a job of 8 devices is about a LoRA's rank."""
    if contradict(one.facts, other.facts, *_SHARED_BY_RANKS):
        return False
    in_folders = [seen for seen in (one, other) if seen.source.rank_is_in_folder_name]
    return all((seen.source.rank or 0) < seen.facts.get("devices", np.inf) for seen in in_folders)
