"""How a run differs from its stored version, and what that means on a server, which cannot overwrite a point."""

from dataclasses import dataclass

import numpy as np

from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.curves import FOUR_DIGITS, are_close
from swanlab_ext.model.notices import some
from swanlab_ext.model.run import Run
from swanlab_ext.store.runfile.manifest import Manifest

_REVISED_ROWS = 3  # at the end of a running job's log, which may read otherwise once it has gone on


@dataclass(frozen=True)
class _Change:
    """Stored values that the run no longer has."""

    first_step: int
    keys: list[str]


def carry_over(manifest: Manifest, earlier: Manifest, run: Run, stored: Run | None, is_followed: bool) -> str | None:
    """Give the new manifest the run's place on servers. Return a notice if stored values were corrected.

    New steps, keys and times go into the same experiment. So does whatever a followed job does, however often it
    restarts. Any other change needs a new experiment, which supersedes the old one.
    """
    manifest.server_id = earlier.server_id
    manifest.superseded = earlier.superseded
    manifest.rollbacks = earlier.rollbacks
    if earlier.is_extended_by(run):
        return None
    if stored and _has_only_other_times(run, stored):
        return say(
            "The times differ from the stored ones, and replace them. A server keeps those of the points that it has"
        )
    change = _first_change(run, stored) if stored else None
    is_correction = bool(change and stored and _is_correction(change, run, stored, manifest, earlier))
    stays = is_followed or earlier.is_followed
    if is_correction:
        stays = is_followed and manifest.read_by == earlier.read_by  # the logs have changed, not our reading of them
    if stays:
        manifest.rollbacks = earlier.rollbacks + ([change.first_step] if change else [])
    else:
        manifest.superseded = [*earlier.superseded, earlier.server_id]
        manifest.rollbacks = []
        manifest.server_id = manifest.superseding_id(manifest.superseded)
    return _notice_of(change, stays) if change and is_correction else None


def _has_only_other_times(run: Run, stored: Run) -> bool:
    """Tell whether the run begins with every stored step and value, as after another `--tz`."""
    for key, before in stored.series.items():
        now = run.get(key).take(slice(len(before)))
        if not (np.array_equal(now.steps, before.steps) and np.array_equal(now.values, before.values)):
            return False
    return True


def _first_change(run: Run, stored: Run) -> _Change | None:
    """Compare every stored point with the run's. Points that were only thinned away have not changed."""
    first_steps = {}
    for key, before in stored.series.items():
        if key.startswith(metrics.SYSTEM_PREFIX):
            continue
        now = run.get(key).at(before.steps)
        has_changed = ~are_close(now, before.values, FOUR_DIGITS)  # a second record may only have more digits
        if run.fact("thinned_to"):
            has_changed &= ~np.isnan(now) | (before.steps > run.last_step)
        if has_changed.any():
            first_steps[key] = int(before.steps[has_changed][0])
    return _Change(min(first_steps.values()), sorted(first_steps, key=first_steps.__getitem__)) if first_steps else None


def _is_correction(change: _Change, run: Run, stored: Run, manifest: Manifest, earlier: Manifest) -> bool:
    """Tell whether the change is more than a rollback, or than another reading of the last rows."""
    has_new_launch = run.fact("restarts") != stored.fact("restarts") or set(manifest.launch_ids) - set(
        earlier.launch_ids
    )
    next_rows = run.training_steps[run.training_steps >= change.first_step]
    restarts = run.get(metrics.RESTART).steps
    if has_new_launch and len(restarts) and len(next_rows) and restarts[0] <= next_rows[0]:
        return False
    is_at_the_end = (stored.training_steps >= change.first_step).sum() <= _REVISED_ROWS
    return not (is_at_the_end and manifest.read_by == earlier.read_by)


def _notice_of(change: _Change, stays: bool) -> str:
    what = some(change.keys)
    if stays:
        return say(
            "From step {step:,} on, the values of {keys} differ from the stored ones, and replace them. "
            "A server keeps those that it has, and names their steps in run/abandoned_on_server",
            step=change.first_step,
            keys=what,
        )
    return say(
        "From step {step:,} on, the values of {keys} differ from the stored ones, and replace them. "
        "On a server the run becomes a new experiment, which names the old one in run/supersedes",
        step=change.first_step,
        keys=what,
    )
