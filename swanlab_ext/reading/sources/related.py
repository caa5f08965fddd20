"""Find the sources that belong to one launch, where no single name tells.

They are a console's two streams, the trees of torchrun's nodes, a wandb console with its event file, and SLURM's
`sft-4711_0.out` and `sft-4711_1.out`, which may be a job's nodes or the tasks of an array.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from swanlab_ext.errors import SwanLabExtError, show_traceback
from swanlab_ext.line_parts import loose_clock_in
from swanlab_ext.reading.clock import CLOCK_SKEW_S
from swanlab_ext.reading.sources import layouts
from swanlab_ext.reading.sources.source import Source
from swanlab_ext.reading.sources.source_text import ReadAgain, SourceText, Stamp, stamps_of
from swanlab_ext.reading.sources.text import DAMAGED_ARCHIVE, GLANCE_BYTES, last_lines

_PLAIN_ENDING = re.compile(r"\.(?:log|txt)$")
_NODES_START_WITHIN_S = 20  # torchrun makes an attempt's folder once all nodes have met
_LOGGERS_START_WITHIN_S = 90  # a program opens wandb and TensorBoard one after the other
_ZONE_STEP_S = 15 * 60
_FARTHEST_ZONE_S = 14 * 3600
_RANK = re.compile(r"\[[rR]ank ?(\d{1,7})\]|rank +: (\d{1,7}) \(local_rank: (\d{1,4})\)")
_FIRST_LINES = 2000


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


def numbered_files(files: list[Path]) -> list[dict[int, list[Path]]]:
    """Return each group of files that differ only in SLURM's last number and their stream, by the number."""
    groups: dict[tuple[Path, str], dict[int, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if found := layouts.NUMBERED_NODE.pattern.search(file.name):
            groups[file.parent, file.name[: found.start("node")]][int(found["node"])].append(file)
    return [group for group in groups.values() if len(group) > 1]


def files_of_nodes(groups: list[dict[int, list[Path]]]) -> set[Path]:
    """Return the files of the groups whose first two numbers hold different ranks at the same time."""
    files: set[Path] = set()
    for group in groups:
        (ranks, times), (other_ranks, other_times) = (
            _ranks_and_times(tuple(stamps_of(group[number]).items())) for number in sorted(group)[:2]
        )
        has_evidence = ranks and other_ranks and times and other_times
        if has_evidence and ranks.isdisjoint(other_ranks):
            seconds_apart = max(min(times), min(other_times)) - min(max(times), max(other_times))
            files.update(*group.values() if seconds_apart < CLOCK_SKEW_S else ())
    return files


@lru_cache(maxsize=4096)
def _ranks_and_times(files: tuple[tuple[Path, Stamp], ...]) -> tuple[set[int], list[float]]:
    """Return the ranks and the clocks at both ends of these files."""
    lines: list[str] = []
    for file, _ in files:
        try:
            first_block = next(SourceText(Source(file, (file,))).new_lines(final=True), None)
            lines += first_block.texts[:_FIRST_LINES] if first_block else []
            lines += last_lines(file, GLANCE_BYTES).texts
        except (OSError, SwanLabExtError, ReadAgain, *DAMAGED_ARCHIVE) as error:  # reading it will say what is wrong
            show_traceback(error)
    ranks = set()
    for prefixed, rank, local_rank in _RANK.findall("\n".join(lines)):
        # torchrun's summary also tells the node's first rank, which is 0 in every task of an array.
        ranks |= {int(prefixed)} if prefixed else {int(rank), int(rank) - int(local_rank)}
    times = list(filter(None, map(loose_clock_in, lines))) if ranks else []
    return ranks, times[:1] + times[-1:]
