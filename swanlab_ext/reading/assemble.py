"""Make one run of a chain of launches."""

import hashlib
from datetime import timezone
from typing import Any

import numpy as np

from swanlab_ext import limits
from swanlab_ext.formats.derive import Derivation
from swanlab_ext.formats.launch import Launch
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import as_config, facts_in
from swanlab_ext.model.run import Clock, Floats, Run, Series, State, later_wins, set_nonfinite_aside
from swanlab_ext.plain import encodable, plain
from swanlab_ext.reading.clock import row_times, with_times
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.ranks import Start, contradict
from swanlab_ext.reading.stitch import Chain
from swanlab_ext.redact import redact_config, redact_text

_TIME_SOURCES: dict[Clock, str] = {
    "logged": "from the log's clock",
    "estimated": "estimated: step durations added to a clock in the log's header",
    "file": "estimated: step durations counted back from the file's modification time",
}


def assemble(chain: Chain, settings: dict[str, Any], options: ReadOptions, end: tuple[State, str]) -> Run:
    run = Run(name="", format=_label(chain), id=_identify(chain[0]), state=end[0], error=end[1])
    derived = [_derive(start, chain, settings, options, run.format) for start in chain]
    times = _place_in_time(run, chain, derived, options)
    _join_series(run, chain, derived, times)
    _gather_notices(run, chain, derived)
    run.files = list(dict.fromkeys(f for start in chain for part in start.parts[::-1] for f in part.source.parts))
    config = {**settings, **{key: value for start in chain for key, value in start.config.items()}}
    facts = {name: value for name, value in derived[-1].facts.items() if name != "rank"}
    secrets: set[str] = set()
    for start in chain:
        redact_config(start.config, secrets)
    config.update(as_config({"framework": run.format, **facts, "times": _TIME_SOURCES[run.clock]}))
    config.update(run.dates())
    run.config = {key: redact_config({key: plain(value)}, secrets)[key] for key, value in config.items()}
    run.error = redact_text(encodable(run.error), secrets)
    if options.console:
        _gather_console(run, chain, times, secrets)
    return run


def _identify(first: Start) -> str:
    """The first row never changes as a log grows, moves or is read with other flags."""
    same_rank = [part for part in first.copies if (part.source.rank or 0) == (first.main.source.rank or 0)]
    launch = min(same_rank, key=lambda part: (part.launch.steps[0], not part.launch.clocked)).launch
    return hashlib.sha256(f"{first.main.format.names[0]}:{launch.first_row}".encode()).hexdigest()[:21]


def _label(chain: Chain) -> str:
    """A log of the last node only shows the family; the first node's names the framework."""
    format = chain[-1].main.format
    labels = [part.launch.format for start in chain for part in start.parts[::-1] if part.format is format]
    return next((label for label in labels if label != format.names[0]), format.names[0])


def _derive(start: Start, chain: Chain, settings: dict[str, Any], options: ReadOptions, label: str) -> Derivation:
    facts, config, notices = start.facts, start.config, []
    if "devices" not in facts and "seq_length" not in facts:
        like_it = (s for s in chain if s.config and not contradict(s.facts, facts, "total_steps", "global_batch_size"))
        if other := min(like_it, key=lambda s: abs(chain.index(s) - chain.index(start)), default=None):
            if "devices" in other.facts and "devices" not in options.facts:
                notices.append(
                    f"The launch from step {start.launch.steps[0]} has no settings; another launch's are used"
                )
            facts, config = {**other.facts, **facts}, {**other.config, **config}
    from_names = {name: value for part in start.parts for name, value in part.source.facts.items()}
    from_file = facts_in(settings)
    per_node = settings.get("env.NPUS_PER_NODE") or settings.get("env.GPUS_PER_NODE")
    if isinstance(per_node, int) and "nodes" in from_file:
        from_file.setdefault("devices", per_node * from_file["nodes"])
    facts = {**from_file, **from_names, **facts, **options.facts}
    if start.main.source.is_process_log:
        facts["rank"] = start.main.source.rank
    config = {**{key.removeprefix("backend_config."): value for key, value in settings.items()}, **config}
    start.launch.format = label
    derivation = Derivation(start.launch, dict(start.launch.series), config, facts, options.facts, notices)
    for part in start.headers:  # rank 0 reports the saves
        if saves := part.launch.series.get(metrics.CHECKPOINT):
            derivation.series.setdefault(metrics.CHECKPOINT, saves)
    start.main.format.derive(derivation)
    return derivation


def _place_in_time(run: Run, chain: Chain, derived: list[Derivation], options: ReadOptions) -> list[Floats]:
    """Going backwards, since a log without a clock is only known to have ended by its file's date."""
    all_times: list[Floats] = []
    clocks: set[Clock] = set()
    for start, derivation in zip(chain[::-1], derived[::-1], strict=True):
        zone = timezone.utc if start.launch.utc else options.zone()
        ended_by = min([start.main.source.parts[-1].stat().st_mtime, *(float(later[0]) - 1 for later in all_times)])
        began = next((part.launch.started for part in start.parts[::-1] if part.launch.started), None)
        times, clock = row_times(start.launch, derivation.series, zone, began, ended_by)
        derivation.series = with_times(derivation.series, start.launch, times, zone)
        all_times.insert(0, times)
        clocks.add(clock)
    run.clock = "file" if "file" in clocks else "estimated" if "estimated" in clocks else "logged"
    first = derived[0].get(metrics.STEP_TIME).finite()
    first_window = float(first.values[0]) * chain[0].launch.interval if first else 0.0
    run.started_at = max(float(all_times[0][0]) - max(first_window, 0), 0)
    run.finished_at = float(all_times[-1][-1])
    return all_times


def _join_series(run: Run, chain: Chain, derived: list[Derivation], times: list[Floats]) -> None:
    run.series, kept = derived[0].series, np.array(chain[0].launch.steps)
    abandoned = 0
    for start, derivation, own_times in zip(chain[1:], derived[1:], times[1:], strict=True):
        launch = start.launch
        derivation.series[metrics.RESTART] = Series.of([launch.steps[0]], [1.0], own_times[:1])
        run.series = later_wins(run.series, derivation.series, launch.checkpoint)
        abandoned += int((kept > launch.checkpoint).sum())
        kept = np.concatenate([kept[kept <= launch.checkpoint], launch.steps])
    if len(chain) > 1:
        places = ", ".join(f"{start.launch.steps[0]:,}" for start in chain[1:9]) + ", ..." * (len(chain) > 9)
        run.notices.append(f"Resumed at step {places}; {abandoned:,} logged steps beyond a checkpoint were left out")
    derived[-1].facts.update(restarts=len(chain) - 1, abandoned_steps=abandoned)
    if others := set_nonfinite_aside(run.series):
        run.notices.append(f"NaN or infinite values of {_some(others)} were left out")
    if marks := run.get(metrics.NONFINITE):
        run.notices.append(
            f"The loss or gradient norm was not finite at {len(marks):,} logged step{'s' * (len(marks) > 1)}, "
            f"first at {marks.steps[0]:,}"
        )


def _gather_notices(run: Run, chain: Chain, derived: list[Derivation]) -> None:
    run.notices += [
        notice for start in chain for part in (*start.headers, start.main) for notice in part.launch.notices
    ]
    run.notices += [notice for derivation in derived for notice in derivation.notices]
    flags = list(dict.fromkeys(flag for derivation in derived for flag in derivation.missing))
    if flags:
        keys = sorted({key for derivation in derived for keys in derivation.missing.values() for key in keys})
        run.notices.append(f"Left out for lack of an input: {', '.join(keys)}. Give {', '.join(flags)}")
    run.notices = list(dict.fromkeys(run.notices))


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if len(keys) > 3 else "")


def _console_of(start: Start) -> Launch:
    """The authoritative rank's console. A job's data file has none, but its run log does."""
    same_rank = [part.launch for part in start.copies if (part.source.rank or 0) == (start.main.source.rank or 0)]
    consoles = [launch for launch in same_rank if launch.console.count and "data file" not in launch.traits]
    return max(consoles or [part.launch for part in start.parts], key=lambda launch: launch.console.count)


def _gather_console(run: Run, chain: Chain, times: list[Floats], secrets: set[str]) -> None:
    lines, count = [], 0
    for start, own_times in zip(chain, times, strict=True):
        console = _console_of(start).console
        for number, row, text in (*console.head, *console.tail):
            lines.append((count + number, float(own_times[min(max(row, 1), len(own_times)) - 1]), text))
        count += console.count
    ends = limits.CONSOLE_END_LINES
    if count > 2 * ends:
        notice = f"The console log has {count:,} lines; the first and last {ends:,} are kept"
        run.notices.append(notice)
        lines[ends:-ends] = [(ends + 1, lines[ends - 1][1], f"[swanlab-ext] {notice}")]
    run.console = [
        (number, time, redact_text(text.rstrip("\0"), secrets)[: limits.CONSOLE_LINE_CHARS])
        for number, time, text in lines
    ]
