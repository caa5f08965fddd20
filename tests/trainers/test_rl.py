"""Real GRPO, DPO and SFT trainings of a tiny model in TRL, judged from their logs and from the callback's run."""

import dataclasses
import random
import re
from pathlib import Path

import pytest
import swanlab
from support.commands import cli_json
from support.stored import stored_runs

from swanlab_ext.analysis.findings import rl_settings

pytestmark = pytest.mark.transformers5

WORDS = ["<pad>", "<eos>", *"abcdef"]
PROMPTS = [{"prompt": letter} for letter in "abcd" * 8]
ABOUT_SPEED = {"slow_steps", "slowdown", "overhead", "stall", "memory_growth"}  # these follow the machine's load


def train(kit, kind, rows, options, **settings):
    """The model knows eight words, so that it learns within a few steps."""
    import datasets
    import tokenizers
    import transformers
    import trl

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")
    transformers.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(WORDS), pad_token_id=0, eos_token_id=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained("model")
    defaults = {"max_steps": 30, "logging_steps": 1, "per_device_train_batch_size": 16, "learning_rate": 2e-3}
    defaults |= {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}
    arguments = getattr(trl, f"{kind}Config")("out", save_strategy="no", disable_tqdm=True, **defaults | settings)
    if "eval_dataset" in options:
        options = {"eval_dataset": datasets.Dataset.from_list(options["eval_dataset"])}
    trainer = getattr(trl, f"{kind}Trainer")(
        "model",
        args=arguments,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
        callbacks=[kit.Callback()],
        **options,
    )
    trainer.train()
    trainer.save_state()
    swanlab.finish()


def judged():
    """Return the report of the state file, and its findings by kind. The callback's run must have the same."""
    (logged,) = cli_json("report", Path("out/trainer_state.json"))["runs"]
    (live,) = cli_json("report", "swanlog")["runs"]
    found = [{f["kind"]: f for f in report["findings"] if f["kind"] not in ABOUT_SPEED} for report in (logged, live)]
    assert [(kind, f["first_step"], f["advice"]) for kind, f in found[0].items()] == [
        (kind, f["first_step"], f["advice"]) for kind, f in found[1].items()
    ]
    return logged, found[0]


def share_of_a(completion_ids, **_):
    """Pays for the word "a" among the first three, and for ending in time."""
    return [ids[:3].count(2) / 3 + (ids[-1] == 1) / 4 for ids in completion_ids]


def grpo(kit, reward=share_of_a, **settings):
    defaults = {"num_generations": 4, "max_completion_length": 24, "beta": 0.01}
    train(kit, "GRPO", PROMPTS, {"reward_funcs": reward}, **defaults | settings)
    return judged()


def test_healthy_grpo(kit):
    report, found = grpo(kit, log_completions=True)
    (run,) = stored_runs()
    texts = run.texts("Completions", 30)
    assert (len(texts), texts[0] in "abcd", texts[2].startswith("share_of_a ")) == (3 * 8, True, True)
    assert found == {} and report["convergence"]["end"] > report["convergence"]["start"] + 0.1
    assert {"kind": "overfitting", "reason": "no evaluation"} in report["not_checked"]


def test_grpo_with_tied_rewards(kit):
    _, found = grpo(kit, lambda completions, **_: [1.0] * len(completions), max_steps=20)
    assert found.keys() == {"zero_advantage", "not_learning"}
    assert "reward_funcs" in found["zero_advantage"]["advice"]


def test_grpo_with_a_far_too_high_learning_rate(kit):
    _, found = grpo(kit, learning_rate=0.5, max_steps=20)
    assert found.keys() >= {"entropy_collapse", "zero_advantage"}
    (lead,) = [finding for finding in found.values() if finding["story"]]
    assert lead["severity"] == "critical"


def test_grpo_with_too_short_a_cap(kit):
    _, found = grpo(kit, max_completion_length=2, max_steps=10)
    assert found.keys() == {"truncation"} and "max_completion_length" in found["truncation"]["advice"]


def test_the_settings_that_the_advice_names_exist_in_trl(kit):
    import trl

    column = rl_settings._FRAMEWORKS.index("TRL")
    named = {name for names in rl_settings._NAMES.values() for name in re.findall(r"\w+", names[column] or "")}
    assert named - {field.name for field in dataclasses.fields(trl.GRPOConfig)} == {"reward_funcs"}  # the Trainer's


def texts(count, seed, words="abcdef"):
    numbers = random.Random(seed)
    return [" ".join(numbers.choices(words, k=8)) for _ in range(count)]


def pairs(count, seed, chosen="abcdef", rejected="abcdef"):
    answers = zip(texts(count, seed, chosen), texts(count, seed + 100, rejected), strict=True)
    return [{"prompt": "a", "chosen": f" {good}", "rejected": f" {bad}"} for good, bad in answers]


EVALUATED = {"eval_strategy": "steps", "eval_steps": 5, "per_device_eval_batch_size": 32}


@pytest.mark.parametrize(
    ("words", "learning_rate", "expected"),
    [(("abcd", "cdef"), 2e-3, set()), ((), 2e-2, {"overfitting"}), (("abcd", "cdef"), 1e-7, {"not_learning"})],
    ids=["healthy", "memorises random pairs", "too low a learning rate"],
)
def test_dpo(kit, words, learning_rate, expected):
    options = {"eval_dataset": pairs(32, 1, *words)}
    train(kit, "DPO", pairs(16, 0, *words), options, learning_rate=learning_rate, **EVALUATED)
    assert judged()[1].keys() == expected


def test_sft_that_overfits(kit):
    options = {"eval_dataset": [{"text": text} for text in texts(32, 1)]}
    train(kit, "SFT", [{"text": text} for text in texts(8, 0)], options, learning_rate=1e-2, **EVALUATED)
    report, found = judged()
    assert found.keys() == {"overfitting"} and report["convergence"]["trend"] == "overfitting"
