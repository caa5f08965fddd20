"""Imports and followers in forked processes, which start in milliseconds and can die in the middle of a write."""

import multiprocessing
import os
import resource
import signal
import sys
import traceback
from dataclasses import dataclass

from support.commands import cli_json
from support.following import Following

_WRITING = os.O_WRONLY | os.O_RDWR


@dataclass(frozen=True)
class Kill:
    """Die before the nth change to a file or folder, or else in the write that takes a file beyond a size."""

    changes: int | None = None
    size: int | None = None

    def __str__(self):
        return f"before its change {self.changes} to a file" if self.changes else f"at byte {self.size} of a file"

    def arm(self):
        sys.dont_write_bytecode = True
        if not self.changes:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (self.size, self.size))
            return
        left = self.changes

        def count(event, arguments):
            nonlocal left
            if event in ("os.rename", "os.remove", "os.truncate") or (event == "open" and arguments[2] & _WRITING):
                left -= 1
                if not left:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(count)


def backfill():
    """Import ./jobs, and return the errors."""
    result = cli_json("backfill", "jobs", "--tz", "UTC", status=None)
    return [run["error"] for run in result["runs"] if run["error"]]


class Child:
    """A process that runs the methods of a `_Commands`."""

    def __init__(self, clock):
        self._clock = clock
        self._pipe, other_end = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=_serve, args=(other_end, clock), daemon=True)
        self._process.start()
        other_end.close()

    def call(self, name, *arguments, kill=None):
        """With `kill`, the process is dead afterwards, also if it never came to that point."""
        self._pipe.send((name, arguments, self._clock.now, kill))
        try:
            self._clock.now, answer, error = self._pipe.recv()
        except EOFError:
            assert kill, "the process died by itself"
            answer, error = [], None
        if kill:
            self.kill()
        assert not error, f"a traceback: {error}"
        return answer

    def kill(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()


class _Commands:
    def __init__(self, clock):
        self._clock = clock
        self._following = None

    def backfill(self):
        return backfill()

    def poll(self, *pauses):
        """Poll after each pause, and return the new alerts."""
        self._following = self._following or Following(clock=self._clock, read={"tz": "UTC"})
        before = len(self._following.alerts)
        for pause in pauses:
            self._following.poll(pause)
        return [(alert.kind, alert.step) for alert in self._following.alerts[before:]]

    def close(self):
        self._following.close()


def _serve(pipe, clock):
    commands = _Commands(clock)
    while True:
        name, arguments, clock.now, kill = pipe.recv()
        if kill:
            kill.arm()
        try:
            answer = getattr(commands, name)(*arguments)
            pipe.send((clock.now, answer, None))
        except Exception:
            pipe.send((clock.now, None, traceback.format_exc()))
