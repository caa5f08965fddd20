"""One thing that a run's owner is told."""

from dataclasses import dataclass, replace
from typing import Any

from swanlab_ext.analysis.findings.finding import Severity
from swanlab_ext.analysis.findings.rules import RULES
from swanlab_ext.language import changed, say
from swanlab_ext.redact import redact_text

_LABELS = {
    "failure": say("failure"),
    "finished": say("finished"),
    "recovered": say("recovered"),
    "rule": say("rule"),
}


@dataclass(frozen=True)
class Alert:
    """`wording` makes it, and the `Watchlist` adds whose it is."""

    kind: str  # a finding's, or failure, finished, recovered or rule
    step: int | None
    message: str
    severity: Severity
    advice: str | None = None  # what to do, and where to resume
    run: str = ""
    path: str = ""  # of the job
    time: str = ""  # when it was raised, in UTC
    link: str | None = None  # of the experiment

    @property
    def label(self) -> str:
        if self.kind == "stall" and self.severity != "critical":
            return say("pause")  # a finding, which only a later step shows
        return _LABELS.get(self.kind) or RULES[self.kind].label

    def as_json(self) -> dict[str, Any]:
        names = ("run", "kind", "step", "message", "time", "path", "severity", "advice")
        return {name: getattr(self, name) for name in names}

    def masked(self) -> "Alert":
        """Return the alert without the secrets that a log or a folder's name may have put into it."""
        return replace(
            self,
            run=redact_text(self.run),
            path=redact_text(self.path),
            message=changed(self.message, redact_text),
            advice=self.advice and changed(self.advice, redact_text),
        )
