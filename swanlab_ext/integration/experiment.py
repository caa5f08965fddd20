"""One SwanLab run as the callbacks use it, whether they opened it or the user did."""

import math
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from swanlab_ext.integration.safety import Warnings
from swanlab_ext.integration.termination import Termination
from swanlab_ext.model import metrics
from swanlab_ext.plain import flatten, plain
from swanlab_ext.redact import redact_config, redact_text
from swanlab_ext.store import live, shortcuts
from swanlab_ext.store.dashboard import live_charts

_TERMINATED = "The process got SIGTERM."
_BOOKKEEPING = ("train/global_step", metrics.EPOCH, "train/progress_or_epoch", metrics.NONFINITE, metrics.CHECKPOINT)


class Experiment:
    current: "Experiment | None" = None

    def __init__(self, run: Any, owned: bool, is_main: bool, warnings: Warnings) -> None:
        self.run, self.owned, self.warnings = run, owned, warnings
        self.trainer_mark: Any = None  # the `control` of the Trainer that it belongs to
        self.training: Any = None
        self.trainings = 0
        self.leader: object = None  # the tracker that logs to it
        self.described = False
        self.prefix = ""
        self.logs = is_main and run.mode != "disabled"
        self.step, self.keys_at_step = -1, set[str]()
        self._our_config: dict[str, Any] = {}
        self._terminated = False
        self._file: live.RunFile | None = None
        self._termination: Termination | None = None
        self._finish, run.finish = run.finish, self.finish
        self._spare = not is_main and not owned and run.mode in ("offline", "local")
        Experiment.current = self
        if self.logs:
            self._harden()

    @classmethod
    def active(cls) -> "Experiment | None":
        return cls.current if cls.current and cls.current.run.alive else None

    def _harden(self) -> None:
        def warn_of_disk(message: str) -> None:
            self.warnings.once("disk", message)

        with self.warnings.guard("make SwanLab write its run file promptly"):
            self._file = live.RunFile(self.run, warn_of_disk)
        if self._file:
            with self.warnings.guard("speed up SwanLab's logging"):
                shortcuts.take(self.run, self._file)
        with self.warnings.guard("watch for SIGTERM"):
            self._termination = Termination(self._finish_terminated, self._mark_terminated)
        if self.run.mode == "local":
            with self.warnings.guard("arrange the dashboard"):
                live_charts.arrange(self.run, warn_of_disk)
        if not self.owned:
            with self.warnings.guard("take secrets out of the config"):
                stored = plain(dict(self.run.config))
                safe = redact_config(stored, live.known_secrets)
                if changed := {key: value for key, value in safe.items() if value != stored[key]}:
                    live.set_config(self.run, changed)

    def _mark_terminated(self) -> None:
        self._terminated = True
        with self.warnings.guard("save the run"):
            if self._file:
                self._file.mark_aborted(_TERMINATED)

    def _finish_terminated(self) -> None:
        with self.warnings.guard("finish the run"):
            self.finish()

    def finish(self, state: str = "success", error: str | None = None, *args: Any, **kwargs: Any) -> None:
        """Stands in for the run's own `finish`, which the user, SwanLab's exit hooks and we all call."""
        if not self.run.alive:
            self._finish(state, error, *args, **kwargs)
            return
        failure = None
        with self.warnings.guard("close the training's record"):
            failure = self.training.check_ended() if self.training else None
        if self._terminated:
            state, error = "aborted", _TERMINATED
        elif failure and state == "success":
            state, error = "crashed", failure
        finished = threading.Event()
        if self.run.mode == "online":
            threading.Thread(target=self._watch_upload, args=(finished,), daemon=True).start()
        try:
            self._finish(state, error and redact_text(error, tuple(live.known_secrets)), *args, **kwargs)
        finally:
            finished.set()
            if self._termination:
                self._termination.remove()
        if self._spare:
            with self.warnings.guard("remove this rank's empty run"):
                live_charts.remove_if_empty(Path(self.run.dir))

    def _watch_upload(self, finished: threading.Event) -> None:
        with self.warnings.guard("watch the upload"):
            live.give_up_if_upload_stalls(self.run, finished, lambda message: self.warnings.once("server", message))

    def set_config(self, config: Mapping[str, Any], overrule: bool) -> None:
        """Without `overrule`, a value that the user has set stays."""
        if not self.logs:
            return
        with self.warnings.guard("store the config"):
            safe = redact_config(plain(config), live.known_secrets)
            if overrule:
                self._our_config = {key: value for key, value in self._our_config.items() if key not in safe}
            else:
                held = dict(self.run.config)
                safe = {k: v for k, v in safe.items() if k not in held or self._our_config.get(k, self) == held[k]}
                self._our_config.update(safe)
            live.set_config(self.run, safe)

    def log(self, values: Mapping[str, Any], step: int) -> None:
        """Numbers that would blank a chart, or that SwanLab would drop as repeats, are dealt with here."""
        if not self.logs or not self.run.alive:
            return
        if step != self.step:
            self.step, self.keys_at_step = step, set()
        row = self._usable(flatten(values) if dict in map(type, values.values()) else values, step)
        once = {key: row.pop(key) for key in _BOOKKEEPING if key in row}
        if self.prefix:
            row, once = ({self.prefix + key: value for key, value in part.items()} for part in (row, once))
        if self.keys_at_step:
            row = metrics.repeat_keys(row, self.keys_at_step)
            once = {key: value for key, value in once.items() if key not in self.keys_at_step}
        row.update(once)
        self.keys_at_step.update(row)
        if row:
            self.run.log(row, step=step)

    def _usable(self, values: Mapping[str, Any], step: int) -> dict[str, Any]:
        usable: dict[str, Any] = {}
        for key, value in values.items():
            try:
                number = float(value)
            except (TypeError, ValueError, RuntimeError, OverflowError):
                if all(
                    hasattr(item, "column_type") for item in (value if isinstance(value, list) and value else [value])
                ):
                    usable[key] = value  # SwanLab's text, images and the like
                elif value is not None:
                    self.warnings.once(
                        "odd value", f"{key} is a {type(value).__name__}, not a number; such values are not logged"
                    )
                continue
            if math.isfinite(number):
                usable[key] = number
            elif metrics.is_loss_or_norm(key):
                usable[metrics.NONFINITE] = 1.0
            else:
                self.warnings.once("odd value", f"{key} is {number} at step {step}; such values are not logged")
        if metrics.NONFINITE in usable:
            message = f"the loss or gradient norm is not finite at step {step}; {metrics.NONFINITE} marks such steps"
            self.warnings.once("nonfinite", message)
        return usable
