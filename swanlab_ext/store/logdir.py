"""A SwanLab log folder as the place that imports go to. A run appears in it whole, or not at all."""

import ctypes
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from filelock import FileLock, Timeout

from swanlab_ext import limits
from swanlab_ext.model.lineage import Lineage
from swanlab_ext.model.run import Run, Series
from swanlab_ext.store.dashboard import index
from swanlab_ext.store.dashboard.files import write_dashboard_files
from swanlab_ext.store.runfile.manifest import Manifest, digest_of, history_of
from swanlab_ext.store.runfile.writer import Placement, write_run
from swanlab_ext.store.sdk import record_class
from swanlab_ext.store.server.receipts import RECEIPTS_FILE

UP_TO_DATE = "up to date"


@dataclass(frozen=True)
class Stored:
    status: str  # imported, extended, replaced, updated, or up to date
    folder: Path
    manifest: Manifest


class LogDir:
    def __init__(self, path: Path, placement: Placement, dashboard: bool) -> None:
        self.path = path
        self.own = path / ".swanlab-ext"
        self._placement = placement
        self._dashboard = dashboard

    def holds(self, folder: Path, digest: str) -> bool:
        """Whether this version of a run is there, in every form that this import would write."""
        manifest = Manifest.load(folder)
        if manifest is None or manifest.digest != digest or not manifest.is_whole(folder):
            return False
        if self._dashboard or manifest.dashboard:
            return manifest.dashboard and index.shows(self.path, folder.name, digest)
        return True

    def store(self, run: Run, rename: bool, thin: Callable[[Run], None]) -> Stored:
        """Without `rename`, a run that is there already keeps its name. `thin` may drop points before writing."""
        record_class()
        self._create()
        with FileLock(self.own / "locks" / run.id.partition("-")[0]):
            lineage = Lineage.of(run)
            folder, earlier = self._find(run, lineage)
            source = str(run.files[0])
            behind = earlier and earlier.source != source and lineage.progress < earlier.lineage.progress
            if earlier and behind and os.path.exists(earlier.source) and self.holds(folder, earlier.digest):
                run.notices.append(f"This is an older copy of {earlier.source}, which is imported already")
                return Stored(UP_TO_DATE, folder, earlier)
            run.name = earlier.name if earlier and not rename else self._reserve_name(run, folder)
            if earlier and run.clock == earlier.clock == "file":
                _shift(run, earlier.started_at - run.started_at)
            thin(run)
            history = history_of(run)
            digest = digest_of(run, history, self._placement)
            if earlier and self.holds(folder, digest):
                return Stored(UP_TO_DATE, folder, earlier)
            manifest = Manifest(run.id, run.name, source, digest, history, lineage, run.started_at, run.clock, run.id)
            manifest.dashboard = self._dashboard or bool(earlier and earlier.dashboard)
            status = _follow(manifest, earlier, run) if earlier else "imported"
            self._write(run, manifest, folder)
            return Stored(status, folder, manifest)

    def sweep(self) -> None:
        """Remove what killed imports left half written."""
        for staging in (self.own / "staging").glob("*"):
            with suppress(Timeout), FileLock(self.own / "locks" / staging.name, timeout=0):
                shutil.rmtree(staging, ignore_errors=True)

    def _create(self) -> None:
        if not self.path.exists():
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / ".gitignore").write_text("*")
        for name in ("locks", "names", "staging", "inputs"):
            (self.own / name).mkdir(parents=True, exist_ok=True)

    def _find(self, run: Run, lineage: Lineage) -> tuple[Path, Manifest | None]:
        """The folder of this run, and its manifest if it is there. Sets a new id if another run has its own."""
        names = sorted(name for name in os.listdir(self.path) if f"-{run.id}" in name)
        found = [(self.path / name, Manifest.load(self.path / name)) for name in names]
        relatives = [(folder, manifest) for folder, manifest in found if manifest]
        source = str(run.files[0])
        same = [pair for pair in relatives if not pair[1].lineage.conflicts_with(run)]
        same = same or [pair for pair in relatives if pair[1].source == source]
        if same:
            folder, manifest = max(same, key=lambda pair: pair[1].source == source)
            run.id = manifest.id
            return folder, manifest
        if any(manifest.id == run.id for _, manifest in relatives):
            run.id = lineage.distinct_id(run.id)
        date = datetime.fromtimestamp(run.started_at, timezone.utc).strftime("%Y%m%d_%H%M%S")
        unfinished = (folder for folder, manifest in found if not manifest and folder.name.endswith(run.id))
        return next(unfinished, self.path / f"run-{date}-{run.id}"), None

    def _reserve_name(self, run: Run, folder: Path) -> str:
        wanted, number = run.name[: limits.NAME_CHARS - 8], 1
        with FileLock(self.own / "names.lock"):
            while True:
                name = wanted if number == 1 else f"{wanted}-{number}"
                claim = self.own / "names" / hashlib.sha256(name.encode()).hexdigest()[:24]
                holder = claim.read_text() if claim.exists() else ""
                if holder in ("", run.id) and index.folder_named(self.path, name) in (None, folder.name):
                    claim.write_text(run.id)
                    return name
                number += 1

    def _write(self, run: Run, manifest: Manifest, folder: Path) -> None:
        staging = self.own / "staging" / run.id.partition("-")[0]
        shutil.rmtree(staging, ignore_errors=True)
        try:
            unfinished = staging / "unfinished"  # no tool may take it for a run yet
            write_run(run, self._placement, unfinished)
            manifest.size = unfinished.stat().st_size
            manifest.save(staging)
            if (folder / RECEIPTS_FILE).exists():
                shutil.copy(folder / RECEIPTS_FILE, staging)
            listing: AbstractContextManager[None] = nullcontext()
            if manifest.dashboard:
                write_dashboard_files(run, staging)
                index.create_if_missing(self.path, self.own)
                listing = index.listing(self.path, run, self._placement.project, folder.name, manifest.digest)
            with listing:
                run_file = unfinished.rename(staging / f"run-{run.id}.swanlab")
                _put_in_place(staging, folder)
                run_file.unlink(missing_ok=True)  # now the replaced one
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _follow(manifest: Manifest, earlier: Manifest, run: Run) -> str:
    """Carry over the run's place on servers. Returns what became of it."""
    if earlier.is_extended_by(run):
        manifest.server_id, manifest.superseded = earlier.server_id, earlier.superseded
        grew = any(list(entry) != list(earlier.history.get(key, ())) for key, entry in manifest.history.items())
        return "extended" if grew else "updated"
    manifest.superseded = [*earlier.superseded, earlier.server_id]
    change = hashlib.sha256(repr((manifest.superseded, sorted(manifest.history.items()))).encode()).hexdigest()
    manifest.server_id = f"{run.id}-r{change[:8]}"
    return "replaced"


def _shift(run: Run, seconds: float) -> None:
    """A log without a clock keeps the start that its first import estimated, however its file's date moves."""
    if not seconds:
        return
    moved = {id(points.times): points.times for points in run.series.values()}
    moved = {identity: times + seconds for identity, times in moved.items()}
    run.series = {
        key: points if key.startswith("__") else Series(points.steps, points.values, moved[id(points.times)])
        for key, points in run.series.items()
    }
    run.console = [(number, time + seconds, text) for number, time, text in run.console]
    run.started_at += seconds
    run.finished_at += seconds
    run.config.update(run.dates())


def _put_in_place(new: Path, place: Path) -> None:
    """Move `new` to `place`. What was there ends up at `new`."""
    if not place.exists():
        new.rename(place)
        return
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    current_folder, exchange_flag = -100, 2
    if exchange and exchange(current_folder, os.fsencode(new), current_folder, os.fsencode(place), exchange_flag) == 0:
        return
    # This file system can't swap in one step. A kill in between leaves no run, and the next import writes it.
    aside = new.with_name(new.name + "-old")
    shutil.rmtree(aside, ignore_errors=True)
    place.rename(aside)
    new.rename(place)
    aside.rename(new)
