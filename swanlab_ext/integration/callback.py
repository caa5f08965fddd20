"""The callback that both adapters are made of."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import swanlab

from swanlab_ext.integration.arguments import config_data, init_arguments
from swanlab_ext.integration.framework import Framework
from swanlab_ext.integration.opening import Unwanted
from swanlab_ext.integration.tracker import Tracker
from swanlab_ext.model import metrics
from swanlab_ext.store import live

_EVENTS = (
    "on_init_end", "on_train_begin", "on_train_end", "on_epoch_begin", "on_epoch_end", "on_step_begin", "on_step_end",
    "on_prediction_step", "on_evaluate", "on_predict", "on_log", "on_save", "on_substep_end", "on_optimizer_begin",
)  # fmt: skip
_PROGRESS = ("epoch", "progress_or_epoch", "num_input_tokens_seen")


class TrackingCallback(swanlab.Callback):
    """Logs a Trainer's metrics, throughput and hyperparameters to SwanLab.

    Takes every argument of `swanlab.init`, and:
        log_config: whether to record the hyperparameters.
        peak_tflops: one device's peak TFLOP/s, which turns on `perf/mfu`.
    """

    _framework: ClassVar[Framework]

    def __init__(self, *, log_config: bool = True, peak_tflops: float | None = None, **init_kwargs: Any) -> None:
        if peak_tflops is not None and not (isinstance(peak_tflops, int | float) and 0 < peak_tflops < math.inf):
            raise ValueError(f"peak_tflops must be a positive number, not {peak_tflops!r}.")
        self._tracker = Tracker(self._framework, init_arguments(init_kwargs), log_config, peak_tflops)
        self._evaluated: Mapping[str, Any] | None = None
        with self._tracker.warnings.guard("keep secrets out of the console log"):
            live.redact_captured_text()
        # The bookkeeping goes around each hook, so that a subclass need not call super(), and may be slow.
        for event in _EVENTS:
            if hook := getattr(self, event, None):
                setattr(self, event, partial(self._dispatch, event, hook))

    @property
    def name(self) -> str:
        return f"swanlab-ext-{self._framework.name}"

    def setup(self, args: Any, state: Any, model: Any = None) -> None:
        """Open the run, if none is open, and record the config. The hooks call it; so may you, at any time."""
        try:
            self._tracker.ensure(args, state, model, self)
        except Unwanted as failure:
            raise (failure.__cause__ or failure) from None
        except Exception as error:
            self._tracker.warnings.failed("set up tracking", error)

    def update_config(self, config: Mapping[str, Any]) -> None:
        """Add to the run's config, now or once it opens. These values win over the recorded ones."""
        with self._tracker.warnings.guard("store the config"):
            self._tracker.update_config(config_data(config))

    def log_prediction(self, trainer: Any, output: Any) -> None:
        """Log the metrics in the `output` of `trainer.predict(...)`, for PaddleNLP, which has no hook for it."""
        self._tracker.trainer_mark = trainer.control
        self.setup(trainer.args, trainer.state, trainer.model)
        self._log_evaluation(getattr(output, "metrics", output), trainer.state)

    def _dispatch(
        self, event: str, hook: Callable[..., Any], args: Any, state: Any, control: Any, *more: Any, **kwargs: Any
    ) -> Any:
        tracker = self._tracker
        if training := tracker.training:
            training.meter.stopwatch.pause()
        try:
            self._before(event, args, state, control, kwargs)
        except Exception as error:
            tracker.warnings.failed(f"follow {event}", error)
        try:
            result = hook(args, state, control, *more, **kwargs)
            if tracker.training_begins:
                TrackingCallback.setup(self, args, state, kwargs.get("model"))
            if event in ("on_save", "on_train_end") and tracker.leads:
                with tracker.warnings.guard(f"follow {event}"):
                    self._after(event, args, state)
            return result
        finally:
            if training := tracker.training:
                training.meter.stopwatch.resume()

    def _before(self, event: str, args: Any, state: Any, control: Any, kwargs: dict[str, Any]) -> None:
        tracker = self._tracker
        tracker.trainer_mark = control  # the one object that a Trainer keeps for life and shows to hooks
        if event == "on_init_end":
            self._check_other_loggers(args, state)
            tracker.new_trainer(args, kwargs.get("model"))
        elif event == "on_train_begin":
            self._check_other_loggers(args, state)
            tracker.training_begins = True
            tracker.tokenizer = kwargs.get("processing_class") or kwargs.get("tokenizer")
        elif (training := tracker.training) and tracker.leads:
            training.observe(event, state, control)
        if event in ("on_prediction_step", "on_step_begin", "on_train_begin"):
            self._evaluated = None

    def _after(self, event: str, args: Any, state: Any) -> None:
        tracker = self._tracker
        if experiment := tracker.experiment:
            if event == "on_train_end" and (training := tracker.training):
                experiment.trainer_mark = tracker.trainer_mark
                training.end(args)
                self._log_best(state)
            elif event == "on_save" and experiment.logs:
                experiment.log({metrics.CHECKPOINT: 1}, state.global_step)
                tracker.save_identity(args, state.global_step)

    def _log_best(self, state: Any) -> None:
        if (experiment := self._tracker.experiment) and state.best_metric is not None:
            experiment.log({"single_value/best_metric": state.best_metric}, state.global_step)
            best = {"best_metric": state.best_metric, "best_model_checkpoint": state.best_model_checkpoint}
            experiment.set_config(best, overrule=False)

    def _check_other_loggers(self, args: Any, state: Any) -> None:
        """`report_to="swanlab"` would log everything a second time, and with some versions it can't even start."""
        handler = getattr(self._framework.trainer(), "callback_handler", None)
        others = [
            c
            for c in getattr(handler, "callbacks", ())
            if type(c).__name__ == "SwanLabCallback" and not isinstance(c, TrackingCallback)
        ]
        built_in = [callback for callback in others if type(callback).__module__.startswith(self._framework.name)]
        if handler and built_in:
            handler.callbacks = [callback for callback in handler.callbacks if callback not in built_in]
        if others and state.is_world_process_zero:
            message = "report_to would log to SwanLab a second time, so its callback was removed; set report_to='none'"
            self._tracker.warnings.once(
                "twice", message if built_in else "another SwanLabCallback logs everything a second time"
            )

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **kwargs: Any) -> None:
        self.setup(args, state, model)

    def on_log(
        self,
        args: Any,
        state: Any,
        control: Any,
        model: Any = None,
        logs: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.setup(args, state, model)
        tracker = self._tracker
        if logs and self._is_evaluation(logs):
            self._log_evaluation(logs, state)
        elif logs and tracker.leads and tracker.experiment and tracker.experiment.logs:
            try:
                values = self._row({metrics.trainer_key(str(name)): value for name, value in logs.items()}, state)
                if training := tracker.training:
                    training.add_measures(values, args)
                tracker.experiment.log(values, state.global_step)
            except Exception as error:
                tracker.warnings.failed("log", error)

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        self.setup(args, state, kwargs.get("model"))
        self._log_evaluation(metrics, state)

    def on_predict(
        self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        self.setup(args, state, kwargs.get("model"))
        self._log_evaluation(metrics, state)

    def _is_evaluation(self, logs: Mapping[str, Any]) -> bool:
        """The keys don't tell: `metric_key_prefix="train"` gives those of the summary that ends a training."""
        timed = "loss" not in logs and any(str(name).endswith("_runtime") for name in logs)
        return timed and any("metric_key_prefix" in variables for variables in self._framework.trainer_frames())

    def _row(self, values: dict[str, Any], state: Any) -> dict[str, Any]:
        return {**values, "train/global_step": state.global_step}

    def _log_evaluation(self, scores: Mapping[str, Any] | None, state: Any) -> None:
        """The Trainer hands one evaluation to `on_log`, and then again to `on_evaluate`."""
        tracker, logged = self._tracker, self._evaluated or {}
        if not scores or not tracker.leads or not tracker.experiment:
            return
        with tracker.warnings.guard("log"):
            self._evaluated = {**logged, **scores}
            values = {
                _evaluation_key(str(name)): v
                for name, v in scores.items()
                if name not in logged or logged[name] is not v
            }
            tracker.experiment.log(self._row(values, state), state.global_step)


def _evaluation_key(name: str) -> str:
    """A custom `metric_key_prefix` is an evaluation too, even if it is `train`."""
    key = metrics.trainer_key(name)
    return key if key.startswith(("eval/", "test/")) or name in _PROGRESS else metrics.valid_key(f"eval/{name}")
