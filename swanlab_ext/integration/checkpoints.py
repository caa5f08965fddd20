"""The run's identity, kept in each checkpoint so that a resume continues its experiment."""

from pathlib import Path
from typing import Any

from swanlab_ext.integration.framework import Framework
from swanlab_ext.store import state_files

IDENTITY_FILE = "swanlab_ext.json"


def just_saved(args: Any, step: int) -> Path | None:
    """The trials of a search save below folders of their own."""
    output = Path(args.output_dir)
    folders = [output / f"checkpoint-{step}", *output.glob(f"run-*/checkpoint-{step}")]
    return max((folder for folder in folders if folder.is_dir()), key=lambda f: f.stat().st_mtime_ns, default=None)


def save_identity(folder: Path, identity: dict[str, Any]) -> None:
    state_files.save(folder / IDENTITY_FILE, identity)


def load_identity(framework: Framework, args: Any, step: int) -> dict[str, Any] | None:
    """From the checkpoint that the Trainer was given, wherever that has been moved."""
    given = [variables.get("resume_from_checkpoint") for variables in framework.trainer_frames()]
    paths = [Path(path) for path in [*given, args.resume_from_checkpoint] if isinstance(path, str | Path)]
    folder = paths[0] if paths else Path(args.output_dir, f"checkpoint-{step}")
    identity = state_files.load(folder / IDENTITY_FILE)
    return identity if identity and identity.get("step") == step and isinstance(identity.get("id"), str) else None
