"""Event files. tests/trainers/test_own_logs.py reads those of a real Trainer."""

from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli
from support.events import megatron_events, seconds_of, write_events
from support.logs import all_points, noticed, points
from support.stored import all_bytes, stored_run
from synthetic import Job, write

import swanlab_ext
from swanlab_ext.reading.job_reader import JobReader
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources.jobs import find_jobs
from swanlab_ext.reading.sources.scratch import Scratch

JOB = Job(30)
LOSSES = {step.number: step.loss for step in JOB.steps()}


def read(path="job"):
    (run,) = swanlab_ext.read_runs(path, tz="UTC")
    return run


def test_megatrons_events_alone():
    megatron_events(Path("job/tensorboard"), JOB)
    cli("backfill", "job", "--tz", "Asia/Shanghai")
    stored = stored_run()
    assert (stored.name, stored.state, stored.config["run/framework"]) == ("job", "finished", "megatron")
    assert stored.values["train/loss"] == pytest.approx(LOSSES, rel=1e-7)
    rates = {step.number: JOB.tokens_per_device(step) for step in JOB.steps()}
    assert (stored.values["perf/tokens_per_s_per_device"], stored.values["eval/loss"]) == (
        pytest.approx(rates),
        {30: 1.5},
    )
    assert stored.times["train/loss"] == {step.number: step.time for step in JOB.steps()}
    assert ([key for key in stored.values if "vs" in key], b"made-up" in all_bytes()) == ([], False)


def test_several_files_of_a_folder_are_launches():
    later = JOB.resumed(10)
    for job in (replace(JOB, last=15), later):
        megatron_events(Path("job/tb"), job)
    expected = {n: LOSSES[n] for n in range(1, 11)} | {step.number: step.loss for step in later.steps()}
    assert (points(read(), "train/loss"), points(read(), "events/restart")) == (pytest.approx(expected), {11: 1})


@pytest.mark.parametrize("folder", ["tensorboard", "any/name"])
def test_they_fill_what_the_text_log_lacks(folder):
    write(Path("job/train.log"), log.megatron(replace(JOB, last=20)))
    alone = read()
    megatron_events(Path("job", folder), JOB)
    run = read()
    assert (run.id, points(run, "train/loss")[20], len(run.get("train/params_norm"))) == (alone.id, LOSSES[20], 30)
    assert points(run, "train/loss") == pytest.approx(LOSSES)
    assert (len(run.get("perf/tokens_per_s_per_device")), run.finished_at) == (30, seconds_of(list(JOB.steps())[-1]))
    assert run.state == "finished"
    megatron_events(Path("job/other"), replace(JOB, seed=5))
    assert len(swanlab_ext.read_runs("job")) == 2


def test_their_peak_memory_counts_beside_a_text_log_too():
    write(Path("job/train.log"), log.megatron(JOB))
    tags = [
        (s, tag, value) for s in JOB.steps() for tag, value in (("lm loss", s.loss), ("mem-max-allocated-bytes", 2**31))
    ]
    write_events(Path("job/tb"), [(tag, s.number, value, seconds_of(s)) for s, tag, value in tags])
    assert points(read(), "perf/peak_memory_gb") == dict.fromkeys(LOSSES, 2)


def test_they_date_a_log_that_has_no_clock():
    write(Path("job/train.log"), log.verl(JOB))
    scalars = [
        (tag, s.number, value, seconds_of(s)) for s in JOB.steps() for tag, value in log.verl_metrics(JOB, s).items()
    ]
    write_events(Path("job/tensorboard_log/project/experiment"), scalars)
    run, alone = read(), read("job/tensorboard_log")
    assert (run.clock, run.get("train/reward").times.tolist()) == ("logged", list(map(seconds_of, JOB.steps())))
    for key in ("train/reward", "perf/tokens_per_s_per_device"):
        assert points(alone, key) == pytest.approx(points(run, key))


@pytest.mark.parametrize("harm", [lambda a, b: a, lambda a, b: a + bytes(999), lambda a, b: a + b"\xff" + b[1:]])
def test_a_cut_or_damaged_file_is_read_as_far_as_it_goes(harm):
    file = megatron_events(Path("job"), JOB)
    data = file.read_bytes()
    place = data.index(b"lm loss", len(data) // 2)
    file.write_bytes(harm(data[:place], data[place:]))
    losses = points(read(), "train/loss")
    assert 10 < len(losses) < 20 and noticed(read(), "damaged or cut short")
    assert losses == pytest.approx({step: LOSSES[step] for step in losses})


def test_a_growing_file_gives_what_the_whole_one_does():
    file = megatron_events(Path("job"), JOB)
    data, whole = file.read_bytes(), read()
    reader = JobReader(find_jobs([Path("job")], Scratch())[0][0], ReadOptions())
    for end in [*range(0, len(data), 137), len(data)]:
        file.write_bytes(data[:end])
        runs = reader.read(final=False).runs
        assert [run.id for run in runs] in ([], [whole.id])
    assert (all_points(runs[0]), runs[0].notices) == (all_points(whole), [])


def read_tags(tags, texts=None, after=(), **flags):
    """Ten steps of 4 s, each with these tags."""
    scalars = [(tag, step, value, 1.7e9 + 4 * step) for step in range(1, 11) for tag, value in tags.items()]
    write_events(Path("job"), [*scalars, *((tag, 10, value, 1.7e9 + 50) for tag, value in after)], texts)
    (run,) = swanlab_ext.read_runs("job", **flags)
    return run


MEGATRON_SETTINGS = {"world_size": 2, "seq_length": 100, "global_batch_size": 8, "train_iters": 10}
MINDFORMERS = {"batch-size": 8, "loss": 2, "loss vs samples": 2, "iteration-time": 2000, "throughput": 2}
MINDSPEED_RL = {"timing/all": 3, "actor/pg_loss": 0.5, "grpo/score/mean": 1, "grpo/a_rewards/mean": 2, "e2e_tps": 7}


@pytest.mark.parametrize(
    ("label", "tags", "texts", "expected"),
    [
        ("megatron", {"lm loss": 2}, MEGATRON_SETTINGS, {"perf/step_time_s": 4, "perf/tokens_per_s_per_device": 100}),
        ("mindspeed-mm", {"loss": 2, "iteration-time": 3}, MEGATRON_SETTINGS, {"perf/tokens_per_s_per_device": None}),
        (
            "mindformers",
            MINDFORMERS | {"B-samples-per-day": 1},
            None,
            {"perf/step_time_s": 2, "perf/tokens_per_s_per_device": 200, "perf/tflops_per_device": None},
        ),
        ("mindformers", MINDFORMERS | {"model-flops-throughput-per-npu": 9}, None, {"perf/tflops_per_device": 9}),
        (
            "mindspeed-rl",
            {f"train/{tag}": value for tag, value in MINDSPEED_RL.items()},
            None,
            {"perf/step_time_s": 3, "perf/tokens_per_s_per_device": 7, "train/reward": 2},
        ),
        (
            "verl",
            {"train/loss": 2, "train/lr": 0.5, "train/global_tokens": 80, "val/loss": 3},
            None,
            {"perf/tokens_per_s_per_device": 10, "train/learning_rate": 0.5, "eval/loss": 3},
        ),
        ("tensorboard", {"train/loss/policy_avg": 1, "train/objective/scores": 2}, None, {"train/reward": 2}),
        ("tensorboard", {"loss": 2, "throughput": 500}, None, {"perf/tflops_per_device": None}),
    ],
)
def test_each_framework_gives_what_its_text_log_gives(label, tags, texts, expected):
    run = read_tags(tags, texts, devices=2, seq_length=100)
    assert (run.format, {key: points(run, key).get(10) for key in expected}) == (label, expected)


def test_a_tag_has_the_text_logs_key_and_no_other():
    run = read_tags({"train/actor/pg_loss": 1, "train/e2e_tps": 7, "train/response_length/mean": 7})
    assert {key for key in run.series if key.endswith(("e2e_tps", "/mean"))} == {"perf/e2e_tps", "response_length/mean"}


@pytest.mark.parametrize(
    ("interval", "losses", "test_loss"), [(3, [1, 2], {10: 2}), (5, [1, 2], {}), (5, [1, 2, 3], {10: 3})]
)
def test_megatrons_last_validation_may_be_its_test(interval, losses, test_loss):
    after = [("lm loss validation", loss) for loss in losses]
    run = read_tags({"lm loss": 2}, MEGATRON_SETTINGS | {"eval_interval": interval}, after)
    assert (points(run, "eval/loss"), points(run, "test/loss")) == ({10: 1}, test_loss)


def test_an_enum_and_a_context_limit_are_no_facts():
    texts = {"model_type": "ModelType.encoder_or_decoder", "model_config": '{"seq_length": 65536}'}
    assert not {"run/architecture", "run/seq_length"} & set(read_tags({"train/loss": 2}, texts).config)


def test_an_evaluations_scores_without_a_prefix_are_no_training_values():
    training = {"train/loss": 2, "train/reward": 0.5, "train/epoch": 1}
    evaluation = {"eval/loss": 3, "eval/runtime": 1, "train/reward": 0.25, "train/epoch": 1}
    rows = [(2, training), (3, evaluation), (4, training), (4, evaluation), (6, training)]
    write_events(Path("job"), [(tag, step, value, 1.7e9 + step) for step, row in rows for tag, value in row.items()])
    run = read()
    assert points(run, "train/reward") == {2: 0.5, 4: 0.5, 6: 0.5}
    assert points(run, "eval/reward") == {3: 0.25, 4: 0.25}
