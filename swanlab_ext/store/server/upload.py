"""Send run folders to a SwanLab server, and know whether they arrived."""

import hashlib
import json
import os
import queue
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from getpass import getuser
from pathlib import Path
from typing import Any

from filelock import FileLock

from swanlab_ext import limits
from swanlab_ext.errors import SwanLabExtError, UsageError
from swanlab_ext.store.runfile.framing import read_records
from swanlab_ext.store.runfile.manifest import Manifest
from swanlab_ext.store.runfile.reader import find_run_files
from swanlab_ext.store.schema import record_class
from swanlab_ext.store.sdk import current_settings, internal
from swanlab_ext.store.server.receipts import Receipts

_START_UP_S = 120  # importing swanlab from a cluster's file system is no stall of the upload
_GRACE_S = 2  # lets the worker name the cause before it is stopped


@dataclass
class Uploaded:
    status: str  # uploaded, up to date, or failed
    points: int = 0
    error: str = ""
    notices: list[str] = field(default_factory=list)


def check_destination(project: str | None, workspace: str | None) -> None:
    if project is not None and not re.fullmatch(r"[0-9A-Za-z_+.-]{1,100}", project):
        raise UsageError(f"SwanLab refuses the project name {project!r}; use up to 100 letters, digits and _ - + .")
    if workspace is not None and not re.fullmatch(r"[0-9A-Za-z_-]{1,25}", workspace):
        raise UsageError(f"SwanLab refuses the workspace {workspace!r}; use up to 25 letters, digits and _ -")


def start_record(run_file: Path) -> Any:
    record = record_class().FromString(next(read_records(run_file), b""))
    if not record.HasField("start"):
        raise SwanLabExtError(f"{run_file} does not begin as a run does; copy or backfill it again.")
    return record.start


class Uploader:
    """Runs `swanlab.sync` in one child process, because it can hang and can only be stopped from outside."""

    def __init__(self, timeout: float) -> None:
        internal("swanlab", "sync")
        record_class()
        try:
            settings = current_settings()
        except ValueError as error:
            raise SwanLabExtError(
                f"SwanLab's settings are not valid ({type(error).__name__}); check SWANLAB_*."
            ) from None
        if not settings.api_key:
            raise SwanLabExtError(
                "There is no API key; run `swanlab login`, or set SWANLAB_API_KEY (and SWANLAB_API_HOST)."
            )
        self._login = {"key": settings.api_key, "host": settings.api_host, "timeout": timeout}
        self._timeout = timeout
        self._on_points: Callable[[int], None] | None = None
        self._worker: subprocess.Popen[str] | None = None
        self._messages: queue.Queue[dict[str, Any]] = queue.Queue()
        self._scratch = tempfile.TemporaryDirectory(prefix="swanlab-ext-", ignore_cleanup_errors=True)
        self._gave_up = ""

    def __enter__(self) -> "Uploader":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()
        self._scratch.cleanup()

    def upload(
        self,
        run_file: Path,
        project: str | None = None,
        workspace: str | None = None,
        on_points: Callable[[int], None] | None = None,
    ) -> Uploaded:
        self._on_points = on_points
        try:
            start = start_record(run_file)
            project, workspace = project or start.project, workspace or start.workspace or None
            check_destination(project, workspace)
            with FileLock(_lock_file(start.id)):
                return self._upload(run_file.absolute(), start.id, project, workspace)
        except (OSError, SwanLabExtError) as error:
            return Uploaded("failed", error=str(error).replace(self._login["key"], "***"))

    def _upload(self, run_file: Path, run_id: str, project: str, workspace: str | None) -> Uploaded:
        account = hashlib.sha256(self._login["key"].encode()).hexdigest()[:8]
        host = self._login["host"].rpartition("@")[2]
        receipts = Receipts(run_file.parent, f"{host} {workspace or account} {project}")
        manifest = Manifest.load(run_file.parent)
        if manifest and not manifest.is_whole(run_file.parent):
            raise SwanLabExtError(f"{run_file} is not the size that was written; copy or backfill it again.")
        version = manifest.digest if manifest else f"{run_file.stat().st_size} bytes"
        server_id = manifest.server_id if manifest else run_id
        if len(server_id) > limits.ID_CHARS:
            server_id = hashlib.sha256(server_id.encode()).hexdigest()[:32]
        if receipts.complete == version and receipts.ids[-1:] == [server_id]:
            return Uploaded("up to date")
        if self._gave_up:
            raise SwanLabExtError(f"Not tried, after the failure before it: {self._gave_up}")
        # A folder that was carried elsewhere for upload has no receipts: its manifest knows the earlier ids.
        earlier = [known for known in receipts.ids if known != server_id] or (manifest.superseded if manifest else [])
        request = {"file": str(run_file), "id": server_id, "project": project, "workspace": workspace}
        request["supersedes"] = earlier[-1] if earlier else None
        answer = self._ask(request, lambda: receipts.record(server_id, None))
        if "error" in answer:
            self._stop()
            self._gave_up = answer["error"] if answer.get("lasting") else ""
            raise SwanLabExtError(
                f"{answer['error']} The run is kept in {run_file.parent}; repeat the command to go on."
            )
        receipts.record(server_id, version)
        return Uploaded("uploaded", answer["done"], notices=answer["notices"])

    def _ask(self, request: dict[str, Any], on_begun: Callable[[], None]) -> dict[str, Any]:
        patience = self._timeout + _GRACE_S + (0 if self._worker else _START_UP_S)
        worker = self._worker or self._start()
        assert worker.stdin
        with suppress(OSError):  # if it has died, the reader says so
            # The key goes through a pipe: never in a command line or an environment that others could list.
            print(json.dumps(request | self._login), file=worker.stdin, flush=True)
        while True:
            try:
                message = self._messages.get(timeout=patience)
            except queue.Empty:
                return {"error": f"The upload made no progress for {self._timeout:g} s.", "lasting": True}
            patience = self._timeout + _GRACE_S
            if "done" in message or "error" in message:
                return message
            if "begun" in message:
                on_begun()
            if self._on_points and message.get("points"):
                self._on_points(message["points"])

    def _start(self) -> "subprocess.Popen[str]":
        # No variable or settings file of SwanLab's may rename, merge or misplace a run.
        scratch = self._scratch.name
        environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("SWANLAB_")}
        environment.update(
            SWANLAB_ROOT=scratch, SWANLAB_CONFIG_DIR=scratch, PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path))
        )
        self._messages = queue.Queue()
        self._worker = subprocess.Popen(
            [sys.executable, "-m", "swanlab_ext.store.server.upload_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            cwd=scratch,
            env=environment,
        )
        threading.Thread(target=_listen, args=(self._worker, self._messages), daemon=True).start()
        return self._worker

    def _stop(self) -> None:
        if self._worker:
            self._worker.kill()
            self._worker.wait()
            with suppress(OSError):
                assert self._worker.stdin
                self._worker.stdin.close()
            self._worker = None


def _listen(worker: "subprocess.Popen[str]", messages: "queue.Queue[dict[str, Any]]") -> None:
    assert worker.stdout
    with worker.stdout:
        for line in worker.stdout:
            with suppress(ValueError):
                messages.put(json.loads(line))
    messages.put({"error": f"The upload process ended with status {worker.wait()}."})


def _lock_file(run_id: str) -> Path:
    """Two uploads of one run at once would both send every point."""
    user = os.getuid() if hasattr(os, "getuid") else getuser()
    return Path(tempfile.gettempdir(), f"swanlab-ext-locks-{user}", hashlib.sha256(run_id.encode()).hexdigest()[:24])


def upload_folders(
    folders: list[Path],
    project: str | None,
    workspace: str | None,
    timeout: float,
    progress: Callable[[str, int, int], None],
) -> dict[Path, Uploaded]:
    """Every run at or below the folders, oldest first: the launches of a resumed run must arrive in order."""
    check_destination(project, workspace)
    found = {folder: find_run_files(folder) for folder in folders}
    if empty := next((folder for folder, files in found.items() if not files), None):
        cause = "holds no SwanLab run folder; for training logs, use backfill" if empty.exists() else "does not exist"
        raise SwanLabExtError(f"{empty} {cause}.")
    files = sorted({file.resolve() for files in found.values() for file in files}, key=_start_time)
    results = {}
    with Uploader(timeout) as uploader:
        for place, file in enumerate(files):
            on_points = partial(lambda done, _: progress("Uploading", done, len(files)), place)
            results[file.parent] = uploader.upload(file, project, workspace, on_points)
    return results


def _start_time(run_file: Path) -> int:
    with suppress(OSError, SwanLabExtError):
        return start_record(run_file).started_at.ToNanoseconds()
    return 0
