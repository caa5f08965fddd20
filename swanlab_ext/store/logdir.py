"""The store's folder, `--log-dir`, which imports go to. A run appears in it whole, or not at all."""

import shutil
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime, timezone
from pathlib import Path

from swanlab_ext import limits
from swanlab_ext.model.run import Run
from swanlab_ext.store import migrations
from swanlab_ext.store.dashboard import index
from swanlab_ext.store.dashboard.files import charts_of, write_dashboard_files
from swanlab_ext.store.index import OUR_FOLDER, Index
from swanlab_ext.store.runfile.config import config_file, config_text, table_config
from swanlab_ext.store.runfile.manifest import Manifest, id_in, run_file_in, stem_of
from swanlab_ext.store.runfile.reader import MediaPoint
from swanlab_ext.store.runfile.writer import description_of, project_of, write_run
from swanlab_ext.store.server.receipts import RECEIPTS_FILE
from swanlab_ext.store.state_files import file_lock

_ENVIRONMENT_FILES = ("swanlab-metadata.json", "requirements.txt")  # the dashboard has a page for them
_ROOM_FOR_A_NUMBER = 8  # characters at the end of a name


def view_of(folder_name: str) -> str:
    """Return where, below the store, the dashboard's files of a run folder go that must stay as it is."""
    return f"{OUR_FOLDER}/views/{folder_name}"


class LogDir:
    """Where runs are written. With `dashboard`, they are also listed for `swanlab watch`."""

    def __init__(self, path: Path, dashboard: bool, writable: bool) -> None:
        self.path = path
        self.index = Index(path, writable)
        self.state = path / OUR_FOLDER
        self.dashboard = dashboard
        self._last_numbers: dict[str, int] = {}  # that each wanted name got

    def holds(self, folder: Path, digest: str) -> bool:
        """Tell whether this version of a run is there, in every form that this import would write."""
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
        for name in ("locks", "staging", "replaced", "views"):
            (self.state / name).mkdir(parents=True, exist_ok=True)

    def lock(self, id: str, timeout: float = -1) -> AbstractContextManager[object]:
        """Return the lock to hold while a run's folder is looked at and written."""
        return file_lock(self.state / "locks" / stem_of(id), timeout=timeout)

    def sweep(self) -> None:
        """Remove what killed imports left half written, and put back what they had moved aside."""
        migrations.remove_old_state(self.state)
        for staging in (self.state / "staging").glob("*"):
            with suppress(TimeoutError), self.lock(staging.name, timeout=0):
                shutil.rmtree(staging, ignore_errors=True)
        for replaced in (self.state / "replaced").glob("*"):
            with suppress(TimeoutError), self.lock(id_in(replaced.name), timeout=0):
                self._restore(replaced.name)

    def _restore(self, folder_name: str) -> None:
        replaced = self.state / "replaced" / folder_name
        if replaced.exists() and not (self.path / folder_name).exists():
            replaced.rename(self.path / folder_name)
        shutil.rmtree(replaced, ignore_errors=True)

    def new_folder(self, run: Run) -> Path:
        """Return the folder for a run that has none yet."""
        date = datetime.fromtimestamp(run.started_at, timezone.utc).strftime("%Y%m%d_%H%M%S")
        return self.path / f"run-{date}-{run.id}"

    def reserve_name(self, run: Run, folder: Path, is_new: bool) -> str:
        """Return the run's name, with a number if another run has it."""
        wanted = run.name[: limits.NAME_CHARS - _ROOM_FOR_A_NUMBER]
        number = self._last_numbers.get(wanted, 1) if is_new else 1
        while True:
            name = wanted if number == 1 else f"{wanted}-{number}"
            is_free_in_dashboard = index.folder_named(self.path, name) in (None, folder.name, view_of(folder.name))
            if is_free_in_dashboard and self.index.claim_name(name, run.id):
                self._last_numbers[wanted] = number
                return name
            number += 1

    def write(self, run: Run, manifest: Manifest, folder: Path) -> None:
        """Write the run aside, and then put it in the place of `folder`."""
        staging = self.state / "staging" / stem_of(run.id)
        shutil.rmtree(staging, ignore_errors=True)
        try:
            unfinished = staging / "unfinished"  # no tool may take it for a run yet
            manifest.records = write_run(run, unfinished, manifest.dashboard)
            manifest.size = unfinished.stat().st_size
            manifest.save(staging)
            if (folder / RECEIPTS_FILE).exists():
                shutil.copy(folder / RECEIPTS_FILE, staging)
            listing: AbstractContextManager[None] = nullcontext()
            if manifest.dashboard:
                write_dashboard_files(run, staging)
                index.create_if_missing(self.path, self.state)
                if (view := self.path / view_of(folder.name)).exists():
                    index.unlist(self.path, view_of(folder.name))
                    shutil.rmtree(view)
                listed = index.Listed(
                    folder.name, project_of(run), description_of(run), manifest.digest, charts_of(run)
                )
                listing = index.listing(self.path, run, listed)
            with listing:
                unfinished.rename(run_file_in(staging, run.id))
                self._restore(folder.name)
                if folder.exists():
                    folder.rename(self.state / "replaced" / folder.name)
                staging.rename(folder)
        finally:
            self._restore(folder.name)
            shutil.rmtree(staging, ignore_errors=True)

    def write_view(self, run: Run, media: list[MediaPoint], listed: index.Listed) -> None:
        """Show a run in the dashboard whose own folder must stay as it is. `listed` names its `view_of`."""
        staging = self.state / "staging" / stem_of(run.id)
        view = self.path / listed.folder_name
        shutil.rmtree(staging, ignore_errors=True)
        try:
            staging.mkdir()
            write_dashboard_files(run, staging, media)
            config_file(staging).parent.mkdir()
            config_file(staging).write_bytes(config_text(table_config(run)))
            for name in _ENVIRONMENT_FILES:
                with suppress(FileNotFoundError):
                    shutil.copyfile(run.files[-1].parent / "files" / name, staging / "files" / name)
            index.create_if_missing(self.path, self.state)
            with index.listing(self.path, run, listed):
                shutil.rmtree(view, ignore_errors=True)
                staging.rename(view)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
