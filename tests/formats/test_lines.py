"""The oddities of each format's lines. All values are made up."""

import json
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import pytest
import synthetic as log
from support.logs import noticed, points, read_lines
from synthetic import Job, write

import swanlab_ext

TOKENS = "perf/tokens_per_s_per_device"
COUNTERS = "number of skipped iterations:   0 | number of nan iterations:   0 |"


def classic(step, cells="lm loss: 2.5E+00 | grad norm: 1.0 |", time="(ms): 2000.0", batch=8):
    return (
        f" iteration {step:8d}/     100 | elapsed time per iteration {time} | global batch size:"
        f" {batch} | {cells} {COUNTERS}"
    )


def test_a_missing_loss_or_a_nan_norm_marks_the_step():
    run = read_lines(
        [
            classic(1),
            classic(2, "grad norm: 0.0 |"),
            classic(3, "grad norm: 0.0 |"),
            classic(4, "lm loss: 2.0 | grad norm: nan |"),
            classic(5, "lm loss: INF |"),
        ]
    )
    assert points(run, "health/nonfinite") == {2: 1, 3: 1, 4: 1, 5: 1}
    assert points(run, "train/loss") == {1: 2.5, 4: 2.0}
    assert points(run, "train/grad_norm") == {1: 1.0, 2: 0.0, 3: 0.0}


def test_the_time_unit_and_the_batch_size_are_each_lines_own():
    run = read_lines([classic(1, time="(s): 4.00"), classic(2, time="(s): 4.00", batch=16)], devices=2, seq_length=100)
    assert points(run, TOKENS) == {1: 100, 2: 200}


def test_a_missing_input_is_named_and_never_guessed():
    run = read_lines([classic(1)], devices=2)
    assert TOKENS not in run.series
    assert [notice for notice in run.notices if "--" in notice] == [
        f"Cannot compute {TOKENS}: the log does not say enough. Give --seq-length"
    ]


def test_flags_override_the_log():
    run = read_lines(log.megatron_header(Job(100)), [classic(1)], devices=1, seq_length=10, global_batch_size=4)
    assert points(run, TOKENS) == {1: 20}


def test_variable_lengths_make_an_upper_bound():
    assert noticed(read_lines(log.megatron(Job(), variable_seq_lengths=True)), "upper bound")


def test_other_cells_are_kept_and_prose_is_not():
    cells = "lm loss: 2.0 | mtp_1 loss: 3.0 | rewards/accuracies: 0.5 | power per GPU (W/GPU): 400 |"
    run = read_lines([classic(1, cells) + " fix-router is on |"])
    assert {"train/mtp_1_loss", "rewards/accuracies", "perf/power_per_gpu_w_per_gpu"} <= set(run.series)


def test_three_validation_lines_at_the_last_step_are_all_kept():
    places = {"iteration 1": 3.0, "iteration 1 on validation set": 3.1, "the end of training for test data": 3.2}
    run = read_lines(
        [classic(1)],
        (f" validation loss at {at} | lm loss value: {v} | lm loss PPL: 20.0 | " for at, v in places.items()),
    )
    assert [points(run, key) for key in ("eval/loss", "eval/loss_2", "test/loss")] == [{1: 3.0}, {1: 3.1}, {1: 3.2}]


def test_fsdp2_prints_nan_as_zero():
    *lines, last = log.llm_fsdp2(Job())
    run = read_lines(lines, [last.replace(f"{list(Job().steps())[-1].loss:.6E}", "0.000000E+00")])
    assert points(run, "health/nonfinite") == {12: 1}
    assert 12 not in points(run, "train/loss")


def test_multimodal_tokens_come_from_the_line():
    run = read_lines([classic(1, "tokens per sample: 5.0E+02 | loss: 2.0 |")], devices=4)
    assert (run.format, points(run, TOKENS)) == ("mindspeed-mm", {1: 500})


def test_a_line_without_a_closing_pipe_keeps_its_last_cell():
    lines = [f"iteration {step}/ 10 | learning rate: 1.0E-05 | loss: 2.{step}" for step in (1, 2)]
    assert points(read_lines(lines), "train/loss") == {1: 2.1, 2: 2.2}


@pytest.mark.parametrize("damaged", [classic(2, "lm loss: 2.5#7 |"), classic(2)[30:], classic(2)[:110]])
def test_an_unreadable_step_is_reported_with_its_place(damaged):
    run = read_lines([classic(1), damaged, classic(3)])
    assert list(points(run, "train/loss")) == [1, 3]
    assert noticed(run, "1 line looked like a step but could not be read: train.log:3")


@pytest.mark.parametrize(("zone", "hour"), [("UTC", 9), ("Asia/Shanghai", 1), ("-05:00", 14)])
def test_the_zone_applies_to_the_logs_clock(zone, hour):
    assert datetime.fromtimestamp(read_lines(log.megatron(Job()), tz=zone).finished_at, timezone.utc).hour == hour


def test_mindspeed_rl_brackets_are_utc_in_any_zone():
    assert (
        datetime.fromtimestamp(read_lines(log.mindspeed_rl(Job()), tz="Asia/Shanghai").finished_at, timezone.utc).hour
        == 9
    )


def test_times_are_rebuilt_from_durations():
    run = read_lines(["[before the start of training step] datetime: 2026-01-01 00:00:00 ", classic(10), classic(20)])
    start = datetime(2026, 1, 1, tzinfo=timezone.utc).timestamp()
    assert (run.clock, (run.get("train/loss").times - start).tolist()) == ("estimated", [20, 40])


def test_verl_keys_keep_their_odd_characters():
    run = read_lines(["step:0 - critic/score/mean:0.5 - val-core/my data/acc@1:np.int64(2) - actor/lr(1e-4):0.010"])
    assert points(run, "val-core/my data/acc@1") == {0: 2}
    assert points(run, "train/learning_rate") == {0: pytest.approx(1e-6)}


def test_a_stage_without_the_loss_gives_none():
    job = Job(devices=2, batch=4)
    run = read_lines(log.mindformers(job, rank=0, stages=2), name="msrun_log/worker_0.log")
    assert "train/loss" not in run.series
    assert noticed(run, "last rank's log")


def test_pynative_nan_on_a_stage_without_loss_is_no_failure():
    line = (
        "{ step:[ 4/ 9], consumed_samples: None, loss: N/A (non-last PP stage, see the last),"
        " per_step_time: 7ms, grad_norm: NaN }"
    )
    assert set(read_lines([line]).series) == {"perf/step_time_s"}


def test_mindformers_evaluation_belongs_to_the_step_before():
    extra = [
        "Epoch:[  1/  2], step:[    5/    6] local_norm: 3.0",
        "x - Eval result: {'PerplexityMetric': {'loss': 2.0}}, eval time is 1 s.",
    ]
    run = read_lines(log.mindformers(Job(last=4)), extra)
    assert (points(run, "eval/loss"), run.training_steps[-1]) == ({4: 2.0}, 4)


def test_mindspore_raises_at_a_nan_loss():
    run = read_lines(
        log.mindspore(Job(last=3)), log.traceback("ValueError: epoch: 1 step: 4, loss is NAN or INF, stop.")
    )
    assert (run.state, points(run, "health/nonfinite")) == ("crashed", {4: 1})


def factory_row(step, seconds, **more):
    return json.dumps(
        {"current_steps": step, "total_steps": 50, "loss": 1.0, "elapsed_time": f"0:00:{seconds:02d}", **more}
    )


def test_llamafactory_rates_never_span_a_restart():
    rows = [(10, 20, 1000), (20, 40, 3000), (30, 59, 4900), (20, 10, 3000), (30, 20, 7000)]
    run = read_lines([factory_row(s, t, total_tokens=n) for s, t, n in rows], name="trainer_log.jsonl", devices=2)
    assert points(run, TOKENS) == {30: 200}


def test_two_writers_are_reported_with_the_choice():
    rows = [(10, 20, 1.0), (20, 40, 2.0), (10, 39, 9.0), (20, 50, 9.0), (30, 59, 3.0)]
    run = read_lines([factory_row(s, t, loss=loss) for s, t, loss in rows], name="trainer_log.jsonl")
    assert points(run, "train/loss") == {10: 1.0, 20: 2.0, 30: 3.0}
    assert noticed(run, "two jobs write one file")


def test_llamafactory_v1_rows():
    row = {"epoch": 0, "step": 1, "loss": 2.0, "grad_norm": 3.0, "learning_rate": 1e-5, "total_steps": 9}
    assert points(read_lines([json.dumps(row)], name="trainer_log.jsonl"), "train/grad_norm") == {1: 3.0}


def test_the_trainers_false_zero_is_not_charted():
    history = [{"step": 1, "loss": 2.0, "grad_norm": 1.0}, {"step": 2, "loss": 0.0, "grad_norm": float("nan")}]
    run = read_lines([json.dumps({"log_history": history})], name="trainer_state.json")
    assert (points(run, "train/loss"), points(run, "health/nonfinite")) == ({1: 2.0}, {2: 1})


def test_a_crashed_llamafactory_job_gets_its_norms_and_error_from_the_console():
    job = replace(Job(), last=6)
    write(Path("job/trainer_log.jsonl"), log.llamafactory(job))
    write(Path("job/logs/a-run_log-R0_WS16.txt"), log.trainer_console(job), log.traceback("RuntimeError: ACL error"))
    (run,) = swanlab_ext.read_runs("job")
    assert points(run, "train/grad_norm") == {step.number: step.grad_norm for step in job.steps()}
    assert (run.state, "ACL error" in run.error) == ("crashed", True)


def test_dual_chip_tables_keep_each_chip_and_their_times():
    write(Path("job/train.log"), log.megatron(Job()))
    write(Path("job/x-npu_info-R0.txt"), log.npu_smi(Job(), samples=2, cards=1, chips=2))
    (run,) = swanlab_ext.read_runs("job", tz="UTC")
    chips = {key.removeprefix("__swanlab__.npu."): s.values[1] for key, s in run.series.items() if "npu" in key}
    assert chips == {
        "0-0.pct": 71,
        "0-0.power": 300.5,
        "0-0.temp": 56,
        "0-0.mem.value": 51200,
        "0-0.mem.pct": 78.125,
        "0-1.pct": 71,
        "0-1.temp": 56,
        "0-1.mem.value": 51201,
        "0-1.mem.pct": pytest.approx(78.1265, abs=1e-4),
    }
    assert (run.get("__swanlab__.npu.0-0.pct").times - log.START.replace(tzinfo=timezone.utc).timestamp()).tolist() == [
        24,
        48,
    ]


@pytest.mark.parametrize(
    ("date", "seconds"),
    [
        ("Mon Mar  2 09:00:07 CST 2026", 7),
        ("Mon Mar  2 09:00:07 PM UTC 2026", 12 * 3600 + 7),
        ("Mon Mar  2 12:00:07 AM UTC 2026", -9 * 3600 + 7),
        ("2026年 03月 02日 星期一 09:00:07 CST", 7),
    ],
)
def test_a_table_is_dated_by_the_date_command(date, seconds):
    write(Path("job/train.log"), log.megatron(Job()))
    write(Path("job/x-npu_info-R0.txt"), [date, *log.npu_smi(Job(), samples=1, times=False)])
    (run,) = swanlab_ext.read_runs("job", tz="UTC")
    start = log.START.replace(tzinfo=timezone.utc).timestamp()
    assert run.get("__swanlab__.npu.0-0.pct").times.tolist() == [start + seconds]


def test_a_forks_odd_cells_do_not_cost_the_step():
    assert points(read_lines([classic(1, "[tag] x | eta: 1:02:03 | lm loss: 2.0 |")]), "train/loss") == {1: 2.0}
    assert points(read_lines(["step:1 - a/b:[1, 2] - critic/score/mean:0.5"]), "train/reward") == {1: 0.5}
    run = read_lines(["{ Epoch:[1/1], step:[2/4], loss: 1.5, lr: [1e-05 2e-05], overflow cond: True, loss_scale: 8.0"])
    assert (points(run, "train/loss_scale"), noticed(run, "value of lr")) == ({2: 8}, True)


def test_an_object_with_a_repr_of_its_own_does_not_cost_the_dump():
    dump = ["{'model': {'seq_length': 128},", " 'runner_wrapper': {'scale_sense': DynamicLossScaleUpdateCell<>}}"]
    run = read_lines(
        dump, ["{ Epoch:[1/1], step:[2/4], loss: 1.5, per_step_time: 500ms", " 50.0% | | 2.00000 samples/s/p"]
    )
    assert (points(run, TOKENS), run.config["runner_wrapper.scale_sense"]) == ({2: 256}, "DynamicLossScaleUpdateCell<>")


def test_json_rows_survive_sorted_keys_and_decimal_steps():
    row = json.dumps({"step": 3.0, "data": {"critic/score/mean": 0.5}}, sort_keys=True)
    assert points(read_lines([row], name="a.jsonl"), "train/reward") == {3: 0.5}
    assert points(read_lines([factory_row(3.0, 1)], name="b.jsonl"), "train/loss") == {3: 1.0}


@pytest.mark.parametrize(("steps", "state"), [((10, 20, -20), "finished"), ((10, -10, 20, -20), "aborted")])
def test_a_llamafactory_row_without_loss_ends_a_run_unless_it_is_an_evaluations(steps, state):
    rows = [factory_row(abs(step), abs(step), epoch=1, loss=1.0 if step > 0 else None) for step in steps]
    assert read_lines(rows, name="trainer_log.jsonl").state == state


def test_a_swift_row_whose_loss_is_no_number_is_counted():
    rows = [f'{{"loss": {loss}, "global_step/max_steps": "{step}/3"}}' for step, loss in enumerate([2, "null", 1], 1)]
    run = read_lines(rows, name="logging.jsonl")
    assert (points(run, "train/loss"), noticed(run, "could not be read")) == ({1: 2, 3: 1}, True)
