"""See what no hook is shown, for the length of one training. `remove` leaves the Trainer as it was."""

import signal
import threading
import weakref
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any


class _WrappedMethod:
    """Stands in for a method on one object. It hands each call to `around`, and each exception to `notice`."""

    def __init__(self, owner: Any, name: str, around: Callable[..., Any], notice: Callable[..., None]) -> None:
        update_wrapper(self, getattr(owner, name))
        self._method = getattr(owner, name)
        self._earlier_attribute = vars(owner).get(name)
        self._owner = owner
        self._name = name
        self._around = around
        self._notice = notice
        setattr(owner, name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._around(self._method, *args, **kwargs)
        except BaseException as error:
            self._notice(error)
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the Trainer gets its own plain method. With this one, it would train the original's model."""
        return partial, (self._method,)

    def remove(self) -> None:
        if vars(self._owner).get(self._name) is self:
            delattr(self._owner, self._name)
            if self._earlier_attribute:
                setattr(self._owner, self._name, self._earlier_attribute)


class Wrappers:
    """Wraps some of a Trainer's methods and the handler of Ctrl-C, to learn how a training ended."""

    def __init__(self) -> None:
        self.exception: str | None = None  # the last one that passed through a wrapped method
        self.was_interrupted = False
        self._methods: weakref.WeakSet[_WrappedMethod] = weakref.WeakSet()  # so that the Trainer can be freed
        # A notebook puts Python's handler back in the place of SwanLab's for each cell.
        if in_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._interrupt)

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Send calls of the method, if there is one, to `around(method, *args, **kwargs)`."""
        if getattr(owner, name, None) is not None:
            self._methods.add(_WrappedMethod(owner, name, around, self._notice))

    def _notice(self, error: BaseException) -> None:
        self.was_interrupted |= isinstance(error, KeyboardInterrupt)
        self.exception = f"{type(error).__name__}: {error}"

    def _interrupt(self, number: int, frame: object) -> None:
        self.was_interrupted = True
        raise KeyboardInterrupt

    def remove(self) -> None:
        """Undo each change that nobody else has changed again since."""
        for method in self._methods:
            method.remove()
        if in_main_thread() and signal.getsignal(signal.SIGINT) == self._interrupt:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
