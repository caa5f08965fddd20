"""Alerts of jobs' logs: each once, when it happens, also across restarts, and none that is false."""

import json
import math
import os
import random
import re
import shutil
import sqlite3
import tarfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli, wait_for
from support.following import HOUR, LOG, MINUTE, Clock, Following, alerts_in, append, follow_command, last_stored_step
from support.stored import stored_run, stored_runs
from synthetic import Job

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.reading.job_reader import JobReader
from swanlab_ext.store.followed import seen_as_running

JOB = Job(200, spike_at=100)
HEADER, STEPS, END = (list(part(JOB)) for part in (log.megatron_header, log.megatron_steps, log.megatron_end))
OUT_OF_MEMORY = list(log.traceback("RuntimeError: NPU out of memory. HF_TOKEN=made-up-secret-value", "[rank3]: "))
VERDICT = ["srun: error: node1: task 0: Exited with exit code 1"]
STATE = Path("swanlog/.swanlab-ext/following/state.sqlite")


def running(steps=30, **flags):
    following = Following(**flags)
    following.poll()
    following.add(HEADER + STEPS[:steps])
    return following


def test_a_spike_and_the_finish_are_said_once_each():
    following = running(90)
    for line in STEPS[90:120]:
        following.add([line])
    assert following.kinds == ["loss_spike"]
    following.add(STEPS[120:] + END)
    following.settle()
    following.add(["a last word"])
    following.settle()
    assert following.told == [("loss_spike", 100), ("finished", 200)]
    assert [(alert.run, alert.severity) for alert in following.alerts] == [("job", "warning"), ("job", "info")]
    assert all(alert.message.count(str(alert.step)) == 1 for alert in following.alerts)


def test_a_finish_does_not_give_the_last_row_as_the_last_step():
    following = running(30)
    following.add(END)
    following.settle()
    assert [alert.message for alert in following.alerts] == ["It finished. The last step that it logged is 30."]


def test_a_loss_that_stays_nan_is_said_at_once_and_once():
    following = running(50)
    for line in STEPS[50:60]:
        following.clock.write([line.replace("lm loss: ", "lm loss: nan | unused: ")])
        following.poll(0.001)
        assert following.told == [("nonfinite", 51)]
    assert following.alerts[0].severity == "critical" and "51" in following.alerts[0].message


def test_what_was_there_at_the_first_start_raises_none():
    clock = Clock()
    clock.write(HEADER + STEPS[:150])
    clock.write(log.megatron(replace(JOB, seed=1)), Path("jobs/finished/train.log"))
    clock.write([*log.megatron(replace(JOB, seed=2, last=50)), *OUT_OF_MEMORY], Path("jobs/crashed/train.log"))
    clock.write(HEADER + OUT_OF_MEMORY, Path("jobs/never-started/train.log"))
    for _ in range(2):
        following = Following(clock=clock)
        following.settle()
        assert (sorted(following.states), following.alerts) == (["crashed", "crashed", "finished", "running"], [])
        following.kill()
    following = following.again()
    following.add(STEPS[150:] + END)
    following.settle()
    assert following.kinds == ["finished"]


@pytest.mark.parametrize(
    ("lines", "down_s", "told"),
    [
        (OUT_OF_MEMORY, HOUR, [("failure", 30)]),
        (STEPS[30:40], HOUR, [("stall", 40)]),
        (STEPS[30:40], 9 * HOUR, [("failure", 40)]),
        (STEPS[30:] + END, HOUR, [("loss_spike", 100), ("finished", 200)]),
    ],
)
@pytest.mark.parametrize("was_known", [True, False])
def test_what_happens_while_the_follower_is_down_is_told_once(lines, down_s, told, was_known):
    first = running() if was_known else Following()
    first.kill()
    first.clock.now += 10
    first.clock.write(lines if was_known else HEADER + STEPS[:30] + lines)
    first.clock.now += down_s
    cli("backfill", "jobs")
    for expected in (told, []):
        following = first.again()
        following.settle()
        assert following.told == expected
        following.kill()


def test_running_jobs_are_read_before_old_ones_and_go_on_being_followed(monkeypatch):
    monkeypatch.setattr("swanlab_ext.following.follower._BACKLOG_S", 0)  # one job a poll
    for number in range(4):
        append(log.megatron(Job(5, seed=number + 1)), path := Path(f"jobs/a{number}/train.log"))
        os.utime(path, (1e9, 1e9))
    append(HEADER + STEPS[:30])
    following = Following()
    following.poll()
    assert following.states == ["running"]
    following.add(OUT_OF_MEMORY + VERDICT)
    following.poll(20)
    assert following.told == [("failure", 30)] and len(following.states) == 3


def test_a_stall_says_whether_the_logs_grow_and_then_that_it_has_recovered():
    following = running()
    following.poll(5 * MINUTE)
    (status,) = following.follower.statuses
    assert (status.state, status.seconds_left) == ("stalled", None)
    following.add(STEPS[30:31])
    following.poll(4 * MINUTE)
    following.add(["a warning is no step"])
    following.poll(MINUTE)
    assert following.told == [("stall", 30), ("recovered", 31), ("stall", 31)]
    assert "stopped growing" in following.alerts[0].message and "still grow" in following.alerts[2].message


@pytest.mark.parametrize("reads_again", [False, True])
def test_a_follower_that_is_held_up_while_it_reads_invents_no_stall(monkeypatch, reads_again):
    following = running()
    read = JobReader.read

    def read_and_hang(reader, final):
        reading = read(reader, final)
        following.clock.now += 10 * MINUTE
        following.clock.write(STEPS[31:90])
        return read(reader, final) if reads_again else reading

    with monkeypatch.context() as patch:
        patch.setattr(JobReader, "read", read_and_hang)
        following.add(STEPS[30:31])
    following.poll()
    assert (following.told, following.states) == ([], ["running"])


def test_a_hang_before_the_first_step_is_a_stall():
    following = running(0, stall_after=60)
    following.poll(MINUTE)
    assert following.states == ["stalled"]
    following.add(STEPS[:3])
    assert (following.told, following.states) == ([("stall", None), ("recovered", 3)], ["running"])


def test_a_first_row_does_not_say_that_each_step_is_logged():
    following = running(0)
    following.add(STEPS[99:100])
    following.poll(20 * MINUTE)
    assert following.alerts == []
    following.poll(10 * MINUTE)
    assert following.told == [("stall", 100)]


def test_rows_without_any_time_are_awaited_for_as_long_as_the_last_one_took():
    following = Following()
    following.poll()
    for step in (500, 1000, 1500):
        following.add([f"step:{step} - train/loss:{2 + 9 / step}"])
        following.poll(20 * MINUTE)
    assert following.alerts == []
    following.poll(21 * MINUTE)
    assert following.told == [("stall", 1500)]


def bars(counts, total=2000, title="", first="\r"):
    """As tqdm draws them, with 4 s for a step."""
    return "".join(
        f"{first}{title}{100 * n // total:3d}%|## | {n}/{total} [{n // 15:02}:{n % 15 * 4:02}<10:00,  4.00s/it]"
        for n in counts
    )


def trainer_row(step):
    row = {"loss": 2 + 9 / step, "grad_norm": 1.0, "learning_rate": 5e-5 * (1 - step / 2000), "epoch": step / 2000}
    return f"{bars([step - 1, step])}\r{' ' * 50}\r{row}\n{bars([step])}"


@pytest.mark.parametrize("ending", [OUT_OF_MEMORY + VERDICT, ["{'train_runtime': 80.0, 'epoch': 0.5}"]])
def test_a_launch_that_appends_only_its_bar_to_an_ended_log_can_stall(ending):
    following = Following()
    following.poll()
    following.add([trainer_row(500) + trainer_row(1000), *ending])
    following.settle()
    following.add(["a last word"])
    following.poll(HOUR)
    assert following.kinds in (["failure"], ["finished"])
    following.add(bars(range(40)))
    following.poll(6 * MINUTE)
    assert following.told[1:] == [("stall", None)]


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_a_trainer_whose_rows_wait_in_a_buffer_stalls_only_when_its_bars_stand_still(rows):
    following = Following()
    following.poll()
    for step in range(500, 500 * rows + 1, 500):
        following.add(trainer_row(step))
    training = [bars(range(first, first + 30)) for first in range(1001, 1300, 30)]
    evaluation = [bars([count], total=10, first="\n\r") + "\x1b[A" for count in range(1, 11)]
    for drawn in training + evaluation:
        following.add(drawn)
        following.poll(2 * MINUTE)
    assert following.alerts == [] and "left out" not in str(following.warnings)
    following.poll(4 * MINUTE)
    following.add(bars([1301]))
    assert following.told == [(kind, 500 * rows or None) for kind in ("stall", "recovered")]
    assert "No new step for 6" in following.alerts[0].message and "now at step" not in following.alerts[1].message


@pytest.mark.parametrize("drawn", [bars(range(2001)), bars(range(50), title="Tokenizing: ")], ids=["ended", "titled"])
def test_a_log_with_only_another_bar_does_not_stall(drawn):
    following = Following()
    following.poll()
    following.add(drawn)
    following.poll(HOUR)
    assert (following.states, following.alerts) == ([], [])


def test_silence_aborts_a_run_until_it_writes_again():
    following = running(dead_after=HOUR)
    following.poll(10 * MINUTE)
    following.poll(HOUR)
    assert (following.states, stored_run().state) == (["aborted"], "aborted")
    following.add(STEPS[30:40])
    assert (following.states, stored_run().state) == (["running"], None)
    assert following.told == [("stall", 30), ("failure", 30), ("recovered", 40)]


def test_a_job_that_already_hung_when_it_was_first_followed_is_a_stall_and_never_a_failure():
    clock = Clock()
    clock.now = JOB.start.timestamp() + HOUR
    clock.write(HEADER + STEPS[:30])
    clock.now += HOUR
    following = Following(clock=clock)
    following.poll()
    assert following.told == [("stall", 30)]
    following.poll(7 * HOUR)
    assert (following.told, following.states) == ([("stall", 30)], ["aborted"])


def test_an_old_log_that_was_copied_an_hour_ago_raises_nothing_until_it_goes_on():
    clock = Clock()
    clock.now = JOB.start.timestamp() + 100 * HOUR
    clock.write(HEADER + STEPS[:30])
    clock.now += HOUR
    following = Following(clock=clock)
    following.poll()
    following.poll(HOUR)
    assert (following.told, following.states, stored_run().state) == ([], ["aborted"], "aborted")
    following.add(STEPS[30:40])
    assert following.states == ["running"]


def test_a_job_that_was_killed_years_ago_stays_aborted():
    append(HEADER + STEPS[:30])
    os.utime(LOG, (1e9, 1e9))
    cli("backfill", "jobs")
    following = Following()
    following.poll()
    assert (following.states, stored_run().state, following.alerts) == (["aborted"], "aborted", [])


@pytest.mark.parametrize("mode", ["a", "w"], ids=["appended", "overwritten"])
def test_each_death_is_told_also_at_the_same_step_with_the_same_message(mode):
    following = running(0)
    launch = replace(JOB, last=30)
    for _ in range(3):
        following.clock.write([*log.megatron(launch), *OUT_OF_MEMORY], mode=mode)
        following.settle()
        launch = launch.resumed(20, last=30)
    assert [alert.step for alert in following.alerts if alert.kind == "failure"] == [30, 30, 30]


@pytest.mark.parametrize("mode", ["a", "w"], ids=["appended", "overwritten"])
def test_each_death_before_the_first_step_is_told(mode):
    following = Following()
    following.poll()
    for launch in (JOB, replace(JOB.resumed(0), seed=0)):
        following.clock.write([*log.megatron_header(launch), *OUT_OF_MEMORY], mode=mode)
        following.settle()
        following.add(["a last word"])
        following.settle()
    assert (following.told, following.states) == ([("failure", None)] * 2, ["crashed"])


def test_each_resume_into_the_same_log_that_dies_before_a_step_is_told():
    following = running()
    resume = list(log.megatron_header(JOB.resumed(20)))
    for header in ([], resume, resume):
        following.add(header + OUT_OF_MEMORY + VERDICT)
        following.settle()
    assert following.told == [("failure", 30), ("failure", None), ("failure", None)]


CHILD_FAILED = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:"
NO_MODULE = log.traceback("ModuleNotFoundError: No module named 'apex'")


@pytest.mark.parametrize(
    ("death", "later", "is_relaunch"),
    [
        (OUT_OF_MEMORY + VERDICT, NO_MODULE + VERDICT, True),
        (OUT_OF_MEMORY + VERDICT, [*NO_MODULE, CHILD_FAILED], True),
        (log.traceback("ValueError: a bad sample"), log.traceback("KeyError: 'lr'"), True),
        (["srun: error: node1: task 0: Killed"], ["Loading modules"] * 9 + NO_MODULE, True),
        (OUT_OF_MEMORY, log.traceback("ValueError: another rank's", "[rank5]: "), False),
        (OUT_OF_MEMORY + VERDICT, log.traceback("RuntimeError: Connection closed by peer") + VERDICT, False),
    ],
)
def test_each_relaunch_that_dies_in_the_same_log_before_its_header_is_told(death, later, is_relaunch):
    following = running()
    for lines in (death, later, later if is_relaunch else []):
        following.add(lines)
        following.poll(5 * MINUTE)
        following.kill()
        alerts, following = following.alerts, following.again()
        following.alerts += alerts
    assert following.told == [("failure", 30)] + [("failure", None)] * 2 * is_relaunch
    assert not is_relaunch or re.search("started again.*(apex|'lr')", following.alerts[-1].message)


@pytest.mark.parametrize("is_down", [False, True])
def test_a_run_that_is_killed_and_whose_log_a_new_run_takes_has_ended(is_down):
    following = running()
    if is_down:
        following.kill()
    following.clock.write(log.megatron(replace(JOB.resumed(0), last=10)), mode="w")
    following = following.again() if is_down else following
    following.settle()
    assert following.told == [("failure", 30)] and "no error" in following.alerts[0].message
    assert sorted(str(run.state) for run in stored_runs()) == ["None", "aborted"]


def test_two_jobs_of_a_sweep_with_one_first_row_each_have_their_own_alerts():
    other_log = Path("jobs/other/train.log")
    following = running(1)
    following.add(HEADER + STEPS[:1], other_log)
    following.add(list(log.megatron_steps(replace(JOB, seed=1)))[1:20], other_log)
    following.add(STEPS[1:10] + OUT_OF_MEMORY)
    following.poll(5 * MINUTE)
    assert sorted((alert.run, alert.kind, alert.step) for alert in following.alerts) == [
        ("job", "failure", 10),
        ("other", "stall", 20),
    ]


def test_a_death_is_told_although_the_job_is_started_again_at_once():
    following = running()
    following.add(OUT_OF_MEMORY)
    following.add(log.megatron(JOB.resumed(20, last=25)))
    assert following.told == [("failure", 30), ("restart", 21)]


@pytest.mark.parametrize(
    "error", ["OSError: [Errno 16] Device or resource busy: '.nfs00a1'", "ValueError: a bad sample"]
)
def test_a_caught_traceback_between_slow_steps_is_no_failure(error):
    job = Job(200, ms=120_000)
    steps = list(log.megatron_steps(job))
    following = Following()
    following.add([*log.megatron_header(job), *steps[:30], *log.traceback(error)])
    following.poll(MINUTE)
    following.poll(2 * MINUTE)
    following.add(steps[30:31])
    assert (following.states, following.alerts) == (["running"], [])


def test_a_caught_traceback_and_a_pause_are_no_failure():
    following = running()
    following.add(log.traceback("OSError: image file is truncated"))
    following.poll(200)
    following.add(STEPS[30:31])
    assert (following.states, following.alerts) == (["running"], [])


def test_a_failure_says_where_to_resume():
    following = Following()
    following.poll()
    saved = "  successfully saved checkpoint at iteration      20 to /ckpt/job"
    following.add([*log.megatron_header(JOB, save="/ckpt/job"), *STEPS[:20], saved, *STEPS[20:30], *OUT_OF_MEMORY])
    following.settle()
    (alert,) = following.alerts
    assert "step 20, in /ckpt/job" in alert.advice and "10 steps are lost" in alert.advice


@pytest.mark.parametrize("seed", range(4))
def test_a_console_whose_bars_come_late_stays_one_run_with_no_alert(seed):
    """wandb keeps a bar of a later moment before each row, so the steps of the first rows change as the log grows."""
    chance = random.Random(seed)
    following = Following()
    following.poll()
    for step in range(50, 500, 50):
        rate = 5e-5 * (1 + math.cos(math.pi * (step - 1) / 853)) / 2
        row = {"loss": 2 + 9 / step, "grad_norm": 1.0, "learning_rate": rate, "epoch": round(step / 853, 2)}
        following.add([bars([step + chance.randrange(8)], total=853, first=""), str(row)])
        following.poll(20)
    assert (following.states, following.alerts, len(stored_runs())) == (["running"], [], 1)
    assert sorted(stored_run().values["train/loss"]) == list(range(50, 450, 50))  # the last row awaits its bar


def test_a_renamed_job_goes_on_and_leaves_no_ghost():
    following = running()
    Path("jobs/job").rename("jobs/renamed")
    for line in STEPS[30:38]:
        following.clock.write([line], Path("jobs/renamed/train.log"))
        following.poll(2 * MINUTE)
    assert (following.states, following.alerts, following.warnings) == (["running"], [], [])
    assert (stored_run().state, last_stored_step()) == (None, 38)


def test_a_deleted_job_does_not_stall_and_is_stored_as_aborted():
    following = running()
    shutil.rmtree("jobs/job")
    following.poll()
    following.poll(HOUR)
    assert (following.states, following.alerts, stored_run().state) == ([], [], "aborted")


def test_a_path_that_is_lost_is_told_since_silence_must_mean_that_all_is_well():
    following = running()
    Path("jobs").rename("unmounted")
    following.poll()
    following.poll(10 * HOUR)
    Path("unmounted").rename("jobs")
    following.add(STEPS[30:40])
    assert following.told == [("stall", 30), ("recovered", 40)] and "cannot be read" in following.alerts[0].message


def tar(folder):
    with tarfile.open(f"{folder}.tar.gz", "w:gz") as archive:
        archive.add(folder, "job")


@pytest.mark.parametrize("lines", [HEADER + STEPS[:30] + OUT_OF_MEMORY, HEADER + OUT_OF_MEMORY], ids=["run", "no step"])
@pytest.mark.parametrize("change", ["move", "tar", "late mount", "touch"])
def test_an_ending_is_not_repeated(change, lines):
    first = Following()
    first.poll()
    first.add(lines)
    first.settle()
    assert first.kinds == ["failure"]
    first.kill()
    if change == "late mount":
        Path("jobs").rename("unmounted")
    following = first.again()
    following.poll()
    if change == "move":
        Path("jobs/job").rename("jobs/old")
    elif change == "tar":
        tar("jobs/job")
        shutil.rmtree("jobs/job")
    elif change == "late mount":
        Path("unmounted/job").rename("jobs/job")
    else:
        following.clock.write("")
    following.settle()
    assert (following.states, following.alerts) == (["crashed"], [])


def test_a_copy_or_an_archive_of_a_running_job_neither_stalls_nor_ends_it():
    following = running()
    shutil.copytree("jobs/job", "jobs/backup")
    tar("jobs/job")
    following.poll()
    for line in STEPS[30:38]:
        following.clock.write([line])
        following.poll(2 * MINUTE)
    assert (following.states, following.alerts) == (["running"], [])
    assert (stored_run().state, last_stored_step()) == (None, 38)


def test_a_log_that_is_copied_over_in_place_stays_one_run_with_no_alert():
    following = running()
    for lines in (STEPS[:12], STEPS[:35], STEPS[:30], STEPS[:40]):
        following.clock.write(HEADER + lines, mode="w")
        following.poll()
    assert (following.states, following.alerts, len(stored_runs()), last_stored_step()) == (["running"], [], 1, 40)


def test_a_finished_job_is_not_rewritten_while_its_sampler_goes_on():
    samples = list(log.npu_smi(Job(200)))
    sampler = LOG.with_name("job-npu_info-R0.txt")
    following = running(200)
    following.add(samples, sampler)
    following.add(END)
    for _ in range(4):
        following.add(samples, sampler)
    (file,) = Path("swanlog").glob("*/run-*.swanlab")
    written = file.stat()
    following.add(samples, sampler)
    following.settle()
    assert following.states == ["finished"] and any("npu" in key for key in stored_run().values)
    assert (file.stat().st_mtime_ns, file.stat().st_size) == (written.st_mtime_ns, written.st_size)


def test_a_second_follower_says_so_doubles_nothing_and_takes_over():
    first = running()
    second = first.again()
    for following in (first, second, first, second):
        following.poll(3 * MINUTE)
    assert (first.told, second.told, second.states) == ([("stall", 30)], [], ["stalled"])
    assert ["Another follower" in warning for warning in second.warnings] == [True]
    assert stored_run().id in seen_as_running(Path("swanlog"))
    first.kill()
    assert seen_as_running(Path("swanlog")) == set()
    second.settle()
    second.add(STEPS[30:40])
    assert second.told == [("recovered", 40)]


def test_followers_of_other_jobs_share_a_log_folder():
    first = running()
    second = first.again(path="others")
    second.add(log.megatron(Job(12, seed=3)), Path("others/b/train.log"))
    second.settle()
    assert (second.kinds, second.warnings) == (["finished"], [])


def test_a_new_log_whose_steps_cannot_be_read_is_said_to_be_left_out():
    following = Following()
    following.poll()
    following.add(["update 1 has a cost of 2.5"])
    assert following.warnings == []
    following.poll(5 * MINUTE)
    assert ["--pattern" in warning for warning in following.warnings] == [True]


def test_a_bad_archive_stops_no_other_job():
    following = running()
    Path("jobs/bad.zip").write_bytes(b"PK\x03\x04" + bytes(range(256)))
    following.add(OUT_OF_MEMORY)
    following.settle()
    assert following.kinds == ["failure"] and ["bad.zip" in warning for warning in following.warnings] == [True]


def test_alerts_go_on_when_the_state_is_damaged():
    STATE.parent.mkdir(parents=True)
    STATE.write_bytes(b"no database" * 100)
    following = running()
    following.add(OUT_OF_MEMORY)
    following.settle()
    assert following.kinds == ["failure"] and ["state.sqlite" in warning for warning in following.warnings] == [True]


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE lives SET content = substr(content, 1, 40)",
        'UPDATE lives SET content = replace(content, \'"moved_at": \', \'"moved_at": "soon", "x": \')',
        "UPDATE lives SET content = CAST(x'ff00fe' AS TEXT)",
        "UPDATE notes SET value = '[]'",
        "INSERT INTO outbox VALUES ('1', 'an address', NULL, NULL)",
    ],
)
def test_a_damaged_row_is_dropped_and_a_death_meanwhile_is_told(damage):
    first = running()
    with sqlite3.connect(STATE) as database:
        database.execute(damage)
    assert stored_run().id in seen_as_running(Path("swanlog"))
    first.kill()
    first.clock.write(OUT_OF_MEMORY + VERDICT)
    first.clock.now += HOUR
    for told, warnings in ([("failure", 30)], [True]), ([], []):
        following = first.again()
        following.settle()
        assert (following.told, ["damaged entry" in warning for warning in following.warnings]) == (told, warnings)
        following.kill()


@pytest.mark.parametrize(
    ("lines", "told"),
    [(OUT_OF_MEMORY + VERDICT, ("failure", 150)), ([], ("failure", 150)), (STEPS[150:] + END, ("finished", 200))],
)
def test_an_end_is_told_also_if_the_state_was_lost_meanwhile(lines, told):
    first = running(150)
    first.kill()
    STATE.unlink()
    first.clock.write(lines)
    first.clock.now += 7 * HOUR
    following = first.again()
    following.settle()
    assert following.told == [told] and stored_run().state is not None


def test_a_state_of_format_1_opens_with_what_it_has_told_and_not_yet_sent():
    following = running()
    following.kill()
    life = (
        '{"life": {"moved_at": 1e9, "written_at": 4e9, "old_until": 0, "phase": "stalled", "step": 30,'
        ' "shown_step": 30, "size": 1, "restarts": 0, "logged_at": null, "patience_s": 300, "doubt_since": null,'
        ' "end": null, "end_mark": "", "told": "stalled"}, "figures": {"name": "job", "state": "running", "step": 30,'
        ' "total_steps": 200, "loss": 2.2, "reward": null, "tokens_per_s_per_device": 4096, "samples_per_s": 16,'
        ' "seconds_left": 680}, "said": {"old_until": -1, "findings_until": {"loss_spike/None": 100},'
        ' "critical_until": {}, "rules_from": {}, "rules_until": {}}, "sources": [], "link": null}'
    )
    letter = '{"id": "1", "title": "t", "body": "{}", "kind": "stall", "severity": "critical", "posted_at": 1e9}'
    with sqlite3.connect(STATE) as database:
        database.execute("PRAGMA user_version = 1")
        database.execute("UPDATE lives SET content = ?", [life])
        database.execute("INSERT INTO outbox VALUES ('1', 'f8c316d0c95f6cb5', 'a dead follower', ?)", [letter])
    following = following.again(on_alert="cat >> got")
    following.add(STEPS[30:120])
    assert (following.told, Path("got").read_text().splitlines()[0]) == ([("recovered", 120)], "{}")


def test_the_state_of_a_newer_version_is_refused():
    running().kill()
    with sqlite3.connect(STATE) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(SwanLabExtError, match="newer swanlab-ext"):
        Following()


def test_a_warning_that_later_steps_take_back_is_followed_by_recovered_and_can_return():
    following = running(0)
    steps = list(log.megatron_steps(Job(200)))
    for tens, loss in enumerate([2.0, 1.9, 2.2, 1.8, 1.7, 1.6, 1.5, 1.4, 1.8, 2.0, 2.2, 2.4], 1):
        evaluation = f" validation loss at iteration {10 * tens} | lm loss value: {loss:.6E} |"
        following.add([*steps[10 * tens - 10 : 10 * tens], evaluation])
        following.poll(MINUTE)
    assert [(alert.kind, alert.severity) for alert in following.alerts] == [
        ("overfitting", "warning"),
        ("recovered", "info"),
        ("overfitting", "warning"),
    ]
    assert "overfitting" in following.alerts[1].message


def test_a_pause_that_is_over_is_not_worded_as_a_hang():
    following = running(50)
    following.add(log.megatron_steps(replace(JOB, first=51, last=60, start=JOB.start + timedelta(minutes=20))))
    following.poll(MINUTE)
    (alert,) = (alert for alert in following.alerts if alert.kind == "stall")
    assert (alert.label, alert.severity, "has gone on" in alert.message) == ("pause", "warning", True)


def test_an_rl_run_that_goes_wrong_is_told_while_it_runs():
    def line(step):
        cut = 0.02 if step < 40 else 0.7
        return (
            f"step:{step} - critic/score/mean:{0.3 + step % 7 / 100} - critic/rewards/mean:{0.3 + step % 7 / 100}"
            f" - response_length/mean:{500 + step % 9} - response_length/clip_ratio:{cut} - timing_s/step:30.0"
        )

    following = Following()
    for step in range(1, 60):
        following.add([line(step)])
    (alert,) = following.alerts
    assert (alert.kind, alert.step, following.states) == ("truncation", 40, ["running"])
    assert alert.severity != "info" and alert.advice


@pytest.mark.slow
def test_until_done_exits_1_if_a_job_could_not_be_read():
    append(log.megatron(Job(12)))
    Path("jobs/bad.zip").write_bytes(b"PK\x03\x04" + bytes(range(256)))
    assert "bad.zip" in cli("follow", "jobs", "--until-done", "--interval", 0.1, status=1).stderr


@pytest.mark.parametrize("path", ["obs://bucket/jobs", "s3://bucket/jobs"])
def test_an_object_store_is_refused_at_once(path):
    (line,) = cli("follow", path, status=2).stderr.splitlines()
    assert "ount" in line and not Path("swanlog").exists()


@pytest.mark.slow
def test_a_failure_reaches_json_and_a_command_with_its_rank_and_no_secret():
    append(HEADER + STEPS[:30])
    with follow_command("jobs", "--until-done", "--json", "--on-alert", "cat >> got; echo no JSON") as process:
        wait_for(last_stored_step)
        append([*log.traceback("RuntimeError: NPU out of memory. $(touch hit) HF_TOKEN=made-up-secret", "[rank3]: ")])
        append(VERDICT)
        output, _ = process.communicate(timeout=60)
    (alert,) = alerts_in(output)
    assert list(alert) == ["run", "kind", "step", "message", "time", "path", "severity", "advice"]
    assert (alert["kind"], alert["step"], alert["severity"]) == ("failure", 30, "critical")
    assert alert["path"] == str(LOG.parent.absolute()) and alert["advice"]
    assert "out of memory" in alert["message"] and "rank 3" in alert["message"]
    assert "made-up-secret" not in alert["message"]
    assert json.loads(Path("got").read_text()) == alert and not Path("hit").exists()
