"""CPU time and memory of whole commands on real logs, on noise and on step lines, in turn with another version."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from backfill import HERE, Job, generated, synthetic, write

NOISE = (
    "node{rank}:{n}:{n} [{rank}] NCCL INFO Channel 0{rank}/0 : {rank}[{rank}] -> 1[1] via P2P/IPC/read",
    "[{clock},{rank}42] [INFO] [loader.py:{rank}7] shard {n} of /data/corpus/part-{n}.parquet was opened",
    "[WARNING] DEVICE({n},ffff{n},python):{clock} [mindspore/ccsrc/runtime/pool.cc:{rank}] Alloc] reused block {n}",
    "[rank{rank}]: sample {n}: The quick brown fox jumps over the lazy dog, and then explains why in {rank} steps.",
    "/opt/site-packages/torch/utils/checkpoint.py:{n}: UserWarning: None of the inputs require a gradient",
    "{clock} 已加载第 {n} 个样本，长度 {rank}024",
)
NOISE_LINES_A_STEP = 200


def noisy_log(megabytes):
    """A MindSpeed-LLM log in which one line in 201 is a step."""
    job, chance = Job(megabytes * 50), random.Random(0)

    def lines():
        for step, line in zip(job.steps(), synthetic.megatron_steps(job), strict=True):
            yield line
            clock = step.clock
            for shape in chance.choices(NOISE, k=NOISE_LINES_A_STEP):
                yield shape.format(rank=chance.randrange(8), n=chance.randrange(10**6), clock=clock)

    return write(Path("noise.log"), synthetic.megatron_header(job), lines(), synthetic.megatron_end(job))


def measure(source, command):
    """Return the CPU seconds and the peak megabytes of one command, run from this source folder."""
    shutil.rmtree("out", ignore_errors=True)
    # An install has its modules compiled. Each version's first round compiles them, and is not counted.
    compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(Path("compiled").resolve())}
    process = subprocess.Popen(
        [sys.executable, "-m", "swanlab_ext", *map(str, command)],
        env=os.environ | compiled | {"PYTHONPATH": str(source)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if not any(Path("out").glob("run-*")) if command[0] == "backfill" else status:
        raise SystemExit(f"{command} failed in {source}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    def backfill(*paths):
        return ["backfill", *paths, "--mode", "offline", "--log-dir", "out", "--tz", "UTC"]

    parts = {
        "real": lambda: backfill(logs / "real-logs", logs / "failed-jobs"),
        "noise": lambda: backfill(noisy_log(options.noise_mb)),
        "megatron": lambda: backfill(generated("megatron", 100_000)),
        "mindformers": lambda: backfill(generated("mindformers", 100_000)),
        "verl": lambda: backfill(generated("verl", 100_000)),
        "report": lambda: ["report", generated("megatron", 100)],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of {', '.join(parts)}; default: all")
    parser.add_argument(
        "--logs", type=Path, default=HERE.parents[1] / "shared", help="the folder with real-logs/ and failed-jobs/"
    )
    parser.add_argument("--against", type=Path, metavar="SOURCE", help="a checkout of another version")
    parser.add_argument("--noise-mb", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    logs = options.logs.resolve()
    chosen = options.parts or parts
    if "real" in chosen and not (logs / "real-logs").is_dir():
        parser.error(f"{logs} has no real-logs/. Give --logs, or name the other parts")
    sources = [HERE.parent, *([options.against.resolve()] if options.against else [])]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in chosen:
            command = parts[name]()
            rounds = [[measure(source, command) for source in sources] for _ in range(options.rounds + 1)][1:]
            cells = [
                f"{median(seconds for seconds, _ in runs):.2f} s, {max(peak for _, peak in runs):.0f} MB"
                for runs in zip(*rounds, strict=True)
            ]
            if options.against:
                cells.append(f"{median(other[0] / ours[0] for ours, other in rounds):.1f}x")
            print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
