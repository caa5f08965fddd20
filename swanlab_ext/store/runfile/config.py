"""A run's config, as SwanLab keeps it: YAML that gives each key a value, a description and a place."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import say
from swanlab_ext.plain import plain
from swanlab_ext.store import yaml_text

CONFIG_SAVE = 1  # the type of the run file's record that holds or names the config
_NOT_ALIKE = re.compile(r"\\u|\de[-+]|NaN|Infinity")  # to YAML, `1e-05` is text, and an emoji's escapes are wrong
_LONGEST_KEY = 500  # YAML wants the colon within 1,024 characters, and escapes may double a key


def config_file(folder: Path) -> Path:
    return folder / "files" / "config.yaml"


def config_entries(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {key: {"value": value, "desc": "", "sort": place} for place, (key, value) in enumerate(config.items())}


def config_text(config: dict[str, Any]) -> bytes:
    """Return the config as YAML. Where YAML reads an entry's JSON alike, that is written, at a tenth of the cost."""
    pieces = []
    for key, entry in config_entries(config).items():
        text = json.dumps({key: entry})
        if len(key) > _LONGEST_KEY or _NOT_ALIKE.search(text):
            pieces.append(yaml.dump(json.loads(text), Dumper=yaml_text.Dumper, allow_unicode=True, sort_keys=False))
        else:
            pieces.append(text[1:-1] + "\n")
    return ("".join(pieces) or "{}\n").encode()


def config_bytes(run_file: Path, payload: bytes) -> bytes:
    """Return the config in the run file, else the one beside it. The path in its record may be another machine's."""
    file = config_file(run_file.parent)
    return payload or (file.read_bytes() if file.exists() else b"")


def stored_config(run_file: Path, payload: bytes) -> dict[str, Any]:
    """Return a run's config. `payload` is what its run file holds of it, if anything."""
    try:
        entries = yaml.load(config_bytes(run_file, payload), yaml_text.Loader)
        ordered = sorted((entries or {}).items(), key=lambda item: item[1].get("sort", 0))
        return plain({key: entry["value"] for key, entry in ordered})
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, SwanLabExtError):
        file = config_file(run_file.parent)
        raise SwanLabExtError(
            say("{file} is not a SwanLab config. Restore it, or remove it to go on without.", file=str(file))
        ) from None
