"""Find the error that ended a launch."""

import re

from swanlab_ext.formats.launch import Launch
from swanlab_ext.formats.scan import CUT, Speaker, clock_in

_TRACEBACK = "Traceback (most recent call last):"
_TRACEBACK_LINES = 60
_KNOCK_ON_S = 120
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]{0,200}(?:\([\w.]{1,200}\))?(?::|$)")
_FATAL = re.compile(
    r"failed \(exitcode: ?-?\d|ChildFailedError|ERR\d{5} |HYDRA_FULL_ERROR=1 for|Segmentation fault|Fatal Python error"
    r"|Aborted +\(core dumped\)|oom[-_]kill|exits with return code = -?[1-9]|ABORT!!!|Error: .{0,80}found NaN in local"
)
_CANCELLED = re.compile(r"CANCELLED AT|SignalException|KeyboardInterrupt|\[exiting program |death signal")
_HINTS = ("Traceback", "exit", "rror", "ERR", "fault", "core dumped", "oom", "ABORT", "CANCELLED", "Interrupt", "ignal")
_HARMLESS = ("Exception ignored in", "--- Logging error ---")


class FailureWatch:
    """Keeps the first error after the last step, which is the cause of those that follow it."""

    def __init__(self) -> None:
        self._speaker: Speaker | None = None
        self._lines: list[str] = []
        self._previous = ""

    def feed(self, line: str, launch: Launch) -> None:
        previous, self._previous = self._previous, line
        if self._speaker:
            self._continue(self._speaker.said(line), launch)
        elif any(map(line.__contains__, _HINTS)):
            if _TRACEBACK in line:
                time = clock_in(line)
                of_a_later_launch = time and launch.error_time and time - launch.error_time > _KNOCK_ON_S
                if (not launch.error or of_a_later_launch) and not any(sign in previous for sign in _HARMLESS):
                    launch.error_time = time
                    self._speaker, self._lines = Speaker(line[: line.index(_TRACEBACK)]), [_TRACEBACK]
                    launch.error = _TRACEBACK
            elif not launch.error and (_CANCELLED.search(line) or _FATAL.search(line)):
                launch.error, launch.cancelled = line.strip(CUT + " ")[:2000], bool(_CANCELLED.search(line))

    def training_goes_on(self, launch: Launch) -> None:
        self._speaker, launch.error, launch.error_time, launch.cancelled = None, "", None, False

    def _continue(self, text: str | None, launch: Launch) -> None:
        if text is None or not (text.startswith(" ") or _EXCEPTION.match(text)):
            return
        self._lines.append(text.rstrip(CUT)[:2000])
        del self._lines[1:-_TRACEBACK_LINES]
        launch.error = "\n".join(self._lines)
        if not text.startswith(" "):
            self._speaker, launch.cancelled = None, bool(_CANCELLED.search(text))
