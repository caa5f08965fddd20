"""VeRL and its fork EasyR1. Their file loggers write one JSON object a step.

VeRL's console has `step:N - name:value - ...`, and EasyR1's has `Step N` with the same metrics below it as YAML.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from swanlab_ext.formats.base import LogFormat, Role, split_before
from swanlab_ext.formats.common.cells import CellStyle
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.literals import Tree, json_numbers, json_object, whole_number
from swanlab_ext.formats.common.logged_launch import Keys, LoggedLaunch
from swanlab_ext.formats.common.markers import STEP, Event, Marker, count
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import CUT, Process, number
from swanlab_ext.model import metrics, token_formulas
from swanlab_ext.plain import flatten

_SCORE = "critic/score/mean"
_TITLE = lazy_regex(r"(\([^()]{1,200}\) )?Step (\d{1,14})\s*$")  # a progress bar may be glued before Ray's prefix
_STEP = lazy_regex(r"step:(?<![_/]step:)(\d{1,14}) - (?=[^\s:]{1,400}(?: [^\s:]{1,80}){0,4}:|[^:]{0,400}\0)")
_JSON_ROW = lazy_regex(
    r'\{"step": ?\d{1,14}(?:\.0)?, ?"data": ?\{|\{"data": ?\{"[\w-]{1,80}/'
    r'|(?m:^)\{[^\n]{0,20000}?(?:"critic": ?\{[^\n]{0,2000}?"score": ?\{|"val": ?\{"reward_score")'  # EasyR1 nests them
)
_DUMP = lazy_regex(r"\{'(?:actor_rollout_ref|data|model)': ")
_OTHER_THAN_THREE_DECIMALS = lazy_regex(r":(?!(?:-?\d{1,30}\.\d{3}|nan|-?inf)(?: - |$))")
_ENDS_IN_THREE_DECIMALS = lazy_regex(r":-?\d{1,30}\.\d{3}\0")
_SCALED = lazy_regex(r"(.*)\((1e-\d)\)")
_PHASES = ("gen", "reward", "old_log_prob", "old", "ref", "values", "adv", "update_critic", "update_actor")
_TOKENS = "perf/total_num_tokens"
_VALIDATION = ("val/", "val-", "val_response_length/", "val_prompt_length/", "test_score/")


@lru_cache(maxsize=64)
def _keys_of(names: Keys) -> Keys:
    return tuple(metrics.valid_key(name) if "/" in name else metrics.key_for(name) for name in names)


@lru_cache(maxsize=64)
def _is_validation(keys: Keys) -> bool:
    return all(key.startswith(_VALIDATION) or key.endswith("/testing") for key in keys)


def _is_config(settings: dict[str, Any]) -> bool:
    """A dump that is cut may lack the trainer's part."""
    return "trainer" in settings or isinstance(settings.get("actor_rollout_ref"), dict)


@dataclass(eq=False)
class VerlLaunch(LoggedLaunch):
    """A launch that knows how its numbers are rounded."""

    three_decimals: bool = False  # as every number has, up to version 0.4


class Verl(LogFormat[VerlLaunch]):
    """RL and SFT. A line of validation scores is no row, and a second line at one step joins the first."""

    launch_type = VerlLaunch
    names: ClassVar[tuple[str, ...]] = ("verl", "easyr1")
    logs_mean_loss = False
    in_time_order = False
    step_mark = lazy_regex(rf"step:\d{{1,14}} - [^\s:/]{{1,400}}/[^\s:]{{1,400}}:|{_JSON_ROW.pattern}")
    header_mark: ClassVar[re.Pattern[str] | None] = lazy_regex(r"\{'actor_rollout_ref': |-m verl\.trainer\.")
    markers = (
        Marker("Setting global step to ", Event.RESUMES, STEP),
        Marker("Resuming from ", Event.RESUMES, rf".{{0,1000}}?global_step_{STEP}"),
        Marker("Load from checkpoint: ", Event.RESUMES, rf".{{0,1000}}global_step_{STEP}/?\.$"),  # EasyR1
        Marker("Training from scratch", Event.RESUMES),
        Marker("Total training steps: ", Event.HEADER, count("total_steps")),
        Marker("total number of steps ", Event.HEADER, count("total_steps")),
        Marker("Normalize batch size by dp ", Event.HEADER, count("data_parallel")),
        Marker("Using sequence parallel size: ", Event.HEADER, count("context_parallel")),
        Marker("Final validation metrics", Event.ENDS),
    )
    line_words = rf'step:\d|"data"|"step"| - critic/score/mean:| - train/loss:|{_DUMP.pattern}'
    cell_style = CellStyle(
        separator=" - ",
        name=lazy_regex(r"[^:]{1,400}(?::[^-\d:][^:]{0,200}){0,3}"),  # a data set's name may hold a colon
        keys=lambda names: _keys_of(tuple(names)),
        is_surely_cell=lazy_regex(r"[^\s:]{1,400}/[^\s:]{1,400}:\S{1,200}\s?").fullmatch,
    )

    _row_keys: Keys = ()

    def read_step(self, line: str) -> bool:
        if '{"' in line and (starts := [found.start() for found in _JSON_ROW.finditer(line)]):
            for start, end in zip(starts, [*starts[1:], len(line)], strict=True):
                self._read_json(line[start:end])
            return True
        pieces = split_before(_STEP, line)
        for _, head, body in pieces:
            self._read_cells(int(head[1]), body)
        if not pieces and (" - critic/score/mean:" in line or " - train/loss:" in line):
            self.unreadable(line)
        return bool(pieces)

    def _read_json(self, text: str) -> None:
        row = json_object(text, 0) or {}
        step = whole_number(row.pop("step", None))
        if row and "data" not in row:
            row = {"data": flatten(row, separator="/")}
            self.label("easyr1")
        if step is None or not isinstance(row.get("data"), dict):
            self.unreadable(text)
        elif values := json_numbers(row["data"]):
            keys = _keys_of(tuple(values))
            self._add_values(step, keys, list(values.values()))
            launch = self.launch
            launch.is_data_file = True
            nulls = tuple(name for name, value in row["data"].items() if value is None)  # as orjson writes a NaN
            if nulls and launch.steps and launch.steps[-1] == step and not _is_validation(keys):
                launch.extend_row(_keys_of(nulls), [np.nan] * len(nulls))

    def _read_cells(self, step: int, body: str) -> None:
        if self.launch.three_decimals and body.endswith(CUT) and _ENDS_IN_THREE_DECIMALS.search(body[-40:]):
            body = body[:-1]  # the last number is whole
        cells, values = self.cells.read(body)
        # Some forks print lists and words. A broken number is damage, which may have changed its neighbours too.
        if not values or (cells.unread and any(re.match(r"[-+.\d]", text) for text in cells.unread.values())):
            self.unreadable(body)
        elif self.is_usable(cells, body):
            self._add_values(step, cells.keys, values)
            if len(self.launch.steps) < 3 and len(values) > 1 and "." in body:
                cells_only = body.removesuffix(cells.rest).strip()
                if len(values) > 2:
                    cells_only = cells_only.rpartition(" - ")[0]  # other output may be glued to the last cell
                self.launch.three_decimals |= not _OTHER_THAN_THREE_DECIMALS.search(cells_only)

    def _add_values(self, step: int, keys: Keys, values: list[float]) -> None:
        launch = self.launch
        if keys is not self._row_keys and _is_validation(keys):
            launch.add_extra(dict(zip(keys, values, strict=True)), step)
        elif launch.steps and step == launch.steps[-1] and keys != self._row_keys:
            launch.extend_row(keys, values)
        elif self.row(step, None, keys, values):
            self._row_keys = keys

    def read_other(self, line: str) -> None:
        found = _DUMP.search(line) if "{'" in line else None
        # RL prints its settings over many lines, SFT on one.
        if found and "'" not in line[: found.start()] and ("actor_rollout_ref" in found[0] or "'trainer'" in line):
            self.header("dump")
            self.collect_dump(line, found.start(), _is_config)

    @staticmethod
    def derive(run: Derivation[VerlLaunch]) -> None:
        for key in run.series if run.launch.three_decimals else ():
            if key.endswith("/lr") and run.drop(key, run.series[key].values == 0):
                notice = say("{key} was printed as 0.000, too few decimals to know it, and is left out", key=key)
                run.notices.append(notice)
        rates = {found[1]: found for key in run.series if (found := _SCALED.fullmatch(key))}
        for name in ("actor/lr", "train/lr"):
            run.alias(metrics.LEARNING_RATE, name)
            if name in rates:
                run.alias(metrics.LEARNING_RATE, rates[name][0], scale=float(rates[name][2]))
        run.alias(metrics.REWARD, _SCORE)
        run.alias(metrics.EVAL_REWARD, "val/reward_score")
        run.alias(metrics.GRAD_NORM, "actor/grad_norm")
        run.alias(metrics.EPOCH, "training/epoch")
        run.alias(metrics.EVAL_LOSS, "val/loss")
        run.alias(metrics.STEP_TIME, "perf/time_per_step", "timing_s/step", "timing/step", "train/time(s)")
        run.alias(metrics.PEAK_MEMORY, "perf/max_memory_allocated_gb", "actor/perf/max_memory_allocated_gb")
        run.alias(metrics.SAVE_TIME, "timing_s/save_checkpoint", "timing/save_checkpoint")
        run.alias(metrics.EVAL_TIME, "timing_s/testing", "timing/testing", "timing_s/validation")
        run.facts["checkpoint_name"] = "global_step_"
        _add_up_phases(run)
        _settle_facts(run)
        if _throughput_leaves_out_rollout(run):
            run.tokens_from_count(run.series[_TOKENS].at(run.step_time.steps), token_formulas.VERL_TOKENS)
        else:
            run.tokens_as_logged(*token_formulas.VERL_KEYS)
        if metrics.TOKENS_PER_S not in run.series and "train/global_tokens" in run.series:
            tokens = run.series["train/global_tokens"].at(run.step_time.steps)
            run.tokens_from_count(tokens, token_formulas.GLOBAL_TOKENS)
        run.samples_from_batch()


def _add_up_phases(run: Derivation[VerlLaunch]) -> None:
    """Whether the step's own timer takes in saves and evaluations depends on the version. Its phases tell."""
    time = run.get(metrics.STEP_TIME)
    phases = [run.get(f"{section}/{phase}") for section in ("timing_s", "timing") for phase in _PHASES]
    if not time and (logged := [points for points in phases if points]):
        # Old versions time only the phases. Their sum misses what lies between them, so it only dates the steps.
        longest = max(logged, key=len)
        run.elapsed = longest.with_values(np.cumsum(sum(np.nan_to_num(p.at(longest.steps)) for p in logged)))
    beyond = time.values - sum(np.nan_to_num(points.at(time.steps)) for points in phases if points)
    pauses = sum(np.nan_to_num(run.get(key).at(time.steps)) for key in (metrics.SAVE_TIME, metrics.EVAL_TIME))
    run.pauses = time.with_values(np.maximum(pauses - np.maximum(beyond, 0), 0))


def _settle_facts(run: Derivation[VerlLaunch]) -> None:
    facts = run.facts
    if isinstance(batch := run.config.get("data.train_batch_size"), int) and batch > 0:
        run.work_out("global_batch_size", batch)
    if metrics.REWARD not in run.series:  # torchrun starts SFT, whatever the config says of nodes
        facts.pop("nodes", None)
        if "data_parallel" in facts and "context_parallel" in facts:
            run.work_out("devices", facts["data_parallel"] * facts["context_parallel"])
    elif "trainer" in (pools := _pools(run)):
        run.work_out("devices", sum(pools.values()))
    if implied := _devices_in_throughput(run):
        run.work_out("devices", implied)


def _pools(run: Derivation[VerlLaunch]) -> dict[str, int]:
    """Return the devices of the trainer, and of each other part of the job that has devices of its own."""
    config = run.config
    sections = {"trainer": "trainer"}
    if config.get("rollout.nnodes"):
        sections["rollout"] = "rollout"
    elif any(key.endswith(".trainer_mode") and value == "separate_async" for key, value in config.items()):
        sections["rollout"] = "actor_rollout_ref.rollout"
    for section in ("reward_model", "reward.reward_model"):
        if config.get(f"{section}.enable_resource_pool") is True:
            sections["reward"] = section
    if config.get("distillation.enabled") is True:
        sections["teacher"] = "distillation"
    pools = {}
    for part, section in sections.items():
        nodes = run.facts.get("nodes") if part == "trainer" else config.get(f"{section}.nnodes")
        per_node = config.get(f"{section}.n_gpus_per_node")
        if isinstance(nodes, int) and isinstance(per_node, int) and min(nodes, per_node) > 0:
            pools[part] = nodes * per_node
    return pools


def _devices_in_throughput(run: Derivation[VerlLaunch]) -> int | None:
    """Return the number of devices by which the logged throughput was divided."""
    rate = run.get("perf/throughput")
    with np.errstate(divide="ignore", invalid="ignore"):
        implied = run.get(_TOKENS).at(rate.steps) / run.get(metrics.STEP_TIME).at(rate.steps) / rate.values
    implied = implied[np.isfinite(implied)]
    is_whole = len(implied) and implied[0] > 0.5 and abs(implied[0] - round(implied[0])) < 0.01
    return round(implied[0]) if is_whole else None


def _throughput_leaves_out_rollout(run: Derivation[VerlLaunch]) -> bool:
    """Some asynchronous trainers divide by their own devices only."""
    pools = _pools(run)
    return "rollout" in pools and _devices_in_throughput(run) == sum(pools.values()) - pools["rollout"]


class EasyR1Console(Verl):
    """A block has no last line. So its row begins at the reward, and takes in the lines that follow."""

    names = ("easyr1-console",)
    role = Role.COPY
    step_mark = lazy_regex(r"Step \d{1,14}[ \t]{0,80}\n[^\n]{0,200}\b(?:actor|critic|val):[ \t]{0,80}\n")
    header_mark = None

    _process: Process | None = None  # that is printing a block
    # Of that block:
    _step: int
    _tree: Tree
    _before_reward: dict[str, float] | None

    def read_step(self, line: str) -> bool:
        if "Step " in line and (found := _TITLE.search(line)):
            before = line[: found.start()] + (found[1] or "")
            self._process = Process((found[1] or "") if "%|" in before else before)
            self._step = int(found[2])
            self._tree = Tree("/")
            self._before_reward = {}
            return True
        text = self._process and self._process.own_text(line)
        if not text:
            return False
        name, printed = self._tree.read(text) or ("", "")
        if name and not printed:
            return True
        value = number(printed.removeprefix("!!float ").strip("'"))
        if value is None or "/" not in name:
            self._process = None
            if printed.endswith(CUT):
                self.unreadable(CUT)
            return False
        key = metrics.valid_key(name)
        if self._before_reward is None or _is_validation((key,)):
            self._add_values(self._step, (key,), [value])
            return True
        self._before_reward[key] = value
        if key == _SCORE:
            self._add_values(self._step, tuple(self._before_reward), list(self._before_reward.values()))
            self.launch.three_decimals = True
            self._before_reward = None
        return True
