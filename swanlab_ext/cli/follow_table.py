"""What `follow` shows: a table that keeps itself up to date, and alerts."""

import json
import sys
import time

from rich.console import Console, RenderableType
from rich.live import Live

from swanlab_ext.analysis import labels
from swanlab_ext.following.alert import Alert
from swanlab_ext.following.snapshot import Status
from swanlab_ext.language import SPACE, joined, say
from swanlab_ext.model.notices import duration
from swanlab_ext.report.document import printable
from swanlab_ext.report.run_table import SAMPLES, TOKENS, last_value, speed_cells, table_of
from swanlab_ext.report.terminal import laid_out, print_text

_STYLES = {"critical": "bold red", "warning": "yellow", "info": ""}
_GOOD_NEWS = ("finished", "recovered")
_ORDER_OF_STATES = {"stalled": 0, "running": 1, "starting": 1}  # and then those that have ended
_LINES_BESIDE_ROWS = 5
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
        waiting = printable(say("Waiting for a log with training steps."), self._language)
        self._live.start()
        self._live.update(self._table(statuses) if statuses else waiting, refresh=True)

    def alert(self, alert: Alert) -> None:
        if self._as_json:
            print(json.dumps(alert.as_json()), file=self._console.file, flush=True)
        else:
            style = "bold green" if alert.kind in _GOOD_NEWS else _STYLES[alert.severity]
            print_text(self._console, alert_line(alert), style, self._language)

    def warn(self, message: str, errors: Console) -> None:
        """On the table's terminal, a line must go through the table's console, or old rows stay behind."""
        console = self._console if self._live.is_started and errors.is_terminal else errors
        print_text(console, message, "yellow", self._language)

    def close(self) -> None:
        self._live.stop()

    def _table(self, statuses: list[Status]) -> RenderableType:
        """Stalled and running jobs come first, and the last row counts those that don't fit the screen."""
        ordered = sorted(statuses, key=lambda status: _ORDER_OF_STATES.get(status.state, len(_ORDER_OF_STATES)))
        room = max(self._console.height - _LINES_BESIDE_ROWS, _FEWEST_ROWS)
        table = table_of([_row(status) for status in ordered[:room]], [SAMPLES, say("Time left"), TOKENS])
        if len(ordered) > room:
            table.rows.append([say("and {count:,} more", count=len(ordered) - room)])
        return laid_out(self._console, table, self._language)[0]


def alert_line(alert: Alert) -> str:
    message = joined(SPACE, [alert.message, alert.advice, alert.link])
    now = time.strftime("%H:%M:%S")
    return say("{time} {run}: {kind}. {message}", time=now, run=alert.run, kind=alert.label, message=message)


def _row(status: Status) -> dict[str, str | None]:
    total = f"/{status.total_steps:,}" if status.total_steps else ""
    return {
        say("Run"): status.name,
        say("Step"): None if status.step is None else f"{status.step:,}{total}",
        say("Loss or reward"): last_value(status.loss, status.reward),
        **speed_cells(status.tokens_per_s_per_device, status.samples_per_s),
        say("Time left"): None if status.seconds_left is None else duration(status.seconds_left),
        say("State"): labels.STATES[status.state],
    }
