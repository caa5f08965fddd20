"""A log that grows, and followers of it: one that a test polls itself, and the real command."""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from support.commands import COMMAND, cli
from support.stored import stored_runs
from swanlab_ext.following.options import AlertOptions, FollowOptions
from swanlab_ext.following.paths import PathFollower
from swanlab_ext.store.plan import make_plan

LOG = Path("jobs/job/train.log")
MINUTE = 60
HOUR = 3600


class Clock:
    """A virtual clock that starts now. Files get their dates from it."""

    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now

    def write(self, lines, path=LOG, mode="a"):
        append(lines, path, mode)
        os.utime(path, (self.now, self.now))


def append(lines, path=LOG, mode="a"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8") as file:
        file.write(lines if isinstance(lines, str) else "".join(f"{line}\n" for line in lines))


class Following:
    """Follows ./jobs on a virtual clock, one poll at a time, with the default interval of 5 s."""

    def __init__(self, mode="offline", clock=None, path="jobs", read=None, timeout=120, **alert_flags):
        Path(path).mkdir(exist_ok=True)
        self.clock = clock or Clock()
        self.clock.now += 1
        self.alerts = []
        self.warnings = []
        self.links = []
        self._arguments = {"mode": mode, "path": path, "read": read, **alert_flags}
        plan = make_plan([Path(path)], mode=mode, **(read or {}))
        options = FollowOptions(
            AlertOptions(**alert_flags),
            online=mode == "online",
            timeout=timeout,
            clock=self.clock,
            sends_in_background=False,
        )
        self.follower = PathFollower([Path(path)], plan, options, self.alerts.append, self._take_message)

    def _take_message(self, message):
        (self.links if message.startswith("To see them") else self.warnings).append(message)

    @property
    def states(self):
        return [status.state for status in self.follower.statuses]

    @property
    def kinds(self):
        return [alert.kind for alert in self.alerts]

    @property
    def told(self):
        return [(alert.kind, alert.step) for alert in self.alerts]

    def poll(self, after=5, is_over=False):
        self.clock.now += after
        self.follower.poll(is_over)

    def add(self, lines, path=LOG):
        self.clock.write(lines, path)
        self.poll()

    def settle(self):
        """Poll again once the logs have been quiet for long enough that any end counts."""
        self.poll()
        self.poll(100)

    def close(self):
        return self.follower.finish(30)

    def kill(self):
        """End as by SIGKILL: nothing more is stored or sent, and the system frees the lock."""
        self.follower.watchlist.state.close()
        self.follower.scratch.close()

    def again(self, **changed):
        """Start another follower with the same flags and clock."""
        return Following(clock=self.clock, **self._arguments | changed)


@contextmanager
def follow_command(*arguments, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    with subprocess.Popen([*COMMAND, "follow", "--interval", "0.1", *map(str, arguments)], **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def watchers():
    """Those that this test has started: they work in its folder."""
    found = psutil.process_iter(["cmdline", "cwd"])
    return [p for p in found if p.info["cwd"] == os.getcwd() and "be_watcher" in " ".join(p.info["cmdline"] or [])]


def alerts_in(output):
    return [json.loads(line) for line in output.splitlines()]


def last_stored_step():
    """None while there is no run, or while its folder is being replaced."""
    try:
        return max(step for run in stored_runs() for step in run.values["train/loss"])
    except (OSError, KeyError, ValueError):
        return None


def assert_as_backfill_makes_it(but=""):
    cli("backfill", "jobs", "--log-dir", "backfilled", status=None)
    followed, backfilled = (sorted(stored_runs(where), key=lambda run: run.id) for where in ("swanlog", "backfilled"))
    assert backfilled and len(followed) == len(backfilled)
    for ours, theirs in zip(followed, backfilled, strict=True):
        for part in ("id", "name", "state", "error", "values", "times", "console", "config"):
            if part != but:
                assert getattr(ours, part) == getattr(theirs, part), part
