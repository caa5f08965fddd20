"""One SwanLab run as the callbacks use it, whether they opened it or the user did."""

import math
import os
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import swanlab

from swanlab_ext.failures.explanation import failure_of_stored_run
from swanlab_ext.following.watcher_start import RUN_LIST_VARIABLE
from swanlab_ext.integration.common.process import PROCESS
from swanlab_ext.integration.common.safety import Warnings
from swanlab_ext.integration.core.history import History
from swanlab_ext.integration.core.termination import Termination
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import as_config
from swanlab_ext.model.run import Run, State
from swanlab_ext.plain import flatten, plain
from swanlab_ext.report import summary
from swanlab_ext.store.dashboard import index, live_charts
from swanlab_ext.store.live import fast_dashboard, masking
from swanlab_ext.store.live.run import LiveRun
from swanlab_ext.store.live.writer_process import process_config
from swanlab_ext.store.sdk import release

LOSS_SCALE = "train/loss_scale"
_TERMINATED = "The process got SIGTERM."
_STATES: dict[str, State] = {"running": "running", "success": "finished", "aborted": "aborted"}
# A step has one of each, whichever row brings it.
_BOOKKEEPING = (
    "train/global_step", metrics.EPOCH, "train/progress_or_epoch", "train/num_input_tokens_seen", metrics.NONFINITE,
    metrics.CHECKPOINT,
)  # fmt: skip


@dataclass(frozen=True)
class FinishedRun:
    """What it takes to open a Trainer's run again, for scores that come after its end."""

    arguments: dict[str, Any]  # for `swanlab.init`
    config: dict[str, Any]
    step: int
    values_at_step: dict[str, float]
    trainings: int
    ending: tuple[str, str | None]  # the state and the error
    is_final: bool  # the user has finished it


class Experiment:
    """Logs to one run, keeps it safe from losses and leaks, and gives it the right final state."""

    _latest: ClassVar["Experiment | None"] = None
    finished_runs: ClassVar[dict[int, FinishedRun]] = {}  # by the id of a Trainer's control, while that lives

    def __init__(self, run: LiveRun, opened_by_callback: bool, is_main: bool, warnings: Warnings) -> None:
        """`is_main` is whether this is the job's rank 0."""
        self.run = run
        self.opened_by_callback = opened_by_callback
        self.warnings = warnings
        self.stores = is_main and run.mode != "disabled"  # whether anything is logged here
        self.trainer_control: Any = None  # of the Trainer that it belongs to
        self.training: Any = None  # the latest `Training`
        self.trainings = 0
        self.leader: object = None  # the tracker that logs to it
        self.is_described = False
        self.was_terminated = False
        self.prefix = ""  # of the keys of a second training
        self.prefixes: list[tuple[Any, str]] = []  # of each training, with its Trainer's control
        self.history = History()
        self.values_at_step: dict[str, float] = {}
        self._step = -1
        self._earlier_ending: tuple[str, str | None] | None = None  # of a run that was opened again
        self._our_config: dict[str, Any] = {}
        self._summarised_ending: tuple[str, str | None] | None = None  # until a row is logged
        self._termination: Termination | None = None
        is_users_extra_run = not is_main and not opened_by_callback
        self._remove_if_empty = is_users_extra_run and run.mode in ("offline", "local") and release() >= (0, 10)
        run.finish_through(self.finish)
        Experiment._latest = self
        if self.stores:
            self._protect()

    @classmethod
    def current(cls) -> "Experiment | None":
        """Return the one whose run is open. SwanLab has one open run a process."""
        return cls._latest if cls._latest and cls._latest.run.alive else None

    def follows(self, state: Any) -> bool:
        """Tell whether its training is running, and is the one with this Trainer state."""
        return self.training is not None and self.training.running and self.training.state is state

    @property
    def is_recording(self) -> bool:
        return self.stores and self.run.alive

    @property
    def has_ended_training(self) -> bool:
        return self.trainings > 0 and (self.training is None or self.training.is_over)

    def turn_to(self, control: Any, leader: object) -> None:
        """Log for another of the Trainers that share the user's run, under the prefix of its training."""
        prefix = next((prefix for other, prefix in reversed(self.prefixes) if other is control), self.prefix)
        if prefix != self.prefix:
            self.prefix = prefix
            self.history = History()
            self.training = None  # its summary is stored already
        self.leader = leader

    def _protect(self) -> None:
        with self.warnings.guard("speed up SwanLab's logging"):
            fast_dashboard.apply(self.run)  # first, so that the safeguards go around it
        with self.warnings.guard("protect the run against losses"):
            self.run.accept_plain_texts()
            missing = self.run.protect(self.warnings.once)
            if not masking.mask_console(PROCESS.mask):
                result = ", so it is not stored" if self.opened_by_callback else ""
                missing.append(f"masking secrets in the console log{result}")
            if not masking.mask_command_line(PROCESS.mask):
                missing.append("masking secrets in the command line")
            if missing:
                message = f"with swanlab {swanlab.__version__}, these safeguards are off: {'; '.join(missing)}"
                self.warnings.once("repairs", f"{message}. Upgrade swanlab-ext, or use swanlab 0.10.7")
        with self.warnings.guard("watch for SIGTERM"):
            self._termination = Termination(self._finish_terminated, self._mark_terminated)
        if not self.opened_by_callback:
            self.mask_config()

    def announce(self) -> None:
        """Store what a watcher needs to know of this run, and tell the one beside `swanlab-ext run` where it is."""
        with self.warnings.guard("make the run known to a watcher"):
            self.set_config(process_config() | as_config({"url": self.run.url}), overrule=False)
            run_list = os.environ.get(RUN_LIST_VARIABLE)
            if run_list and os.path.isdir(os.path.dirname(run_list)):  # the watcher may have ended, or be elsewhere
                with open(run_list, "ab") as file:
                    file.write(os.fsencode(self.run.folder.absolute()) + b"\n")

    def mask_config(self) -> None:
        """Take the secrets out of what others have put into the config."""
        if not self.stores:
            return
        with self.warnings.guard("take secrets out of the config"):
            stored = {key: plain(value) for key, value in dict(self.run.config).items()}
            safe = PROCESS.mask_config(stored)
            if changed := {key: value for key, value in safe.items() if repr(value) != repr(stored[key])}:
                self.run.update_config(changed)

    def continue_from(self, step: int, values: dict[str, float]) -> None:
        """Go on after an earlier launch, which has logged up to this step, and these values at it."""
        self._step = step
        self.values_at_step = values
        if self.run.is_in_dashboard:
            with self.warnings.guard("continue the experiment in the dashboard"):
                live_charts.continue_experiment(self.run.sdk_run, step)

    def continue_finished(self, finished: FinishedRun) -> None:
        """Go on in a run that was opened again. It keeps its config and its final state."""
        self.is_described = True
        self.trainings = finished.trainings
        self._earlier_ending = finished.ending
        self.set_config(finished.config | as_config({"is_reopened": True}), overrule=False)
        if self.run.id == finished.arguments["id"]:
            self.continue_from(finished.step, finished.values_at_step)
        else:  # swanlab 0.7 resumes online only
            parent = {"parent_id": finished.arguments["id"], "parent_name": finished.arguments["name"]}
            self.set_config(as_config(parent), overrule=False)

    def _mark_terminated(self) -> None:
        self.was_terminated = True
        with self.warnings.guard("save the run"):
            self.run.mark_aborted(_TERMINATED)

    def _finish_terminated(self) -> None:
        # Outside the main thread, the SDK's very last act fails: it puts a signal handler back.
        with self.warnings.guard("finish the run"), suppress(ValueError):
            self.finish("aborted", _TERMINATED)

    def finish(self, state: str, error: str | None, makes_room: bool = False) -> None:
        """End the run. The user, SwanLab's exit hooks and we all come through here."""
        if not self.run.alive:
            return
        is_final = state == "success" and not makes_room
        bad_ending = self._earlier_ending
        if self.training:
            with self.warnings.guard("close the training's record"):
                bad_ending = self.training.close()
        if self.was_terminated:
            state = "aborted"
            error = _TERMINATED
        elif bad_ending and state == "success":
            state, error = bad_ending
        if self.training and (state, error) != self._summarised_ending:
            self.store_summary(state, error)
        conclusion = self.training and self._our_config.get(self.prefix + summary.CONCLUSION)
        if self.stores and self.trainer_control is not None:
            with self.warnings.guard("keep the run's id for later scores"):
                self._remember((state, error), is_final or self.was_terminated)
        try:
            self.run.finish(state, error and PROCESS.mask(error))
        finally:
            if self._termination:
                self._termination.remove()
        if conclusion and self.run.is_in_dashboard:
            with self.warnings.guard("describe the run in the dashboard"):
                index.describe(self.run.folder.parent, self.run.folder.name, conclusion)
        if self._remove_if_empty:
            with self.warnings.guard("remove this rank's empty run"):
                live_charts.remove_if_empty(self.run.folder)

    def _remember(self, ending: tuple[str, str | None], is_final: bool) -> None:
        place = {"mode": self.run.mode, "log_dir": str(self.run.folder.parent), "resume": "allow"}
        arguments = {name: value for name, value in self.run.identity().items() if value} | place
        config = dict(self.run.config)
        finished = FinishedRun(arguments, config, self._step, self.values_at_step, self.trainings, ending, is_final)
        self.finished_runs[id(self.trainer_control)] = finished
        weakref.finalize(self.trainer_control, self.finished_runs.pop, id(self.trainer_control), None)

    def as_run(self) -> Run:
        """Return the latest training as the report's code takes it."""
        config = {
            key.removeprefix(self.prefix): value
            for key, value in dict(self.run.config).items()
            if key.startswith(self.prefix)
        }
        return self.history.as_run(flatten(config))

    def store_summary(self, state: str = "running", error: str | None = None) -> None:
        """Store the `summary/` columns, as for a backfilled run."""
        if not self.is_recording:
            return
        with self.warnings.guard("store the summary"):
            run = self.as_run()
            run.started_at = self.history.started_at
            run.finished_at = run.last_time
            run.state = _STATES.get(state, "crashed")
            run.error = PROCESS.mask(error or "")
            run.failure = failure_of_stored_run(run)
            _, entries = summary.summarise(run)
            if run.fact("resumed_from_step"):  # these need the earlier launches too
                entries |= {summary.BEST_EVAL: None, summary.DURATION: None}
            self.describe_training(entries)
            self._summarised_ending = state, error

    def set_config(self, config: Mapping[str, Any], overrule: bool) -> None:
        """Add to the config, without its secrets. Without `overrule`, a value that the user has set stays."""
        if not self.stores:
            return
        with self.warnings.guard("store the config"):
            safe = PROCESS.mask_config(plain(config))
            if overrule:
                self._our_config = {key: value for key, value in self._our_config.items() if key not in safe}
            else:
                users_keys = {key for key, value in dict(self.run.config).items() if not self._is_ours(key, value)}
                safe = {key: value for key, value in safe.items() if key not in users_keys}
                self._our_config.update(safe)
            self.run.update_config(safe)

    def _is_ours(self, key: str, value: Any) -> bool:
        return key in self._our_config and self._our_config[key] == value

    def describe_training(self, config: Mapping[str, Any]) -> None:
        """Add to the config of the latest training, whose keys have a prefix if it is not the first."""
        self.set_config({self.prefix + key: value for key, value in config.items()}, overrule=False)

    def log(self, values: Mapping[str, Any], step: int) -> None:
        """Log a row. Numbers that would blank a chart, or that SwanLab would drop as repeats, are dealt with here."""
        if not self.is_recording:
            return
        if step != self._step:
            self._step = step
            self.values_at_step = {}
        if dict in map(type, values.values()):
            values = flatten(values)
        held = self.values_at_step
        row = {}
        for name, value in self._usable(values, step).items():
            if name in _BOOKKEEPING and self.prefix + name in held:
                continue
            number = value if isinstance(value, float) else math.nan  # media are never the same twice
            if key := metrics.key_for_value(self.prefix + name, number, held):
                row[key] = value
                held[key] = number
        if row:
            self._summarised_ending = None
            self.history.add(step, {key.removeprefix(self.prefix): value for key, value in row.items()})
            self.run.log(row, step)

    def _usable(self, values: Mapping[str, Any], step: int) -> dict[str, Any]:
        """Return the finite numbers and the media, and warn of the rest."""
        usable: dict[str, Any] = {}
        for key, value in values.items():
            try:
                number = float(value)
            except (TypeError, ValueError, RuntimeError, OverflowError):
                items = value if isinstance(value, list) and value else [value]
                if all(is_media(item) for item in items):
                    usable[key] = value
                elif value is not None:
                    self.warnings.once(
                        "odd value", f"{key} is a {type(value).__name__}, not a number. Such values are not logged"
                    )
                continue
            if math.isfinite(number):
                usable[key] = number
            elif metrics.is_loss_or_norm(key):
                usable[metrics.NONFINITE] = 1.0
            else:
                self.warnings.once("odd value", f"{key} is {number} at step {step}. Such values are not logged")
        # A loss scale grows until the gradient overflows, and then skips that step and shrinks.
        is_skipped_step = metrics.LOSS in usable and usable.get(LOSS_SCALE, 0) > 1
        if metrics.NONFINITE in usable and not is_skipped_step:
            message = f"the loss or gradient norm is not finite at step {step}. {metrics.NONFINITE} marks such steps"
            self.warnings.once("nonfinite", message)
        return usable


def is_media(value: Any) -> bool:
    """Tell whether this is one of SwanLab's texts, images and the like."""
    return any(kind.__module__.startswith("swanlab.") for kind in type(value).__mro__)
