"""Count on the steps of a log in which they start anew in each epoch."""

from array import array
from dataclasses import dataclass, field

import numpy as np

from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.language import say
from swanlab_ext.model import metrics

EPOCH_SPAN = 10**9  # stands for the length of an epoch until the lines at hand are read


@dataclass(eq=False)
class EpochLaunch(LoggedLaunch):
    """A launch whose rows can be numbered again when a longer epoch shows."""

    printed: "array[int]" = field(default_factory=lambda: array("q"))  # each row's epoch and step, in turn
    assumed_length: int = 0  # of an epoch, if its steps rest on that and no line states it


class EpochFormat(LogFormat[EpochLaunch]):
    """Where the length of an epoch is not printed, the largest step seen stands for it."""

    launch_type = EpochLaunch
    logs_mean_loss = False

    steps_start_anew = False  # until a later epoch shows it, if the format does not know
    stated_length = 0
    first_epoch = 1
    _length = EPOCH_SPAN
    _largest_step = 0
    _has_step_0 = False

    def step_in_run(self, epoch: int, step: int) -> int:
        return (epoch - self.first_epoch) * self._length + step if self.steps_start_anew else step

    def row_in_epoch(self, epoch: int, step: int, time: float | None, values: dict[str, float]) -> bool:
        """Add a training step, as `row` does."""
        printed = self.launch.printed
        starts_anew = self.steps_start_anew or (bool(printed) and epoch > printed[-2] and step <= printed[-1])
        is_outside = epoch < self.first_epoch or step > self._length - self._has_step_0
        self.first_epoch = min(self.first_epoch, epoch)
        if starts_anew and (is_outside or not self.steps_start_anew):
            self.steps_start_anew = True
            self._set_length(EPOCH_SPAN)
        if not self.row(self.step_in_run(epoch, step), time, tuple(values), values.values()):
            return False
        self.launch.printed.extend((epoch, step))
        self._largest_step = max(self._largest_step, step)
        self._has_step_0 |= not step
        return True

    def pause(self, final: bool) -> None:
        super().pause(final)
        length = max(self._largest_step + self._has_step_0, self.stated_length)
        if self.steps_start_anew and length not in (0, self._length):
            self._set_length(length)

    def _set_length(self, length: int) -> None:
        self._length = length
        for launch in self.launches:
            if launch.printed and launch.printed[-2] > self.first_epoch:
                epochs, steps = np.array(launch.printed).reshape(-1, 2).T
                launch.renumber((epochs - self.first_epoch) * length + steps)
            launch.assumed_length = 0 if self.stated_length else length

    @staticmethod
    def derive(run: Derivation[EpochLaunch]) -> None:
        launch = run.launch
        if launch.assumed_length and launch.steps[-1] != launch.printed[-1]:
            step = launch.assumed_length
            run.notices.append(
                say("The log gives no epoch length. The largest step seen, {step:,}, was taken for it", step=step)
            )
        run.alias(metrics.STEP_TIME, "perf/step_time_ms", scale=0.001)
        LogFormat.derive(run)
