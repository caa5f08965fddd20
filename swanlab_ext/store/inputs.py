"""Remember what a job's files gave, so that importing them again unchanged does not even open them."""

import hashlib
import json
from pathlib import Path
from typing import Any

from swanlab_ext.language import as_json, from_json, has_code
from swanlab_ext.model.notices import MAY_BE_CAUGHT
from swanlab_ext.reading.sources.jobs import Job, PassedOver
from swanlab_ext.store.logdir import LogDir
from swanlab_ext.store.outcome import TRACKED, UP_TO_DATE, Results, RunOutcome
from swanlab_ext.store.plan import ImportPlan
from swanlab_ext.store.runfile.manifest import Manifest
from swanlab_ext.store.version import read_by


class Inputs:
    """One job's files as they are now. Make it before they are read, so that a log that grows counts as changed."""

    def __init__(self, log_dir: LogDir, plan: ImportPlan, job: Job) -> None:
        self._log_dir = log_dir
        self._is_dry_run = plan.dry_run
        self._job = _digest(list(map(job.shown, job.files)))
        options = plan.options
        given = [options.given_to(job, job.shown(source.path)) for source in job.sources]
        flags = repr((read_by(options.flags), given, options.facts_by_run, options.excluded))
        stamps = [job.origin.stamp] if job.origin and job.origin.stamp else map(_stamp_of, job.files)
        self._stamp = _digest([flags, [source.named for source in job.sources], *stamps])

    def recall(self) -> Results | None:
        """Return what the job gave, if neither its files nor its run folders have changed since."""
        return None if self._is_dry_run else self._log_dir.index.results_of(self._job, self._stamp, self._if_stored)

    def _if_stored(self, kept: dict[str, Any]) -> Results | None:
        runs = []
        for fields, digest in kept["runs"]:
            folder = self._log_dir.path / fields["run_dir"]
            if not self._log_dir.holds(folder, digest):
                return None
            warnings = list(map(from_json, fields["warnings"]))
            runs.append(RunOutcome(**{**fields, "status": UP_TO_DATE, "run_dir": str(folder), "warnings": warnings}))
        return runs, [PassedOver(Path(path), from_json(reason), serious) for path, reason, serious in kept["passed"]]

    def keep(self, runs: list[RunOutcome], passed_over: list[PassedOver]) -> None:
        """Remember what the job gave, unless a second try may give something else."""
        if self._is_dry_run or any(entry.failure for entry in passed_over):
            return
        if any(run.error or run.state == "running" or run.status == TRACKED for run in runs):
            return
        if any(has_code(warning, MAY_BE_CAUGHT) for run in runs for warning in run.warnings):
            return
        kept = []
        for run in runs:
            folder = Path(run.run_dir or "")
            fields = {**vars(run), "run_dir": folder.name, "warnings": list(map(as_json, run.warnings))}
            kept.append((fields, manifest.digest if (manifest := Manifest.load(folder)) else ""))
        passed = [(str(entry.path), as_json(entry.reason), entry.serious) for entry in passed_over]
        self._log_dir.index.keep_results(self._job, self._stamp, {"runs": kept, "passed": passed})


def _stamp_of(file: Path) -> list[int]:
    try:
        status = file.stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]
