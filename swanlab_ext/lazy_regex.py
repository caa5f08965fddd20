"""Patterns that are compiled on first use. A command needs few of our 300, and all take a sixth of its start."""

import re
from typing import Any, cast


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    def __getattr__(self, name: str) -> Any:
        value = getattr(re.compile(self.pattern, self._flags), name)
        setattr(self, name, value)  # so that it is found at once from now on
        return value


def lazy_regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """As `re.compile`, for a constant. Call the result's methods: the functions of `re` do not take it."""
    return cast(re.Pattern[str], _LazyPattern(pattern, flags))
