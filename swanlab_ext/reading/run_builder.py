"""Make one run of its launches."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import timezone
from typing import Any

import numpy as np

from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.rl_keys import common_rl_keys
from swanlab_ext.language import plural, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import as_config
from swanlab_ext.model.launch import LaunchRecord, join_launches, kept_until
from swanlab_ext.model.notices import NOT_FINITE, RESUMED, once_each, some
from swanlab_ext.model.run import TIMES, Run, set_nonfinite_aside
from swanlab_ext.model.series import Series
from swanlab_ext.plain import encodable, plain
from swanlab_ext.reading.clock import zone_name
from swanlab_ext.reading.console import RunConsole
from swanlab_ext.reading.derivation import derive_launches, time_rows, with_times
from swanlab_ext.reading.joining.launch import Launch
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.throughput import cannot_compute
from swanlab_ext.redact import redact_config

_RESTARTS_NAMED = 8
_PLACES_NAMED = 3


class RunBuilder:
    """Builds a run whole at each reading. It keeps only masked text, which is slow to make and rarely changes."""

    def __init__(self, options: ReadOptions) -> None:
        self.secrets: set[str] = set()  # found in the run's settings, and so masked in all of its other text
        self._options = options
        self._console = RunConsole()
        self._configs: list[dict[str, Any]] = []
        self._masked_config: dict[str, Any] = {}

    def build(self, launches: list[Launch], settings: dict[str, Any]) -> Run:
        """Return the run as it stands, without its name and its ending. `settings` are from the job's files."""
        run = Run(name="", format=_label_of(launches), id=launches[0].id, launches=_records_of(launches))
        derivations = derive_launches(launches, run.format, settings, self._options.facts)
        rows = self._add_series(run, launches, derivations)
        keys_with_nan = set_nonfinite_aside(run.series)

        facts = {"framework": run.format, **derivations[-1].facts}
        facts.pop("rank", None)
        facts["restarts"] = len(launches) - 1
        facts["abandoned_steps"] = sum(record.abandoned_rows for record in run.launches)
        facts["resumed_from"] = launches[-1].resumed_from or None
        facts["times"] = TIMES[run.clock]
        if zone := self._options.zone():
            facts["time_zone"] = zone_name(zone)
        config = self._merge_configs([settings, *(launch.config for launch in launches)])
        run.config = {**config, **redact_config(plain(as_config(facts))), **run.dates()}

        most_trusted_first = [seen for launch in launches for seen in reversed(launch.everyone)]
        run.files = list(dict.fromkeys(file for seen in most_trusted_first for file in seen.source.parts))
        if self._options.console:
            times = [timed.since(launch.logged.steps[0]).times for launch, timed in zip(launches, rows, strict=True)]
            run.console = self._console.lines(launches, times, self.secrets)

        run.notices = once_each(
            [
                *_notices_of_joining(launches, facts["abandoned_steps"]),
                *_notices_of_nan(run, keys_with_nan),
                *_notices_of_sources(launches),
                *(notice for derivation in derivations for notice in derivation.notices),
                *cannot_compute(derivations),
                *self._console.notices,
            ]
        )
        return run

    def _add_series(self, run: Run, launches: list[Launch], derivations: list[Derivation[Any]]) -> list[Series]:
        """Set the run's series, clock and dates. Returns each launch's steps with their times."""
        all_rows: list[Series] = []
        all_series: list[dict[str, Series]] = []
        # Going backwards, since a log without a clock is only known to have ended by its file's date.
        ended_by = np.inf
        for launch, derivation in zip(reversed(launches), reversed(derivations), strict=True):
            zone = timezone.utc if launch.logged.utc else self._options.zone()
            rows, clock = time_rows(launch, derivation, zone, min(ended_by, launch.main.text.modified))
            series = with_times(derivation.series, rows, zone)
            if launch is not launches[0]:
                series[metrics.RESTART] = rows.take(slice(1)).with_values([1.0])
            all_rows.insert(0, rows)
            all_series.insert(0, series)
            run.clock = max(run.clock, clock, key=list(TIMES).index)
            ended_by = min(ended_by, float(rows.times[0]) - 1)
        run.series = join_launches(all_series, [launch.checkpoint for launch in launches[1:]])
        run.series |= common_rl_keys(run.series)

        step_times = derivations[0].get(metrics.STEP_TIME).finite().values
        before_first_row = max(float(step_times[0]), 0) * launches[0].logged.interval if len(step_times) else 0.0
        run.started_at = max(float(all_rows[0].times[0]) - before_first_row, 0)
        run.finished_at = float(all_rows[-1].times[-1])
        return all_rows

    def _merge_configs(self, configs: list[dict[str, Any]]) -> dict[str, Any]:
        """Merge the configs, of which later ones win, and mask their secrets."""
        if configs != self._configs:
            merged: dict[str, Any] = {}
            for config in configs:
                overridden = {key: merged[key] for key, value in config.items() if merged.get(key, value) != value}
                redact_config(overridden, self.secrets)  # an earlier launch's console shows them
                merged |= config
            self._masked_config = redact_config({key: plain(value) for key, value in merged.items()}, self.secrets)
            self._configs = configs
        return self._masked_config


def _label_of(launches: list[Launch]) -> str:
    """Return the framework's name. The last node's log only shows the format, but the first node's may tell more."""
    format = launches[-1].main.format
    labels = [seen.logged.label for launch in launches for seen in reversed(launch.everyone) if seen.format is format]
    return next((label for label in labels if label != format.names[0]), format.names[0])


def _records_of(launches: list[Launch]) -> list[LaunchRecord]:
    """Return what the run keeps of each launch. A checkpoint folder's address may hold a secret."""
    records = []
    for launch, end in zip(launches, kept_until([launch.checkpoint for launch in launches[1:]]), strict=True):
        record = launch.record()
        abandoned = len(launch.logged.steps) - bisect_right(launch.logged.steps, end)
        records.append(replace(record, facts=redact_config(plain(record.facts)), abandoned_rows=abandoned, series={}))
    return records


def _notices_of_joining(launches: list[Launch], abandoned_steps: int) -> Iterator[str]:
    first = launches[0]
    resumed_at = [f"{launch.logged.steps[0]:,}" for launch in launches[1:]]
    if resumed_at and not abandoned_steps:
        yield RESUMED.say(steps=some(resumed_at, _RESTARTS_NAMED))
    elif resumed_at:
        yield say(
            "Resumed at step {steps}; {count:,} logged steps beyond a checkpoint were left out",
            steps=some(resumed_at, _RESTARTS_NAMED),
            count=abandoned_steps,
        )
    if first.may_continue:
        yield say(
            "It resumes from step {step:,}, but nothing shows that it continues {file}. They are kept as two runs",
            step=first.checkpoint,
            file=encodable(first.may_continue.path.name),
        )
    if first.begins_like:
        yield say(
            "Only its first step can be compared with {file}. That is too little, so they are kept as two runs",
            file=encodable(first.begins_like.path.name),
        )
    if any(launch.ranks_disagree for launch in launches):
        yield say("The ranks log different losses. Those of rank {rank} are used", rank=launches[-1].main.source.rank)


def _notices_of_nan(run: Run, keys_with_nan: list[str]) -> Iterator[str]:
    if keys_with_nan:
        yield say("NaN or infinite values of {keys} were left out", keys=some(sorted(keys_with_nan)))
    if marks := run.get(metrics.NONFINITE):
        steps = plural(len(marks), "1 logged step", "{count:,} logged steps")
        yield NOT_FINITE.say(steps=steps, first=marks.steps[0])


def _notices_of_sources(launches: list[Launch]) -> Iterator[str]:
    """Yield what the parsers noted, and one notice for each kind of line that they had trouble with."""
    counts: Counter[str] = Counter()
    places: dict[str, list[str]] = defaultdict(list)
    for launch in launches:
        for seen in launch.everyone:
            yield from seen.logged.notices + seen.text.damage
        for seen in (*launch.headers, launch.main):  # the other copies have the same lines
            counts.update(seen.logged.problem_counts)
            for what, found_at in seen.logged.problem_places.items():
                places[what] += found_at
    for what, count in counts.items():
        first_places = places[what][:_PLACES_NAMED]
        named = some(first_places)
        if count > len(first_places):
            named = say("{names} and {count:,} more", names=named, count=count - len(first_places))
        lines = plural(count, "1 line", "{count:,} lines")
        yield say("{lines} {what}: {places}", lines=lines, what=what, places=named)
