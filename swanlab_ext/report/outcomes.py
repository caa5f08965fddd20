"""The table that a backfill ends with."""

from rich.console import Console

from swanlab_ext.importing.outcome import BackfillResult, RunOutcome
from swanlab_ext.report.document import Table, number
from swanlab_ext.report.terminal import print_table, text

_COLUMNS = ["Name", "Format", "Steps", "Last", "Throughput", "State", "Warnings", "Result"]


def print_outcomes(console: Console, result: BackfillResult, with_files: bool) -> None:
    if result.runs:
        print_table(console, Table(_COLUMNS, [_row(run) for run in result.runs]))
    if not with_files:
        return
    for run in result.runs:
        console.print(text(f"\n{run.name}", "bold"))
        for file in run.files:
            console.print(text(f"  {file}"), soft_wrap=True)
    if result.passed_over:
        console.print(text("\nPassed over", "bold"))
    for entry in result.passed_over:
        console.print(text(f"  {entry.path}: {entry.reason}"), soft_wrap=True)


def _row(run: RunOutcome) -> list[str]:
    last = throughput = "-"
    if run.last_reward is not None:
        last = f"reward {number(run.last_reward)}"
    elif run.last_loss is not None:
        last = f"loss {number(run.last_loss)}"
    if run.tokens_per_s_per_device is not None:
        throughput = f"{number(run.tokens_per_s_per_device)} tokens/s/p"
    elif run.samples_per_s is not None:
        throughput = f"{number(run.samples_per_s)} samples/s"
    result = run.status
    if run.upload and run.upload != run.status:
        result += ", " + ("uploaded" if run.upload == "uploaded" else f"upload {run.upload}")
    steps = f"{run.first_step}-{run.last_step}"
    return [run.name, run.format, steps, last, throughput, run.state, str(len(run.warnings) or "-"), result]
