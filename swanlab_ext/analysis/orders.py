"""The orders of `list --sort`. They stand apart so that `--help` need not load the analysis."""

from typing import NamedTuple


class Order(NamedTuple):
    """A field of a row, and whether its largest value comes first."""

    field: str
    largest_first: bool


ORDERS = {
    "date": Order("started_at", True),
    "name": Order("name", False),
    "eval": Order("best_eval", False),  # each evaluation metric has its own direction
    "throughput": Order("tokens_per_s_per_device", True),
    "samples": Order("samples_per_s", True),
    "loss": Order("last_loss", False),
    "reward": Order("last_reward", True),
    "steps": Order("last_step", True),
    "devices": Order("devices", True),
}
