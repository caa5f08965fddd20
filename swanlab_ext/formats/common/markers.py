"""Lines that mark a start, a resume, a save or an end, or state a fact. Each format has a table of its own."""

from enum import Enum, auto

from swanlab_ext.lazy_regex import lazy_regex


class Event(Enum):
    """What a marker tells of its launch."""

    FACT = auto()  # counts only before the first step
    HEADER = auto()  # the program is starting
    LOADS = auto()  # a checkpoint, which no launch does once it has begun to train
    RESUMES = auto()  # from `step`. Without one, it starts afresh
    STARTS = auto()
    SAVES = auto()  # at `step`, or else at the last one. The checkpoint is whole if the training goes on
    BEGINS_SAVE = auto()  # the checkpoint is whole only once `ENDS_SAVE` follows
    ENDS_SAVE = auto()
    ENDS = auto()


class Marker:
    """A line with these `words`, and then a match of the pattern `rest`.

    Its group `step` is the event's step. Any other group is a fact.
    `once` names a line that no launch prints twice.
    """

    def __init__(self, words: str, event: Event, rest: str = "", once: str | None = None) -> None:
        self.words = words
        self.event = event
        self.rest = lazy_regex(rest)
        self.once = once


def count(name: str) -> str:
    """Return the pattern of a whole number that is not cut short. It may have commas between its thousands."""
    return rf" *(?P<{name}>\d{{1,14}}(?:,\d{{3}}){{0,5}})(?![\d\0]|,[\d\0])"


TEXTS = ("model", "load_dir", "save_dir", "checkpoint_name")  # all other facts are counts
STEP = count("step")
# A job resumes from such a checkpoint's own folder, but from the one above an `iter_0000040`.
_CHECKPOINT = (
    rf"(?P<save_dir>.{{0,1000}}?)/?(?:(?P<checkpoint_name>checkpoint-|global_step_)|iter_){STEP}"
    r"(?!\S{0,1000}/(?:checkpoint-|global_step_|iter_)\d)"
)
_AT_ITERATION = rf"\w+ iteration{STEP} (?:to (?P<save_dir>[^\s\0]{{1,1000}})(?:\s|$))?"

# These count in every format, since one framework often saves through another.
SAVES = (
    Marker("Saving model checkpoint to ", Event.SAVES, _CHECKPOINT),  # the Trainers
    Marker(" saved in ", Event.SAVES, _CHECKPOINT),  # `save_pretrained`
    Marker("Checkpoint saved to ", Event.ENDS_SAVE, _CHECKPOINT),  # LLaMA-Factory v1
    Marker("local_global_step_folder: ", Event.SAVES, _CHECKPOINT),  # VeRL
    Marker("Saving checkpoint to: ", Event.SAVES, _CHECKPOINT),  # VeRL's SFT
    Marker("Saving model to ", Event.SAVES, _CHECKPOINT),  # EasyR1
    Marker("Saving model to ", Event.SAVES, r"(?P<save_dir>.{1,1000})/[^/]{1,200}-\d{1,6}_\d{1,8}\.ckpt"),  # MindCV
    Marker("saving checkpoint ", Event.BEGINS_SAVE, _AT_ITERATION),  # Megatron
    Marker("saved checkpoint ", Event.ENDS_SAVE, _AT_ITERATION),
    Marker("Saved checkpoint to ", Event.ENDS_SAVE, _CHECKPOINT),  # the FSDP2 trainers of MindSpeed-LLM and -MM
    Marker("Saving ckpt", Event.SAVES),  # MindSpore Transformers
    Marker("saved checkpoint from step '", Event.ENDS_SAVE, rf"{STEP}' to '(?P<save_dir>[^']{{1,1000}})'"),
)
