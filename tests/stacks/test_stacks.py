"""LLaMA-Factory and ms-swift, started as their users start them. `make stacks` runs these."""

import json
import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from support.commands import COMMAND, cli_json, run
from support.ranks import free_port
from support.stored import all_bytes, stored_run

PAIRS = [(f"question {'x' * (number % 7)} {number}", f"answer {number}") for number in range(32)]
SETTINGS = {"per_device_train_batch_size": 2, "logging_steps": 2, "num_train_epochs": 1, "output_dir": "saves/tiny"}
SETTINGS |= {"use_cpu": True, "eval_strategy": "steps", "eval_steps": 2, "save_strategy": "no"}


@pytest.fixture(autouse=True)
def tiny_model(isolated, monkeypatch):
    """Its tokenizer takes a byte for a token, so the data's length in tokens is known."""
    import train_transformers  # here, so that the file can be skipped without transformers

    train_transformers.tiny_model().save_pretrained("model")
    train_transformers.tiny_tokenizer().save_pretrained("model")
    Path("stubs/torchaudio").mkdir(parents=True)  # LLaMA-Factory imports it, and it has no build for this torch
    Path("stubs/torchaudio/__init__.py").touch()
    if find_spec("llamafactory"):
        monkeypatch.setenv("PYTHONPATH", os.path.abspath("stubs"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", os.path.abspath("cache"))


def train(program, *arguments, name="my-run"):
    done = run(*COMMAND, "run", "--predictions", 1, "--", Path(sys.executable).with_name(program), *arguments)
    warnings = re.findall("swanlab-ext: (.*)", done.stdout + done.stderr)
    assert [warning for warning in warnings if "never train the end token" not in warning] == []
    stored = stored_run()
    assert stored.texts("Prediction", 0)[::2] in ([question, answer] for question, answer in PAIRS)
    assert (stored.state, stored.start.project, stored.name) == ("finished", "from-yaml", name)
    assert [key for key in stored.values if key.endswith("loss_2")] == []
    steps = sorted(stored.values["perf/step_time_s"])
    rates, times = stored.values["perf/samples_per_s"], stored.values["perf/step_time_s"]
    samples = sum(rates[step] * times[step] * (step - last) for last, step in zip([0, *steps], steps, strict=False))
    return stored, round(samples), stored.values["train/total_tokens"][steps[-1]]


@pytest.mark.skipif(not find_spec("llamafactory"), reason="in the environment of LLaMA-Factory")
@pytest.mark.parametrize("packing", [False, True])
def test_llamafactory(packing):
    Path("data.json").write_text(json.dumps([{"instruction": q, "input": "", "output": a} for q, a in PAIRS]))
    Path("dataset_info.json").write_text(json.dumps({name: {"file_name": "data.json"} for name in ("sums", "held")}))
    own = {"model_name_or_path": "model", "stage": "sft", "do_train": True, "finetuning_type": "full"}
    own |= {"dataset": "sums", "eval_dataset": "held", "dataset_dir": ".", "template": "empty", "cutoff_len": 128}
    own |= {
        "packing": packing,
        "use_swanlab": True,
        "swanlab_project": "from-yaml",
        "output_dir": "saves/tiny/full/sft",
    }
    own |= {"swanlab_mode": "offline", "swanlab_lark_secret": "made-up-secret"}
    Path("job.yaml").write_text(yaml.dump(SETTINGS | own))
    stored, samples, tokens = train("llamafactory-cli", "train", "job.yaml", name="tiny-full-sft")
    assert (samples, tokens) == (32, sum(len(question + answer) for question, answer in PAIRS))
    assert (2 in stored.values["eval/loss"], b"made-up" in all_bytes()) == (True, False)


@pytest.mark.skipif(not find_spec("swift"), reason="in the environment of ms-swift")
@pytest.mark.parametrize("sequence_parallel_size", [1, 2])
def test_swift(sequence_parallel_size, monkeypatch):
    rows = [{"messages": [{"role": "user", "content": q}, {"role": "assistant", "content": a}]} for q, a in PAIRS]
    Path("data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    own = {"model": "model", "model_type": "llama", "template": "dummy", "dataset": "data.jsonl", "check_model": False}
    own |= {"val_dataset": "data.jsonl", "torch_dtype": "float32", "bf16": False, "gradient_accumulation_steps": 1}
    own |= {
        "report_to": "swanlab",
        "swanlab_project": "from-yaml",
        "swanlab_exp_name": "my-run",
        "swanlab_mode": "local",
    }
    if sequence_parallel_size > 1:
        own |= {"sequence_parallel_size": sequence_parallel_size, "attn_impl": "sdpa", "ddp_backend": "gloo"}
        monkeypatch.setenv("NPROC_PER_NODE", str(sequence_parallel_size))
        monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
        monkeypatch.setenv("MASTER_PORT", str(free_port()))
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    flags = [part for name, value in (SETTINGS | own).items() for part in (f"--{name}", value)]
    stored, samples, tokens = train("swift", "sft", *flags)
    assert (samples, tokens) == (32, sum(len(question + answer) + 1 for question, answer in PAIRS))
    (from_its_log,) = cli_json("report", "saves")["runs"]
    assert (from_its_log["state"], from_its_log["last_step"]) == ("finished", max(stored.values["eval/loss"]))


@pytest.mark.skipif(not find_spec("llamafactory"), reason="in the environment of LLaMA-Factory")
def test_a_pretrained_models_logged_answers_move_to_the_trained_format(monkeypatch):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.delenv("HF_HOME")  # so that the model is downloaded once
    rows = [{"instruction": f"Add {a} and {b}.", "output": f"RESULT={a + b}"} for a in range(4) for b in range(6)]
    Path("data.json").write_text(json.dumps(rows))
    columns = {"prompt": "instruction", "response": "output"}
    Path("dataset_info.json").write_text(json.dumps({"sums": {"file_name": "data.json", "columns": columns}}))
    own = {"model_name_or_path": "HuggingFaceTB/SmolLM2-135M-Instruct", "template": "chatml", "finetuning_type": "lora"}
    own |= {"stage": "sft", "do_train": True, "dataset": "sums", "dataset_dir": ".", "eval_strategy": "no"}
    own |= {"learning_rate": 2e-3, "gradient_accumulation_steps": 1, "report_to": "none"}
    Path("job.yaml").write_text(yaml.dump(SETTINGS | own))
    program = Path(sys.executable).with_name("llamafactory-cli")
    run(*COMMAND, "run", "--predictions", 2, "--", program, "train", "job.yaml")
    stored = stored_run()
    before, after = (
        [text.startswith("RESULT=") for text in stored.texts("Prediction", step)[1::3]] for step in (0, 12)
    )
    assert (before, after, stored.config["data/end_token_is_trained"]) == ([False] * 2, [True] * 2, True)
