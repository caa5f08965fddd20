"""Time and count one training. A window is the steps between two logs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter
from typing import Any

from swanlab_ext.integration.common.safety import Warnings
from swanlab_ext.integration.measuring.batches import BatchCounter
from swanlab_ext.integration.measuring.first_batches import FirstBatches
from swanlab_ext.integration.measuring.rank_time import RankTime
from swanlab_ext.integration.measuring.setup import Setup
from swanlab_ext.integration.measuring.stragglers import compare_ranks
from swanlab_ext.integration.measuring.totals import Counts, JobTotals, column
from swanlab_ext.model import metrics
from swanlab_ext.model.series import Floats

_TERA = 1e12
UNDECIDED = "undecided"  # the time between two hooks, until the second one shows what it went into


class Stopwatch:
    """Splits a training's time into parts, each named by the key that it is logged under."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._part = metrics.HOOK_TIME  # a training begins inside a hook
        self._since = perf_counter()

    def switch(self, part: str) -> str:
        """Count the time from now on as this part, and return the part before."""
        now = perf_counter()
        before = self._part
        self.seconds[before] += now - self._since
        self._part = part
        self._since = now
        return before

    @contextmanager
    def counting_as(self, part: str) -> Iterator[None]:
        before = self.switch(part)
        try:
            yield
        finally:
            self.switch(before)

    def decide(self, part: str | None) -> None:
        """Give the undecided time to this part, or to none."""
        undecided = self.seconds.pop(UNDECIDED, 0.0)
        if part:
            self.seconds[part] += undecided


def _add(total: Any, more: Any) -> Any:
    """Add two numbers or tensors. Adding a tensor to 0 would cost an operation on the device."""
    return more if isinstance(total, int) and not total else total + more


def _read(number: Any) -> float:
    """Read a tensor off the device. Paddle's `float()` and `int()` go through NumPy, which takes ten times as long."""
    return number.item() if hasattr(number, "item") else number


class Meter:
    """Counts each batch and times each step, and gives the `perf/` metrics of a window."""

    def __init__(
        self, setup: Setup, warnings: Warnings, store_data_facts: Callable[..., None], tokens_before: float | None
    ) -> None:
        framework = setup.framework
        store = None
        if setup.layout.ranks > 1:
            with warnings.guard("reach the other ranks, so throughput assumes that all batches are like rank 0's"):
                store = framework.key_value_store()
        # The forward time only serves to compare ranks.
        times_forward = store is not None and framework.can_time_forward(setup.args, setup.model)
        self.stopwatch = Stopwatch()
        self.rank_time = RankTime(framework, setup.args, setup.model if times_forward else None, warnings.failed)
        self.totals = JobTotals(setup.layout, store, setup.size.flops_per_token, partial(warnings.once, "ranks"))
        self._counter = BatchCounter.of(setup)
        self.first_batches = FirstBatches(setup, self._counter, store_data_facts)
        self._tokens_before = tokens_before  # in earlier launches; None if unknown
        self._trainers_tokens = getattr(setup.state, "num_input_tokens_seen", 0)  # for batches that hold no tokens
        self.mean_loss_over_own = 1.0  # in the last window: the mean of all ranks' losses, divided by this rank's
        self._layout = setup.layout
        self._size = setup.size
        self._warnings = warnings
        self._can_count = True
        self._of_step = Counts()
        self._unreported = Counts()
        self._unreported_steps = 0
        self._unreported_loss: Any = 0  # a sum
        self._window_steps = 0
        self._window_start = Counts()
        self._ranks_at_window_start: Floats | float = 0.0
        self._seconds_without_tokens = 0.0

    def training_step(self, step: Callable[..., Any], model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Go around the Trainer's method, which sees each batch once, and its loss before any NaN filter."""
        if self._layout.counts_here and self._can_count:
            self._count(inputs)  # first: the step takes the labels out, and context parallelism cuts the rows
        if self.first_batches.wants_more:
            with self._warnings.guard("look at the first batches"):
                self.first_batches.add(inputs)
        with self.rank_time.timing_forward():
            loss = step(model, inputs, *args, **kwargs)
        with self._warnings.guard("check the loss"):
            detached = loss if getattr(loss, "grad_fn", None) is None else loss.detach()
            # Always a new tensor: under CUDA graphs, the next step writes over this one.
            self._unreported_loss = self._unreported_loss + detached
        return loss

    def _count(self, batch: Any) -> None:
        with self._warnings.guard("count a batch"):
            if counts := self._counter.count(batch):
                self._of_step = Counts(*map(_add, self._of_step, counts))
                return
            message = "the batches hold no tensors to count, so only the step time is logged"
            self._warnings.once("count a batch", message)
        self._can_count = False

    def end_step(self) -> None:
        """Count the batches since the last optimizer step as trained."""
        self._unreported = Counts(*map(_add, self._unreported, self._of_step))
        self._of_step = Counts()
        self._window_steps += 1
        self._unreported_steps += 1
        self.stopwatch.decide(metrics.STEP_TIME)

    def unreported_loss(self) -> float:
        """Return the sum of the losses since the last report. This waits for the device to end its steps."""
        loss = self._unreported_loss
        with self.stopwatch.counting_as(metrics.STEP_TIME):
            return _read(loss.sum() if len(getattr(loss, "shape", ())) else loss)

    def report(self) -> None:
        """Read the counts off the device. Call it only where the Trainer is about to wait for the device anyway."""
        if not self._unreported_steps:
            return
        loss = self.unreported_loss()
        counts = Counts(*map(_read, self._unreported))
        with self._warnings.guard("look at the first batches"):
            self.first_batches.read()
        counts = counts._replace(loss=loss) if math.isfinite(loss) else counts._replace(nonfinite=1)
        data_s, forward_s = self.rank_time.take_seconds()
        self._unreported = Counts()
        self._unreported_loss = 0
        self._unreported_steps = 0
        self.totals.report(counts._replace(data_s=data_s, forward_s=forward_s))

    def total_tokens(self) -> float | None:
        """Return the tokens of all launches, or None if those of the earlier ones are unknown."""
        return None if self._tokens_before is None else self._tokens_before + self.totals.read().tokens

    def close_window(self, trainers_tokens: float | None) -> dict[str, float]:
        """Return the metrics of the steps since the last call."""
        steps = self._window_steps
        seconds = self.stopwatch.seconds[metrics.STEP_TIME]
        if not steps or seconds <= 0:
            return {}
        total = self.totals.read()
        window = total.minus(self._window_start)
        self._window_start = total
        self._window_steps = 0
        self.stopwatch.seconds[metrics.STEP_TIME] = 0.0

        values = {metrics.STEP_TIME: seconds / steps} | self._rank_metrics(window, steps, seconds)
        if window.nonfinite:
            values[metrics.NONFINITE] = 1.0
        if window.samples and self._can_count:
            samples = window.samples / (self._counter.sequences_per_sample if window.padded_tokens else 1)
            values[metrics.SAMPLES_PER_S] = metrics.samples_per_second(samples, seconds)
        if not (window.padded_tokens and self._can_count):
            return values | self._metrics_from_trainers_count(trainers_tokens, seconds)
        devices = self._layout.devices
        values[metrics.TOKENS_PER_S] = metrics.tokens_per_second_per_device(window.tokens, seconds, devices)
        values[metrics.PADDING_SHARE] = 1 - window.tokens / window.padded_tokens
        if self._tokens_before is not None:
            values[metrics.TOTAL_TOKENS] = self._tokens_before + total.tokens
        if flops := self._flops(window):
            values[metrics.TFLOPS] = flops / _TERA / seconds / devices
        return values

    def _flops(self, window: Counts) -> float | None:
        """Return the FLOPs of the window's tokens, or warn why they are not known."""
        why_not = self._size.why_no_flops
        if window.media_batches:
            why_not = "the work on images, video or sound does not follow from the tokens"
        if why_not:
            self._warnings.once("flops", f"TFLOP/s and MFU are not logged, because {why_not}")
            return None
        return window.tokens * self.totals.flops_per_token + window.token_pairs * self._size.flops_per_pair

    def _rank_metrics(self, window: Counts, steps: int, seconds: float) -> dict[str, float]:
        """Return how the ranks' times compare, and the share of the window that the slowest waited for data."""
        values = {}
        longest_wait = window.data_s / self._layout.counting_ranks
        if (by_rank := self.totals.by_rank) is not None:
            window_by_rank = by_rank - self._ranks_at_window_start
            self._ranks_at_window_start = by_rank
            values = compare_ranks(window_by_rank, steps)
            longest_wait = column(window_by_rank, "data_s").max()
            losses = column(window_by_rank, "loss")
            self.mean_loss_over_own = float(losses.mean() / losses[0]) if losses[0] else math.nan
        if longest_wait:
            values[metrics.DATA_WAIT_SHARE] = min(longest_wait / seconds, 1)
        return values

    def _metrics_from_trainers_count(self, total: float | None, seconds: float) -> dict[str, float]:
        """Return the token metrics of online RL, which generates its tokens inside a step, and not in every step."""
        self._seconds_without_tokens += seconds
        if total is None or total <= self._trainers_tokens:
            return {}
        tokens = total - self._trainers_tokens
        rate = metrics.tokens_per_second_per_device(tokens, self._seconds_without_tokens, self._layout.devices)
        self._trainers_tokens = total
        self._seconds_without_tokens = 0.0
        return {metrics.TOKENS_PER_S: rate, metrics.TOTAL_TOKENS: total}
