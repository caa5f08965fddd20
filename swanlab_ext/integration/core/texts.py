"""Predictions, completions and training examples as SwanLab's texts. Its table shows one a row, with its caption."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import swanlab

from swanlab_ext.integration.common.process import PROCESS
from swanlab_ext.integration.core.examples import Example
from swanlab_ext.integration.core.experiment import is_media
from swanlab_ext.integration.measuring.sequences import TokenSequence, text_of

_MOST_ITEMS = 108  # SwanLab drops the rest of a key's media at one step
_MOST_CHARS = 10_000
_CAPTION_CHARS = 80
_MOST_PARTS = 20  # of a training example
_MOST_COMPLETIONS = 8  # at one step


def prediction_row(key: str, examples: Sequence[Example], outputs: Sequence[Any]) -> dict[str, list[Any]]:
    """Return the row to log. SwanLab's own media stay as they are, and a key holds only one kind of them."""
    by_kind: dict[type, list[Any]] = defaultdict(list)
    for number, (example, output) in enumerate(zip(examples, outputs, strict=True), 1):
        # A row of images or sound is named by its number only.
        prompt = example.prompt if example.inputs is None or isinstance(example.prompt, str) else f"example {number}"
        if is_media(output):
            if not output.caption:  # the local dashboard would leave the chart blank
                output.caption = _shortened(" ".join(_words(prompt).split()), _CAPTION_CHARS) or str(number)
            by_kind[type(output)].append(output)
        else:
            by_kind[swanlab.Text] += _texts(number, Prompt=prompt, Output=output, Reference=example.reference)
    row: dict[str, list[Any]] = {}
    for kind, items in by_kind.items():
        name = f"{key}/{kind.__name__.lower()}" if row else key
        for page, start in enumerate(range(0, len(items), _MOST_ITEMS), 1):
            row[name if page == 1 else f"{name} ({page})"] = items[start : start + _MOST_ITEMS]
    return row


def training_example(tokenizer: Any, sequence: TokenSequence) -> list[Any]:
    """Return the sequence in parts, each of which is trained or is not."""
    if sequence.is_trained is None:
        return []
    parts = np.split(np.arange(len(sequence.tokens)), np.flatnonzero(np.diff(sequence.is_trained)) + 1)
    return [
        _text("trained" if sequence.is_trained[part[0]] else "not trained", text_of(tokenizer, sequence.tokens[part]))
        for part in parts[:_MOST_PARTS]
    ]


def completions(logs: Mapping[str, Any]) -> list[Any]:
    """Return an even sample of the latest completions, from the `_logs` of a TRL Trainer."""
    count = len(logs["completion"])
    shown = min(count, _MOST_COMPLETIONS)
    texts = []
    for number in range(shown):
        place = number * count // shown
        rewards = ", ".join(f"{name} {values[place]:.4g}" for name, values in logs["rewards"].items())
        texts += _texts(number + 1, Prompt=logs["prompt"][place], Output=logs["completion"][place], Reward=rewards)
    return texts


def _texts(number: int, **parts: Any) -> list[Any]:
    """Return one example's texts. The report finds them again by their captions."""
    return [_text(f"{number}. {name}", part) for name, part in parts.items() if part is not None]


def _text(caption: str, content: Any) -> Any:
    return swanlab.Text(_shortened(_words(content), _MOST_CHARS), caption=caption)


def is_messages(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(m, Mapping) and "role" in m for m in value)


def _words(content: Any) -> str:
    if is_messages(content):
        content = "\n".join(f"{message['role']}: {message.get('content', '')}" for message in content)
    return PROCESS.mask(str(content))


def _shortened(text: str, most: int) -> str:
    """Leave out the middle, since a prompt's end matters as much as its beginning."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[5 - most // 2 :]}"
