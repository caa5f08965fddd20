"""A team's own lines."""

from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli, cli_json
from support.logs import noticed, points, read_lines
from support.stored import stored_run
from synthetic import Job, write

import swanlab_ext

OWN = [f"2026-03-02 09:00:{step:02} step={step} loss={3 - step / 10} tps=3000" for step in range(1, 6)]
STEP_AND_LOSS = r"step=(?P<step>\d+) loss=(?P<loss>\S+)"


def test_a_log_of_its_own_kind():
    lines = ["[INFO|trainer.py:1] hello", *OWN, "validation: 0.5", "step=6 loss=oops"]
    run = read_lines(lines, patterns=[STEP_AND_LOSS, r"tps=(?P<tps>\d+)", r"validation: (?P<eval_loss>\S+)"])
    assert points(run, "train/loss") == {step: 3 - step / 10 for step in range(1, 6)}
    assert (list(points(run, "perf/tps")), points(run, "eval/loss")) == ([1, 2, 3, 4, 5], {5: 0.5})
    assert (run.dates()["run/finished_at"], noticed(run, "is not a number")) == ("2026-03-02T09:00:05Z", True)


def test_a_number_that_may_be_cut_is_left_out():
    Path("train.log").write_text("step=1 loss=2.25\nstep=2 loss=2.1")
    assert points(swanlab_ext.read_runs("train.log", patterns=STEP_AND_LOSS)[0], "train/loss") == {1: 2.25}


@pytest.mark.parametrize("step", [r"(?P<step>\d+)", r"\d+"])
def test_beside_a_frameworks_lines_they_are_one_run(step):
    steps = [f"{line}\n[moe] step {n} drop_rate=0.{n:02}" for n, line in enumerate(log.megatron_steps(Job()), 1)]
    write(Path("job/logs/x-run_log-3-0.txt"), log.megatron_header(Job()))
    write(Path("job/logs/x-run_log-3-1.txt"), ["[moe] step 1 drop_rate=0.5"])
    write(Path("job/logs/x-run_log-3-2.txt"), steps)
    (plain,) = swanlab_ext.read_runs("job")
    (run,) = swanlab_ext.read_runs("job", patterns=[rf"\[moe\] step {step} drop_rate=(?P<drop_rate>\S+)"])
    assert (run.id, points(run, "train/loss")) == (plain.id, points(plain, "train/loss"))
    assert points(run, "train/drop_rate") == {n: n / 100 for n in range(1, 13)}


@pytest.mark.parametrize(
    ("pattern", "error"),
    [
        ("(?P<loss>", "not a valid"),
        (r"loss=(\S+)", "names no metric"),
        (r"(?P<step>\d)", "names no metric"),
        ("(?P<x>zzz)", "matches no line"),
    ],
)
def test_a_bad_pattern_is_an_error_before_anything_is_stored(pattern, error):
    log_file = write(Path("train.log"), log.megatron(Job()))
    assert error in cli("backfill", log_file, "--pattern", pattern, status=2).stderr
    assert not Path("swanlog").exists()


def test_another_pattern_updates_the_same_experiment():
    write(Path("train.log"), OWN)
    patterns = [STEP_AND_LOSS, STEP_AND_LOSS, STEP_AND_LOSS + r" tps=(?P<tps>\d+)"]
    statuses = [cli_json("backfill", "train.log", "--pattern", own)["runs"][0]["status"] for own in patterns]
    assert ([status == "up to date" for status in statuses], len(stored_run().values["perf/tps"])) == (
        [False, True, False],
        5,
    )


@pytest.mark.slow
def test_a_pattern_that_backtracks_is_stopped():
    with pytest.raises(swanlab_ext.SwanLabExtError, match="took over 1 s on one line"):
        read_lines(["step=1 5", "step=2 " + "1" * 60 + "!"], patterns=r"step=(?P<step>\d+) (?P<loss>(\d|\d\d)+)$")
