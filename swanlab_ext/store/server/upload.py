"""Send run folders to a SwanLab server, and know whether they arrived."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.store.runfile.reader import OLD_RUN_FILE, OLD_RUN_PROBLEM, find_run_files
from swanlab_ext.store.sdk import require_current
from swanlab_ext.store.server.connection import Connection, UploadError
from swanlab_ext.store.server.destination import Destination, check_destination
from swanlab_ext.store.server.sender import Sender
from swanlab_ext.store.server.survey import start_record
from swanlab_ext.store.server.transfer import Uploaded


class Uploader:
    """Uploads runs one after another. After a fault that would hit them all, it tries no more."""

    def __init__(self, timeout: float) -> None:
        self._connection = Connection(timeout)
        self._gave_up = ""

    def upload(
        self,
        run_file: Path,
        project: str | None = None,
        workspace: str | None = None,
        steps: range | None = None,
        on_points: Callable[[int], None] = lambda count: None,
    ) -> Uploaded:
        try:
            if run_file.name == OLD_RUN_FILE:
                raise SwanLabExtError(f"{run_file.parent} was not sent: {OLD_RUN_PROBLEM}.")
            if self._gave_up:
                raise SwanLabExtError(f"Not tried, after the failure before it: {self._gave_up}")
            start = start_record(run_file)
            destination = Destination(project or start.project, workspace or start.workspace or None, steps)
            check_destination(destination.project, destination.workspace)
            return Sender(self._connection, run_file.absolute(), destination).send(on_points)
        except UploadError as error:
            self._gave_up = str(error) if error.lasting else ""
            message = f"{error} The run is kept in {run_file.parent}. Repeat the command to go on."
        except (OSError, SwanLabExtError) as error:
            message = str(error)
        except (LookupError, TypeError, ValueError) as error:
            message = f"The server's answer has an unknown form ({type(error).__name__}: {error}). Check the host."
        return Uploaded("failed", error=self._connection.without_key(message))


def upload_folders(
    folders: list[Path],
    project: str | None,
    workspace: str | None,
    steps: range | None,
    timeout: float,
    progress: Callable[[str, int, int], None],
) -> dict[Path, Uploaded]:
    """Every run at or below the folders, oldest first: the launches of a resumed run must arrive in order."""
    require_current()
    check_destination(project, workspace)
    found = {folder: find_run_files(folder) for folder in folders}
    if empty := next((folder for folder, files in found.items() if not files), None):
        cause = "holds no SwanLab run folder. For training logs, use backfill" if empty.exists() else "does not exist"
        raise SwanLabExtError(f"{empty} {cause}.")
    files = sorted({file.resolve() for files in found.values() for file in files}, key=_start_time)
    uploader, results = Uploader(timeout), {}
    for place, file in enumerate(files):
        on_points = partial(lambda done, _: progress("Uploading", done, len(files)), place)
        results[file.parent] = uploader.upload(file, project, workspace, steps, on_points)
    return results


def _start_time(run_file: Path) -> int:
    with suppress(OSError, SwanLabExtError):
        return start_record(run_file).started_at.ToNanoseconds()
    return 0
