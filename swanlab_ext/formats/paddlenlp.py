"""The PaddleNLP Trainer's console log: `loss: 1.2, learning_rate: 3e-05, global_step: 40, ...`."""

import re

import numpy as np

from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.derive import Derivation
from swanlab_ext.formats.hf_trainer import read_banner
from swanlab_ext.formats.literals import setting
from swanlab_ext.formats.scan import CUT, clock_in, last_number, number
from swanlab_ext.model import metrics

_STEP = re.compile(r"(?<![\w/])(?=loss: [^,\s]{1,40}, learning_rate: )|(?<=\d)(?=loss: [^,\s]{1,40}, learning_rate: )")
_SUMMARY = re.compile(r"(?<![\w/])(?:eval|test|train)_\w{1,200}: ")
_SETTING = re.compile(r"\] - (\w{1,200}) {0,40}:(.*)")
_RATE = "train/interval_steps_per_second"
_TIB_TO_TERA = 2**40 / 1e12


class PaddleNLP(LogFormat):
    names = ("paddlenlp",)
    step_mark = re.compile(r", learning_rate: [^,\s]{1,40}, global_step: \d")
    header_mark = re.compile(r" Configuration Arguments|paddle commit id")

    def read_step(self, line: str) -> bool:
        if ", global_step: " not in line:
            return False
        starts = [found.start() for found in _STEP.finditer(line)]
        for previous, start, end in zip([0, *starts], starts, [*starts[1:], len(line)], strict=False):
            values = self._cells(line[start:end])
            step = values.pop("train/global_step", None) if values else None
            if not values or step is None or not step.is_integer() or metrics.LOSS not in values:
                self.unreadable(line)
            else:
                self.row(int(step), clock_in(line[previous:start]), tuple(values), values.values())
        if not starts:
            self.unreadable(line)
        return True

    def _cells(self, text: str) -> dict[str, float] | None:
        values = {}
        cells = text.split(", ")
        for place, cell in enumerate(cells, 1):
            name, _, rest = cell.partition(": ")
            value = number(rest)
            last = value is None and (place == len(cells) or name.endswith("epoch"))
            if last:
                value = last_number(rest)
            if value is not None and re.fullmatch(r"[\w/@.-]{1,400}", name):
                values[metrics.trainer_key(name)] = value
            elif cell.endswith(CUT):
                self.unreadable(cell)
            elif name in ("loss", "learning_rate", "global_step"):
                return None
            if last:
                break
        return values

    def read_other(self, line: str) -> None:
        launch = self.launch
        if "_runtime: " in line and (found := _SUMMARY.search(line)):
            values = self._cells(line[found.start() :]) or {}
            scores = {key: value for key, value in values.items() if not key.startswith("train/")}
            launch.add_extra(scores, time=clock_in(line[: found.start()]))
        elif " Configuration Arguments" in line:
            self.header()
            self.launch.traits.add("arguments")
        elif "arguments" in launch.traits and "training" not in launch.traits and (found := _SETTING.search(line)):
            if not line.endswith(CUT):
                launch.config[found[1]] = setting(found[2])
        else:
            read_banner(self, line)

    @staticmethod
    def derive(run: Derivation) -> None:
        run.alias(metrics.EPOCH, "train/progress_or_epoch")
        run.alias(metrics.SAMPLES_PER_S, "train/interval_samples_per_second")
        run.alias(metrics.TFLOPS, "train/interval_hardware_tflops_per_device", scale=_TIB_TO_TERA)
        run.alias(metrics.PEAK_MEMORY, "train/max_memory_allocated")
        run.tokens_as_logged("train/interval_tokens_per_second_per_device")
        rate = run.get(_RATE)
        rate = rate.take(rate.values > 0)
        seconds = run.get("train/interval_runtime").at(rate.steps)
        # Both fields are rounded. Together they give the window's steps, and the runtime has more digits.
        steps = np.round(seconds * rate.values)
        run.put(
            metrics.STEP_TIME, rate.with_values(np.where(steps > 0, seconds / np.maximum(steps, 1), 1 / rate.values))
        )
        if metrics.TOKENS_PER_S not in run.series and len(rate):
            run.facts["variable_length"] = True
            run.tokens_from_length()
