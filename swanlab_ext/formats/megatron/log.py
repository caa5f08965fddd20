"""Megatron-LM, MindSpeed-LLM and MindSpeed-MM: `iteration N/ M | name: value | ...`, classic and FSDP2."""

import re
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from swanlab_ext.formats.base import LogFormat, split_before
from swanlab_ext.formats.common.cells import Cells, CellStyle
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.logged_launch import Keys, LoggedLaunch
from swanlab_ext.formats.common.markers import STEP, Event, Marker
from swanlab_ext.formats.common.step_block import read_block
from swanlab_ext.formats.megatron.settings import SettingsReader
from swanlab_ext.formats.megatron.timers import TimerReader
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import CUT, NUMBER, clock_in, number
from swanlab_ext.model import metrics, token_formulas
from swanlab_ext.model.series import Series

_STEP = lazy_regex(r"iteration +(\d{1,14})/ *(\d{1,14}) *\|")
_VALIDATION = lazy_regex(r"validation(\S{0,100}) (?:loss at ([^|]{1,80})|after iteration (\d{1,14}) \*\* )\|")
_MEMORY = lazy_regex(rf"memory \(MB\) \| allocated: {NUMBER} \| max allocated: ([\d.]{{1,40}}) \|")
_PARAMETERS = lazy_regex(r"Total number of parameters in billions: (\d{1,6}\.\d\d)")
_MM_CELL = lazy_regex(r"\| (?:tokens per sample|loss|generator +loss|discriminator loss):")
_LLM_SIGN = lazy_regex(r"MindSpeed-LLM Arguments|mindspeed_llm|Running training \(FSDP2\)")

_MILLISECONDS = "perf/elapsed_ms"  # until derive() turns it into seconds
_CONSUMED_TOKENS = "train/consumed_tokens"
_TOKENS_PER_SAMPLE = "train/tokens_per_sample"
_MEAN_MILLISECONDS = "perf/elapsed_time_per_iteration"  # of DeepSeek-OCR's trainer: a mean since the start
_SKIPPED_COUNT = "train/number_of_skipped_iterations"
_NAN_COUNT = "train/number_of_nan_iterations"
_MEMORY_GB = "perf/max_memory_allocated_gb"
_FSDP2_LAST_CELLS = ((metrics.GRAD_NORM,), ("perf/max_memory_reserved_gb",))
_KEYS = {
    "lm loss": metrics.LOSS,
    "lm-loss": metrics.LOSS,
    "loss": metrics.LOSS,
    "learning rate": metrics.LEARNING_RATE,
    "grad norm": metrics.GRAD_NORM,
    "global batch size": metrics.BATCH_SIZE,
    "elapsed time per iteration (ms)": _MILLISECONDS,
    "elapsed time per iteration (s)": metrics.STEP_TIME,
    "throughput per GPU (TFLOP/s/GPU)": metrics.TFLOPS,
    "compute per GPU (TFLOP/s/GPU)": metrics.TFLOPS,
    "TFLOPs": metrics.TFLOPS,
    "mfu": "perf/logged_mfu_percent",
    "tokens/s": "perf/job_tokens_per_s",
    "tokens per sample": _TOKENS_PER_SAMPLE,
    "number of nan iterations": _NAN_COUNT,
}


def _keys_of(labels: list[str]) -> Keys:
    keys: list[str] = []
    for label in labels:
        has_section = re.fullmatch(r"[\w-]+/[\w/-]+", label) and not re.search(r"/(s|sec)\b", label)
        key = _KEYS.get(label) or (label if has_section else metrics.key_for(label))
        if label == "loss" and "lm loss" in labels:
            key = "train/total_loss"
        keys.append(key + "_2" if key in keys else key)
    return tuple(keys)


@dataclass(eq=False)
class MegatronLaunch(LoggedLaunch):
    """A launch that knows which of the two trainers wrote it."""

    fsdp2: bool = False  # MindSpeed-LLM's FSDP2 trainer


class Megatron(LogFormat[MegatronLaunch]):
    """Reads the step lines, and passes the other lines to the readers of settings and timers."""

    launch_type = MegatronLaunch
    without_fixed_length = ("mindspeed-mm",)
    names = ("megatron", "mindspeed-llm", "mindspeed-mm")
    step_mark = _STEP
    header_mark = lazy_regex(
        r"-- (?:MindSpeed-LLM A|a)rguments --|using world size: \d|= Configuration Details =| ParallelArguments\b"
        r"|\[before the start of training step\]|\[after training is done\]"
    )
    markers = (
        Marker("successfully loaded checkpoint from ", Event.RESUMES, rf".{{0,2000}}?at iteration{STEP}"),
        Marker("will start from random", Event.RESUMES),
        Marker("Global step = ", Event.RESUMES, STEP),
        Marker("[before the start of training step]", Event.STARTS),
        Marker("Running training (FSDP2)", Event.STARTS),
        Marker("[after training is done]", Event.ENDS),
        Marker("Training completed in ", Event.ENDS),
    )
    line_words = (
        rf"{_STEP.pattern}|consumed samples:|time per iteration \(|validation|memory \(MB\)|billions|mindspeed_(llm|mm)"
        r"|FSDP2|rguments|Configuration Details|using world size: |across ranks \(ms\)|: \(\d|Rtt/Rnk"
    )
    cell_style = CellStyle(
        separator="|",
        name=lazy_regex(r"[A-Za-z][\w /()%.@-]{0,100}"),
        keys=_keys_of,
        is_surely_cell=lambda cell: cell.partition(":")[0].strip() in _KEYS,
        remark=lazy_regex(rf"({NUMBER})(?: ?/ ?{NUMBER}| \((?:avg|mean):? {NUMBER}\))"),  # a running mean
        closed=True,
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._settings = SettingsReader(weakref.proxy(self))  # a cycle would keep a finished job's rows in memory
        self._timers = TimerReader(weakref.proxy(self))
        self._last_keys: Keys = ()
        self._closes_with_pipe = False

    def read_step(self, line: str) -> bool:
        pieces = split_before(_STEP, line)
        for before, head, body in pieces:
            if self._timers.is_in_list:
                self._timers.end_list()
            text, _, tail = body.rpartition("|")
            if not tail or tail.isspace():
                self._closes_with_pipe = True
            elif not self._closes_with_pipe and number(tail.partition(":")[2]) is not None:
                text = body
                tail = ""
            cells, values = self.cells.read(text)
            if not values or ((tail or cells.rest or cells.unread) and not self._is_whole(cells, cells.rest or tail)):
                self.unreadable(line)
            elif self.row(int(head[1]), clock_in(before), cells.keys, values):
                self._last_keys = cells.keys
                self.launch.facts["total_steps"] = int(head[2])
                if len(self.launch.steps) == 1:
                    self._recognise(before, body)
                    bare = [cell for cell in zip(cells.keys, values, strict=True) if cell[0] not in cells.remarked]
                    self.launch.identify_by(int(head[1]), clock_in(before), bare)
            if tail or cells.rest:
                self.read_other(body)
                self.read_markers(body)
        if not pieces and "|" in line and ("consumed samples:" in line or "time per iteration (" in line):
            self.unreadable(line)
        return bool(pieces)

    def read_steps(self, texts: list[str]) -> bool:
        before, _, body = split_before(_STEP, texts[0])[0]
        if not (learned := self.cells.learned(body.rpartition("|")[0])):
            return False
        cells, keys, constants = learned
        if not (block := read_block(texts, before, [rf"{_STEP.pattern}{cells}\| *"])):
            return False
        steps, totals, *values = block.columns
        return (totals == totals[0]).all() and self.rows(block, steps, keys, [*values, *constants])

    def _is_whole(self, cells: Cells, tail: str) -> bool:
        """Tell whether no cell of a step line is cut off. A missing loss cell would be taken for a NaN."""
        if any(name in _KEYS for name in cells.unread):
            return False
        last = cells.keys[-1:]
        if not tail.strip() or _NAN_COUNT in cells.keys or last == self._last_keys[-1:]:
            return True
        begins_cell = (tail.endswith(CUT) and tail.strip() != CUT) or self.cell_style.is_surely_cell(tail)
        return not begins_cell and not self._last_keys and last in _FSDP2_LAST_CELLS

    def _recognise(self, before: str, body: str) -> None:
        if before.rstrip().endswith(">>") or ("max_memory_allocated(GB)" in body and " lm loss:" in body):
            self.launch.fsdp2 = True
            self.label("mindspeed-llm")
        elif self.launch.label == "megatron" and not re.search("lm[ -]loss:", body) and _MM_CELL.search(body):
            self.label("mindspeed-mm")

    def pause(self, final: bool) -> None:
        if final:
            self._timers.end_list()
        super().pause(final)

    def read_other(self, line: str) -> None:
        self._timers.feed(line)
        self._settings.feed(line)
        self.in_list = self._timers.is_in_list or self._timers.is_in_maxima or self._settings.is_in_block
        if "validation" in line:
            self._read_validation(line)
        elif "memory (MB)" in line:
            for text in _MEMORY.findall(line):
                peak = self.launch.facts.get("peak_memory_gb", 0)
                self.launch.facts["peak_memory_gb"] = max(peak, round((number(text) or 0) / 1024, 3))
        elif "billions" in line and (found := _PARAMETERS.search(line)):
            self.launch.facts["parameters"] = round(float(found[1]) * 1e9)
        if _LLM_SIGN.search(line):
            self.label("mindspeed-llm")
        elif "mindspeed_mm" in line:
            self.label("mindspeed-mm")

    def _read_validation(self, line: str) -> None:
        for before, head, body in split_before(_VALIDATION, line):
            where = head[2] or f"iteration {head[3]}"
            section = "test" if re.search(r"test (?:set|data)", where) else "eval"
            values = {}
            for cell in body.split("|")[:-1]:
                label, _, text = cell.partition(":")
                if (value := number(text)) is None:
                    break
                values[score_key(section, head[1], label.strip())] = value
            step = re.search(r"iteration +(\d{1,14})", where)
            self.launch.add_extra(values, int(step[1]) if step else None, clock_in(before) if head[3] else None)

    @staticmethod
    def derive(run: Derivation[MegatronLaunch]) -> None:
        if elapsed := run.series.pop(_MILLISECONDS, None):
            seconds = elapsed.with_values(elapsed.values / 1000)
            run.put(metrics.STEP_TIME, Series.join([seconds, run.get(metrics.STEP_TIME)]))
        elif mean := run.get(_MEAN_MILLISECONDS):
            run.put(metrics.STEP_TIME, run.per_step(mean.with_values(mean.values * mean.steps / 1000)))
        run.batch_size_as_logged()
        run.alias(metrics.PEAK_MEMORY, _MEMORY_GB)
        add_peak_memory_of_events(run)
        run.alias(metrics.SAVE_TIME, f"{metrics.TIMER_PREFIX}save-checkpoint/max", scale=0.001)
        run.alias(metrics.EVAL_TIME, f"{metrics.TIMER_PREFIX}evaluate/max", scale=0.001)
        if run.launch.fsdp2:
            _unmask_zeros(run)
            _devices_from_batches(run)
        _mark_missing_losses(run)
        run.samples_from_batch()
        _derive_tokens(run)


def score_key(section: str, suffix: str, label: str) -> str:
    """Return the key of an evaluation's cell. Where there are several sets, `suffix` is `-` and the set's name."""
    name = re.sub(r"^(?:lm[ -]|validation )| value$", "", label).replace("loss PPL", "ppl")
    of_set = suffix if suffix.startswith("-") else ""
    return section + "/" + metrics.key_for(f"{of_set} {name}").partition("/")[2]


def add_peak_memory_of_events(run: Derivation[Any]) -> None:
    """Add the peak memory that only Megatron's event file has. That is read alone, or beside the text log."""
    run.alias(metrics.PEAK_MEMORY, "perf/mem_max_allocated_bytes", scale=2**-30)


def _unmask_zeros(run: Derivation[MegatronLaunch]) -> None:
    """Turn a loss or gradient norm of 0 into NaN, which MindSpeed-LLM's FSDP2 trainer prints so."""
    for key in (metrics.LOSS, metrics.GRAD_NORM):
        points = run.get(key)
        if (points.values == 0).any():
            run.put(key, points.with_values(np.where(points.values == 0, np.nan, points.values)))
            run.notices.append(
                say("{key} was printed as 0, which is how this trainer prints NaN. It counts as NaN", key=key)
            )


def _devices_from_batches(run: Derivation[MegatronLaunch]) -> None:
    """Work out the devices, if there is no tensor parallelism: each context-parallel group has a share of the batch."""
    facts = run.facts
    steps = run.config.get("gradient_accumulation_steps")
    if facts.get("tensor_parallel") == 1 and "context_parallel" in facts and isinstance(steps, int):
        share = facts.get("micro_batch_size", 0) * steps
        batch = run.get(metrics.BATCH_SIZE)
        if share > 0 and len(batch) and batch.values[-1] % share == 0:
            run.work_out("devices", int(batch.values[-1] // share) * facts["context_parallel"])


def _mark_missing_losses(run: Derivation[MegatronLaunch]) -> None:
    """Mark the steps whose loss was NaN. The classic trainer prints only a loss above 0, so other cells must tell."""
    counts = run.get(_NAN_COUNT)
    if not counts:
        return
    losses = [key for key in run.series if re.match("train/.*loss$", key)]
    skipped = run.get(_SKIPPED_COUNT).at(counts.steps)
    all_skipped = counts.steps[skipped >= np.diff(counts.steps, prepend=counts.steps[0] - 1)]
    for key in losses:  # newer versions print the mean of no steps as 0
        run.drop(key, (run.series[key].values == 0) & np.isin(run.series[key].steps, all_skipped))
    printed = np.zeros(len(counts), bool)
    for key in [metrics.LOSS] if metrics.LOSS in losses else losses:
        printed |= ~np.isnan(run.series[key].at(counts.steps))
    norms = run.get(metrics.GRAD_NORM).at(counts.steps)
    # A NaN loss can also give a norm of 0, but then it lasts.
    is_alone = np.append(False, printed[:-1]) & np.append(printed[1:], True)
    healthy = ~(skipped > 0) & np.isfinite(norms) & ((norms > 0) | is_alone)
    if (~printed & healthy).any():
        run.notices.append(say("Some healthy steps have no loss, since Megatron does not print a loss of 0 or below"))
    marks = counts.with_values(np.ones(len(counts))).take((~printed & ~healthy) | (counts.values > 0))
    run.put(metrics.NONFINITE, Series.join([run.get(metrics.NONFINITE), marks]))


def _derive_tokens(run: Derivation[MegatronLaunch]) -> None:
    time = run.step_time
    if _TOKENS_PER_SAMPLE in run.series and _MEAN_MILLISECONDS in run.series:
        tokens = run.series[_TOKENS_PER_SAMPLE].at(time.steps) * time.values
        run.tokens_from_count(tokens, token_formulas.JOB_RATE)
    elif _TOKENS_PER_SAMPLE in run.series:
        if run.has(metrics.TOKENS_PER_S, "global_batch_size"):
            tokens = run.series[_TOKENS_PER_SAMPLE].at(time.steps) * run.batch_size(time.steps)
            run.tokens_from_count(tokens, token_formulas.PER_SAMPLE)
    elif _CONSUMED_TOKENS in run.series:
        # The FSDP2 trainer counts a sample's tokens on every device that shares it.
        is_fsdp2 = run.label == "mindspeed-llm" and _NAN_COUNT not in run.series
        sharing = run.facts.get("context_parallel", 1) if is_fsdp2 else 1
        formula = token_formulas.CONSUMED_SHARED if sharing > 1 else token_formulas.CONSUMED
        run.tokens_from_count(_counted_tokens(run).at(time.steps) / sharing, formula)
        if is_fsdp2 and run.facts.get("tensor_parallel", 1) > 1:
            run.upper_bound(say("with tensor parallelism, this trainer may count a token once on each device"))
    elif run.label not in Megatron.without_fixed_length:
        run.tokens_from_length()


def _counted_tokens(run: Derivation[MegatronLaunch]) -> Series:
    """Return the tokens per step. A resumed launch's first row has no difference, but its own cells may tell."""
    consumed = run.series[_CONSUMED_TOKENS]
    time = run.step_time
    sources = [run.per_step(consumed)]
    sources.append(time.with_values(run.get("perf/job_tokens_per_s").at(time.steps) * time.values).finite())
    with np.errstate(divide="ignore", invalid="ignore"):
        length = consumed.values / run.get("train/consumed_samples").at(consumed.steps)
    if (length == np.round(length[0])).all() and metrics.BATCH_SIZE in run.series:
        sources.append(consumed.with_values(length * run.series[metrics.BATCH_SIZE].at(consumed.steps)))
    return Series.join(sources)
