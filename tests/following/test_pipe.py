"""`follow -` passes the job's output on, whatever happens to the follower."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest
import synthetic as log
from support.commands import COMMAND, wait_for
from support.following import alerts_in, follow_command, last_stored_step
from support.server import Fault
from support.stored import stored_run, stored_runs
from synthetic import Job

pytestmark = pytest.mark.slow


def output_of(job):
    return "".join(f"{line}\n" for line in log.megatron(job)).encode()


OUTPUT = output_of(Job(2000)) + b"\xff\x00\r\n\x1b[1m no end"


def piped(*flags, output=OUTPUT, **options):
    done = subprocess.run([*COMMAND, "follow", "-", *flags], input=output, capture_output=True, timeout=120, **options)
    assert done.stdout == output
    return done


def test_the_output_is_passed_on_and_the_run_stored():
    done = piped("--name", "qwen", "--json", "--until-done")
    run = stored_run()
    assert (done.returncode, run.name, run.state, len(run.values["train/loss"])) == (0, "qwen", "finished", 2000)
    warning, alerts = done.stderr.split(b"\n", 1)
    assert b"--encoding" in warning  # of the byte that is no text
    assert [alert["kind"] for alert in alerts_in(alerts)] == ["finished"]


@pytest.mark.parametrize("errors", ["file", "pipe", "terminal"])
@pytest.mark.parametrize("output", ["file", "pipe", "terminal"])
def test_the_run_is_stored_and_told_wherever_the_two_streams_lead(output, errors):
    lines = b"step:1 - train/loss:2.5\nstep:2 - train/loss:2.4\n"
    ends = []  # to read from, and to write to
    for name, kind in (("out", output), ("err", errors)):
        if kind == "file":
            writing = os.open(name, os.O_WRONLY | os.O_CREAT)
            ends.append((os.open(name, os.O_RDONLY), writing))
        else:
            ends.append(os.pipe() if kind == "pipe" else os.openpty())
    done = subprocess.run([*COMMAND, "follow", "-"], input=lines, stdout=ends[0][1], stderr=ends[1][1], timeout=120)
    passed_on, said = (os.read(reading, 4096) for reading, _ in ends)
    for descriptor in (*ends[0], *ends[1]):
        os.close(descriptor)
    assert (done.returncode, passed_on.replace(b"\r", b""), last_stored_step()) == (0, lines, 2)
    assert b"after step 2" in said and b"Traceback" not in said


def test_each_byte_is_passed_on_at_once_and_steps_are_stored_while_the_job_runs():
    with follow_command("-", stdin=subprocess.PIPE, bufsize=0) as process:
        for piece in (output_of(Job(100, last=30)), b"no end of line"):
            process.stdin.write(piece)
            received = b""
            while len(received) < len(piece):
                received += process.stdout.read(len(piece))
            assert received == piece
        wait_for(lambda: last_stored_step() == 30)
        assert stored_run().state is None
        process.stdin.close()
        assert process.wait(60) == 0
    assert stored_run().state == "aborted"


def test_a_resumed_job_under_the_same_name_goes_on_in_its_run():
    job = Job(100, last=50)
    for launch in (job, job.resumed(40)):
        piped("--name", "qwen", output=output_of(launch))
    assert (list(stored_run().values["train/loss"]), stored_run().state) == (list(range(1, 101)), "finished")
    piped("--name", "qwen", output=output_of(Job(100, seed=5)))
    assert len(stored_runs()) == 2


@pytest.mark.parametrize("flags", [("--no-such-flag",), ("--mode", "wrong"), ("--tz", "Nowhere")])
def test_wrong_usage_does_not_break_the_pipe(flags):
    done = piped(*flags)
    assert (done.returncode, b"Error" in done.stderr) == (2, True)


def test_a_full_disk_does_not_break_the_pipe():
    done = piped(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
    assert done.returncode == 0 and b"The job goes on" in done.stderr


def test_a_dead_server_does_not_break_the_pipe(server):
    server.faults = [Fault(".", "hang")]
    done = piped("--mode", "online", "--timeout", "1")
    assert (done.returncode, stored_run().state) == (0, "finished")
    assert b"swanlab-ext upload" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_dead_or_frozen_follower_does_not_break_the_pipe(number):
    with (
        Path("passed").open("wb") as passed,
        follow_command("-", stdin=subprocess.PIPE, stdout=passed) as process,
    ):
        follower = int(wait_for(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text))
        os.kill(follower, number)
        process.stdin.write(10 * OUTPUT)
        process.stdin.close()
        wait_for(lambda: Path("passed").stat().st_size == 10 * len(OUTPUT))
        if number == signal.SIGSTOP:
            os.kill(follower, signal.SIGKILL)
        assert process.wait(60) == 0
