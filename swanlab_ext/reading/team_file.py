"""`swanlab-ext.yaml`, which gives flags to jobs by their paths.

Anyone may be able to write to a folder of jobs, so the file takes no command, address, mode, project or folder.
"""

import fnmatch
import os
import re
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from swanlab_ext import limits
from swanlab_ext.errors import LimitError, UsageError, cause_of, text_of
from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.plain import encodable
from swanlab_ext.reading.given import Given, check_labels, fact_of, overruled, read_options
from swanlab_ext.reading.sources.text import whole_text

FILE_NAME = "swanlab-ext.yaml"
_NUMBERS = ("devices", "seq_length", "global_batch_size", "logging_steps")
_LISTS = ("patterns", "tags")
_KEYS = ("jobs", "format", *_NUMBERS, "encoding", "tz", *_LISTS, "set", "name", "group", "exclude")
_FOLDER = re.compile(r"\{(\w{1,64})\}")
_WILDCARD = re.compile(r"[*?\[{]")
_FENCE = re.compile(r"^```.*", re.MULTILINE)  # around what was copied from a page
_MARK = "\0"  # stands for a `{folder}` while the glob is translated


@dataclass(frozen=True)
class _Entry:
    """What is given to the jobs that match one glob."""

    line: int
    top: str  # the glob's first folders, up to a wildcard
    jobs: re.Pattern[str]  # with a group for each of `folders`
    folders: list[str]
    may_match_a_log: bool  # the glob ends in fixed text, as `slurm/llama-*.out` does
    given: Given


@dataclass(frozen=True)
class TeamFile:
    """The entries of one file."""

    path: Path
    entries: list[_Entry]
    used: set[int] = field(default_factory=set, compare=False)  # the places of the entries that have matched a job

    @classmethod
    def read(cls, path: Path) -> "TeamFile":
        """Raises `UsageError` for any fault, with its line."""
        try:
            text = _FENCE.sub("", whole_text(path, limits.TEAM_FILE_BYTES))
            # Nodes keep their lines, and leave `8.10` and `+08:00` as they were typed.
            document = yaml.compose(text.replace("\N{NO-BREAK SPACE}", " ").expandtabs(2), yaml.BaseLoader)
        except (OSError, LimitError) as error:
            message = say("{file} cannot be read ({cause}). Check that file.", file=str(path), cause=cause_of(error))
            raise UsageError(message) from None
        except (yaml.YAMLError, RecursionError) as error:
            line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else 1
            problem = say("This is not valid YAML. Check the indentation, and put globs and texts in quotes.")
            raise UsageError(_at_line(path, line, problem)) from None
        nodes = document.value if isinstance(document, yaml.SequenceNode) else [document]
        return cls(path, [_entry_of(node, path) for node in nodes if node and node.value != ""])

    def given_to(self, job: str, log: str = "") -> Given:
        """Return what the entries give to a job, or to one of its logs. Both are paths below this file."""
        given: Given = {}
        tags: list[str] = []
        for number, entry in enumerate(self.entries):
            if found := entry.jobs.match(job) or (entry.may_match_a_log and entry.jobs.match(log)):
                self.used.add(number)
                folders = {name: found[f"folder{place}"] for place, name in enumerate(entry.folders)}
                given = overruled(given, _filled(entry.given, folders))
                tags += given.pop("tags", [])
        return given | ({"file_tags": tags} if tags else {})

    def unused(self, paths: list[Path]) -> list[str]:
        """Warn of the entries that have matched no job. One that may be for jobs outside of `paths` is no fault."""
        folder = self.path.parent
        problem = say("No job matches this entry. Check its `jobs`, which is a glob over paths below this file.")
        return [
            _at_line(self.path, entry.line, problem)
            for number, entry in enumerate(self.entries)
            if number not in self.used
            and any((folder / entry.top).is_relative_to(path) or not path.is_relative_to(folder) for path in paths)
        ]


def nearest_team_file(path: Path) -> Path | None:
    """Return the file at or above an absolute path."""
    return next((file for folder in (path, *path.parents) if os.path.isfile(file := folder / FILE_NAME)), None)


def _entry_of(node: yaml.Node, path: Path) -> _Entry:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    glob = next((value.value for key, value in pairs if key.value == "jobs"), None)
    if not isinstance(glob, str) or not glob or glob.startswith("/") or _MARK in glob:
        problem = say('Each entry needs `jobs`: a glob over paths below this file, as in - jobs: "rl-team/*"')
        raise UsageError(_at_line(path, node.start_mark.line + 1, problem))
    parts = glob.replace("\\", "/").removeprefix("./").rstrip("/").split("/")
    folders = [found[1] for found in map(_FOLDER.fullmatch, parts) if found]
    pattern = fnmatch.translate("/".join(_MARK if _FOLDER.fullmatch(part) else part for part in parts))
    for place in range(len(folders)):
        pattern = pattern.replace(_MARK, f"(?P<folder{place}>[^/]+)", 1)

    given: Given = {}
    for place, (key, value) in enumerate(pairs):
        try:
            if key.value not in _KEYS:
                keys = joined(COMMA, _KEYS)
                raise UsageError(say("There is no key {name}. Choose from {names}.", name=_shown(key), names=keys))
            if any(earlier.value == key.value for earlier, _ in pairs[:place]):
                raise UsageError(say("`{key}` is given twice. Begin each entry with a dash.", key=key.value))
            stated = _value_of(key.value, value)
            for name in _FOLDER.findall(str(stated)) if key.value != "patterns" else ():
                if name not in folders:
                    raise UsageError(say("{name} must be a whole folder of this entry's `jobs`.", name=f"{{{name}}}"))
            if key.value != "jobs":
                given = overruled(given, {key.value: stated})
                read_options({key.value: stated})
                check_labels(_filled({key.value: stated}, dict.fromkeys(folders, "x")))
        except UsageError as error:
            raise UsageError(_at_line(path, key.start_mark.line + 1, text_of(error))) from None
    top = "/".join(takewhile(lambda part: not _WILDCARD.search(part), parts))
    may_match_a_log = bool(_FOLDER.sub("", parts[-1]).strip("*"))
    return _Entry(node.start_mark.line + 1, top, re.compile(pattern), folders, may_match_a_log, given)


def _value_of(key: str, node: yaml.Node) -> Any:
    """Return the value as its flag takes it."""
    if key == "set":
        if not isinstance(node, yaml.MappingNode):
            raise UsageError(
                say("`set` must give names their values, as in set: {example}", example="{cann_version: 8.1}")
            )
        return dict(fact_of(_text_of(key, name), _text_of(key, value)) for name, value in node.value)
    if key in _LISTS:
        return [_text_of(key, item) for item in (node.value if isinstance(node, yaml.SequenceNode) else [node])]
    text = _text_of(key, node)
    if key == "exclude":
        if text.lower() not in ("true", "false", "yes", "no"):
            raise UsageError(say("`exclude` must be true or false. `jobs` says which jobs it is for."))
        return text.lower() in ("true", "yes")
    return int(text) if key in _NUMBERS and re.fullmatch(r"[0-9]{1,12}", text) else text


def _text_of(key: str, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise UsageError(say("`{key}` needs a value. Put one that has braces or a star in quotes.", key=key))
    return node.value.strip()


def _shown(key: yaml.Node) -> str:
    return repr(key.value[: limits.TAG_CHARS]) if isinstance(key.value, str) else "?"


def _filled(value: Any, folders: dict[str, str]) -> Any:
    """Put the folders' names in the place of `{name}`. In a pattern, braces are the regular expression's."""
    if isinstance(value, dict):
        return {key: inner if key == "patterns" else _filled(inner, folders) for key, inner in value.items()}
    if isinstance(value, list):
        return [_filled(inner, folders) for inner in value]
    return _FOLDER.sub(lambda name: encodable(folders[name[1]]), value) if isinstance(value, str) else value


def _at_line(path: Path, line: int, problem: str) -> str:
    return say("{file}, line {line:,}: {problem}", file=str(path), line=line, problem=problem)
