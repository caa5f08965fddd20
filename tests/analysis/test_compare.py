import json
from pathlib import Path

import pytest
import synthetic as log
from support.commands import CASES, FIXTURES, cli, cli_json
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


def test_a_crash_fails_and_a_late_drift_and_one_sided_settings_are_said():
    baseline, drifting, dead = (CASES / "compare" / f"align-{name}" for name in ("gpu", "npu", "npu-died"))
    assert (
        "crashed after step 3 (cause: out of device memory)"
        in cli_json("compare", baseline, dead, status=1)["headline"]
    )
    result = cli_json("compare", baseline, drifting)
    assert result["headline"].startswith("PASS") and "drift apart from step 1" in result["headline"]
    assert result["changed_settings"]["use_fused_rmsnorm"] == [None, True]
    assert cli_json("compare", baseline, baseline)["headline"] == "PASS by the mindspore rule."


def test_throughput_is_compared_at_the_same_steps_without_stalls():
    def timed(name, seconds):
        cells = (f"train/loss:1.0 - timing_s/step:{own} - perf/throughput:{1000 / own}" for own in seconds)
        return write(Path(f"{name}.log"), (f"step:{step} - {cell}" for step, cell in enumerate(cells, 1)))

    baseline = timed("a", [10.0] * 20 + [9000.0] + [10.0] * 19 + [14.0] * 200)  # later steps do longer work
    assert cli_json("compare", baseline, timed("b", [11.0] * 40))["throughput_ratio"] == pytest.approx(10 / 11)


@pytest.mark.parametrize(("intervals", "windows"), [((2, 8), 6), ((8, 1), 6), ((4, 6), 4)])
def test_means_over_different_intervals_are_compared_in_common_windows(intervals, windows):
    def state(name, interval, shift=0):
        losses = [5 / step + step % 3 + shift for step in range(1, 49)]
        ends = range(interval, 49, interval)
        rows = [{"step": end, "loss": sum(losses[end - interval : end]) / interval} for end in ends]
        return write(Path(name, "trainer_state.json"), [json.dumps({"log_history": rows})])

    result = cli_json("compare", state("a", intervals[0]), state("b", intervals[1]))
    assert (result["matched_steps"], result["mean_abs_error"], result["cautions"]) == (windows, pytest.approx(0), [])
    assert cli_json("compare", "a", state("b", intervals[1], 0.1), status=1)["mean_abs_error"] == pytest.approx(0.1)
