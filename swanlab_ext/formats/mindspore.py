"""Plain MindSpore: what `LossMonitor` and `TimeMonitor` print."""

import re
from array import array

from swanlab_ext.formats.base import LogFormat, split_before
from swanlab_ext.formats.derive import Derivation
from swanlab_ext.formats.literals import python_literal
from swanlab_ext.formats.mindformers import evaluation_scores
from swanlab_ext.formats.scan import NUMBER, clock_in, last_number
from swanlab_ext.model import metrics

_STEP = re.compile(r"epoch: (\d{1,5}) step: (\d{1,9}), loss is ")
_TIME = re.compile(rf"(Eval )?epoch time: {NUMBER} ms, per step time: ({NUMBER}) ms")
_EVAL = re.compile(r"Eval result: epoch \d+, metrics: (?=\{)")
_EPOCH_SPAN = 10**9  # stands for the length of an epoch, which is known only at the end of the log


class MindSpore(LogFormat):
    names = ("mindspore",)
    step_mark = _STEP

    def read_step(self, line: str) -> bool:
        pieces = split_before(_STEP, line)
        for before, head, body in pieces:
            loss = float("nan") if body.startswith("NAN or INF") else last_number(body)
            if loss is None or int(head[1]) < 1:
                self.unreadable(line)
            else:
                step = (int(head[1]) - 1) * _EPOCH_SPAN + int(head[2])
                error = self.launch.error
                self.row(step, clock_in(before), (metrics.LOSS, metrics.EPOCH), (loss, float(head[1])))
                if "Error: " in before:  # the line is the exception that a NaN loss raises
                    self.launch.error = f"{error}\n{line}".strip()
            self.read_other(body)
        if not pieces and ", loss is " in line:
            self.unreadable(line)
        return bool(pieces)

    def read_other(self, line: str) -> None:
        if not self.launch.steps:
            return
        if "epoch time: " in line and (found := _TIME.search(line)) and not found[1]:
            self.launch.extend_row((metrics.STEP_TIME,), [float(found[2]) / 1000])
        elif "Eval result" in line and (found := _EVAL.search(line)):
            scores = python_literal(line[found.end() : line.rfind("}") + 1])
            if isinstance(scores, dict) and (values := evaluation_scores(scores)):
                self.launch.extend_row(tuple(values), values.values())

    def close(self) -> None:
        length = max((step % _EPOCH_SPAN for launch in self.launches for step in launch.steps), default=0)
        for launch in self.launches:
            if launch.steps and launch.steps[-1] > _EPOCH_SPAN:
                launch.note(f"The log gives no epoch length; the largest step seen, {length:,}, was taken for it")
            if launch.steps and launch.steps[0] < _EPOCH_SPAN:
                launch.resumed_from = 0
            launch.steps = array("q", (step // _EPOCH_SPAN * length + step % _EPOCH_SPAN for step in launch.steps))

    @staticmethod
    def derive(run: Derivation) -> None:
        run.samples_from_batch()
        if "seq_length" in run.facts:
            run.tokens_from_length()
