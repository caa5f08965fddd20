"""One rule in each file. To add a finding, write its file and add its rule to this list."""

from swanlab_ext.analysis.findings.rule import Rule
from swanlab_ext.analysis.findings.rules import (
    bad_labels,
    divergence,
    entropy_collapse,
    entropy_growth,
    grad_spike,
    kl_growth,
    length_collapse,
    loss_spike,
    memory_growth,
    nonfinite,
    not_learning,
    overfitting,
    overhead,
    restart,
    rollout_mismatch,
    slow_rank,
    slow_steps,
    slowdown,
    stall,
    truncation,
    zero_advantage,
)

# By kind. Of two findings with one severity, the one whose rule stands first here is told first.
RULES: dict[str, Rule] = {
    rule.kind: rule
    for rule in (
        bad_labels.RULE,
        nonfinite.RULE,
        divergence.RULE,
        not_learning.RULE,
        length_collapse.RULE,
        zero_advantage.RULE,
        truncation.RULE,
        entropy_growth.RULE,
        kl_growth.RULE,
        entropy_collapse.RULE,
        rollout_mismatch.RULE,
        overfitting.RULE,
        stall.RULE,
        loss_spike.RULE,
        slow_rank.RULE,
        slowdown.RULE,
        overhead.RULE,
        grad_spike.RULE,
        memory_growth.RULE,
        slow_steps.RULE,
        restart.RULE,
    )
}
