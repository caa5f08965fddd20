"""What the logs of all Trainers share: the lines around the training, the names of values, and their meaning."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.language import plural, say
from swanlab_ext.model import metrics, token_formulas
from swanlab_ext.model.series import Series

ELAPSED = "perf/elapsed_time_s"
EVAL_RUNTIME = "eval/runtime"
POLICY_LOSS = "train/loss/policy_avg"  # TRL's PPO logs no `loss`

_COUNT = r"([\d,]{1,20})(?![\d,\0])"
# The second names are Unsloth's.
_BANNER_FACTS = {
    "global_batch_size": re.compile(rf"Total (?:train )?batch size (?:\([^()]{{0,80}}\) )?= {_COUNT}"),
    "micro_batch_size": re.compile(rf"(?:Instantaneous b|B)atch size per device = {_COUNT}"),
    "total_steps": re.compile(rf"Total (?:optimization )?steps = {_COUNT}"),
    "trainable_parameters": re.compile(rf"(?:Number of t|T)rainable parameters = {_COUNT}"),
    "accumulation_steps": re.compile(rf"Gradient [Aa]ccumulation steps = {_COUNT}"),
    "parameters": re.compile(r"all params: ([\d,]{1,20}) "),
    "devices": re.compile(r"world size: (\d{1,7}),"),
}
_SIZES = {
    "examples": re.compile(rf"Num examples = {_COUNT}"),
    "epochs": re.compile(rf"Num Epochs = {_COUNT}"),
    "steps_an_epoch": re.compile(rf"Num update steps per epoch = {_COUNT}"),
    "total_steps": _BANNER_FACTS["total_steps"],
}
_RESUME = re.compile(r"(?:Continuing|Resuming) training from .{0,60}?global step (\d{1,14})(?![\d\0])")
_LOADED = re.compile(r"Loading model from (\S{0,1000}checkpoint-\d{1,14})/?[ .]")
_SAVED = re.compile(r"Saving model checkpoint to (.{0,1000}?)/?checkpoint-(\d{1,14})(?![\d\0])")
_TIB_TO_TERA = 2**40 / 1e12


def trainer_values(numbers: Mapping[str, float]) -> dict[str, float]:
    """Give the numbers of one of a Trainer's log rows their keys. A training row then has `metrics.LOSS`."""
    values = {metrics.trainer_key(name): value for name, value in numbers.items()}
    if metrics.LOSS not in values:
        if "lm loss" in numbers:  # Megatron-SWIFT
            values[metrics.LOSS] = values.pop(metrics.trainer_key("lm loss"))
        elif POLICY_LOSS in values:
            values[metrics.LOSS] = values[POLICY_LOSS]
    return values


def read_banner(log: LogFormat[Any], line: str) -> None:
    """Read the lines that the Trainer prints around training. PaddleNLP's Trainer prints the same."""
    if "Training completed." in line:
        log.training_ends()
    elif "***** Running training *****" in line or "| Num GPUs used = " in line:
        log.header("training")
        log.training_starts(line)
    elif "ing training from" in line and (found := _RESUME.search(line)):
        log.launch.resumed_from = int(found[1])
    elif "Loading model from" in line and (found := _LOADED.search(line)):
        if log.launch.training_began:
            log.relaunch()
        log.header()
        log.launch.facts["load_dir"] = found[1]
    elif "Saving model" in line and (found := _SAVED.search(line)):
        log.saves_checkpoint(int(found[2]), folder=found[1])
    elif not log.has_trained and (" = " in line or "params:" in line or "world size:" in line):
        log.launch.facts.update(_counts_in(line, _BANNER_FACTS))


def read_sizes(launch: LoggedLaunch, line: str, sizes: dict[str, float]) -> None:
    """Add what the banner says of the length of an epoch. The first count wins: an evaluation has examples too."""
    if " = " in line and (launch.training_began or "Num Epochs" in line):
        for name, count in _counts_in(line, _SIZES).items():
            sizes.setdefault(name, count)
        if "Total steps = " in line:  # Unsloth does not say whether max_steps is given
            sizes["max_steps"] = 1


def _counts_in(line: str, patterns: Mapping[str, re.Pattern[str]]) -> dict[str, int]:
    counts = {}
    for name, pattern in patterns.items():
        if (found := pattern.search(line)) and (digits := found[1].replace(",", "")):
            counts[name] = int(digits)
    return counts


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
    run.facts["checkpoint_name"] = "checkpoint-"
    # TRL and Megatron-SWIFT time their steps, which is more exact than a clock of whole seconds.
    for key in ("train/step_time", "train/elapsed_time_per_iteration"):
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
