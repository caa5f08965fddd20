"""Plain MindSpore: what `LossMonitor` and `TimeMonitor` print."""

import re
from array import array
from dataclasses import dataclass, field

import numpy as np

from swanlab_ext.formats.base import LogFormat, split_before
from swanlab_ext.formats.common.literals import python_literal
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.mindspore.mindformers import evaluation_scores
from swanlab_ext.language import say
from swanlab_ext.line_parts import NUMBER, clock_in, last_number
from swanlab_ext.model import metrics

_STEP = re.compile(r"epoch: (\d{1,5}) step: (\d{1,9}), loss is ")
_TIME = re.compile(rf"(Eval )?epoch time: {NUMBER} ms, per step time: ({NUMBER}) ms")
_EVAL = re.compile(r"Eval result: epoch \d+, metrics: (?=\{)")
_EPOCH_SPAN = 10**9  # stands for the length of an epoch until the lines at hand are read


@dataclass(eq=False)
class MindSporeLaunch(LoggedLaunch):
    """A launch whose rows can be numbered again when a longer epoch shows."""

    places: "array[int]" = field(default_factory=lambda: array("q"))  # each row's step, if epochs were _EPOCH_SPAN long


class MindSpore(LogFormat[MindSporeLaunch]):
    """The step starts again in each epoch, whose length is never printed. The largest step seen stands for it."""

    names = ("mindspore",)
    logs_mean_loss = False
    every_rank_logs = True
    step_mark = _STEP
    line_words = ", loss is |epoch time: |Eval result"
    launch_type = MindSporeLaunch

    _epoch_length = _EPOCH_SPAN
    _largest_step = 0

    def read_step(self, line: str) -> bool:
        pieces = split_before(_STEP, line)
        for before, head, body in pieces:
            loss = float("nan") if body.startswith("NAN or INF") else last_number(body)
            if loss is None or int(head[1]) < 1:
                self.unreadable(line)
            else:
                self._add(int(head[1]), int(head[2]), clock_in(before), loss)
                if "Error: " in before:  # the line is the exception that a NaN loss raises
                    self.read_errors(line)
            self.read_other(body)
        if not pieces and ", loss is " in line:
            self.unreadable(line)
        return bool(pieces)

    def _add(self, epoch: int, step: int, time: float | None, loss: float) -> None:
        if step > self._epoch_length:
            self._set_epoch_length(_EPOCH_SPAN)
        values = {metrics.LOSS: loss, metrics.EPOCH: float(epoch)}
        if self.row((epoch - 1) * self._epoch_length + step, time, tuple(values), values.values()):
            launch = self.launch
            launch.places.append((epoch - 1) * _EPOCH_SPAN + step)
            self._largest_step = max(self._largest_step, step)
            if len(launch.steps) == 1:
                launch.identify_by(launch.places[0], time, values.items())
                launch.resumed_from = 0 if epoch == 1 else None

    def read_other(self, line: str) -> None:
        if not self.launch.steps:
            return
        if "epoch time: " in line and (found := _TIME.search(line)) and not found[1]:
            self.launch.extend_row((metrics.STEP_TIME,), [float(found[2]) / 1000])
        elif "Eval result" in line and (found := _EVAL.search(line)):
            scores = python_literal(line[found.end() : line.rfind("}") + 1])
            if isinstance(scores, dict) and (values := evaluation_scores(scores)):
                self.launch.extend_row(tuple(values), values.values())

    def pause(self, final: bool) -> None:
        super().pause(final)
        if self._largest_step and self._epoch_length != self._largest_step:
            self._set_epoch_length(self._largest_step)
        notice = say(
            "The log gives no epoch length. The largest step seen, {step:,}, was taken for it", step=self._largest_step
        )
        for launch in self._beyond_first_epoch():
            launch.notices = [notice]

    def _set_epoch_length(self, length: int) -> None:
        self._epoch_length = length
        for launch in self._beyond_first_epoch():
            epochs, steps = np.divmod(np.array(launch.places), _EPOCH_SPAN)
            launch.renumber(epochs * length + steps)

    def _beyond_first_epoch(self) -> list[MindSporeLaunch]:
        return [launch for launch in self.launches if launch.places and launch.places[-1] > _EPOCH_SPAN]
