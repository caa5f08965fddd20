"""The whole job's running totals, without a collective.

Before a log, each rank adds its counts to the key-value store that the job already has. A collective would hang a
job whose callback is on one rank only; here, rank 0 waits a moment and then goes on with its own counts.
"""

import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from swanlab_ext.integration.framework import Layout

_PATIENCE_S = 3.0
_trainings = itertools.count()


class Counts(NamedTuple):
    samples: float = 0
    tokens: float = 0
    padded_tokens: float = 0
    nonfinite: float = 0  # reports of a loss that was not finite

    def plus(self, other: "Counts", times: float = 1) -> "Counts":
        return Counts(
            self.samples + times * other.samples,
            self.tokens + times * other.tokens,
            self.padded_tokens + times * other.padded_tokens,
            self.nonfinite + times * other.nonfinite,
        )


class JobTotals:
    def __init__(self, layout: Layout, store: Any, weight_flops: float, warn: Callable[[str], None]) -> None:
        self._layout, self._store, self._warn = layout, store, warn
        self._prefix = f"swanlab_ext/{next(_trainings)}/"
        self._reports = 0
        self._unread = Counts()  # of this rank, since the last reading
        self._sum = Counts()  # over all ranks, at the last reading
        self._read_at = 0
        self.weight_flops = weight_flops * layout.parameter_shards  # of the whole model, if its shards are alike
        self._shards_unread = store is not None and layout.parameter_shards > 1
        if self._shards_unread:
            store.add(self._prefix + "weight flops", int(weight_flops))

    def report(self, counts: Counts) -> None:
        self._reports += 1
        self._unread = self._unread.plus(counts)
        if self._store is not None:
            for name, count in zip(Counts._fields, counts, strict=True):
                if count:
                    self._store.add(self._prefix + name, int(count))
            self._store.add(self._prefix + "reports", 1)

    def read(self) -> Counts:
        """For rank 0 only."""
        if self._read_at < self._reports:
            shared = self._read_store() if self._store is not None else None
            self._sum = shared or self._sum.plus(self._unread, self._layout.counting_ranks)
            self._unread, self._read_at = Counts(), self._reports
        samples, tokens, padded, nonfinite = self._sum
        layout = self._layout
        return Counts(
            samples / layout.sample_copies, tokens / layout.token_copies, padded / layout.token_copies, nonfinite
        )

    def _read_store(self) -> Counts | None:
        expected, deadline = self._reports * self._layout.ranks, time.monotonic() + _PATIENCE_S
        while self._store.add(self._prefix + "reports", 0) < expected:
            if time.monotonic() > deadline:
                self._store = None
                self._warn("not every rank has the callback, so throughput takes rank 0's batches for all ranks'")
                return None
            time.sleep(0.001)
        if self._shards_unread:
            replicas = self._layout.ranks / self._layout.parameter_shards
            self.weight_flops, self._shards_unread = self._store.add(self._prefix + "weight flops", 0) / replicas, False
        return Counts(*(self._store.add(self._prefix + name, 0) for name in Counts._fields))
