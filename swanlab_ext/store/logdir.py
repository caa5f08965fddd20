"""A SwanLab log folder as the place that imports go to. A run appears in it whole, or not at all."""

import hashlib
import shutil
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime, timezone
from pathlib import Path

from filelock import FileLock, Timeout

from swanlab_ext import limits
from swanlab_ext.model.run import Run
from swanlab_ext.store.dashboard import index
from swanlab_ext.store.dashboard.files import write_dashboard_files
from swanlab_ext.store.runfile.manifest import Manifest
from swanlab_ext.store.runfile.writer import Placement, write_run
from swanlab_ext.store.server.receipts import RECEIPTS_FILE


def id_in(folder_name: str) -> str:
    """A run folder is called `run-DATE-ID`."""
    return folder_name.split("-", 2)[-1]


def stem_of(id: str) -> str:
    """What the ids of runs with one first row share."""
    return id.partition("-")[0]


class LogDir:
    def __init__(self, path: Path, placement: Placement, dashboard: bool) -> None:
        self.path = path
        self.own = path / ".swanlab-ext"
        self.placement = placement
        self.dashboard = dashboard
        self._last_numbers: dict[str, int] = {}  # that each wanted name got

    def holds(self, folder: Path, digest: str) -> bool:
        """Whether this version of a run is there, in every form that this import would write."""
        manifest = Manifest.load(folder)
        if manifest is None or manifest.digest != digest or not manifest.is_whole(folder):
            return False
        if self.dashboard or manifest.dashboard:
            return manifest.dashboard and index.shows(self.path, folder.name, digest)
        return True

    def create(self) -> None:
        if not self.path.exists():
            self.path.mkdir(parents=True, exist_ok=True)
            (self.path / ".gitignore").write_text("*")
        for name in ("locks", "names", "staging", "replaced", "inputs"):
            (self.own / name).mkdir(parents=True, exist_ok=True)

    def lock(self, id: str, timeout: float = -1) -> FileLock:
        """To be held while a run's folder is looked at and written."""
        return FileLock(self.own / "locks" / stem_of(id), timeout=timeout)

    def sweep(self) -> None:
        """Remove what killed imports left half written, and put back what they had moved aside."""
        for staging in (self.own / "staging").glob("*"):
            with suppress(Timeout), self.lock(staging.name, timeout=0):
                shutil.rmtree(staging, ignore_errors=True)
        for replaced in (self.own / "replaced").glob("*"):
            with suppress(Timeout), self.lock(id_in(replaced.name), timeout=0):
                self._restore(replaced.name)

    def _restore(self, folder_name: str) -> None:
        replaced = self.own / "replaced" / folder_name
        if replaced.exists() and not (self.path / folder_name).exists():
            replaced.rename(self.path / folder_name)
        shutil.rmtree(replaced, ignore_errors=True)

    def new_folder(self, run: Run) -> Path:
        date = datetime.fromtimestamp(run.started_at, timezone.utc).strftime("%Y%m%d_%H%M%S")
        return self.path / f"run-{date}-{run.id}"

    def reserve_name(self, run: Run, folder: Path, is_new: bool) -> str:
        """The run's name, with a number if another run has it."""
        wanted = run.name[: limits.NAME_CHARS - 8]
        number = self._last_numbers.get(wanted, 1) if is_new else 1
        with FileLock(self.own / "names.lock"):
            while True:
                name = wanted if number == 1 else f"{wanted}-{number}"
                claim = self.own / "names" / hashlib.sha256(name.encode()).hexdigest()[:24]
                holder = claim.read_text() if claim.exists() else ""
                if holder in ("", run.id) and index.folder_named(self.path, name) in (None, folder.name):
                    claim.write_text(run.id)
                    self._last_numbers[wanted] = number
                    return name
                number += 1

    def write(self, run: Run, manifest: Manifest, folder: Path) -> None:
        """Write the run aside, and then put it in the place of `folder`."""
        staging = self.own / "staging" / stem_of(run.id)
        shutil.rmtree(staging, ignore_errors=True)
        try:
            unfinished = staging / "unfinished"  # no tool may take it for a run yet
            manifest.records = write_run(run, self.placement, unfinished)
            manifest.size = unfinished.stat().st_size
            manifest.save(staging)
            if (folder / RECEIPTS_FILE).exists():
                shutil.copy(folder / RECEIPTS_FILE, staging)
            listing: AbstractContextManager[None] = nullcontext()
            if manifest.dashboard:
                write_dashboard_files(run, staging)
                index.create_if_missing(self.path, self.own)
                listing = index.listing(self.path, run, self.placement.project, folder.name, manifest.digest)
            with listing:
                unfinished.rename(staging / f"run-{run.id}.swanlab")
                self._restore(folder.name)
                if folder.exists():
                    folder.rename(self.own / "replaced" / folder.name)
                staging.rename(folder)
        finally:
            self._restore(folder.name)
            shutil.rmtree(staging, ignore_errors=True)
