"""Turn a judgement into a `Failure`, and give that its advice.

The advice needs only what a stored run has too: the message, the traceback and the config.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from swanlab_ext.failures.advice import Situation
from swanlab_ext.failures.evidence import ErrorReader
from swanlab_ext.failures.judgement import Judgement, judge
from swanlab_ext.failures.known_errors import signature_of
from swanlab_ext.failures.signature import Role, Where
from swanlab_ext.failures.tracebacks import looks_like_exception
from swanlab_ext.failures.wording import within
from swanlab_ext.model.failure import Evidence, Failure, LogEnding
from swanlab_ext.model.run import Run
from swanlab_ext.plain import encodable
from swanlab_ext.redact import redact_text

_MESSAGE_CHARS = 2000


def failure_of(judgement: Judgement, secrets: set[str]) -> Failure:
    """Return the judged failure, as yet without its place in a log and its advice."""
    lines = [redact_text(line, secrets) for line in judgement.evidence.lines]
    return replace(judgement.failure, message="\n".join(within(lines, _MESSAGE_CHARS)))


def error_text(evidence: Evidence, secrets: set[str]) -> str:
    """Return the traceback, as an experiment shows it."""
    lines = [*(evidence.traceback or evidence.lines), f"(from {evidence.file.parent.name}/{evidence.file.name})"]
    return redact_text(encodable("\n".join(lines)), secrets)


def explained(failure: Failure, traceback: str, config: Mapping[str, Any], has_trained: bool) -> Failure:
    """Return the failure with the advice that fits its error, the place where it struck, and the run's settings."""
    signature = signature_of(failure.message)
    if signature is None:
        return failure
    if signature.role is Role.VERDICT and signature.where is Where.FINAL and looks_like_exception(failure.message):
        return failure  # an unknown exception, with the runtime's line below it
    advice = signature.advice_in(Situation(failure.message, traceback, config, has_trained, failure.rank))
    return replace(failure, advice=advice, is_certain=failure.is_certain and signature.role is Role.CAUSE)


def failure_of_stored_run(run: Run) -> Failure | None:
    """Return the failure of a run from a run folder, with its advice. A callback stores only the error's text."""
    failure = run.failure
    if failure is None and run.state != "finished":
        failure = failure_in(run.error)
    return failure and explained(failure, run.error, run.config, has_trained=run.last_step >= 0)


def failure_in(error: str) -> Failure | None:
    """Return the failure that the text of an error shows."""
    ending = LogEnding()
    errors = ErrorReader(ending)
    for number, line in enumerate(filter(None, error.splitlines())):
        errors.feed(line, Path(), number)
    judgement = judge([ending])
    return failure_of(judgement, set()) if judgement else None
