"""Which run a training goes to, and what its config holds."""

import copy
import random
import signal
import socket
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import swanlab
from support.commands import cli, cli_json
from support.kits import real_tokens, samples
from support.server import Fault
from support.stored import all_bytes, stored_run, stored_runs

from swanlab_ext.store.live import dead_server


def test_arguments_are_passed_on(kit, monkeypatch):
    monkeypatch.setenv("SWANLAB_PROJECT", "from-variable")
    tags = ("a", "b")
    callback = kit.Callback(
        name="n", id="my-id", group="g", job_type="j", tags=tags, config={"seed": 7}, log_dir="other"
    )
    kit.trainer(callback, max_steps=1).train()
    swanlab.finish()
    run = stored_run("other")
    assert (run.name, run.id, run.start.group, run.start.job_type, run.start.project) == (
        "n",
        "my-id",
        "g",
        "j",
        "from-variable",
    )
    assert (tuple(run.start.tags[:2]), run.config["seed"]) == (tags, 7)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"projcet": "p"}, "did you mean 'project'"),
        ({"mode": "x"}, "mode"),
        ({"project": "a b"}, "project"),
        ({"peak_tflops": 0}, "positive"),
    ],
)
def test_bad_arguments_fail_at_construction(kit, arguments, error):
    with pytest.raises((TypeError, ValueError), match=error):
        kit.Callback(**arguments)


def test_the_config_is_data_without_secrets(kit):
    @dataclass
    class Arguments(kit.Arguments):
        judge_api_key: str = "made-up-1"
        source: str = "s3://user:made-up-2@bucket/data"
        nested: dict = field(default_factory=lambda: {"hub_token": "made-up-3", "max_new_tokens": 5})
        vocab_size: int = 1

    callback = kit.Callback(config={"db_password": "made-up-4"})
    kit.trainer(callback, model=kit.with_lora(kit.model()), arguments_class=Arguments, max_steps=1).train()
    callback.update_config({"learning_rate": "mine"})
    swanlab.finish()
    config = stored_run().config
    assert b"made-up" not in all_bytes()
    assert (config["nested"]["max_new_tokens"], config["eos_token_id"], config["resume_from_checkpoint"]) == (
        5,
        1,
        None,
    )
    assert (config["vocab_size"], config["model.vocab_size"], config["learning_rate"]) == (1, 258, "mine")
    assert (config.get("lora_config") or config["peft_config"]["default"])["r"] == 2
    assert config["model_trainable_parameters"] == 2 * (2 * 32 + 32 * 2) < config["model_num_parameters"]
    assert (config["run/devices"], config["run/device_type"], config["run/tensor_parallel"]) == (1, "cpu", 1)
    assert config["run/framework_version"] == __import__(kit.name).__version__


def test_the_users_run_is_used_and_left_open(kit, warned):
    callback = kit.Callback(name="ignored")
    for seed in (7, 8):
        swanlab.init(name=f"mine{seed}", config={"seed": seed})
        kit.trainer(callback, max_steps=2).train()
        if seed == 8:
            kit.trainer(kit.Callback(), max_steps=3).train()
        assert swanlab.has_run()
        swanlab.finish()
    first, second = stored_runs()
    assert [(run.name, run.config["seed"], run.config["max_steps"]) for run in (first, second)] == [
        ("mine7", 7, 2),
        ("mine8", 8, 2),
    ]
    assert (len(second.values["train/loss"]), len(second.values["training_2/train/loss"])) == (2, 3)
    assert "does not use the callback's name" in warned()[0]


@pytest.mark.parametrize("reused", [False, True])
def test_each_trainer_gets_its_own_experiment(kit, reused, monkeypatch):
    monkeypatch.setenv("SWANLAB_RUN_ID", f"stray-{kit.name}-{reused}")
    callback = kit.Callback()
    for name, steps in (("a", 2), ("b", 4)):
        trainer = kit.trainer(callback if reused else kit.Callback(), run_name=name, max_steps=steps)
        trainer.evaluate()
        trainer.train()
        trainer.evaluate()
        swanlab.log({"mine": steps})
    swanlab.finish()
    trainer.evaluate()
    runs = stored_runs()
    assert [
        (
            r.name,
            r.state,
            r.config["max_steps"],
            [*r.values["eval/loss"], *r.values["final/loss"]],
            *r.values["mine"].values(),
        )
        for r in runs
    ] == [
        ("a", "finished", 2, [0, 2], 2),
        ("b", "finished", 4, [0, 4], 4),
    ]
    assert runs[0].id != runs[1].id


@pytest.mark.parametrize(
    ("mode", "reused"), [("offline", True), ("local", False), ("online", False), ("user's", False)]
)
def test_each_trainers_scores_go_to_its_own_run(kit, server, mode, reused, warned):
    if mode == "user's":
        swanlab.init()
    first = kit.Callback(mode=None if mode == "user's" else mode)
    callbacks = {"a": first, "b": first if reused else copy.copy(first)}
    trainers = {name: kit.trainer(callbacks[name], run_name=name, max_steps=n) for name, n in (("a", 2), ("b", 4))}
    for trainer in trainers.values():
        trainer.train()
    scores = {}
    for name, trainer in trainers.items():
        output = trainer.predict(kit.dataset(samples(4)))
        callbacks[name].log_prediction(trainer, output)
        scores[name] = {"test/loss": output.metrics["test_loss"], "final/loss": trainer.evaluate()["eval_loss"]}
    callbacks["b"].finish()
    assert (swanlab.has_run(), warned()[mode == "user's" :]) == (False, [])
    if mode == "user's":
        values = stored_run().values
        assert (values["test/loss"], values["training_2/test/loss"]) == (
            {2: scores["a"]["test/loss"]},
            {4: scores["b"]["test/loss"]},
        )
        return
    listed = {row["name"]: (row["last_step"], row["final_scores"]) for row in cli_json("list", "swanlog")["runs"]}
    assert listed == {"a": (2, scores["a"]), "b": (4, scores["b"])}
    if mode != "online":
        cli("upload", "swanlog")
    held = [
        (e.state, e.config["max_steps"], [step for key, step, _ in e.points if key in ("train/loss", "test/loss")])
        for e in server.experiments.values()
    ]
    assert sorted(held) == [("FINISHED", 2, [2, 1, 2]), ("FINISHED", 4, [4, 1, 2, 3, 4])]


def test_an_evaluation_after_ctrl_c_goes_to_the_interrupted_run(kit, warned):
    interrupt = kit.hook(
        on_log=lambda state, logs, **_: state.global_step == 3 and "loss" in logs and signal.raise_signal(signal.SIGINT)
    )
    signal.signal(signal.SIGINT, signal.default_int_handler)
    trainer = kit.trainer(kit.Callback(), interrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    loss = trainer.evaluate()["eval_loss"]
    swanlab.finish()
    (row,) = cli_json("list", "swanlog")["runs"]
    assert (row["last_step"], row["final_scores"], warned()) == (3, {"final/loss": loss}, [])
    assert {run.state for run in stored_runs()} == {"aborted"}


def test_a_caught_exception_is_still_a_crash(kit):
    with pytest.raises(ZeroDivisionError):
        kit.trainer(kit.Callback(), kit.hook(on_log=lambda state, **_: 1 / (state.global_step - 2))).train()
    kit.trainer(kit.Callback(), max_steps=1).train()
    swanlab.finish()
    assert [run.state for run in stored_runs()] == ["crashed", "finished"]


def test_random_streams_are_untouched(kit):
    def draws(*callbacks):
        np.random.seed(0)
        random.seed(0)
        kit.trainer(*callbacks, max_steps=2).train()
        return random.random(), np.random.rand(), kit.random()

    def noisy(model, tokenizer, prompts):
        return [(random.random(), np.random.rand(), kit.random())]

    assert draws() == draws(kit.Callback()) == draws(kit.PredictionCallback(["a"], predict_fn=noisy, every_n_steps=1))


def resume(kit, **arguments):
    kit.trainer(kit.Callback(**arguments), save_steps=4).train()
    kit.trainer(kit.Callback(**arguments)).train(resume_from_checkpoint="out/checkpoint-4")
    swanlab.finish()


def test_a_resume_can_start_a_new_experiment(kit):
    resume(kit, resume="never")
    first, second = stored_runs()
    assert first.id != second.id
    assert second.values["train/total_tokens"][8] == real_tokens(samples())


def test_a_resume_continues_on_the_server(kit, server):
    resume(kit, mode="online")
    assert [step for key, step, _ in server.experiment.points if key == "train/loss"] == list(range(1, 9))
    assert server.experiment.state == "FINISHED"


def test_an_offline_resume_uploads_and_reports_as_one_experiment(kit, server):
    resume(kit)
    cli("upload", "swanlog")
    assert [step for key, step, _ in server.experiment.points if key == "train/loss"] == list(range(1, 9))
    (report,) = cli_json("report", "swanlog")["runs"]
    assert [(finding["kind"], finding["first_step"]) for finding in report["findings"]] == [("restart", 5)]
    assert report["throughput"]["tokens_per_s_per_device"] > 0


def test_a_checkpoint_of_format_1_is_continued(kit):
    kit.trainer(save_steps=4).train()
    identity = (
        '{"version": 1, "id": "old-id", "name": "old", "project": "p", "step": 4, "tokens":'
        ' 1000000, "keys_at_step": []}'
    )
    Path("out/checkpoint-4/swanlab_ext.json").write_text(identity)
    kit.trainer(kit.Callback()).train(resume_from_checkpoint="out/checkpoint-4")
    swanlab.finish()
    run = stored_run()
    assert (run.id, run.name, run.start.project, run.values["train/total_tokens"][5] > 1e6) == (
        "old-id",
        "old",
        "p",
        True,
    )


def test_an_unreachable_server_falls_back_to_offline(kit, server, monkeypatch, warned, capfd):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SWANLAB_API_HOST", f"http://127.0.0.1:{closed.getsockname()[1]}")
        kit.trainer(kit.Callback(mode="online"), max_steps=2).train()
    swanlab.finish()
    assert len(stored_run().values["train/loss"]) == 2
    assert ["swanlab-ext upload" in message for message in warned()] == [True]
    printed = "".join(capfd.readouterr())
    assert ("swanlab-ext upload" in printed, "swanlab sync" in printed) == (True, False)


def test_a_server_that_dies_does_not_hold_up_the_next_training(kit, server, monkeypatch, warned):
    monkeypatch.setattr(dead_server, "_STALL_S", 1)
    server.faults = [Fault("/house/metrics$", 503)]
    kit.trainer(kit.Callback(mode="online"), max_steps=2).train()
    kit.trainer(kit.Callback(), max_steps=1).train()
    assert "swanlab-ext upload" in warned()[0]
    server.faults = []
    cli("upload", stored_runs()[0].folder)
    assert (server.experiment.state, [key for key, _, _ in server.experiment.points].count("train/loss")) == (
        "FINISHED",
        2,
    )


def test_a_log_folder_that_cannot_be_made_gives_one_warning(kit, warned):
    callback = kit.Callback(log_dir="blocked/swanlog")
    Path("blocked").touch()
    assert kit.trainer(callback, kit.hook(on_log=lambda state, **_: swanlab.log({"x": 1}))).train().global_step == 8
    assert len(warned()) == 1
