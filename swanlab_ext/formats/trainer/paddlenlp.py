"""The PaddleNLP Trainer's console log: `loss: 1.2, learning_rate: 3e-05, global_step: 40, ...`."""

from dataclasses import dataclass, field

import numpy as np

from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.common.cells import CellStyle
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.literals import setting
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.trainer.shared import BANNER, derive_common, evaluations_left_out, read_sizes
from swanlab_ext.formats.trainer.steps.evaluations import place_evaluations
from swanlab_ext.formats.trainer.steps.transcript import UNKNOWN, Epoch, TrainingBars, Transcript
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import CUT, clock_in
from swanlab_ext.model import metrics

_STEP = lazy_regex(r"(?<![\w/])(?=loss: [^,\s]{1,40}, learning_rate: )|(?<=\d)(?=loss: [^,\s]{1,40}, learning_rate: )")
_SUMMARY = lazy_regex(r"(?<![\w/])(?:eval|test|train)_\w{1,200}: ")
_SETTING = lazy_regex(r"\] - (\w{1,200}) {0,40}:(.*)")
_TITLE = lazy_regex(r"(\w{0,40}) Configuration Arguments")
_EPOCH_ERROR = 0.501e-4


@dataclass(eq=False)
class PaddleLaunch(LoggedLaunch):
    """A launch whose evaluations name only their epoch. Each waits until the rows tell its step."""

    transcript: Transcript = field(default_factory=Transcript)
    waiting: dict[int, tuple[dict[str, float], float | None]] = field(default_factory=dict)  # place -> scores, clock

    def store_evaluations(self, final: bool) -> None:
        if not self.waiting:
            return
        header = self.transcript.header
        header["resumed_from"] = self.resumed_from or 0
        header["global_batch_size"] = self.facts.get("global_batch_size", 0)
        is_by_epoch = "epoch" in str(self.config.get("evaluation_strategy")).lower()
        if isinstance(interval := self.config.get("eval_steps"), int) and not is_by_epoch:
            header["eval_steps"] = interval
        steps = place_evaluations(self.transcript, TrainingBars(self.transcript), np.array(self.steps))
        for place in [place for place in self.waiting if steps[place] != UNKNOWN]:
            scores, clock = self.waiting.pop(place)
            self.add_extra(scores, int(steps[place]), clock)
        if final and self.waiting:
            self.note(evaluations_left_out(len(self.waiting)))


class PaddleNLP(LogFormat[PaddleLaunch]):
    """Also PaddleFormers. Its rows name their step, and its evaluations only their epoch."""

    names = ("paddlenlp",)
    launch_type = PaddleLaunch
    step_mark = lazy_regex(r", learning_rate: [^,\s]{1,40}, global_step: \d")
    header_mark = lazy_regex(r" Configuration Arguments|paddle commit id")
    markers = BANNER
    line_words = ", global_step: |_runtime: |epoch: | Configuration Arguments|(examples|[Ee]pochs?|steps) ="
    cell_style = CellStyle(
        separator=", ",
        name=lazy_regex(r"[\w/@.-]{1,400}"),
        keys=lambda names: tuple(map(metrics.trainer_key, names)),
        is_surely_cell=lazy_regex(r"global_step: |interval_\w{1,60}: |\w{0,20}epoch: ").match,
    )

    def read_step(self, line: str) -> bool:
        if ", global_step: " not in line:
            return False
        starts = [found.start() for found in _STEP.finditer(line)]
        for previous, start, end in zip([0, *starts], starts, [*starts[1:], len(line)], strict=False):
            cells, numbers = self.cells.read(line[start:end])
            values = dict(zip(cells.keys, numbers, strict=True))
            step = values.pop("train/global_step", None)
            if step is None or not step.is_integer() or metrics.LOSS not in values or "learning_rate" in cells.unread:
                self.unreadable(line)
            elif self.is_usable(cells, line[start:end]):
                clock = clock_in(line[previous:start])
                if self.row(int(step), clock, tuple(values), values.values()):
                    self.launch.transcript.add_row(_epoch_in(values))
        if not starts:
            self.unreadable(line)
        return True

    def read_other(self, line: str) -> None:
        launch = self.launch
        self.in_list &= not launch.training_began
        if ("_runtime: " in line or ", epoch: " in line or "_or_epoch: " in line) and (found := _SUMMARY.search(line)):
            self._read_summary(line[: found.start()], line[found.start() :])
        elif " Configuration Arguments" in line and (found := _TITLE.search(line)):
            self.header(found[1] or None)
            self.in_list = True
        elif self.in_list and (found := _SETTING.search(line)):
            if not line.endswith(CUT):
                launch.config[found[1]] = setting(found[2])
        elif not launch.steps:
            read_sizes(launch, line, launch.transcript.header)

    def _read_summary(self, before: str, text: str) -> None:
        """Read an evaluation, which need not have a loss or a runtime, or the closing summary."""
        cells, numbers = self.cells.read(text)
        if cells.cut:
            self.unreadable(CUT)
        values = dict(zip(cells.keys, numbers, strict=True))
        scores = {key: value for key, value in values.items() if not key.startswith("train/")}
        launch = self.launch
        transcript = launch.transcript
        epoch = _epoch_in(values)
        is_between_rows = epoch.value > (transcript.epochs[-1] if launch.steps else 0)
        if scores and is_between_rows and "single_value/train_runtime" not in scores:
            launch.waiting[len(transcript.evaluations)] = (scores, clock_in(before))
        else:
            launch.add_extra(scores, time=clock_in(before))
        if scores:
            transcript.add_evaluation(epoch, next(iter(scores)), is_after_training=launch.finished)

    def pause(self, final: bool) -> None:
        for launch in self.launches:
            launch.store_evaluations(final)
        super().pause(final)

    @staticmethod
    def derive(run: Derivation[PaddleLaunch]) -> None:
        derive_common(run)
        if metrics.TOKENS_PER_S not in run.series and metrics.STEP_TIME in run.series:
            run.facts["variable_length"] = True
            run.tokens_from_length()


def _epoch_in(values: dict[str, float]) -> Epoch:
    """Paddle's Trainer prints four decimals."""
    return Epoch(values.get(metrics.EPOCH, values.get("train/progress_or_epoch", np.nan)), _EPOCH_ERROR)
