"""What a training's config records."""

from dataclasses import asdict
from typing import Any

from swanlab_ext._version import __version__
from swanlab_ext.integration.measuring.setup import Setup
from swanlab_ext.model import token_formulas
from swanlab_ext.model.facts import as_config, facts_in
from swanlab_ext.plain import flatten, plain

_ADAPTER_CONFIGS = ("peft_config", "lora_config", "prefix_config", "vera_config")
_LAYOUT_FACTS = (
    "devices",
    "nodes",
    "data_parallel",
    "tensor_parallel",
    "pipeline_parallel",
    "context_parallel",
    "expert_parallel",
)


def collect(setup: Setup) -> dict[str, Any]:
    """Return the facts under `run/`, and then the keys of SwanLab's own callbacks."""
    arguments = _settings_of(setup.args)
    architecture = _settings_of(getattr(setup.model, "config", None))
    if setup.batch_size != setup.args.train_batch_size:
        arguments["per_device_train_batch_size"] = setup.batch_size // max(setup.args.n_gpu, 1)
    config = {"FRAMEWORK": setup.framework.name, **architecture, **arguments}
    config |= {f"model.{key}": value for key, value in architecture.items() if config[key] != value}
    config |= _adapter_settings(setup.model)
    config |= _parameter_counts(setup, has_peft="peft_config" in config)
    if trial_name := getattr(setup.state, "trial_name", None):
        config[f"{setup.framework.name}_trial_name"] = trial_name
    if trial := getattr(setup.state, "trial_params", None):
        config["trial_params"] = plain(trial)
    config["world_size"] = setup.layout.ranks
    return as_config(_facts(setup, config)) | config


def _settings_of(holder: Any) -> dict[str, Any]:
    data = plain(holder.to_dict() if hasattr(holder, "to_dict") else holder)
    return data if isinstance(data, dict) else {}


def _adapter_settings(model: Any) -> dict[str, Any]:
    settings = {}
    for name in _ADAPTER_CONFIGS:
        adapters = getattr(model, name, None)
        if isinstance(adapters, dict):
            settings[name] = {adapter_name: _settings_of(adapter) for adapter_name, adapter in adapters.items()}
        elif adapters is not None:
            settings[name] = _settings_of(adapters)
    return settings


def _parameter_counts(setup: Setup, has_peft: bool) -> dict[str, int]:
    size = setup.size
    if not size.parameters:
        return {}
    counts = {"model_num_parameters": size.parameters, "model_trainable_parameters": size.trained_parameters}
    if setup.layout.parameter_shards > 1:
        return {f"{name}_on_rank_0": count for name, count in counts.items()}
    if has_peft:
        counts |= {"peft_model_trainable_params": size.trained_parameters, "peft_model_all_param": size.parameters}
    return counts


def _facts(setup: Setup, config: dict[str, Any]) -> dict[str, Any]:
    layout = setup.layout
    versions = setup.framework.versions()
    per_replica = setup.batch_size * setup.args.gradient_accumulation_steps
    return {
        **{name: value for name, value in facts_in(flatten(config)).items() if name != "seq_length"},
        **{name: value for name, value in asdict(layout).items() if name in _LAYOUT_FACTS},
        "framework": setup.framework.name,
        "framework_version": versions.get(f"{setup.framework.name}_version"),
        **versions,
        "swanlab_ext_version": __version__,
        "global_batch_size": per_replica * (layout.data_parallel if layout.ranks > 1 else 1),
        "total_steps": getattr(setup.state, "max_steps", 0) or None,
        "tokens_formula": token_formulas.NON_PADDING,
    }
