"""The settings in which runs differ: all of them, and the few that tell the runs of a sweep apart."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from swanlab_ext.model import metrics
from swanlab_ext.model.facts import PREFIX, short_model_name
from swanlab_ext.model.run import Run

PeakOf = Callable[[Run], float | None]  # gives a run's peak learning rate

# What we note about a run, and what came of it. Neither is a setting.
_NO_SETTING = re.compile(
    rf"summary/.*|{PREFIX}(?:failure.*|started_at|finished_at|notices|times|time_zone|tokens_\w+|restarts"
    r"|abandoned_steps|peak_memory_gb|source|own_peak_tflops|rank_hosts|host|pid|process_started_at|thinned_to|url"
    r"|group|tags|saved_step|reached_step|numbered_rows)"
)
# Settings that say where things are and what they are called, and results that a framework keeps among its settings.
_NOISE = re.compile(
    r"(?:^|[._/-])(?:dirs?|paths?|files?|folder|port|addr|address|host|hostname|url|ip|id|uuid|pid|time|timestamp|date"
    r"|save|load|resume\w*|resumed_from_step|(?:run|job|exp|experiment|project)_?name|wandb|swanlab|tensorboard|hub"
    r"|report_to|(?:local|node|process|global)_(?:rank|index)|best_\w+|last_model_checkpoint|total_flos|global_step"
    r"|num_input_tokens_seen|stateful_callbacks|is_\w+_zero|parameters|parameter_info|log|logging|device)(?:$|[._/-])"
    r"|^(?:epoch|rank)$"
)
_PLACE = re.compile(r"^(?:[~.]{0,2}/|[A-Za-z]:\\|\w+://)|/.*/|\d\.\d+\.\d+\.\d+")
_MODEL_PATHS = ("model", "model_name", "model_id")  # the short name is shown in their place
_LEARNING_RATE = re.compile(r"(?:^|[._])(?:lr|learning_rate)$")
# The settings that people sweep, most telling first.
_USUALLY_SWEPT = (_LEARNING_RATE, re.compile(r"^model$"), re.compile(r"batch|lora|epochs|dataset|beta|kl_|length"))
_TUNED = re.compile(r"lora_(?:r|rank|alpha)$|epochs$|beta$|kl_\w*coef$|weight_decay$|warmup_ratio$")
_DATA_SETTINGS = ("data.train_files", "dataset", "dataset_name", "data_path", "megatron_training.data_path")


def changed_settings(runs: list[Run]) -> dict[str, list[Any]]:
    """Return the settings that at least two runs state, and not alike. None stands where a run does not state one."""
    changed = {}
    for key in dict.fromkeys(key for run in runs for key in run.config):
        stated = [run.config[key] for run in runs if key in run.config]
        if any(value != stated[0] for value in stated) and not _NO_SETTING.fullmatch(key):
            changed[key] = [run.config.get(key) for run in runs]
    return dict(sorted(changed.items(), key=lambda item: not item[0].startswith(PREFIX)))


def one_sided_settings(one: Run, other: Run) -> dict[str, list[Any]]:
    """Return the settings that only one of the two states. A fused kernel is often turned on so."""
    keys = [key for key in (*one.config, *other.config) if (key in one.config) != (key in other.config)]
    of_framework = [key for key in keys if not key.startswith(("summary/", PREFIX))]
    stated = {key: [one.config.get(key), other.config.get(key)] for key in of_framework}
    return {key: values for key, values in stated.items() if values != [None, None]}


def peak_learning_rate(run: Run) -> float | None:
    """Return it to two digits, since the very peak is seldom logged. None while the warm-up lasts."""
    rates = run.get(metrics.LEARNING_RATE).values
    if len(rates) < 2 or rates.argmax() == len(rates) - 1:
        return None
    return float(f"{rates.max():.2g}")


def telling_settings(runs: list[Run], peak_of: PeakOf = peak_learning_rate) -> dict[Run, dict[str, Any]]:
    """Return each run's values of the settings that differ within its framework, without paths, ports and names."""
    result: dict[Run, dict[str, Any]] = {}
    for framework in {run.format for run in runs}:
        group = [run for run in runs if run.format == framework]
        columns = _telling_columns(group, peak_of)
        for place, run in enumerate(group):
            result[run] = {key: values[place] for key, values in columns.items() if values[place] is not None}
    return result


def _telling_columns(runs: list[Run], peak_of: PeakOf) -> dict[str, list[Any]]:
    changed = {
        key: values
        for key, values in changed_settings(runs).items()
        if not key.endswith(_MODEL_PATHS) and not _NOISE.search(key.lower())
        if not any(_PLACE.search(str(value)) for value in values)
    }
    columns = {key: values for key, values in changed.items() if not key.startswith(PREFIX)}
    # A fact mostly repeats one of the framework's own settings, and so may a data set's short name.
    others = {key.removeprefix(PREFIX): values for key, values in changed.items() if key.startswith(PREFIX)}
    others["model"] = [model_of(run) for run in runs]
    others["dataset"] = [data_of(run) for run in runs]
    if not any(map(_LEARNING_RATE.search, columns)):  # a Trainer's state file has the curve, but not the setting
        others["peak_learning_rate"] = list(map(peak_of, runs))
    for name, values in others.items():
        if len({repr(value) for value in values if value is not None}) > 1 and values not in columns.values():
            columns.setdefault(name, values)
    return dict(sorted(columns.items(), key=lambda item: interest_in(item[0])))


def swept_settings(one: Run, other: Run) -> list[str]:
    """Return the tuned settings in which two runs differ. A move to other devices changes none of these."""
    settings = telling_settings([one, other])
    return [
        key for key in settings[one] if key in settings[other] and (_LEARNING_RATE.search(key) or _TUNED.search(key))
    ]


def interest_in(key: str) -> int:
    """Return a sort key that puts the most telling settings first."""
    return next((place for place, pattern in enumerate(_USUALLY_SWEPT) if pattern.search(key)), len(_USUALLY_SWEPT))


def model_of(run: Run) -> str | None:
    """Return the short name of the run's model."""
    name = run.fact("model")
    return short_model_name(str(name)) if name else None


def data_of(run: Run) -> str | None:
    """Return a short name of the training data: the ends of its paths, which stay the same on another machine."""
    stated = next(filter(None, map(run.config.get, _DATA_SETTINGS)), None)
    if stated is None:
        return None
    paths = stated if isinstance(stated, list) else [stated]
    return ", ".join("/".join(PurePosixPath(str(path)).parts[-2:]).lstrip("/") for path in paths)
