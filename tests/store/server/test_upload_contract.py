"""No real server can be tried, so our sender is held to the requests that `swanlab sync` makes."""

import json
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import swanlab
from support.commands import FIXTURES, cli, run, wait_for
from support.server import Fault, StandIn
from support.stored import stored_run

POINTS = "POST /api/house/metrics$"
QUIET = {"probe": {"monitor": False}}
LISTS = ("metrics", "series", "paths", "files")  # what a request holds a batch of
CLOCKS = ("createdAt", "finishedAt", "colors")  # the moment of sending, and a random choice


def live_run(**options):
    return swanlab.init(mode="offline", project="p", settings=swanlab.Settings(**QUIET), **options)


def made_live():
    Path("notes.txt").write_text("notes")
    with live_run(name="n", tags=["a"], group="g", description="d", config={"lr": 0.1, "deep": {"a": [1]}}) as live:
        for step in range(30):
            live.log({"train/loss": 1 / (step + 1), "count": step}, step=step)
        print("a line, 一行")
        live.log({"said": [swanlab.Text("hello", caption="first"), swanlab.Text("bye")]}, step=3)
        live.log({"seen": swanlab.Image(np.zeros((4, 4, 3), dtype=np.uint8), caption="black")}, step=4)
        live.save("notes.txt")


def made_by_backfill():
    cli("backfill", FIXTURES / "layout-llamafactory")


def made_by_a_crash():
    cli("backfill", FIXTURES / "crash")


def requests_to(server):
    """For each kind of request that changes something, all that was sent, whatever the batches and their order."""
    sent = defaultdict(set)
    for name, body in server.bodies:
        if name.startswith("GET") or name.endswith("heartbeat"):
            continue
        if "config" in body:  # we add the true dates, since a server dates an experiment by its upload
            config = {key: entry["value"] for key, entry in body["config"].items() if not key.endswith("ed_at")}
            body = {**body, "config": config}
        if "description" in body:
            body = {
                **body,
                "description": body["description"].removesuffix(" If the run goes on, see summary/conclusion."),
            }
        rest = {key: value for key, value in body.items() if key not in LISTS + CLOCKS}
        items = [item for key in LISTS for item in body.get(key, [])]
        if name.endswith("/profile"):
            items, rest = list(rest.items()), {}
        sent[name] |= {
            json.dumps([rest, sorted(set(body) & set(CLOCKS)), item], sort_keys=True) for item in items or [0]
        }
    return dict(sent)


@pytest.mark.parametrize("make", [made_live, made_by_backfill, made_by_a_crash])
@pytest.mark.slow
def test_we_make_the_requests_that_swanlab_sync_makes(server, monkeypatch, make):
    make()
    folder = stored_run().folder
    cli("upload", folder)
    with StandIn() as theirs:
        monkeypatch.setenv("SWANLAB_API_HOST", theirs.url)
        run(sys.executable, "-m", "swanlab", "sync", folder, "--id", stored_run().id)
    ours, expected = requests_to(server), requests_to(theirs)
    assert ours.keys() == expected.keys()
    for name in expected:
        assert ours[name] == expected[name], name
    assert server.files == theirs.files
    assert server.experiment.points == theirs.experiment.points != []


@pytest.mark.slow
def test_a_lost_reply_and_then_a_503_doubles_nothing(server):
    made_live()
    server.faults = [Fault(POINTS, "lose reply", times=1), Fault("summaries", 503, times=2)]
    cli("upload", "swanlog")
    assert len(server.experiment.points) == 60


@pytest.mark.parametrize("apart", [False, True], ids=["together", "one by one"])
@pytest.mark.slow
def test_the_console_of_each_launch_arrives_once(server, apart):
    for launch in range(2):
        script = (
            "import swanlab, time\n"
            f"with swanlab.init(mode='offline', project='p', id='resumed', resume='allow') as run:\n"
            f"    print('launch {launch}'); run.log(dict(loss=1.0), step={launch}); time.sleep(1)"
        )
        run(sys.executable, "-c", script)
        if apart:
            cli("upload", "swanlog")
    for _ in range(2):
        cli("upload", "swanlog")
    lines = [row for row in server.experiment.rows["log"] if row["message"].startswith("launch")]
    assert [row["message"] for row in lines] == ["launch 0", "launch 1"]
    assert lines[0]["epoch"] < lines[1]["epoch"]


@pytest.mark.slow
def test_a_run_that_is_still_being_written_stays_running(server):
    script = (
        "import swanlab, sys\n"
        "with swanlab.init(mode='offline', project='p') as run:\n"
        "    [run.log(dict(loss=1.0), step=step) for step in range(3000)]\n"
        "    open('logged', 'w'); sys.stdin.read(); run.log(dict(loss=1.0), step=3000)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as training:
        wait_for(lambda: Path("logged").exists() and list(Path("swanlog").glob("*/files/swanlab-metadata.json")))
        assert "still being written" in cli("upload", "swanlog").stderr
        assert server.experiment.state == "RUNNING"
        training.stdin.close()
    cli("upload", "swanlog")
    assert (server.experiment.state, len(server.experiment.points)) == ("FINISHED", 3001)


def test_a_hole_is_pointed_out_and_can_be_filled(server):
    made_live()
    shutil.copytree("swanlog", "carried")
    cli("upload", "swanlog")
    whole, rows = server.experiment.points, server.experiment.rows
    rows["scalar"] = [row for row in rows["scalar"] if not 10 <= row["index"] <= 19]
    assert "--start-step" in cli("upload", "carried").stderr
    cli("upload", "carried", "--start-step", 10, "--end-step", 19)
    assert (server.experiment.points, server.experiment.state) == (whole, "FINISHED")


def test_a_run_folder_of_an_old_swanlab_is_named(server):
    made_live()
    old = Path("swanlog/run-20250101_000000-old")
    old.mkdir()
    (old / "backup.swanlab").write_bytes(b":SWL")
    result = cli("upload", "swanlog", status=1)
    assert old.name in result.stderr and "swanlab sync" in result.stderr
    assert len(server.experiment.points) == 60
