"""Recognise what a source holds, and parse it as far as it has been written."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from swanlab_ext import limits
from swanlab_ext.errors import LimitError, SwanLabExtError, show_traceback, text_of
from swanlab_ext.failures.evidence import ErrorReader
from swanlab_ext.formats import (
    BY_NAME,
    FOR_BARS,
    FOR_EVENT_FILES,
    FOR_PATTERNS,
    FORMATS,
    LINE_FILTER,
    STEP_MARKS,
    TRAINER_ROW,
    Format,
    marks_in,
    npu_smi,
    step_mark_of,
)
from swanlab_ext.formats.base import Lines, LogFormat, Role
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.common.patterns import STEP, UserPattern, compiled, matches
from swanlab_ext.formats.line_shape import SAMPLE_LINES, guess_pattern, lines_with_a_loss
from swanlab_ext.language import say
from swanlab_ext.model.failure import LogEnding
from swanlab_ext.model.notices import with_hint
from swanlab_ext.reading.hardware import HardwareLog
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources.source import PassedOver, Source
from swanlab_ext.reading.sources.source_text import OnRead, ReadAgain, SourceText
from swanlab_ext.reading.sources.text import DAMAGED_ARCHIVE, whole_text

_JSON_DETECTION_CHARS = 2**16  # far fewer than of a text log, since a data set is JSON lines too


@dataclass(eq=False)
class SourceLaunch:
    """One launch, as one source holds it."""

    text: SourceText
    format: Format
    logged: LoggedLaunch
    place: int = 0  # among the source's launches
    is_epilogue: bool = False  # a last launch that trained nothing: it tells how the run ended, and is trusted least

    @property
    def source(self) -> Source:
        return self.text.source

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.logged.all_facts()


class SourceReader:
    """Feeds one source to the parsers of its formats. When a line shows a new format, it starts again with that."""

    def __init__(self, source: Source, options: ReadOptions, on_read: OnRead = None) -> None:
        self.text = SourceText(source, on_read, options.encoding)
        self.hardware: HardwareLog | None = None
        self.problem: PassedOver | None = None
        self._options = options
        self._on_read = on_read
        self._among = [BY_NAME[options.format]] if options.format else list(FORMATS)
        # The formats whose steps were seen. Until there is one, a header suggests how to read the source.
        self._formats: list[Format] = self._among[:] if options.format and source.named else []
        if source.is_event_file:
            self._formats = [FOR_EVENT_FILES]
        self._patterns = compiled(options.patterns)
        self._suggested: Format | None = None
        self._guess: UserPattern | None = None  # of its step lines, if no format fits
        self._lines_with_loss: list[str] = []  # the first few, while it has no format
        self._lines_guessed_from = 0
        self._parsers: list[LogFormat[Any]] = []
        self._unrecognised_chars = 0
        self._is_refused = False
        self._start_parsers()

    @property
    def source(self) -> Source:
        return self.text.source

    @property
    def formats(self) -> list[Format]:
        return [type(parser) for parser in self._parsers]

    @property
    def logged(self) -> list[LoggedLaunch]:
        return [launch for parser in self._parsers for launch in parser.launches]

    @property
    def has_steps(self) -> bool:
        return any(launch.steps for launch in self.logged)

    @property
    def has_known_rows(self) -> bool:
        """Whether a format or the user's patterns have found training in it, with or without steps."""
        return not self._guess and any(launch.steps or launch.loose_rows for launch in self.logged)

    @property
    def ending(self) -> LogEnding:
        """The errors after the source's last step."""
        last = max((parser.launch for parser in self._parsers), key=lambda launch: launch.end_line, default=None)
        return last.ending if last else self._errors.ending

    def launches(self) -> list[SourceLaunch]:
        found = [
            SourceLaunch(self.text, type(parser), launch, place)
            for parser in self._parsers
            for place, launch in enumerate(parser.launches)
        ]
        return found if len(self._parsers) < 2 else [launch for launch in found if not _is_aside(launch, found)]

    def read(self, final: bool, rows: int | None = None) -> None:
        """Parse what was added. With `rows`, stop once a launch has as many."""
        if self._is_refused:
            return
        grew = False
        try:
            for _ in self._parse_blocks(final):
                grew = True
                self.problem = None
                if rows and any(len(launch.steps) >= rows for launch in self.logged):
                    break
        except (OSError, *DAMAGED_ARCHIVE) as error:
            self.problem = PassedOver.unreadable(self.source.path, error)
        except SwanLabExtError as error:
            show_traceback(error)
            is_needed = self.source.named or not self.source.is_event_file  # a text log beside events may tell all
            self.problem = PassedOver(self.source.path, text_of(error), serious=True, failure=is_needed)
            # A document may be half written. A log that is past a limit stays so.
            self._is_refused = not any(format.whole_document for format in self._formats)
            self._parsers = []
        if grew or final:
            for parser in self._parsers:
                parser.pause(final)
            if self._guess:
                guess = self._guess.pattern
                fact = say("No known format fits, so its lines were read with the pattern '{pattern}'", pattern=guess)
                for launch in self.logged:
                    launch.note(with_hint(fact, say("If that is wrong, give a better one as --pattern")))

    def read_by_guess(self, final: bool) -> None:
        """Read a log that has no steps again, if its lines have a shape that tells a loss and a step."""
        if self.has_steps or self._formats or len(self._lines_with_loss) == self._lines_guessed_from:
            return
        self._lines_guessed_from = len(self._lines_with_loss)
        self._guess = guess_pattern(self._lines_with_loss) if FOR_PATTERNS in self._among else None
        if self._guess:
            self._read_again(final)

    def read_bars_for(self, output: "SourceReader", final: bool) -> None:
        """Read this log again for its progress bars, if it has no format and its other stream needs them."""
        needs_bars = any(launch.loose_rows and not launch.steps for launch in output.logged)
        if needs_bars and FOR_BARS in output.formats and not (self._parsers or self.hardware or self._is_refused):
            self._suggested = FOR_BARS
            self._read_again(final)

    def _read_again(self, final: bool) -> None:
        self.text = SourceText(self.source, None, self._options.encoding)
        self._is_refused = False
        self._start_parsers()
        self.read(final)

    def _parse_blocks(self, final: bool) -> Iterator[None]:
        """Yield once for each block that was parsed."""
        while True:
            try:
                if self.source.is_event_file or (self._formats and self._formats[0].whole_document):
                    if self.text.has_changed():
                        self._parse_whole_file(self.source.parts[-1])
                        self.text.mark_read()
                        yield
                    return
                for lines in self.text.new_lines(final):
                    self._parse(lines)
                    yield
                    if self._is_refused:
                        return
                return
            except ReadAgain:
                self.text = SourceText(self.source, self._on_read, self._options.encoding)
                self._start_parsers()

    def _parse_whole_file(self, path: Path) -> None:
        """Parse an event file or a JSON document, which have no lines."""
        if self.source.is_event_file:
            parser = self._parsers[0]
            before = parser.bytes_read
            if path.stat().st_size < before:
                raise ReadAgain
            parser.read_file(path)
            if self._on_read:
                self._on_read(parser.bytes_read - before)
        else:
            self._start_parsers()
            text = whole_text(path, limits.JSON_DOCUMENT_BYTES, self._options.encoding)
            self._parsers[0].feed(Lines(path, [text], [1]))

    def _start_parsers(self) -> None:
        suggested = FOR_PATTERNS if self._guess else self._suggested
        formats = self._formats or ([suggested] if suggested else [])
        all_patterns = [self._guess, *self._patterns] if self._guess else self._patterns
        self._parsers = []
        self._unrecognised_chars = 0
        self._lines_with_loss = []
        self._lines_guessed_from = 0
        self._errors = ErrorReader(LogEnding())  # for as long as there is no parser
        for format in formats:
            foreign = [mark for other in formats if other is not format and (mark := step_mark_of(other, formats))]
            patterns = () if self._parsers or format.whole_document else all_patterns
            label = self._options.format if self._options.format in format.names else None
            self._parsers.append(format(self.source.parts[0], label, foreign, patterns, self._options.logging_steps))
        if self.hardware:
            self.hardware = None if formats else HardwareLog(self.source, self._options.zone())

    def _parse(self, lines: Lines) -> None:
        others, may_hold_step = lines.texts, True
        if self.hardware:
            others = self.hardware.feed(lines.texts)
        elif self._parsers:
            fed = [parser.feed(lines, LINE_FILTER) for parser in self._parsers]
            others, may_hold_step = min(fed, key=lambda result: len(result[0]))
        if self._formats and not self._guess and not may_hold_step:
            return  # only another format's steps could still change how the source is read
        text = "\n".join(others)
        if self._recognise(text):
            if lines.first or any(format.whole_document for format in self._formats):
                raise ReadAgain
            self._start_parsers()
            self._parse(lines)
            return
        room = SAMPLE_LINES - len(self._lines_with_loss)
        if room and not self._formats and ("oss" in text or "OSS" in text):
            self._lines_with_loss += lines_with_a_loss(others)[:room]
        if not self._parsers:
            kept = [place for place, line in enumerate(lines.texts) if not self.hardware or line[0] not in "|+"]
            self._errors.feed_unknown([lines.texts[n] for n in kept], lines.path, [lines.numbers[n] for n in kept])
            self._unrecognised_chars += 0 if self.hardware else len(text)
            if self.source.path.suffix == ".jsonl":
                self._is_refused = self._unrecognised_chars > _JSON_DETECTION_CHARS
            elif self._unrecognised_chars > limits.DETECTION_CHARS:
                raise LimitError(
                    say(
                        "its first {count:,} characters hold no step or header. If it is a training log,"
                        " give its own path and --format",
                        count=limits.DETECTION_CHARS,
                    )
                )

    def _recognise(self, text: str) -> bool:
        """Look for signs of a format in lines that no parser took for steps. Returns whether one is new."""
        better = self._among[: self._among.index(self._suggested)] if self._suggested else self._among
        marks = marks_in(text, [*STEP_MARKS, *(format.header_mark for format in better), npu_smi.MARK])
        found = [one for one in self._among if one not in self._formats and step_mark_of(one, self._formats) in marks]
        if self._formats or len(found) > 1:
            found = [format for format in found if not format.whole_document]
        if self._guess:  # a framework's own rows take its place
            if not found and TRAINER_ROW not in marks:
                return False
            self._guess = None
            self._formats += found
            return True
        if found:
            self._formats += found
            return self._formats != self.formats
        if self._formats:
            return False
        headed = [format for format in better if format.header_mark in marks]
        if headed and not (headed[0].role is Role.CONSOLE and self._has_pattern_steps(text)):
            self._suggested = headed[0]
            return True
        if FOR_PATTERNS in better and self._has_pattern_steps(text):
            self._suggested = FOR_PATTERNS
            return True
        if not self._suggested and not self.hardware and npu_smi.MARK in marks:
            self.hardware = HardwareLog(self.source, self._options.zone())
            return True
        return False

    def _has_pattern_steps(self, text: str) -> bool:
        with_step = [pattern for pattern in self._patterns if STEP in pattern.names]
        return bool(with_step) and any(any(matches(with_step, line)) for line in text.split("\n"))


def _is_aside(launch: SourceLaunch, all_in_source: list[SourceLaunch]) -> bool:
    """Whether its steps lie between those of a longer launch of another format, as when a job logs in two ways."""
    ours = launch.logged.row_lines
    for other in all_in_source:
        theirs = other.logged.row_lines
        interleaved = ours and theirs and theirs[0] < ours[-1] and ours[0] < theirs[-1]
        is_longer = (len(theirs), -FORMATS.index(other.format)) > (len(ours), -FORMATS.index(launch.format))
        if other.format is not launch.format and interleaved and is_longer:
            other.logged.note(
                say("Lines in the format {format} between its steps were left out", format=launch.logged.label)
            )
            return True
    return False
