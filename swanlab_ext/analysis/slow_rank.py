"""Name the rank that the others wait for, from timers that compare the ranks."""

import numpy as np

from swanlab_ext.analysis.finding import Finding
from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run

_SLOWER = 1.2
_SHARE_OF_REPORTS = 0.6
_FEWEST_REPORTS = 3
_SHARE_OF_STEP = 0.02  # a smaller delay costs nothing
# Timers of a rank's own work. In all others a rank also waits, so the slow one looks fast.
_OWN_WORK = {
    f"{metrics.TIMER_PREFIX}forward-compute": "the forward pass",
    f"{metrics.TIMER_PREFIX}backward-compute": "the backward pass",
    f"{metrics.TIMER_PREFIX}batch-generator": "loading data",
    metrics.STRAGGLER_COMPUTE: "computing",
    metrics.STRAGGLER_DATA: "loading data",
}


def slow_ranks(run: Run) -> list[Finding]:
    """The worst finding for each rank."""
    findings = sorted(filter(None, (_slow_in(run, timer) for timer in _OWN_WORK)), key=lambda finding: finding.size)
    return list({finding.rank: finding for finding in findings}.values())


def _slow_in(run: Run, timer: str) -> Finding | None:
    ranks, others = run.get(f"{timer}/max_rank"), _what_to_compare_with(run, timer)
    if len(ranks) < _FEWEST_REPORTS or others is None:
        return None
    slowest, usual = run.get(f"{timer}/max").at(ranks.steps), run.get(f"{timer}/{others}").at(ranks.steps)
    step_ms = 1000 * np.nan_to_num(run.get(metrics.STEP_TIME).at(ranks.steps))
    is_slow = (slowest >= _SLOWER * usual) & (slowest - usual >= _SHARE_OF_STEP * step_ms) & (usual > 0)
    if not is_slow.any():
        return None
    rank = int(np.bincount(ranks.values[is_slow].astype(int)).argmax())
    own = np.flatnonzero(is_slow & (ranks.values == rank))
    reports = int(own[-1] - own[0]) + 1
    if len(own) < max(_FEWEST_REPORTS, _SHARE_OF_REPORTS * reports, len(ranks) // 10):
        return None
    its, theirs = float(np.median(slowest[own])), float(np.median(usual[own]))
    against = {"median": "the median rank", "second_max": "the next slowest", "min": "the fastest"}[others]
    evidence = (
        f"rank {rank} is the slowest at {_OWN_WORK[timer]} in {len(own):,} of {reports:,} reports: "
        f"{its:,.4g} ms, against {theirs:,.4g} ms for {against}"
    )
    first, last = (int(step) for step in ranks.steps[own[[0, -1]]])
    return Finding("slow_rank", first, last, evidence, (its - theirs) / max(float(np.median(step_ms)), 1), rank=rank)


def _what_to_compare_with(run: Run, timer: str) -> str | None:
    """Pipeline stages do unequal work by design. A slow rank must then stand out from the others of its stage."""
    stages, devices = run.fact("pipeline_parallel"), run.fact("devices")
    if stages and stages > 1 and devices == stages:
        return None
    if f"{timer}/median" in run.series:
        return "median" if stages == 1 else "second_max"
    return "min"  # in a stage of several ranks, chance would pick a different slowest one each time
