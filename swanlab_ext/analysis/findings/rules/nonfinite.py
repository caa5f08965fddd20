"""NaN or Inf, in training or in evaluations."""

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.figures.timeline import evaluation_steps
from swanlab_ext.analysis.findings.finding import Finding, at_steps, without_flood
from swanlab_ext.analysis.findings.rule import CURVE_PLOTS, Rule, Subject
from swanlab_ext.language import SEMICOLON, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Ints

_LOSS_SCALE = "train/loss_scale"
_FEWEST_DEAD_ROWS = 3
_MOST_SKIPPED = 2  # logged steps in a row. An fp16 loss scale skips a step whenever it has grown too large.
_NO_NEED = say("Nothing needs to be done.")


class NonFinite(Rule):
    """A loss or the gradient norm is not a number. It is critical unless training went on properly."""

    label = say("NaN or Inf")
    severity = "critical"
    advice = say("Train again from before it, with a lower learning rate or in bf16, and check that step's data.")
    advice_for_evaluations = say(
        "Check the evaluation set for samples with no labels left after truncation, and its precision."
    )
    plots = (*CURVE_PLOTS, metrics.GRAD_NORM)
    shares_root_with = ("not_learning", "divergence", "truncation", "zero_advantage", "length_collapse")

    def may_share_root(self, finding: Finding, other: Finding) -> bool:
        return finding.pattern is None and super().may_share_root(finding, other)

    def check(self, subject: Subject) -> list[Finding]:
        marks = subject.run.get(metrics.NONFINITE).steps
        if not len(marks):
            return []
        in_evaluations = _marks_of_evaluations(subject.run, marks)
        is_marked = np.isin(subject.steps, np.setdiff1d(marks, in_evaluations))
        stretches = [self._in_training(subject, *rows) for rows in robust.stretches(is_marked, gap=5)]
        findings = without_flood(stretches, say("stretches of non-finite steps"))
        if len(in_evaluations):
            first, last, count = in_evaluations[0], in_evaluations[-1], len(in_evaluations)
            evidence = say(
                "the evaluation loss was NaN or infinite {when} ({count:,} of {total:,} times), "
                "but not the training loss",
                count=count,
                total=count + len(subject.run.get(metrics.EVAL_LOSS)),
                when=at_steps(first, last),
            )
            details = {"pattern": "evaluation", "severity": "warning", "advice": self.advice_for_evaluations}
            findings.append(self.finding(first, last, evidence, 0, count=count, **details))
        return findings

    def _in_training(self, subject: Subject, first_row: int, last_row: int) -> Finding:
        first, last, end = subject.steps[[first_row, last_row, -1]].tolist()
        outcome = say("and has not been finite since") if last == end else _death_after(subject.run, last)
        evidence = say(
            "the loss or gradient norm was NaN or infinite {when}, {outcome}",
            when=at_steps(first, last),
            outcome=outcome or say("and then recovered"),
        )
        if outcome:
            return self.finding(first, end, evidence, len(subject.steps) + 1)
        rows = last_row - first_row + 1
        scale = subject.run.get(_LOSS_SCALE)
        if first_row == 0 and len(scale) and scale.values[0] > 1:
            evidence = joined(SEMICOLON, [evidence, say("this is usual while an fp16 loss scale settles")])
            return self.finding(first, last, evidence, rows, pattern="loss scale", severity="info", advice=_NO_NEED)
        if rows <= _MOST_SKIPPED and np.isin([first, last], subject.run.get(metrics.LOSS).steps).all():
            evidence = say("the gradient overflowed {when}, and training went on", when=at_steps(first, last))
            return self.finding(first, last, evidence, rows, severity="info", advice=_NO_NEED)
        return self.finding(first, last, evidence, rows, severity="warning")


def _marks_of_evaluations(run: Run, marks: Ints) -> Ints:
    """Return the marks at which an evaluation lost its loss. A mark does not say which value it stands for."""
    if metrics.LOSS not in run.series:
        return marks[:0]
    in_training = [
        points.steps
        for key, points in run.series.items()
        if metrics.is_loss_or_norm(key) and not key.startswith((*metrics.EVALUATION_PREFIXES, "single_value/"))
    ]
    is_whole = np.all([np.isin(marks, steps) for steps in in_training], axis=0)
    # An evaluation between two training rows shows in no series of training, but neither does a row of only NaN.
    loss_steps = run.series[metrics.LOSS].steps
    interval = int(np.diff(loss_steps).min()) if len(loss_steps) > 1 else 1
    is_between_rows = (marks % interval != loss_steps[-1] % interval) & (marks < loss_steps[-1] + interval)
    is_unexplained = (is_whole | is_between_rows) & ~np.isin(marks, run.get(metrics.EVAL_LOSS).steps)
    evaluated = evaluation_steps(run)
    # Skipped steps are marked beside a finite loss too. Trainers that skip log a loss scale.
    has_no_other_cause = _LOSS_SCALE not in run.series and not len(evaluated) and len(marks) < len(loss_steps)
    return marks[is_unexplained & (np.isin(marks, evaluated) | has_no_other_cause)]


def _death_after(run: Run, step: int) -> str | None:
    """Say so if the numbers after this step are finite, but show that nothing is trained."""
    loss = run.get(metrics.LOSS).since(step + 1).values
    norm = run.get(metrics.GRAD_NORM)
    later_norms = norm.since(step + 1).values
    if len(later_norms) >= _FEWEST_DEAD_ROWS and not later_norms.any():
        # Some frameworks always print a norm of 0. Then the loss tells.
        is_loss_flat = len(loss) > 0 and np.ptp(loss) <= 0.03 * abs(loss[0])
        if norm.values.any() or is_loss_flat:
            return say("and the gradient norm has been 0 since")
    if metrics.REWARD not in run.series and len(loss) >= _FEWEST_DEAD_ROWS and np.ptp(loss) == 0:
        return say("and the loss has been exactly {value:.6g} since", value=loss[0])
    return None
