"""Find the launch that a log without steps belongs to, such as the first node's where the last one prints the steps."""

from collections import defaultdict

from swanlab_ext.model.facts import contradict
from swanlab_ext.reading.clock import CLOCK_SKEW_S, START_UP_S
from swanlab_ext.reading.joining.launch import Launch
from swanlab_ext.reading.joining.ranks import named_as_two_launches, shared_name
from swanlab_ext.reading.source_reader import SourceLaunch
from swanlab_ext.reading.sources.source import Source


def attach_headers(launches: list[Launch], all_seen: list[SourceLaunch]) -> None:
    """Give one format's launches those of `all_seen` that have no steps.

    Look in the header's own log, then in logs that are named alike, and then for a launch without settings.
    """
    by_copy = {copy: launch for launch in launches for copy in launch.copies}
    by_launch_name: dict[str, list[Launch]] = defaultdict(list)
    by_run_name: dict[str, list[Launch]] = defaultdict(list)
    for launch in launches:
        for name in {shared_name(copy.source) for copy in launch.copies}:
            by_launch_name[name].append(launch)
        by_run_name[launch.main.source.run_name].append(launch)
    in_source: dict[Source, list[SourceLaunch]] = defaultdict(list)
    for seen in all_seen:
        in_source[seen.source].append(seen)
    all_bare = [launch for launch in launches if "total_steps" in launch.main.facts and not launch.has_settings]

    headers = [seen for seen in all_seen if not seen.logged.steps]
    for header in headers:
        source = header.source
        siblings = in_source[source]
        has_rank = source.rank is not None
        if any(sibling.logged.steps for sibling in siblings):
            owner = _in_same_source(header, siblings, by_copy)
        elif has_rank and (named_alike := _fitting(header, by_launch_name[shared_name(source)])):
            owner = _by_order_or_time(header, siblings, named_alike)
        else:
            owner = _next_in_time(header, _fitting(header, by_run_name[source.run_name])) if has_rank else None
            if owner is None and header.logged.training_began and "total_steps" in header.facts:
                bare = [launch for launch in _fitting(header, all_bare) if not launch.has_settings]
                is_only_pair = len(bare) == 1 and len(headers) == 1
                has_no_clock = is_only_pair and not (bare[0].logged.clocked and header.logged.started)
                owner = bare[0] if has_no_clock else _next_in_time(header, bare)
        if owner:
            owner.headers.append(header)


def _in_same_source(
    header: SourceLaunch, siblings: list[SourceLaunch], by_copy: dict[SourceLaunch, Launch]
) -> Launch | None:
    place = siblings.index(header)
    logged = header.logged
    is_last = header is siblings[-1]
    # After a launch that has an error itself, another error is another death.
    gives_the_end = logged.finished or (logged.has_error and not siblings[place - 1].logged.has_error)
    if logged.resumed_from and is_last and gives_the_end:
        neighbour = siblings[place - 1]
        header.is_epilogue = True
    elif not (logged.has_error or logged.finished or logged.training_began or is_last):
        neighbour = siblings[place + 1]  # several nodes print their headers into one stream
    else:
        return None
    owner = by_copy.get(neighbour)
    return owner if owner and _fitting(header, [owner]) else None


def _fitting(header: SourceLaunch, launches: list[Launch]) -> list[Launch]:
    """Return the launches that contradict the header neither by their facts nor by their names."""
    facts = ("total_steps", "seq_length", "devices")
    return [
        launch
        for launch in launches
        if not contradict(header.facts, launch.main.facts, *facts)
        and not named_as_two_launches(header.source, launch.main.source)
    ]


def _by_order_or_time(header: SourceLaunch, siblings: list[SourceLaunch], launches: list[Launch]) -> Launch | None:
    """Pair a log's headers with another rank's launches: in order if they are as many, and else by the clock."""
    trained = [sibling for sibling in siblings if sibling.logged.training_began] or siblings[-1:]
    if len(trained) == len(launches):
        return launches[trained.index(header)] if header in trained else None
    is_last = header is trained[-1]
    if len(launches) == 1 and not is_last and not launches[0].logged.clocked:
        return None
    owner = _next_in_time(header, launches)
    if owner is None:  # if an earlier header began in time for those steps, this one came after them
        header.is_epilogue = any(_next_in_time(earlier, launches) for earlier in trained)
        return launches[0] if is_last and len(launches) == 1 else None
    later_headers = trained[trained.index(header) + 1 :] if header in trained else []
    if any(_next_in_time(later, [owner]) and _wait(later, owner) >= 0 for later in later_headers):
        return None  # it died before its first step, and a later launch began in time for those steps
    return owner


def _wait(header: SourceLaunch, launch: Launch) -> float:
    """Return the seconds from the header's last line to the launch's first step."""
    return launch.logged.times[0] - (header.logged.started or 0)


def _next_in_time(header: SourceLaunch, launches: list[Launch]) -> Launch | None:
    """Return the launch whose first step came soonest after the header, if it came soon enough."""
    if header.logged.started is None:
        return None
    waits = {launch: _wait(header, launch) for launch in launches if launch.logged.clocked}
    near = [launch for launch, wait in waits.items() if -CLOCK_SKEW_S <= wait <= START_UP_S + _first_gap(launch)]
    return min(near, key=lambda launch: (waits[launch] < 0, abs(waits[launch])), default=None)


def _first_gap(launch: Launch) -> float:
    times = launch.logged.times
    return times[1] - times[0] if len(times) > 1 else 0.0
