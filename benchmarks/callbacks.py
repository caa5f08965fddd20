"""Time `train()` with no callback, SwanLab's and ours, interleaved, logging at every step of about 50 ms."""

import argparse
import contextlib
import importlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import swanlab

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests")]

from support.kits import KITS, samples  # noqa: E402


def train(kit, callback_class, width, steps):
    """Seconds in `train()`, and of those the seconds before the first step, which is when a run is opened."""
    first_step = []
    clock = kit.hook(on_step_begin=lambda state, **_: first_step or first_step.append(time.perf_counter()))
    callbacks = [callback_class(mode="offline", project="benchmark")] if callback_class else []
    model = kit.model(hidden_size=width, intermediate_size=4 * width)
    trainer = kit.trainer(
        *callbacks,
        clock,
        model=model,
        data=samples(512),
        max_steps=steps,
        learning_rate=1e-4,
        per_device_train_batch_size=16,
    )
    started = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - started
    if swanlab.has_run():
        swanlab.finish()
    return seconds, first_step[0] - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=KITS)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # as on an accelerator, the training thread does not fill every core
    kit = KITS[options.framework]()
    stock = importlib.import_module(f"swanlab.integration.{kit.name}").SwanLabCallback
    contenders = {"no callback": None, "SwanLab's": stock, "ours": kit.Callback}
    timings = {name: [] for name in contenders}
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as silence, contextlib.redirect_stdout(silence):
        os.chdir(folder)
        train(kit, kit.Callback, 32, 5)
        width = min(range(64, 321, 32), key=lambda width: abs(train(kit, None, width, 10)[0] / 10 - 0.05))
        for turn in range(options.rounds):
            for name in [*contenders, *contenders][turn % 3 :][:3]:
                timings[name].append(train(kit, contenders[name], width, options.steps))
    print("| Callback | ms a step | Added to train(), median (range) | Of that, once at the start |\n|---|---|---|---|")
    for name, runs in timings.items():
        added = [run[0] / plain[0] - 1 for run, plain in zip(runs, timings["no callback"], strict=True)]
        step, start = (
            statistics.median(run[0] for run in runs) / options.steps,
            statistics.median(run[1] for run in runs),
        )
        print(
            f"| {name} | {1000 * step:.1f} | {statistics.median(added):+.1%} ({min(added):+.1%} to {max(added):+.1%}) | {start:.2f} s |"
        )


if __name__ == "__main__":
    main()
