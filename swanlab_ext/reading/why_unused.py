"""Say why a source is part of no run."""

import re
from dataclasses import replace

from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.language import COMMA, SEMICOLON, has_code, joined, plural, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import REACHED_STEP
from swanlab_ext.model.notices import LINE_CUT
from swanlab_ext.reading.source_reader import SourceReader
from swanlab_ext.reading.sources import layouts
from swanlab_ext.reading.sources.source import PassedOver, Source
from swanlab_ext.redact import redact_text

_SOUNDS_FATAL = re.compile(
    r"(?i)\b(?:error|fatal|failed|cannot|unable|not found|denied|exiting|abort)\b(?!\W{1,3}\d*\.\d)"
)
_QUOTED_CHARS = 200


def why_unused(
    source: Source, strays: list[LoggedLaunch], reader: SourceReader | None, has_trained: bool = False
) -> PassedOver:
    """Return the source's entry. `strays` are its launches that are in no run.

    `has_trained`: its job trained and then died of a known error, so what is missing is only a way to read its steps.
    """
    entry = PassedOver(source.path, "", serious=source.named, failure=source.named)
    if source.is_event_file and reader and reader.logged:
        events = reader.logged[-1]
        reason = say("it holds no training loss or reward under a known tag")
        if events.notices:
            reason = say("{reason} ({damage})", reason=reason, damage=joined(SEMICOLON, events.notices))
        return replace(entry, reason=reason, serious=source.named or bool(events.notices or events.series))
    if reader and reader.text.is_empty:
        return replace(entry, reason=say("it is empty. Check that the job wrote its output there"))
    if not strays:
        reason = say("it has no training step in a known format. For lines of your own, give --pattern")
        if reader and reader.text.may_be_binary:
            reason = say("it is a binary file. If it is text, give its --encoding")
        elif reader and not has_trained and any(map(_SOUNDS_FATAL.search, reader.ending.last_lines)):
            lines = redact_text("\n".join(line[:_QUOTED_CHARS] for line in reader.ending.last_lines), set())
            reason = say("no step could be read, and no known error. It ends with {lines!r}", lines=lines)
        return replace(entry, reason=reason, serious=source.named or bool(layouts.LOG_FILE.fullmatch(source.path.name)))
    logged = strays[-1]
    if logged.steps:
        return PassedOver(source.path, say("a later copy holds the same history"))
    if logged.problem_counts and not logged.loose_rows:
        problem, places = next(iter(logged.problem_places.items()))
        reason = say(
            "it has no readable training step, only lines that {problem} ({places})",
            problem=problem,
            places=joined(COMMA, places),
        )
        # A line that is cut short may still be completed.
        return replace(entry, reason=reason, serious=True, failure=not has_code(problem, LINE_CUT))
    return replace(entry, reason=_why_without_steps(strays), serious=True)


def _why_without_steps(launches: list[LoggedLaunch]) -> str:
    if rows := sum(metrics.LOSS in row for launch in launches for row in launch.loose_rows):
        return plural(
            rows,
            "it has 1 metric line, but nothing tells its step. Give the job's --logging-steps, or add its "
            "trainer_state.json",
            "it has {count:,} metric lines, but nothing tells their steps. Give the job's --logging-steps, or add its "
            "trainer_state.json",
        )
    if step := max(launch.facts.get(REACHED_STEP, 0) for launch in launches):
        return say(
            "its progress bar reached step {step:,}, but it has no loss in a known format. Add the job's standard "
            "output or its trainer_state.json. For lines of your own, give --pattern",
            step=step,
        )
    if any(launch.training_began for launch in launches):
        return say("its job began to train, but it has no line with a loss. Another node's log may have them")
    if any(key.startswith(metrics.EVALUATION_PREFIXES) for key in launches[-1].series):
        return say("it has evaluations, but no training step in a known format")
    if launches[-1].finished:
        return say("its job ended without logging a training loss. It may only have evaluated or predicted")
    return say(
        "it has no training step in a known format. Its job may not have trained, or another node's log has the "
        "steps. For lines of your own, give --pattern"
    )
