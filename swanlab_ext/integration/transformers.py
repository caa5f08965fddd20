"""SwanLab callbacks for the Hugging Face `Trainer`."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

try:
    import torch
    from transformers import Trainer, TrainerCallback
except ImportError as error:
    raise ImportError(f"This callback needs transformers: pip install 'swanlab-ext[transformers]' ({error})") from error

from swanlab_ext.integration.common.framework import Framework, Layout, Weight
from swanlab_ext.integration.core.callback import TrackingCallback
from swanlab_ext.integration.core.predictions import PredictingCallback
from swanlab_ext.integration.measuring.batches import MEDIA_INPUTS

__all__ = ["PredictionCallback", "SwanLabCallback"]

_PAIR_TRAINER = re.compile(r"(?:DPO|ORPO|CPO|Reward|Pairwise)Trainer$")


class _Transformers(Framework):
    """torch, with the Hugging Face Trainer or one that is built on it."""

    name = "transformers"
    packages = ("transformers", "torch", "torch_npu", "accelerate", "peft", "trl", "deepspeed")
    trainer_class = Trainer

    def layout(self, args: Any, model: Any, trainer: Any) -> Layout:
        ranks = args.world_size
        accelerator = getattr(trainer, "accelerator", None)
        # What `accelerate launch` sets reaches the accelerator only.
        sizes = getattr(accelerator, "parallelism_config", None) or getattr(args, "parallelism_config", None)
        deepspeed = getattr(getattr(args, "hf_deepspeed_config", None), "config", {})
        stated = (
            getattr(model, "_tp_size", 1),
            getattr(sizes, "tp_size", 1),
            deepspeed.get("tensor_parallel", {}).get("autotp_size"),
        )
        tensor = max(size or 1 for size in stated)
        # Each rank is handed whole sequences under Accelerate's context and ms-swift's sequence parallelism.
        cut_in_the_step = getattr(sizes, "cp_size", 1) or 1
        cut_in_the_step *= getattr(getattr(trainer, "template", None), "sequence_parallel_size", 1) or 1
        cut_by_the_loader = getattr(sizes, "sp_size", 1) or 1
        context = cut_in_the_step * cut_by_the_loader
        is_sharded = getattr(trainer, "is_fsdp_enabled", False) or hasattr(model, "reshard")
        is_sharded = is_sharded or deepspeed.get("zero_optimization", {}).get("stage") == 3
        spread = {device for device in getattr(model, "hf_device_map", {}).values() if device not in ("cpu", "disk")}
        replicas = max(args.n_gpu, 1) if len(spread) < 2 else 1
        return Layout(
            device_type=_device_type(args.device),
            ranks=ranks,
            rank=args.process_index,
            devices=ranks * replicas * max(len(spread), 1),
            nodes=_nodes(ranks),
            data_parallel=max(ranks * replicas // (tensor * context), 1),
            tensor_parallel=tensor,
            context_parallel=context,
            counting_ranks=ranks,
            token_copies=tensor * cut_in_the_step,
            sample_copies=tensor * context,
            forward_waits=bool(is_sharded or tensor * context > 1),
        )

    def weights(self, model: Any) -> Iterator[Weight]:
        for prefix, module in model.named_modules():
            for name, parameter in module.named_parameters(prefix, recurse=False):
                size = getattr(parameter, "ds_numel", None) or parameter.numel()  # ZeRO-3 leaves a stub
                if type(parameter).__name__ == "Params4bit":
                    size *= 2 * parameter.element_size()
                yield Weight(name, size, parameter.requires_grad, type(module).__name__, id(parameter))

    def layers(self, model: Any) -> list[Any]:
        return list(model.modules())

    def on_device(self, arrays: Mapping[str, Any], model: Any) -> dict[str, Any]:
        weight = next(model.parameters())
        tensors = {name: torch.as_tensor(array, device=weight.device) for name, array in arrays.items()}
        media = [name for name in MEDIA_INPUTS.intersection(tensors) if weight.is_floating_point()]
        return tensors | {name: tensors[name].to(weight.dtype) for name in media}

    def floats(self, tensor: Any) -> list[Any]:
        return tensor.tolist()

    def integers(self, array: Any) -> Any:
        return torch.as_tensor(array).long()

    def timing_event(self, args: Any) -> Any:
        return None if args.device.type == "cpu" else getattr(torch, args.device.type).Event(enable_timing=True)

    def hook_forward(self, model: Any, before: Callable[..., None], after: Callable[..., None]) -> list[Any]:
        return [model.register_forward_pre_hook(before, prepend=True), model.register_forward_hook(after)]

    def can_time_forward(self, args: Any, model: Any) -> bool:
        """Refuse a compiled model, whose graph a hook would break."""
        is_compiled = hasattr(model, "_orig_mod") or getattr(model, "_compiled_call_impl", None)
        by_accelerate = os.environ.get("ACCELERATE_DYNAMO_BACKEND", "no").lower() != "no"
        return model is not None and not (args.torch_compile or is_compiled or by_accelerate)

    def stacks_pairs(self, trainer: Any) -> bool:
        return any(_PAIR_TRAINER.search(kind.__name__) for kind in type(trainer).__mro__)

    def key_value_store(self) -> Any:
        return torch.distributed.distributed_c10d._get_default_store()

    def peak_memory_bytes(self, args: Any) -> int | None:
        read = getattr(getattr(torch, args.device.type, None), "max_memory_allocated", None)
        return read(args.device) if read else None

    @contextmanager
    def generating(self, model: Any) -> Iterator[None]:
        modes = {module: module.training for module in model.modules()}
        device = next(model.parameters()).device
        devices = {"devices": []} if device.type == "cpu" else {"devices": [device], "device_type": device.type}
        try:
            with ExitStack() as stack:
                stack.enter_context(torch.random.fork_rng(**devices))
                stack.enter_context(torch.no_grad())
                if type(model).__name__ == "FullyShardedDataParallel":  # `generate` goes around the wrapper's forward
                    stack.enter_context(model.summon_full_params(model, recurse=False, writeback=False))
                model.eval()
                yield
        finally:
            for module, training in modes.items():
                module.training = training
                if hasattr(module, "reshard"):  # FSDP2 keeps the root gathered after a forward pass
                    module.reshard()

    def generate(self, model: Any, inputs: dict[str, Any], tokenizer: Any, options: dict[str, Any]) -> list[int]:
        pad_id = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        ids = model.generate(**inputs, **{"do_sample": False, "pad_token_id": pad_id, **options})[0].tolist()
        return ids if model.config.is_encoder_decoder else ids[inputs["input_ids"].shape[1] :]


def _nodes(ranks: int) -> int | None:
    if "LOCAL_WORLD_SIZE" in os.environ:
        return max(ranks // int(os.environ["LOCAL_WORLD_SIZE"]), 1)
    return 1 if ranks == 1 else None


def _device_type(device: Any) -> str:
    name = getattr(getattr(torch, device.type, None), "get_device_name", None)
    return f"{device.type} ({name(device)})" if name else device.type


class SwanLabCallback(TrackingCallback, TrainerCallback):
    __doc__ = TrackingCallback.__doc__
    _framework = _Transformers()


class PredictionCallback(PredictingCallback, SwanLabCallback):
    __doc__ = PredictingCallback.__doc__
