"""Which step each line of a Trainer's console gets. The consoles are synthetic."""

import random
import re
from dataclasses import replace
from pathlib import Path

import pytest
from support.consoles import Training

from swanlab_ext.formats.base import Lines
from swanlab_ext.formats.trainer.console import TrainerConsole
from swanlab_ext.formats.trainer.steps.rows import Basis, place_rows
from swanlab_ext.formats.trainer.steps.transcript import UNKNOWN, Epoch, TrainingBars, Transcript

TENS = [10, 20, 30, 40]
NONE = [UNKNOWN] * 4
EPOCHS = [0.05, 0.1, 0.15, 0.2]
LINEAR = [9.55e-5, 9.05e-5, 8.55e-5, 8.05e-5]


def transcript_of(epochs=EPOCHS, rates=None, before=None, redrawn=(), total=200, **fields):
    """`before` has the step of the bar before each row. Those of `redrawn` are in another file."""
    transcript = Transcript(bars_are_apart=bool(redrawn), **fields)
    for place, epoch in enumerate(epochs):
        if before and before[place]:
            transcript.add_bar(before[place], total)
        transcript.add_row(Epoch.printed_as(epoch), rates[place] if rates else float("nan"))
    for step in redrawn:
        transcript.add_bar(step, total, is_redrawn=True)
    return transcript


@pytest.mark.parametrize(
    ("log", "flag", "steps", "basis"),
    [
        pytest.param({}, None, NONE, None, id="epochs alone tell nothing"),
        pytest.param({}, 10, TENS, Basis.FLAG, id="the flag"),
        pytest.param({"header": {"total_steps": 30}}, 10, NONE, None, id="a flag that the total rules out"),
        pytest.param({"before": TENS}, 5, TENS, Basis.SHOWN, id="bars count more than the flag"),
        pytest.param({"before": [17, 20, 36, 48]}, None, NONE, None, id="late bars do not fit the epochs"),
        pytest.param({"before": [17, 20, 36, 48], "rates": LINEAR}, None, TENS, Basis.SCHEDULE, id="learning rate"),
        pytest.param({"before": [9, 19, 29, 39]}, None, TENS, Basis.NEAREST_BAR, id="bars are one step behind"),
        pytest.param(
            {"epochs": [0.01, 0.02, 0.03, 0.04, 0.05], "before": [8, 16, 24, 32, 51]},
            None,
            [8, 16, 24, 32, 40],
            Basis.NEAREST_BAR,
            id="late bars that mostly fit an interval prove nothing",
        ),
        pytest.param({"before": [50, 0, 0, 0]}, None, NONE, None, id="a buffer held the rows back"),
        pytest.param({"redrawn": [*TENS, 50, 60]}, None, TENS, Basis.SCHEDULE, id="redrawn bars"),
        pytest.param({"header": {"logging_steps": 10}}, None, TENS, Basis.SCHEDULE, id="settings"),
        pytest.param(
            {"header": {"logging_steps": 0.05, "total_steps": 200}}, None, TENS, Basis.SCHEDULE, id="a share of all"
        ),
        pytest.param({"header": {"examples": 800, "global_batch_size": 4}}, None, TENS, Basis.SCHEDULE, id="header"),
        pytest.param(
            {"header": {"examples": 80, "global_batch_size": 4, "epochs": 1, "total_steps": 200}},
            None,
            TENS,
            Basis.SCHEDULE,
            id="RL uses each example ten times",
        ),
        pytest.param(
            {"header": {"epochs": 1, "total_steps": 100, "max_steps": 1}}, None, NONE, None, id="part of an epoch"
        ),
        pytest.param(
            {"final_epoch": Epoch.printed_as(0.2), "total_by_speed": (40, 40)}, None, TENS, Basis.SCHEDULE, id="summary"
        ),
        pytest.param({"epochs": [0.0, 0.05, 0.1, 0.15]}, 10, [1, 10, 20, 30], Basis.FLAG, id="logging_first_step"),
        pytest.param({"epochs": [0.05, 0.1, 0.15, 0.3]}, 10, [10, 20, 30, 60], Basis.FLAG, id="rows are lost"),
        pytest.param(
            {"epochs": [0.2525, 0.2626, 0.2727, 0.2828]}, 10, [250, 260, 270, 280], Basis.FLAG, id="the start is lost"
        ),
        pytest.param(
            {"epochs": [0.96, 2.0, 2.96, 3.84], "redrawn": [12, 25, 37, 48], "total": 48}
            | {"final_epoch": Epoch.printed_as(3.84)},
            None,
            [12, 25, 37, 48],
            Basis.NEAREST_BAR,
            id="epochs of uneven length",
        ),
        pytest.param(
            {"epochs": [0.01, 0.12, 0.13, 0.5], "before": [2, 23, 26, 100]},
            None,
            [2, 23, 26, 100],
            Basis.NEAREST_BAR,
            id="most rows are lost",
        ),
    ],
)
def test_the_steps_of_a_few_rows(log, flag, steps, basis):
    transcript = transcript_of(**{name: dict(value) if name == "header" else value for name, value in log.items()})
    placement = place_rows(transcript, TrainingBars(transcript), flag)
    assert placement.steps.tolist() == steps
    assert basis in (None, placement.basis)


def parsed(text):
    parser = TrainerConsole(Path("train.log"))
    lines = list(filter(None, re.split("[\r\n]", text)))
    parser.feed(Lines(Path("train.log"), lines, range(1, len(lines) + 1)))
    parser.pause(final=True)
    (launch,) = parser.launches
    return launch


def points(launch, key):
    series = launch.series.get(key)
    return dict(zip(series.steps.tolist(), series.values.tolist(), strict=True)) if series else {}


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
@pytest.mark.parametrize("quoted", [False, True])
def test_the_learning_rate_tells_the_steps_of_a_killed_job_with_late_bars(schedule, quoted):
    job = Training(schedule=schedule, warm_up=25, stops_at=260, quoted=quoted, eval_interval=45)
    launch = parsed(job.by_wandb())
    assert (points(launch, "train/loss"), points(launch, "eval/loss")) == (job.losses(), job.eval_losses())


def test_the_top_of_a_cosine_is_not_taken_for_a_line():
    job = Training(batches=961, epochs=3, schedule="cosine", warm_up=12, stops_at=125, quoted=True)
    assert points(parsed(job.by_wandb()), "train/loss") in (job.losses(), {})


def test_a_line_after_a_warm_up_is_not_taken_for_a_cosine():
    job = Training(batches=342, epochs=3, interval=25, warm_up=200, stops_at=510, quoted=True)
    assert points(parsed(job.by_wandb()), "train/loss") == job.losses()


@pytest.mark.parametrize("seed", range(25))
def test_every_shape_of_any_job_gets_the_right_steps_or_none(seed):
    choose = random.Random(seed).choice
    job = Training(
        batches=choose(range(200, 330)),
        accumulation=choose([1, 2, 4]),
        epochs=choose([2, 3]),
        interval=choose([5, 10, 13]),
        eval_interval=choose([None, 20, 33]),
        logs_first_step=choose([False, False, True]),
        schedule=choose(["linear", "cosine", "constant"]),
        warm_up=choose([0, 12]),
        seconds=choose([2, 0.02]),
        quoted=choose([False, True]),
        has_header=choose([False, True]),
    )
    job = replace(job, resumed_from=choose([0, 0, job.total // 4]), stops_at=choose([None, job.total * 4 // 5]))
    output = parsed(job.stream("out"))
    for launch in (parsed(job.live()), parsed(job.buffered()), output.with_errors(parsed(job.stream("err")))):
        assert (points(launch, "train/loss"), points(launch, "eval/loss")) == (job.losses(), job.eval_losses())
    for launch in (output, parsed(job.by_wandb())):
        assert points(launch, "train/loss") in (job.losses(), {})
        assert points(launch, "eval/loss").items() <= job.eval_losses().items()
