"""Store runs as experiments. Importing a job is the work that `--jobs` spreads over processes."""

import sqlite3
from collections.abc import Collection
from dataclasses import astuple, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from swanlab_ext import limits
from swanlab_ext.analysis.figures.summary_columns import summary_config
from swanlab_ext.errors import SwanLabExtError, show_traceback, text_of
from swanlab_ext.importing.catalog import Catalog, Entry
from swanlab_ext.importing.changes import carry_over
from swanlab_ext.importing.memory import Results
from swanlab_ext.importing.outcome import TRACKED, UP_TO_DATE, RunOutcome
from swanlab_ext.importing.plan import ImportPlan
from swanlab_ext.language import say
from swanlab_ext.model import merge, metrics
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.history import Lineage
from swanlab_ext.model.identity import Relation
from swanlab_ext.model.known_runs import KEPT_APART
from swanlab_ext.model.notices import with_hint
from swanlab_ext.model.run import Run
from swanlab_ext.reading.job_reader import JobReader
from swanlab_ext.reading.names import make_names_unique
from swanlab_ext.reading.sources.jobs import Job
from swanlab_ext.reading.sources.source_text import OnRead
from swanlab_ext.reading.throughput import add_lost_facts
from swanlab_ext.store.followed import seen_as_running
from swanlab_ext.store.runfile.manifest import Manifest, digest_of, point_digests, run_file_in, stem_of
from swanlab_ext.store.runfile.reader import read_run_file
from swanlab_ext.store.schema import record_class

WRITE_ERRORS = (OSError, sqlite3.Error, NotImplementedError)  # the last is of a file system without locks
_MARKS = (metrics.NONFINITE, metrics.RESTART)


class OtherRuns:
    """The reader has told a job's runs apart, so none may be taken for another's experiment."""

    def __init__(self, runs: list[Run]) -> None:
        self._first_rows = {run: run.id for run in runs}
        self._experiments: dict[Run, str] = {}

    def note(self, run: Run, id: str) -> None:
        """Say which experiment one of the runs is."""
        self._experiments[run] = id

    def than(self, run: Run) -> set[str]:
        """Return the ids that `run` can't have."""
        first_rows = set(self._first_rows.values()) - {self._first_rows[run]}
        taken = {id for other, id in self._experiments.items() if other is not run}
        return (first_rows - {self._experiments.get(run)}) | taken


@dataclass
class Stored:
    """What became of a run that was given to `Importer.store`."""

    outcome: RunOutcome
    manifest: Manifest | None = None  # if the run's folder was written with the run's own points
    is_behind: bool = False  # the experiment goes further, and was kept
    lost_facts: dict[str, Any] = field(default_factory=dict)  # of a header that only the experiment still has


class Importer:
    """Writes runs into the plan's log folder."""

    def __init__(self, plan: ImportPlan) -> None:
        self.plan = plan
        self.log_dir = plan.target
        self._read_by = plan.read_by
        self.catalog = Catalog(self.log_dir, self._read_by)

    def import_job(self, job: Job, on_read: OnRead = None) -> Results:
        """Read a job to its end, and store each of its runs."""
        memory = self.plan.memory(job)
        if not self.plan.dry_run and (known := memory.recall()):
            return known
        reading = JobReader(job, self.plan.read, on_read).read()
        for run in reading.trained:
            run.name = self.plan.name or run.name
        make_names_unique(reading.trained)
        others = OtherRuns(reading.trained)
        outcomes = []
        for run in reading.trained:
            outcomes.append(self.store(run, others.than(run)).outcome)
            others.note(run, outcomes[-1].id)
        if not self.plan.dry_run:
            memory.keep(outcomes, reading.passed_over)
        return outcomes, reading.passed_over

    def experiment_id(self, run: Run, not_these: Collection[str] = ()) -> str:
        """Return the id that `store` would give the run now. Nothing is written, but a stored run may be read."""
        entry = self._look_up(run, not_these)
        return entry.id if entry else run.id

    def may_be_tracked(self, run: Run, not_these: Collection[str] = ()) -> bool:
        """Tell whether the run has no experiment, and a callback's run may still turn out to be this training."""
        entry = self._look_up(run, not_these)
        if entry is None or entry.relation is not Relation.OTHER:
            return False
        return self.catalog.tracked.is_any_starting or bool(entry.resembles and entry.resembles.is_tracked)

    def _look_up(self, run: Run, not_these: Collection[str]) -> Entry | None:
        try:
            self.catalog.tracked.look()
            return self.catalog.find(run, not_these)
        except (OSError, SwanLabExtError) as error:  # storing the run will report it
            show_traceback(error)
            return None

    def store(self, run: Run, not_these: Collection[str] = (), is_followed: bool = False) -> Stored:
        """Write the run whole, and change it into what is stored. An error is given in the outcome."""
        try:
            if self.plan.dry_run:
                return self._take(run, self.catalog.find(run, not_these), is_followed)
            record_class()
            self.log_dir.create()
            stem = run.id
            while True:
                with self.log_dir.lock(stem):
                    entry = self.catalog.find(run, not_these)
                    if entry.is_tracked or stem_of(entry.id) == stem:
                        return self._take(run, entry, is_followed)
                stem = stem_of(entry.id)  # it is an experiment that began with another row: that one's lock counts
        except (*WRITE_ERRORS, SwanLabExtError) as error:
            show_traceback(error)
            outcome = RunOutcome.of(run)
            outcome.status = "failed"
            outcome.error = why_not_written(error, self.plan.log_dir)
            return Stored(outcome)

    def abort(self, id: str) -> Path | None:
        """End an experiment that is stored as running, when its logs are gone. Return its run file if it was."""
        try:
            folder = self.catalog.folder_of(id)
            if folder is None or self.plan.dry_run:
                return None
            with self.log_dir.lock(id):
                earlier = Manifest.load(folder)
                if earlier is None or not earlier.is_open:
                    return None
                run = read_run_file(run_file_in(folder, id), everything=True)
                run.state = "aborted"
                run.config |= {**summary_config(run), **run.dates()}
                earlier.history = point_digests(run)
                entry = Entry(id, folder, earlier.name, earlier, stored=run)
                self._write(run, entry, RunOutcome.of(run), is_followed=True, read_by=earlier.read_by)
            return run_file_in(folder, id)
        except (*WRITE_ERRORS, SwanLabExtError) as error:
            show_traceback(error)
            return None

    @cached_property
    def _followed_elsewhere(self) -> set[str]:
        return seen_as_running(self.log_dir.path)

    def _take(self, run: Run, entry: Entry, is_followed: bool) -> Stored:
        """Make the run the experiment of `entry`."""
        run.id = entry.id
        if entry.is_tracked:
            notice = say("A callback has stored this training already, so its logs are not stored again")
            run.notices = [with_hint(notice, say("To store them all the same, give another --log-dir"))]
            return _left_as_it_is(run, entry, TRACKED)
        is_open = entry.manifest is not None and entry.manifest.is_open
        if is_open and not is_followed and entry.id in self._followed_elsewhere:
            run.state = "running"
            run.notices = [say("A follower is storing this run, so it is left to the follower")]
            return _left_as_it_is(run, entry, UP_TO_DATE)
        if entry.manifest and not self.plan.name:
            run.name = entry.name
        lost_facts = _add_what_the_logs_lost(run, entry)
        stored = Stored(RunOutcome.of(run), is_behind=entry.is_behind, lost_facts=lost_facts)
        self._describe(run, entry, stored.outcome)
        if not self.plan.dry_run:
            stored.manifest = self._write(run, entry, stored.outcome, is_followed, self._read_by)
        elif not entry.is_behind:
            self.catalog.pretend(run, entry.folder)
        return stored

    def _describe(self, run: Run, entry: Entry, outcome: RunOutcome) -> None:
        """Complete the run's notices and its config."""
        if entry.is_behind and entry.stored and entry.is_copy and run.last_step == entry.stored.last_step:
            original = entry.stored.sources[0]
            run.notices.append(say("These logs are a copy of {original}, whose values are kept", original=original))
        elif entry.is_behind and entry.stored:
            last = entry.stored.last_step
            run.notices.append(
                say("These logs are older than the experiment, which goes to step {step:,} and is kept", step=last)
            )
        most = self._most_points(run)
        longest = max(map(len, run.series.values()))
        if most and longest > most:
            run.notices.append(say("Series were thinned to about {count:,} points", count=most))
            run.config[f"{PREFIX}thinned_to"] = most
        elif longest > limits.ADVISED_POINTS:
            fact = say(
                "A metric has {count:,} points; SwanLab advises under {most:,}",
                count=longest,
                most=limits.ADVISED_POINTS,
            )
            run.notices.append(with_hint(fact, say("To store fewer, give --max-points")))
        facts_first = sorted(run.config, key=lambda key: not key.startswith(PREFIX))
        run.config = {**summary_config(run, outcome.figures()), **{key: run.config[key] for key in facts_first}}
        run.config[f"{PREFIX}notices"] = list(map(str, run.notices))
        # The first rows of a running job say little, so it is soon told apart without a word.
        if entry.resembles and run.state != "running":
            outcome.warnings = [*run.notices, KEPT_APART.say(name=entry.resembles.name)]

    def _most_points(self, run: Run) -> int | None:
        return None if run.state == "running" else self.plan.max_points

    def _write(self, run: Run, entry: Entry, outcome: RunOutcome, is_followed: bool, read_by: str) -> Manifest | None:
        """Bring the folder up to date, and fill in `outcome`. Return the manifest if the run's points were written."""
        earlier = entry.manifest
        if earlier and entry.is_behind and entry.stored:  # it may still need another name, or a place in the dashboard
            entry.stored.name = run.name
            run = entry.stored
            read_by = earlier.read_by
        if earlier is None or run.name != earlier.name:
            run.name = self.log_dir.reserve_name(run, entry.folder, is_new=earlier is None)
        lineage = Lineage.of(run)
        if not entry.is_behind:
            _thin(run, self._most_points(run))
        manifest = self._manifest_of(run, lineage, earlier)
        manifest.is_followed = is_followed or bool(earlier and earlier.is_followed)
        manifest.read_by = read_by
        if earlier and self._adds_nothing(manifest, earlier, entry):
            outcome.status = UP_TO_DATE
            self._note_what_gave_it(manifest, earlier, entry)
            manifest = earlier
        else:
            outcome.status = _status_of(manifest, earlier, run)
            if earlier and (correction := carry_over(manifest, earlier, run, entry.stored, is_followed)):
                outcome.warnings = [*outcome.warnings, correction]
            self.log_dir.write(run, manifest, entry.folder)
            self.catalog.note_written(entry.folder)
        outcome.name = manifest.name
        outcome.run_dir = str(entry.folder)
        outcome.points = sum(count for count, _ in manifest.history.values())
        return None if manifest is earlier or entry.is_behind else manifest

    def _manifest_of(self, run: Run, lineage: Lineage, earlier: Manifest | None) -> Manifest:
        history = point_digests(run)
        return Manifest(
            id=run.id,
            name=run.name,
            source=run.sources[0] if run.sources else "",
            digest=digest_of(run, history, self.plan.placement),
            history=history,
            lineage=lineage,
            started_at=run.started_at,
            clock=run.clock,
            server_id=run.id,
            dashboard=self.log_dir.dashboard or bool(earlier and earlier.dashboard),
            sources=run.sources,
            launch_ids=list(dict.fromkeys([*run.launch_ids, *(earlier.launch_ids if earlier else [])])),
            placement=repr(astuple(self.plan.placement)),
            is_open=run.state == "running",
        )

    def _adds_nothing(self, manifest: Manifest, earlier: Manifest, entry: Entry) -> bool:
        """A copy's console and settings may differ a little, which is no reason to write it over the original."""
        same_points = entry.is_behind or (entry.is_copy and manifest.history == earlier.history)
        if not same_points and manifest.is_open:
            return False  # whoever follows it needs a file of its own making to append to
        same_place = manifest.name == earlier.name and earlier.placement in ("", manifest.placement)
        return self.log_dir.holds(entry.folder, earlier.digest if same_points and same_place else manifest.digest)

    def _note_what_gave_it(self, manifest: Manifest, earlier: Manifest, entry: Entry) -> None:
        """The same run may now come from logs that have moved, or by another release."""
        if entry.is_copy or entry.is_behind:
            return
        if (earlier.sources, earlier.read_by) != (manifest.sources, manifest.read_by):
            earlier.sources = manifest.sources
            earlier.read_by = manifest.read_by
            earlier.save(entry.folder)
            self.catalog.note_written(entry.folder)


def why_not_written(error: Exception, log_dir: Path) -> str:
    """Return the message for an error that kept a run out of the log folder."""
    if isinstance(error, SwanLabExtError):
        return text_of(error)
    cause = getattr(error, "strerror", None) or str(error)
    return say("Cannot write to {path} ({cause}). Fix that, and run the command again.", path=str(log_dir), cause=cause)


def _left_as_it_is(run: Run, entry: Entry, status: str) -> Stored:
    outcome = RunOutcome.of(run)
    outcome.name = entry.name
    outcome.status = status
    outcome.run_dir = str(entry.folder)
    return Stored(outcome)


def _add_what_the_logs_lost(run: Run, entry: Entry) -> dict[str, Any]:
    """Give the run what only its experiment still holds. Return the facts among that."""
    stored = entry.stored if entry.relation is Relation.SAME else None
    lost_beginning = stored is not None and merge.has_lost_beginning(run, stored)
    lost_facts = merge.lasting_facts(stored) if stored and lost_beginning else {}
    add_lost_facts(run, lost_facts)
    if entry.manifest and run.clock == "file" and (lost_beginning or _has_settled_dates(entry.manifest, run)):
        merge.keep_stored_dates(run, entry.manifest.started_at, stored)
    if stored:
        merge.keep_stored_points(run, stored)
    return lost_facts


def _has_settled_dates(earlier: Manifest, run: Run) -> bool:
    """Tell whether the dates that a file's own date once gave must stay. Those of a followed run settle at its end."""
    return earlier.clock == "file" and (not earlier.is_open or run.state == "running")


def _status_of(manifest: Manifest, earlier: Manifest | None, run: Run) -> str:
    if earlier is None:
        return "imported"
    if manifest.history == earlier.history:
        return "updated"
    return "extended" if earlier.is_extended_by(run) else "replaced"


def _thin(run: Run, points: int | None) -> None:
    """Keep about so many points of each series."""
    if points:
        marks = run.get(metrics.NONFINITE).steps
        # The first and last step of each non-finite stretch: a run that stays NaN must still be thinned.
        breaks = np.flatnonzero(np.diff(np.searchsorted(run.training_steps, marks)) > 1)
        edges = marks[np.concatenate([[0, -1], breaks, breaks + 1])] if len(marks) else marks
        run.series = {key: s if key in _MARKS else s.thinned(points, edges) for key, s in run.series.items()}
