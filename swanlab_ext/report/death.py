"""Why a job died, what to do about it, and where to resume."""

from swanlab_ext.analysis.assessment import RunReport
from swanlab_ext.analysis.resuming import is_known_to_lack_checkpoint, resume_point, trouble_began
from swanlab_ext.failures.wording import cause_and_rank, is_wait
from swanlab_ext.language import COMMA, SPACE, joined, plural, say
from swanlab_ext.model.failure import Failure
from swanlab_ext.report.document import Block, Paragraph, Table, shown_time

_ERROR_LINES = 6


def cause(failure: Failure) -> str:
    """Name the cause and its place. One that the log does not state is given as likely."""
    parts = [cause_and_rank(failure), failure.host and say("host {host}", host=failure.host)]
    if failure.is_certain:
        return say("Cause: {cause}.", cause=joined(COMMA, parts))
    return say("Likely cause: {cause}. The log does not prove it.", cause=joined(COMMA, parts))


def advice(failure: Failure) -> str:
    if not failure.advice and failure.kind == "cancelled":
        return say("It was stopped on purpose.")
    if not failure.advice:
        return say("No fix is known for this error. Start from its message.")
    if failure.is_certain:
        return say("What to do first: {advice}", advice=failure.advice)
    return say("Where to look next: {advice}", advice=failure.advice)


def resuming(report: RunReport) -> str | None:
    """Say where to resume. Of a run that died with no checkpoint in its log, say that."""
    run, point = report.run, report.resume_from
    if point is None:
        if not report.failure:
            return None
        if resume_point(run) and trouble_began(report.findings) is not None:
            return say("Every checkpoint that is left was saved after the trouble began.")
        if resume_point(run):
            return say("The checkpoints that the log shows have been deleted.")
        if is_known_to_lack_checkpoint(run):
            return say("It had not saved a checkpoint yet.")
        return say("The log shows no checkpoint to resume from.")
    place = joined(COMMA, [say("step {step:,}", step=point.step), point.path])
    lost = plural(point.steps_lost, "1 step is lost.", "{count:,} steps are lost.") if point.steps_lost else None
    if report.state == "aborted" and not report.failure:
        return joined(SPACE, [say("If it has stopped, resume from the checkpoint of {place}.", place=place), lost])
    return joined(SPACE, [say("Resume from the checkpoint of {place}.", place=place), lost])


def last_output(report: RunReport, most_chars: int | None = None) -> list[Paragraph]:
    """Quote how a run ended that has no failure to name."""
    if report.error and report.state == "crashed":
        lines = report.error.splitlines()[-_ERROR_LINES:]
    else:
        lines = report.run.last_lines if report.state == "aborted" else []
    quoted = Paragraph("\n".join(line[:most_chars] for line in lines), "code")
    return [Paragraph(say("Its last lines:"), "note"), quoted] if lines else []


def place_of(failure: Failure) -> str | None:
    return say("{file}, line {line:,}", file=failure.file, line=failure.line) if failure.line else failure.file


def failure_blocks(failure: Failure, time_zone: str | None) -> list[Block]:
    """Show the error as it was printed, and where and when that was."""
    echoes = plural(
        failure.echoes, "1 other rank failed only as a result", "{count:,} other ranks failed only as a result"
    )
    rows: dict[str, str | None] = {
        say("Rank that the others wait for") if is_wait(failure) else say("Rank"): (
            None if failure.rank is None else str(failure.rank)
        ),
        say("Host"): failure.host,
        say("Time"): failure.time and shown_time(failure.time, time_zone),
        say("Log"): place_of(failure),
        say("Other ranks"): echoes if failure.echoes else None,
    }
    return [Paragraph(failure.message, "code"), Table([], [[name, value] for name, value in rows.items() if value])]
