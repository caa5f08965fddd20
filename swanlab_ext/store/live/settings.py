"""What `swanlab.init` will make of its arguments, its settings and the environment."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import swanlab

from swanlab_ext.errors import ignoring_errors
from swanlab_ext.store.live.internals import IS_07
from swanlab_ext.store.sdk import current_settings, without_project_variable

_SECTIONS = {
    "project": {"project": "name", "workspace": "workspace", "public": "public"},
    "experiment": {name: name for name in ("name", "color", "description", "job_type", "group", "tags")},
    "run": {name: name for name in ("id", "resume", "parallel")},
}
_VARIABLES_OF_07 = {
    "mode": "SWANLAB_MODE",
    "project": "SWANLAB_PROJ_NAME",
    "workspace": "SWANLAB_WORKSPACE",
    "name": "SWANLAB_EXP_NAME",
    "group": "SWANLAB_GROUP",
    "id": "SWANLAB_RUN_ID",
    "resume": "SWANLAB_RESUME",
}
_MODES = ("online", "offline", "local", "disabled")


@dataclass(frozen=True)
class StatedSettings:
    """What the user has said about a run, by any means."""

    mode: str
    project: str | None
    workspace: str | None
    name: str | None
    group: str | None
    id: str | None
    resume: str | None
    has_api_key: bool


def init_parameters() -> list[str]:
    """Return the names that this release's `swanlab.init` takes."""
    parameters = inspect.signature(swanlab.init).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]


def stated_settings(arguments: Mapping[str, Any]) -> StatedSettings:
    """Return the settings that a run with these arguments would have. Raises ValueError for a bad value."""
    if IS_07:
        return _stated_in_07(arguments)
    settings = current_settings()
    update: dict[str, Any] = {
        name: arguments[name]
        for name in ("mode", "log_dir", "on_online_error")
        if name in arguments and name in init_parameters()
    }
    for section, names in _SECTIONS.items():
        update[section] = {field: arguments[name] for name, field in names.items() if name in arguments}
    with without_project_variable():
        if "settings" in arguments:
            settings.merge_settings(arguments["settings"])
        try:
            settings.merge_settings(update)
        except ValueError as error:  # pydantic's own message may quote all settings, the API key among them
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in getattr(error, "errors", list)()]
            raise ValueError(f"SwanLab refuses an argument of SwanLabCallback. {'; '.join(problems)}") from None
    return StatedSettings(
        mode=settings.mode,
        project=settings.project.name,
        workspace=settings.project.workspace,
        name=settings.experiment.name,
        group=settings.experiment.group,
        id=settings.run.id,
        resume=settings.run.resume,
        has_api_key=settings.api_key is not None,
    )


def _stated_in_07(arguments: Mapping[str, Any]) -> StatedSettings:
    values = {name: arguments.get(name, os.environ.get(variable)) for name, variable in _VARIABLES_OF_07.items()}
    mode = values.pop("mode") or "online"
    if mode not in (*_MODES, "cloud"):
        raise ValueError(f"The mode of SwanLabCallback is {mode!r}. Choose one of {', '.join(_MODES)}.")
    return StatedSettings("online" if mode == "cloud" else mode, **values, has_api_key=_has_api_key_in_07())


def _has_api_key_in_07() -> bool:
    from swanlab.package import has_api_key

    with ignoring_errors():  # its file of keys may be unreadable, which matters only online
        return "SWANLAB_API_KEY" in os.environ or has_api_key()
    return False
