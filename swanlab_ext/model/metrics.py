"""Metric names and throughput formulas, shared by live and backfilled runs."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from swanlab_ext import limits

LOSS = "train/loss"
LEARNING_RATE = "train/learning_rate"
GRAD_NORM = "train/grad_norm"
EPOCH = "train/epoch"
REWARD = "train/reward"
TOTAL_TOKENS = "train/total_tokens"
BATCH_SIZE = "train/global_batch_size"
EVAL_LOSS = "eval/loss"
EVAL_REWARD = "eval/reward"
TEST_LOSS = "test/loss"
ENTROPY = "rl/entropy"
KL = "rl/kl"
RESPONSE_LENGTH = "rl/response_length"
TRUNCATED_SHARE = "rl/truncated_share"
ZERO_ADVANTAGE_SHARE = "rl/zero_advantage_share"
CLIP_SHARE = "rl/clip_share"
ROLLOUT_PROB_DIFF = "rl/rollout_prob_diff"
ROLLOUT_LOGPROB_DIFF = "rl/rollout_logprob_diff"
STEP_TIME = "perf/step_time_s"
SAMPLES_PER_S = "perf/samples_per_s"
TOKENS_PER_S = "perf/tokens_per_s_per_device"
TFLOPS = "perf/tflops_per_device"
MFU = "perf/mfu"
PADDING_SHARE = "perf/padding_share"
DATA_WAIT_SHARE = "perf/data_wait_share"
PEAK_MEMORY = "perf/peak_memory_gb"
SAVE_TIME = "perf/save_time_s"
EVAL_TIME = "perf/eval_time_s"
HOOK_TIME = "perf/hook_time_s"
TIMER_PREFIX = "timing_ms/"  # then the timer, and one of min, median, second_max, max and max_rank
STRAGGLER_COMPUTE = "straggler/compute_ms"
STRAGGLER_DATA = "straggler/data_ms"
NONFINITE = "health/nonfinite"
RESTART = "events/restart"
CHECKPOINT = "events/checkpoint"

SYSTEM_PREFIX = "__swanlab__."
FINAL_PREFIX = "final/"  # of an evaluation after the training has ended
EVALUATION_PREFIXES = ("eval/", FINAL_PREFIX, "test/", "val/", "val-core/", "val-aux/")

_WHOLE_RUN = {"train_runtime", "train_samples_per_second", "train_steps_per_second", "train_loss", "total_flos"}
_ABOUT_SPEED = re.compile(r"time|per_s|flops|mfu|mem|energy|power|throughput|tps")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def samples_per_second(batch_size: Any, step_time: Any) -> Any:
    return batch_size / step_time


def tokens_per_second_per_device(tokens: Any, seconds: Any, devices: float) -> Any:
    return tokens / (seconds * devices)


def is_loss_or_norm(key: str) -> bool:
    """Whether a non-finite value under this key sets `health/nonfinite`."""
    return key.endswith(("loss", "grad_norm"))


def valid_key(key: str) -> str:
    """The nearest key that SwanLab accepts."""
    return _CONTROL.sub("_", key)[: limits.KEY_CHARS].strip("./ ") or "unnamed"


def key_for(label: str) -> str:
    """The key of a logged number that has no common name."""
    slug = re.sub(r"[^\w@]+", "_", label.lower().replace("/", " per ").replace("%", "percent")).strip("_")
    return valid_key(("perf/" if _ABOUT_SPEED.search(slug) else "train/") + slug)


@lru_cache(maxsize=4096)
def trainer_key(name: str) -> str:
    """The key that SwanLab's own callbacks give to an entry of a Trainer's log."""
    if name in _WHOLE_RUN:
        return f"single_value/{name}"
    for section in ("eval", "test"):
        if name.startswith(f"{section}_"):
            return valid_key(f"{section}/{name[len(section) + 1 :]}")
    return valid_key(f"train/{name}")


def key_for_value(key: str, value: float, held: Mapping[str, float]) -> str | None:
    """Where a value goes at a step that holds these already: SwanLab keeps only a key's first value at a step.

    A second, different value goes to `<key>_2`, and so on. None if the value is there already.
    """
    number = 1
    free = key
    while free in held:
        if math.isclose(held[free], value, rel_tol=0, abs_tol=1e-8):  # ms-swift repeats values, rounded
            return None
        number += 1
        free = f"{key}_{number}"
    return free
