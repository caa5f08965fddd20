"""Load the parts of SwanLab's SDK that we rely on, and say clearly if one is gone."""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from swanlab_ext.errors import SwanLabExtError, show_traceback
from swanlab_ext.language import say

_SETTINGS = "swanlab.sdk.internal.settings"
_INSTALL_APART = say(
    "Install the command line in an environment of its own: "
    "pipx install 'swanlab-ext[dashboard,report]', or the same with uv tool install."
)


@cache
def version(package: str) -> str:
    return import_module("importlib.metadata").version(package)  # slow to load


@cache
def release() -> tuple[int, ...]:
    """Return the installed swanlab's version, without importing it."""
    return tuple(map(int, re.findall(r"\d+", version("swanlab"))[:3]))


def require_current() -> None:
    """Refuse a swanlab that is too old to show or send our run folders. The callbacks work with older ones too."""
    if release() < (0, 10, 3):
        raise SwanLabExtError(
            say(
                "This needs swanlab 0.10.3 or later, and this Python has {version}. {way_out}",
                version=version("swanlab"),
                way_out=_INSTALL_APART,
            )
        )


def internal(module: str, name: str) -> Any:
    """Return something that is not public in the SDK, or raise an error that says what to do."""
    require_current()
    try:
        import_module("swanlab")
    except Exception as error:
        raise unusable(error) from None
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        show_traceback(error)
        raise incompatible(say("{name} is gone", name=f"{module}.{name}")) from None


def unusable(error: Exception) -> SwanLabExtError:
    """Explain why swanlab cannot be imported. Mostly the cause is protobuf, which frameworks pin too."""
    show_traceback(error)
    first_line = str(error).partition("\n")[0]
    cause = f"{type(error).__name__}: {first_line}"
    if "proto" in "".join(traceback.format_exception(error)).lower():
        cause = say("it does not work with protobuf {version}", version=version("protobuf"))
    return SwanLabExtError(
        say(
            "swanlab {version} cannot be loaded in this Python: {cause}. {way_out}",
            version=version("swanlab"),
            cause=cause,
            way_out=_INSTALL_APART,
        )
    )


def incompatible(what: str) -> SwanLabExtError:
    """Explain that this swanlab has changed something that we rely on."""
    return SwanLabExtError(
        say(
            "swanlab {version} does not work with this swanlab-ext: {what}. Nothing was written. "
            "Upgrade swanlab-ext, or run: pip install 'swanlab>=0.10.3,<=0.10.7'",
            version=version("swanlab"),
            what=what,
        )
    )


def has_dashboard() -> bool:
    return find_spec("swanboard") is not None


@contextmanager
def without_project_variable() -> Iterator[str | None]:
    """Hide `SWANLAB_PROJECT`, and yield it. Trainers document it, but SwanLab's settings take it for JSON and crash."""
    value = os.environ.get("SWANLAB_PROJECT")
    if value is None or value.lstrip().startswith("{"):
        yield None
        return
    del os.environ["SWANLAB_PROJECT"]
    try:
        yield value or None
    finally:
        os.environ["SWANLAB_PROJECT"] = value


def current_settings() -> Any:
    """Return what `swanlab.init` would start from: files, variables, `swanlab login` and `merge_settings`."""
    with without_project_variable():
        if release() >= (0, 10, 3):
            return internal(_SETTINGS, "create_settings")()
        module = import_module(_SETTINGS)
        if hasattr(module, "create_settings"):
            return module.create_settings()
        settings = module.Settings()  # 0.8
        settings.merge_settings(module.settings)
        return settings
