"""Following logs into run folders, the dashboard and a server."""

import os
import random
import re
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.browser import api, dashboard, open_page, wait_until_drawn
from support.commands import FIXTURES, cli, wait_for
from support.following import LOG, Following, append, assert_as_backfill_makes_it, follow_command, last_stored_step
from support.server import Fault
from support.stored import stored_run, stored_runs
from synthetic import Job

from swanlab_ext.reading.sources.source import rotation

JOB = Job(60)
HEADER, STEPS, END = (list(part(JOB)) for part in (log.megatron_header, log.megatron_steps, log.megatron_end))
LOSSES = {step.number: step.loss for step in JOB.steps()}


def stored_losses():
    return stored_run().values["train/loss"]


def stored_points():
    return sorted((key, step, value) for key, points in stored_run().values.items() for step, value in points.items())


def test_steps_are_appended_as_they_come_and_the_end_is_as_backfill_makes_it():
    following = Following()
    following.poll()
    following.add(HEADER)
    assert (following.states, stored_runs()) == (["starting"], [])
    following.add(STEPS[:3])
    (file,) = Path("swanlog").glob("*/run-*.swanlab")
    for step in range(4, 60):
        before, inode = file.read_bytes(), file.stat().st_ino
        following.add([STEPS[step - 1]])
        assert file.stat().st_ino == inode and file.read_bytes().startswith(before)
        assert (max(stored_losses()), stored_run().state) == (step, None)
    (status,) = following.follower.statuses
    assert (status.state, status.step, status.loss) == ("running", 59, LOSSES[59])
    assert status.seconds_left == pytest.approx(4, rel=0.05)
    following.add(STEPS[59:] + END)
    following.settle()
    assert following.states == ["finished"]
    assert_as_backfill_makes_it()


@pytest.mark.parametrize("fixture", sorted(path.name for path in FIXTURES.iterdir() if path.is_dir()))
def test_every_format_followed_in_pieces_ends_as_backfill_makes_it(fixture):
    following, chance = Following(), random.Random(fixture)
    files = sorted((file for file in (FIXTURES / fixture).rglob("*") if file.is_file()), key=age_order)
    one_after_another = fixture.startswith(("resume", "rotation"))
    for growing in [[file] for file in files] if one_after_another else [files]:
        for share in [*sorted(chance.random() for _ in range(5)), 1]:
            for file in growing:
                copy, content = Path("jobs", file.relative_to(FIXTURES)), file.read_bytes()
                copy.parent.mkdir(parents=True, exist_ok=True)
                with copy.open("ab") as stream:
                    stream.write(content[stream.tell() : round(share * len(content))])
            following.poll(0.1)
    following.poll(is_over=True)
    # An experiment keeps its name, so the first of two runs in a log has the one that it got while it was alone.
    assert_as_backfill_makes_it(but="name" if fixture == "fresh-restart" else "")


def age_order(file):
    log_name, age = rotation(file)
    return log_name.name != "second.log", log_name, -age  # that fixture's names belie its order


def test_a_half_written_line_waits_for_its_end():
    following = Following()
    cut = STEPS[5].index("lm loss: ") + 12
    following.add(HEADER + STEPS[:5])
    following.add(STEPS[5][:cut])
    following.settle()
    assert max(stored_losses()) == 5
    following.add([STEPS[5][cut:]])
    assert stored_losses()[6] == LOSSES[6]


@pytest.mark.parametrize("rotate", ["rename", "copytruncate", "truncate"])
def test_rotation_and_truncation_lose_and_double_nothing(rotate):
    following = Following()
    following.add(HEADER + STEPS[:20])
    if rotate == "rename":
        append(STEPS[20:25])
        LOG.rename(f"{LOG}.1")
    elif rotate == "copytruncate":
        append(STEPS[20:25])
        shutil.copy(LOG, f"{LOG}.1")
    else:
        following.add(STEPS[20:25])
    LOG.write_text("")
    following.add(STEPS[25:50])
    assert max(stored_losses()) == 50
    following.add(STEPS[50:] + END)
    following.settle()
    assert (stored_losses(), stored_run().state) == (LOSSES, "finished")
    assert len(stored_run().values["perf/tokens_per_s_per_device"]) == 60


def test_a_later_job_and_a_later_rank_are_picked_up():
    following = Following()
    following.add(HEADER, Path("jobs/a/logs/m-run_log-2-0.txt"))
    following.add(STEPS[:30], Path("jobs/a/logs/m-run_log-2-1.txt"))
    following.add(log.verl(Job(12, seed=3)), Path("jobs/b/verl.log"))
    following.add(STEPS[30:] + END, Path("jobs/a/logs/m-run_log-2-1.txt"))
    following.settle()
    assert following.states == ["finished"] * 2
    assert_as_backfill_makes_it()


def test_a_backfill_and_a_second_follower_in_between_change_nothing():
    first = Following()
    first.add(HEADER + STEPS[:10])
    append(STEPS[10:20])
    cli("backfill", "jobs")
    assert stored_run().state is None
    first.add(STEPS[20:30])
    second = first.again()
    second.add(STEPS[30:40])
    first.add(STEPS[40:50])
    assert (list(stored_losses()), stored_run().state) == (list(range(1, 51)), None)
    second.add(STEPS[50:] + END)
    first.settle()
    second.settle()
    assert_as_backfill_makes_it()


@pytest.mark.slow
def test_killed_at_any_moment_it_loses_and_doubles_nothing(server):
    job, chance = Job(3000), random.Random(1)
    lines = list(log.megatron(job))
    for place in range(0, 2400, 600):
        append(lines[place : place + 100])
        with follow_command("jobs", "--mode", "online") as process:
            wait_for(lambda place=place: (last_stored_step() or 0) > place)
            for start in range(place + 100, place + 600, 100):
                append(lines[start : start + 100])
                time.sleep(chance.uniform(0, 0.1))
            process.kill()
    append(lines[2400:])
    cli("follow", "jobs", "--mode", "online", "--interval", 0.1, "--until-done")
    assert_as_backfill_makes_it()
    assert (server.experiment.points, server.experiment.state) == (stored_points(), "FINISHED")
    numbers = [row["epoch"] for row in server.experiment.rows["log"]]
    assert len(numbers) == len(set(numbers))


@pytest.mark.slow
def test_ctrl_c_stores_what_was_written_and_leaves_the_job_running(server):
    append(HEADER + STEPS[:10])
    with follow_command("jobs", "--mode", "online", "--interval", 20) as process:
        wait_for(last_stored_step)
        append(STEPS[10:20])
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0, process.stderr.read()
    assert (max(stored_losses()), stored_run().state) == (20, None)
    assert (server.experiment.points, server.experiment.state) == (stored_points(), "RUNNING")
    assert "still running" in cli("report", "swanlog").stdout


@pytest.mark.slow
def test_twenty_rollbacks_are_one_experiment_that_names_the_abandoned_steps(server):
    following, job = Following("online"), Job(300, last=14)
    for launch in range(1, 22):
        following.add(log.megatron(job))
        wait_for(lambda job=job: server.experiments and ("train/loss", job.last) in steps_on(server))
        job = job.resumed(10 * launch, last=300 if launch == 20 else 10 * launch + 14)
    following.settle()
    assert following.close()
    assert_as_backfill_makes_it()
    assert server.experiment.config["run/abandoned_on_server"] == [f"{n}1-{n}4" for n in range(1, 21)]
    assert sorted(steps_on(server)) == [(key, step) for key, step, _ in stored_points() if key != "events/restart"]
    assert server.experiment.state == "FINISHED"


def steps_on(server):
    return [(key, step) for key, step, _ in server.experiment.points if key != "events/restart"]


@pytest.mark.slow
def test_an_outage_is_one_warning_and_is_caught_up(server):
    following = Following("online", timeout=0.5)
    following.add(HEADER + STEPS[:10])
    wait_for(lambda: server.experiments and server.experiment.points == stored_points())
    server.faults = [Fault(".", 503)]
    following.add(STEPS[10:20])
    wait_for(lambda: following.warnings)
    following.add(STEPS[20:30])
    assert max(stored_losses()) == 30
    server.faults = []
    wait_for(lambda: len(following.warnings) == 2)
    assert server.experiment.points == stored_points()
    assert "503" in following.warnings[0] and "caught up" in following.warnings[1]
    assert following.close()


@pytest.mark.slow
def test_the_dashboard_shows_each_step_and_then_the_later_launch():
    following = Following("local")
    following.add(HEADER + STEPS[:10])

    def shown():
        return {point["index"]: point["data"] for point in api(address, "experiment/1/tag/train/loss")["list"]}

    with dashboard() as address, open_page() as page:
        following.add(STEPS[10:40])
        assert shown() == stored_losses() and len(shown()) == 40
        chart = api(address, "experiment/1/tag/train/loss")
        assert (chart["min"], chart["max"]) == (min(shown().values()), max(shown().values()))
        assert api(address, "experiment/1")["status"] == 0
        page.goto(f"{address}/experiment/1/chart")
        assert wait_until_drawn(page, "train/loss")
        resumed = JOB.resumed(20)
        following.add(log.megatron(resumed))
        following.settle()
        assert shown() == LOSSES | {step.number: step.loss for step in resumed.steps()}
        assert api(address, "experiment/1")["status"] == 1


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (STEPS[30:] + END, 0),
        ([*log.traceback("RuntimeError: no"), "srun: error: node1: task 0: Exited with exit code 1"], 1),
    ],
)
@pytest.mark.slow
def test_until_done_waits_for_the_end_and_tells_how_it_went(ending, status):
    Path("jobs").mkdir()
    with follow_command("jobs", "--until-done") as process:
        append(HEADER + STEPS[:30])
        wait_for(last_stored_step)
        assert process.poll() is None
        append(ending)
        assert process.wait(60) == status
    assert_as_backfill_makes_it()


def test_a_traceback_that_steps_follow_ends_nothing():
    following = Following()
    following.add(HEADER + STEPS[:30])
    following.add(log.traceback("OSError: a sample is unreadable"))
    following.add(STEPS[30:40])
    following.settle()
    assert (following.states, following.alerts) == (["running"], [])


def test_a_crashed_job_that_is_resumed_runs_again():
    following = Following()
    following.add([*log.megatron(replace(JOB, last=30)), *log.traceback("RuntimeError: no")])
    following.poll(300)
    assert stored_run().state == "crashed"
    following.add(log.megatron(JOB.resumed(20, last=50)), LOG.with_name("again.log"))
    assert (following.states, stored_run().state, max(stored_losses())) == (["running"], None, 50)
    assert "run/failure" not in stored_run().config


@pytest.mark.slow
def test_a_path_that_does_not_exist_yet_is_named_and_awaited():
    with follow_command("jobs", "--until-done") as process:
        assert b"does not exist" in process.stderr.readline()
        append(log.megatron(JOB))
        assert process.wait(60) == 0


@pytest.mark.slow
def test_a_terminal_keeps_one_table_below_alerts_warnings_and_a_commands_output():
    append(HEADER + STEPS[:30])
    ours, theirs = os.openpty()
    flags = ["--until-done", "--alert", "train/loss > 0", "--on-alert", "echo resubmitted; exit 3"]
    printed = b""
    with follow_command("jobs", *flags, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        for awaited, lines in ((b"running", STEPS[30:40]), (b"status 3", STEPS[40:] + END), (b"\x1b[?25h", [])):
            while awaited not in printed:
                printed += os.read(ours, 2**16)
            append(lines)
    os.close(ours)
    os.close(theirs)
    screen = [""]
    for piece in re.split(r"(\n|\x1b\[[\d;?]*\w)", printed.decode().replace("\r", "")):
        if piece == "\n":
            screen.append("")
        elif piece == "\x1b[1A":  # up
            screen.pop()
        elif piece == "\x1b[2K":  # erase the line
            screen[-1] = ""
        elif not piece.startswith("\x1b"):
            screen[-1] += piece
    counts = [
        sum(word in line for line in screen) for word in ("Loss or reward", "job: rule.", "resubmitted", "status 3")
    ]
    assert counts == [1, 1, 2, 2], "\n".join(screen)


@pytest.mark.slow
def test_a_terminal_gets_a_table():
    append(HEADER + STEPS[:30])
    ours, theirs = os.openpty()
    with follow_command("jobs", stdout=theirs, env={**os.environ, "TERM": "xterm", "COLUMNS": "120"}):
        screen = b""
        while b"running" not in screen:
            screen += os.read(ours, 4096)
    assert all(text in screen.decode() for text in ("Time left", "job", "30/60", "Tokens/s per device"))
