"""Runs that resemble each other stay apart, and one run stays one, through the commands and on the server."""

import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli, cli_json
from support.following import Following
from support.server import Fault
from support.stored import stored_run, stored_runs
from synthetic import Job, write

import swanlab_ext
from swanlab_ext.reading.sources.jobs import find_jobs
from swanlab_ext.reading.sources.scratch import Scratch
from swanlab_ext.store.plan import make_plan
from swanlab_ext.store.store import Store

LOG = Path("jobs/job/train.log")
TOKENS = "perf/tokens_per_s_per_device"


def losses_of(job):
    return [step.loss for step in job.steps()]


def rows(losses):
    """A log with neither a clock nor timings."""
    return [f"step:{step} - train/loss:{loss}" for step, loss in enumerate(losses, 1)]


def stored_losses(log_dir="swanlog"):
    return {run.name: list(run.values["train/loss"].values()) for run in stored_runs(log_dir)}


def losses_on(server):
    return [
        [value for key, _, value in experiment.points if key == "train/loss"]
        for experiment in server.experiments.values()
    ]


def sweep():
    """Two curves with one first loss."""
    first = losses_of(Job(40))
    return first, [first[0], *losses_of(Job(40, seed=1))[1:]]


def console(job):
    """A Trainer's console, whose only times are those of its progress bar."""
    for step in job.steps():
        minutes, seconds = divmod(int((step.time - job.start).total_seconds()), 60)
        yield f" 10%|#         | {step.number}/{job.total} [{minutes:02d}:{seconds:02d}<00:00, {step.seconds:.2f}s/it]"
        yield str(
            {"loss": step.loss, "grad_norm": step.grad_norm, "learning_rate": step.lr, "epoch": step.number / 100}
        )
    if job.finishes:
        yield str({"train_runtime": job.total * job.ms / 1000, "train_loss": 2.0, "epoch": job.total / 100})


@pytest.mark.parametrize("folders", [("old", "new"), ("job", "job")], ids=["side by side", "written over"])
def test_the_same_losses_at_another_speed_are_another_run(folders):
    for folder, ms in zip(folders, (8000, 4000), strict=True):
        write(Path("jobs", folder, "train.log"), console(Job(30, ms=ms)))
        assert cli_json("backfill", f"jobs/{folder}")["runs"][0]["status"] == "imported"
    assert len(cli_json("list", "jobs")["runs"]) == len(set(folders))
    step_times = sorted(run.values["perf/step_time_s"][20] for run in stored_runs())
    assert step_times == pytest.approx([4, 8], abs=1.01)


def test_two_records_of_one_run_do_not_replace_each_other(server):
    write(Path("jobs/a/trainer_log.jsonl"), log.llamafactory(Job()))
    write(Path("jobs/b/trainer_state.json"), log.trainer_state(Job()))
    cli("backfill", "jobs/a", "--mode", "online")
    before = stored_run().values
    assert "whose values are kept" in cli("backfill", "jobs/b", "--mode", "online").stderr
    assert (stored_run().values, len(server.experiments)) == (before, 1)


def test_logs_that_may_be_one_run_are_kept_apart_with_a_word():
    first, _ = sweep()
    write(Path("jobs/a/train.log"), rows(first[:5]))
    write(Path("jobs/b/train.log"), rows(first))
    for command in ("report", "list", "backfill"):
        assert "too little shows that they are one" in " ".join(cli(command, "jobs").output.split())
    assert stored_losses() == {"a": first[:5], "b": first}


def test_a_job_of_a_sweep_that_gets_ahead_takes_no_other_jobs_experiment():
    first, second = sweep()
    following = Following()
    following.add(rows(first)[:1], Path("jobs/first/train.log"))
    following.add(rows(second)[:1], Path("jobs/second/train.log"))
    following.add(rows(second)[1:], Path("jobs/second/train.log"))
    following.add(rows(first)[1:], Path("jobs/first/train.log"))
    following.close()
    assert stored_losses() == {"first": first, "second": second}


def test_two_users_runs_with_one_first_loss_are_two_experiments_on_the_server(server):
    first, second = sweep()
    write(Path("ann/train.log"), rows(first[:30]))
    write(Path("bo/train.log"), rows(second[:35]))
    cli("backfill", "ann", "--mode", "online", "--log-dir", "anns")
    assert "begins like this run" in cli("backfill", "bo", "--mode", "online", "--log-dir", "bos").stderr
    assert losses_on(server) == [first[:30], second[:35]]
    assert [experiment.state for experiment in server.experiments.values()] == ["ABORTED"] * 2
    write(Path("bo/train.log"), rows(second[:38]))
    cli("backfill", "bo", "--mode", "online", "--log-dir", "bos")
    write(Path("bo/train.log"), rows(second))
    cli("backfill", "bo", "--mode", "online", "--log-dir", "a third machine")
    assert losses_on(server) == [first[:30], second]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "share"), [(log.megatron, 0), (log.megatron, 0.62), (log.verl, 0.03), (console, 0.9)]
)
def test_a_log_that_is_seen_half_copied_stays_one_experiment(server, lines, share):
    job = Job(60)
    whole = write(Path("whole.log"), lines(replace(job, last=30)), lines(job.resumed(20))).read_bytes()
    LOG.parent.mkdir(parents=True)
    following = Following("online")
    for length in (0.8, 0.8 * share, 0.9, 0.9 * share, 1):
        LOG.write_bytes(whole[: int(length * len(whole))])
        following.poll()
    following.settle()
    assert following.close()
    cli("backfill", "jobs", "--log-dir", "other")
    assert stored_run().values == stored_run("other").values
    assert len(server.experiments) == 1


def test_a_copy_that_is_seen_in_its_first_lines_stays_one_experiment():
    file = write(LOG.with_name("trainer_log.jsonl"), log.llamafactory(Job(30)))
    whole = file.read_bytes()
    following = Following()
    for share in (0.8, 0.05, 0.3, 0, 1):
        file.write_bytes(whole[: int(share * len(whole))])
        following.poll()
    following.close()
    assert stored_losses() == {"job": losses_of(Job(30))}


def follow_once(final=False, **flags):
    """What a follower does with ./jobs, from its start to its stop. Returns the notices that storing gave."""
    plan = make_plan(mode="offline", **flags)
    with Scratch() as scratch:
        (job,), _ = find_jobs([Path("jobs")], scratch)
        store = Store(plan)
        (run,) = store.reader(job).read().runs
    stored = store.put(run if final else replace(run, state="running"), is_followed=True)
    cli("upload", "swanlog")
    return stored.notices


def test_a_wrong_flag_that_is_taken_back_leaves_no_wrong_values_under_the_right_config(server):
    job = Job(40)
    write(LOG, log.megatron(replace(job, last=20)))
    follow_once(devices=8)
    write(LOG, log.megatron(replace(job, last=30)))
    (notice,) = follow_once(devices=16)
    assert f"From step 1 on, the values of {TOKENS} differ" in notice and "new experiment" in notice
    write(LOG, log.megatron(job))
    assert follow_once(final=True) == []
    old, new = server.experiments.values()
    assert (old.config["run/devices"], new.config["run/devices"]) == (8, 16)
    assert {step: value for key, step, value in new.points if key == TOKENS} == stored_run().values[TOKENS]
    assert (old.state, new.state, new.config["run/supersedes"]) == ("ABORTED", "FINISHED", old.created["cuid"])


def test_another_machine_with_other_flags_mixes_no_values(server):
    write(LOG, log.megatron(Job(40, last=20)))
    cli("backfill", "jobs", "--mode", "online", "--devices", 8)
    write(LOG, log.megatron(Job(40)))
    cli("backfill", "jobs", "--mode", "online", "--log-dir", "other")
    assert [len(losses) for losses in losses_on(server)] == [20, 40]


def test_a_server_that_gives_no_points_back_gets_a_second_experiment(server):
    write(LOG, log.megatron(Job(40, last=20)))
    cli("backfill", "jobs", "--mode", "online")
    server.faults = [Fault("/house/metrics/scalar", 404)]
    write(LOG, log.megatron(Job(40)))
    assert "was sent as" in cli("backfill", "jobs", "--mode", "online", "--log-dir", "other").stderr
    assert [len(losses) for losses in losses_on(server)] == [20, 40]


def test_an_older_copy_on_another_machine_leaves_the_experiment_as_it_is(server):
    write(LOG, log.megatron(Job(40)))
    cli("backfill", "jobs", "--mode", "online")
    before = server.experiment.points, server.experiment.config
    write(LOG, log.megatron(Job(40, last=20)))
    assert "more of it" in cli("backfill", "jobs", "--mode", "online", "--log-dir", "other").stderr
    assert (server.experiment.state, server.experiment.points, server.experiment.config) == ("FINISHED", *before)


def test_a_new_key_goes_into_the_same_experiment(server):
    lines = [f"{line}\nmy accuracy=0.{step}" for step, line in enumerate(log.megatron_steps(Job()), 1)]
    write(LOG, lines)
    cli("backfill", "jobs", "--mode", "online")
    before = server.experiment.points
    result = cli_json("backfill", "jobs", "--mode", "online", "--pattern", r"my accuracy=(?P<accuracy>[\d.]+)")
    assert result["runs"][0]["status"] == "extended"
    added = set(server.experiment.points) - set(before)
    assert len(added) == 12 == len(server.experiment.points) - len(before)


def test_corrected_steps_replace_the_stored_ones_and_supersede_the_experiment(server):
    losses, _ = sweep()
    write(LOG, rows(losses))
    cli("backfill", "jobs", "--mode", "online")
    write(LOG, [f"step:{10 * step} - train/loss:{loss}" for step, loss in enumerate(losses, 1)])
    assert "differ from the stored ones" in cli("backfill", "jobs", "--mode", "online").stderr
    assert stored_run().values["train/loss"] == {10 * step: loss for step, loss in enumerate(losses, 1)}
    old, new = server.experiments.values()
    assert new.config["run/supersedes"] == old.created["cuid"]


def test_backfill_and_list_beside_a_follower_leave_a_running_job_running(server):
    following = Following()
    following.add(log.megatron(Job(40, last=20)))
    (outcome,) = cli_json("backfill", "jobs", "--mode", "online")["runs"]
    assert (outcome["state"], stored_run().state, server.experiment.state) == ("running", None, "RUNNING")
    assert [cli_json("list", path)["runs"][0]["state"] for path in ("jobs", "swanlog")] == ["running"] * 2
    following.close()
    assert [cli_json("list", path)["runs"][0]["state"] for path in ("jobs", "swanlog")] == ["aborted"] * 2


def test_an_experiment_whose_logs_are_gone_can_be_ended(server):
    write(LOG, log.megatron(Job(40, last=20)))
    follow_once()
    before = stored_run()
    plan = make_plan(mode="offline")
    cli("upload", Store(plan).abort(before.id))
    assert (stored_run().state, stored_run().values, server.experiment.state) == ("aborted", before.values, "ABORTED")


def spans():
    return sorted((min(run.values["train/loss"]), max(run.values["train/loss"])) for run in stored_runs())


def backfill_each(*logs):
    for lines in logs:
        write(LOG, lines)
        cli("backfill", "jobs")


def test_a_rerun_that_wrote_over_its_log_is_another_run_whatever_sizes_are_given():
    for ms, devices in ((8000, 8), (4000, 16)):
        write(LOG, console(Job(30, ms=ms)))
        cli("backfill", "jobs", "--devices", devices)
    assert spans() == [(1, 30), (1, 30)]
    assert [len(cli_json("list", path)["runs"]) for path in ("swanlog", ".")] == [2, 2]


@pytest.mark.parametrize("lines", [log.megatron, log.paddlenlp])
def test_a_branch_that_wrote_over_a_finished_runs_log_replaces_none_of_its_steps(lines):
    backfill_each(lines(Job(30)), lines(Job(30).resumed(10, last=15)))
    assert spans() == [(1, 30), (11, 15)]


def test_the_first_row_of_a_job_that_logs_less_often_is_no_rollback():
    backfill_each(rows(losses_of(Job(30))), ["step:10 - train/loss:7.7"])
    assert spans() == [(1, 30), (10, 10)]


def test_a_resume_goes_on_from_the_latest_run_of_its_log():
    again = Job(60, last=30, seed=3, start=log.START + timedelta(hours=1))
    backfill_each(*map(log.megatron, (Job(60, last=25), again, again.resumed(30, last=40))))
    assert spans() == [(1, 25), (1, 40)]


def test_logs_in_an_archive_do_not_count_as_moved():
    first, _ = sweep()
    write(Path("jobs/a/train.log"), rows(first[:2]))
    write(Path("jobs/b/train.log"), rows(first))
    cli("backfill", shutil.make_archive("jobs", "tar", "jobs"))
    assert spans() == [(1, 2), (1, 40)]


def test_steps_that_only_the_experiment_holds_are_in_a_report_of_both():
    job = Job(40)
    backfill_each(log.megatron(replace(job, last=25)))
    write(LOG, list(log.megatron_steps(job))[20:])
    (run,) = swanlab_ext.read_runs(".")
    assert run.get("train/loss").values.tolist() == losses_of(job)
    assert len(run.get(TOKENS)) == 40


def test_kept_steps_that_were_read_with_other_sizes_are_named():
    steps = list(log.megatron_steps(Job(40)))
    write(LOG, steps[:20])
    cli("backfill", "jobs", "--devices", 8)
    write(LOG, steps[20:])
    assert "before step 21 was computed with run/devices 8" in cli("backfill", "jobs", "--devices", 16).stderr


@pytest.mark.parametrize("paths", [("jobs/a", "jobs/b", "jobs"), ("jobs", "jobs/b", "jobs/a")])
def test_each_machine_finds_the_experiments_of_a_sweep_whichever_jobs_it_has(server, paths):
    for name, losses in zip("ab", sweep(), strict=True):
        write(Path("jobs", name, "train.log"), rows(losses))
    for machine, path in enumerate(paths):
        cli("backfill", path, "--mode", "online", "--log-dir", f"machine-{machine}")
    assert losses_on(server) == list(sweep())


def test_another_machine_finds_the_experiment_that_superseded_the_first(server):
    job = Job(40, last=25)
    write(LOG, log.megatron(job))
    cli("backfill", "jobs", "--mode", "online")
    write(LOG, log.megatron(job), log.megatron(job.resumed(20)))
    for log_dir in ("swanlog", "other"):
        cli("backfill", "jobs", "--mode", "online", "--log-dir", log_dir)
    assert [len(losses) for losses in losses_on(server)] == [25, 40]


def test_true_dates_in_place_of_guessed_ones_need_no_new_experiment(server):
    write(Path("job/trainer_state.json"), log.trainer_state(Job()))
    cli("backfill", "job", "--mode", "online")
    assert stored_run().start.started_at.ToDatetime().date() != log.START.date()
    write(Path("job/train.log"), log.trainer_console(Job()))
    cli("backfill", "job", "--mode", "online", "--tz", "UTC")
    assert stored_run().start.started_at.ToDatetime().date() == log.START.date()
    assert losses_on(server) == [losses_of(Job())]
