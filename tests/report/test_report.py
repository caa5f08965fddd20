import csv
import io
import re
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import synthetic as log
from support.commands import CASES, FIXTURES, cli, cli_json
from support.stored import stored_run
from synthetic import Job, write

from swanlab_ext import Run, Series, assess_runs
from swanlab_ext.analysis.assessment import Goals, assess
from swanlab_ext.report.full import report_document
from swanlab_ext.report.page import render_page

JOB = Job(60)


def job_log(name, job=JOB, **settings):
    return write(Path(name, "train.log"), log.megatron(job, **settings)).parent


def figures(report):
    return {figure["name"]: figure for figure in report["figures"]}


def test_the_figures_of_a_log_and_of_its_run_folder_are_the_computed_ones():
    steady = list(JOB.steps())[1:]
    expected = len(steady) * JOB.batch * JOB.length / JOB.devices / sum(step.seconds for step in steady)
    cli("backfill", job_log("job"))
    assert stored_run().config["summary/tokens_per_s_per_device"] == pytest.approx(expected, abs=0.5)
    assert stored_run().config["summary/last_loss"] == steady[-1].loss
    for path in ("job", "swanlog", "."):
        (report,) = cli_json("report", path, "--peak-tflops", 344)["runs"]
        assert report["throughput"]["tokens_per_s_per_device"] == pytest.approx(expected)
        assert report["throughput"]["step_time_median_s"] == np.median([step.seconds for step in steady])
        assert figures(report)["MFU"]["value"] == pytest.approx(100 * expected * 0.042 / 344, rel=1e-3)
        budget = report["time_budget"]
        assert figures(report)["Wall time spent training"]["value"] == pytest.approx(
            100 * budget["training_s"] / budget["wall_s"]
        )
        assert all(f["formula"] and f["inputs"] and f["steps"] for f in report["figures"] if f["value"] is not None)
        assert (report["basic"]["model_type"], report["basic"]["tensor_parallel"], report["findings"]) == (
            "Llama-like",
            2,
            [],
        )


def test_the_unknown_names_its_flag_and_the_flag_supplies_it():
    write(Path("job/train.log"), log.megatron_steps(JOB))
    cli("backfill", "job")
    assert "Give --seq-length, --devices" in cli("report", "job").stdout
    for path in ("job", "swanlog"):
        (report,) = cli_json("report", path, "--set", "devices=16", "--seq-length", 4096, "--set", "cann=8.1")["runs"]
        assert report["throughput"]["tokens_per_s_per_device"] == pytest.approx(4096, rel=0.01)
        assert (report["basic"]["cann_version"], report["basic"]["torch_version"]) == ("8.1", None)
    assert "not key=value" in cli("report", "job", "--set", "colour=red", status=2).stderr


def test_linearity_scenarios_objectives_and_changed_settings():
    job_log("runs/small")
    job_log("runs/twin", replace(JOB, ms=5000, seed=1))
    job_log("runs/large", replace(JOB, devices=64, batch=256, ms=6000, seed=2))
    job_log("runs/other-model", replace(JOB, devices=8, seed=3), num_layers=2)
    flags = [
        "--target-throughput",
        4000,
        "--target-source",
        "vendor",
        "--baseline",
        "runs/small",
        "--scenario",
        "serving",
    ]
    result = cli_json("report", "runs", *flags)
    assert {row["name"]: (row["devices"], row["ratio"]) for row in result["linearity"]} == {
        "small": (16, 1),
        "twin": (16, pytest.approx(0.8, abs=0.01)),
        "large": (64, pytest.approx(2 / 3, abs=0.01)),
    }
    runs = {report["name"]: report for report in result["runs"]}
    assert {
        name: [scenario["kind"] for scenario in runs[name]["scenarios"]] for name in ("small", "twin", "large")
    } == {
        "small": ["user"],
        "twin": ["below_target", "below_baseline", "abnormal_same_configuration", "user"],
        "large": ["below_target", "below_baseline", "poor_linearity", "user"],
    }
    assert [objective["gap"] for objective in runs["large"]["objectives"]] == pytest.approx(
        [-0.317, -1 / 3, -1 / 3], abs=0.01
    )
    assert "step time is not" in result["notes"][0]
    assert {"world_size", "num_layers"} <= set(result["changed_settings"]) and "seq_length" not in result[
        "changed_settings"
    ]


@pytest.mark.parametrize("case", sorted(file.parent.name for file in FIXTURES.glob("*/expected.json")))
def test_every_format_gives_a_report(case):
    kinds = {
        finding["kind"]
        for report in cli_json("report", FIXTURES / case, "-o", "r.md")["runs"]
        for finding in report["findings"]
    }
    assert kinds == ({"restart"} if "resume" in case else set())
    assert "### Current performance" in Path("r.md").read_text()


@pytest.mark.slow
def test_a_million_steps_give_a_small_page_that_keeps_the_spike():
    steps = np.arange(1_000_000)
    loss = 2 + np.random.default_rng(0).normal(0, 0.02, len(steps))
    loss[654_321] = 7.125
    series = {
        "train/loss": Series.of(steps, loss, steps),
        "perf/step_time_s": Series.of(steps, np.ones(len(steps)), steps),
    }
    runs = [Run("long", "test", series=series)]
    assessment = assess(runs, Goals())
    page = render_page(report_document(assessment))
    assert [(finding.kind, finding.first_step) for finding in assessment.runs[0].findings] == [("loss_spike", 654_321)]
    assert len(page.encode()) < 10e6 and " 654321," in page and " 7.125," in page


def test_export_has_one_row_a_step_and_no_formula():
    write(
        Path("train.log"),
        ["step:1 - train/loss:-1.5 - =cmd/x:1.0 - @sum/x:2.0", "step:2 - train/loss:1.25", "step:2 - val/loss:3.5"],
    )
    cli("export", "train.log", "-o", "run.csv")
    assert Path("run.csv").read_text() == cli("export", "train.log").stdout
    header, *rows = csv.reader(io.StringIO(Path("run.csv").read_text()))
    assert header == ["step", "estimated_time", "train/loss", "'=cmd/x", "'@sum/x", "val/loss", "eval/loss"]
    assert [row[:1] + row[2:] for row in rows] == [
        ["1", "-1.5", "1.0", "2.0", "", ""],
        ["2", "1.25", "", "", "3.5", "3.5"],
    ]
    assert "holds 2 runs" in cli("export", FIXTURES / "fresh-restart", status=2).stderr


def test_runs_that_may_be_of_different_models_get_no_linearity():
    job_log("runs/known")
    write(Path("runs/unknown/train.log"), log.llm_fsdp2(replace(JOB, devices=8)))
    assert cli_json("report", "runs")["linearity"] == []
    job_log("two/llama", ffn_hidden_size=11008)
    job_log("two/gpt", replace(JOB, devices=8, seed=1), ffn_hidden_size=16384)
    write(Path("two/other-framework/train.log"), log.mindformers(replace(JOB, devices=4, seed=2)))
    assert cli_json("report", "two")["linearity"] == []


def test_the_conclusion_comes_first_and_the_page_names_no_flag():
    write(Path("bare/train.log"), log.megatron_steps(JOB))
    for path in (CASES / "diagnosis" / "crash-hccl", "bare"):
        cli("report", path, "-o", "r.md")
        assert not re.search("--[a-z]", Path("r.md").read_text())
    cli("report", CASES / "diagnosis" / "crash-hccl", "-o", "r.md")
    title, ending, advice, _, figures, *_ = Path("r.md").read_text().split("\n\n")
    assert re.match(
        r"\*\*The run died after step .* (Likely c|C)ause: a communication failure, waiting for rank \d+", ending
    )
    assert title == "# crash-hccl" and advice.startswith(("What to do", "Where to look"))
    assert re.search(r"\| Throughput \| [\d,]+ \| tokens/s per device \|", figures)


@pytest.mark.parametrize("case", sorted(folder.name for folder in (CASES / "diagnosis").iterdir()))
def test_a_run_fits_one_screen(case):
    lines = cli("report", CASES / "diagnosis" / case, status=None).stdout.splitlines()
    assert 3 < sum(len(line) // 80 + 1 for line in lines) <= 24


def test_many_runs_are_a_table_and_only_trouble_is_detailed():
    for number in range(40):
        job_log(f"runs/job{number}", replace(JOB, seed=number, spike_at=30 * (number == 7)))
    lines = cli("report", "runs", "-o", "r.md").stdout.splitlines()
    assert (lines[0], len(lines) < 55) == ("1 of 40 runs needs attention.", True)
    assert lines[3].startswith("! job7") and not lines[4].startswith("!")
    assert re.findall("(?m)^## job.*", Path("r.md").read_text()) == ["## job7"]


def test_set_can_name_one_run():
    paths = job_log("gpu"), job_log("npu", replace(JOB, seed=1))
    settings = ["gpu:device=A100", "npu:device=910B", "npu:peak_tflops=100", "cann=8.1"]
    gpu, npu = cli_json("report", *paths, "--peak-tflops", 200, *(f"--set={own}" for own in settings))["runs"]
    assert [(run["basic"]["device_type"], run["basic"]["cann_version"]) for run in (gpu, npu)] == [
        ("A100", "8.1"),
        ("910B", "8.1"),
    ]
    assert figures(npu)["MFU"]["value"] == pytest.approx(2 * figures(gpu)["MFU"]["value"], rel=0.01)
    assert "The runs are: gpu, npu" in cli("report", *paths, "--set", "tpu:device=x", status=2).stderr


def test_what_the_log_has_is_used():
    rows = (f"step:{n} - critic/score/mean:0.5 - timing_s/step:2.0 - perf/mfu/actor:0.25" for n in range(1, 9))
    assert figures(cli_json("report", write(Path("rl.log"), rows))["runs"][0])["MFU"]["value"] == 25
    losses = {2: 3.0, 4: 1.0, 6: 2.0, 8: 2.5}
    lines = [f"step:{n} - train/loss:1.5\nstep:{n} - val/loss:{loss}" for n, loss in losses.items()]
    lines += [f"Saving checkpoint to: out/global_step_{n}" for n in (6, 8)]
    best = cli_json("report", write(Path("sft.log"), lines))["runs"][0]["best_checkpoint"]
    assert (best["step"], best["eval_loss"], best["is_saved"]) == (6, 2.0, True)


def test_a_log_that_times_only_its_phases_has_a_duration_and_a_source():
    rows = (f"step:{n} - critic/score/mean:0.5 - timing/gen:7.0 - timing/update_actor:3.0" for n in range(11))
    cli("backfill", write(Path("experiment-7/result/train.log"), rows).parent)
    stored = stored_run()
    times = stored.times["train/reward"]
    assert (stored.name, (times[10] - times[0]).total_seconds()) == ("experiment-7-result", pytest.approx(100))
    assert stored.start.description.endswith("experiment-7/result/train.log")


def test_the_device_tells_its_peak_unless_a_flag_does_and_the_peak_is_shown():
    job_log("job")
    by_name = cli_json("report", "job", "--set", "device=Ascend 910B3")["runs"][0]
    assert (by_name["peak_tflops"], figures(by_name)["MFU"]["inputs"]) == (313, "peak 313 TFLOP/s, of Ascend 910B3")
    assert (
        "of a peak of 200 TFLOP/s" in cli("report", "job", "--set", "device=Ascend 910B3", "--peak-tflops", 200).stdout
    )
    assert figures(cli_json("report", "job", "--set", "device=Ascend 910")["runs"][0])["MFU"]["value"] is None


def test_a_report_against_a_baseline_leads_with_the_gap():
    shown = cli("report", job_log("slow", replace(JOB, ms=5000, seed=1)), "--baseline", job_log("fast")).stdout
    assert re.match(r"It is (19\.\d|20\.\d)% slower than the baseline fast: ", shown.splitlines()[1])


def test_a_job_that_died_before_its_first_step_gets_the_whole_form_in_the_logs_zone():
    dead = CASES / "diagnosis" / "crash-oom-before-step1"
    flags = ["--set", "cann_version=8.1", "--scenario", "first run on A3", "--tz", "Asia/Shanghai"]
    cli("report", dead, *flags, "-o", "ticket.md", status=1)
    ticket = Path("ticket.md").read_text()
    assert re.findall("(?m)^### (.*)", ticket)[1:] == [
        "Basic information",
        "Issue scenario",
        "Current performance",
        "Tuning objective",
    ]
    assert [
        words for words in ("CANN: 8.1", "Cards: 32", "first run on A3", "09:00:50 UTC+08:00") if words not in ticket
    ] == []


def test_a_dead_run_is_resumed_from_before_its_nan():
    lines = []
    for step, line in enumerate(log.megatron_steps(replace(JOB, total=100, last=50)), 1):
        lines.append(re.sub(r"lm loss: \S+", "lm loss: NAN", line) if step > 35 else line)
        if step % 10 == 0:
            lines.append(f"  successfully saved checkpoint at iteration {step:7d} to /ckpt/a")
    write(Path("job/train.log"), log.megatron_header(replace(JOB, total=100)), lines, log.traceback("ValueError: bad"))
    point = cli_json("report", "job")["runs"][0]["resume_from"]
    assert (point["step"], point["steps_lost"]) == (30, 20)
    assert re.search(r"Resume from the checkpoint of step 30.* 20 steps are lost", cli("report", "job").stdout)


def test_since_leaves_out_the_runs_that_ended_before():
    job_log("runs/old")
    text = Path("runs/old/train.log").read_text()
    write(Path("runs/new/train.log"), [text.replace("2026-03-02", "2026-03-09").replace("lm loss: ", "lm loss: 1")])
    assert [run["name"] for run in cli_json("report", "runs", "--since", "2026-03-05")["runs"]] == ["new"]
    assert [run["name"] for run in assess_runs("runs", since=date(2026, 3, 1))["runs"]] == ["new", "old"]
    assert "Every run ended before" in cli("report", "runs", "--since", "2026-04-01", "-o", "r.md", status=1).stdout
    assert "neither a date" in cli("report", "runs", "--since", "soon", status=2).stderr
