"""Which error is the cause, and how sure that is. All logs here are synthetic."""

import time
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli, cli_json
from support.logs import read_lines
from support.stored import stored_run
from synthetic import Job, traceback, write

from swanlab_ext.failures.wording import headline, shortened

CUT = Job(last=8)
WATCHDOG = "[rank{0}]:[E302 10:30:00.1 ProcessGroupNCCL.cpp:6] [Rank {0}] Watchdog caught collective operation timeout"
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-02T12:00:00 DUE TO TIME LIMIT ***"
VERDICT = "E0302 12:00:00.094000 1 api.py:984] failed (exitcode: 1) local_rank: 1 (pid: 7) of binary: python"
WORKER = "(WorkerDict pid=811) "
ACTOR_DIED = traceback("ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.")
CHATTER = [f"start-up line {number}" for number in range(200)]


def frames(message, *functions, prefix=""):
    lines = ["Traceback (most recent call last):"]
    for function in functions:
        lines += [f'  File "lib.py", line 3, in {function}', "    call()"]
    return [prefix + line for line in [*lines, message]]


def jobs_in(path="job"):
    result = cli_json("report", path, "--tz", "UTC", status=None)
    return result["runs"] + result["failed_jobs"]


def failure_in(*parts):
    write(Path("job/train.log"), *parts)
    (job,) = jobs_in()
    return job["failure"]


@pytest.mark.parametrize(
    ("error", "kind", "is_certain"),
    [
        ("UCE ERROR, ", "device", True),
        ("HBM MULTI BIT ECC ERROR, ", "device", True),
        ("SUSPECT MEM ERROR", "device", True),
        ("HCCS LINK ERROR", "device", True),
        ("HCCL OP RETRY FAILED", "communication", True),
        ("SUSPECT REMOTE ERROR", "communication", False),
        ("FORCE STOP", "cancelled", False),
        *(
            (f"NPU function error: f, error code is {code}", "device", True)
            for code in (507010, 507034, 507043, 207004)
        ),
        ("NPU function error: f, error code is 207018", "device_memory", True),
        ("NPU function error: f, error code is 507046", "communication", False),
        ("NPU function error: f, error code is 507013", "device", False),
        ("NPU function error: f, error code is 500001", "environment", True),
        ("call aclnnAdd failed, detail:EZ9999: Op Add does not has any binary.", "environment", True),
        ("call aclnnAdd failed, detail:EZ9999: Inner Error!", "device", False),
        ("sample 507010 at 10:00:00.207018 is empty", "exception", True),
    ],
)
def test_ascends_errors(error, kind, is_certain):
    failure = read_lines(log.megatron(CUT), traceback(f"RuntimeError: {error}", "[rank3]: ")).failure
    assert (failure.kind, failure.is_certain) == (kind, is_certain)


def test_a_lost_heartbeat_in_plog_outranks_the_timeouts_that_follow():
    folder = Path("job/plog/debug/plog")
    write(
        folder / "plog-3_1.log", ["[ERROR] RUNTIME(3,python):2026-03-02-09:30:00.000.000 [a.cc:1]Device lost heartbeat"]
    )
    write(folder / "plog-1_1.log", ["[ERROR] HCCL(1,python):2026-03-02-10:00:00.000.000 [a.cc:1]taskType[Notify Wait]"])
    failure = failure_in(log.megatron(CUT))
    assert (failure["kind"], failure["time"]) == ("device", "2026-03-02T09:30:00Z")


CAUSES = {
    "a native fault above a vague exception": (
        [
            "  Message info[0]: aicore exception, slot 5",
            *traceback("RuntimeError: The Inner error is reported as above."),
        ],
        ("device", True, "aicore exception"),
    ),
    "the reasons below a lone code": (
        ["E39999: Inner Error!", "        the operator Unique got a bad shape"],
        ("device", True, "bad shape"),
    ),
    "plog on the console": (
        ["[ERROR] HCCL(9,python):2026-03-02-10:00:00.000.000 [a.cc:1] topo exchange agent get socket timeout"],
        ("communication", False, "get socket timeout"),
    ),
    "inside Ray's wrappers": (
        [
            *traceback("ray.exceptions.RayTaskError(ValueError): ray::TaskRunner.run() (pid=7)"),
            "      ^^^^^^^^",
            *frames("ray.exceptions.RayTaskError(ValueError): ray::WorkerDict.update() (pid=8)", "fit")[1:],
            *frames("ValueError: 7 rows", "update")[1:],
        ],
        ("exception", True, "ValueError: 7 rows"),
    ),
    "a worker's error behind a dead actor": (
        [*ACTOR_DIED, *traceback("ImportError: a.so: undefined symbol: f [repeated 3x across cluster]", WORKER)],
        ("environment", True, "undefined symbol"),
    ),
    "not what a dead actor had only logged": (
        [f"{WORKER}ERROR: cannot score", *traceback("ValueError: no answer", WORKER), *ACTOR_DIED],
        ("killed", False, "ActorDiedError"),
    ),
    "an engine's error, with a heading on each line": (
        [
            *traceback("ValueError: No available memory for the cache blocks", "ERROR 03-02 10:00:00 [core.py:7] "),
            *traceback("RuntimeError: Engine core initialization failed. See root cause above."),
        ],
        ("device_memory", True, "cache blocks"),
    ),
    "any heading on each line": (
        [*traceback("KeyError: 'lr'", "2026/03/02 10:00:00 | "), VERDICT],
        ("exception", True, "KeyError"),
    ),
    "a worker's last line": ([f"{WORKER}CUresult error: 2 (out of memory)"], ("device_memory", True, "CUresult")),
    "a stop glued to a long line": ([WORKER + "x" * 5000 + TIME_LIMIT], ("cancelled", True, "TIME LIMIT")),
    "a logged error before a verdict": (
        ["ERROR: the data set is empty", "bye", VERDICT],
        ("exception", False, "is empty"),
    ),
    "a traceback whose header is lost": (
        [*traceback("KeyError: 'lr'")[1:], *CHATTER[:9]],
        ("exception", True, "KeyError"),
    ),
    "not a flag in a quoted command": (
        [
            "a.py: error: argument --x: invalid",
            "[ERROR] ['a.py', '--no-check-for-nan-in-loss'] exits with return code = 2",
        ],
        ("exception", True, "invalid"),
    ),
    "the last command of a script that goes on": (
        ["python3: can't open file 'prepare.py'", "job.sh: line 9: accelerate: command not found"],
        ("environment", True, "accelerate"),
    ),
    "a lack of device memory in other words": (
        traceback("RuntimeError: the compiler ran out of memory in space HBM"),
        ("device_memory", True, "HBM"),
    ),
    "a verdict at the end of a long command": (
        ["[ERROR] " + "'--flag', 'value', " * 200 + "exits with return code = 2"],
        ("exception", False, "return code = 2"),
    ),
    "a kill, though orphans log on": (
        [*traceback("ProcessExitedException: process 3 terminated with signal SIGKILL"), *CHATTER],
        ("killed", False, "SIGKILL"),
    ),
    "a device's fault in a warning": (
        [f"{WORKER}WARNING cannot keep the inputs: CUDA error: an illegal memory access was encountered"],
        ("device", True, "illegal memory access"),
    ),
    "a launcher's verdict alone": ([VERDICT], ("exception", False, "exitcode: 1")),
    "a crash, and then the scheduler's clean-up": (
        ["srun: error: n1: task 0: Segmentation fault", TIME_LIMIT.replace("DUE TO TIME LIMIT ", "")],
        ("killed", False, "Segmentation"),
    ),
    "not an error long before": (
        [*frames("KeyError: 'old'", "probe"), *CHATTER, TIME_LIMIT],
        ("cancelled", True, "TIME LIMIT"),
    ),
    "the last death of one program": (
        [*traceback("KeyError: 'old'"), *["INFO starting"] * 9, *traceback("ValueError: new")],
        ("exception", True, "new"),
    ),
    "the first death of two programs": (
        [*traceback("KeyError: 'lr'"), *["INFO starting"] * 9, *frames("FileNotFoundError: model.pt", "evaluate")],
        ("exception", True, "KeyError"),
    ),
    "not a traceback that was caught, if the process then dies": (
        [*frames("RuntimeError: Event loop is closed", "aclose"), "INFO scored", *traceback("KeyError: 'lr'")],
        ("exception", True, "KeyError"),
    ),
    "a program's end, whatever its script prints next": (
        [*traceback("RuntimeError: CUDA out of memory"), *CHATTER],
        ("device_memory", True, "out of memory"),
    ),
    "a stop, and not the abort on the way out": (
        ["*** SIGTERM received at time=1772000000 on cpu 3 ***", "run.sh: line 4: 42 Aborted  (core dumped) python3"],
        ("cancelled", False, "SIGTERM"),
    ),
    "a verdict right below the error": (
        [*traceback("ValueError: No available memory for the cache blocks."), "torch.errors.ChildFailedError: "],
        ("device_memory", True, "cache blocks"),
    ),
    "the cut data of an aborted collective": (
        frames("EOFError: Ran out of input", "all_gather_object", "_tensor_to_object"),
        ("communication", False, "EOFError"),
    ),
    "a fatal line of native code": (
        ["2026-03-02 10:00:00.000000: F kernels/geop_npu.cc:766] DoRunAsync Failed", "E19999: Inner Error!"],
        ("device", False, "DoRunAsync Failed\nE19999"),
    ),
    "the scheduler's refusal": (
        ["srun: error: Unable to create step for job 7: Invalid generic resource (gres) specification"],
        ("environment", True, "gres"),
    ),
    "ModelArts' return code": (
        ["[Modelarts Service Log]Training end with return code: 137"],
        ("killed", False, "137"),
    ),
    "ModelArts' stop": (
        ['level=info msg="[sidecar] SIGTERM signal is received, waiting" Platform=ModelArts-Service'],
        ("cancelled", True, "SIGTERM"),
    ),
}


@pytest.mark.parametrize("case", CAUSES)
def test_the_cause(case):
    lines, (kind, is_certain, says) = CAUSES[case]
    failure = failure_in(log.megatron(CUT), lines)
    assert (failure["kind"], failure["is_certain"], says in failure["message"]) == (kind, is_certain, True), failure
    assert "RayTaskError" not in failure["message"] and "^^" not in failure["message"]


def test_modelarts_return_code_0_finishes_a_run_unless_it_died():
    success = ["[ModelArts Service Log]Training end with return code: 0"]
    assert read_lines(log.megatron(CUT), success).state == "finished"
    assert read_lines(log.megatron(CUT), traceback("KeyError: 'lr'"), success).state == "crashed"


@pytest.mark.parametrize(
    ("set_up_error", "after"),
    [
        ("ModuleNotFoundError: No module named 'quotas'", []),
        ("KeyError: 'quotas'", [" 0: UserWarning: fused kernels are off"]),
        ("KeyError: 'quotas'", ["2026-03-02 08:50:00 INFO ready"]),
        ("KeyError: 'quotas'", CHATTER),
    ],
    ids=["an import", "the tasks start", "an earlier clock", "many lines"],
)
def test_a_set_up_scripts_error_in_another_file_is_outlived(set_up_error, after):
    write(Path("job/7.out"), log.megatron(CUT))
    write(Path("job/7.err"), traceback(set_up_error), after)
    assert [job["failure"] for job in jobs_in()] == [None]
    write(Path("job/7.err"), traceback(set_up_error), after, [TIME_LIMIT])
    assert [job["failure"]["kind"] for job in jobs_in()] == ["cancelled"]


def test_after_training_a_script_may_fail_but_not_a_rank():
    script = [*traceback("FileNotFoundError: No such file or directory: 'times.txt'"), "srun: Exited with exit code 1"]
    assert read_lines(log.megatron(Job()), script).state == "finished"
    assert read_lines(log.megatron(Job()), traceback("ValueError: x", "[rank1]: "), [VERDICT]).state == "crashed"


def test_a_crash_at_the_exit_of_an_unknown_trainer_is_no_death():
    write(Path("job/train.log"), ["Training finished.", "Segmentation fault (core dumped)"])
    assert "died" not in cli("report", "job", status=1).output
    assert failure_in(traceback("KeyError: 'lr'"), ["Training finished."])["kind"] == "exception"


BUSY = "OSError: [Errno 16] Device or resource busy: '.nfs00a1'"


@pytest.mark.parametrize(
    "caught",
    [
        frames(BUSY, "_run_finalizers", "_remove_temp_dir") * 2,
        frames(BUSY, "rmtree"),
        frames("OSError: closed", "__del__"),
        ["--- Logging error ---", *traceback("ValueError: closed file")],
        ["WARNING retrying: " + traceback("")[0], *traceback("TimeoutError: judge")[1:]],
    ],
    ids=["finalizers", "a busy file", "a destructor", "logging", "a warning"],
)
def test_a_caught_traceback_is_no_failure_while_it_ends_the_log(caught):
    assert read_lines(log.megatron(CUT), caught).failure is None


def test_a_busy_file_is_the_cause_if_the_job_dies_of_it():
    assert BUSY in read_lines(log.megatron(CUT), frames(BUSY, "rmtree"), [VERDICT]).failure.message


@pytest.mark.parametrize(
    ("waiting", "silent"), [((1, 2, 3), 0), ((0, 1, 3), 2), ((0, 1, 2, 3), None), ((1,), None), ((0, 3), None)]
)
def test_the_silent_rank_before_step_1(waiting, silent):
    lines = [WATCHDOG.format(rank) for rank in waiting]
    lines[0] = "Map: 50 examples [09:58, 1.10 examples/s]" + lines[0]
    failure = failure_in(lines, ["  what():  Watchdog caught collective operation timeout"])
    assert (failure["kind"], failure["rank"], failure["is_certain"]) == ("communication", silent, False)


def test_an_error_that_is_printed_twice_keeps_its_rank():
    error = "OSError: [Errno 122] Disk quota exceeded"
    assert failure_in(traceback(error), traceback(error, "[rank1]: "))["rank"] == 1


def test_a_rank_that_names_itself():
    assert failure_in(traceback("AssertionError: Rank 3: found NaN in local grad norm"))["rank"] == 3


def test_only_a_verdict_confirms_that_the_process_ended():
    lines = [*log.megatron(CUT), *traceback("KeyError: 'lr'")]
    assert [read_lines(lines, more).failure.is_confirmed for more in ([], [VERDICT])] == [False, True]


@pytest.mark.parametrize(
    ("line", "has_unread_steps"),
    [
        ("epoch 2 batch 500 of 500, loss 1.7", True),
        ("INFO: Iter 20/20000 | Lr: 0.01 | Loss: 1.99", True),
        ("Training Progress:  40%|####   | 80/200 [5:00:00<7:30:00, 225.00s/it]", True),
        ("Loading checkpoint shards: 100%|####| 2/2 [00:03<00:00,  1.6s/it]", False),
        ("aux_loss: 0.1", False),
    ],
)
def test_steps_that_we_cannot_read_are_no_death_before_step_1(line, has_unread_steps):
    write(Path("job/train.log"), [line], traceback("KeyError: 'lr'"))
    assert [job["has_unread_steps"] for job in jobs_in()] == [has_unread_steps]


def test_each_failed_attempt_of_torchrun_is_one_job():
    for attempt in range(2):
        for rank in range(4):
            folder = Path(f"job/none_abcd1234/attempt_{attempt}/{rank}")
            write(folder / "stdout.log", ["ready"])
            write(folder / "stderr.log", traceback(f"KeyError: {attempt}") if rank == 2 else ["a warning"])
    found = [(job["failure"]["message"], job["failure"]["rank"]) for job in jobs_in()]
    assert found == [("KeyError: 0", 2), ("KeyError: 1", 2)]


def test_a_short_message_keeps_the_words_of_the_cause():
    message = "RuntimeError: vague\n    ^^^^\n" + "x" * 900 + " No space left on device " + "y" * 900
    for most_lines in (1, 2):
        lines = shortened(message, most_lines, line_chars=100)
        assert len(lines) == most_lines and "No space left on device" in lines[-1] and len(lines[-1]) <= 100
    assert shortened("first\nKeyError: Caught it\nValueError: inner", 1, 100) == ["ValueError: inner"]


def test_a_symptom_is_given_as_likely():
    assert headline(read_lines(log.megatron(CUT), ["Killed"]).failure).startswith("probably a killed process")
    assert "host memory" in " ".join(cli("report", "train.log").stdout.split())


def test_the_last_of_a_chain_of_unknown_errors_leads():
    failure = failure_in(
        traceback("TimeoutError: Timed out waiting for response"),
        ["The above exception was the direct cause of the following exception:"],
        traceback("wandb.errors.CommError: Run initialization has timed out"),
    )
    assert (failure["kind"], failure["line"]) == ("exception", len(Path("job/train.log").read_text().splitlines()))
    assert failure["message"].startswith("wandb.errors.CommError") and "TimeoutError" in failure["message"]


def test_a_kill_has_its_rank_without_the_launchers_summary():
    failure = failure_in([VERDICT.replace("exitcode: 1", "exitcode: -9")])
    assert (failure["kind"], failure["rank"]) == ("killed", 1)


def test_a_wait_for_the_tcp_store_is_not_hccls():
    error = "RuntimeError: [3] is setting up HCCL communicator, but store->get('0') got error: wait timeout after 6ms"
    lines = [line.replace("lib.py", "/app/verl/main_ppo.py") for line in frames(error, "main")]
    assert "(actor_rollout_ref.nccl_timeout)" in failure_in(lines)["advice"]
    lines.insert(-1, '  File "/app/verl/workers/engine_workers.py", line 89, in __init__')
    assert "(timeout_second, verl/workers/engine_workers.py)" in failure_in(lines)["advice"]


@pytest.mark.parametrize(("bars_after", "state"), [([], "crashed"), ([30], "crashed"), ([31, 40], "aborted")])
def test_only_a_step_beyond_an_error_outlives_it(bars_after, state):
    def bars(*steps):
        return [f"{step * 2}%|##| {step}/50 [00:{step:02}<00:10,  1.00s/it]" for step in steps]

    rows = [str({"loss": 2 - step / 50, "learning_rate": 1e-4, "epoch": step / 50}) for step in (10, 20, 30, 40)]
    before = [*bars(0, 10), rows[0], *bars(20), rows[1], *bars(30)]
    after = [rows[2], *bars(*bars_after), *rows[3 : 2 + len(bars_after)]]
    assert read_lines(before, frames("TypeError: cannot pickle", "_save_checkpoint"), after).state == state


@pytest.mark.parametrize(
    ("age_s", "step_s", "after", "state"),
    [(0, 1, [], "running"), (0, 1, [VERDICT], "crashed"), (400, 1, [], "crashed"), (700, 200, [], "running")],
)
def test_a_traceback_needs_a_verdict_or_silence_to_be_a_death(age_s, step_s, after, state, monkeypatch):
    now = datetime.now().replace(microsecond=0) - timedelta(seconds=age_s)
    rows = [
        f" [{now - timedelta(seconds=step_s * (8 - step))}] iteration {step}/ 99 |"
        f" elapsed time per iteration (ms): {step_s}000 | lm loss: {3 - step / 10} |"
        for step in range(1, 9)
    ]
    (run,) = cli_json("report", write(Path("a.log"), rows, traceback("OSError: a cut image"), after))["runs"]
    assert (run["state"], run["failure"] is None) == (state, state == "running")
    assert any("a cut image" in note for note in run["warnings"]) == (state == "running")
    cli("backfill", "a.log")
    stored = stored_run("swanlog")
    assert stored.state == state.replace("running", "aborted")
    assert ("run/failure" in stored.config) == (state == "crashed")
    later = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: later)
    cli("backfill", "a.log")
    assert stored_run("swanlog").state == "crashed"


@pytest.mark.parametrize("rank", [0, 1])
def test_among_ranks_the_clocks_decide_and_else_the_known_cause(rank):
    errors = {rank: "torch.OutOfMemoryError: CUDA out of memory.", 1 - rank: "KeyError: 'lr'"}
    for number, error in errors.items():
        write(Path(f"job/worker_{number}.log"), traceback(error))
    assert [(job["failure"]["kind"], job["failure"]["rank"]) for job in jobs_in()] == [("device_memory", rank)]
    for minute, (number, error) in zip((9, 1), errors.items(), strict=True):
        write(Path(f"job/worker_{number}.log"), [f"2026-03-02 10:0{minute}:00 loading"], traceback(error))
    assert [(job["failure"]["kind"], job["failure"]["rank"]) for job in jobs_in()] == [("exception", 1 - rank)]


def test_of_two_known_causes_the_first_is_certain_only_by_the_clocks():
    errors = ("torch.OutOfMemoryError: CUDA out of memory.", "OSError: [Errno 28] No space left on device")
    for clocks, is_certain in ((("", ""), False), (("2026-03-02 10:01:00", "2026-03-02 10:09:00"), True)):
        for rank, (clock, error) in enumerate(zip(clocks, errors, strict=True)):
            write(Path(f"job/worker_{rank}.log"), [f"{clock} loading"], traceback(error))
        (job,) = jobs_in()
        assert (job["failure"]["kind"], job["failure"]["is_certain"]) == ("device_memory", is_certain)


def test_a_known_error_after_unread_steps_is_not_called_unknown():
    rows = [f"Epoch 1 step {step} Loss: 0.5" for step in range(2)]  # too few to guess their pattern
    said = cli("report", write(Path("a.log"), rows, traceback("RuntimeError: CUDA error: x")), status=1).output
    assert "a device error" in said and "no known error" not in " ".join(said.split())


def test_with_no_known_error_the_last_lines_are_quoted_without_secrets():
    last = "giving up: the quota of made-up-7 is spent, cannot go on"
    said = " ".join(cli("report", write(Path("a.log"), log.megatron(CUT, hf_token="made-up-7"), [last])).stdout.split())
    assert "Its last lines: giving up: the quota of *** is spent" in said
    said = " ".join(cli("report", write(Path("b.log"), ["starting", last]), status=1).output.split())
    assert "cannot go on" in said and "--pattern" not in said


def test_a_death_before_the_first_step_needs_proof():
    for error, words in (("KeyError: 'lr'", "no step could be read"), ("ImportError: a", "before it logged a step")):
        assert words in cli("report", write(Path("a.log"), traceback(error)), status=1).stdout


def test_a_late_row_does_not_outlive_a_traceback_that_nobody_caught():
    lines = traceback("torch.OutOfMemoryError: CUDA out of memory.", "[rank0]: ")
    assert failure_in(lines, ["Epoch 542, Loss: 0.33"])["kind"] == "device_memory"
