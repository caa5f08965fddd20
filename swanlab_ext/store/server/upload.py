"""Send run folders to a SwanLab server, and know whether they arrived."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from swanlab_ext.errors import SwanLabExtError, show_traceback, text_of
from swanlab_ext.language import changed, say
from swanlab_ext.reading.all_jobs import Progress
from swanlab_ext.reading.given import check_destination
from swanlab_ext.store.runfile.reader import OLD_RUN_FILE, OLD_RUN_PROBLEM, find_run_files
from swanlab_ext.store.sdk import require_current
from swanlab_ext.store.server.connection import HURRIED_S, Connection, UploadError
from swanlab_ext.store.server.records import start_record
from swanlab_ext.store.server.transfer import Destination, Transfer, Uploaded


class Uploader:
    """Uploads runs one after another. After a fault that would hit them all, it tries no more."""

    def __init__(self, timeout: float, destination: Destination | None = None) -> None:
        self._connection = Connection(timeout)
        self._destination = destination or Destination()
        self._gave_up = ""

    def upload(self, run_file: Path, on_points: Callable[[int], None]) -> Uploaded:
        """Send one run. An error is given in the result."""
        try:
            if run_file.name == OLD_RUN_FILE:
                raise SwanLabExtError(
                    say("{folder} was not sent: {reason}.", folder=str(run_file.parent), reason=OLD_RUN_PROBLEM)
                )
            if self._gave_up:
                raise SwanLabExtError(say("Not tried, after the failure before it: {cause}", cause=self._gave_up))
            return Transfer(self._connection, run_file.absolute(), self._destination).send(on_points)
        except (OSError, SwanLabExtError, LookupError, TypeError, ValueError) as error:
            show_traceback(error)
            if isinstance(error, UploadError):
                self._gave_up = text_of(error) if error.is_general else ""
                self._connection.timeout_of_500 = HURRIED_S
            return Uploaded("failed", error=changed(_message_for(error, run_file), self._connection.without_key))


def _message_for(error: Exception, run_file: Path) -> str:
    if isinstance(error, UploadError):
        return say(
            "{cause} The run is kept in {folder}. Repeat the command to go on.",
            cause=text_of(error),
            folder=str(run_file.parent),
        )
    if isinstance(error, OSError | SwanLabExtError):
        return text_of(error)
    details = f"{type(error).__name__}: {error}"
    return say("The server's answer has an unknown form ({details}). Check the host.", details=details)


def upload_folders(
    folders: list[Path], destination: Destination, timeout: float, progress: Progress
) -> dict[Path, Uploaded]:
    """Send every run at or below the folders, oldest first: the launches of a resumed run must arrive in order."""
    require_current()
    check_destination(destination.project, destination.workspace)
    found = {folder: find_run_files(folder) for folder in folders}
    for folder, files in found.items():
        if not folder.exists():
            raise SwanLabExtError(say("{path} does not exist.", path=str(folder)))
        if not files:
            raise SwanLabExtError(
                say("{path} holds no SwanLab run folder. For training logs, use backfill.", path=str(folder))
            )
    files = sorted({file.resolve() for files in found.values() for file in files}, key=_start_time)
    uploader = Uploader(timeout, destination)
    results = {}
    for place, file in enumerate(files):
        on_points = partial(lambda done, _: progress(say("Uploading"), done, len(files)), place)
        results[file.parent] = uploader.upload(file, on_points)
    return results


def _start_time(run_file: Path) -> int:
    with suppress(OSError, SwanLabExtError):
        return start_record(run_file).started_at.ToNanoseconds()
    return 0
