"""The `summary/` entries of a run's config, by which SwanLab's table of experiments can sort.

They are config entries and not metrics, because a server cannot overwrite a metric's point.
"""

from swanlab_ext.analysis.figures.throughput import steady_throughput
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run

_SIGNIFICANT_DIGITS = 4


def summary_figures(run: Run) -> dict[str, float | None]:
    """Return the run's steady speed and its last values, exactly. Unknown ones are None."""
    speed = steady_throughput(run)
    loss, reward = run.get(metrics.LOSS), run.get(metrics.REWARD)
    return {
        "tokens_per_s_per_device": speed.tokens_per_s_per_device,
        "samples_per_s": speed.samples_per_s,
        "last_loss": float(loss.values[-1]) if loss else None,
        "last_reward": float(reward.values[-1]) if reward else None,
    }


def summary_config(run: Run, figures: dict[str, float | None] | None = None) -> dict[str, float | None]:
    """Return the config entries, rounded for a table. Give `figures` if they are worked out already.

    Unknown ones are there too, because the table takes the order of its columns from its first run.
    """
    figures = figures or summary_figures(run)
    return {f"summary/{name}": None if value is None else _rounded(value) for name, value in figures.items()}


def _rounded(value: float) -> float:
    """Keep four significant digits, and all digits before the point."""
    if abs(value) >= 10**_SIGNIFICANT_DIGITS:
        return round(value, 0)
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
