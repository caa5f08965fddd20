"""Guess the pattern of a script's own step lines, such as `epoch: 2 step: 7, loss: 0.31, lr: 0.001`."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from swanlab_ext.formats.common.patterns import UserPattern, matches
from swanlab_ext.lazy_regex import lazy_regex
from swanlab_ext.model import metrics

SAMPLE_LINES = 500
_LONGEST_LINE = 2000
_SHAPES_TRIED = 5
_FEWEST_ROWS = 3
_ROWS_FOR_A_RESTART = 20
_MOST_RANKS = 16
_MOST_CELLS = 30

_COUNTER = lazy_regex(r"(?i)epoch|epcoh|step|iter|batch|update|episode")
_CLOCK = lazy_regex(r"\d{4}[-/]\d\d[-/]\d\d|\d+:\d\d:\d\d(?:[.,]\d+)?")
_NUMBER = lazy_regex(
    r"(?i)(?:(?<![\w.])[-+]?|(?<=step)|(?<=iter)|(?<=epoch))(?P<value>\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan\b|inf\b)"
    r"(?P<total>(?: */ *| of )\d+)?(?P<unit> ?(?:ms|sec|s)\b(?!/))?"
)
_LABEL = lazy_regex(r"(?P<name>[A-Za-z]\w*(?:[ /-][A-Za-z]\w*){0,3}?)(?: is)?[\s:=：'\"\[(-]*(?:[tT]ensor\()?$")
_EPOCH = lazy_regex(r"(?:.*_)?(?:epoch|epcoh)")  # the second is in many scripts of MindSpore's model zoo
_STEP = lazy_regex(r"(?!.*per_)(?:.*_)?(?:steps?|iters?|iterations?|batch|updates?|episode)(?:_num|_idx?)?")
_LOSS = lazy_regex(r"(?!eval|val|test|.*(?:scal|weight)).*loss.*")
_MAIN_LOSS = lazy_regex(r"(?:(?:total|train|training|lm|cur|is)_)?loss")
_STEP_TIME = lazy_regex(r"(?:(?:avg|average)_)?(?:(?:per_)?step_(?:time|cost)|time_per_step|batch_(?:cost|time))")
_USUAL_NAMES = {"learning_rate": "lr", "cur_lr": "lr", "gnorm": "grad_norm", "global_norm": "grad_norm"}

_VALUE = r"[-+.\de]*\d|nan|-?inf"
_NOT_EVALUATING = r"(?<!\b(?:eval|val(?!u)|test|predict|infer).*)"


class _Cell(NamedTuple):
    """A number with its label."""

    name: str  # in lower case, with `_` between its words
    label: str  # as printed, up to the number
    number: re.Match[str]

    @property
    def is_count(self) -> bool:
        return self.number["value"].isdigit()


def lines_with_a_loss(lines: list[str]) -> list[str]:
    """Return the lines that may be step lines."""
    lines = [line for line in lines if ("oss" in line or "OSS" in line) and len(line) <= _LONGEST_LINE]
    return [line for line in lines if "loss" in line.lower() and _COUNTER.search(line)]


def guess_pattern(lines: list[str]) -> UserPattern | None:
    """Return the pattern of the commonest shape of line that has a loss and a rising step, or None."""
    counts: Counter[tuple[str, ...]] = Counter()
    patterns: dict[tuple[str, ...], str] = {}
    for line in lines:
        cells = _cells_in(line)
        if roles := _roles_of(cells):
            shape = tuple(cells[place].name for place in roles)
            counts[shape] += 1
            if shape not in patterns:
                patterns[shape] = _pattern_of(cells, roles)
    tried = (UserPattern(patterns[shape], "loss") for shape, _ in counts.most_common(_SHAPES_TRIED))
    return next((pattern for pattern in tried if _steps_rise(pattern, lines)), None)


def _cells_in(line: str) -> list[_Cell]:
    text = _CLOCK.sub(",", line)
    cells: list[_Cell] = []
    start = 0
    for number in _NUMBER.finditer(text):
        gap = text[start : number.start()][-100:]
        start = number.end()
        if label := _LABEL.search(gap):
            cells.append(_Cell(re.sub(r"\W+", "_", label["name"].lower()), label[0], number))
        elif cells and _EPOCH.fullmatch(cells[-1].name) and number["total"] and re.fullmatch(r"\] ?\[ *", gap):
            cells.append(_Cell("step", gap, number))  # `Epoch: [2][10/5005]`
    return cells[:_MOST_CELLS]


def _roles_of(cells: list[_Cell]) -> dict[int, str]:
    """Return the groups' names of the loss, the step and the epoch, by their places. Empty if it is no step line."""
    losses = [place for place, cell in enumerate(cells) if _LOSS.fullmatch(cell.name)]
    steps = [place for place, cell in enumerate(cells) if _STEP.fullmatch(cell.name) and cell.is_count]
    epochs = [place for place, cell in enumerate(cells) if _EPOCH.fullmatch(cell.name) and cell.is_count]
    if epochs:  # beside an epoch, `steps: 625` is its length
        steps = [place for place in steps if not cells[place].name.endswith("s")]
    if not losses or not (steps or epochs):
        return {}
    roles = {min(losses, key=lambda place: not _MAIN_LOSS.fullmatch(cells[place].name)): "loss"}
    if epochs:
        roles[epochs[0]] = "epoch" if steps else "step"
    if steps:
        roles[min(steps, key=lambda place: "global" not in cells[place].name)] = "step"
    return roles


def _pattern_of(cells: list[_Cell], roles: dict[int, str]) -> str:
    """A line must have the cells with a role. It may lack the others."""
    has_steps = any(role == "step" and _STEP.fullmatch(cells[place].name) for place, role in roles.items())
    taken = {"loss", "step", "epoch", "last_step", "last_epoch"}
    parts = []
    for place in range(min(roles), len(cells)):
        name, label, number = cells[place]
        label = ("\\b" if label[0].isalpha() else "") + re.sub(r"(?:\\\s)+", " *", re.escape(label))
        if role := roles.get(place):
            value = _VALUE if role == "loss" else r"\d+"
            slash = " of " if "of" in (number["total"] or "") else " */ *"
            total = rf"{slash}(?P<last_{role}>\d+)" if number["total"] and role != "loss" else ""
            parts.append(f".*?{_NOT_EVALUATING * (role == 'loss')}{label} *(?P<{role}>{value}){total}")
            continue
        if has_steps and _STEP_TIME.fullmatch(name) and number["unit"]:
            name = "step_time_ms" if "ms" in number["unit"] else "step_time_s"
        elif name in ("step_time_ms", "step_time_s") and not has_steps:
            continue
        name = re.sub("^val(?:id|idation)?_", "eval_", _USUAL_NAMES.get(name, name))
        if name not in taken and name.isascii():
            taken.add(name)
            parts.append(f"(?:.*?{label} *(?P<{name}>{_VALUE}))?")
    return "(?i)" + "".join(parts).removeprefix(".*?").replace(" * *", " *")


def _steps_rise(pattern: UserPattern, lines: list[str]) -> bool:
    """Several ranks may repeat a step, and a job may start again, but not every few lines."""
    rows = [row for line in lines for row in matches([pattern], line) if metrics.LOSS in row.values]
    places = [(row.values.get(metrics.EPOCH, 0), row.step) for row in rows if row.step is not None]
    rises = sum(before < after for before, after in pairwise(places))
    falls = sum(before > after for before, after in pairwise(places))
    is_mostly_repeated = len(places) > _MOST_RANKS * (rises + 1)
    return rises + 1 >= _FEWEST_ROWS and falls * _ROWS_FOR_A_RESTART <= rises and not is_mostly_repeated
