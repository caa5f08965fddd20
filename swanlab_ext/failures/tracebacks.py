"""Follow one process through a traceback: its header, its frames, its exception, and the lines below that."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from swanlab_ext.failures.advice import SHOWS_PHASE
from swanlab_ext.failures.known_errors import ON_ITS_OWN, signature_of
from swanlab_ext.failures.signature import Role, Where
from swanlab_ext.failures.wording import within
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.model.failure import Evidence

LINE_CHARS = 1_000
RUNTIME_LINE = "RankID:"  # torch_npu prints such a line below an exception that nobody caught

_HEADING_CHARS = 200
_PLAIN_MESSAGE_LINES = 8
MESSAGE_LINES = 16
_FRAME_LINES = 60
_PHASE_FRAMES = 10  # that are kept of the outer frames of a longer traceback
_TRACEBACK_LINES = 3 * _FRAME_LINES
_LINES_BELOW = 80  # that may still belong to an exception
_LIKELY_LINES_BELOW = 20
_PLAIN_LINES_BELOW = 2  # that continue its message whatever they say

_HEADER = lazy_regex(r"Traceback \(most recent call last\):|Unhandled error \(suppress with")
_INNER_HEADER = lazy_regex(r"(?:C\+\+|Compile|Original) Traceback")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_FRAME = lazy_regex(r'\s+File "|\s*frame #|Exception raised from')
_FILE_OF_FRAME = lazy_regex(r'\s+File "(?!<frozen|.*/runpy\.py)([^"]+)"')
_START_OF_PROCESS = lazy_regex(r", in (?:<module>|_run_module_as_main|_bootstrap|_wrap)$")
_TELLING_FRAME = ", in _tensor_to_object"  # unpickles what a collective brought, which an aborted one has cut
_EXCEPTION = lazy_regex(
    r"\s{0,8}(?:\w{1,60}\.){0,9}[A-Z_]\w{0,80}(?:Error|Exception|Interrupt)(?:\([\w.]{1,200}\))?(?::|$)"
)
_EXCEPTION_AFTER_FRAME = lazy_regex(r"(?:\w{1,60}\.){1,9}\w{1,80}(?::|$)|[A-Z][a-z]\w{0,80}(?::|$)")
_GLUED_BAR = lazy_regex(r"^[^\[]{0,200}\[[\d:]{4,9}[<,][^\]]{0,200}(?:/s|s/it)[^\]]{0,200}\](?=.)")
_RAY_WRAPPER = lazy_regex(r"RayTaskError|\bray::\w")

# What the lines below an exception may be.
_LEADS_TO_CAUSE = lazy_regex(r"Last error:|Error Message(?: Summary)?:|E[A-Z\d]9999")
CANN_MESSAGE = lazy_regex(r"\bE(?:[A-Z]\d|\d\d)\d{3}[:)]|^\[Error\]: ")
_NATIVE_STACK = lazy_regex(r"^-|\.(?:cc|cpp|h):\d")
_LOG_LINE = lazy_regex(r"\b(?:INFO|DEBUG|WARN(?:ING)?)\b|Warning|\[?[WI]\d{3,4} \d\d:|\d%\||^(?:wandb|swanlab):")
_ANOTHER_MATTER = lazy_regex(
    r"Exception (?:ignored|in thread)|--- Logging error|Error in atexit|terminate called |Error executing job with"
    r"|^\S{1,200}: (?:line \d+:|cannot (?:remove|stat|access|create)) "
)

# How the line before a traceback, or one of its frames, shows that the program goes on.
_LOGGER = lazy_regex(r"\b(?:ERROR|WARNING|CRITICAL|INFO)\b|\b[EW]\d{4} ")
_LOGGED_ERROR = lazy_regex(r"ERROR|[Ee]xception")
_NATIVE_LOGGER = lazy_regex(r"\[[A-Z]{4,8}\] [A-Z_]{2,20}\(\d")  # of C++ code, which catches no Python exception
_HARMLESS_BEFORE = lazy_regex(r"Exception ignored |--- Logging error ---|Error in atexit")
_HARMLESS_FRAME = lazy_regex(r", in (?:_run_finalizers|_remove_temp_dir|_exitfunc|__del__)$")
_MILD_LOGGER = lazy_regex(r"\b(?:WARNING|INFO)\b")
_IN_THREAD = "Exception in thread"
_BUSY_NFS_FILE = lazy_regex(r"Device or resource busy: .{0,500}\.nfs|Directory not empty: .{0,500}pymp-")


class Below(Enum):
    """What a line below an exception is to it."""

    PART = auto()
    UNCLEAR = auto()  # probably an ordinary line, but more of the exception may follow
    END = auto()


def header_in(text: str) -> re.Match[str] | None:
    """Find the start of a traceback that is no part of an exception's message."""
    return None if _INNER_HEADER.search(text) else _HEADER.search(text)


def looks_like_exception(text: str) -> bool:
    return bool(_EXCEPTION.match(text))


def message_line(text: str) -> str:
    """Return a line as a message keeps it."""
    (line,) = within([_GLUED_BAR.sub("", text).strip()], LINE_CHARS)
    return line


@dataclass
class TracebackReader:
    """Reads the traceback that one process is printing. Ranks that share a stream without prefixes count as one."""

    is_logged: bool = True  # a logger prints it. An exception with no traceback counts as logged too.
    is_aside: bool = False  # of a thread or a Ray worker, or only logged as a warning
    is_harmless: bool = False  # Python prints it and goes on
    exception: Evidence | None = None  # the one that lines below may belong to
    heading: re.Pattern[str] | None = None  # that preceded the header, and may precede each line
    frames: list[str] = field(default_factory=list)  # that no exception has closed yet
    _open_tracebacks: int = 0
    _program: str | None = None
    _time: float | None = None  # on the traceback's first line
    _is_after_frame: bool = False
    _is_chained: bool = False
    _lines_below: int = 0
    _wants_next_line: bool = False

    @property
    def is_below_exception(self) -> bool:
        return self.exception is not None and (self._is_chained or not self._open_tracebacks)

    def open(self, header: str, lead: str, line_before: str, is_worker: bool, time: float | None) -> None:
        """Begin a traceback. `lead` is what precedes its header on the same line."""
        if not self._is_chained:
            # A logger prints its own message, which may take a line, and then the traceback.
            has_logger = _LOGGER.search(lead) or (_LOGGER.search(line_before) and _LOGGED_ERROR.search(line_before))
            is_other_error = ON_ITS_OWN.is_in(line_before) or _NATIVE_LOGGER.search(line_before)
            self.is_logged = bool(has_logger) and not is_other_error
            self.is_aside = is_worker or _IN_THREAD in line_before or bool(_MILD_LOGGER.search(lead))
            self.is_harmless = bool(_HARMLESS_BEFORE.search(line_before))
            self.exception = None
            self.frames = []
            self._program = None
        if lead.strip():
            self.heading = re.compile(
                r"\d+".join(map(re.escape, re.split(r"\d+", lead[:_HEADING_CHARS].rstrip()))) + " ?"
            )
        self._open_tracebacks += 1
        self.frames.append(header)
        self._lines_below = 0
        self._time = time

    def take_frame(self, text: str) -> bool:
        """Take the line if it is a frame, or the code of one. Return whether it is."""
        if text.startswith(_CHAINED):
            self._is_chained = self.exception is not None
            return True
        is_code = self._is_after_frame and text.startswith(" ") and not _EXCEPTION.match(text)
        if not is_code and not _FRAME.match(text):
            return False
        self._is_after_frame = text.startswith(" ")
        if self._open_tracebacks and _HARMLESS_FRAME.search(text):
            self.is_harmless = True
        if self._program is None and (found := _FILE_OF_FRAME.match(text)):
            self._program = found[1]
        frames = self.exception.traceback if self.exception and not self._open_tracebacks else self.frames
        frames.append(text[:LINE_CHARS])
        while len(frames) > _FRAME_LINES + 1:
            # The outer frames go, but for those that tell what the job was doing.
            places = (place for place in range(1, _PHASE_FRAMES) if not SHOWS_PHASE.search(frames[place]))
            del frames[next(places, _PHASE_FRAMES)]
        return True

    def is_exception(self, text: str) -> bool:
        """Tell whether the line names an exception. Right below a frame, any name does."""
        return bool(_EXCEPTION.match(text) or (self._is_after_frame and _EXCEPTION_AFTER_FRAME.match(text)))

    def close(self, exception: Evidence) -> None:
        """End the traceback with this exception."""
        exception.is_exception = True
        exception.is_logged = self.is_logged
        exception.is_aside = self.is_aside or bool(_BUSY_NFS_FILE.search(exception.text))
        exception.traceback = [*self.frames, *exception.lines]
        if frames := [line for line in self.frames if line.lstrip().startswith("File ")]:
            exception.is_whole = bool(_START_OF_PROCESS.search(frames[0]))
            exception.lines += [line.strip() for line in frames[-1:] if _TELLING_FRAME in line]
        exception.program = self._program
        exception.time = self._time
        self.exception = exception
        self._open_tracebacks = max(self._open_tracebacks - 1, 0)
        self.frames = []
        self._is_after_frame = False
        self._lines_below = 0

    def take_line_below(self, exception: Evidence, text: str, number: int) -> Below:
        """Add the line to the exception's message if it belongs there. The cause often stands below the exception."""
        self._lines_below += 1
        signature = signature_of(text)
        is_inner = self.is_exception(text)
        is_of_runtime = RUNTIME_LINE in text
        ends_job = signature is not None and signature.where is Where.FINAL and not is_of_runtime
        is_launchers = is_inner and signature is not None and signature.role is Role.VERDICT and not self.frames
        if self._lines_below > _LINES_BELOW or is_launchers or ends_job or _ANOTHER_MATTER.search(text):
            return Below.END
        if not is_inner and not self._open_tracebacks and _LOG_LINE.search(text):
            return Below.END
        self._is_after_frame = False
        if not text.strip('-=^~" \t') or text.startswith("ray::"):
            return Below.PART

        is_known = signature is not None and signature.role is not Role.VERDICT
        is_telling = is_inner or is_known or self._wants_next_line or bool(CANN_MESSAGE.search(text))
        is_near = self._lines_below <= _PLAIN_LINES_BELOW or (
            text[0].isspace() and self._lines_below <= _LIKELY_LINES_BELOW
        )
        self._wants_next_line = bool(_LEADS_TO_CAUSE.search(text))
        if is_inner:
            self._take_inner_exception(exception, text, number)
        elif is_telling:
            self._add_to_message(exception, text, MESSAGE_LINES - 1)
        elif is_near and not is_of_runtime and "C++" not in text:
            self._add_to_message(exception, text, _PLAIN_MESSAGE_LINES)

        is_likely_part = _NATIVE_STACK.search(text) if exception.is_logged else self._lines_below <= _LIKELY_LINES_BELOW
        return Below.PART if is_telling or is_near or is_likely_part else Below.UNCLEAR

    def _take_inner_exception(self, exception: Evidence, text: str, number: int) -> None:
        """Take an exception of a chain, or one that a wrapper quotes. Ray's wrappers give way to it."""
        if _RAY_WRAPPER.search(exception.lines[0]):
            exception.lines = []
            exception.line = number
        elif not _RAY_WRAPPER.search(text):
            exception.lines = [line for line in exception.lines if not _RAY_WRAPPER.search(line)]
        del exception.lines[MESSAGE_LINES - 1 :]
        count, is_unknown = len(exception.lines), signature_of(exception.text) is None
        self._add_to_message(exception, text, MESSAGE_LINES)
        if self._is_chained and is_unknown and len(exception.lines) > count:
            # The last exception of a chain ended the program, so it leads, unless an earlier one is known.
            exception.lines.insert(0, exception.lines.pop())
            exception.line = number
        self._open_tracebacks = 0
        self._is_chained = False
        self._lines_below = 0

    def _add_to_message(self, exception: Evidence, text: str, most_lines: int) -> None:
        line = message_line(text)
        if line in exception.lines:
            return
        if len(exception.lines) < most_lines:
            exception.lines.append(line)
        exception.traceback = [*(exception.traceback or exception.lines[:-1]), *self.frames, text[:LINE_CHARS]]
        del exception.traceback[_TRACEBACK_LINES:]
        self.frames = []
