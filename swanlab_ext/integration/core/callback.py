"""The callback that every adapter is made of."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import swanlab

from swanlab_ext.formats.common.rl_keys import common_rl_values
from swanlab_ext.integration.common.framework import Framework
from swanlab_ext.integration.common.process import PROCESS
from swanlab_ext.integration.common.safety import python_random_kept
from swanlab_ext.integration.core import stock
from swanlab_ext.integration.core.arguments import check_peak, config_data, init_arguments
from swanlab_ext.integration.core.opening import RaiseToUser
from swanlab_ext.integration.core.tracker import Tracker
from swanlab_ext.integration.measuring.meter import UNDECIDED
from swanlab_ext.model import metrics
from swanlab_ext.store.live import masking
from swanlab_ext.store.live.internals import IS_07

_EVENTS = (
    "on_init_end", "on_train_begin", "on_train_end", "on_epoch_begin", "on_epoch_end", "on_step_begin", "on_step_end",
    "on_prediction_step", "on_evaluate", "on_predict", "on_log", "on_save", "on_substep_end", "on_optimizer_begin",
    "on_save_hf",
)  # fmt: skip
# A copy of a callback starts without these attributes: the wrapped hooks, and what subclasses keep of a training.
_NOT_COPIED = (*_EVENTS, "_norm", "_examples")
_PROGRESS = ("epoch", "progress_or_epoch", "num_input_tokens_seen")
_PROGRESS_TEXTS = ("global_step/max_steps", "percentage", "elapsed_time", "remaining_time")  # ms-swift's
_MOST_CLASSES = 100  # in a list of scores, each of which gets a chart
# As in SwanLab's own callbacks, a subclass may override the SDK's hooks too. Those of 0.7 clash with a Trainer's.
_SdkHooks: Any = object if IS_07 else swanlab.Callback


class TrackingCallback(_SdkHooks):
    """Logs a Trainer's metrics, throughput and hyperparameters to SwanLab.

    Takes every argument of `swanlab.init`, and:
        log_config: whether to record the hyperparameters.
        summary: whether to print up to three closing lines when a training ends.
        peak_tflops: one device's peak TFLOP/s, for `perf/mfu`. Default: by the device's name, where that tells.
    """

    _framework: ClassVar[Framework]

    def __init__(
        self, *, log_config: bool = True, peak_tflops: float | None = None, summary: bool = True, **init_kwargs: Any
    ) -> None:
        check_peak(peak_tflops)
        # Under `autolog`, no user is there to mend the mode or to log in, so the run falls back instead.
        is_automatic = init_kwargs.pop("_is_automatic", False)
        arguments = init_arguments(init_kwargs, may_fall_back=is_automatic)
        self._tracker = Tracker(self._framework, arguments, log_config, peak_tflops, summary, is_automatic)
        self._is_evaluating = False
        self._start_listening()

    def _start_listening(self) -> None:
        masking.mask_console(PROCESS.mask)
        masking.mask_command_line(PROCESS.mask)
        # The bookkeeping goes around each hook, so that a subclass need not call super(), and may be slow.
        for event in _EVENTS:
            if hook := getattr(self, event, None):
                setattr(self, event, partial(self._dispatch, event, hook))

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle has the callback's arguments, but not its open run."""
        state = {name: value for name, value in vars(self).items() if name not in _NOT_COPIED}
        state["_tracker"] = self._tracker.unused_copy()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_listening()

    @property
    def name(self) -> str:
        return f"swanlab-ext-{self._framework.name}"

    def setup(self, args: Any, state: Any, model: Any = None) -> None:
        """Open the run, if none is open, and record the config. The hooks call it; so may you, at any time."""
        try:
            self._tracker.ensure_experiment(args, state, model, self)
        except RaiseToUser as failure:
            raise (failure.__cause__ or failure) from None
        except Exception as error:
            self._tracker.warnings.failed("set up tracking", error)

    def update_config(self, config: Mapping[str, Any]) -> None:
        """Add to the run's config, now or once it opens. These values win over the recorded ones."""
        with self._tracker.warnings.guard("store the config"):
            self._tracker.update_config(config_data(config))

    def finish(self) -> None:
        """Finish the callback's run now. Else the next training does so, or the end of the process."""
        if experiment := self._tracker.experiment:
            with self._tracker.warnings.guard("finish the run"), python_random_kept():
                experiment.finish("success", None)

    def log_prediction(self, trainer: Any, output: Any) -> None:
        """Log the metrics in the `output` of `trainer.predict(...)`, for PaddleNLP, which has no hook for it."""
        self._tracker.trainer_control = trainer.control
        self.setup(trainer.args, trainer.state, trainer.model)
        self._log_evaluation(getattr(output, "metrics", output), trainer.state)

    def _dispatch(
        self, event: str, hook: Callable[..., Any], args: Any, state: Any, control: Any, *more: Any, **kwargs: Any
    ) -> Any:
        """Call one of the hooks, with its time counted and the bookkeeping done."""
        tracker = self._tracker
        training = tracker.training
        part = training.meter.stopwatch.switch(metrics.HOOK_TIME) if training else UNDECIDED
        with tracker.warnings.guard(f"follow {event}"):
            self._before_hook(event, args, state, control, kwargs)
        try:
            result = hook(args, state, control, *more, **kwargs)
            if tracker.training_begins:  # a subclass's hook has not called `setup`
                TrackingCallback.setup(self, args, state, kwargs.get("model"))
            if event == "on_train_begin":
                self._after_train_begin(args, state, kwargs.get("model"))
            if event == "on_train_end" and tracker.leads:
                with tracker.warnings.guard(f"follow {event}"):
                    tracker.end_training()
            return result
        finally:
            if event == "on_train_begin":
                training, part = tracker.training, UNDECIDED
            if training:
                training.meter.stopwatch.switch(part)

    def _before_hook(self, event: str, args: Any, state: Any, control: Any, kwargs: dict[str, Any]) -> None:
        tracker = self._tracker
        tracker.trainer_control = control  # the one object that a Trainer keeps for life and shows to hooks
        if event in ("on_init_end", "on_train_begin"):
            handler = getattr(self._framework.calling_trainer(), "callback_handler", None)
            if handler is not None:
                self._take_over(handler, quietly=not state.is_world_process_zero)
        if event == "on_init_end":
            tracker.meet_trainer(args, kwargs.get("model"))
        elif event == "on_train_begin":
            tracker.training_begins = True
            tracker.tokenizer = kwargs.get("processing_class") or kwargs.get("tokenizer")
        elif (training := tracker.training) and tracker.leads:
            training.observe(event, control, self._is_evaluating)
        if event != "on_log":
            self._is_evaluating = event == "on_prediction_step"

    def _after_train_begin(self, args: Any, state: Any, model: Any) -> None:
        """Runs once the run is open, even if a subclass's `on_train_begin` does not call `super()`."""

    def _take_over(self, handler: Any, quietly: bool) -> None:
        """Replace SwanLab's own callback. It would log everything twice, and with some versions it cannot start."""
        for other in stock.take_over(handler, self):
            with self._tracker.warnings.guard("use the options of SwanLab's own callback"):
                self._tracker.fill_arguments(init_arguments(stock.options_of(other), may_fall_back=True))
            if not quietly:
                message = "SwanLab's own callback would log everything a second time, so this one takes its place"
                self._tracker.warnings.once("twice", f"{message}. Set report_to='none' to avoid this warning")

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
        elif logs and (experiment := tracker.destination):
            with tracker.warnings.guard("log"):
                row = self._complete_row(_with_keys(logs, metrics.trainer_key), state)
                row |= common_rl_values({key: value for key, value in row.items() if isinstance(value, int | float)})
                if training := tracker.training:
                    training.add_measures(row)
                experiment.log(row, state.global_step)

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        self.setup(args, state, kwargs.get("model"))
        self._log_evaluation(metrics, state)

    on_predict = on_evaluate

    def _is_evaluation(self, logs: Mapping[str, Any]) -> bool:
        """Tell an evaluation's log from the summary that ends a training, which may have the very same keys."""
        if not self._is_evaluating or "loss" in logs or "total_flos" in logs:
            return False
        return any(str(name).endswith("_runtime") for name in logs)

    def _complete_row(self, values: dict[str, Any], state: Any) -> dict[str, Any]:
        """Return a Trainer's logged values with those that this framework leaves out."""
        return {**values, "train/global_step": state.global_step}

    def _log_evaluation(self, scores: Mapping[str, Any] | None, state: Any) -> None:
        """Log an evaluation. The Trainer hands it to `on_log` and again to `on_evaluate`, and it is stored once."""
        if scores and (experiment := self._tracker.destination):
            with self._tracker.warnings.guard("log"):
                is_final = experiment.has_ended_training and state.global_step > 0
                row = _with_keys(scores, partial(_evaluation_key, metrics.FINAL_PREFIX if is_final else "eval/"))
                row = {key: _by_class(score) for key, score in row.items()}
                experiment.log(self._complete_row(row, state), state.global_step)


def _with_keys(logs: Mapping[str, Any], key_of: Callable[[str], str]) -> dict[str, Any]:
    return {
        key_of(str(name)): value
        for name, value in logs.items()
        if not (name in _PROGRESS_TEXTS and isinstance(value, str))
    }


def _evaluation_key(prefix: str, name: str) -> str:
    """Return the key of a score. One with a custom `metric_key_prefix` is an evaluation too, even with `train`."""
    if name.startswith("test_") or name in _PROGRESS:
        return metrics.trainer_key(name)
    return metrics.valid_key(prefix + name.removeprefix("eval_"))


def _by_class(score: Any) -> Any:
    """Return a list of scores as a mapping by class. Any other value stays as it is."""
    values = score.tolist() if hasattr(score, "tolist") else score
    if not isinstance(values, list | tuple) or not 1 < len(values) <= _MOST_CLASSES:
        return score
    is_of_numbers = all(isinstance(value, int | float | np.number) for value in values)
    return dict(enumerate(values)) if is_of_numbers else score
