"""Find the sources that belong to one launch, where no single name tells.

They are a console's two streams, the trees of torchrun's nodes, and a wandb console with its event file.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from swanlab_ext.reading.sources import layouts
from swanlab_ext.reading.sources.source import Source

_PLAIN_ENDING = re.compile(r"\.(?:log|txt)$")
_NODES_START_WITHIN_S = 20  # torchrun makes an attempt's folder once all nodes have met
_LOGGERS_START_WITHIN_S = 90  # a program opens wandb and TensorBoard one after the other
_ZONE_STEP_S = 15 * 60
_FARTHEST_ZONE_S = 14 * 3600


def with_streams_paired(sources: list[Source]) -> list[Source]:
    """Return the sources, each with its `other_stream` if exactly one fits, as `7.err` does to `7.out`."""
    if not any(source.stream == "err" for source in sources):
        return sources
    consoles: dict[tuple[Path, str], list[Source]] = defaultdict(list)
    for source in sources:
        if not source.is_event_file and not source.is_error_log:
            name = _PLAIN_ENDING.sub("", source.path.name)
            if words := list(layouts.STREAM_WORD.finditer(name)):
                name = name[: words[-1].start()] + name[words[-1].end() :]
            consoles[source.path.parent, name.strip("._-")].append(source)
    other_streams: dict[Path, Path] = {}
    for streams in consoles.values():
        errors = [source.path for source in streams if source.stream == "err"]
        outputs = [source.path for source in streams if source.stream == "out"]
        # Beside `7.out`, `7.log` is some other log. Without it, `7.log` is the output.
        outputs = [path for path in outputs if layouts.STREAM_WORD.search(path.name)] or outputs
        if len(errors) == 1 and len(outputs) == 1:
            other_streams[errors[0]] = outputs[0]
            other_streams[outputs[0]] = errors[0]
    return [
        replace(source, other_stream=other_streams[source.path]) if source.path in other_streams else source
        for source in sources
    ]


def with_trees_grouped(sources: list[Source]) -> list[Source]:
    """Return the sources, those of torchrun with their `first_tree`.

    Two trees in one `--log-dir` are two nodes if they were made together, and else two launches.
    """
    trees_by_launch: dict[str, dict[str, float]] = defaultdict(dict)
    for source in sources:
        if source.tree and source.tree not in trees_by_launch[source.launch]:
            trees_by_launch[source.launch][source.tree] = 0.0
            with suppress(OSError):  # it was removed just now, and the next walk will not have it
                trees_by_launch[source.launch][source.tree] = source.path.parents[1].stat().st_mtime
    first_trees: dict[tuple[str, str], str] = {}
    for launch, made_at in trees_by_launch.items():
        in_order = sorted(made_at, key=lambda tree: (made_at[tree], tree))
        first = in_order[0]
        for tree in in_order:
            if made_at[tree] - made_at[first] > _NODES_START_WITHIN_S:
                first = tree
            first_trees[launch, tree] = first
    return [
        replace(source, first_tree=first_trees[source.launch, source.tree]) if source.tree else source
        for source in sources
    ]


class _Pair(NamedTuple):
    """A run of wandb and an event file that began together, if the machine was in a certain time zone."""

    run_folder: Path
    event_file: Path
    gap_s: float


def event_files_of_wandb_runs(run_folders: list[Path], event_files: list[Path]) -> dict[Path, list[Path]]:
    """Return the event files that were opened together with each of the runs in one `wandb` folder.

    A run's folder is named in local time, and an event file in Unix time. The zone is the one that most runs fit.
    """
    opened = sorted(
        (int(found[1]), file) for file in event_files if (found := layouts.EVENT_FILE_TIME.search(file.name))
    )
    times = [time for time, _ in opened]
    reach = _FARTHEST_ZONE_S + _LOGGERS_START_WITHIN_S
    pairs_by_zone: dict[int, list[_Pair]] = defaultdict(list)
    for folder in run_folders:
        name = layouts.TRACKER_RUN.fullmatch(folder.name)
        try:
            local_time = datetime.strptime(name["started"] if name else "", "%Y%m%d_%H%M%S")
        except ValueError:
            continue
        started = local_time.replace(tzinfo=timezone.utc).timestamp()
        for time, file in opened[bisect_left(times, started - reach) : bisect_right(times, started + reach)]:
            zone = round((started - time) / _ZONE_STEP_S) * _ZONE_STEP_S
            gap = abs(started - time - zone)
            if gap <= _LOGGERS_START_WITHIN_S:
                pairs_by_zone[zone].append(_Pair(folder, file, gap))

    def fit(pairs: list[_Pair]) -> tuple[int, float]:
        return len({pair.run_folder for pair in pairs}), -min(pair.gap_s for pair in pairs)

    found_files: dict[Path, list[Path]] = defaultdict(list)
    for pair in max(pairs_by_zone.values(), key=fit, default=[]):
        found_files[pair.run_folder].append(pair.event_file)
    return found_files
