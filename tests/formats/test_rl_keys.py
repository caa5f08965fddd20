"""One set of keys for all RL frameworks."""

import pytest

from swanlab_ext import Series
from swanlab_ext.formats.common.rl_keys import common_rl_keys, common_rl_values


@pytest.mark.parametrize(
    ("row", "added"),
    [
        ({"response_length/clip_ratio": 0.4, "actor/pg_clipfrac": 0.1}, {"truncated_share": 0.4, "clip_share": 0.1}),
        ({"train/clip_ratio": 0.1, "train/completion_length": 9}, {"clip_share": 0.1, "response_length": 9}),
        ({"train/completions/clipped_ratio": 0.4, "train/kl": 0}, {"truncated_share": 0.4, "kl": 0}),
        ({"train/completions/clipped_ratio": -7}, {}),
        ({"actor/entropy": 0, "actor/kl_loss": 0}, {}),
        ({"actor/entropy_loss": 0.5, "actor/kl_loss": 0, "critic/kl": 0.2}, {"entropy": 0.5, "kl": 0.2}),
        ({"train/objective/kl": 30, "train/objective/entropy": 80, "critic/rewards/mean": 1}, {}),
        ({"training/rollout_probs_diff_mean": 0.003}, {"rollout_prob_diff": 0.003}),
        ({"train/sampling/sampling_logp_difference/mean": 0.02}, {"rollout_logprob_diff": 0.02}),
        ({"train/frac_reward_zero_std": 1, "train/entropy/mean": 2}, {"zero_advantage_share": 1, "entropy": 2}),
    ],
)
def test_each_key_keeps_its_meaning(row, added):
    assert common_rl_values({"train/reward": 0.5, **row}) == {f"rl/{key}": value for key, value in added.items()}


def test_sft_and_dpo_get_no_rl_keys_and_ppo_gets_its_reward():
    assert common_rl_values({"train/loss": 1, "train/entropy": 2, "train/kl": 1, "train/rewards/margins": 1}) == {}
    assert common_rl_values({"train/objective/scores": 3}) == {"train/reward": 3}


def test_the_validation_score_is_the_mean_over_sets_at_the_steps_that_have_all():
    def at(steps, *values):
        return Series.of(steps, values, steps)

    series = {
        "val-core/a/b/acc/mean@48": at([0, 10, 20], 0.9, 0.9, 0.9),
        "val-aux/a/b/acc/mean@16": at([0, 10, 20], 0.2, 0.4, 0.6),
        "val-core/a/b/acc/best@16/mean": at([0, 10, 20], 1, 1, 1),
        "val-core/c/reward/mean@1": at([0, 20], 0.4, 0.8),
        "val-aux/c/length/mean@1": at([0, 20], 500, 500),
    }
    score = common_rl_keys(series)["eval/reward"]
    assert (score.steps.tolist(), score.values.tolist()) == ([0, 20], pytest.approx([0.3, 0.7]))
    assert common_rl_values({"val/test_score/a": 0.2, "val/test_score/b": 0.6}) == {"eval/reward": pytest.approx(0.4)}
