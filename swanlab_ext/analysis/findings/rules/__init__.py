"""One rule in each file. To add a finding, write its file and add its rule to this list."""

from swanlab_ext.analysis.findings.rule import Rule
from swanlab_ext.analysis.findings.rules.bad_labels import BadLabels
from swanlab_ext.analysis.findings.rules.divergence import Divergence
from swanlab_ext.analysis.findings.rules.entropy_collapse import EntropyCollapse
from swanlab_ext.analysis.findings.rules.entropy_growth import EntropyGrowth
from swanlab_ext.analysis.findings.rules.grad_growth import GradGrowth
from swanlab_ext.analysis.findings.rules.grad_spike import GradSpike
from swanlab_ext.analysis.findings.rules.kl_growth import KlGrowth
from swanlab_ext.analysis.findings.rules.length_collapse import LengthCollapse
from swanlab_ext.analysis.findings.rules.loss_spike import LossSpike
from swanlab_ext.analysis.findings.rules.memory_growth import MemoryGrowth
from swanlab_ext.analysis.findings.rules.nonfinite import NonFinite
from swanlab_ext.analysis.findings.rules.not_learning import NotLearning
from swanlab_ext.analysis.findings.rules.overfitting import Overfitting
from swanlab_ext.analysis.findings.rules.overhead import Overhead
from swanlab_ext.analysis.findings.rules.plateau import Plateau
from swanlab_ext.analysis.findings.rules.restart import Restart
from swanlab_ext.analysis.findings.rules.rollout_mismatch import RolloutMismatch
from swanlab_ext.analysis.findings.rules.slow_rank import SlowRank
from swanlab_ext.analysis.findings.rules.slow_steps import SlowSteps
from swanlab_ext.analysis.findings.rules.slowdown import Slowdown
from swanlab_ext.analysis.findings.rules.stall import Stall
from swanlab_ext.analysis.findings.rules.truncation import Truncation
from swanlab_ext.analysis.findings.rules.zero_advantage import ZeroAdvantage

# By kind. Of two findings with one severity, the one whose rule stands first here is told first.
RULES: dict[str, Rule] = {
    rule.kind: rule
    for rule in (
        BadLabels(),
        NonFinite(),
        Divergence(),
        NotLearning(),
        LengthCollapse(),
        ZeroAdvantage(),
        Truncation(),
        EntropyGrowth(),
        KlGrowth(),
        EntropyCollapse(),
        RolloutMismatch(),
        Overfitting(),
        Plateau(),
        Stall(),
        LossSpike(),
        GradGrowth(),
        SlowRank(),
        Slowdown(),
        Overhead(),
        GradSpike(),
        MemoryGrowth(),
        SlowSteps(),
        Restart(),
    )
}
