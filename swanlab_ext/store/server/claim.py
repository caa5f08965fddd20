"""Find a run's experiment on a server.

A live run's id is random, or its owner chose it, so an experiment with that id is another launch of the run.
The id of a run from logs is made from its first row, which another user's run may have too. So an experiment that this
folder has not begun is added to only if its points show that it is this run.
"""

from collections.abc import Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from swanlab_ext.language import Code
from swanlab_ext.model import metrics
from swanlab_ext.model.curves import EXACT, overlap_of
from swanlab_ext.model.launch import LaunchRecord
from swanlab_ext.model.run import Run
from swanlab_ext.store.identity import COMPARED_KEYS, Known, Relation, relate
from swanlab_ext.store.runfile.manifest import Manifest, stem_of
from swanlab_ext.store.runfile.reader import read_run_file
from swanlab_ext.store.server.experiment import Experiment, Project
from swanlab_ext.store.server.receipts import Receipt

SENT_APART = Code(
    "The experiment {taken} on the server begins like this run, but does not show the same points. "
    "So this run was sent as {id}"
)
SERVER_HAS_MORE = Code("The server has this run already, and more of it. Nothing was sent")
ABANDONED_KEY = "run/abandoned_on_server"
_KEYS = (*COMPARED_KEYS, metrics.GRAD_NORM, metrics.TOKENS_PER_S, metrics.SAMPLES_PER_S)
_REVISED_ROWS = 3  # at the end of a log that was still growing


class Claim(NamedTuple):
    """Where a run goes."""

    receipt: Receipt  # its last id is the experiment's
    seen: Experiment | None  # as it was before it is opened
    notice: str | None = None


def claim_experiment(
    project: Project, id: str, run_file: Path, manifest: Manifest | None, start: Any, receipt: Receipt
) -> Claim | None:
    """Find or make the experiment of the run that asks for `id`. None if the server has more of the run than we do."""
    if receipt.is_for(id):
        known = project.look_at(receipt.ids[-1])
        receipt.is_shared = receipt.is_shared and known is not None and known.state == "running"
        return Claim(receipt, known)
    _abort_left_running(project, receipt)
    ours = cache(lambda: read_run_file(run_file))
    for found_id, seen in _candidates(project, id, manifest, start, receipt):
        is_made_here = seen.is_new or _was_made_here(seen, found_id, receipt)
        relation = _relation(seen, ours(), start) if manifest and not is_made_here else Relation.SAME
        if relation is Relation.BEHIND:
            return None
        if relation is Relation.SAME:
            break
    ids = [earlier for earlier in receipt.ids if earlier != found_id] + [found_id]
    receipt = Receipt(receipt.folder, receipt.destination, ids, stands_for=None if found_id == id else id)
    receipt.is_shared = seen.state == "running" and not is_made_here
    return Claim(receipt, seen, SENT_APART.say(taken=id, id=found_id) if is_made_here and found_id != id else None)


def _was_made_here(seen: Experiment, id: str, receipt: Receipt) -> bool:
    """Tell whether this folder made the experiment, and was killed before it heard so."""
    return receipt.creating == [id, seen.description] and not seen.latest


def _abort_left_running(project: Project, receipt: Receipt) -> None:
    """End what this folder left running, since a run whose history has changed goes to another experiment."""
    unfinished = receipt.ids[-1:] if receipt.complete is None and not receipt.is_shared else []
    for id in unfinished + receipt.creating[:1]:
        seen = project.look_at(id)
        if seen and seen.state == "running" and (id in unfinished or _was_made_here(seen, id, receipt)):
            seen.finish("aborted")


def _candidates(
    project: Project, wanted_id: str, manifest: Manifest | None, start: Any, receipt: Receipt
) -> Iterator[tuple[str, Experiment]]:
    """Yield the experiments that may be the run. At the first free id, make a new one."""
    for id in _ids_in_turn(wanted_id):
        if (seen := project.look_at(id)) is None:
            others = _sent_under_other_ids(project, manifest, is_taken=id != wanted_id) if manifest else ()
            yield from ((other_id, other) for other_id, other in others if other.latest)
            receipt.creating = [id, start.description]
            receipt.save()
            seen = project.open(id, start)  # it is not new if someone else has just made it
        yield id, seen


def _sent_under_other_ids(project: Project, manifest: Manifest, is_taken: bool) -> Iterator[tuple[str, Experiment]]:
    """Yield the experiments that another store may have made of this run. `is_taken`: its own id is another's."""
    if manifest.superseded:
        return
    stem = stem_of(manifest.id)
    if manifest.id != stem:  # here it shares its first row with other runs, and there it did not
        for id in _ids_in_turn(stem):
            if (seen := project.look_at(id)) is None:
                break
            yield id, seen
    elif is_taken:  # there it shared its first row, or it had other values before
        for id in (manifest.lineage.distinct_id(stem), manifest.superseding_id([stem])):
            if seen := project.look_at(id):
                yield id, seen


def _ids_in_turn(id: str) -> Iterator[str]:
    """Yield the ids to try. Every machine tries them in this order, and so finds the experiment that another made."""
    yield id
    for number in count(2):
        yield f"{id}-{number}"


def _relation(seen: Experiment, ours: Run, start: Any) -> Relation:
    """Return `SAME` only if the experiment can take the rest of the run, since a server cannot overwrite."""
    theirs = _run_on_server(seen)
    key = theirs.curve_key
    relation = Relation.ALIKE
    if key in theirs.series:
        first_step = int(theirs.get(key).steps[0])
        theirs.launches = [LaunchRecord(first_step, seen.latest["scalar", key], first_step - 1)]
        relation = relate(Known(theirs, is_in_its_logs=lambda: None), ours).relation
    # The description has the path and the dates of the logs: it is an upload of this very folder that was cut.
    if relation is Relation.ALIKE and (seen.name, seen.description) == (start.name, start.description):
        relation = Relation.SAME
    return Relation.OTHER if relation is Relation.SAME and _holds_other_values(theirs, ours) else relation


def _run_on_server(seen: Experiment) -> Run:
    """Return a sample of what the experiment holds, without the steps at which it is known to hold earlier values."""
    series = seen.sample([key for key in _KEYS if ("scalar", key) in seen.latest])
    for steps in seen.config.get(ABANDONED_KEY) or []:
        first, last = map(int, steps.split("-"))
        series = {key: held.take((held.steps < first) | (held.steps > last)) for key, held in series.items()}
    return Run("", "", series={key: points for key, points in series.items() if len(points)}, clock="file")


def _holds_other_values(theirs: Run, ours: Run) -> bool:
    """Tell whether the same run was sent with other values, as before a rollback or with other flags."""
    for key, points in theirs.series.items():
        is_revisable = key != theirs.curve_key and len(points) > 2 * _REVISED_ROWS
        settled = points.take(slice(-_REVISED_ROWS)) if is_revisable else points
        if not overlap_of(ours.get(key), settled, EXACT).agrees.all():
            return True
    return False
