"""What the adapters for PaddleNLP and its successor, PaddleFormers, share."""

import os
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from math import prod
from typing import Any

import paddle
import psutil

from swanlab_ext.errors import ignoring_errors
from swanlab_ext.integration.common.framework import Framework, Layout, Weight
from swanlab_ext.integration.core.callback import TrackingCallback
from swanlab_ext.integration.paddle.gradient_norm import SpreadNorm, WholeNorm
from swanlab_ext.model import metrics


def _degree(args: Any, kind: str) -> int:
    """Return the size of one kind of parallelism. PaddleFormers has renamed these, and -1 stands for not set."""
    names = (f"{kind}_parallel_degree", f"{kind}_model_parallel_size", f"{kind}_parallel_size")
    return max(1, *(getattr(args, name, 1) or 1 for name in names))


def _device_type() -> str:
    kind = paddle.device.get_device().partition(":")[0]
    if kind != "cpu":
        with ignoring_errors():  # older releases and some plug-ins do not tell the name
            module = paddle.device.cuda if kind == "gpu" else paddle.device
            return f"{kind} ({module.get_device_name()})"
    return kind


class PaddleFramework(Framework):
    """Paddle, with the Trainer of PaddleNLP or of PaddleFormers."""

    def __init__(self, name: str, trainer_class: type) -> None:
        self.name = name
        self.trainer_class = trainer_class
        self.default_tags = (name,)
        self.packages = (name, "paddlepaddle", "paddlepaddle-gpu", "paddle-custom-npu")

    def layout(self, args: Any, model: Any, trainer: Any) -> Layout:
        ranks = args.world_size
        tensor = _degree(args, "tensor")
        pipeline = _degree(args, "pipeline")
        context = _degree(args, "sep") * _degree(args, "context")
        expert = _degree(args, "expert")
        nodes = os.environ.get("PADDLE_NNODES", "1" if ranks == 1 else "")
        gathers_weights = any(option.value == "stage3" for option in getattr(args, "sharding", ()))
        return Layout(
            device_type=_device_type(),
            ranks=ranks,
            rank=args.process_index,
            devices=ranks,
            nodes=int(nodes) if nodes.isdigit() else None,
            data_parallel=args.dataset_world_size,
            tensor_parallel=tensor,
            pipeline_parallel=pipeline,
            context_parallel=context,
            expert_parallel=expert,
            # Later pipeline stages may be handed no input at all.
            counts_here=args.tensor_parallel_rank == 0 and args.pipeline_parallel_rank == 0,
            counting_ranks=max(ranks // (tensor * pipeline), 1),
            token_copies=1 if getattr(args, "split_inputs_sequence_dim", True) else context,
            sample_copies=context,
            parameter_shards=tensor * pipeline,
            holds_output_layer=args.pipeline_parallel_rank == pipeline - 1,
            forward_waits=gathers_weights or tensor * pipeline * context * expert > 1,
        )

    def weights(self, model: Any) -> Iterator[Weight]:
        for prefix, layer in model.named_sublayers(include_self=True):
            for name, tensor in layer.named_parameters(prefix, include_sublayers=False):
                yield Weight(name, prod(tensor.shape), not tensor.stop_gradient, type(layer).__name__, id(tensor))

    def layers(self, model: Any) -> list[Any]:
        return model.sublayers(include_self=True)

    def on_device(self, arrays: Mapping[str, Any], model: Any) -> dict[str, Any]:
        return {name: paddle.to_tensor(array) for name, array in arrays.items()}

    def floats(self, tensor: Any) -> list[Any]:
        return tensor.astype("float32").tolist()

    def integers(self, array: Any) -> Any:
        return (array if paddle.is_tensor(array) else paddle.to_tensor(array)).astype("int64")

    def timing_event(self, args: Any) -> Any:
        return None if paddle.device.get_device() == "cpu" else paddle.device.Event(enable_timing=True)

    def hook_forward(self, model: Any, before: Callable[..., None], after: Callable[..., None]) -> list[Any]:
        return [model.register_forward_pre_hook(before), model.register_forward_post_hook(after)]

    def key_value_store(self) -> Any:
        if not paddle.distributed.is_initialized():
            return None
        store = paddle.base.core.create_or_get_global_tcp_store()
        master = os.environ.get("PADDLE_MASTER") or os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").partition(",")[0]
        send_at_once(int(master.rpartition(":")[2]))
        return store

    def peak_memory_bytes(self, args: Any) -> int | None:
        kind, _, index = paddle.device.get_device().partition(":")
        return None if kind == "cpu" else paddle.base.core.device_memory_stat_peak_value("Allocated", int(index or 0))

    @contextmanager
    def generating(self, model: Any) -> Iterator[None]:
        modes = [(layer, layer.training) for layer in self.layers(model)]
        was_training = model.training
        random_state = paddle.get_rng_state()
        try:
            model.eval()
            with paddle.no_grad():
                yield
        finally:
            if was_training:
                model.train()  # this also sets Paddle's global mode, and unmerges LoRA weights
            for layer, training in modes:
                layer.training = training
            paddle.set_rng_state(random_state)

    def generate(self, model: Any, inputs: dict[str, Any], tokenizer: Any, options: dict[str, Any]) -> list[int]:
        special = {
            name: getattr(tokenizer, name)
            for name in ("eos_token_id", "pad_token_id")
            if getattr(tokenizer, name) is not None
        }
        new_ids, _ = model.generate(**inputs, **{"decode_strategy": "greedy_search", **special, **options})
        return new_ids[0].tolist()


class PaddleCallback(TrackingCallback):
    """Adds the gradient norm and the epoch, which these Trainers log under no name or another."""

    _norm: WholeNorm | SpreadNorm | None = None

    def _before_hook(self, event: str, args: Any, state: Any, control: Any, kwargs: dict[str, Any]) -> None:
        super()._before_hook(event, args, state, control, kwargs)
        if event == "on_train_begin":
            spread = args.use_hybrid_parallel or args.sharding
            if state.is_world_process_zero:
                self._norm = SpreadNorm() if spread else WholeNorm(kwargs["model"])
        elif self._norm is None:
            return
        elif event == "on_optimizer_begin" and self._tracker.leads and _may_log(args, state.global_step + 1):
            self._norm.before_update(kwargs.get("optimizer"), kwargs.get("scaler"))
        elif event == "on_step_end":
            self._norm.after_update()
        elif event == "on_train_end":
            self._norm = None

    def _complete_row(self, values: dict[str, Any], state: Any) -> dict[str, Any]:
        row = super()._complete_row(values, state)
        if "train/progress_or_epoch" in row:
            row.setdefault(metrics.EPOCH, row["train/progress_or_epoch"])
        if "train/global_norm" in row:  # PaddleFormers logs it under hybrid parallelism
            row.setdefault(metrics.GRAD_NORM, row["train/global_norm"])
        if metrics.LOSS in row and self._norm and (norm := self._norm.take()) is not None:
            row.setdefault(metrics.GRAD_NORM, norm)
        return row


def _may_log(args: Any, step: int) -> bool:
    """Tell whether the Trainer may log at this step, so that its norm is worth taking."""
    strategy = args.logging_strategy.value
    due = step % args.logging_steps == 0 if strategy == "steps" else strategy == "epoch"
    return due or (step == 1 and args.logging_first_step)


def send_at_once(port: int) -> None:
    """Set TCP_NODELAY on our connections to the port. Paddle writes a request in pieces, which else costs 40 ms."""
    for connection in psutil.net_connections("tcp"):
        if connection.pid == os.getpid() and connection.raddr and connection.raddr.port == port:
            with suppress(OSError), socket.socket(fileno=os.dup(connection.fd)) as same:
                same.setblocking(True)  # as Paddle has it, whatever Python's default timeout is
                same.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
