"""A `Watch` is one followed run's state, and what has been told of it. The `Watchlist` has all of one follower's."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from pathlib import Path

from swanlab_ext.errors import show_traceback
from swanlab_ext.following import life_cycle, wording
from swanlab_ext.following.alert import Alert
from swanlab_ext.following.delivery.outbox import Outbox
from swanlab_ext.following.delivery.routes import Recipients, Routes
from swanlab_ext.following.findings import FindingChecks
from swanlab_ext.following.life_cycle import STOPPED, Absence, Event, Limits, Observation, RunState
from swanlab_ext.following.options import FollowOptions
from swanlab_ext.following.snapshot import Snapshot, Status
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.notices import kind_of
from swanlab_ext.model.run import iso_date
from swanlab_ext.reading.sources.jobs import PassedOver
from swanlab_ext.redact import redact_text
from swanlab_ext.store.followed import FollowerState

_FEWEST_SHARES = 4  # so that one long run does not take all the time that findings have
_SILENCES = (Event.STALLED, Event.FELL_SILENT)


@dataclass(frozen=True)
class Place:
    """Where a job is."""

    path: str  # for its alerts
    name: str  # the globs of `--alerts` are matched against this, and against each run's name


@dataclass(eq=False)
class Watch:
    """One run, whichever job shows it. Its fields are stored."""

    state: RunState = field(metadata={"alias": "life"})
    figures: Status
    findings: FindingChecks = field(metadata={"alias": "said"})
    sources: list[str] = field(default_factory=list)
    link: str | None = None

    def __post_init__(self) -> None:
        self.id = ""  # that of its `Snapshot`, so it outlasts a move
        self.job = ""  # the key of the job whose snapshots count. Other jobs that show the run are copies.
        self.snapshot: Snapshot | None = None  # the last, until its job rests

    @property
    def status(self) -> Status | None:
        """None for a run that is gone, and for an old log that merely has a framework's header."""
        state = self.state
        is_old_header = state.step is None and state.end and state.end_mark == STOPPED and not state.told
        if state.phase == "gone" or is_old_header:
            return None
        name = state.end or state.phase
        return self.figures if name == self.figures.state else replace(self.figures, state=name, seconds_left=None)

    @property
    def has_stalled_before_first_step(self) -> bool:
        return self.state.step is None and self.state.told in _SILENCES and self.state.phase != "gone"

    def is_overtaken_by(self, seen: Observation) -> bool:
        """Tell whether another job shows more of this run than its own does."""
        known = self.state.shown_step
        if seen.step is None or known is None:
            return seen.step is not None
        shows_the_end = seen.end_mark not in ("", STOPPED) and self.state.end_mark in ("", STOPPED)
        return seen.step > known or (seen.step == known and shows_the_end and self.state.doubt_since is None)


class Watchlist:
    """Finds a follower's watches, advances them, and raises their alerts. `commit` ends a poll."""

    def __init__(
        self,
        state_folder: Path | None,
        options: FollowOptions,
        on_alert: Callable[[Alert], None],
        warn: Callable[[str], None],
        zone: tzinfo | None = None,
    ) -> None:
        self.options = options
        self.limits = Limits(options.quiet_s, options.alerts.stall_after, options.alerts.dead_after)
        self.routes = Routes(options.alerts, options.clock, warn)
        self.state = FollowerState(state_folder, warn)
        self.outbox = Outbox(self.routes.channels, self.state, options, warn)
        self.present_jobs: set[str] = set()  # the keys of those that this follower has, and that are listed now
        # The runs that a follower stored as running. Their end is to be told, even if their state is lost.
        self.left_running: set[str] = set()
        self.active_jobs = 0  # they share the time for findings
        self.by_id: dict[str, Watch] = {}
        self._by_job: dict[str, dict[str, Watch]] = defaultdict(dict)
        self._alerts: list[tuple[Alert, Recipients]] = []  # since the last `commit`
        self._rule_keys: dict[str, bool] = {}  # whether any run has each
        self._warned: set[object] = set()
        self._on_alert = on_alert
        self._warn = warn
        self._zone = zone

    def stored_in(self, job: str) -> list[Watch]:
        """Return the runs that another follower last saw in this job."""
        return [watch for _, _, watch in self.state.runs("job", job, Watch)]

    def load(self, job: str) -> None:
        """Take over the runs that an earlier follower last saw in this job."""
        for id, _, watch in self.state.runs("job", job, Watch):
            if id not in self.by_id or self.by_id[id].job not in self.present_jobs:
                self._index(watch, job, id)
        self.present_jobs.add(job)

    def of_job(self, job: str) -> list[Watch]:
        return list(self._by_job.get(job, {}).values())

    def find(self, id: str) -> Watch | None:
        if id not in self.by_id:
            for _, job, watch in self.state.runs("id", id, Watch):
                self._index(watch, job, id)
        return self.by_id.get(id)

    def assign(self, watch: Watch, job: str, id: str) -> None:
        """Give a run its job and its id, or other ones."""
        if watch.id:
            del self.by_id[watch.id], self._by_job[watch.job][watch.id]
            self.state.drop_run(watch.id)
        self._index(watch, job, id)
        self._save(watch)

    def advance(self, watch: Watch, snapshot: Snapshot, place: Place, now: float) -> None:
        """Take in a snapshot, and raise its alerts. Call it at every poll, with the same one while nothing was read.

        `now` is when the run's files were looked at. The time that reading and storing have taken since is no silence.
        """
        before, earlier, run = watch.state, watch.snapshot, snapshot.run
        state, events = life_cycle.advance(before, snapshot.seen, now, self.limits)
        is_new = snapshot is not earlier
        has_changed = state != before or (is_new and run.has_steps)

        of_steps = []
        findings = watch.findings
        if run.has_steps and not state.is_behind:
            if Event.RESTARTED in events or Event.RESTARTED_UNNOTICED in events:
                marks = run.get(metrics.RESTART).steps
                findings.note_rollback(int(marks[-1] if len(marks) else run.training_steps[0]) - 1)
            if before.told in _SILENCES and state.moved_at != before.moved_at:
                findings.note_stall_told(run.last_step, is_logged=state.step != before.step)
            is_ending = Event.ENDED in events or Event.FELL_SILENT in events
            rules = self.routes.rules_for((place.name, snapshot.name)) if is_new or is_ending else []
            self._rule_keys |= {rule.key: self._rule_keys.get(rule.key) or rule.key in run.series for rule in rules}
            if is_ending or (is_new and not state.end):
                findings.note_reading(run)
                of_steps += findings.new_breaches(run, rules, -1 if before.step is None else before.step)
            share = self.options.share_for_findings / max(self.active_jobs, _FEWEST_SHARES)
            if is_ending or (not state.end and findings.is_due(self.options.clock(), share)):
                has_changed = True
                try:
                    as_judged = run if is_ending else replace(run, state="running")
                    of_steps += findings.new_findings(as_judged, self.options.clock())
                except Exception as error:  # a fault in a rule must not keep a death from being told
                    self.warn_of_error(place.path, error)

        of_events = []
        for event in events:
            if event is Event.RESTARTED_UNNOTICED and earlier and earlier.run.failure:
                # It was started again before its error was believed.
                of_events.append(wording.died(earlier, earlier.run.failure, self._zone))
                event = Event.RESTARTED
            alert = wording.of_event(event, before, state, snapshot, now, self._zone)
            if alert.kind in ("stall", "failure") and alert.step is not None and run.has_steps:
                alert = wording.with_resume_point(alert, run, findings.trouble_from)
            of_events.append(alert)

        if is_new and not state.is_behind and run.has_steps == (state.step is not None):
            watch.figures = snapshot.status()
            watch.sources = run.sources
        watch.state = state
        watch.snapshot = snapshot
        if has_changed:
            self._save(watch)
        self._raise(watch, place, of_steps + of_events if state.end else of_events + of_steps)

    def note_absence(self, watch: Watch, absence: Absence, place: Place, now: float) -> None:
        before = watch.state
        watch.state, events = life_cycle.advance(before, absence, now, self.limits)
        watch.snapshot = None
        if watch.state != before:
            self._save(watch)
        self._raise(watch, place, [wording.stalled(watch.state, None, now)] if events else [])

    def commit(self) -> None:
        """Store the poll's alerts together with the states that raised them, and only then send and show them."""
        alerts, self._alerts = self._alerts, []
        self.outbox.send(alerts)
        for alert, _ in alerts:
            self._on_alert(alert)

    def warn_once(self, message: str, about: object = None) -> None:
        """Give one warning for each thing that they are `about`, or else of each kind."""
        about = about or kind_of(message)
        if about not in self._warned:
            self._warned.add(about)
            self._warn(message)

    def warn_of_unknown_keys(self) -> None:
        """Call it once all jobs have been read."""
        for key in (key for key, is_known in self._rule_keys.items() if not is_known):
            message = say("No run has the key {key!r} so far, so its rule cannot hold. Check its spelling.", key=key)
            self.warn_once(message, ("rule", key))

    def warn_of_passed_over(self, entries: list[PassedOver]) -> None:
        for entry in entries:
            message = say("{path} is left out for now: {reason}.", path=str(entry.path), reason=entry.reason)
            self.warn_once(message, kind_of(entry.reason))

    def warn_of_error(self, path: str, error: Exception) -> None:
        show_traceback(error)
        cause = f"{type(error).__name__}: {redact_text(str(error))}"
        self.warn_once(say("{path} cannot be followed ({cause}).", path=path, cause=cause), (path, type(error)))

    def _raise(self, watch: Watch, place: Place, alerts: list[Alert]) -> None:
        name = watch.figures.name
        for alert in alerts:
            alert = replace(alert, run=name, path=place.path, time=iso_date(self.options.clock()), link=watch.link)
            self._alerts.append((alert.masked(), self.routes.recipients((place.name, name), alert.severity)))

    def _save(self, watch: Watch) -> None:
        self.state.set_run(watch.id, watch.job, watch.state.phase in ("running", "stalled"), watch)

    def _index(self, watch: Watch, job: str, id: str) -> None:
        if known := self.by_id.get(id):
            del self._by_job[known.job][id]
        watch.job, watch.id = job, id
        self.by_id[id] = self._by_job[job][id] = watch
