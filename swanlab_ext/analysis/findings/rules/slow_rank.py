"""Name the rank that the others wait for, from timers that compare the ranks."""

from typing import NamedTuple

import numpy as np

from swanlab_ext.analysis import robust
from swanlab_ext.analysis.findings.finding import Finding, at_steps
from swanlab_ext.analysis.findings.rule import Rule, Subject
from swanlab_ext.language import say
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run

_SHARE_OF_REPORTS = 0.6
_FEWEST_REPORTS = 3


class _Bar(NamedTuple):
    """What a rank must exceed to be called slow."""

    times_usual: float
    share_of_step: float  # a smaller delay costs nothing
    milliseconds: float
    steps: int


_FOR_MEGATRON = _Bar(1.2, 0.02, 0, 0)
_FOR_CALLBACKS = _Bar(1.3, 0.05, 1, 20)  # their reports may be of single, short steps, and so are noisier
# Timers of a rank's own work. In all others a rank also waits, so the slow one looks fast.
_OWN_WORK = {
    f"{metrics.TIMER_PREFIX}forward-compute": say("the forward pass"),
    f"{metrics.TIMER_PREFIX}backward-compute": say("the backward pass"),
    f"{metrics.TIMER_PREFIX}batch-generator": say("loading data"),
    metrics.STRAGGLER_COMPUTE: say("computing"),
    metrics.STRAGGLER_DATA: say("loading data"),
}
_DATA_TIMERS = (f"{metrics.TIMER_PREFIX}batch-generator", metrics.STRAGGLER_DATA)
_OTHERS = {"median": say("the median rank"), "second_max": say("the next slowest"), "min": say("the fastest")}


class SlowRank(Rule):
    """One rank is the slowest at its own work in most reports, by enough to hold the step up."""

    label = say("slow rank")
    advice = say("Check that rank's device, host load and data path, or replace its node.")
    plots = (metrics.STEP_TIME,)

    def lacks(self, subject: Subject) -> str | None:
        run = subject.run
        has_timers = any(f"{timer}/max_rank" in run.series for timer in _OWN_WORK)
        return say("no timers by rank") if (run.fact("devices") or 1) > 1 and not has_timers else None

    def check(self, subject: Subject) -> list[Finding]:
        return slow_ranks(subject.run)


def slow_ranks(run: Run) -> list[Finding]:
    """Return the worst finding for each rank."""
    findings = sorted(filter(None, (_slow_in(run, timer) for timer in _OWN_WORK)), key=lambda finding: finding.size)
    return list({finding.rank: finding for finding in findings}.values())


def _slow_in(run: Run, timer: str) -> Finding | None:
    """Return a finding for the rank that this timer shows to be slow, if there is one."""
    ranks = run.get(f"{timer}/max_rank")
    if len(ranks) < _FEWEST_REPORTS:
        return None
    slow_at = "data" if timer in _DATA_TIMERS else "compute"
    loads, stages = run.get(f"{timer}/max_load"), run.fact("pipeline_parallel")
    # Pipeline stages do unequal work by design. A slow rank must then stand out from the others of its stage.
    is_alone_in_stage = not loads and stages and stages > 1 and run.fact("devices") == stages
    if is_alone_in_stage or (slow_at == "compute" and run.fact("forward_waits")):
        return None
    others = "min"  # in a stage of several ranks, chance would pick a different slowest one each time
    if loads or f"{timer}/median" in run.series:  # a callback logs loads, and times only ranks that do the same work
        others = "median" if loads or stages == 1 else "second_max"
    slowest = run.get(f"{timer}/max").at(ranks.steps)
    usual = run.get(f"{timer}/{others}").at(ranks.steps)
    step_ms = 1000 * np.nan_to_num(run.get(metrics.STEP_TIME).at(ranks.steps))
    bar = _FOR_CALLBACKS if len(loads) else _FOR_MEGATRON
    expected = usual * np.fmax(loads.at(ranks.steps), 1)  # more tokens take longer on any rank
    least_delay = np.maximum(bar.share_of_step * step_ms, bar.milliseconds)
    is_slow = (slowest >= bar.times_usual * expected) & (slowest - expected >= least_delay) & (usual > 0)
    if not is_slow.any():
        return None
    rank = int(np.bincount(ranks.values[is_slow].astype(int)).argmax())
    places = np.flatnonzero(is_slow & (ranks.values == rank))
    reports = int(places[-1] - places[0]) + 1
    first, last = ranks.steps[places[[0, -1]]].tolist()
    if len(places) < max(_FEWEST_REPORTS, _SHARE_OF_REPORTS * reports, len(ranks) // 10) or last - first < bar.steps:
        return None
    its = robust.median(slowest[places])
    theirs = robust.median(usual[places])
    host = next((host for first_rank, host in reversed(run.fact("rank_hosts") or []) if first_rank <= rank), None)
    evidence = say(
        "{who} is the slowest at {work} in {count:,} of {reports:,} reports {when}: "
        "{its:,.4g} ms, against {theirs:,.4g} ms for {others}",
        who=say("rank {rank} on {host}", rank=rank, host=host) if host else say("rank {rank}", rank=rank),
        work=_OWN_WORK[timer],
        count=len(places),
        reports=reports,
        when=at_steps(first, last),
        its=its,
        theirs=theirs,
        others=_OTHERS[others],
    )
    size = (its - theirs) / max(robust.median(step_ms), 1)
    return SlowRank.finding(first, last, evidence, size, rank=rank, host=host, slow_at=slow_at)
