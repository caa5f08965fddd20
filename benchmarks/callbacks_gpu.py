"""Train with the Trainer of transformers on one GPU, and compare what the callback stored with other measurements.

Each case is a process of its own, and leaves its store and its console in FOLDER/CASE. Nothing is downloaded.
`--tiny` runs the same code on a CPU, to try this script.
"""

import argparse
import hashlib
import importlib
import os
import random
import subprocess
import sys
import time
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "examples")]

from train_transformers import tiny_tokenizer  # noqa: E402

import swanlab_ext  # noqa: E402
from swanlab_ext.integration.transformers import PredictionCallback, SwanLabCallback  # noqa: E402

ON_GPU = "--tiny" not in sys.argv
# The hidden size, the layers, the sequence length and the batch size.
SMALL = (256, 4, 128, 8) if ON_GPU else (64, 1, 16, 2)
LARGE = (1536, 12, 1024, 16) if ON_GPU else SMALL
VOCABULARY = 32_000 if ON_GPU else 260
CALLBACKS = {"none": None, "ours": "swanlab_ext", "SwanLab's": "swanlab"}


def clock():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def hook(**hooks):
    """A callback, from functions of the Trainer's state."""
    methods = {name: lambda _, args, state, control, call=call, **__: call(state) for name, call in hooks.items()}
    return type("Hook", (transformers.TrainerCallback,), methods)()


class Rows(torch.utils.data.Dataset):
    """Tokens that count upwards, which a model can learn. Up to half of a padded row is padding."""

    def __init__(self, count, length, is_padded):
        self.count, self.length, self.is_padded = count, length, is_padded

    def __len__(self):
        return self.count

    def __getitem__(self, number):
        draw = random.Random(number)
        places = torch.arange(self.length)
        mask = places < (draw.randint(self.length // 2, self.length) if self.is_padded else self.length)
        ids = ((places + draw.randrange(256)) % 256 + 2) * mask
        return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}


class Trainer(transformers.Trainer):
    """Times its own evaluations and saves."""

    def timed(self, key, method, *args, **kwargs):
        began = clock()
        result = method(*args, **kwargs)
        self.pauses.append((key, self.state.global_step, clock() - began))
        return result

    def evaluate(self, *args, **kwargs):
        return self.timed("perf/eval_time_s", super().evaluate, *args, **kwargs)

    def _save_checkpoint(self, *args, **kwargs):
        return self.timed("perf/save_time_s", super()._save_checkpoint, *args, **kwargs)


def new_trainer(callbacks, size=SMALL, is_padded=True, dropout=0.0, **settings):
    width, layers, length, batch = size
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        attention_dropout=dropout,
        pad_token_id=0,
        use_cache=False,
    )
    defaults = {"max_steps": 60, "logging_steps": 5, "per_device_train_batch_size": batch, "learning_rate": 3e-4}
    defaults |= {"bf16": ON_GPU and "fp16" not in settings, "use_cpu": not ON_GPU, "save_strategy": "no"}
    arguments = transformers.TrainingArguments("out", report_to="none", save_only_model=True, **defaults | settings)
    torch.manual_seed(0)
    with arguments.device:
        model = transformers.LlamaForCausalLM(config)
    data = {"train_dataset": Rows(20_000, length, is_padded), "eval_dataset": Rows(16 * batch, length, is_padded)}
    trainer = Trainer(
        model,
        arguments,
        transformers.default_data_collator,
        processing_class=tiny_tokenizer(),
        callbacks=callbacks,
        **data,
    )
    trainer.pauses = []
    return trainer


def callbacks_of(name):
    package = CALLBACKS[name]
    return [importlib.import_module(f"{package}.integration.transformers").SwanLabCallback()] if package else []


def finish():
    import swanlab

    if swanlab.has_run():
        swanlab.finish()


def stored():
    finish()
    return max(swanlab_ext.read_runs("swanlog"), key=lambda run: run.started_at)


def tell(text):
    print(f"\n= {text}", flush=True)


def compare(name, ours, other):
    tell(f"{name}: stored {ours:.6g}, measured {other:.6g} ({ours / other - 1:+.2%})")


def figures(predicts=False, **settings):
    """Compare steps 11 to 60. Only at their ends does the clock wait for the device."""
    times, tokens = {}, []

    def note_time(state):
        if state.global_step in (10, 60):
            times[state.global_step] = clock()

    def collate(rows):
        tokens.append(sum(int(row["attention_mask"].sum()) for row in rows))
        return transformers.default_data_collator(rows)

    def predict(*_):
        trainer.timed("perf/hook_time_s", time.sleep, 0.2)
        return ["an answer"]

    callback = PredictionCallback(["a"], None, predict, None, 4) if predicts else SwanLabCallback()
    trainer = new_trainer([hook(on_step_end=note_time), callback], **{"size": LARGE} | settings)
    trainer.data_collator = collate
    trainer.get_eval_dataloader = lambda _: torch.utils.data.DataLoader(trainer.eval_dataset, 8, pin_memory=ON_GPU)
    trainer.train()
    peak = torch.cuda.max_memory_allocated() / 2**30 if ON_GPU else 0
    run = stored()
    seconds = times[60] - times[10] - sum(pause for _, step, pause in trainer.pauses if 10 <= step < 60)
    batches = trainer.args.gradient_accumulation_steps
    trained = sum(tokens[10 * batches : 60 * batches])
    step_time = run.get("perf/step_time_s")
    weights = step_time.values * (step_time.steps > 10)

    def mean(key):
        return np.average(run.get(key).values, weights=weights)

    compare("step time", step_time.values[step_time.steps > 10].mean(), seconds / 50)
    tell(f"the hooks, which the step time leaves out, took {run.get('perf/hook_time_s').values.sum():.3f} s")
    compare("tokens/s", mean("perf/tokens_per_s_per_device"), trained / seconds)
    for key, step, pause in trainer.pauses[:4]:
        compare(f"{key} at step {step}", run.get(key).values[run.get(key).steps == step].sum(), pause)
    if not trainer.train_dataset.is_padded:
        batch = trainer._prepare_inputs(collate([trainer.train_dataset[0]]))
        trainer.model.set_attn_implementation("eager")  # the fused kernels compute a part twice
        with FlopCounterMode(display=False) as counter:
            trainer.model(**batch).loss.backward()
        tflops = counter.get_total_flops() / tokens[-1] * trained / seconds / 1e12
        compare("TFLOP/s", mean("perf/tflops_per_device"), tflops)
    if ON_GPU:
        compare("peak memory", run.get("perf/peak_memory_gb").values[-1], peak)
        tell(f"{run.fact('device_type')}: MFU {mean('perf/mfu'):.3f} of {run.fact('peak_tflops')} TFLOP/s")
    tell(f"{run.state}, verdict {run.config['summary/verdict']}")


def fp16(scale=None, poisoned_at=None, **settings):
    """The loss scale skips steps. `scale` is set at the start and at step 120."""
    skipped = []

    def after_step(state):
        if trainer.accelerator.optimizer_step_was_skipped:
            skipped.append(state.global_step)
        if scale and state.global_step == 120 and ON_GPU:
            trainer.accelerator.scaler._scale.fill_(scale / 4)
        if state.global_step == poisoned_at:
            trainer.model.lm_head.weight.data.fill_(float("nan"))

    trainer = new_trainer([SwanLabCallback(), hook(on_step_end=after_step)], fp16=ON_GPU, max_steps=200, **settings)
    if scale and ON_GPU:
        trainer.accelerator.scaler._init_scale = scale
    trainer.train()
    run = stored()
    tell(f"skipped {skipped[:30]}; {len(run.get('train/loss'))} losses stored")
    for key in ("health/nonfinite", "train/loss_scale"):
        tell(f"{key}: {run.get(key).values[:8].tolist()} at steps {run.get(key).steps[:20].tolist()}")
    tell(f"verdict {run.config['summary/verdict']}, finding {run.config.get('summary/finding')}")


def same_weights():
    """With dropout, and with predictions that draw random numbers too."""
    torch.use_deterministic_algorithms(True)
    predicting = partial(PredictionCallback, every_n_steps=10, max_new_tokens=8, generate_kwargs={"do_sample": True})
    for settings in ({}, {"fp16": ON_GPU}, {"gradient_checkpointing": True, "gradient_accumulation_steps": 2}):
        digests = []
        for kinds in ([], [], [SwanLabCallback], [predicting]):
            trainer = new_trainer([kind() for kind in kinds], dropout=0.1, max_steps=30, **settings)
            trainer.train()
            finish()
            weights = torch.cat([weight.detach().flatten() for weight in trainer.model.parameters()])
            digests.append(hashlib.sha256(weights.cpu().numpy()).hexdigest()[:8])
        tell(f"{settings}: none, none, ours, predicting: {digests}; the same: {len(set(digests)) == 1}")


def predictions():
    callback = PredictionCallback(examples=2, every_n_steps=100, max_new_tokens=12)
    new_trainer([callback], max_steps=200, learning_rate=2e-3, gradient_checkpointing=True).train()
    run = stored()
    tell(f"hook times {run.get('perf/hook_time_s').values.round(2)}")
    tell(f"{run.texts}"[-900:])


def waits():
    """Count the calls that make the host wait for the device, by torch's own detector."""
    for settings in ({}, {"fp16": ON_GPU}, {"logging_nan_inf_filter": False, "gradient_accumulation_steps": 2}):
        for name in ("none", "ours"):
            trainer = new_trainer(callbacks_of(name), logging_steps=10, max_steps=40, **settings)
            ours, others = Counter(), Counter()

            def count(message, *_, trainer=trainer, ours=ours, others=others, **__):
                if "synchroniz" in str(message):
                    callers = [frame.filename for frame in traceback.extract_stack()[:-2] if "/torch/" not in frame[0]]
                    (ours if "/swanlab_ext/" in callers[-1] else others)[trainer.state.global_step] += 1

            with warnings.catch_warnings():
                warnings.simplefilter("always")
                warnings.showwarning = count
                set_mode = torch.cuda.set_sync_debug_mode if ON_GPU else print
                set_mode("warn")
                trainer.train()
                set_mode("default")
            finish()
            tell(f"{settings}, {name}: {others.total()} waits of others; of ours, by step: {dict(ours)}")


def overhead(size, steps, rounds):
    """Log at every step. The callbacks take turns in a random order. Opening the run is left out."""
    step_ms = {name: [] for name in CALLBACKS}
    for _ in range(rounds):
        for name in random.SystemRandom().sample(list(CALLBACKS), len(CALLBACKS)):
            times = []
            timer = hook(
                on_step_end=lambda state, t=times: t.append(clock()) if state.global_step % steps == 5 else None
            )
            new_trainer([timer, *callbacks_of(name)], size, logging_steps=1, max_steps=steps + 5).train()
            finish()
            step_ms[name].append(1000 * (times[1] - times[0]) / steps)
    for name, times in step_ms.items():
        added = median(times) - median(step_ms["none"])
        tell(f"{name}: {median(times):.2f} ms a step ({min(times):.2f} to {max(times):.2f}), {added:+.2f} ms")


def two_ranks():
    """Both share the GPU. Rank 1 keeps it busy in each forward pass, in a kernel that the host does not wait for."""
    trainer = new_trainer([SwanLabCallback()], ddp_backend="gloo", ddp_find_unused_parameters=False)
    spin = partial(torch.cuda._sleep, 200_000_000) if ON_GPU else partial(time.sleep, 0.1)
    if trainer.args.process_index == 1:
        spin()
        began = clock()
        spin()
        tell(f"rank 1 adds {1000 * (clock() - began):.1f} ms")
        trainer.model.lm_head.register_forward_hook(lambda *_: spin())
    trainer.train()
    if trainer.args.process_index == 0:
        run = stored()
        for key in ("median", "max", "max_rank"):
            tell(f"straggler/compute_ms/{key}: {np.median(run.get(f'straggler/compute_ms/{key}').values):.1f}")
        tell(f"verdict {run.config['summary/verdict']}, finding {run.config.get('summary/finding')}")


def death(cause, is_caught=False):
    """The batch of step 23 is too large for the device, or has a token that the model lacks."""

    def collate(rows):
        batch = transformers.default_data_collator(rows)
        if trainer.state.global_step < 21:
            return batch
        if cause == "memory" and ON_GPU:
            return {name: tensor.repeat(1000, 1) for name, tensor in batch.items()}
        return batch | {"input_ids": batch["input_ids"] + VOCABULARY}

    trainer = new_trainer([SwanLabCallback()], save_strategy="steps", save_steps=10)
    trainer.data_collator = collate
    try:
        trainer.train()
    except Exception:
        if not is_caught:
            raise


def smaller_batch():
    settings = {"per_device_train_batch_size": 160 if ON_GPU else 2, "max_steps": 5, "logging_steps": 1}
    trainer = new_trainer([SwanLabCallback()], LARGE, auto_find_batch_size=True, **settings)
    trainer.train()
    run = stored()
    tell(f"{len(swanlab_ext.read_runs('swanlog'))} run, {run.state}")
    compare("batch size", run.fact("global_batch_size"), trainer._train_batch_size)


PAUSES = {"eval_strategy": "steps", "eval_steps": 22, "save_strategy": "steps", "save_steps": 33}
CASES = {
    "bf16": partial(figures, is_padded=False),
    "pauses": partial(figures, logging_nan_inf_filter=False, **PAUSES),
    "predicting": partial(figures, predicts=True, logging_nan_inf_filter=False),
    "accumulation": partial(figures, gradient_accumulation_steps=2, gradient_checkpointing=True, fp16=ON_GPU),
    "short_steps": partial(figures, size=SMALL, logging_steps=1),
    "cuda_graphs": partial(figures, size=SMALL, torch_compile_mode="reduce-overhead"),
    "fp16": partial(fp16, logging_steps=1),
    "fp16_skips": partial(fp16, scale=2.0**24, logging_steps=1),
    "fp16_skips_unlogged": partial(fp16, scale=2.0**24, logging_steps=20),
    "fp16_nan": partial(fp16, poisoned_at=150),
    "same_weights": same_weights,
    "predictions": predictions,
    "waits": waits,
    "overhead_short": partial(overhead, SMALL, 150 if ON_GPU else 10, 7 if ON_GPU else 1),
    "overhead_long": partial(overhead, LARGE, 30, 3 if ON_GPU else 1),
    "two_ranks": two_ranks,
    "out_of_memory": partial(death, "memory"),
    "out_of_memory_caught": partial(death, "memory", is_caught=True),
    "device_assert": partial(death, "token"),
    "device_assert_caught": partial(death, "token", is_caught=True),
    "smaller_batch": smaller_batch,
}


def run_case(name, folder):
    folder.mkdir(parents=True)
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [sys.executable, *launcher * (name == "two_ranks"), __file__, "-", name, *["--tiny"] * (not ON_GPU)]
    variables = {"SWANLAB_MODE": "offline", "SWANLAB_ROOT": str(folder), "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    began = time.monotonic()
    with open(folder / "console.log", "w") as console:
        status = subprocess.call(command, cwd=folder, env=os.environ | variables, stdout=console, stderr=console)
    lines = (folder / "console.log").read_text().splitlines()
    told = [line for line in lines if line.startswith("= ")] + [line for line in lines if "swanlab-ext: " in line]
    if name.startswith(("out_of_memory", "device_assert")):
        for source in ("swanlog", "console.log"):
            for run in swanlab_ext.assess_runs(folder / source)["runs"]:
                told.append(f"= {source}: {run['state']}, {run['failure'] and run['failure']['kind']}")
    elif status:
        told += lines[-5:]
    print(f"{name} (status {status}, {time.monotonic() - began:.0f} s)", *told, sep="\n  ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("cases", nargs="*", metavar="case", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()
    for name in options.cases or CASES:
        if options.folder == "-":  # this is a case's own process
            CASES[name]()
        else:
            run_case(name, Path(options.folder, name).absolute())


if __name__ == "__main__":
    main()
