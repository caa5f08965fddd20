"""Count what is in a batch. Until a log is due, counts stay tensors on the device, so that nothing waits for it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from swanlab_ext.integration.framework import Framework

_IGNORED_LABEL = -100


@dataclass(frozen=True)
class BatchCounter:
    framework: Framework
    pad_id: int | None
    pad_is_only_padding: bool  # the tokenizer says so, and the id does not end texts as well

    @classmethod
    def of(cls, framework: Framework, model: Any, tokenizer: Any) -> "BatchCounter":
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
        pad_id = getattr(tokenizer, "pad_token_id", None)
        if isinstance(pad_id, int):
            return cls(framework, pad_id, pad_id != getattr(tokenizer, "eos_token_id", None))
        pad_id = getattr(getattr(model, "config", None), "pad_token_id", None)
        return cls(framework, pad_id if isinstance(pad_id, int) else None, False)

    def count(self, batch: Any, may_wait: bool) -> tuple[Any, Any, int] | None:
        """Samples, tokens that are not padding, and all tokens. None if the batch holds no tensor."""
        if not isinstance(batch, Mapping):
            return _samples_only(batch if isinstance(batch, list | tuple) else [batch])
        ids, mask = batch.get("input_ids"), batch.get("attention_mask")
        source = ids if ids is not None else batch.get("inputs_embeds")
        shape = tuple(getattr(source, "shape", ()))[: None if ids is not None else 2]
        if len(shape) < 2:
            return _samples_only(batch.values())
        size = math.prod(shape)
        if _has_shape(mask, shape):
            count_nonzero = self.framework.count_nonzero_now if may_wait else self.framework.count_nonzero
            return shape[0], count_nonzero(mask), size
        tokens = size if ids is None or self.pad_id is None else size - self._padding(ids, batch.get("labels"))
        positions: Any = batch.get("position_ids")
        if shape[0] == 1 and mask is None and _has_shape(positions, shape) and "cu_seq_lens_q" not in batch:
            return 1 + self.framework.count_nonzero(positions[:, 1:] == 0), tokens, size  # samples laid end to end
        return len(batch["cu_seq_lens_q"]) - 1 if "cu_seq_lens_q" in batch else shape[0], tokens, size

    def _padding(self, ids: Any, labels: Any) -> Any:
        """Without a mask: the pad tokens at either end of a row, unless the loss is computed on them."""
        text = self.framework.integers(ids != self.pad_id).cumsum(-1)
        padding = (ids == self.pad_id) & ((text == 0) | (text == text[..., -1:]))
        if not self.pad_is_only_padding and _has_shape(labels, tuple(ids.shape)):
            padding = padding & (labels == _IGNORED_LABEL)
        return self.framework.count_nonzero(padding)


def _samples_only(values: Iterable[Any]) -> tuple[int, int, int] | None:
    return next(((value.shape[0], 0, 0) for value in values if len(getattr(value, "shape", ())) > 0), None)


def _has_shape(tensor: Any, shape: tuple[int, ...]) -> bool:
    return tuple(getattr(tensor, "shape", ())) == shape
