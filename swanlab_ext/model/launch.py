"""What a run keeps of each of its launches, and how their points become one run's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, product
from typing import Any

import numpy as np

from swanlab_ext.model.series import EMPTY, Series

# The facts by which launches are joined and told apart.
MODEL_FACTS = ("layers", "hidden_size", "experts", "job_name")
LAUNCH_FACTS = (*MODEL_FACTS, "total_steps", "global_batch_size", "save_dir", "load_dir")
NO_END = 2**62  # a step beyond any other


@dataclass(frozen=True, eq=False)
class LaunchRecord:
    """One start of the program. A run folder's manifest holds all of this but `series`."""

    first_step: int  # of its rows, also of those that a later launch abandoned
    last_step: int
    checkpoint: int  # the last step that it took over
    ids: list[str] = field(default_factory=list)  # of its first row in each log, the main log's first
    sources: list[str] = field(default_factory=list)  # the logs that hold its rows, the main one first
    interval: int = 1  # steps between two rows
    resumed_from: int | None = None  # the step that a log says it resumed from, or 0 for a fresh start
    # By the log's own clock, and in no zone:
    first_time: float | None = None  # of its first row, or else of its header or its first save
    last_time: float | None = None  # of its last row
    is_finished: bool = False
    has_header: bool = False  # its logs show its start
    has_inferred_steps: bool = False  # its rows name no step, so a longer log may give them others
    abandoned_rows: int = 0
    facts: dict[str, Any] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # of its job, wherever that was seen
    platform_job: str | None = None
    log_name: str = ""  # what the logs of all launches of one run share
    series: Mapping[str, Series] = field(default_factory=dict, repr=False)  # only while launches are compared

    @property
    def continues(self) -> bool:
        """Whether earlier steps were trained somewhere else."""
        return self.first_step > self.interval if self.resumed_from is None else self.resumed_from > 0

    @property
    def keys(self) -> list[tuple[str, str]]:
        """Each of its first rows with each of its logs. They name it for as long as its logs stay where they are."""
        return list(product(self.ids, self.sources))

    def renamed(self, rename: Callable[[str], str]) -> "LaunchRecord":
        """Return it with other names for its logs."""
        sources = list(dict.fromkeys(map(rename, self.sources)))
        return replace(self, sources=sources, folders=list(map(rename, self.folders)), log_name=rename(self.log_name))

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "series"}

    def get(self, key: str) -> Series:
        return self.series.get(key, EMPTY)


class MadeOfLaunches:
    """What a run and its manifest both derive from their launches."""

    launches: list[LaunchRecord]

    @property
    def sources(self) -> list[str]:
        """The logs that hold its steps, beginning with that of its first."""
        return list(dict.fromkeys(source for launch in self.launches for source in launch.sources))

    @property
    def launch_ids(self) -> list[str]:
        return list(dict.fromkeys(id for launch in self.launches for id in launch.ids))


def kept_until(checkpoints: Sequence[int]) -> list[int]:
    """Return the last step that each launch keeps. `checkpoints` are those of all launches but the first."""
    return list(accumulate([NO_END, *checkpoints[::-1]], min))[::-1]


def join_launches(launches: Sequence[Mapping[str, Series]], checkpoints: Sequence[int]) -> dict[str, Series]:
    """Join the series of launches. Each but the first resumed from a checkpoint, and abandoned what lay beyond it."""
    if len(launches) == 1:
        return dict(launches[0])
    ends = kept_until(checkpoints)
    joined: dict[str, Series] = {}
    by_rows: dict[tuple[tuple[int, int], ...], Series] = {}
    for key in dict.fromkeys(key for launch in launches for key in launch):
        parts = [(launch[key], end) for launch, end in zip(launches, ends, strict=True) if key in launch]
        pieces = [points.until(end) for points, end in parts]
        # Most series share their steps and times, which then take their memory once.
        rows = tuple((id(points.steps), id(points.times)) for points, _ in parts)
        if rows in by_rows and len(by_rows[rows]) == sum(map(len, pieces)):
            joined[key] = by_rows[rows].with_values(np.concatenate([piece.values for piece in pieces]))
        else:
            joined[key] = by_rows[rows] = Series.join(pieces)
    return {key: points for key, points in joined.items() if len(points)}
