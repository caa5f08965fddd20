"""Labels that cannot teach what the user wants."""

from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.findings.rule import Rule, Subject
from swanlab_ext.language import say
from swanlab_ext.model.facts import END_TOKEN_IS_TRAINED, TRAINED_TOKEN_SHARE


class BadLabels(Rule):
    """In the first batches that a callback saw, no token is trained, or instructions never train their end token."""

    label = say("bad labels")
    severity = "critical"
    advice = say(
        "Check the collator and the response template, and that the length limit does not cut the answers off."
    )
    advice_on_the_end = say(
        "End each answer with the end token, within the length limit. If that is also the pad token, "
        "give the tokenizer another pad token."
    )

    def check(self, subject: Subject) -> list[Finding]:
        config = subject.run.config
        first, last = subject.steps[[0, -1]] if len(subject.steps) else (0, 0)
        if config.get(TRAINED_TOKEN_SHARE) == 0:
            return [self.finding(first, last, say("no token is trained: all labels of the first batches are -100"))]
        if config.get(END_TOKEN_IS_TRAINED) is False:
            evidence = say("the first batches never train the end token, so the model does not learn to stop")
            return [self.finding(first, last, evidence, advice=self.advice_on_the_end, severity="warning")]
        return []

    def may_share_root(self, finding: Finding, other: Finding) -> bool:
        """A loss over no token is NaN or 0. A missing end token explains neither."""
        return finding.advice == self.advice and other.kind in ("nonfinite", "not_learning")
