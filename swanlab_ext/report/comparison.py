"""The document of `swanlab-ext compare`."""

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.compare.alignment import Comparison, Difference, Errors, comparable
from swanlab_ext.analysis.compare.rules import REWARD_RULE
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.notices import without_hint
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series
from swanlab_ext.report.document import Block, Document, Heading, Mark, Paragraph, Plot, Table, settings_table
from swanlab_ext.report.plots import TITLES

_OF_RL = (metrics.EVAL_REWARD, metrics.ENTROPY, metrics.KL, metrics.RESPONSE_LENGTH, metrics.TRUNCATED_SHARE)


def comparison_document(result: Comparison, baseline: Run, candidate: Run, with_hints: bool) -> Document:
    lasting: str = say("none")
    if result.parting_step is not None:
        lasting = say("from step {step:,}", step=result.parting_step)
    facts: list[list[str]] = [
        [say("Baseline"), _about(baseline, result.baseline_steps)],
        [say("Candidate"), _about(candidate, result.candidate_steps)],
        [say("Steps compared"), f"{result.matched_steps:,} ({result.metric})"],
        [say("Lasting difference"), lasting],
        [say("Throughput"), _throughput(result)],
    ]
    checks = [
        [check.name, say("pass") if check.passed else say("FAIL"), check.found, check.limit] for check in result.checks
    ]
    blocks: list[Block] = [
        Paragraph(result.headline, "bad" if result.verdict == "fail" else "warn" if result.cautions else "good"),
        Table([], facts),
        Heading(say("Checks")),
        Table([say("Check"), say("Result"), say("Found"), say("Limit")], checks),
    ]
    if result.rule == REWARD_RULE:  # the errors of single steps are noise
        blocks += [_both(key, result, baseline, candidate) for key in dict.fromkeys([result.metric, *_OF_RL])]
    else:
        for key, errors in {result.metric: result.errors, metrics.GRAD_NORM: result.grad_norm_errors}.items():
            if errors:
                heading = Heading(say("Error of {key}", key=key))
                blocks += [heading, _table(errors), *_plots(key, result, baseline, candidate)]
    blocks += [Heading(say("Settings and versions that differ"))]
    blocks += settings_table([say("Baseline"), say("Candidate")], result.changed_settings)
    notes = result.warnings if with_hints else map(without_hint, result.warnings)
    return Document(
        say("Run comparison"), blocks + [Paragraph(say("Note: {note}", note=note), "note") for note in notes]
    )


def _about(run: Run, steps: int) -> str:
    state = labels.STATES[run.state]
    return say(
        "{name} ({format}, {state}, logged steps: {steps:,})",
        name=run.name,
        format=run.format,
        state=state,
        steps=steps,
    )


def _throughput(result: Comparison) -> str:
    if (ratio := result.throughput_ratio) is None:
        return say("unknown: the runs have no throughput at the same steps")
    change = say("{share:.1%} faster", share=ratio - 1) if ratio >= 1 else say("{share:.1%} slower", share=1 - ratio)
    return say(
        "the candidate is {change} (ratio {ratio:.3f} of {measure}, at the same steps, without warm-up and stalls)",
        change=change,
        ratio=ratio,
        measure=result.throughput_measure,
    )


def _table(errors: Errors) -> Table:
    named = {
        say("First step"): errors.first,
        say("Mean"): errors.mean,
        say("Largest"): errors.max,
        say("Largest relative"): errors.max_rel,
    }
    rows: list[list[str]] = [
        [
            name,
            f"{error.signed:+.6g}",
            f"{error.abs:.6g}",
            "-" if error.rel is None else f"{error.rel:.3%}",
            say("all {count:,}", count=errors.matched_steps) if error.step is None else f"{error.step:,}",
        ]
        for name, error in named.items()
    ]
    return Table([say("Error"), say("Candidate - baseline"), say("Absolute"), say("Relative"), say("Step")], rows, True)


def _marks(result: Comparison) -> list[Mark]:
    step = result.parting_step
    return [] if step is None else [Mark(step, step, say("they differ from here"))]


def _both(key: str, result: Comparison, baseline: Run, candidate: Run) -> Plot:
    """Plot one metric of both runs."""
    names = [
        say("{name}: {value}", name=say("Baseline"), value=baseline.name),
        say("{name}: {value}", name=say("Candidate"), value=candidate.name),
    ]
    lines = dict(zip(names, comparable(baseline, candidate, key), strict=True))
    return Plot(TITLES.get(key, key), {name: points for name, points in lines.items() if points}, _marks(result))


def _plots(key: str, result: Comparison, baseline: Run, candidate: Run) -> list[Plot]:
    difference = Difference.of(*comparable(baseline, candidate, key))
    signed = Series.of(difference.steps, difference.signed, difference.steps)
    relative = signed.with_values(100 * difference.rel).finite()
    return [
        _both(key, result, baseline, candidate),
        Plot(say("Candidate - baseline"), {say("Error"): signed}, _marks(result)),
        Plot(say("Relative error (%)"), {say("Error"): relative}, _marks(result)),
    ]
