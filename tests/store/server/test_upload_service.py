"""Uploads that go on for months, beside outages, other launches, and runs that the server refuses."""

import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest
import swanlab
import synthetic as log
from support.commands import cli, cli_json, wait_for
from support.logs import read_lines
from support.server import Fault
from support.stored import stored_runs
from synthetic import Job, write

from swanlab_ext import Run, Series
from swanlab_ext.store.plan import make_plan
from swanlab_ext.store.runfile.writer import write_run
from swanlab_ext.store.server import background, experiment
from swanlab_ext.store.store import Store

POINTS = "POST /api/house/metrics$"


class Service:
    """Stores growing runs, and uploads them in the background, as a follower does."""

    def __init__(self, server):
        self.server, self.warnings, self.runs = server, [], {}
        plan = make_plan(mode="offline")
        self.store = Store(plan)
        self.uploader = background.BackgroundUploader(0.3, lambda text: "To see" in text or self.warnings.append(text))

    def train(self, last, seed=0):
        run = read_lines(log.megatron(Job(100, last=last, seed=seed)), name=f"job{seed}/train.log")
        self.runs[seed] = self.store.put(replace(run, state="running"), is_followed=True)
        self.uploader.wake(self.runs[seed].run_file)

    def experiment(self, seed=0):
        return self.server.experiments.get(self.runs[seed].outcome.id)

    def wait_for_steps(self, last, seed=0):
        def has_arrived():
            held = self.experiment(seed)
            steps = [step for key, step, _ in held.points if key == "train/loss"] if held else []
            return steps == list(range(1, last + 1)) and held.profile

        wait_for(has_arrived, 30)

    def wait_for_requests(self, count):
        before = len(self.server.requests)
        wait_for(lambda: len(self.server.requests) >= before + count, 30)


@pytest.fixture
def service(server, monkeypatch):
    monkeypatch.setattr(background, "HEARTBEAT_S", 0.1)
    monkeypatch.setattr(background, "FIRST_RETRY_S", 0.02)
    started = Service(server)
    yield started
    started.uploader.finish(10)


@pytest.mark.parametrize("status", [500, 503, 403])
def test_an_experiment_that_is_always_refused_starves_no_other(server, service, status):
    service.train(5)
    service.wait_for_steps(5)
    server.faults = [Fault(POINTS, status, body=service.runs[0].outcome.id)]
    for last in (10, 20):
        service.train(last)
        service.train(last, seed=1)
        service.wait_for_steps(last, seed=1)
    wait_for(lambda: service.warnings)
    assert service.runs[0].run_file in service.uploader.finish(10)
    assert len(service.warnings) == 1 and str(status) in service.warnings[0]


def test_upload_goes_on_after_a_lasting_500_for_one_run(server):
    for seed in range(3):
        write(
            Path(f"jobs/{seed}/train.log"), log.megatron(replace(Job(seed=seed), start=log.START.replace(day=seed + 1)))
        )
    cli("backfill", "jobs")
    server.faults = [Fault(POINTS, 500, body=stored_runs()[0].id)]
    result = cli_json("upload", "swanlog", "--timeout", 0.5, status=1)
    assert [run["status"] for run in result["runs"]] == ["failed", "uploaded", "uploaded"]


def test_an_experiment_is_opened_again_after_an_outage_in_which_nothing_was_logged(server, service):
    service.train(5)
    service.wait_for_steps(5)
    server.faults = [Fault(".", 503)]
    wait_for(lambda: service.warnings)
    server.let_half_an_hour_pass()
    service.wait_for_requests(5)
    assert len(service.warnings) == 1
    server.faults = []
    wait_for(lambda: len(service.warnings) == 2)
    assert "caught up" in service.warnings[1] and service.experiment().state == "RUNNING"
    service.train(10)
    service.wait_for_steps(10)


def test_a_server_without_heartbeats_is_no_outage_and_a_quiet_experiment_is_opened_again(server, service, monkeypatch):
    server.has_heartbeat = False
    service.train(5)
    service.wait_for_steps(5)
    wait_for(lambda: sum(name.endswith("heartbeat") for name in server.requests) > 1)
    server.let_half_an_hour_pass()
    monkeypatch.setattr(experiment, "QUIET_LIMIT_S", 0)
    service.train(10)
    service.wait_for_steps(10)
    assert service.warnings == []
    link = service.uploader.link_of(service.runs[0].run_file)
    assert link.endswith(f"/@owner/backfill/runs/{service.runs[0].outcome.id}")


def test_a_revoked_key_is_one_warning_and_nothing_on_standard_output(server, service, capfd):
    service.train(5)
    service.wait_for_steps(5)
    server.revoke_key()
    service.train(10)
    service.train(10, seed=1)
    service.wait_for_requests(4)
    assert len(service.uploader.finish(10)) == 2
    assert len(service.warnings) == 1 and "swanlab login" in service.warnings[0]
    assert capfd.readouterr().out == ""


def launch(steps, log_dir, state="aborted", **config):
    quiet = swanlab.Settings(probe={"monitor": False, "hardware": False, "requirements": False, "git": False})
    options = {"id": "resumed", "resume": "allow", "log_dir": log_dir, "config": config, "settings": quiet}
    live = swanlab.init(mode="offline", project="p", **options)
    for step in steps:
        live.log({"train/loss": 1 / step}, step=step)
    live.finish(state)


@pytest.mark.slow
@pytest.mark.parametrize(("later_steps", "state"), [((), "RUNNING"), ((11, 12), "RUNNING"), ((11, 12), "FINISHED")])
def test_an_early_launch_does_not_abort_the_experiment_that_a_later_one_writes(server, later_steps, state):
    launch(range(1, 11), "first", number=1)
    launch(later_steps, "second", "success", number=2)
    cli("upload", "second")
    server.experiment.state = state
    for _ in range(2):
        cli("upload", "first")
        assert (server.experiment.state, server.experiment.config["number"]) == (state, 2)
    if not later_steps:
        server.let_half_an_hour_pass()
        cli("upload", "first")
        assert server.experiment.state == "ABORTED"


def test_launches_that_overlap_double_no_step_on_a_server_that_counts_late(server):
    server.lag = float("inf")
    launch(range(1, 11), "launches/first")
    launch(range(6, 16), "launches/second", "success")
    cli("upload", "launches")
    assert [step for _, step, _ in server.experiment.points] == list(range(1, 16))


def test_a_run_that_is_silent_on_another_machine_is_alive_for_upload_as_for_list(server):
    hour_ago = time.time() - 3600
    losses = Series.of([1, 2, 3], [3.0, 2.0, 1.0], [hour_ago - 7200, hour_ago - 3600, hour_ago])
    run = Run("hourly", "swanlab", "hourly", {"train/loss": losses}, state="running", started_at=hour_ago - 7200)
    write_run(run, Path("carried/run-1-hourly/run-hourly.swanlab"))
    cli("upload", "carried")
    assert (server.experiment.state, cli_json("list", "carried")["runs"][0]["state"]) == ("RUNNING", "running")


def test_a_backfill_elsewhere_does_not_abort_a_followed_experiment(server, service):
    service.train(20)
    service.wait_for_steps(20)
    shutil.copytree("job0", "copy")
    result = cli("backfill", "copy", "--tz", "UTC", "--mode", "online", "--project", "p", "--log-dir", "elsewhere")
    assert "may be writing this experiment" in result.stderr
    assert server.experiment.state == "RUNNING"
