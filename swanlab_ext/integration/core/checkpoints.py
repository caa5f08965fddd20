"""The run's identity, kept in each checkpoint so that a resume continues its experiment."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from swanlab_ext.store import state_files

IDENTITY_FILE = "swanlab_ext.json"


def _folders(args: Any, step: int | str) -> list[Path]:
    """Return the checkpoints of a step, or with `*` of all. Each trial of a search saves below a folder of its own."""
    output = Path(args.output_dir)
    return [*output.glob(f"checkpoint-{step}"), *output.glob(f"run-*/checkpoint-{step}")]


def on_disk(args: Any) -> dict[int, str]:
    """Return the checkpoints in the Trainer's own output folder, by step."""
    steps = {folder.name.partition("-")[2]: folder for folder in Path(args.output_dir).glob("checkpoint-*")}
    return {int(step): str(folder) for step, folder in steps.items() if step.isdecimal()}


def just_saved(args: Any, step: int) -> Path | None:
    """Return the newest checkpoint of this step."""
    return max(_folders(args, step), key=lambda folder: folder.stat().st_mtime_ns, default=None)


def save_identity(folder: Path, identity: dict[str, Any], at_step: Mapping[str, float]) -> None:
    """Write the identity into a checkpoint. `at_step` is what the run holds at the checkpoint's step."""
    numbers = {key: value for key, value in at_step.items() if math.isfinite(value)}
    held = {"keys_at_step": sorted(at_step), "values_at_step": numbers}
    state_files.save(folder / IDENTITY_FILE, identity | held | {"finished": False})


def values_at_step(identity: dict[str, Any]) -> dict[str, float]:
    """Return what `save_identity` was given as `at_step`."""
    return dict.fromkeys(identity.get("keys_at_step", ()), math.nan) | identity.get("values_at_step", {})


def mark_finished(args: Any, run_id: str) -> None:
    """Note in each of this run's checkpoints that it has ended well."""
    for folder in _folders(args, "*"):
        identity = state_files.load(folder / IDENTITY_FILE)
        if identity and identity.get("id") == run_id:
            before = folder.stat()
            state_files.save(folder / IDENTITY_FILE, identity | {"finished": True})
            os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))  # a Trainer deletes the oldest by this


def load_identity(given: Path | None, args: Any, step: int) -> dict[str, Any] | None:
    """Read the identity from the checkpoint that the Trainer was given, wherever that has been moved."""
    identity = state_files.load((given or Path(args.output_dir, f"checkpoint-{step}")) / IDENTITY_FILE)
    return identity if identity and identity.get("step") == step and isinstance(identity.get("id"), str) else None
