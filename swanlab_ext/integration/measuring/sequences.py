"""Take a batch apart into its sequences, and tell whether a sequence is in the format of a chat."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from swanlab_ext.analysis.robust import Flags
from swanlab_ext.model.series import Ints

IGNORED_LABEL = -100
_ANY_QUESTION = "swanlab-ext-question"


class TokenSequence(NamedTuple):
    """One example without its padding. An encoder-decoder model's has the input, and then the target."""

    tokens: Ints
    input_length: int
    is_trained: Flags | None = None  # for each token; None if the labels are not of tokens
    is_written: bool = False  # the model learns to write the trained tokens, and not to tag them or to fill gaps


def sequences_in(tensors: Mapping[str, Any], is_encoder_decoder: bool) -> list[TokenSequence]:
    """Return the sequences in what `BatchCounter.token_tensors` gave. This waits for the device."""
    batch = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    if not batch:
        return []
    ids = batch["input_ids"]
    labels = batch.get("labels")
    if labels is None and np.shape(batch.get("completion_mask", ())) == ids.shape:  # TRL's preference pairs
        labels = np.where(batch["completion_mask"], ids, IGNORED_LABEL)
    positions = batch.get("positions", np.ones(ids.shape))
    sequences = []
    for row, is_real in enumerate(batch.get("is_real", np.ones(ids.shape))):
        places = np.flatnonzero(is_real)
        starts = np.flatnonzero(positions[row, places] == 0)  # of packed sequences
        for own in filter(len, np.split(places, starts)):
            tokens = ids[row, own]
            if is_encoder_decoder and labels is not None:
                both = np.append(tokens, labels[row][labels[row] != IGNORED_LABEL])
                sequences.append(TokenSequence(both, len(tokens), np.arange(len(both)) >= len(tokens), True))
            elif labels is not None and labels.shape == ids.shape:
                sequences.append(_with_labels(tokens, labels[row, own]))
            else:
                sequences.append(TokenSequence(tokens, len(tokens)))
    return sequences


def _with_labels(tokens: Ints, labels: Ints) -> TokenSequence:
    """In transformers a label stands at the place of its token, and in Paddle one place before it."""
    has_label = labels != IGNORED_LABEL
    if (labels == tokens)[has_label].all():
        return TokenSequence(tokens, len(tokens), has_label, True)
    if (labels[:-1] == tokens[1:])[has_label[:-1]].all():
        whole = np.append(tokens, labels[-1]) if has_label[-1] else tokens
        return TokenSequence(whole, len(tokens), np.append(False, has_label)[: len(whole)], True)
    return TokenSequence(tokens, len(tokens), has_label)


def text_tokenizer(tokenizer: Any) -> Any:
    """Return the tokenizer itself, or the one that a processor holds."""
    return getattr(tokenizer, "tokenizer", tokenizer)


def text_of(tokenizer: Any, tokens: Any, with_special_tokens: bool = True) -> str:
    ids = [int(token) for token in tokens if token >= 0]  # a negative one stands for an image or the like
    return text_tokenizer(tokenizer).decode(ids, skip_special_tokens=not with_special_tokens)


def as_chat(tokenizer: Any, prompt: Any) -> str:
    """Return a text or a list of messages in the tokenizer's chat template, up to where the answer begins."""
    takes_a_text = type(tokenizer.chat_template).__name__ == "ChatTemplate"  # PaddleNLP's older kind
    if isinstance(prompt, str) and not takes_a_text:
        prompt = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)


def is_chat(tokenizer: Any, tokens: Ints) -> bool:
    """Tell whether the tokens hold what the chat template puts between a question and its answer."""
    if not getattr(tokenizer, "chat_template", None):
        return False
    # Some templates ask for thinking here, which the data need not have.
    between = as_chat(tokenizer, _ANY_QUESTION).partition(_ANY_QUESTION)[2].partition("<think>")[0]
    return bool(between.strip()) and "".join(between.split()) in "".join(text_of(tokenizer, tokens).split())
