"""What `follow` shows: a table that keeps itself up to date, and alerts."""

import json
import sys
import time

from rich.console import Console, RenderableType
from rich.live import Live

from swanlab_ext.analysis import labels
from swanlab_ext.cli.outcome_table import throughput
from swanlab_ext.following.alert import Alert
from swanlab_ext.following.snapshot import Status
from swanlab_ext.language import SPACE, joined, say
from swanlab_ext.model.notices import duration
from swanlab_ext.report.document import Table, number
from swanlab_ext.report.terminal import rich_table, text

_COLUMNS: list[str] = [
    say("Run"),
    say("Step"),
    say("Loss or reward"),
    say("Throughput"),
    say("Time left"),
    say("State"),
]
_STYLES = {"critical": "bold red", "warning": "yellow", "info": ""}
_GOOD_NEWS = ("finished", "recovered")
_ORDER_OF_STATES = {"stalled": 0, "running": 1, "starting": 1}  # and then those that have ended
_LINES_BESIDE_ROWS = 4
_FEWEST_ROWS = 3


class FollowView:
    """What `follow` prints. Only a terminal gets the table. Any thread may call `warn`."""

    def __init__(self, console: Console, as_json: bool, with_table: bool, language: str = "en") -> None:
        self._console = console
        self._as_json = as_json
        self._language = language
        self.has_table = with_table and console.is_terminal and not as_json
        self._live = Live(console=console, auto_refresh=False, redirect_stderr=sys.stderr.isatty())

    def show(self, statuses: list[Status]) -> None:
        waiting = text(say("Waiting for a log with training steps."), "", self._language)
        self._live.start()
        self._live.update(self._table(statuses) if statuses else waiting, refresh=True)

    def alert(self, alert: Alert) -> None:
        if self._as_json:
            print(json.dumps(alert.as_json()), file=self._console.file, flush=True)
        else:
            style = "bold green" if alert.kind in _GOOD_NEWS else _STYLES[alert.severity]
            self._console.print(text(alert_line(alert), style, self._language), soft_wrap=True)

    def warn(self, message: str, errors: Console) -> None:
        """On the table's terminal, a line must go through the table's console, or old rows stay behind."""
        console = self._console if self._live.is_started and errors.is_terminal else errors
        console.print(text(message, "yellow", self._language), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()

    def _table(self, statuses: list[Status]) -> RenderableType:
        """Stalled and running jobs come first, and the last row counts those that don't fit the screen."""
        ordered = sorted(statuses, key=lambda status: _ORDER_OF_STATES.get(status.state, len(_ORDER_OF_STATES)))
        room = max(self._console.height - _LINES_BESIDE_ROWS, _FEWEST_ROWS)
        rows = [_row(status) for status in ordered[:room]]
        if len(ordered) > room:
            rows.append([say("and {count:,} more", count=len(ordered) - room), *("" for _ in _COLUMNS[1:])])
        return rich_table(Table(_COLUMNS, rows), self._language)


def alert_line(alert: Alert) -> str:
    message = joined(SPACE, [alert.message, alert.advice, alert.link])
    now = time.strftime("%H:%M:%S")
    return say("{time} {run}: {kind}. {message}", time=now, run=alert.run, kind=alert.label, message=message)


def _row(status: Status) -> list[str]:
    step = "-" if status.step is None else f"{status.step:,}"
    if status.step is not None and status.total_steps:
        step += f"/{status.total_steps:,}"
    if status.reward is not None:
        last: str = say("reward {value}", value=number(status.reward))
    else:
        last = "-" if status.loss is None else number(status.loss)
    speed = throughput(status.tokens_per_s_per_device, status.samples_per_s)
    left = "-" if status.seconds_left is None else duration(status.seconds_left)
    return [status.name, step, last, speed, left, labels.STATES[status.state]]
