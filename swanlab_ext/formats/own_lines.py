"""A log of which only the user's patterns know the steps."""

from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.common.patterns import Found
from swanlab_ext.line_parts import loose_clock_in
from swanlab_ext.model import metrics


class OwnLines(LogFormat[LoggedLaunch]):
    """A match with a step and a training value is a row. Other matches add values to the rows."""

    names = ("pattern",)
    logs_mean_loss = False
    step_mark = None

    def read_step(self, line: str) -> bool:
        return False

    def add_found(self, found: Found, line: str) -> None:
        launch = self.launch
        step = found.step
        is_training = not all(key.startswith(metrics.EVALUATION_PREFIXES) for key in found.values)
        if step is None or not is_training or (launch.steps and step == launch.steps[-1]):
            super().add_found(found, line)
        elif self.row(step, loose_clock_in(line), tuple(found.values), found.values.values()):
            self.launch.pattern_keys.update(found.values)
            if len(self.launch.steps) == 1:  # by the line, so that a better pattern gives the same experiment
                self.launch.identify_by(step, loose_clock_in(line), [(line, 0)])
