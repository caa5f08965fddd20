"""MindSpeed-RL: `iteration: N / M | name : value | ...`, in the run log or in `grpo_metrics-*.log`."""

import re

from swanlab_ext.formats.base import LogFormat, split_before
from swanlab_ext.formats.derive import Derivation
from swanlab_ext.formats.scan import CUT, clock_in, last_number, number
from swanlab_ext.model import metrics

_STEP = re.compile(r"iteration: *(\d{1,14}) */ *(\d{1,14}) *\|")
_START = re.compile(r"start \w{1,20} training at iteration: (\d{1,14})/(\d{1,14}) ")
_END = re.compile(r"after \w{1,20} training is done|training process successfully!")
_UTC_CLOCK = re.compile(r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\] *$")
_THROUGHPUT = re.compile(r"(?:e2e_tps|tokens/p/s) :")
_NAME = re.compile(r"[\w/@.()-]{1,400}")
_DECIMALS = re.compile(r" *-?\d+\.\d{4}\0")
_EXPONENT = re.compile(r" *-?\d\.\d{6}e[-+]\d\d\0")  # for any name with "lr" in it


class MindSpeedRL(LogFormat):
    names = ("mindspeed-rl",)
    step_mark = _STEP
    header_mark = _START

    def read_step(self, line: str) -> bool:
        pieces = split_before(_STEP, line)
        for before, head, body in pieces:
            values = self._cells(body)
            # Which cell is the reward can't be told from half of a first line.
            if not values or (body.endswith(CUT) and not self.launch.steps and not _THROUGHPUT.search(body)):
                self.unreadable(line)
            elif self.row(int(head[1]), clock_in(before), tuple(values), values.values()):
                self.launch.facts["total_steps"] = int(head[2])
                if len(self.launch.steps) == 1:
                    self.launch.utc = bool(_UTC_CLOCK.search(before[-40:]))
        if not pieces and "|" in line and ("timing/all :" in line or "_tps :" in line):
            self.unreadable(line)
        return bool(pieces)

    def _cells(self, body: str) -> dict[str, float] | None:
        values = {}
        for cell in body.split("|"):
            name, _, text = cell.strip().partition(":")
            name = name.strip()
            value = number(text)
            last = value is None
            if last:  # this trainer prints a fixed number of decimals, which shows whether the last value is whole
                whole = (_EXPONENT if "lr" in name else _DECIMALS).fullmatch(text)
                value = number(text[:-1]) if whole else last_number(text)
            if value is not None and _NAME.fullmatch(name):
                values[metrics.valid_key(name) if "/" in name else metrics.key_for(name)] = value
                if last:
                    break
            elif cell.endswith(CUT):
                if values and cell.strip() != CUT:
                    self.unreadable(cell)
            elif re.match(r" *-?\d", text):
                return None
        return values

    def read_other(self, line: str) -> None:
        if "training" in line:
            if found := _START.search(line):
                self.training_starts(line)
                self.launch.resumed_from = int(found[1])
                self.launch.facts["total_steps"] = int(found[2])
            elif _END.search(line):
                self.launch.finished = True

    @staticmethod
    def derive(run: Derivation) -> None:
        rewards = sorted(key for key in run.series if key.endswith("_rewards/mean"))
        scores = [key for key in run.series if key.endswith("/score/mean")]
        if len(rewards) > 1:
            chosen = (scores or rewards)[0]
            run.notices.append(f"There are {len(rewards)} verifiers; train/reward is {chosen}")
            rewards = [chosen]
        run.alias(metrics.REWARD, *rewards, *scores)
        run.alias(metrics.STEP_TIME, "timing/all")
        run.alias(metrics.LEARNING_RATE, "actor/lr", "grpo/lr")
        run.alias(metrics.GRAD_NORM, "actor/grad_norm")
        run.tokens_as_logged("perf/e2e_tps", "tokens/p/s")
        if run.facts.get("global_batch_size"):
            run.samples_from_batch()
        if any(key.endswith("log_max_throughput") and value is True for key, value in run.config.items()):
            run.upper_bound("with log_max_throughput, MindSpeed-RL counts the longest prompt and response")
