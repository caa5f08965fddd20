"""The log formats, and how to tell them apart by content."""

from collections.abc import Iterable

from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.hf_trainer import TrainerConsole, TrainerState
from swanlab_ext.formats.llamafactory import LlamaFactory
from swanlab_ext.formats.megatron import Megatron
from swanlab_ext.formats.mindformers import MindFormers
from swanlab_ext.formats.mindspeed_rl import MindSpeedRL
from swanlab_ext.formats.mindspore import MindSpore
from swanlab_ext.formats.paddlenlp import PaddleNLP
from swanlab_ext.formats.verl import Verl

# Order matters only for files without steps: RL frameworks print Megatron's header too.
FORMATS: tuple[type[LogFormat], ...] = (
    MindSpeedRL,
    Verl,
    Megatron,
    MindFormers,
    MindSpore,
    PaddleNLP,
    TrainerState,
    LlamaFactory,
    TrainerConsole,
)
BY_NAME = {name: format for format in FORMATS for name in format.names}


def detect(blocks: Iterable[str], among: Iterable[type[LogFormat]] = FORMATS) -> type[LogFormat] | None:
    """The format with the most step lines in the first block that has any; else the first whose header is there."""
    formats = list(among)
    headed: set[type[LogFormat]] = set()
    for block in blocks:
        scores = {format: len(format.step_mark.findall(block)) for format in formats if format.step_mark}
        if any(scores.values()):
            return max(scores, key=scores.__getitem__)
        headed.update(f for f in formats if f not in headed and f.header_mark and f.header_mark.search(block))
    return next((format for format in formats if format in headed), None)
