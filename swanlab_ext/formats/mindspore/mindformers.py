"""MindSpore Transformers: `Epoch:[a/b], step:[c/d], loss: ...` in graph mode, `{ step:[c/d], ...` in PyNative."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from swanlab_ext.formats.base import LogFormat, split_before
from swanlab_ext.formats.common.cells import CellStyle
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.literals import json_numbers, python_literal
from swanlab_ext.formats.common.logged_launch import Keys, LoggedLaunch
from swanlab_ext.formats.common.markers import Event, Marker, count
from swanlab_ext.formats.common.step_block import pattern_like, read_block
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import CUT, NUMBER, clock_in, without_launcher
from swanlab_ext.model import metrics, token_formulas
from swanlab_ext.model.series import EMPTY

_STEP = lazy_regex(r"step:\[ *(\d{1,14})/ *(\d{1,14})\], ")
_EPOCH = lazy_regex(r"Epoch:\[ *(\d{1,9})/ *(\d{1,9})\], $")
_RATE = lazy_regex(r" (\d{1,20}\.\d{1,20}) samples/s/p")
_BAR = lazy_regex(rf" *[\d.]{{1,6}}% \|[█ ]*\|{_RATE.pattern}[ \d:,a-z]*\}}")
_SINK = lazy_regex(rf"Per sink_size step time: {NUMBER} ms, per step time: ({NUMBER}) ms")
_LOSS_PAIR = lazy_regex(rf"^loss: ?\[({NUMBER})/({NUMBER})\]")
_NO_LOSS = lazy_regex(r"loss: N/A \([^()]{0,200}\)")
_BATCH = count("global_batch_size")
_STAGES = lazy_regex(r"pipeline stages: (\d{1,5}) > 1")
_PARAMETERS = lazy_regex(r"Network Parameters: (\d{1,15})( M)?\.")
_HOST_ONLY = lazy_regex(r"(?:[\w.-]+: )?")

MILLISECONDS = "perf/per_step_time_ms"  # until derive() turns it into seconds
_SINK_MILLISECONDS = "perf/sink_time_ms"
SAMPLES_PER_DEVICE = "perf/samples_per_s_per_device"
_KEYS = {
    "loss": metrics.LOSS,
    "lr": metrics.LEARNING_RATE,
    "global_norm": metrics.GRAD_NORM,
    "grad_norm": metrics.GRAD_NORM,
    "per_step_time": MILLISECONDS,
    "time": _SINK_MILLISECONDS,
    "train_throughput_per_npu": metrics.TFLOPS,
    "throughput": metrics.TFLOPS,
}


@dataclass(eq=False)
class MindFormersLaunch(LoggedLaunch):
    """What the rows have shown of the trainer and of this rank's pipeline stage."""

    pynative: bool = False
    has_row_without_loss: bool = False


class MindFormers(LogFormat[MindFormersLaunch]):
    """In graph mode a step is two records. The second has the speed, and no step of its own."""

    launch_type = MindFormersLaunch
    names = ("mindformers",)
    logs_mean_loss = False
    every_rank_logs = True
    step_mark = lazy_regex(
        r"(?:Epoch:\[[ \d/]{1,30}\], |\{ )step:\[ *\d{1,14}/ *\d{1,14}\], (?:loss|consumed_samples):"
    )
    header_mark = lazy_regex(r" - mindformers[\[/ ]|\[mindformers/")
    markers = (
        Marker("Now Running Task is: ", Event.HEADER, r"\w*, Model is: (?:general(?![\w.-])|(?P<model>[\w.-]{1,200}))"),
        Marker("Start load resume context", Event.HEADER),
        Marker("Start resume training from checkpoint", Event.HEADER),
        Marker("Current world size", Event.HEADER, rf"(?:: {count('devices')}\.)?"),
        Marker("Calculate global_batch_size=", Event.FACT, rf"{_BATCH},"),
        Marker("global_batch_size = ", Event.FACT, rf"[a-z_ *]{{1,200}}= {_BATCH} = "),
        Marker("global_batch_size = ", Event.FACT, rf"[a-z_ *]{{1,200}}= \d+ \*[\d *]{{1,80}} = {_BATCH}"),
        Marker("per_card * device_num", Event.FACT, rf"[a-z_ *]{{0,80}}= (?:\d+ = )?\d+ \*{count('devices')} "),
        Marker("Training Over!", Event.ENDS),
        Marker("Training completed.", Event.ENDS),
    )
    line_words = (
        r"step:\[|samples/s/p|Per sink_size|, per_step_time:|, overflow cond:|: \{|\{'|pipeline stages|zero_bubble_v"
        "|Evaluate Over!|Network Parameters|parallel_config will be"
    )
    cell_style = CellStyle(
        separator=", ",
        name=lazy_regex(r"[A-Za-z][\w ]{0,80}"),
        keys=lambda names: tuple(_KEYS.get(name) or metrics.key_for(name) for name in names),
        is_surely_cell=lambda cell: cell.partition(":")[0] in _KEYS,
        remark=lazy_regex(rf"({NUMBER}) ?(?:ms|T)"),
    )

    _awaits_second_record = False

    def read_step(self, line: str) -> bool:
        pieces = split_before(_STEP, line) if "step:[" in line else []
        for before, head, body in pieces:
            self._read_record(before, int(head[1]), int(head[2]), body)
        if "samples/s/p" in line and (found := _RATE.search(line, line.index("samples/s/p") - 44)):
            self._second_record((SAMPLES_PER_DEVICE,), float(found[1]))
            return True
        if "Per sink_size" in line and (found := _SINK.search(line)):
            self._second_record((MILLISECONDS,), float(found[1]))
            return True
        if not pieces and (", per_step_time:" in line or ", overflow cond:" in line):
            self._awaits_second_record = False
            self.unreadable(line)
        return bool(pieces)

    def read_steps(self, texts: list[str]) -> bool:
        """Only graph mode's steps, with their second records."""
        if self._awaits_second_record:  # `rows` would refuse a block that begins in the middle of a step
            return False
        before, _, body = split_before(_STEP, texts[0])[0]
        epoch = _EPOCH.search(before)
        learned = self.cells.learned(body)
        bar = _BAR.search(texts[1]) if len(texts) > 1 else None
        if not (epoch and learned and bar):
            return False
        cells, keys, constants = learned
        first = _EPOCH.pattern.removesuffix("$") + _STEP.pattern + cells
        block = read_block(
            texts, before[: epoch.start()], [first, pattern_like(texts[1][: bar.start()]) + _BAR.pattern]
        )
        if not block:
            return False
        epochs, last_epochs, steps, lengths, *numbers, rates = block.columns
        steps = steps + (epochs - 1) * lengths
        values: dict[str, Any] = dict(zip(keys, [*numbers, *constants], strict=True))
        values[metrics.EPOCH] = steps / lengths[0]
        has_one_plan = np.all((lengths == lengths[0]) & (last_epochs == last_epochs[0]))
        has_losses = np.all(values.get(metrics.LOSS, 0))  # a stage that computes none may print 0
        if not (has_one_plan and has_losses and self.rows(block, steps, tuple(values), list(values.values()))):
            return False
        self.launch.extend_rows((SAMPLES_PER_DEVICE,), rates[1:])
        return True

    def _read_record(self, before: str, step: int, length: int, body: str) -> None:
        self._awaits_second_record = False
        epoch = _EPOCH.search(before, max(len(before) - 40, 0))
        values = self._read_cells(body) if length and (epoch or before.endswith("{ ")) else None
        if values is None:
            self.unreadable(body)
        if not values:
            return
        if values.get(metrics.LOSS) == 0 and self.launch.facts.get("pipeline_parallel", 1) > 1:
            del values[metrics.LOSS]  # a stage that computes none
        total = length
        if epoch:
            step += (int(epoch[1]) - 1) * length
            total *= int(epoch[2])
            values[metrics.EPOCH] = step / length
        launch = self.launch
        has_loss = metrics.LOSS in values
        if launch.has_row_without_loss and has_loss and launch.steps and launch.steps[-1] == step:
            launch.extend_row((metrics.LOSS,), [values[metrics.LOSS]])  # several ranks in one stream
        elif self.row(step, clock_in(before), tuple(values), values.values()):
            self._awaits_second_record = True
            launch = self.launch
            launch.facts["total_steps"] = total
            launch.pynative = not epoch
        launch.has_row_without_loss |= not has_loss

    def _read_cells(self, body: str) -> dict[str, float] | None:
        text = body.partition(" }")[0]
        if "N/A" in text:
            text = _NO_LOSS.sub("loss: N/A", text)
        elif text.startswith(("loss:[", "loss: [")):
            text = _LOSS_PAIR.sub(r"loss: \1, mean_loss: \2", text)
        cells, numbers = self.cells.read(text)
        values = dict(zip(cells.keys, numbers, strict=True))
        if "loss" in cells.unread or (cells.cut and metrics.LOSS not in values):
            return None
        for name in cells.unread:
            if name in _KEYS:
                self.problem(say("had a value of {name} that could not be read", name=name))
        return values if self.is_usable(cells, text) else {}

    def _second_record(self, keys: Keys, value: float) -> None:
        if self._awaits_second_record:
            self.launch.extend_row(keys, [value])
            self._awaits_second_record = False

    def read_other(self, line: str) -> None:
        if "{" in line:
            self._read_dict(line)
        launch = self.launch
        if "pipeline stages" in line and (found := _STAGES.search(line)):
            launch.facts["pipeline_parallel"] = int(found[1])
        if "zero_bubble_v" in line and "WARNING" in line:
            launch.first_rank_has_loss = True
        if launch.steps:
            return
        if "Evaluate Over!" in line:
            self.training_ends()
        elif "Network Parameters" in line and (found := _PARAMETERS.search(line)) and int(found[1]):
            launch.facts["trainable_parameters"] = int(found[1]) * (10**6 if found[2] else 1)
        elif "parallel_config will be change to default" in line:
            for key in [key for key in launch.config if key.startswith("parallel_config.")]:
                del launch.config[key]
            launch.facts.pop("pipeline_parallel", None)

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
    def derive(run: Derivation[MindFormersLaunch]) -> None:
        if elapsed := run.series.pop(MILLISECONDS, None):
            run.put(metrics.STEP_TIME, elapsed.with_values(elapsed.values / 1000))
        _drop_what_a_stage_lacks(run)
        run.batch_size_as_logged()
        rate = run.get(SAMPLES_PER_DEVICE)
        if rate and "global_batch_size" not in run.facts and "devices" in run.facts:
            run.put(metrics.SAMPLES_PER_S, rate.with_values(rate.values * run.facts["devices"]))
        else:
            run.samples_from_batch()
        if not rate:
            run.tokens_from_length()
        elif run.has(metrics.TOKENS_PER_S, "seq_length"):
            run.put(metrics.TOKENS_PER_S, rate.with_values(rate.values * run.facts["seq_length"]))
            run.facts["tokens_formula"] = token_formulas.SAMPLE_RATE


def _drop_what_a_stage_lacks(run: Derivation[MindFormersLaunch]) -> None:
    norm = run.get(metrics.GRAD_NORM)
    if run.launch.pynative and norm:  # there, NaN also means "not available"
        has_finite_norm = bool(run.launch.series.get(metrics.GRAD_NORM, EMPTY).finite())
        known = np.isin(norm.steps, run.get(metrics.LOSS).steps) & has_finite_norm
        run.drop(metrics.GRAD_NORM, np.isnan(norm.values) & ~known)
    rank = run.facts.get("rank")
    devices = run.facts.get("devices")
    stages = run.facts.get("pipeline_parallel", 1)
    early = rank is not None and stages > 1 and rank < (devices or stages) * (stages - 1) / stages
    if early and not run.launch.first_rank_has_loss:
        run.series.pop(metrics.LOSS, None)
    if metrics.LOSS not in run.series:
        run.notices.append(say("This log is of a pipeline stage that computes no loss. Add the last rank's log"))


def evaluation_scores(scores: dict[str, object]) -> dict[str, float]:
    """Return the scores in an evaluation's result, such as `{'PerplexityMetric': {'loss': 2.1, 'PPL': 8.2}}`."""
    values: dict[str, float] = {}
    for name, score in scores.items():
        for inner, value in json_numbers(score if isinstance(score, dict) else {name: score}).items():
            key = metrics.valid_key(f"eval/{inner.removeprefix('eval_')}")
            values[metrics.valid_key(f"eval/{name}_{inner}") if key in values else key] = value
    return values
