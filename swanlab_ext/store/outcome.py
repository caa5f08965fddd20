"""What a backfill reports. `--json` prints these fields."""

from dataclasses import dataclass, field
from typing import Any

from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.listing import Row, row_of_run
from swanlab_ext.model.run import Run
from swanlab_ext.reading.sources.jobs import PassedOver

UP_TO_DATE = "up to date"
TRACKED = "tracked"  # a callback has stored this training, so its logs are not stored again


@dataclass
class RunOutcome:
    """What one run is, and what became of it."""

    name: str
    id: str
    format: str
    state: str
    steps: int
    first_step: int
    last_step: int
    last_loss: float | None
    last_reward: float | None
    tokens_per_s_per_device: float | None
    samples_per_s: float | None
    files: list[str]
    warnings: list[str]
    points: int = 0
    status: str = "would import"  # or imported, extended, replaced, updated, up to date, tracked, failed
    upload: str | None = None  # uploaded, up to date, failed
    project_url: str | None = None  # if a server was asked
    run_dir: str | None = None
    error: str | None = None
    given: dict[str, Any] = field(default_factory=dict)  # the flags that held for it, wherever they came from

    @classmethod
    def of(cls, run: Run, row: Row | None = None) -> "RunOutcome":
        """Give the run's `row` of `list` if it is worked out already."""
        steps = run.training_steps
        row = row or row_of_run(Subject(run))
        return cls(
            name=run.name,
            id=run.id,
            format=run.format,
            state=run.state,
            steps=len(steps),
            first_step=int(steps[0]),
            last_step=int(steps[-1]),
            last_loss=row.last_loss,
            last_reward=row.last_reward,
            tokens_per_s_per_device=row.tokens_per_s_per_device,
            samples_per_s=row.samples_per_s,
            files=[str(file) for file in run.files],
            warnings=run.notices,
            points=run.point_count,
            given=run.given,
        )


Results = tuple[list[RunOutcome], list[PassedOver]]  # of one job


@dataclass
class BackfillResult:
    """Every run of a backfill, and the files that gave none."""

    mode: str
    log_dir: str
    runs: list[RunOutcome] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether a run was found, and nothing failed."""
        failed = any(run.error for run in self.runs) or any(entry.failure for entry in self.passed_over)
        return bool(self.runs) and not failed
