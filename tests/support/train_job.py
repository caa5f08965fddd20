"""A training in a process of its own: `train_job.py FRAMEWORK SCENARIO`."""

import ctypes
import os
import resource
import signal
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import swanlab

from support.kits import KITS, samples

kit, scenario = KITS[sys.argv[1]](), sys.argv[2]
if kit.name == "paddleformers" and os.environ.get("PADDLE_TRAINER_ID"):
    kit.on_cpu["max_grad_norm"] = 0  # its clip needs an accelerator's collectives
rank = int(os.environ.get("RANK") or os.environ.get("PADDLE_TRAINER_ID") or 0)


def at_step(step, action):
    return kit.hook(on_log=lambda state, **_: state.global_step == step and action())


def stop_for_a_signal():
    Path("ready").touch()
    if scenario == "hang":
        mutex = ctypes.create_string_buffer(64)
        for _ in range(2):  # the second call never returns, as a hung collective doesn't
            ctypes.CDLL(None).pthread_mutex_lock(mutex)
    while not Path("handled").exists():
        time.sleep(0.01)


def earlier_handler(number, frame):
    Path("handled").touch()
    if scenario == "handler exits":
        os._exit(7)


def signalled():
    if scenario.startswith("handler"):
        signal.signal(signal.SIGTERM, earlier_handler)
    kit.trainer(kit.Callback(), at_step(5, stop_for_a_signal)).train()


def first_launch():
    kit.trainer(kit.Callback(name="first"), at_step(7, lambda: 1 / 0), save_steps=4).train()


def second_launch():
    kit.trainer(kit.Callback(), output_dir="elsewhere").train(resume_from_checkpoint="moved")


def full_disk():
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))

    slow = kit.hook(on_step_end=lambda state, **_: time.sleep(0.3))
    print("trained", kit.trainer(kit.Callback(), at_step(2, fill), slow).train().global_step)


def early_init():
    swanlab.init(config={"api_key": "made-up-1"})
    callback = kit.Callback()
    secret = {"wandb_api_key": "made-up-2"} if kit.name != "transformers" else {"hub_token": "made-up-2"}
    trainer = kit.trainer(callback, max_steps=2, **secret)
    print("the key is made-up-2, and HF_TOKEN=made-up-3")
    trainer.train()


def secret_in_command():
    kit.trainer(kit.Callback(), max_steps=1).train()


class FromTheGuide(kit.PredictionCallback):
    def on_epoch_begin(self, args, state, control, **kwargs):
        swanlab.log({"Guide": [swanlab.Text(f"rank {rank}")]}, step=state.global_step)


def killed_after_a_checkpoint():
    kill = kit.hook(on_save=lambda state, **_: os.kill(os.getpid(), signal.SIGKILL))
    kit.trainer(kill, kit.Callback(), save_steps=4).train()


def preempted():
    def preempt():
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(4)  # the Trainer waits three seconds before it saves

    kit.trainer(kit.Callback(name="first"), at_step(3, preempt), enable_jit_checkpoint=True).train()


def restarted():
    """Its first launch dies, and `torchrun --max-restarts` starts it again with the same store."""
    is_first = os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
    # Gloo would itself find the dead processes' addresses in the store.
    kit.torch.distributed.distributed_c10d._world.group_count = 0 if is_first else 100
    kit.trainer(kit.Callback(), at_step(3, lambda: is_first and 1 / 0)).train()


def uneven():
    """Rank 1 is slow in the way that the scenario names. Sleeping keeps a busy machine from deciding the result."""
    model, rows = kit.model(), samples(320)
    if scenario == "more tokens" and rank:
        rows = [{key: np.tile(value, 2) for key, value in row.items()} for row in rows]
    seconds = 0.12 if rank and scenario in ("slow compute", "more tokens") else 0.06
    first, started, last_forward = model.get_input_embeddings(), [0.0], model.lm_head.forward
    first.register_forward_pre_hook(lambda *_: started.__setitem__(0, time.perf_counter()))

    def slowed(*args, **kwargs):
        result = last_forward(*args, **kwargs)
        time.sleep(max(seconds - (time.perf_counter() - started[0]), 0))
        return result

    def collate(batch):
        time.sleep(0.2 if rank and scenario == "slow data" else 0.02)  # Paddle loads while the step runs
        return kit.collate(batch)

    model.lm_head.forward = slowed
    options = {"data_collator": collate}
    kit.trainer(kit.Callback(), model=model, data=rows, trainer_options=options, logging_steps=2).train()


def console():
    settings = {"disable_tqdm": False, "log_level": "info"} if kit.name == "transformers" else {}
    kit.trainer(kit.Callback(), logging_steps=2, eval_steps=4, num_train_epochs=2, **settings).train()


def plain():
    """A script that has never heard of us."""
    kit.trainer(data=samples(32), logging_steps=2).train()


def distributed():
    settings = {}
    if scenario == "unguarded init":
        swanlab.init()
    elif scenario == "tensor parallel":
        import accelerate
        import transformers

        accelerate.ParallelismConfig._validate_accelerator = lambda *_: None  # it refuses CPUs, where TP does work
        kit.model().save_pretrained(f"model{rank}")
        kit.torch.distributed.init_process_group("gloo")
        settings["model"] = transformers.AutoModelForCausalLM.from_pretrained(f"model{rank}", tp_plan="auto")
        settings["max_grad_norm"] = 0
    callback = kit.Callback() if scenario != "data parallel" else FromTheGuide(max_new_tokens=2)
    callbacks = [] if scenario == "rank 0 only" and rank else [callback]
    kit.trainer(*callbacks, data=samples(32), logging_steps=2, **settings).train()
    if scenario == "unguarded init":  # the same again, with no log
        kit.trainer(callback, data=samples(32), logging_steps=500).train()


def sharded():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    trainer = kit.trainer(kit.PredictionCallback(["hi"], every_n_steps=2, max_new_tokens=3), max_grad_norm=0)
    mesh = init_device_mesh("cpu", (2,))
    for module in (*trainer.model.model.layers, trainer.model):
        fully_shard(module, mesh=mesh)
    trainer.accelerator.prepare_model = lambda model, **_: model  # Accelerate shards on accelerators only
    trainer.train()


def paddle_hybrid():
    """Each rank writes its share of each step's squared gradient norm to `squares<rank>`."""
    from paddlenlp.transformers import Qwen2ForCausalLMPipe

    from support.paddle_on_cpu import allow_model_parallelism

    kind, tied = scenario.split()[1], scenario.endswith("tied")
    settings = {f"{kind}_parallel_degree": 2, "sharding": "stage1" if kind == "sharding" else ""}
    settings |= {"logging_steps": 2, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    allow_model_parallelism()
    kit.Arguments(output_dir="out", device="cpu", **settings)  # makes the groups that the model needs
    if kind == "pipeline":
        model = Qwen2ForCausalLMPipe(kit.model(tie_word_embeddings=tied).config)
    elif kind == "tensor":
        model = kit.model(tensor_parallel_degree=2, tensor_parallel_rank=rank, tensor_parallel_output=False)
    else:
        model = kit.model()

    def write_square(state, **_):
        if kind == "sharding":  # the gradients have been averaged on the rank that owns each
            own = [p for p in model.parameters() if trainer.optimizer._inner_opt._param2rank[p.name] == rank]
        elif kind == "pipeline":  # Paddle's clip counts a tied table on both stages
            own = model.parameters()
        else:
            own = [p for p in model.parameters() if p.is_distributed or not rank]
        with open(f"squares{rank}", "a") as file:
            print(sum(float((parameter.grad**2).sum()) for parameter in own), file=file)

    trainer = kit.trainer(kit.Callback(), kit.hook(on_optimizer_begin=write_square), model=model, **settings)
    trainer.train()


SCENARIOS = {
    **dict.fromkeys(["slow compute", "slow data", "more tokens", "even"], uneven),
    **dict.fromkeys(["paddle tensor", "paddle pipeline", "paddle pipeline tied", "paddle sharding"], paddle_hybrid),
    **dict.fromkeys(["signal", "hang", "handler exits", "handler returns"], signalled),
    **dict.fromkeys(["data parallel", "rank 0 only", "unguarded init", "tensor parallel"], distributed),
}
SCENARIOS.get(scenario, globals().get(scenario))()
if kit.name == "transformers" and kit.torch.distributed.is_initialized():
    kit.torch.distributed.barrier()  # gloo may abort a rank that exits while another is still at work
    kit.torch.distributed.destroy_process_group()
if os.environ.get("PADDLE_TRAINER_ID") == "0":
    # With or without a callback, Paddle's store aborts rank 0 if another rank hangs up while rank 0 is exiting.
    this_rank = psutil.Process()
    psutil.wait_procs([other for other in this_rank.parent().children() if other != this_rank], timeout=60)
