"""The orders of `list --sort`. They stand apart so that `--help` need not load the analysis."""

# Each with its field of a row, and whether the largest value comes first.
ORDERS = {
    "date": ("started_at", True),
    "name": ("name", False),
    "eval": ("best_eval", False),  # each evaluation metric has its own direction
    "throughput": ("tokens_per_s_per_device", True),
    "samples": ("samples_per_s", True),
    "loss": ("last_loss", False),
    "reward": ("last_reward", True),
    "steps": ("last_step", True),
    "devices": ("devices", True),
}
