"""The team's own rules, such as `train/reward < 0.1 for 20`."""

import math
import re
from dataclasses import dataclass

import numpy as np

from swanlab_ext.errors import UsageError
from swanlab_ext.language import say
from swanlab_ext.model.series import Series

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_RULE = re.compile(
    rf"(?P<key>[^<>=\s][^<>=]*?)\s*(?P<sign>[<>])\s*(?P<limit>{_NUMBER})(?:\s+for\s+(?P<rows>[1-9]\d{{0,8}}))?"
)


@dataclass(frozen=True)
class TeamRule:
    """Holds where a metric is below or above a limit for so many logged steps in a row."""

    key: str
    is_below: bool
    limit: float
    rows: int

    @classmethod
    def parse(cls, text: str) -> "TeamRule":
        found = _RULE.fullmatch(text.strip())
        if not found or not math.isfinite(float(found["limit"])):
            raise UsageError(
                say(
                    "{rule!r} is no rule. Write a key, < or >, a number, and optionally for how many logged steps,"
                    " as in 'train/reward < 0.1 for 20'.",
                    rule=text,
                )
            )
        return cls(found["key"], found["sign"] == "<", float(found["limit"]), int(found["rows"] or 1))

    def __str__(self) -> str:
        text = f"{self.key} {'<' if self.is_below else '>'} {self.limit:.15g}"
        return text if self.rows == 1 else f"{text} for {self.rows}"

    def last_breach(self, points: Series) -> Series | None:
        """Return the last stretch of these points at which the rule holds, of those that are long enough."""
        holds = points.values < self.limit if self.is_below else points.values > self.limit
        stretches = np.flatnonzero(np.diff(holds, prepend=False, append=False)).reshape(-1, 2)
        long_enough = stretches[stretches[:, 1] - stretches[:, 0] >= self.rows]
        return points.take(slice(*long_enough[-1])) if len(long_enough) else None
