"""A run keeps what was said of it until something else is said."""

import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli, cli_json
from support.following import Following
from support.stored import stored_run, stored_runs
from synthetic import Job, write

TOKENS = "perf/tokens_per_s_per_device"
LOG = Path("jobs/chat/train.log")


def steps(job):
    """A last node's log, which does not state the job's sizes."""
    return log.megatron_steps(job)


def rows(count, first_loss=3.0):
    """A Trainer's console whose steps only --logging-steps can tell."""
    return [str({"loss": first_loss - n / 10, "learning_rate": 1e-5, "epoch": 0.0}) for n in range(count)]


def by_name(part):
    return {run.name: run.config.get(part) for run in stored_runs()}


def test_a_correction_outlasts_an_import_of_the_parent_folder(server):
    write(LOG, log.megatron(Job(40, last=20)))
    flags = ["--devices", 8, "--tag", "sft", "--group", "g", "--project", "p", "--set", "cann=8.10", "--no-console"]
    cli("backfill", "jobs/chat", "--mode", "online", *flags)
    assert cli_json("backfill", "jobs", "--mode", "online")["runs"][0]["status"] == "up to date"
    write(LOG, log.megatron(Job(40)))
    result = cli("backfill", "jobs", "--mode", "online")
    run = stored_run()
    assert run.values[TOKENS][40] == pytest.approx(2 * Job().tokens_per_device(list(Job(40).steps())[-1]))
    assert (run.start.tags[0], run.start.group, run.config["run/cann_version"], run.console) == ("sft", "g", "8.10", [])
    assert (server.experiment.project, server.experiment.config["run/devices"]) == ("owner/p", 8)
    assert f"{server.url}/@owner/p\n" in result.stderr
    for paths in (["swanlog"], ["swanlog", "jobs"]):
        assert [row["devices"] for row in cli_json("list", *paths)["runs"]] == [8]
        assert [report["basic"]["devices"] for report in cli_json("report", *paths)["runs"]] == [8]


def test_a_flag_wins_over_the_team_file_and_that_over_what_is_remembered():
    write(LOG, log.megatron(Job()))
    cli("backfill", "jobs", "--devices", 8, "--tag", "mine", "--set", "device=A")
    team_file = Path("jobs/swanlab-ext.yaml")
    team_file.write_text('- {jobs: "*", devices: 4, tags: [team], set: {cann_version: 8.1}}')
    expected = {"run/tags": ["team", "mine"], "run/device_type": "A", "run/cann_version": "8.1"}
    for flags, devices in (([], 4), (["--devices", 2], 2), ([], 4)):
        cli("backfill", "jobs", *flags)
        assert stored_run().config.items() >= (expected | {"run/devices": devices}).items()
    team_file.unlink()
    cli("backfill", "jobs", "--tag", "other")
    assert stored_run().config.items() >= {"run/devices": 4, "run/tags": ["team", "other"]}.items()


def test_another_zone_alone_keeps_the_experiment(server):
    write(LOG, log.megatron(Job(40, last=20)))
    cli("backfill", "jobs", "--mode", "online", "--tz", "UTC")
    before = stored_run().times["train/loss"][1]
    write(LOG, log.megatron(Job(40)))
    for flags in (["--tz", "Asia/Shanghai"], []):
        cli("backfill", "jobs", "--mode", "online", *flags)
        assert stored_run().times["train/loss"][1] == before - timedelta(hours=8)
        assert [step for key, step, _ in server.experiment.points if key == "train/loss"] == list(range(1, 41))


def test_thinning_is_remembered():
    write(LOG, log.megatron(Job(200)))
    cli("backfill", "jobs", "--max-points", 20)
    assert cli_json("backfill", ".")["runs"][0]["status"] == "up to date"
    assert len(stored_run().values["train/loss"]) < 40


@pytest.mark.parametrize("change", ["moved", "resumed over its log"])
def test_the_flags_go_with_the_run(change):
    job = Job(40, last=20)
    write(LOG, log.megatron(job, save="/ckpt"))
    cli("backfill", "jobs", "--devices", 8)
    if change == "moved":
        write(LOG, log.megatron(replace(job, last=40), save="/ckpt"))
        shutil.move("jobs/chat", "jobs/done")
    else:
        write(LOG, log.megatron(job.resumed(20), save="/ckpt"))
    cli("backfill", "jobs")
    assert (stored_run().config["run/devices"], len(stored_run().values[TOKENS])) == (8, 40)


@pytest.mark.parametrize("flags", [[], ["--format", "megatron"]])
def test_another_job_in_the_same_log_gets_none_of_them(flags):
    write(LOG, log.megatron(Job()))
    cli("backfill", "jobs", "--devices", 8, "--tag", "first", *flags)
    other = Job(seed=5, start=log.START + timedelta(days=1))
    write(LOG, log.mindformers(other) if flags else log.megatron(other))
    cli("backfill", "jobs")
    assert (by_name("run/devices"), by_name("run/tags")) == (
        {"chat": 8, "chat-2": 16},
        {"chat": ["first"], "chat-2": None},
    )


def test_each_log_of_one_folder_keeps_its_own():
    logs = {"a": (10, 3.0), "b": (50, 5.0)}
    for name, (interval, first_loss) in logs.items():
        cli("backfill", write(Path(f"jobs/{name}.log"), rows(4, first_loss)), "--logging-steps", interval)
        write(Path(f"jobs/{name}.log"), rows(6, first_loss))
    write(Path("jobs/c.log"), log.megatron(Job()))
    write(Path("jobs/d.log"), rows(3, 7.0))
    result = cli_json("backfill", "jobs")
    assert {run["name"]: run["last_step"] for run in result["runs"]} == {"a": 60, "b": 300, "c": 12}
    assert [Path(entry["path"]).name for entry in result["passed_over"]] == ["d.log"]


def test_a_follower_goes_on_with_the_flags_of_an_import():
    following = Following()
    following.clock.write(steps(Job(40, last=10)), LOG)
    cli("backfill", "jobs", "--devices", 8, "--seq-length", 1024)
    following.add(list(steps(Job(40, last=20)))[10:], LOG)
    assert sorted(stored_run().values[TOKENS]) == list(range(1, 21))


def test_set_may_name_one_run():
    for seed, name in enumerate("ab"):
        write(Path(f"jobs/{name}/train.log"), log.megatron(Job(seed=seed)))
    result = cli("backfill", "jobs", "--set", "b:devices=4", "--set", "c:model=x", "--set", "framework=Ours")
    assert (by_name("run/devices"), by_name("run/framework")) == ({"a": 16, "b": 4}, {"a": "Ours", "b": "Ours"})
    assert "--set names the run 'c'" in result.stderr
    assert [row["devices"] for row in cli_json("list", "jobs", "--run", "b", "--set", "devices=2")["runs"]] == [2]
    assert [run["name"] for run in cli_json("report", "swanlog", "--run", "a")["runs"]] == ["a"]
    assert "There is no run 'c'. The runs are: " in cli("list", "swanlog", "--run", "c", status=2).stderr


def test_a_grouped_warning_is_true_of_each_run():
    for seed, (name, checkpoint) in enumerate({"a": 4, "b": 6, "c": 6}.items()):
        job = Job(seed=seed, last=checkpoint)
        write(Path(f"jobs/{name}/train.log"), log.megatron(job), log.megatron(job.resumed(checkpoint)))
    for name, error in {"d": "AssertionError: batch size", "e": "KeyError: 'x'"}.items():
        write(Path(f"jobs/{name}/train.log"), log.megatron_header(Job()), log.traceback(error))
    warnings = cli("backfill", "jobs").stderr
    assert "a: Training resumed at step 5.\nb: Training resumed at step 7. Likewise 1 other run: c.\n" in warnings
    assert "batch size" in warnings and "KeyError" in warnings and "The same holds" not in warnings
