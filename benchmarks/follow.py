"""The CPU time and the memory of a follower, on generated logs. It is polled here, every 5 s of a virtual clock."""

import argparse
import gc
import os
import tempfile
import time
from itertools import islice
from pathlib import Path

import psutil
from backfill import Job, row, synthetic, write

from swanlab_ext.following.options import FollowOptions
from swanlab_ext.following.paths import PathFollower
from swanlab_ext.store.plan import make_plan
from swanlab_ext.store.runfile.reader import read_run_file

INTERVAL_S = 5


class Bench:
    """A follower of one folder. With `in_real_time`, it really waits between its polls."""

    def __init__(self, folder, mode, in_real_time=False):
        self.now = time.time()
        self.out = Path(f"{folder}-out")
        self._in_real_time = in_real_time
        plan = make_plan(mode=mode, log_dir=self.out)
        options = FollowOptions(interval=INTERVAL_S, clock=time.time if in_real_time else lambda: self.now)
        self.follower = PathFollower([Path(folder)], plan, options, lambda alert: None, print)

    def poll(self):
        """Returns its CPU seconds."""
        self.now += INTERVAL_S
        if self._in_real_time:
            time.sleep(max(self.now - time.time(), 0))
        began = time.process_time()
        self.follower.poll()
        return time.process_time() - began

    def catch_up(self, runs):
        """Poll until so many runs are known. The clock stands still meanwhile, so that none stalls."""
        while len(self.follower.statuses) < runs:
            self.follower.poll()
        self.now = time.time() if self._in_real_time else self.now

    def check_stored(self, runs, last_step):
        stored = [read_run_file(file).last_step for file in self.out.glob("*/run-*.swanlab")]
        if stored != [last_step] * runs:
            raise SystemExit(f"the follower fell behind: {sorted(set(stored))}")


def running_job(log, steps, seed=0):
    """Write so many steps, and return a function that adds the next."""
    job = Job(steps + 10_000, seed=seed)
    lines = synthetic.megatron_steps(job)
    write(log, synthetic.megatron_header(job), islice(lines, steps))
    return lambda: add(log, [next(lines)])


def add(log, lines):
    with log.open("a") as file:
        print(*lines, sep="\n", file=file)


def megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20


def long_run(mode):
    """A new step at every poll, which is the dearest case. The looks for findings are included."""
    for steps in (1000, 100_000):
        log = Path(f"at{steps}", "train.log")
        add_step = running_job(log, steps)
        before = megabytes()
        bench = Bench(log.parent, mode)
        bench.catch_up(1)
        costs = [add_step() or bench.poll() for _ in range(60)]
        row(f"A poll with a new step, at step {steps:,}", f"{sum(costs) / len(costs) * 1000:.1f} ms")
        running = megabytes()
        add(log, ["[after training is done] datetime: 2026-03-09 09:00:00"])
        for _ in range(6):
            bench.poll()
        ended = megabytes()
        bench.check_stored(1, steps + 60)
    row("Memory before that job, while it runs, and after", f"{before:.0f}, {running:.0f} and {ended:.0f} MB")


def many_running(mode, count=1000, polls=12):
    jobs = [running_job(Path("many", f"job{seed}", "train.log"), 200, seed) for seed in range(count)]
    bench = Bench("many", mode)
    bench.catch_up(count)
    seconds = 0
    for _ in range(polls):
        for add_step in jobs:
            add_step()
        seconds += bench.poll()
    behind_s = (200 + polls - min(status.step for status in bench.follower.statuses)) * INTERVAL_S
    for _ in range(6):
        bench.poll()
    bench.check_stored(count, 200 + polls)
    share = seconds / polls / INTERVAL_S
    row(
        f"{count:,} jobs with a step every 5 s", f"{share:.0%} of a core; each is read within {behind_s + INTERVAL_S} s"
    )


def idle(mode, count=2000, polls=12):
    """In real time, since the listing of a folder grows old by the real clock."""
    for seed in range(count):
        write(Path("old", f"team{seed % 20}", f"job{seed}", "train.log"), synthetic.megatron(Job(5, seed=seed)))
    for number in range(100_000):
        folder = Path("old", f"team{number % 20}", f"job{number % count}", "checkpoint-5")
        folder.mkdir(exist_ok=True)
        (folder / f"shard-{number}.safetensors").touch()
    for log in Path("old").glob("*/*/train.log"):
        os.utime(log, (1e9, 1e9))
    bench = Bench("old", mode, in_real_time=True)
    bench.catch_up(count)
    costs = [bench.poll() for _ in range(polls)]
    row(f"An idle poll beside {count:,} ended jobs and 100,000 other files", f"{sum(costs) / polls:.3f} s")
    began = time.time()
    running_job(Path("old", "team3", "new", "train.log"), 5, seed=count)
    add(Path("old", "team7", "job7", "train.log"), synthetic.megatron(Job(50, seed=count + 1, last=9)))
    while sum(status.state == "running" for status in bench.follower.statuses) < 2:
        bench.poll()
    row("Until a new job and a relaunch are seen there", f"{time.time() - began:.0f} s")


def main():
    parts = {"long": long_run, "many": many_running, "idle": idle}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", default="local", choices=["local", "offline"])
    parser.add_argument("--only", choices=list(parts))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("| Measure | Result |\n|---|---|")
        for name in [arguments.only] if arguments.only else parts:
            parts[name](arguments.mode)


if __name__ == "__main__":
    main()
