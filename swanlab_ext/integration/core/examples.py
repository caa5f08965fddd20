"""Run a model on prompts, which are given or are made from rows of the Trainer's own data."""

import copy
import re
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from swanlab_ext.integration.measuring.batches import MEDIA_INPUTS, BatchCounter
from swanlab_ext.integration.measuring.sequences import (
    TokenSequence,
    as_chat,
    is_chat,
    sequences_in,
    text_of,
    text_tokenizer,
)
from swanlab_ext.integration.measuring.setup import Setup

_CLASSIFIER = re.compile(r"For(?:Sequence|Image|Audio|Video)Classification$")
_WRITER = re.compile(r"(?:ForCausalLM|LMHeadModel|ForConditionalGeneration)$")
_TARGETS = ("labels", "label", "decoder_input_ids", "decoder_attention_mask")
_GIVE_PROMPTS = "Give PredictionCallback its prompts"


class CannotPredict(Exception):
    """Says why there will be no predictions, and what the user can do."""


class Example(NamedTuple):
    """One thing to predict."""

    prompt: Any  # as a `predict_fn` gets it
    reference: Any = None
    inputs: Mapping[str, Any] | None = None  # for the model. Without them, the prompt is tokenized.


class Predictor:
    """Makes examples for one training's model, and gets its answers. Use it inside `Framework.generating`."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._training_set: Any = getattr(setup.trainer, "train_dataset", None)
        model = setup.model
        kinds = {type(layer) for layer in setup.framework.layers(model)}  # an adapter hides the model's own class
        names = {base.__name__ for kind in kinds for base in kind.__mro__}
        self._classifies = any(map(_CLASSIFIER.search, names))
        can_write = any(map(_WRITER.search, names)) or getattr(model, "can_generate", lambda: True)()
        self._generates = can_write and hasattr(model, "generate") and "PipelineLayer" not in names
        self._has_tokenizer = hasattr(text_tokenizer(setup.tokenizer), "decode")

    def check_model(self) -> None:
        """Raise if only a `predict_fn` could run this model."""
        if not self._classifies and not self._generates:
            name = type(self._setup.model).__name__
            raise CannotPredict(f"a {name} can neither generate nor classify. Give PredictionCallback a predict_fn")
        if not self._classifies and not self._has_tokenizer:
            raise CannotPredict("the Trainer has no tokenizer. Give it one, or give PredictionCallback a predict_fn")

    def answer(self, example: Example, uses_template: bool, options: dict[str, Any]) -> str:
        """Return what the model writes, or a classifier's label. `options` go to `model.generate`."""
        setup = self._setup
        inputs = example.inputs
        if inputs is None:
            is_templated = uses_template or not isinstance(example.prompt, str)
            text = as_chat(setup.tokenizer, example.prompt) if is_templated else example.prompt
            inputs = _as_inputs(text_tokenizer(setup.tokenizer)(text, add_special_tokens=not is_templated)["input_ids"])
        inputs = setup.framework.on_device(inputs, setup.model)
        if not self._classifies:
            tokens = setup.framework.generate(setup.model, inputs, text_tokenizer(setup.tokenizer), options)
            return text_of(setup.tokenizer, tokens, with_special_tokens=False)
        output = setup.model(**inputs)
        output = getattr(output, "logits", output)
        logits = np.array(setup.framework.floats(output[0] if isinstance(output, tuple | list) else output)[0])
        problem = getattr(setup.model.config, "problem_type", None)
        if len(logits) == 1 or problem == "regression":
            return ", ".join(f"{value:.4g}" for value in logits)
        if problem == "multi_label_classification":
            chances = 1 / (1 + np.exp(-logits))
            chosen = np.flatnonzero(chances >= min(0.5, chances.max()))
        else:
            chances = np.exp(logits - np.logaddexp.reduce(logits))
            chosen = np.array([chances.argmax()])
        return ", ".join(f"{self._label(index)} ({chances[index]:.1%})" for index in chosen)

    def _label(self, index: Any) -> str:
        return str((getattr(self._setup.model.config, "id2label", None) or {}).get(int(index), index))

    def examples_from_data(self, count: int) -> list[Example]:
        """Take rows that are spread evenly over the evaluation set, or else the training set: the same on all ranks."""
        evaluation = getattr(self._setup.trainer, "eval_dataset", None)
        sets = [*(evaluation.values() if isinstance(evaluation, dict) else [evaluation])]
        data = next(filter(self._has_rows, [*sets, self._training_set]), None)
        if data is None:
            raise CannotPredict(f"taking rows from a stream would change the training. {_GIVE_PROMPTS}")
        count = min(count, len(data))
        return [self._example(data[number * len(data) // count]) for number in range(count)]

    def training_sequence(self) -> TokenSequence | None:
        """Return the first row of the training set, if that is no stream and has tokens."""
        data = self._training_set
        return self._first_sequence(self._batch_of(data[0])) if self._has_rows(data) and self._has_tokenizer else None

    def trains_on_chats(self) -> bool | None:
        """Tell whether the training set is in the chat template. None if its rows do not show that."""
        if sequence := self.training_sequence():
            return is_chat(self._setup.tokenizer, sequence.tokens)
        row = self._training_set[0] if self._has_rows(self._training_set) else None
        return not isinstance(row["prompt"], str) if isinstance(row, Mapping) and "prompt" in row else None

    def _has_rows(self, data: Any) -> bool:
        is_stream = any(kind.__name__ == "IterableDataset" for kind in type(data).__mro__)
        is_on_some_ranks = getattr(self._setup.args, "distributed_dataloader", False)  # Paddle's
        can_be_indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
        return can_be_indexed and not is_stream and not is_on_some_ranks and len(data) > 0

    def _batch_of(self, row: Any) -> Mapping[str, Any]:
        """Collate one row as the Trainer would. A batch that holds no named tensors comes back empty."""
        setup = self._setup
        columns = getattr(setup.trainer, "_signature_columns", None)
        if columns and setup.args.remove_unused_columns and isinstance(row, Mapping):
            row = {name: value for name, value in row.items() if name in columns}
        batch = setup.trainer.data_collator([copy.deepcopy(row)])  # some collators change their rows
        if not isinstance(batch, Mapping):
            return {}
        return setup.framework.on_device(
            {name: value for name, value in batch.items() if hasattr(value, "shape")}, setup.model
        )

    def _first_sequence(self, batch: Mapping[str, Any]) -> TokenSequence | None:
        setup = self._setup
        return next(iter(sequences_in(BatchCounter.of(setup).token_tensors(batch), setup.is_encoder_decoder)), None)

    def _example(self, row: Any) -> Example:
        batch = self._batch_of(row)
        if not batch and isinstance(row, Mapping) and "prompt" in row:  # online RL tokenizes inside its step
            return Example(row["prompt"])
        sequence = self._first_sequence(batch) if self._has_tokenizer else None
        tokenizer = self._setup.tokenizer
        if self._classifies or self._setup.is_encoder_decoder:
            prompt = text_of(tokenizer, sequence.tokens[: sequence.input_length], False) if sequence else row
            inputs = {name: tensor for name, tensor in batch.items() if name not in _TARGETS}
            return Example(prompt, self._reference(batch["labels"].tolist()[0]) if "labels" in batch else None, inputs)
        if sequence is None or MEDIA_INPUTS.intersection(batch):
            raise CannotPredict(f"the rows of the data are not text alone. {_GIVE_PROMPTS} and a predict_fn")
        prompt_tokens, rest = np.split(sequence.tokens, [self._prompt_length(sequence)])
        return Example(text_of(tokenizer, prompt_tokens), text_of(tokenizer, rest, False), _as_inputs(prompt_tokens))

    def _reference(self, labels: Any) -> Any:
        if not self._classifies:
            return text_of(self._setup.tokenizer, labels, False) if self._has_tokenizer else None
        if getattr(self._setup.model.config, "problem_type", None) == "multi_label_classification":
            return ", ".join(map(self._label, np.flatnonzero(labels)))
        (label, *more) = np.ravel(labels).tolist()
        return self._label(label) if isinstance(label, int) and not more else labels

    def _prompt_length(self, sequence: TokenSequence) -> int:
        """Cut before the first trained token. If all are trained, cut a chat at its answer, and a text in half."""
        tokens = sequence.tokens
        if sequence.is_trained is not None and sequence.is_trained.argmax() > 1:
            return int(sequence.is_trained.argmax())
        tokenizer = self._setup.tokenizer
        answer = bisect_left(range(len(tokens)), True, key=lambda length: is_chat(tokenizer, tokens[:length]))
        return answer if answer < len(tokens) else max(len(tokens) // 2, 1)


def _as_inputs(tokens: Any) -> dict[str, Any]:
    ids = np.array([tokens], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
