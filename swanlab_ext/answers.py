"""From paths to the answers of `report` and `list`, and any answer as JSON. The commands and `api` both call these."""

import json
import math
import re
import time
from collections.abc import Collection
from dataclasses import asdict, is_dataclass, replace
from datetime import datetime, tzinfo
from pathlib import Path
from typing import Any

from swanlab_ext.analysis.assessment import Assessment, Goals, assess
from swanlab_ext.analysis.listing import RunList, list_of, runs_since
from swanlab_ext.analysis.orders import ORDERS
from swanlab_ext.analysis.window import within_steps
from swanlab_ext.errors import UsageError
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.loading import Loader, chosen_runs, only_run
from swanlab_ext.reading.sources.attachments import checkpoints_on_disk

_AGE = re.compile(r"(\d{1,5}(?:\.\d+)?)([hdw])")
_SECONDS_IN = {"h": 3600, "d": 86_400, "w": 7 * 86_400}


def report(
    loader: Loader,
    paths: list[Path],
    goals: Goals,
    baseline: Path | None,
    names: Collection[str] = (),
    steps: str | None = None,
    since: str | None = None,
) -> Assessment:
    """Assess the runs at these paths. `names` are the values of `--run`."""
    for number in (goals.target, goals.peak_tflops):
        if number is not None and not 0 < number < math.inf:
            raise UsageError(say("{value} is not a positive number.", value=number))
    start = _moment(since, loader.zone) if since else None
    loaded = loader.load(paths, with_stepless=True, texts=True, numbers_rows=True)
    reference = only_run(baseline, loader.load([baseline], with_stepless=False, set=())) if baseline else None
    loader.give_named_facts([*loaded, reference] if reference else loaded)
    runs = [within_steps(run, steps) for run in runs_since(chosen_runs(loaded, names), start)]
    on_disk = {run: checkpoints_on_disk(run) for run in runs if run.has_steps}
    return assess(runs, replace(goals, baseline=reference and within_steps(reference, steps)), on_disk)


def listing(loader: Loader, paths: list[Path], sort: str, since: str | None, names: Collection[str] = ()) -> RunList:
    """List the runs at these paths."""
    if sort not in ORDERS:
        raise UsageError(
            say("There is no order {name!r}. Choose from {names}.", name=sort, names=joined(COMMA, ORDERS))
        )
    start = _moment(since, loader.zone) if since else None
    runs = loader.load(paths, with_stepless=True, uses_index=True)
    loader.give_named_facts(runs)
    return list_of(chosen_runs(runs, names), sort, start, loader.summaries)


def as_json(answer: Any) -> dict[str, Any]:
    """Return an answer in JSON's own types, as `--json` prints it."""
    fields = answer.as_dict() if isinstance(answer, Assessment) else vars(answer)
    return json.loads(json.dumps({"version": 1, **fields}, default=_plain))


def _plain(part: Any) -> Any:
    return asdict(part) if is_dataclass(part) and not isinstance(part, type) else str(part)


def _moment(since: str, zone: tzinfo | None) -> float:
    """Read the value of `--since`: an age, or a date in the zone of the logs."""
    if age := _AGE.fullmatch(since):
        return time.time() - float(age[1]) * _SECONDS_IN[age[2]]
    try:
        date = datetime.fromisoformat(since)
        return date.replace(tzinfo=date.tzinfo or zone).timestamp()
    except (ValueError, OverflowError):
        message = say("--since {text!r} is neither a date like 2026-03-02 nor an age like 12h, 7d or 2w.", text=since)
        raise UsageError(message) from None
