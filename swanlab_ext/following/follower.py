"""The one loop of `follow`, `follow -` and `run --notify`. It polls, since cluster file systems send no events."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from operator import attrgetter

from swanlab_ext.following.job import FollowedJob, Listed
from swanlab_ext.following.life_cycle import Absence
from swanlab_ext.following.snapshot import Status
from swanlab_ext.following.watch import Watch, Watchlist
from swanlab_ext.language import say

_AFTER_STOP_S = 10  # for the server, and again for the alerts
_LAST_ALERTS_S = 60
_ROUND_S = 30  # in which every job is looked at, however many there are
_SHARE_FOR_ACTIVE = 0.2  # of one core
_SHORTEST_TURN_S = 1
_RESTING_PER_POLL = 200  # at least
_BACKLOG_S = 5  # of each poll at most, for jobs that were never looked at
_GONE_FOR_GOOD_S = 600


class Follower(ABC):
    """Polls active jobs every time, new ones as time allows, and resting ones in turn. A subclass finds the jobs."""

    def __init__(self, watchlist: Watchlist) -> None:
        self.watchlist = watchlist
        self._options = watchlist.options
        self._listed: Mapping[str, Listed] = {}
        self._jobs: dict[str, FollowedJob] = {}
        self._backlog: list[FollowedJob] = []  # that were never polled
        self._missing: dict[str, tuple[FollowedJob, float]] = {}  # that are no longer listed, and since when
        self._foreign: dict[str, list[Watch]] = {}  # of the jobs that another follower has
        self._claimed_at = 0.0

    @property
    def statuses(self) -> list[Status]:
        by_job = [*map(self.watchlist.of_job, [*self._jobs, *self._missing]), *self._foreign.values()]
        return [status for watches in by_job for watch in watches if (status := watch.status)]

    def run(
        self,
        wait: Callable[[float], bool],
        is_over: Callable[[], bool],
        on_poll: Callable[[list[Status]], None] | None = None,
    ) -> bool:
        """Poll until all is done, or once more after `wait` has returned True. Returns whether all went well.

        `wait` waits for so many seconds at most. `is_over` tells whether whatever writes the input has ended.
        """
        is_stopped = False
        while True:
            began = time.monotonic()
            is_last = is_over()
            self.poll(is_last)
            if on_poll:
                on_poll(self.statuses)
            is_done = (is_last and is_stopped) or self._is_done(is_last)
            if is_done or is_stopped:
                return self.finish(None if is_done else _AFTER_STOP_S, is_done)
            is_stopped = wait(0 if self._backlog else max(self._options.interval - (time.monotonic() - began), 0))

    def poll(self, is_over: bool = False) -> None:
        self._take_listing()
        self._poll_missing()

        def poll_in_turn(jobs: list[FollowedJob], fewest: float, seconds: float, clock: Callable[[], float]) -> None:
            deadline = clock() + seconds
            for count, job in enumerate(jobs):
                if count >= fewest and clock() >= deadline and not is_over:
                    break
                job.poll(is_over)

        known = sorted((job for job in self._jobs.values() if job.polled_at is not None), key=attrgetter("polled_at"))
        active = [job for job in known if not job.is_resting]
        resting = [job for job in known if job.is_resting]
        self.watchlist.active_jobs = len(active)
        interval = self._options.interval
        share = interval / _ROUND_S
        poll_in_turn(active, share * len(active), max(_SHARE_FOR_ACTIVE * interval, _SHORTEST_TURN_S), time.thread_time)
        poll_in_turn(resting, max(share * len(resting), _RESTING_PER_POLL), 0, time.monotonic)
        poll_in_turn(self._backlog, 1, _BACKLOG_S, time.monotonic)
        self._backlog = [job for job in self._backlog if job.polled_at is None]

        self.watchlist.commit()
        if not self._backlog:
            self.watchlist.warn_of_unknown_keys()

    def finish(self, seconds: float | None, is_done: bool = True) -> bool:
        """Send what is due, for so long at most, and leave the jobs to the next. Returns whether all went well."""
        self.watchlist.outbox.finish(_LAST_ALERTS_S if seconds is None else seconds, is_done)
        self.watchlist.state.close()
        return True

    @abstractmethod
    def _list_jobs(self) -> Mapping[str, Listed]:
        """Return what `FollowedJob.relist` takes, by each job's key. Returning the same object saves a comparison."""

    @abstractmethod
    def _new_job(self, key: str, listed: Listed) -> FollowedJob:
        """Make a job that is listed for the first time."""

    def _in_order(self, new_jobs: list[FollowedJob]) -> list[FollowedJob]:
        """Return them in the order in which to read them."""
        return new_jobs

    def _is_out_of_reach(self, job: FollowedJob) -> bool:
        """Tell whether a job that is no longer listed may still be there."""
        return False

    def _is_done(self, is_over: bool) -> bool:
        """A run that is left to a process in the background is followed to its end too."""
        have_ended = all(job.have_runs_ended or job.unreadable_since for job in self._jobs.values())
        return is_over and have_ended and not self._foreign

    def _take_listing(self) -> None:
        listed = self._list_jobs()
        now = self._options.clock()
        is_claim_due = bool(self._foreign) and now - self._claimed_at >= self._options.quiet_s
        if listed is self._listed and not is_claim_due:
            return
        self._listed = listed
        self._claimed_at = now
        for key, job in list(self._jobs.items()):
            if key not in listed:
                self._missing[key] = self._jobs.pop(key), now
                self.watchlist.present_jobs.discard(key)
            else:
                job.relist(listed[key])

        new_keys = [key for key in listed if key not in self._jobs]
        taken = self.watchlist.state.claim(new_keys) if new_keys else set()
        if taken:
            message = say(
                "Another follower already follows {path} into this store. Its jobs are left to it, and taken"
                " over if it ends. For alerts of your own, give another --log-dir.",
                path=min(taken).partition("\n")[0],
            )
            self.watchlist.warn_once(message, "another follower")
        new_jobs = [self._new_job(key, listed[key]) for key in new_keys if key not in taken]
        for job in new_jobs:
            job.relist(listed[job.key])
            self._missing.pop(job.key, None)
            self._jobs[job.key] = job
            self.watchlist.load(job.key)
        self._foreign = {key: self.watchlist.stored_in(key) for key in taken}
        self._backlog = self._in_order(new_jobs) + [job for job in self._backlog if job.key in listed]

    def _poll_missing(self) -> None:
        now = self._options.clock()
        for key, (job, since) in list(self._missing.items()):
            is_out_of_reach = self._is_out_of_reach(job)
            job.note_absence(Absence.UNREACHABLE if is_out_of_reach else Absence.GONE)
            is_open = any(not watch.state.end for watch in job.watches)
            if is_out_of_reach and is_open:
                self._missing[key] = job, now
            elif not is_open or now - since >= _GONE_FOR_GOOD_S:
                del self._missing[key]
                job.abandon()
