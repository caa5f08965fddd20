"""Logs of shapes that no format knows. All values are made up."""

from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli, cli_json
from support.events import write_events
from support.logs import all_points, noticed, points, read_lines
from synthetic import Job, write

import swanlab_ext
from swanlab_ext.reading.job_reader import JobReader
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources.jobs import find_jobs
from swanlab_ext.reading.sources.scratch import Scratch

IN_EPOCHS = r"epoch (?P<epoch>\d+) step (?P<step>\d+) loss (?P<loss>\S+)"


def zoo_lines(line="epoch {epoch} step {step} loss {loss}", epochs=(1, 2, 3), steps=(1, 2, 3, 4)):
    places = [(epoch, step) for epoch in epochs for step in steps]
    return [line.format(epoch=e, step=s, n=n, loss=1 / n) for n, (e, s) in enumerate(places, 1)]


@pytest.mark.parametrize("patterns", [(), [IN_EPOCHS]], ids=["guessed", "given"])
@pytest.mark.parametrize(
    ("epochs", "steps", "expected"),
    [
        ((1, 2, 3), (1, 2), [1, 2, 3, 4, 5, 6]),
        ((0, 1, 2), (0, 1), [0, 1, 2, 3, 4, 5]),
        ((1, 2, 3), (250,), [250, 500, 750]),
        ((3, 4), (5, 10), [25, 30, 35, 40]),
    ],
)
def test_steps_that_start_anew_are_counted_on(epochs, steps, expected, patterns):
    run = read_lines(zoo_lines(epochs=epochs, steps=steps), patterns=patterns)
    assert points(run, "train/loss") == {step: 1 / n for n, step in enumerate(expected, 1)}
    assert noticed(run, "no epoch length") and noticed(run, "read with the pattern") == (not patterns)


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("61 epoch: {epoch} step: {step} ,rpn_loss: 0.5, total_loss: {loss}", {"train/rpn_loss": 0.5}),
        ("epoch[{epoch}], iter[{n}], loss:{loss}, 13.5 imgs/sec, lr=1e-05", {"train/learning_rate": 1e-5}),
        ("Epoch: [{epoch}][{step}/4]\tTime 0.5 (0.6)\tLoss {loss} (2.0)", {"perf/time": 0.5}),
        ("2026-03-02 09:00:{n:02},405:INFO:step {n} | loss is {loss}, step time: 250 ms", {"perf/step_time_s": 0.25}),
        ('{{"iter": {n}, "train_loss": {loss}, "val_loss": 0.75}}', {"eval/loss": 0.75}),
        ("Epoch {n:04} loss_scale=8.0 loss=tensor({loss}, device='npu:0')", {"train/loss_scale": 8}),
    ],
)
def test_a_scripts_own_lines_are_read_with_the_pattern_that_is_shown(line, more):
    lines = [*["loss_scale: 1024"] * 600, "epoch_size: 3", *zoo_lines(line), "Eval " + zoo_lines(line)[0]]
    run = read_lines(lines)
    assert points(run, "train/loss") == {n: 1 / n for n in range(1, 13)}
    assert {key: points(run, key)[12] for key in more} == more
    (shown,) = (notice.split("pattern '")[1].rpartition("'. ")[0] for notice in run.notices if "pattern '" in notice)
    again = read_lines(lines, patterns=[shown])
    assert (again.id, all_points(again)) == (run.id, all_points(run))


def test_a_printed_length_gives_the_steps_and_the_end():
    run = read_lines(zoo_lines("epoch: [{epoch}/3] step: [{step}/10], loss: {loss}", steps=(4, 8)))
    assert (run.training_steps.tolist(), run.fact("total_steps")) == ([4, 8, 14, 18, 24, 28], 30)
    assert not noticed(run, "no epoch length")


def test_a_fresh_start_is_another_run_where_each_epoch_has_one_line():
    write(Path("train.log"), zoo_lines(steps=(250,)), zoo_lines("epoch {epoch} step {step} loss 9{loss}", steps=(250,)))
    runs = swanlab_ext.read_runs("train.log", patterns=IN_EPOCHS)
    assert [run.training_steps.tolist() for run in runs] == [[250, 500, 750]] * 2


def test_each_job_in_a_platforms_folder_is_guessed_for_itself():
    write(Path("logs/modelarts-job-a-worker-0.log"), log.megatron(Job()))
    write(Path("logs/modelarts-job-b-worker-0.log"), zoo_lines())
    for command in (["list"], ["backfill", "--dry-run"]):
        assert {run["name"] for run in cli_json(*command, "logs")["runs"]} == {"modelarts-job-a", "modelarts-job-b"}


def test_a_nan_and_an_error_among_guessed_lines():
    run = read_lines(zoo_lines(), ["epoch 4 step 1 loss nan"], log.traceback("MemoryError: no room"))
    assert (points(run, "health/nonfinite"), run.state) == ({13: 1}, "crashed")


@pytest.mark.parametrize(
    "lines",
    [
        zoo_lines("Test: step {n} loss {loss}"),
        zoo_lines("step {n} eval_loss {loss}"),
        zoo_lines("step {n} loss_scale {loss}"),
        zoo_lines("step {step} loss {loss}"),
        zoo_lines("step 1 loss {loss}"),
        zoo_lines("layer {n} loss {loss}"),
        zoo_lines()[:2],
    ],
)
def test_no_run_is_guessed_from_lines_that_show_no_training(lines):
    with pytest.raises(swanlab_ext.SwanLabExtError, match="No run"):
        read_lines(lines)


@pytest.mark.filterwarnings("ignore:.*debug.log was left out")
def test_nothing_is_guessed_beside_a_frameworks_steps():
    write(Path("job/train.log"), log.megatron(Job()))
    write(Path("job/debug.log"), zoo_lines())
    assert [run.format for run in swanlab_ext.read_runs("job")] == ["mindspeed-llm"]


@pytest.mark.parametrize("later", [[], [*log.megatron(Job())]], ids=["alone", "then a framework's steps"])
def test_a_log_that_grows_gives_what_the_whole_does(later):
    file = write(Path("train.log"), ["hello"])
    with Scratch() as scratch:
        (job,), _ = find_jobs([file], scratch)
        reader = JobReader(job, ReadOptions(tz="UTC"))
        for line in [*zoo_lines(epochs=(2,), steps=(1, 2, 3)), *zoo_lines(epochs=(3, 4)), *later]:
            with file.open("a") as stream:
                print(line, file=stream)
            runs = reader.read(final=False).runs
    (whole,) = swanlab_ext.read_runs(file, tz="UTC")
    assert [(run.id, all_points(run)) for run in runs] == [(whole.id, all_points(whole))]


def test_an_event_files_unknown_scalars_keep_their_tags():
    tags = ("Objective/total", "charts/return")
    write_events(Path("job"), [(tag, step, step / 4, 1.8e9 + step) for step in (1, 2, 3) for tag in tags])
    (run,) = swanlab_ext.read_runs("job")
    assert all_points(run) == dict.fromkeys(tags, {1: 0.25, 2: 0.5, 3: 0.75})
    assert run.finished_at == 1.8e9 + 3 and "step 3" in cli("report", "job").stdout
    write(Path("job/train.log"), log.megatron(Job()))
    assert "mindspeed-llm" in cli("list", "job").stdout and len(cli_json("list", "job")["runs"]) == 1


def test_a_report_numbers_rows_whose_steps_are_unknown_and_nothing_stores_them():
    rows = [
        {"loss": 2 + n % 3 / 100, "grad_norm": float("nan") if n > 27 else 1.0, "learning_rate": 1e-5, "epoch": 0.0}
        for n in range(1, 31)
    ]
    write(Path("train.log"), map(str, rows[:9]), ["Saving model checkpoint to out/checkpoint-9"], map(str, rows[9:]))
    (report,) = cli_json("report", "train.log")["runs"]
    assert [(finding["kind"], finding["first_step"]) for finding in report["findings"]] == [("nonfinite", 28)]
    assert report["resume_from"] is None and "numbers them from 1" in cli("report", "train.log").stdout
    assert "--logging-steps" in cli("backfill", "train.log", status=1).stderr
    cli("backfill", "train.log", "--logging-steps", "10")
    (report,) = cli_json("report", "train.log", "swanlog")["runs"]
    assert report["findings"][0]["first_step"] == 280
