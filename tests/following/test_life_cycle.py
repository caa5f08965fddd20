"""The life cycle as a table: a run's observations over time, and the phase and the events after each."""

import pytest

from swanlab_ext.following.life_cycle import STOPPED, Absence, Limits, Observation, advance, new_state, old_state

HOUR = 3600
GONE, UNREACHABLE = Absence.GONE, Absence.UNREACHABLE
SAME = None  # the observation before
DIED = {"end": "crashed", "end_mark": "died"}
DEAD = DIED | {"is_confirmed": True}
FINISHED = {"end": "finished", "end_mark": "finished", "is_confirmed": True}
OVER = {"end": "aborted", "end_mark": STOPPED, "is_over": True}
SLOW = {"step_s": 600, "line_s": 600}


def wrote(step, **more):
    """The logs have grown, at the time of their row."""
    return {"step": step, **more}


# Each row: the time, what is seen, and then the phase and the events.
LIVES = {
    "it starts, runs and finishes": [
        (0, wrote(None), "starting"),
        (60, wrote(1), "running"),
        (70, wrote(2, **FINISHED), "running"),
        (85, SAME, "ended", "ended"),
        (90, wrote(2, **FINISHED), "ended"),
        (9 * HOUR, SAME, "ended"),
    ],
    "a hang before step 1 is a stall, later than between steps": [
        (0, wrote(None), "starting"),
        (1700, wrote(None), "starting"),
        (1800, SAME, "stalled", "stalled"),
        (1900, wrote(1), "running", "recovered"),
    ],
    "each stall is told once": [
        (0, wrote(1), "running"),
        (299, SAME, "running"),
        (300, SAME, "stalled", "stalled"),
        (400, wrote(1), "stalled"),
        (500, wrote(2), "running", "recovered"),
        (800, SAME, "stalled", "stalled"),
    ],
    "slow steps get more patience": [
        (0, wrote(1, **SLOW), "running"),
        (5999, SAME, "running"),
        (6000, SAME, "stalled", "stalled"),
    ],
    "so does a run whose pace is not known yet": [
        (0, wrote(500, is_pace_known=False), "running"),
        (1799, SAME, "running"),
        (1800, SAME, "stalled", "stalled"),
    ],
    "a bar that moves is a step, and one that is only drawn again is not": [
        (0, wrote(None, progress=1), "starting"),
        (290, wrote(None, progress=2), "starting"),
        (580, wrote(None, progress=2), "starting"),
        (590, SAME, "stalled", "stalled"),
        (600, wrote(None, progress=3), "starting", "recovered"),
        (610, wrote(10, progress=10), "running"),
        (900, wrote(10, progress=11), "running"),
        (1199, SAME, "running"),
        (1200, SAME, "stalled", "stalled"),
    ],
    "the bar of a relaunch takes no death back": [
        (0, wrote(10, progress=10, **DEAD), "running"),
        (15, SAME, "ended", "ended"),
        (100, wrote(10, progress=1, **DEAD), "ended"),
    ],
    "so does a run whose saves are slow": [(0, wrote(1, pause_s=900), "running"), (1700, SAME, "running")],
    "silence ends it, and any line revives it": [
        (0, wrote(1), "running"),
        (300, SAME, "stalled", "stalled"),
        (6 * HOUR, SAME, "ended", "fell silent"),
        (7 * HOUR, wrote(1), "stalled"),
        (13 * HOUR, SAME, "ended"),
        (14 * HOUR, wrote(2), "running", "recovered"),
    ],
    "a hang whose logs grow is never taken for dead": [
        (0, wrote(1), "running"),
        (5 * HOUR, wrote(1), "stalled", "stalled"),
        (10 * HOUR, wrote(1), "stalled"),
    ],
    "an error after the silence is told": [
        (0, wrote(1), "running"),
        (6 * HOUR, SAME, "ended", "fell silent"),
        (7 * HOUR, wrote(1, **DEAD), "stalled"),
        (7 * HOUR + 15, SAME, "ended", "ended"),
    ],
    "a caught error between slow steps is nothing": [
        (0, wrote(1, **SLOW), "running"),
        (10, wrote(1, **SLOW, **DIED), "running"),
        (1000, SAME, "running"),
        (1200, wrote(2, **SLOW), "running"),
    ],
    "an error is believed when the steps stay away": [
        (0, wrote(1, **SLOW, **DIED), "running"),
        (1799, SAME, "running"),
        (1800, SAME, "ended", "ended"),
    ],
    "a launcher's verdict needs no such wait": [(0, wrote(1, **SLOW, **DEAD), "running"), (15, SAME, "ended", "ended")],
    "ranks that print on do not put it off for ever": [
        (0, wrote(1, **DEAD), "running"),
        (110, wrote(1, **DEAD), "running"),
        (120, wrote(1, **DEAD), "ended", "ended"),
    ],
    "a death that was none is taken back": [
        (0, wrote(1, **DIED), "running"),
        (299, SAME, "running"),
        (300, SAME, "ended", "ended"),
        (400, wrote(2), "running", "recovered"),
    ],
    "an error that nothing confirms is told no later than a stall": [
        (0, wrote(1), "running"),
        (290, wrote(1, **DIED), "running"),
        (300, SAME, "ended", "ended"),
    ],
    "before the first step it is told sooner": [(0, wrote(None, **DIED), "starting"), (300, SAME, "ended", "ended")],
    "an error is no death while the bar moves": [
        (0, wrote(1, progress=1, **DIED), "running"),
        (290, wrote(1, progress=2, **DIED), "running"),
        (580, SAME, "running"),
    ],
    "it dies twice at one step": [
        (0, wrote(30, **DEAD), "running"),
        (15, SAME, "ended", "ended"),
        (100, wrote(30, restarts=1, **DEAD), "running", "restarted"),
        (115, SAME, "ended", "ended"),
    ],
    "it dies twice before step 1": [
        (0, wrote(None, **DEAD), "starting"),
        (15, SAME, "ended", "ended"),
        (20, wrote(None), "starting"),
        (30, wrote(None, **DEAD | {"end_mark": "another"}), "starting"),
        (45, SAME, "ended", "ended"),
    ],
    "a restart may be the only sign of a death": [
        (0, wrote(30), "running"),
        (100, wrote(21, restarts=1), "running", "restarted unnoticed"),
    ],
    "a log that is written over by a resume": [
        (0, wrote(30, logged_at=1000, **DEAD), "running"),
        (15, SAME, "ended", "ended"),
        (100, wrote(21, logged_at=2000), "running", "restarted"),
    ],
    "the same without a clock": [
        (0, wrote(30), "running"),
        (100, wrote(21), "running"),
        (105, wrote(22), "running", "restarted unnoticed"),
    ],
    "or at once, by a launch that was never seen": [
        (0, wrote(30, restarts=1, launch_ids=("a", "b")), "running", "restarted unnoticed"),
        (50, wrote(10, launch_ids=("a",)), "running"),
        (100, wrote(9, launch_ids=("c",)), "running", "restarted unnoticed"),
    ],
    "an older copy changes nothing": [
        (0, wrote(30, size=900, **FINISHED), "running"),
        (15, SAME, "ended", "ended"),
        (20, wrote(10), "ended"),
        (25, wrote(30, size=900, **FINISHED), "ended"),
        (50, SAME, "ended"),
    ],
    "nor does it end a stall": [
        (0, wrote(30, size=900), "running"),
        (300, SAME, "stalled", "stalled"),
        (310, wrote(10), "stalled"),
        (320, wrote(30, size=900), "stalled"),
    ],
    "what is gone does not stall, and comes back as it was": [
        (0, wrote(1, size=900), "running"),
        (10, GONE, "gone"),
        (200, wrote(1, size=900), "running"),
        (300, SAME, "stalled", "stalled"),
        (310, GONE, "gone"),
        (9 * HOUR, GONE, "gone"),
    ],
    "what cannot be read stalls, but is not taken for dead": [
        (0, wrote(1), "running"),
        (300, UNREACHABLE, "stalled", "stalled"),
        (9 * HOUR, UNREACHABLE, "stalled"),
        (10 * HOUR, wrote(900), "running", "recovered"),
    ],
    "the end of the input is an end at once": [(0, wrote(1), "running"), (1, wrote(1, **OVER), "ended", "ended")],
}


@pytest.mark.parametrize("rows", LIVES.values(), ids=LIVES)
def test_lives(rows):
    start = 1e9
    state = None
    for number, (time, seen, phase, *events) in enumerate(rows):
        if seen is not SAME:
            observation = (
                Observation(**{"size": number, "written_at": start + time, **seen}) if isinstance(seen, dict) else seen
            )
        state, told = advance(state or new_state(observation), observation, start + time, Limits(quiet_s=15))
        assert (state.phase, [event.value for event in told]) == (phase, events), f"at {time}"


@pytest.mark.parametrize(
    ("age", "seen", "phase_at_start", "events_later"),
    [
        (1, FINISHED, "running", []),
        (1, DIED, "running", []),
        (60, {}, "running", ["stalled", "fell silent"]),
        (HOUR, {}, "stalled", ["stalled"]),
        (7 * HOUR, {}, "ended", []),
        (3 * 365 * 24 * HOUR, {}, "ended", []),
    ],
)
def test_of_what_happened_before_following_began_only_a_recent_hang_is_told(age, seen, phase_at_start, events_later):
    start, limits = 1e9, Limits(quiet_s=15)
    observation = Observation(30, 900, start - age, **seen)
    state, told = advance(old_state(observation, start), observation, start, limits)
    assert state.phase == phase_at_start
    for later in (600, 7 * HOUR):
        state, events = advance(state, observation, start + later, limits)
        told += events
    assert (state.phase, [event.value for event in told]) == ("ended", events_later)
