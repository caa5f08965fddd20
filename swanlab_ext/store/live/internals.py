"""Look up the parts of SwanLab's SDK that are not public, and that any release may therefore move."""

from importlib import import_module
from operator import attrgetter
from typing import Any

from swanlab_ext.store.sdk import release

IS_07 = release() < (0, 8)
PACKAGE = "swanlab.sdk.internal"  # from release 0.8 on
NOT_FOUND = (ImportError, AttributeError)


def find(module: str, *names: str) -> Any:
    """Return the module if it has all these dotted names. Else raise one of `NOT_FOUND`."""
    found = import_module(module)
    attrgetter(*names)(found)
    return found
