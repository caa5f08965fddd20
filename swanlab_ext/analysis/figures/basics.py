"""The form's basic information: model type, scale, parallel strategy and versions."""

import re
from typing import Any

from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import short_model_name
from swanlab_ext.model.run import Run

# Each can be given with `--set name=value`.
COUNTS = {
    "nodes": say("Nodes"),
    "devices": say("Cards"),
    "tensor_parallel": "TP",
    "pipeline_parallel": "PP",
    "data_parallel": "DP",
    "context_parallel": "CP",
    "expert_parallel": "EP",
    "global_batch_size": say("Global batch size"),
    "micro_batch_size": say("Micro batch size"),
    "seq_length": say("Sequence length"),
}
TEXTS = {
    "model": say("Model"),
    "model_type": say("Model type"),
    "device_type": say("Device"),
    "framework": say("Framework"),
    "framework_version": say("Framework version"),
    "cann_version": "CANN",
    "mindspore_version": "MindSpore",
    "torch_version": "PyTorch",
}

_TOKENIZER_FILE = re.compile(r"(?:(?:^|/)tokenizer(?:\.\w+)?)+/?$")
_FAMILIES = (
    (say("MoE-like"), re.compile(r"moe|mixtral|deepseek[-_]?(?:v[23]|r1(?![-_]distill))|[-_]a\d+b")),
    (say("Llama-like"), re.compile(r"llama|qwen|mistral|baichuan|internlm|gemma|glm|deepseek|telechat|smollm|\byi-")),
    (say("GPT-like"), re.compile(r"gpt|bloom|\bopt\b")),
)


def basic_information(run: Run) -> dict[str, Any]:
    """Return the form's basic information. None stands for what the logs don't hold."""
    stated = {name: run.fact(name) for name in (*TEXTS, *COUNTS)}
    measured = None if stated["seq_length"] else _mean_length(run)
    return stated | {
        "model": stated["model"] or _tokenizers_model(run),
        "seq_length": stated["seq_length"] or measured,
        "seq_length_is_measured": measured is not None,
        "model_type": stated["model_type"] or _model_type(run),
        "framework": stated["framework"] or run.format or None,
    }


def _tokenizers_model(run: Run) -> str | None:
    """Return the name of the folder that the tokenizer came from, which is usually the model's."""
    path = run.config.get("tokenizer_name_or_path") or run.config.get("tokenizer_model")
    return short_model_name(_TOKENIZER_FILE.sub("", path)) or None if isinstance(path, str) else None


def _mean_length(run: Run) -> int | None:
    """Return the mean length of a sample with its padding, from what a callback counted."""
    padding, devices = run.get(metrics.PADDING_SHARE), run.fact("devices")
    rates, samples, times = (
        run.get(key).at(padding.steps) for key in (metrics.TOKENS_PER_S, metrics.SAMPLES_PER_S, metrics.STEP_TIME)
    )
    known = (samples > 0) & (rates > 0) & (times > 0)
    if not devices or not known.any():
        return None
    tokens = (rates * devices * times)[known] / (1 - padding.values[known])
    return round(float(tokens.sum() / (samples * times)[known].sum()))


def _model_type(run: Run) -> str | None:
    if (run.fact("experts") or 0) > 1:
        return say("MoE-like")
    names = " ".join(str(name or "") for name in (run.fact("architecture"), run.fact("model"), _tokenizers_model(run)))
    if family := next((family for family, pattern in _FAMILIES if pattern.search(names.lower())), None):
        return family
    config = run.config
    if config.get("swiglu") is True and config.get("normalization") == "RMSNorm":
        return say("Llama-like")
    if config.get("position_embedding_type") == "learned_absolute" or "GPT2" in str(config.get("tokenizer_type")):
        return say("GPT-like")
    return say("other") if run.fact("architecture") else None
