"""What `report` and `list` make of the values that only a callback stores."""

import numpy as np
import pytest

from swanlab_ext import Run, Series
from swanlab_ext.analysis.assessment import Goals, assess
from swanlab_ext.analysis.listing import list_of
from swanlab_ext.report import conclusion
from swanlab_ext.report.run_table import run_table


def tracked(series, config=None, steps=(40,), times=None, name="run"):
    """A finished run with steps of 0.4 s. `series` has the values of other keys by step."""
    times = 0.4 * np.array(steps) if times is None else times
    run = Run(name, "transformers", state="finished", config={"run/process_started_at": 1.0, **(config or {})})
    run.series = {key: Series.of(list(held), list(held.values()), list(held)) for key, held in series.items()}
    run.series["perf/step_time_s"] = Series.of(steps, [0.4] * len(steps), times)
    return run


def report_of(run):
    return assess([run], Goals()).runs[0]


@pytest.mark.parametrize(
    ("steps", "series", "seconds"),
    [((40,), {}, 16), ((500, 540), {}, 216), ((40,), {"events/restart": {31: 1}}, 4)],
)
def test_the_first_row_stands_for_all_steps_before_it(steps, series, seconds):
    assert report_of(tracked(series, steps=steps)).time_budget.wall_s == pytest.approx(seconds)


def test_each_pause_is_counted_once_where_every_row_has_one():
    steps = np.arange(10, 201, 10)
    evaluating = 1 + steps % 30 / 100
    timers = {"perf/eval_time_s": dict(zip(steps, evaluating, strict=True))}
    timers["perf/hook_time_s"] = dict.fromkeys([0, *steps], 3)
    report = report_of(tracked(timers, steps=steps, times=np.cumsum(4 + 3 + np.append(0, evaluating[:-1]))))
    budget = report.time_budget
    assert (budget.training_s, budget.evaluating_s, budget.hooks_s, budget.other_s) == pytest.approx(
        (80, evaluating.sum(), 63, 0), abs=1e-9
    )
    assert [(finding.kind, finding.cause) for finding in report.findings] == [("overhead", "hooks")]


def test_final_scores_are_shown_and_rank_a_run_without_other_evaluations():
    only_final = tracked({"final/loss": {40: 1}, "final/runtime": {40: 9}, "test/f1": {40: 0.5}}, name="final")
    both = tracked({"eval/loss": {20: 2, 40: 3}, "final/loss": {40: 0.1}}, name="both")
    rows = list_of([both, only_final], sort="eval", since=None).runs
    assert [(row.name, row.best_eval, row.eval_rank) for row in rows] == [("final", 1, 1), ("both", 2, 2)]
    assert "test/f1 0.5" in run_table(rows).rows[0]
    assert "Final scores: final/loss 1, test/f1 0.5." in conclusion.facts(report_of(only_final)).text


@pytest.mark.parametrize("reason", [None, "early stopping"])
def test_early_stopping_is_no_cause_for_attention(reason):
    losses = {"eval/loss": {10: 2, 20: 1, 30: 1.3, 40: 1.5}}
    run = tracked(losses, {"run/stop_reason": reason, "run/total_steps": 400})
    report = report_of(run)
    assert conclusion.needs_attention(report) == (reason is None)
    assert ("by early stopping" in conclusion.ending(report).text) == (reason is not None)


def test_labels_that_train_nothing_explain_a_loss_that_is_not_finite():
    run = tracked({"health/nonfinite": {1: 1, 2: 1}}, {"data/trained_token_share": 0.0}, steps=(1, 2))
    report = report_of(run)
    assert [(finding.kind, finding.led_by) for finding in report.findings] == [
        ("bad_labels", None),
        ("nonfinite", "bad_labels"),
    ]
    assert "learning rate" not in conclusion.first_thing(report)
