"""How each of a job's runs ended, and which of its launches died without a step that we could read.

`Endings` decides which logs belong to which launch, and `failures/` judges their errors. `LogTails` finds the errors in
the logs that are not parsed: the ends of other ranks' logs, and CANN's own.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import Any

import numpy as np

from swanlab_ext import limits
from swanlab_ext.errors import cause_of, show_traceback
from swanlab_ext.failures import plog
from swanlab_ext.failures.evidence import MAY_MATTER, ErrorReader
from swanlab_ext.failures.explanation import error_text, explained, failure_of
from swanlab_ext.failures.judgement import Judgement, judge, of_relaunch, since, with_set_up_errors_outlived
from swanlab_ext.failures.tracebacks import message_line
from swanlab_ext.failures.wording import headline
from swanlab_ext.formats import FORMATS, Format
from swanlab_ext.language import SEMICOLON, joined, plural, say
from swanlab_ext.model.facts import as_config
from swanlab_ext.model.failure import Failure, LogEnding
from swanlab_ext.model.run import Run, iso_date
from swanlab_ext.plain import encodable
from swanlab_ext.reading.clock import CLOCK_SKEW_S, START_UP_S, to_utc
from swanlab_ext.reading.joining.launch import Launch
from swanlab_ext.reading.names import name_without_steps
from swanlab_ext.reading.source_reader import SourceReader
from swanlab_ext.reading.sources import layouts
from swanlab_ext.reading.sources.jobs import Job
from swanlab_ext.reading.sources.source import PassedOver, Source, natural
from swanlab_ext.reading.sources.source_text import Stamp, stamps_of
from swanlab_ext.reading.sources.text import DAMAGED_ARCHIVE, GLANCE_BYTES, last_lines, lines_before_last
from swanlab_ext.redact import redact_config, redact_text

_LONGEST_WAIT_S = 6 * 3600  # from one rank's death to the last of its consequences
_LINES_BEFORE_ERROR = 3  # they may show that it was caught


class Endings:
    """Finds how a job's launches ended. `readers` is the job reader's own table, which goes on growing."""

    def __init__(self, readers: dict[Path, SourceReader], zone: tzinfo | None, encoding: str | None = None) -> None:
        self._readers = readers
        self._zone = zone
        self.tails = LogTails(encoding)

    def settle(self, run: Run, last: Launch, others: list[Source], device_logs: list[Path], secrets: set[str]) -> None:
        """Set the run's state, error and failure. `others` are the logs of its last launch that gave it no steps."""
        consoles = self._consoles_after_last_step(last, others)
        devices = self.tails.of_devices(device_logs)
        logged = last.logged
        if earliest := (logged.times[-1] - CLOCK_SKEW_S if logged.clocked else logged.started):
            devices = [since(ending, earliest, earliest) for ending in devices]
        # Without a clock, an error in a device's log may be any launch's, and only helps to explain a death.
        may_have_died = logged.clocked or not devices or judge(consoles) is not None
        judgement = judge(consoles + devices, run.fact("devices")) if may_have_died else None

        run.files += [file for source in others for file in source.parts]
        if self.tails.notice and not last.finished:
            run.notices.append(self.tails.notice)
        if judgement and (judgement.spoils_finished_run or not last.finished):
            run.error = error_text(judgement.evidence, secrets)
            run.failure = self._failure(judgement, secrets, run.config, has_trained=True)
            for later in filter(None, map(of_relaunch, consoles)):
                if again := judge([later]):
                    run.failure.of_relaunch = self._failure(again, secrets, run.config, has_trained=False)
            run.state = run.failure.state
            run.config.update(run.failure.as_config())
        elif last.finished or any(ending.has_succeeded for ending in consoles):
            run.state = "finished"
            if judgement and judgement.evidence.is_exception and judgement.failure.kind != "communication":
                error = headline(failure_of(judgement, secrets))
                run.notices.append(say("Training finished, and then the job printed an error ({error})", error=error))
        else:
            run.last_lines = [redact_text(message_line(line), secrets) for line in logged.ending.last_lines]

    def dead_launches(self, job: Job, sources: list[Source], device_logs: list[Path]) -> list[tuple[Run, list[Source]]]:
        """Return a run without steps, and its sources, for each launch in these sources that died."""
        groups: dict[str, list[Source]] = defaultdict(list)
        has_processes = any(source.is_process_log and not source.launch_is_certain for source in sources)
        for source in sorted(sources, key=lambda source: natural(source.path)):
            groups["" if has_processes and _is_beside_processes(source) else source.launch].append(source)
        trained = {reader.source.launch for reader in self._readers.values() if reader.has_steps}
        dead = []
        for group in groups.values() or [[]]:
            is_of_earlier_launch = any(source.launch in trained for source in group)
            if is_of_earlier_launch and not any(reader.has_steps for reader in self._readers_of(group)):
                continue  # these are the other logs of a launch that trained, and that a later one resumed
            takes_unnamed = bool(device_logs) and len(groups) == 1
            files = job.device_logs_of(group, takes_unnamed) if group else device_logs
            if run := self._run_without_steps(name_without_steps(job, group), group, files):
                dead.append((run, group))
        return dead

    def _consoles_after_last_step(self, last: Launch, others: list[Source]) -> list[LogEnding]:
        with_steps = [seen.source for seen in last.everyone if seen.logged.steps]
        sources = [seen.source for seen in last.everyone] + others
        endings = [seen.logged.ending for seen in last.everyone]
        endings += [self._ending_of(source, [last.main.format], len(others)) for source in others]
        consoles = []
        for source, ending in zip(sources, _with_ranks(sources, endings), strict=True):
            if source in with_steps:
                ending = replace(ending, has_trained=True)
            else:
                ending = with_set_up_errors_outlived(ending)
                if last.logged.clocked:  # some logs are appended to, so their last error may be an earlier launch's
                    times = last.logged.times
                    ending = since(ending, times[-1] - CLOCK_SKEW_S, times[0] - START_UP_S)
            consoles.append(ending)
        # Of errors at one moment the first counts, and the log of the last rank is the likeliest to have a clock.
        own_count = len(last.everyone)
        return consoles[:own_count][::-1] + consoles[own_count:]

    def _run_without_steps(self, name: str, sources: list[Source], device_logs: list[Path]) -> Run | None:
        headers = [reader.logged[-1] for reader in self._readers_of(sources) if reader.logged]
        started = min((header.started for header in headers if header.started), default=None)
        consoles = _with_ranks(sources, [self._ending_of(source, list(FORMATS), len(sources)) for source in sources])
        devices = self.tails.of_devices(device_logs)
        # Each launch adds to a rank's error log and to plog, so only their latest errors are this launch's.
        latest = max((error.time or 0 for ending in consoles + devices for error in ending.evidence), default=0)
        earliest = max(latest - _LONGEST_WAIT_S, (started or 0) - START_UP_S)
        recent = [
            since(ending, earliest, 0) if source.is_error_log else ending
            for source, ending in zip(sources, consoles, strict=True)
        ]
        recent += [since(ending, earliest, 0) for ending in devices]
        facts = {name: value for header in reversed(headers) for name, value in header.all_facts().items()}
        judgement = judge(recent, facts.get("devices"))
        has_finished = any(header.finished for header in headers) or any(log.has_finished for log in consoles)
        if judgement is None or (has_finished and not judgement.spoils_finished_run):
            return None

        secrets: set[str] = set()
        settings = max((header.config for header in headers), key=len, default={})
        config = redact_config(settings | as_config(facts), secrets)
        has_trained = any(ending.has_trained for ending in consoles) or any(one.has_unread_steps for one in headers)
        failure = self._failure(judgement, secrets, config, has_trained)
        return Run(
            name,
            headers[0].label if headers else "",
            config=config,
            state=failure.state,
            failure=failure,
            files=[file for source in sources for file in source.parts],
            started_at=self._in_utc(started) or 0,
            finished_at=self._in_utc(judgement.evidence.time) or 0,
            has_unread_steps=has_trained,
        )

    def _readers_of(self, sources: list[Source]) -> list[SourceReader]:
        return [self._readers[source.path] for source in sources if source.path in self._readers]

    def _ending_of(self, source: Source, formats: list[Format], crowd: int) -> LogEnding:
        reader = self._readers.get(source.path)
        return reader.ending if reader else self.tails.of_source(source, formats, crowd)

    def _failure(self, judgement: Judgement, secrets: set[str], config: dict[str, Any], has_trained: bool) -> Failure:
        """Return the judged failure, with its advice and its place in its log."""
        evidence = judgement.evidence
        time = self._in_utc(evidence.time)
        failure = explained(failure_of(judgement, secrets), error_text(evidence, secrets), config, has_trained)
        failure.file = encodable(str(evidence.file))
        failure.line = self.tails.line_in_file(evidence.file, evidence.line) if evidence.line > 0 else None
        failure.time = iso_date(time) if time else None
        failure.is_confirmed = judgement.is_confirmed
        return failure

    def _in_utc(self, clock: float | None) -> float | None:
        return float(to_utc(np.array([clock]), self._zone)[0]) if clock else None


def other_logs_of(last_launches: list[Launch], spare: list[Source]) -> list[list[Source]]:
    """Return the logs without steps of each run's last launch. A log belongs to the last run that wrote to it."""
    run_of_launch: dict[str, int] = {}
    run_with_processes = None
    for place, launch in enumerate(last_launches):
        for seen in launch.everyone:
            run_of_launch[seen.source.launch] = place
            if seen.source.is_process_log:
                run_with_processes = place
    others: list[list[Source]] = [[] for _ in last_launches]
    for source in sorted(spare, key=lambda source: natural(source.path)):
        owner = run_of_launch.get(source.launch)
        if owner is None and _is_beside_processes(source):
            is_launcher_of_only_run = len(last_launches) == 1 and source.rank is None
            owner = 0 if is_launcher_of_only_run else run_with_processes
        if owner is not None:
            others[owner].append(source)
    return others


def _is_beside_processes(source: Source) -> bool:
    """Tell whether its name is that of a rank's or a launcher's log, and names no job or launch."""
    if source.launch_is_certain:
        return False
    return source.is_process_log or bool(layouts.LAUNCHER_LOG.fullmatch(source.path.name))


def _with_ranks(sources: list[Source], endings: list[LogEnding]) -> list[LogEnding]:
    """Give each process's log its rank, unless each of several nodes counts its own from 0."""
    has_one_node = len({source.node for source in sources if source.rank_is_local}) == 1
    return [
        replace(ending, rank=source.rank)
        if source.is_process_log and (has_one_node or not source.rank_is_local)
        else ending
        for source, ending in zip(sources, endings, strict=True)
    ]


class LogTails:
    """Reads the errors at the end of each file, and keeps them until the file changes."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding  # that the user gave
        self.problems: dict[Path, PassedOver] = {}  # the logs that could not be read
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
            reason = say("it cannot be read ({cause}), so an error in it would be missed", cause=cause_of(error))
            self.problems[path] = PassedOver(path, reason, serious=True, failure=True)
            return LogEnding()
        self.problems.pop(path, None)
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
            rest = text[last_step or 0 :]
            errors_found = [re.search(MAY_MATTER.patterns[place], rest) for place in MAY_MATTER.candidates(rest)]
            if not any(errors_found):
                return ending
            if last_step is not None or path.stat().st_size <= size:
                break
        start = (last_step or 0) + min(found.start() for found in errors_found if found)
        first = max(text.count("\n", 0, start) - _LINES_BEFORE_ERROR, 0)
        ending.ordinary_lines = first
        ErrorReader(ending).feed_unknown(lines.texts[first:], path, lines.numbers[first:])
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
