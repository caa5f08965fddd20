"""Which flags hold for which job: those of the command, over those of the team file, over those that are remembered."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from fnmatch import fnmatchcase
from functools import reduce
from pathlib import Path
from typing import Any

from swanlab_ext.language import Code
from swanlab_ext.plain import encodable
from swanlab_ext.reading.given import Given, check_labels, facts_by_run, overruled
from swanlab_ext.reading.options import ReadOptions, as_texts
from swanlab_ext.reading.sources.jobs import Job, PassedOver, absolute_path
from swanlab_ext.reading.sources.scratch import STDIN
from swanlab_ext.reading.team_file import TeamFile, nearest_team_file

EXCLUDED = Code("it is excluded by {what}")
_SAVING_S = 0.2  # for which a file may be empty or gone while an editor saves it


class JobOptions:
    """What one command says of the jobs at its paths. Making it raises `UsageError` for a wrong flag or team file."""

    def __init__(
        self,
        paths: Iterable[Path] = (),
        config: str | os.PathLike[str] | None = None,
        exclude: Iterable[str] = (),
        set: Mapping[str, object] | Iterable[str] = (),
        labels: Given | None = None,
        **reading: Any,
    ) -> None:
        """`reading` takes the fields of `ReadOptions`, and `labels` the flags that only an import has."""
        self.read = ReadOptions(**{name: value for name, value in reading.items() if value is not None})
        stated = {flag.name: getattr(self.read, flag.name) for flag in fields(self.read) if flag.name in reading}
        stated |= {"console": reading.get("console"), **(labels or {})}
        flags = {name: _as_stored(value) for name, value in stated.items() if value not in (None, "", ())}
        check_labels(flags)
        assignments = [f"{key}={value}" for key, value in set.items()] if isinstance(set, Mapping) else as_texts(set)
        self.facts_by_run = facts_by_run(assignments)
        self.flags = overruled({}, flags | {"set": self.facts_by_run.pop("", {})})
        self.excluded = as_texts(exclude)
        self._roots = {absolute_path(path): None for path in paths if path != STDIN}
        self._config = absolute_path(Path(config)) if config else None
        self._files = self._read_files()
        self.warnings: list[str] = []  # of the team files' entries that match none of the jobs given to `included`

    @property
    def files(self) -> list[Path]:
        """The team files that are in use."""
        return list(dict.fromkeys(file.path for file in self._files.values()))

    def reread(self) -> bool:
        """Take in the team files as they are now, and tell whether they have changed. A fault changes nothing."""
        earlier = self._files
        if self._read_files() != earlier:
            time.sleep(_SAVING_S)
            self._files = self._read_files()
        return self._files != earlier

    def given_to(self, job: Job, log: str = "", name: str = "", remembered: Given | None = None) -> Given:
        """Return what holds for a job's run that begins in this log and has this name."""
        in_file = {key: value for key, value in self._in_file(job, log)[0].items() if key != "exclude"}
        by_name = {"set": self.facts_by_run[name]} if name in self.facts_by_run else {}
        return reduce(overruled, filter(None, [remembered, in_file, self.flags, by_name]), {})

    def included(self, jobs: list[Job]) -> tuple[list[Job], list[PassedOver]]:
        """Return the jobs without the logs that are excluded, and an entry for each excluded job or log."""
        if not self._files and not self.excluded:
            return jobs, []
        kept, excluded = [], []
        for job in jobs:
            reasons = {source: self._why_excluded(job, job.shown(source.path)) for source in job.sources}
            sources = [source for source, reason in reasons.items() if not reason]
            if not sources and (reason := next(iter(reasons.values()), self._why_excluded(job, ""))):
                excluded.append(PassedOver(job.path, reason))
                continue
            excluded += [PassedOver(Path(job.shown(one.path)), reason) for one, reason in reasons.items() if reason]
            kept.append(job if sources == job.sources else replace(job, sources=sources, shares_folder=True))
        files = self._files.items() if jobs else ()
        unused = (warning for root, file in files for warning in file.unused([root] if root else list(self._roots)))
        self.warnings = list(dict.fromkeys(unused))
        return kept, excluded

    def excluded_by_flag(self, path: Path, name: str = "") -> str | None:
        """Return the reason if `--exclude` matches the run's name, or any part of the path below a given one."""
        if not self.excluded:
            return None
        root = self._root_of(path)
        parts = path.relative_to(root).parts if root and root != path else (path.name,)
        places = ["/".join(parts[start:end]) for end in range(1, len(parts) + 1) for start in range(end)]
        for glob in self.excluded:
            as_typed = str(absolute_path(Path(glob)))  # a shell completes a path from the current folder
            is_below_typed = "/" in glob and any(fnmatchcase(str(path), as_typed + end) for end in ("", "/*"))
            if is_below_typed or any(fnmatchcase(place, glob.rstrip("/")) for place in (name, *places)):
                return EXCLUDED.say(what=f"--exclude {glob}")
        return None

    def _why_excluded(self, job: Job, log: str) -> str | None:
        given, file = self._in_file(job, log)
        by_file = EXCLUDED.say(what=str(file)) if given.get("exclude") else None
        return self.excluded_by_flag(Path(log or job.path), job.name) or by_file

    def _in_file(self, job: Job, log: str) -> tuple[Given, Path | None]:
        """Return what a team file gives to the job, and that file."""
        if not self._files:
            return {}, None
        root = self._root_of(Path(log or job.shown(job.files[0])))
        file = self._files.get(None if self._config else root)
        if file is None:
            return {}, None
        # A job that is not below the file of --config goes by its place below the given path.
        top = next((top for top in (file.path.parent, root) if top and job.path.is_relative_to(top)), job.path)
        place = job.path.relative_to(top).as_posix() if job.path != top else job.path.name
        is_below = bool(log) and Path(log).is_relative_to(top)
        return file.given_to(place, Path(log).relative_to(top).as_posix() if is_below else ""), file.path

    def _root_of(self, path: Path) -> Path | None:
        """Return the nearest given path that holds this one."""
        return next((folder for folder in (path, *path.parents) if folder in self._roots), None)

    def _read_files(self) -> dict[Path | None, TeamFile]:
        """Return each given path's team file. That of --config stands under None."""
        paths: dict[Path | None, Path | None] = {None: self._config}
        if not self._config:
            paths = {root: nearest_team_file(root) for root in self._roots}
        files = {path: TeamFile.read(path) for path in dict.fromkeys(paths.values()) if path}
        return {root: files[path] for root, path in paths.items() if path}


def _as_stored(value: Any) -> Any:
    """Return a flag's value as it comes back from JSON."""
    if isinstance(value, tuple):
        return list(dict.fromkeys(map(_as_stored, value)))
    return encodable(value) if isinstance(value, str) else value
