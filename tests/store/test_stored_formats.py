"""tests/stored_formats holds what earlier releases made of synthetic logs. Never rewrite it."""

import hashlib
import json
import os
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.chats import Chats
from support.commands import FIXTURES, ROOT, cli, cli_json
from support.consoles import Training
from support.events import write_events
from support.following import Clock, Following, append
from support.server import Experiment
from support.stored import stored_run, stored_runs
from synthetic import Job, write

import swanlab_ext

FROZEN = ROOT / "tests" / "stored_formats"
IDS = json.loads((FROZEN / "ids.json").read_text())
FROZEN_AT = 1772474400  # the date of format 3's logs


def serve_as_frozen(server, frozen):
    """Give the server what the frozen upload left on it."""
    for receipts in Path("swanlog").glob("*/swanlab-ext-uploads.json"):
        receipts.write_text(receipts.read_text().replace("http://server", server.url))
    server.projects.add(("owner", "backfill"))
    for id, held in json.loads((frozen / "server.json").read_text()).items():
        server.experiments[id] = Experiment(**{**held, "rows": defaultdict(list, held["rows"])})


def by_name():
    runs = stored_runs()
    assert len({run.name for run in runs}) == len(runs)
    return {run.name: run for run in runs}


def assert_nothing_is_lost(before):
    after = by_name()
    assert {name: run.id for name, run in after.items()} == {name: run.id for name, run in before.items()}
    for name, run in before.items():
        for key, points in run.values.items():
            assert points.items() <= after[name].values[key].items(), (name, key)


def assert_the_server_has_each_point_once(server):
    for run in stored_runs():
        latest = [experiment for id, experiment in server.experiments.items() if id.startswith(run.id)][-1]
        assert latest.points == sorted((key, *point) for key in run.values for point in run.values[key].items())


@pytest.mark.parametrize("case", IDS)
def test_a_log_keeps_its_id(case):
    assert [run.id for run in swanlab_ext.read_runs(FIXTURES / case)] == IDS[case]


def test_a_folder_of_format_1_is_recognised_reported_and_uploaded(server):
    shutil.copytree(FROZEN / "one-run", "swanlog")
    before = stored_run()
    assert cli_json("report", "swanlog")["runs"][0]["last_step"] == 12
    cli("upload", "swanlog")
    (outcome,) = cli_json("backfill", FIXTURES / "megatron", "--tz", "UTC", "--mode", "online")["runs"]
    assert (outcome["id"], list(server.experiments)) == (before.id, [before.id])
    assert outcome["status"] in ("up to date", "updated")
    assert stored_run().values == before.values


def test_a_log_folder_of_format_1_is_adopted_with_its_names_and_server_ids(server):
    """It holds two runs that share a first row, and one whose history a rollback replaced."""
    shutil.copytree(FROZEN / "whole-folder", "swanlog")
    before = by_name()
    cli("upload", "swanlog")
    on_server = set(server.experiments)
    for name, losses in (("moved-b", [3.0, 2.5, 2.4]), ("moved-a", [3.0, 2.0, 1.9])):
        history = [{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)]
        write(Path("jobs", name, "trainer_state.json"), [json.dumps({"log_history": history})])
    write(Path("jobs/moved-c/train.log"), log.megatron(Job(last=8)), log.megatron(Job().resumed(5)))
    result = cli_json("backfill", "jobs", "--tz", "UTC", "--mode", "online")
    assert {run["name"]: (run["id"], run["status"]) for run in result["runs"]} == {
        name: (run.id, "extended") for name, run in before.items()
    }
    assert set(server.experiments) == on_server
    assert_nothing_is_lost(before)
    assert [max(run.values["train/loss"]) for _, run in sorted(by_name().items())] == [3, 3, 12]


@pytest.fixture
def format_2(server):
    """A log folder with three runs, the logs that it was made of, and the server as its upload left it."""
    shutil.copytree(FROZEN / "format-2" / "log-folder", "swanlog")
    shutil.copytree(FROZEN / "format-2" / "jobs", "jobs")
    serve_as_frozen(server, FROZEN / "format-2")
    return by_name()


def backfill_online(*arguments):
    result = cli_json("backfill", *arguments, "--tz", "UTC", "--mode", "online", "--no-console")
    return {run["name"]: (run["id"], run["status"]) for run in result["runs"]}


def test_a_log_folder_of_format_2_opens_whole_and_is_not_sent_again(server, format_2):
    reported = {run["name"]: run["last_step"] for run in cli_json("report", "swanlog")["runs"]}
    assert reported == {"pretrain": 6, "grpo": 6, "rollback": 7}
    assert [run["status"] for run in cli_json("upload", "swanlog")["runs"]] == ["up to date"] * 3
    assert server.requests == []


def test_a_log_folder_of_format_2_is_extended_and_stays_one_experiment_on_the_server(server, format_2):
    on_server = set(server.experiments)
    write(Path("jobs/pretrain/train.log"), log.megatron(Job()))
    write(Path("jobs/grpo/train.log"), ["step:7 - critic/score/mean:0.9 - actor/entropy:0.5"], mode="a")
    write(Path("jobs/rollback/train.log"), list(log.megatron_steps(Job(seed=1).resumed(4)))[3:], mode="a")
    assert backfill_online("jobs") == {name: (run.id, "extended") for name, run in format_2.items()}
    assert set(server.experiments) == on_server
    assert_nothing_is_lost(format_2)
    assert_the_server_has_each_point_once(server)


def test_another_machine_adds_to_an_experiment_that_format_2_uploaded(server, format_2):
    on_server = set(server.experiments)
    write(Path("elsewhere/train.log"), log.megatron(Job()))
    backfill_online("elsewhere", "--log-dir", "other")
    assert set(server.experiments) == on_server
    points = server.experiments[format_2["pretrain"].id].points
    assert [step for key, step, _ in points if key == "train/loss"] == list(range(1, 13))


@pytest.fixture(params=["in place", "moved"])
def format_3(server, request):
    """Four imported runs and two followed ones, with their logs and the server. They were made in /tmp/frozen."""
    frozen = FROZEN / "format-3"
    shutil.copytree(frozen / "log-folder", "swanlog")
    for logs in ("jobs", "followed"):
        for file in shutil.copytree(frozen / logs, Path(logs)).glob("*/*"):
            os.utime(file, (FROZEN_AT, FROZEN_AT))
    serve_as_frozen(server, frozen)
    made_in = Path.cwd().as_posix() + ("" if request.param == "in place" else "/gone")
    for file in [*Path("swanlog").rglob("*.json"), *Path("swanlog").rglob("config.yaml")]:
        file.write_text(file.read_text().replace("/tmp/frozen", made_in))
    for table, column in (("jobs", "job"), ("lives", "job"), ("lives", "content"), ("notes", "name")):
        change_followers_state(f"UPDATE {table} SET {column} = replace({column}, '/tmp/frozen', ?)", made_in)
    return by_name()


def change_followers_state(statement, value):
    with closing(sqlite3.connect("swanlog/.swanlab-ext/following/state.sqlite")) as database, database:
        database.execute(statement, (value,))


def test_a_log_folder_of_format_3_opens_whole_without_its_logs(format_3):
    shutil.rmtree("jobs")
    shutil.rmtree("followed")
    reported = {run["name"]: run for run in cli_json("report", "swanlog")["runs"]}
    listed = {run["name"]: run for run in cli_json("list", "swanlog")["runs"]}
    last_steps = {"relaunched": 10, "failed": 4, "console": 60, "rl": 5, "open": 5, "died": 5}
    for shown in (reported, listed):
        assert {name: run["last_step"] for name, run in shown.items()} == last_steps
        assert {name for name, run in shown.items() if run["state"] == "crashed"} == {"failed", "died"}
    failure = reported["failed"]["failure"]
    assert (failure["kind"], failure["line"]) == ("device_memory", 28)
    assert [len(reported[name]["warnings"]) for name in ("relaunched", "console", "failed")] == [1, 2, 0]
    assert_nothing_is_lost(format_3)
    for name, run in by_name().items():
        assert run.console == format_3[name].console
        assert run.config.keys() >= format_3[name].config.keys()
    assert "RuntimeError: NPU out of memory" in by_name()["failed"].console
    assert by_name()["relaunched"].config["train_iters"] == 14


@pytest.mark.parametrize("format_3", ["moved"], indirect=True)
@pytest.mark.parametrize(
    ("language", "name", "warnings"),
    [
        ("en", "relaunched", ["Resumed at step 5, 9"]),
        ("zh", "relaunched", ["在第 5、9 步续训"]),
        ("en", "console", ["fit logging_steps=10", "Cannot compute perf/samples_per_s", "Give --global-batch-size"]),
        ("zh", "console", ["与 logging_steps=10 吻合", "无法计算 perf/samples_per_s", "请提供 --global-batch-size"]),
    ],
)
def test_the_warnings_of_format_3_are_shown_in_either_language(format_3, language, name, warnings):
    shutil.rmtree("jobs")
    report = cli("report", format_3[name].folder, "--lang", language).stdout
    assert [warning for warning in warnings if warning not in report] == []


def test_a_log_folder_of_format_3_is_not_sent_again(server, format_3):
    ended = [run.folder for name, run in format_3.items() if name != "open"]
    assert [run["status"] for run in cli_json("upload", *ended)["runs"]] == ["up to date"] * 5
    assert server.requests == []
    on_server = set(server.experiments)
    outcomes = cli_json("backfill", "jobs", "followed", "--tz", "UTC", "--mode", "online")["runs"]
    assert {run["status"] for run in outcomes} <= {"up to date", "updated"}
    assert set(server.experiments) == on_server
    assert_nothing_is_lost(format_3)
    assert_the_server_has_each_point_once(server)


def test_a_log_folder_of_format_3_goes_on_in_the_same_experiments(server, format_3):
    on_server = set(server.experiments)
    third_launch = Job(14, seed=1).resumed(4).resumed(8)
    write(Path("jobs/relaunched/launch-3.log"), list(log.megatron_steps(third_launch))[2:], mode="a")
    write(Path("jobs/failed/again.log"), log.megatron(Job(seed=2).resumed(4), save="/ckpt", load="/ckpt"))
    append(Training(stops_at=90).by_wandb().splitlines()[12:], Path("jobs/console/train.log"))
    tags = {"train/grpo/score/mean": 0.5, "train/e2e_tps": 7, "train/response_length/mean": 600}
    more = write_events(Path("more"), [(tag, 6, value + 6, FROZEN_AT - 576) for tag, value in tags.items()])
    (events,) = Path("jobs/rl").iterdir()
    events.write_bytes(events.read_bytes() + more.read_bytes())

    outcomes = cli_json("backfill", "jobs", "--tz", "UTC", "--mode", "online")["runs"]
    assert {run["name"]: (run["id"], run["status"], run["last_step"]) for run in outcomes} == {
        name: (format_3[name].id, "extended", last_step)
        for name, last_step in {"relaunched": 14, "failed": 12, "console": 90, "rl": 6}.items()
    }
    assert set(server.experiments) == on_server
    assert_nothing_is_lost(format_3)
    assert_the_server_has_each_point_once(server)
    after = by_name()
    for name, run in format_3.items():
        assert set(run.console) <= set(after[name].console)
    assert after["rl"].values["perf/e2e_tps"][6] == 13
    assert after["rl"].values["train/e2e_tps"][5] == 12  # a second key, which format 3 had for this series


def test_a_follower_goes_on_from_the_state_of_format_3_and_delivers_its_waiting_alert_once(server, format_3):
    on_server = set(server.experiments)
    clock = Clock()
    clock.now = FROZEN_AT + 100
    running = Job(seed=3, start=log.START + timedelta(hours=9))
    with Chats(clock) as chats:
        # The outbox knows a bot by a digest of its address, and the stand-in has another port each time.
        address = chats.url().partition("&secret")[0].encode()
        digest = hashlib.pbkdf2_hmac("sha256", address, b"swanlab-ext outbox", 20_000).hex()[:16]
        change_followers_state("UPDATE outbox SET address = ?", digest)
        for line in list(log.megatron_steps(running))[5:7]:
            following = Following("online", clock, "followed", {"tz": "UTC"}, notify=[chats.url()])
            following.poll()
            following.add([line], Path("followed/open/train.log"))
            following.settle()
            assert following.close()
            assert (following.alerts, following.warnings) == ([], [])
    (text,) = chats.texts
    assert "died: failure" in text and "NPU out of memory" in text
    assert_nothing_is_lost(format_3)
    assert list(by_name()["open"].values["train/loss"]) == list(range(1, 8))
    assert set(server.experiments) == on_server
    assert server.experiments[format_3["open"].id].state == "RUNNING"
    assert_the_server_has_each_point_once(server)


@pytest.mark.parametrize(
    ("folder", "made_of", "job", "checkpoint"),
    [
        ("whole-folder", "/synthetic/jobs/c/train.log", Job(), 9),
        ("format-2/log-folder", "/synthetic/jobs/rollback/train.log", Job(seed=1), 6),
        ("format-3/log-folder", "/tmp/frozen/jobs/relaunched/launch-3.log", Job(14, seed=1), 9),
    ],
)
def test_a_run_of_any_format_keeps_its_steps_when_a_resume_writes_over_its_last_log(folder, made_of, job, checkpoint):
    shutil.copytree(FROZEN / folder, "swanlog")
    file = Path.cwd().joinpath(*Path(made_of).parts[-3:])
    for manifest in Path("swanlog").glob("*/swanlab-ext.json"):
        manifest.write_text(manifest.read_text().replace(Path(made_of).parent.as_posix(), file.parent.as_posix()))
    before = by_name()
    resumed = replace(job, first=checkpoint + 1, seed=7, start=log.START + timedelta(days=1))
    write(file, log.megatron(resumed, save="/ckpt", load="/ckpt"))
    cli("backfill", "jobs", "--tz", "UTC")
    after = by_name()
    assert {run.id for run in after.values()} == {run.id for run in before.values()}
    kept = {step: loss for step, loss in before[file.parent.name].values["train/loss"].items() if step <= checkpoint}
    assert after[file.parent.name].values["train/loss"] == kept | {step.number: step.loss for step in resumed.steps()}
    assert list(kept) == list(range(1, checkpoint + 1))


def test_every_run_of_an_older_format_is_judged_at_the_next_import_of_any_job(server, format_3):
    on_server = set(server.experiments)
    ended = {run.name: run for run in stored_runs() if run.state}
    shutil.rmtree("jobs")
    cli("backfill", write(Path("new/train.log"), log.megatron(Job(seed=77))), "--name", "new")
    after = by_name()
    for name, run in ended.items():
        assert after[name].config["summary/verdict"] and after[name].config["summary/conclusion"]
        assert (after[name].id, after[name].values, after[name].console) == (run.id, run.values, run.console)
        cli("upload", after[name].folder)
    assert len(ended) >= 4 and set(server.experiments) == on_server


def test_a_run_of_an_older_format_keeps_the_zone_that_it_was_imported_in(format_3):
    cli("backfill", "jobs")
    imported = [run for run in stored_runs() if "/jobs/" in run.config["run/source"]]
    assert {run.config.get("run/time_zone") for run in imported} == {"UTC"}
