"""The key figures at the top of a page. Of one run, a figure that is not known has no tile."""

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.assessment import RunReport
from swanlab_ext.analysis.figures.evaluation import NAMES
from swanlab_ext.analysis.figures.performance import MFU
from swanlab_ext.analysis.listing import Row, Totals
from swanlab_ext.language import COMMA, SEMICOLON, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import NUMBERED_ROWS
from swanlab_ext.model.notices import duration
from swanlab_ext.model.run import Run
from swanlab_ext.report.document import Tiles, number, on_the_logs_clock
from swanlab_ext.report.run_table import shown_hours


def of_one_run(report: RunReport, run: Run, row: Row) -> Tiles:
    tiles, speed = Tiles(), report.throughput
    if curve := report.convergence:
        is_rl = curve.metric == metrics.REWARD
        name, last = (say("Last reward"), row.last_reward) if is_rl else (say("Last loss"), row.last_loss)
        start = say("from {start}", start=number(curve.first_value)) if curve.first_step < curve.last_step else ""
        tiles.add(name, number(last), start)
    if key := row.best_eval_metric:
        where = joined(COMMA, [NAMES.get(key, key), say("step {step:,}", step=row.best_eval_step)])
        tiles.add(say("Best evaluation"), number(row.best_eval), where)
    total = run.fact("total_steps")
    planned = say("of {total:,}", total=total) if isinstance(total, int) and total else ""
    tiles.add(say("Rows") if run.fact(NUMBERED_ROWS) else say("Steps"), f"{report.last_step:,}", planned)
    if rate := speed.tokens_per_s_per_device:
        tiles.add(say("Throughput"), "\u2264" * speed.upper_bound + number(rate), labels.UNITS["tokens/s/device"])
    elif rate := speed.samples_per_s or speed.overall_samples_per_s:
        tiles.add(say("Throughput"), number(rate), "samples/s")
    if speed.step_time_s:
        tiles.add(say("Step time"), duration(speed.step_time_s))
    if mfu := next((figure.value for figure in report.figures if figure.name == MFU), None):
        peak = say("of {peak:g} TFLOP/s", peak=report.peak_tflops) if report.peak_tflops else say("as logged")
        tiles.add(MFU, f"{mfu:.1f}%", peak)
    if row.duration_s:
        tiles.add(say("Duration"), duration(row.duration_s), "" if run.clock == "logged" else say("estimated"))
    if row.device_hours is not None:
        lost = row.lost_device_hours and say("{hours} lost", hours=shown_hours(row.lost_device_hours))
        devices = say("{name}: {value}", name=say("Devices"), value=f"{row.devices:,}")
        tiles.add(say("Device-hours"), shown_hours(row.device_hours), joined(SEMICOLON, [lost or None, devices]))
    return tiles


def of_all_runs(totals: Totals, rows: list[Row]) -> Tiles:
    tiles = Tiles()
    days = sorted(on_the_logs_clock(row.started_at, row.time_zone).date() for row in rows if row.started_at)
    tiles.add(say("Runs"), f"{totals.runs:,}", " \u2013 ".join(dict.fromkeys(map(str, days[:1] + days[-1:]))))
    tiles.add(say("Crashed"), f"{sum(row.state == 'crashed' for row in rows):,}")
    for name, hours, left_out in (
        (say("Device-hours"), totals.device_hours, totals.runs_without_device_hours),
        (say("Lost device-hours"), totals.lost_device_hours, totals.runs_without_lost_device_hours),
    ):
        known = say("known for {count:,} of {all:,} runs", count=totals.runs - left_out, all=totals.runs)
        tiles.add(name, say("unknown") if hours is None else shown_hours(hours), known if left_out else "")
    return tiles
