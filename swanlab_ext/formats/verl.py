"""VeRL: `step:N - name:value - ...` on the console, or one JSON object a step from its file logger."""

import re
from pathlib import Path

import numpy as np

from swanlab_ext.formats.base import LogFormat, split_before
from swanlab_ext.formats.derive import Derivation
from swanlab_ext.formats.launch import Keys
from swanlab_ext.formats.literals import json_numbers, json_object, whole_number
from swanlab_ext.formats.scan import CUT, last_number, number
from swanlab_ext.model import metrics

_STEP = re.compile(r"step:(?<![_/]step:)(\d{1,14}) - (?=[^\s:]{1,400}(?: [^\s:]{1,80}){0,4}:|[^:]{0,400}\0)")
_JSON_ROW = re.compile(r'\{"step": ?\d{1,14}(?:\.0)?, ?"data": ?\{|\{"data": ?\{"[\w-]{1,80}/')
_DUMP = re.compile(r"\{'(?:actor_rollout_ref|data|model)': ")
_RESUME = re.compile(r"(?:Setting global step to |Resuming from .{0,1000}?global_step_)(\d{1,14})(?![\d\0])")
_TOTAL = re.compile(r"(?:Total training steps:|total number of steps) (\d{1,14})(?![\d\0])")
_SAVED = re.compile(r"(?:local_global_step_folder|Saving checkpoint to): .{0,1000}?global_step_(\d{1,14})(?![\d\0])")
_SIZES = re.compile(r"(Normalize batch size by dp|Using sequence parallel size:) (\d{1,6})(?![\d\0])")
_THREE_DECIMALS = re.compile(r"-?\d+\.\d{3}")
_SCALED = re.compile(r"(.*)\((1e-\d)\)")
_VALIDATION = ("val/", "val-", "test_score/")
_ROUNDED = "three decimals"


class Verl(LogFormat):
    names = ("verl",)
    in_time_order = False
    step_mark = re.compile(rf"step:\d{{1,14}} - [^\s:/]{{1,400}}/[^\s:]{{1,400}}:|{_JSON_ROW.pattern}")
    header_mark = re.compile(r"\{'actor_rollout_ref': |-m verl\.trainer\.")

    def __init__(self, path: Path, label: str | None = None, keep_console: bool = True) -> None:
        super().__init__(path, label, keep_console)
        self._shapes: dict[Keys, tuple[Keys, bool]] = {}
        self._row_keys: Keys = ()

    def read_step(self, line: str) -> bool:
        if '"data"' in line and (starts := [found.start() for found in _JSON_ROW.finditer(line)]):
            for start, end in zip(starts, [*starts[1:], len(line)], strict=True):
                self._read_json(line[start:end])
            return True
        pieces = split_before(_STEP, line)
        for _, head, body in pieces:
            cells = self._cells(body)
            if cells is None:
                self.unreadable(line)
            else:
                self._add(int(head[1]), *cells)
        if not pieces and (" - critic/score/mean:" in line or " - train/loss:" in line):
            self.unreadable(line)
        return bool(pieces)

    def _read_json(self, text: str) -> None:
        row = json_object(text, 0)
        if row is None or (step := whole_number(row.get("step"))) is None or not isinstance(row["data"], dict):
            self.unreadable(text)
        elif values := json_numbers(row["data"]):
            self.launch.traits.add("data file")
            self._add(step, tuple(values), list(values.values()))

    def _cells(self, body: str) -> tuple[Keys, list[float]] | None:
        parts = body.replace(" - ", ":").split(":")
        names = tuple(parts[::2])
        if names in self._shapes and len(parts) % 2 == 0 and self.launch.steps:
            try:
                return names, [float(text[11:-1] if text[:11] == "np.float64(" else text) for text in parts[1::2]]
            except ValueError:
                pass
        return self._any_cells(body.split(" - "))

    def _any_cells(self, cells: list[str]) -> tuple[Keys, list[float]] | None:
        values: dict[str, float] = {}
        texts = []
        for place, cell in enumerate(cells, 1):
            name, _, text = cell.rpartition(":")
            value = number(text)
            if value is not None and (len(name) < 400 and not re.search(r":[-\d]", name)):
                values[name.strip()] = value
                texts.append(text.strip())
                continue
            name, _, text = cell.partition(":")
            whole = _ROUNDED in self.launch.traits and _THREE_DECIMALS.fullmatch(text[:-1]) and text.endswith(CUT)
            value = number(text[:-1]) if whole else last_number(text)
            more_follow = place < len(cells) and re.fullmatch(r"[^\s:]+/[^\s:]+:\S+", cells[place].strip())
            if more_follow and not re.match(r"[-+.\d]", text):
                continue  # a list or a word, which some forks print
            if more_follow or (value is None and not cell.endswith(CUT)):
                return None
            if value is not None:
                values[name.strip()] = value
            elif values:
                self.unreadable(cell)
            break
        if len(texts) > 1 and all(map(_THREE_DECIMALS.fullmatch, texts)):
            self.launch.traits.add(_ROUNDED)
        return (tuple(values), list(values.values())) if values else None

    def _add(self, step: int, names: Keys, values: list[float]) -> None:
        if names not in self._shapes:
            if len(self._shapes) > 1000:
                self._shapes.clear()
            keys = tuple(metrics.valid_key(name) if "/" in name else metrics.key_for(name) for name in names)
            self._shapes[names] = keys, all(key.startswith(_VALIDATION) or key.endswith("/testing") for key in keys)
        keys, validation_only = self._shapes[names]
        launch = self.launch
        if validation_only:
            launch.add_extra(dict(zip(keys, values, strict=True)), step)
        elif launch.steps and step == launch.steps[-1] and keys != self._row_keys:
            launch.extend_row(keys, values)
        elif self.row(step, None, keys, values):
            self._row_keys = keys

    def read_other(self, line: str) -> None:
        if "{'" in line and (found := _DUMP.search(line)) and "'" not in line[: found.start()]:
            # RL prints its settings over many lines, SFT on one.
            if "actor_rollout_ref" in found[0] or "'trainer'" in line:
                self.header("dump")
                self.collect_dump(line, found.start(), lambda settings: "trainer" in settings)
        elif "global" in line and (found := _RESUME.search(line)):
            self.resumes(int(found[1]))
        elif "global_step_" in line and (found := _SAVED.search(line)):
            self.launch.add_extra({metrics.CHECKPOINT: 1.0}, int(found[1]))
        elif "Training from scratch" in line:
            self.resumes(0)
        elif " steps" in line and (found := _TOTAL.search(line)):
            self.header()
            self.launch.facts["total_steps"] = int(found[1])
        elif " size" in line and (found := _SIZES.search(line)):
            self.header()
            self.launch.facts["data_parallel" if "dp" in found[1] else "context_parallel"] = int(found[2])
        if "Final validation metrics" in line:
            self.launch.finished = True

    @staticmethod
    def derive(run: Derivation) -> None:
        if _ROUNDED in run.launch.traits:
            _drop_rounded_rates(run)
        rates = {found[1]: found for key in run.series if (found := _SCALED.fullmatch(key))}
        for name in ("actor/lr", "train/lr"):
            run.alias(metrics.LEARNING_RATE, name)
            if name in rates:
                run.alias(metrics.LEARNING_RATE, rates[name][0], scale=float(rates[name][2]))
        run.alias(metrics.REWARD, "critic/score/mean")
        run.alias(metrics.GRAD_NORM, "actor/grad_norm")
        run.alias(metrics.EPOCH, "training/epoch")
        run.alias(metrics.EVAL_LOSS, "val/loss")
        run.alias(metrics.STEP_TIME, "perf/time_per_step", "timing_s/step", "timing/step", "train/time(s)")
        run.alias(metrics.PEAK_MEMORY, "perf/max_memory_allocated_gb", "actor/perf/max_memory_allocated_gb")
        _settle_facts(run)
        run.tokens_as_logged("perf/throughput", "Tokens/Sec/GPU")
        if metrics.TOKENS_PER_S not in run.series and "train/global_tokens" in run.series:
            tokens = run.series["train/global_tokens"].at(run.step_time.steps)
            run.tokens_from_count(tokens, "train/global_tokens / (devices x step time)")
        run.samples_from_batch()


def _drop_rounded_rates(run: Derivation) -> None:
    """With three decimals a learning rate reads 0.000, which is not its value."""
    for key in [key for key in run.series if key.endswith("/lr")]:
        if not run.series[key].values.any():
            del run.series[key]
            run.notices.append(f"{key} was printed as 0.000, too few decimals to know it, and is left out")


def _settle_facts(run: Derivation) -> None:
    facts, config = run.facts, run.config
    if isinstance(batch := config.get("data.train_batch_size"), int):
        facts.setdefault("global_batch_size", batch)
    rate, per_node = run.get("perf/throughput"), config.get("trainer.n_gpus_per_node")
    with np.errstate(divide="ignore", invalid="ignore"):
        implied = (
            run.get("perf/total_num_tokens").at(rate.steps) / run.get(metrics.STEP_TIME).at(rate.steps) / rate.values
        )
    implied = implied[np.isfinite(implied)]
    if metrics.REWARD not in run.series:  # torchrun starts SFT, whatever the config says of nodes
        facts.pop("nodes", None)
        if "data_parallel" in facts and "context_parallel" in facts:
            facts.setdefault("devices", facts["data_parallel"] * facts["context_parallel"])
    elif isinstance(per_node, int) and "nodes" in facts:
        facts.setdefault("devices", per_node * facts["nodes"])
    if len(implied) and implied[0] > 0.5 and abs(implied[0] - round(implied[0])) < 0.01:
        facts.setdefault("devices", round(implied[0]))
