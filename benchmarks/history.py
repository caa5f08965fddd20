"""`list` on 1,000 small runs, and TensorBoard's files beside `swanlab convert`. Whole processes are timed."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests")]

import synthetic  # noqa: E402
from support.events import write_events  # noqa: E402

TAGS = ["lm loss", "learning-rate", "grad-norm", "iteration-time", "batch-size", *(f"timer-{n}" for n in range(5))]


def seconds(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def many_runs():
    for seed in range(1000):
        synthetic.write(Path(f"runs/job{seed}/train.log"), synthetic.megatron(synthetic.Job(100, seed=seed)))
    seconds("swanlab_ext", "backfill", "runs", "--log-dir", "stored")
    for path, kind in (("runs", "logs"), ("stored", "run folders")):
        took = median(seconds("swanlab_ext", "list", path) for _ in range(3))
        print(f"list, 1,000 runs of 100 steps, from {kind}: {took:.1f} s", flush=True)


def event_files():
    steps = range(1, 1_000_000 // len(TAGS) + 1)
    write_events(Path("events"), ((tag, n, 1 + 1 / n, 1.7e9 + n) for n in steps for tag in TAGS))
    ours = median(seconds("swanlab_ext", "backfill", "events", "--log-dir", f"ours{n}") for n in range(3))
    print(f"TensorBoard, 1,000,000 points: {ours:.1f} s", flush=True)
    theirs = seconds("swanlab", "convert", "-t", "tensorboard", "--tb-log-dir", "events", "--mode", "offline")
    print(f"swanlab convert: {theirs:.1f} s ({theirs / ours:.1f}x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.update(SWANLAB_ROOT=folder, SWANLAB_MODE="offline")
        for part in sys.argv[1:] or ["list", "tensorboard"]:
            {"list": many_runs, "tensorboard": event_files}[part]()
