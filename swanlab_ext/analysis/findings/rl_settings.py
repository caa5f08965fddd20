"""What each RL framework calls the settings that advice is about."""

from swanlab_ext.formats.common.rl_keys import rl_framework
from swanlab_ext.language import say
from swanlab_ext.model.run import Run

_ACTOR = "actor_rollout_ref.actor."
_FRAMEWORKS = ("VeRL", "MindSpeed-RL", "TRL", "ms-swift")
_NAMES = {
    "learning rate": (f"{_ACTOR}optim.lr", "lr", "learning_rate", "--learning_rate"),
    "KL": (f"{_ACTOR}kl_loss_coef", "init_kl_coef", "beta", "--beta"),
    "reward": ("reward.custom_reward_function", "verifier_function", "reward_funcs", "--reward_funcs"),
    "answers": ("actor_rollout_ref.rollout.n", "n_samples_per_prompt", "num_generations", "--num_generations"),
    "filter": ("algorithm.filter_groups", "filter_groups_enable", "", "--dynamic_sample"),
    "cap": (
        "data.max_response_length",
        "sampling_config.max_tokens",
        "max_completion_length",
        "--max_completion_length",
    ),
    "overlong": ("", "overlong_buffer_enable", "mask_truncated_completions", "--overlong_filter"),
    "clip": (f"{_ACTOR}clip_ratio_high", "clip_higher_enable, clip_ratio_high", "epsilon_high", "--epsilon_high"),
    "entropy": (f"{_ACTOR}entropy_coeff", "entropy_coeff", "entropy_coef", ""),
    "correction": (
        "algorithm.rollout_correction",
        "",
        "vllm_importance_sampling_correction",
        "--rollout_importance_sampling_mode",
    ),
}


def with_settings(advice: str, settings: tuple[str, ...], run: Run) -> str:
    """Add the names that these settings have in the run's framework, and in its version."""
    framework = settings and rl_framework(run.series, run.fact("framework") or run.format)
    if not framework:
        return advice
    names = [_NAMES[setting][_FRAMEWORKS.index(framework)] for setting in settings]
    if framework == "VeRL":
        names = [_in_this_verl(name, run) for name in names]
    listed = ", ".join(filter(None, names))
    if not listed:
        return advice
    return say("{advice} In {framework}, see {settings}.", advice=advice, framework=framework, settings=listed)


def _in_this_verl(name: str, run: Run) -> str:
    """VeRL accepts settings that do nothing, so go by the run's own config. Without one, take the latest names."""
    config = run.config
    if name.endswith("kl_loss_coef") and config.get(f"{_ACTOR}use_kl_loss") is not True:
        is_in_reward = config.get("algorithm.use_kl_in_reward") is True
        return "algorithm.kl_ctrl.kl_coef" if is_in_reward else f"{_ACTOR}use_kl_loss=True, {name}"
    if f"{_ACTOR}use_kl_loss" not in config:
        return name
    known = (one for one in (name, name.removeprefix("reward.")) if any(key.startswith(one) for key in config))
    return next(known, "" if name.startswith(("algorithm.", "reward.")) or name.endswith("_high") else name)
