"""What the user asked an import to do, checked before anything is read."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from swanlab_ext import limits
from swanlab_ext._version import __version__
from swanlab_ext.errors import UsageError
from swanlab_ext.language import say
from swanlab_ext.model.facts import FLAGS
from swanlab_ext.plain import encodable
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.store.logdir import default_log_dir
from swanlab_ext.store.runfile.writer import Placement
from swanlab_ext.store.sdk import has_dashboard, require_current
from swanlab_ext.store.server.destination import check_destination


@dataclass(frozen=True)
class ImportPlan:
    """How to read logs, and where and how to store their runs."""

    read: ReadOptions
    placement: Placement
    log_dir: Path
    dashboard: bool
    name: str | None
    max_points: int | None
    dry_run: bool

    @property
    def read_by(self) -> str:
        """Changes with all that can give the same logs other values: the release, and the flags for reading.

        The sizes, such as `--devices`, stand after a space, because they change no loss and no time.
        """
        flags = vars(self.read)
        given = {name: value for name, value in flags.items() if value and name not in ("console", *FLAGS)}
        parsing = hashlib.sha256(repr((__version__, given, self.read.local_zone)).encode()).hexdigest()[:16]
        return f"{parsing} {self.read.facts}"


def choose_mode(mode: str | None) -> str:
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


def make_placement(project: str | None, workspace: str | None, group: str | None, tags: Iterable[str]) -> Placement:
    check_destination(project, workspace)
    tags = tuple(dict.fromkeys(map(encodable, [tags] if isinstance(tags, str) else tags)))
    if len(tags) > limits.TAGS or not all(0 < len(tag) <= limits.TAG_CHARS for tag in tags):
        raise UsageError(
            say("SwanLab takes up to {tags} tags of 1 to {most} characters.", tags=limits.TAGS, most=limits.TAG_CHARS)
        )
    if len(group or "") > limits.NAME_CHARS:
        raise UsageError(say("SwanLab takes a group name of up to {most} characters.", most=limits.NAME_CHARS))
    return Placement(project or "backfill", workspace, group and encodable(group), tags)


def make_plan(
    read: ReadOptions,
    placement: Placement,
    mode: str,
    log_dir: str | os.PathLike[str] | None,
    name: str | None,
    max_points: int | None,
    dry_run: bool,
) -> ImportPlan:
    if not dry_run:
        require_current()
    if max_points is not None and max_points < 4:
        raise UsageError(say("--max-points must be at least 4: a series keeps its ends and extremes."))
    folder = Path(os.path.abspath(Path(log_dir or default_log_dir()).expanduser()))
    if folder.exists() and not folder.is_dir():
        raise UsageError(say("{path} is a file. Give --log-dir a folder.", path=str(folder)))
    return ImportPlan(read, placement, folder, mode == "local", name and encodable(name), max_points, dry_run)
