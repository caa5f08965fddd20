"""The watcher of `run`, where no training is needed. Real Trainers are in tests/trainers/test_watcher.py."""

import json
import subprocess
from pathlib import Path

import pytest
from support.commands import COMMAND, cli, wait_for
from support.following import watchers

from swanlab_ext.following.watcher import is_first_node


@pytest.mark.slow
def test_a_command_that_ends_before_it_trains_is_told_once_by_nodes_without_a_rank():
    command = [*COMMAND, "run", "--on-alert", "cat >> got", "--stall-after", "9", "--", "sh", "-c", "cat; exit 7"]
    nodes = [subprocess.Popen(command, stdin=subprocess.PIPE) for _ in range(2)]
    wait_for(lambda: len(list(Path("swanlog").glob(".swanlab-ext/watching/followers/*"))) == 2)
    for node in nodes:
        node.stdin.close()
    assert [node.wait(60) for node in nodes] == [7, 7]
    wait_for(lambda: not watchers())
    alerts = [json.loads(line) for line in Path("got").read_text().splitlines()]
    assert [alert["step"] for alert in alerts if alert["kind"] == "failure"] == [None]


def test_run_refuses_a_bad_rule_before_the_command_starts():
    assert "is no rule" in cli("run", "--alert", "loss", "--", "no-such-command", status=2).stderr


@pytest.mark.parametrize(
    ("command", "variables", "is_first"),
    [
        ("python train.py", {}, True),
        ("torchrun --node_rank=0 train.py", {"RANK": "0"}, True),
        ("torchrun --node-rank 3 train.py", {}, False),
        ("accelerate launch --machine_rank 1 train.py", {}, False),
        ("bash train.sh", {"VC_TASK_INDEX": "2"}, False),
    ],
)
def test_which_node_answers_for_the_start(command, variables, is_first):
    assert is_first_node(command.split(), variables) == is_first
