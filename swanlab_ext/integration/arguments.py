"""Check a callback's arguments when it is made, not an hour into training."""

import difflib
import inspect
import json
import os
import warnings
from pathlib import Path
from typing import Any

import swanlab
import yaml

from swanlab_ext.plain import plain
from swanlab_ext.store.sdk import current_settings, has_dashboard, without_project_variable

_OLD_NAMES = {"experiment_name": "name", "notes": "description", "logdir": "log_dir"}
_SETTINGS = {
    "project": {"project": "name", "workspace": "workspace", "public": "public"},
    "experiment": {name: name for name in ("name", "color", "description", "job_type", "group", "tags")},
    "run": {name: name for name in ("id", "resume", "parallel")},
}


def init_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments for `swanlab.init`, under its current names."""
    accepted = [name for name, p in inspect.signature(swanlab.init).parameters.items() if p.kind != p.VAR_KEYWORD]
    arguments: dict[str, Any] = {}
    for name, value in given.items():
        if name not in accepted and name not in _OLD_NAMES:
            close = difflib.get_close_matches(name, [*accepted, *_OLD_NAMES, "log_config", "peak_tflops"], 1)
            raise TypeError(
                f"SwanLabCallback has no argument {name!r}" + (f"; did you mean {close[0]!r}?" if close else ".")
            )
        if value is None:
            continue
        if name == "logdir":
            warnings.warn("`logdir` is deprecated; use `log_dir`.", DeprecationWarning, stacklevel=3)
        if arguments.setdefault(_OLD_NAMES.get(name, name), value) != value:
            raise TypeError(f"SwanLabCallback got two different values for {_OLD_NAMES.get(name, name)!r}.")
    if "tags" in arguments:
        arguments["tags"] = [arguments["tags"]] if isinstance(arguments["tags"], str) else list(arguments["tags"])
    if "callbacks" in arguments:
        callbacks = arguments["callbacks"]
        arguments["callbacks"] = [callbacks] if isinstance(callbacks, swanlab.Callback) else list(callbacks)
        if not all(isinstance(callback, swanlab.Callback) for callback in arguments["callbacks"]):
            raise TypeError("callbacks takes swanlab.Callback objects; give a Trainer's callbacks to the Trainer.")
    if "config" in arguments:
        arguments["config"] = config_data(arguments["config"])
    settings = resolved_settings(arguments)
    if settings.mode == "local" and not has_dashboard():
        raise ImportError("Mode local needs the dashboard: pip install 'swanlab-ext[dashboard]'")
    return arguments


def resolved_settings(arguments: dict[str, Any]) -> Any:
    """What `swanlab.init` will make of the arguments and the environment. Raises ValueError for a bad value."""
    settings = current_settings()
    update: dict[str, Any] = {
        name: arguments[name] for name in ("mode", "log_dir", "on_online_error") if name in arguments
    }
    for section, names in _SETTINGS.items():
        update[section] = {field: arguments[name] for name, field in names.items() if name in arguments}
    with without_project_variable():
        if "settings" in arguments:
            settings.merge_settings(arguments["settings"])
        try:
            settings.merge_settings(update)
        except ValueError as error:  # pydantic's own message may quote all settings, the API key among them
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in getattr(error, "errors", list)()]
            raise ValueError(f"SwanLab refuses an argument of SwanLabCallback. {'; '.join(problems)}") from None
    return settings


def config_data(config: Any) -> dict[str, Any]:
    """A mapping, a dataclass, a namespace, or the path of a JSON or YAML file."""
    if isinstance(config, str | os.PathLike):
        text = Path(config).read_text(encoding="utf-8-sig")
        config = json.loads(text) if Path(config).suffix.lower() == ".json" else yaml.safe_load(text)
    data = plain(config)
    if not isinstance(data, dict):
        raise TypeError(f"A config must be a mapping or the path of one, not {type(config).__name__}.")
    return data
