"""Seeded synthetic runs: planted events must be found, and healthy noise must not be."""

import numpy as np
import pytest

from swanlab_ext import Run, Series
from swanlab_ext.analysis.figures.convergence import convergence
from swanlab_ext.analysis.figures.evaluation import best_checkpoint, evaluations_of
from swanlab_ext.analysis.figures.throughput import steady_throughput
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.findings.search import find_all, findings_of

LOSS, TIME, MEMORY = "train/loss", "perf/step_time_s", "perf/peak_memory_gb"


def healthy(seed):
    """200 to 5,000 rows. Loss noise of 1 to 8%, white, skewed or correlated; step-time noise of 0.5 to 4%."""
    random = np.random.default_rng(seed)
    count = int(random.choice([200, 500, 1000, 5000]))
    steps = np.arange(1, count + 1)
    scatter = random.normal(0, random.uniform(0.01, 0.08), count)
    if seed % 3 == 1:
        scatter = np.expm1(scatter)
    elif seed % 3 == 2:
        scatter = np.convolve(scatter, [0.8, 0.5, 0.3], "same")
    loss = (1.5 + 8 * np.exp(-steps / (count * random.uniform(0.02, 0.4)))) * (1 + scatter)
    time = 2 * np.exp(random.normal(0, random.uniform(0.005, 0.04), count))
    time[:3] *= [30, 3, 1.5]
    memory = np.maximum.accumulate(50 + random.normal(0, 0.5, count))
    return random, steps, {LOSS: loss, TIME: time, MEMORY: memory}


def as_run(steps, columns, **marks):
    times = np.cumsum(columns[TIME])
    series = {key: Series.of(steps, values, times) for key, values in columns.items()}
    series |= {key: Series.of(at, np.ones(len(at)), np.interp(at, steps, times)) for key, at in marks.items()}
    return Run("run", "test", series=series)


def planted(kind, seed):
    random, steps, columns = healthy(seed)
    at = int(random.uniform(0.3, 0.7) * len(steps))
    ramp = np.linspace(0, 1, len(steps) - at)
    if kind == "loss_spike":
        columns[LOSS][at : at + random.integers(1, 6)] *= random.uniform(1.7, 4)
    elif kind == "divergence":
        columns[LOSS][at:] += ramp * columns[LOSS][at] * random.uniform(1, 3)
    elif kind == "slow_steps":
        columns[TIME][at : at + random.integers(1, 4)] *= random.uniform(1.4, 5)
    elif kind == "slowdown":
        columns[TIME][at:] *= random.uniform(1.12, 1.6)
    else:
        columns[MEMORY][at:] += ramp * random.uniform(4, 12)
    return as_run(steps, columns), at + 1, len(steps)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["loss_spike", "divergence", "slow_steps", "slowdown", "memory_growth"])
def test_planted_events_are_found_once_and_in_place(kind):
    found = extras = 0
    for seed in range(100):
        run, step, count = planted(kind, seed)
        slack = {"divergence": count // 5, "memory_growth": count // 8, "slowdown": 20}.get(kind, 0)
        findings = find_all(run)
        hits = [f for f in findings if f.kind == kind and abs(f.first_step - step) <= slack]
        found, extras = found + len(hits), extras + len(findings) - len(hits)
    print(f"{kind}: {found} of 100 found, {extras} other findings")
    assert found >= 95 and extras <= 10


@pytest.mark.slow
def test_healthy_runs_get_next_to_none():
    false = [finding for seed in range(1000, 1300) for finding in find_all(as_run(*healthy(seed)[1:]))]
    print(f"{len(false)} findings in 300 healthy runs")
    assert len(false) <= 30


@pytest.mark.parametrize(
    ("marks", "pattern"),
    [
        ({}, "periodic"),
        ({"eval/loss": [75, 200]}, "periodic"),
        ({"events/checkpoint": range(49, 200, 50)}, "checkpoint"),
        ({"eval/loss": range(50, 201, 50)}, "evaluation"),
    ],
)
def test_regular_slow_steps_are_one_finding_that_names_the_pattern(marks, pattern):
    steps, time = np.arange(1, 201), np.full(200, 1.01)
    time[49::50], time[122] = 3, 2
    findings = find_all(as_run(steps, {TIME: time}, **{key: list(at) for key, at in marks.items()}))
    assert [(f.pattern, f.period, f.first_step, f.last_step) for f in findings] == [
        (pattern, 50, 50, 200),
        ("random", None, 123, 123),
    ]


def test_longer_responses_are_no_slowdown():
    time = np.linspace(1, 3, 300)
    assert find_all(as_run(np.arange(300), {TIME: time, "perf/tokens_per_s_per_device": np.full(300, 500.0)})) == []


def test_a_collapsing_reward_and_a_long_spike():
    random, steps = np.random.default_rng(0), np.arange(2000)
    reward = np.where(steps < 1500, 0.8, 0.1) + random.normal(0, 0.03, 2000)
    loss = np.where((steps >= 900) & (steps < 1000), 4, 2) + random.normal(0, 0.03, 2000)
    for key, values, expected in (("train/reward", reward, ("divergence", 1500)), (LOSS, loss, ("loss_spike", 900))):
        (finding,) = find_all(as_run(steps, {TIME: np.ones(2000), key: values}))
        assert (finding.kind, finding.first_step) == (expected[0], pytest.approx(expected[1], abs=15))


def test_steady_state_is_total_over_total_without_warm_up_after_each_start():
    time = np.array([90, 9, *[1, 2] * 14, 80, *[1, 2] * 15], float)
    columns = {TIME: time, "perf/tokens_per_s_per_device": 600 / time}
    run = as_run(np.arange(1, 62), columns, **{"events/restart": [31], "health/nonfinite": [40, 41]})
    speed = steady_throughput(run)
    assert (speed.tokens_per_s_per_device, speed.warm_up_steps) == (pytest.approx(400), [(1, 2), (31, 31)])
    assert [(f.kind, f.first_step, f.last_step) for f in find_all(run)] == [("nonfinite", 40, 41), ("restart", 31, 31)]


def kinds(**columns):
    count = len(next(iter(columns.values())))
    named = {f"train/{name}": values for name, values in columns.items()}
    return [(f.kind, f.first_step) for f in find_all(as_run(np.arange(1, count + 1), {TIME: np.ones(count), **named}))]


def test_a_spike_in_the_first_steps_and_one_of_the_gradient_alone():
    loss = 3 + 9 * np.exp(-np.arange(20) / 8)
    assert kinds(loss=loss) == []
    assert kinds(loss=np.where(np.arange(20) == 2, 22, loss)) == [("loss_spike", 3)]
    norm = np.random.default_rng(0).lognormal(0, 0.2, 20)
    assert kinds(loss=loss, grad_norm=np.where(np.arange(20) == 11, 40, norm)) == [("grad_spike", 12)]


def test_not_learning_needs_more_than_a_flat_curve_or_a_norm_that_is_not_computed():
    noise = np.random.default_rng(0).normal(0, 0.01, 200)
    assert kinds(loss=11.9 + noise) == kinds(loss=2 + noise, grad_norm=np.zeros(200)) == [("not_learning", 1)]
    assert kinds(loss=2 + noise) == kinds(loss=np.linspace(9, 2, 200), grad_norm=np.zeros(200)) == []


def test_a_negative_reward_that_rises_steadily_is_improving():
    reward = np.linspace(-0.6, -0.3, 160) + np.random.default_rng(0).normal(0, 0.08, 160)
    assert (
        convergence(Subject(as_run(np.arange(160), {TIME: np.ones(160), "train/reward": reward}))).trend == "improving"
    )


def test_a_slow_first_steady_step_is_compared_with_its_neighbours_and_not_with_itself():
    time = np.ones(60)
    time[0] = 30
    subject = Subject(as_run(np.arange(1, 61), {TIME: time}))
    subject.timeline.step_times.values[1] = 3
    (finding,) = findings_of(subject)
    assert finding.evidence == "a step took 3 s at step 2, 3.0x the 1 s around it"


def with_marks(marks, **columns):
    """NaN in a column stands for a value that was set aside."""
    named = {f"train/{name}": values for name, values in columns.items()}
    run = as_run(np.arange(1, 31), {TIME: np.ones(30), **named}, **marks)
    run.series = {key: points.finite() for key, points in run.series.items()}
    return find_all(run)


def test_a_nan_evaluation_is_no_nan_in_training():
    loss = np.linspace(2, 1, 30)
    for others in ({}, {"eval/runtime": [10, 20, 30]}):
        (finding,) = with_marks({"health/nonfinite": [10, 20, 30], **others}, loss=loss, grad_norm=np.ones(30))
        assert (finding.pattern, finding.severity, finding.count) == ("evaluation", "warning", 3)
        assert "recovered" not in finding.evidence and "learning rate" not in finding.advice
    (skipped,) = with_marks({"health/nonfinite": [10]}, loss=loss, loss_scale=np.ones(30))
    (in_norm,) = with_marks({"health/nonfinite": [10]}, loss=loss, grad_norm=np.where(np.arange(30) == 9, np.nan, 1))
    assert skipped.pattern is in_norm.pattern is None and in_norm.severity == "info" and "Nothing" in in_norm.advice


def test_a_run_without_a_gradient_after_a_nan_has_not_recovered():
    norm = np.array([1] * 19 + [np.nan] + [0] * 10)
    (finding,) = with_marks({"health/nonfinite": [20]}, loss=np.linspace(2, 1, 30), grad_norm=norm)
    assert (finding.severity, finding.last_step) == ("critical", 30) and "recovered" not in finding.evidence


def test_a_loss_that_jumps_at_a_resume():
    smooth = np.linspace(0.8, 0.7, 30)
    jump = smooth + np.append(np.zeros(15), np.geomspace(1, 0.001, 15))
    assert [finding.kind for finding in with_marks({"events/restart": [16]}, loss=smooth)] == ["restart"]
    found = [(f.kind, f.first_step, f.cause) for f in with_marks({"events/restart": [16]}, loss=jump)]
    assert found == [("loss_spike", 16, "restart"), ("restart", 16, "restart")]


def test_a_loss_that_explodes_in_its_last_rows_is_a_spike_until_the_run_has_ended():
    loss = np.append(np.linspace(4, 3.5, 200) + np.random.default_rng(0).normal(0, 0.02, 200), [6.9, 6.9])
    run = as_run(np.arange(1, 203), {TIME: np.ones(202), LOSS: loss})
    run.state = "running"
    assert [(f.kind, f.first_step) for f in find_all(run)] == [("loss_spike", 201)]
    run.state = "finished"
    assert [(f.kind, f.first_step) for f in find_all(run)] == [("divergence", 201)]
    assert kinds(loss=np.array([2, 1.5, 1.3, 1.2, 1.1, 1.1, 1, 7, 7.1, 7, 7.1, 7])) == [("divergence", 8)]


def test_a_loss_that_scatters_widely_and_ends_far_above_all_of_it():
    loss = np.random.default_rng(0).uniform(2.2, 4.5, 200)
    assert kinds(loss=loss) == []
    assert [kind for kind, _ in kinds(loss=np.append(loss, [6.9, 6.9]))] == ["divergence"]


def test_one_small_rise_in_a_loss_that_falls_by_fits_and_starts_is_no_spike():
    loss = 2 * np.cumprod(np.resize([0.75, 1, 0.9], 28))
    loss[18] = loss[17] * 1.2
    assert kinds(loss=loss) == []


def test_many_gross_spikes_do_not_hide_each_other():
    random = np.random.default_rng(0)
    loss = random.normal(1, 0.01, 90)
    norm = random.lognormal(-1.5, 0.2, 90)
    loss[20:34] = norm[20:34] = random.uniform(2, 8, 14)
    norm[20:34] **= 3
    norm[75] = 47
    assert {("loss_spike", 21), ("grad_spike", 76)} <= set(kinds(loss=loss, grad_norm=norm))


def test_a_slowdown_that_is_over_must_have_been_larger():
    def found(factor):
        time = np.ones(300)
        time[100:160] = factor
        return [finding.kind for finding in find_all(as_run(np.arange(300), {TIME: time}))]

    assert (found(1.11), found(1.18)) == ([], ["slowdown"])


def test_a_gradient_norm_that_explodes_slowly_and_stays_high():
    norm = np.concatenate([np.full(100, 0.3), np.geomspace(0.3, 5000, 100), np.full(100, 5000)])
    assert kinds(loss=np.linspace(2, 1, 300), grad_norm=norm) == [("grad_growth", 111)]


def test_a_norm_that_creeps_up_is_told_unless_it_only_returns_or_stays_small():
    noise = np.random.default_rng(0).lognormal(0, 0.05, 160)
    norm = np.append(np.full(80, 0.2), np.geomspace(0.2, 2.4, 80)) * noise
    assert kinds(grad_norm=norm) == [("grad_growth", pytest.approx(85, abs=5))]
    assert kinds(grad_norm=norm / 10) == kinds(grad_norm=np.append(np.geomspace(2, 0.2, 20), norm)) == []


def test_an_explosion_does_not_hide_in_its_own_scatter():
    loss = [11.1, 12.3, 12.1, 14, 10.8, 12, 13, 12, 11.7, 5e5, 4e3, 7e6, 9e6, 2e6, 4e5, 6e3, 1e6, 7e6]
    assert kinds(loss=np.array(loss)) == [("divergence", 10)]


@pytest.mark.parametrize(("count", "width"), [(61, 13), (300, 60), (3000, 400)])
def test_a_hump_of_any_width_is_a_spike_and_the_loss_is_not_getting_worse(count, width):
    loss = np.geomspace(3.4, 1.1, count) * np.random.default_rng(0).normal(1, 0.02, count)
    first = count - width - count // 15
    loss[first : first + width] *= 1 + 1.3 * np.hanning(width)
    ((kind, step),) = kinds(loss=loss)
    assert kind == "loss_spike" and first < step < first + width / 2
    assert convergence(Subject(as_run(np.arange(count), {TIME: np.ones(count), LOSS: loss}))).trend != "worsening"


def test_a_hump_reaches_from_foot_to_foot():
    loss = np.geomspace(1.5, 1.1, 61) * np.random.default_rng(0).normal(1, 0.02, 61)
    loss[44:57] *= 1.2 + 1.1 * np.hanning(13)
    (finding,) = find_all(as_run(np.arange(61), {TIME: np.ones(61), LOSS: loss}))
    assert (finding.kind, finding.first_step, finding.last_step) == ("loss_spike", 44, 56)


def test_a_loss_near_0_that_is_as_high_now_and_then_as_it_often_was_has_no_spike():
    random = np.random.default_rng(0)
    is_hard = random.random(400) < np.linspace(1, 0.15, 400) ** 2 + 0.15
    loss = np.where(is_hard, random.uniform(0.05, 0.2, 400), random.lognormal(-7, 0.4, 400))
    loss[:20] = np.linspace(0.7, 0.2, 20)
    assert kinds(loss=loss) == []


def test_an_evaluation_that_is_back_at_its_best_has_not_declined():
    wer = np.append(np.linspace(30, 25, 90), [25.0, 25.1, 25.0, 25.8, 25.9, 25.8, 25.9, 25.8, 25.0, 25.1])
    run = as_run(np.arange(1, 101), {TIME: np.ones(100), "eval/loss": wer})
    assert evaluations_of(run).decline == 0 and find_all(run) == []


def test_one_of_two_sets_that_gets_worse_is_named():
    sets = {"eval/a_loss": np.linspace(2.45, 2.0, 6), "eval/b_loss": np.linspace(4.1, 4.6, 6)}
    run = as_run(np.arange(1, 7), {TIME: np.ones(6), LOSS: np.linspace(3, 2, 6), **sets})
    (finding,) = find_all(run)
    assert (finding.kind, finding.severity) == ("overfitting", "info") and "eval/b_loss rose" in finding.evidence
    assert evaluations_of(run).name == "mean evaluation loss of 2 sets"


@pytest.mark.parametrize(("saves", "best"), [([400], (200, False)), ([300, 400], (300, True)), ([300], (300, True))])
def test_the_only_save_is_not_the_best_if_the_evaluation_got_worse_up_to_it(saves, best):
    steps = [100, 200, 300, 400]
    series = {"eval/loss": Series.of(steps, [0.7, 0.4, 0.5, 0.7], steps)}
    series["events/checkpoint"] = Series.of(saves, np.ones(len(saves)), saves)
    run = Run("run", "test", series=series)
    found = best_checkpoint(run, evaluations_of(run), {})
    assert (found.step, found.is_saved) == best
