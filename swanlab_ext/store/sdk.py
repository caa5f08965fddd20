"""Load the parts of SwanLab's SDK that we rely on, and say clearly if one is gone."""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from swanlab_ext.errors import SwanLabExtError

_SETTINGS = "swanlab.sdk.internal.settings"
_INSTALL_APART = (
    "Install the command line in an environment of its own: "
    "pipx install 'swanlab-ext[dashboard,report]', or the same with uv tool install."
)


@cache
def release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version("swanlab"))[:3]))


def require_current() -> None:
    """For the commands that write, send or read run folders. The callbacks work with older releases too."""
    if release() < (0, 10, 3):
        found = version("swanlab")
        raise SwanLabExtError(f"This needs swanlab 0.10.3 or later, and this Python has {found}. {_INSTALL_APART}")


def internal(module: str, name: str) -> Any:
    require_current()
    try:
        import_module("swanlab")
    except Exception as error:
        raise unusable(error) from None
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        raise incompatible(f"{module}.{name} is gone") from None


def unusable(error: Exception) -> SwanLabExtError:
    """swanlab is fine, but a package that it needs is not. Mostly that is protobuf, which frameworks pin too."""
    cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    if "proto" in "".join(traceback.format_exception(error)).lower():
        cause = f"it does not work with protobuf {version('protobuf')}"
    return SwanLabExtError(f"swanlab {version('swanlab')} cannot be loaded in this Python: {cause}. {_INSTALL_APART}")


def incompatible(what: str) -> SwanLabExtError:
    return SwanLabExtError(
        f"swanlab {version('swanlab')} does not work with this swanlab-ext: {what}. Nothing was written. "
        "Upgrade swanlab-ext, or run: pip install 'swanlab>=0.10.3,<=0.10.7'"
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
    """What `swanlab.init` would start from: files, variables, `swanlab login` and `merge_settings`."""
    with without_project_variable():
        if release() >= (0, 10, 3):
            return internal(_SETTINGS, "create_settings")()
        module = import_module(_SETTINGS)
        if hasattr(module, "create_settings"):
            return module.create_settings()
        settings = module.Settings()  # 0.8
        settings.merge_settings(module.settings)
        return settings
