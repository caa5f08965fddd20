"""The console capture keeps a styled object for each character, 3 ms a log line, and reads only the characters."""

import os
import re
import sys
from collections import defaultdict, deque
from functools import partial
from typing import Any

from swanlab.sdk.internal.run.components.terminal.emulator import TerminalEmulator

_RETURNS = re.compile(r"([\r\n])")
_PAUSE_S = 1.0  # between two looks at what was printed; the SDK's is 0.1


class TextScreen(TerminalEmulator):
    """The SDK's terminal, with a string for each row."""

    def _write_text(self, text: str) -> None:
        for piece in _RETURNS.split(text):
            if piece == "\n":
                self.linefeed()
            elif piece == "\r":
                self.carriage_return()
            elif piece.isprintable():
                self._write_plain_text(piece)
            else:
                super()._write_text(piece)

    def _write_plain_text(self, plain_text: str) -> None:
        super()._write_plain_text("")  # hands on the rows that are about to scroll away
        if plain_text:
            cursor = self._cursor
            row, end = self._buffer[cursor.y], cursor.x + len(plain_text)
            self._buffer[cursor.y] = row[: cursor.x].ljust(cursor.x) + plain_text + row[end:]
            cursor.x = end

    def _handle_csi(self, params: str, command: str) -> None:
        if command != "m":  # colour and style
            super()._handle_csi(params, command)

    def erase_line(self, mode: int = 0) -> None:
        x, row = self._cursor.x, self._buffer[self._cursor.y]
        self._buffer[self._cursor.y] = row[:x] if mode == 0 else " " * (x + 1) + row[x + 1 :] if mode == 1 else ""

    def _get_plain_line(self, n: int) -> str:
        return self._buffer.get(n, "").rstrip(" ")


def keep_text_only(screen: Any) -> None:
    """The change waits for the next write, which is made by the one thread that uses the screen."""

    def change_and_write(data: str) -> None:
        del screen.write
        screen._buffer = defaultdict(str, {n: screen._get_plain_line(n) for n in screen._buffer})
        screen.__class__ = TextScreen
        screen.write(data)

    screen.write = change_and_write


def _capture_directly(capture: Any, printed: deque[str]) -> None:
    """A progress bar writes seven times a step, and the SDK takes a lock and two guards for each."""
    stream: Any = getattr(sys, capture._stream_name)
    sdk_write, write, pid = stream.write, capture._original_write, capture._init_pid

    def write_and_keep(text: Any) -> int:
        if type(text) is not str or os.getpid() != pid:
            return sdk_write(text)
        count = write(text)
        printed.append(text[:count])
        return count

    # Unless the stream, or its `write`, has been replaced since the run opened.
    if stream is getattr(write, "__self__", write) and getattr(sdk_write, "__name__", "") == "write_wrapper":
        stream.write = write_and_keep


def shorten(run: Any) -> None:
    proxy = run._components._terminal
    if not hasattr(proxy, "_stopped"):  # the capture is off
        return
    pause = partial(proxy._stopped.wait, _PAUSE_S)
    proxy._stopped.wait = lambda timeout: pause()
    for name in ("stdout", "stderr"):
        keep_text_only(getattr(proxy, f"_{name}_emulator"))
        if capture := getattr(proxy, f"_{name}_capture"):
            _capture_directly(capture, getattr(proxy, f"_{name}_queue").queue)
