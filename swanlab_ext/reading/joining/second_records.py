"""Join a second record of a run to the first: a Trainer's state file or console, or an event file.

There is one way for all of them. A record belongs to the launches whose values it repeats, and fills what they lack.
"""

from typing import NamedTuple

import numpy as np

from swanlab_ext import limits
from swanlab_ext.formats.base import Role
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.model import curves, metrics
from swanlab_ext.model.launch import join_launches
from swanlab_ext.model.series import Series
from swanlab_ext.reading.joining.launch import Launch, lead_key

# How closely a record must repeat a run's values, and at what share of the steps that both have.
_REQUIRED = {
    # Older Trainers round to four decimals. Where two jobs wrote one log, only some rows are those of the snapshot's.
    Role.SNAPSHOT: (curves.FOUR_DECIMALS, 0.3),
    Role.CONSOLE: (curves.AS_PRINTED, 1.0),
    Role.COPY: (curves.THREE_DECIMALS, 0.9),
}
# A text log may hold the mean loss since its last line, so an event file is known by these too.
_TELLING_ENDINGS = ("/grad_norm", "/score/mean")


class _Agreement(NamedTuple):
    """How well a record repeats some launches' values."""

    rows: int  # that both have
    error: float


def join_second_record(candidates: list[list[Launch]], record: list[Launch]) -> bool:
    """Let the record fill the candidate that it repeats best, and say whether there is one."""
    role = record[0].main.format.role
    record_rows = _row_count(record)
    best = None
    for launches in candidates:  # of equal fits, the latest wins
        values = _rows_in_order(record[0].logged, launches[0].logged) if role is Role.CONSOLE else series_of(record)
        agreement = _agreement(series_of(launches), values, role)
        if agreement is None:
            continue
        rows_apart = abs(_row_count(launches) - record_rows)
        if role is Role.SNAPSHOT:  # it lies in the job's own folder, and ends at any checkpoint
            rows_apart = 0
        if agreement.rows == 1 and rows_apart:  # an equal first row is no evidence
            record[0].begins_like = launches[0].main.source
            continue
        misfit = (agreement.error, rows_apart)
        if best is None or misfit <= best[0]:
            best = (misfit, launches, values)
    if best is None:
        return False
    _, launches, values = best
    fill(launches, values, _real_times(record))
    last = launches[-1]  # it takes settings, errors and its end from the record too
    sources = [seen for launch in record for seen in launch.everyone]
    if role is Role.COPY:
        last.headers = sources + last.headers  # the least trusted
        last.ends_elsewhere = record[-1].finished and record[-1].logged.steps[-1] >= last.logged.steps[-1]
    else:
        last.headers += sources
    return True


def fill(launches: list[Launch], values: dict[str, Series], real_times: Series | None = None) -> None:
    """Give each of a run's launches its own stretch of a second record's values and times."""
    first_steps = [0, *(later.checkpoint + 1 for later in launches[1:])]
    last_steps = [*(later.checkpoint for later in launches[1:]), limits.STEP]
    for launch, first, last in zip(launches, first_steps, last_steps, strict=True):
        stretch = {}
        for key, points in values.items():
            points = points.since(first).until(last)
            # Its clock may be in another zone than the launch's.
            stretch[key] = Series(points.steps, points.values, np.broadcast_to(np.nan, len(points)))
        launch.values_elsewhere.append(stretch)
        if real_times:
            launch.times_elsewhere.append(real_times.since(first).until(last))


def series_of(launches: list[Launch]) -> dict[str, Series]:
    return join_launches([launch.series() for launch in launches], [later.checkpoint for later in launches[1:]])


def _row_count(launches: list[Launch]) -> int:
    is_console = launches[0].main.format.role is Role.CONSOLE
    return sum(len(launch.logged.loose_rows if is_console else launch.logged.steps) for launch in launches)


def _rows_in_order(console: LoggedLaunch, launch: LoggedLaunch) -> dict[str, Series]:
    """A console's metric lines name no step, so give them those of the launch's rows, in order."""
    steps = np.array(launch.steps)
    steps = steps[steps > (console.resumed_from or 0)]
    values = {}
    for key, by_place in console.loose_series.items():
        by_place = by_place.until(len(steps) - 1)
        values[key] = Series(steps[by_place.steps], by_place.values, by_place.times)
    return values


def _agreement(ours: dict[str, Series], theirs: dict[str, Series], role: Role) -> _Agreement | None:
    """Return the agreement of the series that agrees best, or None if none does."""
    tolerance, share = _REQUIRED[role]
    is_exact = role is Role.COPY  # the others round, so their errors tell nothing
    if is_exact:
        keys = [key for key in theirs if key == metrics.LOSS or key.endswith(_TELLING_ENDINGS)]
    else:
        keys = [lead_key(theirs)] if theirs else []
    found = []
    for key in (key for key in keys if key in ours):
        shared = curves.overlap_of(ours[key], theirs[key], tolerance)
        if is_exact:  # a text log may print a NaN as 0
            shared = shared.take(np.isfinite(shared.one + shared.other) & (shared.one != 0))
        if len(shared.steps) and shared.agrees.mean() >= share:
            error = float(np.abs(shared.one - shared.other).mean()) if is_exact else 0.0
            found.append(_Agreement(len(shared.steps), error))
    return min(found, key=lambda agreement: (agreement.rows == 1, agreement.error), default=None)


def _real_times(record: list[Launch]) -> Series | None:
    """Return the record's steps with their times, if its clock is UTC."""
    if not record[0].logged.utc:
        return None
    rows = [{"": Series.of(*map(np.array, (one.logged.steps, one.logged.times, one.logged.times)))} for one in record]
    return join_launches(rows, [later.checkpoint for later in record[1:]]).get("")
