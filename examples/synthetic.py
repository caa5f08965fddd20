"""Write synthetic training logs in the shapes that the real frameworks print. No number here was measured.

The examples, the tests' fixtures and the benchmarks are all made with this module.
"""

import json
import math
import random
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from pprint import pformat

NOTICE = "# Synthetic log, written by swanlab-ext's examples/synthetic.py."
START = datetime(2026, 3, 2, 9, 0, 0)


@dataclass(frozen=True)
class Step:
    number: int
    loss: float
    reward: float
    grad_norm: float
    lr: float
    ms: int
    time: datetime

    @property
    def seconds(self):
        return self.ms / 1000

    @property
    def clock(self):
        return f"{self.time:%Y-%m-%d %H:%M:%S}"


@dataclass(frozen=True)
class Job:
    total: int = 12
    devices: int = 16
    batch: int = 64
    length: int = 4096
    ms: int = 4000
    seed: int = 0
    first: int = 1
    last: int | None = None
    start: datetime = START
    slow_every: int = 0
    spike_at: int = 0

    def resumed(self, checkpoint, last=None):
        return replace(
            self, first=checkpoint + 1, last=last, seed=self.seed + 100, start=self.start + timedelta(hours=3)
        )

    @property
    def finishes(self):
        return self.last in (None, self.total)

    def steps(self):
        noise, time = random.Random(self.seed), self.start
        for number in range(self.first, (self.last or self.total) + 1):
            fading = math.exp(-5 * number / self.total)
            loss = (1.4 + 1.8 * fading) * noise.gauss(1, 0.012) * (1.6 if number == self.spike_at else 1)
            slow = 4 if number == self.first else 1.8 if self.slow_every and number % self.slow_every == 0 else 1
            ms = round(self.ms * slow * noise.gauss(1, 0.01))
            time += timedelta(milliseconds=ms)
            reward, norm = 0.8 - 0.6 * fading + noise.gauss(0, 0.02), (0.5 + 2 * fading) * noise.gauss(1, 0.05)
            lr = float(f"{1e-5 * (1.1 - number / self.total):.3e}")
            yield Step(number, round(loss, 3), round(reward, 3), round(norm, 3), lr, ms, time)

    def tokens_per_device(self, step):
        return self.batch * self.length / self.devices / step.seconds


def write(path: Path, *parts, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8", newline="\n") as file:
        if not path.name.endswith((".json", ".jsonl")):
            file.write(NOTICE + "\n")
        for lines in parts:
            file.writelines(line + "\n" for line in lines)
    return path


def megatron_header(job, title="MindSpeed-LLM Arguments", **more):
    settings = {
        "context_parallel_size": 1,
        "data_parallel_size": max(job.devices // 4, 1),
        "encoder_seq_length": 77,
        "global_batch_size": job.batch,
        "hidden_size": 4096,
        "micro_batch_size": 1,
        "normalization": "RMSNorm",
        "num_layers": 32,
        "pipeline_model_parallel_size": 2,
        "seq_length": job.length,
        "swiglu": True,
        "tensor_model_parallel_size": 2,
        "train_iters": job.total,
        "world_size": job.devices,
        **more,
    }
    yield f"using world size: {job.devices}, data-parallel size: {settings['data_parallel_size']}, "
    yield f"{'-' * 24} {title} {'-' * 24}"
    yield from (f"  {name} {'.' * (48 - len(name))} {value}" for name, value in sorted(settings.items()))
    yield f"{'-' * 20} end of {title} {'-' * 21}"
    if job.first > 1:
        yield f"  successfully loaded checkpoint from /ckpt [ t 1/2, p 1/2 ] at iteration {job.first - 1}"
    yield f"[before the start of training step] datetime: {job.start} "


def megatron_steps(job, loss_cell="lm loss", eval_every=0):
    for s in job.steps():
        yield (
            f" [{s.clock}] iteration {s.number:8d}/{job.total:8d} | consumed samples: {s.number * job.batch:12d} |"
            f" elapsed time per iteration (ms): {s.ms:.1f} |"
            f" throughput per GPU (TFLOP/s/GPU): {job.tokens_per_device(s) * 0.042:.1f} | learning rate: {s.lr:.6E} |"
            f" global batch size: {job.batch:5d} | {loss_cell}: {s.loss:.6E} | loss scale: 1.0 |"
            f" grad norm: {s.grad_norm:.3f} | number of skipped iterations:   0 | number of nan iterations:   0 |"
        )
        if eval_every and s.number % eval_every == 0:
            loss = s.loss + 0.1
            yield (
                f" validation loss at iteration {s.number} | lm loss value: {loss:.6E} | lm loss"
                f" PPL: {math.exp(loss):.6E} | "
            )


def megatron_end(job):
    if job.finishes:
        yield (
            f"[after training is done] datetime: {job.start + timedelta(milliseconds=job.ms * (job.total + 9)):%F %T} "
        )


def megatron(job, **settings):
    """One node's whole log."""
    yield from megatron_header(job, **settings)
    yield from megatron_steps(job)
    yield from megatron_end(job)


def llm_fsdp2(job):
    sections = {
        "Model": {"model_name_or_path": "/models/Qwen3-1.7B", "hf_hub_token": "made-up-hub-secret"},
        "Parallel": {"tp_size": 1, "cp_size": 1},
        "Training": {
            "max_steps": job.total,
            "gradient_accumulation_steps": job.batch // job.devices,
            "per_device_train_batch_size": 1,
        },
    }
    for name, settings in sections.items():
        yield from ("", f" {name}Arguments", "-" * 60, *(f"  {key:30}  {value}" for key, value in settings.items()))
    yield f"INFO [{job.start}] >> ***** Running training (FSDP2) *****"
    for s in job.steps():
        yield (
            f"INFO [{s.clock}] >>  iteration {s.number:8d}/{job.total:8d} | consumed samples:"
            f" {s.number * job.batch:10d} |"
            f" consumed tokens: {s.number * job.batch * job.length:10d} | elapsed time per iteration (ms): {s.ms:.2f} |"
            f" learning rate: {s.lr:.6E} | global batch size: {job.batch:5d} | lm loss: {s.loss:.6E} |"
            f" grad norm: {s.grad_norm:.3f} | max_memory_allocated(GB): 20.10 | max_memory_reserved(GB): 24.50 |"
        )


def mm_fsdp2(job):
    yield "============ Configuration Details ============"
    yield from ("parallel:", f"  world_size: {job.devices}", "model:", "  model_id: qwen3_vl", "training:")
    yield from (f"  global_batch_size: {job.batch}", "============ Dynamic Fields ============")
    for s in job.steps():
        prefix = f"[Rank 0 | Local Rank 0] {s.clock},120 INFO [mindspeed_mm.fsdp.train.train_engine:48] =>  [{s.clock}]"
        yield (
            f"{prefix} iteration {s.number:8d}/{job.total:8d} | consumed samples: {s.number * job.batch:12d} |"
            f" elapsed time per iteration (ms): {s.ms:.1f} | learning rate: {s.lr:.6E} |"
            f" global batch size: {job.batch:5d} | loss: {s.loss:.6E} | grad norm: {s.grad_norm:.3f} |"
        )
    yield (
        f"{prefix} ** validation after iteration {s.number} ** | validation steps: 4 | validation"
        f" loss: {s.loss + 0.1:.6E} |"
    )


def mindspeed_rl(job, prefix=True, old=False):
    if prefix:
        yield (
            f"(train pid=71) {job.start},000 - INFO - [{job.start}] sync start grpo training at"
            f" iteration: {job.first - 1}/{job.total} ..."
        )
    for s in job.steps():
        rate = job.tokens_per_device(s)
        cells = {"timing/all": s.seconds, "actor/grad_norm": s.grad_norm, "grpo/score/mean": s.reward / 2}
        cells |= {"math_17k_acc_rewards/mean" if old else "grpo/base_acc_rewards/mean": s.reward}
        cells |= {"tokens/p/s": rate} if old else {"e2e_tps": rate, "update_tps": 5 * rate, "vllm_tps": 2 * rate}
        lead = f"(train pid=71) {s.time + timedelta(hours=8):%F %T},000 - INFO - [{s.clock}] " if prefix else ""
        body = " | ".join(f"{name} : {value:.4f}" for name, value in cells.items())
        yield f"{lead}iteration: {s.number} / {job.total} | actor/lr : {s.lr:.6e} | {body} "


def verl_metrics(job, s):
    return {
        "actor/pg_loss": round(-s.loss / 100, 3),
        "actor/grad_norm": s.grad_norm,
        "actor/lr": s.lr,
        "training/global_step": s.number,
        "critic/score/mean": s.reward,
        "response_length/mean": 600.5,
        "timing_s/gen": round(s.seconds / 2, 3),
        "timing_s/step": s.seconds,
        "perf/total_num_tokens": job.batch * job.length,
        "perf/time_per_step": s.seconds,
        "perf/throughput": round(job.tokens_per_device(s), 3),
    }


def verl(job, old=False):
    speaker = "\x1b[36m(TaskRunner pid=4242)\x1b[0m "
    settings = {
        "actor_rollout_ref": {
            "actor": {"optim": {"lr": 1e-05}, "strategy": "fsdp"},
            "model": {"path": "/models/Qwen2.5-7B-Instruct"},
            "rollout": {"name": "vllm", "tensor_model_parallel_size": 4},
        },
        "data": {"max_response_length": 1024, "train_batch_size": job.batch},
        "trainer": {"experiment_name": "grpo-math", "n_gpus_per_node": 8, "nnodes": job.devices // 8},
    }
    yield f"{job.start},100\tINFO worker.py:1843 -- Connected to Ray cluster."
    first, *rest = pformat(settings, width=70).splitlines()
    yield from (speaker + first, "(WorkerDict pid=77) [another, process, cuts, in", *(speaker + line for line in rest))
    yield f"{speaker}Total training steps: {job.total}"
    yield speaker + (f"Setting global step to {job.first - 1}" if job.first > 1 else "Training from scratch")
    yield f"{speaker}step:{job.first - 1} - val-core/gsm8k/acc/mean@1:0.250"
    for s in job.steps():
        values = verl_metrics(job, s).items()
        cells = [f"{k}:{v:.3f}" if old else f"{k}:np.float64({v})" if "loss" in k else f"{k}:{v}" for k, v in values]
        yield f"{speaker}step:{s.number} - {' - '.join(cells)}"
    if job.finishes:
        yield speaker + "\"Final validation metrics: {'val-core/gsm8k/acc/mean@1': 0.75}\""


def verl_file(job):
    return (json.dumps({"step": s.number, "data": verl_metrics(job, s) | {"actor/kl": None}}) for s in job.steps())


def verl_sft(job):
    for s in job.steps():
        bar = f"Epoch 1/1:  10%|█         | {s.number}/{job.total} [00:42<06:18,  7.00s/it]"
        yield f"{bar}step:{s.number} - train/loss:{s.loss} - train/lr(1e-3):{s.lr * 1000:.7f}"
    yield from (f"step:{s.number} - val/loss:{s.loss + 0.1:.3f}", "Final validation metrics: {}")


def mindformers(job, rank=0, stages=1, info_log=False, shape="graph"):
    """The log of one rank. `shape` is graph, old (0.6) or pynative."""

    def record(time, message, level="INFO"):
        clock, place = f"{time:%F %T},{time.microsecond // 1000:03d}", "mindformers/core/callback/callback.py:529"
        return (
            f"[{level}] {clock} [{place}] log: {message}"
            if info_log
            else f"{clock} - mindformers[{place}] - {level} - {message}"
        )

    sizes = {"data_parallel": job.devices // stages, "model_parallel": 1, "pipeline_stage": stages}
    if shape == "pynative":
        yield record(job.start, f"Current world size: {job.devices}.")
        yield from record(
            job.start, "Current config: " + json.dumps({"model": {"seq_length": job.length}}, indent=2)
        ).split("\n")
    else:
        yield record(job.start, f"initial parallel_config from dict: {sizes}")
        yield record(job.start, "Now Running Task is: text_generation, Model is: llama3_8b")
        yield record(job.start, f"global_batch_size = batch_size * data_parallel = {job.batch} = {job.batch} * 1")
    if rank % 8 == 0 and not info_log and shape != "pynative":
        yield "{'callbacks': [OrderedDict([('type', 'MFLossMonitor')])],"
        yield from (f" 'device_num': {job.devices},", " 'model': {'arch': {'type': 'LlamaForCausalLM'},")
        yield f"           'model_config': {{'hidden_size': 4096, 'num_layers': 32, 'seq_length': {job.length}}}}},"
        yield " 'parallel_config': <mindformers.modules.TransformerOpParallelConfig object at 0xffff0000>}"
    length = job.total // 2
    for s in job.steps():
        loss = s.loss if rank >= job.devices - job.devices // stages or stages == 1 else 0
        epoch, within = divmod(s.number - 1, length)
        where, rate = (
            f"Epoch:[{epoch + 1:3d}/  2], step:[{within + 1:5d}/{length:5d}]",
            job.batch / job.devices / s.seconds,
        )
        if shape == "old":
            yield record(
                s.time,
                f"{where}, loss:[{loss:.3f}/2.000], time:{s.ms:.3f} ms, lr:[{s.lr}], overflow"
                " cond: False, loss_scale: 1.0",
            )
            yield record(
                s.time, f"Per sink_size step time: {s.ms:.3f} ms, per step time: {s.ms:.3f} ms, avg loss: 2.000"
            )
        elif shape == "pynative":
            cells = f"loss: {loss:10.6f}, per_step_time: {s.ms:6d}ms, lr: {s.lr:.6e}, grad_norm: {s.grad_norm:10.6f}"
            batch = f"consumed_samples: {s.number * job.batch}, global_batch_size: {job.batch}"
            yield record(s.time, f"{{ step:[{s.number:5d}/{job.total:5d}], {batch}, {cells}, throughput:  57.12T }}")
        else:
            cells = f"loss: {loss:.3f}, per_step_time: {s.ms}ms, lr: {s.lr}, overflow cond: False, loss_scale: 1.0"
            yield record(s.time, f"{{ {where}, {cells}, global_norm: [{s.grad_norm}]")
            yield record(
                s.time, f"  {100 * s.number / job.total:4.1f}% |█████     | {rate:.5f} samples/s/p  0:03:05 }}"
            )
    if job.finishes and shape != "pynative":
        yield record(s.time, ".........Training Over!.............")


def mindspore(job):
    for s in job.steps():
        epoch, within = divmod(s.number - 1, job.total // 2)
        yield f"epoch: {epoch + 1} step: {within + 1}, loss is {s.loss}"
        if within + 1 == job.total // 2:
            yield f"Train epoch time: {job.ms * job.total / 2:.3f} ms, per step time: {job.ms:.3f} ms"
            yield f"Eval result: epoch {epoch + 1}, metrics: {{'accuracy': 0.91}}"


def llamafactory(job):
    def row(s, **values):
        elapsed = timedelta(seconds=int((s.time - job.start).total_seconds()))
        counted = {"elapsed_time": str(elapsed), "total_tokens": s.number * job.batch * job.length}
        return json.dumps(
            {"current_steps": s.number, "total_steps": job.total, **values, "epoch": s.number / job.total, **counted}
        )

    for s in job.steps():
        yield row(s, loss=s.loss, lr=s.lr)
    if job.finishes:
        yield from (row(s, eval_loss=round(s.loss + 0.1, 3)), row(s))


def trainer_console(job, rows=True):
    yield (
        f"[INFO|{job.start}] llamafactory.hparams.parser:406 >> Process rank: 0, world size:"
        f" {job.devices}, device: npu:0"
    )
    banner = ["***** Running training *****", f"  Total optimization steps = {job.total}"]
    banner.append(f"  Total train batch size (w. parallel, distributed & accumulation) = {job.batch}")
    yield from (f"[INFO|trainer.py:2414] {job.start},000 >> {line}" for line in banner)
    if rows:
        yield from (str({"loss": s.loss, "grad_norm": s.grad_norm, "learning_rate": s.lr}) for s in job.steps())


def trainer_state(job):
    history = [{"grad_norm": s.grad_norm, "learning_rate": s.lr, "loss": s.loss, "step": s.number} for s in job.steps()]
    history += [{"step": job.total, "train_loss": 1.8, "train_runtime": job.total * job.ms / 1000}] * job.finishes
    state = {"synthetic": True, "global_step": job.last or job.total, "log_history": history, "max_steps": job.total}
    return json.dumps(state, indent=2).splitlines()


def swift(job, old=False):
    """ms-swift's logging.jsonl. Its first versions name the step alone, and no time."""
    for s in job.steps():
        minutes, seconds = divmod(round((s.time - job.start).total_seconds()), 60)
        elapsed = f"{minutes}m {seconds}s" if minutes else f"{seconds}s"
        progress = {"global_step/max_steps": f"{s.number}/{job.total}", "elapsed_time": elapsed}
        progress = {"epoch": s.number / job.total} | ({"global_step": s.number} if old else progress)
        yield json.dumps({"loss": s.loss, "grad_norm": s.grad_norm, "learning_rate": s.lr} | progress)
    if job.finishes:
        yield json.dumps({"eval_loss": s.loss + 0.1, "eval_runtime": 2.0} | progress)
        yield json.dumps({"train_runtime": 60.0, "train_loss": 2.0} | progress)
        yield json.dumps({"best_metric": 1.5, "global_step": job.total, "log_history": [{"loss": 9.0, "step": 1}]})


def paddlenlp(job, metrics=True):
    def record(time, message):
        return f"\x1b[32m[{time:%F %T},000] [    INFO]\x1b[0m - {message}\x1b[0m"

    yield record(job.start, "    Training Configuration Arguments    ")
    settings = {"world_size": job.devices, "wandb_api_key": "made-up-wandb-secret"}
    yield from (record(job.start, f"{name:30}: {value}") for name, value in settings.items())
    yield from (
        record(job.start, line)
        for line in ("***** Running training *****", f"  Total optimization steps = {job.total:,}")
    )
    for s in job.steps() if metrics else ():
        speed = f"interval_runtime: {s.seconds}, interval_samples_per_second: {job.batch / s.seconds:.4f}"
        speed += f", interval_steps_per_second: {1 / s.seconds:.4f}"
        speed += f", interval_tokens_per_second_per_device: {job.tokens_per_device(s):.4f}"
        yield record(
            s.time, f"loss: {s.loss}, learning_rate: {s.lr}, global_step: {s.number}, {speed}, progress_or_epoch: 0.5"
        )
    if metrics:
        yield record(s.time, f"eval_loss: {s.loss + 0.1:.3f}, eval_runtime: 0.9, progress_or_epoch: 1.0")
    yield "Training completed. "


def npu_smi(job, samples=3, cards=2, chips=1, times=True):
    rule = "+===========================+===============+====================================================+"
    for sample in range(samples):
        if times:
            yield f"{job.start + timedelta(milliseconds=job.ms * job.total * (sample + 1) / samples):%F %T}"
        yield "| npu-smi 24.1.0                   Version: 24.1.0                                               |"
        yield "| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|"
        yield "| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |"
        for card in range(cards):
            for chip in range(chips):
                power, physical = "-" if chip else f"{300.5 + card}", card * chips + chip if chips > 1 else ""
                yield from (
                    rule,
                    f"| {card:<5} {'910B3':<19} | OK            | {power:<11}"
                    f" {55 + sample % 5:<17} 0    / 0             |",
                )
                yield (
                    f"| {chip:<5} {physical:<19} | 0000:81:00.0  | {70 + sample % 7:<11} 0    / 0"
                    f"          {51200 + chip}/ 65536         |"
                )
        yield "| NPU     Chip              | Process id    | Process name             | Process memory(MB)      |"
        yield "| 0       0                 | 99071         | python                   | 7746                    |"


def traceback(message, prefix=""):
    lines = ("Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    main()", message)
    return [prefix + line for line in lines]


def out_of_memory(rank=11):
    """How a rank dies under torchrun."""
    error = "RuntimeError: NPU out of memory. Tried to allocate 2.32 GiB (NPU 3; 60.97 GiB total capacity)"
    return traceback(error, prefix=f"[rank{rank}]: ")
