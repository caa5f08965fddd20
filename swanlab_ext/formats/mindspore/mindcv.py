"""MindCV: `Epoch: [3/300], batch: [625/625], loss: 6.6, lr: 0.0001, time: 758.8s`, and its validations."""

import re

from swanlab_ext.formats.base import LogFormat, split_before
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.literals import setting
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.common.markers import Event, Marker
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import CUT, NUMBER, clock_in, without_launcher
from swanlab_ext.model import metrics

_STEP = lazy_regex(r"Epoch: ?\[(\d{1,6})/(\d{1,6})\], batch: ?\[(\d{1,8})/(\d{1,8})\], (?=loss: ?)")
_CELLS = lazy_regex(rf"loss: ?({NUMBER}), (?:lr: ?({NUMBER}), )?time: ?({NUMBER})s")
_SCORE = lazy_regex(rf"([A-Za-z]\w{{0,80}}): ?({NUMBER})(%|s)")
_SETTING = lazy_regex(r"([A-Z][\w /\[\]()]{0,60}): (.{1,200})")
_LAST_SETTING = "Loss scale"
_COUNTS = {"Number of devices": "devices", "Batch size": "micro_batch_size", "Model parameters": "parameters"}
_SECONDS = "perf/interval_time_s"  # of the steps since the line before


class MindCV(LogFormat[LoggedLaunch]):
    """The step is counted from the epoch and the batch. Scores are stored as shares, from 0 to 1."""

    names = ("mindcv",)
    logs_mean_loss = False
    without_fixed_length = names
    step_mark = _STEP
    header_mark = lazy_regex(r"\] mindcv\.[\w.]{1,60} INFO - ")
    line_words = "batch:|Essential Experiment|Validation "
    markers = (Marker("INFO - Start training", Event.STARTS), Marker("Finish training!", Event.ENDS))

    def read_step(self, line: str) -> bool:
        pieces = split_before(_STEP, line) if "batch:" in line else []
        for before, head, body in pieces:
            epoch, epochs, batch, batches = map(int, head.groups())
            cells = _CELLS.match(body)
            if cells is None or not epoch or not batches:
                self.unreadable(line)
                continue
            step = (epoch - 1) * batches + batch
            values = {metrics.LOSS: float(cells[1]), metrics.EPOCH: step / batches, _SECONDS: float(cells[3])}
            if cells[2]:
                values[metrics.LEARNING_RATE] = float(cells[2])
            if self.row(step, clock_in(before), tuple(values), values.values()):
                self.in_list = False
                self.launch.facts["total_steps"] = epochs * batches
                # The last batch of an epoch is always logged, so a line never covers more than its own epoch.
                previous = max([step - batch, *self.launch.steps[-2:-1]])
                if step > previous:
                    self.launch.extend_row((metrics.STEP_TIME,), [values[_SECONDS] / (step - previous)])
        return bool(pieces)

    def read_other(self, line: str) -> None:
        if "Essential Experiment Configurations" in line:
            self.header("settings")
            self.in_list = True
        elif "Validation " in line and self.launch.steps:
            before, _, text = line.partition("Validation ")
            scores = {}
            for name, value, unit in _SCORE.findall(text):
                if unit == "%":
                    scores[f"eval/{name.lower()}"] = float(value) / 100
                elif name == "time":
                    scores[metrics.EVAL_TIME] = float(value)
            self.launch.add_extra(scores, time=clock_in(before))
        elif self.in_list and not line.endswith(CUT) and (found := _SETTING.fullmatch(without_launcher(line))):
            name, value = found[1], setting(found[2])
            self.launch.config[re.sub(r"\W+", "_", name.partition("[")[0].lower())] = value
            if name in _COUNTS and type(value) is int and value > 0:
                self.launch.facts[_COUNTS[name]] = value
            elif name == "Model":
                self.launch.facts["model"] = str(value)
            self.in_list = name != _LAST_SETTING

    @staticmethod
    def derive(run: Derivation[LoggedLaunch]) -> None:
        if run.drop(metrics.LEARNING_RATE, run.get(metrics.LEARNING_RATE).values == 0):
            run.notices.append(
                say("Learning rates that were printed as 0.000000 have too few decimals, and are left out")
            )
        if "micro_batch_size" in run.facts and "devices" in run.facts:
            run.work_out("global_batch_size", run.facts["micro_batch_size"] * run.facts["devices"])
        run.samples_from_batch()
