"""Search for many patterns at once, in one pass over a line or over a whole block of lines.

Python tries each pattern at each character. RE2 is twenty times as fast, but knows no lookarounds, and its digits and
letters are ASCII. So it gets a looser form of each pattern, and only rules text out. Python decides on the rest.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any

_TOKEN = re.compile(r"\(\?<?[=!]|\\.|\[\^?\]?(?:\\.|[^\]])*\]|\{\d*,?\d*\}|[^\\()\[{|]+|.")
_MOST_REPEATS = 12
_ANY_CASE = "(?i)"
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

        each = re2.Set.SearchSet(_options(re2))
        for pattern in self.patterns:
            each.Add(_any_of([pattern]))
        each.Compile()
        return each

    @cached_property
    def up_to_first(self) -> Any:
        """Matches UTF-8 text up to the first place where a pattern may match within a line."""
        import re2

        options = _options(re2)
        options.never_nl = options.never_capture = True
        return re2.compile(rf"\C*?{_any_of(self.patterns)}".encode(), options)  # `\C`: any byte


class LineSearch:
    """Finds the lines of a block that a set's patterns may match, without a look at each line between them."""

    def __init__(self, lines: list[str], text: str = "") -> None:
        """`text` spares joining the lines, if it is at hand. In it, each ends in a newline."""
        self._lines = lines
        self._text = text

    def next_from(self, place: int, patterns: PatternSet) -> int:
        """Return the place of the first such line from this place on, or else the count of lines.

        Where many lines match, it is cheaper to ask for the line's `candidates` first.
        """
        text, starts = self._joined
        found = patterns.up_to_first.match(text, starts[place])
        return bisect_right(starts, found.end()) - 1 if found else len(self._lines)

    @cached_property
    def _joined(self) -> tuple[bytes, list[int]]:
        import numpy as np

        text = (self._text or "\n".join([*self._lines, ""])).encode(errors="replace")
        return text, [0, *(np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1).tolist()]


def _options(re2: Any) -> Any:
    options = re2.Options()
    options.log_errors = False  # else it prints that its cache is full, although it goes on without
    return options


def _any_of(patterns: Iterable[str]) -> str:
    """Join the patterns' alternatives. In sorted order, RE2 merges those that begin alike, which halves its work."""
    return f"(?m:{'|'.join(sorted({one for pattern in patterns for one in _loosened(pattern)}))})"


@cache
def _loosened(pattern: str) -> list[str]:
    """Return alternatives for RE2, of which one matches in the first line of each of this pattern's matches."""
    alternatives = [""]
    groups: list[bool] = []  # whether each open group is a lookaround
    is_past_line_end = False  # in this alternative
    for token in _TOKEN.findall(pattern.removeprefix(_ANY_CASE)):
        if token.startswith("("):
            groups.append(token != "(")
        is_in_lookaround = any(groups)
        if token == ")":
            groups.pop()
        if token == "|" and not groups:
            alternatives.append("")
            is_past_line_end = False
        elif token == r"\n" and not is_past_line_end:
            if groups:
                return [""]
            is_past_line_end = True
        elif not is_in_lookaround and not is_past_line_end:
            alternatives[-1] += _loosened_token(token)
    return [f"(?i:{one})" for one in alternatives] if pattern.startswith(_ANY_CASE) else alternatives


def _loosened_token(token: str) -> str:
    if token.startswith("{") and token.endswith("}"):  # RE2 would repeat its program as many times
        return f"{{{min(int(token[1:-1].partition(',')[0] or 0), _MOST_REPEATS)},}}"
    if token in _CLASSES:
        return f"[{_CLASSES[token]}]"
    if token.startswith("[") and not token.startswith("[^"):
        return re.sub(r"\\.", lambda escape: _CLASSES.get(escape[0], escape[0]), token)
    return "" if token in (r"\b", r"\B") else token
