"""What the logs of all Trainers share: the lines around the training, the names of values, and their meaning."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.common.markers import STEP, Event, Marker, count
from swanlab_ext.language import plural, say
from swanlab_ext.model import metrics, token_formulas
from swanlab_ext.model.series import Series

ELAPSED = "perf/elapsed_time_s"
EVAL_RUNTIME = "eval/runtime"
POLICY_LOSS = "train/loss/policy_avg"  # TRL's PPO logs no `loss`

# What the Trainer prints around training. PaddleNLP's prints the same, and the second of a pair is often Unsloth's.
BANNER = (
    Marker("Loading model from ", Event.LOADS, r"(?P<load_dir>\S{0,1000}checkpoint-\d{1,14})/?[ .]"),
    Marker("***** Running training *****", Event.STARTS, once="training"),
    Marker("| Num GPUs used = ", Event.STARTS, once="training"),
    Marker("Continuing training from ", Event.RESUMES, rf".{{0,60}}?global step {STEP}"),
    Marker("Resuming training from ", Event.RESUMES, rf".{{0,60}}?global step {STEP}"),
    Marker("Total train batch size ", Event.FACT, rf"(?:\([^()]{{0,80}}\) )?= {count('global_batch_size')}"),
    Marker("Total batch size ", Event.FACT, rf"(?:\([^()]{{0,80}}\) )?= {count('global_batch_size')}"),
    Marker("Instantaneous batch size per device = ", Event.FACT, count("micro_batch_size")),
    Marker("Batch size per device = ", Event.FACT, count("micro_batch_size")),
    Marker("Total optimization steps = ", Event.FACT, count("total_steps")),
    Marker("Total steps = ", Event.FACT, count("total_steps")),
    Marker("Number of trainable parameters = ", Event.FACT, count("trainable_parameters")),
    Marker("Trainable parameters = ", Event.FACT, count("trainable_parameters")),
    Marker("Gradient Accumulation steps = ", Event.FACT, count("accumulation_steps")),
    Marker("Gradient accumulation steps = ", Event.FACT, count("accumulation_steps")),
    Marker("all params: ", Event.FACT, count("parameters") + " "),
    Marker("world size: ", Event.FACT, count("devices") + ","),
    Marker("Training completed.", Event.ENDS),
)
_SIZES = re.compile(
    rf"Num examples ={count('examples')}|Num Epochs ={count('epochs')}"
    rf"|Num update steps per epoch ={count('steps_an_epoch')}|Total (?:optimization )?steps ={count('total_steps')}"
)
# In an evaluation's row, these tell how far the training is. All else is a score, with or without its prefix.
NO_SCORE = re.compile(
    r"(?:eval|test|train)_.*|.*epoch|(?:global_)?step|iteration|num_input_tokens_seen|total_flos|learning_rate|.*memory.*"
)
_TIB_TO_TERA = 2**40 / 1e12


def trainer_values(numbers: Mapping[str, float]) -> dict[str, float]:
    """Give the numbers of one of a Trainer's log rows their keys. A training row then has `metrics.LOSS`."""
    if "loss" not in numbers and any(name.startswith("eval_") and name.endswith("runtime") for name in numbers):
        unprefixed = {f"eval_{name}": value for name, value in numbers.items() if not NO_SCORE.fullmatch(name)}
        numbers = {name: value for name, value in numbers.items() if NO_SCORE.fullmatch(name)}
        numbers |= {name: value for name, value in unprefixed.items() if name not in numbers}
    values = {metrics.trainer_key(name): value for name, value in numbers.items()}
    if metrics.LOSS not in values:
        if "lm loss" in numbers:  # Megatron-SWIFT
            values[metrics.LOSS] = values.pop(metrics.trainer_key("lm loss"))
        elif POLICY_LOSS in values:
            values[metrics.LOSS] = values[POLICY_LOSS]
    return values


def read_sizes(launch: LoggedLaunch, line: str, sizes: dict[str, float]) -> None:
    """Add what the banner says of the length of an epoch. The first count wins: an evaluation has examples too."""
    if " = " in line and (launch.training_began or "Num Epochs" in line):
        for found in _SIZES.finditer(line):
            name = found.lastgroup or ""
            sizes.setdefault(name, int(found[name].replace(",", "")))
        if "Total steps = " in line:  # Unsloth does not say whether max_steps is given
            sizes["max_steps"] = 1


def evaluations_left_out(count: int) -> str:
    return plural(
        count,
        "1 evaluation was left out, since nothing tells its step",
        "{count:,} evaluations were left out, since nothing tells their steps",
    )


def derive_common(run: Derivation[Any]) -> None:
    """Add the common keys and facts that every Trainer's log gives in the same way."""
    run.alias(metrics.EVAL_TIME, EVAL_RUNTIME)
    run.alias(metrics.LEARNING_RATE, "train/lr")
    run.alias(metrics.GRAD_NORM, "train/global_norm")  # PaddleFormers, under hybrid parallelism
    run.facts["checkpoint_name"] = "checkpoint-"
    # TRL and Megatron-SWIFT time their steps, which is more exact than a clock of whole seconds.
    for key in ("train/step_time", "train/perf/step_s", "train/elapsed_time_per_iteration"):
        run.put(metrics.STEP_TIME, Series.join([run.get(key), run.get(metrics.STEP_TIME)]))
    _derive_from_intervals(run)
    _unmask_filtered_losses(run)
    _devices_from_banner(run)


def _devices_from_banner(run: Derivation[Any]) -> None:
    facts = run.facts
    batch_of_device = facts.get("micro_batch_size", 0) * facts.get("accumulation_steps", 0)
    batch = facts.get("global_batch_size", 0)
    is_stated = "devices" in facts and "devices" not in run.flags
    if is_stated or "global_batch_size" in run.flags:
        return
    if batch and batch_of_device and batch % batch_of_device == 0:
        run.work_out("devices", batch // batch_of_device)


def _unmask_filtered_losses(run: Derivation[Any]) -> None:
    """Turn a loss of 0.0 into NaN where the gradient norm is not finite. The Trainer's filter logs a NaN so."""
    loss = run.get(metrics.LOSS)
    norm = run.get(metrics.GRAD_NORM)
    hidden = (loss.values == 0) & np.isin(loss.steps, norm.steps[~np.isfinite(norm.values)])
    if hidden.any():
        run.put(metrics.LOSS, loss.with_values(np.where(hidden, np.nan, loss.values)))
    elif metrics.GRAD_NORM not in run.series and (loss.values == 0).any():
        run.notices.append(say("The loss is exactly 0.0 at some steps, which is also how the Trainer logs a NaN loss"))


def _derive_from_intervals(run: Derivation[Any]) -> None:
    """Give the common names to the fields that Paddle's Trainer adds to its console and its state."""
    run.alias(metrics.EPOCH, "train/progress_or_epoch")
    run.alias(metrics.SAMPLES_PER_S, "train/interval_samples_per_second")
    run.alias(metrics.TFLOPS, "train/interval_hardware_tflops_per_device", scale=_TIB_TO_TERA)
    run.alias(metrics.PEAK_MEMORY, "train/max_memory_allocated")
    run.tokens_as_logged(token_formulas.PADDLE_KEY)
    runtime = run.get("train/interval_runtime")
    rate = run.get("train/interval_steps_per_second")
    rate = rate.take(rate.values > 0)
    seconds = runtime.at(rate.steps)
    # Both fields are rounded. Together they give the window's steps, and the runtime has more digits.
    steps = np.round(seconds * rate.values)
    run.put(metrics.STEP_TIME, rate.with_values(np.where(steps > 0, seconds / np.maximum(steps, 1), 1 / rate.values)))
    loss = run.get(metrics.LOSS)
    skipped = loss.steps[(loss.values == 0) & np.isnan(runtime.at(loss.steps))]
    if len(runtime) and len(skipped):
        for key in (metrics.LOSS, "train/ppl"):
            run.drop(key, np.isin(run.get(key).steps, skipped))
        run.notices.append(say("The Trainer skipped some steps and logged a loss of 0.0 for them, which is left out"))
