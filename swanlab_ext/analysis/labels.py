"""What people read in place of the words that JSON has."""

from swanlab_ext.analysis.findings.rules import RULES
from swanlab_ext.language import SPACE, joined, say

STATES = {
    "finished": say("finished"),
    "crashed": say("crashed"),
    "aborted": say("aborted"),
    "running": say("running"),
    "stalled": say("stalled"),
    "starting": say("starting"),
}
FINDINGS = {kind: rule.label for kind, rule in RULES.items()}
SEVERITIES = {"critical": say("critical"), "warning": say("warning"), "info": say("info")}
TRENDS = {
    "improving": say("still improving at the end"),
    "overfitting": say("still getting better in training, while the evaluation was getting worse"),
    "plateau": say("still getting better in training, while the evaluation had stopped improving"),
    "flat": say("no longer changing at the end"),
    "worsening": say("getting worse at the end"),
}
UNITS = {
    "tokens/s/device": say("tokens/s per device"),
    "samples/s/device": say("samples/s per device"),
    "TFLOP/s/device": say("TFLOP/s per device"),
}


def amount(number: str, unit: str) -> str:
    return joined(SPACE, [number, UNITS.get(unit, unit)])
