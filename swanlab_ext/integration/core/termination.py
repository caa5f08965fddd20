"""Save a run when the scheduler sends SIGTERM, without changing what the signal does to the process."""

import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

import swanlab

from swanlab_ext.integration.core.wrapping import in_main_thread

_DEADLINE_S = 20.0  # schedulers follow up with SIGKILL after about 30
_STUCK_S = 3.0  # a main thread that has not handled the signal by then never will
_POSTPONE_S = 0.01
_MOST_POSTPONEMENTS = 200
_LOCKING_CODE = (str(Path(swanlab.__file__).parent) + os.sep, str(Path(__file__).parents[2] / "store") + os.sep)
_TERMINATED = 128 + signal.SIGTERM


class Termination:
    """Our handler of SIGTERM, for the life of one run."""

    def __init__(self, finish: Callable[[], None], mark: Callable[[], None]) -> None:
        """`finish` ends the run. `mark` saves it but leaves it open, for when another handler decides what happens."""
        self._finish = finish
        self._mark = mark
        self._previous: Any = signal.getsignal(signal.SIGTERM)
        self._pid = os.getpid()
        self._active = True
        self._handling = threading.Event()
        self._postponed = 0
        self._wake_up: int | None = None
        if in_main_thread() and self._previous not in (None, signal.SIG_IGN):
            signal.signal(signal.SIGTERM, self._handle)
            if self._previous == signal.SIG_DFL and hasattr(os, "register_at_fork"):
                self._listen_from_a_thread()

    def remove(self) -> None:
        """Put back what was there before. Only the main thread can, so elsewhere the handler just passes signals on."""
        self._active = False
        if not in_main_thread():
            return
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, self._previous)
        if self._wake_up is not None:
            if (current := signal.set_wakeup_fd(-1)) != self._wake_up:
                signal.set_wakeup_fd(current)
            os.close(self._wake_up)
            self._wake_up = None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        has_open_run = self._active and os.getpid() == self._pid
        if has_open_run and _may_hold_a_lock(frame) and self._postponed < _MOST_POSTPONEMENTS:
            self._postponed += 1
            _after(_POSTPONE_S, lambda: os.kill(self._pid, number))
            return
        self._handling.set()
        # A handler that was installed after ours and calls it has taken over the decision, too.
        if callable(self._previous) or signal.getsignal(number) != self._handle:
            if has_open_run:
                self._mark()
            if callable(self._previous):
                self._previous(number, frame)
            return
        if has_open_run:
            self._finish_in_time()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        os._exit(_TERMINATED)  # a container's first process ignores signals that it has no handler for

    def _finish_in_time(self) -> None:
        _after(_DEADLINE_S, lambda: os._exit(_TERMINATED))
        self._mark()
        self._finish()

    def _listen_from_a_thread(self) -> None:
        """Hear of the signal in a thread too. A main thread that hangs in a collective never runs a handler."""
        readable, writable = os.pipe()
        os.set_blocking(writable, False)
        if (current := signal.set_wakeup_fd(writable)) != -1:
            signal.set_wakeup_fd(current)
            os.close(writable)
        else:
            self._wake_up = writable
            os.register_at_fork(after_in_child=self.remove)  # a data loader's worker must not signal its parent
        threading.Thread(target=self._listen, args=(readable,), name="swanlab-ext signals", daemon=True).start()

    def _listen(self, readable: int) -> None:
        while numbers := os.read(readable, 64):
            if signal.SIGTERM in numbers and signal.getsignal(signal.SIGTERM) == self._handle:
                time.sleep(_STUCK_S)
                if not self._handling.is_set():
                    self._finish_in_time()
                    os._exit(_TERMINATED)
        os.close(readable)


def _after(seconds: float, action: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()


def _may_hold_a_lock(frame: FrameType | None) -> bool:
    """Tell whether the signal interrupted code that finishing the run would wait for."""
    while frame and not frame.f_code.co_filename.startswith(_LOCKING_CODE):
        frame = frame.f_back
    return frame is not None
