"""Where the time went, in words and as bars: that of the whole run, and that of an RL step."""

from swanlab_ext.analysis.assessment import RunReport
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model.notices import duration
from swanlab_ext.report.document import Bar, Block, Heading

_LEAST_SHARE = 0.005


def sentences(report: RunReport) -> list[str | None]:
    whole = _shares(_seconds_by_part(report), report.time_budget.wall_s or 0)
    if report.step_phases is None:
        return [whole and say("Where the time went: {shares}.", shares=whole), *report.step_phase_notes]
    pauses = dict(list(_seconds_by_part(report).items())[1:])
    between_steps = _shares(pauses, report.time_budget.wall_s or 0)
    return [
        say("A step's time goes to: {shares}.", shares=_shares(_shares_by_phase(report), 1)),
        *report.step_phase_notes,
        between_steps and say("Outside the steps, as shares of the whole run: {shares}.", shares=between_steps),
    ]


def bars(report: RunReport) -> list[Block]:
    blocks: list[Block] = []
    parts = {name: round(seconds or 0, 2) for name, seconds in _seconds_by_part(report).items()}
    if any(parts.values()):
        bar = Bar([(name, seconds, duration(seconds)) for name, seconds in parts.items()])
        blocks += [Heading(say("Where the time went"), 3), bar]
    if report.step_phases:
        bar = Bar([(name, share or 0, "") for name, share in _shares_by_phase(report).items()])
        blocks += [Heading(say("Where a step's time goes"), 3), bar]
    return blocks


def _seconds_by_part(report: RunReport) -> dict[str, float | None]:
    budget = report.time_budget
    return {
        say("training"): budget.training_s,
        say("saving"): budget.saving_s,
        say("evaluating"): budget.evaluating_s,
        say("restarts"): budget.restarting_s,
        say("hooks"): budget.hooks_s,
        say("other"): budget.other_s,
    }


def _shares_by_phase(report: RunReport) -> dict[str, float | None]:
    phases = report.step_phases
    assert phases
    return {
        say("generation"): phases.generation,
        say("reward"): phases.reward,
        say("log-probabilities"): phases.log_probs,
        say("update"): phases.update,
        say("weight sync"): phases.weight_sync,
        say("other"): phases.other,
    }


def _shares(parts: dict[str, float | None], whole: float) -> str:
    large = {name: size for name, size in parts.items() if size and size >= _LEAST_SHARE * whole > 0}
    return joined(COMMA, (say("{part} {share:.0%}", part=name, share=size / whole) for name, size in large.items()))
