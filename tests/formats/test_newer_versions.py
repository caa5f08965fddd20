"""What the frameworks' newer versions print. All values are made up."""

import json
import pprint
from pathlib import Path

import pytest
import yaml
from support.commands import cli_json
from support.events import write_events
from support.logs import all_points, noticed, points, read_lines
from synthetic import traceback, write

import swanlab_ext

TOKENS = "perf/tokens_per_s_per_device"


def megatron(step, loss="2.5E+00", skipped=0):
    return (
        f" iteration {step}/ 100 | elapsed time per iteration (ms): 2000.0 | lm loss: {loss} | mtp loss: {loss} |"
        f" grad norm: 1.0 | number of skipped iterations: {skipped} | number of nan iterations: 0 |"
    )


def bar(step, total=50):
    return f"{100 * step // total:3}%|##  | {step}/{total} [00:{step:02}<01:00, 1.00s/it]"


def trainer_row(step, loss=1.5):
    return str({"loss": loss, "grad_norm": 0.5, "learning_rate": 1e-5, "epoch": step / 50})


def test_a_loss_of_0_is_nan_only_where_every_step_was_skipped():
    zero = "0.000000E+00"
    run = read_lines([megatron(10), megatron(20, zero, 10), megatron(30, zero), megatron(40, zero, 1)])
    assert points(run, "train/loss") == points(run, "train/mtp_loss") == {10: 2.5, 30: 0, 40: 0}
    assert points(run, "health/nonfinite") == {20: 1}


def test_null_is_nan_in_verls_file_and_does_not_change_the_id():
    def rows(**more):
        return [json.dumps({"step": 1, "data": {"critic/score/mean": 0.5, **more}})]

    run = read_lines(rows(**{"actor/grad_norm": None}))
    assert (points(run, "health/nonfinite"), run.id) == ({1: 1}, read_lines(rows()).id)


def test_each_validation_set_keeps_its_name():
    scores = [f" validation-{name} loss at iteration 1 | lm loss value: 4.0 | lm loss PPL: 50.0 | " for name in "ab"]
    keys = {"eval/a_loss", "eval/a_ppl", "eval/b_loss", "eval/b_ppl"}
    assert {key for key in read_lines([megatron(1)], scores).series if "eval" in key} == keys
    tags = {f"lm loss validation-{name}{ending}": 4.0 for name in "ab" for ending in ("", " ppl")}
    write_events(Path("job"), [(tag, 1, value, 1.8e9) for tag, value in {"lm loss": 2.5, **tags}.items()])
    assert {key for key in swanlab_ext.read_runs("job")[0].series if "eval" in key} == keys


@pytest.mark.parametrize(
    ("row", "saved", "path"),
    [
        (megatron, "INFO >> Saved checkpoint to /out/global_step_2", "/out/global_step_2"),
        (megatron, "[Rank 0] Saved checkpoint to /out/iter_0000002", "/out"),
        (
            "{{ step:[{}/100], loss: 2.5, per_step_time: 5007ms }}".format,
            "INFO - successfully async saved checkpoint from step '2' to '/out'.",
            "/out",
        ),
        (
            lambda step: bar(step) + trainer_row(step, 1 / step),
            "Model weights saved in a/checkpoint-9/dpo/checkpoint-2/model.safetensors",
            "a/checkpoint-9/dpo/checkpoint-2",
        ),
        (
            "[INFO] >> epoch: 0, step: {}, loss: 2.5, total_steps: 40".format,
            "[INFO] >> Checkpoint saved to out/checkpoint-2",
            "out/checkpoint-2",
        ),
    ],
    ids=["mindspeed-llm", "mindspeed-mm", "mindformers", "save_pretrained", "llamafactory"],
)
def test_a_save_tells_where_to_resume(row, saved, path):
    write(Path("train.log"), [row(1), row(2), saved, row(3), row(4), row(5)], traceback("MemoryError: no room"))
    (report,) = cli_json("report", "train.log")["runs"]
    assert report["resume_from"] == {"step": 2, "path": path, "steps_lost": 3}


def verl_dump(**sections):
    actor = {"entropy_coeff": 0, "optim": {"lr": 1e-6, "warmup_style": "constant", "weight_decay": 0.01}}
    config = {
        "actor_rollout_ref": {"actor": actor, "model": {"path": "/models/tiny-7b", "use_remove_padding": True}},
        "trainer": {"experiment_name": "a", "n_gpus_per_node": 8, "nnodes": 1},
    }
    return ["(TaskRunner pid=7) " + line for line in pprint.pformat(config | sections, width=50).split("\n")]


POOL = {"nnodes": 1, "n_gpus_per_node": 8}


@pytest.mark.parametrize(
    ("sections", "throughput", "devices", "tokens"),
    [
        ({"rollout": POOL}, 100, 16, 100),
        ({"rollout": POOL}, 200, 16, 100),  # one step off: divided by the trainer's devices only
        ({"reward": {"reward_model": {**POOL, "enable_resource_pool": True}}}, 100, 16, 100),
        ({"reward": {"reward_model": {**POOL, "enable_resource_pool": False}}}, 200, 8, 200),
        ({"distillation": {**POOL, "enabled": True}}, 100, 16, 100),
        (
            {"actor_rollout_ref": {"rollout": POOL}, "trainer": {**POOL, "v1": {"trainer_mode": "separate_async"}}},
            100,
            16,
            100,
        ),
    ],
)
def test_every_pool_of_verls_devices_counts(sections, throughput, devices, tokens):
    cells = f"perf/total_num_tokens:16000 - perf/time_per_step:10.0 - perf/throughput:{throughput}"
    run = read_lines(verl_dump(**sections), [f"step:1 - critic/score/mean:0.5 - {cells}"])
    assert (run.fact("devices"), points(run, TOKENS)) == (devices, {1: tokens})


@pytest.mark.parametrize("place", range(1, len(verl_dump())))
@pytest.mark.parametrize("damage", ["{:.{}}(Worker pid=9) ready", "50%|# | 1/2{:.{}}"], ids=["cut", "lost"])
def test_a_damaged_dump_gives_the_other_settings_and_no_wrong_one(place, damage):
    def settings(lines):
        config = read_lines(lines, ["step:1 - critic/score/mean:0.5"]).config
        return {key: value for key, value in config.items() if not key.startswith("run/")}

    lines = verl_dump()
    whole = settings(lines)
    lines[place] = damage.format(lines[place], len(lines[place]) - 3)
    kept = settings(lines)
    assert kept.items() <= whole.items() and len(whole) - 4 <= len(kept) < len(whole)


def test_the_newer_keys_of_paddleformers_and_trl():
    run = read_lines(["loss: 2.5, learning_rate: 1e-05, global_step: 1, global_norm: 1.5, ppl: 8.1"])
    assert points(run, "train/grad_norm") == {1: 1.5}
    row = {"step": 1, "loss": 0.1, "reward": 0.9, "frac_zero_std_groups": 0.97, "perf/step_s": 20.5}
    run = read_lines([json.dumps({"log_history": [row]})], name="trainer_state.json")
    assert (points(run, "rl/zero_advantage_share"), points(run, "perf/step_time_s")) == ({1: 0.97}, {1: 20.5})


@pytest.mark.parametrize("name", ["train.log", "trainer_state.json", "logging.jsonl"])
def test_a_score_without_its_prefix_is_the_evaluations(name):
    rows = [{"loss": 0.1, "reward": 0.5, "epoch": 1.0}, {"eval_runtime": 9.0, "reward": 0.2, "epoch": 1.0}]
    lines = {
        "train.log": [str(row | {"global_step": 5}) for row in rows],
        "trainer_state.json": [json.dumps({"log_history": [row | {"step": 5} for row in rows]})],
        "logging.jsonl": [json.dumps(row | {"global_step/max_steps": "5/5"}) for row in rows],
    }
    found = {key: value for key, value in all_points(read_lines(lines[name], name=name)).items() if "reward" in key}
    assert found == {"train/reward": {5: 0.5}, "eval/reward": {5: 0.2}}


def test_bars_on_lines_of_their_own_in_the_other_stream():
    write(Path("job/7.err"), map(bar, range(1, 51)))
    write(Path("job/7.out"), (trainer_row(step, 1 / step) for step in range(1, 51)))
    assert swanlab_ext.read_runs("job")[0].training_steps.tolist() == list(range(1, 51))


def test_rows_that_are_alike_are_no_copies_if_the_bar_moves():
    stuck = trainer_row(0)
    lines = [line for step in range(1, 9) for line in (bar(step, 5000), stuck, bar(step, 5000))]
    assert read_lines(lines).training_steps.tolist() == list(range(1, 9))


def easyr1_values(step):
    return {
        "actor": {"grad_norm": float("nan") if step == 3 else 0.25, "lr": 1e-6},
        "critic": {"score": {"max": 1.0, "mean": step / 7}},
        "perf": {"throughput": 900.0, "time_per_step": 100.0, "total_num_tokens": 720_000},
    }


def easyr1_console():
    lines = ["Total training steps: 3", "Step 0", "val:", "  reward_score: 0.125"]
    for step in (1, 2, 3):
        text = yaml.dump(json.loads(json.dumps(easyr1_values(step)), parse_float=lambda x: float(f"{float(x):.3g}")))
        lines += [f"Step {step}", *text.replace(".nan", "!!float 'nan'").splitlines(), "Start generating batch..."]
    return [f"(Runner pid=1) {line}" + "\n(Worker pid=2)   busy: 1" * (":" in line) for line in lines]


@pytest.mark.parametrize("files", [["console"], ["json"], ["console", "json"]])
def test_easyr1(files):
    if "console" in files:
        write(Path("job/train.log"), easyr1_console())
    if "json" in files:
        rows = [{"step": 0, "val": {"reward_score": 0.125}}, *({"step": n, **easyr1_values(n)} for n in (1, 2, 3))]
        write(Path("job/experiment_log.jsonl"), map(json.dumps, rows))
    (run,) = swanlab_ext.read_runs("job")
    assert run.format == ("easyr1" if "json" in files else "easyr1-console")
    assert points(run, "train/reward") == pytest.approx({step: step / 7 for step in (1, 2, 3)}, abs=0.0005)
    assert (points(run, "eval/reward"), points(run, "health/nonfinite")) == ({0: 0.125}, {3: 1})
    assert (set(points(run, TOKENS).values()), run.fact("devices")) == ({900}, 8)
    assert (run.state == "finished") == ("console" in files) and not any("busy" in key for key in run.series)


def test_the_console_of_llamafactory_v1_alone_and_beside_its_file():
    rows = [{"epoch": 0, "step": step, "loss": 3 / step, "grad_norm": 1.0, "total_steps": 9} for step in range(1, 10)]
    console = [
        f"[INFO|2026-10-01 10:00:{5 * row['step']:02}] logging_callback:68 >> "
        + ", ".join(f"{name}: {round(value, 4)}" for name, value in row.items())
        for row in rows
    ]
    run = read_lines(console)
    assert (run.state, points(run, "perf/step_time_s")) == ("finished", dict.fromkeys(range(2, 10), 5))
    of_file = read_lines(map(json.dumps, rows), name="job/trainer_log.jsonl")
    write(Path("job/train.log"), console)
    (both,) = swanlab_ext.read_runs("job")
    assert (both.id, points(both, "train/loss")) == (of_file.id, points(of_file, "train/loss"))
    assert points(both, "perf/step_time_s") == points(run, "perf/step_time_s") and not noticed(both, "two runs")
