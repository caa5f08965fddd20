"""Find the logs that different ranks, nodes or loggers wrote of one launch."""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from swanlab_ext.formats.launch import Launch
from swanlab_ext.formats.mindformers import RANK_ZERO_HAS_LOSS
from swanlab_ext.model import metrics
from swanlab_ext.reading.parse import Part

_CLOCK_SKEW_S = 120
_START_UP_S = 3600  # from the last line of set-up to the first step line


@dataclass(eq=False)
class Start:
    """One launch of a job, as all of its logs saw it."""

    copies: list[Part]  # these have its steps
    headers: list[Part] = field(default_factory=list)  # these have only settings, markers or an error

    @cached_property
    def main(self) -> Part:
        """The copy of the authoritative rank."""
        sign = -1 if any(RANK_ZERO_HAS_LOSS in part.launch.traits for part in self.copies) else 1

        def authority(part: Part) -> tuple[object, ...]:
            launch = part.launch
            rank = sign * (part.source.rank or 0) if part.source.rank_is_certain else 0
            length = len(launch.steps)
            return metrics.LOSS in launch.series, rank, length, sign * (part.source.rank or 0), launch.console.count

        return max(self.copies, key=authority)

    @property
    def launch(self) -> Launch:
        return self.main.launch

    @property
    def parts(self) -> list[Part]:
        """From least to most trusted."""
        return [*self.headers, *(part for part in self.copies if part is not self.main), self.main]

    @property
    def config(self) -> dict[str, Any]:
        return {key: value for part in self.parts for key, value in part.launch.config.items()}

    @property
    def facts(self) -> dict[str, Any]:
        return {name: value for part in self.parts for name, value in part.facts.items()}

    @property
    def finished(self) -> bool:
        steps, total = self.launch.steps, self.facts.get("total_steps", inf)
        if steps[-1] >= total - (steps[0] == 0) or any(part.launch.finished for part in self.parts):
            return True
        no_line_is_due = len(steps) > 2 and steps[-1] + min(self.launch.interval, steps[-1] - steps[-2]) > total
        return no_line_is_due and not any(part.launch.error for part in self.parts)


def join_ranks(parts: list[Part]) -> tuple[list[Start], list[Part]]:
    """Group one format's parts by launch. Also returns the parts without steps that belong to none."""
    starts: list[Start] = []
    for part in (part for part in parts if part.launch.steps):
        same = [start for start in starts if any(_same_launch(part, copy) for copy in start.copies)]
        starts = [start for start in starts if start not in same]
        starts.append(Start([*(copy for start in same for copy in start.copies), part]))
    strays = []
    for part in (part for part in parts if not part.launch.steps):
        if owner := _owner(part, starts, parts):
            owner.headers.append(part)
        else:
            strays.append(part)
    for start in starts:
        stated = [part.launch.resumed_from for part in start.parts if part.launch.resumed_from is not None]
        start.launch.resumed_from = stated[-1] if stated else None
    return starts, strays


def contradict(one: dict[str, Any], other: dict[str, Any], *facts: str) -> bool:
    return any(fact in one and fact in other and one[fact] != other[fact] for fact in facts)


def _same_launch(one: Part, other: Part) -> bool:
    a, b = one.launch, other.launch
    if one.source is other.source or contradict(one.facts, other.facts, "total_steps"):
        return False
    if a.steps[0] > b.steps[-1] or b.steps[0] > a.steps[-1]:
        return False
    clocked = a.clocked and b.clocked
    common, in_a, in_b = np.intersect1d(a.steps, b.steps, assume_unique=True, return_indices=True)
    if not len(common):
        return False
    together = clocked and abs(a.times[in_a[-1]] - b.times[in_b[-1]]) < _CLOCK_SKEW_S
    if one.source.rank_is_certain and one.source.family == other.source.family and together:
        return True  # data-parallel ranks may each print their own loss
    outcomes: list[bool] = []
    timings: list[bool] = []
    for key in a.series.keys() & b.series.keys():
        left, right = a.series[key].at(common), b.series[key].at(common)
        both = ~np.isnan(left) & ~np.isnan(right)
        if both.any():
            is_timing = key.startswith(("perf/", "timing")) or "interval" in key
            (timings if is_timing else outcomes).append(np.array_equal(left[both], right[both]))
    if not all(outcomes) or not outcomes + timings:
        return False
    # A rerun with the same seed repeats the losses, but neither the clock nor the timings.
    one_family = one.source.family == other.source.family
    return together or (all(timings) and (one_family or not clocked))


def _owner(header: Part, starts: list[Start], parts: list[Part]) -> Start | None:
    """The launch that a log without steps belongs to, such as the first node's where the last one prints them."""
    source = header.source
    starts = [s for s in starts if not contradict(header.facts, s.main.facts, "total_steps", "seq_length", "devices")]
    siblings = [part for part in parts if part.source is source]
    if any(part.launch.steps for part in siblings):
        return _owner_in_same_log(header, siblings, starts)
    family = [start for start in starts if any(copy.source.family == source.family for copy in start.copies)]
    if family and source.rank is not None:
        trained = [part for part in siblings if "training" in part.launch.traits] or siblings[-1:]
        if len(trained) == len(family):
            return family[trained.index(header)] if header in trained else None
        return _next_in_time(header, family) or (family[-1] if header is trained[-1] and len(family) == 1 else None)
    kin = [start for start in starts if source.rank is not None and start.main.source.kin == source.kin]
    if owner := _next_in_time(header, kin):
        return owner
    if "training" not in header.launch.traits or "total_steps" not in header.facts:
        return None
    bare = [start for start in starts if not start.config and "total_steps" in start.main.facts]
    if owner := _next_in_time(header, bare):
        return owner
    no_clock = len(bare) == 1 and not (bare[0].launch.clocked and header.launch.started)
    return bare[0] if no_clock and sum(not part.launch.steps for part in parts) == 1 else None


def _owner_in_same_log(header: Part, siblings: list[Part], starts: list[Start]) -> Start | None:
    place, launch = siblings.index(header), header.launch
    if launch.resumed_from and place == len(siblings) - 1 and (launch.finished or launch.error):
        # A last resume that trained nothing says how the run ended, and nothing else.
        neighbour, launch.resumed_from = siblings[place - 1], None
    elif not launch.error and not launch.finished and place + 1 < len(siblings):
        neighbour = siblings[place + 1]  # several nodes print their headers into one stream
    else:
        return None
    return next((start for start in starts if neighbour in start.copies), None)


def _next_in_time(header: Part, starts: list[Start]) -> Start | None:
    began = header.launch.started
    if began is None:
        return None
    waits = {start: start.launch.times[0] - began for start in starts if start.launch.clocked}
    near = [start for start, wait in waits.items() if -_CLOCK_SKEW_S <= wait <= _START_UP_S + _first_gap(start.launch)]
    return min(near, key=lambda start: (waits[start] < 0, abs(waits[start])), default=None)


def _first_gap(launch: Launch) -> float:
    return launch.times[1] - launch.times[0] if len(launch.times) > 1 else 0.0
