"""`relate` by a table, and by properties of sweeps, copies, resumes and rotations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swanlab_ext.loading import hold_from_logs
from swanlab_ext.model.launch import LaunchRecord
from swanlab_ext.model.run import Run
from swanlab_ext.model.series import Series
from swanlab_ext.store.identity import Known, Relation, relate
from swanlab_ext.store.known_runs import KnownRuns

OTHER, ALIKE, SAME, BEHIND, RENUMBERED = Relation
START = 1.7e9
HOUR = 3600


def run(
    last=40, first=1, log="a", seed=0, parts_at=1, timing=0, clock=None, resumed_at=None, every=1, rate=1e-5, **facts
):
    """Steps `first` to `last` of a made-up training.

    Its losses are those of seed 0 until `parts_at`, and then those of `seed`. `timing` seeds the durations, and `clock`
    is its start; None leaves either out. A launch from `resumed_at` has losses and durations of its own.
    """
    steps = np.arange(1, 201)

    def noise(seed):
        return np.random.default_rng(seed).uniform(1, 3, len(steps)).round(4)

    losses = np.where(steps < parts_at, noise(0), noise(seed))
    durations = noise(1000 + (timing or 0))
    if resumed_at:
        losses = np.where(steps < resumed_at, losses, noise(2000 + seed))
        durations = np.where(steps < resumed_at, durations, noise(3000 + seed))
    times = (START if clock is None else clock) + durations.cumsum()
    rows = slice(first - 1, last)
    curve = Series.of(steps[rows] * every, losses[rows], times[rows])
    made = Run(log, "", clock="file" if clock is None else "logged")
    made.series = {"train/loss": curve, "train/learning_rate": curve.with_values(np.full(len(curve), rate))}
    if timing is not None:
        made.series["perf/step_time_s"] = curve.with_values(durations[rows])
    starts = [first, resumed_at] if resumed_at and first < resumed_at <= last else [first]
    for start, end in zip(starts, [*(start - 1 for start in starts[1:]), last], strict=True):
        ids = [f"{start}:{losses[start - 1]}:{clock}"]
        logs = [f"{__file__}/{log}/train.log"]  # which exists, as a log in an archive does
        has_header = start in (1, resumed_at)
        made.launches.append(
            LaunchRecord(start * every, end * every, start - 1, ids, logs, every, has_header=has_header)
        )
    if len(starts) > 1:
        made.series["events/restart"] = Series.of([resumed_at], [1], [times[resumed_at - 1]])
    made.id = made.launch_ids[0]
    made.finished_at = float(curve.times[-1])
    made.config = {f"run/{name}": value for name, value in facts.items()}
    return made


def known(logs_exist=True, is_read_alike=True, **options):
    made = run(**options)
    return Known(made, lambda: logs_exist, is_read_alike)


def tracked(is_growing=False, **options):
    made = run(**{"log": "callback", "timing": 5, "clock": START, **options})
    return Known(replace(made, launches=[], state="running" if is_growing else "aborted"), is_tracked=True)


def relation(known, new):
    match = relate(known, new)
    return RENUMBERED if any(pair.relation is RENUMBERED for pair in match.pairs) else match.relation


def distinct(runs):
    """The runs that are left of these, and the logs that were called copies."""
    known = KnownRuns()
    copies = list(filter(None, (hold_from_logs(known, made) for made in runs)))
    return [held.run for held in known.held.values()], copies


def with_first_step(step, made):
    curve = made.get("train/loss")
    made.series = {"train/loss": Series.of([step, *curve.steps[1:]], curve.values, curve.times)}
    made.launches = [replace(made.launches[0], ids=["another first row"], first_step=step)]
    return made


def slowed(made):
    durations = made.get("perf/step_time_s")
    made.series["perf/step_time_s"] = durations.with_values(2 * durations.values)
    return made


TABLE = {
    # The same log.
    "unchanged": (known(), run(), SAME),
    "grown": (known(last=1), run(), SAME),
    "half copied": (known(), run(last=10), BEHIND),
    "rotated": (known(), run(first=30, last=60), SAME),
    "rotated beyond all that is known": (known(), run(first=41, last=60), SAME),
    "rotated, but of another job": (known(total_steps=40), run(first=41, last=60, total_steps=99), OTHER),
    "rolled back": (known(), run(resumed_at=21, last=25), SAME),
    "as before a rollback": (known(resumed_at=21, last=25), run(), BEHIND),
    "read in another time zone": (known(clock=START), run(clock=START + 8 * HOUR), SAME),
    "written over by a rerun": (known(clock=START), run(clock=START + 1234), OTHER),
    "written over by a rerun without a clock": (known(), run(timing=1), OTHER),
    "written over by a job of the sweep": (known(timing=None), run(timing=None, seed=1, parts_at=2), OTHER),
    "durations corrected by a release": (known(is_read_alike=False), run(timing=1), SAME),
    "losses corrected by a release": (known(is_read_alike=False), run(seed=1, parts_at=2), SAME),
    "steps corrected": (known(timing=None), run(timing=None, every=10), RENUMBERED),
    "one step corrected": (known(timing=None, every=10), with_first_step(17, run(timing=None, every=10)), RENUMBERED),
    "steps corrected, in an older copy": (known(timing=None), run(timing=None, every=10, last=10), BEHIND),
    # Another log.
    "a copy": (known(), run(log="b"), SAME),
    "an older copy": (known(), run(log="b", last=10), BEHIND),
    "a later copy": (known(last=10), run(log="b"), SAME),
    "a copy with only a clock": (known(timing=None, clock=START, last=3), run(log="b", timing=None, clock=START), SAME),
    "a whole copy without timings": (known(timing=None), run(log="b", timing=None), SAME),
    "a longer log without timings": (known(timing=None, last=30), run(log="b", timing=None), ALIKE),
    "only a first row": (known(last=1), run(log="b"), ALIKE),
    "only a first row, at the same time": (known(last=1, clock=START), run(log="b", clock=START), ALIKE),
    "a job of the sweep": (known(), run(log="b", seed=1, parts_at=2, timing=1), OTHER),
    "another learning rate": (known(timing=None), run(log="b", timing=None, rate=2e-5), OTHER),
    "another save folder": (known(timing=None, save_dir="x"), run(log="b", timing=None, save_dir="y"), OTHER),
    "another speed": (known(), run(log="b", timing=1), OTHER),
    "another time": (known(timing=None, clock=START), run(log="b", timing=None, clock=START + 5), OTHER),
    "a copy that resumed by itself": (known(), run(log="b", resumed_at=21), OTHER),
    "moved": (known(logs_exist=False, timing=None, last=2), run(log="b", timing=None), SAME),
    "moved, or only a first row": (known(logs_exist=False, timing=None, last=1), run(log="b", timing=None), ALIKE),
    "moved and resumed": (known(logs_exist=False), run(log="b", resumed_at=21), SAME),
    "moved and rotated": (known(logs_exist=False), run(log="b", first=30, last=60), SAME),
    "on another machine": (known(logs_exist=None, timing=None, last=30), run(log="b", timing=None), SAME),
    "few rows on another machine": (known(logs_exist=None, timing=None, last=5), run(log="b", timing=None), ALIKE),
    # A callback's run.
    "its log, by the clock": (tracked(), run(clock=START + 2), SAME),
    "its log, by the file's date": (tracked(), run(), SAME),
    "its log, in its folder": (tracked(clock=START - 99 * HOUR, output_dir="a"), run(), SAME),
    "its losses, at another time and place": (tracked(clock=START - 99 * HOUR), run(), ALIKE),
    "its losses at half its speed, ended with it": (tracked(), slowed(run()), ALIKE),
    "a rerun's log": (tracked(output_dir="a"), run(clock=START + 1234), OTHER),
    "a log of its sweep": (tracked(output_dir="a"), run(seed=1, parts_at=10), OTHER),
    "its log's first row": (tracked(), run(last=1, clock=START), ALIKE),
    "its log, ahead of what it has saved": (tracked(last=10, is_growing=True), run(clock=START), SAME),
    "its log, resumed without the callback": (tracked(last=10), run(clock=START), OTHER),
}


@pytest.mark.parametrize(("history", "new", "expected"), TABLE.values(), ids=TABLE)
def test_what_a_run_is_to_a_known_one(history, new, expected):
    assert relation(history, new) is expected


quick = settings(max_examples=60, deadline=None, derandomize=True)
lengths = st.integers(1, 200)
clocks = st.sampled_from([None, START])


@quick
@given(st.lists(lengths, min_size=2, max_size=12), st.integers(2, 3), st.booleans(), clocks)
def test_a_sweep_is_never_merged(lasts, parts_at, is_timed, clock):
    kept, copies = distinct(
        run(last, log=str(job), seed=job, parts_at=parts_at, timing=job if is_timed else None, clock=clock)
        for job, last in enumerate(lasts, 1)
    )
    assert (sorted(one.last_step for one in kept), copies) == (sorted(lasts), [])
    assert len({one.id for one in kept}) == len(lasts)


@quick
@given(st.lists(st.integers(4, 200), min_size=2, max_size=6), clocks)
def test_copies_are_one_run_in_any_order(lasts, clock):
    kept, _ = distinct(run(last, log=str(copy), clock=clock) for copy, last in enumerate(lasts))
    assert [one.last_step for one in kept] == [max(lasts)]


@quick
@given(st.data(), st.sampled_from([None, 0]), clocks)
def test_a_resume_is_the_later_state_of_its_run(data, timing, clock):
    last = data.draw(st.integers(2, 150))
    resumed_at = data.draw(st.integers(2, last))
    before = run(last, timing=timing, clock=clock)
    after = run(data.draw(st.integers(resumed_at, 200)), timing=timing, clock=clock, resumed_at=resumed_at)
    assert (relation(Known(before), after), relation(Known(after), before)) == (SAME, BEHIND)


@quick
@given(st.data(), st.sampled_from([None, 0]), clocks)
def test_a_rotated_log_is_its_run(data, timing, clock):
    last = data.draw(st.integers(2, 150))
    first = data.draw(st.integers(2, last + 1))
    rotated = run(data.draw(st.integers(last + 1, 200)), first, timing=timing, clock=clock)
    assert relation(known(last=last, timing=timing, clock=clock), rotated) is SAME
