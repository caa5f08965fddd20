"""The real SDK against a stand-in server that injects faults and counts what arrives."""

import shutil
import socket
import time
from dataclasses import replace
from pathlib import Path

import pytest
import swanlab
import synthetic as log
from support.commands import FIXTURES, cli, cli_json
from support.server import KEY, Fault
from support.stored import all_bytes, stored_run
from synthetic import Job, write

from swanlab_ext.store.server import experiment as calls
from swanlab_ext.store.server.connection import Connection

POINTS = "POST /api/house/metrics$"
ONLINE = ("backfill", "job", "--mode", "online")
JOB = Job(1000)
LOG = Path("job/train.log")


@pytest.fixture(autouse=True)
def job():
    write(LOG, log.megatron(JOB))


def stored_points():
    return sorted((key, step, value) for key, points in stored_run().values.items() for step, value in points.items())


def assert_arrived_once(server):
    assert server.experiment.points == stored_points()
    assert server.experiment.state == "FINISHED"


def test_everything_arrives_with_its_own_times_and_only_once(server):
    arguments = (
        "backfill",
        FIXTURES / "layout-llamafactory",
        "--mode",
        "online",
        "--project",
        "p",
        "--workspace",
        "team",
    )
    cli(*arguments)
    assert_arrived_once(server)
    experiment, stored = server.experiment, stored_run()
    assert (experiment.project, experiment.created["cuid"], experiment.config) == ("team/p", stored.id, stored.config)
    first = next(row for row in experiment.rows["scalar"] if row["key"] == "train/loss")
    assert first["create_time"][:19] == f"{stored.times['train/loss'][1]:%FT%T}"
    assert [row["message"] for row in experiment.rows["log"]] == stored.console
    assert [data[:4] for data in server.files.values()] == [b"\x89PNG"]
    assert {column["type"] for column in server.columns if "npu" in column["key"]} == {"SYSTEM"}
    server.requests.clear()
    assert cli_json(*arguments)["runs"][0]["upload"] == "up to date"
    assert server.requests == []


@pytest.mark.parametrize("answer", [401, 408, 429, 500, 503, "drop", "lose reply"])
@pytest.mark.slow
def test_a_passing_fault_is_retried(server, answer):
    server.faults = [Fault(POINTS, answer, after=1, times=2)]
    cli(*ONLINE)
    assert_arrived_once(server)


@pytest.mark.slow
def test_passing_faults_on_every_other_call_are_retried(server):
    server.faults = [
        Fault(path, 502, times=1)
        for path in ("login", "GET /api/project/", "/experiment$", "profile", "series", "state")
    ]
    cli(*ONLINE)
    assert_arrived_once(server)


@pytest.fixture
def late_server(server, monkeypatch):
    """Its next two summaries lack a batch. We wait for as long as in earnest, but ask more often."""
    sleep = time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: sleep(seconds / 100))
    monkeypatch.setattr(calls, "COUNTING_S", 30)
    server.lag = 2
    return server


def kill_after(monkeypatch, path):
    """End the next command just after the server has carried out this request."""
    call_once = Connection.call_once

    def killed(self, method, called, *more):
        response = call_once(self, method, called, *more)
        if called.endswith(path):
            monkeypatch.setattr(Connection, "call_once", call_once)
            raise SystemExit(137)
        return response

    monkeypatch.setattr(Connection, "call_once", killed)


@pytest.mark.parametrize("answer", ["lose reply", "store and 502"])
@pytest.mark.parametrize("batches_before", [0, 1])
def test_a_lost_reply_doubles_nothing_on_a_server_that_counts_late(late_server, answer, batches_before):
    late_server.gives_nulls = True
    late_server.faults = [Fault(POINTS, answer, after=batches_before, times=1)]
    cli(*ONLINE)
    assert_arrived_once(late_server)


def test_a_kill_before_the_reply_doubles_nothing_on_a_server_that_counts_late(late_server, monkeypatch):
    kill_after(monkeypatch, "/house/metrics")
    cli(*ONLINE, status=137)
    cli(*ONLINE)
    assert_arrived_once(late_server)


def test_growth_doubles_nothing_that_the_server_took_and_has_not_counted(late_server):
    late_server.lag = float("inf")
    write(LOG, log.megatron(replace(JOB, last=500)))
    cli(*ONLINE)
    write(LOG, log.megatron(JOB))
    cli(*ONLINE)
    assert_arrived_once(late_server)
    numbers = [row["epoch"] for row in late_server.experiment.rows["log"]]
    assert numbers == sorted(set(numbers))


def test_an_experiment_that_was_deleted_gets_all_points_again(server):
    write(LOG, log.megatron(replace(JOB, last=500)))
    cli(*ONLINE)
    server.experiments.clear()
    server.faults = [Fault("/experiment$", "lose reply", times=1)]
    write(LOG, log.megatron(JOB))
    cli(*ONLINE)
    assert_arrived_once(server)


def test_nulls_in_the_servers_points_do_not_keep_another_machine_from_adding(server):
    server.gives_nulls = True
    write(LOG, log.megatron(replace(JOB, last=500)))
    cli(*ONLINE, "--log-dir", "elsewhere")
    write(LOG, log.megatron(JOB))
    cli(*ONLINE)
    assert_arrived_once(server)


def test_a_204_in_place_of_points_is_too_few_to_tell(server):
    write(LOG, log.megatron(replace(JOB, last=500)))
    cli(*ONLINE, "--log-dir", "elsewhere")
    write(LOG, log.megatron(JOB))
    server.faults = [Fault("/house/metrics/scalar", 204)]
    assert "this run was sent as" in cli(*ONLINE).stderr


@pytest.mark.parametrize(
    ("last", "flags", "states"),
    [(1000, (), ["FINISHED"]), (600, (), ["ABORTED"]), (1000, ("--devices", 4), ["ABORTED", "FINISHED"])],
)
def test_a_kill_just_after_the_experiment_was_made_leaves_none_running(server, monkeypatch, last, flags, states):
    write(LOG, log.megatron(replace(JOB, last=500)))
    kill_after(monkeypatch, "/experiment")
    cli(*ONLINE, status=137)
    write(LOG, log.megatron(replace(JOB, last=last)))
    cli(*ONLINE, *flags)
    assert [experiment.state for experiment in server.experiments.values()] == states
    assert list(server.experiments.values())[-1].points == stored_points()


def test_too_large_a_batch_is_split(server):
    server.largest_body = 60_000
    cli(*ONLINE)
    assert_arrived_once(server)


def test_retry_after_is_honoured_even_if_that_means_giving_up(server):
    server.faults = [Fault(POINTS, 429, headers={"Retry-After": "3600"})]
    assert "asks to wait 3600 s" in cli(*ONLINE, status=1).stderr
    assert server.requests.count(POINTS.rstrip("$")) == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        *((Fault(POINTS, status, after=1), str(status)) for status in (400, 401, 403, 413, 429, 500)),
        (Fault(POINTS, "html", after=1), "proxy's login page"),
        (Fault(POINTS, "hang", after=1), "timed out"),
        (Fault("login", "html"), "proxy's login page"),
        (Fault("login", 302, headers={"Location": "/portal"}), "302"),
        (Fault("profile", 413), "too large"),
        (Fault("series", 400), "400"),
        (Fault("state", 403), "403"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_lasting_fault_fails_and_the_same_command_completes(server, fault, cause):
    server.faults = [replace(fault)]
    result = cli(*ONLINE, "--timeout", 2, status=1)
    assert cause in result.stderr and KEY not in result.output
    server.faults = []
    cli(*ONLINE)
    assert_arrived_once(server)


@pytest.mark.slow
def test_no_key_a_wrong_key_and_no_server(server, monkeypatch):
    monkeypatch.setenv("SWANLAB_API_KEY", "wrong")
    assert "swanlab login" in cli(*ONLINE, status=1).stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SWANLAB_API_HOST", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "refused or lost" in cli(*ONLINE, "--timeout", 1, status=1).stderr
    monkeypatch.delenv("SWANLAB_API_KEY")
    assert "no API key" in cli(*ONLINE, status=1).stderr


def test_growth_extends_and_a_changed_history_supersedes(server):
    write(LOG, log.megatron(replace(JOB, last=500)))
    cli(*ONLINE)
    assert server.experiment.state == "ABORTED"
    write(LOG, log.megatron(JOB))
    cli(*ONLINE)
    assert_arrived_once(server)
    cli(*ONLINE, "--devices", 4)
    (old_id, _), (_, new) = server.experiments.items()
    assert (new.config["run/supersedes"], old_id in new.created["description"]) == (old_id, True)
    assert new.points == stored_points()


def test_stray_variables_and_settings_files_misplace_nothing(server, monkeypatch):
    write(Path("job/other.log"), log.megatron(Job(seed=1)))
    Path("swanlab.yaml").write_text("project: {workspace: stray}")
    for name in ("RUN_ID", "PROJ_NAME", "PROJECT_NAME", "PROJECT", "WORKSPACE"):
        monkeypatch.setenv(f"SWANLAB_{name}", "stray")
    cli(*ONLINE, "--project", "mine")
    assert [experiment.project for experiment in server.experiments.values()] == ["owner/mine"] * 2
    assert KEY.encode() not in all_bytes()


@pytest.mark.slow
def test_a_carried_over_live_run_is_made_safe_to_send(server):
    Path("notes.txt").write_text("notes")
    with swanlab.init(
        mode="offline",
        log_dir="cluster",
        project="p",
        name="n" * 400,
        settings=swanlab.Settings(probe={"monitor": False}),
    ) as live:
        for step in [*range(6000, 12_000), *range(6000)]:
            live.log({"loss": 1.0}, step=step)
        live.log({"text": swanlab.Text("hello")}, step=0)
        live.save("notes.txt")
    shutil.copytree("cluster", "swanlog")
    shutil.rmtree("cluster")
    config = stored_run().folder / "files" / "config.yaml"
    config.write_text("a: {value: .nan, desc: '', sort: 0}\nb: {value: 2026-01-02, desc: '', sort: 1}")
    server.faults = [Fault(POINTS, 403, after=1)]
    cli("upload", "swanlog", status=1)
    server.faults = []
    cli("upload", "swanlog")
    assert_arrived_once(server)
    experiment = server.experiment
    assert (experiment.config["a"], experiment.config["b"], len(experiment.created["name"])) == (
        "nan",
        "2026-01-02",
        250,
    )
    assert "run/started_at" in experiment.config
    assert set(server.files.values()) == {b"hello", b"notes"}


def test_a_killed_run_goes_up_as_aborted_and_a_damaged_one_not_at_all(server):
    cli("backfill", "job")
    folder = stored_run().folder
    (folder / "swanlab-ext.json").unlink()
    file = next(folder.glob("*.swanlab"))
    whole = file.read_bytes()
    file.write_bytes(whole[:90_000] + bytes([whole[90_000] ^ 1]) + whole[90_001:])
    assert "is damaged" in cli("upload", folder, status=1).stderr
    assert server.requests == []
    file.write_bytes(whole[:90_000])
    assert "no final state" in cli("upload", folder).stderr
    assert (server.experiment.state, server.experiment.points) == ("ABORTED", stored_points())


def test_a_missing_media_file_is_no_success(server):
    cli("backfill", FIXTURES / "layout-llamafactory")
    shutil.rmtree(stored_run().folder / "media")
    assert "is missing from the run" in cli("upload", "swanlog", status=1).stderr


def test_a_folder_without_runs_is_an_error(server):
    assert "use backfill" in cli("upload", "job", status=1).stderr
