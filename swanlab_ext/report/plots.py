"""A run's plots, with its findings, saves and restarts marked."""

from dataclasses import replace

import numpy as np

from swanlab_ext.analysis.assessment import RunReport
from swanlab_ext.analysis.figures.evaluation import PREFERENCE_MARGIN, preference_accuracy_key
from swanlab_ext.analysis.figures.performance import memory_series
from swanlab_ext.analysis.findings.rules import RULES
from swanlab_ext.analysis.resuming import completed_saves
from swanlab_ext.analysis.window import ends_within
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import NUMBERED_ROWS
from swanlab_ext.model.run import Run
from swanlab_ext.report.conclusion import has_fault
from swanlab_ext.report.document import Mark, Plot

_OF_RL = {
    metrics.ENTROPY: say("Entropy (nats a token)"),
    metrics.KL: say("KL to the reference (nats a token)"),
    metrics.RESPONSE_LENGTH: say("Answer length (tokens)"),
    metrics.TRUNCATED_SHARE: say("Share of answers that are cut off"),
    metrics.ZERO_ADVANTAGE_SHARE: say("Share of groups with equal rewards"),
    metrics.ROLLOUT_PROB_DIFF: say("Rollout against training (probabilities)"),
    metrics.ROLLOUT_LOGPROB_DIFF: say("Rollout against training (log-probabilities)"),
}
TITLES = {
    metrics.LOSS: say("Training loss"),
    metrics.REWARD: say("Reward"),
    metrics.EVAL_LOSS: say("Evaluation loss"),
    metrics.EVAL_REWARD: say("Validation score"),
    **_OF_RL,
    PREFERENCE_MARGIN: say("Margin of the chosen answer"),
    metrics.TOKENS_PER_S: say("Throughput (tokens/s per device)"),
    metrics.SAMPLES_PER_S: say("Throughput (samples/s)"),
    metrics.STEP_TIME: say("Step time (s)"),
    metrics.GRAD_NORM: say("Gradient norm"),
    metrics.LEARNING_RATE: say("Learning rate"),
}
_PLOTTED_TOGETHER = (metrics.LOSS, metrics.EVAL_LOSS, metrics.REWARD, metrics.EVAL_REWARD, metrics.TOKENS_PER_S)
_MOST_RESTARTS = 20
_MOST_MEMORY_LINES = 4


def plots_of(report: RunReport) -> list[Plot]:
    """Plot the loss or reward, what else the run learned, and how it ran. A plot with no line is not drawn."""
    run = report.run

    def plot(key: str, title: str | None = None) -> Plot:
        lines = {key: run.series[key]} if key in run.series else {}
        return Plot(title or TITLES.get(key, key), lines, _marks(report, key))

    saves = sorted(completed_saves(run))
    plots = [replace(plot(run.convergence_key), saves=saves, is_large=True)]
    if evaluations := report.measure:
        marks = _marks(report, metrics.EVAL_LOSS)
        if best := report.best_checkpoint:
            marks.append(Mark(best.step, best.step, say("best"), "best"))
        lines = {evaluations.key: evaluations.points}  # the mean of several sets is no series of the run
        plots.append(replace(plot(evaluations.key), lines=lines, marks=marks, saves=saves))
        if evaluations.key not in (metrics.EVAL_LOSS, metrics.EVAL_REWARD):
            plots.append(plot(metrics.EVAL_LOSS))
    if accuracy_key := preference_accuracy_key(run):
        plots.append(plot(accuracy_key, say("Share of pairs ranked right")))
    memory = sorted(memory_series(run).items(), key=lambda item: -item[1].values.max())[:_MOST_MEMORY_LINES]
    return [
        *plots,
        *map(plot, (PREFERENCE_MARGIN, *_OF_RL)),
        plot(metrics.GRAD_NORM),
        plot(metrics.LEARNING_RATE),
        plot(metrics.TOKENS_PER_S if metrics.TOKENS_PER_S in run.series else metrics.SAMPLES_PER_S),
        replace(plot(metrics.STEP_TIME), ceiling=_step_time_ceiling(report), saves=saves),
        Plot(say("Device memory (GiB)"), dict(memory), _marks(report, metrics.PEAK_MEMORY)),
    ]


def together(runs: list[Run]) -> list[Plot]:
    """Plot each of the main metrics with one line for each run."""
    plots = []
    for key in _PLOTTED_TOGETHER:
        # A policy's loss is near 0 by design, and would only flatten the others.
        plotted = [run for run in runs if not (key.endswith("/loss") and metrics.REWARD in run.series)]
        lines = {run.name: run.series[key] for run in plotted if key in run.series and not run.fact(NUMBERED_ROWS)}
        plots.append(Plot(TITLES[key], lines if len(lines) > 1 else {}))
    return plots


def _marks(report: RunReport, key: str) -> list[Mark]:
    findings = [finding for finding in report.findings if key in RULES[finding.kind].plots]
    marks = [Mark(first, last, RULES[finding.kind].label) for finding in findings for first, last in finding.places()]
    restarts = report.run.get(metrics.RESTART).steps.tolist()[:_MOST_RESTARTS]
    marks += [Mark(step, step, RULES["restart"].label, "event") for step in restarts]
    if report.failure and ends_within(report.run):
        label, tone = (say("failure"), "bad") if has_fault(report) else (say("stopped"), "event")
        marks.append(Mark(report.last_step, report.last_step, label, tone))
    return marks


def _step_time_ceiling(report: RunReport) -> float | None:
    steady = report.run.get(metrics.STEP_TIME)
    for first, last in report.throughput.warm_up_steps:
        steady = steady.take((steady.steps < first) | (steady.steps > last))
    steady = steady.take(~np.isin(steady.steps, report.throughput.stalled_steps))
    return 1.15 * float(steady.values.max()) if steady else None
