"""Jobs start, hang, die, resume and move on a virtual clock, while the follower and the webhook go down at random.

Every true event must arrive at the webhook once, and no other may. A job holds each state for long enough that the
follower gets to see it: logs keep no trace of a hang that has passed, but for the gap in their clock.
"""

import random
import re
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

import pytest
import synthetic as log
from support.chats import Chats
from support.following import HOUR, Clock, Following
from support.stored import stored_runs

TICK_S = 120
DEAD_AFTER_TICKS = 15
LONGEST_OUTAGE_TICKS = 4  # of the follower, which then stays up for two
HOLD_TICKS = LONGEST_OUTAGE_TICKS + 6
KINDS = ("stall", "recovered", "failure", "restart", "finished")
TROUBLES = ("hang", "noisy hang", "buffered rows", "caught error", "death", "verdict", "bad relaunch", "kill")
ERROR = log.traceback("RuntimeError: NPU out of memory")
VERDICT = "srun: error: node1: task 0: Exited with exit code 1"


class SimulatedJob:
    """Its `story` writes one tick of its log at each `next`, and `truth` lists what its owner must be told."""

    def __init__(self, number, clock, chance, troubles):
        self.name = f"job{number}"
        self.truth = []
        self.folder = Path("jobs", "new", self.name)
        self.story = self._story(number)
        self._clock = clock
        self._chance = chance
        self._troubles = troubles
        self._step = 0

    def move(self):
        if self.folder.exists():
            self.folder = self.folder.rename(Path("jobs", f"moved{self._chance.randrange(3)}", self.name))

    def _story(self, number):
        chance = self._chance
        launch = log.Job(10_000, seed=1000 * number, ms=int(TICK_S * 1000 / 10))
        if number == 1:  # it already hangs when it is first followed
            lines = self._launch(launch)
            self._step += 10
            self._write(islice(lines, 10))
            self.truth += ["stall", "recovered"]
        yield from range(chance.randrange(2, 5))
        if number > 1:
            lines = self._launch(launch)
        for trouble in self._troubles:
            yield from self._train(lines)
            if trouble == "caught error":
                self._write(ERROR)
                yield  # with the wait for the next step, that is a pause of 240 s
                continue
            if trouble == "buffered rows":
                for count in range(1, HOLD_TICKS):
                    bar = f"\r 10%|# | {self._step + count}/10000 [00:{count:02}<10:00, 12.00s/it]"
                    yield self._clock.write(bar, self.folder / "train.log")
                self._write([""])
                continue
            if "hang" in trouble:
                self.truth += ["stall"]
                for _ in range(HOLD_TICKS):
                    yield self._write(["waiting for data"] if trouble == "noisy hang" else [])
                self.truth += ["recovered"]
                continue
            if trouble == "kill":
                self.truth += ["stall", "failure"]
                yield from range(DEAD_AFTER_TICKS + HOLD_TICKS)
                self.truth += ["recovered"]
            else:
                self._write([*ERROR, VERDICT] if trouble == "verdict" else ERROR)
                self.truth += ["failure"]
                yield from range(HOLD_TICKS)
            if trouble == "bad relaunch":
                self._write([*log.traceback("ModuleNotFoundError: No module named 'apex'"), VERDICT])
                self.truth += ["failure"]
                yield from range(HOLD_TICKS)
            launch = launch.resumed(self._step - 5)
            lines = self._launch(launch)
            self.truth += ["restart"]
        yield from self._train(lines)
        self._write([f"[after training is done] datetime: {self._now}"])
        self.truth += ["finished"]

    @property
    def _now(self):
        return datetime.fromtimestamp(int(self._clock.now))

    def _launch(self, launch):
        launch = replace(launch, start=self._now)
        self._write(log.megatron_header(launch))
        self._step = launch.first - 1
        return log.megatron_steps(launch)

    def _train(self, lines):
        for _ in range(self._chance.randrange(HOLD_TICKS - 3, HOLD_TICKS + 3)):
            self._step += 10
            yield self._write(islice(lines, 10))

    def _write(self, lines):
        if lines := list(lines):
            self._clock.write(lines, self.folder / "train.log")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_true_event_is_delivered_once_and_none_is_invented(seed, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    chance, clock = random.Random(seed), Clock()
    for number in range(3):
        Path("jobs", f"moved{number}").mkdir(parents=True)
    troubles = [*TROUBLES, *chance.choices(TROUBLES, k=12 - len(TROUBLES))]
    chance.shuffle(troubles)
    jobs = [SimulatedJob(number, clock, chance, troubles[number - 1 :: 4]) for number in range(1, 5)]
    next(jobs[0].story)
    clock.now += 5 * TICK_S
    with Chats(clock) as chats:
        following = Following(clock=clock, notify=[chats.url()], dead_after=DEAD_AFTER_TICKS * TICK_S)
        following.poll()
        down_until = up_until = 0
        running = jobs
        tick = 0
        while running:
            tick += 1
            clock.now += TICK_S - 25
            running = [job for job in running if next(job.story, "over") != "over"]
            if chance.random() < 0.1:
                chance.choice(jobs).move()
            if chance.random() < 0.1:
                chats.status = chance.choice([200, 503])
            if tick == down_until:
                following = following.again()
            elif tick > up_until and chance.random() < 0.1:
                following.kill()
                down_until = tick + chance.randint(1, LONGEST_OUTAGE_TICKS)
                up_until = down_until + 2
            for wait_s in (5, 20):
                clock.now += wait_s
                if tick >= down_until:
                    following.poll(after=0)
        chats.status = 200
        following = following.again() if tick < down_until else following
        for _ in range(3):
            following.poll(HOUR)
    told = re.findall(rf"(job\d): ({'|'.join(KINDS)}) \(\w+\)\n", "\n".join(chats.texts))
    for job in jobs:
        kinds = [kind for name, kind in told if name == job.name]
        # Those of severity info wait for their hour, so only the others keep their order.
        assert sorted(kinds) == sorted(job.truth), job.name
        assert [kind for kind in kinds if kind in KINDS[:3]] == [kind for kind in job.truth if kind in KINDS[:3]]
    assert not chats.refusals and [run.state for run in stored_runs()] == ["finished"] * len(jobs)
