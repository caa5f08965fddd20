"""What the pages show, in their documents and in a real browser. The logs are synthetic."""

from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.browser import open_page
from support.commands import EXAMPLES, cli, cli_json
from synthetic import Job, write

from swanlab_ext import Run, Series, read_runs
from swanlab_ext.analysis.assessment import Goals, assess
from swanlab_ext.analysis.compare.alignment import compare
from swanlab_ext.report.comparison import comparison_document
from swanlab_ext.report.document import Plot
from swanlab_ext.report.full import report_document
from swanlab_ext.report.markdown import render_markdown

JOB = Job(60)
HOSTILE = "<script>window.hit=1<&script><img src=x onerror=hit=1>[red]*a*|b"
ALL_DRAWN = (
    "[...document.querySelectorAll('.plot')].every(plot => !plot.offsetParent || plot.querySelector('.js-line'))"
)


def job_log(name, job=JOB, **settings):
    return write(Path(name, "train.log"), log.megatron(job, **settings)).parent


def run_of(name, key="train/loss", values=(2.0, 1.0), **config):
    steps = range(1, len(values) + 1)
    return Run(name, "megatron", state="finished", config=config, series={key: Series.of(steps, values, steps)})


def document_of(*runs):
    return report_document(assess(list(runs), Goals()))


def plots_in(document):
    return [block for block in document.blocks if isinstance(block, Plot) and block.lines]


@pytest.mark.slow
def test_the_pages_work_without_a_network_and_text_stays_text():
    job_log(f"runs/{HOSTILE}", replace(JOB, devices=128, batch=512, spike_at=30), num_layers=2)
    job_log("runs/small", replace(JOB, devices=8, seed=1))
    write(Path("runs/dead/train.log"), log.megatron(replace(JOB, last=9, seed=2)), log.traceback("OSError: </script>"))
    write(Path("runs/bare/train.log"), log.megatron_steps(replace(JOB, seed=3)))
    terminal = cli("report", "runs", "-o", "report.html", "--scenario", "</script><b>\x1b[31m").stdout
    assert HOSTILE in terminal and "\x1b" not in terminal
    cli("report", "runs", "-o", "report.md")
    assert "<script>" not in Path("report.md").read_text() and r"\[red\]\*a\*\|b" in Path("report.md").read_text()
    cli("compare", f"runs/{HOSTILE}", "runs/small", "-o", "compare.html", status=None)
    with open_page() as page:
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        for name in ("compare.html", "report.html"):
            page.goto(Path(name).absolute().as_uri())
            page.wait_for_function(ALL_DRAWN)
            assert HOSTILE in "".join(page.locator(".legendtext").all_text_contents())
            assert page.evaluate("window.hit") is None

        names = page.locator(".index a:visible").all_text_contents
        page.get_by_role("button", name="Devices", exact=True).click()
        assert names() == ["small", "dead", HOSTILE, "bare"]  # 8, 16, 128, and unknown
        page.get_by_role("button", name="Devices").click()
        assert names() == [HOSTILE, "dead", "small", "bare"]
        page.get_by_role("checkbox").check()
        assert names() == [HOSTILE, "dead"]
        page.get_by_role("searchbox").fill("<IMG spike")
        assert names() == [HOSTILE]

        assert page.locator("section .js-plotly-plot").count() == 0
        page.set_viewport_size({"width": 390, "height": 800})
        page.locator(".index tr:visible td").nth(1).click()
        page.wait_for_selector("section .large .js-line")
        assert (page.title(), page.locator("h1:visible").all_text_contents()) == (HOSTILE, [HOSTILE])
        assert page.locator(".js-plotly-plot").count() > page.locator("section:target .js-plotly-plot").count() >= 5
        assert page.evaluate("[window.hit, document.documentElement.scrollWidth]") == [None, 390]
        plot = page.locator("section:target .plot").first
        plot.scroll_into_view_if_needed()
        box = plot.bounding_box()
        page.mouse.move(box["x"] + 150, box["y"] + 60)
        page.mouse.down()
        page.mouse.move(box["x"] + 250, box["y"] + 140, steps=3)
        page.mouse.up()
        page.wait_for_function("document.querySelector('section:target .plot').layout.xaxis.range[1] < 50")
        page.get_by_role("link", name="All runs").click()
        assert names() == [HOSTILE]

        plain = page.context.browser.new_page(java_script_enabled=False)
        plain.goto(Path("report.html").absolute().as_uri())
        plain.get_by_role("link", name="dead").click()
        assert plain.locator(".code:visible").text_content() == "OSError: </script>"
    assert (errors, [url for url in requests if not url.startswith(("file:", "data:"))]) == ([], [])


def test_a_run_begins_with_what_is_wrong_then_its_figures_and_its_loss():
    document = document_of(*read_runs(job_log("job", replace(JOB, spike_at=30))))
    verdict, _, tiles, plot, *_ = document.blocks
    assert (document.title, verdict.tone) == ("job", "warn")
    assert verdict.text.startswith("Needs attention: loss spike at step 30. The run finished.")
    assert ["Steps", "60", "of 60"] in tiles.rows
    assert (plot.title, plot.is_large) == ("Training loss", True)
    assert "Learning rate" in [plot.title for plot in plots_in(document)]
    assert "Needs attention: Below the target." in cli("report", job_log("ok"), "--target-throughput", 9000).stdout


def test_many_runs_have_the_cost_that_list_gives():
    job_log("runs/well")
    dead = log.megatron(replace(JOB, last=30, seed=1), save_interval=50)
    write(Path("runs/dead/train.log"), dead, log.traceback("KeyError: 'lr'"))
    totals = cli_json("list", "runs")["totals"]
    cli("report", "runs", "-o", "r.md")
    text, lost = Path("r.md").read_text(), f"{totals['lost_device_hours']:.3g}"
    assert f"| Device-hours | {totals['device_hours']:.3g} |" in text and f"| Lost device-hours | {lost} |" in text
    assert f"| an exception in the code | 1 | {lost} | {lost} |" in text


def test_what_differs_has_only_what_is_stated():
    runs = run_of("a", lr=1, beta=1), run_of("b", lr=2, beta=2), run_of("c", lr=3)
    text = render_markdown(document_of(*runs)).partition("## What differs")[2].partition("<details>")[0]
    assert "| Run | lr | Settings |" in text and "| a | 1 | beta=1 |" in text and "| c | 3 | - |" in text


def test_the_save_that_killed_the_job_is_no_checkpoint():
    run = run_of("dead", values=[2.0] * 20)
    run.state = "crashed"
    run.series["events/checkpoint"] = Series.of([10, 20], [1, 1], [10, 20])
    run.series["eval/loss"] = Series.of([10, 20], [2, 1], [10, 20])
    assert plots_in(document_of(run))[0].saves == [10]
    assert assess([run], Goals()).runs[0].best_checkpoint.step == 10


def test_a_run_of_three_steps_is_no_baseline():
    job_log("runs/short", replace(JOB, total=3, devices=8, batch=32, ms=1000))
    job_log("runs/long", replace(JOB, seed=1))
    assert cli_json("report", "runs")["linearity"] == []
    (report,) = cli_json("report", "runs/long", "--baseline", "runs/short")["runs"]
    assert report["objectives"] == [] and "too few steps" in report["warnings"][0]
    assert cli_json("compare", "runs/short", "runs/long", status=None)["throughput_ratio"] is None


def test_a_ticket_names_the_framework_and_says_that_it_counts_rows():
    rows = [{"loss": 2 + n % 3 / 100 + 5 * (n == 28), "learning_rate": 1e-5, "epoch": 0.0} for n in range(1, 61)]
    write(Path("train.log"), map(str, rows))
    terminal = cli("report", "train.log", "-o", "r.md").stdout
    text = Path("r.md").read_text()
    assert "Framework: Transformers" in text and "| Rows | 60 |" in text
    for shown in (terminal, text):
        assert "loss spike at step 28" in shown and "each step number here only counts its rows" in shown
    chinese = cli("report", "train.log", "--lang", "zh").stdout
    assert "只是日志的行序号" in chinese


def test_a_comparison_says_that_the_models_and_batches_differ():
    paths = (EXAMPLES / "logs" / name for name in ("qwen3-8b-8npu", "mindformers-llama3"))
    shown = cli("compare", *paths).stdout
    assert "The models differ: Qwen3-8B and llama3_8b. The global batch sizes differ: 32 and 4." in shown.split("\n")[0]
    assert not any(words in shown for words in ("(not stated)", "sweep", "tokens/s/"))


def test_two_runs_of_a_sweep_are_pointed_to_list():
    paths = job_log("a", lr=1e-5), job_log("b", replace(JOB, seed=1), lr=2e-5)
    assert "differ in lr. " in (shown := cli("compare", *paths, status=None).stdout) and "list --sort eval" in shown


@pytest.mark.parametrize(
    ("rule", "limits"),
    [("mindspore", [[], [-0.01, 0.01], [1], [], [], []]), ("mindspeed", [[], [], [2], [], [], [10]])],
)
def test_a_comparison_draws_its_limits_and_marks_only_the_metric_that_differs(rule, limits):
    one, other = run_of("a", values=[2.0] * 8), run_of("b", values=[2.0] * 4 + [3.0] * 4)
    one.series["train/grad_norm"] = other.series["train/grad_norm"] = one.series["train/loss"]
    plots = plots_in(comparison_document(compare(one, other, rule, None), one, other, with_hints=False))
    assert [[line.values[0] for _, line in plot.limits] for plot in plots] == limits
    assert [[mark.first_step for mark in plot.marks] for plot in plots] == [[5], [5], [5], [], [], []]


def test_rewards_differ_only_from_a_step_with_an_error():
    one, other = run_of("a", "train/reward", [1.0] * 50), run_of("b", "train/reward", [1.0] * 44 + [0.0] * 6)
    result = compare(one, other, None, None)
    _, means = plots_in(comparison_document(result, one, other, with_hints=False))
    assert result.parting_step == 45 and [len(line) for _, line in means.limits] == [5, 5]
