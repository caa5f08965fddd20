"""Time whole `swanlab-ext backfill` processes against the baseline, on generated logs. Needs the dashboard extra."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "examples"))

import make_logs  # noqa: E402
import synthetic  # noqa: E402
from synthetic import Job, write  # noqa: E402


@dataclass
class Timing:
    seconds: float
    megabytes: float
    points: int

    @property
    def rate(self):
        return self.points / self.seconds


def timed(*command, cpu=False):
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, command)], stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = usage.ru_utime + usage.ru_stime if cpu else time.perf_counter() - started
        if status:
            raise SystemExit(f"{command} failed")
        output.seek(0)
        return seconds, usage.ru_maxrss / 1024, output.read().decode()


def ours(path, *flags, mode="offline", again=False, repeats=3):
    runs = []
    for _ in range(repeats):
        if not again:
            shutil.rmtree("out", ignore_errors=True)
        runs.append(timed("-m", "swanlab_ext", "backfill", path, "--mode", mode, "--log-dir", "out", "--json", *flags))
    points = sum(run["points"] for run in json.loads(runs[0][2])["runs"])
    return Timing(statistics.median(run[0] for run in runs), max(run[1] for run in runs), points)


def baseline(format, path, mode="offline"):
    seconds, megabytes, output = timed(HERE / "baseline.py", format, path, mode, f"baseline-{mode}")
    return Timing(seconds, megabytes, int(output.split()[-1]))


def generated(format, steps):
    path = Path(f"{format}-{steps}.log")
    return path if path.exists() else write(path, getattr(synthetic, format)(Job(steps)))


def row(measure, result):
    print(f"| {measure} | {result} |", flush=True)


def against_baseline(measure, mine, theirs):
    row(
        measure,
        f"{mine.rate / theirs.rate:.1f}x: {mine.points:,} points in {mine.seconds:.2f} s,"
        f" baseline {theirs.points:,} in {theirs.seconds:.1f} s",
    )


def offline():
    for format in ("megatron", "verl", "mindformers"):
        path = generated(format, 100_000)
        mine, theirs = ours(path), baseline(format, path)
        if mine.points != theirs.points:
            raise SystemExit(f"{format}: the baseline stored {theirs.points} points, and we {mine.points}")
        against_baseline(f"offline, {format}, 100,000 steps", mine, theirs)


def local():
    mine = ours(generated("megatron", 100_000), mode="local")
    against_baseline("local dashboard", mine, baseline("megatron", generated("megatron", 5000), "local"))


def million():
    small, large = ours(generated("megatron", 100_000)), ours(generated("megatron", 1_000_000), repeats=1)
    row(
        "1,000,000 steps",
        f"{large.seconds / small.seconds:.1f}x the time of 100,000 ({large.seconds:.1f} s); peak"
        f" {large.megabytes:.0f} MB",
    )


def many():
    for seed in range(200):
        write(Path("many", f"job{seed}", "train.log"), synthetic.megatron(Job(100, seed=seed)))
    row("200 runs of 100 steps", f"{ours('many').seconds:.2f} s; one of them alone {ours('many/job0').seconds:.2f} s")
    for seed in range(8):
        write(Path("large", f"job{seed}", "train.log"), synthetic.megatron(Job(100_000, seed=seed)))
    one, two = ours("large", "--jobs", 1), ours("large", "--jobs", 2)
    row(
        "`--jobs 2`, 8 runs of 100,000 steps",
        f"{one.seconds / two.seconds:.2f}x: {two.seconds:.1f} s against {one.seconds:.1f} s",
    )


def ranks():
    for devices in (2, 64):
        make_logs.mindformers(Path(f"ranks{devices}"), Job(10_000, devices=devices), stages=2)
    few, all_ranks = ours("ranks2"), ours("ranks64")
    row(
        "64 ranks, 10,000 steps",
        f"{all_ranks.seconds / few.seconds:.2f}x the time of 2 ranks ({all_ranks.seconds:.2f} s)",
    )


def repeat():
    path, tiny = generated("megatron", 100_000), generated("megatron", 2)
    first_net = ours(path).seconds - ours(tiny).seconds
    ours(path, again=True, repeats=1)
    pairs = [(ours(path, again=True, repeats=1), ours(tiny, again=True, repeats=1)) for _ in range(9)]
    net, again = statistics.median(large.seconds - idle.seconds for large, idle in pairs), pairs[-1][0]
    row("re-import, start-up aside", f"{net:+.3f} s against {first_net:.2f} s ({again.seconds:.2f} s with start-up)")


def both_sizes(measure, timings):
    small, large = timings
    row(
        measure,
        f"{small.seconds:.1f} s and {small.megabytes:.0f} MB; ten times as many: {large.seconds:.1f} s and"
        f" {large.megabytes:.0f} MB",
    )


def report(path):
    return Timing(*timed("-m", "swanlab_ext", "report", path, "--json")[:2], 0)


def flat():
    for count in (100, 1000):
        for number in range(count):
            write(Path(f"flat{count}", f"slurm-{number}.out"), synthetic.megatron(Job(50, seed=number)))
        write(Path(f"flat{count}", "notes.txt"), ["a stray file"])
    both_sizes("`backfill` of 100 logs in one folder", [ours(f"flat{count}", repeats=1) for count in (100, 1000)])
    both_sizes("`report` of the same", [report(f"flat{count}") for count in (100, 1000)])


def restarts():
    """The same 400,000 steps, so that only the number of launches differs."""
    for count in (20, 200):
        length = 400_000 // count
        job = Job(400_000, last=length)
        for launch in range(count):
            write(Path(f"restarts{count}", f"slurm-{launch}.out"), synthetic.megatron(job))
            job = replace(
                job.resumed(job.last, last=job.last + length), start=job.start + timedelta(days=1, seconds=length)
            )
    both_sizes("400,000 steps in 20 launches", [ours(f"restarts{count}", repeats=1) for count in (20, 200)])


def nodes():
    tables = "".join(line + "\n" for line in synthetic.npu_smi(Job(1000), samples=500, cards=8))
    for count in (13, 130):
        write(Path(f"nodes{count}", "logs", f"m-run_log-{count}-0.txt"), synthetic.megatron(Job(1000)))
        for node in range(count):
            Path(f"nodes{count}", "logs", f"m-npu_info-R{node}.txt").write_text(tables)
    both_sizes("13 nodes of 500 `npu-smi` tables", [ours(f"nodes{count}", repeats=1) for count in (13, 130)])


def read_back():
    path = generated("megatron", 1_000_000)
    ours(path, repeats=1)
    load = "import sys, pathlib; from swanlab_ext.{}(pathlib.Path(sys.argv[1]))"
    from_log = timed("-c", load.format("api import read_runs; read_runs"), path)
    stored = timed("-c", load.format("store.runfile.reader import read_run_file as r; r"), *Path("out").glob("*/run-*"))
    row("Reading 1,000,000 steps", f"from the log {from_log[1]:.0f} MB; from the run folder {stored[1]:.0f} MB")


def cause():
    """One rank runs out of memory, and all others time out. Each has 2,000 steps and a plog."""
    job = Job(4000, last=2000, devices=1024, batch=1024)
    steps = list(synthetic.mindformers(job, rank=1))
    timeout = [*synthetic.traceback("RuntimeError: Sync stream failed"), "EI0002: The wait of the Notify times out."]
    for count in (102, 1024):
        for rank in range(count):
            ending = synthetic.traceback("RuntimeError: Memory not enough") if rank == 77 else timeout
            write(Path(f"died{count}/msrun_log/worker_{rank}.log"), steps, ending)
            errors = [
                f"[ERROR] HCCL({rank},python):2026-03-02-12:00:00.1.1 [a.cc:{n}] notify wait {n}" for n in range(200)
            ]
            write(Path(f"died{count}/plog/rank_{rank}/debug/plog/plog-{rank}_1.log"), errors)
    timings = []
    for count in (102, 1024):
        seconds, megabytes, output = timed("-m", "swanlab_ext", "report", f"died{count}", "--json", cpu=True)
        if json.loads(output)["runs"][0]["failure"]["rank"] != 77:
            raise SystemExit("the wrong rank was named")
        timings.append(Timing(seconds, megabytes, 0))
    both_sizes("Finding the cause among 102 ranks, CPU time", timings)


def main():
    parts = {
        part.__name__: part
        for part in (offline, local, million, many, ranks, repeat, flat, restarts, nodes, read_back, cause)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(parts)}; default: all")
    chosen = parser.parse_args().parts or parts
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("| Measure | Result |\n|---|---|")
        for name in chosen:
            parts[name]()


if __name__ == "__main__":
    main()
