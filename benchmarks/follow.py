"""Measure the CPU time of a real `swanlab-ext follow` process while generated logs grow."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import psutil
from backfill import Job, row, synthetic, write


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system


@contextmanager
def following(folder, mode, interval):
    """Yields the follower once it has caught up."""
    flags = ["--mode", mode, "--log-dir", f"{folder}-out", "--interval", str(interval)]
    command = [sys.executable, "-m", "swanlab_ext", "follow", folder, *flags]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        before = -1
        while cpu_seconds(process) - before > 0.3:
            before = cpu_seconds(process)
            time.sleep(2)
        try:
            yield process
        finally:
            process.kill()


def running_job(log, steps, seed=0):
    """Writes so many steps, and returns a function that adds the next."""
    job = Job(steps + 10_000, seed=seed)
    lines = synthetic.megatron_steps(job)
    write(log, synthetic.megatron_header(job), islice(lines, steps))

    def add_step():
        with log.open("a") as file:
            print(next(lines), file=file)

    return add_step


def cost_of(process, jobs, rounds, pause):
    before = cpu_seconds(process)
    for _ in range(rounds):
        for add_step in jobs:
            add_step()
        time.sleep(pause)
    return cpu_seconds(process) - before


def check_stored(folder, runs, last_step):
    from swanlab_ext.store.runfile.reader import read_run_file

    stored = [read_run_file(file).last_step for file in Path(f"{folder}-out").glob("*/run-*.swanlab")]
    if stored != [last_step] * runs:
        raise SystemExit(f"the follower fell behind: {stored}")


def per_step(mode):
    """A poll for each step, which is the dearest case. The first new step also makes room for a quarter more."""
    for steps in (1000, 1_000_000):
        add_step = running_job(Path(f"at{steps}", "train.log"), steps)
        with following(f"at{steps}", mode, 0.1) as process:
            first = cost_of(process, [add_step], 1, 5) - cost_of(process, [], 1, 5)
            seconds = cost_of(process, [add_step], 200, 0.1)
            time.sleep(1)
            megabytes = process.memory_info().rss / 2**20
        check_stored(f"at{steps}", 1, steps + 201)
        row(
            f"A new step at step {steps:,}",
            f"{seconds / 200 * 1000:.1f} ms, {megabytes:.0f} MB; the first {first:.2f} s",
        )


def many(mode):
    jobs = [running_job(Path("many", f"job{seed}", "train.log"), 1000, seed) for seed in range(100)]
    with following("many", mode, 5) as process:
        seconds = cost_of(process, jobs, 15, 4)
        time.sleep(6)
    check_stored("many", 100, 1015)
    row("100 jobs with a step every 4 s", f"{seconds / 60:.1%} of a core")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", default="local", choices=["local", "offline"])
    mode = parser.parse_args().mode
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("| Measure | Result |\n|---|---|")
        per_step(mode)
        many(mode)


if __name__ == "__main__":
    main()
