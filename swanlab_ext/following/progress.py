"""Signs of a step between two logged rows: a progress bar at the end of a log, or a callback's progress file."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from swanlab_ext.store.liveness import PROGRESS_FILE

_TAIL_BYTES = 8192
# The bars of training and evaluation have no title, or one of these. A launcher's prefix may stand before them.
_BAR = re.compile(
    r"(?:^|[\r\n\]]:?|\x1b\[A|\d:|(?:Train\w*(?: Progress)?|Val|Eval\w*|Epoch[^\r\n:]{0,20}|Steps):) {0,4}\d{1,3}%\|"
    r"[^|\r\n]{0,400}\| ?(?P<count>\d{1,14})/(?P<total>\d{1,14}) \[(?P<elapsed>\d{1,5}(?::\d\d){1,2})<"
    r"(?:[\d:?]{1,12}, {1,4}(?P<rate>\d{1,9}\.\d{1,3})(?P<unit>s/|\w{1,9}/s))?"
)


@dataclass(frozen=True)
class Progress:
    """What some files show of the steps that are not logged."""

    count: int = 0  # changes with each of them. 0 until there is one.
    step_s: float = 0  # how long the slowest took, if that is shown
    is_immediate: bool = False  # each is shown at once, and not only together with the next row
    is_under_way: bool = False  # a loop has begun, and has not reached its end


class ProgressBar:
    """The bars that one log has drawn. Of several, the one that has run longest is the training's."""

    def __init__(self) -> None:
        self.progress = Progress()
        self._total = 0
        self._elapsed_s = 0

    def read(self, log: Path) -> None:
        """Take in the bars at the end of the log."""
        tail = b""
        with suppress(OSError), log.open("rb") as file:  # its reader reports a log that cannot be read
            file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
            tail = file.read(_TAIL_BYTES)
        text = tail.decode(errors="replace") if b"%|" in tail else ""
        for bar in _BAR.finditer(text):
            count, total, rate = int(bar["count"]), int(bar["total"]), float(bar["rate"] or 0)
            elapsed_s = sum(int(part) * 60**place for place, part in enumerate(reversed(bar["elapsed"].split(":"))))
            is_under_way = self.progress.is_under_way
            if total == self._total or elapsed_s >= self._elapsed_s:
                self._total, self._elapsed_s = total, elapsed_s
                is_under_way = count < total
            step_s = 1 / rate if rate and bar["unit"] != "s/" else rate
            # Nothing waits for the line's end.
            is_immediate = self.progress.is_immediate or bar.end() > text.rfind("\n")
            self.progress = Progress(count, max(step_s, self.progress.step_s), is_immediate, is_under_way)


def progress_of_callback(run_folder: Path) -> Progress:
    """Its count is the time of the last step, in Unix milliseconds."""
    try:
        count, step_s = (run_folder / PROGRESS_FILE).read_text().split()
        return Progress(int(count), float(step_s), is_immediate=True)
    except (OSError, ValueError):  # no step so far, or an older callback
        return Progress()
