"""Time and count one training."""

import math
import weakref
from collections.abc import Mapping
from functools import wraps
from time import perf_counter
from typing import Any

from swanlab_ext.integration.batches import BatchCounter
from swanlab_ext.integration.framework import Layout
from swanlab_ext.integration.hyperparameters import ModelSize
from swanlab_ext.integration.safety import Warnings
from swanlab_ext.integration.totals import Counts, JobTotals
from swanlab_ext.model import metrics


class Stopwatch:
    """Runs between hooks. What it ran is kept or dropped once the next hook shows what the time went into."""

    def __init__(self) -> None:
        self.kept = self._undecided = 0.0
        self._since: float | None = None

    def pause(self) -> None:
        if self._since is not None:
            self._undecided, self._since = self._undecided + perf_counter() - self._since, None

    def resume(self) -> None:
        self._since = perf_counter()

    def keep(self) -> None:
        self.kept, self._undecided = self.kept + self._undecided, 0.0

    def drop(self) -> None:
        self._undecided = 0.0


def _add(total: Any, more: Any) -> Any:
    """Adding a tensor to 0 would cost an operation on the device."""
    return more if isinstance(total, int) and not total else total + more


def _read(number: Any) -> float:
    """Paddle's `float()` and `int()` go through NumPy, which takes ten times as long."""
    return number.item() if hasattr(number, "item") else number


class Meter:
    def __init__(
        self, layout: Layout, counter: BatchCounter, totals: JobTotals, size: ModelSize, warnings: Warnings
    ) -> None:
        self.stopwatch = Stopwatch()
        self.tokens_before: float | None = 0  # in earlier launches; None if unknown
        self._layout, self._counter, self._totals, self._size, self._warnings = layout, counter, totals, size, warnings
        self._pending: list[Any] = [0, 0, 0]
        self._last_batch: Any = None
        self._loss: Any = 0  # a sum since the last report: only whether it is finite matters
        self._steps = self._unreported_steps = 0
        self._countable = True
        self._window_start = Counts()
        self._replaced: Any = None  # a `training_step` that someone else had put on the instance
        self._trainer: weakref.ref[Any] | None = None

    def watch(self, trainer: Any) -> None:
        """`training_step` sees each batch that is really trained on, once, and its loss before any NaN filter."""
        step = trainer.training_step

        @wraps(step)
        def counted_step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            batch = dict(inputs) if isinstance(inputs, Mapping) else inputs  # the step may take the labels out
            loss = step(model, inputs, *args, **kwargs)
            if self._layout.counts_here and self._countable:
                self.count_last_batch()
                self._last_batch = batch
            try:
                self._loss = _add(self._loss, loss if getattr(loss, "grad_fn", None) is None else loss.detach())
            except Exception as error:
                self._warnings.failed("check the loss", error)
            return loss

        self._replaced = vars(trainer).get("training_step")
        self._trainer, trainer.training_step = weakref.ref(trainer), counted_step

    def unwatch(self) -> None:
        trainer, self._trainer = self._trainer() if self._trainer else None, None
        self._last_batch = None
        if trainer is not None:
            del trainer.training_step
            if self._replaced:
                trainer.training_step, self._replaced = self._replaced, None

    def count_last_batch(self, may_wait: bool = False) -> None:
        """Put off until the hook after `training_step`, which knows whether a log is due."""
        if self._last_batch is None:
            return
        batch, self._last_batch = self._last_batch, None
        try:
            if counts := self._counter.count(batch, may_wait):
                self._pending = list(map(_add, self._pending, counts))
                return
            message = "the batches hold no tensors to count, so only the step time is logged"
            self._warnings.once("count a batch", message)
        except Exception as error:
            self._warnings.failed("count a batch", error)
        self._countable = False

    def end_step(self) -> None:
        self._steps += 1
        self._unreported_steps += 1
        self.stopwatch.keep()

    @property
    def saw_nonfinite_loss(self) -> bool:
        loss = self._loss.sum() if len(getattr(self._loss, "shape", ())) else self._loss
        return not math.isfinite(_read(loss))

    def report(self) -> None:
        """Read the counts off the device. Call it only where the Trainer is about to wait for the device anyway."""
        if self._unreported_steps:
            started = perf_counter()
            self.count_last_batch(may_wait=True)
            samples, tokens, padded_tokens = map(_read, self._pending)
            counts = Counts(samples, tokens, padded_tokens, self.saw_nonfinite_loss)
            self.stopwatch.kept += perf_counter() - started  # the device was still training
            self._pending, self._loss, self._unreported_steps = [0, 0, 0], 0, 0
            self._totals.report(counts)

    def total_tokens(self) -> float | None:
        return None if self.tokens_before is None else self.tokens_before + self._totals.read().tokens

    def close_window(self, peak_tflops: float | None) -> dict[str, float]:
        """The metrics of the steps since the last window."""
        steps, seconds = self._steps, self.stopwatch.kept
        if not steps or seconds <= 0:
            return {}
        now = self._totals.read()
        window, self._window_start = now.plus(self._window_start, -1), now
        self._steps, self.stopwatch.kept = 0, 0.0
        values = {metrics.STEP_TIME: seconds / steps}
        if window.nonfinite:
            values[metrics.NONFINITE] = 1.0
        if window.samples and self._countable:
            values[metrics.SAMPLES_PER_S] = metrics.samples_per_second(window.samples, seconds)
        if window.padded_tokens and self._countable:
            rate = metrics.tokens_per_second_per_device(window.tokens, seconds, self._layout.devices)
            values |= {metrics.TOKENS_PER_S: rate, metrics.PADDING_SHARE: 1 - window.tokens / window.padded_tokens}
            if self.tokens_before is not None:
                values[metrics.TOTAL_TOKENS] = self.tokens_before + now.tokens
            if flops := self._size.flops_per_token(self._totals.weight_flops, window.tokens / window.samples):
                values[metrics.TFLOPS] = rate * flops / 1e12
                if peak_tflops:
                    values[metrics.MFU] = values[metrics.TFLOPS] / peak_tflops
        return values
