"""Check a callback's arguments when it is made, not an hour into training."""

import difflib
import json
import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import swanlab
import yaml

from swanlab_ext.plain import plain
from swanlab_ext.store.live.internals import IS_07
from swanlab_ext.store.live.settings import init_parameters, stated_settings
from swanlab_ext.store.sdk import has_dashboard

CALLBACK_ARGUMENTS = ("log_config", "peak_tflops", "summary")  # all others go to `swanlab.init`
_OLD_NAMES = {"experiment_name": "name", "notes": "description", "logdir": "log_dir"}
_ON_EVERY_RELEASE = ("name", "log_dir", "on_online_error")  # we translate these for an older SDK


def check_peak(peak_tflops: Any) -> None:
    if peak_tflops is not None and not (isinstance(peak_tflops, int | float) and 0 < peak_tflops < math.inf):
        raise ValueError(f"peak_tflops must be a positive number, not {peak_tflops!r}.")


def check_count(**counts: Any) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < 1):
            raise ValueError(f"{name} must be a positive whole number, not {count!r}.")


def init_arguments(given: dict[str, Any], may_fall_back: bool = False) -> dict[str, Any]:
    """Return the arguments for `swanlab.init`, under its current names. Raises for a wrong name or value.

    Mode local without the dashboard is wrong too, unless the run `may_fall_back` to mode offline.
    """
    accepted = [*init_parameters(), *_ON_EVERY_RELEASE, *_OLD_NAMES]
    arguments: dict[str, Any] = {}
    for name, value in given.items():
        if name not in accepted:
            close = difflib.get_close_matches(name, [*accepted, *CALLBACK_ARGUMENTS], 1)
            ending = f"; did you mean {close[0]!r}?" if close else "."
            raise TypeError(f"SwanLabCallback has no argument {name!r}{ending}")
        if value is None:
            continue
        if name == "logdir":
            warnings.warn("`logdir` is deprecated. Use `log_dir`.", DeprecationWarning, stacklevel=3)
        current_name = _OLD_NAMES.get(name, name)
        if arguments.setdefault(current_name, value) != value:
            raise TypeError(f"SwanLabCallback got two different values for {current_name!r}.")
    if "tags" in arguments:
        arguments["tags"] = [arguments["tags"]] if isinstance(arguments["tags"], str) else list(arguments["tags"])
    if "callbacks" in arguments:
        arguments["callbacks"] = _sdk_callbacks(arguments["callbacks"])
    if "config" in arguments:
        arguments["config"] = config_data(arguments["config"])
    if arguments.get("mode") == "cloud":
        arguments["mode"] = "online"
    stated = stated_settings(arguments)  # raises for a value that SwanLab would refuse
    if stated.mode == "local" and not may_fall_back and not has_dashboard():
        raise ImportError("Mode local needs the dashboard: pip install 'swanlab-ext[dashboard]'")
    return arguments


def _sdk_callbacks(given: Any) -> list[Any]:
    callbacks = list(given) if isinstance(given, Iterable) else [given]
    if not IS_07 and not all(isinstance(callback, swanlab.Callback) for callback in callbacks):
        raise TypeError("callbacks takes swanlab.Callback objects. Give a Trainer's callbacks to the Trainer.")
    return callbacks


def config_data(config: Any) -> dict[str, Any]:
    """Return the plain data of a mapping, a dataclass, a namespace, or the path of a JSON or YAML file."""
    if isinstance(config, str | os.PathLike):
        text = Path(config).read_text(encoding="utf-8-sig")
        config = json.loads(text) if Path(config).suffix.lower() == ".json" else yaml.safe_load(text)
    data = plain(config)
    if not isinstance(data, dict):
        raise TypeError(f"A config must be a mapping or the path of one, not {type(config).__name__}.")
    return data
