"""All that is known of a training as it begins."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from swanlab_ext.integration.common.framework import Framework, Layout
from swanlab_ext.integration.measuring.model_size import ModelSize
from swanlab_ext.model import devices


@dataclass(frozen=True)
class Setup:
    """It holds the Trainer and the model, so nothing that outlives the training may keep it."""

    framework: Framework
    trainer: Any  # None if the hooks are called by something else
    args: Any
    state: Any
    model: Any
    tokenizer: Any
    layout: Layout
    size: ModelSize = field(default_factory=ModelSize)
    given_peak_tflops: float | None = None

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(getattr(getattr(self.model, "config", None), "is_encoder_decoder", False))

    @property
    def batch_size(self) -> int:
        """The batch size of one process. `auto_find_batch_size` lowers it without telling the arguments."""
        found = getattr(self.args, "auto_find_batch_size", False) and getattr(self.trainer, "_train_batch_size", None)
        return found or self.args.train_batch_size

    @cached_property
    def peak_tflops(self) -> float | None:
        """The peak that MFU is a share of: the user's, or else the one that the device's name tells."""
        return self.given_peak_tflops or devices.peak_tflops(self.layout.device_type)
