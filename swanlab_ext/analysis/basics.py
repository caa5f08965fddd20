"""The form's basic information: model type, scale, parallel strategy and versions."""

import re
from typing import Any

from swanlab_ext.model.run import Run

# Each can be given with `--set name=value`.
COUNTS = {
    "nodes": "Nodes",
    "devices": "Cards",
    "tensor_parallel": "TP",
    "pipeline_parallel": "PP",
    "data_parallel": "DP",
    "context_parallel": "CP",
    "expert_parallel": "EP",
    "global_batch_size": "Global batch size",
    "micro_batch_size": "Micro batch size",
    "seq_length": "Sequence length",
}
TEXTS = {
    "model": "Model",
    "model_type": "Model type",
    "device_type": "Device",
    "framework": "Framework",
    "framework_version": "Framework version",
    "cann_version": "CANN",
    "mindspore_version": "MindSpore",
    "torch_version": "PyTorch",
}

_FAMILIES = (
    ("MoE-like", re.compile(r"moe|mixtral|deepseek[-_]?(?:v[23]|r1(?![-_]distill))|[-_]a\d+b")),
    ("Llama-like", re.compile(r"llama|qwen|mistral|baichuan|internlm|gemma|glm|deepseek|telechat|smollm|\byi-")),
    ("GPT-like", re.compile(r"gpt|bloom|\bopt\b")),
)


def basic_information(run: Run) -> dict[str, Any]:
    """None stands for what the logs don't hold."""
    stated = {name: run.fact(name) for name in (*TEXTS, *COUNTS)}
    return stated | {
        "model_type": stated["model_type"] or _model_type(run),
        "framework": stated["framework"] or run.format,
    }


def _model_type(run: Run) -> str | None:
    if (run.fact("experts") or 0) > 1:
        return "MoE-like"
    names = " ".join(str(name) for name in (run.fact("architecture"), run.fact("model")) if name).lower()
    known = names + str(run.config.get("tokenizer_name_or_path") or "").lower().rstrip("/").rpartition("/")[2]
    for family, pattern in _FAMILIES:
        if pattern.search(known):
            return family
    if run.config.get("swiglu") is True and run.config.get("normalization") == "RMSNorm":
        return "Llama-like"
    if run.config.get("position_embedding_type") == "learned_absolute" or "GPT2" in str(
        run.config.get("tokenizer_type")
    ):
        return "GPT-like"
    return "other" if run.fact("architecture") else None
