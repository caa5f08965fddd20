"""Synthetic jobs in ./jobs, and what can happen to them and their logs. It keeps the truth of what each one trained.

Every row can be told from every other by its loss and its duration, except the first row of two Trainers with one seed.
"""

import math
import os
import random
import shutil
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

import synthetic

from support.consoles import WIPE

ROWS = 40  # of a job that finishes
DEATH = [*synthetic.traceback("RuntimeError: NPU out of memory"), "srun: error: node1: task 0: Exited with exit code 1"]


@dataclass(eq=False)
class Job:
    name: str
    shape: str  # megatron, trainer, or wandb: a Trainer whose bars are late
    log: Path  # of its last launch
    checkpoints: str
    seed: int
    sibling: "Job | None" = None  # the job whose seed it has
    launches: list = field(default_factory=list)
    copies: list = field(default_factory=list)  # of its folder
    is_replaced: bool = False  # a fresh start has taken its folder for checkpoints
    is_fresh_start: bool = False

    @property
    def interval(self):
        return 1 if self.shape == "megatron" else 10

    @property
    def state(self):
        return self.launches[-1].state

    @property
    def rows(self):
        return [row for launch in self.launches for row in launch.rows]


@dataclass(eq=False)
class Launch:
    job: Job
    number: int
    checkpoint: int
    seed: int  # of its losses
    started: float
    rows: list = field(default_factory=list)
    state: str = "running"  # or finished, crashed, killed

    @property
    def step(self):
        return self.rows[-1].step if self.rows else self.checkpoint


@dataclass(eq=False)
class Row:
    launch: Launch
    step: int
    loss: float
    ms: int


@dataclass(frozen=True)
class Piece:
    """What a launch printed at one time."""

    launch: Launch
    text: str
    row: Row | None = None
    is_whole: bool = True  # else the rest of its line is still to come
    is_header: bool = False


def megatron_header(launch):
    job = launch.job
    sizes = synthetic.Job(ROWS, first=launch.checkpoint + 1, start=_moment(launch.started))
    lines = synthetic.megatron_header(sizes, save=job.checkpoints, load=job.checkpoints)
    return _text(lines).replace("from /ckpt ", f"from {job.checkpoints} ")


def megatron_row(row, now, chance):
    return (
        f" [{_moment(now)}] iteration {row.step:8d}/{ROWS:8d} | consumed samples: {row.step * 64:12d} |"
        f" elapsed time per iteration (ms): {row.ms:.1f} | learning rate: 1.000000E-05 | global batch size:    64 |"
        f" lm loss: {row.loss:.6E} | loss scale: 1.0 | grad norm: 1.000 | number of nan iterations:   0 |\n"
    )


def trainer_header(launch):
    banner = ["***** Running training *****", "  Num examples = 800", "  Num Epochs = 2"]
    banner += ["  Total train batch size (w. parallel, distributed & accumulation) = 4"]
    banner += [f"  Total optimization steps = {ROWS * 10}"]
    if launch.checkpoint:
        banner = [f"Loading model from {launch.job.checkpoints}/checkpoint-{launch.checkpoint}.", *banner]
        banner += [f"  Continuing training from global step {launch.checkpoint}"]
    lead = f"[INFO|trainer.py:2414] {_moment(launch.started)},000 >> "
    text = _text(lead + line for line in banner)
    return text if launch.job.shape == "wandb" else f"{text}\r{_bar(0, 0)}"


def trainer_row(row, now, chance):
    rate = 1e-4 * (1 - (row.step - 1) / (ROWS * 10))
    line = repr({"loss": row.loss, "grad_norm": 1.0, "learning_rate": rate, "epoch": round(row.step / 200, 2)})
    checkpoint = f"{row.launch.job.checkpoints}/checkpoint-{row.step}"
    saved = f"[INFO|trainer.py:3993] {_moment(now)},000 >> Saving model checkpoint to {checkpoint}"
    seconds = sum(earlier.ms for earlier in row.launch.rows) // 1000
    if row.launch.job.shape == "wandb":
        return _text([_bar(min(row.step + chance.randrange(8), ROWS * 10), seconds), line, saved])
    bar = _bar(row.step, seconds)
    return f"\r{bar}{WIPE}{line}\n\r{bar}{saved}\n"


def _bar(step, seconds):
    return f"{10 * step // ROWS:3}%|##  | {step}/{ROWS * 10} [{seconds // 60:02}:{seconds % 60:02}<00:10, 1.00s/it]"


def _moment(seconds):
    return datetime.fromtimestamp(int(seconds), timezone.utc).replace(tzinfo=None)


def _text(lines):
    return "".join(f"{line}\n" for line in lines)


class Cluster:
    """Writes the logs, and knows what is in each."""

    def __init__(self, clock):
        self.clock = clock
        self.jobs = []
        self.files = {}  # the pieces in each
        self.used_logs = []
        self._names = 0
        Path("jobs").mkdir()

    def new_path(self, pattern):
        self._names += 1
        return Path(pattern.format(self._names))

    def add_job(self, shape, log, chance, sibling=None):
        name = chr(ord("A") + len(self.jobs))
        seed = sibling.seed if sibling else chance.getrandbits(32)
        self.jobs.append(Job(name, shape, log, f"/ckpt/{name.lower()}", seed, sibling))
        return self.jobs[-1]

    def launch(self, job, checkpoint, log, seed, appends=False):
        self.clock.now += 61
        launch = Launch(job, len(job.launches) + 1, checkpoint, seed, self.clock.now)
        job.launches.append(launch)
        job.log = log
        self.used_logs.append(log)
        if not appends:
            log.parent.mkdir(exist_ok=True)
            log.write_bytes(b"")
            self.files[log] = []
        header = megatron_header(launch) if job.shape == "megatron" else trainer_header(launch)
        self._print(Piece(launch, header, is_header=True))

    def train(self, job, rows, chance, repeats_sibling=False, leaves_half_a_line=False):
        launch = job.launches[-1]
        self.end_line(job)
        for left in reversed(range(min(rows, ROWS - launch.step // job.interval))):
            row = self._next_row(launch, chance, repeats_sibling)
            launch.rows.append(row)
            self.clock.now += row.ms / 1000
            text = (megatron_row if job.shape == "megatron" else trainer_row)(row, self.clock.now, chance)
            is_cut = leaves_half_a_line and not left and row.step < ROWS * job.interval
            # A Trainer names its folder only as it saves, so the cut is before the end of its row.
            cut = chance.randrange(1, text.find("}") if "}" in text else len(text)) if is_cut else None
            self._print(Piece(launch, text, row, is_whole=not is_cut), cut)
        if launch.step == ROWS * job.interval:
            launch.state = "finished"
            summary = {"train_runtime": sum(row.ms for row in launch.rows) / 1000, "train_loss": 2.0, "epoch": 2.0}
            end = f"[after training is done] datetime: {_moment(self.clock.now)} "
            self._print(Piece(launch, _text([end if job.shape == "megatron" else summary])))

    def _next_row(self, launch, chance, repeats_sibling):
        job = launch.job
        step = launch.step + job.interval
        others = [row for other in self.jobs for row in other.rows]
        loss = 1.4 + 1.8 * math.exp(-5 * step / job.interval / ROWS)
        loss = round(loss * random.Random(f"{launch.seed} {step}").gauss(1, 0.012), 4)
        is_first = step == job.interval
        if job.shape != "megatron":
            while not (is_first and job.sibling) and loss in [row.loss for row in others]:
                loss = round(loss + chance.randrange(10, 99) / 10_000, 4)
            # A bar shows whole seconds, so neighbours differ by that much.
            recent = [row.ms for row in launch.rows[-3:]]
            return Row(launch, step, loss, chance.choice([ms for ms in range(8000, 16000, 1000) if ms not in recent]))
        if job.sibling and not is_first and not repeats_sibling:
            loss = round(loss + chance.randrange(10, 99) / 10_000, 4)
        taken = {row.ms for row in others if row.step == step or row.launch is launch}
        return Row(launch, step, loss, chance.choice([ms for ms in range(3900, 4100) if ms not in taken]))

    def end_line(self, job):
        pieces = self.files[job.log]
        if pieces and not pieces[-1].is_whole:
            half = pieces.pop()
            written = job.log.stat().st_size - sum(len(piece.text) for piece in pieces)
            pieces.append(Piece(half.launch, half.text, half.row))
            self._append(job.log, half.text[written:])

    def die(self, job, state):
        self.end_line(job)
        job.launches[-1].state = state
        if state == "crashed":
            self._print(Piece(job.launches[-1], _text(DEATH)))

    def rotate(self, job, by_copying):
        self.end_line(job)
        parts = [job.log, *(Path(f"{job.log}.{number}") for number in range(1, 50))]
        for newer, older in reversed(list(zip(parts, parts[1:], strict=False))):
            if newer in self.files:
                (shutil.copy2 if by_copying and newer == job.log else os.rename)(newer, older)
                self.files[older] = self.files.pop(newer)
        job.log.write_bytes(b"")
        self._append(job.log, "")
        self.files[job.log] = []

    def delete(self, file):
        file.unlink()
        del self.files[file]

    def jobs_in(self, folder):
        return [job for job in self.jobs if job.log.parent == folder]

    def move(self, folder, to):
        folder.rename(to)
        self.files = {to / file.name if file.parent == folder else file: held for file, held in self.files.items()}
        for job in self.jobs_in(folder):
            job.log = to / job.log.name

    def copy(self, folder, to, keeps_dates):
        shutil.copytree(folder, to)
        for file in [file for file in self.files if file.parent == folder]:
            self.files[to / file.name] = list(self.files[file])
            if not keeps_dates:
                self._append(to / file.name, "")
        for job in self.jobs_in(folder):
            job.copies.append(to)

    def _print(self, piece, cut=None):
        self.files[piece.launch.job.log].append(piece)
        self._append(piece.launch.job.log, piece.text[:cut])

    def _append(self, file, text):
        with file.open("ab") as opened:
            opened.write(text.encode())
        os.utime(file, (self.clock.now, self.clock.now))
