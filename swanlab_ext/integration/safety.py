"""Tracking never kills training: what goes wrong becomes one warning."""

import logging
from typing import Any

from swanlab_ext.redact import redact_text

_logger = logging.getLogger("swanlab_ext")


class Warnings:
    """Each topic is warned of once. These are log messages, since `-W error` would turn a warning into a crash."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            _logger.warning("swanlab-ext: %s.", redact_text(message))

    def guard(self, doing: str) -> "_Guard":
        return _Guard(self, doing)


class _Guard:
    """A class, since several run in each step, and a generator is slow to make."""

    def __init__(self, warnings: Warnings, doing: str) -> None:
        self._warnings, self._doing = warnings, doing

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if not isinstance(error, Exception):
            return False
        topic = "disk" if isinstance(error, OSError) else self._doing
        self._warnings.once(topic, f"could not {self._doing} ({type(error).__name__}: {error}); training goes on")
        return True
