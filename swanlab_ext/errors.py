"""The errors that users are shown, and the way to see the traceback of any error that we catch."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from swanlab_ext.redact import redact_text


class SwanLabExtError(Exception):
    """A problem that the user can act on. The message names the cause and the way out."""


class UsageError(SwanLabExtError, ValueError):
    """An argument is wrong, whatever the files hold."""


class LimitError(SwanLabExtError):
    """An input is past one of the limits in `limits.py`."""


def text_of(error: BaseException) -> str:
    """Return the error's message. Unlike `str`, this keeps one that was made by `say` translatable."""
    if len(error.args) == 1 and isinstance(error.args[0], str) and error.args[0] == str(error):
        return error.args[0]
    return str(error)


def cause_of(error: BaseException) -> str:
    """Return why a file could not be used. An `OSError` gives its reason without the path."""
    return getattr(error, "strerror", None) or text_of(error)


def show_traceback(error: BaseException) -> None:
    """Print a caught error's traceback to standard error, if `SWANLAB_EXT_DEBUG=1` asks for that."""
    if os.environ.get("SWANLAB_EXT_DEBUG", "0") not in ("", "0"):
        print(redact_text("".join(traceback.format_exception(error))), end="", file=sys.stderr)


@contextmanager
def ignoring_errors(*kinds: type[Exception]) -> Iterator[None]:
    """Go on after an error of these kinds, or else of any, as `suppress` does, but let `SWANLAB_EXT_DEBUG` show it."""
    kinds = kinds or (Exception,)
    try:
        yield
    except kinds as error:
        show_traceback(error)
