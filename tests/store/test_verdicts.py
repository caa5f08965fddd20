"""What SwanLab shows of a run before it is opened."""

import json
import re
import sqlite3
import urllib.request
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.browser import api, dashboard, open_page
from support.commands import cli, cli_json
from support.following import Following
from support.stored import stored_run, stored_runs
from synthetic import Job, write

import swanlab_ext

HEALTHY = Job(60)
SAVED = "  successfully saved checkpoint from iteration      20 to /ckpt"
OOM = list(log.traceback("RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB"))
CANCELLED = ["slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-02T10:00:00 ***"]


def without_gradient(lines):
    lines = [re.sub(r"lm loss: \S+", "lm loss: 2.5E+00", line) for line in lines]
    return [re.sub(r"grad norm: \S+", "grad norm: 0.000", line) for line in lines]


def cut(seed):
    lines = list(log.megatron(replace(HEALTHY, seed=seed, last=30)))
    return [*lines[:-10], SAVED, *lines[-10:]]


def write_history():
    header = log.megatron_header(HEALTHY, lr=1e-5, model_name="Qwen3-8B", **{f"setting_{n}": n for n in range(300)})
    write(Path("jobs/good/train.log"), header, log.megatron_steps(HEALTHY, eval_every=20), log.megatron_end(HEALTHY))
    write(Path("jobs/sick/train.log"), without_gradient(log.megatron(replace(HEALTHY, seed=1))))
    write(Path("jobs/dead/train.log"), cut(2), OOM)
    write(Path("jobs/cancelled/train.log"), cut(3), CANCELLED)
    write(Path("jobs/sick-cancelled/train.log"), without_gradient(cut(4)), CANCELLED)
    write(Path("jobs/cut/train.log"), cut(5))


def test_the_verdict_is_in_the_config_the_tags_and_the_description(server):
    write_history()
    cli("backfill", "jobs", "--mode", "online", "--tag", "ours")
    sent = {experiment.created["name"]: experiment for experiment in server.experiments.values()}
    assert {name: (one.config["summary/verdict"], one.config["summary/finding"]) for name, one in sent.items()} == {
        "good": ("ok", None),
        "sick": ("attention", "not_learning"),
        "dead": ("failed", "device_memory"),
        "cancelled": ("stopped", "cancelled"),
        "sick-cancelled": ("attention", "not_learning"),
        "cut": ("stopped", None),
    }
    tags = {name: [label["name"] for label in one.created["labels"]] for name, one in sent.items()}
    assert tags["good"] == ["ours", "mindspeed-llm", "Qwen3-8B"]
    assert tags["sick-cancelled"] == ["ours", "mindspeed-llm", "cancelled", "not_learning"]
    described = {name: one.created["description"] for name, one in sent.items()}
    assert described["dead"].startswith("The run died after step 30 of 60. Cause: out of device memory.")
    assert re.search(
        r"checkpoint of step 20, /ckpt.*What to do first.*Source: .*jobs/dead/train.log", described["dead"]
    )
    assert "stopped" in described["cut"] and "stopped" in described["cancelled"]
    (row,) = cli_json("list", "jobs/good")["runs"]
    assert sent["good"].config["summary/best_eval"] == pytest.approx(row["best_eval"], rel=1e-3)
    assert sent["good"].config["setting_299"] == 299


def test_a_verdict_that_changes_makes_no_new_experiment_and_sends_no_description_again(server):
    write(Path("job/train.log"), cut(2), OOM)
    cli("backfill", "job", "--mode", "online")
    server.experiment.created |= {"name": "renamed", "description": "By hand"}
    write(Path("job/train.log"), log.megatron(replace(HEALTHY, seed=2).resumed(30)), mode="a")
    cli("backfill", "job", "--mode", "online")
    assert server.experiment.config["summary/verdict"] == "ok"
    assert server.experiment.config["summary/conclusion"].startswith("The run finished.")
    opened_again = [body for name, body in server.bodies if name.endswith("/experiment")][-1]
    assert opened_again["name"] == "renamed" and not opened_again.keys() & {"description", "labels"}


def test_a_followed_run_is_judged_once_it_has_ended(server):
    following = Following("online")
    following.add(cut(2))
    assert stored_run().config["summary/verdict"] is None
    following.add(OOM)
    following.poll(400)
    following.close()
    assert (server.experiment.config["summary/verdict"], following.links) == (
        "failed",
        [f"To see them: {server.url}/@owner/backfill"],
    )


def test_a_followed_run_in_mode_local_has_flat_settings(server):
    following = Following("local")
    following.add(log.megatron(replace(HEALTHY, last=30), rotary_base=1e-05))
    (run,) = swanlab_ext.read_runs("swanlog")
    cli("upload", "swanlog")
    assert run.config["rotary_base"] == server.experiment.config["rotary_base"] == 1e-05
    assert not {"run/all_settings", "run/group", "learning_rate"} & {*run.config, *server.experiment.config}


def test_a_wandb_runs_name_is_short():
    for seed, id in enumerate(("5ozeunl5", "fsjh8yih")):
        write(Path(f"chat/wandb/run-20260121_17341{seed}-{id}/files/output.log"), log.megatron(Job(seed=seed)))
    assert [run.name for run in swanlab_ext.read_runs(".")] == ["chat-5ozeunl5", "chat-fsjh8yih"]


def description():
    with closing(sqlite3.connect("swanlog/runs.swanlab")) as database:
        return database.execute("SELECT description FROM experiment").fetchone()[0]


def test_the_dashboards_description_follows_the_run():
    write(Path("job/train.log"), cut(0))
    cli("backfill", "job", "--mode", "local")
    write(Path("job/train.log"), OOM, mode="a")
    cli("backfill", "job", "--mode", "local")
    assert description().startswith("The run died")


@pytest.mark.slow
def test_the_table_has_few_columns_and_a_runs_page_has_all_settings_and_keeps_an_edit():
    write_history()
    cli("backfill", "jobs", "--mode", "local")
    with dashboard() as address, open_page() as page:
        page.goto(address)
        page.wait_for_selector(".dashboard-table .line")
        columns = page.locator(".table-header-item").all_inner_texts()
        rows = [line.locator(".cell").all_inner_texts() for line in page.locator(".dashboard-table .line").all()]
        assert columns[4:7] == ["summary/verdict", "summary/finding", "summary/best_eval"] and len(columns) < 100
        assert sorted(row[0] for row in rows if row[4] in ("attention", "failed")) == ["dead", "sick", "sick-cancelled"]
        assert [row[columns.index("learning_rate")] for row in rows if row[0] == "good"] == ["0.00001"]

        ids = {experiment["name"]: experiment["id"] for experiment in api(address, "project")["experiments"]}
        page.goto(f"{address}/experiment/{ids['good']}/index")
        page.get_by_text('"setting_299": 299').wait_for()
        charts = api(address, f"experiment/{ids['good']}/chart")
        keys = {chart["id"]: chart["name"] for chart in charts["charts"]}
        first, *_, last = ([keys[id] for id in section["charts"]] for section in charts["namespaces"])
        assert first[:3] == ["train/loss", "eval/loss", "perf/tokens_per_s_per_device"]
        assert {"train/consumed_samples", "train/loss_scale"} <= set(last)

        edit = {"name": "mine", "description": "Do not resume"}
        url = f"{address}/api/v1/experiment/{ids['cut']}"
        request = urllib.request.Request(url, json.dumps(edit).encode(), method="PATCH")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
        write(Path("jobs/cut/train.log"), OOM, mode="a")
        cli("backfill", "jobs", "--mode", "local")
        shown = api(address, f"experiment/{ids['cut']}")
        assert shown.items() >= edit.items() and shown["config"]["summary/verdict"]["value"] == "failed"
    assert len(stored_runs()) == 6
