"""The console capture keeps a styled object for each character, and reads only the characters."""

import re
from collections import defaultdict
from typing import Any

from swanlab.sdk.internal.run.components.terminal.emulator import TerminalEmulator

_RETURNS = re.compile(r"([\r\n])")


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


def shorten(run: Any) -> None:
    proxy = run._components._terminal
    if hasattr(proxy, "_stdout_emulator"):  # else the capture is off
        keep_text_only(proxy._stdout_emulator)
        keep_text_only(proxy._stderr_emulator)
