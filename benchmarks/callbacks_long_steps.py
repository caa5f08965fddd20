"""What a callback adds to steps of one second, in each mode, and what the patch for speed saves.

A step here is a tiny model's, and then a wait, as a host waits for its accelerator. So the trainings can run side by
side. Measured are the time by which a callback holds the training's thread up, and the CPU time of all threads.
"""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests")]

from support.kits import KITS, samples  # noqa: E402
from support.server import KEY, StandIn  # noqa: E402

MODES = ("offline", "local", "online")
SETTLING_STEPS = 10


def train(options, package, mode, without, ready, delay, results):
    console = os.open(f"{os.getpid()}.log", os.O_WRONLY | os.O_CREAT)
    os.dup2(console, 1)
    os.dup2(console, 2)
    kit, callbacks, times = KITS[options.framework](), [], []
    awake, busy = [0.0], []
    if without:
        importlib.import_module(f"swanlab_ext.store.live.{without}").apply = lambda run: None
    if package:
        module = importlib.import_module(f"{package}.integration.{kit.name}")
        callbacks = [module.SwanLabCallback(mode=mode, project="benchmark", log_dir=f"{os.getpid()}")]

    def wait_for_the_device(state, **_):
        if state.global_step > SETTLING_STEPS:
            busy.append(time.monotonic() - awake[0])
        if state.global_step == 1:
            ready.wait()
            times.append(time.monotonic() + delay)  # each training has its own part of the second
        time.sleep(max(times[0] + state.global_step - time.monotonic(), 0) if times else 0)
        if state.global_step in (SETTLING_STEPS, SETTLING_STEPS + options.steps):
            times.append(time.process_time())
        awake[0] = time.monotonic()

    rows = samples(SETTLING_STEPS + options.steps + 1)
    hook = kit.hook(on_step_begin=wait_for_the_device)
    kit.trainer(*callbacks, hook, data=rows, per_device_train_batch_size=1, disable_tqdm=False).train()
    results.put(((package, mode, without), 1000 * np.array([mean(busy), (times[2] - times[1]) / options.steps])))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("framework", choices=["transformers", "paddlenlp"])
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    plain = [(None, "first", None), (None, "second", None)]
    patches = [("swanlab_ext", "local", "fast_dashboard")]
    cases = plain + [(package, mode, None) for package in ("swanlab", "swanlab_ext") for mode in MODES] + patches
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, StandIn() as server:
        os.chdir(folder)
        os.environ.update(SWANLAB_ROOT=folder, SWANLAB_API_HOST=server.url, SWANLAB_API_KEY=KEY, no_proxy="127.0.0.1")
        os.environ["OMP_NUM_THREADS"] = "1"
        ready, results = context.Barrier(len(cases)), context.Queue()
        arguments = [(options, *case, ready, place / len(cases), results) for place, case in enumerate(cases)]
        processes = [context.Process(target=train, args=own) for own in arguments]
        for process in processes:
            process.start()
        ms = dict(results.get(timeout=options.steps + 600) for _ in cases)
        for process in processes:
            process.join()
    base = (ms[plain[0]] + ms[plain[1]]) / 2

    def shown(pair):
        return f"{pair[0]:.1f} ms ({pair[1]:.1f} ms of CPU)"

    print(f"The host's work in a step, without a callback: {shown(ms[plain[0]])} and {shown(ms[plain[1]])}")
    for mode in MODES:
        ours, theirs = (ms[package, mode, None] - base for package in ("swanlab_ext", "swanlab"))
        print(f"{mode}: ours adds {shown(ours)}, SwanLab's {shown(theirs)}")
    for package, mode, patch in patches:
        print(f"{patch} saves {shown(ms[package, mode, patch] - ms[package, mode, None])}")


if __name__ == "__main__":
    main()
