"""Small synthetic logs of MindCV, Megatron-SWIFT and PaddleNLP, and the facts that logs state."""

import json

import pytest
import synthetic as log
from support.logs import points, read_lines
from synthetic import Job

import swanlab_ext
from swanlab_ext.formats.common.literals import facts_in_line


def test_mindcv():
    def said(text):
        return f"[2026-03-02 09:00:00] mindcv.utils.callbacks INFO - {text}"

    lines = [said("Essential Experiment Configurations:"), "Number of devices: 8", "Batch size: 4", "Model: tiny"]
    for epoch in (1, 2):
        for batch, seconds in ((1, 2), (10, 18), (15, 10)):
            lines.append(said(f"Epoch: [{epoch}/2], batch: [{batch}/15], loss: 2.5, lr: 0.010000, time: {seconds}.0s"))
        lines.append(said("Validation Top_1_Accuracy: 50.0000%, Top_5_Accuracy: 75.0000%, time: 3.000000s"))
        lines.append(said(f"Saving model to ./ckpt/tiny-{epoch}_15.ckpt"))
    run = read_lines(lines, [said("Finish training!")])
    assert (run.format, run.state, run.config["run/model"]) == ("mindcv", "finished", "tiny")
    assert points(run, "perf/samples_per_s") == dict.fromkeys([1, 10, 15, 16, 25, 30], 16)
    assert (points(run, "eval/top_1_accuracy"), list(points(run, "events/checkpoint"))) == (
        {15: 0.5, 30: 0.5},
        [15, 30],
    )


def test_megatron_swift_names_its_loss_otherwise_and_logs_reserved_memory():
    row = {"lm loss": 1.5, "elapsed_time_per_iteration": 3.25, "memory(GiB)": 40}
    run = read_lines((json.dumps({**row, "global_step/max_steps": f"{n}/10"}) for n in (5, 10)), name="logging.jsonl")
    assert (points(run, "train/loss"), points(run, "perf/step_time_s")) == ({5: 1.5, 10: 1.5}, {5: 3.25, 10: 3.25})
    assert ("perf/peak_memory_gb" in run.series, points(run, "train/memory(GiB)")[5]) == (False, 40)


@pytest.mark.parametrize("last", [200, 160])
def test_paddlenlp_evaluates_more_often_than_it_logs(last):
    lines = []
    for step in range(20, last + 1, 20):
        if step % 100 == 0:
            lines.append(f"loss: 1.5, learning_rate: 1e-05, global_step: {step}, epoch: {step / 300:.4f}")
        lines.append(f"eval_f1: {step}.5, epoch: {step / 300:.4f}")
    assert points(read_lines(lines), "eval/f1") == {step: step + 0.5 for step in range(20, last + 1, 20)}


def test_the_trainers_banner_gives_the_devices_and_the_folder_of_checkpoints():
    banner = [
        "***** Running training *****",
        "Instantaneous batch size per device = 2",
        "Total train batch size (w. parallel, distributed & accumulation) = 24",
        "Gradient Accumulation steps = 4",
        "{'loss': 1.5, 'global_step/max_steps': '5/10'}",
        "Saving model checkpoint to out/v1/checkpoint-5",
    ]
    config = read_lines(banner).config
    assert (config["run/devices"], config["run/save_dir"], config["run/checkpoint_name"]) == (
        3,
        "out/v1",
        "checkpoint-",
    )


def test_megatrons_maximum_timers_and_a_save_that_did_not_end():
    ending = [
        "max time across ranks (ms):",
        "    forward-backward ...............................: 9500.00",
        "  successfully saved checkpoint from iteration       4 to /ckpt/a",
        "saving checkpoint at iteration       8 to /ckpt/a in torch format",
    ]
    run = read_lines(log.megatron(Job(last=8)), ending)
    assert (points(run, "timing_ms/forward-backward/max"), run.config["run/saved_step"]) == ({8: 9500}, 4)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-1)", "NVIDIA A100-SXM4-80GB"),
        ("|   0  NVIDIA H100 80GB HBM3          On  | 00000000:18:00.0 Off |", "NVIDIA H100 80GB HBM3"),
        ("device name: NVIDIA GeForce RTX 4090 D", "NVIDIA GeForce RTX 4090 D"),
        ("soc_version=Ascend910B3", "Ascend910B3"),
        ("this operator is only supported on Ascend910B1", None),
    ],
)
def test_a_devices_name_counts_only_where_a_line_states_it(line, name):
    assert facts_in_line(line).get("device_type") == name


@pytest.mark.parametrize(
    "line",
    [
        "[INFO|trainer.py:1] 2026-03-02 08:00:00,000 >> Saving prediction results to out/predictions.jsonl",
        "2026-03-02 08:00:00,000 - mindformers[base_trainer.py:1] - INFO - ....Evaluate Over!....",
        '{"current_steps": 250, "total_steps": 250, "elapsed_time": "0:01:00"}',
    ],
)
def test_a_job_that_only_evaluates_or_predicts_ends(line):
    with pytest.raises(swanlab_ext.SwanLabExtError, match="its job ended without logging a training loss"):
        read_lines([line])
