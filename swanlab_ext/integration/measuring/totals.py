"""The whole job's running totals, from those of each rank."""

import socket
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from swanlab_ext.integration.common.framework import Layout
from swanlab_ext.integration.measuring.exchange import Exchange
from swanlab_ext.model.series import Floats


class Counts(NamedTuple):
    """What a rank has trained on, and how long that took it. Until a log is due, a count may be a tensor."""

    samples: float = 0
    tokens: float = 0
    padded_tokens: float = 0
    padded_pairs: float = 0  # rows x length squared, which the time of attention may follow
    token_pairs: float = 0  # the sum of each sequence's unpadded length squared, which its FLOPs follow
    media_batches: float = 0  # with images, video or sound
    loss: float = 0  # the sum of what `training_step` returned
    nonfinite: float = 0  # reports of a loss that was not finite
    data_s: float = 0
    forward_s: float = 0

    def plus(self, other: "Counts", times: float = 1) -> "Counts":
        return Counts(*(count + times * more for count, more in zip(self, other, strict=True)))

    def minus(self, other: "Counts") -> "Counts":
        return self.plus(other, times=-1)


def column(by_rank: Floats, field: str) -> Floats:
    """Return one field of a table that has a row of `Counts` for each rank."""
    return by_rank[:, Counts._fields.index(field)]


class JobTotals:
    """Each rank reports its counts here, and rank 0 reads their sum. Without a store, it takes its own as typical."""

    def __init__(self, layout: Layout, store: Any, flops_per_token: float, warn: Callable[[str], None]) -> None:
        """`flops_per_token` is that of the weights on this rank."""
        self.flops_per_token = flops_per_token * layout.parameter_shards  # of the whole model, if its shards are alike
        self.by_rank: Floats | None = None  # a row of `Counts` for each rank, at the last reading
        self.hosts: list[str] = []
        self._layout = layout
        self._warn = warn
        self._exchange = Exchange(store, layout.rank, layout.ranks) if store is not None else None
        self._message_start = [socket.gethostname(), flops_per_token]
        self._of_this_rank = Counts()
        self._of_this_rank_when_read = Counts()
        self._of_all_ranks = Counts()
        self._has_news = False

    def report(self, counts: Counts) -> None:
        """Add what this rank has done since its last report."""
        self._of_this_rank = self._of_this_rank.plus(counts)
        self._has_news = True
        if exchange := self._exchange:
            self._exchange = None  # stays so if the store fails
            exchange.send([*self._message_start, *self._of_this_rank])
            self._exchange = exchange

    def read(self) -> Counts:
        """Return the job's totals, with each token and sample counted once. For rank 0 only."""
        layout = self._layout
        if self._has_news:
            self._gather()
            if self.by_rank is not None:
                self._of_all_ranks = Counts(*self.by_rank.sum(0).tolist())
            else:
                news = self._of_this_rank.minus(self._of_this_rank_when_read)
                self._of_all_ranks = self._of_all_ranks.plus(news, layout.counting_ranks)
            self._of_this_rank_when_read = self._of_this_rank
            self._has_news = False
        total = self._of_all_ranks
        return total._replace(
            samples=total.samples / layout.sample_copies,
            tokens=total.tokens / layout.token_copies,
            padded_tokens=total.padded_tokens / layout.token_copies,
            token_pairs=total.token_pairs / layout.token_copies,
        )

    def _gather(self) -> None:
        """Set `by_rank` from the ranks' latest messages, or to None if there are none."""
        self.by_rank = None
        if self._exchange is None:
            return
        messages = self._exchange.receive()
        if messages is None:
            self._exchange = None
            self._warn("not every rank has the callback, so throughput assumes that all batches are like rank 0's")
            return
        self.hosts = [host for host, *_ in messages]
        self.by_rank = np.array([counts for _, _, *counts in messages], np.float64)
        flops_of_all_ranks = sum(flops for _, flops, *_ in messages)
        self.flops_per_token = flops_of_all_ranks * self._layout.parameter_shards / self._layout.ranks
