"""One version of an experiment: what the Store adds to a run, and whether its folder must be written."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from swanlab_ext import limits
from swanlab_ext._version import __version__
from swanlab_ext.analysis.listing import RunSummary
from swanlab_ext.failures.explanation import failure_of_stored_run
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import FLAGS, PREFIX
from swanlab_ext.model.notices import with_hint
from swanlab_ext.model.run import Run
from swanlab_ext.reading.given import Given, label, overruled, read_options
from swanlab_ext.reading.sources.attachments import checkpoints_on_disk
from swanlab_ext.report.summary import VERDICT, summarise
from swanlab_ext.store.changes import carry_over
from swanlab_ext.store.index import summary_text
from swanlab_ext.store.logdir import LogDir
from swanlab_ext.store.merge import MARKS
from swanlab_ext.store.migrations import masked_again
from swanlab_ext.store.outcome import UP_TO_DATE, RunOutcome
from swanlab_ext.store.runfile.manifest import Lineage, Manifest, digest_of, point_digests


def read_by(given: Given) -> str:
    """Return what changes with all that can give the same logs other values: the release, and the reading flags.

    The sizes, such as `--devices`, stand after a space, because they change no loss and no time.
    """
    read = read_options(given)
    flags = {name: value for name, value in vars(read).items() if value and name not in ("console", *FLAGS)}
    return f"{hashlib.sha256(repr((__version__, flags, read.local_zone)).encode()).hexdigest()[:16]} {read.facts}"


@dataclass
class Version:
    """A run as it is to be stored."""

    run: Run
    outcome: RunOutcome
    summary: RunSummary
    lineage: Lineage
    read_by: str
    is_kept: bool = False  # it is the stored run, and not the one that was read
    is_amended: bool = False  # of a run that is kept: all but its points may have changed

    @classmethod
    def of_read(cls, run: Run) -> "Version":
        """The run is changed: it gets its summary and notices, and is thinned if asked."""
        lineage = Lineage.of(run)
        summary, entries = _summarised(run)
        outcome = RunOutcome.of(run, summary.row)

        most = run.given.get("max_points")
        longest = max(map(len, run.series.values()))
        if most and longest > most and run.state != "running":
            run.notices.append(say("Series were thinned to about {count:,} points", count=most))
            run.config[f"{PREFIX}thinned_to"] = most
            _thin(run, most)
        elif longest > limits.ADVISED_POINTS:
            fact = say(
                "A metric has {count:,} points; SwanLab advises under {most:,}",
                count=longest,
                most=limits.ADVISED_POINTS,
            )
            run.notices.append(with_hint(fact, say("To store fewer, give --max-points")))
        _add_to_config(run, entries)
        if run.fact("thinned_to"):
            summary, _ = _summarised(run)
        return cls(run, outcome, summary, lineage, read_by(run.given))

    @classmethod
    def of_stored(cls, stored: Run, earlier: Manifest, labels: Given, outcome: RunOutcome | None = None) -> "Version":
        """Keep the stored run. Give the `labels` and the `outcome` of a run that was read, and adds nothing else."""
        run = masked_again(stored).copy()
        label(run, overruled(stored.given, labels))
        run.name = labels.get("name", earlier.name)
        run.failure = failure_of_stored_run(run)
        # An open run has gone on since its records were made.
        run.launches = [replace(launch, series={}) for launch in stored.split_by_launch([stored.curve_key])]
        summary, entries = _summarised(run)
        if run.config.get(VERDICT) is None and run.state != "running":  # else it may rest on points since thinned away
            _add_to_config(run, entries)
        before = stored.config, stored.console, stored.error, earlier.given
        is_amended = (run.config, run.console, run.error, run.given) != before
        outcome = outcome or RunOutcome.of(run, summary.row)
        return cls(run, outcome, summary, earlier.lineage, earlier.read_by, is_kept=True, is_amended=is_amended)

    def write(
        self, log_dir: LogDir, folder: Path, earlier: Manifest | None, stored: Run | None, is_followed: bool
    ) -> Manifest | None:
        """Bring the folder up to date, and complete `outcome`. Return the new manifest if the run was written.

        `earlier` is the folder's manifest, and `stored` its run, if that was read.
        """
        run, outcome = self.run, self.outcome
        if earlier is None or run.name != earlier.name:
            run.name = log_dir.reserve_name(run, folder, is_new=earlier is None)
        history = point_digests(run)
        manifest = Manifest(
            id=run.id,
            name=run.name,
            digest=digest_of(run, history),
            history=history,
            lineage=self.lineage,
            launches=run.launches,
            notices=run.notices,
            started_at=run.started_at,
            clock=run.clock,
            server_id=run.id,
            dashboard=log_dir.dashboard or bool(earlier and earlier.dashboard),
            format=run.format,
            given=run.given,
            is_open=run.state == "running",
            is_followed=is_followed or bool(earlier and earlier.is_followed),
            read_by=self.read_by,
        )
        outcome.name = run.name
        outcome.run_dir = str(folder)
        outcome.points = run.point_count
        summary = None if manifest.is_open else summary_text(run, self.summary)
        if earlier and self._is_there(log_dir, folder, manifest, earlier):
            outcome.status = UP_TO_DATE
            # The same run may now come from logs that have moved, or by another release.
            renewed = replace(earlier, launches=manifest.launches, notices=manifest.notices, read_by=manifest.read_by)
            if not self.is_kept and renewed.as_json() != earlier.as_json():
                renewed.save(folder)
            log_dir.index.note(folder, renewed, summary)
            return None
        if earlier is None:
            outcome.status = "imported"
        else:
            is_extended = earlier.is_extended_by(run)
            outcome.status = "updated" if history == earlier.history else "extended" if is_extended else "replaced"
            if correction := carry_over(manifest, earlier, run, stored, is_followed):
                outcome.warnings = [*outcome.warnings, correction]
        log_dir.write(run, manifest, folder)
        log_dir.index.note(folder, manifest, summary)
        return manifest

    def _is_there(self, log_dir: LogDir, folder: Path, manifest: Manifest, earlier: Manifest) -> bool:
        if manifest.is_open and not self.is_kept:
            return False  # whoever follows it needs a file of its own making to append to
        is_as_it_was = self.is_kept and not self.is_amended
        is_as_it_was &= (manifest.name, manifest.is_open) == (earlier.name, earlier.is_open)
        return log_dir.holds(folder, earlier.digest if is_as_it_was else manifest.digest)


def _summarised(run: Run) -> tuple[RunSummary, dict[str, Any]]:
    """Return what `list` and `report` would make of the run's folder, where a run ends with its latest point."""
    return summarise(replace(run, finished_at=run.last_time), checkpoints_on_disk(run))


def _add_to_config(run: Run, summary: dict[str, Any]) -> None:
    facts = {key: value for key, value in run.config.items() if key.startswith(PREFIX)}
    run.config = {**summary, **facts, **run.config, **summary, f"{PREFIX}notices": list(map(str, run.notices))}


def _thin(run: Run, points: int) -> None:
    """Keep about so many points of each series."""
    marks = run.get(metrics.NONFINITE).steps
    # The first and last step of each non-finite stretch: a run that stays NaN must still be thinned.
    breaks = np.flatnonzero(np.diff(np.searchsorted(run.training_steps, marks)) > 1)
    edges = marks[np.concatenate([[0, -1], breaks, breaks + 1])] if len(marks) else marks
    run.series = {key: s if key in MARKS else s.thinned(points, edges) for key, s in run.series.items()}
