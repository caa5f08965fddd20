"""Search for many patterns at once, in one pass over a line or over a whole block of lines.

Python tries each pattern at each character. RE2 is twenty times as fast, but knows no lookarounds, and its digits and
letters are ASCII. So it gets a looser form of each pattern, and only rules text out. Python decides on the rest.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

_TOKEN = re.compile(r"\(\?<?[=!]|\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{\d*,\d*\}|[^\\()\[{|]+|.")
_CACHE_BYTES = 2**21  # for each automaton, whose states RE2 makes as it needs them
_BEYOND_ASCII = r"\x{80}-\x{10ffff}"
_CLASSES = {r"\d": rf"\d{_BEYOND_ASCII}", r"\w": rf"\w{_BEYOND_ASCII}", r"\s": rf"\s\v\x1c-\x1f{_BEYOND_ASCII}"}


class PatternSet:
    """Some of Python's patterns, without back references. They are compiled on first use."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = list(patterns)

    def matching(self, text: str) -> Iterator[int]:
        """Yield the place of each pattern that is found in the text, in their order."""
        return (place for place in sorted(self.candidates(text)) if re.search(self.patterns[place], text))

    def is_in(self, text: str) -> bool:
        return any(re.search(self.patterns[place], text) for place in self.candidates(text))

    def candidates(self, text: str) -> Sequence[int]:
        """Return the places of the patterns that may be found in the text. The others surely are not."""
        return self._each.Match(text.encode(errors="replace")) or ()

    @cached_property
    def _each(self) -> Any:
        import re2  # not before it is needed, so that it stays out of a training's process

        options = re2.Options()
        options.max_mem = _CACHE_BYTES
        each = re2.Set.SearchSet(options)
        for pattern in self.patterns:
            each.Add(_loosened(pattern))
        each.Compile()
        return each

    @cached_property
    def up_to_first(self) -> Any:
        """Matches UTF-8 text up to the first place where a pattern may match within a line."""
        import re2

        options = re2.Options()
        options.max_mem = _CACHE_BYTES
        options.never_nl = options.never_capture = True
        return re2.compile(rf"\C*?(?:{'|'.join(map(_loosened, self.patterns))})".encode(), options)  # `\C`: any byte


class LineSearch:
    """Finds the lines of a block that a set's patterns may match, without a look at each line between them."""

    def __init__(self, patterns: PatternSet, lines: list[str]) -> None:
        self.patterns = patterns
        self._lines = lines

    def next_from(self, place: int) -> int:
        """Return the place of the first such line from this place on, or else the count of lines.

        Where many lines match, it is cheaper to ask for the line's `candidates` first.
        """
        text, starts = self._joined
        found = self.patterns.up_to_first.match(text, starts[place])
        return bisect_right(starts, found.end()) - 1 if found else len(self._lines)

    @cached_property
    def _joined(self) -> tuple[bytes, list[int]]:
        import numpy as np

        text = "\n".join(["", *self._lines, ""]).encode(errors="replace")
        return text, (np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1).tolist()


def _loosened(pattern: str) -> str:
    """Return a pattern for RE2 that matches in the first line of each of this one's matches."""
    kept = []
    groups: list[str] = []  # how each open group began
    is_past_line_end = False  # in this alternative
    for token in _TOKEN.findall(pattern):
        if token.startswith("("):
            groups.append(token)
        is_in_lookaround = any(start != "(" for start in groups)
        if token == ")":
            groups.pop()
        if token == r"\n" and groups and not is_past_line_end:
            return ""
        is_past_line_end = (is_past_line_end or token == r"\n") and (token != "|" or bool(groups))
        if is_in_lookaround or is_past_line_end:
            continue
        if token.startswith("{") and token.endswith("}"):  # RE2 would repeat its program as many times
            fewest = int(token[1:].partition(",")[0] or 0)
            kept.append(f"{{{fewest},}}")
        elif token in _CLASSES or (token.startswith("[") and not token.startswith("[^")):
            wider = re.sub(r"\\.", lambda escape: _CLASSES.get(escape[0], escape[0]), token)
            kept.append(f"[{wider}]" if token in _CLASSES else wider)
        elif token not in (r"\b", r"\B"):
            kept.append(token)
    return f"(?m:{''.join(kept)})"
