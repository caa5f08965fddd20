"""Three CPU processes that log steps until rank 1 dies: `dying_job.py torch|paddle raises|killed|hangs|disk`."""

import atexit
import os
import signal
import sys
import time
from datetime import timedelta

framework, death = sys.argv[1:]
PATIENCE_S = 8

if framework == "torch":
    import torch
    import torch.distributed as ranks

    ranks.init_process_group("gloo")
    group = ranks.new_group(timeout=timedelta(seconds=PATIENCE_S))

    def meet(step):
        ranks.all_reduce(torch.ones(1), group=group)
else:
    import paddle
    import paddle.distributed as ranks

    ranks.init_parallel_env()
    if ranks.get_rank() != 1:
        atexit.register(time.sleep, 5)  # the launcher names only the first exit that it sees

    def meet(step):
        if death == "hangs" and step == 4:
            # Paddle's collectives on CPUs wait for ever. Only the first rank of a new store gives up.
            port = int(os.environ["STORE_PORT"])
            paddle.base.core.TCPStore("127.0.0.1", port, ranks.get_rank() == 0, 3, timeout=PATIENCE_S)
        ranks.all_reduce(paddle.ones([1]))


for step in range(1, 9):
    if step == 4 and ranks.get_rank() == 1:
        time.sleep(1)  # lets rank 0 print the step before
        if death == "raises":
            raise ValueError("a batch has no labels")
        if death == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if death == "hangs":
            time.sleep(600)
        with open("/dev/full", "wb", buffering=0) as checkpoint:
            checkpoint.write(b"weights")
    meet(step)
    if ranks.get_rank() == 0:
        print(f"loss: {1 / step:.4f}, learning_rate: 0.001, global_step: {step}, epoch: 0.1", flush=True)
