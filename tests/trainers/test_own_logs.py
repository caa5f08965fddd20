"""What a real Trainer writes by itself reads as what our callback logs."""

import sys
from pathlib import Path

import pytest
import swanlab
from support.commands import cli_json, run
from support.logs import points
from support.ranks import JOB
from support.stored import stored_run

import swanlab_ext


@pytest.mark.transformers5
def test_its_event_files(kit):
    trainer = kit.trainer(kit.Callback(), report_to="tensorboard", eval_steps=3, logging_steps=2, save_steps=8)
    trainer.train()
    trainer.evaluate()
    swanlab.finish()
    for path in ("out/runs", "out"):
        (read,) = swanlab_ext.read_runs(path)
        for key in ("train/loss", "train/grad_norm", "train/learning_rate", "eval/loss"):
            assert points(read, key) == pytest.approx(stored_run().values[key], rel=1e-6)
        assert (read.state, read.clock, read.config["per_device_train_batch_size"]) == ("finished", "logged", 4)
    assert cli_json("report", "swanlog")["runs"][0]["basic"]["seq_length"] == 16


@pytest.mark.parametrize("buffered", ["", "1"])
def test_its_console(kit, buffered, monkeypatch):
    if buffered and kit.name != "transformers":
        pytest.skip("Paddle's Trainers name the step in each line")
    monkeypatch.setenv("PYTHONUNBUFFERED", "" if buffered else "1")
    run("sh", "-c", f"{sys.executable} {JOB} {kit.name} console > slurm-1.out 2>&1")
    (read,) = swanlab_ext.read_runs(Path("slurm-1.out"))
    logged = stored_run().values
    assert (points(read, "train/loss"), read.state) == (pytest.approx(logged["train/loss"], abs=1e-3), "finished")
    assert points(read, "eval/loss") == pytest.approx(logged["eval/loss"], abs=1e-3)
