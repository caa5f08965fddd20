from pathlib import Path

import pytest
import synthetic as log
from support.commands import FIXTURES, cli, cli_json
from synthetic import Job, write


def curve(name, losses, first=1, norm=1.0):
    cells = (f"train/loss:{loss}" + f" - train/grad_norm:{norm}" * bool(norm) for loss in losses)
    return write(Path(f"{name}.log"), (f"step:{step} - {cell}" for step, cell in enumerate(cells, first)))


def test_runs_of_two_frameworks_agree():
    result = cli_json("compare", FIXTURES / "megatron", FIXTURES / "mindformers-graph")
    assert (result["verdict"], result["matched_steps"], result["mean_abs_error"]) == ("pass", 12, 0)
    assert result["throughput_ratio"] == pytest.approx(1, abs=1e-3)
    assert result["changed_settings"]["run/framework"] == ["megatron", "mindformers"]


def test_steps_are_joined_by_number_and_the_errors_are_the_computed_ones():
    result = cli_json(
        "compare", curve("a", [9, 9, 2.0, 2.0, 2.0, 2.0]), curve("b", [2.0, 2.1, 1.7, 2.2, 9], first=3), status=1
    )
    assert (result["matched_steps"], result["parting_step"]) == (4, 4)
    assert (result["mean_abs_error"], result["mean_rel_error"]) == pytest.approx((0.15, 0.075))
    assert result["errors"]["max"] == pytest.approx({"signed": -0.3, "abs": 0.3, "rel": 0.15, "step": 5})
    assert result["errors"]["mean"]["signed"] == pytest.approx(0)


@pytest.mark.parametrize(
    ("baseline", "candidate", "norm", "flags", "status"),
    [
        ([10, 10], [10.05, 10.14], 1, [], 0),  # within the relative limits only
        ([0.1, 0.1], [0.105, 0.114], 1, [], 0),  # within the absolute limits only
        ([10, 10], [10.06, 10], 1, [], 1),
        ([10, 10], [10, 10.3], 1, [], 1),
        ([10, 10], [10, 10.3], 1, ["--mean-rel", 0.02], 0),
        ([10, 10], [10.2, 9.8], 1.1, ["--rule", "mindspeed"], 0),
        ([10, 10], [10, 10.21], 1, ["--rule", "mindspeed"], 1),
        ([10, 10], [10, 10], 1.11, ["--rule", "mindspeed"], 1),
        ([10, 10], [10, 10], None, ["--rule", "mindspeed"], 2),
        ([10, 10], [10, 10], None, ["--rule", "mindspeed", "--grad-norm-rel", "inf"], 0),
        ([0, 10], [1, 10], 1, ["--rule", "mindspeed"], 1),
        ([10, 10, 10], [10, "nan", 10], 1, [], 1),
        ([10, 10], ["nan", "nan"], 1, [], 1),
        ([10, "nan"], [10, "nan"], 1, [], 1),
        ([10, 10], [10, 10], 2, ["--metric", "train/grad_norm"], 1),
        ([10, 10], [10, 10], 1, ["--metric", "nothing"], 2),
    ],
)
def test_the_verdict_sets_the_exit_status(baseline, candidate, norm, flags, status):
    arguments = ("compare", curve("a", baseline), curve("b", candidate, norm=norm), *flags)
    assert ["PASS by the mind", "FAIL by the mind", "Error: "][status] in cli(*arguments, status=status).output
    if status < 2:
        assert cli_json(*arguments, status=status)["verdict"] == ["pass", "fail"][status]


def test_unusable_input_is_never_a_pass():
    assert (
        "no step of train/loss in common"
        in cli("compare", curve("a", [1.0]), curve("b", [1.0], first=2), status=2).stderr
    )
    assert "does not exist" in cli("compare", "a.log", "missing", status=2).stderr


def test_rl_runs_are_compared_by_reward_and_one_of_several_can_be_chosen():
    for name, seed in (("a", 0), ("b", 1)):
        write(Path("runs", f"{name}.log"), log.verl(Job(seed=seed)))
    result = cli_json("compare", "runs", FIXTURES / "mindspeed-rl-old", "--baseline-run", "a")
    assert (result["metric"], result["verdict"]) == ("train/reward", "pass")
