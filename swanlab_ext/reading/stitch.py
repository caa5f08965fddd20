"""Put launches in order, and join each resumed one to the history that it continues."""

from swanlab_ext.reading.hints import natural
from swanlab_ext.reading.ranks import Start, contradict

Chain = list[Start]
_MODEL_FACTS = ("layers", "hidden_size", "experts", "job_name")


def chain_launches(starts: list[Start]) -> list[Chain]:
    chains: list[Chain] = []
    for start in _in_order(starts):
        fits = {}
        if start.launch.continues:
            fits = {place: fit for place, chain in enumerate(chains) if (fit := _fit(chain, start))}
        if fits:
            chains[max(fits, key=lambda place: (fits[place], place))].append(start)
        else:
            chains.append([start])
    return chains


def _in_order(starts: list[Start]) -> list[Start]:
    """Within a log, as written. Between logs by the clock, or without one by the step that they begin at."""
    by_log: dict[object, list[Start]] = {}
    for start in starts:
        by_log.setdefault(start.main.source, []).append(start)
    for within in by_log.values():
        within.sort(key=lambda start: start.main.place)
    if all(start.launch.clocked for start in starts):
        moments = {}
        for within in by_log.values():
            latest = 0.0
            for start in within:
                latest = max(latest, start.launch.times[0])
                moments[start] = (latest, start.main.place)
        return sorted(starts, key=moments.__getitem__)

    def beginning(within: list[Start]) -> tuple[object, ...]:
        first = within[0].launch
        return first.steps[0] if first.continues else 0, first.started or 0, natural(first.path)

    return [start for within in sorted(by_log.values(), key=beginning) for start in within]


def _fit(chain: Chain, start: Start) -> tuple[bool, ...] | None:
    """None if `start` can't continue `chain`; else the signs that it does, strongest first."""
    last, launch = chain[-1], start.launch
    if (
        contradict(last.facts, start.facts, *_MODEL_FACTS)
        or launch.steps[0] <= chain[0].launch.steps[0] - launch.interval
    ):
        return None
    same_log = any(a.source is b.source for a in last.copies for b in start.copies)
    saved_to = last.facts.get("save_dir")
    folders = {start.facts.get("save_dir"), start.facts.get("load_dir")} - {None}
    same_folder = saved_to in folders
    kin = last.main.source.kin == start.main.source.kin
    same_length = "total_steps" in start.facts and last.facts.get("total_steps") == start.facts["total_steps"]
    adjoins = launch.steps[0] <= last.launch.steps[-1] + 2 * max(launch.interval, last.launch.interval)
    overlaps = launch.checkpoint < last.launch.steps[-1] - last.launch.interval + 1
    if not same_log:
        if last.launch.clocked and launch.clocked and launch.times[0] < last.launch.times[-1]:
            return None  # they ran at the same time
        if not same_folder:
            elsewhere = saved_to and start.facts.get("load_dir") and not kin
            likely = launch.resumed_from or (
                not last.finished and not contradict(last.facts, start.facts, "total_steps", "global_batch_size")
            )
            if elsewhere or not adjoins or not likely or (last.finished and overlaps):
                return None
    return same_log, same_folder, adjoins, kin, same_length, not last.finished
