"""The time that this rank spends by itself: waiting for data, and in the forward pass. No other rank can slow it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

from swanlab_ext.integration.common.framework import Framework

_MOST_TIMED_PASSES = 64  # between two logs. A device has a limited number of events.
_NO_MORE_BATCHES = object()


class _HostEvent:
    """Stands in for a device's event on the CPU, whose work is done when its call returns."""

    def record(self) -> None:
        self._time = perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "_HostEvent") -> float:
        return 1000 * (end._time - self._time)


class RankTime:
    """Times this rank's data loader by the clock, and its forward passes by the device's events."""

    def __init__(self, framework: Framework, args: Any, model: Any, failed: Callable[[str, Exception], None]) -> None:
        """With no model, only data is timed."""
        self.data_s = 0.0
        self._framework = framework
        self._args = args
        self._model = model
        self._failed = failed
        self._hooks_ended = perf_counter()
        self._passes = 0
        self._pass_start: Any = None
        self._timed_passes: list[tuple[Any, Any]] = []

    def fetch_batches(self, fetch: Callable[..., Any], batches: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        """Go around transformers' `get_batch_samples`. Only its loader is timed: it also waits for the other ranks."""
        return fetch(self._timed(batches), *args, **kwargs)

    def _timed(self, batches: Iterator[Any]) -> Iterator[Any]:
        while True:
            started = perf_counter()
            batch = next(batches, _NO_MORE_BATCHES)
            self.data_s += perf_counter() - started
            if batch is _NO_MORE_BATCHES:
                return
            yield batch

    def call_hooks(self, call: Callable[..., Any], event: str, *args: Any, **kwargs: Any) -> Any:
        """Go around `call_event`. Paddle's Trainers load a batch between one hook and `on_load_data_end`."""
        if event == "on_load_data_end":
            self.data_s += perf_counter() - self._hooks_ended
        try:
            return call(event, *args, **kwargs)
        finally:
            self._hooks_ended = perf_counter()

    @contextmanager
    def timing_forward(self) -> Iterator[None]:
        """Put hooks on the model for one training step only, so that a saved model never holds them."""
        handles = []
        with self._giving_up_at_an_error():
            if self._model is not None:
                handles = self._framework.hook_forward(self._model, self._begin_pass, self._end_pass)
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()

    def _record_event(self) -> Any:
        event = self._framework.timing_event(self._args) or _HostEvent()
        event.record()
        return event

    def _begin_pass(self, *_: Any) -> None:
        self._passes += 1
        with self._giving_up_at_an_error():
            has_room = len(self._timed_passes) < _MOST_TIMED_PASSES
            self._pass_start = self._record_event() if has_room else None

    def _end_pass(self, *_: Any) -> None:
        with self._giving_up_at_an_error():
            if self._model is not None and self._pass_start is not None:
                self._timed_passes.append((self._pass_start, self._record_event()))

    @contextmanager
    def _giving_up_at_an_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.let_go_of_the_model()
            self._failed("time the forward pass", error)

    def let_go_of_the_model(self) -> None:
        self._model = None
        self._timed_passes = []

    def take_seconds(self) -> tuple[float, float]:
        """Return the seconds of data and of forward passes since the last call.

        Call it only where the Trainer waits for the device anyway: on an NPU, reading an event drains the task queue.
        The passes that were not timed count as the mean of the others.
        """
        timed_ms = []
        with self._giving_up_at_an_error():
            timed_ms = [start.elapsed_time(end) for start, end in self._timed_passes if end.query()]
        forward_s = self._passes * sum(timed_ms) / len(timed_ms) / 1000 if timed_ms else 0.0
        data_s = self.data_s
        self.data_s = 0.0
        self._passes = 0
        self._timed_passes = []
        return data_s, forward_s
