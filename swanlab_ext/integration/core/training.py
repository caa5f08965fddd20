"""One call of `train()`: follow its events, and log what it measures."""

import math
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.findings.rules import RULES
from swanlab_ext.errors import ignoring_errors
from swanlab_ext.integration.core import checkpoints, texts
from swanlab_ext.integration.core.experiment import LOSS_SCALE, Experiment
from swanlab_ext.integration.core.history import print_closing_lines
from swanlab_ext.integration.core.naming import TrainerName
from swanlab_ext.integration.core.wrapping import Wrappers
from swanlab_ext.integration.measuring import stragglers
from swanlab_ext.integration.measuring.first_batches import data_sizes
from swanlab_ext.integration.measuring.meter import Meter
from swanlab_ext.integration.measuring.setup import Setup
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import EARLY_STOPPING, as_config
from swanlab_ext.model.run import Run
from swanlab_ext.store.liveness import ProgressFile

_GIB = 2**30
# The time before these hooks did not go into training, but into this.
_PAUSES = {
    **dict.fromkeys(("on_epoch_begin", "on_epoch_end"), metrics.HOOK_TIME),
    **dict.fromkeys(("on_prediction_step", "on_evaluate", "on_predict"), metrics.EVAL_TIME),
    **dict.fromkeys(("on_save", "on_save_hf"), metrics.SAVE_TIME),
    **dict.fromkeys(("on_log", "on_train_end")),
}
_LEAST_HOOK_TIME_S = 0.05  # less is added to a later step's, or each step would log one more value
_FEWEST_LOGS = 5
_MOST_COMPLETION_LOGS = 50


class Training:
    """Follows one training. It does not keep the Trainer alive, and holds the model only until it ends."""

    def __init__(self, experiment: Experiment, setup: Setup, tokens_before: float | None) -> None:
        self.state = setup.state
        self.running = True
        self._experiment = experiment
        self._setup = replace(setup, trainer=None, model=None)
        self._batch_size = setup.batch_size
        self._trainer: Callable[[], Any] = weakref.ref(setup.trainer) if setup.trainer else lambda: None
        self._trainer_id = id(setup.trainer)
        self._first_step = self.state.global_step
        self._is_skipping_batches = self._first_step > 0  # a resumed Trainer skips those that it has trained on
        self._just_stepped = False
        self._data_sizes: dict[str, int] = {}
        self._logged_loss: float | None = None  # the Trainer's sum of all losses that it has logged
        self._was_abandoned = False
        self._slow_ranks: stragglers.SlowRankWatch | None = None

        self._completions_due_at = 0.0 if getattr(setup.args, "log_completions", False) else math.inf

        self.meter = Meter(setup, experiment.warnings, self._store_data_facts, tokens_before)

        rank_time = self.meter.rank_time
        self._wrappers = Wrappers()
        self._wrappers.wrap(setup.trainer, "training_step", self.meter.training_step)
        self._wrappers.wrap(setup.trainer, "get_batch_samples", rank_time.fetch_batches)
        self._wrappers.wrap(getattr(setup.trainer, "callback_handler", None), "call_event", rank_time.call_hooks)
        # `on_save` is not called for the checkpoint that a preempted job saves.
        self._wrappers.wrap(setup.trainer, "_save_checkpoint", self._save)
        self._recorded_checkpoint: int | None = None
        self._progress = ProgressFile(experiment.run.folder) if experiment.stores else None
        with experiment.warnings.guard("look at the training's size"):
            self._data_sizes = data_sizes(setup.trainer)
            self._warn_of_few_logs()

    @property
    def is_over(self) -> bool:
        """Whether it has ended, or was interrupted."""
        return not self.running or self._wrappers.was_interrupted

    def _warn_of_few_logs(self) -> None:
        steps = self.state.max_steps
        args = self._setup.args
        interval = getattr(self.state, "logging_steps", args.logging_steps)  # the state's is never a fraction
        strategy = args.logging_strategy
        by_strategy = {"steps": steps // max(interval, 1), "epoch": self.state.num_train_epochs}
        logs = by_strategy.get(getattr(strategy, "value", strategy), 0)
        if logs < _FEWEST_LOGS and steps >= 2 * _FEWEST_LOGS and self._experiment.stores:
            message = f"the Trainer will log at only {logs} of its {steps:,} steps, which is too few for a curve"
            advice = f"Set logging_strategy='steps' and logging_steps={min(max(steps // 20, 1), 100)}"
            self._experiment.warnings.once("few logs", f"{message}. {advice}")

    def _store_data_facts(self, facts: dict[str, Any]) -> None:
        experiment = self._experiment
        if experiment.is_recording:
            experiment.describe_training(self._data_sizes | facts)
            for finding in RULES["bad_labels"].check(Subject(Run("", "", config=facts))):
                experiment.warnings.once("labels", f"{finding.evidence}. {finding.advice.rstrip('.')}")

    def observe(self, event: str, control: Any, is_evaluating: bool) -> None:
        """Take one of the Trainer's events, and decide what the time since the last one went into."""
        stopwatch = self.meter.stopwatch
        if self._progress and event in ("on_step_end", "on_prediction_step"):
            self._progress.note_step()
        if event == "on_step_end":
            self.meter.end_step()
            self._just_stepped = True
            if self.state.global_step == self._first_step + 1:
                self._experiment.mask_config()  # other callbacks have added theirs by now
                if self._first_step > 0:
                    self._experiment.log({metrics.RESTART: 1}, self.state.global_step)
        elif event == "on_step_begin" and self._is_skipping_batches:
            self._is_skipping_batches = False
            stopwatch.decide(None)
            self.meter.rank_time.data_s = 0.0
        elif event == "on_step_begin":
            self._just_stepped = False
            stopwatch.decide(metrics.STEP_TIME)
            self._log_pauses(_LEAST_HOOK_TIME_S)
        elif event == "on_log" and self._just_stepped:
            stopwatch.decide(metrics.STEP_TIME)  # the Trainer waited for the device to get the loss
            self.meter.report()
        elif event in _PAUSES:
            stopwatch.decide(metrics.EVAL_TIME if is_evaluating else _PAUSES[event])
            self._just_stepped = False
            if event in ("on_log", "on_save", "on_train_end"):
                self.meter.report()
            if event == "on_epoch_end":
                self._logged_loss = getattr(self._trainer(), "_total_loss_scalar", None)
            if event == "on_save" and self._recorded_checkpoint != self.state.global_step:
                self._record_checkpoint()  # it was saved without `_save_checkpoint`
        if event in ("on_step_end", "on_epoch_end") and _will_wait_for_the_device(control):
            self.meter.report()

    def _log_pauses(self, least_hook_time_s: float) -> None:
        """Log how long the evaluations, saves and hooks after the last step took."""
        seconds = self.meter.stopwatch.seconds
        has_hook_time = seconds[metrics.HOOK_TIME] > least_hook_time_s
        if has_hook_time or metrics.EVAL_TIME in seconds or metrics.SAVE_TIME in seconds:
            keys = (metrics.EVAL_TIME, metrics.SAVE_TIME, metrics.HOOK_TIME)
            pauses = {key: seconds.pop(key) for key in keys if key in seconds}
            self._experiment.log(pauses, self.state.global_step)

    def _save(self, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Go around `_save_checkpoint`. A resume logs no step before its checkpoint, so those are stored first."""
        warnings = self._experiment.warnings
        with self.meter.stopwatch.counting_as(metrics.SAVE_TIME):
            with warnings.guard("save the run"):
                self.meter.report()
                self._experiment.run.flush()
            result = save(*args, **kwargs)
            with warnings.guard("put the run's id into the checkpoint"):
                self._record_checkpoint()
        return result

    def _record_checkpoint(self) -> None:
        """Note the checkpoint in the run, and the run in the checkpoint."""
        experiment = self._experiment
        step = self.state.global_step
        self._recorded_checkpoint = step
        if not experiment.is_recording:
            return
        experiment.log({metrics.CHECKPOINT: 1}, step)
        if folder := checkpoints.just_saved(self._setup.args, step):
            identity = experiment.run.identity()
            identity["step"] = step
            identity["tokens"] = self.meter.total_tokens()
            identity["trainer_name"] = TrainerName.of(self._setup.args).text
            checkpoints.save_identity(folder, identity, experiment.values_at_step)
            experiment.set_config({f"{self._setup.framework.name}_last_checkpoint": str(folder)}, overrule=False)
        experiment.store_summary()  # a job that is killed later has that much
        experiment.run.flush(to_server=True)

    def add_measures(self, row: dict[str, Any]) -> None:
        """Complete a row of the Trainer's own log."""
        if "single_value/train_loss" in row and self.meter.totals.read().nonfinite:
            del row["single_value/train_loss"]  # a mean that has the filter's false zeros in it
        if metrics.LOSS in row:
            if self.state.global_step >= self.state.max_steps:
                row.pop("single_value/train_runtime", None)  # the time so far; the closing log brings the whole
            row.update(self._close_window(row.get("train/num_tokens")))
            if metrics.NONFINITE in row:
                del row[metrics.LOSS]  # the filter has put a guess in the place of the NaN
            if self.state.global_step >= self._completions_due_at and hasattr(self._trainer(), "_logs"):
                self._completions_due_at = self.state.global_step + self.state.max_steps / _MOST_COMPLETION_LOGS
                with self._experiment.warnings.guard("log the completions"):
                    row["Completions"] = texts.completions(self._trainer()._logs) or None

    def _close_window(self, trainers_tokens: float | None = None) -> dict[str, float]:
        """Return what was measured since the last log."""
        values = self.meter.close_window(trainers_tokens)
        if not values:
            return values
        if self._setup.peak_tflops and metrics.TFLOPS in values:
            values[metrics.MFU] = values[metrics.TFLOPS] / self._setup.peak_tflops
        elif self._setup.given_peak_tflops:  # unless the meter has given its reason, under the same topic
            message = "peak_tflops has no effect, because the Trainer's batches hold no tokens to count FLOPs by"
            self._experiment.warnings.once("flops", message)
        if self.meter.totals.by_rank is not None:
            if self._slow_ranks is None:
                facts = stragglers.rank_facts(self.meter.totals.hosts, self._setup.layout)
                self._experiment.set_config(facts, overrule=False)
                self._slow_ranks = stragglers.SlowRankWatch(facts)
            if finding := self._slow_ranks.add(self.state.global_step, values):
                self._experiment.warnings.once("slow rank", f"{finding.evidence}. {finding.advice.rstrip('.')}")
        with self._experiment.warnings.guard("read the device's memory"):
            if peak := self._setup.framework.peak_memory_bytes(self._setup.args):
                values[metrics.PEAK_MEMORY] = peak / _GIB
        with self._experiment.warnings.guard("read the loss scale"):
            if (scale := _loss_scale(self._trainer())) is not None:
                values[LOSS_SCALE] = scale
        return values

    def _stop_following(self) -> None:
        if self.running:
            self.running = False
            self._wrappers.remove()
            self.meter.rank_time.let_go_of_the_model()
            with self._experiment.warnings.guard("look at the first batches"):
                self.meter.first_batches.close()

    def end(self, with_closing_lines: bool) -> None:
        """Take the end of a training that went well."""
        experiment = self._experiment
        is_stored = experiment.is_recording
        try:
            if is_stored:
                self._log_last_row()
                self._log_pauses(0)
                self._store_outcome()
        finally:
            self._stop_following()
        if is_stored and experiment.was_terminated:
            experiment.store_summary()
        elif is_stored:
            experiment.store_summary("success")
            checkpoints.mark_finished(self._setup.args, experiment.run.id)
            if with_closing_lines:
                print_closing_lines(experiment.as_run(), checkpoints.on_disk(self._setup.args))

    def _log_last_row(self) -> None:
        """Log the steps since the Trainer's last log. It has added up their losses, but only those of this rank."""
        row = self._close_window()
        trainer = self._trainer()
        if row and metrics.NONFINITE not in row and self._logged_loss is not None:
            skipped = getattr(trainer, "_skip_steps_since_last_logged", 0)
            steps = self.state.global_step - trainer._globalstep_last_logged - skipped
            loss = (trainer._total_loss_scalar - self._logged_loss) * self.meter.mean_loss_over_own
            if steps > 0 and math.isfinite(loss):
                row[metrics.LOSS] = loss / steps
        self._experiment.log(row, self.state.global_step)

    def _store_outcome(self) -> None:
        """Store the Trainer's best checkpoint, and whether early stopping ended the training."""
        state = self.state
        if state.best_metric is not None:
            self._experiment.log({"single_value/best_metric": state.best_metric}, state.global_step)
            best = {"best_metric": state.best_metric, "best_model_checkpoint": state.best_model_checkpoint}
            self._experiment.describe_training(best)
        for other in getattr(getattr(self._trainer(), "callback_handler", None), "callbacks", ()):
            evaluations_waited = getattr(other, "early_stopping_patience_counter", 0)
            has_given_up = evaluations_waited and evaluations_waited >= other.early_stopping_patience
            if has_given_up and state.global_step < state.max_steps:
                self._experiment.describe_training(as_config({"stop_reason": EARLY_STOPPING}))

    def is_on_the_stack(self) -> bool:
        """Tell whether this training's Trainer has led to the present call."""
        return self._trainer_id in map(id, self._setup.framework.calling_trainers() or [None])

    def is_retried_by(self, trainer: Any) -> bool:
        """Tell whether `auto_find_batch_size` is starting over, before this attempt made a step."""
        is_same = trainer is self._trainer() and getattr(self._setup.args, "auto_find_batch_size", False)
        is_smaller = getattr(trainer, "_train_batch_size", self._batch_size) < self._batch_size
        return is_same and is_smaller and self.running and self.state.global_step == self._first_step

    def abandon(self) -> None:
        """Stop following, because another training begins."""
        self._was_abandoned = self.running
        if self.running:
            self._stop_following()
            self._experiment.store_summary()

    def close(self) -> tuple[str, str] | None:
        """Stop following, because the run ends. Returns its state and error, if the training did not end well."""
        # A hook or a signal that finishes the run from inside `train()` says itself how it ended.
        has_failed = self._was_abandoned or (self.running and not self.is_on_the_stack())
        self._stop_following()
        if not has_failed:
            return None
        step = self.state.global_step
        if self._wrappers.was_interrupted:
            return "aborted", f"KeyboardInterrupt: training was interrupted after step {step}."
        with ignoring_errors():  # a device that has failed answers no more
            if not math.isfinite(self.meter.unreported_loss()):  # PaddleNLP raises at a NaN loss, before it logs
                self._experiment.log({metrics.NONFINITE: 1}, step + 1)
        stopped = f"train() did not return: it stopped after step {step}, with an exception."
        return "crashed", f"{stopped}\n{self._wrappers.exception}" if self._wrappers.exception else stopped


def _will_wait_for_the_device(control: Any) -> bool:
    return control.should_log or control.should_save or control.should_evaluate or control.should_training_stop


def _loss_scale(trainer: Any) -> float | None:
    """Return the factor on an fp16 loss. By it a report tells a skipped step from a training that has broken."""
    scaler = getattr(getattr(trainer, "accelerator", trainer), "scaler", None)
    state = scaler.state_dict() if scaler else {}  # empty if it is turned off
    return np.ravel(state["scale"]).item() if state else None
