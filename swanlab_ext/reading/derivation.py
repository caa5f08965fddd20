"""Complete each launch: gather its facts from all that the job tells, derive the common metrics, and time its rows.

A row's time comes from its line's clock, from a second record, or from the steps' durations.
"""

from datetime import tzinfo
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import FLAGS, contradict, facts_in
from swanlab_ext.model.notices import with_hint
from swanlab_ext.model.run import Clock
from swanlab_ext.model.series import Floats, Ints, Series
from swanlab_ext.reading.clock import to_utc, with_gaps_filled
from swanlab_ext.reading.joining.launch import Launch
from swanlab_ext.reading.sources import layouts

_LONGEST_S = 10 * 365 * 86400


def derive_launches(
    launches: list[Launch], label: str, settings: dict[str, Any], flags: dict[str, int]
) -> list[Derivation[Any]]:
    """Derive each of a run's launches. `settings` are those of the job's settings files.

    From least to most trusted, facts come from those files, the logs' names, another launch, this one, and the flags.
    """
    stated = {launch: launch.facts for launch in launches}
    facts_of_files = facts_in(settings) if settings else {}
    per_node = next(filter(None, map(settings.get, layouts.DEVICES_PER_NODE_SETTINGS)), None)
    if isinstance(per_node, int) and "nodes" in facts_of_files:
        facts_of_files.setdefault("devices", per_node * facts_of_files["nodes"])
    config_of_files = {key.removeprefix(layouts.SETTINGS_SECTION): value for key, value in settings.items()}
    derivations = []
    for place, launch in enumerate(launches):
        known = dict(facts_of_files)
        config = dict(config_of_files)
        notices: list[str] = []
        for seen in launch.everyone:
            known |= seen.source.facts
        if other := _launch_with_settings(launches, place, stated):
            known |= stated[other]
            config |= other.config
            if "devices" in stated[other] and "devices" not in flags:
                step = launch.logged.steps[0]
                notices.append(
                    say("The launch from step {step:,} has no settings, so those of another launch are used", step=step)
                )
        known |= stated[launch]
        config |= launch.config
        if launch.main.source.is_process_log and not launch.main.source.rank_is_local:
            known["rank"] = launch.main.source.rank
        derivation = Derivation(
            launch.logged, label, launch.record().continues, launch.series(), config, known | flags, flags, notices
        )
        launch.main.format.derive(derivation)
        in_log = known | derivation.worked_out
        for fact, given in flags.items():
            if (logged := in_log.get(fact, given)) != given:
                notice = say(
                    "{name} {given} was used, but the log says {logged}", name=fact, given=given, logged=logged
                )
                hint = say("If the log is right, leave {flag} out", flag=FLAGS[fact])
                derivation.notices.append(with_hint(notice, hint))
        derivations.append(derivation)
    return derivations


def _launch_with_settings(launches: list[Launch], place: int, stated: dict[Launch, dict[str, Any]]) -> Launch | None:
    """For a launch that has lost its header, return the nearest one that has settings and does not contradict it."""
    facts = stated[launches[place]]
    if "devices" in facts or "seq_length" in facts:
        return None
    nearest_first = chain.from_iterable(zip_longest(launches[:place][::-1], launches[place + 1 :]))
    for other in filter(None, nearest_first):
        if other.has_settings and not contradict(stated[other], facts, "total_steps", "global_batch_size"):
            return other
    return None


def time_rows(
    launch: Launch, derivation: Derivation[Any], zone: tzinfo | None, ended_by: float
) -> tuple[Series, Clock]:
    """Return the launch's steps with their real times, and where those come from.

    `ended_by` is a real time, and dates a log that has no clock at all.
    """
    logged = launch.logged
    steps = np.array(logged.steps)
    elsewhere = Series.join(launch.times_elsewhere)
    began = next((seen.logged.started for seen in reversed(launch.everyone) if seen.logged.started), None)
    clock: Clock = "logged"
    if not np.isnan(logged.times).all():
        times = to_utc(with_gaps_filled(steps, np.array(logged.times)), zone)
    elif len(elsewhere):
        times = np.interp(steps, elsewhere.steps, elsewhere.times)
    elif began is not None:
        clock = "estimated"
        times = to_utc(np.array([began]), zone)[0] + _elapsed_seconds(steps, derivation)
    else:
        clock = "file"
        elapsed = _elapsed_seconds(steps, derivation)
        times = max(ended_by - elapsed[-1], 0) + elapsed
    only_elsewhere = elsewhere.take((elsewhere.steps < steps[0]) | (elsewhere.steps > steps[-1]))
    return Series.join([Series(steps, times, times), only_elsewhere]), clock


def _elapsed_seconds(steps: Ints, run: Derivation[Any]) -> Floats:
    """Return the seconds from the start to each of these rows, by the durations that the log states."""
    seconds = np.zeros(len(steps))
    if run.elapsed:
        seconds = np.interp(steps, run.elapsed.steps, run.elapsed.values)
    elif durations := run.get(metrics.STEP_TIME).finite():
        following = np.minimum(np.searchsorted(durations.steps, steps), len(durations) - 1)
        spans = np.diff(steps, prepend=steps[0] - run.launch.interval)
        seconds = np.cumsum(durations.values[following] * spans + np.nan_to_num(run.pauses.at(steps)))
    return np.clip(np.nan_to_num(seconds), 0, _LONGEST_S)


def with_times(series: dict[str, Series], rows: Series, zone: tzinfo | None) -> dict[str, Series]:
    """Put the rows' times on all points. One outside the step lines keeps its own line's time, if that has any."""
    timed = {}
    known: dict[tuple[int, int], Floats] = {}
    for key, points in series.items():
        if len(points) == len(rows) and np.array_equal(points.steps, rows.steps):
            timed[key] = Series(rows.steps, points.values, rows.times)
        elif len(points):
            steps_and_times = (id(points.steps), id(points.times))  # most series share both
            if steps_and_times not in known:
                of_lines = to_utc(points.times, zone)
                of_rows = np.interp(points.steps, rows.steps, rows.times)
                known[steps_and_times] = np.where(np.isnan(of_lines), of_rows, of_lines)
            timed[key] = Series(points.steps, points.values, known[steps_and_times])
    return timed
