"""Synthetic event files, made by TensorBoard's own writer with the tags that the frameworks use."""

from datetime import timezone

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.summary.writer.event_file_writer import EventFileWriter


def write_events(folder, scalars, texts=None, first_step=0):
    """`scalars` are tags, steps, values and times."""
    before = set(folder.glob("*tfevents*"))
    writer = EventFileWriter(str(folder), max_queue_size=1000)
    for name, text in (texts or {}).items():
        tensor = TensorProto(dtype="DT_STRING", string_val=[str(text).encode()])
        value = Summary.Value(tag=f"{name}/text_summary", tensor=tensor)
        writer.add_event(Event(step=first_step, summary=Summary(value=[value])))
    for tag, step, number, time in scalars:
        value = Summary.Value(tag=tag, simple_value=number)
        writer.add_event(Event(step=step, wall_time=time, summary=Summary(value=[value])))
    writer.close()
    (file,) = set(folder.glob("*tfevents*")) - before
    return file


def megatron_events(folder, job):
    def scalars():
        for s in job.steps():
            tags = {"learning-rate": s.lr, "batch-size": job.batch, "lm loss": s.loss, "grad-norm": s.grad_norm}
            for tag, value in (tags | {"params-norm": 900.0}).items():
                yield tag, s.number, value, seconds_of(s)
                yield f"{tag} vs samples", s.number * job.batch, value, seconds_of(s)
            yield "iteration-time", s.number, s.seconds, seconds_of(s)
        yield "lm loss validation", s.number, 1.5, seconds_of(s)

    settings = {
        "world_size": job.devices,
        "seq_length": job.length,
        "train_iters": job.total,
        "wandb_api_key": "made-up-1",
    }
    return write_events(folder, scalars(), settings, job.first - 1)


def seconds_of(step):
    return step.time.replace(tzinfo=timezone.utc).timestamp()
