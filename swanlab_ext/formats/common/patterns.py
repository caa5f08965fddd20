"""A team's own lines, read by the patterns that the user gives."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from swanlab_ext.errors import UsageError
from swanlab_ext.language import say
from swanlab_ext.line_parts import CUT, number
from swanlab_ext.model import metrics

STEP = "step"
_SECONDS_A_LINE = 1
_EXAMPLE = r"'step=(?P<step>\d+) loss=(?P<loss>\S+)'"
_COMMON_NAMES = {
    "loss": metrics.LOSS,
    "lm_loss": metrics.LOSS,
    "train_loss": metrics.LOSS,
    "lr": metrics.LEARNING_RATE,
    "val_loss": metrics.EVAL_LOSS,
}


class UserPattern:
    """One `--pattern`. The `regex` package reads it as `re` does, but can give up on a line."""

    def __init__(self, text: str, word: str = "") -> None:
        """`word`, in lower case, is in each line that it matches."""
        import regex

        self._word = word
        try:
            self._compiled = regex.compile(text)
        except (regex.error, ValueError, OverflowError, RecursionError) as error:
            raise UsageError(
                say("The pattern '{text}' is not a valid regular expression: {error}.", text=text, error=str(error))
            ) from None
        self.pattern = text
        self.names = set(self._compiled.groupindex)
        if not self.names - {STEP}:
            raise UsageError(
                say(
                    "The pattern '{text}' names no metric. Give each a named group, as in {example}.",
                    text=text,
                    example=_EXAMPLE,
                )
            )

    def search(self, line: str) -> list[Any]:
        """Return all matches in the line."""
        if self._word and self._word not in line.lower():
            return []
        try:
            return list(self._compiled.finditer(line, timeout=_SECONDS_A_LINE))
        except TimeoutError:
            raise UsageError(
                say(
                    "The pattern '{text}' took over {seconds} s on one line. Write it without a repeat inside a "
                    "repeat, and begin it with fixed text.",
                    text=self.pattern,
                    seconds=_SECONDS_A_LINE,
                )
            ) from None


Patterns = Sequence[UserPattern]


class Found(NamedTuple):
    """One match of one pattern."""

    step: int | None
    values: dict[str, float]
    is_whole: bool  # no group is cut short, or holds something other than a number


@cache
def compiled(patterns: tuple[str, ...]) -> Patterns:
    return [UserPattern(text) for text in patterns]


@cache
def _key_of(name: str) -> str:
    if name.lower() in _COMMON_NAMES:
        return _COMMON_NAMES[name.lower()]
    return metrics.trainer_key(name) if name.startswith(("eval_", "test_")) else metrics.key_for(name)


def matches(patterns: Patterns, line: str) -> Iterator[Found]:
    """Yield what the patterns find in one line."""
    text = line.removesuffix(CUT)
    is_cut = text != line
    for pattern in patterns:
        for found in pattern.search(text):
            groups = {name: group for name, group in found.groupdict().items() if group is not None}
            values = {}
            for name, group in groups.items():
                may_lack_digits = is_cut and not text[found.end(name) :].strip("-+.eE")
                if not may_lack_digits and (value := number(group)) is not None:
                    values[name] = value
            is_whole = len(values) == len(groups)
            step = values.pop(STEP, None)
            if STEP in groups and (step is None or not step.is_integer()):
                yield Found(None, {}, False)
            else:
                by_key = {_key_of(name): value for name, value in values.items()}
                yield Found(None if step is None else int(step), by_key, is_whole)
