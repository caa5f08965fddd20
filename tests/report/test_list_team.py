"""Which run won, what was different about it, and what it all cost. The logs are synthetic."""

import csv
import json
import runpy
import sys
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.commands import EXAMPLES, cli, cli_json
from synthetic import Job, write

import swanlab_ext

OOM = "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB"


def trainer_job(name, rate, final_loss, evaluations, key="eval_loss", **settings):
    history = [{"step": n, "loss": final_loss + 1 / n, "learning_rate": rate * (41 - n) / 40} for n in range(1, 41)]
    history += [{"step": 10 * place, key: value} for place, value in enumerate(evaluations, 1)]
    history.sort(key=lambda row: row["step"])
    write(Path("sweep", name, "trainer_state.json"), [json.dumps({"log_history": history, "max_steps": 40})])
    if settings:
        write(Path("sweep", name, "args.json"), [json.dumps(settings)])


@pytest.fixture
def sweep():
    trainer_job("overfitted", 1e-3, 0.1, [1.0, 0.9, 1.3, 1.6])
    trainer_job("winner", 1e-4, 0.6, [1.1, 0.9, 0.7, 0.75])
    trainer_job("slow", 1e-5, 0.9, [1.5, 1.3, 1.2, 1.1])
    trainer_job("by-accuracy", 3e-4, 0.5, [0.5, 0.6, 0.65, 0.6], key="eval_accuracy")
    trainer_job("never-evaluated", 2e-4, 0.05, [])


def test_the_best_evaluation_wins_and_other_metrics_are_ranked_apart(sweep):
    rows = cli_json("list", "sweep", "--sort", "eval")["runs"]
    assert [(row["name"], row["best_eval"], row["best_eval_step"], row["eval_rank"]) for row in rows] == [
        ("winner", 0.7, 30, 1),
        ("overfitted", 0.9, 20, 2),
        ("slow", 1.1, 40, 3),
        ("by-accuracy", 0.65, 30, 1),
        ("never-evaluated", None, None, None),
    ]
    assert rows[0]["settings"] == {"peak_learning_rate": 1e-4}
    assert "ranked apart" in cli("list", "sweep", "--sort", "eval").stdout


def test_only_telling_settings_are_shown_with_their_values():
    for number in range(10):
        noise = {"output_dir": f"out{number}", "master_port": 29500 + number, "run_name": f"r{number}"}
        noise |= {"deepspeed": f"/etc/ds/{number}.json", "model_name_or_path": f"/mnt/{number}/Qwen3-8B"}
        trainer_job(f"r{number}", 1e-4, number, [], lora_rank=8 << number % 2, learning_rate=number + 0.5, **noise)
    rows = cli_json("list", "sweep", "--sort", "name", "-o", "runs.csv")["runs"]
    assert list(rows[3]["settings"].items()) == [("learning_rate", 3.5), ("lora_rank", 16)]
    assert (
        json.loads(list(csv.DictReader(Path("runs.csv").read_text().splitlines()))[3]["settings"])
        == rows[3]["settings"]
    )
    assert "learning_rate=3.5 lora_rank=16" in cli("list", "sweep").stdout
    cli("report", "sweep", "-o", "r.md")
    assert "| r3 | 3.5 | 16 |" in Path("r.md").read_text()


def steps_with_saves(job, every):
    for step, line in zip(job.steps(), log.megatron_steps(job), strict=True):
        yield line
        if every and step.number % every == 0:
            yield f"  successfully saved checkpoint at iteration {step.number:7d} to /ckpt/a"


def seconds_of(job, after=0):
    return sum(step.seconds for step in job.steps() if step.number > after)


def test_the_hours_that_were_used_and_lost():
    whole = Job(100)
    died = Job(100, last=45, seed=1)
    unknown = Job(100, last=45, seed=2)
    write(Path("jobs/whole/train.log"), log.megatron(whole))
    write(Path("jobs/died/train.log"), log.megatron_header(died), steps_with_saves(died, 30), log.traceback(OOM))
    write(Path("jobs/no-devices/train.log"), log.megatron_steps(unknown), log.traceback(OOM))
    write(Path("jobs/just-stops/train.log"), log.megatron(replace(unknown, seed=3)))
    result = cli_json("list", "jobs")
    rows = {row["name"]: row for row in result["runs"]}
    lost = pytest.approx(seconds_of(died, after=30) * 16 / 3600, rel=0.03)
    assert rows["whole"]["duration_s"] == pytest.approx(seconds_of(whole), abs=2)
    assert rows["whole"]["device_hours"] == pytest.approx(seconds_of(whole) * 16 / 3600, rel=0.01)
    assert {name: row["lost_device_hours"] for name, row in rows.items()} == {
        "whole": 0,
        "died": lost,
        "no-devices": None,
        "just-stops": None,
    }
    totals = result["totals"]
    assert totals["device_hours"] == pytest.approx(sum(row["device_hours"] or 0 for row in rows.values()))
    assert (totals["runs_without_device_hours"], totals["runs_without_lost_device_hours"]) == (1, 2)
    by_memory = totals["by_failure"]["device_memory"]
    assert (by_memory["runs"], by_memory["lost_device_hours"]) == (2, lost)
    assert "leaves out 1 run" in cli("list", "jobs").stdout


def test_down_time_and_steps_trained_twice_are_lost():
    first = Job(100, last=45)
    second = first.resumed(30)
    write(Path("job/train.log"), log.megatron(first), log.megatron(second))
    (row,) = cli_json("list", "job")["runs"]
    useful = seconds_of(first) - seconds_of(first, after=30)
    assert row["lost_device_hours"] == pytest.approx((3 * 3600 - useful) * 16 / 3600, rel=0.01)


@pytest.mark.parametrize(("since", "names"), [("7d", ["new"]), ("2026-03-02", ["new", "old"]), ("1h", [])])
def test_since(since, names):
    write(Path("jobs/old/train.log"), log.megatron(Job()))
    write(Path("jobs/new/train.log"), log.megatron(Job(seed=1, start=datetime.now() - timedelta(days=2))))
    assert [row["name"] for row in cli_json("list", "jobs", "--since", since, "-o", "r.csv")["runs"]] == names
    assert "age like" in cli("list", "jobs", "--since", "Monday", status=2).stderr


def test_an_escape_character_in_a_name_does_not_reach_the_csv():
    write(Path("jobs/a\x1b[2Jb\x9b/train.log"), log.megatron(Job()))
    cli("list", "jobs", "-o", "runs.csv")
    assert not {"\x1b", "\x9b"} & set(Path("runs.csv").read_text(encoding="utf-8"))


def test_python_gets_what_the_commands_print(sweep):
    assert swanlab_ext.list_runs("sweep", sort="eval", tz="UTC") == cli_json("list", "sweep", "--sort=eval", "--tz=UTC")
    assert swanlab_ext.assess_runs(["sweep/winner"], set={"cann": "8.1"}, scenarios="slow", devices=8) == cli_json(
        "report", "sweep/winner", "--set", "cann=8.1", "--scenario", "slow", "--devices", 8
    )
    assert swanlab_ext.compare_runs("sweep/winner", "sweep/slow", mean_rel=0.02) == cli_json(
        "compare", "sweep/winner", "sweep/slow", "--mean-rel", 0.02, status=1
    )
    with pytest.raises(swanlab_ext.SwanLabExtError, match="no order 'best'"):
        swanlab_ext.list_runs("sweep", sort="best")
    with pytest.warns(UserWarning, match="does not exist"):
        swanlab_ext.list_runs(["sweep", "missing"])


def test_read_runs_takes_run_folders(sweep):
    cli("backfill", "sweep/winner")
    (run,) = swanlab_ext.read_runs("swanlog")
    assert run.to_frame()["eval/loss"].dropna().to_dict() == {10: 1.1, 20: 0.9, 30: 0.7, 40: 0.75}


def test_the_example_plots_a_sweep(sweep, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["plot_sweep.py", "sweep", "sweep.html"])
    figure = runpy.run_path(str(EXAMPLES / "plot_sweep.py"))["figure"]
    assert [trace.name.split()[0] for trace in figure.data] == ["winner", "overfitted", "slow"]
    assert Path("sweep.html").exists()
