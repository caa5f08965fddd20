"""MindSpore Transformers: `Epoch:[a/b], step:[c/d], loss: ...` in graph mode, `{ step:[c/d], ...` in PyNative."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from swanlab_ext.formats.base import LogFormat, split_before
from swanlab_ext.formats.derive import Derivation
from swanlab_ext.formats.launch import Keys
from swanlab_ext.formats.literals import json_numbers, python_literal
from swanlab_ext.formats.scan import CUT, NUMBER, clock_in, last_number, number, without_launcher
from swanlab_ext.model import metrics

_STEP = re.compile(r"step:\[ *(\d{1,14})/ *(\d{1,14})\], ")
_EPOCH = re.compile(r"Epoch:\[ *(\d{1,9})/ *(\d{1,9})\], $")
_RATE = re.compile(r" (\d{1,20}\.\d{1,20}) samples/s/p")
_SINK = re.compile(rf"Per sink_size step time: {NUMBER} ms, per step time: ({NUMBER}) ms")
_LOSS_PAIR = re.compile(rf"\[({NUMBER})/({NUMBER})\]")
_WITH_UNIT = re.compile(rf" *({NUMBER}) ?(?:ms|T)")
_NO_LOSS = re.compile(r"loss: N/A \([^()]{0,200}\)")
_BATCH = re.compile(r"global_batch_size = [a-z_ *]{1,200}= (?:(\d{1,9}) = |[\d *]{1,80} = (\d{1,9})(?![\d\0]))")
_COUNTS = {
    "devices": re.compile(r"Current world size: (\d{1,7})\."),
    "global_batch_size": re.compile(r"Calculate global_batch_size=(\d{1,9}),"),
    "pipeline_parallel": re.compile(r"pipeline stages: (\d{1,5}) > 1"),
}
_MODEL = re.compile(r"Now Running Task is: \w*, Model is: ([\w.-]{1,200})")
_PARAMETERS = re.compile(r"Network Parameters: (\d{1,15})( M)?\.")
_HOST_ONLY = re.compile(r"(?:[\w.-]+: )?")
_RESUME_SIGNS = ("Start load resume context", "Start resume training from checkpoint")

_MILLISECONDS = "perf/per_step_time_ms"  # until derive() turns it into seconds
_SINK_MILLISECONDS = "perf/sink_time_ms"
_RATE_KEY = "perf/samples_per_s_per_device"
_KEYS = {
    "loss": metrics.LOSS,
    "lr": metrics.LEARNING_RATE,
    "global_norm": metrics.GRAD_NORM,
    "grad_norm": metrics.GRAD_NORM,
    "per_step_time": _MILLISECONDS,
    "time": _SINK_MILLISECONDS,
    "train_throughput_per_npu": metrics.TFLOPS,
    "throughput": metrics.TFLOPS,
}
_NOT_PRINTED = ("None", "unavailable", "N/A")
RANK_ZERO_HAS_LOSS = "zero_bubble_v"


@lru_cache(maxsize=1024)
def _key(name: str) -> str | None:
    name = name.strip()
    return _KEYS.get(name) or (metrics.key_for(name) if re.fullmatch(r"[A-Za-z][\w ]{0,80}", name) else None)


class MindFormers(LogFormat):
    names = ("mindformers",)
    step_mark = re.compile(r"step:\[ *\d{1,14}/ *\d{1,14}\], (?:loss|consumed_samples):")
    header_mark = re.compile(r" - mindformers[\[/ ]|\[mindformers/")

    def __init__(self, path: Path, label: str | None = None, keep_console: bool = True) -> None:
        super().__init__(path, label, keep_console)
        self._awaits_second_record = False
        self._shapes: dict[Keys, Keys] = {}

    def read_step(self, line: str) -> bool:
        pieces = split_before(_STEP, line) if "step:[" in line else []
        for before, head, body in pieces:
            self._read_record(before, int(head[1]), int(head[2]), body)
        if "samples/s/p" in line and (found := _RATE.search(line, line.index("samples/s/p") - 44)):
            self._second_record((_RATE_KEY,), float(found[1]))
            return True
        if "Per sink_size" in line and (found := _SINK.search(line)):
            self._second_record((_MILLISECONDS,), float(found[1]))
            return True
        if not pieces and (", per_step_time:" in line or ", overflow cond:" in line):
            self._awaits_second_record = False
            self.unreadable(line)
        return bool(pieces)

    def _read_record(self, before: str, step: int, length: int, body: str) -> None:
        self._awaits_second_record = False
        epoch = _EPOCH.search(before, max(len(before) - 40, 0))
        values = self._read_cells(body) if length and (epoch or before.endswith("{ ")) else None
        if not values:
            self.unreadable(body)
            return
        if values.get(metrics.LOSS) == 0 and self.launch.facts.get("pipeline_parallel", 1) > 1:
            del values[metrics.LOSS]  # a stage that computes none
        total = length
        if epoch:
            step += (int(epoch[1]) - 1) * length
            total *= int(epoch[2])
            values[metrics.EPOCH] = step / length
        launch = self.launch
        if (
            launch.steps
            and launch.steps[-1] == step
            and metrics.LOSS in values
            and "stage without loss" in launch.traits
        ):
            launch.extend_row((metrics.LOSS,), [values[metrics.LOSS]])  # several ranks in one stream
        elif self.row(step, clock_in(before), tuple(values), values.values()):
            self._awaits_second_record = True
            self.launch.facts["total_steps"] = total
            if not epoch:
                self.launch.traits.add("pynative")
        if metrics.LOSS not in values:
            self.launch.traits.add("stage without loss")

    def _read_cells(self, body: str) -> dict[str, float] | None:
        """The quick way, for a line whose cells are all plain numbers under names that were seen before."""
        bare = body.replace("ms,", ",").replace("False", "0").replace("[", "").replace("]", "").rstrip("T }")
        parts = bare.replace(",", ":").split(":")
        names = tuple(parts[::2])
        try:
            return dict(zip(self._shapes[names], map(float, parts[1::2]), strict=True))
        except (KeyError, ValueError):
            values = self._cells(body)
        if values and tuple(values) == tuple(map(_key, names)) and len(self._shapes) < 1000:
            self._shapes[names] = tuple(values)
        return values

    def _cells(self, body: str) -> dict[str, float] | None:
        values: dict[str, float] = {}
        if "N/A" in body:
            body = _NO_LOSS.sub("loss: N/A", body)
        cells = body.partition(" }")[0].split(", ")
        for place, cell in enumerate(cells, 1):
            name, _, text = cell.partition(":")
            key = _key(name)
            try:
                value: float | None = float(text)
            except ValueError:
                value = number(text)
            if value is None:
                if found := _WITH_UNIT.match(text) or _LOSS_PAIR.match(text):
                    value = float(found[1])
                    if found.re is _LOSS_PAIR:
                        values["train/mean_loss"] = float(found[2])
                elif text.strip().startswith(_NOT_PRINTED):
                    continue
                elif not any(later.partition(":")[0] in _KEYS for later in cells[place:]):
                    value = last_number(text)  # the line ends here, with other output glued on
                    del cells[len(cells) if value is None else place :]
            if key and value is not None:
                values[key] = value
            elif cell.endswith(CUT):
                if metrics.LOSS not in values:
                    return None
                self.unreadable(cell)
            elif key == metrics.LOSS:
                return None
            elif name.strip() in _KEYS:
                self.problem(f"had a value of {name.strip()} that could not be read")
            elif not key:
                break
        return values

    def _second_record(self, keys: Keys, value: float) -> None:
        if self._awaits_second_record:
            self.launch.extend_row(keys, [value])
            self._awaits_second_record = False

    def read_other(self, line: str) -> None:
        if "{" in line:
            self._read_dict(line)
        elif "Training Over!" in line or "Training completed." in line:
            self.launch.finished = True
        elif "Saving ckpt" in line and self.launch.steps:
            self.launch.add_extra({metrics.CHECKPOINT: 1.0})
        elif "Running Task" in line and (found := _MODEL.search(line)):
            self.header()
            self.launch.facts["model"] = found[1]
        elif "resume" in line and any(sign in line for sign in _RESUME_SIGNS) or "Current world size" in line:
            self.header()
        if not self.launch.steps or "pipeline stages" in line:
            self._read_facts(line)
        if RANK_ZERO_HAS_LOSS in line and "WARNING" in line:
            self.launch.traits.add(RANK_ZERO_HAS_LOSS)

    def _read_facts(self, line: str) -> None:
        facts = self.launch.facts
        if "size" in line or "stages" in line:
            for fact, pattern in _COUNTS.items():
                if found := pattern.search(line):
                    facts[fact] = int(found[1])
            if found := _BATCH.search(line):
                facts["global_batch_size"] = int(found[1] or found[2])
        if "Network Parameters" in line and (found := _PARAMETERS.search(line)):
            facts["trainable_parameters"] = int(found[1]) * (10**6 if found[2] else 1)
        if "parallel_config will be change to default" in line:
            for key in [key for key in self.launch.config if key.startswith("parallel_config.")]:
                del self.launch.config[key]
            facts.pop("pipeline_parallel", None)

    def _read_dict(self, line: str) -> None:
        start = line.index("{")
        before = line[:start]
        if before.endswith("initial parallel_config from dict: "):
            self.header()
            if isinstance(sizes := python_literal(line[start:].rstrip(CUT)), dict):
                self.launch.config.update({f"parallel_config.{name}": size for name, size in sizes.items()})
                if isinstance(stages := sizes.get("pipeline_stage"), int):
                    self.launch.facts["pipeline_parallel"] = stages
        elif before.endswith("Eval result: "):
            if isinstance(scores := python_literal(line[start : line.rfind("}") + 1]), dict):
                self.launch.add_extra(evaluation_scores(scores), time=clock_in(before))
        elif before.endswith("Current config: "):
            self.header()
            self.collect_dump(line, start)
        elif line.startswith("{'", start) and not self.launch.steps and _HOST_ONLY.fullmatch(without_launcher(before)):
            self.collect_dump(line, start, lambda settings: "runner_config" in settings or "model" in settings)

    @staticmethod
    def derive(run: Derivation) -> None:
        if elapsed := run.series.pop(_MILLISECONDS, None):
            run.put(metrics.STEP_TIME, elapsed.with_values(elapsed.values / 1000))
        _drop_what_a_stage_lacks(run)
        run.batch_size_as_logged()
        rate = run.get(_RATE_KEY)
        if rate and "global_batch_size" not in run.facts and "devices" in run.facts:
            run.put(metrics.SAMPLES_PER_S, rate.with_values(rate.values * run.facts["devices"]))
        else:
            run.samples_from_batch()
        if not rate:
            run.tokens_from_length()
        elif run.has(metrics.TOKENS_PER_S, "seq_length"):
            run.put(metrics.TOKENS_PER_S, rate.with_values(rate.values * run.facts["seq_length"]))
            run.facts["tokens_formula"] = "samples/s/p x sequence length"


def _drop_what_a_stage_lacks(run: Derivation) -> None:
    norm = run.get(metrics.GRAD_NORM)
    if "pynative" in run.launch.traits and norm:  # there, NaN also means "not available"
        known = np.isin(norm.steps, run.get(metrics.LOSS).steps) & np.isfinite(norm.values).any()
        run.series[metrics.GRAD_NORM] = norm.take(known | ~np.isnan(norm.values))
    rank, devices, stages = run.facts.get("rank"), run.facts.get("devices"), run.facts.get("pipeline_parallel", 1)
    early = rank is not None and stages > 1 and rank < (devices or stages) * (stages - 1) / stages
    if early and RANK_ZERO_HAS_LOSS not in run.launch.traits:
        run.series.pop(metrics.LOSS, None)
    if metrics.LOSS not in run.series:
        run.notices.append("This log is of a pipeline stage that computes no loss; add the last rank's log")


def evaluation_scores(scores: dict[str, object]) -> dict[str, float]:
    """MindSpore nests a metric's values under its name: `{'PerplexityMetric': {'loss': 2.1, 'PPL': 8.2}}`."""
    values: dict[str, float] = {}
    for name, score in scores.items():
        for inner, value in json_numbers(score if isinstance(score, dict) else {name: score}).items():
            key = metrics.valid_key(f"eval/{inner.removeprefix('eval_')}")
            values[metrics.valid_key(f"eval/{name}_{inner}") if key in values else key] = value
    return values
