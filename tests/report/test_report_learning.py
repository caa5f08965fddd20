"""What a report and a comparison say of RL, DPO and evaluated runs. The logs are synthetic."""

import json
import random
from pathlib import Path

import pytest
from support.commands import cli, cli_json
from synthetic import traceback, write

from swanlab_ext import Run, Series
from swanlab_ext.analysis.assessment import Goals, assess
from swanlab_ext.report.full import report_document
from swanlab_ext.report.markdown import render_markdown


def verl_log(name, cells_at, steps=40, header=()):
    rows = ({"critic/score/mean": 0.5, **cells_at(step)} for step in range(1, steps + 1))
    lines = (f"step:{n} - " + " - ".join(f"{k}:{v}" for k, v in row.items()) for n, row in enumerate(rows, 1))
    return write(Path(f"{name}.log"), header, lines)


def timers(**seconds):
    return {f"timing_s/{name}": value for name, value in seconds.items()}


def report_of(path, *flags):
    return cli_json("report", path, *flags)["runs"][0]


def shares(generation, reward, log_probs, update, weight_sync, other):
    return pytest.approx(dict(locals()), abs=1e-9)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            timers(gen=50, reward=5, old_log_prob=8, ref=2, adv=1, update_actor=24, update_weights=6, step=100),
            shares(0.5, 0.05, 0.1, 0.24, 0.06, 0.05),
        ),
        (  # the sync and the requests' timers lie in `gen`
            timers(gen=60, reshard=10, generate_sequences=45, update_actor=30, update_critic=10, step=100),
            shares(0.5, None, None, 0.4, 0.1, 0),
        ),
        (timers(gen=70, update_actor=30, testing=400, step=500), shares(0.7, None, None, 0.3, None, 0)),
        (timers(gen=70, update_actor=30, testing=400, step=100), shares(0.7, None, None, 0.3, None, 0)),
        ({"timing/gen": 7, "timing/update_actor": 3}, shares(0.7, None, None, 0.3, None, 0)),
        (timers(gen=90, update_actor=60, step=100), None),  # they overlap, so no share is known
        (timers(step=100), None),
    ],
)
def test_the_phases_of_a_step(cells, expected):
    assert report_of(verl_log("rl", lambda step: cells))["step_phases"] == expected


def test_mindspeed_rl_counts_only_what_did_not_overlap():
    cells = {"all": 100, "rollout": 50, "resharding_to_infer": 6, "resharding_to_train": 4, "old_log_p": 10}
    cells |= {"reference_model": 12, "non_overlap_reference_model": 2, "rule_reward": 9, "non_overlap_rule_reward": 1}
    body = " | ".join(f"timing/{name} : {value:.4f}" for name, value in (cells | {"update": 27}).items())
    lines = (f"iteration: {n} / 30 | {body} | grpo/score/mean : 0.5000 | e2e_tps : 9.0000" for n in range(1, 31))
    assert report_of(write(Path("rl.log"), lines))["step_phases"] == shares(0.5, 0.01, 0.12, 0.27, 0.1, 0)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"timing_s/agent_loop/generate_sequences/max": 60, "timing_s/agent_loop/generate_sequences/mean": 12}, "tail"),
        ({"fully_async/trainer/idle_ratio": 0.6, "fully_async/rollouter/idle_ratio": 0.1}, "trainer is idle for 60%"),
        (timers(gen=1, generate_async=30, update_actor=99), "Generation is idle for 70%"),
        ({"timing_s/agent_loop/generate_sequences/max": 60, "timing_s/agent_loop/generate_sequences/mean": 50}, None),
    ],
)
def test_a_long_tail_and_an_idle_side_are_named(cells, words):
    notes = report_of(verl_log("rl", lambda step: timers(gen=60, update_actor=40, step=100) | cells))[
        "step_phase_notes"
    ]
    assert [words in note for note in notes] == ([True] if words else [])


def test_an_rl_report_opens_with_the_reward_and_the_validation():
    def cells(step):
        validation = {"val-core/gsm8k/acc/mean@1": step / 100} if step % 10 == 0 else {}
        return {"critic/score/mean": step / 50, **validation, **timers(gen=80, update_actor=20, step=100)}

    facts = " ".join(cli("report", verl_log("rl", cells)).stdout.splitlines()[2:])
    assert facts.startswith("The reward went from")
    assert "The validation score went from 0.1 to 0.4." in facts and "generation 80%, update 20%" in facts


def trainer_state(folder, row_at, evaluations, **state):
    history = [{"step": step, **row_at(step)} for step in range(1, 41)]
    history += [{"step": step, **values} for step, values in evaluations.items()]
    history.sort(key=lambda row: row["step"])
    write(Path(folder, "trainer_state.json"), [json.dumps({"log_history": history, "max_steps": 40, **state})])
    return folder


def test_grpos_best_checkpoint_is_by_its_reward_and_a_deleted_one_is_told():
    evaluations = {10: {"eval_loss": 0.01, "eval_reward": 0.36}, 20: {"eval_loss": 0.5, "eval_reward": 1.0}}
    evaluations[40] = {"eval_loss": 0.2, "eval_reward": 0.9}
    chosen = {"best_model_checkpoint": "out/checkpoint-10", "best_metric": 0.01, "save_steps": 10}
    trainer_state("out", lambda step: {"loss": 0.0, "reward": step / 40}, evaluations, **chosen)
    Path("out/checkpoint-20").mkdir()
    Path("out/checkpoint-40").mkdir()
    best = report_of("out")["best_checkpoint"]
    assert (best["step"], best["metric"], best["value"], best["is_deleted"]) == (20, "eval/reward", 1.0, False)
    assert best["path"] == str(Path("out/checkpoint-20").absolute())
    Path("out/checkpoint-20").rmdir()
    assert "Best checkpoint: step 20, validation score 1. It has been deleted" in cli("report", "out").stdout


def test_a_dpo_run_shows_its_accuracy_and_margins():
    def row(step):
        return {"loss": 0.7 - step / 100, "rewards/accuracies": 0.5 if step < 9 else 0.9, "rewards/margins": step // 20}

    shown = " ".join(cli("report", trainer_state("dpo", row, {})).stdout.split())
    assert "pairs ranked right went from 0.5 to 0.9 and the margin went from 0 to 1.25" in shown


def test_no_problem_is_followed_by_what_was_not_checked():
    trainer_state("sft", lambda step: {"loss": 1 + 1 / step}, {})
    assert {"kind": "overfitting", "reason": "no evaluation"} in report_of("sft")["not_checked"]
    shown = " ".join(cli("report", "sft").stdout.split())
    assert "No problem was found in the logged values. Not checked:" in shown and "overfitting (no evaluation)" in shown


def grpo(name, level_at, seed):
    noise = random.Random(seed)
    return trainer_state(name, lambda step: {"loss": 0.0, "reward": level_at(step) + noise.gauss(0, 0.05)}, {})


@pytest.mark.parametrize(
    ("level_at", "status"),
    [
        (lambda step: step / 40, 0),
        (lambda step: 0, 1),
        (lambda step: step / 40 if step <= 32 else 0.4, 1),
        (lambda step: 0.5, 1),  # the same mean
    ],
)
def test_two_rl_runs_are_compared_by_their_mean_rewards(level_at, status):
    result = cli_json("compare", grpo("a", lambda step: step / 40, 1), grpo("b", level_at, 2), status=status)
    assert (result["rule"], result["metric"]) == ("reward", "train/reward")
    assert ("At the end the candidate's reward" in result["headline"]) == bool(status)
    assert cli_json("compare", "a", "b", "--metric", "train/loss")["rule"] == "mindspore"


def test_other_models_and_data_are_in_the_headline():
    for name, model, data in (("a", "Qwen3-8B", "gsm8k"), ("b", "Qwen3-4B", "math")):
        settings = {"actor_rollout_ref": {"model": {"path": f"/m/{model}"}}}
        settings |= {"data": {"train_files": f"/d/{data}/train.parquet"}, "trainer": {"nnodes": 1}}
        verl_log(name, lambda step: timers(step=1), header=[repr(settings)])
    headline = cli_json("compare", "a.log", "b.log")["headline"]
    assert "The models differ: Qwen3-8B and Qwen3-4B. The data differ: gsm8k/train.parquet and math/" in headline


def test_verls_mfu_is_put_right_for_a_device_with_another_peak():
    path = verl_log("rl", lambda step: {"perf/mfu/actor": 0.28, **timers(step=10)})
    assert "this device's 280, it is 35.4%" in report_of(path, "--set", "device=Ascend 910B4")["warnings"][0]
    assert not any("MFU" in note for note in report_of(path, "--set", "device=Ascend 910B2")["warnings"])


def test_predictions_are_a_table_of_prompts_by_step():
    def cards(step):
        return [("", f"[Prompt] {sums}\n[Output] <b>{step}\n[Reference] {eq}") for sums, eq in (("1+1", 2), ("2+2", 4))]

    run = Run("sft", "transformers", series={"train/loss": Series.of([10, 20], [2, 1], [1, 2])})
    run.texts = {"predictions": {step: cards(step) for step in (10, 20)}}
    text = render_markdown(report_document(assess([run], Goals())))
    assert "| Prompt | Step 10 | Step 20 | Reference |" in text and "| 2+2 | &lt;b&gt;10 | &lt;b&gt;20 | 4 |" in text


def shown(*arguments):
    return " ".join(cli(*arguments).stdout.split())


def test_named_sets_are_judged_by_their_mean_loss_and_never_by_the_untrained_model():
    evaluations = {
        step: {"eval_a_loss": loss, "eval_b_loss": loss + 1, "eval_a_accuracy": 0.7 - step / 1000}
        for step, loss in ((0, 5), (10, 1), (20, 1.3), (30, 1.5), (40, 1.7))
    }
    trainer_state("sets", lambda step: {"loss": 1 / step}, evaluations, save_steps=10)
    (row,) = cli_json("list", "sets")["runs"]
    assert (row["best_eval_step"], row["best_eval"], row["worst_finding"]) == (10, 1.5, "overfitting")
    assert "Best evaluation: step 10, evaluation loss 1.5" in shown("report", "sets")


def test_only_a_checkpoint_that_is_there_is_advised():
    evaluations = {step: {"eval_loss": loss} for step, loss in ((10, 1), (20, 1.3), (30, 1.5), (40, 1.7))}
    trainer_state("out", lambda step: {"loss": 1 / step}, evaluations, save_steps=10)
    Path("out/checkpoint-40").mkdir()
    assert "Use the checkpoint" not in shown("report", "out")
    Path("out/checkpoint-10").mkdir()
    assert "Use the checkpoint of step 10." in shown("report", "out")


def test_a_stop_is_no_fault_and_hides_none():
    stop = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-02T12:00:00 ***"
    for name, reward_at in (("jobs/well/a", lambda step: step / 40), ("jobs/sick/a", lambda step: 0.0)):
        path = verl_log(name, lambda step, reward_at=reward_at: {"critic/score/mean": reward_at(step)})
        path.write_text(f"{path.read_text()}{stop}\n")
    assert "1 of 2 runs needs attention" in shown("report", "jobs")
    assert "Look first at this: the reward has been exactly 0" in shown("report", "jobs/sick")


def test_no_problem_is_said_only_if_learning_was_checked():
    said = shown("report", verl_log("short", lambda step: {}, steps=5))
    assert "No problem" not in said and "too little to tell whether it learns" in said


def test_a_window_has_the_means_of_exactly_its_steps_and_the_runs_own_ending():
    def line(step):
        rates = f"e2e_tps : {step}.0000 | update_tps : {2 * step}.0000 | vllm_tps : {3 * step}.0000"
        return f"iteration: {step} / 99 | timing/all : 10.0000 | grpo/score/mean : {step / 50:.4f} | {rates}"

    path = write(Path("rl.log"), map(line, range(1, 41)), traceback("KeyError: 'lr'"))
    report = report_of(path, "--steps", "11:20")
    means = {figure["name"]: figure["value"] for figure in report["figures"] if figure["name"].endswith("_tps")}
    assert means == {"e2e_tps": 15.5, "update_tps": 31, "vllm_tps": 46.5}
    assert (report["throughput"]["tokens_per_s_per_device"], report["time_budget"]["wall_s"]) == (15.5, 100)
    said = shown("report", path, "--steps", "11:20")
    assert "died after step 40" in said and "The rest is about steps 11-20." in said
    assert "logs no step in 50:" in cli("report", path, "--steps", "50:", status=1).output
    assert "no range" in cli("report", path, "--steps", "20:11", status=2).output


def test_a_comparison_within_a_window():
    grpo("a", lambda step: step / 40, 1)
    grpo("b", lambda step: step / 40 if step <= 30 else 0.2, 2)
    assert cli_json("compare", "a", "b", "--steps", ":30")["matched_steps"] == 30
    assert cli_json("compare", "a", "b", "--steps", "31:", status=1)["matched_steps"] == 10


def test_the_form_leaves_blanks_for_versions_and_names_the_model_by_its_tokenizer():
    run = Run("sft", "megatron", series={"train/loss": Series.of([10, 20], [2, 1], [1, 2])})
    run.config["tokenizer_model"] = "/models/Qwen3-8B/tokenizer.model"
    text = render_markdown(report_document(assess([run], Goals())))
    assert "Model: Qwen3-8B" in text and all(f"{name}: " in text for name in ("CANN", "MindSpore", "PyTorch"))
