"""A log of which only patterns know the steps: the user's, or one that was guessed from its lines."""

from swanlab_ext.formats.common.patterns import Found
from swanlab_ext.formats.epochs import EpochFormat
from swanlab_ext.line_parts import loose_clock_in
from swanlab_ext.model import metrics

_MOST_EPOCHS = 10**5


class OwnLines(EpochFormat):
    """A match with a step and a training value is a row. Other matches add values to the rows."""

    names = ("pattern",)
    step_mark = None

    def read_step(self, line: str) -> bool:
        return False

    def add_found(self, found: Found, line: str) -> None:
        if found.step is None:
            super().add_found(found, line)
            return
        values = dict(found.values)
        totals = [values.pop(f"train/last_{name}", 0.0) for name in ("step", "epoch")]
        printed = self.launch.printed
        epoch = printed[-2] if printed else 1
        if (stated := values.get(metrics.EPOCH, -1.0)).is_integer() and 0 <= stated < _MOST_EPOCHS:
            epoch = int(stated)
        is_training = not all(key.startswith(metrics.EVALUATION_PREFIXES) or key == metrics.EPOCH for key in values)
        if not is_training or printed[-2:].tolist() == [epoch, found.step]:
            super().add_found(Found(self.step_in_run(epoch, found.step), values, found.is_whole), line)
        elif self.row_in_epoch(epoch, found.step, loose_clock_in(line), values):
            self.launch.pattern_keys.update(values)
            if len(self.launch.steps) == 1:  # by the line, so that a better pattern gives the same experiment
                self.launch.identify_by(found.step, loose_clock_in(line), [(line, 0)])
            if totals[0] > 0 and all(total.is_integer() for total in totals):
                self._read_totals(int(totals[0]), int(totals[1]), has_epoch=metrics.EPOCH in values)

    def _read_totals(self, last_step: int, last_epoch: int, has_epoch: bool) -> None:
        """Beside an epoch, `last_step` may be the epoch's or the job's. The next epoch shows which."""
        launch = self.launch
        self.stated_length = last_step
        steps_run_on = not self.steps_start_anew and launch.printed[-2] > launch.printed[0]
        if self.steps_start_anew and last_epoch:
            # Epochs that are counted from 0 may end with `last_epoch`, or before it.
            epochs_begun = launch.printed[-2] + 1 - self.first_epoch
            launch.facts["total_steps"] = last_step * max(last_epoch, epochs_begun)
        elif steps_run_on or last_epoch == 1 or not has_epoch:
            launch.facts["total_steps"] = last_step
        else:
            launch.facts.pop("total_steps", None)
