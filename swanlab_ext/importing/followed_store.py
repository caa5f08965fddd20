"""The importer, with the calls that a follower makes."""

from dataclasses import dataclass
from pathlib import Path

from swanlab_ext.importing.growing_run import GrowingRun
from swanlab_ext.importing.importer import Importer, OtherRuns
from swanlab_ext.importing.memory import Results
from swanlab_ext.importing.outcome import RunOutcome
from swanlab_ext.model.run import Run
from swanlab_ext.reading.sources.jobs import Job, PassedOver
from swanlab_ext.store.runfile.manifest import Manifest


@dataclass
class Stored:
    outcome: RunOutcome
    is_behind: bool
    run_file: Path | None
    notices: list[str]


class Store:
    def __init__(self, importer: Importer) -> None:
        self.plan = importer.plan
        self.log_dir = importer.log_dir
        self.abort = importer.abort
        self._importer = importer
        self._growing: dict[tuple[str, str], GrowingRun] = {}

    def id_of(self, run: Run, beside: list[Run]) -> str:
        return self._importer.experiment_id(run, self._others(run, beside))

    def may_be_tracked(self, run: Run, beside: list[Run]) -> bool:
        return self._importer.may_be_tracked(run, self._others(run, beside))

    def put(self, run: Run, beside: list[Run], is_followed: bool) -> Stored:
        growing = self._growing_of(run) or GrowingRun(self._importer)
        self._growing |= {(id, source): growing for id in run.launch_ids for source in run.sources}
        (growing.store if run.state == "running" else growing.finish)(run, self._others(run, beside))
        outcome = growing.outcome or RunOutcome.of(run)
        return Stored(outcome, growing.is_behind, growing.run_file, growing.take_notices())

    def running(self) -> list[Manifest]:
        manifests = map(Manifest.load, self.plan.log_dir.glob("run-*"))
        return [manifest for manifest in manifests if manifest and manifest.is_open and manifest.is_followed]

    def recall(self, job: Job) -> Results | None:
        return self.plan.memory(job).recall()

    def remember(self, job: Job, outcomes: list[RunOutcome], passed_over: list[PassedOver]) -> None:
        self.plan.memory(job).keep(outcomes, passed_over)

    def _growing_of(self, run: Run) -> GrowingRun | None:
        names = [(id, source) for id in run.launch_ids for source in run.sources]
        return next(filter(None, map(self._growing.get, names)), None)

    def _others(self, run: Run, beside: list[Run]) -> set[str]:
        runs = [run, *(other for other in beside if (other.id, other.sources) != (run.id, run.sources))]
        others = OtherRuns(runs)
        for each in runs:
            if (growing := self._growing_of(each)) and growing.outcome:
                others.note(each, growing.outcome.id)
        return others.than(run)
