import importlib
import os
import sqlite3
import traceback
from contextlib import closing

import numpy as np
import pytest
import swanlab
from support.commands import cli, cli_json
from support.kits import LENGTH, real_tokens, samples
from support.stored import stored_run, stored_runs

from swanlab_ext.integration.measuring import meter
from swanlab_ext.store.live.writer_process import is_process_alive

TOKENS = "perf/tokens_per_s_per_device"


def finished():
    swanlab.finish()
    return stored_run()


def test_losses_and_norms_equal_those_computed_by_hand(kit, warned):
    rows, expected = samples(4), {}
    for row in rows:
        row["labels"][0] = -100  # transformers 4.55 would count it in the mean, though nothing predicts it

    def by_hand(state, model, **_):
        copy = kit.model()
        (copy.load_state_dict if kit.name == "transformers" else copy.set_state_dict)(model.state_dict())
        loss = kit.loss(copy, rows)
        loss.backward()
        norm = sum(float((parameter.grad**2).sum()) for parameter in copy.parameters()) ** 0.5
        expected[state.global_step + 1] = (loss.item(), norm)

    kit.trainer(kit.Callback(), kit.hook(on_step_begin=by_hand), data=rows, num_train_epochs=3).train()
    values = finished().values
    assert values["train/loss"] == pytest.approx({step: loss for step, (loss, _) in expected.items()}, abs=1e-4)
    assert values["train/grad_norm"] == pytest.approx({step: norm for step, (_, norm) in expected.items()}, rel=1e-3)
    assert values["train/epoch"] == {1: 1, 2: 2, 3: 3}
    assert len(values["train/learning_rate"]) == 3
    assert warned() == []


@pytest.mark.parametrize("with_mask", [True, False])
def test_tokens_are_counted_exactly_under_accumulation(kit, with_mask):
    rows = [{key: value for key, value in row.items() if with_mask or key != "attention_mask"} for row in samples()]
    kit.trainer(
        kit.Callback(), data=rows, gradient_accumulation_steps=2, logging_steps=4, num_train_epochs=2, eval_steps=3
    ).train()
    values, tokens = finished().values, real_tokens(rows)
    assert values["train/total_tokens"] == {4: tokens, 8: 2 * tokens}
    for step in (4, 8):
        seconds = 4 * values["perf/step_time_s"][step]
        assert values[TOKENS][step] * seconds == pytest.approx(tokens)
        assert values["perf/samples_per_s"][step] * seconds == pytest.approx(32)
        assert values["perf/padding_share"][step] == pytest.approx(1 - tokens / (32 * LENGTH))


def test_evaluation_saving_and_slow_hooks_are_not_training_time(kit, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(meter, "perf_counter", lambda: now[0])

    def takes(seconds):
        return lambda *args, **kwargs: now.__setitem__(0, now[0] + seconds)

    class Slow(kit.Callback):
        on_epoch_end = on_step_end = takes(100)  # neither calls super()

    others = kit.hook(
        on_substep_end=takes(2), on_prediction_step=takes(100), on_save=takes(100), on_epoch_end=takes(100)
    )
    settings = {
        "gradient_accumulation_steps": 2,
        "logging_steps": 3,
        "num_train_epochs": 2,
        "eval_steps": 2,
        "save_steps": 5,
    }
    kit.trainer(others, Slow(), **settings).train()
    values = finished().values
    assert values["perf/step_time_s"] == {3: 2, 6: 2, 8: 2}
    assert values["perf/eval_time_s"] == dict.fromkeys([2, 4, 6, 8], 100)
    assert values["perf/save_time_s"] == dict.fromkeys(values["events/checkpoint"], 100)
    assert values["perf/hook_time_s"] == dict.fromkeys(range(1, 9), 100) | {4: 300, 8: 300}


@pytest.mark.parametrize(("logging_steps", "rows"), [(500, [16]), (6, [6, 12, 16])])
def test_a_training_that_ends_between_two_logs_gets_a_last_row(kit, logging_steps, rows, warned):
    for interval in (1, logging_steps):
        kit.trainer(kit.Callback(), logging_steps=interval, num_train_epochs=4, gradient_accumulation_steps=2).train()
    swanlab.finish()
    each, few = (run.values["train/loss"] for run in stored_runs())
    since = [0, *rows][-2]
    assert (list(few), few[16]) == (rows, pytest.approx(np.mean([each[n] for n in range(since + 1, 17)]), abs=2e-4))
    assert [f"only {len(rows) - 1} of its 16 steps" in message for message in warned()] == [True]


def test_early_stopping_is_stored_as_the_reason_and_scores_by_class_are_kept(kit, warned):
    stopping = importlib.import_module(kit.Hook.__module__).EarlyStoppingCallback(2)
    options = {"compute_metrics": lambda _: {"f1": [0.25, 0.5], "accuracy": 0.5}}
    best = {"load_best_model_at_end": True, "metric_for_best_model": "accuracy"}
    kit.trainer(kit.Callback(), stopping, trainer_options=options, eval_steps=1, save_steps=1, **best).train()
    run = finished()
    assert (run.config["run/stop_reason"], list(run.values["train/loss"]), warned()) == (
        "early stopping",
        [1, 2, 3],
        [],
    )
    assert (run.values["eval/f1.0"][3], run.values["eval/f1.1"][3]) == (0.25, 0.5)


@pytest.mark.paddleformers
def test_the_norm_that_paddleformers_logs_under_hybrid_parallelism_is_the_gradient_norm(kit):
    trainer = kit.trainer(kit.Callback(), max_steps=1)
    trainer.global_training_logs["global_norm"] = 7.0  # as its clip does, which needs an accelerator
    trainer.train()
    assert finished().values["train/grad_norm"] == {1: 7}


def test_the_device_is_waited_for_only_at_a_log(kit, monkeypatch):
    tensor, reads = type(kit.tensor(1)), []
    for name in ("item", "tolist", "numpy", "__int__", "__float__", "__bool__"):
        original = getattr(tensor, name)
        monkeypatch.setattr(
            tensor, name, lambda self, *a, _read=original, **k: (reads.append(1), _read(self, *a, **k))[1]
        )

    def count(*callbacks):
        counts = {}
        kit.trainer(
            *callbacks,
            kit.hook(on_step_end=lambda state, **_: counts.update({state.global_step: len(reads)})),
            logging_steps=8,
        ).train()
        return counts[7] - counts[1]

    assert count(kit.Callback()) == count()


def test_flops_and_mfu_follow_the_documented_formula(kit):
    model, rows = kit.model(), samples()
    weights = sum(int(np.prod(p.shape)) for name, p in model.named_parameters() if "embed_tokens" not in name)
    kit.trainer(kit.Callback(peak_tflops=0.5), model=model, logging_steps=8).train()
    values = finished().values
    pairs = sum(real_tokens([row]) ** 2 for row in rows)
    per_token = 6 * weights + 12 * 2 * 32 * pairs / real_tokens(rows)
    assert values["perf/tflops_per_device"][8] == pytest.approx(values[TOKENS][8] * per_token / 1e12)
    assert values["perf/mfu"][8] == pytest.approx(2 * values["perf/tflops_per_device"][8])


def test_a_model_without_tokens_gets_samples_and_step_time(kit, warned):
    rows = [{"x": np.ones(2, "float32"), "labels": np.ones(1, "float32")}] * 10
    kit.trainer(kit.Callback(), model=kit.regression(), data=rows, logging_steps=3).train()
    values = finished().values
    assert values["perf/samples_per_s"][3] * values["perf/step_time_s"][3] * 3 == pytest.approx(10)
    assert (TOKENS in values, warned()) == (False, [])


@pytest.mark.transformers
@pytest.mark.paddlenlp
def test_every_key_of_swanlabs_own_callback_is_kept(kit):
    stock = importlib.import_module(f"swanlab.integration.{kit.name}").SwanLabCallback
    for callback_class in (stock, kit.Callback):
        callback = callback_class(project="p", experiment_name="e", description="d", mode="offline", tags=["t"])
        callback.update_config({"early": 1})
        kit.trainer(callback, eval_steps=4, save_steps=8).train()
        swanlab.finish()
    theirs, ours = stored_runs()
    assert {key for key in theirs.values if not key.startswith("__")} <= set(ours.values)
    assert set(theirs.config) <= set(ours.config)
    assert ours.values["train/loss"] == theirs.values["train/loss"]
    assert (ours.name, ours.start.description, ours.start.tags) == ("e", "d", theirs.start.tags)


def test_no_evaluation_is_lost(kit, warned):
    callback, held_out = kit.Callback(), kit.dataset(samples(4, seed=2))
    sets = {"eval_dataset": {"a": kit.dataset(samples(4, seed=1)), "b": held_out}}
    best = {"load_best_model_at_end": True, "metric_for_best_model": "b_loss", "greater_is_better": False}
    trainer = kit.trainer(callback, trainer_options=sets, eval_steps=4, save_steps=4, learning_rate=0.05, **best)
    trainer.train()
    again = trainer.evaluate(kit.dataset(samples(4, seed=4)), metric_key_prefix="eval_b")["eval_b_loss"]
    custom = trainer.evaluate(held_out, metric_key_prefix="holdout")["holdout_loss"]
    on_train = trainer.evaluate(kit.dataset(samples(4)), metric_key_prefix="train")["train_loss"]
    prediction = trainer.predict(kit.dataset(samples(4, seed=3)))
    callback.log_prediction(trainer, prediction)
    run = finished()
    assert list(run.values["eval/a_loss"]) == list(run.values["eval/b_loss"]) == [4, 8]
    later = {
        key: points[8] for key, points in run.values.items() if key.endswith(("loss", "loss_2")) and "single" not in key
    }
    assert {key: value for key, value in later.items() if key not in ("train/loss", "eval/a_loss", "eval/b_loss")} == {
        "final/b_loss": again,
        "final/holdout_loss": custom,
        "final/train_loss": on_train,
        "test/loss": prediction.metrics["test_loss"],
    }
    assert run.values["single_value/best_metric"] == {8: trainer.state.best_metric}
    assert (run.config["best_model_checkpoint"], warned()) == (trainer.state.best_model_checkpoint, [])


def test_a_nan_run_looks_like_one(kit, warned):
    poison = kit.hook(on_step_end=lambda state, model, **_: state.global_step == 2 and kit.poison(model))
    trainer = kit.trainer(kit.Callback(mode="local"), poison)
    if kit.name != "transformers":
        with pytest.raises(ValueError, match="nan"):
            trainer.train()
    else:
        trainer.train()
    run = finished()
    assert list(run.values["train/loss"]) == [1, 2]
    assert min(run.values["health/nonfinite"]) == 3
    assert "single_value/train_loss" not in run.values
    assert ["not finite at step 3" in message for message in warned()] == [True]
    assert not [file for file in run.folder.glob("logs/*/*.log") if "NaN" in file.read_text()]


def test_odd_values_give_one_warning(kit, warned):
    trainer = kit.trainer(kit.Callback(), max_steps=2)
    trainer.train()
    trainer.log({"text": "abc", "list": [1, 2], "infinite": float("inf"), "fine": kit.tensor(2.0)})
    assert finished().values["train/fine"] == {2: 2.0}
    assert len(warned()) == 1


@pytest.mark.transformers
def test_a_key_that_every_row_has_renames_nothing(kit):
    trainer = kit.trainer(kit.Callback(), eval_steps=4, include_num_input_tokens_seen=True)
    summary = trainer.train().metrics
    trainer.log({"eval_loss": round(trainer.state.log_history[-2]["eval_loss"], 8), "elapsed_time": "3s"})  # ms-swift
    values = finished().values
    assert (list(values["eval/loss"]), values["single_value/train_runtime"][8]) == ([4, 8], summary["train_runtime"])
    assert [key for key in values if key.endswith("_2") and "per_second" not in key] == []


def test_peak_tflops_that_cannot_be_used_gives_a_warning(kit, warned):
    rows = [{"x": np.ones(2, "float32"), "labels": np.ones(1, "float32")}] * 10
    kit.trainer(kit.Callback(peak_tflops=1), model=kit.regression(), data=rows).train()
    assert ["peak_tflops has no effect" in message for message in warned()] == [True]


@pytest.mark.transformers5
def test_context_parallelism_that_only_the_accelerator_knows(kit):
    from types import SimpleNamespace

    from accelerate import ParallelismConfig

    args = SimpleNamespace(world_size=8, process_index=0, n_gpu=0, device=kit.torch.device("cpu"))
    sizes = ParallelismConfig(dp_shard_size=4, cp_size=2)
    layout = kit.Callback._framework.layout(
        args, None, SimpleNamespace(accelerator=SimpleNamespace(parallelism_config=sizes))
    )
    assert (layout.context_parallel, layout.data_parallel, layout.token_copies, layout.sample_copies) == (2, 4, 2, 2)


@pytest.mark.transformers
def test_swifts_sequence_parallel_ranks_share_their_batch(kit):
    from types import SimpleNamespace

    args = SimpleNamespace(world_size=8, process_index=0, n_gpu=0, device=kit.torch.device("cpu"))
    trainer = SimpleNamespace(template=SimpleNamespace(sequence_parallel_size=4))
    layout = kit.Callback._framework.layout(args, None, trainer)
    assert (layout.context_parallel, layout.data_parallel, layout.token_copies, layout.sample_copies) == (4, 2, 4, 4)


@pytest.mark.transformers
@pytest.mark.parametrize(
    ("device", "given", "used"),
    [("npu (Ascend910B3)", None, 313), ("npu (Ascend910B3)", 295, 295), ("npu (Ascend910B)", None, None)],
)
def test_the_devices_name_tells_the_peak_unless_one_is_given(kit, device, given, used, monkeypatch, warned):
    monkeypatch.setattr("swanlab_ext.integration.transformers._device_type", lambda _: device)
    kit.trainer(kit.Callback(peak_tflops=given, log_config=False), max_steps=1).train()
    run = finished()
    assert (run.config.get("run/peak_tflops"), run.config["run/device_type"], warned()) == (used, device, [])
    assert run.values.get("perf/mfu") == (used and {1: run.values["perf/tflops_per_device"][1] / used})


def test_the_local_dashboard_leads_with_the_verdict(kit):
    kit.trainer(kit.Callback(mode="local", config={"a": 1}), num_train_epochs=3, eval_steps=8).train()
    run = finished()
    (row,) = cli_json("list", "swanlog")["runs"]
    assert list(run.config)[:3] == ["summary/verdict", "summary/finding", "summary/best_eval"]
    assert (
        run.config["summary/verdict"] in ("ok", "attention") and run.config["summary/finding"] == row["worst_finding"]
    )
    assert run.config["summary/best_eval"] == pytest.approx(row["best_eval"], rel=1e-3)
    assert sum(run.values["perf/step_time_s"].values()) <= run.config["summary/duration_s"] <= row["duration_s"] * 1.001
    with closing(sqlite3.connect("swanlog/runs.swanlab")) as database:
        (description,) = database.execute("SELECT description FROM experiment").fetchone()
        (section,) = database.execute("SELECT name FROM namespace WHERE experiment_id ORDER BY id").fetchone()
    assert description.startswith("The run finished. Its last logged step is 24.") and section == "overview"


def test_a_training_that_died_is_uploaded_with_its_verdict(kit, server):
    def die(state, **_):
        if state.global_step == 3:
            raise RuntimeError("NPU out of memory. Tried to allocate 2.00 GiB")

    with pytest.raises(RuntimeError) as raised:
        kit.trainer(kit.Callback(tags=["mine"]), kit.hook(on_step_end=die)).train()
    swanlab.finish("crashed", "".join(traceback.format_exception(raised.value)))
    cli("upload", "swanlog")
    tags = [label["name"] for label in server.experiment.created["labels"]]
    assert (tags[0], tags[-1], server.experiment.config["summary/verdict"]) == ("mine", "device_memory", "failed")
    assert "Cause: out of device memory" in server.experiment.created["description"]


def test_a_run_has_the_summary_columns_and_names_its_process(kit):
    kit.trainer(kit.Callback(), num_train_epochs=2).train()
    run = finished()
    (report,) = cli_json("report", "swanlog")["runs"]
    speed = report["throughput"]["tokens_per_s_per_device"]
    assert run.config["summary/tokens_per_s_per_device"] == pytest.approx(speed, rel=1e-3)
    assert run.config["summary/last_loss"] == round(run.values["train/loss"][16], 3)
    assert (run.config["summary/last_reward"], run.config["run/output_dir"]) == (None, os.path.abspath("out"))
    assert is_process_alive(run.config)
    assert is_process_alive(run.config | {"run/process_started_at": 1.0}) is False
    assert is_process_alive(run.config | {"run/host": "another"}) is None
