"""A run's config, as SwanLab keeps it: YAML that gives each key a value, a description and a place.

The local dashboard's table draws a cell for each key of any run, which takes minutes for a few dozen runs. So the
file that it reads has the facts, a few settings that people compare, and one entry whose text holds all settings.
"""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from swanlab_ext.analysis.settings import data_of, model_of
from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.language import say
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.run import Run
from swanlab_ext.plain import plain
from swanlab_ext.report import summary

CONFIG_SAVE = 1  # the type of the run file's record that holds or names the config
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # libyaml is ten times as fast, if PyYAML was built with it
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NOT_ALIKE = re.compile(r"\\u|\de[-+]|NaN|Infinity")  # to YAML, `1e-05` is text, and an emoji's escapes are wrong
_LONGEST_KEY = 500  # YAML wants the colon within 1,024 characters, and escapes may double a key
_ALL_SETTINGS = f"{PREFIX}all_settings"
_OURS = (summary.PREFIX, PREFIX)
_COMPARED_FACTS = ("group", "tags", "framework", "devices", "device_type", "global_batch_size", "seq_length")
# Each column, and the settings that it shows. The first that a run states counts.
_COMPARED_SETTINGS = {
    "learning_rate": r"(?:lr_schedule\.)?learning_rate|(?:(?:\w+\.actor\.)?optim\.|training\.|actor_config\.)?lr",
    "epochs": r"num_train_epochs|trainer\.total_epochs|runner_config\.epochs|training\.train_epochs",
    "lora_rank": r"lora_r|(?:actor_rollout_ref\.model\.|model\.|model\.model_config\.pet_config\.)?lora_rank",
    "weight_decay": r"(?:actor_rollout_ref\.actor\.optim\.|optim\.|training\.|optimizer\.)?weight_decay",
    "optimizer": r"optim|optimizer|training\.optimizer|optimizer\.type",
    "algorithm": r"algorithm\.adv_estimator|rl_config\.adv_estimator|stage|rlhf_type",
    "seed": r"(?:trainer\.|training\.)?seed",
}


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
            pieces.append(yaml.dump(json.loads(text), Dumper=_DUMPER, allow_unicode=True, sort_keys=False))
        else:
            pieces.append(text[1:-1] + "\n")
    return ("".join(pieces) or "{}\n").encode()


def table_config(run: Run) -> dict[str, Any]:
    """Return the run's config with few keys, for the local dashboard. `stored_config` makes it flat again."""
    settings = {key: value for key, value in run.config.items() if not key.startswith(_OURS)}
    columns = {key: value for key, value in run.config.items() if key.startswith(summary.PREFIX)}
    columns["model"] = model_of(run)
    columns |= {PREFIX + name: run.fact(name) for name in _COMPARED_FACTS}
    columns["dataset"] = data_of(run)
    for name, pattern in _COMPARED_SETTINGS.items():
        columns[name] = next(map(settings.get, filter(re.compile(pattern).fullmatch, settings)), None)
    columns |= {key: value for key, value in run.config.items() if key.startswith(PREFIX)}
    # A text, because the experiment's page shows a nested value as "[object Object]".
    return columns | {_ALL_SETTINGS: json.dumps(settings, ensure_ascii=False)}


def config_bytes(run_file: Path, payload: bytes) -> bytes:
    """Return the config in the run file, else the one beside it. The path in its record may be another machine's."""
    file = config_file(run_file.parent)
    return payload or (file.read_bytes() if file.exists() else b"")


def stored_config(run_file: Path, payload: bytes) -> dict[str, Any]:
    """Return a run's config. `payload` is what its run file holds of it, if anything."""
    try:
        entries = yaml.load(config_bytes(run_file, payload), _LOADER)
        ordered = sorted((entries or {}).items(), key=lambda item: item[1].get("sort", 0))
        config = {key: entry["value"] for key, entry in ordered}
        if settings := config.pop(_ALL_SETTINGS, None):
            facts = {key: value for key, value in config.items() if key.startswith(PREFIX) and value is not None}
            config = (
                {key: config[key] for key in config if key.startswith(summary.PREFIX)} | facts | json.loads(settings)
            )
        return plain(config)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, SwanLabExtError):
        file = config_file(run_file.parent)
        raise SwanLabExtError(
            say("{file} is not a SwanLab config. Restore it, or remove it to go on without.", file=str(file))
        ) from None
