"""What all commands that read paths share: checks before reading, and the words for what was left out."""

import os
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path

from swanlab_ext.errors import SwanLabExtError, UsageError, show_traceback, text_of
from swanlab_ext.formats.common.patterns import compiled
from swanlab_ext.language import COMMA, SPACE, joined, plural, say
from swanlab_ext.model.notices import told_and_untold
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources.jobs import Job, PassedOver
from swanlab_ext.reading.sources.source_text import ReadAgain, SourceText

_MOST_NAMED = 5
Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Progress = Callable[[str, int, int], None]  # what is being done, how much of it is, and of how much


def counting(progress: Progress, what: str, total: int = 0, done: int = 0) -> Callable[[int], None]:
    """Return a function that is told how much more is done, and tells `progress` the sum."""

    def add(count: int) -> None:
        nonlocal done
        done += count
        progress(what, done, total)

    return add


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def check_patterns_match(jobs: list[Job], options: ReadOptions) -> None:
    """Refuse a `--pattern` that matches nothing, before anything is stored. This reads until each has matched once."""
    unmatched = list(compiled(options.patterns))
    for source in (source for job in jobs for source in job.sources if not source.is_event_file):
        try:
            for lines in SourceText(source, encoding=options.encoding).new_lines(final=True) if unmatched else ():
                unmatched = [pattern for pattern in unmatched if not any(map(pattern.search, lines.texts))]
                if not unmatched:
                    break
        except UsageError:
            raise
        except (OSError, SwanLabExtError, ReadAgain) as error:  # reading it will say what is wrong
            show_traceback(error)
    if unmatched and jobs:
        raise UsageError(
            say(
                "The pattern '{pattern}' matches no line of the logs. Try it on one of their lines.",
                pattern=unmatched[0].pattern,
            )
        )


def copy_of(copy: str, original: str) -> PassedOver:
    return PassedOver(Path(copy), say("it is a copy of {original}", original=original), serious=True)


def unreadable(path: Path, error: Exception) -> PassedOver:
    """Return the entry for a run folder that raised this error."""
    return PassedOver(path, text_of(error), serious=True, failure=True)


def warnings_of(passed_over: Iterable[PassedOver]) -> Iterator[tuple[str, bool]]:
    """Yield a few warnings for each kind of serious reason, and whether each makes the command fail."""
    for groups, untold in told_and_untold((entry for entry in passed_over if entry.serious), attrgetter("reason")):
        for first, *others in groups:
            warning = _as_sentence(say("{path} was left out: {reason}", path=str(first.path), reason=first.reason))
            more = plural(
                len(others),
                "The same holds for 1 other path; --json lists them.",
                "The same holds for {count:,} other paths; --json lists them.",
            )
            yield joined(SPACE, [warning, more if others else None]), any(one.failure for one in (first, *others))
        if untold:
            warning = plural(
                len(untold),
                "1 more path was left out; --json gives its reason.",
                "{count:,} more paths were left out; --json gives their reasons.",
            )
            yield warning, any(entry.failure for entry in untold)


def named_by_no_run(passed_over: list[PassedOver]) -> list[PassedOver]:
    """Return the entries whose reasons `why_no_run` gives: the first few failures, or else the worst entry."""
    worst = sorted(passed_over, key=lambda entry: (not entry.failure, not entry.serious))
    if failures := [entry for entry in worst if entry.failure]:
        return failures[:_MOST_NAMED]
    return [entry for entry in worst[:1] if entry.serious or len(worst) == 1]


def why_no_run(paths: list[Path], passed_over: list[PassedOver]) -> str:
    """Return the error for paths that gave no run."""
    if named := named_by_no_run(passed_over):
        reasons = (say("No run in {path}: {reason}", path=str(entry.path), reason=entry.reason) for entry in named)
        return joined(SPACE, map(_as_sentence, reasons))
    where = joined(COMMA, map(str, paths))
    if passed_over:
        return say(
            "No run in {path}: none of its files is a training log (`backfill --dry-run` says why of each).", path=where
        )
    return say("No run in {path}: it holds no log. Give the folder that the job wrote to.", path=where)


def _as_sentence(text: str) -> str:
    """Add a full stop. An error's message has one already."""
    return text if text.endswith(".") else say("{clause}.", clause=text)
