"""The life cycle of a followed run, as one pure function: `advance`.

starting -> running <-> stalled, each of them -> ended or gone, and back when the logs go on.
All times are in Unix seconds, and all durations in seconds.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal

from swanlab_ext.analysis.figures.timeline import STALL_S, STALL_STEPS
from swanlab_ext.model.run import State

Phase = Literal["starting", "running", "stalled", "ended", "gone"]

STOPPED = "stopped"  # the mark of an end that no line of the logs explains
DIED = "died"  # the mark of a run's death. The line of a later launch's error may follow it.
DEAD_AFTER_S = 6 * 3600
_START_UP_S = 1800  # loading a model and preparing the data take longer than any step
_LONGEST_PRINTING_S = 120  # ranks that hang may go on printing after the job is lost
_LINES_OVERDUE = 3  # so many step lines must be missing before an error that may have been caught is believed
_CLOCK_TOLERANCE_S = 1


class Event(str, Enum):
    """Something that the run's owner is to be told."""

    STALLED = "stalled"
    RECOVERED = "recovered"
    RESTARTED = "restarted"  # after an end or a stall that is known
    RESTARTED_UNNOTICED = "restarted unnoticed"  # the only sign that the launch before it has ended
    ENDED = "ended"
    FELL_SILENT = "fell silent"


class Absence(Enum):
    """Why a run cannot be observed."""

    GONE = auto()  # its logs were moved or deleted
    UNREACHABLE = auto()  # they cannot be read, or their mount is lost


@dataclass(frozen=True)
class Limits:
    """How long to wait. None stands for a default that fits the run's pace."""

    quiet_s: float  # for which the logs must not change before an end counts
    stall_after: float | None = None
    dead_after: float | None = None


@dataclass(frozen=True)
class Observation:
    """What a run's logs show now."""

    step: int | None  # None before the first
    size: int  # changes when something is written, and not when the logs are only moved or copied
    written_at: float
    restarts: int = 0
    launch_ids: tuple[str, ...] = ()
    logged_at: float | None = None  # of the last step, if the log has a clock
    step_s: float = 0  # a usual step
    line_s: float = 0  # from one sign of a step to the next
    is_pace_known: bool = True  # else the next sign of a step may take as long as a start-up
    progress: int = 0  # changes with each step that is not logged, where a bar or a callback shows those
    pause_s: float = 0  # the longest save or evaluation so far
    end: State | None = None
    end_mark: str = ""  # tells this end from another at the same step
    is_confirmed: bool = False  # the end is no error that may have been caught
    is_over: bool = False  # nothing more can be written


@dataclass(frozen=True)
class RunState:
    """All that the life cycle remembers of a run. It is stored."""

    moved_at: float  # when the last step came, or the launch began
    written_at: float
    old_until: float = 0  # an end before this time is not told
    phase: Phase = "starting"
    step: int | None = None
    shown_step: int | None = None  # below `step` while an older copy of the log is in its place
    size: int = -1
    restarts: int = 0
    launch_ids: tuple[str, ...] = ()  # of all that were seen
    logged_at: float | None = None
    progress: int = 0
    patience_s: float = _START_UP_S
    doubt_since: float | None = None  # when the logs began to show an end that does not count yet
    end: State | None = None
    end_mark: str = ""  # of the last end, which is never told again
    told: Event | None = None  # the last trouble that was told, until the run moves

    @property
    def is_behind(self) -> bool:
        """Whether the logs show less than they did before."""
        return self.shown_step != self.step


def new_state(seen: Observation) -> RunState:
    """Return the first state of a run whose whole history is news."""
    return RunState(seen.written_at, seen.written_at)


def old_state(seen: Observation, old_until: float) -> RunState:
    """Return the first state of a run that was there before following began, at `old_until`."""
    state = RunState(seen.written_at, seen.written_at, old_until, progress=seen.progress)
    return _with_place_of(state, seen)


def advance(state: RunState, seen: Observation | Absence, now: float, limits: Limits) -> tuple[RunState, list[Event]]:
    """Return the state after this observation, and the events to tell."""
    if seen is Absence.GONE:
        return replace(state, phase="gone", doubt_since=None), []
    if isinstance(seen, Absence):
        return (state, []) if state.end or state.phase == "gone" else _wait_for_step(state, now)
    was_written = seen.size != state.size or seen.written_at > state.written_at
    state, events = _take_in(state, seen, limits)
    if was_written and seen.progress not in (0, state.progress) and not state.is_behind:
        state, events = _take_in_progress(state, seen, events)
    if seen.end and not state.is_behind:
        state, later_events = _judge_end(state, seen, now, limits)
    elif state.end:
        state, later_events = replace(state, phase="ended", doubt_since=None), []
    else:
        state, later_events = _judge_silence(state, now, limits)
    if state.end and Event.RECOVERED in events:
        events.remove(Event.RECOVERED)  # it is no longer true
    return state, events + later_events


def _take_in(state: RunState, seen: Observation, limits: Limits) -> tuple[RunState, list[Event]]:
    """Take note of what was written since the last observation."""
    patience_s = limits.stall_after or _usual_patience(seen)
    if patience_s != state.patience_s:
        state = replace(state, patience_s=patience_s)
    # Lines have a fixed width, so a log that a new launch has written over can be as long as before.
    shows_other_step = (seen.step, seen.logged_at) != (state.step, state.logged_at)
    if seen.size == state.size and not (shows_other_step and seen.written_at > state.written_at):
        # The same bytes can give another step: with other flags, or when a last line without an end is taken.
        return (_with_place_of(state, seen) if shows_other_step or state.is_behind else state), []
    if _has_moved(state, seen):
        moved = RunState(seen.written_at, seen.written_at, progress=seen.progress, patience_s=patience_s)
        moved = replace(moved, launch_ids=state.launch_ids)
        return _with_place_of(moved, seen), _events_of_move(state, seen)
    if seen.step != state.step and not seen.is_over:
        return replace(state, shown_step=seen.step), []
    written = replace(state, size=seen.size, written_at=seen.written_at, shown_step=state.step)
    has_stopped_before = state.end is not None or state.phase == "gone"
    if seen.step is None and seen.end is None and has_stopped_before:  # a new launch in the same log
        return replace(written, moved_at=seen.written_at, end=None, told=None), []
    if state.end_mark == STOPPED:
        return replace(written, end=None), []
    return written, []


def _take_in_progress(state: RunState, seen: Observation, events: list[Event]) -> tuple[RunState, list[Event]]:
    """A step that is not logged ends a silence too. After a finish or a death it is another launch's."""
    if state.end and state.end_mark != STOPPED:
        return state, events
    state = replace(state, progress=seen.progress)
    if seen.is_confirmed:
        return state, events
    moved = replace(state, moved_at=seen.written_at, written_at=seen.written_at, doubt_since=None)
    return replace(moved, end=None, end_mark="", told=None), [*events, Event.RECOVERED] if state.told else events


def _with_place_of(state: RunState, seen: Observation) -> RunState:
    return replace(
        state,
        step=seen.step,
        shown_step=seen.step,
        size=seen.size,
        restarts=seen.restarts,
        launch_ids=tuple(dict.fromkeys([*state.launch_ids, *seen.launch_ids])),
        logged_at=seen.logged_at,
    )


def _usual_patience(seen: Observation) -> float:
    is_starting = seen.step is None and not seen.progress
    least_s = STALL_S if seen.is_pace_known and not is_starting else _START_UP_S
    return max(least_s, STALL_STEPS * seen.step_s, 2 * (seen.line_s + seen.pause_s))


def _has_moved(state: RunState, seen: Observation) -> bool:
    """Tell new training from an older copy of the log. After a rollback, both show an earlier step."""
    if seen.step is None:
        return False
    if state.step is None or seen.step > state.step or seen.restarts > state.restarts:
        return True
    if seen.logged_at and state.logged_at and seen.logged_at > state.logged_at + _CLOCK_TOLERANCE_S:
        return True
    if seen.step == state.step:
        return False
    is_growing = state.shown_step is not None and seen.step > state.shown_step
    has_new_end = seen.end is not None and not seen.is_over and seen.restarts >= state.restarts
    has_new_launch = bool(state.launch_ids) and not set(seen.launch_ids).issubset(state.launch_ids)
    return is_growing or has_new_end or has_new_launch


def _events_of_move(state: RunState, seen: Observation) -> list[Event]:
    went_back = seen.step is not None and state.step is not None and seen.step <= state.step
    is_restart = seen.restarts > state.restarts or went_back
    events = []
    if state.told and not (is_restart and state.told is Event.ENDED):
        events.append(Event.RECOVERED)
    if is_restart:
        events.append(Event.RESTARTED if state.end or state.told else Event.RESTARTED_UNNOTICED)
    return events


def _judge_end(state: RunState, seen: Observation, now: float, limits: Limits) -> tuple[RunState, list[Event]]:
    """The logs show an end. Decide whether it counts yet."""
    if seen.end_mark == state.end_mark or (seen.end_mark == DIED and state.end_mark.startswith(DIED)):
        return replace(state, phase="ended", end=seen.end, doubt_since=None), []
    shown_since = state.doubt_since or state.written_at
    if not _is_believed(state, seen, now - shown_since, now, limits):
        phase: Phase = "ended" if state.end else "stalled" if state.told else _active_phase(state)
        return replace(state, phase=phase, doubt_since=shown_since), []
    ended = replace(state, phase="ended", end=seen.end, end_mark=seen.end_mark, doubt_since=None)
    ended = replace(ended, progress=seen.progress)
    if shown_since < state.old_until:
        return ended, []
    return replace(ended, told=None if seen.end == "finished" else Event.ENDED), [Event.ENDED]


def _is_believed(state: RunState, seen: Observation, shown_s: float, now: float, limits: Limits) -> bool:
    would_stall = not state.end and not state.told and now >= state.moved_at + state.patience_s
    if seen.is_over or (would_stall and not seen.is_confirmed):
        return True
    is_quiet = now - state.written_at >= limits.quiet_s
    if not is_quiet and shown_s < _LONGEST_PRINTING_S:
        return False
    is_step_overdue = now - state.moved_at >= _LINES_OVERDUE * seen.line_s + seen.pause_s
    may_be_between_rows = seen.step is not None and not seen.is_pace_known and not state.told
    return seen.is_confirmed or (is_step_overdue and shown_s >= STALL_S and not may_be_between_rows)


def _judge_silence(state: RunState, now: float, limits: Limits) -> tuple[RunState, list[Event]]:
    """The logs show no end. Decide whether the run is still taken for alive."""
    dead_at = state.written_at + (limits.dead_after or max(DEAD_AFTER_S, 2 * state.patience_s))
    if now < dead_at:
        return _wait_for_step(state, now)
    ended = replace(state, phase="ended", end="aborted", end_mark=STOPPED, doubt_since=None)
    had_stalled_before_following = state.moved_at + state.patience_s < state.old_until
    if state.end_mark == STOPPED or dead_at < state.old_until or had_stalled_before_following:
        return ended, []
    return replace(ended, told=Event.FELL_SILENT), [Event.FELL_SILENT]


def _wait_for_step(state: RunState, now: float) -> tuple[RunState, list[Event]]:
    stalls_at = state.moved_at + state.patience_s
    if now < stalls_at and not state.told:
        return replace(state, phase=_active_phase(state), doubt_since=None), []
    stalled = replace(state, phase="stalled", doubt_since=None)
    if state.told:
        return stalled, []
    return replace(stalled, told=Event.STALLED), [Event.STALLED]


def _active_phase(state: RunState) -> Phase:
    return "starting" if state.step is None else "running"
