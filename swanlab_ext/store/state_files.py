"""Our own small files. One of JSON carries a version, and is replaced whole or not at all."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import say

if TYPE_CHECKING:
    from filelock import FileLock


def load(path: Path, newest: int = 1) -> dict[str, Any] | None:
    """Return the content. None if the file is missing or damaged: whatever it recorded is then worked out again."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(content, dict) or not isinstance(version := content.pop("version", None), int):
        return None
    check_version(path, version, newest)
    return content


def check_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise SwanLabExtError(
            say(
                "{path} was written by a newer swanlab-ext (format {version}). Upgrade to go on.",
                path=str(path),
                version=version,
            )
        )


def save(path: Path, content: dict[str, Any], version: int = 1) -> None:
    replace_file(path, json.dumps({"version": version, **content}).encode())


def file_lock(path: Path, **options: Any) -> "FileLock":
    """Return a lock that other processes see too. Past its `timeout` it raises `TimeoutError`."""
    from filelock import FileLock  # slow to load, and a command that only reads seldom needs it

    return FileLock(path, **options)


def replace_file(path: Path, content: bytes) -> None:
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        unfinished.write_bytes(content)
        os.replace(unfinished, path)
    finally:
        unfinished.unlink(missing_ok=True)
