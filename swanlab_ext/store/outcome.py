"""What a backfill reports. `--json` prints these fields."""

from dataclasses import dataclass, field

from swanlab_ext.analysis.figures.summary_columns import summary_figures
from swanlab_ext.analysis.listing import Row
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
    run_dir: str | None = None
    error: str | None = None

    @classmethod
    def of(cls, run: Run, row: Row | None = None) -> "RunOutcome":
        """Give the run's `row` of `list` if it is worked out already."""
        steps = run.training_steps
        figures = vars(row) if row else summary_figures(run)
        return cls(
            name=run.name,
            id=run.id,
            format=run.format,
            state=run.state,
            steps=len(steps),
            first_step=int(steps[0]),
            last_step=int(steps[-1]),
            last_loss=figures["last_loss"],
            last_reward=figures["last_reward"],
            tokens_per_s_per_device=figures["tokens_per_s_per_device"],
            samples_per_s=figures["samples_per_s"],
            files=[str(file) for file in run.files],
            warnings=run.notices,
            points=run.point_count,
        )

    def figures(self) -> dict[str, float | None]:
        """Return the run's `summary_figures`."""
        names = ("tokens_per_s_per_device", "samples_per_s", "last_loss", "last_reward")
        return {name: getattr(self, name) for name in names}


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
