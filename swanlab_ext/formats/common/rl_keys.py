"""What the keys and timers of VeRL, MindSpeed-RL, TRL and ms-swift mean, and the keys that all RL runs have in common.

A stored run has only the framework's own keys, so this works on any run's series.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from swanlab_ext.model import metrics
from swanlab_ext.model.series import EMPTY, Series

# Each common key's names in the frameworks, most trusted first. A Trainer's are under `train/`.
# Left out on purpose: TRL's `objective/kl` and `objective/entropy`, which are sums over a response.
_NAMES = {
    metrics.REWARD: ("critic/score/mean", "train/objective/scores"),
    metrics.ENTROPY: (
        "actor/entropy",
        "actor/entropy_loss",
        "train/entropy",
        "train/entropy/mean",
        "train/policy/entropy_avg",
    ),
    metrics.KL: ("actor/kl_loss", "actor/reward_kl_penalty", "critic/kl", "train/kl"),
    metrics.RESPONSE_LENGTH: ("response_length/mean", "train/completions/mean_length", "train/completion_length"),
    # VeRL's `clip_ratio` is truncation, and TRL's is the policy's clipping.
    metrics.TRUNCATED_SHARE: ("response_length/clip_ratio", "train/completions/clipped_ratio"),
    metrics.CLIP_SHARE: (
        "actor/pg_clipfrac",
        "train/clip_ratio/region_mean",
        "train/clip_ratio",
        "train/policy/clipfrac_avg",
    ),
    metrics.ZERO_ADVANTAGE_SHARE: ("train/frac_reward_zero_std", "train/frac_zero_std_groups"),
    metrics.ROLLOUT_PROB_DIFF: ("training/rollout_probs_diff_mean",),
    metrics.ROLLOUT_LOGPROB_DIFF: ("train/sampling/sampling_logp_difference/mean",),
}
_REWARDS = (metrics.REWARD, *_NAMES[metrics.REWARD])
_SHARES = (metrics.TRUNCATED_SHARE, metrics.CLIP_SHARE, metrics.ZERO_ADVANTAGE_SHARE)
_ZERO_WHEN_OFF = ("actor/entropy", "actor/entropy_loss", "actor/kl_loss", "actor/reward_kl_penalty", "critic/kl")
_EXTREMES = [
    (f"{name}/max", f"{name}/min")
    for name in ("critic/advantages", "grpo/advantages", "dapo/advantages", "critic/score")
]
_SPREAD = "train/reward_std"
_FRAMEWORK_OF_LABEL = {"verl": "VeRL", "mindspeed-rl": "MindSpeed-RL", "ms-swift": "ms-swift"}
_FRAMEWORK_OF_KEY = {
    "timing/all": "MindSpeed-RL",
    "critic/score/mean": "VeRL",
    _SPREAD: "TRL",
    "train/frac_zero_std_groups": "TRL",
}
_CORE_SCORE = re.compile(r"val-(?:core|aux)/(?P<set>.+)/(?P<measure>[^/]+)/mean@(?P<samples>\d{1,9})")
_OLD_SCORES = ("val/test_score/", "test_score/")
# A phase is the sum of its parts. Of a part's names only the first that was logged counts, since they overlap.
_PARTS_OF_PHASES: dict[str, list[tuple[str, ...]]] = {
    "generation": [("gen", "rollout"), ("gen_max",)],
    "reward": [("reward",), ("non_overlap_rule_reward", "rule_reward"), ("non_overlap_reward_model", "reward_model")],
    "log_probs": [
        ("old_log_prob", "old_log_p", "old"),
        ("ref", "non_overlap_reference_model", "reference_model"),
        ("values", "critic_model"),
    ],
    "update": [("update_actor", "update"), ("update_critic",)],
    "weight_sync": [
        ("sync_rollout_weights", "param_sync", "update_weights", "resharding_to_infer", "reshard"),
        ("resharding_to_train",),
    ],
    "other": [("non_overlap_adv", "adv")],
}
_SYNC_IN_GENERATION = "reshard"  # in VeRL 0.4 and 0.5
_REQUEST_TIMERS = "timing_s/agent_loop/generate_sequences"


def common_rl_keys(series: Mapping[str, Series]) -> dict[str, Series]:
    """Return the common keys that these series give and don't have yet. They share the arrays of their sources."""
    common = {}
    if any(key in series for key in _REWARDS):  # SFT and DPO log an entropy or a KL too
        for key, names in _NAMES.items():
            usable = [name for name in names if name in series and _is_measured(key, name, series[name].values)]
            if usable and key not in series:
                common[key] = series[usable[0]]
    if metrics.EVAL_REWARD not in series and (score := mean_of_sets([series[key] for key in validation_keys(series)])):
        common[metrics.EVAL_REWARD] = score
    return common


def common_rl_values(row: Mapping[str, float]) -> dict[str, float]:
    """Do as `common_rl_keys` for the values of one step, whose keys are those of `metrics.trainer_key`."""
    if not any(key in row for key in _REWARDS) and not validation_keys(row):
        return {}
    series = {key: Series.of([0], [value], [0]) for key, value in row.items()}
    return {key: float(points.values[0]) for key, points in common_rl_keys(series).items()}


def validation_keys(keys: Iterable[str]) -> list[str]:
    """Return the key of each validation set's score: its accuracy if it has one, over all of its prompts.

    A `mean@3` beside a `mean@1` covers only the prompts that the set holds three times, and yet is VeRL's core score.
    """
    keys = list(keys)
    scores = [found for key in keys if (found := _CORE_SCORE.fullmatch(key))]
    core = {found.group("set", "measure") for found in scores if found[0].startswith("val-core/")}
    key_of_set = {}
    for found in sorted(scores, key=lambda found: (found["measure"] == "acc", -int(found["samples"]))):
        if found.group("set", "measure") in core:
            key_of_set[found["set"]] = found[0]
    return sorted(key_of_set.values()) or sorted(key for key in keys if key.startswith(_OLD_SCORES))


def tied_share(series: Mapping[str, Series]) -> Series:
    """Return the share of groups with equal rewards. If it is not logged, 1 marks the steps with only such groups."""
    if metrics.ZERO_ADVANTAGE_SHARE in series:
        return series[metrics.ZERO_ADVANTAGE_SHARE]
    for highest, lowest in _EXTREMES:
        if highest in series and lowest in series:
            return series[highest].with_values(series[highest].values == series[lowest].at(series[highest].steps))
    spread = series.get(_SPREAD, EMPTY) if metrics.REWARD in series else EMPTY
    return spread.with_values(spread.values == 0)


def rl_framework(series: Mapping[str, Series], label: str) -> str | None:
    """Name the framework of an RL run, by the label of its log or else by its keys. None for other runs."""
    if metrics.REWARD not in series:
        return None
    if label in _FRAMEWORK_OF_LABEL:
        return _FRAMEWORK_OF_LABEL[label]
    return next((framework for key, framework in _FRAMEWORK_OF_KEY.items() if key in series), None)


def _is_measured(key: str, name: str, values: np.ndarray) -> bool:
    """Tell a real measure from a 0 that stands for "not computed", and from a share that is none."""
    if name in _ZERO_WHEN_OFF:
        return bool(values.any())
    return key not in _SHARES or not ((values < 0) | (values > 1)).any()


def mean_of_sets(scores: list[Series]) -> Series | None:
    """Average the sets of the first validation, at the steps that have them all: other means can't be compared."""
    scores = [score for score in scores if len(score)]
    if not scores:
        return None
    first_step = min(score.steps[0] for score in scores)
    scores = [score for score in scores if score.steps[0] == first_step]
    mean = np.mean([score.at(scores[0].steps) for score in scores], axis=0)
    return scores[0].with_values(mean).finite()


@dataclass
class RlTimers:
    """The seconds that each step spent in each phase. A phase that is not timed is absent."""

    phases: dict[str, list[Series]] = field(default_factory=dict)  # each is the sum of these
    sync_is_in_generation: bool = False
    mean_request: Series | None = None  # the time to generate one answer
    slowest_request: Series | None = None
    background_generation: Series | None = None  # beside the step before; `generation` is then only the wait for it
    trainer_idle_share: Series | None = None
    rollout_idle_share: Series | None = None


def rl_timers(series: Mapping[str, Series]) -> RlTimers:
    """Find the timers of VeRL and MindSpeed-RL among a run's series."""
    by_name = {key.partition("/")[2]: series[key] for key in series if key.startswith(("timing_s/", "timing/"))}
    timers = RlTimers(
        mean_request=series.get(f"{_REQUEST_TIMERS}/mean"),
        slowest_request=series.get(f"{_REQUEST_TIMERS}/max"),
        background_generation=by_name.get("generate_async"),
        trainer_idle_share=series.get("fully_async/trainer/idle_ratio"),
        rollout_idle_share=series.get("fully_async/rollouter/idle_ratio"),
    )
    for phase, parts in _PARTS_OF_PHASES.items():
        for names in parts:
            if name := next((name for name in names if name in by_name), None):
                timers.phases.setdefault(phase, []).append(by_name[name])
                timers.sync_is_in_generation |= name == _SYNC_IN_GENERATION
    return timers
