"""What an adapter tells the core about its framework."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Layout:
    """How a job is spread over devices, and so which ranks see the same data."""

    device_type: str  # like `cpu`, or `npu (Ascend910B3)`
    ranks: int = 1
    rank: int = 0
    devices: int = 1
    nodes: int | None = None
    data_parallel: int = 1
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    context_parallel: int = 1
    expert_parallel: int = 1
    counts_here: bool = True  # whether this rank's batches are counted
    counting_ranks: int = 1
    token_copies: int = 1  # how many counting ranks see each token
    sample_copies: int = 1
    parameter_shards: int = 1  # this rank holds one of so many parts of the model
    holds_output_layer: bool = True
    forward_waits: bool = False  # for other ranks, so that its time does not show which one is slow


class Weight(NamedTuple):
    """A parameter in one layer of a model. A tied parameter is a weight of each layer that uses it."""

    name: str
    size: int
    is_trained: bool
    layer_class: str
    parameter_id: int


class Framework(ABC):
    """The few things that differ between torch and Paddle, and between their Trainers."""

    name: str
    packages: tuple[str, ...]  # whose versions go into the config
    default_tags: tuple[str, ...] = ()
    trainer_class: type

    @abstractmethod
    def layout(self, args: Any, model: Any, trainer: Any) -> Layout:
        """Return how the job is spread over devices. The model and the Trainer may be None."""

    @abstractmethod
    def weights(self, model: Any) -> Iterator[Weight]:
        """Yield the model's weights, in the order in which it holds its layers."""

    @abstractmethod
    def layers(self, model: Any) -> list[Any]:
        """Return the model and all layers in it."""

    @abstractmethod
    def on_device(self, arrays: Mapping[str, Any], model: Any) -> dict[str, Any]:
        """Return the arrays as tensors on the model's device."""

    @abstractmethod
    def floats(self, tensor: Any) -> list[Any]:
        """Return the tensor as nested lists."""

    @abstractmethod
    def integers(self, array: Any) -> Any:
        """Return a tensor or an array as a tensor of 64-bit integers, on the same device."""

    @abstractmethod
    def timing_event(self, args: Any) -> Any:
        """Return a new event of the device, or None on the CPU."""

    @abstractmethod
    def hook_forward(self, model: Any, before: Callable[..., None], after: Callable[..., None]) -> list[Any]:
        """Have these two called around the model's forward pass, and return the hooks' handles."""

    def can_time_forward(self, args: Any, model: Any) -> bool:
        """Tell whether hooks on the model are harmless."""
        return model is not None

    def stacks_pairs(self, trainer: Any) -> bool:
        """Tell whether a batch has the chosen and the rejected answer of a preference pair as two sequences."""
        return False

    @abstractmethod
    def key_value_store(self) -> Any:
        """Return the store through which the job's processes found one another."""

    @abstractmethod
    def peak_memory_bytes(self, args: Any) -> int | None:
        """Return the most memory that this rank has allocated, or None if its device does not tell."""

    @abstractmethod
    def generating(self, model: Any) -> AbstractContextManager[None]:
        """Enter eval mode with no gradients. Restores the model's modes and the framework's random state."""

    @abstractmethod
    def generate(self, model: Any, inputs: dict[str, Any], tokenizer: Any, options: dict[str, Any]) -> list[int]:
        """Return the tokens that the model writes for a batch of one. `options` go to `model.generate`."""

    def versions(self) -> dict[str, str]:
        """Return the version of each of `packages` that is installed."""
        found = {}
        for package in self.packages:
            try:
                found[f"{package.replace('-', '_')}_version"] = version(package)
            except PackageNotFoundError:
                continue
        return found

    def _trainer_frames(self) -> Iterator[dict[str, Any]]:
        """Yield the variables of each Trainer method that led here, the innermost first."""
        frame: Any = sys._getframe(1)
        while frame:
            if frame.f_code.co_varnames[:1] == ("self",) and isinstance(frame.f_locals.get("self"), self.trainer_class):
                yield frame.f_locals
            frame = frame.f_back

    def calling_trainers(self) -> list[Any]:
        """Return the Trainers on the stack, the innermost first. No hook is given its Trainer."""
        return [variables["self"] for variables in self._trainer_frames()]

    def calling_trainer(self) -> Any:
        """Return the Trainer whose hook is running, or None."""
        return next(iter(self.calling_trainers()), None)

    def resumed_from(self, args: Any) -> Path | None:
        """Return the checkpoint that `train()` was given, which no hook is told and no attribute keeps."""
        given = [variables.get("resume_from_checkpoint") for variables in self._trainer_frames()]
        given.append(args.resume_from_checkpoint)
        return next((Path(path) for path in given if isinstance(path, str | Path)), None)
