"""A launch is one start of the program, as all of its sources saw it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from swanlab_ext.formats.base import Role
from swanlab_ext.formats.common.logged_launch import CLOCK, LoggedLaunch
from swanlab_ext.model import metrics
from swanlab_ext.model.launch import LAUNCH_FACTS, LaunchRecord
from swanlab_ext.model.series import Series, join_by_key
from swanlab_ext.reading.source_reader import SourceLaunch
from swanlab_ext.reading.sources.source import Source

_ID_LENGTH = 21


def id_of(seen: SourceLaunch) -> str:
    """Make an id of the first row, which never changes as a log grows, moves or is read with other flags."""
    return hashlib.sha256(f"{seen.format.names[0]}:{seen.logged.first_row}".encode()).hexdigest()[:_ID_LENGTH]


def lead_key(series: Mapping[str, Series]) -> str:
    """Return the key of the series that best tells one launch from another."""

    def worth(key: str) -> tuple[bool, ...]:
        is_evaluation = key.startswith(metrics.EVALUATION_PREFIXES)
        return key == metrics.LOSS, not is_evaluation, "loss" in key, "score" in key or "reward" in key

    return max(sorted(series), key=worth)


@dataclass(eq=False)
class Launch:
    """One start of the program, joined over all the sources that tell of it. It is made anew at each reading."""

    copies: list[SourceLaunch]  # these have its steps
    headers: list[SourceLaunch] = field(default_factory=list)  # these add settings, markers or an error
    # From its second records: their values, their steps with times in UTC, and whether one goes on to the last step.
    values_elsewhere: list[dict[str, Series]] = field(default_factory=list)
    times_elsewhere: list[Series] = field(default_factory=list)
    ends_elsewhere: bool = False
    # Logs that it was kept apart from for lack of evidence.
    begins_like: Source | None = None
    may_continue: Source | None = None

    @cached_property
    def main(self) -> SourceLaunch:
        """The copy whose values are used: as a rule, that of the last rank."""
        sign = -1 if self.first_rank_has_loss else 1

        def authority(copy: SourceLaunch) -> tuple[object, ...]:
            logged = copy.logged
            rank = sign * (copy.source.rank or 0)
            certain_rank = rank if copy.source.rank_is_certain else 0
            lines = logged.end_line - logged.first_line if copy.format.is_console else 0
            return metrics.LOSS in logged.series, certain_rank, len(logged.steps), rank, lines

        return max(self.copies, key=authority) if len(self.copies) > 1 else self.copies[0]

    @property
    def first_rank_has_loss(self) -> bool:
        return any(copy.logged.first_rank_has_loss for copy in self.copies)

    @property
    def logged(self) -> LoggedLaunch:
        return self.main.logged

    @property
    def main_rank_copies(self) -> list[SourceLaunch]:
        return [copy for copy in self.copies if (copy.source.rank or 0) == (self.main.source.rank or 0)]

    @property
    def everyone(self) -> list[SourceLaunch]:
        """All that tell of it, from least to most trusted."""
        headers = sorted(self.headers, key=lambda header: not header.is_epilogue)
        return [*headers, *(copy for copy in self.copies if copy is not self.main), self.main]

    @property
    def id(self) -> str:
        return id_of(min(self.main_rank_copies, key=lambda copy: (copy.logged.steps[0], not copy.logged.clocked)))

    @property
    def ranks_disagree(self) -> bool:
        """Whether each rank logs the loss of its own share of the batch."""
        losses = [copy.logged.series.get(metrics.LOSS) for copy in self.copies]
        firsts = [loss.values[0] for loss in losses if loss and loss.steps[0] == self.logged.steps[0]]
        return len({float(value) for value in firsts if np.isfinite(value)}) > 1

    @property
    def has_settings(self) -> bool:
        return any(seen.logged.config for seen in self.everyone)

    @property
    def has_error(self) -> bool:
        return any(seen.logged.has_error for seen in self.everyone)

    @property
    def config(self) -> dict[str, Any]:
        return {key: value for seen in self.everyone for key, value in seen.logged.config.items()}

    @property
    def facts(self) -> dict[str, Any]:
        return {name: value for seen in self.everyone for name, value in seen.facts.items()}

    @property
    def resumed_from(self) -> int | None:
        """The step that a log says it resumed from, or 0 where it says that it starts afresh."""
        # A snapshot holds the history of earlier launches too, and so says nothing of this one.
        tellers = [seen for seen in self.everyone if seen.format is self.main.format and not seen.is_epilogue]
        stated = [seen.logged.resumed_from for seen in tellers if seen.logged.resumed_from is not None]
        return stated[-1] if stated else None

    @property
    def checkpoint(self) -> int:
        """The last step that it took over."""
        stated = self.resumed_from
        first = self.logged.steps[0]
        return stated if stated and stated < first else first - 1

    @property
    def finished(self) -> bool:
        """Whether a log says so, or no step line is due any more."""
        if self.ends_elsewhere or any(seen.logged.finished for seen in self.everyone):
            return True
        steps = self.logged.steps
        total = self.facts.get("total_steps", inf)
        last_step = total - 1 if steps[0] == 0 else total
        if steps[-1] >= last_step:
            return True
        no_line_is_due = len(steps) > 2 and steps[-1] + min(self.logged.interval, steps[-1] - steps[-2]) > total
        return no_line_is_due and not self.has_error

    def record(self) -> LaunchRecord:
        """Return what joins it to other launches, with its main source's values."""
        logged = self.logged
        source = self.main.source
        with_steps = [seen for seen in reversed(self.everyone) if seen.logged.steps]
        return LaunchRecord(
            first_step=logged.steps[0],
            last_step=logged.steps[-1],
            checkpoint=self.checkpoint,
            ids=list(dict.fromkeys([self.id, *map(id_of, with_steps)])),
            sources=list(dict.fromkeys(str(seen.source.path) for seen in with_steps)),
            interval=logged.interval,
            resumed_from=self.resumed_from,
            first_time=logged.times[0] if logged.clocked else logged.started or logged.first_saved,
            last_time=logged.times[-1] if logged.clocked else None,
            is_finished=self.finished,
            has_header=logged.training_began
            or self.resumed_from is not None
            or any(copy.logged.config for copy in self.copies),
            has_inferred_steps=self.main.format.role is Role.CONSOLE,
            facts={name: value for name, value in self.facts.items() if name in LAUNCH_FACTS},
            folders=[str(source.job_folder)],
            platform_job=source.job,
            log_name=source.run_name,
            series=logged.series,
        )

    def series(self) -> dict[str, Series]:
        """Return its values as logged. The other sources only add what the main one lacks."""
        series = join_by_key([self.logged.series, *self.values_elsewhere])
        for seen in self.everyone:
            for key in seen.logged.pattern_keys & seen.logged.series.keys():
                series.setdefault(key, seen.logged.series[key])
        for header in self.headers:  # the first rank reports the saves and the timers
            if saves := header.logged.series.get(metrics.CHECKPOINT):
                series.setdefault(metrics.CHECKPOINT, saves)
            series = {**self._placed_by_clock(header.logged), **series}
        return series

    def _placed_by_clock(self, header: LoggedLaunch) -> dict[str, Series]:
        """Give each of the header's rows, which name no step, the one that was logged at about the same time."""
        if not (header.loose_rows and CLOCK in header.loose_rows[0] and self.logged.clocked):
            return {}
        steps = np.array(self.logged.steps)
        times = np.array(self.logged.times)
        halfway = (times[:-1] + times[1:]) / 2
        placed = {}
        steps_of: dict[int, np.ndarray] = {}  # by the array of times, which most series share
        for key, points in sorted(header.loose_series.items()):
            if id(points.times) not in steps_of:
                steps_of[id(points.times)] = steps[halfway.searchsorted(points.times, "right")]
            is_since_start = points.times >= times[0] - 1
            with_steps = Series(steps_of[id(points.times)], points.values, points.times).take(is_since_start)
            if with_steps:
                placed[key] = Series.of(with_steps.steps, with_steps.values, with_steps.times)
        return placed
