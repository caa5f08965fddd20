"""Runs as a report gets them."""

import shutil
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli
from support.logs import read_lines
from support.stored import stored_run
from synthetic import Job, write

import swanlab_ext
from swanlab_ext.loading import Loader


@pytest.mark.parametrize(
    ("lines", "minutes_ago", "last", "state"),
    [
        (log.megatron, 2, 10, "running"),
        (log.megatron, 2, 12, "finished"),
        (log.megatron, 30, 10, "aborted"),
        (log.megatron, -8 * 60, 10, "aborted"),
        (log.verl_file, 2, 10, "aborted"),
    ],
    ids=["just logged", "ended", "overdue", "a wrong time zone", "only the file is new"],
)
def test_a_log_is_running_only_by_its_own_clock(lines, minutes_ago, last, state):
    start = datetime.now(timezone.utc).replace(tzinfo=None, microsecond=0) - timedelta(minutes=minutes_ago)
    name = "train.jsonl" if lines is log.verl_file else "train.log"
    assert read_lines(lines(Job(start=start, last=last)), name=name).state == state


def test_a_log_and_its_experiments_are_one_run_and_two_users_runs_with_one_id_are_two():
    for user, second_loss in (("ann", 2.0), ("bo", 2.5)):
        write(Path(user, "job/train.log"), ["step:1 - train/loss:3.0", f"step:2 - train/loss:{second_loss}"])
        cli("backfill", f"{user}/job", "--log-dir", f"{user}/swanlog")
    shutil.copytree("ann/swanlog", "ann/backup")
    assert stored_run("ann/swanlog").id == stored_run("bo/swanlog").id
    for paths in (".", ["ann/swanlog", "bo/swanlog"]):
        assert sorted(run.get("train/loss").values[-1] for run in swanlab_ext.read_runs(paths)) == [2.0, 2.5]


def test_given_facts_reach_a_job_that_died_before_its_first_step():
    write(Path("job/train.log"), log.megatron_header(Job()), log.traceback("RuntimeError: NPU out of memory."))
    runs = Loader({"set": {"cann_version": "8.1"}}).load([Path("job")], with_stepless=True)
    assert [job.config["run/cann_version"] for job in runs] == ["8.1"]


@pytest.mark.slow
def test_a_run_is_a_table_with_one_row_a_step(monkeypatch):
    run = read_lines(log.megatron_header(Job()), log.megatron_steps(Job(), eval_every=5))
    frame = run.to_frame()
    assert (frame.index.name, frame.index.tolist()) == ("step", list(range(1, 13)))
    assert frame["train/loss"].tolist() == [step.loss for step in Job().steps()]
    assert frame["eval/loss"].dropna().index.tolist() == [5, 10]
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(swanlab_ext.SwanLabExtError, match=r"pip install 'swanlab-ext\[pandas\]'"):
        run.to_frame()


def test_the_summary_columns_are_rounded():
    write(Path("job/train.log"), log.megatron(Job()))
    cli("backfill", "job")
    summary = {key: value for key, value in stored_run().config.items() if key.startswith("summary/")}
    figures = [value for value in summary.values() if not isinstance(value, str | list)]
    assert summary["summary/tokens_per_s_per_device"] == pytest.approx(4096, rel=0.02)
    assert all(value is None or value == float(f"{value:.4g}") for value in figures)


def test_a_backfill_that_finds_no_run_gives_each_reason_once():
    Path("bad.zip").write_bytes(b"PK\x03\x04 cut short")
    Path("empty.log").touch()
    errors = cli("backfill", "bad.zip", "empty.log", status=1).stderr
    assert (errors.count("bad.zip"), errors.count("empty.log")) == (1, 1)


def test_a_job_without_steps_is_listed_and_reported_like_a_run_but_is_not_read_as_one():
    write(Path("jobs/dead/train.log"), log.megatron_header(Job()), log.traceback("RuntimeError: NPU out of memory."))
    write(Path("jobs/good/train.log"), log.megatron_header(Job()), log.megatron_steps(Job()))
    dead, good = swanlab_ext.list_runs("jobs", sort="name")["runs"]
    assert (dead["state"], dead["failure"], dead["last_step"]) == ("crashed", "device_memory", None)
    assert good["devices"] and (dead["framework"], dead["devices"]) == (good["framework"], good["devices"])
    report = swanlab_ext.assess_runs("jobs")
    ((run,), (job,)) = report["runs"], report["failed_jobs"]
    assert list(job) == ["name", "failure", "has_unread_steps", "time_zone", "basic", "objectives", "scenarios"]
    assert (run["name"], job["name"], "has_unread_steps" in run) == ("good", "dead", False)
    with pytest.warns(UserWarning, match="its job died"):
        assert [run.name for run in swanlab_ext.read_runs("jobs")] == ["good"]


@pytest.mark.parametrize("command", ["report", "backfill"])
def test_each_bad_file_is_named_once(command):
    files = [write(Path("a/trainer_state.json"), ['{"log_history": [']), write(Path("b/train.log"), ["hello"])]
    said = "".join(cli(command, *files, status=1).stderr.split())
    assert [said.count(f"{file}:") for file in files] == [1, 1]
