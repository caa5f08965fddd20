"""Whatever happens to jobs and their logs, each run is one experiment, and keeps its steps.

`HISTORY_SEEDS=300` plays so many histories in each mode, and `HISTORY_SEEDS=17:20` plays seeds 17 to 19.
"""

import os
from pathlib import Path

import pytest
from support.job_histories import actions_of, play, shortened

SEEDS = range(*map(int, os.environ.get("HISTORY_SEEDS", "8").split(":")))
# Shortened histories that once failed. They hold only as long as each action draws from its seed as it does now.
KEPT = [line.split(" | ") for line in Path(__file__).with_name("job_histories.txt").read_text().splitlines()]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", ["backfill", "follow"])
def test_the_store_holds_what_was_trained(mode, seed):
    actions = actions_of(mode, seed)
    _, fault = play(mode, actions)
    if fault:
        actions = shortened(mode, actions, fault)
        story, short_fault = play(mode, actions)
        line = f"{mode} | what happens | {' '.join(f'{name}:{number}' for name, number in actions)}"
        lines = [f"Seed {seed}: {short_fault or fault}", *story, f"To keep it in job_histories.txt: {line}"]
        pytest.fail("\n".join(lines), pytrace=False)


@pytest.mark.parametrize(("mode", "actions"), [pytest.param(mode, actions, id=name) for mode, name, actions in KEPT])
def test_a_history_that_once_failed(mode, actions):
    pairs = (action.split(":") for action in actions.split())
    story, fault = play(mode, [(name, int(number)) for name, number in pairs])
    assert not fault, "\n".join(story)
