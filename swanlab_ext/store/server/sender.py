"""Send one run file to its experiment, straight from the disk, and later what was added to it."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from getpass import getuser
from pathlib import Path
from typing import Any

from filelock import FileLock

from swanlab_ext import limits
from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.store.runfile.manifest import Manifest
from swanlab_ext.store.server.connection import Connection
from swanlab_ext.store.server.destination import Destination
from swanlab_ext.store.server.receipts import RECEIPTS_FILE, Receipt
from swanlab_ext.store.server.survey import start_record
from swanlab_ext.store.server.transfer import Transfer, Uploaded


class Sender:
    def __init__(self, connection: Connection, run_file: Path, destination: Destination) -> None:
        self._connection, self._file, self._destination = connection, run_file, destination
        self._place = f"{connection.host} {destination.workspace or connection.account} {destination.project}"
        self._transfer: Transfer | None = None
        self._stamp: object = None

    def send(self, on_points: Callable[[int], None] = lambda count: None) -> Uploaded:
        """Send what the server lacks. Nothing follows a refused batch, so an error leaves no hole."""
        start = start_record(self._file)
        with FileLock(_lock_file(start.id)):
            # If another process has written the run anew, or has sent some of it, the server must be asked again.
            transfer, self._transfer = self._transfer if self._stamp == self._others_stamp() else None, None
            transfer = transfer or self._begin(start)
            if transfer is None:
                return Uploaded("up to date")
            result = transfer.send_new(on_points)
            self._transfer, self._stamp = None if transfer.is_over else transfer, self._others_stamp(transfer.inode)
            return result

    def send_heartbeat(self) -> None:
        if self._transfer:
            self._transfer.experiment.send_heartbeat()

    def _others_stamp(self, inode: int | None = None) -> object:
        receipts = self._file.with_name(RECEIPTS_FILE)
        return inode or self._file.stat().st_ino, receipts.stat().st_mtime_ns if receipts.exists() else 0

    def _begin(self, start: Any) -> Transfer | None:
        folder, status = self._file.parent, self._file.stat()
        receipt, manifest = Receipt.load(folder, self._place), Manifest.load(folder)
        if manifest and not manifest.is_whole(folder):
            raise SwanLabExtError(f"{self._file} is not the size that was written. Copy or backfill it again.")
        version = manifest.digest if manifest else f"{status.st_size} bytes"
        id = manifest.server_id if manifest else start.id
        if len(id) > limits.ID_CHARS:
            id = hashlib.sha256(id.encode()).hexdigest()[:32]
        if receipt.complete == version and receipt.ids[-1:] == [id] and self._destination.steps is None:
            return None
        if receipt.ids[-1:] != [id]:
            receipt = Receipt([known for known in receipt.ids if known != id] + [id])
        save = partial(receipt.save, folder, self._place)
        transfer = Transfer(self._file, status.st_ino, manifest, receipt, save, version, self._destination.steps)
        transfer.open(self._connection, self._destination, start)
        return transfer


def _lock_file(run_id: str) -> Path:
    """Two uploads of one run at once would both send every point."""
    user = os.getuid() if hasattr(os, "getuid") else getuser()
    return Path(tempfile.gettempdir(), f"swanlab-ext-locks-{user}", hashlib.sha256(run_id.encode()).hexdigest()[:24])
