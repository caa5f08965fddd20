"""Advice that depends on the run's `Situation`: its settings, and what it was doing when it died.

Advice that is always the same stands in its row of `known_errors.py`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from swanlab_ext.language import SPACE, joined, say

_TIMEOUT = ("ddp_timeout", "distributed_timeout_minutes", "nccl_timeout")
_NEW_VERL = "verl/workers/engine_workers.py"  # it accepts nccl_timeout, and never reads it
_TIMEOUT_BY_FRAME = {
    _NEW_VERL: f"timeout_second, {_NEW_VERL}",
    "/verl/": "actor_rollout_ref.nccl_timeout",
    "/megatron/": "--distributed-timeout-minutes",
}
_SEES_IMAGES = re.compile(r"(?i)(?:\b|_|\d)vl(?:\b|_|\d)|internvl|llava|vision|omni")
_MISSING_MODULE = re.compile(r"No module named '([\w.]{1,200})'")


class Phase(Enum):
    """What a job was doing. Each value finds the frames of a traceback that show it."""

    ROLLOUT = r"(?:-packages|/python|/vllm)/(?:vllm|sglang)/|/vllm_ascend/|, in (?:generate_sequences|wake_up)"
    LOG_PROBS = r", in compute_(?:ref_)?log_prob"
    SAVING = r", in (?:_?save(?!fig|d_|_for_backward)|\w{0,40}_save\b)"
    EVALUATION = r", in (?:_?evaluat|prediction_step|_?validat(?:e|ion_step)\b)"
    LOADING = r", in (?:from_pretrained|_?load_|init_model|_?build_model|get_model|_apply\b|_prepare_deepspeed)"
    UPDATE = r", in (?:backward|train(?:ing)?_step|update_(?:actor|critic|policy)|forward_step)"


SHOWS_PHASE = re.compile("|".join(phase.value for phase in Phase))
_ASCEND = re.compile(r"\bNPU|\bnpu|_npu|HCCL|[Aa]scend|\bacl|\bE[A-Z]\d{4}\b")


@dataclass(frozen=True)
class Situation:
    """All that is known of a death. A stored run has it too."""

    message: str
    traceback: str
    config: Mapping[str, Any]
    has_trained: bool
    rank: int | None

    @property
    def phase(self) -> Phase | None:
        """The first phase that the traceback shows, or None."""
        return next((phase for phase in Phase if re.search(phase.value, self.traceback)), None)

    @property
    def is_on_ascend(self) -> bool:
        return bool(_ASCEND.search(self.message))

    def key(self, *names: str) -> str | None:
        """Return the run's own name for the first of these settings that it has."""
        return key_in(self.config, *names)

    def setting(self, *names: str) -> Any:
        return setting_in(self.config, *names)


def key_in(config: Mapping[str, Any], *names: str) -> str | None:
    """Return the config's key for the first of these settings that it has. A name may be the end of a dotted key."""
    for name in names:
        if keys := [key for key in config if key == name or key.endswith(f".{name}")]:
            return min(keys, key=len)
    return None


def setting_in(config: Mapping[str, Any], *names: str) -> Any:
    """Return the value of the first of these settings that the config has, or None."""
    return config.get(key_in(config, *names) or "")


def timeout(situation: Situation) -> str:
    """Say where to look when ranks gave up waiting for one another."""
    if situation.rank is None:
        where = say("A timeout only shows that some rank did not arrive. Look for the rank whose log stops first.")
    else:
        where = say("Read the last lines of rank {rank}, which the others waited for.", rank=situation.rank)
    if not situation.has_trained:
        setting = next((name for frame, name in _TIMEOUT_BY_FRAME.items() if frame in situation.traceback), None)
        if situation.is_on_ascend and "store" not in situation.message.lower():  # HCCL does not govern the TCP store
            setting = "HCCL_EXEC_TIMEOUT"
        why = say(
            "Before the first step, one rank is often still preparing the data. If so, prepare it beforehand or with "
            "more workers, or raise the timeout ({setting}).",
            setting=(_NEW_VERL not in situation.traceback and situation.key(*_TIMEOUT)) or setting or "ddp_timeout",
        )
    elif _SEES_IMAGES.search(str(situation.config.get("run/model", ""))):
        why = say(
            "If text and image samples are mixed, a rank with only text skips the vision tower, and the others wait "
            "for it. A longer timeout does not cure that."
        )
    else:
        why = say("A longer timeout helps only if that rank was busy, for example with a save or an evaluation.")
    return joined(SPACE, [where, why])


def missing_module(situation: Situation) -> str:
    found = _MISSING_MODULE.search(situation.message)
    return say(
        "Python cannot find {module}. Install its package on every node, in a version that has it, or add its folder "
        "to PYTHONPATH. Check too that the job starts in the right environment.",
        module=found[1] if found else say("a module"),
    )


def loss_scale(situation: Situation) -> str:
    if situation.setting("bf16") is True:
        return say("The loss scale belongs to fp16, though bf16 is set. Turn fp16 off in DeepSpeed's settings too.")
    return say(
        "The gradients overflow in fp16. Train in bf16 if the device has it (V100 and Ascend 910A do not), or else "
        "in fp32."
    )


def nonfinite(situation: Situation) -> str:
    if situation.setting("fp16") is True:
        return say("The run uses fp16, which overflows easily. Train in bf16 if the device has it.")
    if not situation.has_trained:
        return say(
            "It happened before any step was logged, so check the loaded weights, and look for samples whose labels "
            "are all masked."
        )
    return say(
        "Resume from a checkpoint before the NaN. If it returns at the same step, check that step's data. If it "
        "returns on the same device, check that device."
    )


def truncated_images(situation: Situation) -> str:
    return say(
        "The length limit has probably cut off image tokens. Raise {setting}, or use smaller images, or drop the "
        "long samples.",
        setting=situation.key("cutoff_len", "max_prompt_length", "max_length") or "cutoff_len",
    )
