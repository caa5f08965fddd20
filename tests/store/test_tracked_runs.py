"""Run folders that a callback wrote: they are one run with their logs, and can be shown in the dashboard.

The real SDK writes them here, with the config entries that our callbacks add.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import swanlab
import synthetic as log
from support.browser import api, dashboard, open_page, wait_until_drawn
from support.commands import cli, cli_json, wait_for
from support.following import Following
from support.stored import stored_run, stored_runs
from synthetic import Job, write

import swanlab_ext
from swanlab_ext.following.progress import progress_of_callback
from swanlab_ext.store.live.writer_process import process_config
from swanlab_ext.store.liveness import PROGRESS_FILE, ProgressFile
from swanlab_ext.store.runfile.framing import RunFileWriter, read_records
from swanlab_ext.store.runfile.reader import RunFileReader

JOB = Job(30)
QUIET = {"monitor": False, "hardware": False, "requirements": False, "git": False}


def track(job=JOB, name="tracked", more=lambda live, step: None, **config):
    config = {"run/framework": "transformers", "run/output_dir": os.path.abspath("out"), **process_config(), **config}
    with swanlab.init(
        mode="offline", project="p", name=name, config=config, settings=swanlab.Settings(probe=QUIET)
    ) as live:
        for step in job.steps():
            live.log({"train/loss": step.loss + 0.00003, "train/learning_rate": step.lr}, step=step.number)
            more(live, step.number)


def cut_run_file(records):
    """Leave the run's file as it was before it had ended."""
    (file,) = Path("swanlog").glob("*/run-*.swanlab")
    whole = list(read_records(file))
    with file.open("wb") as stream:
        writer = RunFileWriter(stream)
        for record in whole[:records]:
            writer.write(record)
    return file


def files_in(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_a_training_and_its_log_are_one_run():
    track()
    write(Path("out/trainer_state.json"), log.trainer_state(JOB))
    write(Path("other/trainer_state.json"), log.trainer_state(Job(30, seed=1)))
    assert sorted(run["name"] for run in cli_json("list", ".")["runs"]) == ["other", "tracked"]
    for _ in range(2):
        outcomes = {run["name"]: run["status"] for run in cli_json("backfill", "out", "other")["runs"]}
        assert outcomes["tracked"] == "tracked"
    assert sorted(run.name for run in stored_runs()) == ["other", "tracked"]


def test_a_killed_training_gets_its_cause_from_its_log():
    track(Job(30, last=20), **{"run/pid": 2**22 + 1})
    cut_run_file(-1)
    lines = [f"step:{step.number} - train/loss:{step.loss}" for step in Job(30, last=20).steps()]
    write(Path("out/train.log"), lines, log.traceback("RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB"))
    (run,) = swanlab_ext.read_runs(".")
    assert (run.name, run.state, run.failure.kind) == ("tracked", "crashed", "device_memory")


def test_of_two_trainings_with_the_same_losses_a_log_is_of_the_one_in_whose_folder_it_lies():
    for name in ("one", "two"):
        track(name=name, **{"run/output_dir": os.path.abspath(name)})
        write(Path(name, "trainer_state.json"), log.trainer_state(JOB))
    for name in ("one", "two"):
        assert [(run["name"], run["status"]) for run in cli_json("backfill", name)["runs"]] == [(name, "tracked")]


def test_a_follower_waits_for_the_first_rows_of_a_callback_that_has_just_begun():
    track()
    file = next(Path("swanlog").glob("*/run-*.swanlab"))
    whole = file.read_bytes()
    cut_run_file(1)
    following = Following(path="out")
    lines = [f"step:{step.number} - train/loss:{step.loss}" for step in JOB.steps()]
    following.add(lines[:1], Path("out/train.log"))
    assert (following.states, len(list(Path("swanlog").glob("run-*")))) == (["running"], 1)
    file.write_bytes(whole)
    for part in (lines[1:2], lines[2:5], lines[5:]):
        following.add(part, Path("out/train.log"))
    following.poll(is_over=True)
    assert (len(following.states), stored_run().name) == (1, "tracked")
    assert sum("A callback has stored" in warning for warning in following.warnings) == 1


def test_a_callbacks_run_does_not_stall_while_steps_come_between_its_rows():
    track()
    folder = cut_run_file(-1).parent
    following = Following(path="swanlog", stall_after=60)
    for _ in range(3):
        earlier = progress_of_callback(folder)
        ProgressFile(folder).note_step()
        wait_for(lambda earlier=earlier: progress_of_callback(folder).count > earlier.count)
        following.poll(0)
        following.poll(50)
    assert (following.states, following.alerts) == (["running"], [])
    following.poll(10)
    assert following.kinds == ["stall"]


def test_a_progress_file_that_cannot_be_written_holds_up_no_step():
    os.mkfifo(PROGRESS_FILE)  # opening it waits for a reader, as a hung mount waits for its server
    progress = ProgressFile(Path.cwd())
    for _ in range(3):
        progress.note_step()
    assert float(Path(PROGRESS_FILE).read_text().split()[0]) > 0


def test_a_run_folder_is_running_while_its_process_lives():
    track()
    file = cut_run_file(-1)
    assert swanlab_ext.read_runs("swanlog")[0].state == "running"
    config = file.parent / "files" / "config.yaml"
    config.write_text(config.read_text().replace(f"value: {os.getpid()}\n", f"value: {2**22 + 1}\n"))
    assert swanlab_ext.read_runs("swanlog")[0].state == "aborted"


def test_a_run_file_is_read_on_as_it_grows():
    track()
    file = next(Path("swanlog").glob("*/run-*.swanlab"))
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    reader = RunFileReader(file)
    early = reader.read()
    assert 0 < early.last_step < 30 and not reader.has_ended
    file.write_bytes(whole)
    assert reader.read().get("train/loss").values.tolist() == list(stored_run().values["train/loss"].values())
    assert reader.has_ended and early.last_step < 30


def with_media(live, step):
    if step % 10 == 0:
        live.log({"said": [swanlab.Text(f"answer {step}", caption="first"), swanlab.Text("<b>bold</b>")]}, step=step)
        live.log({"seen": swanlab.Image(np.zeros((24, 36, 3), dtype=np.uint8), caption="black")}, step=step)
    live.log({"train/reward": 0.5, "train/entropy": 1 / step}, step=step)


def test_a_run_folder_gives_its_texts_and_the_common_keys_that_it_lacks():
    track(more=with_media)
    (run,) = swanlab_ext.read_runs("swanlog")
    assert run.texts == {"said": {step: [("first", f"answer {step}"), ("", "<b>bold</b>")] for step in (10, 20, 30)}}
    assert run.get("rl/entropy").values.tolist() == run.get("train/entropy").values.tolist() != []


@pytest.mark.slow
def test_offline_runs_are_shown_in_the_dashboard_and_stay_as_they_are():
    track(more=with_media, note="kept")
    write(Path("job/train.log"), log.megatron(Job()))
    cli("backfill", "job")
    before = {folder: files_in(folder) for folder in Path("swanlog").glob("run-*")}
    for status in ("imported", "up to date"):
        result = cli_json("backfill", "swanlog", "--mode", "local")
        assert [run["status"] for run in result["runs"]] == [status] * 2
        assert not [entry for entry in result["passed_over"] if "/run-" in entry["path"]]
    assert {folder: files_in(folder) for folder in Path("swanlog").glob("run-*")} == before
    cli("backfill", "job", "--mode", "local")
    with dashboard() as address, open_page() as page:
        listed = {entry["name"]: entry for entry in api(address, "project")["experiments"]}
        assert sorted(listed) == ["job", "tracked"]
        assert '"note": "kept"' in listed["tracked"]["config"]["run/all_settings"]["value"]
        page.set_viewport_size({"width": 1400, "height": 2000})
        page.goto(f"{address}/experiment/{listed['tracked']['id']}/chart")
        assert wait_until_drawn(page, "train/loss")
        page.get_by_text("answer 30").first.wait_for()
        assert page.get_by_text("<b>bold</b>").first.is_visible()
        page.wait_for_function("[...document.images].some(image => image.naturalWidth == 36)")


def test_a_damaged_run_folder_fails_and_keeps_no_other_out_of_the_dashboard():
    track(more=with_media)
    shutil.rmtree(stored_run().folder / "media" / "image")
    Path("swanlog/run-20260101_000000-bad").mkdir()
    Path("swanlog/run-20260101_000000-bad/run-bad.swanlab").write_bytes(b"nonsense")
    assert "SwanLab run already" in cli("backfill", "swanlog", status=1).stderr
    result = cli("backfill", "swanlog", "--mode", "local", "--log-dir", "shown", status=1)
    assert "imported" in result.stdout
    assert "not a SwanLab 0.8+ run file" in result.stderr and "3 texts or images are missing" in result.stderr


def test_follow_stores_no_second_experiment_of_a_tracked_training():
    track(**{"run/output_dir": os.path.abspath("jobs/job")})
    following = Following()
    for step in JOB.steps():
        following.add([f"step:{step.number} - train/loss:{step.loss}"])
    following.close()
    assert stored_run().name == "tracked"
    assert sum("A callback has stored" in warning for warning in following.warnings) == 1
