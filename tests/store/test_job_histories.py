"""Whatever happens to jobs and their logs, each run is one experiment, and keeps its steps.

`HISTORY_SEEDS=300` plays so many histories in each mode, and `HISTORY_SEEDS=17:20` plays seeds 17 to 19.
"""

import os

import pytest
from support.job_histories import actions_of, play, shortened

SEEDS = range(*map(int, os.environ.get("HISTORY_SEEDS", "8").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["backfill", "follow"])
def test_the_store_holds_what_was_trained(mode, seed):
    actions = actions_of(mode, seed)
    _, fault = play(mode, actions)
    if fault:
        actions = shortened(mode, actions, fault)
        story, short_fault = play(mode, actions)
        lines = [f"Seed {seed}: {short_fault or fault}", *story, f"To repeat it: play({mode!r}, {actions})"]
        pytest.fail("\n".join(lines), pytrace=False)
