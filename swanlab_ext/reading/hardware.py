"""Give a job's hardware samples to the runs that they were taken beside."""

from collections import defaultdict
from datetime import tzinfo

import numpy as np

from swanlab_ext.formats import npu_smi
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import EMPTY, Series, join_by_key
from swanlab_ext.reading.clock import to_utc, with_gaps_filled
from swanlab_ext.reading.sources import layouts
from swanlab_ext.reading.sources.source import PassedOver, Source, natural

_CARDS_PER_NODE = 8
_NEAR_S = 3600

Chip = tuple[int, int]  # the NPU, and its chip


class HardwareLog:
    """The samples in one source. As in SwanLab's own monitor, a step counts samples."""

    def __init__(self, source: Source, zone: tzinfo | None) -> None:
        self.source = source
        self.tables = npu_smi.NpuTables()
        self._zone = zone
        self._samples = EMPTY
        self._by_chip: dict[Chip, dict[str, Series]] = {}

    def feed(self, lines: list[str]) -> list[str]:
        """Returns the lines that are no part of a table."""
        self.tables.feed(lines)
        return [line for line in lines if line[0] not in "|+"]

    @property
    def samples(self) -> Series:
        """Only its steps and times matter. A time is NaN where the table has none."""
        known = len(self._samples)
        if len(self.tables.times) > known:
            times = to_utc(np.array(self.tables.times[known:]), self._zone)
            self._samples = Series.join([self._samples, Series(np.arange(known, known + len(times)), times, times)])
        return self._samples

    @property
    def by_chip(self) -> dict[Chip, dict[str, Series]]:
        """Each chip's series, by the last part of their keys."""
        samples = self.samples
        for chip, (tables, values) in self.tables.take_chips().items():
            is_in_all = len(tables) == len(samples)
            with_chip = samples if is_in_all else samples.take(np.array(tables))
            columns = zip(npu_smi.SUFFIXES, np.frombuffer(values).reshape(len(tables), -1).T, strict=True)
            new = {suffix: with_chip.with_values(column).finite() for suffix, column in columns}
            self._by_chip[chip] = join_by_key([self._by_chip.get(chip, {}), new])
        return self._by_chip


def attach_hardware(runs: list[Run], logs: list[HardwareLog]) -> list[PassedOver]:
    """Add the samples to their runs, and return the logs that belong to none."""
    passed_over = []
    nodes_of: dict[Run, dict[int, list[HardwareLog]]] = defaultdict(lambda: defaultdict(list))
    for log in sorted(logs, key=lambda log: natural(log.source.path)):
        source = log.source
        run = _owner(runs, log) if log.samples and not layouts.HARDWARE_CHECK_FILE.search(source.path.name) else None
        if run:
            nodes_of[run][source.rank or 0].append(log)
            run.files += source.parts
        else:
            reason = say("it holds hardware samples, but no run beside it trained while they were taken")
            passed_over.append(PassedOver(source.path, reason, serious=source.named))
    for run, nodes in nodes_of.items():
        highest = max((npu for node in nodes.values() for log in node for npu, _ in log.by_chip), default=0)
        for number, node in nodes.items():
            _add_node(run, node, number * max(_CARDS_PER_NODE, highest + 1))
    return passed_over


def _owner(runs: list[Run], log: HardwareLog) -> Run | None:
    """Find the run whose files are named like the log, or else the one that trained longest beside it."""
    if len(runs) <= 1:
        return runs[0] if runs else None
    stem = log.source.path.name.partition(layouts.HARDWARE_FILE)[0]
    named = [run for run in runs if stem and any(file.name.startswith(stem) for file in run.files)]
    if len(named) == 1:
        return named[0]
    times = log.samples.finite().times
    if not len(times):
        return None
    overlaps = {run: min(run.finished_at, times[-1]) - max(run.started_at, times[0]) for run in runs}
    best = max(overlaps, key=overlaps.__getitem__)
    return best if overlaps[best] > -_NEAR_S else None


def _add_node(run: Run, logs: list[HardwareLog], first_npu: int) -> None:
    """Add one node's samples. NPU ids run on from node to node, and samples from one file to the next."""
    pieces: dict[str, list[Series]] = defaultdict(list)
    count = 0
    for log in logs:
        for (npu, chip), series in log.by_chip.items():
            for suffix, points in series.items():
                key = f"{metrics.SYSTEM_PREFIX}npu.{first_npu + npu}-{chip}.{suffix}"
                pieces[key].append(Series(points.steps + count, points.values, points.times) if count else points)
        count += len(log.samples)
    times = _estimated_times(run, logs) if any(np.isnan(log.samples.times).any() for log in logs) else None
    for key in pieces:
        points = Series.join(pieces[key])
        if times is not None:
            points = Series(points.steps, points.values, times if len(points) == count else times[points.steps])
        run.series[key] = points
    run.config.setdefault(f"{PREFIX}device_type", logs[0].tables.device_type)


def _estimated_times(run: Run, logs: list[HardwareLog]) -> np.ndarray:
    times = np.concatenate([log.samples.times for log in logs])
    if not np.isnan(times).all():
        return with_gaps_filled(np.arange(len(times)), times)
    notice = say("The hardware samples have no times, so they are spread evenly over the run")
    if notice not in run.notices:
        run.notices.append(notice)
    return np.linspace(run.started_at, run.finished_at, len(times))
