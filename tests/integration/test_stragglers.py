"""The ranks' messages and times, at sizes that two processes can't reach."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.store import MemoryStore

from swanlab_ext.integration.common.framework import Layout
from swanlab_ext.integration.measuring import stragglers
from swanlab_ext.integration.measuring.rank_time import RankTime
from swanlab_ext.integration.measuring.totals import Counts, JobTotals


def job(store, ranks):
    return [JobTotals(Layout("cpu", ranks, rank), store, 0, pytest.fail) for rank in range(ranks)]


@pytest.mark.parametrize("ranks", [2, 32, 33, 100])
def test_totals_are_whole_in_any_order_and_after_a_restart(ranks):
    store, order = MemoryStore(), np.random.default_rng(0)
    job(store, ranks)[-1].report(Counts(tokens=1000))  # the launch before died in the middle of a report
    totals = job(store, ranks)
    for report in (1, 2, 3):
        for rank in order.permutation(ranks):
            totals[rank].report(Counts(tokens=int(rank)))
        assert totals[0].read().tokens == report * sum(range(ranks))


def named(times, lengths=None, forward_waits=False, field="forward_s"):
    """The first finding in 40 noisy steps on 16 ranks, 8 to a host."""
    noise, hosts = np.random.default_rng(0), ["a"] * 8 + ["b"] * 8
    watch = stragglers.SlowRankWatch(stragglers.rank_facts(hosts, Layout("cpu", forward_waits=forward_waits)))
    for step in range(1, 41):
        rows = []
        for rank in range(16):
            length = (lengths or {}).get(rank, 100)
            seconds = times.get(rank, 1) * noise.lognormal(0, 0.08)
            rows.append(Counts(4, 4 * length, 4 * length, 4 * length**2)._replace(**{field: seconds}))
        values = stragglers.compare_ranks(np.array(rows, float), 1)
        if finding := watch.add(step, values | {"perf/step_time_s": 4}):
            return finding.rank, finding.host, finding.slow_at
    return None


def test_only_a_rank_that_is_surely_slow_is_named():
    assert named({11: 2}) == (11, "b", "compute")
    assert named({3: 2}, field="data_s", forward_waits=True) == (3, "a", "data")
    assert named({}) is None
    assert named({11: 3.5}, lengths={11: 200}) is None
    assert named({11: 2}, forward_waits=True) is None


def test_a_devices_events_are_few_and_are_read_only_at_a_log():
    """On an NPU, even asking for an event's time drains the queue of tasks."""
    calls = []

    class Event:
        def record(self):
            calls.append("record")

        def query(self):
            calls.append("query")
            return True

        def elapsed_time(self, end):
            calls.append("elapsed_time")
            return 250

    def hook_forward(model, before, after):
        before(), after()
        return []

    framework = SimpleNamespace(timing_event=lambda args: Event(), hook_forward=hook_forward)
    rank_time = RankTime(framework, None, "a model", pytest.fail)
    for _ in range(1000):
        with rank_time.timing_forward():
            pass
    assert calls == ["record"] * 128
    assert rank_time.take_seconds() == (0, 250)
    assert rank_time.take_seconds() == (0, 0)
