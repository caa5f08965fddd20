"""A run in a few sentences: how it ended, what it learned, how fast it ran, and what to look at first."""

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.assessment import RunReport, Scenario
from swanlab_ext.analysis.figures.time_budget import seconds_until_death
from swanlab_ext.analysis.findings.finding import Finding, at_steps, step_range
from swanlab_ext.analysis.window import ends_within
from swanlab_ext.failures.wording import died_at_start
from swanlab_ext.language import COMMA, SEMICOLON, SPACE, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import EARLY_STOPPING, NUMBERED_ROWS
from swanlab_ext.model.notices import duration
from swanlab_ext.report import death, learning, time_spent
from swanlab_ext.report.document import Paragraph, number, shown_time

_NEARLY_ALL = 0.8  # of the planned steps; the last ones may not be logged
_LONG_WAIT_S = 120
_MOST_TROUBLES = 3
_NO_MISSED_GOAL = ("user", "fluctuation", "failure")  # the user's own words, and what is said elsewhere


def leading_findings(report: RunReport) -> list[Finding]:
    """Return the first finding of each cause."""
    return [finding for finding in report.findings if finding.led_by is None]


def serious_findings(report: RunReport) -> list[Finding]:
    return [finding for finding in leading_findings(report) if finding.severity != "info"]


def missed_goals(report: RunReport) -> list[Scenario]:
    return [scenario for scenario in report.scenarios if scenario.kind not in _NO_MISSED_GOAL]


def has_fault(report: RunReport) -> bool:
    """Tell whether it died of something. Being stopped is a state, and no fault."""
    return report.failure is not None and report.failure.kind != "cancelled"


def needs_attention(report: RunReport) -> bool:
    has_died = report.state == "crashed" or has_fault(report) or bool(report.failure and report.last_step < 0)
    return has_died or bool(serious_findings(report) or missed_goals(report))


def closing_lines(report: RunReport) -> list[str]:
    """Return what a callback prints when its training ends: the best checkpoint, the speed, and the worst finding."""
    speed = joined(SPACE, [_speed(report), time_spent.sentences(report)[0]])
    worst = first_thing(report) if serious_findings(report) else None
    return [line for line in (learning.best_checkpoint(report), speed, worst) if line]


def opening(report: RunReport) -> list[Paragraph]:
    """Say what is wrong, and how the run ended. The gap to a baseline comes first, unless the run died."""
    verdict = ending(report)
    troubles: dict[str, str] = {}  # the worst of each kind
    for finding in serious_findings(report):
        name, steps = labels.FINDINGS[finding.kind], at_steps(finding.first_step, finding.last_step)
        troubles.setdefault(finding.kind, say("{name} {steps}", name=name, steps=steps))
    troubles |= {scenario.kind: scenario.title for scenario in missed_goals(report)}
    if troubles and verdict.tone != "bad":
        wrong = say("Needs attention: {troubles}.", troubles=joined(SEMICOLON, [*troubles.values()][:_MOST_TROUBLES]))
        is_critical = any(finding.severity == "critical" for finding in report.findings)
        verdict = Paragraph(joined(SPACE, [wrong, verdict.text]), "bad" if is_critical else "warn")
    if report.run.fact(NUMBERED_ROWS):
        rows = say("This log does not tell its steps, so each step number here only counts its rows.")
        verdict.text = joined(SPACE, [verdict.text, rows])
    goal = next((goal for goal in report.objectives if goal.kind == "baseline" and goal.gap is not None), None)
    if goal is None:
        return [verdict]
    rates = say("{now} against {goal}", now=number(goal.current), goal=labels.amount(number(goal.goal), goal.unit))
    values = {"gap": abs(goal.gap or 0), "name": goal.source, "rates": rates}
    if (goal.gap or 0) < 0:
        text = say("It is {gap:.1%} slower than the baseline {name}: {rates}.", **values)
    else:
        text = say("It is {gap:.1%} faster than the baseline {name}: {rates}.", **values)
    is_below = any(scenario.kind == "below_baseline" for scenario in report.scenarios)
    gap = Paragraph(text, "warn" if is_below else "good")
    return [verdict, gap] if report.failure else [gap, verdict]


def ending(report: RunReport) -> Paragraph:
    run, cause = report.run, report.failure and death.cause(report.failure)
    if report.failure and not run.has_steps and not died_at_start(run):
        return Paragraph(say("The job died, and no step could be read. {cause}", cause=cause), "bad")
    if report.failure and not run.has_steps:
        return Paragraph(say("The job died before it logged a step. {cause}", cause=cause), "bad")
    last_step = run.fact("whole_last_step") or report.last_step
    step: str = f"{last_step:,}"
    total = run.fact("total_steps") if isinstance(run.fact("total_steps"), int) else 0
    tone = "warn" if serious_findings(report) else "good"  # green would call a sick run healthy
    if report.state == "finished" and run.fact("stop_reason") == EARLY_STOPPING:
        return Paragraph(say("The run finished by early stopping, after step {step}.", step=step), tone)
    if report.state == "finished" and last_step >= _NEARLY_ALL * total:
        return Paragraph(say("The run finished. Its last logged step is {step}.", step=step), tone)
    if total:
        step = say("{step} of {total:,}", step=step, total=total)
    if report.state == "finished":
        return Paragraph(say("The run ended early and without an error, after step {step}.", step=step), "warn")
    if report.failure and report.failure.kind == "cancelled":
        return Paragraph(say("The run was stopped after step {step}. {cause}", step=step, cause=cause), "warn")
    if report.failure:
        return Paragraph(say("The run died after step {step}. {cause}", step=step, cause=cause), "bad")
    if report.state == "crashed":
        return Paragraph(say("The run crashed after step {step}. The cause is not known.", step=step), "bad")
    if report.state == "running":
        return Paragraph(say("The run is still going, and is at step {step}.", step=step), "warn")
    return Paragraph(
        say("The log stops at step {step}, with no error. The job was stopped, or is still running.", step=step), "warn"
    )


def facts(report: RunReport) -> Paragraph:
    """Say what the run learned and how it ran. The owner of an RL run asks first for its reward."""
    learned = learning.sentences(report)
    ran = [when(report), _speed(report), *time_spent.sentences(report)]
    sentences = learned + ran if metrics.REWARD in report.run.series else ran + learned
    return Paragraph(joined(SPACE, [window(report), *sentences]))


def window(report: RunReport) -> str | None:
    steps = step_range(report.first_step, report.last_step)
    return None if report.run.fact("whole_last_step") is None else say("The rest is about steps {steps}.", steps=steps)


def what_to_do(report: RunReport) -> list[Paragraph]:
    """Say what to look at first, and where to resume."""
    resuming = report.run.has_steps and ends_within(report.run) and death.resuming(report)
    return [Paragraph(first_thing(report), "lead"), *([Paragraph(resuming)] if resuming else [])]


def first_thing(report: RunReport, is_brief: bool = False) -> str:
    """Say what to look at first. Where that is nothing, say what was not checked, unless `is_brief`."""
    if report.failure and (has_fault(report) or report.last_step < 0):
        return death.advice(report.failure)
    if finding := next(iter(serious_findings(report)), None):
        return say("Look first at this: {evidence}. {advice}", evidence=described(finding), advice=finding.advice)
    if scenario := next(iter(missed_goals(report)), None):
        if scenario.kind == "below_baseline":  # the opening has the gap
            return say("Look first at the settings that differ from the baseline's.")
        return say("Look first at this: {title}, {evidence}.", title=scenario.title, evidence=scenario.evidence)
    if any(entry.kind == "not_learning" for entry in report.not_checked):
        verdict = say("The log holds too little to tell whether it learns.")
    elif report.findings:
        verdict = say("Nothing serious was found.")
    else:
        verdict = say("No problem was found in the logged values.")
    after_stop = death.advice(report.failure) if report.failure and report.failure.advice else None
    return joined(SPACE, [after_stop, verdict, None if is_brief else not_checked(report)])


def not_checked(report: RunReport) -> str | None:
    """Say what the log gave no way to see, by the reason."""
    by_reason: dict[str, list[str]] = {}
    for entry in report.not_checked:
        by_reason.setdefault(entry.reason, []).append(labels.FINDINGS[entry.kind])
    groups = [
        say("{kinds} ({reason})", kinds=joined(COMMA, kinds), reason=reason) for reason, kinds in by_reason.items()
    ]
    return say("Not checked: {what}.", what=joined(SEMICOLON, groups)) if groups else None


def described(finding: Finding) -> str:
    """Return the finding in its own words, which name its steps."""
    return finding.story or finding.evidence


def when(report: RunReport) -> str:
    run, seconds = report.run, report.time_budget.wall_s or 0
    start = shown_time(report.started_at, report.time_zone, with_seconds=False)
    started = None if run.clock == "file" else say("It started at {start}.", start=start)
    if seconds <= 0:
        return started or say("The log does not say when it ran, or for how long.")
    if run.clock != "logged" and metrics.RESTART in run.series:
        trained = say("It trained for about {duration}, not counting restarts.", duration=duration(seconds))
        return joined(SPACE, [started, trained])
    if run.clock == "file":
        return say("It ran for about {duration}. The log does not say when.", duration=duration(seconds))
    if (dying := seconds_until_death(run)) > max(seconds / 10, _LONG_WAIT_S):
        return say(
            "It started at {start}, trained for {duration}, and died {wait} after its last step.",
            start=start,
            duration=duration(seconds),
            wait=duration(dying),
        )
    return say("It started at {start} and ran for {duration}.", start=start, duration=duration(seconds))


def _speed(report: RunReport) -> str:
    speed, devices = report.throughput, report.basic["devices"]
    if speed.step_time_s is None and speed.overall_samples_per_s:
        return say("Speed: {rate} samples/s, as the Trainer states it.", rate=number(speed.overall_samples_per_s))
    if speed.step_time_s is None:
        return say("The log has no step times, so its throughput is not known.")
    parts: list[str] = []
    if rate := speed.tokens_per_s_per_device:
        tokens = say("{rate} tokens/s per device", rate=number(rate))
        parts.append(say("at most {rate}", rate=tokens) if speed.upper_bound else tokens)
    elif speed.samples_per_s:
        parts.append(say("{rate} samples/s", rate=number(speed.samples_per_s)))
    parts.append(say("{duration} a step", duration=duration(speed.step_time_s)))
    if (mfu := report.mfu) and report.peak_tflops:
        parts.append(say("MFU {mfu:.1f}% of a peak of {peak:g} TFLOP/s", mfu=mfu, peak=report.peak_tflops))
    elif mfu:
        parts.append(say("MFU {mfu:.1f}% as logged", mfu=mfu))
    if devices and devices > 1:
        return say("Speed on {devices:,} devices: {speed}.", devices=devices, speed=joined(COMMA, parts))
    return say("Speed: {speed}.", speed=joined(COMMA, parts))
