"""Count what is in a batch. Counts stay tensors on the device until a log is due, so that nothing waits for it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from swanlab_ext.integration.common.framework import Framework
from swanlab_ext.integration.measuring.sequences import IGNORED_LABEL, text_tokenizer
from swanlab_ext.integration.measuring.setup import Setup
from swanlab_ext.integration.measuring.totals import Counts

Shape = tuple[int, ...]

MEDIA_INPUTS = frozenset({"pixel_values", "pixel_values_videos", "images", "input_features"})


@dataclass(frozen=True)
class BatchCounter:
    """Counts a batch's samples and tokens. A sample is one example, however it is packed, stacked or repeated."""

    framework: Framework
    pad_id: int | None
    pad_is_only_padding: bool  # the tokenizer says so, and the id does not end texts as well
    sequences_per_sample: int = 1  # a preference pair is two rows
    prompt_copies: int = 0  # how often online RL hands one prompt to `training_step`

    @classmethod
    def of(cls, setup: Setup) -> "BatchCounter":
        """Make the counter for this Trainer's batches."""
        tokenizer = text_tokenizer(setup.tokenizer)
        pad_id = getattr(tokenizer, "pad_token_id", None)
        only_padding = isinstance(pad_id, int) and pad_id != getattr(tokenizer, "eos_token_id", None)
        if not isinstance(pad_id, int):
            pad_id = getattr(getattr(setup.model, "config", None), "pad_token_id", None)
        args = setup.args
        copies = getattr(args, "num_generations", 0) or 0
        copies *= getattr(args, "num_iterations", 1) or 1
        copies *= getattr(args, "steps_per_generation", 1) or 1
        sequences = 2 if setup.framework.stacks_pairs(setup.trainer) else 1
        return cls(setup.framework, pad_id if isinstance(pad_id, int) else None, only_padding, sequences, copies)

    def count(self, batch: Any) -> Counts | None:
        """Return the counts, or None if the batch holds nothing to count.

        In a batch of tokens, `samples` counts sequences. The meter divides that by `sequences_per_sample`.
        """
        if not isinstance(batch, Mapping):
            if self.prompt_copies and isinstance(batch, list):
                return Counts(len(batch) / self.prompt_copies)
            return _samples_only(batch if isinstance(batch, list | tuple) else [batch])
        shape = _shape(batch.get("input_ids")) or _shape(batch.get("inputs_embeds"))[:2]
        if len(shape) < 2:
            return _samples_only(batch.values())
        positions = _positions(batch, shape)
        is_real = self._real_tokens(batch, shape, positions)
        size = math.prod(shape)
        lengths = None if is_real is None else is_real.sum(-1)
        tokens = size if lengths is None else lengths.sum()
        if packed := self._count_packed(batch, shape, positions, is_real, tokens):
            sequences, pairs = packed
        else:
            sequences = shape[0]
            pairs = size * shape[-1] if lengths is None else (lengths * lengths).sum()
        has_media = any(batch[name] is not None for name in MEDIA_INPUTS.intersection(batch))
        return Counts(sequences, tokens, size, size * shape[-1], pairs, media_batches=int(has_media))

    def token_tensors(self, batch: Any) -> dict[str, Any]:
        """Return copies of what `sequences_in` reads, which stay on the device. Empty if the batch has no tokens."""
        shape = _shape(batch.get("input_ids")) if isinstance(batch, Mapping) else ()
        if len(shape) != 2:
            return {}
        positions = _positions(batch, shape)
        tensors = {name: batch.get(name) for name in ("input_ids", "labels", "completion_mask")}
        tensors |= {"positions": positions, "is_real": self._real_tokens(batch, shape, positions)}
        has_rows = {name: tensor for name, tensor in tensors.items() if len(_shape(tensor)) == 2}
        return {name: self.framework.integers(tensor).clone() for name, tensor in has_rows.items()}

    def _real_tokens(self, batch: Mapping[str, Any], shape: Shape, positions: Any) -> Any:
        """Return which tokens are no padding, or None if all are real.

        Padding is what the mask hides, and the pad tokens at a row's ends that no loss is computed on.
        """
        ids = _if_shaped(batch.get("input_ids"), shape)
        mask = _if_shaped(batch.get("attention_mask"), shape)
        labels = _if_shaped(batch.get("labels"), shape)
        shown = None if mask is None else mask != 0
        if ids is None or self.pad_id is None or (shown is not None and labels is None):
            return shown
        is_text = ids != self.pad_id
        texts_so_far = self.framework.integers(is_text).cumsum(-1)
        padding = ~is_text & ((texts_so_far == 0) | (texts_so_far == texts_so_far[..., -1:]))
        if labels is not None and (shown is not None or not self.pad_is_only_padding):
            padding = padding & (labels == IGNORED_LABEL)
        if shown is None:
            return ~padding
        padding = padding & shown  # LLaMA-Factory's packing leaves its padding in the mask
        if not self.pad_is_only_padding:  # one such token alone is rather the end of the text
            is_sure = self.framework.integers(padding).sum(-1).unsqueeze(-1) > 1
            padding = padding & (is_sure if positions is None else is_sure | (positions == 0))
        return shown & ~padding

    def _count_packed(
        self, batch: Mapping[str, Any], shape: Shape, positions: Any, is_real: Any, tokens: Any
    ) -> tuple[Any, Any] | None:
        """Return the sequences and the token pairs, if the batch says where each sequence in a row begins or ends.

        A sequence of n tokens has n x n pairs. That is twice the sum of its positions 0 to n - 1, and n more.
        """
        framework = self.framework
        if positions is not None:
            # Padding has the positions 0, 0, 0 or 0, 1, 2. So a sequence is counted at its second token.
            is_second = (positions[:, :-1] == 0) & (positions[:, 1:] == 1)
            if is_real is not None:
                is_second = is_second & is_real[:, 1:]
            is_later_sequence = is_second & (framework.integers(is_second).cumsum(-1) > 1)
            return shape[0] + is_later_sequence.sum(), 2 * self._sum(positions, is_real) + tokens
        if (bounds := batch.get("cu_seq_lens_q")) is not None:
            lengths = framework.integers(bounds[1:] - bounds[:-1])
            return (lengths != 0).sum(), (lengths * lengths).sum()
        ends = batch.get("attn_mask_startend_row_indices")  # for each token, where its sequence ends
        if ends is not None and len(shape) == 2 and math.prod(ends.shape) == math.prod(shape):
            ends = framework.integers(ends.reshape(list(shape)))
            is_later_sequence = ends[:, 1:] > ends[:, :-1]
            if is_real is not None:
                is_later_sequence = is_later_sequence & is_real[:, 1:]
            from_the_end = ends - framework.integers(ends >= 0).cumsum(-1)  # the positions, counted backwards
            return shape[0] + is_later_sequence.sum(), 2 * self._sum(from_the_end, is_real) + tokens
        return None

    def _sum(self, numbers: Any, is_real: Any) -> Any:
        """Add up one number for each token, without those of the padding."""
        numbers = self.framework.integers(numbers)
        return numbers.sum() if is_real is None else (numbers * self.framework.integers(is_real)).sum()


def _positions(batch: Mapping[str, Any], shape: Shape) -> Any:
    """Return each token's position in its sequence, or None if the batch does not have them."""
    positions: Any = batch.get("position_ids")
    if len(shape) != 2:
        return None
    if _shape(positions)[1:] == shape:  # multimodal models have one set for each axis
        return positions[0]
    return _if_shaped(positions, shape)


def _samples_only(values: Iterable[Any]) -> Counts | None:
    return next((Counts(value.shape[0]) for value in values if _shape(value)), None)


def _shape(tensor: Any) -> Shape:
    return tuple(getattr(tensor, "shape", ()))


def _if_shaped(tensor: Any, shape: Shape) -> Any:
    return tensor if _shape(tensor) == shape else None
