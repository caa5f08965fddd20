"""SwanLab's public calls, under one set of names. Release 0.8 renamed most of them."""

import inspect
import os
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import swanlab

from swanlab_ext.store.sdk import release

IS_07 = release() < (0, 8)
_NAMES_IN_07 = {"name": "experiment_name", "log_dir": "logdir"}
# 0.7 leaves a run's mode and folder in these variables, where the next run would take them for the user's wish.
_LEFT_BY_07 = ("SWANLAB_MODE", "SWANLAB_LOG_DIR")

Finish = Callable[[str, str | None], None]  # takes success, crashed or aborted, and the error


class Warn(Protocol):
    """Gives one warning a topic. `command` is something for the user to run."""

    def __call__(self, topic: str, message: str, command: str | None = None) -> None: ...


def init_parameters() -> list[str]:
    """Return the names that this release's `swanlab.init` takes."""
    parameters = inspect.signature(swanlab.init).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]


def upload_command(folder: Path) -> str:
    program = "swanlab-ext upload" if release() >= (0, 10) else "swanlab sync"
    return f"{program} {shlex.quote(str(folder))}"


class LiveRun:
    """A run that the SDK has opened in this process."""

    def __init__(self, sdk_run: Any) -> None:
        self.sdk_run = sdk_run
        self._finish_options: tuple[tuple[Any, ...], dict[str, Any]] = (), {}
        self._sdk_finish = sdk_run.finish
        self._sdk_log = sdk_run.log

    @staticmethod
    def current() -> "LiveRun | None":
        """Return the run that is open, whoever opened it."""
        if IS_07:
            return _LiveRun07(swanlab.get_run()) if swanlab.get_run() else None
        return LiveRun(swanlab.get_run()) if swanlab.has_run() else None

    @staticmethod
    def open(arguments: Mapping[str, Any], capture_console: bool) -> "LiveRun":
        """Call `swanlab.init`. `arguments` have the names of the newest `swanlab.init`."""
        given = {name: value for name, value in arguments.items() if name != "on_online_error"}
        if "on_online_error" in init_parameters():
            given = dict(arguments)
        if not capture_console:
            given["settings"] = _without_console(given.get("settings") or swanlab.Settings())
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
    def config(self) -> Any:
        return self.sdk_run.config

    @property
    def upload_command(self) -> str:
        return upload_command(self.folder)

    def identity(self) -> dict[str, Any]:
        """Return what a later launch needs to continue this run. Only the id and the name are public in the SDK."""
        settings = self.sdk_run._ctx.config.settings
        place = {"project": settings.project.name, "workspace": settings.project.workspace}
        return {"id": self.id, "name": self.sdk_run.name, "group": settings.experiment.group, **place}

    def log(self, values: Mapping[str, Any], step: int) -> None:
        self._sdk_log(values, step=step)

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
