"""Play a random history of jobs, imports and followers in the current folder, and check the store as it goes.

A history is a list of actions, each with a seed of its own, so that any of them can be left out. An action is a method
of `History`. It returns what it did in words, or nothing if it is not possible now.
"""

import os
import random
import tempfile
from pathlib import Path

import pytest

from support.expected_store import ExpectedStore
from support.following import Clock
from support.killable import Child, Kill, backfill
from support.simulated_jobs import Cluster

_JOBS = {"start": 2, "grow": 10, "die": 3, "resume": 9, "share_seed": 1, "reuse_name": 2, "start_afresh": 1}
_FILES = {"rotate": 2, "lose_log": 4, "move": 1, "copy": 1}
_WEIGHTS = {
    "backfill": _JOBS | _FILES | {"backfill": 12, "kill_backfill": 3},
    "follow": _JOBS | _FILES | {"settle": 9, "poll": 6, "stop_follower": 2, "kill_follower": 2, "backfill": 1},
}
_ACTIONS = 30
_SETTLING_S = (5, 5, 61, 5, 30, 100)  # a new log is seen within a minute, and an end counts within 90 s


def actions_of(mode, seed):
    chance = random.Random(f"{mode} {seed}")
    names = chance.choices(list(_WEIGHTS[mode]), list(_WEIGHTS[mode].values()), k=_ACTIONS)
    return [(name, chance.randrange(10_000)) for name in ["start", *names]]


def play(mode, actions):
    """Return what happened, and the first fault or None. It works in a new folder below the current one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tempfile.mkdtemp(dir=os.getcwd()))
        patch.setenv("SWANLAB_LOG_DIR", os.path.abspath("swanlog"))
        patch.setenv("SWANLAB_MODE", "offline")
        history = History(mode)
        try:
            for name, seed in actions:
                getattr(history, name)(random.Random(seed))
            history.end()
        except AssertionError as fault:
            return history.story, str(fault)
        finally:
            if history.follower:
                history.follower.kill()
        return history.story, None


def shortened(mode, actions, fault):
    """Leave out every action that this kind of fault does not need."""
    kind = fault.partition(":")[0]
    for length in (8, 3, 1, 1):
        for place in reversed(range(0, len(actions), length)):
            fewer = actions[:place] + actions[place + length :]
            if (play(mode, fewer)[1] or "").partition(":")[0] == kind:
                actions = fewer
    return actions


class History:
    def __init__(self, mode):
        self.story = []
        self.follower = None
        self._mode = mode
        self._clock = Clock()
        self._clock.now = 1772442000
        self._cluster = Cluster(self._clock)
        self._expected = ExpectedStore(self._cluster, is_followed=mode == "follow")
        self._may_be_torn = False  # a write was cut short, and no complete reading has followed
        self._failure_alerts = 0
        self._followers_killed = 0

    def start(self, chance):
        log = self._cluster.new_path("jobs/job-{}/train.log")
        job = self._cluster.add_job(chance.choice(["megatron", "megatron", "trainer", "trainer", "wandb"]), log, chance)
        self._begin(job, chance, f"Job {job.name} ({job.shape}) starts in {log}.")

    def share_seed(self, chance):
        if sibling := _any(chance, [job for job in self._cluster.jobs if not job.sibling]):
            job = self._cluster.add_job(sibling.shape, self._cluster.new_path("jobs/job-{}/train.log"), chance, sibling)
            self._begin(job, chance, f"Job {job.name} starts in {job.log}, with the seed of {sibling.name}.")

    def reuse_name(self, chance):
        logs = [log for log in self._cluster.used_logs if self._may_write_over(log)]
        if log := _any(chance, logs):
            job = self._cluster.add_job(self._cluster.jobs[0].shape, log, chance)
            checkpoint = job.interval * chance.choice([0, chance.randint(1, 15)])
            origin = f"from step {checkpoint} of a checkpoint of its own" if checkpoint else "from scratch"
            self._begin(job, chance, f"Job {job.name} ({job.shape}) starts {origin}, > {log}.", checkpoint)

    def start_afresh(self, chance):
        ended = [job for job in self._cluster.jobs if job.state != "running" and not job.is_replaced]
        if old := _any(chance, [job for job in ended if not job.sibling and len(job.rows) > 1]):
            log, appends = self._next_log(old, chance)
            job = self._cluster.add_job(old.shape, log, chance, old)
            job.checkpoints, job.is_fresh_start, old.is_replaced = old.checkpoints, True, True
            words = f"{old.name}'s script starts from scratch as job {job.name}, {'>>' if appends else '>'} {log}."
            self._begin(job, chance, words, appends=appends)

    def _begin(self, job, chance, words, checkpoint=0, appends=False):
        self.story.append(words)
        self._cluster.launch(job, checkpoint, job.log, job.seed, appends)
        self._train(job, chance.choice([0, 1, 2, 5, 8, 12]), chance)

    def grow(self, chance):
        if job := _any(chance, self._running()):
            self._train(job, chance.choice([1, 1, 2, 4, 7, 12]), chance)

    def _train(self, job, rows, chance):
        if rows:
            is_cut = chance.random() < 0.15
            self._cluster.train(job, rows, chance, job.is_fresh_start or job.seed % 2 == 0, is_cut)
            end = ", and finishes" if job.state == "finished" else ", whose line is half written" if is_cut else ""
            self.story.append(f"{job.name} trains up to step {job.launches[-1].step}{end}.")

    def die(self, chance):
        if job := _any(chance, self._running()):
            self._die(job, chance)

    def _die(self, job, chance):
        self._cluster.die(job, chance.choice(["crashed", "killed"]))
        self.story.append(f"{job.name} dies {'of an error' if job.state == 'crashed' else 'without a word'}.")

    def resume(self, chance):
        unfinished = [job for job in self._cluster.jobs if job.state != "finished" and not job.is_replaced]
        if job := _any(chance, [job for job in unfinished if len(job.rows) > 1]):
            if job.state == "running":
                self._die(job, chance)
            earliest = job.launches[0].checkpoint + job.interval
            checkpoint = max(job.launches[-1].step - job.interval * chance.choice([0, 0, 1, 2, 4, 9]), earliest)
            log, appends = self._next_log(job, chance)
            repeats_losses = job.shape == "megatron" and not job.sibling and chance.random() < 0.3
            self.story.append(f"{job.name} resumes from step {checkpoint}, {'>>' if appends else '>'} {log}.")
            self._cluster.launch(job, checkpoint, log, job.seed if repeats_losses else chance.getrandbits(32), appends)
            self._train(job, chance.choice([0, 1, 2, 5, 8]), chance)

    def _next_log(self, job, chance):
        """Return the log of the job's next launch, and whether it is appended to."""
        way = chance.choice(["new", "append", "overwrite"])
        pieces = self._cluster.files.get(job.log)
        if way == "append" and pieces and pieces[-1].launch.job is job:
            return job.log, True
        if way == "overwrite" and self._may_write_over(job.log):
            return job.log, False
        return job.log.parent / self._cluster.new_path("slurm-{}.out"), False

    def rotate(self, chance):
        if job := _any(chance, [job for job in self._running() if job.shape != "wandb"]):
            by_copying = chance.random() < 0.5
            self._cluster.rotate(job, by_copying)
            self.story.append(f"{job.log} is rotated{' by copytruncate' if by_copying else ''}.")

    def lose_log(self, chance):
        if file := _any(chance, [file for file in self._cluster.files if self._may_write_over(file)]):
            self._cluster.delete(file)
            self.story.append(f"{file} is deleted.")

    def _may_write_over(self, file):
        """Any log may be lost unread, unless what is left would then mislead every reader."""
        if file in [job.log for job in self._running()]:
            return False
        pieces = self._cluster.files.get(file, [])
        elsewhere = {piece.launch for other, held in self._cluster.files.items() if other != file for piece in held}
        for launch in {piece.launch for piece in pieces}:
            # Without its header, nothing says whose a part is. Nor does anything tell a fresh start's resumes from
            # those of the job before it.
            if launch in elsewhere or launch.state == "running" or launch.job.is_fresh_start or launch.job.copies:
                rows = {piece.row for piece in pieces if piece.row and piece.launch is launch}
                if not rows <= self._expected.known or self._expected.known.isdisjoint(launch.rows):
                    return False
        return True

    def move(self, chance):
        if job := _any(chance, self._cluster.jobs):
            folder, to = job.log.parent, self._cluster.new_path("jobs/moved-{}")
            self._cluster.move(folder, to)
            self.story.append(f"{folder} is moved to {to}.")

    def copy(self, chance):
        if job := _any(chance, self._cluster.jobs):
            to = self._cluster.new_path(chance.choice(["jobs/backup-{}", "jobs/saved-{}"]))
            self._cluster.copy(job.log.parent, to, keeps_dates=chance.random() < 0.5)
            self.story.append(f"{job.log.parent} is copied to {to}.")

    def backfill(self, chance=None):
        self.story.append("backfill runs.")
        self._expected.notice_reading(is_complete=not self.follower)  # it leaves running jobs to a follower
        errors = backfill()
        assert not errors, f"an import fails: {errors}"
        if not self.follower:
            self._may_be_torn = False
        self._check()

    def kill_backfill(self, chance):
        kill = _kill(chance)
        self.story.append(f"backfill is killed {kill}.")
        self._expected.notice_reading(is_complete=False)
        Child(self._clock).call("backfill", kill=kill)
        self._may_be_torn = True

    def poll(self, chance):
        self._poll("polls once", [5])
        self._check()

    def settle(self, chance=None):
        self._poll("polls for a few minutes", _SETTLING_S, is_complete=True)
        self._may_be_torn = False
        self._check()

    def stop_follower(self, chance):
        if self.follower:
            is_killed = chance.random() < 0.6
            self.story.append(f"The follower is {'killed between two polls' if is_killed else 'stopped'}.")
            if not is_killed:
                self._expected.notice_reading(is_complete=False)
                self.follower.call("close")
            self.follower.kill()
            self.follower = None

    def kill_follower(self, chance):
        kill = _kill(chance)
        self._poll(f"polls, and is killed {kill}", _SETTLING_S, kill=kill)
        self.follower = None
        self._may_be_torn = True
        self._followers_killed += 1

    def _poll(self, words, pauses, is_complete=False, kill=None):
        self.story.append(f"The follower {words}." if self.follower else f"A follower starts. It {words}.")
        self.follower = self.follower or Child(self._clock)
        self._expected.notice_reading(is_complete)
        alerts = self.follower.call("poll", *pauses, kill=kill)
        self._failure_alerts += [kind for kind, _ in alerts].count("failure")

    def _check(self):
        if not self._may_be_torn:
            self._runs = self._expected.check()

    def end(self):
        for job in self._running():
            self._cluster.end_line(job)
        self.backfill() if self._mode == "backfill" else self.settle()
        if self.follower:
            self.story.append("backfill runs, after the follower has stopped.")
            self.follower.call("close")
            self.follower.kill()
            self.follower = None
            self.backfill()
            self.story.pop()
        self._expected.check_reports(self._runs)
        launches = [launch for job in self._cluster.jobs for launch in job.launches]
        # A copy may be taken for a run of its own, and a follower that dies in a write may repeat an alert.
        deaths = sum(1 + len(launch.job.copies) for launch in launches if launch.state in ("crashed", "killed"))
        most = deaths * (1 + self._followers_killed)
        assert self._failure_alerts <= most, f"a false alert: {self._failure_alerts} failures were told, of {deaths}"

    def _running(self):
        return [job for job in self._cluster.jobs if job.state == "running"]


def _any(chance, choices):
    return chance.choice(choices) if choices else None


def _kill(chance):
    if chance.random() < 0.5:
        return Kill(changes=chance.randint(1, 14))
    sizes = sorted(file.stat().st_size for file in Path("swanlog").glob("run-*/run-*.swanlab"))
    return Kill(size=(_any(chance, sizes) or 0) + chance.randint(1, 3000))
