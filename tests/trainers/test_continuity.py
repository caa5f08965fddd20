"""Runs that must not split, merge or lose points."""

import json
import signal
import sys
from pathlib import Path

import pytest
import swanlab
from support.commands import cli, run
from support.kits import real_tokens, samples
from support.ranks import JOB, on_two_ranks
from support.server import Fault
from support.stored import stored_run, stored_runs

from swanlab_ext.store.live import dead_server, internals, masking
from swanlab_ext.store.server import experiment


def test_a_checkpoints_steps_survive_sigkill_on_disk_and_on_the_server(kit, server, monkeypatch):
    monkeypatch.setenv("SWANLAB_MODE", "online")
    run(sys.executable, JOB, kit.name, "killed_after_a_checkpoint", status=-signal.SIGKILL)
    assert list(stored_run().values["train/loss"]) == [1, 2, 3, 4]
    assert [step for key, step, _ in server.experiment.points if key == "train/loss"] == [1, 2, 3, 4]
    assert json.loads(Path("out/checkpoint-4/swanlab_ext.json").read_text())["id"] == stored_run().id


@pytest.mark.transformers5
def test_a_preempted_job_is_one_experiment(kit):
    run(sys.executable, JOB, kit.name, "preempted")
    kit.trainer(kit.Callback()).train(resume_from_checkpoint=True)
    swanlab.finish()
    first, second = stored_runs()
    assert (first.state, second.state, second.id, second.name) == ("aborted", "finished", first.id, "first")
    assert second.values["train/total_tokens"][8] == real_tokens(samples())


@pytest.mark.transformers5
def test_a_restart_does_not_read_the_old_totals(kit, monkeypatch):
    on_two_ranks(kit, "restarted", monkeypatch, "--max-restarts", 1)
    first, second = (stored.values["train/total_tokens"] for stored in stored_runs())
    assert (second[1], second[4]) == (first[1], real_tokens(samples()))


@pytest.mark.transformers
def test_finding_a_batch_size_is_one_experiment(kit):
    def collate(rows):
        if len(rows) > 4:
            raise RuntimeError("CUDA out of memory.")
        return kit.collate(rows)

    options = {"trainer_options": {"data_collator": collate}, "auto_find_batch_size": True}
    kit.trainer(kit.Callback(), per_device_train_batch_size=8, **options).train()
    swanlab.finish()
    stored = stored_run()
    assert (stored.state, stored.values["train/total_tokens"][8]) == ("finished", real_tokens(samples()))
    assert [stored.config[key] for key in ("run/global_batch_size", "per_device_train_batch_size")] == [4, 4]


@pytest.mark.parametrize(
    ("first", "second", "is_branch"),
    [
        ({"name": "base"}, {"name": "other"}, True),
        ({"run_name": "base"}, {"run_name": "other"}, True),
        ({"output_dir": "base"}, {"output_dir": "other"}, True),
        ({"name": "base"}, {"output_dir": "other"}, False),
        ({"name": "base", "run_name": "x"}, {"run_name": "x"}, False),
    ],
    ids=str,
)
def test_a_finished_run_resumed_under_another_name_is_a_branch(kit, first, second, is_branch, warned):
    def trainer(name=None, **settings):
        return kit.trainer(kit.Callback(name=name), max_steps=4, save_steps=2, **settings)

    trainer(**first).train()
    trainer(**second).train(resume_from_checkpoint=f"{first.get('output_dir', 'out')}/checkpoint-2")
    swanlab.finish()
    parent, child = stored_runs()
    named = (child.config.get("run/parent_id"), child.config.get("run/parent_name"))
    if is_branch:
        assert (child.name, child.id != parent.id, named) == ("other", True, (parent.id, "base"))
    else:
        assert (child.name, child.id, named) == ("base", parent.id, (None, None))
    assert ["branched from 'base' at step 2" in message for message in warned()] == [True] * is_branch


def test_a_crashed_run_is_continued_under_another_name_with_a_word(kit, warned):
    with pytest.raises(ZeroDivisionError):
        crash = kit.hook(on_step_begin=lambda state, **_: 1 / (state.global_step - 3))
        kit.trainer(kit.Callback(name="at 9"), crash, save_steps=2).train()
    kit.trainer(kit.Callback(name="at 10")).train(resume_from_checkpoint="out/checkpoint-2")
    swanlab.finish()
    first, second = stored_runs()
    assert (second.id, "ZeroDivisionError" in first.error) == (first.id, True)
    assert ["continues the unfinished experiment 'at 9'" in message for message in warned()] == [True]


def test_an_outage_takes_bounded_memory_and_the_last_word_is_true(kit, server, monkeypatch, warned, capfd):
    monkeypatch.setattr(dead_server, "_STALL_S", 1)
    monkeypatch.setattr(dead_server, "_MOST_UNSENT", 50)
    monkeypatch.setattr(dead_server, "_WAIT_S", 0.5)
    server.faults = [Fault("/house/metrics$", 503)]
    kit.trainer(kit.Callback(mode="online"), num_train_epochs=4, save_steps=4).train()
    assert len(swanlab.get_run()._core._transport._buf) < 160
    swanlab.finish()
    assert "only part of this run" in warned()[-1]
    assert "Upload complete" not in "".join(capfd.readouterr())
    server.faults = []
    cli(*warned()[-1].partition("with: swanlab-ext ")[2].split())
    assert [step for key, step, _ in server.experiment.points if key == "train/loss"] == list(range(1, 33))


@pytest.mark.transformers5
@pytest.mark.parametrize("was_quiet", [True, False])
def test_a_run_that_the_server_has_closed_loses_no_step(kit, server, was_quiet, monkeypatch, warned, capfd):
    def close(state, **_):
        if state.global_step == 4:  # its checkpoint has waited for the server
            server.let_half_an_hour_pass()
            monkeypatch.setattr(experiment, "QUIET_LIMIT_S", 0 if was_quiet else experiment.QUIET_LIMIT_S)

    kit.trainer(kit.Callback(mode="online"), kit.hook(on_save=close), save_steps=4).train()
    swanlab.finish()
    assert ("Upload complete" in "".join(capfd.readouterr()), len(warned())) == (was_quiet, not was_quiet)
    if not was_quiet:
        cli(*warned()[0].partition("with: swanlab-ext ")[2].split())
    assert [step for key, step, _ in server.experiment.points if key == "train/loss"] == list(range(1, 9))
    assert server.experiment.state == "FINISHED"


@pytest.mark.parametrize("by_signal", [True, False])
def test_a_notebooks_interrupt_is_not_a_crash(kit, by_signal):
    def interrupt():
        if by_signal:
            signal.raise_signal(signal.SIGINT)
        raise KeyboardInterrupt

    def collate(rows):
        if by_signal and trainer.state.global_step == 2:
            interrupt()
        return kit.collate(rows)

    hook = kit.hook(on_log=lambda state, **_: state.global_step == 4 and interrupt())
    trainer = kit.trainer(kit.Callback(), hook, trainer_options={"data_collator": collate})
    trainer.evaluate()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as a notebook does before each cell
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    swanlab.finish()
    assert (stored_run().state, "training_step" in vars(trainer)) == ("aborted", False)


@pytest.mark.parametrize(
    ("folder", "name"), [("saves/qwen-lora/", "qwen-lora"), ("saves/Qwen3-8B/lora/sft", "Qwen3-8B-lora-sft")]
)
def test_a_run_is_named_after_its_output_folder_as_backfill_names_it(kit, folder, name):
    kit.trainer(kit.Callback(), output_dir=folder, max_steps=1).train()
    swanlab.finish()
    assert stored_run().name == name


def test_a_finished_run_that_was_named_by_the_old_rule_is_continued(kit, warned):
    settings = {"output_dir": "saves/Qwen3-8B/lora/sft", "max_steps": 2, "save_steps": 1}
    kit.trainer(**settings).train()
    checkpoint = Path(settings["output_dir"], "checkpoint-1")
    identity = {"version": 1, "id": "old-id", "name": "sft", "trainer_name": "sft", "step": 1, "finished": True}
    (checkpoint / "swanlab_ext.json").write_text(json.dumps(identity))
    kit.trainer(kit.Callback(), **settings).train(resume_from_checkpoint=str(checkpoint))
    swanlab.finish()
    assert (stored_run().id, stored_run().name, warned()) == ("old-id", "sft", [])


def test_an_sdk_that_has_changed_costs_one_warning_and_its_console_log(kit, monkeypatch, warned):
    monkeypatch.setattr(internals, "PACKAGE", "swanlab.moved")
    for name in ("mask_console", "mask_command_line"):
        monkeypatch.setattr(masking, name, getattr(masking, name).__wrapped__)  # without what they remember
    kit.trainer(kit.Callback(), kit.hook(on_log=lambda state, **_: print("HF_TOKEN=made-up")), max_steps=2).train()
    swanlab.finish()
    assert (list(stored_run().values["train/loss"]), stored_run().console) == ([1, 2], [])
    assert ["safeguards are off" in message for message in warned()] == [True]
