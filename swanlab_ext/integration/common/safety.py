"""Tracking never kills or changes a training: an error becomes one warning, and random streams stay as they are."""

import logging
import random
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from swanlab_ext.errors import show_traceback
from swanlab_ext.integration.common.process import PROCESS

_logger = logging.getLogger("swanlab_ext")


class Warnings:
    """Each topic is warned of once. These are log messages, since `-W error` would turn a warning into a crash."""

    def __init__(self) -> None:
        self._topics_said: set[str] = set()

    def once(self, topic: str, message: str, command: str | None = None) -> None:
        """Warn, unless this topic has been warned of. A `command` comes last and gets no full stop, to be copied."""
        if topic in self._topics_said:
            return
        self._topics_said.add(topic)
        text = f"{message}: {command}" if command else f"{message}."
        _logger.warning("swanlab-ext: %s", PROCESS.mask(text))

    def failed(self, doing: str, error: Exception) -> None:
        """Warn that we could not do something. All errors of the disk are one topic."""
        topic = "disk" if isinstance(error, (OSError, sqlite3.OperationalError)) else doing
        if topic not in self._topics_said:
            show_traceback(error)
        self.once(topic, f"could not {doing} ({type(error).__name__}: {error}). Training goes on")

    @contextmanager
    def guard(self, doing: str) -> Iterator[None]:
        """Turn any error into a warning."""
        try:
            yield
        except Exception as error:
            self.failed(doing, error)


@contextmanager
def python_random_kept() -> Iterator[None]:
    """Put Python's random stream back afterwards, so that the training draws what it would have drawn without us."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)
