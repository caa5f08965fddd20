"""Shorter ways through the SDK to the same stored result. Its own ways add several ms to a step.

They stand in for private code, so they are taken only in the releases whose code they were compared with.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import swanlab

from swanlab_ext.store.live import RunFile

COMPARED_WITH = ("0.10.3", "0.10.6", "0.10.7")


@contextmanager
def while_opening() -> Iterator[None]:
    if swanlab.__version__ not in COMPARED_WITH:
        yield
        return
    from swanlab_ext.store.shortcuts import opening

    with opening.packages_listed_in_process():
        yield


def take(run: Any, file: RunFile) -> None:
    if swanlab.__version__ not in COMPARED_WITH:
        return
    from swanlab_ext.store.shortcuts import console, dashboard, opening, points

    opening.use_libyaml()
    console.shorten(run)
    points.shorten(run, file)
    if run.mode == "local":
        dashboard.shorten(run)
