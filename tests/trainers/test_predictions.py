import importlib
import re
from pathlib import Path

import numpy as np
import pytest
import swanlab
from support.commands import cli
from support.kits import CHAT_TEMPLATE, instructions
from support.stored import stored_run

import swanlab_ext


def chat_tokenizer(kit):
    tokenizer = kit.example.tiny_tokenizer()
    if kit.name == "paddlenlp":
        tokenizer.init_chat_template(CHAT_TEMPLATE)
    else:
        tokenizer.chat_template = CHAT_TEMPLATE
    return tokenizer


def watch_generation(kit, model, tokenizer):
    """Return a list that gets each prompt, whether the model was in training mode, and its answer."""
    generate, seen = model.generate, []

    def watched(**inputs):
        output = generate(**inputs)
        new_ids = output[0][0] if kit.name != "transformers" else output[0][inputs["input_ids"].shape[1] :]
        answer = tokenizer.decode(new_ids.tolist(), skip_special_tokens=True)
        seen.append((tokenizer.decode(inputs["input_ids"][0].tolist()), model.training, answer))
        return output

    model.generate = watched
    return seen


def stream(kit, rows):
    base = kit.torch.utils.data.IterableDataset if kit.name == "transformers" else kit.paddle.io.IterableDataset
    remaining = iter(rows)  # a row that anyone takes is gone
    return type("Stream", (base,), {"__iter__": lambda _: remaining})()


@pytest.mark.parametrize("text", [swanlab.Text, str])
def test_the_subclass_from_swanlabs_guide_works(kit, text):
    class Guide(kit.Callback):
        def on_epoch_end(self, args, state, control, **kwargs):
            swanlab.log({"Prediction": [text(f"epoch {state.epoch:.0f}")]}, step=state.global_step)

    kit.trainer(Guide(), num_train_epochs=2).train()
    swanlab.finish()
    assert [stored_run().texts("Prediction", step) for step in (8, 16)] == [["epoch 1"], ["epoch 2"]]


@pytest.mark.parametrize(
    ("trained_on", "prompt", "chat_template", "given"),
    [
        ("{}=", "hi", None, "hi"),
        ("<user>{}<bot>", "hi", None, "<user>hi<bot>"),
        ("<user>{}<bot>", "hi", False, "hi"),
        ("{}=", "hi", True, "<user>hi<bot>"),
        (
            "{}=",
            [{"role": "system", "content": "s"}, {"role": "user", "content": "hi"}],
            None,
            "<system>s<user>hi<bot>",
        ),
    ],
)
def test_a_prompt_has_the_format_of_the_training_data(kit, trained_on, prompt, chat_template, given, warned):
    model, tokenizer = kit.model(), chat_tokenizer(kit)
    seen = watch_generation(kit, model, tokenizer)
    callback = kit.PredictionCallback([prompt], chat_template=chat_template, max_new_tokens=1)
    options = {kit.tokenizer_setting: tokenizer}
    kit.trainer(callback, model=model, data=instructions(kit, trained_on), trainer_options=options, max_steps=1).train()
    assert ([entry[:2] for entry in seen], warned()) == ([(given, False)] * 2, [])


@pytest.mark.parametrize(
    ("form", "masks_prompt", "prompts", "references", "example"),
    [
        ("{}=", True, ["0+0=", "16+16="], ["0.", "32."], ["0+0=", "0.END"]),
        ("{} makes ", False, ["0+0 ma", "16+16 ma"], ["kes 0.", "kes 32."], ["0+0 makes 0.END"]),
        ("<user>{}<bot>", False, ["<user>0+0<bot>", "<user>16+16<bot>"], ["0.", "32."], ["<user>0+0<bot>0.END"]),
    ],
    ids=["at the first trained token", "in the middle", "at the answer of a chat"],
)
def test_prompts_are_cut_from_the_data_and_the_weights_stay_the_same(
    kit, form, masks_prompt, prompts, references, example, warned
):
    def train(*callbacks):
        model, tokenizer = kit.model(attention_dropout=0.2), chat_tokenizer(kit)
        model.eval()  # as `from_pretrained` leaves it
        seen = watch_generation(kit, model, tokenizer)
        options = {kit.tokenizer_setting: tokenizer, "eval_dataset": None}
        kit.trainer(
            *callbacks, model=model, data=instructions(kit, form, masks_prompt), trainer_options=options
        ).train()
        return [parameter.detach().numpy().tobytes() for parameter in model.parameters()], seen, tokenizer.eos_token

    weights, seen, end = train(kit.PredictionCallback(examples=2, max_new_tokens=3))
    swanlab.finish()
    run = stored_run()
    assert (weights == train()[0], [entry[0] for entry in seen], warned()) == (True, 2 * prompts, [])
    assert run.texts("Prediction", 8) == [prompts[0], seen[2][2], references[0], prompts[1], seen[3][2], references[1]]
    assert run.captions["Prediction"][0][:4] == ["1. Prompt", "1. Output", "1. Reference", "2. Prompt"]
    parts, captions = run.texts("Training example", 0), run.captions["Training example"][0]
    if masks_prompt:
        assert (parts, captions) == ([part.replace("END", end) for part in example], ["not trained", "trained"])
    else:
        assert ("".join(parts), captions[-1]) == (example[0].replace("END", end), "trained")
    cli("report", "swanlog", "-o", "report.md")
    table = rf"\| Prompt \| Step 0 \| Step 8 \| Reference \|\n.*\n\| .*0\+0.* \| {references[0]} \|"
    assert re.search(table, Path("report.md").read_text(encoding="utf-8"))


def test_autolog_predicts_rows_of_the_evaluation_set(kit, warned):
    swanlab_ext.autolog(predictions=1)
    options = {"eval_dataset": {"held out": kit.dataset(instructions(kit, "held out {}="))}}
    kit.trainer(data=instructions(kit), trainer_options=options, max_steps=1).train()
    swanlab.finish()
    assert (stored_run().texts("Prediction", 0)[::2], warned()) == (["held out 0+0=", "0."], [])


@pytest.mark.parametrize("prompts", [None, ["hi"]])
def test_no_row_is_taken_from_a_stream(kit, prompts, warned):
    model, tokenizer, rows = kit.model(), chat_tokenizer(kit), instructions(kit)
    seen = watch_generation(kit, model, tokenizer)
    options = {kit.tokenizer_setting: tokenizer, "eval_dataset": None, "train_dataset": stream(kit, rows)}
    callback = kit.PredictionCallback(prompts, max_new_tokens=1)
    kit.trainer(callback, model=model, trainer_options=options, max_steps=8).train()
    swanlab.finish()
    assert stored_run().values["train/total_tokens"][8] == sum(row["attention_mask"].sum() for row in rows)
    assert [entry[0] for entry in seen] == (prompts or [])
    assert ["Give PredictionCallback its prompts" in message for message in warned()] == ([] if prompts else [True])


@pytest.mark.transformers5
def test_a_predict_fn_takes_any_prompts_and_may_return_media(kit, warned):
    def predict(model, tokenizer, prompts):
        return [swanlab.Text(f"text {prompts[0]['id']}"), swanlab.Image(prompts[1])]

    callback = kit.PredictionCallback([{"id": 7}, np.zeros((4, 4, 3), "uint8")], predict_fn=predict)
    kit.trainer(callback, max_steps=1).train()
    swanlab.finish()
    run = stored_run()
    assert (run.texts("Prediction", 1), run.captions["Prediction"][1]) == (["text 7"], ["{'id': 7}"])
    assert ([Path(name).suffix for name in run.media["Prediction/image"][1]], warned()) == ([".png"], [])


@pytest.mark.transformers5
def test_no_prompt_is_lost_to_swanlabs_limit_on_one_key(kit):
    prompts = [f"prompt {number}" for number in range(60)]
    kit.trainer(kit.PredictionCallback(prompts, predict_fn=lambda *given: given[2]), max_steps=1).train()
    swanlab.finish()
    run = stored_run()
    assert (run.texts("Prediction", 1) + run.texts("Prediction (2)", 1))[::2] == prompts


@pytest.mark.transformers
@pytest.mark.paddlenlp
def test_a_classifier_gets_its_label_and_probability(kit, warned):
    models = importlib.import_module("transformers" if kit.name == "transformers" else "paddlenlp.transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = models.BertForSequenceClassification(
        models.BertConfig(vocab_size=258, id2label={0: "no", 1: "yes"}, **sizes)
    )
    rows = [row | {"labels": np.int64(1)} for row in instructions(kit)]
    options = {"eval_dataset": None}
    kit.trainer(kit.PredictionCallback(examples=1), model=model, data=rows, trainer_options=options).train()
    swanlab.finish()
    model.eval()
    logits = model(**kit.collate([{name: rows[0][name] for name in ("input_ids", "attention_mask")}]))
    no, yes = np.exp(getattr(logits, "logits", logits).tolist()[0])
    assert (stored_run().texts("Prediction", 8), warned()) == (["0+0=0.", f"yes ({yes / (no + yes):.1%})", "yes"], [])


@pytest.mark.transformers
def test_an_encoder_decoder_model_gets_its_input_and_its_target(kit, warned):
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(vocab_size=258, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0)
    rows = [row | {"labels": row["labels"][4:12]} for row in instructions(kit)[:4]]
    callback = kit.PredictionCallback(examples=1, max_new_tokens=2)
    options = {"eval_dataset": None}
    kit.trainer(callback, model=T5ForConditionalGeneration(config), data=rows, trainer_options=options).train()
    swanlab.finish()
    assert stored_run().texts("Prediction", 1)[::2] == ["0+0=0.", "0."]
    assert ["TFLOP/s" in message for message in warned()] == [True]


def test_a_model_that_cannot_generate_is_told_so_before_its_first_step(kit, warned):
    rows, at_first_step = [{"x": np.ones(2, "float32"), "labels": np.ones(1, "float32")}] * 4, []
    look = kit.hook(on_step_begin=lambda state, **_: at_first_step.extend(warned()))
    kit.trainer(kit.PredictionCallback(["a"]), look, model=kit.regression(), data=rows).train()
    assert (["predict_fn" in message for message in at_first_step], warned()) == ([True], at_first_step)


def test_schedules_and_two_callbacks_on_one_trainer(kit, warned):
    predicting = kit.PredictionCallback(["a"], predict_fn=lambda *_: ["b"], every_n_epochs=2, every_n_steps=12)
    kit.trainer(kit.Callback(), predicting, num_train_epochs=3).train()
    swanlab.finish()
    run = stored_run()
    assert (list(run.media["Prediction"]), len(run.values["train/loss"])) == ([0, 12, 16, 24], 24)
    assert ([key for key in run.values if key.endswith("_2")], warned()) == ([], [])


def test_a_failing_prediction_gives_one_warning(kit, warned):
    callback = kit.PredictionCallback(["a"], predict_fn=lambda *_: 1 / 0, every_n_steps=1)
    trainer = kit.trainer(callback)
    assert (trainer.train().global_step, trainer.model.training, len(warned())) == (8, True, 1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"prompts": "text"},
        {"prompts": ["a"], "references": []},
        {"prompts": ["a"], "every_n_steps": 0},
        {"prompts": [1]},
        {"examples": 0},
    ],
)
def test_bad_arguments(kit, arguments):
    with pytest.raises(ValueError, match="must be"):
        kit.PredictionCallback(**arguments)
