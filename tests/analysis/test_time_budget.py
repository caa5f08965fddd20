"""Where the time went, and the findings that come of it. All logs here are synthetic."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.commands import CASES, FIXTURES, cli, cli_json
from support.logs import points, read_lines
from synthetic import Job, write


def report_of(*lines, flags=()):
    (report,) = cli_json("report", write(Path("job/train.log"), *lines), *flags)["runs"]
    return report


def found(report):
    return [(finding["kind"], finding["first_step"], finding["cause"]) for finding in report["findings"]]


def steps(first, last, start_s=0, after=lambda step: (0, [])):
    """Steps of 10 s. `after` gives the seconds of a pause after a step, and its lines."""
    for step in range(first, last + 1):
        start_s += 10
        yield (
            f" [{log.START + timedelta(seconds=start_s)}] iteration {step}/ 100 |"
            f" elapsed time per iteration (ms): 10000 |"
            f" global batch size: 8 | lm loss: {3 - step / 100} | number of nan iterations: 0 |"
        )
        pause, lines = after(step)
        start_s += pause
        yield from lines


def saved(step):
    return f"successfully saved checkpoint from iteration {step} to /ckpt"


def evaluated(step):
    return f"validation loss at iteration {step} | lm loss value: {3 - step / 100} |"


def test_each_second_goes_to_its_part():
    def after(step):
        saves, evaluates = step % 20 == 0 and step < 100, step % 10 == 0 and step < 100
        return 30 * saves + 5 * evaluates + 40 * (step == 33), [saved(step)] * saves + [evaluated(step)] * evaluates

    # The first launch reaches step 45, and 600 s later the second resumes from step 40.
    report = report_of(steps(1, 45, 0, after), steps(41, 100, 450 + 60 + 20 + 40 + 600, after))
    assert report["time_budget"] == {
        "wall_s": 1855,
        "training_s": 1000,
        "saving_s": 90,
        "evaluating_s": 40,
        "hooks_s": None,
        "restarting_s": 35 + 50 + 600,  # the save of step 40 can't be told from the restart
        "other_s": 40,
    }
    assert found(report) == [("restart", 41, "restart")]
    assert report["throughput"]["overall_samples_per_s"] == pytest.approx(800 / 1855)


@pytest.mark.parametrize(
    ("lines", "cause"), [([saved], "save"), ([evaluated], "evaluation"), ([], None), ([saved, evaluated], None)]
)
def test_a_cause_is_named_only_where_the_log_proves_it(lines, cause):
    def pauses(every, seconds):
        return lambda step: (seconds, [line(step) for line in lines]) if step % every == 0 else (0, [])

    assert found(report_of(steps(1, 100, 0, pauses(60, 300)))) == [("stall", 60, cause)]
    assert found(report_of(steps(1, 100, 0, pauses(10, 30)))) == [("overhead", 11, cause)]
    assert found(report_of(steps(1, 100, 0, pauses(60, 170)))) == []


@pytest.mark.parametrize("in_step_timer", [True, False])
def test_verls_timers_count_once_and_a_stall_stays_out_of_the_steady_state(in_step_timer):
    def line(step):
        pauses = {"save_checkpoint": 21_600} if step == 30 else {"testing": 20} if step % 10 == 0 else {}
        seconds = 200 + sum(pauses.values()) * in_step_timer
        timers = {"gen": 150, "update_actor": 50, **pauses, "step": seconds}
        cells = " - ".join(f"timing_s/{name}:{value}" for name, value in timers.items())
        return f"step:{step} - critic/score/mean:{step / 100} - {cells} - perf/throughput:{180_000 / seconds}"

    report = report_of(map(line, range(1, 61)))
    budget, speed = report["time_budget"], report["throughput"]
    assert budget == pytest.approx(
        {
            "wall_s": 33_700,
            "training_s": 12_000,
            "saving_s": 21_600,
            "evaluating_s": 100,
            "hooks_s": None,
            "restarting_s": 0,
            "other_s": 0,
        }
    )
    assert speed["tokens_per_s_per_device"] == pytest.approx(900, rel=0.01)
    assert speed["overall_tokens_per_s_per_device"] == pytest.approx(60 * 180_000 / 33_700)
    assert [finding[::2] for finding in found(report)] == [("stall", "save")]


@pytest.mark.parametrize("case", sorted(file.parent.name for file in FIXTURES.glob("*/expected.json")))
def test_the_parts_add_up_for_a_log_and_for_its_run_folder(case):
    cli("backfill", FIXTURES / case)
    budgets = [
        [run["time_budget"] for run in cli_json("report", path)["runs"]] for path in (FIXTURES / case, "swanlog")
    ]
    for budget, stored in zip(*budgets, strict=True):
        assert stored == pytest.approx(budget, abs=1e-3)
        wall = budget.pop("wall_s")
        assert wall is None or budget["training_s"] is None or wall == pytest.approx(sum(filter(None, budget.values())))
        assert min(filter(None, budget.values()), default=0) >= 0


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("stall-2h", [("stall", 50, "save")]),
        ("gradnorm-spike", [("grad_spike", 70, None)]),
        ("slow-steps-in-20-step-run", [("slow_steps", 10, None), ("slow_steps", 13, None)]),
        ("verl-collapse-to-floor", [("length_collapse", 3, None), ("divergence", 2, None)]),
    ],
)
def test_the_cases(case, expected):
    (report,) = cli_json("report", CASES / "diagnosis" / case)["runs"]
    assert found(report) == expected and all(finding["advice"] for finding in report["findings"])
    assert "slow" not in case or [scenario["kind"] for scenario in report["scenarios"]] == ["fluctuation"]


def with_timers(times_of):
    for step, line in enumerate(log.megatron_steps(Job(30)), 1):
        yield from (line, "times across ranks (ms):", "  forward-compute:")
        yield from (f"     rank {rank:2d}: {time:.2f}" for rank, time in enumerate(times_of(step)))
        yield from ("  all-grads-sync:", "     rank  0: 900.00", "     rank  1: 1.00")


@pytest.mark.parametrize(
    ("times_of", "ranks"),
    [
        (lambda step: [1000 + 600 * (rank == 5) for rank in range(16)], [5]),
        (lambda step: [1000 + 600 * (rank == step % 16) for rank in range(16)], []),
        (lambda step: [1000 + rank + 600 * (rank >= 8) for rank in range(16)], []),
    ],
    ids=["one slow rank", "each in turn", "a heavier pipeline stage"],
)
def test_per_rank_timers_name_a_slow_rank(times_of, ranks):
    report = report_of(log.megatron_header(Job(30)), with_timers(times_of))
    assert [finding["rank"] for finding in report["findings"]] == ranks


def test_timers_are_stored_as_metrics():
    pair = ["(min, max) time across ranks (ms):", f"    save-checkpoint {'.' * 32}: (1500.00, 2500.00)"]
    run = read_lines(with_timers(lambda step: [10, 30, 20]), pair)
    assert {
        key[10:]: series.values[-1] for key, series in run.series.items() if "timing_ms/" in key and "sync" not in key
    } == {
        "forward-compute/min": 10,
        "forward-compute/median": 20,
        "forward-compute/second_max": 20,
        "forward-compute/max": 30,
        "forward-compute/max_rank": 1,
        "save-checkpoint/min": 1500,
        "save-checkpoint/max": 2500,
    }
    assert points(run, "perf/save_time_s") == {30: 2.5}


def test_the_straggler_line_on_the_first_node_joins_the_steps_on_the_last():
    job = Job(30)
    lines = [
        f"[{s.clock}] | MnRtt/Rnk: 2000.00ms/{s.number % 9} | MxRtt/Rnk: 3900.00ms/13 | MnPwr/Rnk: 300W/1"
        for s in job.steps()
    ]
    write(Path("job/m-run_log-2-0.txt"), log.megatron_header(job), lines)
    write(Path("job/m-run_log-2-1.txt"), log.megatron_steps(job))
    (finding,) = cli_json("report", "job")["runs"][0]["findings"]
    assert (finding["kind"], finding["rank"], finding["first_step"], finding["last_step"]) == ("slow_rank", 13, 1, 30)


def test_overhead_is_told_in_the_numbers_of_the_time_budget():
    def after(step):
        return (900, []) if step == 55 else (40, [saved(step)]) if step % 10 == 0 else (0, [])

    report = report_of(steps(1, 100, 0, after))
    (evidence,) = [finding["evidence"] for finding in report["findings"] if finding["kind"] == "overhead"]
    assert f"saves take {report['time_budget']['saving_s'] / report['time_budget']['wall_s']:.0%} of" in evidence


def test_steps_after_the_last_bar_count_at_its_pace_unless_they_are_most():
    def lines(last_step):
        yield "  0%|  | 0/500 [00:00<?, ?it/s]"
        for step in range(1, last_step + 1):
            if step in (5, 105):
                yield f" {step // 5}%|  | {step}/500 [{timedelta(seconds=52 * step)}<9:00:00, 52.00s/it]"
            yield str({"loss": 2 - step / 500, "learning_rate": 1e-6, "epoch": round(step / 500, 3)})

    budget = report_of(lines(194), flags=["--logging-steps", 1])["time_budget"]
    assert budget["wall_s"] == budget["training_s"] == pytest.approx(194 * 52)
    assert report_of(lines(400), flags=["--logging-steps", 1])["time_budget"]["wall_s"] is None


def test_a_validation_in_every_step_counts_once():
    timers = "timing_s/gen:40 - timing_s/update_actor:20 - timing_s/testing:180 - timing_s/step:"
    report = report_of(
        f"step:{step} - critic/score/mean:0.{step} - {timers}{240 + step % 7 / 10}" for step in range(1, 31)
    )
    budget = report["time_budget"]
    assert (budget["wall_s"], budget["evaluating_s"]) == pytest.approx((7200, 5400), rel=0.01)
    said = " ".join(cli("report", "job").stdout.split())
    assert "evaluating 75%" in said and "The time of training goes to: generation 66%" in said and "Outside" not in said


def test_a_restarted_log_without_a_clock_lasted_as_long_as_its_steps():
    rows = [f"step:{step} - critic/score/mean:0.5 - timing_s/step:60" for step in (*range(1, 16), *range(11, 31))]
    budget = report_of(rows)["time_budget"]
    assert (budget["wall_s"], budget["restarting_s"]) == (pytest.approx(1800), None)
    assert "about 30 min, not counting restarts" in " ".join(cli("report", "job").stdout.split())


def trainer_state(rows):
    write(Path("job/trainer_state.json"), [json.dumps({"log_history": rows})])
    return cli_json("report", "job")["runs"][0]


@pytest.mark.parametrize("length", [4, 16])
def test_a_cycle_has_its_mean_as_the_step_time_and_only_its_exceptions_are_slow(length):
    rows = [{"step": step, "loss": 0.0, "step_time": 10.5} for step in range(1, 162)]
    for row in rows[::length]:
        row |= {"step_time": 400.5, "reward": row["step"] / 200}
    rows[70]["step_time"] = 30.5
    report = trainer_state(rows)
    assert report["throughput"]["step_time_s"] == pytest.approx(10.5 + 390 / length, rel=0.01)
    assert [finding for finding in found(report) if finding[0] in ("slow_steps", "stall")] == [("slow_steps", 71, None)]


def test_a_trainers_own_totals_serve_where_nothing_else_is_timed():
    rows = [{"step": step, "loss": 1 / step} for step in range(1, 11)]
    report = trainer_state([*rows, {"step": 10, "train_loss": 1, "train_runtime": 934, "train_samples_per_second": 3}])
    assert (report["time_budget"]["wall_s"], report["throughput"]["overall_samples_per_s"]) == (934, 3)
    assert cli_json("list", "job")["runs"][0]["duration_s"] == 934


@pytest.mark.parametrize("seconds", [0.3, 1.3, 2.1])
def test_a_clock_of_whole_seconds_makes_no_slow_steps(seconds):
    rows = [
        {
            "current_steps": step,
            "total_steps": 300,
            "loss": 1 / step,
            "elapsed_time": str(timedelta(0, int(step * seconds))),
        }
        for step in range(1, 301)
    ]
    write(Path("job/trainer_log.jsonl"), map(json.dumps, rows))
    (report,) = cli_json("report", "job")["runs"]
    assert report["findings"] == []
    assert report["throughput"]["step_time_s"] == pytest.approx(seconds, rel=0.02)
    assert report["time_budget"]["wall_s"] == pytest.approx(300 * seconds, rel=0.02)
