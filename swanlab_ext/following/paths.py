"""The follower of `follow`: it finds the jobs and the callbacks' runs below some paths, and stores the jobs' runs."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from swanlab_ext.errors import UsageError, text_of
from swanlab_ext.following.alert import Alert
from swanlab_ext.following.callback_job import CallbackJob, launches_by_run
from swanlab_ext.following.follower import Follower
from swanlab_ext.following.job import Discovery, FollowedJob, Listed
from swanlab_ext.following.log_job import LogJob
from swanlab_ext.following.options import FollowOptions
from swanlab_ext.following.watch import Place, Watchlist
from swanlab_ext.language import plural, say
from swanlab_ext.plain import encodable
from swanlab_ext.reading.sources.jobs import Job, JobFinder, PassedOver, absolute_path
from swanlab_ext.reading.sources.scratch import Scratch
from swanlab_ext.reading.sources.source_text import stamps_of
from swanlab_ext.store import followed
from swanlab_ext.store.plan import ImportPlan
from swanlab_ext.store.runfile.manifest import MANIFEST_FILE
from swanlab_ext.store.server.background import BackgroundUploader
from swanlab_ext.store.store import Store


class PathFollower(Follower):
    """Raises `UsageError` for a path that can never be followed."""

    def __init__(
        self,
        paths: list[Path],
        plan: ImportPlan,
        options: FollowOptions,
        on_alert: Callable[[Alert], None],
        warn: Callable[[str], None],
    ) -> None:
        self.scratch = Scratch()
        self._finder = JobFinder(paths, self.scratch)
        self._plan = plan
        self._warn = warn
        self._store = Store(plan)
        self._uploader = None
        if options.online and not plan.dry_run:
            self._uploader = BackgroundUploader(options.timeout, warn)
        state_folder = None if plan.dry_run else plan.log_dir / followed.FOLDER
        super().__init__(Watchlist(state_folder, options, on_alert, warn, plan.options.read.zone()))
        if not plan.dry_run:
            self._store.prepare()
            self.watchlist.left_running = {manifest.id for manifest in self._store.running() if manifest.is_followed}

        self._team_file_fault = ""  # that was warned of last
        self._found_jobs: list[Job] = []
        self._found: dict[str, Listed] = {}
        self._passed_over: list[PassedOver] = []
        self._unlisted_since: float | None = None  # since when a path cannot be listed
        self._is_imported: dict[Path, bool] = {}  # of each run file: whether backfill or a follower wrote it
        self._devices: dict[Path, int | None] = {}  # that each root was on when it last held a job
        self._root_of: dict[str, Path] = {}  # of each job
        # What was written after a path was first followed raises alerts, also if no follower ran at the time.
        self._roots = {absolute_path(path): Discovery() for path in paths}
        for root in [] if options.pipe_name else self._roots:
            since = self.watchlist.state.note(f"since {root}", float)
            self._roots[root] = Discovery(since or options.clock(), True, is_first_follower=since is None)
            self.watchlist.state.set_note(f"since {root}", self._roots[root].since)
        self.watchlist.state.commit()

    def poll(self, is_over: bool = False) -> None:
        super().poll(is_over)
        self._roots = {root: Discovery(discovery.since) for root, discovery in self._roots.items()}
        if not self._plan.dry_run:
            with suppress(OSError):  # the state says what is wrong with the folder
                (self._plan.log_dir / followed.FOLDER / "heartbeat").touch()

    def finish(self, seconds: float | None, is_done: bool = True) -> bool:
        """All is well if every run is stored and has arrived. With `--until-done`, each must also have finished."""
        self.scratch.close()
        unsent = self._uploader.finish(seconds) if self._uploader else []
        if unsent:
            self._warn(
                plural(
                    len(unsent),
                    "1 run did not fully reach the server. Send the rest later with: swanlab-ext upload {folder}",
                    "{count:,} runs did not fully reach the server."
                    " Send the rest later with: swanlab-ext upload {folder}",
                    folder=str(self._plan.log_dir),
                )
            )
        super().finish(seconds, is_done)
        jobs = self._jobs.values()
        all_stored = not unsent and all(job.is_stored for job in jobs if isinstance(job, LogJob))
        all_read = not self._passed_over and not any(job.unreadable_since for job in jobs)
        all_finished = {status.state for status in self.statuses} == {"finished"}
        return all_stored and (not self._options.until_done or (all_read and all_finished))

    def _list_jobs(self) -> dict[str, Listed]:
        jobs, passed_over = self._finder.find()
        self._passed_over = [entry for entry in passed_over if entry.failure]
        self._unlisted_since = (self._unlisted_since or self._options.clock()) if self._passed_over else None
        self.watchlist.warn_of_passed_over(self._passed_over)
        if (
            self._has_new_team_file()
            or jobs is not self._found_jobs
            or self._finder.run_files != list(self._is_imported)
        ):
            self._found_jobs = jobs
            known = self._is_imported
            self._is_imported = {file: known.get(file) or _is_imported(file) for file in self._finder.run_files}
            alias = self._options.pipe_name
            live = [file for file, is_imported in self._is_imported.items() if not is_imported]
            self._found = {
                **launches_by_run(file for file in live if not self._plan.options.excluded_by_flag(file.parent)),
                **{_key_of(job): replace(job, alias=alias) if alias else job for job in self._included(jobs)},
            }
        return self._found

    def _has_new_team_file(self) -> bool:
        """Read the team files again. If they have changed, so may the flags of any job."""
        options = self._plan.options
        try:
            has_changed = options.reread()
        except UsageError as error:
            if text_of(error) != self._team_file_fault:
                self._team_file_fault = text_of(error)
                self._warn(say("{problem} Until that is mended, the last good version holds.", problem=text_of(error)))
            return False
        self._team_file_fault = ""
        if has_changed:
            for file in options.files:
                self._warn(say("Using {file}", file=str(file)))
            for job in self._jobs.values():
                job.read_again()
        return has_changed

    def _included(self, jobs: list[Job]) -> list[Job]:
        """Leave out and name the excluded jobs. One that is running is followed to its end: it must not fall silent."""
        running = {key for key, job in self._jobs.items() if not job.have_runs_ended}
        included, excluded = self._plan.options.included(jobs)
        for warning in self._plan.options.warnings:
            self.watchlist.warn_once(warning, warning)
        for entry in excluded:
            message = say("{path} is left out from now on: {reason}.", path=str(entry.path), reason=entry.reason)
            self.watchlist.warn_once(message, entry.path)
        return [*included, *(job for job in jobs if _key_of(job) in running and excluded)]

    def _new_job(self, key: str, listed: Listed) -> FollowedJob:
        file = Path(listed.shown(listed.files[0])) if isinstance(listed, Job) else listed[0]
        root = next((root for root in self._roots if file.is_relative_to(root)), next(iter(self._roots)))
        self._root_of[key] = root
        self._devices[root] = _device_of(root)
        discovery = self._roots[root]
        if key in self._foreign:  # we have not seen its files come
            discovery = Discovery(discovery.since, was_there_at_start=True)
        folder = listed.path if isinstance(listed, Job) else file.parent
        is_below = folder != root and folder.is_relative_to(root)
        place = Place(encodable(str(folder)), folder.relative_to(root).as_posix() if is_below else folder.name)
        if self._options.pipe_name:
            place = Place("-", self._options.pipe_name.removeprefix("-/"))
        if isinstance(listed, Job):
            return LogJob(key, place, discovery, self.watchlist, self._store, self._uploader)
        return CallbackJob(key, place, discovery, self.watchlist)

    def _in_order(self, new_jobs: list[FollowedJob]) -> list[FollowedJob]:
        """The later a job was written, the more likely it is running. But a stored one must come before its copy."""
        by_date = sorted(new_jobs, key=_last_written, reverse=True)
        logs = self._store.known_first([job.listed for job in by_date if isinstance(job, LogJob)])
        places = {_key_of(job): place for place, job in enumerate(logs)}
        return sorted(by_date, key=lambda job: places.get(job.key, -1))

    def _is_out_of_reach(self, job: FollowedJob) -> bool:
        """A mount that is lost leaves its empty folder behind, on another device."""
        root = self._root_of[job.key]
        is_unlisted = any(job.files[0].is_relative_to(entry.path) for entry in self._passed_over)
        return is_unlisted or _device_of(root) != self._devices[root]

    def _is_done(self, is_over: bool) -> bool:
        """A job that cannot be read counts as ended, once that has lasted. A path that does not exist is awaited."""
        if self._options.pipe_name or not self._options.until_done:
            return is_over
        states = {status.state for status in self.statuses}
        if self._backlog or states & {"starting", "running", "stalled"}:
            return False
        since = [job.unreadable_since for job in self._jobs.values()]
        if any(entry.path not in self._roots or entry.path.exists() for entry in self._passed_over):
            since.append(self._unlisted_since)
        has_lasted = [self._options.clock() - moment >= self._options.quiet_s for moment in since if moment]
        return bool(states or has_lasted) and all(has_lasted)


def _key_of(job: Job) -> str:
    """Two followers that were each given some files of one folder do not have the same job."""
    return "\n".join([job.key, *(job.shown(source.path) for source in job.sources if source.named)])


def _last_written(job: FollowedJob) -> int:
    """An archive is not running, however new it is."""
    with suppress(OSError):  # reading it will say what is wrong
        return max((stamp.modified_ns for stamp in stamps_of([] if job.is_archived else job.files).values()), default=0)
    return 0


def _is_imported(run_file: Path) -> bool:
    """An imported run's folder is gone for a moment when it is written anew."""
    return os.path.exists(run_file.with_name(MANIFEST_FILE)) or not os.path.exists(run_file)


def _device_of(path: Path) -> int | None:
    try:
        return path.stat().st_dev if os.access(path, os.R_OK) else None
    except OSError:
        return None
