"""Plain MindSpore: what `LossMonitor` and `TimeMonitor` print."""

from swanlab_ext.formats.base import split_before
from swanlab_ext.formats.common.literals import python_literal
from swanlab_ext.formats.epochs import EPOCH_SPAN, EpochFormat
from swanlab_ext.formats.mindspore.mindformers import evaluation_scores
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import NUMBER, clock_in, last_number
from swanlab_ext.model import metrics

_STEP = lazy_regex(r"epoch: (\d{1,5}) step: (\d{1,9}), loss is ")
_TIME = lazy_regex(rf"(Eval )?epoch time: {NUMBER} ms, per step time: ({NUMBER}) ms")
_EVAL = lazy_regex(r"Eval result: epoch \d+, metrics: (?=\{)")


class MindSpore(EpochFormat):
    """The step starts anew in each epoch, whose length is never printed."""

    names = ("mindspore",)
    every_rank_logs = True
    step_mark = _STEP
    line_words = ", loss is |epoch time: |Eval result"
    steps_start_anew = True

    def read_step(self, line: str) -> bool:
        pieces = split_before(_STEP, line)
        for before, head, body in pieces:
            loss = float("nan") if body.startswith("NAN or INF") else last_number(body)
            epoch, step, time = int(head[1]), int(head[2]), clock_in(before)
            if loss is None or epoch < 1:
                self.unreadable(line)
            else:
                values = {metrics.LOSS: loss, metrics.EPOCH: float(epoch)}
                if self.row_in_epoch(epoch, step, time, values) and len(self.launch.steps) == 1:
                    self.launch.identify_by((epoch - 1) * EPOCH_SPAN + step, time, values.items())
                    self.launch.resumed_from = 0 if epoch == 1 else None
                if "Error: " in before:  # the line is the exception that a NaN loss raises
                    self.read_errors(line)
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
