"""The files beside a job's logs: its settings, its plots and its `npu-smi` tables."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from swanlab_ext import limits
from swanlab_ext.errors import LimitError, SwanLabExtError
from swanlab_ext.formats import npu_smi
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.run import Run, Series
from swanlab_ext.plain import flatten, plain
from swanlab_ext.reading.clock import to_utc
from swanlab_ext.reading.discover import IMAGE_FILES, SETTINGS_FILES, PassedOver
from swanlab_ext.reading.hints import Source, natural
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.text import LogText

_PNG = b"\x89PNG\r\n\x1a\n"
_CARDS_PER_NODE = 8
_NEAR_S = 3600


class _Loader(yaml.SafeLoader):
    """Reads `1e-5` as the number that it is to the frameworks, and a Python tag as nothing."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"-?\d+(?:\.\d*)?[eE][-+]?\d+$"), list("-0123456789")
)
_Loader.add_multi_constructor("", lambda loader, suffix, node: None)


def read_settings(files: list[Path], passed_over: list[PassedOver]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for path in (path for path in files if path.name in SETTINGS_FILES):
        try:
            text = LogText(path).whole(limits.CONFIG_CHARS)
            _check_size(text)
            loaded = plain(yaml.load(text, _Loader))
            if not isinstance(loaded, dict):
                raise SwanLabExtError("it holds no mapping of settings")
            settings.update(flatten(loaded))
        except (OSError, ValueError, SwanLabExtError, yaml.YAMLError) as error:
            mark = getattr(error, "problem_mark", None)  # YAML's own message quotes the line, which may be a secret
            cause = f"line {mark.line + 1} is not valid YAML" if mark else str(error).partition("\n")[0]
            reason = f"{cause}; its settings were left out, so mend it or give the flags"
            passed_over.append(PassedOver(path, reason, serious=True))
    return settings


def _check_size(text: str) -> None:
    """Count what the aliases would expand to, before anything is built."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        if total > limits.CONFIG_VALUES or len(opened) > limits.CONFIG_DEPTH:
            raise LimitError(f"it expands to over {limits.CONFIG_VALUES:,} values or {limits.CONFIG_DEPTH} levels")


def attach_images(run: Run, files: list[Path]) -> None:
    for path in (path for path in files if path.name in IMAGE_FILES):
        try:
            with path.open("rb") as file:
                data = file.read(limits.IMAGE_BYTES + 1)
        except OSError as error:
            run.notices.append(f"{path.name} cannot be read ({error.strerror}) and was left out")
            continue
        if data.startswith(_PNG) and len(data) <= limits.IMAGE_BYTES:
            run.images[f"plots/{path.stem}"] = data
            run.files.append(path)
        else:
            run.notices.append(f"{path.name} is no PNG image of at most {limits.IMAGE_BYTES:,} bytes and was left out")


def attach_hardware(runs: list[Run], sources: list[Source], options: ReadOptions) -> list[PassedOver]:
    """Give each file's tables to the run that it was written beside."""
    passed_over = []
    found: dict[Run, dict[int, list[npu_smi.Table]]] = {}
    for source in sorted(sources, key=lambda source: natural(source.path)):
        tables = npu_smi.read_tables(line for part in source.parts for line in LogText(part).lines())
        times = to_utc(np.array([table.time or np.nan for table in tables]), options.zone())
        for table, time in zip(tables, times.tolist(), strict=True):
            table.time = None if np.isnan(time) else time
        run = _owner(runs, source, tables) if tables else None
        if run is None or re.search(r"npu_info_(?:before|after)", source.path.name):
            passed_over.append(PassedOver(source.path, "its npu-smi tables describe no run here", serious=source.named))
            continue
        found.setdefault(run, {}).setdefault(source.rank or 0, []).extend(tables)
        run.files += source.parts
    for run, nodes in found.items():
        highest = max(npu for tables in nodes.values() for table in tables for npu, _, _ in table.values)
        for node, tables in nodes.items():
            _add_node(run, tables, node * max(_CARDS_PER_NODE, highest + 1))
    return passed_over


def _owner(runs: list[Run], source: Source, tables: list[npu_smi.Table]) -> Run | None:
    if len(runs) <= 1:
        return runs[0] if runs else None
    stem = source.path.name.partition("npu_info")[0]
    named = [run for run in runs if stem and any(file.name.startswith(stem) for file in run.files)]
    if len(named) == 1:
        return named[0]
    times = [table.time for table in tables if table.time]
    if not times:
        return None
    overlaps = {run: min(run.finished_at, times[-1]) - max(run.started_at, times[0]) for run in runs}
    best = max(overlaps, key=overlaps.__getitem__)
    return best if overlaps[best] > -_NEAR_S else None


def _add_node(run: Run, tables: list[npu_smi.Table], first_npu: int) -> None:
    """As in SwanLab's own monitor, the step counts samples. NPU ids run on from node to node."""
    timed = [(place, table.time) for place, table in enumerate(tables) if table.time]
    if timed:
        times = np.interp(range(len(tables)), *np.array(timed).T)
    else:
        times = np.linspace(run.started_at, run.finished_at, len(tables))
        notice = "The npu-smi tables have no times; they are spread evenly over the run"
        run.notices += [notice] * (notice not in run.notices)
    points: dict[str, list[tuple[int, float, float]]] = {}
    for place, table in enumerate(tables):
        for (npu, chip, suffix), value in table.values.items():
            key = f"{metrics.SYSTEM_PREFIX}npu.{first_npu + npu}-{chip}.{suffix}"
            points.setdefault(key, []).append((place, value, times[place]))
    run.series.update({key: Series.of(*zip(*rows, strict=True)) for key, rows in points.items()})
    run.config.setdefault(f"{PREFIX}device_type", f"Ascend {tables[0].chip_name.removeprefix('Ascend')}")
