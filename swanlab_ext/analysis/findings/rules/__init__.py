"""One rule in each file, which has the name of its kind. To add a finding, write its file and list it here."""

from importlib import import_module

from swanlab_ext.analysis.findings.rule import BY_KIND, Rule

# Of two findings with one severity, the one that stands first here is told first.
_KINDS = (
    "bad_labels", "nonfinite", "divergence", "not_learning",
    "length_collapse", "zero_advantage", "truncation", "entropy_growth", "kl_growth", "entropy_collapse",
    "rollout_mismatch", "overfitting", "plateau", "stall", "loss_spike", "grad_growth",
    "slow_rank", "slowdown", "overhead", "grad_spike", "memory_growth", "slow_steps", "restart",
)  # fmt: skip

RULES: dict[str, Rule] = {}
for _kind in _KINDS:
    import_module(f"{__name__}.{_kind}")
    RULES[_kind] = BY_KIND[_kind]()
