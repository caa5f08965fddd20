"""Tell a job's nodes from the tasks of an array. SLURM's logs of both are named `sft-4711_0.out`, `sft-4711_1.out`."""

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from swanlab_ext.errors import SwanLabExtError, show_traceback
from swanlab_ext.line_parts import loose_clock_in
from swanlab_ext.reading.sources import layouts
from swanlab_ext.reading.sources.source import Source
from swanlab_ext.reading.sources.source_text import ReadAgain, SourceText, Stamp, stamps_of
from swanlab_ext.reading.sources.text import DAMAGED_ARCHIVE, GLANCE_BYTES, last_lines

_RANK = re.compile(r"\[[rR]ank ?(\d{1,7})\]|rank +: (\d{1,7}) \(local_rank: (\d{1,4})\)")
_FIRST_LINES = 2000
_CLOCK_SKEW_S = 120


def numbered_files(files: list[Path]) -> list[dict[int, list[Path]]]:
    """Return each group of files that differ only in that number and their stream, by the number."""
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
            files.update(*group.values() if seconds_apart < _CLOCK_SKEW_S else ())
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
