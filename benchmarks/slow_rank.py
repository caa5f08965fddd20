"""Rank 0's cost for each log at 1,024 ranks, and the smallest delay of one rank that is found.

The ranks are simulated in one process. The key-value store is the framework's real one, over loopback.
"""

import argparse
import socket
import time
from statistics import median

import numpy as np

from swanlab_ext.integration.common.framework import Layout
from swanlab_ext.integration.measuring import stragglers
from swanlab_ext.integration.measuring.totals import Counts, JobTotals

RANKS, STEPS, TRIALS = 1024, 40, 50


def real_store(framework):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if framework == "transformers":
        from torch.distributed import TCPStore

        return TCPStore("127.0.0.1", port, 1, True)
    import paddle

    from swanlab_ext.integration.paddle.shared import send_at_once

    store = paddle.base.core.TCPStore("127.0.0.1", port, True, 1)
    send_at_once(port)
    return store


def cost_of_a_log(store):
    ranks = [JobTotals(Layout("cpu", RANKS, rank), store, 1e9, print) for rank in range(RANKS)]
    counts, watch, seconds = Counts(4, 16e3, 16e3, 6e7, data_s=0.011, forward_s=0.52), stragglers.SlowRankWatch({}), []
    for step in range(5, 305, 5):  # so that each log is also checked for a slow rank
        for totals in ranks[1:]:
            totals.report(counts)
        started = time.perf_counter()
        ranks[0].report(counts)  # the last of its group, and so the one that packs it
        ranks[0].read()
        watch.add(step, stragglers.compare_ranks(ranks[0].by_rank, step))
        seconds.append(time.perf_counter() - started)
    print(f"{RANKS:,} ranks: rank 0 spends {1000 * median(seconds):.1f} ms a log (most: {1000 * max(seconds):.1f})")


def is_named(delay, noise, seed):
    """The forward pass is a third of a step, and rank 3 of 64 takes longer for it."""
    numbers, watch = np.random.default_rng(seed), stragglers.SlowRankWatch({})
    for step in range(1, STEPS + 1):
        window = np.tile(np.array(Counts(4, 100, 100, 100), float), (64, 1))
        window[:, -1] = numbers.lognormal(0, noise, 64) * np.where(np.arange(64) == 3, 1 + delay, 1)
        if finding := watch.add(step, stragglers.compare_ranks(window, 1) | {"perf/step_time_s": 3}):
            return finding.rank == 3 or not delay
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("framework", choices=["transformers", "paddlenlp"])
    cost_of_a_log(real_store(parser.parse_args().framework))
    for noise in (0.02, 0.1):
        found = {d: sum(is_named(d, noise, seed) for seed in range(TRIALS)) for d in (0, 0.2, 0.3, 0.35, 0.4, 0.5, 1)}
        print(f"noise {noise:.0%}, named in {TRIALS} jobs:", ", ".join(f"+{d:.0%}: {n}" for d, n in found.items()))


if __name__ == "__main__":
    main()
