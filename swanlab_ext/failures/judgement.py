"""Decide from the errors in all of a job's logs whether it died, of what, and on which rank. Start at `judge`."""

import re
from dataclasses import dataclass, replace
from math import inf

from swanlab_ext.failures.advice import SHOWS_PHASE, Phase
from swanlab_ext.failures.known_errors import UNKNOWN_EXCEPTION, signature_of
from swanlab_ext.failures.signature import FATAL_KINDS, Role, Signature, Where
from swanlab_ext.model.failure import Evidence, Failure, LogEnding

# How many ordinary lines may follow an error that nothing else confirms, if it is to have ended the job.
_LINES_AFTER_VERDICT = 1500
_LINES_AFTER_EXCEPTION = 150
_LINES_AFTER_FATAL_KIND = 10
_LINES_AFTER_DOUBTFUL = 3
_LINES_OF_START_UP = 5  # the fewest that a program prints between its start and its death
_FAILED_COMMAND = re.compile(r"can't open file '|: command not found")
_SAME_MOMENT_S = 5
_FEWEST_RANKS_TO_COUNT = 3  # with fewer, a gap in the ranks' numbers does not show that one is silent
_UNSPECIFIC_KINDS = ("exception", "killed", "cancelled")
_TELLING_ROLES = (Role.CAUSE, Role.VAGUE, Role.WRAPPER, Role.SYMPTOM, Role.WAIT)
_FAILED_WRITE = re.compile(r"No space left|quota exceeded|PytorchStreamWriter|Error while serializing|, in \w*copy")
_STOP_FOR_A_REASON = re.compile(r"DUE TO|walltime|TERM_|KeyboardInterrupt|exiting program|sidecar")
_KILLED_RANK = re.compile(r"exitcode: -\d+\) local_rank: (\d{1,7})")
_FAILED_RANK = re.compile(r"failed \(exitcode: ?1\)|exits with return code = 1\b")


@dataclass(eq=False)
class Error:
    """A printed error, with its signature and the log that holds it."""

    evidence: Evidence
    ending: LogEnding
    signature: Signature
    moment: float  # orders the errors of all logs
    is_stale: bool = False  # its log went on for long before anything showed a death, or to a surer error

    @property
    def role(self) -> Role:
        return self.signature.role

    @property
    def kind(self) -> str:
        return self.signature.kind

    @property
    def rank(self) -> int | None:
        return self.ending.rank if self.evidence.rank is None else self.evidence.rank

    @property
    def is_final(self) -> bool:
        """Whether it shows by itself that a process has ended."""
        return self.signature.where is Where.FINAL or self.role is Role.VERDICT

    @property
    def is_specific(self) -> bool:
        return self.role is Role.CAUSE and self.kind not in _UNSPECIFIC_KINDS

    @property
    def ends_training(self) -> bool:
        """Whether it reached the top of a program that had trained, so that whatever follows is another program's."""
        return bool(self.evidence.is_whole) and self.ending.has_trained

    @property
    def is_doubtful(self) -> bool:
        """Whether the job may have lived on after it."""
        return self.evidence.may_be_survived or self.is_stale

    @property
    def lines_after(self) -> int:
        return self.ending.ordinary_lines - self.evidence.ordinary_lines_before

    @property
    def is_recent(self) -> bool:
        return self.lines_after <= _LINES_AFTER_EXCEPTION

    @property
    def ends_job(self) -> bool:
        """Whether it proves a death, with no other error beside it."""
        evidence = self.evidence
        is_fatal_kind = self.kind in FATAL_KINDS and self.role in (Role.CAUSE, Role.WAIT)
        if evidence.is_outlived or self.is_stale:
            return False
        if evidence.is_aside:
            return is_fatal_kind and self.lines_after <= _LINES_AFTER_FATAL_KIND
        if self.is_final:
            return self.lines_after <= _LINES_AFTER_VERDICT
        if evidence.is_exception and not evidence.is_logged:
            return self.is_recent or self.ends_training
        if self.role is Role.ECHO and not evidence.is_exception:
            return False  # helper processes also say such things as a healthy job ends
        return self.lines_after <= (_LINES_AFTER_FATAL_KIND if is_fatal_kind else _LINES_AFTER_DOUBTFUL)


def since(ending: LogEnding, earliest: float, earliest_clock_before: float) -> LogEnding:
    """Leave out the errors that are too old. One with no time of its own is judged by the last clock before it."""
    kept = [
        error
        for error in ending.evidence
        if (error.time >= earliest if error.time else (error.time_before or inf) >= earliest_clock_before)
    ]
    return replace(ending, evidence=kept)


def with_set_up_errors_outlived(ending: LogEnding) -> LogEnding:
    """Mark as outlived what a set-up script printed at the top of a log, in a job whose steps are in another log.

    A missing module, for example, stops a program at its start. Since the job trained, that was another program.
    """
    if ending.rank is not None:
        return ending
    marked = []
    for error in ending.evidence:
        is_at_top = error.ordinary_lines_before < _LINES_OF_START_UP and error.time_before is None
        is_of_script = error.is_exception and not error.prefix and error.rank is None
        is_of_set_up = is_at_top and is_of_script and _signature(error).kind == "environment"
        is_outlived = is_of_set_up and not any(map(SHOWS_PHASE.search, error.traceback))
        marked.append(replace(error, is_outlived=True) if is_outlived else error)
    return replace(ending, evidence=marked)


def of_relaunch(ending: LogEnding) -> LogEnding | None:
    """Return the last errors of a log if they may be of a launch that printed nothing else.

    The log shows an end before them, and they are of the same program or of its environment. Ranks that die together
    can look the same, so only a follower can tell: it sees these errors come after it has told of a death.
    """
    errors = [Error(evidence, ending, _signature(evidence), 0) for evidence in ending.evidence]
    raised = [error for error in errors if error.evidence.is_exception and not error.evidence.may_be_survived]
    for last in reversed(raised):
        if last.role is not Role.CAUSE or last.kind == "cancelled":
            continue
        place = errors.index(last)
        before = [error for error in errors[:place] if error.is_final or error in raised]
        has_ended = any(error.is_final or error.evidence.prefix == last.evidence.prefix for error in before)
        is_same_program = any(error.evidence.program == last.evidence.program for error in before if error in raised)
        if has_ended and (is_same_program or last.kind == "environment"):
            return replace(ending, evidence=ending.evidence[place:])
    return None


def _errors_of(ending: LogEnding) -> list[Error]:
    """Return the errors of a log's last launch. Where a log has no clock, its timeouts are taken to come last."""
    errors: list[Error] = []
    moment = -inf
    for evidence in ending.evidence:
        signature = _signature(evidence)
        moment = max(moment, evidence.time or evidence.time_before or -inf)
        if not errors and moment == -inf and signature.role not in (Role.CAUSE, Role.VAGUE):
            moment = inf
        errors.append(Error(evidence, ending, signature, moment))

    # If the same program dies again further down, the log was appended to.
    last_death: dict[tuple[str, str], int] = {}  # by the process and its program: how many ordinary lines came before
    launch_start = 0
    for error in errors:
        if error.is_doubtful or error.is_final or error.evidence.program is None:
            continue
        process, place = (error.evidence.prefix, error.evidence.program), error.evidence.ordinary_lines_before
        # Without ranks, the second death may be another rank's, which only follows from the first.
        may_be_consequence = error.rank is None and error.role is not Role.CAUSE
        if not may_be_consequence and place - last_death.get(process, inf) >= _LINES_OF_START_UP:
            launch_start = max(launch_start, last_death[process] + _LINES_OF_START_UP)
        last_death[process] = place
    errors = [error for error in errors if error.evidence.ordinary_lines_before >= launch_start]
    _mark_stale(errors, ending.ordinary_lines)
    return errors


def _signature(evidence: Evidence) -> Signature:
    signature = signature_of(evidence.text) or UNKNOWN_EXCEPTION
    if evidence.is_exception and signature.role is Role.VERDICT and signature.where is Where.FINAL:
        return UNKNOWN_EXCEPTION  # only the runtime's line below it matched
    return signature


def _mark_stale(errors: list[Error], ordinary_lines: int) -> None:
    """Mark the errors that many ordinary lines follow before any sign of a death, or that their process outlived."""
    next_sign = ordinary_lines
    dying = set()  # the prefixes of the processes that die further down
    last_failed_command = None
    for error in reversed(errors):
        evidence = error.evidence
        if _FAILED_COMMAND.search(evidence.text):  # a shell script goes on to its next command
            last_failed_command = last_failed_command or evidence.text
            error.is_stale = evidence.text != last_failed_command
        if not error.is_final and not evidence.is_uncaught and not error.ends_training:
            # A traceback that was caught begins at the frame that caught it.
            is_caught = evidence.is_whole is False and evidence.prefix in dying and not error.signature.advice
            error.is_stale = is_caught or next_sign - evidence.ordinary_lines_before > _LINES_AFTER_EXCEPTION
        if evidence.is_whole and error.role is Role.CAUSE and not evidence.may_be_survived:
            dying.add(evidence.prefix)
        if error.is_final or error.role is not Role.CAUSE:
            next_sign = evidence.ordinary_lines_before


@dataclass
class Judgement:
    """The error that ended a job, and what is known of it."""

    evidence: Evidence
    failure: Failure  # as yet without its message, its place in a log and its advice
    is_confirmed: bool  # something shows that a process has ended
    spoils_finished_run: bool  # it counts even if training had reached its end


def judge(endings: list[LogEnding], devices: int | None = None) -> Judgement | None:
    """Return None if nothing shows that the job died. `devices` is the number of its ranks, where that is known."""
    errors = [error for ending in endings for error in _errors_of(ending)]
    # Of errors at one moment, those with a rank come first: a launcher may print one again without it.
    errors.sort(key=lambda error: (error.moment, error.ending.rank is None))
    if not any(error.ends_job for error in errors):
        return None
    sure: list[Error] = []
    doubtful: list[Error] = []
    has_firm_end = any(error.ends_job and not error.is_doubtful for error in errors)
    for error in errors:
        # The last error of a worker or a thread counts only if no surer error ends the job.
        ends_job = error.ends_job and not (error.evidence.is_aside and has_firm_end)
        (sure if not error.is_doubtful or ends_job else doubtful).append(error)

    cause = _cause(sure, doubtful)
    rank, host = _place_of(cause, errors)
    if cause.role is Role.WAIT:
        waits = [error for error in sure if error.role is Role.WAIT] or [cause]
        cause, rank = _awaited(waits, errors, endings, devices)
        host = None if rank is None else next((log.host for log in endings if log.rank == rank), None)
    blamed = {error.rank for error in sure if error.role in (Role.CAUSE, Role.VAGUE) and error.kind == cause.kind}
    echoing = {error.rank for error in sure if error.role is not Role.VERDICT} - blamed - {rank, None}
    failure = Failure(cause.signature.kind, "", rank=rank, host=host, echoes=len(echoing))
    failure.is_certain = _is_certain(cause, sure)
    is_confirmed = any(error.is_final or error.evidence.is_uncaught for error in sure)
    return Judgement(cause.evidence, failure, is_confirmed, _spoils_finished_run(cause, sure))


def _cause(sure: list[Error], doubtful: list[Error]) -> Error:
    """Pick the earliest error that is no echo, unless another explains it. A doubtful one is the last resort."""
    recent = [
        error
        for error in reversed(doubtful)
        if error.is_recent or (error.evidence.is_exception and not error.evidence.may_be_survived)
    ]
    telling = [error for error in sure if error.role in _TELLING_ROLES]
    if not telling:
        # What CANN raises with no reason may be an echo, but it is nearer to the death than an error that was caught.
        telling = [error for error in sure if error.kind == "device"]
        if telling := telling or [error for error in recent if error.role in _TELLING_ROLES]:
            return min(telling, key=lambda error: (error.evidence.is_aside, error.evidence.is_outlived))
        return min(sure, key=lambda error: (error.role is Role.VERDICT, -len(error.evidence.lines)))

    first = telling[0]
    # The kernel's report comes late, and the traceback before it only says that a worker vanished.
    oom_kills = [error for error in telling if error.kind == "host_memory" and not error.evidence.is_exception]
    if oom_kills and first.kind != "device_memory":
        return min(oom_kills, key=lambda error: not error.is_final)
    if first.role is Role.CAUSE:
        # Nothing shows that an error with no clock came before those of other logs, so a known cause is preferred.
        unordered = [error for error in telling if first.moment == -inf and error.ending is not first.ending]
        return next((error for error in [first, *unordered] if error.is_specific), first)
    if first.role is Role.WRAPPER:
        candidates = sure + [error for error in reversed(recent) if not error.evidence.is_outlived]
    else:  # one Ray worker's lack of memory, or its device's fault, makes the others time out or abort
        of_workers = [error for error in reversed(recent) if error.evidence.is_of_worker and error.ends_job]
        candidates = sure + [error for error in of_workers if error.is_specific]
    waiting = {error.rank for error in telling if error.role is Role.WAIT}
    grounds = {error: _grounds(error, first, waiting) for error in candidates}
    explaining = [error for error in candidates if any(grounds[error])]
    return min(explaining, key=lambda error: grounds[error].index(True), default=first)


def _grounds(error: Error, first: Error, waiting: set[int | None]) -> list[bool]:
    """Tell on which grounds an error explains the first one, which does not say why. The best ground comes first."""
    is_cause, is_stop = error.role is Role.CAUSE, error.kind == "cancelled"
    if first.role is Role.WRAPPER:
        # An error that a worker only logged, such as a reward function's, did not kill it. An engine logs its last.
        is_its_last = is_cause and not is_stop and (not error.evidence.is_logged or first.kind == "exception")
        return [error.is_specific, is_its_last, error.role in (Role.VAGUE, Role.WAIT), error.role is Role.SYMPTOM]
    if first.role is Role.WAIT:
        is_in_other_log = (
            is_cause and error.ending is not first.ending and error.moment <= first.moment + _SAME_MOMENT_S
        )
        is_dead_rank = error.kind == "killed" and error.role in _TELLING_ROLES and error.rank not in {*waiting, None}
        return [error.is_specific and error.kind != "communication", is_in_other_log, is_dead_rank]
    if first.role is Role.VAGUE:
        return [error.is_specific]
    # SLURM also cancels the rest of a job, with no reason given, once one of its tasks has died.
    was_told_to_stop = first.kind == "cancelled" or "Terminated" in first.evidence.text
    is_reason = is_stop and is_cause and (was_told_to_stop or bool(_STOP_FOR_A_REASON.search(error.evidence.text)))
    is_at_same_moment = not is_stop and error.role in (Role.CAUSE, Role.VAGUE) and error.moment == first.moment
    # A program that was told to stop may abort, or be killed, on its way out.
    is_before = error.ending is first.ending and error.evidence.line < first.evidence.line
    is_request = is_stop and is_before and not error.evidence.prefix and first.rank is None and not was_told_to_stop
    return [error.is_specific, is_reason or is_at_same_moment, is_request]


def _is_certain(cause: Error, sure: list[Error]) -> bool:
    if cause.role is not Role.CAUSE or cause.evidence.is_outlived or cause.is_stale:
        return False
    if cause.is_specific and not cause.is_final:
        # Nothing shows which of two known causes came first, if they are in two logs and one has no clock.
        unordered = [one for one in sure if one.ending is not cause.ending and -inf in (one.moment, cause.moment)]
        if any(one.is_specific and one.kind != cause.kind for one in unordered):
            return False
    if cause not in sure or (cause.evidence.is_logged and not cause.evidence.is_exception):
        return cause.signature.advice is not None
    if cause.kind == "cancelled" and not _STOP_FOR_A_REASON.search(cause.evidence.text):
        earlier = sure[: sure.index(cause)]
        return not any(error.evidence.is_exception and error.kind != "cancelled" for error in earlier)
    return True


def _spoils_finished_run(cause: Error, sure: list[Error]) -> bool:
    """Tell whether the last save failed, or a rank of the training itself, and not a script that ran after it."""
    text = "\n".join(cause.evidence.traceback or cause.evidence.lines)
    if re.search(Phase.SAVING.value, text) or (cause.kind == "storage" and _FAILED_WRITE.search(text)):
        return True
    has_failed_rank = any(error.role is Role.VERDICT and _FAILED_RANK.search(error.evidence.text) for error in sure)
    return has_failed_rank and cause.evidence.is_exception and cause.role is Role.CAUSE


def _place_of(cause: Error, errors: list[Error]) -> tuple[int | None, str | None]:
    """Return the cause's rank and host."""
    host = cause.evidence.host or cause.ending.host
    is_of_scheduler = cause.is_final and cause.kind == "host_memory"
    if cause.rank is not None or cause.kind == "cancelled" or is_of_scheduler:
        return cause.rank, host
    if killed := _KILLED_RANK.search(cause.evidence.text):
        return int(killed[1]), host
    # A tracker prints a traceback once more, without the rank.
    copies = [error for error in errors if error.evidence.lines[0] == cause.evidence.lines[0]]
    if ranks := [error.rank for error in copies if error.rank is not None]:
        return ranks[0], host
    # The launcher's verdict tells, if only one process printed an error.
    in_same_log = [error for error in errors if error.ending is cause.ending]
    named = [error.rank for error in in_same_log if error.role is Role.VERDICT and error.rank is not None]
    causes = [error for error in in_same_log if error.role in (Role.CAUSE, Role.VAGUE) and not error.is_doubtful]
    return (named[0] if named and causes in ([cause], []) else None), host


def _awaited(
    waits: list[Error], errors: list[Error], endings: list[LogEnding], devices: int | None
) -> tuple[Error, int | None]:
    """Return the most telling timeout, and the rank that all wait for: the one they name, or the only silent one."""
    waiting = {error.rank for error in waits if error.rank is not None}
    named = {rank for error in waits for rank in error.evidence.awaits} - waiting
    if len(named) == 1:
        (rank,) = named
        return next(error for error in waits if rank in error.evidence.awaits), rank
    if named or not waiting:
        return waits[0], None
    complaining = {error.rank for error in errors if error.evidence.is_exception and error.role is not Role.VERDICT}
    # A rank whose log is missing is not silent. Where ranks share their logs, that of one cannot be missing alone.
    with_log = {ending.rank for ending in endings if ending.rank is not None}
    logs, seen = {error.ending for error in waits}, max(waiting) + 1
    if not with_log and (len(logs) == 1 or len(waiting) > len(logs)):
        with_log = set(range(devices or (seen if seen >= _FEWEST_RANKS_TO_COUNT else 0)))
    silent = with_log - waiting - complaining
    return waits[0], silent.pop() if len(silent) == 1 else None
