"""Put launches in order, and join each resumed one to the run that it continues.

The Store asks `signs_of_resume` of launches whose logs are gone, so they are joined as if the logs were still there.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from swanlab_ext.model import metrics
from swanlab_ext.model.curves import OTHER_BATCH, TRAINED_AGAIN, overlap_of
from swanlab_ext.model.facts import contradict
from swanlab_ext.model.launch import MODEL_FACTS, LaunchRecord
from swanlab_ext.reading.joining.launch import Launch, lead_key
from swanlab_ext.reading.sources.source import natural

_LATEST_TRIED = 50  # of the runs that share neither a log nor a checkpoint folder with a resumed launch
_ROWS_REPEATED = 3  # that show that a launch trains the same steps again

Chain = Sequence[LaunchRecord]  # the launches of one run so far


class Signs(NamedTuple):
    """The signs that a launch continues a run, strongest first, so that a greater tuple is a better fit."""

    same_source: bool
    same_folder: bool  # for checkpoints
    adjoins: bool  # no steps are missing between them
    named_alike: bool
    same_length: bool
    is_unfinished: bool


def join_restarts(launches: list[Launch]) -> list[list[Launch]]:
    """Return the launches of each run. If a launch only might continue a run, that is noted in it."""
    if len(launches) == 1:
        return [launches]
    launch_of = {launch.record(): launch for launch in launches}
    chains: list[list[LaunchRecord]] = []
    by_link: dict[object, list[int]] = defaultdict(list)  # places of chains, by their sources and checkpoint folders
    for record in _in_order(launch_of):
        links = [*record.sources, record.facts.get("save_dir")]
        place = None
        if record.continues:
            tried = set(range(len(chains))[-_LATEST_TRIED:])
            for link in filter(None, (*links, record.facts.get("load_dir"))):
                tried.update(by_link[link][-_LATEST_TRIED:])
            fits = sorted(((signs, at) for at in tried if (signs := signs_between(chains[at], record))), reverse=True)
            place = next((at for signs, at in fits if not _may_be_sibling(chains[at], record, signs)), None)
            doubtful = [chains[at] for signs, at in fits if signs.named_alike or signs.same_folder]
            if place is None and doubtful:
                launch_of[record].may_continue = launch_of[doubtful[0][-1]].main.source
        if place is None:
            place = len(chains)
            chains.append([])
        chains[place].append(record)
        for link in links:
            by_link[link].append(place)
    return [[launch_of[record] for record in chain] for chain in chains]


def signs_of_resume(chain: Chain, launch: LaunchRecord) -> tuple[bool, ...] | None:
    """Return None unless the launch goes on with the run that these launches trained. Greater signs fit better."""
    signs = signs_between(chain, launch)
    return None if signs is None or _may_be_sibling(chain, launch, signs) else signs


def _in_order(launch_of: dict[LaunchRecord, Launch]) -> list[LaunchRecord]:
    """Within a source, as written. Between sources by the clock, or without one by the step that they begin at."""
    by_source: dict[object, list[LaunchRecord]] = defaultdict(list)
    for record, launch in launch_of.items():
        by_source[launch.main.source].append(record)
    for within in by_source.values():
        within.sort(key=lambda record: launch_of[record].main.place)
    if all(record.first_time is not None for record in launch_of):
        moments = {}
        for within in by_source.values():
            latest = 0.0
            for record in within:
                latest = max(latest, record.first_time or 0)
                moments[record] = (latest, launch_of[record].main.place)
        return sorted(launch_of, key=moments.__getitem__)

    def beginning(within: list[LaunchRecord]) -> tuple[object, ...]:
        first = launch_of[within[0]].logged
        return first.steps[0] if within[0].continues else 0, first.started or 0, natural(first.path)

    return [record for within in sorted(by_source.values(), key=beginning) for record in within]


def signs_between(chain: Chain, launch: LaunchRecord) -> Signs | None:
    """Return None if the launch can't continue the run. This looks at no values."""
    last = chain[-1]
    facts = launch.facts
    if not launch.continues or contradict(last.facts, facts, *MODEL_FACTS):
        return None
    saved_to = last.facts.get("save_dir")
    signs = Signs(
        same_source=not set(last.sources).isdisjoint(launch.sources),
        same_folder=_is_within(facts.get("load_dir"), saved_to) or _is_same_folder(facts.get("save_dir"), saved_to),
        adjoins=launch.first_step <= last.last_step + 2 * max(launch.interval, last.interval),
        named_alike=last.log_name == launch.log_name,
        same_length="total_steps" in facts and last.facts.get("total_steps") == facts["total_steps"],
        is_unfinished=not last.is_finished,
    )
    begins_earlier = launch.first_step <= chain[0].first_step - launch.interval
    if begins_earlier and not (signs.same_folder and last.platform_job == launch.platform_job):
        return None
    # A single row does not show how often its job logs, so it may be the first of a fresh start.
    may_be_fresh = launch.has_header and launch.resumed_from is None and not facts.get("load_dir")
    if may_be_fresh and launch.first_step == launch.last_step <= chain[0].first_step:
        return None
    if signs.same_source:
        return signs
    if last.last_time is not None and launch.first_time is not None and launch.first_time < last.last_time:
        return None  # they ran at the same time
    if signs.same_folder:
        return signs
    overlaps = launch.checkpoint <= last.last_step - last.interval
    if not signs.adjoins or (overlaps and not signs.is_unfinished):
        return None
    is_same_job = not contradict(last.facts, facts, "total_steps", "global_batch_size", "save_dir")
    may_be_rest_of_another = last.has_header and not launch.has_header and not signs.named_alike
    goes_on_unannounced = signs.is_unfinished and is_same_job and not may_be_rest_of_another
    return signs if launch.resumed_from or goes_on_unannounced else None


def _may_be_sibling(chain: Chain, launch: LaunchRecord, signs: Signs) -> bool:
    """Tell whether the launch may as well belong to another model, which was resumed at a step that fits."""
    last = chain[-1]
    replaces_all = launch.checkpoint < chain[0].first_step  # so the run did not make its checkpoint
    if signs.same_folder:
        if signs.same_source:
            return False
        # All of a platform's jobs may use one folder's name, each in a container of its own.
        if last.platform_job != launch.platform_job and not signs.adjoins:
            return True
        return replaces_all and (not signs.is_unfinished or _begins_otherwise(last, launch))
    loads_elsewhere = bool(last.facts.get("save_dir") and launch.facts.get("load_dir"))
    if signs.same_source:
        saves_elsewhere = contradict(last.facts, launch.facts, "save_dir") and not _repeats_losses(last, launch)
        return loads_elsewhere and (replaces_all or saves_elsewhere)
    if loads_elsewhere and (replaces_all or not signs.named_alike):
        return True
    return (loads_elsewhere or replaces_all) and not _repeats_losses(last, launch)


def _begins_otherwise(earlier: LaunchRecord, later: LaunchRecord) -> bool:
    """Tell whether the later launch's first loss is so far from the earlier one's that it loaded other weights."""
    first = later.get(metrics.LOSS).take(slice(1)).finite()
    return not overlap_of(first, earlier.get(metrics.LOSS).finite(), OTHER_BATCH).agrees.all()


def _repeats_losses(earlier: LaunchRecord, later: LaunchRecord) -> bool:
    """Tell whether the first rows of the later launch have the losses that the earlier one had at those steps."""
    key = lead_key(later.series)
    first_rows = later.get(key).take(slice(_ROWS_REPEATED)).finite()
    return int(overlap_of(earlier.get(key), first_rows, TRAINED_AGAIN).agrees.sum()) == _ROWS_REPEATED


def _is_same_folder(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and PurePosixPath(one) == PurePosixPath(other)


def _is_within(path: str | None, folder: str | None) -> bool:
    """Tell whether the path is the folder, or one checkpoint in it."""
    if path is None:
        return False
    is_checkpoint = PurePosixPath(path).name[-1:].isdigit()
    return _is_same_folder(path, folder) or (is_checkpoint and _is_same_folder(str(PurePosixPath(path).parent), folder))
