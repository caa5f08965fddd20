"""The child process of `upload.py`. It takes one JSON request a line, and answers in JSON lines."""

import json
import os
import queue
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.store.sdk import internal
from swanlab_ext.store.server.upload_copy import expected_points, survey, write_copy
from swanlab_ext.store.server.upload_guard import Guard, Tally

_WAITING_RECORDS = 50_000


class Channel:
    """Our standard output, taken away from the SDK, which prints "Upload complete" whatever happened."""

    def __init__(self) -> None:
        self._stream = os.fdopen(os.dup(1), "w")
        self._lock = threading.Lock()
        os.dup2(2, 1)

    def tell(self, **message: Any) -> None:
        with self._lock:
            print(json.dumps(message), file=self._stream, flush=True)

    def fail(self, cause: str, lasting: bool) -> NoReturn:
        self.tell(error=cause, lasting=lasting)
        os._exit(1)


def _pace_the_reader(alive: Callable[[], None]) -> None:
    """The SDK reads a whole run into memory while it sends, and shows no life while it skips what the server has."""
    with suppress(SwanLabExtError, AttributeError):
        transport = internal("swanlab.sdk.internal.core_python.transport", "Transport")
        put = transport.put

        def put_when_there_is_room(self: Any, records: list[Any]) -> Any:
            while len(getattr(self, "_buf", ())) > _WAITING_RECORDS:
                with self._cond:
                    self._cond.notify_all()
                time.sleep(0.02)
            return put(self, records)

        transport.put = put_when_there_is_room
    reader = internal("swanlab.sdk.internal.core_python.store", "DataStoreReader")
    scan, counter = reader.scan, count()

    def scan_and_tell(self: Any) -> Any:
        if next(counter) % 20_000 == 0:
            alive()
        return scan(self)

    reader.scan = scan_and_tell


def _upload(request: dict[str, Any], guard: Guard, channel: Channel) -> None:
    import swanlab

    run_file = Path(request["file"])
    contents = survey(run_file, channel.tell)
    guard.tally = tally = Tally()
    settings = swanlab.Settings(
        api_key=request["key"],
        api_host=request["host"],
        project={"name": request["project"], "workspace": request["workspace"]},
        run={"id": request["id"]},
        core={"record_batch": 5000},
    )
    with tempfile.TemporaryDirectory(dir=".") as folder:
        write_copy(run_file, contents, Path(folder), request["supersedes"], channel.tell)
        swanlab.sync(Path(folder), settings=settings)
        expected, held = expected_points(Path(folder, "run-copy.swanlab"), tally.held, channel.tell)
    if tally.points != expected or not (tally.state and tally.config):
        lacking = "" if tally.state and tally.config else ", and not the config and the final state"
        raise SwanLabExtError(
            f"The server took {tally.points:,} of {expected:,} points{lacking}; is a media file missing?"
        )
    if held:
        contents.notices.append(f"The server already had the steps of {held:,} points, and keeps its values for them")
    channel.tell(done=tally.points, notices=contents.notices)


def main() -> None:
    channel = Channel()
    requests: queue.Queue[dict[str, Any]] = queue.Queue()

    def listen() -> None:
        for line in sys.stdin:
            requests.put(json.loads(line))
        os._exit(1)  # the parent is gone

    threading.Thread(target=listen, daemon=True).start()
    guard = None
    while request := requests.get():
        try:
            if guard is None:
                _pace_the_reader(channel.tell)
                guard = Guard(request["timeout"], channel.tell, channel.fail)
                guard.install()
            _upload(request, guard, channel)
        except SwanLabExtError as error:
            channel.fail(str(error), False)
        except Exception as error:
            channel.fail(f"The upload failed ({type(error).__name__}: {error}).", False)


if __name__ == "__main__":
    main()
