"""tests/stored_formats holds what format 1 made of synthetic logs. Never rewrite it."""

import json
import shutil
from pathlib import Path

import pytest
import synthetic as log
from support.commands import FIXTURES, ROOT, cli, cli_json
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
