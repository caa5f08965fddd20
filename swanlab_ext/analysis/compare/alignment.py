"""Whether two runs agree, step by step. `compare --json` prints the fields of `Comparison`."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from swanlab_ext.analysis.compare import rewards
from swanlab_ext.analysis.compare.rules import LOSS_RULE, REWARD_RULE, RULES
from swanlab_ext.analysis.figures.basics import basic_information
from swanlab_ext.analysis.figures.scaling import rates_at_same_steps
from swanlab_ext.analysis.findings.finding import step_range
from swanlab_ext.analysis.settings import changed_settings, one_sided_settings
from swanlab_ext.analysis.window import ends_within
from swanlab_ext.errors import SwanLabExtError, UsageError
from swanlab_ext.failures.wording import CAUSES
from swanlab_ext.formats import logs_mean_loss
from swanlab_ext.language import AND, COMMA, SEMICOLON, SPACE, Message, joined, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import contradict, short_model_name
from swanlab_ext.model.notices import WITH_HINT, with_hint, without_hint
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Floats, Ints, Series

_LASTING = 3  # matched steps in a row that must be off for the runs to have parted
_UNCOMPARED_SHARE = 0.1
_ROUNDING = 1 + 1e-9  # an error that is exactly the limit in decimals is within it


@dataclass
class Error:
    """Candidate minus baseline. `rel` is a fraction of the baseline, and None where that is 0."""

    signed: float
    abs: float
    rel: float | None
    step: int | None = None


@dataclass
class Errors:
    """The errors of one metric over the steps that both runs log."""

    matched_steps: int
    first: Error
    mean: Error
    max: Error  # at the step of the largest absolute error
    max_rel: Error


@dataclass
class Check:
    """One condition of the rule. The runs pass if they meet all."""

    name: str
    passed: bool
    found: str
    limit: str


@dataclass
class Comparison:
    """The verdict on two runs, and all that it rests on."""

    verdict: str
    rule: str
    metric: str
    baseline: str
    candidate: str
    matched_steps: int
    baseline_steps: int
    candidate_steps: int
    mean_abs_error: float | None
    mean_rel_error: float | None
    errors: Errors | None
    grad_norm_errors: Errors | None
    parting_step: int | None
    throughput_ratio: float | None
    throughput_measure: str | None
    checks: list[Check]
    thresholds: dict[str, float | None]
    changed_settings: dict[str, list[Any]]
    warnings: list[str] = field(default_factory=list)
    headline: str = ""
    cautions: list[str] = field(default_factory=list)  # what the verdict alone would hide; they are in the headline


@dataclass
class Difference:
    """Candidate minus baseline, at each step that both log."""

    steps: Ints
    signed: Floats
    rel: Floats  # infinite where only the baseline is 0

    @classmethod
    def of(cls, baseline: Series, candidate: Series) -> "Difference":
        steps, ours, theirs = np.intersect1d(baseline.steps, candidate.steps, True, True)
        signed = candidate.values[theirs] - baseline.values[ours]
        with np.errstate(divide="ignore", invalid="ignore"):
            return cls(steps, signed, np.where(signed == 0, 0, np.abs(signed / baseline.values[ours])))

    def errors(self) -> Errors | None:
        if not len(self.steps):
            return None
        size = np.abs(self.signed)
        mean = Error(float(self.signed.mean()), float(size.mean()), _finite(self.rel.mean()))
        return Errors(len(size), self._at(0), mean, self._at(int(size.argmax())), self._at(int(self.rel.argmax())))

    def _at(self, place: int) -> Error:
        signed = float(self.signed[place])
        return Error(signed, abs(signed), _finite(self.rel[place]), int(self.steps[place]))


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def compare(baseline: Run, candidate: Run, rule: str | None, metric: str | None, **given: float | None) -> Comparison:
    """Judge two RL runs by their rewards, and others by their losses, unless `rule` or `metric` says otherwise.

    The limits that are `given` override those of the rule.
    """
    if rule is not None and rule not in RULES:
        raise UsageError(say("There is no rule {name!r}. Choose from {names}.", name=rule, names=joined(COMMA, RULES)))
    both_rl = all(metrics.REWARD in run.series for run in (baseline, candidate))
    metric = metric or (metrics.REWARD if both_rl or rule == REWARD_RULE else metrics.LOSS)
    rule = rule or (REWARD_RULE if metric == metrics.REWARD else LOSS_RULE)
    limits = RULES[rule] | {name: limit for name, limit in given.items() if limit is not None}
    logged = [_logged_steps(run, metric) for run in (baseline, candidate)]
    if not len(np.intersect1d(logged[0], logged[1])):
        ranges = joined(AND, (step_range(int(steps[0]), int(steps[-1])) for steps in logged))
        raise SwanLabExtError(
            say(
                "The runs have no step of {key} in common (they log steps {ranges}). Nothing was compared.",
                key=metric,
                ranges=ranges,
            )
        )
    curves = comparable(baseline, candidate, metric)
    difference = Difference.of(*curves)
    errors = difference.errors()
    norm_errors = Difference.of(baseline.get(metrics.GRAD_NORM), candidate.get(metrics.GRAD_NORM)).errors()
    checks = [_finite_check(baseline, candidate, metric, difference.steps)] if metric == metrics.LOSS else []
    sides = {say("The candidate"): candidate, say("The baseline"): baseline}
    crashed = [run for run in sides.values() if run.state == "crashed" and ends_within(run)]
    cautions: list[str] = [
        say("{side} {what}.", side=side, what=_crash_of(run)) for side, run in sides.items() if run in crashed
    ]
    cautions += _setup_cautions(baseline, candidate)
    if errors and rule == REWARD_RULE:
        whole, fifths = rewards.mean_rewards(curves[0], curves[1], limits)
        checks += [_reward_check(say("mean reward"), whole), _reward_check(say("reward at the end"), fifths[-1])]
        checks += _checks(errors, {name: limit for name, limit in limits.items() if not name.startswith("mean_")})
        apart = takewhile(lambda fifth: not fifth.agree, reversed(fifths))
        start = min((fifth.first_step for fifth in apart), default=np.inf)
        parting_step = min(
            difference.steps[(difference.steps >= start) & (difference.signed != 0)].tolist(), default=None
        )
        cautions += rewards.reward_cautions(baseline, candidate, fifths[-1])
    else:
        checks += _checks(errors, limits) if errors else []
        parting_step = _parting_step(difference, limits)
        if parting_step is not None:
            later = difference.rel[difference.steps >= parting_step]
            drift = {"step": parting_step, "error": float(later[np.isfinite(later)].max(initial=0))}
            cautions.append(say("Warning: the runs drift apart from step {step:,}, by up to {error:.1%}.", **drift))
    if errors and metric == metrics.LOSS and np.isfinite(limits.get("grad_norm_rel", np.inf)):
        checks += _norm_checks(baseline, candidate, norm_errors, limits["grad_norm_rel"], difference.steps)
    if candidate in crashed:
        checks.insert(0, Check(say("the candidate did not crash"), False, _crash_of(candidate), "-"))
    if errors:
        first, last = difference.steps[[0, -1]].tolist()
        before = first - np.diff(difference.steps[:2]).max(initial=1)  # the first value stands for its whole interval
        if any(((steps > last) | (steps <= before)).mean() > _UNCOMPARED_SHARE for steps in logged):
            cautions.append(say("Only steps {steps} were compared.", steps=step_range(first, last)))
    rates = rates_at_same_steps(baseline, candidate)
    warnings = _interval_notes(baseline, candidate, metric)
    passed = all(check.passed for check in checks)
    verdict = say("PASS by the {rule} rule.", rule=rule) if passed else say("FAIL by the {rule} rule.", rule=rule)
    return Comparison(
        verdict="pass" if passed else "fail",
        rule=rule,
        metric=metric,
        baseline=baseline.name,
        candidate=candidate.name,
        matched_steps=len(difference.steps),
        baseline_steps=len(logged[0]),
        candidate_steps=len(logged[1]),
        mean_abs_error=errors.mean.abs if errors else None,
        mean_rel_error=errors.mean.rel if errors else None,
        errors=errors,
        grad_norm_errors=norm_errors,
        parting_step=parting_step,
        throughput_ratio=rates[1][1] / rates[1][0] if rates else None,
        throughput_measure=rates[0] if rates else None,
        checks=checks,
        thresholds={name: _finite(limit) for name, limit in limits.items()},
        changed_settings=changed_settings([baseline, candidate]) | one_sided_settings(baseline, candidate),
        warnings=warnings + [_of_run(run, notice) for run in (baseline, candidate) for notice in run.notices],
        headline=joined(SPACE, [verdict, *cautions]),
        cautions=cautions,
    )


def _setup_cautions(baseline: Run, candidate: Run) -> list[str]:
    """Say if the two runs do not train the same thing, so that a pass means little and a fail is no surprise."""
    cautions: list[str] = []
    one, other = (short_model_name(str(basic_information(run)["model"] or "")) for run in (baseline, candidate))
    if one and other and one.lower() != other.lower():
        cautions.append(say("The models differ: {baseline} and {candidate}.", baseline=one, candidate=other))
    elif contradict(baseline.config, candidate.config, "run/layers", "run/hidden_size", "run/experts"):
        cautions.append(say("The models differ in size."))
    if contradict(baseline.config, candidate.config, "run/global_batch_size"):
        sizes = {"baseline": baseline.fact("global_batch_size"), "candidate": candidate.fact("global_batch_size")}
        cautions.append(say("The global batch sizes differ: {baseline} and {candidate}.", **sizes))
    return cautions


def _interval_notes(baseline: Run, candidate: Run, metric: str) -> list[str]:
    if _needs_windows(baseline, candidate, metric):
        return [say("The runs log at different intervals, so their mean losses over the same steps are compared.")]
    if _interval_of(baseline.get(metric)) != _interval_of(candidate.get(metric)):
        return [say("The runs log at different intervals, so only the steps that both log are compared.")]
    return []


def _reward_check(name: str, means: rewards.MeanRewards) -> Check:
    found = say(
        "{candidate:.4g} against {baseline:.4g}, over steps {steps}",
        candidate=means.candidate,
        baseline=means.baseline,
        steps=step_range(means.first_step, means.last_step),
    )
    limit = say("a gap of {limit:.2g}, or of {noise:.2g} from noise", limit=means.limit, noise=means.noise)
    return Check(name, means.agree, found, limit)


def _of_run(run: Run, notice: str) -> str:
    """Put the run's name before its notice, and keep the hint apart."""
    named = say("{name}: {value}", name=run.name, value=without_hint(notice))
    if isinstance(notice, Message) and notice.code is WITH_HINT:
        return with_hint(named, notice.values["hint"])
    return named


def _crash_of(run: Run) -> str:
    cause = CAUSES.get(run.failure.kind, run.failure.kind) if run.failure else say("unknown")
    return say("crashed after step {step:,} (cause: {cause})", step=run.last_step, cause=cause)


def _lost_steps(run: Run, key: str) -> Ints:
    """Return the steps at which the value was not finite, and so is not in its series."""
    return np.setdiff1d(run.get(metrics.NONFINITE).steps, run.get(key).steps)


def _logged_steps(run: Run, metric: str) -> Ints:
    steps = run.get(metric).steps
    if metric == metrics.LOSS:
        steps = np.union1d(steps, _lost_steps(run, metric))
    if not len(steps):
        keys = ", ".join(sorted(key for key in run.series if key.startswith(("train/", "eval/")))[:12])
        raise SwanLabExtError(
            say("{name} has no {key}. Choose one with --metric, such as {keys}.", name=run.name, key=metric, keys=keys)
        )
    return steps


def _finite_check(baseline: Run, candidate: Run, key: str, matched: Ints) -> Check:
    sides = {say("baseline"): baseline, say("candidate"): candidate}
    # Both runs may skip the same steps while an fp16 loss scale settles, if they go on afterwards.
    shared = np.intersect1d(_lost_steps(baseline, key), _lost_steps(candidate, key))
    shared = shared[shared < (matched[-1] if len(matched) else -1)]
    lost = {side: np.setdiff1d(_lost_steps(run, key), shared) for side, run in sides.items()}
    found = [
        say("the {side} is not finite at {count:,} steps, first at {first:,}", side=side, count=len(s), first=s[0])
        for side, s in lost.items()
        if len(s)
    ]
    return Check(
        say("{key} is finite", key=key), not found, joined(SEMICOLON, found) or say("yes"), say("on both sides")
    )


def _within(name: str, error: Error, absolute: float | None, relative: float | None) -> Check:
    passed = absolute is not None and error.abs <= absolute * _ROUNDING
    passed |= relative is not None and (np.inf if error.rel is None else error.rel) <= relative * _ROUNDING
    found = f"{error.abs:.6g}" + (f" ({error.rel:.3%})" if error.rel is not None else "")
    limit = [f"{absolute:g}"] if absolute is not None else []
    limit += [f"{100 * relative:g}%"] if relative is not None else []
    where = None if error.step is None else say("at step {step:,}", step=error.step)
    return Check(name, bool(passed), joined(SPACE, [found, where]), joined(say(" or "), limit))


def _checks(errors: Errors, limits: dict[str, float]) -> list[Check]:
    measured = (
        ("first", say("first step"), errors.first),
        ("mean", say("mean error"), errors.mean),
        ("step", say("every step"), errors.max_rel),
    )
    return [
        _within(name, error, limits.get(f"{key}_abs"), limits.get(f"{key}_rel"))
        for key, name, error in measured
        if f"{key}_abs" in limits or f"{key}_rel" in limits
    ]


def _norm_checks(baseline: Run, candidate: Run, errors: Errors | None, limit: float, matched: Ints) -> list[Check]:
    finite = _finite_check(baseline, candidate, metrics.GRAD_NORM, matched)
    if errors is None and finite.passed:
        raise SwanLabExtError(
            say("The rule needs gradient norms, and the runs share none. To judge the loss alone: --grad-norm-rel inf")
        )
    return [finite] + ([_within(say("every gradient norm"), errors.max_rel, None, limit)] if errors else [])


def _parting_step(difference: Difference, limits: dict[str, float]) -> int | None:
    """Return the first of several steps in a row that are off by more than the rule allows."""
    off = difference.rel > limits.get("step_rel", limits.get("mean_rel", 0)) * _ROUNDING
    if "step_rel" not in limits:
        off &= np.abs(difference.signed) > limits.get("mean_abs", 0) * _ROUNDING
    if not off.any():
        return None
    lasting = np.lib.stride_tricks.sliding_window_view(np.append(off, [True] * (_LASTING - 1)), _LASTING).all(axis=1)
    return int(difference.steps[lasting.argmax()]) if lasting.any() else None


def _interval_of(points: Series) -> int:
    return int(np.median(np.diff(points.steps))) if len(points) > 1 else 1


def _needs_windows(baseline: Run, candidate: Run, key: str) -> bool:
    """Whether a logged value is the mean since the last one, and the runs don't log equally often."""
    one, other = baseline.get(key), candidate.get(key)
    are_means = all(_interval_of(run.get(key)) == 1 or logs_mean_loss(run.format) for run in (baseline, candidate))
    differ = min(len(one), len(other)) > 1 and _interval_of(one) != _interval_of(other)
    return key == metrics.LOSS and differ and are_means


def comparable(baseline: Run, candidate: Run, key: str) -> list[Series]:
    """Return both series as logged, or else as means over the windows between the steps that both log."""
    curves = [baseline.get(key), candidate.get(key)]
    if not _needs_windows(baseline, candidate, key):
        return curves
    ends, means = np.intersect1d(curves[0].steps, curves[1].steps), []
    starts = [max(int(points.steps[0]) - _interval_of(points), 0) for points in curves]
    for points, start in zip(curves, starts, strict=True):
        spans, places = np.maximum(np.diff(points.steps, prepend=start), 1), points.steps.searchsorted(ends)
        totals, steps = (np.diff(np.cumsum(part)[places], prepend=0) for part in (points.values * spans, spans))
        means.append(Series(ends, totals / steps, points.times[places]))
    # If they began at different steps, so did their first windows.
    return [points.take(slice(int(starts[0] != starts[1]), None)) for points in means]
