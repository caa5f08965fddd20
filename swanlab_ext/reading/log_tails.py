"""Look for errors in the logs that are not parsed: the ends of other ranks' logs, and CANN's own."""

from collections.abc import Sequence
from pathlib import Path

from swanlab_ext import limits
from swanlab_ext.errors import cause_of, show_traceback
from swanlab_ext.failures import plog
from swanlab_ext.failures.evidence import MAY_MATTER, ErrorReader
from swanlab_ext.formats import Format
from swanlab_ext.language import SEMICOLON, joined, plural, say
from swanlab_ext.model.failure import LogEnding
from swanlab_ext.reading.sources.source import Source
from swanlab_ext.reading.sources.source_text import Stamp, stamps_of
from swanlab_ext.reading.sources.text import DAMAGED_ARCHIVE, GLANCE_BYTES, last_lines, lines_before_last

_LINES_BEFORE_ERROR = 3  # they may show that it was caught


class LogTails:
    """Reads the errors at the end of each file, and keeps them until the file changes."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding  # that the user gave
        self.unreadable: dict[Path, str] = {}  # with the cause
        self.notice = ""  # about the plog files that were read last
        self._of_logs: dict[Path, tuple[Stamp, LogEnding]] = {}
        self._of_devices: dict[Path, tuple[dict[Path, Stamp], list[LogEnding], str]] = {}  # by the first of the files
        self._read_bytes: dict[Path, int] = {}  # of the end of a file

    def of_source(self, source: Source, formats: Sequence[Format], crowd: int) -> LogEnding:
        """Return what follows the last step line in this log. `crowd` logs share the bytes that may be read."""
        path = source.parts[-1]
        try:
            stamp = Stamp.of(path.stat())
            if path not in self._of_logs or self._of_logs[path][0] != stamp:
                self._of_logs[path] = stamp, self._read_end(path, formats, _bytes_for_each(crowd))
        except (OSError, *DAMAGED_ARCHIVE) as error:
            show_traceback(error)
            self.unreadable[path] = cause_of(error)
            return LogEnding()
        self.unreadable.pop(path, None)
        return self._of_logs[path][1]

    def of_devices(self, files: list[Path]) -> list[LogEnding]:
        """Return each process's errors in these plog files."""
        if not files:
            self.notice = ""
            return []
        stamps = stamps_of(files)
        if files[0] not in self._of_devices or self._of_devices[files[0]][0] != stamps:
            self._of_devices[files[0]] = stamps, *_read_plog(stamps)
        _, endings, self.notice = self._of_devices[files[0]]
        return endings

    def line_in_file(self, path: Path, line: int) -> int:
        """Return a line's true number, if it was counted from where the file's end was read."""
        return line + lines_before_last(path, self._read_bytes[path]) if path in self._read_bytes else line

    def _read_end(self, path: Path, formats: Sequence[Format], most_bytes: int) -> LogEnding:
        marks = [format.step_mark for format in formats if format.step_mark]
        ending = LogEnding()
        for size in (GLANCE_BYTES, most_bytes):
            lines = last_lines(path, size, self._encoding)
            self._read_bytes[path] = size
            text = "\n".join(lines.texts)
            last_step = max((found.end() for mark in marks for found in mark.finditer(text)), default=None)
            error = MAY_MATTER.search(text, last_step or 0)
            if error is None:
                return ending
            if last_step is not None or path.stat().st_size <= size:
                break
        assert error
        first = max(text.count("\n", 0, error.start()) - _LINES_BEFORE_ERROR, 0)
        ending.ordinary_lines = first
        errors = ErrorReader(ending)
        for line, number in zip(lines.texts[first:], lines.numbers[first:], strict=True):
            errors.feed_unknown(line, path, number)
        return ending


def _bytes_for_each(crowd: int) -> int:
    return max(min(limits.EVIDENCE_BYTES // max(crowd, 1), limits.EVIDENCE_BYTES_PER_LOG), GLANCE_BYTES)


def _read_plog(stamps: dict[Path, Stamp]) -> tuple[list[LogEnding], str]:
    """Return each process's errors, and a notice of what was not read.

    Of a long file only the beginning is read, which has the rank, and the end, which has the errors.
    """
    logs = plog.DeviceLogs()
    size = _bytes_for_each(2 * len(stamps))
    unreadable = []
    long_files = 0
    for path, stamp in stamps.items():
        try:
            with path.open("rb") as file:
                logs.add(path, file.read(size).decode(errors="replace"), first_line=1)
            if stamp.size > size:
                logs.add(path, "\n".join(last_lines(path, size).texts), first_line=0)
        except OSError as error:
            show_traceback(error)
            unreadable.append(path)
            continue
        if stamp.size > 2 * size:
            long_files += 1
    parts = []
    if unreadable:
        parts.append(
            plural(
                len(unreadable),
                "1 plog file cannot be read: {file}",
                "{count:,} plog files cannot be read, such as {file}",
                file=str(unreadable[0]),
            )
        )
    if long_files:
        files = plural(long_files, "1 long plog file", "{count:,} long plog files")
        parts.append(say("only the first and last {size:,} bytes of {files} were read", size=size, files=files))
    notice = say("The cause of a failure may be missed: {why}", why=joined(SEMICOLON, parts)) if parts else ""
    return logs.endings(), notice
