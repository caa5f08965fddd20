"""What the first batches show of the training data. Only numbers come out of here, and no text."""

from collections.abc import Callable
from typing import Any

import numpy as np

from swanlab_ext.integration.measuring.batches import BatchCounter
from swanlab_ext.integration.measuring.sequences import TokenSequence, is_chat, sequences_in, text_tokenizer
from swanlab_ext.integration.measuring.setup import Setup
from swanlab_ext.model.facts import END_TOKEN_IS_TRAINED, TRAINED_TOKEN_SHARE

_ENOUGH_ROWS = 32
_MOST_BATCHES = 16


class FirstBatches:
    """Keeps copies of the first batches on the device until the Trainer waits for it, and then gives the facts.

    The very first one is read at once, since the device has no work yet. So is the next while the labels look wrong.
    """

    def __init__(self, setup: Setup, counter: BatchCounter, store: Callable[[dict[str, Any]], None]) -> None:
        self.wants_more = True
        self.sequences: list[TokenSequence] = []
        self._counter = counter
        self._store: Callable[[dict[str, Any]], None] | None = store
        self._tokenizer = setup.tokenizer
        self._is_encoder_decoder = setup.is_encoder_decoder
        self._max_length = _max_length(setup)
        strategy = getattr(setup.args, "train_sampling_strategy", None)
        self._longest_come_first = getattr(setup.args, "group_by_length", False) or strategy == "group_by_length"
        self._unread: list[dict[str, Any]] = []
        self._batches = 0
        self._rows = 0
        self._reads_at_once = True

    def add(self, batch: Any) -> None:
        self.wants_more = False  # stays so if this batch can't be read
        if tensors := self._counter.token_tensors(batch):
            self._unread.append(tensors)
            self._batches += 1
            self._rows += tensors["input_ids"].shape[0]
            self.wants_more = self._batches < _MOST_BATCHES and self._rows < _ENOUGH_ROWS
        if self._reads_at_once:
            self.read()
            facts = self._facts()
            self._reads_at_once = facts.get(TRAINED_TOKEN_SHARE) == 0 or facts.get(END_TOKEN_IS_TRAINED) is False

    def read(self) -> None:
        """Read the copies off the device, and store the facts if there will be no more."""
        while self._unread:
            self.sequences += sequences_in(self._unread.pop(0), self._is_encoder_decoder)
        if not self.wants_more:
            self.close()

    def close(self) -> None:
        """Store the facts of what has been read, unless that is done."""
        self.wants_more = False
        self._unread = []
        if store := self._store:
            self._store = None
            store(self._facts())

    def _facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {}
        lengths = np.array([sequence.input_length for sequence in self.sequences])
        if len(lengths) and self._max_length and lengths.max() <= self._max_length:
            facts["data/at_max_length_share"] = float((lengths == self._max_length).mean())
        labelled = [sequence.is_trained for sequence in self.sequences if sequence.is_trained is not None]
        if labelled:
            tokens = sum(map(len, labelled)) if self._is_encoder_decoder else lengths.sum()
            facts[TRAINED_TOKEN_SHARE] = float(sum(flags.sum() for flags in labelled) / tokens)
        can_judge_the_end = all(sequence.is_written for sequence in self.sequences) and not self._longest_come_first
        if (
            facts.get(TRAINED_TOKEN_SHARE)
            and can_judge_the_end
            and (is_trained := self._trains_end_token()) is not None
        ):
            facts[END_TOKEN_IS_TRAINED] = is_trained
        return facts

    def _trains_end_token(self) -> bool | None:
        """Return None if the end token is not known, or if the data are no instructions and so need none."""
        tokenizer = text_tokenizer(self._tokenizer)
        end_token = getattr(tokenizer, "eos_token_id", None)
        if end_token is None:
            return None
        # A chat template may end an answer with a token of its own, and then with a line break.
        special = [*tokenizer.all_special_ids, *getattr(tokenizer, "added_tokens_decoder", ())]
        masks_prompt = []
        for tokens, _, is_trained, _ in self.sequences:
            if is_trained is None or not is_trained.any():
                continue
            ends_answer = is_trained & ~(np.append(is_trained, [False])[1:] & np.append(is_trained, [False] * 2)[2:])
            if end_token in tokens[is_trained] or np.isin(tokens[ends_answer], special).any():
                return True
            masks_prompt.append(is_trained.argmax() > 1)  # plain text may leave out its first token
        is_instructions = np.mean(masks_prompt) > 0.5 or is_chat(self._tokenizer, self.sequences[0].tokens)
        return False if is_instructions else None


def _max_length(setup: Setup) -> int | None:
    """Return the length at which examples are cut. A fast tokenizer remembers that of its last call."""
    truncation = getattr(getattr(text_tokenizer(setup.tokenizer), "backend_tokenizer", None), "truncation", None)
    stated = (
        getattr(setup.args, "max_length", None),
        getattr(setup.args, "max_seq_length", None),
        getattr(getattr(setup.trainer, "template", None), "max_length", None),  # ms-swift's
        truncation and not setup.is_encoder_decoder and truncation["max_length"],
    )
    return next((length for length in stated if type(length) is int and length > 0), None)


def data_sizes(trainer: Any) -> dict[str, int]:
    """Return how many rows the Trainer's data sets have, where they tell."""
    sizes = {}
    for name in ("train", "eval"):
        data = getattr(trainer, f"{name}_dataset", None)
        try:
            sizes[f"data/{name}_size"] = sum(map(len, data.values())) if isinstance(data, dict) else len(data)  # type: ignore[arg-type]
        except (TypeError, RuntimeError, NotImplementedError):
            continue  # there is none, or it is a stream
    return sizes
