"""What the user asked an import to do, checked before anything is read."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from swanlab_ext.errors import UsageError
from swanlab_ext.language import say
from swanlab_ext.reading.given import check_destination
from swanlab_ext.reading.job_options import JobOptions
from swanlab_ext.reading.options import as_texts
from swanlab_ext.reading.sources.jobs import absolute_path
from swanlab_ext.store.index import default_log_dir
from swanlab_ext.store.sdk import has_dashboard, require_current


@dataclass(frozen=True)
class ImportPlan:
    """How to read logs, and where and how to store their runs."""

    options: JobOptions
    mode: str
    log_dir: Path
    dry_run: bool


def make_plan(
    paths: Iterable[Path] = (),
    *,
    mode: str | None = None,
    log_dir: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    project: str | None = None,
    workspace: str | None = None,
    name: str | None = None,
    group: str | None = None,
    tags: Iterable[str] = (),
    max_points: int | None = None,
    **reading: Any,
) -> ImportPlan:
    """Take the flags of `backfill`. The team file is looked for at and above `paths`."""
    mode = _chosen_mode(mode)
    check_destination(project, workspace)
    labels = {"project": project, "workspace": workspace, "name": name, "group": group, "tags": as_texts(tags)}
    options = JobOptions(paths, labels=labels | {"max_points": max_points}, **reading)
    if not dry_run:
        require_current()
    if max_points is not None and max_points < 4:
        raise UsageError(say("--max-points must be at least 4: a series keeps its ends and extremes."))
    folder = absolute_path(log_dir or default_log_dir())
    if folder.exists() and not folder.is_dir():
        raise UsageError(say("{path} is a file. Give --log-dir a folder.", path=str(folder)))
    return ImportPlan(options, mode, folder, dry_run)


def _chosen_mode(mode: str | None) -> str:
    """Return the mode that the flag, else the environment, else what is installed asks for."""
    chosen = mode or os.environ.get("SWANLAB_MODE") or ("local" if has_dashboard() else "offline")
    chosen = "online" if chosen == "cloud" else chosen
    if chosen not in ("local", "offline", "online"):
        source = say("The mode") if mode else "SWANLAB_MODE"
        raise UsageError(
            say(
                "{source} is '{mode}', but backfill needs local, offline or online. Give --mode.",
                source=source,
                mode=chosen,
            )
        )
    if chosen == "local" and not has_dashboard():
        raise UsageError(
            say("Mode local needs the dashboard: pip install 'swanlab-ext[dashboard]', or use --mode offline.")
        )
    return chosen
