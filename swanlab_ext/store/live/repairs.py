"""What we change inside SwanLab's SDK, each to prevent a loss that it offers no switch for.

A repair first looks up all that it needs. If something is missing, it changes nothing.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from swanlab_ext.errors import ignoring_errors, show_traceback
from swanlab_ext.store.live import internals
from swanlab_ext.store.live.dead_server import BoundedUpload
from swanlab_ext.store.live.flushing import FlushedFile, FlushedFile07
from swanlab_ext.store.live.internals import NOT_FOUND, find
from swanlab_ext.store.live.run import IS_07, LiveRun, Warn, upload_command
from swanlab_ext.store.sdk import release


def clear_failed_opening() -> None:
    """Forget an `init` that failed. Else 0.7 refuses to open any run, even an offline one."""
    if IS_07:
        with ignoring_errors():
            find("swanlab.data.porter", "DataPorter._reset").DataPorter._reset()
            store = find("swanlab.data.store", "run_store", "RunStore")
            store.run_store = store.RunStore()  # its `reset_run_store` raises for any caller outside the SDK


def name_our_upload_command() -> None:
    """Have the SDK's tip for an offline run give the command that our warnings give, and not `swanlab sync`."""
    if release() >= (0, 10):
        with ignoring_errors():
            greeting = find(f"{internals.PACKAGE}.run.greeting", "_print_offline_tip", "console.info")
            greeting._print_offline_tip = lambda context: greeting.console.info(
                f"Send this run later with: {upload_command(context.config.run_dir)}"
            )


def set_config(run: LiveRun, config: dict[str, Any]) -> None:
    """Do as `run.config.update`, which from 0.8 on would store None as `{}`."""
    held = run.config
    if IS_07 or not all(hasattr(held, name) for name in ("_config", "_set_value", "_flush")):
        held.update(config)
        return
    for key, value in config.items():
        held._set_value(key, None)  # gives the key its place
        held._config[key] = value
    if run.mode != "disabled":
        held._flush()


class Repairs:
    """The repairs of one open run."""

    def __init__(self, run: LiveRun, warn: Warn) -> None:
        self._file: FlushedFile | FlushedFile07 | None = None
        self._upload: BoundedUpload | None = None
        self.missing: list[str] = []  # what each repair that could not be made would have done
        with self._tried("saving points promptly, and surviving a full disk"):
            self._file = FlushedFile07(run) if IS_07 else FlushedFile(run, warn)
        if run.mode == "online" and not IS_07:
            with self._tried("giving up on a dead server"):
                self._upload = BoundedUpload(run, warn)
        if run.mode == "local" and release() >= (0, 10):
            with self._tried("keeping the dashboard's table right"):
                from swanlab_ext.store.dashboard import live_charts

                live_charts.arrange(run.sdk_run, lambda message: warn("disk", message))

    @contextmanager
    def _tried(self, purpose: str) -> Iterator[None]:
        try:
            yield
        except (*NOT_FOUND, StopIteration) as error:
            show_traceback(error)
            self.missing.append(purpose)

    def flush(self, to_server: bool = False) -> None:
        """Return once all that was logged is in the run file."""
        if self._file:
            self._file.flush()
        if self._upload and to_server:
            self._upload.wait_until_sent()

    def mark_aborted(self, reason: str) -> None:
        """Store all that was logged, and the final state, but leave the run open: its process may go on."""
        self.flush()
        if isinstance(self._file, FlushedFile):
            self._file.end_as_aborted(reason)

    def while_finishing(self) -> AbstractContextManager[None]:
        """Go around the run's finish, so that it cannot hang."""
        return self._upload.given_up_if_stalled() if self._upload else nullcontext()
