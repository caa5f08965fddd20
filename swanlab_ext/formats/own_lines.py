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
            return super().add_found(found, line)
        values = dict(found.values)
        last_step, last_epoch = (values.pop(f"train/last_{name}", 0.0) for name in ("step", "epoch"))
        printed = self.launch.printed
        epoch = values.get(metrics.EPOCH, -1.0)
        has_epoch = epoch.is_integer() and 0 <= epoch < _MOST_EPOCHS
        epoch = int(epoch) if has_epoch else printed[-2] if printed else 1
        is_training = not all(key.startswith(metrics.EVALUATION_PREFIXES) or key == metrics.EPOCH for key in values)
        is_last_row = printed and found.step == printed[-1] and epoch <= printed[-2]
        if not is_training or is_last_row:
            return super().add_found(Found(self.step_in_run(epoch, found.step), values, found.is_whole), line)
        if not self.row_in_epoch(epoch, found.step, loose_clock_in(line), values):
            return None
        launch = self.launch
        launch.pattern_keys.update(values)
        if len(launch.steps) == 1:  # by the line, so that a better pattern gives the same experiment
            launch.identify_by(found.step, loose_clock_in(line), [(line, 0)])
        if last_step.is_integer() and last_epoch.is_integer() and last_step > 0:
            self.stated_length = int(last_step)
            if self.steps_start_anew and last_epoch:
                launch.facts["total_steps"] = int(last_step * last_epoch)
            elif not self.steps_start_anew and (not has_epoch or last_epoch == 1 or epoch > launch.printed[0]):
                launch.facts["total_steps"] = int(last_step)
        return None
