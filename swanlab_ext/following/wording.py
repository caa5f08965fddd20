"""The words of each alert: what happened at which step, and apart from that, what to do."""

from dataclasses import replace
from datetime import datetime, tzinfo

from swanlab_ext.analysis.findings.finding import Finding, Severity
from swanlab_ext.analysis.findings.rules import RULES
from swanlab_ext.analysis.resuming import is_known_to_lack_checkpoint, resume_point
from swanlab_ext.failures.wording import died_at_start, headline
from swanlab_ext.following.alert import Alert
from swanlab_ext.following.life_cycle import DIED, Event, RunState
from swanlab_ext.following.rules import TeamRule
from swanlab_ext.following.snapshot import Snapshot
from swanlab_ext.language import SPACE, joined, plural, say
from swanlab_ext.model import metrics
from swanlab_ext.model.dates import seconds_of
from swanlab_ext.model.failure import Failure
from swanlab_ext.model.notices import duration
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series


def of_event(
    event: Event, before: RunState, state: RunState, snapshot: Snapshot, now: float, zone: tzinfo | None
) -> Alert:
    """Word an event that has led from the state `before` to `state`."""
    if event is Event.STALLED:
        return stalled(state, snapshot, now)
    if event is Event.RECOVERED:
        message = say("It is training again.")
        if state.step != before.step:
            message = say("It is training again, now at step {step:,}.", step=state.step)
        return Alert("recovered", state.step, message, "warning")
    if event is Event.FELL_SILENT:
        message = say(
            "It has written nothing for {duration}, {when}, and now counts as aborted.",
            duration=duration(now - state.written_at),
            when=_when(snapshot),
        )
        advice = say("If it was not killed, it may hang. Check whether it still holds its devices.")
        return Alert("failure", state.step, joined(SPACE, [message, _may_have_finished(snapshot)]), "critical", advice)
    if event is Event.ENDED:
        relaunch = snapshot.run.failure and snapshot.run.failure.of_relaunch
        if relaunch and before.end_mark.startswith(DIED):
            cause = headline(relaunch)
            message = say("It was started again, and died before it logged a step. The cause is {cause}", cause=cause)
            return Alert("failure", None, message, "critical", relaunch.advice)
        return _ended(snapshot, zone)

    marks = snapshot.run.get(metrics.RESTART)
    step = int(marks.steps[-1]) if marks else state.step
    fact = say("It was started again, and has trained from step {step:,}.", step=step)
    if event is Event.RESTARTED:
        return Alert("restart", step, fact, "info")
    if before.step is not None:
        fact = joined(SPACE, [fact, say("The launch before it was last seen at step {step:,}.", step=before.step)])
    return Alert("restart", step, fact, "warning", say("Read in its logs why the launch before it ended."))


def stalled(state: RunState, snapshot: Snapshot | None, now: float) -> Alert:
    """Without a snapshot, the logs cannot be read."""
    waited_s = now - state.moved_at
    waited = duration(waited_s)
    if state.step is None and state.progress:
        fact = say("No new step for {duration}. It has logged none so far.", duration=waited)
    elif state.step is None:
        fact = say("No first step after {duration}.", duration=waited)
    elif state.progress:
        fact = say(
            "No new step for {duration}. The last one that it logged is step {step:,}.",
            duration=waited,
            step=state.step,
        )
    else:
        fact = say("No new step for {duration}, since step {step:,}.", duration=waited, step=state.step)
    advice = say("Check whether the job still runs. If it hangs, `py-spy dump --pid PID` shows where each rank waits.")
    detail: str | None
    if snapshot is None:
        detail = say("Its logs cannot be read, so it may be running all the same.")
        advice = say("Check the mount and the permissions on the follower's machine.")
    elif snapshot.origin != "logs":
        detail = say("Its process is still alive.") if snapshot.is_process_alive else None
    elif now - state.written_at < waited_s / 2:
        detail = say("Its logs still grow.")
        advice = say("Read the end of its logs to see what it is doing.")
    else:
        detail = joined(SPACE, [say("Its logs have stopped growing."), _may_have_finished(snapshot)])
    return Alert("stall", state.step, joined(SPACE, [fact, detail]), "critical", advice)


def _ended(snapshot: Snapshot, zone: tzinfo | None) -> Alert:
    step = snapshot.seen.step
    if snapshot.seen.end == "finished":
        message = say("It finished.") if step is None else say("It finished at step {step:,}.", step=step)
        if step is not None and step < (snapshot.run.fact("total_steps") or 0):
            message = say("It finished. The last step that it logged is {step:,}.", step=step)
        return Alert("finished", step, message, "info")
    if snapshot.run.failure:
        return died(snapshot, snapshot.run.failure, zone)
    if snapshot.origin == "command":
        message = say("The command ended before any training was tracked.")
        return Alert("failure", None, message, "critical", say("Read the end of its output."))
    advice = None
    severity: Severity = "critical"
    if snapshot.is_process_alive is False:
        message = say("It died {when}: its process is gone, and left no final state.", when=_when(snapshot))
        advice = say("It was probably killed. Look for the reason in the scheduler's record and in `dmesg`.")
    elif snapshot.origin != "logs" and snapshot.seen.end == "crashed":
        message = say("It died {when}, and no cause was stored.", when=_when(snapshot))
    elif snapshot.origin != "logs":
        message = say("It was stopped {when}.", when=_when(snapshot))
        severity = "warning"
    else:
        message = say("Its log ended {when}, with no error and no word that it finished.", when=_when(snapshot))
        advice = say("If it was not meant to end there, look for the reason in the scheduler's record.")
        severity = "warning"
    return Alert("failure", step, message, severity, advice)


def died(snapshot: Snapshot, failure: Failure, zone: tzinfo | None) -> Alert:
    host = failure.host and say("on {host}", host=failure.host)
    time = failure.time and say("at {time}", time=_in_zone(failure.time, zone))
    when = joined(SPACE, [_when(snapshot), host, time])
    message = say("It died {when}. The cause is {cause}", when=when, cause=headline(failure))
    severity: Severity = "critical"
    if failure.kind == "cancelled":
        message = say("It was stopped {when}. The cause is {cause}", when=when, cause=headline(failure))
        severity = "warning"
    return Alert("failure", snapshot.seen.step, message, severity, failure.advice)


def found(finding: Finding, step: int, run: Run, trouble_from: int | None, with_story: bool) -> Alert:
    evidence = finding.story if with_story and finding.story else finding.evidence
    if finding.kind == "stall":
        message = say("It paused, and has gone on since: {evidence}.", evidence=evidence)
    else:
        message = say("Found: {evidence}.", evidence=evidence)
    alert = Alert(finding.kind, step, message, finding.severity, finding.advice or None)
    is_to_be_undone = trouble_from is not None and finding.severity == "critical"
    return with_resume_point(alert, run, trouble_from) if is_to_be_undone else alert


def taken_back(kind: str, told_step: int, step: int) -> Alert:
    message = say(
        "The steps up to {step:,} no longer show what was told of step {told_step:,} ({kind}).",
        step=step,
        told_step=told_step,
        kind=RULES[kind].label,
    )
    return Alert("recovered", step, message, "info")


def rule_holds(rule: TeamRule, breach: Series) -> Alert:
    step, value = int(breach.steps[rule.rows - 1]), float(breach.values[rule.rows - 1])
    message = say(
        "The rule '{rule}' holds at step {step:,}, where the value is {value:.6g}.",
        rule=str(rule),
        step=step,
        value=value,
    )
    return Alert("rule", step, message, "warning")


def with_resume_point(alert: Alert, run: Run, trouble_from: int | None) -> Alert:
    """Add to the advice where to resume: at the last checkpoint before the step `trouble_from`, or of all."""
    point = resume_point(run, trouble_from)
    if point is None:
        where = say("It saved no checkpoint.") if is_known_to_lack_checkpoint(run) else None
    else:
        lost = plural(point.steps_lost, "1 step is lost", "{count:,} steps are lost")
        where = say("Resume from the checkpoint of step {step:,}; {lost}.", step=point.step, lost=lost)
        if point.path is not None:
            where = say(
                "Resume from the checkpoint of step {step:,}, in {path}; {lost}.",
                step=point.step,
                path=point.path,
                lost=lost,
            )
    return replace(alert, advice=joined(SPACE, [alert.advice, where]) or None)


def _when(snapshot: Snapshot) -> str:
    if snapshot.seen.step is not None:
        return say("after step {step:,}", step=snapshot.seen.step)
    has_trained = not died_at_start(snapshot.run) if snapshot.run.failure else snapshot.seen.progress
    return say("with no step that could be read") if has_trained else say("before its first step")


def _may_have_finished(snapshot: Snapshot) -> str | None:
    """Some logs, such as an event file, have no line for the end."""
    if snapshot.run.has_steps and snapshot.origin == "logs" and not snapshot.run.fact("total_steps"):
        return say("Its logs do not say how many steps it has, so it may also have finished.")
    return None


def _in_zone(utc: str, zone: tzinfo | None) -> str:
    """Return a time as the log's own clock shows it."""
    return datetime.fromtimestamp(seconds_of(utc), zone).strftime("%Y-%m-%d %H:%M:%S")
