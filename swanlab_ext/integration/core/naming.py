"""Name a training's run, and decide whether a resume continues its checkpoint's run or branches from it."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from swanlab_ext import limits
from swanlab_ext.integration.common.process import PROCESS
from swanlab_ext.integration.common.safety import Warnings
from swanlab_ext.reading.sources.folder_names import name_of_folder
from swanlab_ext.store.live.settings import StatedSettings
from swanlab_ext.store.sdk import without_project_variable

_INHERITED = ("project", "workspace", "name", "group")  # from the checkpoint's run


@dataclass(frozen=True)
class TrainerName:
    """The Trainer's `run_name`, or else the name that backfill gives to its output folder."""

    text: str
    is_chosen: bool
    old_text: str  # what older checkpoints have for it: of a folder, only the last part

    @classmethod
    def of(cls, args: Any) -> "TrainerName":
        run_name = getattr(args, "run_name", None)
        if run_name and run_name != args.output_dir:  # some Trainers fill in the folder's whole path
            text = str(run_name)[: limits.NAME_CHARS]
            return cls(text, is_chosen=True, old_text=text)
        folder = Path(os.path.abspath(args.output_dir))
        return cls(name_of_folder(folder)[: limits.NAME_CHARS], is_chosen=False, old_text=folder.name)


class Trial(NamedTuple):
    """One trial of a hyperparameter search."""

    name: str
    search_id: str


def run_to_continue(
    identity: dict[str, Any] | None,
    arguments: dict[str, Any],
    stated: StatedSettings,
    trainer_name: TrainerName,
    warnings: Warnings,
) -> dict[str, Any] | None:
    """Return the checkpoint's identity, unless this is a branch: a finished run, resumed under another name."""
    if not identity or arguments.get("resume") in (False, "never"):
        return None
    parent = identity.get("name")
    parents_trainer_name = identity.get("trainer_name")
    name = stated.name
    trainer_is_renamed = parents_trainer_name not in (trainer_name.text, trainer_name.old_text)
    if not name and trainer_is_renamed and (trainer_name.is_chosen or parent == parents_trainer_name):
        name = trainer_name.text
    if not name or name == parent or stated.id:
        return identity
    if identity.get("finished", True):  # a checkpoint may be too old to say, and a branch overwrites nothing
        message = f"{name!r} is a new experiment, branched from {parent!r} at step {identity['step']}"
        warnings.once("branch", f"{message}. To continue {parent!r} instead, keep its name")
        return None
    message = f"this training continues the unfinished experiment {parent!r}"
    warnings.once("branch", f"{message}. For a new experiment, give the callback resume='never'")
    return identity


def name_the_run(
    arguments: dict[str, Any],
    stated: StatedSettings,
    trainer_name: str,
    trial: Trial | None,
    identity: dict[str, Any] | None,
    has_had_a_run: bool,
) -> dict[str, Any]:
    """Return the arguments with the run's project, name, group and id.

    The callback's arguments win, then SwanLab's settings, then the checkpoint's `identity`, and last the Trainer.
    """
    named = dict(arguments)
    with without_project_variable() as project:
        defaults = {"project": project, "name": trainer_name}
    run_id = stated.id
    if identity and run_id in (None, identity["id"]):
        run_id = identity["id"]
        defaults |= {name: identity[name] for name in _INHERITED if identity.get(name)}
    elif run_id in PROCESS.ids_used and not identity and (has_had_a_run or "id" not in arguments):
        # A second training must not be spliced into the first.
        run_id = secrets.token_hex(8)
        named["resume"] = "allow"
    named |= {name: defaults[name] for name in _INHERITED if not getattr(stated, name) and defaults.get(name)}
    if trial:
        base = stated.name or defaults["name"] or "search"
        named |= {"name": f"{base}-{trial.name}", "group": stated.group or f"{base}-{trial.search_id}"}
    if run_id:
        must_resume = stated.resume == "must" and named.get("resume", "must") == "must"
        named |= {"id": run_id, "resume": "must" if must_resume else "allow"}
    return named
