"""Load the parts of SwanLab's SDK that we rely on, and say clearly if one is gone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from swanlab_ext.errors import SwanLabExtError


def internal(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        raise incompatible(f"{module}.{name} is gone") from None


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
        return internal("swanlab.sdk.internal.settings", "create_settings")()
