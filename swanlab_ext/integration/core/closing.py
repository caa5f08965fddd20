"""The lines that close a training: what `report` would say first of it."""

import sys
import threading
from importlib import import_module

from swanlab_ext.analysis.assessment import Goals, assess
from swanlab_ext.errors import ignoring_errors
from swanlab_ext.language import language_of_locale, translated
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.report.conclusion import closing_lines

_PATIENCE_S = 2.0


def print_closing_lines(run: Run, checkpoints: dict[int, str]) -> None:
    """Print them to standard error. If they fail, or take too long to work out, there are none."""
    lines: list[str] = []

    def work_out() -> None:
        with ignoring_errors():
            saved = set(run.get(metrics.CHECKPOINT).steps.tolist())  # others may be an earlier training's
            own = {step: path for step, path in checkpoints.items() if step in saved}
            (report,) = assess([run], Goals(), checkpoints_on_disk={run: own}).runs
            if run.fact("resumed_from_step") and not run.config.get("best_model_checkpoint"):
                report.best_checkpoint = None  # an earlier launch may have had a better one
            lines.extend([translated(line, language_of_locale()) for line in closing_lines(report)])

    worker = threading.Thread(target=work_out, name="swanlab-ext closing lines", daemon=True)
    worker.start()
    worker.join(_PATIENCE_S)
    with ignoring_errors():
        for line in lines:
            # Every Trainer has tqdm, and its progress bar is still open.
            import_module("tqdm").tqdm.write(f"[swanlab-ext] {line}", file=sys.stderr)
