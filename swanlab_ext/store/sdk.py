"""Load the parts of SwanLab's SDK that we rely on, and say clearly if one is gone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from swanlab_ext.errors import SwanLabExtError

_STORE = "swanlab.sdk.internal.core_python.store"
# What our bulk encoder takes for granted: field numbers, and the framing of the run file.
_FIELDS = {
    "": {"num": 1, "scalar": 13},
    "scalar": {"key": 1, "step": 2, "type": 3, "timestamp": 4, "value": 5},
}
_FRAMING = {"LEVELDBLOG_HEADER_VERSION": 2, "LEVELDBLOG_BLOCK_LEN": 32768, "LEVELDBLOG_HEADER_LEN": 7}


def internal(module: str, name: str) -> Any:
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError):
        raise _incompatible(f"{module}.{name} is gone") from None


def _incompatible(what: str) -> SwanLabExtError:
    return SwanLabExtError(
        f"swanlab {version('swanlab')} does not work with this swanlab-ext: {what}. Nothing was written. "
        "Upgrade swanlab-ext, or run: pip install 'swanlab>=0.10.3,<=0.10.7'"
    )


@cache
def record_class() -> Any:
    """The run file's protobuf `Record`, once it is certain that the file is still made as we make it."""
    record = internal("swanlab.proto.swanlab.record.v1.record_pb2", "Record")
    for name, expected in _FRAMING.items():
        if internal(_STORE, name) != expected:
            raise _incompatible(f"its run file has another {name}")
    for message, numbers in _FIELDS.items():
        descriptor = record.DESCRIPTOR.fields_by_name[message].message_type if message else record.DESCRIPTOR
        if {name: field.number for name, field in descriptor.fields_by_name.items() if name in numbers} != numbers:
            raise _incompatible("its records have other fields")
    return record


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
