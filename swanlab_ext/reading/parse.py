"""Recognise and parse a job's logs, without reading every rank's copy of the same steps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

from swanlab_ext import limits
from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.formats import BY_NAME, FORMATS, detect, npu_smi
from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.launch import Launch
from swanlab_ext.reading.discover import Job, PassedOver
from swanlab_ext.reading.hints import Source
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.text import LogText

OnRead = Callable[[int], None] | None
_TAIL_BYTES = 2**19


@dataclass(eq=False)
class Part:
    """One launch as one log saw it."""

    source: Source
    format: type[LogFormat]
    launch: Launch
    place: int = 0  # among the log's launches

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.launch.all_facts()


@dataclass
class ParsedJob:
    parts: list[Part] = field(default_factory=list)
    hardware: list[Source] = field(default_factory=list)
    unread: list[Source] = field(default_factory=list)  # other ranks and unknown text: they may hold an error
    passed_over: list[PassedOver] = field(default_factory=list)


def parse_job(job: Job, options: ReadOptions, on_read: OnRead = None) -> ParsedJob:
    parsed = ParsedJob()
    families: dict[object, list[Source]] = {}
    for source in job.sources:
        families.setdefault(source.family if source.is_process_log else source, []).append(source)
    for sources in families.values():
        # The first rank has the settings, and the last one that trained has the metrics.
        first, *others = sorted(sources, key=lambda source: source.rank or 0)
        _parse_into(parsed, first, options, on_read)
        while others and first.path.name != "error.log" and not _parse_into(parsed, others.pop(), options, on_read):
            pass
        parsed.unread += others
    return parsed


def _parse_into(parsed: ParsedJob, source: Source, options: ReadOptions, on_read: OnRead) -> bool:
    """Returns whether the log has steps."""
    format = None
    try:
        if source.path.name == "error.log" and source.is_process_log:
            parsed.unread.append(source)
        elif format := recognise(source, options):
            launches = parse_source(source, format, options, on_read)
            parsed.parts += [Part(source, format, launch, place) for place, launch in enumerate(launches)]
            return any(launch.steps for launch in launches)
        elif any(npu_smi.MARK.search(block) for block in _opening(source, 2**18)):
            parsed.hardware.append(source)
        else:
            parsed.unread.append(source)
    except OSError as error:
        reason = f"it cannot be read ({error.strerror}); check its permissions"
        parsed.passed_over.append(PassedOver(source.path, reason, serious=True, failure=source.named))
    except SwanLabExtError as error:
        expected = source.named or format is not None
        parsed.passed_over.append(PassedOver(source.path, str(error), serious=expected, failure=expected))
    return False


def _opening(source: Source, chars: int) -> Iterator[str]:
    for part in source.parts:
        for block in LogText(part).blocks():
            yield block
            chars -= len(block)
            if chars < 0:
                return


def recognise(source: Source, options: ReadOptions) -> type[LogFormat] | None:
    if options.format and source.named:
        return BY_NAME[options.format]
    among = [BY_NAME[options.format]] if options.format else FORMATS
    # A data set is JSON lines too: a glance must do.
    reach = 0 if source.path.suffix == ".jsonl" else limits.DETECTION_CHARS
    return detect(_opening(source, reach), among)


def parse_source(source: Source, format: type[LogFormat], options: ReadOptions, on_read: OnRead) -> list[Launch]:
    parser = format(source.parts[0], options.format, options.console)
    for part in source.parts:
        text = LogText(part, on_read)
        parser.feed(part, [(1, text.whole(limits.JSON_DOCUMENT_CHARS))] if format.whole_document else text.lines())
        if text.damage:
            parser.launch.note(text.damage)
    return parser.finish()


def first_rows(source: Source, format: type[LogFormat], rows: int = 3) -> Launch:
    """The log's first launch, read just far enough to tell how it begins."""
    parser = format(source.parts[0], None, False)
    lines = LogText(source.parts[0]).lines()
    parser.feed(source.parts[0], takewhile(lambda _: len(parser.launches[0].steps) < rows, lines))
    return parser.finish()[0]


def last_launch(source: Source, format: type[LogFormat]) -> Launch | None:
    """How the log ends."""
    parser = format(source.parts[-1], None, False)
    try:
        parser.feed(source.parts[-1], LogText(source.parts[-1], tail_bytes=_TAIL_BYTES).lines())
    except (OSError, SwanLabExtError):
        return None
    return parser.finish()[-1]
