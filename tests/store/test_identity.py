"""An experiment keeps its id, its name and its points, whatever happens to its logs."""

import errno
import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli, cli_json
from support.stored import stored_run, stored_runs
from synthetic import Job, write

import swanlab_ext
from swanlab_ext import limits
from swanlab_ext.formats.common.logged_launch import LoggedLaunch

JOB = Job(200)
LOG = Path("job/train.log")
TOKENS = "perf/tokens_per_s_per_device"


def backfill(*arguments):
    return {run["name"]: run["status"] for run in cli_json("backfill", *(arguments or ["job"]))["runs"]}


def losses(*jobs):
    return {step.number: step.loss for job in jobs for step in job.steps()}


@pytest.mark.parametrize("original", ["a", "z"])
@pytest.mark.parametrize("checkpoint", [5, 8])
def test_two_copies_that_resume_from_one_checkpoint_are_two_runs(server, original, checkpoint):
    cut = replace(JOB, last=8)
    write(Path("jobs", original, "train.log"), log.megatron(cut))
    backfill("jobs", "--mode", "online")
    shutil.copytree(f"jobs/{original}", "jobs/copy")
    resumed = {name: replace(JOB.resumed(checkpoint), seed=seed) for seed, name in enumerate((original, "copy"), 7)}
    for name, job in resumed.items():
        write(Path("jobs", name, "train.log"), log.megatron(job), mode="a")
    backfill("jobs", "--mode", "online")
    on_server = set(server.experiments)
    Path("swanlog/.swanlab-ext/index-1.sqlite").unlink()
    assert backfill("jobs", "--mode", "online") == {original: "up to date", "copy": "up to date"}
    assert {run.name: run.values["train/loss"] for run in stored_runs()} == {
        name: losses(cut, job) for name, job in resumed.items()
    }
    assert set(server.experiments) == on_server


@pytest.mark.parametrize("lines", [log.megatron, log.verl, log.mindformers])
def test_rotation_loses_no_stored_point(server, lines):
    whole = list(lines(JOB))
    size = len(whole) // 6 // 2 * 2  # a step of MindSpore Transformers is two lines
    parts = [whole[start : start + size] for start in range(0, len(whole), size)]
    for newest in range(1, len(parts)):
        write(Path("job/train.log.1"), parts[newest - 1])
        write(LOG, parts[newest])
        assert backfill("job", "--mode", "online")["job"] in ("imported", "extended", "updated")
    write(Path("whole/train.log"), whole)
    backfill("whole", "--log-dir", "other")
    stored, expected = stored_run(), stored_run("other")
    assert (stored.id, stored.state, stored.values) == (expected.id, "finished", expected.values)
    assert stored.config["summary/tokens_per_s_per_device"] == expected.config["summary/tokens_per_s_per_device"]
    assert (stored.config["run/framework"], stored.console[:9]) == (
        expected.config["run/framework"],
        expected.console[:9],
    )
    assert len(server.experiment.points) == sum(map(len, stored.values.values()))


def test_rotation_beyond_all_that_was_imported_leaves_a_gap_in_one_experiment():
    write(LOG, log.megatron(replace(JOB, last=50)))
    backfill()
    write(LOG, list(log.megatron_steps(JOB))[100:])
    assert backfill() == {"job": "extended"}
    assert list(stored_run().values[TOKENS]) == [*range(1, 51), *range(101, 201)]


def test_moved_logs_that_have_lost_their_beginning_are_known_by_their_history():
    write(LOG, log.megatron(replace(JOB, last=120)))
    backfill()
    shutil.rmtree("job")
    write(Path("moved/train.log"), list(log.megatron_steps(JOB))[100:])
    assert backfill("moved") == {"job": "extended"}
    assert stored_run().values["train/loss"] == losses(JOB)


def test_a_launch_that_writes_over_the_log_continues_the_experiment():
    cut, resumed = replace(JOB, last=80), JOB.resumed(60, last=70)
    write(LOG, log.megatron(cut))
    backfill()
    write(LOG, log.megatron(resumed))
    assert backfill() == {"job": "replaced"}
    stored = stored_run()
    assert (stored.values["train/loss"], stored.values["events/restart"]) == (
        losses(replace(JOB, last=60), resumed),
        {61: 1},
    )


@pytest.mark.parametrize("again", [{"seed": 1}, {"start": JOB.start + timedelta(days=1)}], ids=["new seed", "rerun"])
def test_a_fresh_start_that_writes_over_the_log_is_another_experiment(again):
    write(LOG, log.megatron(JOB))
    backfill()
    write(LOG, log.megatron(replace(JOB, last=50, **again)))
    assert backfill() == {"job-2": "imported"}
    assert sorted(len(run.values["train/loss"]) for run in stored_runs()) == [50, 200]


@pytest.mark.parametrize("backup", ["job", "backup"])
def test_a_shorter_backup_never_shrinks_the_experiment(backup):
    write(LOG, log.megatron(JOB))
    backfill()
    shutil.rmtree("job")
    write(Path(backup, "train.log"), log.megatron(replace(JOB, last=50)))
    assert "goes to step 200 and is kept" in cli("backfill", backup, "--mode", "local").stderr
    assert (stored_run().values["train/loss"], stored_run().state) == (losses(JOB), "finished")


@pytest.mark.parametrize("stages", [1, 2])
def test_the_last_ranks_log_may_arrive_later(stages):
    job = Job(devices=2, batch=4)
    write(Path("job/msrun_log/worker_0.log"), log.mindformers(replace(job, seed=1), 0, stages))
    backfill()
    first = stored_run().id
    write(Path("job/msrun_log/worker_1.log"), log.mindformers(job, 1, stages))
    backfill()
    assert (stored_run().id, stored_run().values["train/loss"]) == (first, losses(job))


def test_an_earlier_launchs_log_may_arrive_later():
    write(Path("job/second.log"), log.megatron(JOB.resumed(60)))
    backfill()
    write(Path("job/first.log"), log.megatron(replace(JOB, last=80)))
    backfill()
    assert len(stored_run().values["train/loss"]) == 200


@pytest.mark.parametrize("lines", [log.verl, log.paddlenlp, log.mindspeed_rl, log.mindformers, log.megatron])
@pytest.mark.slow
def test_a_half_written_first_line_changes_no_id(lines):
    whole = write(LOG, lines(Job())).read_bytes()
    backfill("job", "--log-dir", "other")
    start = min(place for mark in (b"step:1 ", b"loss: ", b"iteration: 1") if (place := whole.find(mark)) > 0)
    for length in range(start + 5, whole.index(b"\n", start), 23):
        LOG.write_bytes(whole[:length])
        assert cli("backfill", "job", status=None).exit_code in (0, 1)
    LOG.write_bytes(whole)
    backfill()
    assert stored_run().id == stored_run("other").id


def test_reading_one_more_cell_makes_no_second_experiment(monkeypatch):
    write(LOG, log.megatron(replace(JOB, last=50)))
    backfill()
    first, identify = stored_run().id, LoggedLaunch.identify_by
    monkeypatch.setattr(LoggedLaunch, "identify_by", lambda own, s, t, cells: identify(own, s, t, [*cells, ("x", 1)]))
    write(LOG, log.megatron(JOB))
    assert (backfill(), stored_run().id) == ({"job": "extended"}, first)


@pytest.mark.parametrize("name", ["other.log", "exp-config.yaml"])
def test_a_read_error_fails_the_import_and_is_not_remembered(monkeypatch, name):
    write(LOG, log.megatron(JOB))
    write(Path("job/other.log"), log.megatron(Job(seed=1)))
    write(Path("job/exp-config.yaml"), ["note: kept"])
    opened = Path.open

    def failing(path, *arguments, **options):
        if path.name == name:
            raise OSError(errno.EIO, "Input/output error")
        return opened(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", failing)
        assert "Input/output error" in cli("backfill", "job", status=1).stderr
    backfill()
    assert [run.config["note"] for run in stored_runs()] == ["kept", "kept"]


def test_a_log_past_the_limit_or_without_a_readable_step_is_a_failure(monkeypatch):
    monkeypatch.setattr(limits, "DETECTION_CHARS", 10_000)
    write(Path("jobs/good/train.log"), log.megatron(JOB))
    write(Path("jobs/bad/train.log"), ["noise " * 20] * 3000, log.megatron(Job()))
    assert "and --format" in cli("backfill", "jobs", status=1).stderr
    assert backfill("jobs/bad/train.log", "--format", "megatron") == {"bad": "imported"}
    write(Path("jobs/bad/train.log"), (line.replace("E+00", "#") for line in log.megatron(Job())))
    assert "no readable training step" in cli("backfill", "jobs", status=1).stderr


def test_a_run_that_a_kill_left_aside_is_put_back():
    write(LOG, log.megatron(JOB))
    backfill()
    folder = stored_run().folder
    folder.rename(Path("swanlog/.swanlab-ext/replaced", folder.name))
    write(LOG, list(log.megatron_steps(JOB))[100:])
    backfill()
    assert (stored_run().folder, len(stored_run().values["train/loss"])) == (folder, 200)


def test_a_stored_run_is_not_read_back_for_losses_that_meet_by_chance(monkeypatch):
    monkeypatch.setattr("swanlab_ext.store.store.read_run_file", lambda *_, **__: pytest.fail("it was read"))
    for name, losses in (("a", [3.0, 2.5, 2.0, 1.5, 1.0]), ("b", [3.1, 2.6, 2.0, 1.5, 1.0])):
        write(Path("jobs", name, "train.log"), (f"step:{n} - train/loss:{loss}" for n, loss in enumerate(losses, 1)))
    assert [run["status"] for run in cli_json("backfill", "jobs")["runs"]] == ["imported"] * 2


def stored_steps():
    return sorted(list(run.values["train/loss"]) for run in stored_runs())


def launches(*spans):
    """Launches of `JOB`, each from a checkpoint to a last step, and each after the one before."""
    job = replace(JOB, last=spans[0][1])
    jobs = [job]
    for checkpoint, last in spans[1:]:
        jobs.append(replace(jobs[-1].resumed(checkpoint, last=last), seed=len(jobs)))
    return jobs


def test_a_resume_that_writes_over_the_second_log_keeps_the_steps_below_its_checkpoint():
    first, second, third = launches((0, 50), (50, 100), (90, 125))
    write(LOG, log.megatron(first))
    write(Path("job/resume.log"), log.megatron(second))
    backfill()
    write(Path("job/resume.log"), log.megatron(third))
    assert backfill() == {"job": "replaced"}
    stored = stored_run()
    assert stored.values["train/loss"] == losses(first, replace(second, last=90), third)
    assert (stored.values["events/restart"], stored.config["run/abandoned_steps"]) == ({51: 1, 91: 1}, 10)
    (reported,) = swanlab_ext.read_runs(["job", "swanlog"])
    assert reported.get("train/loss").values.tolist() == list(stored.values["train/loss"].values())


@pytest.mark.parametrize("lines", [log.megatron, log.mindformers])
@pytest.mark.parametrize("lost", [[1], [0, 1], [0, 1, 2], [2]], ids=str)
def test_later_launches_are_stored_whichever_logs_were_deleted(lines, lost):
    jobs = launches((0, 50), (45, 100), (95, 150), (145, 200))
    for place, job in enumerate(jobs[:3]):
        write(Path(f"job/slurm-{place}.out"), lines(job))
    backfill()
    for place in lost:
        Path(f"job/slurm-{place}.out").unlink()
    write(Path("job/slurm-3.out"), lines(jobs[3]))
    assert list(backfill().values()) == ["replaced"]
    assert (stored_steps(), stored_run().state) == ([list(range(1, 201))], "finished")
    assert stored_run().values["events/restart"] == {46: 1, 96: 1, 146: 1}


@pytest.mark.parametrize("checkpoint", [25, 150, 170])
def test_a_job_with_another_folder_for_checkpoints_takes_no_experiment_with_its_log(checkpoint):
    first, other = launches((0, 150), (checkpoint, checkpoint + 10))
    for job, folder in ((first, "/ckpt/a"), (other, "/ckpt/other")):
        write(LOG, log.megatron_header(job, save=folder, load=folder), log.megatron_steps(job))
        backfill()
    assert stored_steps() == [list(range(1, 151)), list(range(checkpoint + 1, checkpoint + 11))]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_of_two_records_of_one_run_the_one_with_more_points_is_kept(order):
    write(Path("a/trainer_log.jsonl"), log.llamafactory(Job()))
    write(Path("b/trainer_state.json"), log.trainer_state(Job()))
    richer = max((swanlab_ext.read_runs(name)[0] for name in "ab"), key=lambda run: run.point_count)
    for name in order:
        backfill(name)
    with pytest.warns(UserWarning, match="is a copy of"):
        (reported,) = swanlab_ext.read_runs(list(order))
    assert stored_run().values.keys() == reported.series.keys() == richer.series.keys()
    for log_dir in ("swanlog", "other", "other"):
        (outcome,) = cli_json("backfill", *order, "--log-dir", log_dir)["runs"]
        assert outcome["files"] == [str(file) for file in reported.files]
