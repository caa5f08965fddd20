"""Record the errors in any program's output, line by line. What they mean is decided in `judgement.py`."""

import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from swanlab_ext.failures.known_errors import ON_ITS_OWN, awaited_ranks, signature_of
from swanlab_ext.failures.signature import FATAL_KINDS, Role, Where
from swanlab_ext.failures.tracebacks import (
    CANN_MESSAGE,
    LINE_CHARS,
    MESSAGE_LINES,
    RUNTIME_LINE,
    Below,
    TracebackReader,
    header_in,
    looks_like_exception,
    message_line,
)
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import CUT, loose_clock_in, split_prefix
from swanlab_ext.model.failure import Evidence, LogEnding
from swanlab_ext.pattern_set import LineSearch, PatternSet

_MOST_EVIDENCE = 2_000
_OUTLIVED_KEPT = 8
_BUFFERED_STEPS = 40  # that a buffer may print after the error that ended the job
_READ_CHARS = 4 * LINE_CHARS
_CLOCK_CHARS = 200
_LEADING_CLOCK_CHARS = 60
_LINES_WITHIN_ERROR = 10
_LOOSE_FRAMES = 30
_BARS_AT_EXIT = 3  # a progress bar is printed once or twice more as its process ends

_TRACKERS = ("wandb:", "swanlab:")
_WARNING = lazy_regex(r"\[W\d|[Ww]arning|WARNING|\bINFO\b|[Rr]etry")
# vLLM's logger repeats its heading on each line of a traceback.
_REPEATED_HEADING = lazy_regex(
    r"(?:ERROR|WARNING) \d\d-\d\d \d\d:\d\d:\d\d (?:\[[\w./]{1,200}:\d+\]|[\w.]{1,80}:\d+\]) ?"
)
_NATIVE_ERROR = lazy_regex(r"\[ERROR\] [A-Z_]{2,20}\(\d|E[A-Z]\d{4}[:)]")
_SCHEDULER = lazy_regex(r"(?:slurmstepd[\w.-]{0,80}|srun): error: ")
_END_OF_FRAMES = lazy_regex(r'    \S|  File "| +[~^]{3}|╰──')
_LOOSE_FRAME = lazy_regex(r'(File "[^"]{1,400}", line \d+|(?<=│ )\S{1,400}:\d+),? in (\S{1,200})')
_LOGGED_ERROR = lazy_regex(r"\b(?:ERROR|FATAL|CRITICAL|[Ee]rror)[:\]]| (?:ERROR|CRITICAL) ")
_RAY_REPEATS = lazy_regex(r" ?\[repeated \d+x across cluster\].*")
_VERDICT_FIELD = lazy_regex(r" {2}(time|host|rank|exitcode|traceback|error_file) *: (.*)")
_RANK_IN_TEXT = lazy_regex(
    r"\[rank(\d{1,7})\]:|(?:RankID:|Container rank |proc-rank-)(\d{1,7})[) -]|\[Rank (\d{1,7})\] Watchdog"
    r"|Error: Rank (\d{1,7})[:,] "
)
_EARLIER_TIME = lazy_regex(r"(?i)start|submit")

# Signs that a program trains, starts or ends, in a log of any format.
_LOSS = lazy_regex(r"""[Ll]oss['"]?(?: is|:|=| =)? ?['"\[]?\d""")
_COUNTS_STEPS = lazy_regex(r"(?i)(?:step|epoch|iter(?:ation)?|batch)\W{1,4}\d|it/s|s/it")
_BAR = lazy_regex(r"\| *[1-9]\d*/\d+ \[\d")
_TRAINING_BAR = lazy_regex(r"(?:Train\w*(?: Progress)?:|Epoch.{0,20}|Steps:)? *\d+%\|[^|]*\| *[1-9]\d*/\d+ \[\d")
_PROGRAM_START = lazy_regex(
    r"^Namespace\(|^\{'\w+': |Setting OMP_NUM_THREADS|-  Configuration Arguments|Configuration  -"
    r"|Please NOTE: device: |tcp_utils\.cc:\d+\] Successfully connected|Started a local Ray instance"
)
_TRAINING_ENDS = lazy_regex(r"(?<!fter )(?<!hen )[Tt]raining (?:is |has )?(?i:completed?|finished|done)\b")
TASK_PREFIX = lazy_regex(r"^(?: {0,6}\d{1,6}: |\[\d+,\d+\]<std|\[default\d+\]:)")  # of srun, mpirun and torchrun
_PLATFORM_SUCCESS = lazy_regex(r"Training end with return code: 0\b|bootstrap is exiting with exit code 0\b")

MAY_MATTER = PatternSet(
    [
        "Traceback |Error|Exception|Interrupt|Unhandled error|Logging error",
        _PLATFORM_SUCCESS.pattern,
        _NATIVE_ERROR.pattern,
        *ON_ITS_OWN.patterns,
    ]
)
# Of a line with neither these nor what `MAY_MATTER`, only the clock and the progress bar count.
SIGNS = (_LOSS.pattern, r"(?::|line )\d+,? in ", *(f"^{name}" for name in _TRACKERS))
_ALL_SIGNS = PatternSet([*MAY_MATTER.patterns, *SIGNS, TASK_PREFIX.pattern])


class ErrorReader:
    """Collects the errors of one log in a `LogEnding`. The log's parser tells it of each step and each start."""

    def __init__(self, ending: LogEnding) -> None:
        self.ending = ending
        self.has_open_errors = False  # whether `goes_on` has anything to do
        self._tracebacks: dict[str, TracebackReader] = {}  # by the prefix of their process
        self._open_verdict: Evidence | None = None  # whose fields are being printed
        self._has_verdict = False
        self._steps_since_error = 0
        self._bars_since_error = 0
        self._previous_line = ""
        self._latest_lines: deque[tuple[str, int]] = deque(maxlen=_LINES_WITHIN_ERROR)  # the latest, with numbers
        self._loose_frames: deque[str] = deque(maxlen=_LOOSE_FRAMES)  # of a traceback whose header was not seen
        self.has_task_prefixes = False
        self._clock: float | None = None  # the latest on an ordinary line

    @property
    def needs_every_line(self) -> bool:
        """Whether an error is being printed, or waits for a clock."""
        last = self.ending.evidence[-1] if self.ending.evidence else None
        return bool(self._tracebacks or self._open_verdict or (last and last.time is None and not last.is_outlived))

    def pass_over(self, lines: list[str], numbers: Sequence[int]) -> None:
        """Do as `feed` would with lines that have no sign of anything, nor the log's first `TASK_PREFIX`."""
        self.ending.ordinary_lines += len(lines)
        self._latest_lines.extend(zip(lines[-_LINES_WITHIN_ERROR:], numbers[-_LINES_WITHIN_ERROR:], strict=True))
        self._previous_line = lines[-1]
        if not self.ending.has_trained:
            self.ending.has_trained = any(_TRAINING_BAR.match(line) for line in lines if "%|" in line)
        clocks = (loose_clock_in(line[:_CLOCK_CHARS]) for line in reversed(lines) if "20" in line)
        self._clock = next(filter(None, clocks), self._clock)

    def bar_moves(self) -> None:
        self._bars_since_error += 1

    def goes_on(self, has_bar: bool = False) -> None:
        """Note a step. Earlier errors did not end the job, unless a buffer only printed the step late.

        The step came before the error if nobody caught that, or if the training `has_bar` and that stood still since.
        """
        self._steps_since_error += 1
        is_dead = not self._has_verdict and any(error.is_uncaught for error in self.ending.evidence[-1:])
        if (is_dead or (has_bar and not self._bars_since_error)) and self._steps_since_error <= _BUFFERED_STEPS:
            return
        is_over = self._has_verdict or self._steps_since_error > _BUFFERED_STEPS
        self._outlive([] if is_over else self.ending.evidence, still_open=[])

    def starts_again(self, line: str) -> None:
        """Note that the process of this line starts anew. Unless a launcher ended the job, other ranks' errors stay."""
        prefix = split_prefix(line).prefix
        evidence = [] if self._has_verdict else self.ending.evidence
        of_this_process = [error for error in evidence if error.prefix == prefix]
        self._outlive(of_this_process, still_open=[error for error in evidence if error.prefix != prefix])

    def feed_unknown(self, lines: list[str], file: Path, numbers: Sequence[int]) -> None:
        """Read lines of a log in no known format, where nothing else tells of steps and starts."""
        search = LineSearch(lines)
        place = 0
        while place < len(lines):
            if self.has_open_errors or self.needs_every_line or _ALL_SIGNS.candidates(lines[place]):
                end = place + 1
                self._feed_unknown(lines[place], file, numbers[place])
            else:
                end = search.next_from(place + 1, _ALL_SIGNS)
                self.pass_over(lines[place:end], numbers[place:end])
            place = end
        self.ending.last_lines = [*self.ending.last_lines, *lines[-3:]][-3:]

    def _feed_unknown(self, line: str, file: Path, number: int) -> None:
        if self.has_open_errors and not line.startswith("wandb:"):
            if _BAR.search(line):
                self._bars_since_error += 1
                is_step = self._bars_since_error > _BARS_AT_EXIT and bool(_TRAINING_BAR.match(line))
            else:
                is_step = "oss" in line and not line.startswith(" ") and bool(_LOSS.search(line))
            if is_step and not MAY_MATTER.is_in(line):
                self.goes_on()
            elif _PROGRAM_START.search(line) and not MAY_MATTER.is_in(line):
                self.starts_again(line)
        self.feed(line, file, number)

    def feed(self, line: str, file: Path, number: int, is_plain: bool = False) -> None:
        """Read a line that holds no step. `is_plain`: the caller has seen that it has nothing that `MAY_MATTER`."""
        if not self.has_task_prefixes and TASK_PREFIX.match(line):
            self.has_task_prefixes = True
            if self.has_open_errors:  # the launcher starts only now, so what failed was a part of the job's script
                self.starts_again("")
        may_be_error = self._tracebacks or self._open_verdict or (not is_plain and MAY_MATTER.is_in(line))
        if not may_be_error or not self._read_error(line, file, number):
            self._read_ordinary(line)
            self._latest_lines.append((line, number))
        self._previous_line = line

    def _outlive(self, outlived: list[Evidence], still_open: list[Evidence]) -> None:
        """Keep only the last exceptions of the outlived, to fall back on if the job dies with no other error."""
        kept = [error for error in outlived if error.is_exception][-_OUTLIVED_KEPT:]
        for error in kept:
            error.is_outlived = True
        self.ending.evidence = kept + still_open
        self.ending.has_succeeded = False
        self._latest_lines.clear()
        self._loose_frames.clear()
        self.has_open_errors = bool(self.ending.evidence)
        self._tracebacks = {}
        self._open_verdict = None
        self._has_verdict = False

    def _read_ordinary(self, line: str) -> None:
        ending = self.ending
        if not line.startswith(_TRACKERS):
            ending.ordinary_lines += 1
        if not ending.has_trained and ("oss" in line or "%|" in line):
            shows_loss = _LOSS.search(line) and _COUNTS_STEPS.search(line)
            ending.has_trained = bool(shows_loss or _TRAINING_BAR.match(line))
        if " in " in line and (frame := _LOOSE_FRAME.search(line)):
            self._loose_frames.append(f"  {frame[1]}, in {frame[2]}")
        if "20" in line and (clock := loose_clock_in(line[:_CLOCK_CHARS])):
            self._clock = clock
            head = line[:_LEADING_CLOCK_CHARS]
            if self.has_open_errors and loose_clock_in(head) and not _EARLIER_TIME.search(head):
                self._date_errors(clock)

    def _read_error(self, line: str, file: Path, number: int) -> bool:
        """Read the line if it is a part of an error, and say whether it is."""
        prefixed = split_prefix(line.rstrip(CUT))
        traceback = self._tracebacks.get(prefixed.prefix)
        text, heading = _without_decoration(prefixed.text, traceback.heading if traceback else None)
        if not text.strip():
            return traceback is not None
        if self._open_verdict and self._read_verdict_field(self._open_verdict, text):
            return True
        if _PLATFORM_SUCCESS.search(text):
            self.ending.has_succeeded = True
            self.has_open_errors = True
            return False
        if header := header_in(text):
            lead = heading + text[: header.start()]
            line_before = self._previous_line if split_prefix(self._previous_line).prefix == prefixed.prefix else ""
            traceback = self._tracebacks.setdefault(prefixed.prefix, TracebackReader())
            traceback.open(header[0], lead, line_before, prefixed.is_worker, loose_clock_in(lead))
            self.has_open_errors = True
            return True
        if traceback and traceback.take_frame(text):
            return True
        if traceback and traceback.exception and traceback.is_below_exception:
            if self._read_below(traceback, traceback.exception, text, number):
                return True
            del self._tracebacks[prefixed.prefix]
            traceback = None

        if traceback:
            is_exception = traceback.is_exception(text)
        else:
            is_exception = looks_like_exception(text) and not text.startswith(" ")
        if not is_exception and not _stands_alone(heading + text):
            return False
        error = Evidence([message_line(text)], file, number, prefixed.rank, prefixed.host, prefixed.prefix)
        if prefixed.host and prefixed.host.startswith("python"):  # `python3: can't open file`
            error.host = None
        error.is_of_worker = prefixed.is_worker
        error.is_aside = prefixed.is_worker
        if is_exception:
            self._take_exception(error, line)
        else:
            self._take_lone_line(error, line)
        return True

    def _take_exception(self, error: Evidence, line: str) -> None:
        if error.prefix not in self._tracebacks:
            # The header may be lost, or drawn in a way of its own.
            is_below_frame = bool(_END_OF_FRAMES.match(split_prefix(self._previous_line).text))
            is_logged = not is_below_frame and "[rank" not in error.prefix
            self._tracebacks[error.prefix] = TracebackReader(is_logged, error.is_aside)
            if is_below_frame:
                self._tracebacks[error.prefix].frames = list(self._loose_frames)
            self._loose_frames.clear()
        traceback = self._tracebacks[error.prefix]
        traceback.close(error)
        if not traceback.is_harmless:
            self._add(error, line)

    def _take_lone_line(self, error: Evidence, line: str) -> None:
        if scheduler := _SCHEDULER.search(error.text):  # its words may be glued to any process's line
            line = error.text[scheduler.start() :]
            error = Evidence([line], error.file, error.line)
        if "Root Cause (first" in error.text:
            self._open_verdict = error
        elif CANN_MESSAGE.search(error.text) and error.prefix not in self._tracebacks:
            self._tracebacks[error.prefix] = TracebackReader(exception=error)  # its reasons follow, line by line
        self._add(error, line)

    def _join_lone_lines(self, error: Evidence) -> None:
        """Join a fault that native code logged with the exception that Python then raised for it."""
        evidence = self.ending.evidence
        if not evidence or not _may_join(error):
            return
        earlier = evidence[-1]
        is_close = self.ending.ordinary_lines - earlier.ordinary_lines_before <= _LINES_WITHIN_ERROR
        is_same_process = earlier.prefix == error.prefix and earlier.is_aside == error.is_aside
        if earlier.is_exception or not (is_close and is_same_process and _may_join(earlier)):
            return
        del evidence[-1]
        first_lines = earlier.lines[: MESSAGE_LINES // 2]
        error.lines = first_lines + [line for line in error.lines if line not in first_lines]
        error.line = earlier.line
        error.time = earlier.time
        error.is_logged = False
        error.awaits = earlier.awaits
        error.rank = earlier.rank if error.rank is None else error.rank
        if error.traceback:
            error.traceback = first_lines + error.traceback

    def _read_below(self, traceback: TracebackReader, exception: Evidence, text: str, number: int) -> bool:
        below = traceback.take_line_below(exception, text, number)
        if below is Below.END:
            return False
        if below is Below.UNCLEAR:
            self.ending.ordinary_lines += 1
        if RUNTIME_LINE in text and exception.is_exception and not traceback.is_harmless:
            self._has_verdict = True
            exception.is_logged = False
        self._note_details(exception, text)
        return True

    def _read_verdict_field(self, verdict: Evidence, text: str) -> bool:
        """Read a line of torchrun's `Root Cause`, which names the first process that it saw exit."""
        found = _VERDICT_FIELD.match(text)
        if not found:
            self._open_verdict = verdict if text.startswith("[0]") else None
            return self._open_verdict is not None
        name, value = found.groups()
        if name == "host":
            verdict.host = self.ending.host = value.strip()
        elif name == "rank" and (digits := re.match(r"\d{1,9}", value)):
            verdict.rank = int(digits[0])
        elif name == "time":
            self._note_details(verdict, text)
        if name in ("rank", "exitcode") or (name == "traceback" and value.startswith("Signal")):
            verdict.lines.append(text.strip()[:LINE_CHARS])
        return True

    def _add(self, error: Evidence, line: str) -> None:
        signature = signature_of(error.text)
        if signature is not None and signature.role is Role.VERDICT:
            self._has_verdict = True
            self._add_last_logged_error(error.file)
        self._join_lone_lines(error)
        error.ordinary_lines_before = self.ending.ordinary_lines
        error.time_before = self._clock
        if not self.ending.evidence:
            self.ending.has_finished = any(_TRAINING_ENDS.search(text) for text, _ in self._latest_lines)
        evidence = self.ending.evidence
        if len(evidence) >= _MOST_EVIDENCE:  # the first errors hold the cause, and the last the verdict
            del evidence[_MOST_EVIDENCE // 2]
        evidence.append(error)
        self.has_open_errors = True
        self._steps_since_error = 0
        self._bars_since_error = 0
        self._note_details(error, line)

    def _add_last_logged_error(self, file: Path) -> None:
        """Keep the last logged error before a verdict that has no other. A program may exit with no traceback."""
        if any(not error.is_outlived for error in self.ending.evidence):
            return
        for line, number in reversed(self._latest_lines):
            if _LOGGED_ERROR.search(line):
                prefixed = split_prefix(line.rstrip(CUT))
                logged = Evidence(
                    [message_line(prefixed.text[:_READ_CHARS])], file, number, prefixed.rank, is_logged=True
                )
                logged.ordinary_lines_before = self.ending.ordinary_lines
                self.ending.evidence.append(logged)
                return

    def _note_details(self, error: Evidence, text: str) -> None:
        """Take the ranks and the time that one of an error's lines gives."""
        error.awaits += awaited_ranks(text)
        if error.rank is None and (found := _RANK_IN_TEXT.search(text)):
            error.rank = int(next(filter(None, found.groups())))
        if time := loose_clock_in(text[:_CLOCK_CHARS]):
            self._date_errors(time)

    def _date_errors(self, time: float) -> None:
        """Give this time to the latest errors that have none: they were printed no later."""
        for error in reversed(self.ending.evidence):
            if error.time is not None or error.is_outlived:
                break
            error.time = time


def _may_join(error: Evidence) -> bool:
    signature = signature_of(error.text)
    if signature is None:
        return True
    return signature.where is not Where.FINAL and signature.role is not Role.VERDICT and signature.kind != "killed"


def _without_decoration(text: str, known_heading: re.Pattern[str] | None) -> tuple[str, str]:
    """Return the text without what Ray or a logger adds to each line, and the logger's heading."""
    if len(text) > _READ_CHARS:  # a scheduler may glue its words to the end of a long line
        text = text[: _READ_CHARS - LINE_CHARS] + text[-LINE_CHARS:]
    if "[repeated " in text:
        text = _RAY_REPEATS.sub("", text)
    heading = _REPEATED_HEADING.match(text) or (known_heading and known_heading.match(text))
    return (text[heading.end() :], heading[0]) if heading else (text, "")


def _stands_alone(text: str) -> bool:
    """Tell whether a line outside any traceback may say that the job ends."""
    if text.startswith("    "):
        return False
    if not ON_ITS_OWN.is_in(text):
        # In an error of CANN's or MindSpore's own, any signature of a fault counts, as it does in plog.
        signature = signature_of(text) if _NATIVE_ERROR.search(text) else None
        return signature is not None and signature.role in (Role.CAUSE, Role.WAIT) and signature.kind in FATAL_KINDS
    signature = signature_of(text)
    if signature is None:
        return False
    is_beyond_repair = signature.kind == "device" and "CUDA error: " in text  # even if only a warning tells of it
    return signature.where is Where.FINAL or is_beyond_repair or not _WARNING.search(text)
