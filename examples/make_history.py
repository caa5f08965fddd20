"""Write a small team's synthetic Ascend jobs into a folder: `python examples/make_history.py jobs`."""

import sys
from dataclasses import replace
from pathlib import Path

import synthetic as log
from synthetic import Job, write


def launch(folder, job):
    """MindSpeed-LLM prints its settings and saves on the first node, and its steps on the last."""
    saves = {"save": f"/ckpt/{folder.name}", "load": f"/ckpt/{folder.name}", "save_interval": 50}
    first_node = list(log.megatron_header(job, tokenizer_name_or_path="/models/Qwen3-8B", **saves))
    first_node = [line.replace("from /ckpt ", f"from {saves['load']} ") for line in first_node]
    for step in job.steps():
        if step.number % saves["save_interval"] == 0:
            first_node.append(f"  successfully saved checkpoint from iteration {step.number:7d} to {saves['save']}")
    write(folder / f"{job.start:%Y%m%d-%H%M%S}-node0.log", first_node, log.megatron_end(job))
    ending = [] if job.finishes else log.out_of_memory()
    write(folder / f"{job.start:%Y%m%d-%H%M%S}-node1.log", log.megatron_steps(job, eval_every=50), ending)


def main(root):
    pretrain = Job(200, last=130)
    launch(root / "li/qwen3-8b/pretrain", pretrain)
    launch(root / "li/qwen3-8b/pretrain", pretrain.resumed(checkpoint=100))
    launch(root / "li/qwen3-8b/long-context", replace(pretrain, length=32768, ms=40_000, seed=1, last=70))
    write(root / "wang/qwen25-7b/grpo/train.log", log.mindspeed_rl(Job(80, ms=60_000, seed=2)))
    write(root / "wang/scratch/try/train.log", log.megatron(Job(5, seed=3)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
