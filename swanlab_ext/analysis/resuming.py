"""Where to resume a run that did not finish, given what went wrong in it."""

from collections.abc import Collection, Sequence

from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.window import ends_within
from swanlab_ext.failures.resume import ResumePoint, is_known_to_lack_checkpoint, resume_point
from swanlab_ext.model.run import Run

_SPOIL_THE_WEIGHTS = ("nonfinite", "divergence", "length_collapse")


def trouble_began(findings: Sequence[Finding]) -> int | None:
    """Return the first step of a lasting NaN, divergence or collapse, or of what led up to one."""
    spoiling = [
        finding for finding in findings if finding.kind in _SPOIL_THE_WEIGHTS and finding.severity == "critical"
    ]
    leads = {finding.led_by for finding in spoiling}
    related = spoiling + [finding for finding in findings if finding.kind in leads and finding.story]
    return min((finding.first_step for finding in related), default=None)


def where_to_resume(run: Run, findings: Sequence[Finding], on_disk: Collection[int] = ()) -> ResumePoint | None:
    """Return the last whole checkpoint from before the trouble. None if the run finished, still runs, or has none."""
    if run.state in ("finished", "running") or not ends_within(run):
        return None
    return resume_point(run, trouble_began(findings), on_disk)


def last_kept_step(run: Run, findings: Sequence[Finding]) -> int | None:
    """Return the step up to which a dead run's work is saved: 0 if none of it is, and None if the log does not tell."""
    if point := where_to_resume(run, findings):
        return point.step
    has_only_spoiled_saves = resume_point(run) is not None
    return 0 if has_only_spoiled_saves or is_known_to_lack_checkpoint(run) else None
