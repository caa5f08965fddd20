"""Log what the model says to a few prompts as it trains."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from swanlab_ext.integration.common.safety import python_random_kept
from swanlab_ext.integration.core import texts
from swanlab_ext.integration.core.arguments import check_count
from swanlab_ext.integration.core.callback import TrackingCallback
from swanlab_ext.integration.core.examples import CannotPredict, Example, Predictor
from swanlab_ext.integration.measuring.sequences import is_chat
from swanlab_ext.integration.measuring.setup import Setup


class PredictingCallback(TrackingCallback):
    """A `SwanLabCallback` that also logs the model's outputs, before the first step and as it trains.

    Args:
        prompts: texts, or lists of messages. Default: rows of the evaluation set, or else of the training set.
        references: the expected output of each prompt.
        predict_fn: `(model, tokenizer, prompts) -> outputs`, instead of greedy generation. It may take any prompts.
        every_n_epochs, every_n_steps: when to predict. None turns either off.
        examples: how many rows to take, without `prompts`.
        chat_template: whether a text goes into the tokenizer's chat template. Default: if the training data do.
        max_new_tokens, generate_kwargs: for `model.generate`.
        key: the metric's name.
    """

    # Of the training that is running. Without examples, nothing is predicted.
    _examples: Sequence[Example] = ()
    _uses_template: bool | None = None
    _predicted_at: int | None = None

    def __init__(
        self,
        prompts: Sequence[Any] | None = None,
        references: Sequence[Any] | None = None,
        predict_fn: Callable[[Any, Any, list[Any]], Sequence[Any]] | None = None,
        every_n_epochs: int | None = 1,
        every_n_steps: int | None = None,
        *,
        examples: int = 4,
        chat_template: bool | None = None,
        max_new_tokens: int = 64,
        generate_kwargs: dict[str, Any] | None = None,
        key: str = "Prediction",
        **kwargs: Any,
    ) -> None:
        if predict_fn is not None and not callable(predict_fn):
            raise TypeError("predict_fn must be a function of (model, tokenizer, prompts).")
        if prompts is not None and (isinstance(prompts, str) or not len(prompts)):
            raise ValueError("prompts must be a list of one or more prompts.")
        prompts = [] if prompts is None else list(prompts)
        if not predict_fn and not all(isinstance(prompt, str) or texts.is_messages(prompt) for prompt in prompts):
            raise ValueError("Each prompt must be a text or a list of messages. Other prompts need a predict_fn.")
        if references is not None and (isinstance(references, str) or len(references) != len(prompts)):
            raise ValueError(f"references must be a list with one entry for each of the {len(prompts)} prompts.")
        if chat_template not in (None, True, False):
            raise ValueError("chat_template must be True, False or None. The template itself is the tokenizer's.")
        check_count(every_n_epochs=every_n_epochs, every_n_steps=every_n_steps, max_new_tokens=max_new_tokens)
        check_count(examples=examples or 0)
        super().__init__(**kwargs)
        self._given = list(map(Example, prompts, [None] * len(prompts) if references is None else references))
        self._rows_to_take = examples
        self._chat_template = chat_template
        self._predict_fn = predict_fn
        self._key = key
        self._every_n_epochs = every_n_epochs
        self._every_n_steps = every_n_steps
        self._options = {"max_new_tokens": max_new_tokens, **(generate_kwargs or {})}

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._every_n_steps and state.global_step % self._every_n_steps == 0:
            self._with_model(self._predict, args, state, kwargs["model"])

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        epochs = math.ceil(round(state.epoch or 0, 6))  # a last epoch that max_steps cuts short counts as one
        if self._every_n_epochs and epochs % self._every_n_epochs == 0:
            self._with_model(self._predict, args, state, kwargs["model"])

    def _after_train_begin(self, args: Any, state: Any, model: Any) -> None:
        self._examples = ()
        self._predicted_at = None
        self._with_model(self._choose_examples, args, state, model)
        if state.global_step == 0 and self._uses_template is not None:
            self._with_model(self._predict, args, state, model)  # something to compare with

    def _with_model(self, action: Callable[[Setup], None], args: Any, state: Any, model: Any) -> None:
        """Leave the model's modes and all random streams as they were, and turn an error into a warning."""
        framework = self._framework
        warnings = self._tracker.warnings
        numpy_state = np.random.get_state()
        try:
            trainer = framework.calling_trainer()
            layout = framework.layout(args, model, trainer)
            with python_random_kept(), framework.generating(model):
                action(Setup(framework, trainer, args, state, model, self._tracker.tokenizer, layout))
        except CannotPredict as reason:
            if state.is_world_process_zero:
                warnings.once("predictions", f"predictions are not logged, because {reason}")
        except Exception as error:
            warnings.failed("make predictions", error)
        finally:
            np.random.set_state(numpy_state)

    def _choose_examples(self, setup: Setup) -> None:
        predictor = Predictor(setup)
        has_template = bool(getattr(setup.tokenizer, "chat_template", None))
        if not self._predict_fn:
            predictor.check_model()
            needs_template = self._chat_template or any(texts.is_messages(given.prompt) for given in self._given)
            if needs_template and not has_template:
                raise CannotPredict("the tokenizer has no chat template. Give it one, or give texts as prompts")
        self._examples = self._given or predictor.examples_from_data(self._rows_to_take)
        self._uses_template = bool(self._chat_template)
        if not self._given:
            sequence = predictor.training_sequence()
            if sequence and setup.state.global_step == 0:
                self._log_media({"Training example": texts.training_example(setup.tokenizer, sequence)}, 0)
        elif has_template and self._chat_template is None and not self._predict_fn:
            self._uses_template = predictor.trains_on_chats()

    def _predict(self, setup: Setup) -> None:
        """Run the model on every rank, since a sharded one needs them all, and log on rank 0."""
        step = setup.state.global_step
        if not self._examples or self._predicted_at == step:
            return
        self._predicted_at = step
        if training := self._tracker.training:
            training.meter.unreported_loss()  # or the steps that the device has queued would count as predicting
        if self._uses_template is None:  # the data are a stream, whose format only its first batch has shown
            seen = training.meter.first_batches.sequences if training else []
            self._uses_template = not seen or is_chat(setup.tokenizer, seen[0].tokens)
        if self._predict_fn:
            prompts = [example.prompt for example in self._examples]
            outputs = list(self._predict_fn(setup.model, setup.tokenizer, prompts))
        else:
            predictor = Predictor(setup)
            outputs = [predictor.answer(example, self._uses_template, self._options) for example in self._examples]
        self._log_media(texts.prediction_row(self._key, self._examples, outputs), step)

    def _log_media(self, row: dict[str, list[Any]], step: int) -> None:
        if experiment := self._tracker.experiment:
            # `auto_find_batch_size` comes to step 0 once for each size that it tries.
            held = experiment.values_at_step if step == 0 else ()
            experiment.log(
                {key: items for key, items in row.items() if items and experiment.prefix + key not in held}, step
            )
