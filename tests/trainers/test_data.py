"""What the first batches show, and what is said when a training ends."""

import numpy as np
import pytest
import swanlab
from support.commands import cli_json
from support.kits import CHAT_TEMPLATE, instructions, real_tokens
from support.stored import all_bytes, stored_run

from swanlab_ext.integration.core import history
from swanlab_ext.report import summary


def data_facts():
    swanlab.finish()
    return {key.removeprefix("data/"): value for key, value in stored_run().config.items() if key.startswith("data/")}


def test_the_facts_are_stored_and_no_text(kit, warned):
    rows = instructions(kit, "Q{}=")
    trainer = kit.trainer(kit.Callback(), data=rows, logging_steps=8)
    trainer.args.max_seq_length = len("Q10+10=20.") + 1
    trainer.train()
    assert data_facts() == {
        "train_size": 32,
        "eval_size": 8,
        "at_max_length_share": 22 / 32,
        "trained_token_share": sum((row["labels"] != -100).sum() for row in rows) / real_tokens(rows),
        "end_token_is_trained": True,
    }
    assert (stored_run().media, b"Q10+10" in all_bytes(), warned()) == ({}, False, [])


@pytest.mark.parametrize("fault", ["no token is trained", "never train the end token"])
def test_bad_labels_are_told_before_the_first_log(kit, fault, warned, capfd):
    rows, early = instructions(kit, ends=False), []
    if fault == "no token is trained":
        rows = [row | {"labels": np.full_like(row["labels"], -100)} for row in rows]
    look = kit.hook(on_step_begin=lambda state, **_: state.global_step == 2 and early.extend(warned()))
    trainer = kit.trainer(kit.Callback(), look, data=rows, per_device_train_batch_size=16, max_steps=3, logging_steps=3)
    trainer._check_loss_valid = lambda _: None  # Paddle's Trainers raise at a NaN only in float32
    trainer.train()
    swanlab.finish()
    assert [fault in message for message in early] == [True]
    assert cli_json("report", "swanlog")["runs"][0]["findings"][0]["kind"] == "bad_labels"
    assert fault in [line for line in capfd.readouterr().err.splitlines() if line.startswith("[swanlab-ext]")][-1]


@pytest.mark.transformers
@pytest.mark.parametrize(("form", "is_bad"), [("{}=", False), ("<user>{}<bot>", True)])
def test_an_end_token_that_is_masked_as_padding_is_a_fault_in_chats_only(kit, form, is_bad, warned):
    from transformers import DataCollatorForLanguageModeling

    tokenizer = kit.example.tiny_tokenizer()
    tokenizer.pad_token, tokenizer.chat_template = tokenizer.eos_token, CHAT_TEMPLATE
    rows = [tokenizer(form.format(number) + "yes" + tokenizer.eos_token) for number in range(8)]
    options = {"processing_class": tokenizer, "data_collator": DataCollatorForLanguageModeling(tokenizer, mlm=False)}
    kit.trainer(kit.Callback(), data=rows, trainer_options=options).train()
    assert ["another pad token" in message for message in warned()] == [True] * is_bad


def test_the_closing_lines_are_the_reports(kit, capfd):
    kit.trainer(kit.Callback(), eval_steps=4, save_steps=4).train()
    best, speed = [line for line in capfd.readouterr().err.splitlines() if line.startswith("[swanlab-ext]")]
    swanlab.finish()
    (report,) = cli_json("report", "swanlog")["runs"]
    step = report["best_checkpoint"]["step"]
    assert best.startswith(f"[swanlab-ext] Best checkpoint: step {step}, ") and best.endswith(f"checkpoint-{step}.")
    assert all(words in speed for words in ("tokens/s per device", "Where the time went", "saving"))


@pytest.mark.transformers5
@pytest.mark.parametrize("case", ["turned off", "they fail"])
def test_a_training_ends_without_closing_lines(kit, case, monkeypatch, capfd, warned):
    if case == "they fail":
        monkeypatch.setattr(history, "assess", lambda *_, **__: 1 / 0)
    kit.trainer(kit.Callback(summary=case != "turned off"), max_steps=1).train()
    swanlab.finish()
    assert ("[swanlab-ext]" in capfd.readouterr().err, warned()) == (False, [])


@pytest.mark.transformers5
@pytest.mark.parametrize(
    ("evaluates", "state", "again"),
    [(False, "success", []), (True, "success", ["finished"]), (False, "crashed", ["crashed"])],
)
def test_the_summary_is_worked_out_again_only_if_it_may_have_changed(kit, evaluates, state, again, monkeypatch):
    states, summarise = [], summary.summarise
    monkeypatch.setattr(summary, "summarise", lambda run: states.append(run.state) or summarise(run))
    trainer = kit.trainer(kit.Callback(), max_steps=2)
    trainer.train()
    if evaluates:
        trainer.evaluate()
    swanlab.finish(state)
    assert states == ["running", "finished", *again]
    assert stored_run().config["summary/verdict"] == ("ok" if state == "success" else "failed")
