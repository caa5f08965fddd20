"""The table that a backfill ends with."""

from rich.console import Console

from swanlab_ext.importing.outcome import BackfillResult, RunOutcome
from swanlab_ext.model.notices import by_kind
from swanlab_ext.report.document import Table, number
from swanlab_ext.report.terminal import print_table, text

_COLUMNS = ["Name", "Format", "Steps", "Last", "Throughput", "State", "Warnings", "Result"]
_FILES_LISTED = 10
_ALIKE_LISTED = 3


def print_outcomes(console: Console, result: BackfillResult, with_files: bool) -> None:
    if result.runs:
        print_table(console, Table(_COLUMNS, [_row(run) for run in result.runs]))
    if not with_files:
        return
    for run in result.runs:
        console.print(text(f"\n{run.name}", "bold"))
        for file in run.files[:_FILES_LISTED]:
            console.print(text(f"  {file}"), soft_wrap=True)
        if len(run.files) > _FILES_LISTED:
            console.print(text(f"  and {len(run.files) - _FILES_LISTED:,} more; --json lists all"))
    if result.passed_over:
        console.print(text("\nLeft out", "bold"))
    for alike in by_kind(result.passed_over, lambda entry: entry.reason):
        for entry in alike[:_ALIKE_LISTED]:
            console.print(text(f"  {entry.path}: {entry.reason}"), soft_wrap=True)
        if len(alike) > _ALIKE_LISTED:
            console.print(text(f"  and {len(alike) - _ALIKE_LISTED:,} more for the same reason; --json lists all"))


def last_value(loss: float | None, reward: float | None) -> str:
    if reward is not None:
        return f"reward {number(reward)}"
    return "-" if loss is None else f"loss {number(loss)}"


def throughput(tokens_per_s_per_device: float | None, samples_per_s: float | None) -> str:
    if tokens_per_s_per_device is not None:
        return f"{number(tokens_per_s_per_device)} tokens/s/p"
    return "-" if samples_per_s is None else f"{number(samples_per_s)} samples/s"


def _row(run: RunOutcome) -> list[str]:
    last = last_value(run.last_loss, run.last_reward)
    speed = throughput(run.tokens_per_s_per_device, run.samples_per_s)
    result = run.status
    if run.upload and run.upload != run.status:
        result += ", " + ("uploaded" if run.upload == "uploaded" else f"upload {run.upload}")
    steps = f"{run.first_step}-{run.last_step}"
    return [run.name, run.format, steps, last, speed, run.state, str(len(run.warnings) or "-"), result]
