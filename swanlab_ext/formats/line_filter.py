"""Tell which lines of a log may matter, so that a parser can pass over the others in bulk."""

from collections.abc import Iterable
from enum import IntEnum

from swanlab_ext.failures.evidence import MAY_MATTER, SIGNS, TASK_PREFIX
from swanlab_ext.formats.common.literals import FACT_WORDS
from swanlab_ext.pattern_set import PatternSet


class Content(IntEnum):
    """The most that a line may hold."""

    NOTHING = 0
    WORDS = 1  # that a format reads, or a fact
    EVENT = 2  # a marker or an error
    STEP = 3  # of any format


class LineFilter:
    """One serves all formats, since a search is slow until it has seen some text, and keeps what it has learned."""

    def __init__(self, steps: Iterable[str], markers: Iterable[str], words: Iterable[str]) -> None:
        """Each argument is some patterns."""
        contents = dict.fromkeys([*words, FACT_WORDS, *SIGNS], Content.WORDS)
        contents |= dict.fromkeys([*markers, *MAY_MATTER.patterns], Content.EVENT)
        contents |= dict.fromkeys(steps, Content.STEP)
        self._contents = [*contents.values(), Content.WORDS]
        # A launcher may put its prefix on every line, and only the first one means something.
        self.at_first = PatternSet([*contents, TASK_PREFIX.pattern])
        self.after_prefixes = PatternSet(contents)

    def content_of(self, line: str, patterns: PatternSet) -> Content:
        """`patterns` is one of the two sets."""
        candidates = patterns.candidates(line)
        return max(map(self._contents.__getitem__, candidates)) if candidates else Content.NOTHING
