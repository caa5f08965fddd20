import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import synthetic as log
from support.browser import open_page
from support.commands import EXAMPLES, FIXTURES, cli, cli_json
from support.stored import stored_run
from synthetic import Job, write

from swanlab_ext import Run, Series
from swanlab_ext.analysis.assessment import Goals, assess
from swanlab_ext.report.form import report_document
from swanlab_ext.report.page import render_page

JOB = Job(60)
HOSTILE = "<script>window.hit=1<&script><img src=x onerror=hit=1>[red]*a*|b"


def job_log(name, job=JOB, **settings):
    return write(Path(name, "train.log"), log.megatron(job, **settings)).parent


def figures(report):
    return {figure["name"]: figure for figure in report["figures"]}


def test_the_figures_of_a_log_and_of_its_run_folder_are_the_computed_ones():
    steady = list(JOB.steps())[1:]
    expected = len(steady) * JOB.batch * JOB.length / JOB.devices / sum(step.seconds for step in steady)
    cli("backfill", job_log("job"))
    assert stored_run().config["summary/tokens_per_s_per_device"] == pytest.approx(expected)
    assert stored_run().config["summary/last_loss"] == steady[-1].loss
    for path in ("job", "swanlog", "."):
        (report,) = cli_json("report", path, "--peak-tflops", 344)["runs"]
        assert report["throughput"]["tokens_per_s_per_device"] == pytest.approx(expected)
        assert report["throughput"]["step_time_median_s"] == np.median([step.seconds for step in steady])
        assert figures(report)["MFU"]["value"] == pytest.approx(100 * expected * 0.042 / 344, rel=1e-3)
        assert figures(report)["Wall time spent training"]["value"] == pytest.approx(100, abs=1)
        assert all(f["formula"] and f["inputs"] and f["steps"] for f in report["figures"] if f["value"] is not None)
        assert (report["basic"]["model_type"], report["basic"]["tensor_parallel"], report["findings"]) == (
            "Llama-like",
            2,
            [],
        )


def test_the_unknown_names_its_flag_and_the_flag_supplies_it():
    write(Path("job/train.log"), log.megatron_steps(JOB))
    cli("backfill", "job")
    assert "give --devices, --seq-length" in cli("report", "job").stdout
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


def test_the_page_draws_without_a_network_and_text_stays_text():
    paths = [job_log(HOSTILE), EXAMPLES / "logs" / "qwen3-8b-16npu"]
    terminal = cli("report", *paths, "-o", "report.html", "--scenario", "</script><b>\x1b[31m").stdout
    assert HOSTILE in terminal and "\x1b" not in terminal
    cli("report", *paths, "-o", "report.md")
    assert "<script>" not in Path("report.md").read_text() and r"\[red\]\*a\*\|b" in Path("report.md").read_text()
    cli("compare", *paths, "-o", "compare.html", status=1)
    with open_page() as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        for name in ("compare.html", "report.html"):
            page.goto(Path(name).absolute().as_uri())
            page.wait_for_function(
                "[...document.querySelectorAll('.plot')].every(plot => plot.querySelector('.js-line'))"
            )
            assert page.locator(".plot").count() >= 6
            assert HOSTILE in "".join(page.locator(".legendtext").all_text_contents())
            assert page.evaluate("window.hit") is None
        assert page.get_by_role("heading", name=HOSTILE).is_visible()
        plot = page.locator(".plot").first
        box = plot.bounding_box()
        page.mouse.move(box["x"] + 150, box["y"] + 60)
        page.mouse.down()
        page.mouse.move(box["x"] + 250, box["y"] + 140, steps=3)
        page.mouse.up()
        page.wait_for_function("document.querySelector('.plot').layout.xaxis.range[1] < 150")
    assert (errors, [url for url in requests if not url.startswith(("file:", "data:"))]) == ([], [])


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
    page = render_page(report_document(assessment, runs))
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
