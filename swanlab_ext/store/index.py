"""A store's index: one SQLite file that tells what its run folders hold, so that they need not be opened.

The run folders are the record. People copy and remove them by hand, so an entry counts only while its folder's files
are unchanged, and an index that is lost or damaged is made again. Imports that run at once learn of each other here.
"""

import json
import os
import sqlite3
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from swanlab_ext._version import __version__
from swanlab_ext.analysis.listing import Row, RunSummary
from swanlab_ext.errors import SwanLabExtError, ignoring_errors
from swanlab_ext.model.launch import LaunchRecord
from swanlab_ext.model.run import Run
from swanlab_ext.plain import plain
from swanlab_ext.store.known_runs import RunKeys
from swanlab_ext.store.runfile.manifest import MANIFEST_FILE, Lineage, Manifest, id_in, run_file_in

T = TypeVar("T")

OUR_FOLDER = ".swanlab-ext"
_FILE = "index-1.sqlite"  # another layout gets another name, and is made from the folders
_BUSY_S = 60
_TABLES = """
CREATE TABLE IF NOT EXISTS runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, folder BLOB UNIQUE, stamp TEXT, keys TEXT, digest TEXT, summary TEXT
);
CREATE TABLE IF NOT EXISTS names (name TEXT PRIMARY KEY, id TEXT);
CREATE TABLE IF NOT EXISTS inputs (job TEXT PRIMARY KEY, stamp TEXT, results TEXT);
"""


class Index:
    """The index of the store at `path`. One that is not `writable` changes no file."""

    def __init__(self, path: Path, writable: bool) -> None:
        self._path = path
        self._file = path / OUR_FOLDER / _FILE
        self._writable = writable
        self._database: sqlite3.Connection | None = None
        self._last_number = 0  # of the entries that this process has seen

    def all_entries(self) -> dict[Path, RunKeys]:
        """Return the keys of each run folder that has a manifest, and bring the index up to date with them."""
        rows = self._read("SELECT number, folder, stamp, keys FROM runs ORDER BY number")
        self._last_number = rows[-1][0] if rows else 0
        indexed = {os.fsdecode(row[1]): row for row in rows}
        present = set(run_folder_names(self._path))
        entries = {}
        for name in [*sorted(present - indexed.keys()), *indexed]:
            _, _, stamp, keys = indexed.get(name, [None] * 4)
            folder = self._path / name
            if stamp and stamp == _stamp_of(folder) and (parsed := _parsed(keys, _keys_from)):
                entries[folder] = parsed
            elif manifest := _manifest_in(folder):
                entries[folder] = RunKeys.of(manifest)
                with suppress(OSError, sqlite3.Error):  # storing a run will report it
                    self.note(folder, manifest)
            elif name in indexed:
                with suppress(OSError, sqlite3.Error):
                    self._write("DELETE FROM runs WHERE folder = ?", os.fsencode(name))
        return entries

    def new_entries(self) -> dict[Path, RunKeys]:
        """Return the entries that any process has noted since the last call."""
        rows = self._read("SELECT number, folder, keys FROM runs WHERE number > ? ORDER BY number", self._last_number)
        self._last_number = rows[-1][0] if rows else self._last_number
        return {self._path / os.fsdecode(name): keys for _, name, text in rows if (keys := _parsed(text, _keys_from))}

    def note(self, folder: Path, manifest: Manifest, summary: str | None = None) -> None:
        """Say what a folder holds now. Without a `summary_text`, the old one stays if the run is the same."""
        if not self._writable:
            return
        keys = RunKeys.of(manifest)
        text = json.dumps({**vars(keys), "lineage": vars(keys.lineage), "last_launch": keys.last_launch.as_json()})
        name = os.fsencode(folder.name)
        with self._connected() as database:
            query = "SELECT summary FROM runs WHERE folder = ? AND digest = ?"
            kept = database.execute(query, (name, manifest.digest)).fetchone() if manifest.is_whole(folder) else None
            database.execute("INSERT OR IGNORE INTO names VALUES (?, ?)", (manifest.name, manifest.id))
            database.execute(
                "REPLACE INTO runs (folder, stamp, keys, digest, summary) VALUES (?, ?, ?, ?, ?)",
                (name, _stamp_of(folder), text, manifest.digest, summary or (kept and kept[0])),
            )

    def summaries(self) -> dict[Run, RunSummary]:
        """Return the runs whose folders are as they were noted, without points, and each with its summary."""
        summaries = {}
        for name, stamp, text in self._read("SELECT folder, stamp, summary FROM runs WHERE summary IS NOT NULL"):
            folder = self._path / os.fsdecode(name)
            if stamp == _stamp_of(folder) and (found := _parsed(text, partial(_summary_from, folder))):
                summaries[found[0]] = found[1]
        return summaries

    def claim_name(self, name: str, id: str) -> bool:
        """Give the name to this experiment, unless another has it."""
        with self._connected() as database:
            database.execute("INSERT OR IGNORE INTO names VALUES (?, ?)", (name, id))
            return database.execute("SELECT id FROM names WHERE name = ?", (name,)).fetchone() == (id,)

    def results_of(self, job: str, stamp: str, parse: Callable[[Any], T]) -> T | None:
        """Return what `parse` makes of the results that were kept for the job with this stamp, or None."""
        rows = self._read("SELECT results FROM inputs WHERE job = ? AND stamp = ?", job, stamp)
        return _parsed(rows[0][0], parse) if rows else None

    def keep_results(self, job: str, stamp: str, results: Any) -> None:
        with suppress(OSError, sqlite3.Error):  # only a short cut is lost
            if self._file.parent.is_dir():
                self._write("REPLACE INTO inputs VALUES (?, ?, ?)", job, stamp, json.dumps(results))

    def _read(self, query: str, *values: Any) -> list[Any]:
        if self._file.exists():
            with ignoring_errors(OSError, sqlite3.Error), self._connected() as database:
                return database.execute(query, values).fetchall()
        return []

    def _write(self, statement: str, *values: Any) -> None:
        if self._writable:
            with self._connected() as database:
                database.execute(statement, values)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Yield the connection. What the body changes is kept if it succeeds."""
        try:
            if self._database is None or not self._file.exists():
                self._last_number = 0  # it may be another file
                self._database = self._connect()
                weakref.finalize(self, self._database.close)
            with self._database:
                yield self._database
        except sqlite3.DatabaseError as error:
            self._database = None
            if self._writable and type(error) is sqlite3.DatabaseError:  # and not one of its kinds: the file is damaged
                self._file.unlink(missing_ok=True)
            raise

    def _connect(self) -> sqlite3.Connection:
        if not self._writable:
            return sqlite3.connect(
                f"{self._file.absolute().as_uri()}?mode=ro", _BUSY_S, uri=True, check_same_thread=False
            )
        self._file.parent.mkdir(exist_ok=True)
        database = sqlite3.connect(self._file, _BUSY_S, isolation_level="IMMEDIATE", check_same_thread=False)
        # It can be made again, so it is not worth a wait for the disk.
        database.executescript(f"PRAGMA synchronous = OFF; {_TABLES}")
        return database


def default_log_dir() -> Path:
    return Path(os.environ.get("SWANLAB_LOG_DIR") or "swanlog").expanduser()


def run_folder_names(path: Path) -> list[str]:
    """Return the names of all run folders in a store, whoever wrote them."""
    return [name for name in os.listdir(path) if name.startswith("run-")] if path.is_dir() else []


def _stamp_of(folder: Path) -> str:
    """Return what changes when a run is written anew, or its run file is cut or grows."""
    try:
        manifest = (folder / MANIFEST_FILE).stat()
        return f"{manifest.st_size} {manifest.st_mtime_ns} {run_file_in(folder, id_in(folder.name)).stat().st_size}"
    except OSError:
        return ""


def summary_text(run: Run, summary: RunSummary) -> str:
    """Return what `list` needs of a run that has ended."""
    fields = {name: getattr(run, name) for name in ("id", "name", "format", "config", "state")}
    fields["finished_at"] = run.last_time  # as a run folder is read
    content = {"release": __version__, "run": fields, "summary": {**vars(summary), "row": vars(summary.row)}}
    return json.dumps(content, default=plain)


def _summary_from(folder: Path, kept: dict[str, Any]) -> tuple[Run, RunSummary] | None:
    run = Run(**kept["run"], files=[run_file_in(folder, id_in(folder.name))])
    row = Row(**{**kept["summary"]["row"], "path": str(run.files[0])})
    return (run, RunSummary(**{**kept["summary"], "row": row})) if kept["release"] == __version__ else None


def _parsed(text: str, parse: Callable[[Any], T]) -> T | None:
    """Return None for a row that is damaged."""
    with ignoring_errors(ValueError, TypeError, LookupError):
        return parse(json.loads(text))
    return None


def _keys_from(fields: dict[str, Any]) -> RunKeys:
    fields |= {"lineage": Lineage(**fields["lineage"]), "last_launch": LaunchRecord(**fields["last_launch"])}
    return RunKeys(**fields)


def _manifest_in(folder: Path) -> Manifest | None:
    with ignoring_errors(SwanLabExtError):  # it is reported if it concerns a run that is imported
        return Manifest.load(folder)
    return None
