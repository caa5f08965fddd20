"""Why a job died. All logs here are synthetic; tests/trainers/test_deaths.py has real deaths."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.commands import CASES, cli, cli_json
from support.logs import noticed, read_lines
from support.stored import all_bytes, stored_run
from synthetic import Job, traceback, write

from swanlab_ext import limits
from swanlab_ext.failures.known_errors import SIGNATURES

CUT = Job(last=8)
TIMEOUT = "[E302 09:20:00.1 ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8)"


def torchrun(rank, code, signal=""):
    yield f"E0302 09:10:00.094000 1 api.py:984] failed (exitcode: {code}) local_rank: {rank} (pid: 7) of binary: python"
    yield from traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
    yield from ("=" * 60, "Root Cause (first observed failure):", "[0]:", "  time      : 2026-03-02_09:10:00")
    yield from ("  host      : node-7", f"  rank      : {rank} (local_rank: {rank})", f"  exitcode  : {code} (pid: 7)")
    yield from ("  error_file: <N/A>", f"  traceback : {signal or 'To enable traceback see'}", "=" * 60)


def failure_of(path="job"):
    result = cli_json("report", path, "--tz", "UTC", status=None)
    (job,) = result["runs"] + result["failed_jobs"]
    return job["failure"]


@pytest.mark.parametrize(
    ("case", "kind", "rank", "says", "more"),
    [
        ("crash-final-save", "storage", 11, "No space left", {"host": "worker-1"}),
        ("crash-hccl", "communication", 19, "EI0002", {"echoes": 4}),
        ("crash-mf-rank5", "device_memory", 5, "Memory not enough", {"echoes": 7, "time": "2026-03-02T09:01:00Z"}),
        ("crash-nccl", "communication", None, "Watchdog caught", {"host": None}),
        ("crash-oom-before-step1", "device_memory", 19, "out of memory", {"host": "worker-2"}),
    ],
)
def test_the_cases(case, kind, rank, says, more):
    failure = failure_of(CASES / "diagnosis" / case)
    assert (failure["kind"], failure["rank"], says in failure["message"]) == (kind, rank, True)
    assert {name: failure[name] for name in more} == more
    assert failure["message"].split("\n")[0] in Path(failure["file"]).read_text().split("\n")[failure["line"] - 1]


ENDINGS = {
    "below an Ascend code": (
        [*traceback("RuntimeError: ACL stream failed"), "", "EZ9999: Inner Error!", "The aicore execution times out."],
        ("device", None, "aicore execution times out"),
    ),
    "below Last error": (
        [*traceback("DistBackendError: NCCL error in: a.cpp:1"), "a", "b", "Last error:", "Duplicate GPU detected"],
        ("environment", None, "Duplicate GPU"),
    ),
    "in a worker's traceback": (
        [
            *traceback("OSError: Caught OSError in DataLoader worker process 0."),
            "Original Traceback (most recent call last):",
            *traceback("FileNotFoundError: [Errno 2] No such file or directory: 'a.jpg'")[1:],
        ],
        ("storage", None, "a.jpg"),
    ),
    "first in a chain": (
        [
            *traceback("OSError: [Errno 28] No space left on device"),
            "During handling of the above exception, another exception occurred:",
            *traceback("RuntimeError: closing failed"),
        ],
        ("storage", None, "No space left"),
    ),
    "a signal alone": ([*torchrun(3, -9, "Signal 9 (SIGKILL) received by PID 7")], ("killed", 3, "SIGKILL")),
    "the launcher names the rank": ([*traceback("KeyError: 'lr'"), *torchrun(2, 1)], ("exception", 2, "KeyError")),
    "an oom-kill after a traceback": (
        [*traceback("RuntimeError: a pipe closed"), "slurmstepd: error: Detected 1 oom_kill event in StepId=1.0."],
        ("host_memory", None, "oom_kill"),
    ),
    "an echo comes first": (
        [*traceback("RuntimeError: Connection reset by peer", "[rank0]: "), *traceback("ValueError: x", "[rank5]: ")],
        ("exception", 5, "ValueError"),
    ),
    "a time limit after a hang": (
        [
            f"[rank0]:{TIMEOUT}",
            "slurmstepd: error: *** JOB 1 ON n CANCELLED AT 2026-03-02T12:00:00 DUE TO TIME LIMIT ***",
        ],
        ("communication", None, "Watchdog"),
    ),
    "a NaN": (traceback("ValueError: Rank 3: found NaN in local grad norm"), ("numerical", 3, "found NaN")),
    "steps that a buffer held back": (
        [*traceback("ZeroDivisionError: x"), *log.megatron_steps(replace(CUT.resumed(8), last=9)), *torchrun(0, 1)],
        ("exception", 0, "ZeroDivisionError"),
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("before", [[*log.megatron(CUT)], ["my own trainer starts"]], ids=["run", "failed job"])
def test_where_the_cause_stands(ending, before):
    lines, (kind, rank, says) = ENDINGS[ending]
    write(Path("job/train.log"), before, lines)
    failure = failure_of()
    assert (failure["kind"], failure["rank"], says in failure["message"]) == (kind, rank, True), failure


@pytest.mark.parametrize(
    "ending",
    [
        ["Exception ignored in: <function f>", *traceback("OSError: closed")],
        ["Exception in thread Thread-1:", *traceback("OSError: closed")],
        ["ERROR:root:cannot score a reply", *traceback("ValueError: no answer"), *["scoring"] * 9],
        ["[WARNING] retrying after: CUDA out of memory"],
        ["[ERROR] TBE Subprocess[task_distribute] raise error[], main process disappeared!"],
        [*traceback("OSError: no data"), *torchrun(0, 1), "Namespace(lr=0.1)", "step 1, loss: 2.5"],
    ],
    ids=lambda lines: lines[0][:20],
)
def test_what_is_no_failure(ending):
    write(Path("job/train.log"), ending)
    assert "died" not in cli("report", "job", status=1).output
    assert ending[-1].startswith("step") or read_lines(log.megatron(CUT), ending).failure is None


def test_an_error_after_the_last_step_is_a_crash_only_if_it_is_the_saves():
    in_save = [*traceback("")[:2], '  File "ckpt.py", line 3, in save_checkpoint', "TypeError: cannot pickle"]
    assert read_lines(log.megatron(Job()), in_save).state == "crashed"
    run = read_lines(log.megatron(Job()), traceback("KeyError: 'plot'"))
    assert (run.state, run.failure, noticed(run, "KeyError")) == ("finished", None, True)


@pytest.mark.parametrize(("missing", "silent"), [(None, 2), (2, None)])
def test_the_silent_rank_is_named_but_a_missing_log_is_not_silence(missing, silent):
    for rank in {0, 1, 2, 3} - {missing}:
        write(Path(f"job/log/workerlog.{rank}"), ["ready"], [TIMEOUT][: rank != 2])
    failure = failure_of()
    assert (failure["kind"], failure["rank"]) == ("communication", silent)


def test_a_failure_far_down_an_unparsed_log_has_its_true_line():
    for rank in range(4):
        ending = traceback("RuntimeError: NPU out of memory") if rank == 2 else []
        write(Path(f"job/msrun_log/worker_{rank}.log"), log.mindformers(Job(2000, devices=4, last=1500), rank), ending)
    failure = failure_of()
    assert (failure["rank"], failure["line"]) == (2, Path(failure["file"]).read_text().count("\n"))


def plog(rank, *errors):
    head = f"HCCL({100 + rank},python3):2026-03-02-09:20:0{rank}.212.164 [a.cc:1]"
    identity = f"[INFO] {head} SetupAgent rankNum[4], rank[{rank}], server[192.0.2.1%eth0], phydevId[{rank + 4}]"
    write(Path(f"job/plog/run/plog/plog-{100 + rank}_20260302090000000.log"), [identity])
    return write(
        Path(f"job/plog/debug/plog/plog-{100 + rank}_20260302092000000.log"), (f"[ERROR] {head} {e}" for e in errors)
    )


@pytest.mark.parametrize("with_console", [False, True])
def test_plog_is_followed_to_the_rank_that_all_wait_for(with_console):
    plog(0, "Notify wait timeout, remote rank:[1]")
    plog(1, "connected p2p timeout, timeout:130 s. remote physic id:7.")
    plog(2, "type:NOTIFY WAIT, localRank:2, remoteRank:4294967295")
    plog(3, "an error that healthy jobs log too")
    if with_console:
        write(Path("job/train.log"), log.megatron(CUT))
    failure = failure_of()
    assert (failure["kind"], failure["rank"], failure["host"], failure["echoes"]) == (
        "communication",
        3,
        "192.0.2.1",
        3,
    )


def test_plog_of_an_earlier_launch_is_no_failure():
    plog(0, "halMemAlloc failed")
    write(Path("job/train.log"), log.megatron(CUT.resumed(2, last=8)))
    assert failure_of() is None


def test_huge_or_unreadable_plog_gives_one_warning_and_the_best_answer(monkeypatch):
    monkeypatch.setattr(limits, "EVIDENCE_BYTES_PER_LOG", 40_000)
    plog(0, *["noise"] * 5000, "halMemAlloc failed")
    unreadable, opened = plog(1), Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *a, **k: opened(path / "x" if path.name == unreadable.name else path, *a, **k)
    )
    result = cli("report", "job", status=1)
    assert "halMemAlloc" in result.stdout
    (warning,) = result.stderr.splitlines()
    assert "1 plog file cannot be read" in warning and "1 long plog file" in warning


def test_backfill_says_the_cause_of_a_failed_job_in_one_line_and_stores_nothing():
    (line,) = cli("backfill", CASES / "diagnosis" / "crash-oom-before-step1", status=1).stderr.splitlines()
    assert "out of device memory, on rank 19" in line and not Path("swanlog").exists()


def test_a_run_carries_its_failure_into_swanlab_without_secrets():
    write(Path("job/train.log"), log.megatron(CUT, hf_token="made-up-7"), traceback("OSError: made-up-7", "[rank3]: "))
    cli("backfill", "job", "--tz", "UTC")
    stored = stored_run()
    assert (stored.config["run/failure"], stored.config["run/failure_rank"]) == ("exception", 3)
    assert "OSError: ***" in stored.error and b"made-up" not in all_bytes()
    assert failure_of("swanlog") == failure_of("job")


def test_a_long_message_is_bounded():
    lines = [*traceback("RuntimeError: " + "x" * 5000), *(f"EZ9999: {n}" + "y" * 900 for n in range(30))]
    message = read_lines(log.megatron(CUT), lines).failure.message
    assert 1500 < len(message) <= 2000 and "EZ9999" in message


def test_no_signature_matches_a_healthy_step_line():
    text = "\n".join(
        line for lines in (log.megatron, log.verl, log.mindformers, log.paddlenlp) for line in lines(Job())
    )
    assert [row.pattern for row in SIGNATURES if re.search(row.pattern, text)] == []
