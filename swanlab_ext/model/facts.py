"""Facts: the few settings that mean the same in every framework. They are stored in a config as `run/<name>`."""

import re
from collections.abc import Mapping
from typing import Any

PREFIX = "run/"
REACHED_STEP = "reached_step"  # of a launch without readable steps, whose progress bar shows that it trained
NUMBERED_ROWS = "numbered_rows"  # true of a run in a report whose steps only count its rows
EARLY_STOPPING = "early stopping"  # a value of `run/stop_reason`
# What a callback saw in the first batches. These are whole keys.
TRAINED_TOKEN_SHARE = "data/trained_token_share"
END_TOKEN_IS_TRAINED = "data/end_token_is_trained"
# The facts that a throughput needs, and the flags that supply them.
FLAGS = {"devices": "--devices", "seq_length": "--seq-length", "global_batch_size": "--global-batch-size"}

# Each fact's names in the frameworks' settings, most trusted first.
COUNTS = {
    "devices": ("world_size", "device_num"),
    "nodes": ("nnodes",),
    "seq_length": ("seq_length",),
    "max_length": ("cutoff_len", "max_seq_length"),
    "global_batch_size": ("global_batch_size",),
    "micro_batch_size": ("micro_batch_size", "per_device_train_batch_size"),
    "total_steps": ("train_iters", "max_steps", "total_training_steps"),
    "tensor_parallel": (
        "tensor_model_parallel_size",
        "tensor_parallel_size",
        "tp_size",
        "tensor_parallel_degree",
        "model_parallel",
        "tensor_parallel",
    ),
    "pipeline_parallel": (
        "pipeline_model_parallel_size",
        "pipeline_parallel_degree",
        "pipeline_stage",
        "pipeline_parallel",
    ),
    "data_parallel": ("data_parallel_size", "dataset_world_size", "data_parallel"),
    "context_parallel": ("context_parallel_size", "cp_size", "context_parallel_degree", "context_parallel"),
    "expert_parallel": ("expert_model_parallel_size", "expert_parallel_size", "ep_size", "expert_parallel"),
    "layers": ("num_layers", "num_hidden_layers", "n_layer"),
    "hidden_size": ("hidden_size", "n_embd"),
    "experts": ("num_experts", "num_local_experts", "n_routed_experts", "expert_num"),
    "parameters": ("model_num_parameters",),
}
TEXTS = {
    "model": ("model_name_or_path", "model.path", "partial_pretrain", "model_name", "_name_or_path", "model_id"),
    "architecture": ("model.arch.type", "model_type"),
    "save_dir": ("save", "default_local_dir", "output_dir"),
    "load_dir": ("load",),
    "job_name": ("experiment_name",),
}

# Sections that repeat the same names for something other than the model being trained.
_ASIDE = re.compile(
    r"(?:^|\.)(?:rollout|ref|ref_config|critic|reward\w*|distillation|teacher\w*|draft\w*|inference|generate_config"
    r"|eval_\w+|vision\w*|visual|audio\w*)\."
)
_ENUM = re.compile(r"<?[A-Z][A-Za-z]*\.[A-Za-z_]+(?:: .*>)?")  # such as Megatron's ModelType.encoder_or_decoder


def facts_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the facts that a flat, dotted config states."""
    by_name: dict[str, list[tuple[str, Any]]] = {}
    # In a Hugging Face model's own config, `seq_length` is the longest context that it allows.
    keys = [key for key in config if key != "seq_length" or "transformers_version" not in config]
    for key in sorted(keys, key=lambda key: key.count(".")):
        path = "." + key.replace("-", "_").lower()
        if not _ASIDE.search(path):
            by_name.setdefault(path.rpartition(".")[2], []).append((path, config[key]))

    def stated(aliases: tuple[str, ...]) -> list[Any]:
        """Return the values of the settings whose paths end in one of these names."""
        values = []
        for alias in aliases:
            settings = by_name.get(alias.rpartition(".")[2], [])
            values += [value for path, value in settings if path.endswith("." + alias)]
        return values

    facts: dict[str, Any] = {}
    for fact, aliases in COUNTS.items():
        counts = [value for value in stated(aliases) if type(value) is int and 0 < value < 2**63]
        if counts:
            facts[fact] = counts[0]
    for fact, aliases in TEXTS.items():
        texts = [value for value in stated(aliases) if isinstance(value, str) and value and "${" not in value]
        if texts:
            facts[fact] = texts[0]
    for fact in ("model", "architecture"):
        if _ENUM.fullmatch(facts.get(fact, "")):
            del facts[fact]
    if True in stated(("variable_seq_lengths", "no_pad_to_seq_lengths")):
        facts["variable_length"] = True
    return facts


def short_model_name(path: str) -> str:
    """Hugging Face's cache keeps a model under `models--<owner>--<name>/snapshots/<hash>`."""
    cached = re.search(r"models--[^/]+--([^/]+)/snapshots/", path)
    return cached[1] if cached else path.rstrip("/").rpartition("/")[2]


def as_config(facts: Mapping[str, Any]) -> dict[str, Any]:
    return {PREFIX + name: value for name, value in facts.items() if value is not None}


def contradict(one: Mapping[str, Any], other: Mapping[str, Any], *facts: str) -> bool:
    """Whether both state one of these facts, and not alike."""
    return any(fact in one and fact in other and one[fact] != other[fact] for fact in facts)
