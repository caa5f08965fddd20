"""What an accelerator does and a CPU does not, played on a CPU. `benchmarks/callbacks_gpu.py` does it on a GPU."""

import pytest
import swanlab
from support.stored import stored_run

from swanlab_ext.integration.measuring import meter


def finished():
    swanlab.finish()
    return stored_run()


def with_loss_scale(kit, scale, *callbacks, **settings):
    """The real scaler, with a model in half precision. Accelerate itself makes one only for a device."""
    model = kit.model()
    model.forward = kit.torch.autocast("cpu", kit.torch.float16)(model.forward)
    trainer = kit.trainer(kit.Callback(), *callbacks, model=model, num_train_epochs=4, learning_rate=1e-3, **settings)
    trainer.accelerator.scaler = kit.torch.amp.GradScaler("cpu", init_scale=scale)
    trainer.accelerator.unscale_gradients = lambda: trainer.accelerator.scaler.unscale_(trainer.optimizer.optimizer)
    return trainer


@pytest.mark.transformers
def test_steps_that_a_loss_scale_skips_are_no_trouble(kit, warned):
    trainer = with_loss_scale(kit, 2.0**24)
    trainer.train()
    run = finished()
    skipped = list(run.values["health/nonfinite"])
    assert len(skipped) > 3 and len(run.values["train/loss"]) == 32
    assert (run.config["summary/verdict"], warned()) == ("ok", [])
    assert run.values["train/loss_scale"][32] == 2.0 ** (24 - len(skipped))


@pytest.mark.transformers
@pytest.mark.parametrize("broken", ["loss", "gradient"])
def test_what_no_loss_scale_can_mend_is_warned_of(kit, broken, warned):
    def break_it(state, model, **_):
        if state.global_step == 4 and broken == "loss":
            kit.poison(model)
        elif state.global_step == 4:
            model.lm_head.weight.register_hook(lambda gradient: gradient * float("nan"))

    with_loss_scale(kit, 2.0**8, kit.hook(on_step_end=break_it)).train()
    assert finished().config["summary/finding"] == "nonfinite"
    assert [f"not finite at step {5 if broken == 'loss' else 12}" in message for message in warned()] == [True]


@pytest.mark.paddlenlp
@pytest.mark.paddleformers
def test_paddles_loss_scale_is_logged(kit):
    trainer = kit.trainer(kit.Callback(), max_steps=1)
    with pytest.MonkeyPatch.context() as patch:  # it turns itself off on a CPU
        patch.setattr(kit.paddle.base.libpaddle.Place, "is_gpu_place", lambda _: True)
        trainer.scaler = kit.paddle.amp.GradScaler(init_loss_scaling=1024)
    trainer.train()
    assert finished().values["train/loss_scale"] == {1: 1024}


@pytest.mark.transformers
def test_a_loss_whose_memory_the_next_step_reuses_is_not_kept(kit, warned):
    """As under CUDA graphs."""
    trainer = kit.trainer(kit.Callback(), logging_steps=4)
    step, losses = trainer.training_step, []

    def reusing(*args):
        for earlier in losses:
            earlier.fill_(float("nan"))
        losses.append(step(*args))
        return losses[-1]

    trainer.training_step = reusing
    trainer.train()
    values = finished().values
    assert (list(values["train/loss"]), "health/nonfinite" in values, warned()) == ([4, 8], False, [])


def test_a_training_whose_device_no_longer_answers_has_crashed(kit, monkeypatch):
    """After a device-side assertion, each read of a tensor raises."""

    def fail(*_):
        raise RuntimeError("CUDA error: device-side assert triggered")

    def break_device(state, **_):
        if state.global_step == 3:
            monkeypatch.setattr(type(kit.tensor(1)), "item", fail)
            fail()

    with pytest.raises(RuntimeError):
        kit.trainer(kit.Callback(), kit.hook(on_step_end=break_device), logging_steps=2).train()
    run = finished()
    assert (run.state, "device-side assert" in run.error, run.config["summary/verdict"]) == ("crashed", True, "failed")


@pytest.mark.transformers
@pytest.mark.parametrize("pause", ["predictions", "epochs", "the end"])
def test_work_that_the_device_has_queued_is_training_time(kit, pause, monkeypatch):
    """Each step queues a second of work, which passes only when a tensor is read."""
    now, queued, read = [0.0], [], kit.torch.Tensor.item

    def wait_and_read(tensor):
        now[0] += len(queued)
        queued.clear()
        return read(tensor)

    monkeypatch.setattr(meter, "perf_counter", lambda: now[0])
    monkeypatch.setattr(kit.torch.Tensor, "item", wait_and_read)
    predicting = kit.PredictionCallback(["a"], predict_fn=lambda *_: [kit.tensor(1).item()], every_n_steps=3)
    callback = predicting if pause == "predictions" else kit.Callback()
    settings = {"logging_strategy": "epoch"} if pause == "epochs" else {"logging_steps": 6}
    device = kit.hook(on_optimizer_step=lambda *_, **__: queued.append(1))
    kit.trainer(callback, device, num_train_epochs=2, **settings).train()
    assert finished().values["perf/step_time_s"] == dict.fromkeys([8, 16] if pause == "epochs" else [6, 12, 16], 1)
