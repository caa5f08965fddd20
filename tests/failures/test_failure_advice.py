"""What to do after a death, and where to resume. All logs and runs here are synthetic."""

import numpy as np
import pytest
import synthetic as log
from support.commands import cli, cli_json
from support.logs import read_lines
from synthetic import Job, traceback

from swanlab_ext.analysis.resuming import ResumePoint, is_known_to_lack_checkpoint, resume_point
from swanlab_ext.failures.advice import Situation
from swanlab_ext.failures.explanation import explained, failure_of_stored_run
from swanlab_ext.failures.known_errors import SIGNATURES
from swanlab_ext.language import Message
from swanlab_ext.model import metrics
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series

OOM = "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB"
FIGURES = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 80.00 GiB of which 1.00 GiB is "
    "free. {} GiB is allocated by PyTorch, and {} GiB is reserved by PyTorch but unallocated."
)
ENGINE = {"actor_rollout_ref.rollout.gpu_memory_utilization": 0.8}
TRAINER = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 8, "gradient_checkpointing": False}


def advice_for(message, frame="f", config=None, has_trained=True):
    frames = f'  File "/env/site-packages/{frame}.py", line 1, in {frame}'
    return explained(Failure("exception", message), frames, config or {}, has_trained).advice


@pytest.mark.parametrize(
    ("message", "says"),
    [
        ("Current loss scale already at minimum", "bf16"),
        ("CUDA Error: out of memory at /csrc/cumem_allocator.cpp:62", "Lower gpu_memory_utilization"),
        ("No available memory for the cache blocks", "Raise gpu_memory_utilization"),
        ("Signal 9 (SIGKILL) received by PID 7", "host memory"),
        ("3 Workers killed due to memory pressure", "fewer workers"),
        ("ImportError: flash_attn_2_cuda.cpython-310.so: undefined symbol: f", "flash-attn"),
        ("DataLoader worker (pid 7) is killed by signal: Bus error", "--shm-size"),
        ("CUDA error: uncorrectable ECC error encountered", "another node"),
        ("EI0006: Getting socket times out", "HCCL_CONNECT_TIMEOUT"),
        ("The client socket has timed out after 600s", "master address"),
        ("MemPool doesn't currently support expandable_segments", "Remove expandable_segments"),
        ("copy_d2d:a.cpp:1 NPU error, error code is 507001", "expandable_segments:False"),
        ("SetPrecisionMode NPU error, error code is 500001", "decorator"),
        ("AssertionError: Torch not compiled with CUDA enabled", "torch_npu"),
        ("Image features and image tokens do not match", "cutoff_len"),
        ("StopIteration", "fewer steps"),
        ("Expected to mark a variable ready only once", "ddp_find_unused_parameters"),
        ("EJ0001: Failed to initialize the HCCP process", "earlier job"),
        ("RuntimeError: Address already in use", "port"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a'", "Check the path"),
        ("ModuleNotFoundError: No module named 'peft'", "peft"),
    ],
)
def test_each_common_cause_has_its_own_advice(message, says):
    assert says in advice_for(message)


@pytest.mark.parametrize(
    "message", ["KeyError: 'lr'", "ValueError: x\n[ERROR] 2026 (PID:1, Device:0, RankID:0) ERR01001 OPS invalid"]
)
def test_an_unknown_error_gets_no_advice(message):
    assert advice_for(message) is None


@pytest.mark.parametrize(
    ("message", "frame", "config", "says", "does_not_say"),
    [
        (OOM, "backward", TRAINER, "lower per_device_train_batch_size from 4; turn on gradient_checkpointing", "eval"),
        (
            OOM,
            "backward",
            {"micro_batch_size": 1, "recompute_granularity": "full", "seq_length": 8},
            "seq_length",
            "batch",
        ),
        (OOM, "backward", {"recompute_granularity": None}, "--recompute-granularity full", "batch"),
        (OOM, "backward", TRAINER | {"disable_gradient_checkpointing": False}, "batch_size", "checkpointing"),
        (OOM, "from_pretrained", TRAINER, "while the model was loaded", "batch_size"),
        (OOM, "prediction_step", TRAINER, "per_device_eval_batch_size from 8", "train_batch"),
        (OOM, "compute_log_prob", ENGINE, "log_prob_micro_batch_size_per_gpu", "utilization"),
        (OOM, "vllm/worker", ENGINE, "Lower actor_rollout_ref.rollout.gpu_memory_utilization (now 0.8)", "batch"),
        (FIGURES.format("9.00", "1.00"), "backward", TRAINER, "Other processes", "batch"),
        (FIGURES.format("58.00", "20.00"), "backward", TRAINER, "expandable_segments:True", "Other"),
        (FIGURES.format("58.00", "20.00"), "backward", ENGINE, "batch", "expandable"),
    ],
)
def test_a_lack_of_memory_is_cured_by_phase_and_settings(message, frame, config, says, does_not_say):
    advice = advice_for(message, frame, config)
    assert says in advice and does_not_say not in advice, advice


def test_a_timeout_before_step_1_has_another_cure():
    timeout = "Watchdog caught collective operation timeout"
    assert "distributed_timeout_minutes" in advice_for(
        timeout, config={"distributed_timeout_minutes": 10}, has_trained=False
    )
    assert "preparing" not in advice_for(timeout)
    assert "vision tower" in advice_for(timeout, config={"run/model": "Qwen2.5-VL-7B"})


def test_the_phase_survives_a_long_traceback():
    deep = ['  File "a.py", line 1, in prediction_step', *['  File "a.py", line 1, in forward'] * 200]
    assert "evaluation" in read_lines(log.megatron(Job(last=8)), traceback("")[:3], deep, [OOM]).failure.advice


@pytest.mark.parametrize(
    "frames",
    [['  File "a.py", line 1, in from_pretrained', "    call()"], ["│ a.py:1 in from_pretrained  │", "╰─────╯"]],
    ids=["cut off", "drawn by Rich"],
)
def test_the_phase_of_a_traceback_without_its_header(frames):
    assert "while the model was loaded" in read_lines(log.megatron(Job(last=8)), frames, [OOM]).failure.advice


def test_all_advice_can_be_translated():
    situation = Situation("", "", {}, has_trained=True, rank=None)
    assert all(isinstance(row.advice_in(situation), Message) for row in SIGNATURES if row.advice)


def test_a_stored_run_gets_the_same_advice_as_its_log():
    run = read_lines(log.megatron(Job(last=8)), traceback(OOM))
    cli("backfill", "train.log")
    (stored,) = cli_json("report", "swanlog")["runs"]
    assert stored["failure"]["advice"] == run.failure.advice and "run/failure_advice" not in run.config


def test_runs_of_older_versions_and_of_callbacks_get_advice():
    config = {"run/failure": "killed", "run/failure_message": "Killed"}
    older = failure_of_stored_run(Run("a", "megatron", state="crashed", failure=Failure.from_config(config)))
    assert "host memory" in older.advice and not older.is_certain
    live = failure_of_stored_run(Run("a", "transformers", config=TRAINER, error="\n".join(traceback(OOM))))
    assert live.kind == "device_memory" and "per_device_train_batch_size" in live.advice


def run_with(saves, config, last_step=45, state="crashed"):
    def ones(steps):
        return Series.of(np.array(steps), np.ones(len(steps)), np.zeros(len(steps)))

    series = {metrics.LOSS: ones(range(1, last_step + 1))}
    if saves:
        series[metrics.CHECKPOINT] = ones(saves)
    return Run("a", "any", series=series, config=config, state=state)


@pytest.mark.parametrize(
    ("saves", "config", "trouble_from", "expected"),
    [
        ([15, 30], {"run/save_dir": "/a"}, None, (30, "/a", 15)),
        ([15, 30], {"run/save_dir": "/a", "run/checkpoint_name": "checkpoint-"}, None, (30, "/a/checkpoint-30", 15)),
        ([30, 45], {}, None, (30, None, 15)),  # it died in the save
        ([30, 45], {"run/saved_step": 45}, None, (45, None, 0)),
        ([15, 30], {"run/saved_step": 15}, None, (15, None, 30)),  # a save in the background never ended
        ([30, 45], {"run/output_dir": "/a", "transformers_last_checkpoint": "x"}, None, (45, "/a/checkpoint-45", 0)),
        ([15, 30], {}, 30, (15, None, 30)),
        ([15, 30], {"save_total_limit": 1}, 30, None),  # the good one was deleted
        ([], {"run/resumed_from": 20, "run/load_dir": "/b", "run/save_dir": "/a"}, None, (20, "/b", 25)),
        ([], {}, None, None),
    ],
)
def test_where_to_resume(saves, config, trouble_from, expected):
    assert resume_point(run_with(saves, config), trouble_from) == (expected and ResumePoint(*expected))
    assert resume_point(run_with(saves, config, state="finished")) is None


@pytest.mark.parametrize(
    ("config", "is_known"),
    [
        ({"save_interval": 1000}, True),
        ({"trainer.save_freq": -1}, True),
        ({"save_strategy": "no", "save_steps": 5}, True),
        ({"save_strategy": "epoch", "save_steps": 500}, False),
        ({"save_interval": 10}, False),
        ({}, False),
    ],
)
def test_only_settings_prove_that_there_is_no_checkpoint(config, is_known):
    assert is_known_to_lack_checkpoint(run_with([], config)) is is_known
