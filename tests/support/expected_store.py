"""What a store must hold, from what the simulated jobs trained and what their logs showed when they were read.

It asks only what the logs can decide (docs/backfill.md, "When two logs are one run"). Where they lack the evidence,
a job may have several experiments. Even then no step may be lost, and no two jobs may be merged.
"""

from collections import Counter, defaultdict
from pathlib import Path

from support.commands import cli_json
from support.stored import Stored

_TELLING_ROWS = {"megatron": 3, "trainer": 4, "wandb": 4}  # three step times. A Trainer's first row has none.
_ROWS_THAT_TELL_THE_STEPS = 3  # where the bars are late


def curve_of(rows):
    """Return the rows of one job that no later launch among them went back before."""
    launches = {row.launch for row in rows}
    return {row for row in rows if not any(_abandons(launch, row) for launch in launches)}


def _abandons(launch, row):
    return launch.job is row.launch.job and launch.number > row.launch.number and launch.checkpoint < row.step


def described(rows):
    steps = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.launch.number, row.step)):
        steps[f"{row.launch.job.name}'s launch {row.launch.number}"].append(row.step)
    return ", ".join(f"{launch} {held}" for launch, held in steps.items())


class ExpectedStore:
    def __init__(self, cluster, is_followed):
        self._cluster = cluster
        self._is_followed = is_followed
        self.known = set()  # the rows that a complete reading saw, or that were found in the store
        self._shown = set()  # the launches of which any reading may have seen something
        self._states = defaultdict(list)  # the folders and curves that the store may hold of each job
        self._in_doubt = set()  # the jobs whose logs have lacked the evidence that they are one run
        self._first_seen_with_a_copy = set()
        self._ids = {}

    def notice_reading(self, is_complete):
        """The logs are read now. A reading that is not complete may see any part of them."""
        visible = defaultdict(lambda: defaultdict(set))
        whole = set()
        for file, pieces in self._cluster.files.items():
            self._shown.update(piece.launch for piece in pieces)
            whole |= self._readable(pieces)
            for piece in filter(lambda piece: piece.row, pieces):
                visible[piece.launch.job][file.parent].add(piece.row)
        for job, folders in visible.items():
            known = self.known.intersection(job.rows)
            rows = set().union(*folders.values())
            self._weigh_evidence(job, folders, whole)
            # A follower waits for the second row where another log has the same first.
            waits = self._is_followed and len(rows & whole) == 1 and self._shares_its_seed(job)
            is_stored = is_complete and not waits and rows & whole
            if is_stored:
                self.known |= rows & whole
                self._states[job] = []
            self._states[job].append((job.log.parent, curve_of(known | rows)))

    def _readable(self, pieces):
        """Return the rows of a file whose steps are certain."""
        rows = [piece.row for piece in pieces if piece.row and piece.is_whole]
        late = [row for row in rows if row.launch.job.shape == "wandb"]
        # A follower waits for the bar after a row.
        waiting = {row for row in late if self._is_followed and row is [r for r in late if r.launch is row.launch][-1]}
        certain = Counter(row.launch for row in late if row not in waiting)
        waiting.update(row for row in late if certain[row.launch] < _ROWS_THAT_TELL_THE_STEPS)
        return set(rows) - waiting

    def _weigh_evidence(self, job, folders, whole):
        home = job.log.parent
        now = curve_of(self.known.intersection(job.rows).union(*folders.values()))
        for folder, rows in folders.items():
            others = [curve for place, curve in self._states[job] if place != folder]
            others += [now] if folder != home else []
            if not all(self._is_telling(curve_of(rows) & whole & curve) for curve in others):
                self._in_doubt.add(job)
            if any(self._may_be_a_branch(folder, curve) for place, curve in self._states[job] if place != folder):
                self._in_doubt.add(job)
        # A copy that resumes is a run of its own, and only an earlier reading can tell which folder is the copy.
        was_here = self._states[job] and self._states[job][0][0] == home and self.known.intersection(job.rows)
        if folders.keys() - {home} and not was_here:
            self._first_seen_with_a_copy.add(job)
        if job in self._first_seen_with_a_copy:
            newest = {max(row.launch.number for row in rows) for rows in [now, *folders.values()]}
            if len(newest) > 1:
                self._in_doubt.add(job)

    def _may_be_a_branch(self, folder, curve):
        """Tell whether a moved folder may as well be a copy that was made before a stored launch, and has resumed."""
        files = self._cluster.files
        here = {piece.launch for file in files if file.parent == folder for piece in files[file]}
        return any(
            launch.job is lost.job and launch.number > lost.number and launch.checkpoint <= lost.checkpoint
            for lost in {row.launch for row in curve} - here
            for launch in here
        )

    def _is_telling(self, rows):
        launches = [row.launch for row in rows]
        return any(launches.count(launch) >= _TELLING_ROWS[launch.job.shape] for launch in launches)

    def _shares_its_seed(self, job):
        return any(other is not job and other.seed == job.seed for other in self._cluster.jobs)

    def check(self):
        """Return the stored runs, if they are as they must be."""
        runs = [Stored(file) for file in sorted(Path("swanlog").glob("run-*/run-*.swanlab"))]
        assert len({run.id for run in runs}) == len(runs), "an id is doubled: two run folders have it"
        experiments = defaultdict(dict)
        for run, candidates in sorted(((run, self._rows_by_job(run)) for run in runs), key=lambda pair: len(pair[1])):
            job = min(candidates, key=lambda job: (job in experiments, not candidates[job] <= self.known))
            rows = {row for row in candidates[job] if run.values["train/loss"].get(row.step) == row.loss}
            experiments[job][run.id] = rows = {row for row in rows if not self._step_may_be_off(row)}
            assert rows == curve_of(rows), f"abandoned steps are kept: {run.name} has {described(rows)}"
            if len(candidates) == 1:
                assert self._ids.setdefault(run.id, job) is job, f"an experiment is taken over: by {job.name}"
                self.known |= rows
        for job in self._cluster.jobs:
            stored = set().union(*experiments[job].values())
            known = self.known.intersection(job.rows)
            lost = {row for row in known - stored if not any(_abandons(launch, row) for launch in self._shown)}
            held = "; ".join(map(described, experiments[job].values())) or "nothing"
            assert not lost, f"steps are missing: {described(lost)}. The store has {held}"
            if job not in self._in_doubt:
                assert len(experiments[job]) <= 1, f"a run is doubled: {held}"
                assert stored <= curve_of(known | stored), f"abandoned steps are kept: {held}"
                ids = {id for id, owner in self._ids.items() if owner is job}
                assert len(ids) <= 1, f"a run has changed its id: {job.name} has had {sorted(ids)}"
        return runs

    def _step_may_be_off(self, row):
        return row.launch.job.shape == "wandb" and self.known.isdisjoint(row.launch.rows)

    def _may_be_left(self, row):
        """Tell whether an experiment may be left of a time when the log did not tell this row's step."""
        return row.launch.job.shape == "wandb" and row.launch.job in self._in_doubt and row in row.launch.rows[:2]

    def _rows_by_job(self, run):
        """Return the run's rows for each job that has trained them all. Only one shared row fits several jobs."""
        seconds = run.values.get("perf/step_time_s", {})
        fitting = []
        for step, loss in run.values.get("train/loss", {}).items():
            rows = [row for job in self._cluster.jobs for row in job.rows if row.loss == loss]
            rows = [row for row in rows if row.step == step or self._step_may_be_off(row) or self._may_be_left(row)]
            if step in seconds:
                rows = [
                    row for row in rows if row.launch.job.shape != "megatron" or row.ms == round(seconds[step] * 1000)
                ]
            assert rows, f"a point was never trained: {run.name} has loss {loss} at step {step}"
            fitting.append({row.launch.job: row for row in rows})
        assert fitting, f"an experiment has no loss: {run.name}"
        jobs = [job for job in self._cluster.jobs if all(job in rows for rows in fitting)]
        assert jobs, f"two jobs are merged: {run.name} has {described([*rows.values()][0] for rows in fitting)}"
        return {job: {rows[job] for rows in fitting} for job in jobs}

    def check_reports(self, runs):
        """`report` and `list` must show the stored runs, and no more of them when they are given the logs too."""
        if not runs:
            return
        reported = cli_json("report", "swanlog")["runs"]
        shown = sorted((run["name"], run["first_step"], run["last_step"]) for run in reported)
        stored = sorted((run.name, min(run.values["train/loss"]), max(run.values["train/loss"])) for run in runs)
        if self._in_doubt:
            assert set(shown) <= set(stored), f"report disagrees: it shows {shown}, and the store has {stored}"
            return
        assert shown == stored, f"report disagrees: it shows {shown}, and the store has {stored}"
        losses = sorted(run.values["train/loss"][max(run.values["train/loss"])] for run in runs)
        for paths in (["swanlog"], ["jobs", "swanlog"]):
            listed = cli_json("list", *paths, "--tz", "UTC")["runs"]
            shown = sorted(run["last_loss"] for run in listed if run["last_loss"])
            assert shown == losses, f"list {' '.join(paths)} disagrees: its last losses are {shown}, and not {losses}"
