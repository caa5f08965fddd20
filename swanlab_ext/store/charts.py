"""The order of an experiment's charts, and their sections."""

import re
from collections.abc import Iterable

from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run

OVERVIEW = "overview"
HARDWARE = "npu"
_CONSTANTS = "constants and counters"
_OVERVIEW_KEYS = (
    metrics.REWARD,
    metrics.LOSS,
    metrics.EVAL_REWARD,
    metrics.EVAL_LOSS,
    metrics.TOKENS_PER_S,
    metrics.SAMPLES_PER_S,
    metrics.STEP_TIME,
)
_FIRST_KEYS = (*_OVERVIEW_KEYS, metrics.GRAD_NORM, metrics.LEARNING_RATE)
_SECTIONS = (OVERVIEW, "eval", "final", "test", "train", "rl", "perf", "health", "events", None, _CONSTANTS, HARDWARE)
_COUNTER = re.compile(
    r"/(?:global_step|epoch|progress_or_epoch|(?:consumed|number_of)_\w+|elapsed_time_s)$|/num_(?:input_)?tokens|/total_tokens$"
)
_TELLING_IF_CONSTANT = ("health/", "events/", metrics.GRAD_NORM, *metrics.EVALUATION_PREFIXES)
_FEWEST_POINTS_OF_A_CONSTANT = 3


def section_of(key: str) -> str:
    """Return the section that SwanLab itself gives to a key, which a server goes by."""
    return key.partition("/")[0] if "/" in key else ""


def local_section(key: str, run: Run | None = None) -> str:
    """Return a key's section in the local dashboard. Give the run for a chart that shows no other."""
    if key in _OVERVIEW_KEYS:
        return OVERVIEW
    if key.startswith(metrics.SYSTEM_PREFIX):
        return HARDWARE
    if _COUNTER.search(key) or key.startswith("single_value/"):
        return _CONSTANTS
    if run and run.state != "running" and not key.startswith(_TELLING_IF_CONSTANT):
        values = run.get(key).values
        if len(values) >= _FEWEST_POINTS_OF_A_CONSTANT and values.min() == values.max():
            return _CONSTANTS
    return section_of(key) or "default"


def in_chart_order(keys: Iterable[str], run: Run) -> list[str]:
    """Put the loss or reward, the evaluation and the throughput first, and constants and counters last."""

    def place(key: str) -> tuple[int, int, str]:
        section = local_section(key, run)
        within = _FIRST_KEYS.index(key) if key in _FIRST_KEYS else len(_FIRST_KEYS)
        return _SECTIONS.index(section if section in _SECTIONS else None), within, key

    return sorted(keys, key=place)
