"""An open run, with its safeguards, under one set of names. Release 0.8 renamed most of SwanLab's calls."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import swanlab

from swanlab_ext.errors import ignoring_errors, show_traceback
from swanlab_ext.store.dashboard import live_charts
from swanlab_ext.store.live import internals
from swanlab_ext.store.live.dead_server import BoundedUpload
from swanlab_ext.store.live.flushing import FlushedFile, FlushedFile07
from swanlab_ext.store.live.internals import IS_07, NOT_FOUND, find
from swanlab_ext.store.live.settings import init_parameters
from swanlab_ext.store.sdk import release

_NAMES_IN_07 = {"name": "experiment_name", "log_dir": "logdir"}
# 0.7 leaves a run's mode and folder in these variables, where the next run would take them for the user's wish.
_LEFT_BY_07 = ("SWANLAB_MODE", "SWANLAB_LOG_DIR")

Finish = Callable[[str, str | None], None]  # takes success, crashed or aborted, and the error


class Warn(Protocol):
    """Gives one warning a topic. `command` is something for the user to run."""

    def __call__(self, topic: str, message: str, command: str | None = None) -> None: ...


def upload_command(folder: Path) -> str:
    program = "swanlab-ext upload" if release() >= (0, 10) else "swanlab sync"
    return f"{program} {shlex.quote(str(folder))}"


def _name_our_upload_command() -> None:
    """Have the SDK's tip for an offline run give the command that our warnings give, and not `swanlab sync`."""
    if release() >= (0, 10):
        with ignoring_errors():
            greeting = find(f"{internals.PACKAGE}.run.greeting", "_print_offline_tip", "console.info")
            greeting._print_offline_tip = lambda context: greeting.console.info(
                f"Send this run later with: {upload_command(context.config.run_dir)}"
            )


class LiveRun:
    """A run that the SDK has opened in this process."""

    def __init__(self, sdk_run: Any) -> None:
        self.sdk_run = sdk_run
        self._finish_options: tuple[tuple[Any, ...], dict[str, Any]] = (), {}
        self._sdk_finish = sdk_run.finish
        self._sdk_log = sdk_run.log
        self._file: FlushedFile | FlushedFile07 | None = None
        self._upload: BoundedUpload | None = None

    @staticmethod
    def current() -> "LiveRun | None":
        """Return the run that is open, whoever opened it."""
        if IS_07:
            return _LiveRun07(swanlab.get_run()) if swanlab.get_run() else None
        return LiveRun(swanlab.get_run()) if swanlab.has_run() else None

    @staticmethod
    def open(arguments: Mapping[str, Any], capture_console: bool) -> "LiveRun":
        """Call `swanlab.init`. `arguments` have the names of the newest `swanlab.init`."""
        given = dict(arguments)
        if "on_online_error" not in init_parameters():
            given.pop("on_online_error", None)
        if not capture_console:
            given["settings"] = _without_console(given.get("settings") or swanlab.Settings())
        _name_our_upload_command()
        return _LiveRun07.init(given) if IS_07 else LiveRun(swanlab.init(**given))

    @property
    def alive(self) -> bool:
        return self.sdk_run.alive

    @property
    def mode(self) -> str:
        return "online" if self.sdk_run.mode == "cloud" else self.sdk_run.mode

    @property
    def id(self) -> str:
        return self.sdk_run.id

    @property
    def folder(self) -> Path:
        return Path(self.sdk_run.dir)

    @property
    def url(self) -> str | None:
        """The experiment's page, if the run is online."""
        return self.sdk_run.url if self.mode == "online" else None

    @property
    def is_in_dashboard(self) -> bool:
        """Whether it is in a local dashboard that we know how to change."""
        return self.mode == "local" and release() >= (0, 10)

    @property
    def config(self) -> Any:
        return self.sdk_run.config

    def identity(self) -> dict[str, Any]:
        """Return what a later launch needs to continue this run. Only the id and the name are public in the SDK."""
        settings = self.sdk_run._ctx.config.settings
        place = {"project": settings.project.name, "workspace": settings.project.workspace}
        return {"id": self.id, "name": self.sdk_run.name, "group": settings.experiment.group, **place}

    def log(self, values: Mapping[str, Any], step: int) -> None:
        self._sdk_log(values, step=step)

    def update_config(self, config: dict[str, Any]) -> None:
        """Do as `config.update`, which from 0.8 on would store None as `{}`."""
        held = self.config
        if IS_07 or not all(hasattr(held, name) for name in ("_config", "_set_value", "_flush")):
            held.update(config)
            return
        for key, value in config.items():
            held._set_value(key, None)  # gives the key its place
            held._config[key] = value
        if self.mode != "disabled":
            held._flush()

    def protect(self, warn: Warn) -> list[str]:
        """Put in the safeguards against losses. Return what those would have done that do not fit this release."""
        missing = []

        @contextmanager
        def tried(purpose: str) -> Iterator[None]:
            try:
                yield
            except (*NOT_FOUND, StopIteration) as error:
                show_traceback(error)
                missing.append(purpose)

        with tried("saving points promptly, and surviving a full disk"):
            self._file = FlushedFile07(self.sdk_run) if IS_07 else FlushedFile(self.sdk_run, partial(warn, "disk"))
        if self.mode == "online" and not IS_07:
            with tried("giving up on a dead server"):
                self._upload = BoundedUpload(self.sdk_run._core, self.identity(), upload_command(self.folder), warn)
        if self.is_in_dashboard:
            with tried("keeping the dashboard's table right"):
                live_charts.arrange(self.sdk_run, partial(warn, "disk"))
        return missing

    def flush(self, to_server: bool = False) -> None:
        """Return once all that was logged is on the disk, and if asked for, on the server."""
        if self._file and self.alive:
            self._file.flush()
        if self._upload and self.alive and to_server:
            self._upload.wait_until_sent()

    def mark_aborted(self, reason: str) -> None:
        """Store all that was logged, and the final state, but leave the run open: its process may go on."""
        self.flush()
        if isinstance(self._file, FlushedFile):
            self._file.end_as_aborted(reason)

    def accept_plain_texts(self) -> None:
        """Store a list of strings as texts. SwanLab's PaddleNLP guide logs one, and the SDK would drop it."""

        def as_texts(value: Any) -> Any:
            is_texts = isinstance(value, list) and value and all(isinstance(item, str) for item in value)
            if not is_texts:
                return value
            # Without captions, the local dashboard leaves the chart blank.
            return [swanlab.Text(item, caption=str(number)) for number, item in enumerate(value, 1)]

        def log(data: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(data, dict):
                data = {key: as_texts(value) for key, value in data.items()}
            return self._sdk_log(data, *args, **kwargs)

        self.sdk_run.log = log

    def finish_through(self, finish: Finish) -> None:
        """Have the user's `swanlab.finish` and SwanLab's exit hooks call this, which is to call `finish` here."""

        def stand_in(state: str = "success", error: str | None = None, *args: Any, **kwargs: Any) -> None:
            self._finish_options = args, kwargs
            finish(state, error)

        self.sdk_run.finish = stand_in

    def finish(self, state: str, error: str | None) -> None:
        args, kwargs = self._finish_options
        with self._upload.given_up_if_stalled() if self._upload else nullcontext():
            self._sdk_finish(state, error, *args, **kwargs)


class _LiveRun07(LiveRun):
    """The same on swanlab 0.7."""

    _variables_before: Mapping[str, str | None] = {}

    @classmethod
    def init(cls, arguments: dict[str, Any]) -> LiveRun:
        given = {_NAMES_IN_07.get(name, name): value for name, value in arguments.items()}
        if given.get("mode", os.environ.get("SWANLAB_MODE", "cloud")) not in ("online", "cloud"):
            given = {name: value for name, value in given.items() if name not in ("id", "resume")}  # online only
        before = {name: os.environ.get(name) for name in _LEFT_BY_07}
        try:
            run = cls(swanlab.init(**given))
        except Exception:
            _restore(before)
            with ignoring_errors():  # else 0.7 refuses to open any other run, even an offline one
                find("swanlab.data.porter", "DataPorter._reset").DataPorter._reset()
                store = find("swanlab.data.store", "run_store", "RunStore")
                store.run_store = store.RunStore()  # its `reset_run_store` raises for any caller outside the SDK
            raise
        run._variables_before = before
        return run

    @property
    def alive(self) -> bool:
        return self.sdk_run.running

    @property
    def id(self) -> str:
        return self.sdk_run.public.run_id

    @property
    def folder(self) -> Path:
        return Path(self.sdk_run.public.run_dir)

    @property
    def url(self) -> str | None:
        return self.sdk_run.public.cloud.experiment_url

    def identity(self) -> dict[str, Any]:
        from swanlab.data import store

        held = store.run_store  # its `get_run_store` raises for any caller outside the SDK
        place = {"project": held.project, "workspace": held.workspace}
        return {"id": self.id, "name": held.run_name, "group": held.group, **place}

    def finish_through(self, finish: Finish) -> None:
        def stand_in(state: Any = None, error: str | None = None, interrupt: bool = False) -> None:
            if interrupt:
                finish("aborted", error)
            else:
                finish("crashed" if state == swanlab.State.CRASHED else "success", error)

        self.sdk_run.finish = stand_in

    def finish(self, state: str, error: str | None) -> None:
        outcome = swanlab.State.SUCCESS if state == "success" else swanlab.State.CRASHED
        self._sdk_finish(outcome, error or state, state == "aborted")
        _restore(self._variables_before)


def _restore(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _without_console(settings: Any) -> Any:
    """Return a copy of the settings that turns the console's capture off."""
    if IS_07:
        return settings.model_copy(update={"log_proxy_type": "none"})
    merged = settings.model_copy(deep=True)
    merged.merge_settings({"terminal": {"proxy_type": "none"}})
    return merged
