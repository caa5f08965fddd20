"""The document of `swanlab-ext compare`."""

from dataclasses import replace

import numpy as np

from swanlab_ext.analysis import labels
from swanlab_ext.analysis.compare.alignment import Comparison, Difference, Errors, comparable
from swanlab_ext.analysis.compare.rewards import mean_rewards
from swanlab_ext.analysis.compare.rules import REWARD_RULE
from swanlab_ext.analysis.settings import swept_settings
from swanlab_ext.formats import framework_name
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.notices import without_hint
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series
from swanlab_ext.report.document import Block, Document, Heading, Mark, Paragraph, Plot, Table, settings_table
from swanlab_ext.report.plots import TITLES

_OF_RL = (metrics.EVAL_REWARD, metrics.ENTROPY, metrics.KL, metrics.RESPONSE_LENGTH, metrics.TRUNCATED_SHARE)
_ON_MEAN, _ON_STEPS = say("limit on the mean"), say("limit on every step")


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
        *_sweep_hint(baseline, candidate),
        Table([], facts),
        Heading(say("Checks")),
        Table([say("Check"), say("Result"), say("Found"), say("Limit")], checks),
        replace(_both(result.metric, baseline, candidate), marks=_marks(result), is_large=True),
    ]
    if result.rule == REWARD_RULE:  # the errors of single steps are noise
        blocks += [_mean_rewards(result, baseline, candidate)] if result.errors else []
        shared = [key for key in _OF_RL if key != result.metric and baseline.get(key) and candidate.get(key)]
        blocks += [_both(key, baseline, candidate) for key in shared]
    else:
        for key, errors in {result.metric: result.errors, metrics.GRAD_NORM: result.grad_norm_errors}.items():
            if errors:
                heading = Heading(say("Error of {key}", key=key))
                blocks += [heading, _table(errors), *_error_plots(key, result, baseline, candidate)]
    # Two frameworks name their settings differently, so most are stated by only one.
    is_one_framework = baseline.format == candidate.format
    settings = {
        key: values for key, values in result.changed_settings.items() if is_one_framework or None not in values
    }
    blocks += [Heading(say("Settings and versions that differ"))]
    blocks += settings_table([say("Baseline"), say("Candidate")], settings)
    notes = result.warnings if with_hints else map(without_hint, result.warnings)
    title = say("{candidate} against {baseline}", candidate=candidate.name, baseline=baseline.name)
    return Document(title, blocks + [Paragraph(say("Note: {note}", note=note), "note") for note in notes])


def _sweep_hint(baseline: Run, candidate: Run) -> list[Paragraph]:
    swept = joined(COMMA, swept_settings(baseline, candidate))
    hint = say(
        "These look like two runs of a sweep, since they differ in {names}. This only checks that they agree. "
        "To see which is better, use `swanlab-ext list --sort eval`.",
        names=swept,
    )
    return [Paragraph(hint)] if swept else []


def _about(run: Run, steps: int) -> str:
    state = labels.STATES[run.state]
    return say(
        "{name} ({format}, {state}, logged steps: {steps:,})",
        name=run.name,
        format=framework_name(run.format) or run.format,
        state=state,
        steps=steps,
    )


def _throughput(result: Comparison) -> str:
    if (ratio := result.throughput_ratio) is None:
        return say("unknown: too few steps have a throughput in both runs")
    change = say("{share:.1%} faster", share=ratio - 1) if ratio >= 1 else say("{share:.1%} slower", share=1 - ratio)
    return say(
        "the candidate is {change} (ratio {ratio:.3f} of {measure}, at the same steps, without warm-up and stalls)",
        change=change,
        ratio=ratio,
        measure=labels.UNITS.get(result.throughput_measure or ""),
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


def _names(baseline: Run, candidate: Run) -> list[str]:
    sides = {say("Baseline"): baseline, say("Candidate"): candidate}
    return [say("{name}: {value}", name=side, value=run.name) for side, run in sides.items()]


def _both(key: str, baseline: Run, candidate: Run) -> Plot:
    """Plot one metric of both runs."""
    lines = dict(zip(_names(baseline, candidate), comparable(baseline, candidate, key), strict=True))
    return Plot(TITLES.get(key, key), {name: points for name, points in lines.items() if points})


def _mean_rewards(result: Comparison, baseline: Run, candidate: Run) -> Plot:
    """Plot the means of each fifth of the steps, and how far the candidate's may be from the baseline's."""
    limits = {name: np.inf if limit is None else limit for name, limit in result.thresholds.items()}
    one, other = comparable(baseline, candidate, result.metric)
    _, fifths = mean_rewards(one, other, limits)
    steps = [fifth.last_step for fifth in fifths]
    level = Series.of(steps, [fifth.baseline for fifth in fifths], steps)
    means = level, Series.of(steps, [fifth.candidate for fifth in fifths], steps)
    gaps = np.array([max(fifth.limit, fifth.noise) for fifth in fifths])
    return Plot(
        say("Mean of each fifth of the steps"),
        dict(zip(_names(baseline, candidate), means, strict=True)),
        limits=[(say("Limit"), level.with_values(level.values + side * gaps).finite()) for side in (-1, 1)],
    )


def _error_plots(key: str, result: Comparison, baseline: Run, candidate: Run) -> list[Plot]:
    difference = Difference.of(*comparable(baseline, candidate, key))
    signed = Series.of(difference.steps, difference.signed, difference.steps)
    absolute = Plot(say("Candidate - baseline"), {say("Error"): signed})
    relative = Plot(say("Relative error (%)"), {say("Error"): signed.with_values(100 * difference.rel).finite()})

    def draw_limit(plot: Plot, label: str, name: str, factor: int) -> None:
        if (limit := result.thresholds.get(name)) is not None:
            ends = difference.steps[[0, -1]]
            plot.limits.append((label, Series.of(ends, [factor * limit] * 2, ends)))

    if key != result.metric:  # the gradient norms, which may still agree where the losses have parted
        if result.metric == metrics.LOSS:
            draw_limit(relative, _ON_STEPS, "grad_norm_rel", 100)
        return [_both(key, baseline, candidate), absolute, relative]
    absolute.marks = relative.marks = _marks(result)
    draw_limit(absolute, _ON_MEAN, "mean_abs", -1)
    draw_limit(absolute, _ON_MEAN, "mean_abs", 1)
    draw_limit(relative, _ON_MEAN, "mean_rel", 100)
    draw_limit(relative, _ON_STEPS, "step_rel", 100)
    return [absolute, relative]
