"""Find a run among those that are known. This is the one detector of copies, for reports and for imports alike."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice, product
from math import isclose, isnan
from pathlib import Path

import numpy as np

from swanlab_ext.language import Code
from swanlab_ext.model import metrics
from swanlab_ext.model.curves import AS_PRINTED, EXACT, are_close
from swanlab_ext.model.launch import NO_END, LaunchRecord
from swanlab_ext.model.run import Run
from swanlab_ext.reading.given import Given, overruled, read_options
from swanlab_ext.reading.job_reader import JobReader
from swanlab_ext.reading.joining.restarts import signs_between
from swanlab_ext.reading.sources.jobs import Job, find_jobs
from swanlab_ext.reading.sources.scratch import Scratch
from swanlab_ext.reading.sources.source import Source
from swanlab_ext.store.identity import TELLING_ROWS, Known, Match, Relation, distance_from_callbacks_run, relate
from swanlab_ext.store.runfile.manifest import Lineage, Manifest, stem_of

KEPT_APART = Code("It resembles the run '{name}', but too little shows that they are one, so both are kept")
FIRST_ROWS = 20  # of each launch of a callback's run, among which a log of it must begin
_COMMON_FROM = 9  # runs that share a point or a first row. It then points to none of them.
_LIKELIEST = 3
_LATEST_TRIED = 50  # of a job folder's runs, which a resume may go on from
_LONGEST_ID_TO_EXTEND = 40  # characters. With one more suffix it still fits a server's limit.


@dataclass(frozen=True)
class RunKeys:
    """What a run that came from logs is looked up by."""

    id: str
    sources: list[str]
    launch_ids: list[str]
    first_time: float | None  # of its first launch
    last_launch: LaunchRecord
    lineage: Lineage
    is_open: bool  # it is stored without an end
    given: Given | None  # None if its folder has an older format

    @classmethod
    def of(cls, run: Run | Manifest) -> "RunKeys":
        lineage, is_open = (Lineage.of(run), False) if isinstance(run, Run) else (run.lineage, run.is_open)
        last_launch = run.launches[-1]
        if is_open:  # it may have gone on
            last_launch = replace(last_launch, last_step=NO_END)
        return cls(
            run.id, run.sources, run.launch_ids, run.launches[0].first_time, last_launch, lineage, is_open, run.given
        )


@dataclass(frozen=True)
class Identified:
    """Which experiment a run is."""

    run: Run  # without the launches that are another run's
    id: str  # of the known run that it is, or else a new one
    match: Match | None = None  # with the known run that it is
    resembled: Known | None = None  # one that is too little like it to be taken for it


class KnownRuns:
    """Finds the few runs that a run may be, however many there are, and compares it with them."""

    def __init__(self, load: Callable[[str, Run], Known | None] = lambda id, run: None) -> None:
        """`load` reads a run that is not held, by its id, to compare it with another. None passes it over."""
        self.held: dict[str, Known] = {}  # the runs that are in memory
        self._load = load
        self._keys: dict[str, RunKeys] = {}
        # The inner dicts are sets of ids, the one that was added last at the end.
        self._by_key: dict[object, dict[str, None]] = defaultdict(dict)  # a source, a first row, a folder or a point
        self._distinct_given: dict[str, Given | None] = {}
        self._tracked: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)  # key and step -> id -> value

    def add(self, keys: RunKeys) -> None:
        """Add a run that was read from logs."""
        points = zip(keys.lineage.steps, keys.lineage.values, strict=True)
        for key in (*keys.sources, *keys.launch_ids, *keys.last_launch.folders, *points):
            ids = self._by_key[key]
            ids.pop(keys.id, None)
            ids[keys.id] = None
        self._keys[keys.id] = keys
        self._distinct_given[repr(keys.given)] = keys.given

    def add_tracked(self, run: Run) -> None:
        """Add a run that a callback stored. Its first rows are enough."""
        for key in (metrics.LOSS, metrics.REWARD):
            for start in [0, *run.get(metrics.RESTART).steps.tolist()]:
                rows = run.get(key).since(start).take(slice(FIRST_ROWS))
                for step, value in zip(rows.steps.tolist(), rows.values.tolist(), strict=True):
                    self._tracked[key, step][run.id] = value

    def hold(self, known: Known) -> None:
        """Add a run, and keep it in memory. It takes the place of any other with its id."""
        self.held[known.run.id] = known
        if known.is_tracked:
            self.add_tracked(known.run)
        elif known.run.launches:
            self.add(RunKeys.of(known.run))

    def given_by_log(self, log: str) -> Given:
        """Return what was said of the latest run that came from this log."""
        latest = next(reversed(self._by_key.get(log, {})), None)
        return (latest and self._keys[latest].given) or {}

    def given_by_run(self, run: Run, beside: list[Run], said_now: Given) -> Given:
        """Return what was said of the known run that this one is, as far as that adds to what is `said_now`."""
        earlier = self._distinct_given.values()
        if all(given is not None and overruled(given, said_now) == said_now for given in earlier):
            return {}  # which spares the search
        match = self.identify(run, beside).match
        return match.known.run.given if match else {}

    def in_older_format(self) -> list[str]:
        return [id for id, keys in self._keys.items() if keys.given is None and not keys.is_open]

    def known_first(self, jobs: list[Job]) -> list[Job]:
        """Put the jobs whose logs are known before the others, which may be their copies and as far along."""
        return sorted(jobs, key=lambda job: not any(job.shown(source.path) in self._by_key for source in job.sources))

    def identify(
        self, run: Run, beside: Iterable[Run], is_taken: Callable[[str], bool] = lambda id: False
    ) -> Identified:
        """Find the run's experiment. A new one gets an id that is neither held nor `is_taken`."""
        run = self._own_part(run)
        match = self.find(run, beside)
        if match and match.relation is not Relation.ALIKE:
            return Identified(run, match.known.run.id, match)
        return Identified(run, self.free_id(run, is_taken), resembled=match.known if match else None)

    def free_id(self, run: Run, is_taken: Callable[[str], bool] = lambda id: False) -> str:
        """Return the id for a new run. Another run may have its first row, and so its own id."""
        id = run.id
        while id in self.held or is_taken(id):
            id = Lineage.of(run).distinct_id(id if len(id) < _LONGEST_ID_TO_EXTEND else stem_of(id) + id[-4:])
        return id

    def _own_part(self, run: Run) -> Run:
        """Return the run without its first launches, if it is known that those are another run's.

        When a fresh start's log is lost, its resume looks like that of the job which had its folder before.
        """
        if len(run.launches) == 1:
            return run
        first = run.launches[0]
        alike = [self._keys[id] for first_row in first.ids for id in self._by_key.get(first_row, {})]
        # The jobs of a sweep share the row that they begin with, and no later one.
        owners = [one for one in alike if one.launch_ids[0] not in first.ids or one.first_time == first.first_time]
        folders = [folder for one in owners for folder in one.last_launch.folders]
        for place in reversed(range(1, len(run.launches)) if folders else range(0)):
            before, launch = run.launches[place - 1 : place + 1]
            if holders := self._holders_of(launch):
                # One that begins with this launch was only kept apart for lack of evidence.
                is_elsewhere = any(self._keys[id].launch_ids[0] not in launch.ids for id in holders)
                is_elsewhere &= holders.isdisjoint(self._holders_of(before))
            else:
                is_elsewhere = any(_came_between(self._keys[id], before, launch) for id in self._latest_in(folders))
            if is_elsewhere:
                run = run.since_launch(place)
                run.launches[0] = replace(launch, folders=list(dict.fromkeys([*launch.folders, *folders])))
                break
        return run

    def _latest_in(self, places: list[str]) -> list[str]:
        """Return the latest runs of these job folders or logs."""
        return [id for place in places for id in islice(reversed(self._by_key.get(place, {})), _LATEST_TRIED)]

    def _holders_of(self, launch: LaunchRecord) -> set[str]:
        """Return the known runs that have this launch's first row from one of its logs."""
        ids = {id for first_row in launch.ids for id in self._by_key.get(first_row, {})}
        return {id for id in ids if not set(self._keys[id].sources).isdisjoint(launch.sources)}

    def find(self, run: Run, beside: Iterable[Run] = (), not_these: Collection[str] = ()) -> Match | None:
        """Return the known run that this one is, else one that it is only `ALIKE`, else None.

        `beside` are the runs that were read with it. The reader has told them apart, so their launches are not its own.
        """
        candidates = self._candidates(run)
        beside = beside if candidates else ()  # a flat folder's runs are many, and few have a candidate
        own = {key for launch in run.launches for key in launch.keys}
        taken = {key for other in beside for launch in other.launches for key in launch.keys} - own
        best = None
        alike = None
        for id in candidates:
            is_told_apart = id in not_these or taken.issuperset(
                product(self._keys[id].launch_ids, self._keys[id].sources)
            )
            if is_told_apart or (known := self.held.get(id) or self._load(id, run)) is None:
                continue
            match = relate(known, run, taken)
            if match.relation is Relation.ALIKE:
                alike = alike or match
            elif match.relation is not Relation.OTHER and (best is None or match.strength > best.strength):
                best = match
                if not match.is_copy and all(None not in pair for pair in match.pairs):
                    break
        if best:
            return best
        tracked = filter(None, (self.held.get(id) or self._load(id, run) for id in self._tracked_candidates(run)))
        for known in sorted(tracked, key=lambda known: distance_from_callbacks_run(known.run, run)):
            match = relate(known, run)
            if match.relation is Relation.SAME:
                return match
            alike = alike or (match if match.relation is Relation.ALIKE else None)
        return alike

    def doubles_of(self, run: Run) -> list[str]:
        """Return the other known runs that this one turns out to hold, as when a release learns to join their logs."""
        curve = run.get(run.curve_key).values
        holders = {id for launch in run.launches for id in self._holders_of(launch)}
        doubles = []
        for id in dict.fromkeys(id for id in self._latest_in(run.sources) if id != run.id):
            keys = self._keys[id]
            values = keys.lineage.values
            is_rerun = values[:1] == curve[:1].tolist() and keys.sources[0] == run.sources[0]
            is_later_part = len(set(values)) >= TELLING_ROWS and values[0] != curve[0] and np.isin(values, curve).all()
            if not is_rerun and (id in holders or is_later_part):
                doubles.append(id)
        return doubles

    def _candidates(self, run: Run) -> list[str]:
        """Return those that share a log, a first row or the most points, and those that it may resume."""
        # Several runs may have had one log in turn. A part without a known first row goes on from the latest.
        sources = run.sources
        same_log = [id for source in sources for id in reversed(self._by_key.get(source, {}))]
        same_launch = [self._by_key.get(launch_id, {}) for launch_id in run.launch_ids]
        found = [id for ids in same_launch for id in ids if not set(self._keys[id].sources).isdisjoint(sources)]
        found += same_log[:_LATEST_TRIED]
        found += [id for ids in same_launch if len(ids) < _COMMON_FROM for id in ids]
        curve = run.get(run.curve_key)
        points = zip(curve.steps.tolist(), curve.values.tolist(), strict=True) if self._keys else ()
        same_point = filter(None, map(self._by_key.get, points))
        shared_points = Counter(chain.from_iterable(ids for ids in same_point if len(ids) < _COMMON_FROM))
        found += [id for id, _ in shared_points.most_common(_LIKELIEST) if _begin_alike(self._keys[id], run)]
        if run.launches[0].continues:
            latest = self._latest_in(run.launches[0].folders)
            signs = {id: signs_between([self._keys[id].last_launch], run.launches[0]) for id in latest}
            found += sorted(filter(signs.get, latest), key=lambda id: signs[id] or (), reverse=True)[:_LIKELIEST]
        return list(dict.fromkeys(found))

    def _tracked_candidates(self, run: Run) -> list[str]:
        """Return the callbacks' runs whose exact values are the first few that the log prints."""
        key = metrics.LOSS if metrics.LOSS in run.series else metrics.REWARD
        rows = run.get(key).take(slice(_LIKELIEST))
        ids = list(self._tracked.get((key, int(rows.steps[0])), {})) if len(rows) else []
        for step, printed in zip(rows.steps.tolist(), rows.values.tolist(), strict=True) if ids else ():
            by_id = self._tracked.get((key, step), {})
            fits = are_close(np.array([by_id.get(id, printed) for id in ids]), printed, AS_PRINTED)
            ids = [ids[place] for place in np.flatnonzero(fits)]
        return ids


def _came_between(known: RunKeys, before: LaunchRecord, resume: LaunchRecord) -> bool:
    """Tell whether a known run began after a launch, saved to its folder, and had the log that a resume wrote over."""
    last = known.last_launch
    signs = signs_between([replace(last, sources=[])], resume)
    is_later = known.first_time is not None and before.first_time is not None and known.first_time > before.first_time
    had_its_log = Path(last.sources[0]).name == Path(resume.sources[0]).name
    return signs is not None and signs.same_folder and is_later and had_its_log


def _begin_alike(keys: RunKeys, run: Run) -> bool:
    """Tell whether two runs agree where their overlap begins. Rounded losses of other runs meet by chance."""
    values = run.get(run.curve_key).at(np.array(keys.lineage.steps)).tolist()
    shared = ((known, new) for known, new in zip(keys.lineage.values, values, strict=True) if not isnan(new))
    may_part_early = len(run.launches) > 1 or keys.last_launch.continues
    return all(isclose(*pair, rel_tol=EXACT.relative) for pair in islice(shared, 1 if may_part_early else 2))


def ask_its_logs(stored: Run) -> Callable[[], bool]:
    """Return a `Known.is_in_its_logs` that reads the stored run's logs once, since another job may have their names."""

    @cache
    def is_in_its_logs() -> bool:
        logs = list(map(Path, stored.sources))
        if any(os.path.isfile(parent) for log in logs for parent in log.parents):
            return True  # in an archive, which nobody writes over
        parts = [part for log in logs for part in Source(log, (log,)).possible_files if os.path.isfile(part)]
        options = read_options(stored.given | {"console": False})
        with Scratch() as scratch:
            jobs, _ = find_jobs(parts, scratch)
            runs = [run for job in jobs for run in JobReader(job, options).read().trained]
        return any(relate(Known(stored), run).relation in (Relation.SAME, Relation.BEHIND) for run in runs)

    return is_in_its_logs
