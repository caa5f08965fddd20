"""Megatron's timers across ranks, and the line of its straggler detector."""

from typing import Any

from swanlab_ext.formats.base import LogFormat
from swanlab_ext.formats.common.logged_launch import CLOCK
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import clock_in
from swanlab_ext.model import metrics

_MIN_MAX = lazy_regex(r"([\w/-]{1,80}) \.{0,60}: \((\d{1,15}\.\d\d), (\d{1,15}\.\d\d)\)")
_MAX = lazy_regex(r"([\w/-]{1,80}) \.{0,60}: (\d{1,15}\.\d\d)$")
_TIMER_NAME = lazy_regex(r"(?<!\S)([a-z][\w/-]{0,80}):\s*$")
_RANK_TIME = lazy_regex(r" rank +(\d{1,7}): (\d{1,15}\.\d\d)(?![\d\0])")
_STRAGGLER_CELL = lazy_regex(r"\| M([nx])(\w{1,8})/Rnk: (\d{1,15}(?:\.\d{1,6})?)[^\s/]{0,4}/(\d{1,7})(?![\d\0])")
_STRAGGLER_MEASURES = {
    "Rtt": metrics.STRAGGLER_COMPUTE,
    "DRtt": metrics.STRAGGLER_DATA,
    "Etpt": "straggler/tflops",
    "Pwr": "straggler/power",
    "Tmp": "straggler/temperature",
    "Utl": "straggler/utilization",
    "Clk": "straggler/clock_mhz",
}


class TimerReader:
    """Of a timer that lists every rank, five figures are kept, so that 1,000 ranks make no more charts than 8."""

    def __init__(self, log: LogFormat[Any]) -> None:
        self._log = log
        self.is_in_list = False
        self.is_in_maxima = False
        self._timer = ""
        self._times: dict[int, float] = {}

    def feed(self, line: str) -> None:
        if self.is_in_list:
            if found := _RANK_TIME.search(line):
                self._times[int(found[1])] = float(found[2])
            elif found := _TIMER_NAME.search(line):
                self._store_list()
                self._timer = found[1]
        if self.is_in_maxima and (found := _MAX.search(line)):
            self._store(found[1], {"max": float(found[2])})
            return
        self.is_in_maxima = "max time across ranks (ms)" in line  # --timing-log-option max
        if ": (" in line and (found := _MIN_MAX.search(line)):
            self._store(found[1], {"min": float(found[2]), "max": float(found[3])})
        elif "times across ranks (ms)" in line:
            self.end_list()
            self.is_in_list = True
        elif "Rtt/Rnk" in line:
            self._read_straggler(line)

    def end_list(self) -> None:
        self._store_list()
        self.is_in_list = False
        self._timer = ""

    def _store_list(self) -> None:
        times = self._times
        self._times = {}
        if times and self._timer:
            ordered = sorted(times.values())
            slowest = max(times, key=times.__getitem__)
            median = ordered[(len(ordered) - 1) // 2]
            figures = {"min": ordered[0], "median": median, "max": ordered[-1], "max_rank": slowest}
            self._store(self._timer, {**figures, "second_max": ordered[-2:][0]})

    def _store(self, timer: str, figures: dict[str, float]) -> None:
        if self._log.launch.steps:
            keys = tuple(metrics.valid_key(f"{metrics.TIMER_PREFIX}{timer}/{name}") for name in figures)
            self._log.launch.extend_row(keys, figures.values())

    def _read_straggler(self, line: str) -> None:
        values: dict[str, float] = {}
        for end, name, value, rank in _STRAGGLER_CELL.findall(line):
            if name in _STRAGGLER_MEASURES:
                key = f"{_STRAGGLER_MEASURES[name]}/{'min' if end == 'n' else 'max'}"
                values |= {key: float(value), f"{key}_rank": float(rank)}
        launch = self._log.launch
        if values and launch.steps:
            launch.extend_row(tuple(values), values.values())
        elif values and (time := clock_in(line)):  # the first rank prints it, and the last one the steps
            launch.loose_rows.append({CLOCK: time, **values})
