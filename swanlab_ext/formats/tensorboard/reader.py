"""Turn the events of one file into launches."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from swanlab_ext import limits
from swanlab_ext.formats.base import LogFormat, Role
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.literals import json_object, setting
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.megatron.log import Megatron, add_peak_memory_of_events
from swanlab_ext.formats.mindspore.mindformers import MILLISECONDS
from swanlab_ext.formats.tensorboard.event_file import EventFile, number_in
from swanlab_ext.formats.tensorboard.frameworks import UNKNOWN_WRITER, Framework, framework_of, key_of
from swanlab_ext.formats.trainer.shared import EVAL_RUNTIME, NO_SCORE, POLICY_LOSS, derive_common
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.plain import flatten, plain

# A step with one of these is a training step.
_LEADS = {metrics.LOSS, POLICY_LOSS, "critic/score/mean", "grpo/score/mean", "ppo/score/mean", "actor/pg_loss"}
_ASIDE = (*metrics.EVALUATION_PREFIXES, "single_value/")
_PROGRESS = (metrics.EPOCH, "train/global_step", "train/num_input_tokens_seen")  # also of a job that only evaluates
_STEP_TIMES = {metrics.STEP_TIME, MILLISECONDS, "train/interval_runtime", "train/time(s)"}
_TEXT_ENDING = "/text_summary"
_WHOLE_SETTINGS = ("args", "model_config")  # the Trainers write these as JSON

Scalars = dict[str, tuple[float, float]]  # tag -> its value and its time


@dataclass(eq=False)
class TensorBoardLaunch(LoggedLaunch):
    """A launch with the framework that wrote its events."""

    utc: bool = True
    framework: Framework = UNKNOWN_WRITER


class TensorBoard(LogFormat[TensorBoardLaunch]):
    """Gathers the scalars of each step, and gives them the keys of the framework that wrote them."""

    names = ("tensorboard",)
    launch_type = TensorBoardLaunch
    role = Role.COPY
    step_mark = None
    is_console = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._file: EventFile | None = None
        self._framework = UNKNOWN_WRITER
        self._tags_seen: set[str] = set()
        self._leads = _LEADS
        self._has_step_times = False
        self._final_evaluations = Counter[str]()
        self._evaluation_step: int | None = None  # while the tags are those of a Trainer's evaluation

    def read_file(self, path: Path) -> None:
        self._file = self._file or EventFile()
        step = -1
        scalars: Scalars = {}
        for event in self._file.new_events(path):
            if self.launch.started is None:
                self.launch.started = event.wall_time
            for entry in event.summary.value:
                value = entry.simple_value
                if not value and entry.WhichOneof("value") != "simple_value":
                    self._read_text(entry, event.step)
                    if not entry.HasField("tensor") or (value := number_in(entry.tensor)) is None:
                        continue
                tag = self._tag_of(entry.tag, event.step)
                if not key_of(tag, UNKNOWN_WRITER.key_of):
                    continue
                if event.step != step or tag in scalars:
                    self._add(step, scalars)
                    step = event.step
                    scalars = {}
                scalars[tag] = (value, event.wall_time)
        self._add(step, scalars)
        self.bytes_read = self._file.offset
        if self._leads is _LEADS and not self.launches[0].steps and (lead := self._most_logged_key()):
            self._leads = {lead, *_LEADS}
            self._file = None
            self.launch = self.launches[0] = TensorBoardLaunch(self.launch.label, path, has_unknown_keys=True)
            self.read_file(path)

    def _tag_of(self, tag: str, step: int) -> str:
        """Return an evaluation's score as one. Where it lacks its prefix, a Trainer files it under `train/`."""
        if tag.startswith("eval/") and tag.endswith("runtime"):
            self._evaluation_step = step
        elif tag in (metrics.EPOCH, metrics.LOSS):  # the row's end, or the next one
            self._evaluation_step = None
        elif step == self._evaluation_step and tag.startswith("train/"):
            name = tag.removeprefix("train/")
            return tag if NO_SCORE.fullmatch(name) else f"eval/{name}"
        return tag

    def _most_logged_key(self) -> str | None:
        """Return the key that marks the training steps of a writer whose tags are all unknown, if it trained."""
        series = self.launch.series if self._framework is UNKNOWN_WRITER else {}
        keys = [key for key in series if not key.startswith(_ASIDE) and key not in _PROGRESS and len(series[key]) > 2]
        return max(keys, key=lambda key: len(series[key]), default=None)

    def _add(self, step: int, scalars: Scalars) -> None:
        if self._framework is UNKNOWN_WRITER and not self._tags_seen.issuperset(scalars):
            self._framework = framework_of(scalars, self.launch.config)
            if len(self._tags_seen) < limits.KEYS_PER_LAUNCH:
                self._tags_seen.update(scalars)
        values: dict[str, float] = {}
        scores: dict[str, float] = {}
        lead: tuple[str, float] | None = None
        for tag, (value, time) in scalars.items():
            if key := key_of(tag, self._framework.key_of):
                (scores if key.startswith(_ASIDE) else values).setdefault(key, value)
                if lead is None and key in self._leads:
                    lead = (key, time)
        if POLICY_LOSS in values:
            values.setdefault(metrics.LOSS, values[POLICY_LOSS])
        launch = self.launch
        is_last_row = bool(launch.steps) and step == launch.steps[-1]
        self._has_step_times |= not _STEP_TIMES.isdisjoint(values)
        if lead and not is_last_row:
            lead_key, time = lead
            if self.row(step, time, tuple(values), values.values()):
                if len(self.launch.steps) == 1:
                    self.launch.identify_by(step, time, [(lead_key, values[lead_key])])
                # Megatron and RL frameworks time their steps themselves, though not every one.
                if metrics.LOSS in values and not self._has_step_times and self._framework.format is not Megatron:
                    self.launch.time_last_row(time)
        elif values and is_last_row:
            launch.extend_row(tuple(values), values.values())
        elif values:
            launch.add_extra(values, step)
        if scores:
            if step == self.launch.config.get("train_iters"):
                scores = {self._final_key(key, step): value for key, value in scores.items()}
            self.launch.add_extra(scores, step)
            self.launch.timer.leave_out(scores.get(EVAL_RUNTIME, 0))
            self.launch.finished |= "single_value/train_loss" in scores
        self.launch.framework = self._framework
        if self._framework.label:
            self.label(self._framework.label)

    def _final_key(self, key: str, step: int) -> str:
        """Return the key of a score at the last step. There Megatron tags its test as `validation` too."""
        interval = self.launch.config.get("eval_interval")
        was_due = isinstance(interval, int) and interval > 0 and step % interval == 0
        self._final_evaluations[key] += 1
        is_test = self._final_evaluations[key] > (2 if was_due else 1)
        return "test/" + key.removeprefix("eval/") if is_test and key.startswith("eval/") else key

    def _read_text(self, entry: Any, step: int) -> None:
        if not entry.tag.endswith(_TEXT_ENDING) or not entry.tensor.string_val or self.launch.steps:
            return
        name = entry.tag.removesuffix(_TEXT_ENDING)
        data = entry.tensor.string_val[0]
        config = self.launch.config
        if len(data) > limits.CONFIG_CHARS or len(config) > limits.CONFIG_VALUES:
            return
        text = data.decode(errors="replace")
        if name in _WHOLE_SETTINGS:
            settings = flatten(plain(json_object(text, 0) or {}))
            if name == "model_config" and "seq_length" in settings:  # the longest context that the model allows
                settings["model_seq_length"] = settings.pop("seq_length")
            config.update(settings)
            self.label("hf-trainer")
        else:
            config[name] = setting(text)
            if name == "train_iters":  # Megatron writes its settings at the step that it resumes from
                self.launch.resumed_from = step

    def pause(self, final: bool) -> None:
        if self._file and (self._file.is_damaged or (final and self._file.is_cut)):
            place = {"file": self.launch.path.name, "offset": self._file.offset}
            self.launch.note(say("{file} is damaged or cut short at byte {offset:,}. It was read up to there", **place))
        super().pause(final)

    @staticmethod
    def derive(run: Derivation[Any]) -> None:
        add_peak_memory_of_events(run)
        text_format = run.launch.framework.format
        if text_format is None:
            run.alias(metrics.EVAL_LOSS, "val/loss")
            derive_common(run)
            if "global_batch_size" in run.facts and metrics.SAMPLES_PER_S not in run.series:
                run.samples_from_batch()
            return
        if text_format is Megatron and metrics.STEP_TIME not in run.series:
            _time_steps_by_clock(run)
        # The copy shares the series and the facts.
        as_text_log = replace(run, launch=text_format.launch_type(run.label, run.launch.path))
        text_format.derive(as_text_log)
        run.elapsed = as_text_log.elapsed
        run.pauses = as_text_log.pauses


def _time_steps_by_clock(run: Derivation[TensorBoardLaunch]) -> None:
    """Add step times from the events' clock, for a Megatron that wrote none. Gaps with evaluations are left out."""
    loss = run.get(metrics.LOSS)
    later = loss.take(slice(1, None))
    seconds = later.with_values(np.diff(loss.times) / np.diff(loss.steps))
    has_evaluation = np.diff(run.get(metrics.EVAL_LOSS).steps.searchsorted(loss.steps)) > 0
    run.put(metrics.STEP_TIME, seconds.take((seconds.values > 0) & ~has_evaluation))
