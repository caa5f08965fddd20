"""The Hugging Face Trainer's `trainer_state.json`, and its console log, which names no steps."""

import json
import re
from typing import Any

import numpy as np

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.derive import Derivation
from swanlab_ext.formats.literals import json_numbers, python_literal, whole_number
from swanlab_ext.formats.scan import CUT
from swanlab_ext.model import metrics
from swanlab_ext.plain import flatten, plain

_BANNER_FACTS = {
    "global_batch_size": re.compile(r"Total train batch size \([^()]{0,80}\) = ([\d,]{1,20})(?![\d,\0])"),
    "micro_batch_size": re.compile(r"Instantaneous batch size per device = ([\d,]{1,20})(?![\d,\0])"),
    "total_steps": re.compile(r"Total optimization steps = ([\d,]{1,20})(?![\d,\0])"),
    "trainable_parameters": re.compile(r"Number of trainable parameters = ([\d,]{1,20})(?![\d,\0])"),
    "accumulation_steps": re.compile(r"Gradient Accumulation steps = ([\d,]{1,20})(?![\d,\0])"),
    "parameters": re.compile(r"all params: ([\d,]{1,20}) "),
    "devices": re.compile(r"world size: (\d{1,7}),"),
}
_RESUME = re.compile(r"Continuing training from global step (\d{1,14})(?![\d\0])")
_SAVED = re.compile(r"Saving model checkpoint to .{0,1000}?checkpoint-(\d{1,14})(?![\d\0])")


def read_banner(log: LogFormat, line: str) -> None:
    """The lines that the Trainer prints around training. PaddleNLP's Trainer prints the same."""
    if "Training completed." in line:
        log.launch.finished = True
    elif "***** Running training *****" in line:
        log.header("training")
        log.training_starts(line)
    elif "Continuing training" in line and (found := _RESUME.search(line)):
        log.launch.resumed_from = int(found[1])
    elif "Saving model" in line and (found := _SAVED.search(line)):
        log.launch.add_extra({metrics.CHECKPOINT: 1.0}, int(found[1]))
    elif not log.launch.steps and (" = " in line or "params:" in line or "world size:" in line):
        for fact, pattern in _BANNER_FACTS.items():
            if (found := pattern.search(line)) and (digits := found[1].replace(",", "")):
                log.launch.facts[fact] = int(digits)


def unmask_filtered_losses(run: Derivation) -> None:
    """The Trainer's default filter logs a NaN loss as 0.0. The gradient norm gives it away."""
    loss, norm = run.get(metrics.LOSS), run.get(metrics.GRAD_NORM)
    hidden = (loss.values == 0) & np.isin(loss.steps, norm.steps[~np.isfinite(norm.values)])
    if hidden.any():
        run.put(metrics.LOSS, loss.with_values(np.where(hidden, np.nan, loss.values)))
    elif not norm and len(loss) > 1 and loss.values[-1] == 0:
        run.notices.append("The loss ends at exactly 0.0, which is also how the Trainer logs a NaN loss")


class TrainerConsole(LogFormat):
    names = ("hf-console",)
    step_mark = None
    header_mark = re.compile(r"\[(?:INFO|WARNING)\|(?:\w{1,60}\.py:\d+\]|\d{4}-\d\d-\d\d )|\{'loss': ")

    def read_step(self, line: str) -> bool:
        start = line.find("{'loss': ")
        row = python_literal(line[start : line.find("}", start) + 1]) if start >= 0 else None
        if not isinstance(row, dict):
            return False
        self.launch.loose_rows.append({metrics.trainer_key(name): v for name, v in json_numbers(row).items()})
        self._failures.training_goes_on(self.launch)
        return True

    def read_other(self, line: str) -> None:
        if "world size:" in line and "training" in self.launch.traits:
            self.relaunch()
        read_banner(self, line)
        if "Config {" in line and "Model config" in line and not self.launch.config:
            self.collect_dump(line, line.rindex("{"))


class TrainerState(LogFormat):
    names = ("hf-trainer",)
    step_mark = re.compile(r'"log_history"\s{0,9}:')
    whole_document = True

    def read_step(self, line: str) -> bool:
        state = self._load(line.replace(CUT, ""))
        history = state.pop("log_history")
        self.launch.config.update(flatten(plain({k: v for k, v in state.items() if k != "stateful_callbacks"})))
        for row in history:
            if not isinstance(row, dict) or (step := whole_number(row.get("step"))) is None:
                self.problem("of log_history had no step")
                continue
            values = {metrics.trainer_key(name): value for name, value in json_numbers(row).items() if name != "step"}
            if metrics.LOSS in values:
                self.row(step, None, tuple(values), values.values())
                continue
            values.pop(metrics.EPOCH, None)
            self.launch.add_extra(values, step)
            if "train_loss" in row:
                self.launch.finished = True
        self.launches[0].resumed_from = 0  # a resumed Trainer carries its history along
        return True

    @staticmethod
    def derive(run: Derivation) -> None:
        unmask_filtered_losses(run)

    @staticmethod
    def _load(text: str) -> dict[str, Any]:
        opening = re.search(r'^\s{0,80}\{\s{0,200}"', text, re.MULTILINE)
        try:
            state = json.JSONDecoder().raw_decode(text, text.index("{", opening.start() if opening else 0))[0]
        except (ValueError, RecursionError) as error:
            raise SwanLabExtError(f"it is not whole JSON ({error}); use the copy in an earlier checkpoint") from None
        if not isinstance(state, dict) or not isinstance(state.get("log_history"), list):
            raise SwanLabExtError("it has no log_history list, so it is not a Trainer's state")
        return state
