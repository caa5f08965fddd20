"""What to do about a lack of memory. The cure depends on the phase, and never names what is on already."""

import re
from math import inf, nan

from swanlab_ext.failures.advice import Phase, Situation
from swanlab_ext.language import SEMICOLON, joined, say

_MOST_CURES = 4
_FRAGMENTED_SHARE = 0.1  # of the device
_GIB_OF_UNIT = {"bytes": 2**-30, "KiB": 2**-20, "MiB": 2**-10, "GiB": 1}
_SIZE = r"(\d{1,9}(?:\.\d{1,9})?) (bytes|[KMG]iB)"
_FIGURES = {  # of PyTorch's error
    "capacity": rf"total capaci?ty of {_SIZE}|{_SIZE} total capacity",
    "free": rf"{_SIZE} (?:is )?free",
    "allocated": rf"{_SIZE} (?:is allocated by PyTorch|already allocated)",
    "reserved": rf"{_SIZE} (?:is reserved by PyTorch but unallocated|reserved in total)",
    "unused": rf"{_SIZE} is reserved by PyTorch but unallocated",
    "wanted": rf"Tried to allocate {_SIZE}",
}

# Each setting's names in the frameworks.
_MICRO_BATCH = (
    "actor.ppo_micro_batch_size_per_gpu",
    "per_device_train_batch_size",
    "data.micro_batch_size_per_gpu",
    "micro_batch_size",
)
_MICRO_BATCH_BY_FRAME = {
    "/verl/workers/": "ppo_micro_batch_size_per_gpu",
    "transformers/trainer.py": "per_device_train_batch_size",
    "/megatron/": "--micro-batch-size",
}
_LENGTH = ("cutoff_len", "max_response_length", "seq_length", "max_seq_length", "max_length")
_RECOMPUTATION = ("enable_gradient_checkpointing", "gradient_checkpointing", "recompute")
_ENGINE_SHARE = ("rollout.gpu_memory_utilization", "vllm_gpu_memory_utilization", "gpu_memory_utilization")
_LOADER_WORKERS = ("dataloader_num_workers", "num_workers", "num_parallel_workers")
_PREPROCESSING_WORKERS = ("preprocessing_num_workers", "dataset_num_proc")


def device_memory(situation: Situation) -> str:
    """Advise on any lack of device memory."""
    phase, gib = situation.phase, {}
    if phase is Phase.ROLLOUT:
        return engine_takes_too_much(situation)
    for name, pattern in _FIGURES.items():
        if found := re.search(pattern, situation.message):
            number, unit = filter(None, found.groups())
            gib[name] = float(number) * _GIB_OF_UNIT[unit]
    capacity, has_engine = gib.get("capacity", nan), situation.key(*_ENGINE_SHARE)
    if gib.get("allocated", nan) + gib.get("reserved", 0) + gib.get("free", nan) < capacity / 2:
        if has_engine:
            return say(
                "Other processes hold most of the device's memory. If that is the rollout engine, lower {setting}.",
                setting=_engine_share(situation),
            )
        return say(
            "Other processes hold most of the device's memory. Find them with {command}, and check that each rank has "
            "a device of its own.",
            command="npu-smi info" if situation.is_on_ascend else "nvidia-smi",
        )
    if phase is Phase.LOADING:
        return say(
            "Memory ran out while the model was loaded, so a smaller batch will not help. Check that no other process "
            "holds the device, and split the model over more devices: tensor or pipeline parallelism, ZeRO-3 or FSDP."
        )
    if phase is Phase.SAVING:
        return say(
            "Memory ran out while a checkpoint was saved. Save it in shards, or move the state to the host first."
        )
    if phase is Phase.EVALUATION:
        is_unset = situation.key("eval_accumulation_steps") and situation.setting("eval_accumulation_steps") is None
        accumulate = say("set {setting}", setting="eval_accumulation_steps=1") if is_unset else None
        cures = [_lower(situation, "per_device_eval_batch_size"), accumulate, say("evaluate on shorter samples")]
        return say("Memory ran out in an evaluation. Do one of these: {cures}.", cures=joined(SEMICOLON, cures))
    if phase is Phase.LOG_PROBS:
        is_dynamic = situation.setting("rollout.log_prob_use_dynamic_bsz") is True
        return say(
            "Memory ran out while log probabilities were computed. Lower {setting}, or the response length.",
            setting="log_prob_max_token_len_per_gpu" if is_dynamic else "log_prob_micro_batch_size_per_gpu",
        )
    cures = [*_cures_for_update(situation)]
    is_fragmented = gib.get("unused", 0) >= max(_FRAGMENTED_SHARE * capacity, gib.get("wanted", inf))
    if is_fragmented and not has_engine and "/verl/" not in situation.traceback:  # an engine does not bear this cure
        variable = "PYTORCH_NPU_ALLOC_CONF" if situation.is_on_ascend else "PYTORCH_CUDA_ALLOC_CONF"
        cures.insert(0, say("set {setting}", setting=f"{variable}=expandable_segments:True"))
    listed = joined(SEMICOLON, cures[:_MOST_CURES])
    if phase is None and not situation.has_trained:
        return say(
            "If the model was still being loaded, split it over more devices, or free the device. Otherwise do one "
            "of these: {cures}.",
            cures=listed,
        )
    return say("Do one of these: {cures}.", cures=listed)


def engine_takes_too_much(situation: Situation) -> str:
    return say(
        "The rollout engine could not get the memory that it asked for. Lower {setting}, and check that no other "
        "process holds the device.",
        setting=_engine_share(situation),
    )


def engine_has_too_little(situation: Situation) -> str:
    return say(
        "The rollout engine's share of memory leaves no room for its KV cache. Raise {setting}, or lower "
        "{length}, or raise the engine's tensor parallel size.",
        setting=_engine_share(situation),
        length=situation.key("vllm_max_model_length", "vllm_max_model_len") or "max_model_len",
    )


def host_memory(situation: Situation) -> str:
    offloading = [key for key, value in situation.config.items() if key.endswith("_offload") and value is True]
    cures = [
        say("give the job more host memory"),
        None if situation.has_trained else _lower(situation, *_PREPROCESSING_WORKERS),
        _lower(situation, *_LOADER_WORKERS) or say("run fewer data workers on each node, if there are several"),
        say("turn off {setting}", setting=offloading[0]) if offloading else None,
    ]
    return say("Do one of these: {cures}.", cures=joined(SEMICOLON, cures))


def _cures_for_update(situation: Situation) -> list[str]:
    """Return the changes that this run's settings leave open, those that keep the result first."""
    is_dynamic = situation.setting("actor.use_dynamic_bsz") is True
    cures = [_lower(situation, "actor.ppo_max_token_len_per_gpu") if is_dynamic else _lower(situation, *_MICRO_BATCH)]
    if situation.key("recompute_granularity"):  # Megatron
        is_on = situation.setting("recompute_granularity") == "full" or situation.setting("checkpoint_activations")
        flags = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
        cures.append(None if is_on else say("set {setting}", setting=flags))
    elif key := situation.key("disable_gradient_checkpointing"):  # LLaMA-Factory, where it is on by default
        cures.append(say("turn off {setting}", setting=key) if situation.config[key] else None)
    else:
        cures.append(_turn_on(situation, *_RECOMPUTATION))
    # VeRL's optimizer_offload is no cure: the state is back on the device before the update begins.
    cures += [_turn_on(situation, "use_distributed_optimizer"), _lower(situation, *_LENGTH)]
    if not any(cures):  # the log shows no settings
        names = [name for frame, name in _MICRO_BATCH_BY_FRAME.items() if frame in situation.traceback]
        cures = [
            say("lower {setting}, if it is above 1", setting=names[0] if names else say("the batch size per device")),
            say("turn on gradient checkpointing, if it is off"),
            say("shorten the sequences"),
        ]
    return [*filter(None, cures), say("split the model over more devices")]


def _lower(situation: Situation, *names: str) -> str | None:
    """Return the advice to lower the first of these settings that has a number, unless that is at its least."""
    for name in names:
        value = situation.setting(name)
        if type(value) is int:
            return say("lower {setting} from {value}", setting=situation.key(name), value=value) if value > 1 else None
    return None


def _turn_on(situation: Situation, *names: str) -> str | None:
    return say("turn on {setting}", setting=situation.key(*names)) if situation.setting(*names) is False else None


def _engine_share(situation: Situation) -> str:
    if key := situation.key(*_ENGINE_SHARE):
        return say("{setting} (now {value})", setting=key, value=situation.config[key])
    return _ENGINE_SHARE[-1]
