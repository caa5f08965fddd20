"""Read every job at some paths into runs, each once, and word what was left out."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from swanlab_ext.errors import SwanLabExtError, UsageError, show_traceback, text_of
from swanlab_ext.formats.common.patterns import compiled
from swanlab_ext.language import COMMA, SPACE, joined, plural, say
from swanlab_ext.model import merge
from swanlab_ext.model.history import History, Lineage
from swanlab_ext.model.identity import Relation
from swanlab_ext.model.known_runs import KEPT_APART, KnownRuns
from swanlab_ext.model.notices import by_kind
from swanlab_ext.model.run import Run
from swanlab_ext.reading.job_reader import JobReader, Reading
from swanlab_ext.reading.names import make_names_unique
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources.jobs import Job, PassedOver, find_jobs
from swanlab_ext.reading.sources.scratch import Scratch
from swanlab_ext.reading.sources.source_text import OnRead, ReadAgain, SourceText
from swanlab_ext.reading.throughput import add_lost_facts

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def read_paths(
    paths: list[Path], options: ReadOptions, on_read: OnRead = None, distinct: "DistinctRuns | None" = None
) -> Reading:
    """Return the runs in the logs at `paths`, and those that `distinct` holds already."""
    distinct = distinct or DistinctRuns()
    with Scratch() as scratch:
        jobs, passed_over = find_jobs(paths, scratch)
        check_patterns_match(jobs, options)
        reading = Reading(passed_over=passed_over)
        for job in jobs:
            of_job = JobReader(job, options, on_read).read()
            reading.passed_over += of_job.passed_over
            reading.runs += [run for run in of_job.runs if not run.has_steps]
            reading.passed_over += distinct.add_job(of_job.trained)
    reading.runs = distinct.runs() + reading.runs
    make_names_unique(reading.trained)
    return reading


class DistinctRuns:
    """Keeps the most complete record of each run. Add the run folders first, and then the logs."""

    def __init__(self) -> None:
        self._known = KnownRuns()
        self._runs: dict[str, Run] = {}
        self._histories: dict[str, History] = {}
        self._stored: set[str] = set()  # the ids whose kept record is a run folder
        self._by_log_dir: dict[Path, set[str]] = defaultdict(set)

    def runs(self) -> list[Run]:
        """Return those from logs first."""
        return sorted(self._runs.values(), key=lambda run: run.id in self._stored)

    def add_stored(self, run: Run, is_tracked: bool) -> None:
        """Add the run of a run folder. `is_tracked`: a callback stored it."""
        history = History.of(run)
        beside_it = self._by_log_dir[run.files[0].absolute().parent.parent]
        told_apart = beside_it - {run.id}  # by the imports into that log folder
        match = self._known.find(history, self._histories.get, told_apart) if run.sources else None
        if match and match.relation is not Relation.ALIKE and not self._histories[match.id].is_tracked:
            if match.relation is Relation.BEHIND:
                return
            run.id = match.id
        else:
            self._give_free_id(run)
        self._stored.add(run.id)
        beside_it.add(run.id)
        if is_tracked:
            self._runs[run.id] = run
            self._histories[run.id] = replace(history, is_tracked=True, is_growing=run.state == "running")
            self._known.add_tracked(run)
        else:
            self._keep(run, replace(history, is_read_alike=False))

    def add_job(self, runs: list[Run]) -> list[PassedOver]:
        """Add the runs of one job's logs. Return the logs that turned out to be copies."""
        copies = []
        for place, run in enumerate(runs):
            told_apart = {other.id for other in runs[:place] if not set(run.sources).isdisjoint(other.sources)}
            if copy := self._add_from_logs(run, told_apart):
                copies.append(copy)
        return copies

    def _add_from_logs(self, run: Run, not_these: set[str]) -> PassedOver | None:
        history = History.of(run)
        match = self._known.find(history, self._histories.get, not_these)
        if match is None or match.relation is Relation.ALIKE:
            if match:
                run.notices.append(KEPT_APART.say(name=self._runs[match.id].name))
            self._give_free_id(run)
            self._keep(run, history)
            return None
        run.id = match.id
        other = self._runs[match.id]
        if self._histories[match.id].is_tracked:
            _take_ending(other, run)
        elif match.id in self._stored:  # it is this log's experiment, which is no copy to warn of
            if match.relation is not Relation.BEHIND:
                self._stored.remove(match.id)
                if match.relation is Relation.SAME and merge.has_lost_beginning(run, other):
                    add_lost_facts(run, merge.lasting_facts(other))
                    merge.keep_stored_points(run, other)
                self._keep(run, History.of(run))
        elif match.relation is Relation.BEHIND or run.last_step == other.last_step:
            return copy_of(run.sources[0], other.sources[0])
        else:
            self._keep(run, history)
            return copy_of(other.sources[0], run.sources[0])
        return None

    def _give_free_id(self, run: Run) -> None:
        while run.id in self._runs:
            run.id = Lineage.of(run).distinct_id(run.id)

    def _keep(self, run: Run, history: History) -> None:
        self._runs[run.id] = run
        self._histories[run.id] = history
        if run.sources:
            self._known.add(run.id, run.sources, run.launch_ids, Lineage.of(run))


def _take_ending(tracked: Run, logged: Run) -> None:
    """Give a callback's run the failure that only its log shows, as when its process was killed."""
    if logged.failure and not tracked.failure and tracked.state != "finished":
        tracked.state = logged.state
        tracked.error = logged.error
        tracked.failure = logged.failure


def check_patterns_match(jobs: list[Job], options: ReadOptions) -> None:
    """Refuse a `--pattern` that matches nothing, before anything is stored. This reads until each has matched once."""
    unmatched = list(compiled(options.patterns))
    for source in (source for job in jobs for source in job.sources if not source.is_event_file):
        try:
            for lines in SourceText(source, encoding=options.encoding).new_lines(final=True) if unmatched else ():
                unmatched = [pattern for pattern in unmatched if not any(map(pattern.search, lines.texts))]
                if not unmatched:
                    break
        except UsageError:
            raise
        except (OSError, SwanLabExtError, ReadAgain) as error:  # reading it will say what is wrong
            show_traceback(error)
    if unmatched and jobs:
        raise UsageError(
            say(
                "The pattern '{pattern}' matches no line of the logs. Try it on one of their lines.",
                pattern=unmatched[0].pattern,
            )
        )


def copy_of(copy: str, original: str) -> PassedOver:
    return PassedOver(Path(copy), say("it is a copy of {original}", original=original), serious=True)


def unreadable(path: Path, error: Exception) -> PassedOver:
    """Return the entry for a run folder that raised this error."""
    return PassedOver(path, text_of(error), serious=True, failure=True)


def warnings_of(passed_over: Iterable[PassedOver]) -> list[tuple[str, bool]]:
    """Return one warning for each kind of serious reason, and whether it makes the command fail."""
    warnings: list[tuple[str, bool]] = []
    for alike in by_kind((entry for entry in passed_over if entry.serious), lambda entry: entry.reason):
        warning = _as_sentence(say("{path} was left out: {reason}", path=str(alike[0].path), reason=alike[0].reason))
        if len(alike) > 1:
            more = plural(
                len(alike) - 1,
                "The same holds for 1 other path; --json lists them.",
                "The same holds for {count:,} other paths; --json lists them.",
            )
            warning = joined(SPACE, [warning, more])
        warnings.append((warning, any(entry.failure for entry in alike)))
    return warnings


def worst_of(passed_over: list[PassedOver]) -> PassedOver | None:
    """Return the entry whose reason `why_no_run` gives."""
    return max(passed_over, key=lambda entry: (entry.failure, entry.serious), default=None)


def why_no_run(paths: list[Path], passed_over: list[PassedOver]) -> str:
    """Return the error for paths that gave no run."""
    worst = worst_of(passed_over)
    if worst and (worst.serious or len(passed_over) == 1):
        return _as_sentence(say("No run in {path}: {reason}", path=str(worst.path), reason=worst.reason))
    where = joined(COMMA, map(str, paths))
    if worst:
        return say(
            "No run in {path}: none of its files is a training log (`backfill --dry-run` says why of each).", path=where
        )
    return say("No run in {path}: it holds no log. Give the folder that the job wrote to.", path=where)


def _as_sentence(text: str) -> str:
    """Add a full stop. An error's message has one already."""
    return text if text.endswith(".") else say("{clause}.", clause=text)
