"""The log formats, and how to tell them apart by content. No other package knows a format by name.

Each format is a subclass of `base.LogFormat`, in a module or a package of its own, and is listed in `FORMATS`.
`common/` has what they share. To add one, write the subclass, list it here, and give it a case in tests/fixtures/.
"""

import re
from collections.abc import Collection
from typing import Any

from swanlab_ext.formats import npu_smi
from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.common.markers import SAVES
from swanlab_ext.formats.line_filter import LineFilter
from swanlab_ext.formats.megatron.log import Megatron
from swanlab_ext.formats.mindspeed_rl import MindSpeedRL
from swanlab_ext.formats.mindspore.mindcv import MindCV
from swanlab_ext.formats.mindspore.mindformers import MindFormers
from swanlab_ext.formats.mindspore.monitors import MindSpore
from swanlab_ext.formats.own_lines import OwnLines
from swanlab_ext.formats.tensorboard.reader import TensorBoard
from swanlab_ext.formats.trainer.console import TrainerConsole
from swanlab_ext.formats.trainer.llamafactory import LlamaFactory, LlamaFactoryConsole
from swanlab_ext.formats.trainer.paddlenlp import PaddleNLP
from swanlab_ext.formats.trainer.state import TrainerState
from swanlab_ext.formats.trainer.swift import Swift
from swanlab_ext.formats.verl import EasyR1Console, Verl
from swanlab_ext.pattern_set import PatternSet

Format = type[LogFormat[Any]]

# Order matters only for files without steps: RL frameworks print Megatron's header too.
FORMATS: tuple[Format, ...] = (
    MindSpeedRL,
    Verl,
    EasyR1Console,
    Megatron,
    MindFormers,
    MindCV,
    MindSpore,
    PaddleNLP,
    TrainerState,
    LlamaFactory,
    LlamaFactoryConsole,
    Swift,
    OwnLines,
    TrainerConsole,
    TensorBoard,
)
FOR_EVENT_FILES: Format = TensorBoard
FOR_PATTERNS: Format = OwnLines  # reads a log of which only the user's patterns know the steps
FOR_BARS: Format = TrainerConsole  # reads the errors of a console whose output lacks its steps
TRAINER_ROW = TrainerConsole.row_mark
_MAY_PRINT_TRAINER_ROWS = (PaddleNLP, TrainerState, LlamaFactory, Swift, OwnLines)
BY_NAME = {name: format for format in FORMATS for name in format.names}
# Where a format's name is not that of a framework. Anything may write event files or lines of its own.
_FRAMEWORKS = {
    "hf-console": "Transformers",
    "hf-trainer": "Transformers",
    "llamafactory-console": "llamafactory",
    "easyr1-console": "easyr1",
    "tensorboard": None,
    "pattern": None,
}
FILE_NAMES = {name for format in FORMATS for name in format.file_names}
STEP_MARKS = [TRAINER_ROW, *(format.step_mark for format in FORMATS if format.step_mark)]
_MARKS = [*STEP_MARKS, *(format.header_mark for format in FORMATS if format.header_mark), npu_smi.MARK]
_MARK_SET = PatternSet(mark.pattern for mark in _MARKS)
LINE_FILTER = LineFilter(
    steps=(mark.pattern for mark in STEP_MARKS),
    markers=(re.escape(marker.words) for format in FORMATS for marker in (*format.markers, *SAVES)),
    words=(format.line_words for format in FORMATS if "line_words" in vars(format)),
)


def marks_in(text: str, among: Collection[re.Pattern[str] | None] = _MARKS) -> set[re.Pattern[str]]:
    """Return those of the formats' marks that are found in the text."""
    candidates = (_MARKS[place] for place in _MARK_SET.candidates(text))
    return {mark for mark in candidates if mark in among and mark.search(text)}


def step_mark_of(format: Format, beside: Collection[Format]) -> re.Pattern[str] | None:
    """Return what shows a step of this format in a log that has the steps of the formats `beside` it.

    Several formats print a Trainer's rows, so those show none. Beside another framework's steps they show another job.
    """
    others = set(beside) - {format}
    if format is TrainerConsole and others and others.isdisjoint(_MAY_PRINT_TRAINER_ROWS):
        return TrainerConsole.row_mark
    return format.step_mark


def framework_name(label: str | None) -> str | None:
    """Return what people call the framework that wrote a log of this format."""
    return _FRAMEWORKS.get(label or "", label)


def has_fixed_length(label: str) -> bool:
    """Whether this framework's tokens/s can be worked out from a sequence length."""
    return label not in BY_NAME or label not in BY_NAME[label].without_fixed_length


def logs_mean_loss(label: str) -> bool:
    """Whether a logged loss is the mean since the last one. It is for the Trainers that the callbacks track."""
    return label not in BY_NAME or BY_NAME[label].logs_mean_loss
