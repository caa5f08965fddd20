"""A job of log files while it is followed: read what is new, show it to the pager, and store it."""

from dataclasses import replace
from pathlib import Path

from swanlab_ext.following.followed_run import FollowedRun
from swanlab_ext.following.job import Arrival, FollowedJob
from swanlab_ext.following.life_cycle import DEAD_AFTER_S, Absence, advance, new_life
from swanlab_ext.following.pager import Pager
from swanlab_ext.following.scene import Place, scene_of_loss, scene_of_run
from swanlab_ext.following.stepless import SteplessLaunch, stepless_launches
from swanlab_ext.following.watched_run import WatchedRun
from swanlab_ext.importing.growing_run import GrowingRun
from swanlab_ext.importing.importer import Importer, OtherRuns
from swanlab_ext.language import has_code, say
from swanlab_ext.model.notices import DIED_BEFORE_FIRST_STEP, kind_of
from swanlab_ext.model.run import Run
from swanlab_ext.reading.job_reader import JobReader, Reading
from swanlab_ext.reading.names import make_names_unique
from swanlab_ext.reading.sources.jobs import Job
from swanlab_ext.store.server.background import BackgroundUploader

_RETRY_S = 30  # for a job that could not be read, and for a look whether a copy has become a run of its own
_LONGEST_RETRY_S = 3600
_LINGER_S = 600  # for which a job is kept in memory whose logs go on without a run that does


class LogJob(FollowedJob):
    """Its runs are stored as experiments, unless they are copies of those that another job shows."""

    def __init__(
        self,
        key: str,
        job: Job,
        place: Place,
        arrival: Arrival,
        pager: Pager,
        importer: Importer,
        uploader: BackgroundUploader | None,
    ) -> None:
        super().__init__(key, place, arrival, pager)
        self._importer = importer
        self._uploader = uploader
        self._job = job
        self._listed_files = job.files
        self._reader: JobReader | None = None
        self._reading = Reading()
        self._followed: list[FollowedRun] = []
        self._by_launch: dict[tuple[str, str], FollowedRun] = {}  # by a launch's id and one of its sources
        self._stepless: list[SteplessLaunch] = []
        self._others = OtherRuns([])
        self._hardware_files: set[Path] = set()
        self._retry_at: float | None = None
        self._linger_s = 0.0
        self._unwatched_since: float | None = None

    @property
    def files(self) -> list[Path]:
        return self._listed_files

    @property
    def is_stored(self) -> bool:
        return not any(followed.stored.outcome and followed.stored.outcome.error for followed in self._followed)

    @property
    def is_archived(self) -> bool:
        return self._job.origin is not None

    def abort_runs(self) -> None:
        """The logs are gone for good, so the experiments that are still open would stay so for ever."""
        for watched in self.runs:
            if watched.life.step is not None and not watched.life.end:
                message = say("{run}: its logs are gone, so it is stored as aborted.", run=watched.figures.name)
                self._pager.warn_once(message, (watched.id, "gone"))
                self._abort(watched)

    def relist(self, job: Job) -> bool:
        """Take a newer listing of the job. Returns whether it has other files."""
        if job == self._job:
            return False
        self._job = job
        self._listed_files = job.files
        return True

    def _poll(self, is_over: bool) -> None:
        now = self._pager.clock()
        is_first_poll = not self._files.stamps
        changed = self._files.look(self.files, now)
        if is_first_poll and self._recall():
            self.is_resting = True
            return
        if self.is_resting:
            if changed <= self._hardware_files:  # a sampler goes on, whatever became of the job
                return
            self.is_resting = False
            self._linger_s = _LINGER_S
        is_over = is_over or self.is_archived
        is_retry_due = self._retry_at is not None and now >= self._retry_at
        is_long_dead = now - self._written_at > DEAD_AFTER_S
        is_due = changed or is_retry_due or self._reading.is_waiting or (is_over and not self.is_archived)
        if is_due:
            self._read(is_over or is_long_dead, is_over)
        # A last line without an end is read only now, and only in logs that nothing writes to any more.
        if not (is_due and is_long_dead) and (still_files := self._files_of_endings(now)):
            self._read(still_files, is_over)
        self._show_to_pager(now, is_over)
        self._has_history = False
        self._warn_if_unwatched(now)
        if self._may_rest(now):
            self._let_go()

    @property
    def _logs(self) -> list[Path]:
        return [file for file in self.files if file not in self._hardware_files]

    @property
    def _written_at(self) -> float:
        return self._files.written_at(self._logs)

    def _recall(self) -> bool:
        """A job that rested under an earlier follower, and is still stored with these flags, is not even opened."""
        plan = self._importer.plan
        known = self._rested_before() and not plan.dry_run and plan.memory(self._job).recall()
        if not known:
            return False
        outcomes, _ = known
        for outcome in outcomes:
            self._upload(Path(outcome.run_dir or "", f"run-{outcome.id}.swanlab"))
        self._has_history = False
        return True

    def _read(self, final: bool | set[Path], is_over: bool) -> None:
        plan = self._importer.plan
        self._reader = self._reader or JobReader(self._job, plan.read)
        self._reader.job = self._job
        self._reading = reading = self._reader.read(final)
        self._files.note_read(self._pager.clock())
        self._hardware_files = reading.hardware_files
        self._note_problems()
        for run in reading.trained:
            run.name = plan.name or run.name
            run.sources = [self._job.alias] if self._job.alias else run.sources
        make_names_unique(reading.trained)
        self._others = OtherRuns(reading.trained)
        self._followed = []
        for run in reading.trained:
            self._followed.append(self._take_run(run, is_over))
        self._stepless = stepless_launches(self._job, reading, self._files, is_over)
        if plan.name:
            for launch in self._stepless:
                launch.scene.status = replace(launch.scene.status, name=plan.name)

    def _note_problems(self) -> None:
        """Files that cannot be read are tried again, less often the longer that lasts."""
        now = self._pager.clock()
        failures = (entry for entry in self._reading.passed_over if entry.failure)
        problems = [entry for entry in failures if not has_code(entry.reason, DIED_BEFORE_FIRST_STEP)]
        self._pager.warn_of_passed_over(problems)
        if problems:
            self._problem_since = self._problem_since or now
            wait_s = max(now - self._problem_since, self._pager.options.interval)
            self._retry_at = now + min(wait_s, _LONGEST_RETRY_S if self.have_runs_ended else _RETRY_S)
        else:
            self._problem_since = None
            self._retry_at = None

    def _warn_if_unwatched(self, now: float) -> None:
        """A new log from which no step can be read raises no stall, and its owner should know that."""
        if self._followed or self._stepless or self._written_at < self._arrival.since:
            self._unwatched_since = None
            return
        self._unwatched_since = self._unwatched_since or now
        if now - self._unwatched_since >= _LINGER_S / 2:
            self._pager.warn_of_passed_over([entry for entry in self._reading.passed_over if entry.serious])

    def _take_run(self, run: Run, is_over: bool) -> FollowedRun:
        """Find the run of the last reading that this one is a later state of."""
        files = self._logs if self.is_archived else [file for file in run.files if file not in self._hardware_files]
        scene = scene_of_run(run, self._files.size(files), self._files.written_at(files), is_over or run.is_superseded)
        names = [(launch_id, source) for launch_id in run.launch_ids for source in run.sources]
        candidates = filter(None, map(self._by_launch.get, names))
        followed = next((candidate for candidate in candidates if candidate not in self._followed), None)
        if followed is None:
            followed = FollowedRun(GrowingRun(self._importer), run, scene, files)
        followed.take_reading(run, scene, files)
        self._by_launch.update(dict.fromkeys(names, followed))
        if followed.watched:
            self._others.note(run, followed.watched.id)
        if followed.stored.outcome:
            scene.status = replace(scene.status, name=followed.stored.outcome.name)
        return followed

    def _files_of_endings(self, now: float) -> set[Path]:
        """Return the logs of the runs and launches that are about to be taken as ended."""
        scenes = [(followed.watched, followed.scene, followed.files) for followed in self._followed]
        scenes += [(self._pager.watchlist.find(launch.id), launch.scene, launch.files) for launch in self._stepless]
        files = set()
        for watched, scene, logs in scenes:
            life = watched.life if watched else new_life(scene.sight)
            is_open = not life.end and not scene.sight.is_over and (watched is None or watched.job == self.key)
            may_end = scene.sight.end or life.phase == "stalled"
            if is_open and may_end and advance(life, scene.sight, now, self._pager.limits)[0].end:
                files.update(logs)
        return files

    def _show_to_pager(self, now: float, is_over: bool) -> None:
        stepless_ids = {launch.id for launch in self._stepless}
        stalled = [run for run in self.runs if run.has_stalled_before_first_step and run.id not in stepless_ids]
        seen = []
        for followed in self._followed:
            if watched := self._watched_of(followed, now):
                self._inherit_stall(watched, followed, stalled)
                self._observe_and_store(watched, followed, now, is_over)
                seen.append(watched)
        for launch in self._stepless:
            watched = self._watched_of_stepless(launch)
            self._pager.observe(watched, launch.scene, self.place, now)
            seen.append(watched)
        if len(seen) != len(self.runs):
            self._end_overwritten_runs(seen, now)
            self.note_absence(Absence.GONE if self._problem_since is None else Absence.UNREACHABLE, seen)

    def _watched_of(self, followed: FollowedRun, now: float) -> WatchedRun | None:
        """None if the run is only a copy of one that another job shows."""
        watched = followed.watched
        if watched is None or watched.job != self.key:
            is_check_due = not followed.is_identified and now >= followed.identified_at + _RETRY_S
            if watched is None or is_check_due or self._may_take(watched, followed.scene.sight):
                run_id = self._experiment_id(followed.run)
                watched = followed.watched = self._watched_as(run_id, followed.scene, self.is_archived)
                self._others.note(followed.run, run_id)
                followed.identified_at = now
                followed.is_identified = True
        return watched if watched.job == self.key else None

    def _experiment_id(self, run: Run) -> str:
        if self._importer.plan.dry_run:  # nothing is stored, so nothing tells two runs with one first row apart
            return f"{run.id} {run.sources[0]}"
        return self._importer.experiment_id(run, self._others.than(run))

    def _watched_of_stepless(self, launch: SteplessLaunch) -> WatchedRun:
        """A launch that was moved is known by its log's name, size and date, which a move keeps."""
        watchlist = self._pager.watchlist
        log = max(launch.files, key=lambda file: file.name)
        stamp = self._files.stamps.get(log)
        note = f"launch {log.name} {stamp and (stamp.size, stamp.modified_ns)}"
        if watchlist.find(launch.id) is None and not self.is_archived:
            earlier_id, earlier_log = self._pager.note(note) or ("", "")
            if earlier_id and not Path(earlier_log).exists() and (earlier := watchlist.find(earlier_id)):
                watchlist.move(earlier, self.key, launch.id)
        watched = self._watched_as(launch.id, launch.scene, self.is_archived)
        is_quiet = self._pager.clock() - launch.scene.sight.written_at >= self._pager.limits.quiet_s
        if is_quiet and self._pager.note(note) != [launch.id, str(log)]:
            self._pager.keep_note(note, [launch.id, str(log)])
        return watched

    def _inherit_stall(self, watched: WatchedRun, followed: FollowedRun, stalled: list[WatchedRun]) -> None:
        """A launch that stalled before its first step has recovered when it logs one."""
        for launch in stalled:
            if any(source.launch == launch.id and source.parts[-1] in followed.files for source in self._job.sources):
                watched.inherit_stall(launch)

    def _end_overwritten_runs(self, seen: list[WatchedRun], now: float) -> None:
        """A run is over whose log a new run has taken, which no follower saw happen."""
        taken = {source for watched in seen for source in watched.sources}
        for watched in set(self.runs).difference(seen):
            if watched.life.step is not None and not watched.life.end and not taken.isdisjoint(watched.sources):
                self._pager.observe(watched, scene_of_loss(watched.life, watched.figures), self.place, now)
                self._abort(watched)

    def _observe_and_store(self, watched: WatchedRun, followed: FollowedRun, now: float, is_over: bool) -> None:
        """Storing comes first, since an alert has the experiment's name and link."""
        life, _ = advance(watched.life, followed.scene.sight, now, self._pager.limits)
        if followed.needs_storing(life, is_quiet=is_over or now - life.written_at >= self._pager.limits.quiet_s):
            followed.store(life.end is not None, self._others.than(followed.run))
            self._note_stored(watched, followed)
        if self._uploader and followed.stored.run_file:
            watched.link = self._uploader.link_of(followed.stored.run_file) or watched.link
        self._pager.observe(watched, followed.scene, self.place, now)

    def _note_stored(self, watched: WatchedRun, followed: FollowedRun) -> None:
        """Pass on what storing has given: warnings, the experiment's name and id, and something to upload."""
        outcome = followed.stored.outcome
        name = outcome.name if outcome else followed.run.name
        for notice in [*followed.run.notices, *followed.stored.take_notices()]:
            self._pager.warn_once(say("{run}: {notice}.", run=name, notice=notice), kind_of(notice))
        if outcome is None:
            return
        if outcome.error:
            self._pager.warn_once(say("{run}: {error}", run=name, error=outcome.error), kind_of(outcome.error))
            return
        if name != followed.scene.status.name:
            followed.scene.status = replace(followed.scene.status, name=name)
        if outcome.id != watched.id and not self._importer.plan.dry_run:
            self._others.note(followed.run, outcome.id)
            if other := self._pager.watchlist.find(outcome.id):  # it has turned out to be a run that is known
                followed.watched = other
            else:
                self._pager.watchlist.move(watched, self.key, outcome.id)
        if followed.stored.run_file:
            self._upload(followed.stored.run_file)

    def _abort(self, watched: WatchedRun) -> None:
        if not self._importer.plan.dry_run and (run_file := self._importer.abort(watched.id)):
            self._upload(run_file)

    def _upload(self, run_file: Path) -> None:
        if self._uploader:
            self._uploader.wake(run_file)

    def _may_rest(self, now: float) -> bool:
        """Tell whether all has ended and is stored. A job that was woken for nothing lingers, to be read less often."""
        if not self.have_runs_ended:
            self._linger_s = 0
            return False
        is_settled = all(
            followed.is_stored if followed.watched and followed.watched.job == self.key else followed.is_identified
            for followed in self._followed
        )
        has_problem = self._retry_at is not None or not self.is_stored
        linger_s = self._linger_s if self.runs else _LINGER_S
        return is_settled and not has_problem and (self.is_archived or now - self._written_at >= linger_s)

    def _let_go(self) -> None:
        """Free the memory of a job that has ended. If it goes on, it is read anew."""
        plan = self._importer.plan
        if not plan.dry_run:
            memory = plan.memory(self._job)
            outcomes = [followed.stored.outcome for followed in self._followed]
            if self._files.is_unchanged(self.files) and all(outcomes):
                memory.keep(list(filter(None, outcomes)), self._reading.passed_over)
        self._rest()
        self._reader = None
        self._reading = Reading()
        self._followed = []
        self._by_launch = {}
        self._stepless = []
        self._others = OtherRuns([])
