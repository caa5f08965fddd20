"""tests/stored_formats holds what earlier releases made of synthetic logs. Never rewrite it."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
import synthetic as log
from support.commands import FIXTURES, ROOT, cli, cli_json
from support.server import Experiment
from support.stored import stored_run, stored_runs
from synthetic import Job, write

import swanlab_ext

FROZEN = ROOT / "tests" / "stored_formats"
IDS = json.loads((FROZEN / "ids.json").read_text())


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
    before = {run.name: run.id for run in stored_runs()}
    cli("upload", "swanlog")
    on_server = set(server.experiments)
    for name, losses in (("moved-b", [3.0, 2.5, 2.4]), ("moved-a", [3.0, 2.0, 1.9])):
        history = [{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)]
        write(Path("jobs", name, "trainer_state.json"), [json.dumps({"log_history": history})])
    write(Path("jobs/moved-c/train.log"), log.megatron(Job(last=8)), log.megatron(Job().resumed(5)))
    result = cli_json("backfill", "jobs", "--tz", "UTC", "--mode", "online")
    assert {run["name"]: (run["id"], run["status"]) for run in result["runs"]} == {
        name: (id, "extended") for name, id in before.items()
    }
    assert set(server.experiments) == on_server


@pytest.fixture
def format_2(server):
    """A log folder with three runs, the logs that it was made of, and the server as its upload left it."""
    shutil.copytree(FROZEN / "format-2" / "log-folder", "swanlog")
    shutil.copytree(FROZEN / "format-2" / "jobs", "jobs")
    for receipts in Path("swanlog").glob("*/swanlab-ext-uploads.json"):
        receipts.write_text(receipts.read_text().replace("http://server", server.url))
    server.projects.add(("owner", "backfill"))
    for id, held in json.loads((FROZEN / "format-2" / "server.json").read_text()).items():
        server.experiments[id] = Experiment(**{**held, "rows": defaultdict(list, held["rows"])})
    return {run.name: run for run in stored_runs()}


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
    for run in stored_runs():
        for key, points in format_2[run.name].values.items():
            assert points.items() <= run.values[key].items()
        latest = [experiment for id, experiment in server.experiments.items() if id.startswith(run.id)][-1]
        assert latest.points == sorted((key, *point) for key in run.values for point in run.values[key].items())


def test_another_machine_adds_to_an_experiment_that_format_2_uploaded(server, format_2):
    on_server = set(server.experiments)
    write(Path("elsewhere/train.log"), log.megatron(Job()))
    backfill_online("elsewhere", "--log-dir", "other")
    assert set(server.experiments) == on_server
    points = server.experiments[format_2["pretrain"].id].points
    assert [step for key, step, _ in points if key == "train/loss"] == list(range(1, 13))
