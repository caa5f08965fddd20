"""Where a run that did not finish can go on: its last checkpoint that was completely saved, before any trouble."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from posixpath import join

from swanlab_ext.analysis.findings.finding import Finding
from swanlab_ext.analysis.window import ends_within
from swanlab_ext.failures.advice import setting_in
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import NUMBERED_ROWS
from swanlab_ext.model.run import Run

_SPOIL_THE_WEIGHTS = ("nonfinite", "divergence", "length_collapse")
_CALLBACKS_LAST_CHECKPOINT = "_last_checkpoint"  # ends a key of the config, after the framework's name
STEPS_BETWEEN_SAVES = ("save_interval", "save_steps", "trainer.save_freq", "save_checkpoint_steps")
_CHECKPOINTS_KEPT = ("save_total_limit", "max_actor_ckpt_to_keep", "keep_checkpoint_max")
# The setting that names the folder for saves tells how a checkpoint in it is named. With other settings,
# such as Megatron's `save`, a job resumes from that folder itself.
_CHECKPOINT_NAMES = {"trainer.default_local_dir": "global_step_{step}", "save_strategy": "checkpoint-{step}"}


@dataclass(frozen=True)
class ResumePoint:
    """A checkpoint to resume from. `report --json` prints these fields."""

    step: int
    path: str | None  # None if the log does not say where checkpoints go
    steps_lost: int  # that were trained after it


def trouble_began(findings: Sequence[Finding]) -> int | None:
    """Return the first step of a lasting NaN, divergence or collapse, or of what led up to one."""
    spoiling = [
        finding for finding in findings if finding.kind in _SPOIL_THE_WEIGHTS and finding.severity == "critical"
    ]
    leads = {finding.led_by for finding in spoiling}
    related = spoiling + [finding for finding in findings if finding.kind in leads and finding.story]
    return min((finding.first_step for finding in related), default=None)


def where_to_resume(run: Run, findings: Sequence[Finding], on_disk: Collection[int] = ()) -> ResumePoint | None:
    """Return the last whole checkpoint from before the trouble. None if the run finished, still runs, or has none."""
    if run.state in ("finished", "running") or not ends_within(run):
        return None
    return resume_point(run, trouble_began(findings), on_disk)


def last_kept_step(run: Run, findings: Sequence[Finding]) -> int | None:
    """Return the step up to which a dead run's work is saved: 0 if none of it is, and None if the log does not tell."""
    if point := where_to_resume(run, findings):
        return point.step
    has_only_spoiled_saves = resume_point(run) is not None
    return 0 if has_only_spoiled_saves or is_known_to_lack_checkpoint(run) else None


def resume_point(run: Run, trouble_from: int | None = None, on_disk: Collection[int] = ()) -> ResumePoint | None:
    """Return the last whole checkpoint of a run that did not finish, or None if its log shows none.

    `trouble_from` is the first step of a NaN or a divergence: the checkpoint must be older.
    `on_disk` has the steps of the checkpoints that the run's folder holds now, if it holds any.
    """
    if run.state == "finished":
        return None
    whole = not_rotated_away(run, {*completed_saves(run), *_resumed_steps(run)})
    steps = [step for step in whole if not on_disk or step in {*on_disk, *_resumed_steps(run)}]
    if trouble_from is not None:
        steps = [step for step in steps if step < trouble_from]
    if not steps:
        return None
    return ResumePoint(steps[-1], _path_of(run, steps[-1]), max(run.last_step - steps[-1], 0))


def is_known_to_lack_checkpoint(run: Run) -> bool:
    """Tell whether the run's settings prove that it saved nothing. If not, a log may only be silent about saves."""
    if metrics.CHECKPOINT in run.series or metrics.SAVE_TIME in run.series or _resumed_steps(run):
        return False
    interval = setting_in(run.config, *STEPS_BETWEEN_SAVES)
    if type(interval) is not int or run.fact(NUMBERED_ROWS):
        return False
    # A Trainer may also save by epoch, or whenever its score is the best so far.
    strategy = str(setting_in(run.config, "save_strategy") or "steps").lower().rpartition(".")[2]
    if strategy != "steps":
        return strategy == "no"
    steps = run.training_steps
    spacing = int(steps[-1] - steps[-2]) if len(steps) > 1 else run.last_step
    began_afresh = len(steps) > 0 and steps[0] <= max(spacing, 1)
    return bool(began_afresh and (interval < 0 or interval >= run.last_step + spacing))


def completed_saves(run: Run) -> set[int]:
    """Return the steps of the checkpoints that were completely saved. Some may have been deleted since."""
    begun = run.get(metrics.CHECKPOINT).steps.tolist()
    confirmed_until = run.fact("saved_step")
    if run.state == "finished" or any(key.endswith(_CALLBACKS_LAST_CHECKPOINT) for key in run.config):
        whole = set(begun)  # a callback marks a save after its end
    elif isinstance(confirmed_until, int):
        whole = {step for step in begun if step <= confirmed_until}
    else:
        whole = {step for step in begun if step < run.last_step}  # training went on, so the save had ended
    timed = run.get(metrics.SAVE_TIME)
    whole.update(timed.steps[timed.values > 0].tolist())
    return whole


def not_rotated_away(run: Run, saved: Collection[int]) -> list[int]:
    """Return the steps of those checkpoints that the run's limit on their number has left, in order."""
    kept = setting_in(run.config, *_CHECKPOINTS_KEPT)
    return sorted(saved)[-kept:] if type(kept) is int and kept > 0 else sorted(saved)


def _resumed_steps(run: Run) -> list[int]:
    """Return the step of the checkpoint that the run itself last resumed from, if any."""
    step = run.fact("resumed_from")
    return [step] if isinstance(step, int) and step > 0 else []


def _path_of(run: Run, step: int) -> str | None:
    is_saved_here = step in run.get(metrics.CHECKPOINT).steps or step in run.get(metrics.SAVE_TIME).steps
    if not is_saved_here:
        return run.fact("load_dir")
    if callbacks_folder := run.fact("output_dir"):
        return join(callbacks_folder, f"checkpoint-{step}")
    folder = run.fact("save_dir")
    if not folder:
        return None
    if name := run.fact("checkpoint_name"):
        return join(folder, f"{name}{step}")
    for setting, name in _CHECKPOINT_NAMES.items():
        if setting_in(run.config, setting) is not None:
            return join(folder, name.format(step=step))
    return folder
