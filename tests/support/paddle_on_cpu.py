"""Paddle's model parallelism is made for accelerators. Fill in the few calls that its CPU build lacks."""

import paddle
from paddle.distributed.fleet.meta_parallel import tensor_parallel


def join_columns(tensor, group):
    parts = []
    paddle.distributed.all_gather(parts, tensor.detach(), group=group)
    parts[group.rank] = tensor
    return paddle.concat(parts, axis=-1)


def allow_model_parallelism():
    paddle.distributed.ParallelEnv._device_id = 0
    tensor_parallel.broadcast_input_data = lambda group, *args, **kwargs: (args, kwargs)  # each rank loads the batch
    paddle._C_ops.c_identity = lambda tensor, *_: tensor.clone()
    paddle.distributed.collective._c_concat = join_columns
    for name in ("all_reduce", "send", "recv", "all_gather_into_tensor"):
        plain = getattr(paddle.base.core.ProcessGroupGloo, name)
        setattr(paddle.base.core.ProcessGroupGloo, f"{name}_on_calc_stream", lambda *a, call=plain: call(*a, True))
