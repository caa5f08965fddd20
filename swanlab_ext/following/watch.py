"""A `Watch` is one followed run's state, and what has been told of it. The `Watchlist` has all of one follower's."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import tzinfo
from pathlib import Path

from swanlab_ext.errors import show_traceback
from swanlab_ext.following import wording
from swanlab_ext.following.alert import Alert
from swanlab_ext.following.delivery.outbox import Outbox
from swanlab_ext.following.delivery.routes import Routes
from swanlab_ext.following.findings import FindingChecks, SentAlerts
from swanlab_ext.following.life_cycle import DIED, STOPPED, Absence, Event, Limits, Observation, RunState, advance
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


@dataclass
class StoredWatch:
    """A `Watch` as the state file holds it."""

    life: RunState
    figures: Status
    said: SentAlerts
    sources: list[str]
    link: str | None


class Watch:
    """One run, whichever job shows it. Its `id` is that of its `Snapshot`, so it outlasts a move."""

    def __init__(self, id: str, job: str, stored: StoredWatch, watchlist: "Watchlist") -> None:
        self.id = id
        self.job = job  # the key of the job whose snapshots count. Other jobs that show the run are copies.
        self.state = stored.life
        self.figures = stored.figures
        self.findings = FindingChecks(stored.said)
        self.sources = stored.sources
        self.link = stored.link
        self.snapshot: Snapshot | None = None  # the last, until its job rests
        self._watchlist = watchlist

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

    def advance(self, snapshot: Snapshot, place: Place, now: float) -> None:
        """Take in a snapshot, and raise its alerts. Call it at every poll, with the same one while nothing was read.

        `now` is when the run's files were looked at. The time that reading and storing have taken since is no silence.
        """
        before = self.state
        state, events = advance(before, snapshot.seen, now, self._watchlist.limits)
        run = snapshot.run
        of_steps = self._check_steps(snapshot, place, state, events) if run.has_steps and not state.is_behind else []

        of_events = []
        trouble_from = self.findings.trouble_from
        zone = self._watchlist.zone
        for event in events:
            if event is Event.STALLED:
                of_events.append(wording.stalled(state, snapshot, trouble_from, now))
            elif event is Event.RECOVERED:
                of_events.append(wording.recovered(state, has_new_row=state.step != before.step))
            elif event is Event.ENDED and before.end_mark.startswith(DIED) and run.failure and run.failure.of_relaunch:
                of_events.append(wording.died_again(run.failure.of_relaunch))
            elif event is Event.ENDED:
                of_events.append(wording.ended(snapshot, trouble_from, zone))
            elif event is Event.FELL_SILENT:
                of_events.append(wording.fell_silent(state, snapshot, trouble_from, now))
            elif event is Event.RESTARTED_UNNOTICED and self.snapshot and self.snapshot.run.failure:
                # It was started again before its error was believed.
                of_events.append(wording.died(self.snapshot, self.snapshot.run.failure, zone))
                of_events.append(wording.restarted(state, run, before.step, was_noticed=True))
            else:
                of_events.append(wording.restarted(state, run, before.step, was_noticed=event is Event.RESTARTED))

        is_new = snapshot is not self.snapshot
        if is_new and not state.is_behind and run.has_steps == (state.step is not None):
            self.figures = snapshot.status()
            self.sources = run.sources
        self.state = state
        self.snapshot = snapshot
        if state != before or (is_new and run.has_steps):
            self._watchlist.changed.add(self)
        self._watchlist.raise_alerts(self, place, of_steps + of_events if state.end else of_events + of_steps)

    def note_absence(self, absence: Absence, place: Place, now: float) -> None:
        state, events = advance(self.state, absence, now, self._watchlist.limits)
        if state != self.state:
            self._watchlist.changed.add(self)
        self.state = state
        self.snapshot = None
        self._watchlist.raise_alerts(self, place, [wording.stalled(state, None, None, now)] if events else [])

    def _check_steps(self, snapshot: Snapshot, place: Place, state: RunState, events: list[Event]) -> list[Alert]:
        """Return the run's new findings, and the rules that have begun to hold. `state` is the new one."""
        watchlist, findings, run = self._watchlist, self.findings, snapshot.run
        if Event.RESTARTED in events or Event.RESTARTED_UNNOTICED in events:
            marks = run.get(metrics.RESTART).steps
            findings.note_rollback(int(marks[-1] if len(marks) else run.training_steps[0]) - 1)
        if self.state.told in _SILENCES and state.moved_at != self.state.moved_at:
            findings.note_stall_told(run.last_step, is_logged=state.step != self.state.step)
        is_ending = Event.ENDED in events or Event.FELL_SILENT in events
        alerts = []
        if snapshot is not self.snapshot or is_ending:
            rules = watchlist.routes.rules_for((place.name, snapshot.name))
            for key in (rule.key for rule in rules):
                watchlist.rule_keys[key] = watchlist.rule_keys.get(key, False) or key in run.series
            if is_ending or not state.end:
                findings.note_reading(run)
                alerts += findings.new_breaches(run, rules, -1 if self.state.step is None else self.state.step)
        now = watchlist.options.clock()
        share = watchlist.options.share_for_findings / max(watchlist.active_jobs, _FEWEST_SHARES)
        if is_ending or (not state.end and findings.is_due(now, share)):
            watchlist.changed.add(self)
            try:
                alerts += findings.new_findings(run if is_ending else replace(run, state="running"), now)
            except Exception as error:  # a fault in a rule must not keep a death from being told
                watchlist.warn_of_error(place.path, error)
        return alerts


class Watchlist:
    """Finds a follower's watches, and has what they share. `commit` ends a poll."""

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
        self.changed: set[Watch] = set()  # since the last `commit`
        self._alerts: list[Alert] = []
        self.rule_keys: dict[str, bool] = {}  # whether any run has each
        self._warned: set[object] = set()
        self._on_alert = on_alert
        self._warn = warn
        self.zone = zone

    def stored_in(self, job: str) -> list[Watch]:
        """Return the runs that a follower last saw in this job."""
        return [Watch(id, job, stored, self) for id, _, stored in self.state.runs("job", job, StoredWatch)]

    def load(self, job: str) -> None:
        """Take over the runs that an earlier follower last saw in this job."""
        for watch in self.stored_in(job):
            if watch.id not in self.by_id or self.by_id[watch.id].job not in self.present_jobs:
                self._index(watch)
        self.present_jobs.add(job)

    def of_job(self, job: str) -> list[Watch]:
        return list(self._by_job.get(job, {}).values())

    def find(self, id: str) -> Watch | None:
        if id not in self.by_id:
            for _, job, stored in self.state.runs("id", id, StoredWatch):
                self._index(Watch(id, job, stored, self))
        return self.by_id.get(id)

    def add(self, watch: Watch) -> None:
        self._index(watch)
        self.changed.add(watch)

    def move(self, watch: Watch, job: str, id: str) -> None:
        """Give a run to another job, or give it another id."""
        self._unindex(watch.id)
        self.state.drop_run(watch.id)
        watch.job = job
        watch.id = id
        self.add(watch)

    def raise_alerts(self, watch: Watch, place: Place, alerts: list[Alert]) -> None:
        name = watch.figures.name
        for alert in alerts:
            raised_at = iso_date(self.options.clock())
            alert = replace(alert, run=name, path=place.path, time=raised_at, link=watch.link).masked()
            self._alerts.append(alert)
            self.outbox.add(alert, self.routes.channels_for((place.name, name), alert.severity))

    def commit(self) -> None:
        """Store the poll's alerts together with the states that raised them, and only then send and show them."""
        for watch in self.changed:
            stored = StoredWatch(watch.state, watch.figures, watch.findings.sent, watch.sources, watch.link)
            self.state.set_run(watch.id, watch.job, watch.state.phase in ("running", "stalled"), stored)
        self.changed = set()
        self.state.commit()
        self.outbox.send()
        alerts, self._alerts = self._alerts, []
        for alert in alerts:
            self._on_alert(alert)

    def warn_once(self, message: str, about: object = None) -> None:
        """Give one warning for each thing that they are `about`, or else of each kind."""
        about = about or kind_of(message)
        if about not in self._warned:
            self._warned.add(about)
            self._warn(message)

    def warn_of_unknown_keys(self) -> None:
        """Call it once all jobs have been read."""
        for key in (key for key, is_known in self.rule_keys.items() if not is_known):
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

    def _index(self, watch: Watch) -> None:
        self._unindex(watch.id)
        self.by_id[watch.id] = self._by_job[watch.job][watch.id] = watch

    def _unindex(self, id: str) -> None:
        if known := self.by_id.pop(id, None):
            del self._by_job[known.job][id]
            self.changed.discard(known)
