"""Lay out synthetic logs as the real tools do. Running this file rewrites examples/logs."""

import shutil
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import synthetic as log
from synthetic import Job, write

STAMP = "20260302090000"


def mindspeed_llm(folder, job, eval_every=0):
    """ModelArts: the settings are in the first node's log, and the steps in the last one's."""
    nodes = job.devices // 8
    write(folder / "exp-config.yaml", ["backend_config:", "  training:", "    seq-length: 1024", "    lr: 1e-5"])
    for node in range(nodes):
        header = log.megatron_header(job, tokenizer_name_or_path="/models/Qwen3-8B") if node == 0 else []
        steps = log.megatron_steps(job, eval_every=eval_every) if node == nodes - 1 else []
        write(
            folder / "logs" / f"qwen3-8b-{STAMP}-run_log-{nodes}-{node}.txt",
            header,
            steps,
            log.megatron_end(job) if node == 0 else [],
        )
        write(
            folder / "logs" / f"qwen3-8b-{STAMP}-npu_info-R{node}.txt",
            log.npu_smi(job, samples=max(3, job.total // 20)),
        )


def mindspeed_rl(folder, job):
    write(folder / "logs" / f"qwen25-7b-{STAMP}-run_log-2-0.txt", log.mindspeed_rl(job))
    write(folder / "logs" / f"qwen25-7b-{STAMP}-run_log-2-1.txt", ["Ray runtime started."])
    write(folder / "logs" / f"grpo_metrics-{STAMP}.log", log.mindspeed_rl(job, prefix=False))


def verl(folder, job):
    write(
        folder / "exp-config.yaml",
        ["af_output_dir: /output", "backend_config:", "  data:", "    max_prompt_length: 512"],
    )
    write(
        folder / "logs" / f"verl_grpo-qwen25-7b-4096-910B-{STAMP}-run_log-N{job.devices // 8}-WS{job.devices}.txt",
        log.verl(job),
    )
    write(folder / "plog" / "rank0" / "plog-1.log", ["never opened"])


def llamafactory(folder, job):
    write(folder / "trainer_log.jsonl", log.llamafactory(job))
    write(folder / "trainer_state.json", log.trainer_state(job))
    write(
        folder / f"checkpoint-{job.total // 2}" / "trainer_state.json",
        log.trainer_state(replace(job, last=job.total // 2)),
    )
    for node in range(job.devices // 8):
        name = f"sft-{STAMP}-{{}}-R{node}_WS{job.devices}.txt"
        write(folder / "logs" / name.format("run_log"), log.trainer_console(job, rows=node == 0))
        write(folder / "logs" / name.format("npu_info"), log.npu_smi(job, cards=1, chips=2, times=False))
    (folder / "training_loss.png").write_bytes(loss_picture(job))


def mindformers(folder, job, stages=1):
    for rank in range(job.devices):
        write(
            folder / "output" / "log" / f"rank_{rank}" / "info.log", log.mindformers(job, rank, stages, info_log=True)
        )
        write(folder / "output" / "msrun_log" / f"worker_{rank}.log", log.mindformers(job, rank, stages))
    write(
        folder / "output" / "msrun_log" / "scheduler.log", ["[WARNING] DISTRIBUTED(1,ffff,python): The cluster is up."]
    )


def loss_picture(job, width=240, height=120):
    pixels = [bytearray(b"\0" + b"\xff" * width) for _ in range(height)]
    for step in job.steps():
        pixels[max(0, height - 1 - int(step.loss * height / 4))][1 + (step.number - 1) * width // job.total] = 0
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"tEXtComment\0Synthetic"]
    chunks += [b"IDAT" + zlib.compress(b"".join(pixels)), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def main():
    root = Path(__file__).with_name("logs")
    shutil.rmtree(root, ignore_errors=True)
    mindspeed_llm(root / "qwen3-8b-8npu", Job(200, devices=8, batch=32, ms=4000), eval_every=100)
    mindspeed_llm(root / "qwen3-8b-16npu", Job(200, ms=4400, seed=1, slow_every=40, spike_at=130), eval_every=100)
    mindspeed_rl(root / "mindspeed-rl-grpo", Job(80, ms=60_000, seed=2))
    verl(root / "verl-grpo", Job(80, devices=8, ms=50_000, seed=3))
    llamafactory(root / "llamafactory-sft", Job(120, ms=9000, seed=4))
    mindformers(root / "mindformers-llama3", Job(200, devices=2, batch=4, ms=2600, seed=0), stages=2)


if __name__ == "__main__":
    main()
