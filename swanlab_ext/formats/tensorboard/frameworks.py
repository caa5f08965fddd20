"""Which framework wrote an event file, and what its tags mean. Each gets the keys that its text log has."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from swanlab_ext import limits
from swanlab_ext.formats import mindspeed_rl
from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.megatron.log import Megatron, score_key
from swanlab_ext.formats.mindspore import mindformers
from swanlab_ext.formats.verl import Verl
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.model import metrics

_COPY_BY_SAMPLES = lazy_regex(r" vs [\w ]+$|-vs-")  # the same values again, by samples or tokens
_OF_NAMED_SET = lazy_regex(r"(.+) validation(-\S+)( ppl)?")
_MEGATRON = {
    "lm loss": metrics.LOSS,
    "learning-rate": metrics.LEARNING_RATE,
    "grad-norm": metrics.GRAD_NORM,
    "batch-size": metrics.BATCH_SIZE,
    "iteration-time": metrics.STEP_TIME,
    "throughput": metrics.TFLOPS,
    "loss-scale": "train/loss_scale",
    "lm loss validation": metrics.EVAL_LOSS,
    "lm loss validation ppl": "eval/ppl",
    "loss validation": metrics.EVAL_LOSS,
}
# It uses Megatron's tags, but in other units.
_MINDFORMERS = {
    "iteration-time": mindformers.MILLISECONDS,
    "throughput": mindformers.SAMPLES_PER_DEVICE,
    "model-flops-throughput-per-npu": metrics.TFLOPS,
}
_LOSS_TAGS = ("loss", "Loss", "train_loss", "Loss/train", "loss/train")
_RATE_TAGS = ("lr", "learning_rate")


def _usual_key(tag: str) -> str:
    section, _, name = tag.rpartition("/")
    if name in _MEGATRON and section not in ("perf", "train", "eval"):  # some forks put each tag into a section
        return _MEGATRON[name]
    if tag in _LOSS_TAGS:
        return metrics.LOSS
    if tag in _RATE_TAGS:
        return metrics.LEARNING_RATE
    if tag.startswith("train/"):
        return metrics.trainer_key(tag.removeprefix("train/"))
    if found := _OF_NAMED_SET.fullmatch(tag):
        return score_key("eval", found[2], found[1] + (found[3] or "").upper())
    if not section and name.endswith(" validation"):
        return "eval/" + metrics.key_for(name.removesuffix(" validation")).partition("/")[2]
    return metrics.valid_key(tag) if section else metrics.key_for(tag)


def _key_of_unknown_writer(tag: str) -> str:
    """Return the usual key, but keep `throughput` as it is: only Megatron's is known to be TFLOP/s."""
    key = _usual_key(tag)
    return metrics.key_for(tag) if tag.endswith("throughput") and key == metrics.TFLOPS else key


@dataclass(frozen=True)
class Framework:
    """One writer of event files."""

    label: str | None = None
    format: type[LogFormat[Any]] | None = None  # of its text log, which derives the common keys. None: a Trainer
    sign: re.Pattern[str] | None = None  # the tags that only it writes
    key_of: Callable[[str], str] = _usual_key
    setting: str | None = None  # that it also writes, where the sign is not enough


# The first that fits counts.
FRAMEWORKS = (
    Framework("megatron", Megatron, lazy_regex(r"(?:.*/)?lm loss")),
    Framework(
        "mindformers",
        mindformers.MindFormers,
        lazy_regex(r"B-samples-per-day|model-flops-throughput-per-npu"),
        lambda tag: _MINDFORMERS.get(tag) or _usual_key(tag),
    ),
    Framework("mindspeed-mm", Megatron, lazy_regex("loss"), setting="train_iters"),
    Framework(
        "mindspeed-rl",
        mindspeed_rl.MindSpeedRL,
        lazy_regex(r"train/(?:actor|grpo|timing)/.*|grpo/.*|timing/all"),
        lambda tag: mindspeed_rl.key_of(tag.removeprefix("train/")),
    ),
    Framework(
        "verl", Verl, lazy_regex(r"critic/score/mean|actor/pg_loss|train/(?:global_tokens|lr\(1e-3\)|time\(s\))")
    ),
)
UNKNOWN_WRITER = Framework(key_of=_key_of_unknown_writer)


def framework_of(tags: Collection[str], settings: Collection[str]) -> Framework:
    for framework in FRAMEWORKS:
        has_setting = framework.setting is None or framework.setting in settings
        if has_setting and framework.sign and any(map(framework.sign.fullmatch, tags)):
            return framework
    return UNKNOWN_WRITER


@lru_cache(maxsize=limits.KEYS_PER_LAUNCH)
def key_of(tag: str, rule: Callable[[str], str]) -> str | None:
    """Return a tag's key by a framework's rule, or None if it only repeats another tag."""
    return None if _COPY_BY_SAMPLES.search(tag) else rule(tag)
