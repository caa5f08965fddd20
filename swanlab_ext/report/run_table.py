"""The table of all runs, for `list` and `report`, and what `list` says below it."""

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.findings.finding import step_range
from swanlab_ext.analysis.listing import Hours, Row, RunList, Totals
from swanlab_ext.failures.wording import CAUSES
from swanlab_ext.formats import framework_name
from swanlab_ext.language import COMMA, SPACE, joined, plural, say
from swanlab_ext.model import metrics
from swanlab_ext.model.notices import duration
from swanlab_ext.report.document import Block, Document, Paragraph, Table, number, on_the_logs_clock, shown_setting

TOKENS = say("Tokens/s per device")
SAMPLES = say("Samples/s")
_SCORES_SHOWN = 2
_SETTINGS_SHOWN = 3
_SETTING_CHARS = 24


def _date(row: Row) -> str | None:
    if not row.started_at:
        return None
    date = on_the_logs_clock(row.started_at, row.time_zone).date().isoformat()
    return f"~{date}" if row.date_is_estimated else date


def _steps(row: Row) -> str | None:
    return None if row.first_step is None or row.last_step is None else step_range(row.first_step, row.last_step)


def last_value(loss: float | None, reward: float | None) -> str | None:
    """Return a table's cell for a run's last reward, or else its last loss."""
    if reward is not None:
        return say("reward {value}", value=number(reward))
    return None if loss is None else number(loss)


def speed_cells(tokens: float | None, samples: float | None, is_upper_bound: bool = False) -> dict[str, str | None]:
    """Return a row's cells for its throughput: in tokens if that is known, and else in samples."""
    at_most = "\u2264" if is_upper_bound else ""
    return {
        TOKENS: at_most + number(tokens) if tokens else None,
        SAMPLES: number(samples) if samples and not tokens else None,
    }


def table_of(rows: list[dict[str, str | None]], spare_columns: list[str]) -> Table:
    """Make a table of each row's cells by their columns, without the columns that are empty for all rows."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)] if rows else []
    cells = [[row[name] or "-" for name in columns] for row in rows]
    return Table(columns, cells, is_of_figures=True, spare_columns=spare_columns)


def _best_eval(row: Row) -> str | None:
    if row.best_eval_metric == metrics.EVAL_REWARD:
        return say("reward {value}", value=number(row.best_eval))
    return row.best_eval_metric and f"{row.best_eval_metric.removeprefix('eval/')} {number(row.best_eval)}"


def _final_scores(row: Row) -> str:
    """Show the first few, with the losses last, since a score says more."""
    keys = sorted(row.final_scores.keys() - {row.best_eval_metric}, key=lambda key: (key.endswith("loss"), key))
    return ", ".join(f"{key} {number(row.final_scores[key])}" for key in keys[:_SCORES_SHOWN])


def _hours(row: Row) -> str | None:
    if row.device_hours is None:
        return None
    if not row.lost_device_hours:
        return shown_hours(row.device_hours)
    return say("{hours} ({lost} lost)", hours=shown_hours(row.device_hours), lost=shown_hours(row.lost_device_hours))


def _settings(row: Row) -> str:
    shown = []
    for key, value in list(row.settings.items())[:_SETTINGS_SHOWN]:
        name = key if len(key) <= _SETTING_CHARS else ".".join(key.split(".")[-2:])  # with only its nearest section
        shown.append(f"{name}={shown_setting(value, _SETTING_CHARS)}")
    return " ".join(shown)


def shown_hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"


def cells_of(row: Row) -> dict[str, str | None]:
    finding = labels.FINDINGS.get(row.worst_finding or "")
    return {
        say("Run"): row.name,
        say("Date"): _date(row),
        say("Framework"): framework_name(row.framework),
        say("Model"): row.model,
        say("Devices"): f"{row.devices:,}" if row.devices else None,
        say("Steps"): _steps(row),
        **speed_cells(row.tokens_per_s_per_device, row.samples_per_s, row.upper_bound),
        say("Loss or reward"): last_value(row.last_loss, row.last_reward),
        say("Best evaluation"): _best_eval(row),
        say("Final scores"): _final_scores(row),
        say("Duration"): duration(row.duration_s) if row.duration_s else None,
        say("Device-hours"): _hours(row),
        say("State"): labels.STATES[row.state],
        say("Failure or finding"): joined(COMMA, [CAUSES.get(row.failure or ""), finding]),
        say("What differs"): _settings(row),
    }


def run_table(rows: list[Row], sort: str = "") -> Table:
    """Make the table of runs. A narrow terminal keeps the column that it is sorted by."""
    dropped_first = {
        "model": say("Model"),
        "framework": say("Framework"),
        "devices": say("Devices"),
        "duration": say("Duration"),
        "day": say("Date"),
        "final": say("Final scores"),
        "hours": say("Device-hours"),
        "settings": say("What differs"),
        "eval": say("Best evaluation"),
        "samples": SAMPLES,
        "throughput": TOKENS,
        "steps": say("Steps"),
    }
    if sort == "eval":  # a sweep, whose runs are told apart by their settings
        dropped_first["settings"] = dropped_first.pop("settings")
    return table_of(list(map(cells_of, rows)), [name for order, name in dropped_first.items() if order != sort])


def listing_document(listing: RunList, sort: str) -> Document:
    """Show the rows, and below them what they cost."""
    rows, totals = listing.runs, listing.totals
    if not rows:
        return Document("", [Paragraph(say("Every run ended before that time."))])
    blocks: list[Block] = [run_table(rows, sort), Paragraph("")]
    if sum(row.eval_rank == 1 for row in rows) > 1:
        blocks.append(Paragraph(say("The runs are not all evaluated alike. Each kind is ranked apart."), "note"))
    if any(len(row.settings) > _SETTINGS_SHOWN for row in rows):
        blocks.append(Paragraph(say("More settings differ: --json and -o list them all."), "note"))
    blocks.append(Paragraph(cost_in_words(totals)))
    if totals.by_failure:
        blocks += [Paragraph(""), failure_table(totals)]
    return Document("", blocks)


def failure_table(totals: Totals) -> Table:
    columns: list[str] = [say("Cause of failure"), say("Runs"), say("Device-hours"), say("Lost")]
    rows = [[CAUSES.get(kind, kind), *_cost_cells(hours)] for kind, hours in totals.by_failure.items()]
    return Table(columns, rows, is_of_figures=True)


def cost_in_words(totals: Hours) -> str:
    if totals.device_hours is None:
        return say("The device-hours are not known: no log gives both its duration and its devices.")
    parts = [say("In all: {hours} device-hours.", hours=shown_hours(totals.device_hours))]
    if left_out := totals.runs_without_device_hours:
        parts.append(
            plural(
                left_out,
                "That leaves out 1 run whose duration or devices are not known.",
                "That leaves out {count:,} runs whose duration or devices are not known.",
            )
        )
    unknown = totals.runs_without_lost_device_hours - left_out
    if totals.lost_device_hours or (totals.lost_device_hours == 0 and not unknown):
        parts.append(say("Lost: {hours}.", hours=shown_hours(totals.lost_device_hours)))
    if unknown:
        parts.append(
            plural(unknown, "The hours lost by 1 run are not known.", "The hours lost by {count:,} runs are not known.")
        )
    return joined(SPACE, parts)


def _cost_cells(hours: Hours) -> list[str]:
    def sum_of(value: float | None, left_out: int) -> str:
        if value is None:
            return say("unknown")
        known = shown_hours(value)
        return say("{hours} ({count:,} unknown)", hours=known, count=left_out) if left_out else known

    return [
        f"{hours.runs:,}",
        sum_of(hours.device_hours, hours.runs_without_device_hours),
        sum_of(hours.lost_device_hours, hours.runs_without_lost_device_hours),
    ]
