import csv
import shutil
from pathlib import Path

import synthetic as log
from support.commands import CASES, cli, cli_json
from synthetic import Job, write


def test_a_row_for_each_run_and_failed_job_in_any_order_and_as_csv():
    write(Path("runs/slow/train.log"), log.megatron(Job(60, ms=8000, spike_at=30)))
    write(Path("runs/=cmd 训练/train.log"), log.megatron(Job(60, seed=1, start=log.START.replace(year=2020))))
    shutil.copytree(CASES / "diagnosis" / "crash-oom-before-step1", "runs/dead")
    rows = cli_json("list", "runs", "--sort", "throughput", "-o", "runs.csv")["runs"]
    assert [(row["name"], row["state"], row["failure"], row["worst_finding"]) for row in rows] == [
        ("=cmd 训练", "finished", None, None),
        ("slow", "finished", None, "loss_spike"),
        ("dead", "crashed", "device_memory", None),
    ]
    saved = list(csv.DictReader(Path("runs.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert (list(saved[0]), saved[0]["name"]) == (list(rows[0]), "'=cmd 训练")
    assert float(saved[1]["tokens_per_s_per_device"]) == rows[1]["tokens_per_s_per_device"]
    newest_first = [line.split()[0] for line in cli("list", "runs").stdout.splitlines()[2:5] if "dead" not in line]
    assert newest_first == ["slow", "=cmd"]

    cli("backfill", "runs")
    from_run_folders = cli_json("list", "swanlog", "--sort", "throughput")["runs"]
    assert [row | {"path": ""} for row in from_run_folders] == [row | {"path": ""} for row in rows[:2]]
