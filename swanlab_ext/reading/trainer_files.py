"""One Trainer's job leaves up to three accounts of itself: `trainer_log.jsonl`, `trainer_state.json` and a console."""

import numpy as np

from swanlab_ext.model import metrics
from swanlab_ext.model.run import Series
from swanlab_ext.reading.hints import natural
from swanlab_ext.reading.parse import Part
from swanlab_ext.reading.ranks import Start, contradict
from swanlab_ext.reading.stitch import Chain

_ROUNDING = 1e-4  # older versions round the loss to four decimals in some of the files


def newest_states(parts: list[Part]) -> tuple[list[Part], list[Part]]:
    """Each checkpoint holds the history so far. Returns the most complete state of each run, and the other copies."""
    runs: dict[str, list[Part]] = {}
    for part in parts:
        runs.setdefault(part.launch.first_row, []).append(part)
    newest: list[Part] = []
    copies: list[Part] = []
    for group in runs.values():
        *older, best = sorted(group, key=lambda part: (part.launch.finished, part.launch.steps[-1]))
        newest.append(best)
        for part in older:
            in_checkpoint = part.source.path.parent.name.startswith("checkpoint-")
            (copies if in_checkpoint or _agree(part.launch.series, best.launch.series) else newest).append(part)
    return newest, copies


def absorb_state(chains: list[Chain], state: Part) -> bool:
    """Give a LLaMA-Factory run what only the Trainer's state holds, such as the gradient norm."""
    theirs = state.launch.series
    for chain in reversed(chains):
        ends = [later.launch.checkpoint for later in chain[1:]] + [state.launch.steps[-1]]
        losses = [start.launch.series[metrics.LOSS].until(end) for start, end in zip(chain, ends, strict=True)]
        # Where two jobs wrote one log, only some of its rows are those of the job that wrote the state.
        if not _agree({metrics.LOSS: Series.join(losses)}, theirs, share=0.3):
            continue
        after = -1
        for start in chain:
            end = ends.pop(0) if start is not chain[-1] else None
            for key, points in theirs.items():
                points = points.take(points.steps > after)
                points = points if end is None else points.until(end)
                own = start.launch.series
                if len(points):
                    own[key] = Series.join([own[key], points]) if key in own else points
            after = end or after
        chain[-1].headers.append(state)
        return True
    return False


def _agree(one: dict[str, Series], other: dict[str, Series], share: float = 1.0) -> bool:
    ours, theirs = one[metrics.LOSS], other[metrics.LOSS].at(one[metrics.LOSS].steps)
    both = np.isfinite(theirs) & np.isfinite(ours.values)
    return bool(both.any() and (np.abs(ours.values[both] - theirs[both]) <= _ROUNDING).mean() >= share)


def absorb_consoles(chains: list[Chain], consoles: list[Part]) -> list[Part]:
    """A console names no steps, so its rows are matched by their losses. Returns the logs that fit no launch."""
    starts = [start for chain in chains for start in chain]
    consoles = sorted(consoles, key=lambda part: (bool(part.launch.loose_rows), natural(part.source.path)))
    owners = {part: owner for part in consoles if (owner := _matching_start(part, starts))}
    for part in consoles:
        relatives = [start for other, start in owners.items() if other.source.family == part.source.family]
        is_last = not any(other.source is part.source and other.place > part.place for other in consoles)
        if part not in owners and not part.launch.loose_rows and is_last:
            if relatives:
                owners[part] = max(relatives, key=starts.index)
            elif len(chains) == 1 and not contradict(part.facts, starts[-1].main.facts, "total_steps"):
                in_use = [other for other, start in owners.items() if start is starts[-1] and other.launch.loose_rows]
                if not in_use:
                    owners[part] = starts[-1]
    for part in filter(owners.__contains__, consoles):
        owners[part].headers.append(part)
        _copy_norms(part, owners[part])
    return [part for part in consoles if part not in owners]


def _steps_by_loss(console: Part, start: Start) -> list[tuple[int, dict[str, float]]]:
    """The console's rows with their steps, if they are this launch's rows in order."""
    loss = start.launch.series[metrics.LOSS]
    rows = [row for row in console.launch.loose_rows if metrics.LOSS in row]
    skipped = int(np.searchsorted(loss.steps, console.launch.resumed_from or 0, "right"))
    count = min(len(rows), len(loss) - skipped)
    printed = np.array([row[metrics.LOSS] for row in rows[:count]])
    # Some versions print four significant digits.
    if count and np.isclose(printed, loss.values[skipped : skipped + count], 1e-3, _ROUNDING, equal_nan=True).all():
        return list(zip(loss.steps[skipped:].tolist(), rows, strict=False))
    return []


def _matching_start(console: Part, starts: list[Start]) -> Start | None:
    matched = {start: len(_steps_by_loss(console, start)) for start in starts}
    length = len(console.launch.loose_rows)
    fitting = [start for start in reversed(starts) if matched[start]]
    return min(fitting, key=lambda start: abs(len(start.launch.steps) - length), default=None)


def _copy_norms(console: Part, start: Start) -> None:
    norms = [
        (step, row[metrics.GRAD_NORM], np.nan)
        for step, row in _steps_by_loss(console, start)
        if metrics.GRAD_NORM in row
    ]
    if norms:
        series = start.launch.series
        known = [series[metrics.GRAD_NORM]] if metrics.GRAD_NORM in series else []
        series[metrics.GRAD_NORM] = Series.join([*known, Series.of(*zip(*norms, strict=True))])
