"""Join a stored run's launches with those just read. A stored step goes only if a later launch went back before it."""

from dataclasses import replace
from typing import Any

import numpy as np

from swanlab_ext import limits
from swanlab_ext.language import plural, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import COUNTS, FLAGS, PREFIX, TEXTS, as_config
from swanlab_ext.model.launch import LaunchRecord, join_launches, kept_until
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Ints, Series, merged_steps
from swanlab_ext.reading.throughput import add_lost_facts
from swanlab_ext.store.identity import Match, Relation
from swanlab_ext.store.migrations import masked_again

_NO_ROWS = (*metrics.EVALUATION_PREFIXES, "events/")  # keys that are logged between rows too
MARKS = (metrics.NONFINITE, metrics.RESTART)


def adds_nothing(match: Match, run: Run) -> bool:
    """Tell whether the known run is to be kept as it is."""
    stored = match.known.run
    is_poorer_copy = match.is_copy and run.last_step <= stored.last_step and run.point_count <= stored.point_count
    return match.relation is Relation.BEHIND or is_poorer_copy


def merged(match: Match, run: Run, keeps_dates: bool = False) -> Run:
    """Return the run with all that only the known run still holds. Neither is changed.

    `keeps_dates` gives a log without a clock the stored times. One that has lost its beginning always gets them.
    """
    stored = match.known.run
    shares_launch = any(None not in pair for pair in match.pairs)
    if run.clock == "file" and shares_launch and (keeps_dates or stored.training_steps[0] < run.training_steps[0]):
        run = _dated_as_stored(run, stored)
    run = run.copy()
    add_lost_facts(run, lasting_facts(stored))
    other_sizes = [name for name in FLAGS if stored.fact(name) not in (None, run.fact(name))]
    is_poorer = run.point_count <= stored.point_count
    old = stored.split_by_launch()
    new = run.split_by_launch()
    launches = []
    for pair in match.pairs:
        if pair.old is not None and (pair.new is None or pair.relation is Relation.BEHIND):
            launches.append(old[pair.old])
        elif pair.old is None or pair.relation is Relation.RENUMBERED:
            launches.append(new[pair.new or 0])
        else:
            before, now = old[pair.old], new[pair.new or 0]
            shares_log = not set(before.sources).isdisjoint(now.sources)
            lacks_main_log = match.known.is_read_alike and shares_log and before.sources[0] not in now.sources
            if is_poorer and (match.is_copy or lacks_main_log):
                launches.append(_one_launch(before, now, keeps_keys=False))
            else:
                launches.append(_one_launch(now, before, keeps_keys=not match.is_copy and not other_sizes))

    result = _with_launches(run, launches)
    lost = {key: points for key, points in stored.series.items() if key not in run.series}
    result.series |= {key: points for key, points in lost.items() if key.startswith(metrics.SYSTEM_PREFIX)}
    result.images = {**stored.images, **run.images}
    kept_steps = np.setdiff1d(result.training_steps, run.training_steps, assume_unique=True)
    if len(kept_steps):
        _keep_the_rest(result, stored if match.known.is_read_alike else masked_again(stored), run, kept_steps)
        for name in other_sizes:  # the kept steps can't be read again
            result.notices.append(
                say(
                    "The throughput before step {step:,} was computed with {key} {before}, and not {now}",
                    step=int(kept_steps[-1]) + 1,
                    key=PREFIX + name,
                    before=stored.fact(name),
                    now=run.fact(name),
                )
            )
    return result


def lasting_facts(stored: Run) -> dict[str, Any]:
    """Return the facts that a stored run's header stated."""
    return {name: stored.fact(name) for name in (*COUNTS, *TEXTS, "variable_length") if stored.fact(name) is not None}


def _rows_of(launch: LaunchRecord) -> Ints:
    """Return the steps of its training rows, also where they lack a loss."""
    return merged_steps(points.steps for key, points in launch.series.items() if not key.startswith(_NO_ROWS))


def _is_misnamed(key: str, main: LaunchRecord, other: LaunchRecord) -> bool:
    """Tell whether an evaluation of `other` has a new key in `main`. Under its old key it would judge the run."""
    values = other.get(key).values
    new_keys = main.series.keys() - other.series.keys() if key.startswith(metrics.EVAL_LOSS) else ()
    return any(np.array_equal(main.get(new_key).values[: len(values)], values) for new_key in new_keys)


def _one_launch(main: LaunchRecord, other: LaunchRecord, keeps_keys: bool) -> LaunchRecord:
    """Join two records of one launch. `other` adds the rows that `main` lacks, and with `keeps_keys` the metrics."""
    rows, other_rows = _rows_of(main), _rows_of(other)
    lacking_rows = np.setdiff1d(other_rows, rows, assume_unique=True)
    series = dict(main.series)
    for key, points in other.series.items():
        if keeps_keys and key not in main.series and key not in MARKS and not _is_misnamed(key, main, other):
            series[key] = points
        elif len(lacking_rows):  # a first row may lack what is measured from the row before
            series[key] = Series.join([main.get(key), points.take(~np.isin(points.steps, rows[1:]))])
    # The rows that one record has left out as abandoned may be held by the other, and are then counted when they go.
    abandoned_rows = [
        main.abandoned_rows - int((other_rows > rows.max(initial=-1)).sum()),
        other.abandoned_rows - int((rows > other_rows.max(initial=-1)).sum()),
    ]
    first = min(main, other, key=lambda launch: (launch.first_step, not launch.has_header))
    last = max(main, other, key=lambda launch: launch.last_step)
    return replace(
        first,
        last_step=last.last_step,
        last_time=last.last_time,
        is_finished=last.is_finished,
        ids=list(dict.fromkeys([*main.ids, *other.ids])),
        sources=main.sources,
        folders=list(dict.fromkeys([*main.folders, *other.folders])),
        log_name=main.log_name,
        facts={**other.facts, **main.facts},
        abandoned_rows=max(0, *abandoned_rows),
        series=series,
    )


def _with_launches(run: Run, launches: list[LaunchRecord]) -> Run:
    """Return the run as these launches make it."""
    checkpoints = [launch.checkpoint for launch in launches[1:]]
    all_series = []
    records: list[LaunchRecord] = []
    for launch, end in zip(launches, kept_until(checkpoints), strict=True):
        series = dict(launch.series)
        first_row = launch.get(run.curve_key).since(launch.first_step).take(slice(1))
        if records and metrics.RESTART not in series:
            series[metrics.RESTART] = first_row.with_values(np.ones(len(first_row)))
        all_series.append(series)
        abandoned = launch.abandoned_rows + int((_rows_of(launch) > end).sum())
        records.append(replace(launch, abandoned_rows=abandoned, series={}))
    result = run.copy()
    result.launches = records
    hardware = {key: points for key, points in run.series.items() if key.startswith(metrics.SYSTEM_PREFIX)}
    result.series = join_launches(all_series, checkpoints) | hardware
    abandoned = sum(record.abandoned_rows for record in records)
    result.config |= as_config({"restarts": len(records) - 1, "abandoned_steps": abandoned})
    return result


def _keep_the_rest(result: Run, stored: Run, run: Run, kept_steps: Ints) -> None:
    """Give the result the settings, dates, console lines and ending that belong to the steps that its logs lost."""
    settings = {key: value for key, value in stored.config.items() if not key.startswith((PREFIX, "summary/"))}
    result.config = settings | result.config
    result.notices.append(
        plural(
            len(kept_steps),
            "The logs no longer hold 1 logged step, which was kept from an earlier import",
            "The logs no longer hold {count:,} logged steps, which were kept from an earlier import",
        )
    )
    if kept_steps[0] == result.training_steps[0]:
        result.format = stored.format
        result.started_at = stored.started_at
        result.config[f"{PREFIX}framework"] = stored.format
        if run.clock == "file" and stored.clock == "estimated":  # by a clock in the lost header
            result.clock = stored.clock
            result.config[f"{PREFIX}times"] = stored.fact("times")
    later_rows = result.get(run.curve_key).since(int(kept_steps[-1]) + 1)
    if not len(later_rows):
        result.state, result.error, result.failure = stored.state, stored.error, stored.failure
        result.finished_at = stored.finished_at
        result.console = stored.console
        result.config = {key: value for key, value in result.config.items() if not key.startswith(f"{PREFIX}failure")}
        result.config |= stored.failure.as_config() if stored.failure else {}
    elif later_lines := [line for line in run.console if line[1] >= later_rows.times[0]] or run.console:
        earlier = [line for line in stored.console if line[1] < later_lines[0][1]]
        shift = earlier[-1][0] + 1 - later_lines[0][0] if earlier else 0
        result.console = earlier + [(number + shift, time, text) for number, time, text in later_lines]
        del result.console[limits.CONSOLE_END_LINES : -limits.CONSOLE_END_LINES - 1]
    result.config |= result.dates()


def _dated_as_stored(run: Run, stored: Run) -> Run:
    """Give a log without a clock the times that its first import estimated, however its file's date has moved."""
    curve, stored_curve = run.get(run.curve_key), stored.get(run.curve_key)
    shifts = stored_curve.with_values(stored_curve.times).at(curve.steps) - curve.times
    return run.shifted(float(next(iter(shifts[~np.isnan(shifts)]), 0)))
