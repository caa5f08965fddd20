class SwanLabExtError(Exception):
    """A problem that the user can act on. The message names the cause and the way out."""


class UsageError(SwanLabExtError, ValueError):
    """An argument is wrong, whatever the files hold."""


class LimitError(SwanLabExtError):
    """An input is past one of the limits in `limits.py`."""
