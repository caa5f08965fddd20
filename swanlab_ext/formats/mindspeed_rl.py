"""MindSpeed-RL: `iteration: N / M | name : value | ...`, in the run log or in `grpo_metrics-*.log`."""

import re

from swanlab_ext.formats.base import LogFormat, split_before
from swanlab_ext.formats.common.cells import CellStyle
from swanlab_ext.formats.common.derive import Derivation
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.formats.common.markers import STEP, Event, Marker, count
from swanlab_ext.language import say
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.line_parts import CUT, clock_in
from swanlab_ext.model import metrics, token_formulas

_STEP = lazy_regex(r"iteration: *(\d{1,14}) */ *(\d{1,14}) *\|")
_UTC_CLOCK = lazy_regex(r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\] *$")
_THROUGHPUT = lazy_regex(r"(?:e2e_tps|tokens/p/s) :")
# This trainer prints a fixed number of decimals, which shows whether a last value is whole.
_ENDS_WHOLE = lazy_regex(r"\|(?:(?![^|]*lr)[^|]{1,400}: *-?\d+\.\d{4}|[^|]{1,400}: *-?\d\.\d{6}e[-+]\d\d) ?\0")


def key_of(name: str) -> str:
    return metrics.valid_key(name) if "/" in name else metrics.key_for(name)


class MindSpeedRL(LogFormat[LoggedLaunch]):
    """Keeps each cell under its own name. `derive` picks the reward and the throughput."""

    names = ("mindspeed-rl",)
    logs_mean_loss = False
    step_mark = _STEP
    header_mark = lazy_regex(r"start \w{1,20} training at iteration: \d{1,14}/\d{1,14} ")
    markers = (
        Marker(" training at iteration: ", Event.RESUMES, rf"{STEP}/{count('total_steps')} "),
        Marker(" training at iteration: ", Event.STARTS, r"\d{1,14}/\d{1,14} "),
        Marker(" training is done", Event.ENDS),
        Marker("training process successfully!", Event.ENDS),
    )
    line_words = "iteration:|timing/all :|_tps :"
    cell_style = CellStyle(
        separator="|",
        name=lazy_regex(r"[\w/@.()-]{1,400}"),
        keys=lambda names: tuple(map(key_of, names)),
        is_surely_cell=lazy_regex(r" ?[\w/@.()-]{1,400} : ").match,
    )

    def read_step(self, line: str) -> bool:
        pieces = split_before(_STEP, line)
        for before, head, body in pieces:
            if body.endswith(CUT) and _ENDS_WHOLE.search(body) and (self.launch.steps or _THROUGHPUT.search(body)):
                body = body[:-1]
            cells, values = self.cells.read(body)
            if not values or any(re.match(r" *-?\d", text) for text in cells.unread.values()):
                self.unreadable(line)
            elif self.is_usable(cells, body) and self.row(int(head[1]), clock_in(before), cells.keys, values):
                self.launch.facts["total_steps"] = int(head[2])
                if len(self.launch.steps) == 1:
                    self.launch.utc = bool(_UTC_CLOCK.search(before[-40:]))
        if not pieces and "|" in line and ("timing/all :" in line or "_tps :" in line):
            self.unreadable(line)
        return bool(pieces)

    @staticmethod
    def derive(run: Derivation[LoggedLaunch]) -> None:
        rewards = sorted(key for key in run.series if key.endswith("_rewards/mean"))
        scores = [key for key in run.series if key.endswith("/score/mean")]
        if len(rewards) > 1:
            chosen = (scores or rewards)[0]
            run.notices.append(
                say("There are {count} verifiers; train/reward is {key}", count=len(rewards), key=chosen)
            )
            rewards = [chosen]
        run.alias(metrics.REWARD, *rewards, *scores)
        run.alias(metrics.STEP_TIME, "timing/all")
        run.alias(metrics.SAVE_TIME, "timing/save_checkpoint", "timing/save")
        run.alias(metrics.EVAL_TIME, "timing/testing", "timing/eval")
        run.alias(metrics.LEARNING_RATE, "actor/lr", "grpo/lr")
        run.alias(metrics.GRAD_NORM, "actor/grad_norm")
        run.tokens_as_logged(*token_formulas.MINDSPEED_RL_KEYS)
        if run.facts.get("global_batch_size"):
            run.samples_from_batch()
        if any(key.endswith("log_max_throughput") and value is True for key, value in run.config.items()):
            run.upper_bound(say("with log_max_throughput, MindSpeed-RL counts the longest prompt and response"))
