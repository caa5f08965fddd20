"""A Trainer's console alone. tests/trainers/test_own_logs.py reads those of real Trainers."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.commands import ROOT, cli_json
from support.consoles import Training
from support.logs import all_points, noticed, points, read_lines
from support.stored import stored_run
from synthetic import Job, write

import swanlab_ext
from swanlab_ext.reading.job_reader import JobReader
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources.jobs import find_jobs
from swanlab_ext.reading.sources.scratch import Scratch


def header(examples, batch, total):
    lines = [
        "***** Running training *****",
        f"  Num examples = {examples:,}",
        f"  Total optimization steps = {total:,}",
    ]
    lines.append(f"  Total train batch size (w. parallel, distributed & accumulation) = {batch}")
    return [f"[INFO|trainer.py:1] 2026-03-02 08:00:00,000 >> {line}" for line in lines]


def row(step, steps_an_epoch):
    return f"{{'loss': {step}.5, 'grad_norm': 1.0, 'epoch': {round(step / steps_an_epoch, 2)}}}"


def bar(step, seconds=10):
    return f" {20 * step}%|##   | {step}/5 [00:{int(step * seconds):02}<00:10, 10.00s/it]"


@pytest.mark.parametrize(
    "shape",
    [
        lambda n: f"{bar(n)}{row(n, 5)}",
        lambda n: f"{bar(n)}\r    \r{row(n, 5)}",
        lambda n: f"\r{bar(n)}\r    \r{row(n, 5)}\n\r{bar(n)}",
    ],
)
def test_the_bar_tells_the_step(shape):
    run = read_lines(map(shape, range(1, 6)), ["{'eval_loss': 0.5, 'epoch': 1.0}"])
    assert (points(run, "train/loss"), run.state) == ({n: n + 0.5 for n in range(1, 6)}, "finished")
    assert (set(points(run, "perf/step_time_s").values()), points(run, "eval/loss")) == ({10}, {5: 0.5})


def test_with_fast_steps_only_the_bar_after_a_row_is_up_to_date():
    run = read_lines(f"\r{bar(n - 1, 0.01)}\r    \r{row(n, 5)}\n\r{bar(n, 0.01)}" for n in (2, 4))
    assert points(run, "train/loss") == {2: 2.5, 4: 4.5}


@pytest.mark.parametrize(
    ("examples", "batch", "steps"),
    [
        (2182, 128, range(5, 500, 5)),
        (80_000, 8, range(10, 3000, 10)),
        (1000, 8, [1, *range(10, 200, 10)]),
        (1000, 8, [10, 20, 30, 40, 70, 80]),
    ],
)
def test_without_a_bar_the_epoch_tells_it(examples, batch, steps):
    run = read_lines(header(examples, batch, 20_000), (row(step, examples / batch) for step in steps))
    assert points(run, "train/loss") == {step: step + 0.5 for step in steps}
    assert noticed(run, "fit logging_steps=")


def test_rows_that_a_buffer_held_back_do_not_take_the_bars_step():
    run = read_lines(header(40, 8, 5), map(bar, range(1, 6)), ["   "], (row(step, 5) for step in range(1, 6)))
    assert points(run, "train/loss") == {n: n + 0.5 for n in range(1, 6)}


@pytest.mark.parametrize("before", [[], header(80_000, 8, 20_000)])
def test_a_step_is_never_guessed(before):
    with pytest.raises(swanlab_ext.SwanLabExtError, match="--logging-steps, or add its trainer_state.json"):
        read_lines(before, (row(step, 10_000) for step in (10, 20, 30)))


def test_the_console_goes_on_after_the_last_checkpoint():
    job = Job(last=8)
    write(Path("job/checkpoint-8/trainer_state.json"), log.trainer_state(job))
    (before,) = swanlab_ext.read_runs("job")
    rows = (f" 9%|# | {s.number}/12 [00:{s.number:02}<00:10]{{'loss': {s.loss}}}" for s in Job(last=11).steps())
    write(Path("job/slurm-1.out"), rows)
    (run,) = swanlab_ext.read_runs("job")
    assert (run.id, points(run, "train/loss")) == (before.id, {s.number: s.loss for s in Job(last=11).steps()})


JOB = Training(batches=60, eval_interval=25)


def read_text(text, **flags):
    return read_lines([text], **flags)


def test_the_user_can_give_the_interval_but_the_log_counts_more():
    killed = replace(JOB, stops_at=70, schedule="constant", eval_interval=None)
    run = read_text(killed.stream("out"), logging_steps=10)
    assert (points(run, "train/loss"), noticed(run, "logging")) == (killed.losses(), False)
    run = read_text(killed.live(), logging_steps=5)
    assert (points(run, "train/loss"), noticed(run, "--logging-steps was not used")) == (killed.losses(), True)


@pytest.mark.parametrize("setting", ["logging_steps=10,", "TrainingArguments(a=1, logging_steps=10, b=2)"])
def test_printed_arguments_give_the_interval(setting):
    killed = replace(JOB, stops_at=70, schedule="constant")
    assert points(read_lines([setting, killed.stream("out")]), "train/loss") == killed.losses()


def test_standard_output_and_error_are_one_console():
    killed = replace(JOB, stops_at=70, schedule="constant")
    write(Path("job/slurm-7.out"), [killed.stream("out")])
    write(Path("job/slurm-7.err"), [killed.stream("err")])
    (run,) = swanlab_ext.read_runs("job")
    assert (points(run, "train/loss"), points(run, "eval/loss")) == (killed.losses(), killed.eval_losses())
    assert set(points(run, "perf/step_time_s").values()) == {2}


@pytest.mark.parametrize("shape", [Training.live, Training.buffered])
def test_a_growing_console_gives_what_the_whole_one_does(shape):
    text = shape(JOB)
    file = Path("train.log")
    file.write_text(text)
    (whole,) = swanlab_ext.read_runs(file)
    reader = JobReader(find_jobs([file], Scratch())[0][0], ReadOptions())
    for end in [*range(0, len(text), 211), len(text)]:
        file.write_text(text[:end])
        for run in reader.read(final=False).runs:
            assert (run.id, points(run, "train/loss").items() <= JOB.losses().items()) == (whole.id, True)
    assert all_points(run) == all_points(whole)


@pytest.mark.parametrize("shape", [Training.live, Training.buffered])
def test_two_trainings_without_a_header_are_two_runs(shape):
    jobs = [JOB, replace(JOB, batches=90, interval=15)]
    runs = swanlab_ext.read_runs(write(Path("nohup.out"), map(shape, jobs)))
    assert [points(run, "train/loss") for run in runs] == [job.losses() for job in jobs]


def test_rows_of_several_ranks_and_of_the_script_do_not_count_as_steps():
    lines = [[line, line, "{'loss': 9.0, 'epoch': 0.5}"] for line in JOB.stream("out").splitlines()]
    run = read_lines(*lines[:-1], lines[-1][:1])
    assert (points(run, "train/loss"), points(run, "eval/loss")) == (JOB.losses(), JOB.eval_losses())


def test_a_damaged_row_keeps_its_turn():
    run = read_text(JOB.stream("out").replace("{'loss': 30.5, ", "{'loss': 30.5, ,"))
    assert points(run, "train/loss") == {step: loss for step, loss in JOB.losses().items() if step != 30}
    assert noticed(run, "could not be read")


def test_kaggles_records_and_unsloths_banner():
    banner = [
        "   \\   /|    Tesla T4. Num GPUs = 2. Max memory: 14 GB.\n",
        "==((====))==  Unsloth | Num GPUs used = 1\n",
        "Num examples = 240 | Num Epochs = 2 | Total steps = 120\n",
        "Batch size per device = 2 | Gradient accumulation steps = 2\n",
        "Data Parallel GPUs = 1 | Total batch size (2 x 2 x 1) = 4\n",
    ]
    texts = banner + [line + "\n" for line in JOB.live().split("\n")]
    run = read_lines("," + json.dumps({"stream_name": "stdout", "data": text}) for text in texts)
    assert points(run, "train/loss") == JOB.losses()
    assert (run.config["run/devices"], run.config["run/device_type"]) == (1, "Tesla T4")


@pytest.mark.parametrize(("title", "is_the_trainers"), [("Train: ", True), ("Loading weights: ", False)])
def test_a_bar_with_another_title_is_not_the_trainers(title, is_the_trainers):
    lines = [f"{title}{bar(n)}\n{row(n, 5)}" for n in range(1, 6)]
    if is_the_trainers:
        assert list(points(read_lines(lines), "train/loss")) == [1, 2, 3, 4, 5]
    else:
        with pytest.raises(swanlab_ext.SwanLabExtError, match="nothing tells their steps"):
            read_lines(lines)


def test_bars_alone_show_that_the_job_trained():
    with pytest.raises(swanlab_ext.SwanLabExtError, match="reached step 70") as caught:
        read_text(replace(JOB, stops_at=70).stream("err") + "\nKeyboardInterrupt")
    assert "before" not in str(caught.value)


def test_ppo_logs_no_loss_of_that_name():
    rows = [{"eps": 1, "objective/scores": n / 8, "loss/policy_avg": 0.5, "lr": 0.25, "epoch": n / 5} for n in range(6)]
    console = read_lines(f"{bar(n)}{rows[n]}" for n in range(1, 6))
    history = [{**rows[n], "step": n} for n in range(1, 6)]
    state = read_lines([json.dumps({"log_history": history})], name="other/trainer_state.json")
    for run in (console, state):
        assert points(run, "train/reward") == {n: n / 8 for n in range(1, 6)}
        assert (points(run, "train/loss")[5], points(run, "train/learning_rate")[5]) == (0.5, 0.25)


def test_rows_that_name_their_step_and_a_pattern_between_them():
    lines = [f"{{'loss': {n}.5, 'global_step/max_steps': '{step}/9'}}\nnorm={n}" for n, step in enumerate((3, 6, 6, 9))]
    run = read_lines(lines, patterns=r"norm=(?P<norm>\d+)")
    assert (points(run, "train/loss"), points(run, "train/norm")) == ({3: 0.5, 6: 1.5, 9: 3.5}, {3: 0, 6: 1, 9: 3})


def test_two_rows_that_are_equal_by_chance_are_two_steps():
    run = read_lines((f"{{'loss': {loss}}}" for loss in (3, 2, 2, 1)), logging_steps=5)
    assert points(run, "train/loss") == {5: 3, 10: 2, 15: 2, 20: 1}


def test_a_console_that_an_earlier_release_stored_at_late_bars_keeps_its_experiment():
    """That release made the frozen folder of a synthetic log, and made the run's id of the wrong first step."""
    shutil.copytree(ROOT / "tests" / "stored_formats" / "late-bars", ".", dirs_exist_ok=True)
    (manifest,) = Path("log-folder").glob("*/swanlab-ext.json")
    manifest.write_text(manifest.read_text().replace("/tmp/frozen", Path.cwd().as_posix()))
    before = stored_run("log-folder")
    assert list(before.values["train/loss"]) == [17, 20, 36, 48]
    for status in ("replaced", "up to date"):
        (outcome,) = cli_json("backfill", "job", "--log-dir", "log-folder", "--tz", "UTC")["runs"]
        assert (outcome["id"], outcome["status"]) == (before.id, status)
    assert list(stored_run("log-folder").values["train/loss"]) == [10, 20, 30, 40]
