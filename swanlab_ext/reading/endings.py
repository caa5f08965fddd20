"""How each of a job's runs ended, and which of its launches died without a step that we could read.

This file decides which logs belong to which launch. `failures/` judges their errors.
"""

from collections import defaultdict
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import Any

import numpy as np

from swanlab_ext.failures.explanation import error_text, explained, failure_of
from swanlab_ext.failures.judgement import Judgement, judge, since, with_set_up_errors_outlived
from swanlab_ext.failures.wording import headline
from swanlab_ext.formats import FORMATS, Format
from swanlab_ext.language import say
from swanlab_ext.model.facts import as_config
from swanlab_ext.model.failure import Failure, LogEnding
from swanlab_ext.model.run import Run, iso_date
from swanlab_ext.plain import encodable
from swanlab_ext.reading.clock import to_utc
from swanlab_ext.reading.joining.launch import Launch
from swanlab_ext.reading.log_tails import LogTails
from swanlab_ext.reading.names import name_after_source
from swanlab_ext.reading.source_reader import SourceReader
from swanlab_ext.reading.sources import layouts
from swanlab_ext.reading.sources.jobs import Job, PassedOver
from swanlab_ext.reading.sources.source import Source, natural
from swanlab_ext.redact import redact_config

_CLOCK_SKEW_S = 120
_START_UP_S = 3600
_LONGEST_WAIT_S = 6 * 3600  # from one rank's death to the last of its consequences


class Endings:
    """Finds how a job's launches ended. `readers` is the job reader's own table, which goes on growing."""

    def __init__(self, readers: dict[Path, SourceReader], zone: tzinfo | None, encoding: str | None = None) -> None:
        self._readers = readers
        self._zone = zone
        self._tails = LogTails(encoding)

    @property
    def problems(self) -> list[PassedOver]:
        """The logs that could not be searched for errors."""
        return [
            PassedOver(
                path, say("it cannot be read ({cause}), so an error in it would be missed", cause=cause), True, True
            )
            for path, cause in self._tails.unreadable.items()
        ]

    @property
    def notice(self) -> str:
        """What was left unread of the plog files that were read last, if anything."""
        return self._tails.notice

    def settle(self, run: Run, last: Launch, others: list[Source], device_logs: list[Path], secrets: set[str]) -> None:
        """Set the run's state, error and failure. `others` are the logs of its last launch that gave it no steps."""
        consoles = self._consoles_after_last_step(last, others)
        devices = self._tails.of_devices(device_logs)
        logged = last.logged
        if earliest := (logged.times[-1] - _CLOCK_SKEW_S if logged.clocked else logged.started):
            devices = [since(ending, earliest, earliest) for ending in devices]
        # Without a clock, an error in a device's log may be any launch's, and only helps to explain a death.
        may_have_died = logged.clocked or not devices or judge(consoles) is not None
        judgement = judge(consoles + devices, run.fact("devices")) if may_have_died else None

        run.files += [file for source in others for file in source.parts]
        if self.notice and not last.finished:
            run.notices.append(self.notice)
        if judgement and (judgement.spoils_finished_run or not last.finished):
            run.error = error_text(judgement.evidence, secrets)
            run.failure = self._failure(judgement, secrets, run.config, has_trained=True)
            run.state = run.failure.state
            run.config.update(run.failure.as_config())
        elif last.finished or any(ending.has_succeeded for ending in consoles):
            run.state = "finished"
            if judgement and judgement.evidence.is_exception and judgement.kind != "communication":
                error = headline(failure_of(judgement, secrets))
                run.notices.append(say("Training finished, and then the job printed an error ({error})", error=error))

    def dead_launches(self, job: Job, sources: list[Source], device_logs: list[Path]) -> list[tuple[Run, list[Source]]]:
        """Return a run without steps, and its sources, for each launch in these sources that died."""
        groups = _by_launch(sources)
        trained = {reader.source.launch for reader in self._readers.values() if reader.has_steps}
        dead = []
        for group in groups or [[]]:
            is_of_earlier_launch = any(source.launch in trained for source in group)
            if is_of_earlier_launch and not any(reader.has_steps for reader in self._readers_of(group)):
                continue  # these are the other logs of a launch that trained, and that a later one resumed
            if not group:
                files = device_logs
            else:
                files = device_logs_of(job, group, takes_unnamed=bool(device_logs) and len(groups) == 1)
            if run := self._run_without_steps(_name_of(job, group), group, files):
                dead.append((run, group))
        return dead

    def _consoles_after_last_step(self, last: Launch, others: list[Source]) -> list[LogEnding]:
        with_steps = [seen.source for seen in last.everyone if seen.logged.steps]
        sources = [seen.source for seen in last.everyone] + others
        endings = [seen.logged.ending for seen in last.everyone]
        endings += [self._ending_of(source, [last.main.format], len(others)) for source in others]
        consoles = []
        for source, ending in zip(sources, _with_ranks(sources, endings), strict=True):
            if source not in with_steps:
                ending = with_set_up_errors_outlived(ending)
                if last.logged.clocked:  # some logs are appended to, so their last error may be an earlier launch's
                    times = last.logged.times
                    ending = since(ending, times[-1] - _CLOCK_SKEW_S, times[0] - _START_UP_S)
            consoles.append(ending)
        # Of errors at one moment the first counts, and the log of the last rank is the likeliest to have a clock.
        own_count = len(last.everyone)
        return consoles[:own_count][::-1] + consoles[own_count:]

    def _run_without_steps(self, name: str, sources: list[Source], device_logs: list[Path]) -> Run | None:
        headers = [reader.logged[-1] for reader in self._readers_of(sources) if reader.logged]
        started = min((header.started for header in headers if header.started), default=None)
        consoles = _with_ranks(sources, [self._ending_of(source, list(FORMATS), len(sources)) for source in sources])
        devices = self._tails.of_devices(device_logs)
        # Each launch adds to a rank's error log and to plog, so only their latest errors are this launch's.
        latest = max((error.time or 0 for ending in consoles + devices for error in ending.evidence), default=0)
        earliest = max(latest - _LONGEST_WAIT_S, (started or 0) - _START_UP_S)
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
        return reader.ending if reader else self._tails.of_source(source, formats, crowd)

    def _failure(self, judgement: Judgement, secrets: set[str], config: dict[str, Any], has_trained: bool) -> Failure:
        """Return the judged failure, with its advice and its place in its log."""
        evidence = judgement.evidence
        time = self._in_utc(evidence.time)
        failure = explained(failure_of(judgement, secrets), error_text(evidence, secrets), config, has_trained)
        failure.file = encodable(str(evidence.file))
        failure.line = self._tails.line_in_file(evidence.file, evidence.line) if evidence.line > 0 else None
        failure.time = iso_date(time) if time else None
        failure.is_confirmed = judgement.is_confirmed
        return failure

    def _in_utc(self, clock: float | None) -> float | None:
        return float(to_utc(np.array([clock]), self._zone)[0]) if clock else None


def other_logs_of(last_launches: list[Launch], spare: list[Source]) -> list[list[Source]]:
    """For each run's last launch, return its logs that gave it nothing.

    A log ends as the last run that wrote to it did.
    """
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


def device_logs_of(job: Job, sources: list[Source], takes_unnamed: bool) -> list[Path]:
    """Return the plog files of the launch that wrote these sources.

    A platform keeps them in a folder with the launch's name. `takes_unnamed`: take all those that lie elsewhere too.
    """
    launches: set[str | None] = {source.launch for source in sources}
    if takes_unnamed:
        launches.add(None)
    return [file for launch, files in job.device_logs_by_launch().items() if launch in launches for file in files]


def _by_launch(sources: list[Source]) -> list[list[Source]]:
    groups: dict[str, list[Source]] = defaultdict(list)
    has_processes = any(source.is_process_log and not source.launch_is_certain for source in sources)
    for source in sorted(sources, key=lambda source: natural(source.path)):
        groups["" if has_processes and _is_beside_processes(source) else source.launch].append(source)
    return list(groups.values())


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


def _name_of(job: Job, sources: list[Source]) -> str:
    """Name a launch without steps after its folder if it is alone there, and else after its log."""
    if not sources:
        return job.name
    first = sources[0]
    is_alone = len(sources) == len(job.sources) and not job.shares_folder
    if first.launch_is_certain and not is_alone:
        return name_after_source(job, first)
    if first.is_process_log or (is_alone and not first.named):
        return job.name
    return first.title or job.name
