"""Time the whole of `train()` with no callback, SwanLab's and ours, logging at every step of about 50 ms.

A shared machine's speed drifts by more than 2% within seconds. So the trainings run as processes that take short
turns, each stopped while another runs, and a training's time is the sum of its turns. Two trainings have no
callback: their mean is the baseline, and their difference shows the error that is left. Needs Linux.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import mean, median

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "examples"), str(ROOT / "tests")]

from support.kits import KITS, samples  # noqa: E402
from support.server import KEY, StandIn  # noqa: E402

STEP_S = 0.05
MODEL = {"hidden_size": 128, "intermediate_size": 512}
CORES = os.sched_getaffinity(0)
BASELINE, CONTROL = "None", "None, again"
PACKAGES = {BASELINE: None, CONTROL: None, "SwanLab's": "swanlab", "Ours": "swanlab_ext"}


def train(kit, callbacks, steps, batch):
    """When `train()` was called, when its first step began, and when it returned."""
    begun = []

    def begin(state, **_):
        # Virtual cores differ in speed. Only this thread is pinned: those of an open run exist by now.
        os.sched_setaffinity(0, {max(CORES)})
        begun.append(time.monotonic())

    trainer = kit.trainer(
        *callbacks,
        kit.hook(on_epoch_begin=begin),
        model=kit.model(**MODEL),
        data=samples(batch * steps),
        per_device_train_batch_size=batch,
        learning_rate=1e-4,
        disable_tqdm=False,
    )
    called = time.monotonic()
    trainer.train()
    os.sched_setaffinity(0, CORES)
    return called, begun[0], time.monotonic()


def fitted(batch, seconds_a_step):
    return max(round(batch * STEP_S / seconds_a_step), 1)


def batch_size_for_a_step(kit):
    batch = 8
    for _ in range(4):
        _, begun, returned = train(kit, [], 20, batch)
        batch = fitted(batch, (returned - begun) / 20)
    return batch


def stretch_waits(factor):
    """A thread that wakes once a second must do so once in a second of its process's own turns."""
    wait = threading.Condition.wait
    threading.Condition.wait = lambda self, timeout=None: wait(self, timeout and timeout * factor)


def work(options, package, pipe):
    os.setpgid(0, 0)  # so that the programs that it starts stop with it
    console = os.open(f"{os.getpid()}.log", os.O_WRONLY | os.O_CREAT)
    os.dup2(console, 1)
    os.dup2(console, 2)
    kit = KITS[options.framework]()
    if options.batch is None:
        pipe.send(batch_size_for_a_step(kit))
        return
    train(kit, [], 3, options.batch)  # the Trainer's own first use
    callbacks = []
    if package:
        module = importlib.import_module(f"{package}.integration.{kit.name}")
        callbacks = [module.SwanLabCallback(mode=options.mode, project="benchmark", log_dir=f"{os.getpid()}")]
    stretch_waits(len(PACKAGES))
    pipe.send("ready")
    pipe.recv()
    pipe.send(train(kit, callbacks, options.steps, options.batch))


class Contender:
    def __init__(self, options, package=None):
        self.pipe, theirs = multiprocessing.Pipe()
        self.turns = []
        self._process = multiprocessing.get_context("spawn").Process(target=work, args=(options, package, theirs))
        self._process.start()

    def answer(self):
        try:
            return self.pipe.recv()
        except EOFError:
            sys.exit(Path(f"{self._process.pid}.log").read_text()[-4000:])

    def end(self):
        self.pipe.close()
        with contextlib.suppress(ProcessLookupError):
            self.signal(signal.SIGCONT)
        self._process.join()

    def signal(self, number):
        os.killpg(self._process.pid, number)

    def take_turn(self, seconds):
        started = time.monotonic()
        self.signal(signal.SIGCONT)
        self.pipe.poll(seconds)
        self.signal(signal.SIGSTOP)
        self.turns.append((started, time.monotonic()))

    def seconds(self):
        """Of its own turns: before the first step, and in all."""
        called, *ends = self.answer()
        return [sum(max(min(stop, end) - max(start, called), 0) for start, stop in self.turns) for end in ends]


def race(options):
    contenders = {name: Contender(options, package) for name, package in PACKAGES.items()}
    try:
        for contender in contenders.values():
            contender.answer()
            contender.signal(signal.SIGSTOP)
            contender.pipe.send("go")
        while running := [contender for contender in contenders.values() if not contender.pipe.poll()]:
            for contender in random.sample(running, len(running)):
                contender.take_turn(options.turn)
        return {name: contender.seconds() for name, contender in contenders.items()}
    finally:
        for contender in contenders.values():
            contender.end()


def spread(shares):
    return f"{median(shares):+.1%} ({min(shares):+.1%} to {max(shares):+.1%})"


def print_table(rounds, steps):
    plain = [[mean(pair) for pair in zip(times[BASELINE], times[CONTROL], strict=True)] for times in rounds]
    print(f"Without a callback: {1000 * median(whole - opening for opening, whole in plain) / steps:.1f} ms a step.")
    print(f"One such training against the other: {spread([t[CONTROL][1] / t[BASELINE][1] - 1 for t in rounds])}\n")
    print("| Callback | Added to train(), median (range) | Of that, before the first step |\n|---|---|---|")
    for name in filter(PACKAGES.get, PACKAGES):
        pairs = [(times[name], without) for times, without in zip(rounds, plain, strict=True)]
        added = spread([own[1] / without[1] - 1 for own, without in pairs])
        print(f"| {name} | {added} | {median(own[0] - without[0] for own, without in pairs):.2f} s |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("framework", choices=KITS)
    parser.add_argument("--mode", choices=["offline", "local", "online"], default="offline")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--turn", type=float, default=0.1, help="in seconds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, StandIn() as server:
        os.chdir(folder)
        os.environ.update(SWANLAB_ROOT=folder, SWANLAB_API_HOST=server.url, SWANLAB_API_KEY=KEY, no_proxy="127.0.0.1")
        # By chance, glibc hands freed tensors back to the system in some processes, which then run 3% slower.
        os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**30))
        os.environ["OMP_NUM_THREADS"] = "1"
        options.batch, rounds = None, []
        options.batch = Contender(options).answer()
        for _ in range(options.rounds):
            rounds.append(race(options))
            opening, whole = rounds[-1][BASELINE]
            options.batch = fitted(options.batch, (whole - opening) / options.steps)  # follow the machine's drift
        print_table(rounds, options.steps)


if __name__ == "__main__":
    main()
