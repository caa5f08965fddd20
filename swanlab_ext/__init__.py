"""Put every training run, live or long finished, into SwanLab under the same metric names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from swanlab_ext._version import __version__
from swanlab_ext.errors import SwanLabExtError

if TYPE_CHECKING:
    from swanlab_ext.api import assess_runs, compare_runs, list_runs, read_runs
    from swanlab_ext.backfill import backfill_runs
    from swanlab_ext.integration.automatic.autolog import autolog
    from swanlab_ext.model.run import Run
    from swanlab_ext.model.series import Series

__all__ = [
    "Run",
    "Series",
    "SwanLabExtError",
    "__version__",
    "assess_runs",
    "autolog",
    "backfill_runs",
    "compare_runs",
    "list_runs",
    "read_runs",
]

# Loaded on first use, so that `--help` pays for neither NumPy nor swanlab.
_HOMES = {
    "autolog": "integration.automatic.autolog",
    "backfill_runs": "backfill",
    "assess_runs": "api",
    "compare_runs": "api",
    "list_runs": "api",
    "read_runs": "api",
    "Run": "model.run",
    "Series": "model.series",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
