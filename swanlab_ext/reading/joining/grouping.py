"""Decide which launches make which run. First records come first, and then each kind of second record in turn."""

from collections import defaultdict
from dataclasses import replace

from swanlab_ext.formats import FORMATS
from swanlab_ext.formats.base import Role
from swanlab_ext.formats.own_lines import OwnLines
from swanlab_ext.model.curves import FOUR_DECIMALS, overlap_of
from swanlab_ext.model.facts import contradict
from swanlab_ext.model.series import EMPTY
from swanlab_ext.reading.joining.headers import attach_headers
from swanlab_ext.reading.joining.launch import Launch, lead_key
from swanlab_ext.reading.joining.ranks import join_ranks
from swanlab_ext.reading.joining.restarts import join_restarts
from swanlab_ext.reading.joining.second_records import fill, join_second_record, series_of
from swanlab_ext.reading.source_reader import SourceLaunch
from swanlab_ext.reading.sources.source import natural

Runs = list[list[Launch]]  # the launches of each


def group_into_runs(all_seen: list[SourceLaunch], numbers_rows: bool) -> tuple[Runs, list[SourceLaunch]]:
    """Return the launches of each run, and what belongs to none. `numbers_rows` is as in `ReadOptions`."""
    all_seen, other_halves = _join_streams(all_seen)
    # Some ranks may print only the team's own lines, while another prints the framework's steps.
    names = {seen.source.launch_name for seen in _with_steps(all_seen) if seen.format is not OwnLines}
    own_lines = [seen for seen in all_seen if seen.format is OwnLines and seen.source.launch_name in names]
    by_role: dict[Role, list[SourceLaunch]] = defaultdict(list)
    for seen in all_seen:
        if seen not in own_lines:
            by_role[seen.format.role].append(seen)

    runs: Runs = []
    trainer_runs: Runs = []  # those that may have snapshots and consoles
    for format in FORMATS:
        if of_format := [seen for seen in by_role[Role.STEPS] if seen.format is format]:
            launches = join_ranks(_with_steps(of_format))
            attach_headers(launches, of_format)
            (trainer_runs if format.has_companions else runs).extend(join_restarts(launches))
    snapshots = [[Launch([snapshot])] for snapshot in _newest_snapshots(_with_steps(by_role[Role.SNAPSHOT]))]
    trainer_runs += [record for record in snapshots if not join_second_record(trainer_runs, record)]
    other_consoles = _add_consoles(trainer_runs, by_role[Role.CONSOLE])
    runs += trainer_runs + join_restarts(join_ranks(_with_steps(other_consoles)))
    _add_copies(runs, by_role[Role.COPY], other_consoles)
    if numbers_rows:
        in_runs = {seen.source for run in runs for launch in run for seen in launch.everyone}
        unplaced = [seen for seen in other_consoles if seen.source not in in_runs]
        for seen in unplaced:
            seen.logged = seen.logged.with_rows_numbered()
        runs += [[launch] for launch in join_ranks(_with_steps(unplaced))]

    launches = [launch for run in runs for launch in run]
    by_name = {launch.main.source.launch_name: launch for launch in launches}
    for seen in own_lines:
        if owner := by_name.get(seen.source.launch_name):
            owner.headers.append(seen)
    for launch in launches:
        launch.headers += [other_halves[seen] for seen in launch.everyone if seen in other_halves]
    used = {seen for launch in launches for seen in launch.everyone}
    return runs, [seen for seen in (*all_seen, *other_halves.values()) if seen not in used]


def _with_steps(all_seen: list[SourceLaunch]) -> list[SourceLaunch]:
    return [seen for seen in all_seen if seen.logged.steps]


def _join_streams(all_seen: list[SourceLaunch]) -> tuple[list[SourceLaunch], dict[SourceLaunch, SourceLaunch]]:
    """Put each console together that was split, as by SLURM, into a file of metric lines and one of bars.

    Returns the launches with each split one made whole, and for each of those its half in the other stream.
    """
    halves: dict[object, list[SourceLaunch]] = defaultdict(list)  # by their paths
    for seen in all_seen:
        if seen.source.other_stream and seen.format.role is Role.CONSOLE:
            halves[seen.source.path].append(seen)
    made_whole: dict[SourceLaunch, SourceLaunch] = {}
    other_halves: dict[SourceLaunch, SourceLaunch] = {}
    for in_file in halves.values():
        source = in_file[0].source
        outputs = [seen for seen in in_file if seen.logged.loose_rows and source.stream == "out"]
        in_errors = [seen for seen in halves.get(source.other_stream, []) if not seen.logged.loose_rows]
        if len(in_errors) > len(outputs):
            in_errors = [seen for seen in in_errors if seen.logged.training_began]
        if len(in_errors) == len(outputs):  # else the streams differ on how many launches trained
            for output, errors in zip(outputs, in_errors, strict=True):
                made_whole[output] = replace(output, logged=output.logged.with_errors(errors.logged))
                other_halves[made_whole[output]] = errors
    taken = set(other_halves.values())
    return [made_whole.get(seen, seen) for seen in all_seen if seen not in taken], other_halves


def _newest_snapshots(snapshots: list[SourceLaunch]) -> list[SourceLaunch]:
    """Each checkpoint holds the history so far. Return the most complete one of each run."""
    by_first_row: dict[str, list[SourceLaunch]] = defaultdict(list)
    for snapshot in snapshots:
        by_first_row[snapshot.logged.first_row].append(snapshot)
    newest = []
    for alike in by_first_row.values():
        kept: list[SourceLaunch] = []
        alike.sort(key=lambda seen: (seen.logged.finished, seen.logged.steps[-1]))
        for snapshot in reversed(alike):
            if not any(_is_earlier_state(snapshot, later) for later in kept):
                kept.append(snapshot)
        newest += kept
    return newest


def _is_earlier_state(snapshot: SourceLaunch, later: SourceLaunch) -> bool:
    key = lead_key(snapshot.logged.series)
    ours = snapshot.logged.series[key]
    if snapshot.source.path.parent.name.startswith("checkpoint-"):
        ours = ours.take(slice(2))  # the job may have gone back to an earlier checkpoint since
    theirs = later.logged.series.get(key, EMPTY)
    return bool(overlap_of(ours.finite(), theirs.finite(), FOUR_DECIMALS).agrees.all())


def _add_consoles(runs: Runs, consoles: list[SourceLaunch]) -> list[SourceLaunch]:
    """Join each console to the one launch that it is about. Returns those that fit none."""
    launches = [launch for run in runs for launch in run]
    if not launches:
        return consoles
    consoles = sorted(consoles, key=lambda console: natural(console.source.path))
    for console in consoles:
        if console.logged.loose_rows:
            join_second_record([[launch] for launch in launches], [Launch([console])])
    _add_consoles_without_rows(runs, consoles)
    for run in runs:
        if run[0].main.format.role is Role.SNAPSHOT:  # a console goes on after the last checkpoint
            with_steps = [seen for seen in _with_steps(run[0].headers) if seen.format.role is Role.CONSOLE]
            for record in join_restarts([Launch([console]) for console in with_steps]):
                fill(run, series_of(record))
    joined = {header for launch in launches for header in launch.headers}
    return [console for console in consoles if console not in joined]


def _add_consoles_without_rows(runs: Runs, consoles: list[SourceLaunch]) -> None:
    """Such a console is another node's, or that of the only run if this has none yet."""
    launches = [launch for run in runs for launch in run]
    by_name = {
        header.source.launch_name: launch
        for launch in launches
        for header in launch.headers
        if header.format.role is Role.CONSOLE
    }
    last = launches[-1]
    lacks_console = len(runs) == 1 and not any(header.format.role is Role.CONSOLE for header in last.headers)
    last_in_source = {console.source: console for console in sorted(consoles, key=lambda console: console.place)}
    for console in last_in_source.values():
        if console.logged.loose_rows:
            continue
        owner = by_name.get(console.source.launch_name)
        if owner is None and lacks_console and not contradict(console.facts, last.facts, "total_steps"):
            owner = last
        if owner:
            with_rows = [header for header in owner.headers if header.logged.loose_rows]  # these are trusted more
            owner.headers.insert(owner.headers.index(with_rows[0]) if with_rows else len(owner.headers), console)


def _add_copies(runs: Runs, copies: list[SourceLaunch], consoles: list[SourceLaunch]) -> None:
    """Join event files and the like to their runs. Those of no run become runs, and may give a console its steps."""
    launches = join_ranks(_with_steps(copies))
    attach_headers(launches, [seen for seen in copies if not seen.source.is_event_file])
    for seen in copies:
        if seen.source.is_event_file and not seen.logged.steps:
            _add_late_evaluation(launches, seen)
    new_runs = [record for record in join_restarts(launches) if not join_second_record(runs, record)]
    if runs:  # scalars without a loss or a reward are most likely some more of those runs'
        new_runs = [run for run in new_runs if not run[0].logged.has_unknown_keys]
    runs += new_runs
    for console in consoles:
        if console.logged.loose_rows and not console.logged.steps:
            join_second_record([[launch] for run in new_runs for launch in run], [Launch([console])])


def _add_late_evaluation(launches: list[Launch], event_file: SourceLaunch) -> None:
    """A Trainer opens a new event file for an evaluation after training. Join it to the launch that it follows."""
    beside = (launch for launch in launches if launch.main.source.path.parent == event_file.source.path.parent)
    earlier = [launch for launch in beside if launch.logged.times[-1] <= (event_file.logged.started or 0)]
    if owner := max(earlier, key=lambda launch: launch.logged.times[-1], default=None):
        fill([owner], {key: points.since(owner.logged.steps[-1]) for key, points in event_file.logged.series.items()})
        owner.headers.append(event_file)
