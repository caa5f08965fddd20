"""The findings about RL and evaluations, on seeded synthetic runs."""

import numpy as np
import pytest
from support.rl_runs import CUT, ENTROPY, GAP, KL, LENGTH, LOSS, NORM, REWARD, SCORE, TIED, TIME, as_run, healthy_rl

from swanlab_ext.analysis.figures.convergence import convergence
from swanlab_ext.analysis.figures.throughput import steady_throughput
from swanlab_ext.analysis.findings.rule import Subject
from swanlab_ext.analysis.findings.rules import RULES
from swanlab_ext.analysis.findings.search import find_all, not_checked

EVAL_LOSS = "eval/loss"
# For each kind, a column and what becomes of its values, given how far the trouble has got (0 to 1).
TROUBLES = {
    "truncation": (CUT, lambda values, _: values + 0.5),
    "zero_advantage": (TIED, lambda values, _: 1),
    "length_collapse": (LENGTH, lambda values, _: values / 100),
    "entropy_collapse": (ENTROPY, lambda values, _: values / 300),
    "entropy_growth": (ENTROPY, lambda values, progress: values + 8 * progress),
    "kl_growth": (KL, lambda values, progress: values + 6 * progress),
    "rollout_mismatch": (GAP, lambda values, _: values * 10),
    "overfitting": (SCORE, lambda values, progress: values * (1 - 0.7 * progress)),
}


def planted(*kinds, seed=0, count=200, row=100):
    columns = healthy_rl(seed, count)
    for kind in kinds:
        key, change = TROUBLES[kind]
        columns[key][row:] = change(columns[key][row:], np.linspace(0, 1, count - row))
    columns[TIME] = 10 + columns[LENGTH] / 10
    return columns


def kinds(columns):
    return [finding.kind for finding in find_all(as_run(columns))]


@pytest.mark.parametrize("kind", TROUBLES)
def test_a_planted_event_is_found_near_its_onset(kind):
    found = others = 0
    for seed in range(40):
        findings = find_all(as_run(planted(kind, seed=seed)))
        hits = [f for f in findings if f.kind == kind and abs(f.first_step - 100) <= 40 and f.last_step == 200]
        found += len(hits)
        others += len(findings) - len(hits)
    assert found >= 38 and others <= 4


@pytest.mark.slow
def test_healthy_runs_are_quiet_when_whole_and_while_they_grow():
    whole, growing = [], []
    for seed in range(150):
        columns = healthy_rl(seed)
        whole += kinds(columns)
        ends = range(5, min(len(columns[REWARD]), 120), 12)
        growing += {kind for end in ends for kind in kinds({key: values[:end] for key, values in columns.items()})}
    print(whole, growing)
    assert len(whole) <= 5 and len(growing) <= 15


def test_a_sudden_blow_up_at_the_end_of_a_long_run_needs_five_steps():
    assert kinds(planted("truncation", count=2000, row=1996)) == []
    assert kinds(planted("truncation", count=2000, row=1995)) == ["truncation"]


def test_findings_with_one_root_are_one_story_led_by_the_first():
    columns = planted("length_collapse", "rollout_mismatch", row=50)
    columns[GAP][90:] = 0.003
    columns[GAP][:90] = 0.03
    columns[TIED][120:] = 1
    lead, follower, apart = find_all(as_run(columns))
    assert (lead.kind, lead.led_by, lead.story) == ("length_collapse", None, f"{lead.evidence}; {follower.evidence}")
    assert (follower.kind, follower.led_by, follower.story) == ("zero_advantage", "length_collapse", None)
    assert (apart.kind, apart.led_by, apart.story) == ("rollout_mismatch", None, None)


@pytest.mark.parametrize(
    ("framework", "setting"),
    [("verl", "data.max_response_length"), ("ms-swift", "--max_completion_length"), ("mindspeed-rl", "max_tokens")],
)
def test_the_advice_names_the_frameworks_setting(framework, setting):
    (finding,) = find_all(as_run(planted("truncation"), framework))
    assert setting in finding.advice


def test_a_constant_reward_gets_advice_about_rewards():
    findings = find_all(as_run({REWARD: np.zeros(40), "train/reward_std": np.zeros(40)}))
    assert {finding.kind for finding in findings} == {"zero_advantage", "not_learning"}
    assert all("reward_funcs" in finding.advice and "labels" not in finding.advice for finding in findings)


def test_one_signal_alone_is_no_finding():
    rising = np.linspace(0.2, 0.8, 200)
    flat = np.random.default_rng(0).normal(0.5, 0.05, 200)
    for key, values, kind in (
        (ENTROPY, np.geomspace(0.6, 0.02, 200), "entropy_collapse"),
        (KL, np.linspace(0, 0.9, 200), "kl_growth"),
    ):
        assert kinds({REWARD: rising, key: values}) == []
        assert kinds({REWARD: flat, key: values}) == [kind]
    assert kinds({REWARD: rising, LENGTH: np.geomspace(900, 150, 200)}) == []
    assert kinds({REWARD: rising, CUT: np.geomspace(0.6, 0.01, 200)}) == []


def test_equally_short_answers_are_not_cut():
    lengths = np.where(np.arange(100) < 20, 500, 1.0)
    assert kinds({REWARD: np.linspace(0, 1, 100), LENGTH: lengths, CUT: 1.0 * (lengths == 1)}) == ["length_collapse"]


def test_a_policy_loss_has_no_spikes_unless_it_explodes():
    columns = {REWARD: np.linspace(0, 1, 60), LOSS: np.full(60, 0.0001), NORM: np.ones(60)}
    columns[LOSS][30] = 0.2
    assert kinds(columns) == []
    columns[LOSS][30] = columns[NORM][30] = 1e4
    assert kinds(columns) == ["loss_spike", "grad_spike"]


def test_a_step_with_a_spread_among_tied_ones_is_no_gradient_spike():
    tied = 1.0 * (np.arange(300) % 15 > 0)
    assert kinds({REWARD: np.linspace(0, 1, 300), TIED: tied, NORM: np.where(tied, 0.002, 0.7)}) == ["zero_advantage"]


def evaluated(losses, key=EVAL_LOSS):
    evaluations = np.full(10 * len(losses), np.nan)
    evaluations[9::10] = losses
    return {LOSS: np.linspace(2, 0.2, len(evaluations)), key: evaluations}


@pytest.mark.parametrize(
    ("losses", "found", "trend"),
    [
        ([1.0, 0.8, 0.9, 1.0], ["overfitting"], "overfitting"),
        ([1.0, 0.8, 1.1], ["overfitting"], "overfitting"),
        ([1.0, 0.8, 0.82, 0.84], [], "overfitting"),
        ([1.0, 0.9, 0.8, 0.88], [], "overfitting"),
        ([1.0, 0.9, 0.8, 0.805], [], "improving"),
        ([1.0, 0.002, 0.003, 0.004], [], "overfitting"),
        ([1.0, 0.8] * 10 + [1.0], ["plateau"], "plateau"),
        ([0.71, 0.6, 0.8, 0.7, 0.67, 0.84, 0.84, 0.88], ["overfitting"], "overfitting"),
        (np.linspace(1, 0.97, 20), [], "improving"),
    ],
)
def test_an_evaluation_that_gets_worse_is_never_still_improving(losses, found, trend):
    for columns in (evaluated(losses), evaluated(losses, "eval/news_loss")):
        assert (kinds(columns), convergence(Subject(as_run(columns))).trend) == (found, trend)


def test_an_evaluation_that_follows_a_divergence_is_no_overfitting():
    columns = evaluated([1.0, 0.8, 0.7, 2, 3, 4])
    columns[LOSS][30:] = np.linspace(1.2, 4, 30)
    assert kinds(columns) == ["divergence"]


def test_dpo_that_stays_at_chance():
    loss = np.random.default_rng(0).normal(0.693, 0.003, 80)
    assert kinds({LOSS: loss}) == ["not_learning"]
    assert kinds({LOSS: loss - np.linspace(0, 0.1, 80)}) == kinds({LOSS: loss[:30]}) == []


def test_a_flat_reward_that_alternates_goes_nowhere():
    for count in (40, 41, 110, 111):
        curve = convergence(Subject(as_run({REWARD: np.resize([0.91, 0.70], count)})))
        assert (curve.start, curve.end, curve.trend) == (pytest.approx(0.805), pytest.approx(0.805), "flat")


def test_steps_that_are_slow_for_their_long_answers_are_no_warm_up_and_no_slow_steps():
    lengths = np.append(np.full(12, 1000.0), np.ones(100))
    run = as_run({REWARD: np.linspace(0, 1, 112), LENGTH: lengths, TIME: 20 + lengths / 4})
    assert steady_throughput(run).warm_up_steps == [(1, 1)]
    assert [finding.kind for finding in find_all(run)] == ["length_collapse"]


def test_what_was_not_checked():
    def reasons(columns):
        return {entry.kind: entry.reason for entry in not_checked(Subject(as_run(columns)))}

    assert reasons(healthy_rl(0, 100)) == {"memory_growth": "no memory figures"}
    assert reasons({REWARD: np.ones(30)}).keys() >= TROUBLES.keys()
    supervised = reasons({LOSS: np.ones(30)})
    assert supervised.keys() & TROUBLES.keys() == {"overfitting"} and supervised["overfitting"] == "no evaluation"


def test_each_rule_is_whole_and_names_only_kinds_that_exist():
    for kind, rule in RULES.items():
        assert type(rule).__module__.endswith(f".{kind}") and rule.__doc__ and rule.label and rule.advice
        assert set(rule.shares_root_with) <= RULES.keys()


def test_answers_at_the_cap_show_in_the_mean_length_where_no_share_is_logged():
    lengths = np.random.default_rng(0).uniform(100, 190, 60)
    reward = np.linspace(0, 1, 60)
    assert kinds({REWARD: reward, LENGTH: lengths}) == kinds({REWARD: reward, LENGTH: np.full(60, 3)}) == []
    assert kinds({REWARD: reward, LENGTH: np.full(60, 600.5)}) == []
    lengths[30:] = 200
    assert kinds({REWARD: reward, LENGTH: lengths}) == ["truncation"]


def test_a_reward_of_few_prompts_that_falls_by_less_than_it_scatters():
    chance = np.where(np.arange(600) < 400, 0.6, 0.15)
    assert kinds({REWARD: np.random.default_rng(0).binomial(2, chance) / 2}) == ["divergence"]
    assert [kinds({REWARD: np.random.default_rng(seed).binomial(2, 0.6, 600) / 2}) for seed in range(30)] == [[]] * 30


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_odd_series_raise_no_error_and_give_findings_within_the_run():
    random = np.random.default_rng(0)
    keys = [
        REWARD,
        SCORE,
        LOSS,
        NORM,
        ENTROPY,
        KL,
        LENGTH,
        CUT,
        TIED,
        GAP,
        EVAL_LOSS,
        "health/nonfinite",
        "events/restart",
    ]
    for _ in range(200):
        count = int(random.choice([1, 2, 5, 6, 11, 20, 45]))
        columns = {TIME: random.uniform(1, 2, count)}
        for key in random.choice(keys, 7).tolist():
            levels = random.choice([0, 0, 1, 1, -1, 0.01, 500, np.nan], 3)
            columns[key] = np.repeat(levels, random.multinomial(count, [1 / 3] * 3))
        run = as_run(columns)
        for finding in find_all(run):
            assert 1 <= finding.first_step <= finding.last_step <= count and np.isfinite(finding.size)
            assert " nan" not in finding.evidence
        assert convergence(Subject(run)) is None or np.isfinite(convergence(Subject(run)).start)
        assert all(entry.reason for entry in not_checked(Subject(run)))


def test_a_policy_loss_is_known_without_a_reward():
    columns = evaluated([0.001, 0.002, 0.004, 0.008])
    columns[LOSS] = np.resize([0.002, -0.002], 40) + np.where(np.arange(40) >= 25, 0.05, 0)
    assert kinds(columns) == []


def test_a_reward_that_falls_and_wins_back_only_a_little():
    noise = np.random.default_rng(0).normal(0, 0.25, 240)
    assert kinds({REWARD: np.repeat([0.3, 0.8, 0.25, 0.45], 60) + noise}) == ["divergence"]
    assert kinds({REWARD: np.repeat([0.3, 0.8, 0.25, 0.8], 60) + noise}) == []


def test_a_sparse_reward_does_not_diverge_after_a_few_lucky_steps():
    reward = np.zeros(100)
    reward[[3, 9, 17, 28, 30, 32, 33, 35, 52, 64, 85]] = 0.056
    assert kinds({REWARD: reward}) == []


def test_many_tied_groups_are_a_finding_only_if_nothing_is_learned():
    noise = np.random.default_rng(0).normal(0, 0.05, 100)
    assert kinds({REWARD: 0.5 + noise, TIED: 0.68 + noise}) == ["zero_advantage"]
    assert kinds({REWARD: np.linspace(0.2, 0.9, 100) + noise, TIED: 0.68 + noise}) == []


def test_a_quarter_of_the_answers_cut_from_the_start():
    assert kinds({REWARD: np.linspace(0, 1, 30), CUT: np.resize([0.22, 0.3, 0.25], 30)}) == ["truncation"]


def test_a_small_decline_is_told_only_if_many_evaluations_agree():
    def found(count):
        scores = np.linspace(0.9, 0.86, count) + np.random.default_rng(0).normal(0, 0.005, count)
        run = as_run({SCORE: evaluated(scores, SCORE)[SCORE], REWARD: np.linspace(0.9, 0.95, 10 * count)})
        return [(finding.kind, finding.severity) for finding in find_all(run)]

    assert (found(6), found(36)) == ([], [("overfitting", "info")])


def test_a_loss_that_never_moved_is_told_if_the_evaluation_did_not_either():
    flat = {LOSS: np.random.default_rng(0).normal(4.78, 0.005, 100)}
    assert kinds(evaluated([4.78, 4.775] * 5) | flat) == ["not_learning"]
    assert kinds(evaluated(np.linspace(4.8, 4.6, 10)) | flat) == kinds(flat) == []


def test_a_very_long_run_has_the_same_onset():
    (finding,) = find_all(as_run(planted("rollout_mismatch", count=30_000, row=20_001)))
    assert (finding.first_step, finding.last_step) == (pytest.approx(20_002, abs=4), 30_000)


def test_a_plateau_is_told_with_what_it_cost():
    columns = evaluated([0.3] + [0.69, 0.7, 0.68] * 7, SCORE) | {REWARD: np.linspace(0.5, 0.9, 220)}
    run = as_run(columns | {TIME: np.full(220, 360.0)})
    run.config["run/devices"] = 8
    (finding,) = find_all(run)
    assert (finding.kind, finding.severity, finding.first_step) == ("plateau", "warning", 20)
    assert "for 20 h, which cost 160.0 device-hours" in finding.evidence


def test_a_training_loss_that_rose_with_the_evaluation_is_instability():
    columns = evaluated([0.22, 0.42, 0.42, 0.41, 0.44, 0.4])
    columns[LOSS] = np.concatenate(
        [[0.83, 0.45, 0.2], np.linspace(0.11, 0.3, 13), np.full(29, 0.31), np.full(15, 0.15)]
    )
    (finding,) = find_all(as_run(columns))
    assert (finding.kind, finding.severity) == ("divergence", "warning") and "lower learning rate" in finding.advice


def test_an_accuracy_is_judged_and_one_that_still_rises_softens_a_rising_loss():
    assert kinds(evaluated([0.6, 0.8, 0.7, 0.65], "eval/accuracy")) == ["overfitting"]
    columns = evaluated([1.2, 1.1, 1.3, 1.5]) | evaluated([0.58, 0.616, 0.65, 0.688], "eval/accuracy")
    (finding,) = find_all(as_run(columns))
    assert finding.severity == "info" and "accuracy rose from 0.616 at step 20 to 0.688" in finding.evidence
    run = as_run(columns)
    run.config["metric_for_best_model"] = "accuracy"
    assert find_all(run) == []


def test_entropy_that_creeps_just_above_its_limit_has_not_come_back():
    entropy = np.concatenate([np.linspace(0.51, 0.11, 6), np.full(23, 0.04), np.full(16, 0.056)])
    assert kinds({REWARD: np.resize([0.5, 0.6], 45), ENTROPY: entropy}) == ["entropy_collapse"]


@pytest.mark.parametrize(
    ("config", "names"),
    [
        (
            {"actor_rollout_ref.actor.use_kl_loss": False, "reward.custom_reward_function.path": "r.py"},
            "reward.custom_reward_function, actor_rollout_ref.actor.use_kl_loss=True, actor_rollout_ref.actor.kl_loss",
        ),
        (
            {"actor_rollout_ref.actor.use_kl_loss": True, "custom_reward_function.path": None},
            "custom_reward_function, actor_rollout_ref.actor.kl_loss_coef.",
        ),
        (
            {"actor_rollout_ref.actor.use_kl_loss": False, "algorithm.use_kl_in_reward": True},
            "algorithm.kl_ctrl.kl_coef.",
        ),
    ],
)
def test_the_advice_names_only_settings_that_work_in_this_verl(config, names):
    run = as_run(planted("length_collapse"), "verl")
    run.config |= config
    assert f"see {names}" in find_all(run)[0].advice
