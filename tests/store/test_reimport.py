import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.commands import COMMAND, FIXTURES, ROOT, cli, cli_json, run, wait_for
from support.stored import stored_run, stored_runs
from synthetic import Job, write

JOB = Job(40)
LOG = Path("job/train.log")
INDEX = Path("swanlog/.swanlab-ext/index-1.sqlite")


def backfill(*arguments):
    return [run["status"] for run in cli_json("backfill", "--mode", "local", *(arguments or ["job"]))["runs"]]


def files():
    return {file: file.stat().st_mtime_ns for file in Path("swanlog").rglob("*") if file.is_file()}


def listed():
    with closing(sqlite3.connect("swanlog/runs.swanlab")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        return sorted(name for (name,) in database.execute("SELECT run_id FROM experiment"))


def test_the_same_logs_write_nothing():
    write(LOG, log.megatron(JOB))
    assert backfill() == ["imported"]
    before = files()
    assert "up to date" in cli("backfill", "job", "--mode", "local").stdout
    assert files() == before


@pytest.mark.parametrize("case", ["layout-mindspeed-llm", "layout-llamafactory", "verl-file", "resume-verl"])
def test_moved_and_copied_logs_are_the_same_experiment(case):
    assert backfill(FIXTURES / case) == ["imported"]
    shutil.copytree(FIXTURES / case, "elsewhere/renamed", copy_function=shutil.copy)
    assert backfill("elsewhere") == ["up to date"]
    assert stored_run().name == case


@pytest.mark.parametrize("lines", [log.megatron, log.verl_file, log.mindformers, log.llamafactory, log.paddlenlp])
def test_a_log_that_grew_extends_its_experiment(lines):
    whole = write(LOG, lines(JOB)).read_bytes()
    LOG.write_bytes(whole[: len(whole) // 2])
    os.utime(LOG, (1.7e9, 1.7e9))
    backfill()
    before = stored_run()
    LOG.write_bytes(whole)
    assert backfill() == ["extended"]
    after, key = stored_run(), "train/learning_rate"
    assert (after.id, after.folder, len(after.values[key])) == (before.id, before.folder, 40)
    assert after.times[key][2] == before.times[key][2]
    assert listed() == [after.folder.name]


def test_a_rollback_or_other_flags_replace_it_in_place():
    write(LOG, log.megatron(replace(JOB, last=30)))
    backfill()
    first = stored_run()
    write(LOG, log.megatron(JOB.resumed(20, last=25)), mode="a")
    assert backfill() == ["replaced"]
    assert (stored_run().id, max(stored_run().values["train/loss"])) == (first.id, 25)
    assert backfill("job", "--devices", "8") == ["replaced"]
    key = "perf/tokens_per_s_per_device"
    assert stored_run().values[key][2] == 2 * first.values[key][2]
    assert listed() == [first.folder.name]


def test_an_experiment_stays_with_its_own_log_when_a_copy_is_as_far_along():
    write(Path("jobs/sft/train.log"), log.megatron(Job(40, last=20)))
    cli("backfill", "jobs")
    for folder in ("backup", "sft"):
        write(Path("jobs", folder, "train.log"), log.megatron(Job(40, last=30)))
    cli("backfill", "jobs")
    assert stored_run().config["run/source"] == str(Path("jobs/sft/train.log").absolute())


def test_an_older_copy_never_replaces_the_longer_log():
    write(Path("jobs/a/train.log"), log.megatron(JOB))
    write(Path("jobs/b/train.log"), log.megatron(replace(JOB, last=10)))
    assert backfill("jobs") == ["imported"]
    assert len(stored_run().values["train/loss"]) == 40


def test_two_runs_with_one_first_row_stay_two_as_they_grow():
    def state(name, losses):
        history = [{"step": step, "loss": loss} for step, loss in enumerate(losses, 1)]
        write(Path("jobs", name, "trainer_state.json"), [json.dumps({"log_history": history})])

    state("a", [3.0, 2.0])
    state("b", [3.0, 2.5])
    assert backfill("jobs") == ["imported", "imported"]
    state("b", [3.0, 2.5, 2.4])
    assert backfill("jobs") == ["up to date", "extended"]
    assert {run.name: len(run.values["train/loss"]) for run in stored_runs()} == {"a": 2, "b": 3}


def test_a_damaged_or_unlisted_run_is_written_again():
    write(LOG, log.megatron(JOB))
    cli("backfill", "job", "--mode", "offline")
    assert backfill() == ["updated"]
    os.truncate(next(Path("swanlog").glob("*/run-*.swanlab")), 100)
    assert backfill() == ["updated"]
    Path("swanlog/runs.swanlab").unlink()
    assert backfill() == ["updated"]
    assert (stored_run().state, len(listed())) == ("finished", 1)


def test_state_of_a_newer_format_is_refused():
    write(LOG, log.megatron(JOB))
    backfill()
    (stored_run().folder / "swanlab-ext.json").write_text('{"version": 99}')
    assert "newer swanlab-ext" in cli("backfill", "job", status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("moment", ["unfinished", "logs"])
@pytest.mark.slow
def test_an_interrupted_import_leaves_no_half_run(number, moment):
    write(LOG, log.megatron(Job(30_000, last=10)))
    backfill()
    write(LOG, log.megatron(Job(30_000)))
    with subprocess.Popen([*COMMAND, "backfill", "job", "--mode", "local"], stderr=subprocess.PIPE) as process:
        wait_for(lambda: list(Path("swanlog/.swanlab-ext/staging").glob(f"*/{moment}")))
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert len(stored_run().values["train/loss"]) in (10, 30_000)
    assert len(listed()) == 1
    backfill()
    assert stored_run().state == "finished"
    assert not list(Path("swanlog/.swanlab-ext/staging").iterdir())


@pytest.mark.slow
def test_a_full_disk_keeps_the_earlier_run():
    write(LOG, log.megatron(Job(3000, last=10)))
    backfill()
    write(LOG, log.megatron(Job(3000)))
    done = run(
        *COMMAND,
        "backfill",
        "job",
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2),
    )
    assert "Cannot write to" in done.stderr and "Traceback" not in done.stderr
    assert len(stored_run().values["train/loss"]) == 10
    assert backfill() == ["extended"]


@pytest.mark.slow
def test_imports_at_once_and_in_parallel_do_no_harm():
    for seed in range(12):
        write(Path("flat", f"job{seed}.log"), log.megatron(Job(300, seed=seed)))
    command = [*COMMAND, "backfill", "flat", "--mode", "local", "--jobs", "2"]
    processes = [subprocess.Popen(command) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    runs = stored_runs()
    assert {run.name for run in runs} == {f"job{seed}" for seed in range(12)}
    assert listed() == sorted(run.folder.name for run in runs)


@pytest.mark.slow
def test_thinning_keeps_ends_extremes_and_nonfinite_steps():
    lines = list(log.megatron(Job(5000, spike_at=3333)))
    lines[1000] = lines[1000].replace("grad norm: ", "grad norm: nan | unused: ")
    write(LOG, lines)
    exact = cli_json("backfill", "job", "--dry-run")["runs"][0]["tokens_per_s_per_device"]
    backfill("job", "--max-points", "100")
    thinned = stored_run()
    (marked,) = thinned.values["health/nonfinite"]
    assert len(thinned.values["train/loss"]) <= 100
    assert {1, 3333, 5000, marked} <= set(thinned.values["train/loss"])
    assert thinned.config["summary/tokens_per_s_per_device"] == round(exact)


@pytest.mark.slow
def test_more_points_than_swanlab_advises_are_kept_with_a_warning():
    write(LOG, (f"step:{step} - train/loss:1.5" for step in range(50_001)))
    assert "--max-points" in cli("backfill", "job").stderr
    assert len(stored_run().values["train/loss"]) == 50_001


def listed_runs(*flags):
    return cli_json("list", "swanlog", *flags)


def test_the_index_gives_the_list_that_the_run_folders_give(monkeypatch):
    cli("backfill", FIXTURES, "--max-points", 8, "--mode", "offline", status=None)
    cli("backfill", ROOT / "examples" / "logs", "--mode", "local", status=None)
    with monkeypatch.context() as patch:
        patch.setattr("swanlab_ext.loading.RunFileReader", lambda *_, **__: pytest.fail("a folder was read"))
        from_index = [listed_runs("--sort", order) for order in ("date", "eval")]
    assert len(from_index[0]["runs"]) == len(stored_runs()) > 10
    INDEX.unlink()
    from_folders = [listed_runs("--sort", order) for order in ("date", "eval")]
    # A run file keeps times to the microsecond.
    rounded = [
        json.loads(json.dumps(lists), parse_float=lambda text: round(float(text), 4))
        for lists in (from_index, from_folders)
    ]
    assert rounded[0] == rounded[1]


def test_list_reads_the_folders_that_the_index_lacks_and_forgets_those_that_are_gone():
    for seed, name in enumerate(("kept", "removed", "cut")):
        write(Path("jobs", name, "train.log"), log.megatron(Job(seed=seed)))
    backfill("jobs")
    write(Path("other/carried/train.log"), log.megatron(Job(seed=9)))
    backfill("other", "--log-dir", "elsewhere")
    folders = {run.name: run.folder for run in [*stored_runs(), *stored_runs("elsewhere")]}
    shutil.copytree(folders["carried"], Path("swanlog", folders["carried"].name))
    shutil.rmtree(folders["removed"])
    run_file = next(folders["cut"].glob("*.swanlab"))
    os.truncate(run_file, run_file.stat().st_size - 10)
    states = {run["name"]: run["state"] for run in listed_runs()["runs"]}
    assert states == {"kept": "finished", "carried": "finished", "cut": "aborted"}


def damage_rows(index):
    with closing(sqlite3.connect(index)) as database, database:
        database.execute("UPDATE runs SET keys = '{\"id\": 1}', summary = '[cut'")
        database.execute("UPDATE inputs SET results = '{}'")


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(b"no database" * 500), damage_rows])
def test_a_lost_or_damaged_index_is_made_again_from_the_run_folders(damage):
    write(LOG, log.megatron(replace(JOB, last=20)))
    backfill()
    damage(INDEX)
    assert [run["last_step"] for run in listed_runs()["runs"]] == [20]
    assert backfill() == ["up to date"]
    write(LOG, list(log.megatron_steps(JOB))[20:])
    write(Path("elsewhere/qwen/job/train.log"), log.megatron(Job(seed=1)))
    assert sorted(backfill("job", "elsewhere/qwen/job", "--name", "job")) == ["extended", "imported"]
    assert {run.name: len(run.values["train/loss"]) for run in stored_runs()} == {"job": 40, "job-2": 12}


def test_an_evaluation_that_gets_its_sets_name_no_longer_stands_under_the_old_key():
    lines = list(log.megatron_steps(JOB, eval_every=10))
    write(LOG, lines)
    backfill()
    before = stored_run().values["eval/loss"]
    write(LOG, (line.replace("validation loss", "validation-code loss") for line in lines))
    assert backfill() == ["replaced"]
    assert (stored_run().values["eval/code_loss"], "eval/loss" in stored_run().values) == (before, False)
