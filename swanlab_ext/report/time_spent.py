"""Where the time went, in words and as bars: that of the whole run, and that of an RL step."""

from swanlab_ext.analysis.assessment import RunReport
from swanlab_ext.analysis.figures.step_phases import StepPhases
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model.notices import duration
from swanlab_ext.report.document import Bar, Block, Heading, Paragraph

_LEAST_SHARE = 0.005


def sentences(report: RunReport) -> list[str]:
    parts, wall = _seconds_by_part(report), report.time_budget.wall_s or 0
    whole = _shares(parts, wall)
    said: list[str] = [whole and say("Where the time went: {shares}.", shares=whole)]
    if report.step_phases:
        is_all_training = (report.time_budget.training_s or 0) > (1 - _LEAST_SHARE) * wall
        phases = say("The time of training goes to: {shares}.", shares=_shares(_shares_by_phase(report.step_phases), 1))
        said = [phases] if is_all_training else [*said, phases]
    return [*said, *report.step_phase_notes]


def bars(report: RunReport) -> list[Block]:
    blocks: list[Block] = []
    parts = {name: round(seconds or 0, 2) for name, seconds in _seconds_by_part(report).items()}
    if any(parts.values()):
        blocks.append(Bar([(name, seconds, duration(seconds)) for name, seconds in parts.items()]))
    if report.step_phases:
        bar = Bar([(name, share or 0, "") for name, share in _shares_by_phase(report.step_phases).items()])
        blocks += [Heading(say("Where a step's time goes"), 3), bar]
    return blocks + [Paragraph(note) for note in report.step_phase_notes]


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


def _shares_by_phase(phases: StepPhases) -> dict[str, float | None]:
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
