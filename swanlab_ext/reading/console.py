"""A run's first and last console lines. They are read again from the sources, so that no other line is ever held."""

from bisect import bisect_right

import numpy as np

from swanlab_ext import limits
from swanlab_ext.language import say
from swanlab_ext.line_parts import CUT
from swanlab_ext.model.series import Floats
from swanlab_ext.reading.joining.launch import Launch
from swanlab_ext.reading.source_reader import SourceLaunch
from swanlab_ext.redact import ConsoleMask

Line = tuple[int, float, str]  # its number, its time and its text
_END = limits.CONSOLE_END_LINES


class RunConsole:
    """Keeps its place in a run's console, so that each line is read and masked once."""

    def __init__(self) -> None:
        self._made_of: object = None
        self._mask = ConsoleMask()
        self._numbers: list[int] = []  # of the lines that are kept, counted through all launches
        self._texts: list[str] = []
        self._count = 0

    @property
    def notices(self) -> list[str]:
        if self._count <= 2 * _END:
            return []
        return [
            say(
                "The console log has {count:,} lines; the first and last {kept:,} are kept",
                count=self._count,
                kept=_END,
            )
        ]

    def lines(self, launches: list[Launch], row_times: list[Floats], secrets: set[str]) -> list[Line]:
        """Take in the lines that were added, and return all that are kept. `row_times` are each launch's."""
        consoles = []
        for launch in launches:  # take the main rank's console. A job's data file has none, but its run log does.
            copies = [copy for copy in launch.main_rank_copies if _length(copy) and not copy.logged.is_data_file]
            consoles.append(max(copies or launch.everyone, key=_length))
        self._read_new_lines(consoles, secrets)
        times = _times_of(np.array(self._numbers, int), consoles, row_times)
        lines = list(zip(self._numbers, times.tolist(), self._texts, strict=True))
        gap = bisect_right(self._numbers, _END)
        if self.notices and gap:
            lines.insert(gap, (_END + 1, lines[gap - 1][1], f"[swanlab-ext] {self.notices[0]}"))
        return lines

    def _read_new_lines(self, consoles: list[SourceLaunch], secrets: set[str]) -> None:
        lengths = [_length(seen) for seen in consoles]
        made_of = ([(seen.text, seen.logged.first_line) for seen in consoles], lengths[:-1], set(secrets))
        if made_of != self._made_of or sum(lengths) < self._count:  # more has changed than its end
            self._made_of = made_of
            self._mask = ConsoleMask(set(secrets))
            self._numbers = []
            self._texts = []
            self._count = 0
        done = self._count
        self._count = sum(lengths)
        tail_start = max(_END, self._count - _END)
        between = slice(bisect_right(self._numbers, _END), bisect_right(self._numbers, tail_start))
        del self._numbers[between]
        del self._texts[between]
        self._keep(consoles, done, min(self._count, _END))
        self._keep(consoles, max(done, tail_start), self._count)

    def _keep(self, consoles: list[SourceLaunch], first: int, end: int) -> None:
        """Read and mask these lines. `first` and `end` count the lines of all launches, from 0."""
        before = 0
        for seen in consoles:
            after = before + _length(seen)
            shift = seen.logged.first_line - before
            for index, texts in seen.text.lines_again(max(first, before) + shift, min(end, after) + shift):
                masked = self._mask.lines([text[: 2 * limits.CONSOLE_LINE_CHARS].rstrip(CUT) for text in texts])
                self._numbers += range(index - shift + 1, index - shift + 1 + len(texts))
                self._texts += [text[: limits.CONSOLE_LINE_CHARS] for text in masked]
            before = after


def _length(seen: SourceLaunch) -> int:
    return max(seen.logged.end_line - seen.logged.first_line, 0) if seen.format.is_console else 0


def _times_of(numbers: np.ndarray, consoles: list[SourceLaunch], row_times: list[Floats]) -> Floats:
    """Give each line the time of the last step line up to it."""
    times = np.zeros(len(numbers))
    before = 0
    for seen, of_rows in zip(consoles, row_times, strict=True):
        after = before + _length(seen)
        in_launch = (numbers > before) & (numbers <= after)
        indexes = numbers[in_launch] - 1 - before + seen.logged.first_line
        rows_so_far = np.array(seen.logged.row_lines).searchsorted(indexes, "right")
        times[in_launch] = of_rows[np.clip(rows_so_far, 1, len(of_rows)) - 1]
        before = after
    return times
