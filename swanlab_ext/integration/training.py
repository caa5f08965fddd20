"""One call of `train()`: follow its events, and log what it measures."""

from collections.abc import Mapping
from typing import Any

from swanlab_ext.integration.experiment import Experiment
from swanlab_ext.integration.framework import Framework
from swanlab_ext.integration.meter import Meter
from swanlab_ext.model import metrics

_GIB = 2**30
# The time before these hooks went into evaluating, saving or other callbacks.
_PAUSES = (
    "on_epoch_begin",
    "on_epoch_end",
    "on_prediction_step",
    "on_evaluate",
    "on_predict",
    "on_log",
    "on_save",
    "on_train_end",
)


class Training:
    def __init__(
        self, experiment: Experiment, framework: Framework, meter: Meter, state: Any, peak_tflops: float | None
    ) -> None:
        self.state, self.meter = state, meter
        self.running = True
        self.superseded = False  # by a later train(), whose frames are the ones on the stack
        self._experiment, self._framework, self._peak_tflops = experiment, framework, peak_tflops
        self._resuming = self._restart_unmarked = state.global_step > 0
        self._just_stepped = self._had_nonfinite = False
        self._reports_memory = True  # until the device turns out not to

    def observe(self, event: str, state: Any, control: Any) -> None:
        """Decide whether the time since the last hook was spent on training."""
        stopwatch = self.meter.stopwatch
        if event == "on_step_end":
            self.meter.end_step()
            self._just_stepped = True
            if control.should_log or control.should_save or control.should_evaluate:
                self.meter.report()
            self.meter.count_last_batch()
            if self._restart_unmarked:
                self._restart_unmarked = False
                self._experiment.log({metrics.RESTART: 1}, state.global_step)
        elif event == "on_substep_end":
            self.meter.count_last_batch()
        elif event == "on_step_begin":
            if self._resuming:  # the Trainer has been skipping the batches that it had trained on
                stopwatch.drop()
            self._resuming = self._just_stepped = False
            stopwatch.keep()
        elif event == "on_log" and self._just_stepped:
            stopwatch.keep()  # the Trainer waited for the device to get the loss
            self.meter.report()
        elif event in _PAUSES:
            stopwatch.drop()
            self._just_stepped = False
            if event in ("on_log", "on_save", "on_train_end"):
                self.meter.report()

    def add_measures(self, values: dict[str, Any], args: Any) -> None:
        """Complete a row of the Trainer's own log."""
        if "single_value/train_loss" in values and self._had_nonfinite:
            del values["single_value/train_loss"]  # a mean that has the filter's false zeros in it
        if metrics.LOSS in values:
            values.update(self._window(args))
            if metrics.NONFINITE in values:
                del values[metrics.LOSS]  # the filter has put a guess in the place of the NaN

    def _window(self, args: Any) -> Mapping[str, float]:
        values = self.meter.close_window(self._peak_tflops)
        self._had_nonfinite |= metrics.NONFINITE in values
        try:
            if values and self._reports_memory:
                peak = self._framework.peak_memory_bytes(args)
                self._reports_memory = peak is not None
                if peak:
                    values[metrics.PEAK_MEMORY] = peak / _GIB
        except Exception as error:
            self._experiment.warnings.failed("read the device's memory", error)
        return values

    def end(self, args: Any) -> None:
        self.running = False
        self.meter.unwatch()
        if self._experiment.logs:
            self._experiment.log(self._window(args), self.state.global_step)

    def check_ended(self) -> str | None:
        """Stop following the training. Returns why it did not end well, if it didn't."""
        if not self.running:
            return None
        self.running = False
        self.meter.unwatch()
        if (
            any("resume_from_checkpoint" in variables for variables in self._framework.trainer_frames())
            and not self.superseded
        ):
            return None  # a hook or a signal is finishing the run, and says how
        if self.meter.saw_nonfinite_loss:  # PaddleNLP raises at a NaN loss, before it logs
            self._experiment.log({metrics.NONFINITE: 1}, self.state.global_step + 1)
        return f"train() did not return: it stopped after step {self.state.global_step}, with an exception."
