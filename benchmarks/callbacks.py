"""Time `train()` with no callback, SwanLab's and ours, interleaved, logging at every step of about 50 ms."""

import argparse
import contextlib
import importlib
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

os.environ["OMP_NUM_THREADS"] = "1"  # as on an accelerator, the training thread does not fill every core
ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests")]

import swanlab  # noqa: E402
from support.kits import KITS, samples  # noqa: E402

STEP_S = 0.05


class Timing(NamedTuple):
    start: float  # until the first step: this is when a run is opened
    step: float  # the mean of the rest


def train(kit, callback_class, steps, device_seconds):
    """A tiny model does the host's work, and a sleep stands for the device's. That keeps the noise well below 2%."""
    begun = []

    def step_begins(state, **_):
        begun.append(time.perf_counter())
        time.sleep(device_seconds)

    callbacks = [callback_class(mode="offline", project="benchmark")] if callback_class else []
    trainer = kit.trainer(*callbacks, kit.hook(on_step_begin=step_begins), data=samples(4 * steps))
    started = time.perf_counter()
    trainer.train()
    timing = Timing(begun[0] - started, (time.perf_counter() - begun[0]) / steps)
    if swanlab.has_run():
        swanlab.finish()
    return timing


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=KITS)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=12)
    options = parser.parse_args()
    kit = KITS[options.framework]()
    stock = importlib.import_module(f"swanlab.integration.{kit.name}").SwanLabCallback
    contenders = {"no callback": None, "SwanLab's": stock, "ours": kit.Callback}
    timings = {name: [] for name in contenders}
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as silence, contextlib.redirect_stdout(silence):
        os.chdir(folder)
        train(kit, kit.Callback, 5, 0)
        device_seconds = max(STEP_S - (train(kit, None, 40, 0.03).step - 0.03), 0)
        for turn in range(options.rounds):
            for name in [*contenders, *contenders][turn % 3 :][:3]:
                timings[name].append(train(kit, contenders[name], options.steps, device_seconds))
    print("| Callback | ms a step | Added a step, median (range) | Added once, at the start |\n|---|---|---|---|")
    for name, runs in timings.items():
        pairs = list(zip(runs, timings["no callback"], strict=True))
        added = [run.step / plain.step - 1 for run, plain in pairs]
        step, start = median(run.step for run in runs), median(run.start - plain.start for run, plain in pairs)
        print(
            f"| {name} | {1000 * step:.1f} | {median(added):+.1%} ({min(added):+.1%} to"
            f" {max(added):+.1%}) | {start:.2f} s |"
        )


if __name__ == "__main__":
    main()
