"""What only one of the Trainers has."""

import itertools
import runpy
import sys
from types import SimpleNamespace

import pytest
import swanlab
import texts
from support.browser import api, dashboard, open_page, wait_until_drawn
from support.commands import EXAMPLES, run, wait_for
from support.store import MemoryStore
from support.stored import stored_run, stored_runs

from swanlab_ext.integration.measuring.totals import Counts, JobTotals


@pytest.mark.transformers
def test_each_trial_is_an_experiment_in_one_group(kit):
    trainer = kit.trainer(
        kit.Callback(), run_name="sweep", max_steps=2, eval_steps=2, trainer_options={"model_init": lambda: kit.model()}
    )
    trainer.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 1e-4, 1e-2)}, n_trials=3, backend="optuna"
    )
    swanlab.finish()
    runs = stored_runs()
    assert [(run.name, run.state, len(run.values["train/loss"])) for run in runs] == [
        (f"sweep-trial-{n}", "finished", 2) for n in range(3)
    ]
    assert (len({run.start.group for run in runs} - {""}), len({run.config["learning_rate"] for run in runs})) == (1, 3)


@pytest.mark.transformers
def test_report_to_does_not_log_twice(kit, warned):
    kit.trainer(kit.Callback(), report_to="swanlab", max_steps=2).train()
    swanlab.finish()
    assert list(stored_run().values["train/loss"]) == [1, 2]
    assert ["a second time" in message for message in warned()] == [True]


@pytest.mark.transformers
def test_the_transformers_example(kit):
    run(sys.executable, EXAMPLES / "train_transformers.py", "--tiny")
    stored = stored_run()
    assert stored.values["train/loss"][64] < stored.values["train/loss"][2] / 2
    assert (list(stored.media["Prediction"]), list(stored.values["eval/loss"])) == ([0, 32, 64], [32, 64])
    assert not [key for key in stored.values if key.endswith("_2")]


@pytest.mark.paddlenlp
def test_the_example_from_swanlabs_guide_takes_a_hugging_face_folder(kit, monkeypatch, warned):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Qwen2Config(vocab_size=258, num_key_value_heads=2, pad_token_id=0, eos_token_id=1, **sizes)
    transformers.Qwen2ForCausalLM(config).save_pretrained("model")
    kit.example.tiny_tokenizer().save_pretrained("model")
    monkeypatch.setattr(sys, "argv", ["", "model"])
    runpy.run_path(str(EXAMPLES / "paddlenlp_instructions.py"))
    swanlab.finish()
    assert (list(stored_run().media["Prediction"]), len(stored_run().values["train/loss"]), warned()) == ([4, 8], 8, [])


@pytest.mark.paddlenlp
def test_the_demo_shows_a_live_and_backfilled_runs_in_one_chart(kit):
    with dashboard(EXAMPLES / "demo.py") as address, open_page() as page:
        chart = next(chart for chart in api(address, "project/charts")["charts"] if chart["name"] == "train/loss")
        assert {"paddlenlp-live", "qwen3-8b-16npu", "mindformers-llama3"} <= set(chart["source"])
        page.goto(f"{address}/experiment/{chart['source_map']['paddlenlp-live']}/chart")
        assert wait_until_drawn(page, "train/loss")
        assert "2 plus 3 is" in page.locator("div.line", has_text="1. Prompt").first.inner_text()
        assert "5." in page.locator("div.line", has_text="1. Reference").first.inner_text()
        followed = wait_for(lambda: [e for e in api(address, "project")["experiments"] if e["name"] == "followed-job"])
        wait_for(lambda: api(address, f"experiment/{followed[0]['id']}/tag/train/loss")["sum"] > 5)
        assert followed[0]["status"] == 0  # running
    (live,) = (run for run in stored_runs() if run.name == "paddlenlp-live")
    assert live.values["train/total_tokens"][192] == 3 * sum(map(len, texts.sums(512)))
    assert len(live.values["train/grad_norm"]) == 96


@pytest.mark.paddlenlp
@pytest.mark.parametrize(("case", "computed"), [("clipped", 1), ("unclipped", 4), ("partly", 4), ("in groups", 4)])
def test_paddles_norm_comes_from_the_clip_only_where_that_has_it(kit, case, computed, monkeypatch, warned):
    from swanlab_ext.integration.paddle import gradient_norm as paddle_norm

    paddle, calls, expected = kit.paddle, [], {}
    compute = paddle_norm._squared_norm
    monkeypatch.setattr(paddle_norm, "_squared_norm", lambda *args: calls.append(1) or compute(*args))

    def by_hand(state, model, **_):
        expected[state.global_step + 1] = sum(float((p.grad**2).sum()) for p in model.parameters()) ** 0.5

    def train(*callbacks):
        model, options = kit.model(), {}
        model.parameters()[0].need_clip = case != "partly"
        if case == "in groups":
            groups = [{"params": model.parameters()[:-1]}, {"params": model.parameters()[-1:]}]
            rate, clip = paddle.optimizer.lr.StepDecay(0.01, 9), paddle.nn.ClipGradByGlobalNorm(0.1)
            options = {"optimizers": (paddle.optimizer.AdamW(rate, parameters=groups, grad_clip=clip), rate)}
        limit = 0 if case == "unclipped" else 0.1
        trainer = kit.trainer(*callbacks, model=model, trainer_options=options, max_grad_norm=limit, logging_steps=2)
        return trainer.train().training_loss, type(trainer.optimizer._grad_clip)

    assert train(kit.hook(on_optimizer_begin=by_hand)) == train(kit.Callback())
    swanlab.finish()
    assert stored_run().values["train/grad_norm"] == pytest.approx({n: expected[n] for n in (2, 4, 6, 8)}, rel=1e-4)
    assert (len(calls), warned()) == (computed, [])


@pytest.mark.paddlenlp
@pytest.mark.paddleformers
def test_only_the_first_stage_and_tensor_rank_of_a_paddle_job_counts(kit):
    """Two CPU processes can't combine the three kinds: this checks the arithmetic for 2 x 2 x 2 ranks."""
    store, ranks = MemoryStore(), []
    suffix = "parallel_degree" if kit.name == "paddlenlp" else "model_parallel_size"
    sizes = {f"tensor_{suffix}": 2, f"pipeline_{suffix}": 2, f"expert_{suffix}": -1}
    assert all(hasattr(kit.trainer().args, name) for name in sizes)
    for rank, (replica, stage, shard) in enumerate(itertools.product((0, 1), repeat=3)):
        place = {"process_index": rank, "tensor_parallel_rank": shard, "pipeline_parallel_rank": stage}
        args = SimpleNamespace(**sizes, **place, world_size=8, dataset_world_size=2)
        layout = kit.Callback._framework.layout(args, None, None)
        ranks.append(JobTotals(layout, store, 1000 + 500 * stage, pytest.fail))
        ranks[-1].report(Counts(4, 100 + 60 * replica, 200) if layout.counts_here else Counts())
    assert (ranks[0].read(), ranks[0].flops_per_token) == (Counts(8, 260, 400), 5000)
    assert (layout.devices, layout.tensor_parallel, layout.pipeline_parallel, layout.expert_parallel) == (8, 2, 2, 1)


@pytest.mark.paddleformers
def test_the_paddleformers_example(kit):
    run(sys.executable, EXAMPLES / "train_paddleformers.py")
    stored = stored_run()
    assert stored.values["train/loss"][64] < stored.values["train/loss"][2] / 2
    assert list(stored.media["Prediction"]) == [0, 32, 64]
