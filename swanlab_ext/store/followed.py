"""What the followers of a store remember: who follows which job, the state of each run, and the outbox.

It is one SQLite file, so that an alert and the note that it was raised are stored together or not at all.
A follower is alive for as long as it holds its lock file. No address is ever stored, only a digest of it.
"""

import json
import sqlite3
import threading
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from swanlab_ext.errors import SwanLabExtError, ignoring_errors, show_traceback
from swanlab_ext.language import say
from swanlab_ext.store import state_files

T = TypeVar("T")

FOLDER = Path(".swanlab-ext", "following")  # in the store
STATE_FILE = "state.sqlite"
_VERSION = 2  # the rows of version 1 only lack fields that have defaults
_BUSY_S = 20
_TABLES = f"""
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE IF NOT EXISTS jobs (job TEXT PRIMARY KEY, follower TEXT);
CREATE TABLE IF NOT EXISTS lives (id TEXT PRIMARY KEY, job TEXT, is_running INTEGER, content TEXT);
CREATE INDEX IF NOT EXISTS lives_by_job ON lives (job);
CREATE TABLE IF NOT EXISTS outbox (id TEXT PRIMARY KEY, address TEXT, follower TEXT, content TEXT);
PRAGMA user_version = {_VERSION};
"""
_KEY_COLUMNS = {"notes": "name", "lives": "id", "outbox": "id"}

_Changes = dict[tuple[str, str], tuple[Any, ...] | None]  # by table and key: the other columns, or None to delete


def seen_as_running(log_dir: Path) -> set[str]:
    """Return the ids and the sources of the runs that a live follower of this store sees as running or stalled."""
    folder = log_dir.absolute() / FOLDER
    query = "SELECT id, follower, content FROM lives JOIN jobs USING (job) WHERE is_running"
    names: set[str] = set()
    with ignoring_errors(OSError, sqlite3.Error, SwanLabExtError):
        if not (folder / STATE_FILE).exists():
            return names
        with closing(sqlite3.connect(f"{(folder / STATE_FILE).as_uri()}?mode=ro", _BUSY_S, uri=True)) as database:
            _check_version(database, folder)
            database.text_factory = _decoded
            rows = database.execute(query).fetchall()
        alive = _live_followers(folder, (row[1] for row in rows))
        for run_id, follower, content in rows:
            if follower in alive:
                names.add(run_id)
                with suppress(ValueError, LookupError, TypeError):  # the row is damaged
                    names.update(json.loads(content)["sources"])
    return names


class FollowerState:
    """One follower's connection to the file. The `set_` methods gather changes, and `commit` stores them together.

    A full disk is just when jobs die, so no alert may depend on the file: trouble with it only gives a warning.
    Only `note_sent` may be called by another thread.
    """

    def __init__(self, folder: Path | None, warn: Callable[[str], None]) -> None:
        """Without a folder, nothing outlasts the process."""
        self._folder = folder
        self._file = Path(folder or "", STATE_FILE)
        self._warn = warn
        self._follower = uuid.uuid4().hex
        self._mutex = threading.RLock()
        self._gathered: _Changes = {}
        self._unsaved: _Changes = {}  # committed, but the file has not taken them yet
        self._is_failing = False
        self._has_damage = False
        self._alive_lock: Any = None
        try:
            self._open(folder)
        except (OSError, sqlite3.Error, NotImplementedError) as error:
            show_traceback(error)
            warn(
                say(
                    "{file} cannot be opened ({cause}), so this follower will forget what it has told when it ends."
                    " Check the disk and the permissions, or remove the file if it is damaged, and start it again.",
                    file=str(self._file),
                    cause=str(error),
                )
            )
            self._open(None)

    def close(self) -> None:
        """Leave this follower's jobs and waiting alerts to the next."""
        with self._mutex:
            self._database.close()
        if self._alive_lock:
            self._alive_lock.release()
            Path(self._alive_lock.lock_file).unlink(missing_ok=True)

    def claim(self, jobs: list[str]) -> set[str]:
        """Become the follower of these jobs. Returns those that another follower has, which is alive."""
        taken: set[str] = set()
        with self._warning_of_errors(), self._transaction():
            owners = dict(self._database.execute("SELECT job, follower FROM jobs"))
            others = _live_followers(self._folder, {owners.get(_text(job)) for job in jobs} - {self._follower})
            taken = {job for job in jobs if owners.get(_text(job)) in others}
            ours = [(_text(job), self._follower) for job in jobs if job not in taken]
            self._database.executemany("REPLACE INTO jobs VALUES (?, ?)", ours)
        return taken

    def note(self, name: str, kind: type[T]) -> T | None:
        """Return the value that was set under this name."""
        key = "notes", _text(name)
        row = self._gathered.get(key) or self._unsaved.get(key)
        rows = [row] if row else self._query("SELECT value FROM notes WHERE name = ?", name)
        return self._parsed(rows[0][0], kind, *key) if rows else None

    def runs(self, column: str, value: str, kind: type[T]) -> list[tuple[str, str, T]]:
        """Return the id, the job and the content of each run with this value in the column `id` or `job`."""
        rows = self._query(f"SELECT id, job, content FROM lives WHERE {column} = ?", value)
        return [(id, job, content) for id, job, text in rows if (content := self._parsed(text, kind, "lives", id))]

    def adopt_alerts(self, addresses: Iterable[str], kind: type[T]) -> list[tuple[str, T]]:
        """Return the address and the content of each alert that dead followers left. Take those for `addresses`."""
        query = "SELECT id, address, content, follower FROM outbox WHERE follower IS NOT ? ORDER BY rowid"
        left = []
        with self._warning_of_errors():
            with self._transaction():
                rows = self._database.execute(query, [self._follower]).fetchall()
                alive = _live_followers(self._folder, (row[3] for row in rows))
                rows = [row for row in rows if row[3] not in alive]
                adopted = [(self._follower, row[0]) for row in rows if row[1] in addresses]
                self._database.executemany("UPDATE outbox SET follower = ? WHERE id = ?", adopted)
            left = [(address, self._parsed(text, kind, "outbox", id)) for id, address, text, _ in rows]
        return [(address, content) for address, content in left if content]

    def set_note(self, name: str, value: Any) -> None:
        self._gathered["notes", _text(name)] = (_as_json(value),)

    def set_run(self, id: str, job: str, is_running: bool, content: object) -> None:
        """`content` is a dataclass, which lists the run's logs under `sources`."""
        self._gathered["lives", _text(id)] = _text(job), is_running, _as_json(content)

    def set_alert(self, id: str, address: str, content: object) -> None:
        self._gathered["outbox", id] = address, self._follower, _as_json(content)

    def drop_run(self, id: str) -> None:
        self._gathered["lives", _text(id)] = None

    def drop_alert(self, id: str) -> None:
        self._gathered["outbox", id] = None

    def commit(self) -> None:
        changes, self._gathered = self._gathered, {}
        self._save(changes)

    def note_sent(self, alert_ids: list[str], note_name: str, note: Any) -> None:
        """Drop these alerts and set a note, at once and apart from the gathered changes."""
        self._save({("outbox", id): None for id in alert_ids} | {("notes", note_name): (_as_json(note),)})

    def _open(self, folder: Path | None) -> None:
        if folder:
            log_dir = folder.parents[len(FOLDER.parts) - 1]
            is_new = not log_dir.exists()
            (folder / "followers").mkdir(parents=True, exist_ok=True)
            if is_new:
                (log_dir / ".gitignore").write_text("*")  # as SwanLab does when it makes this folder
        file = self._file if folder else ":memory:"
        self._database = sqlite3.connect(file, _BUSY_S, isolation_level=None, check_same_thread=False)
        self._database.text_factory = _decoded
        _check_version(self._database, self._file.parent)
        self._database.executescript(_TABLES)
        if folder:
            self._alive_lock = state_files.file_lock(folder / "followers" / self._follower, thread_local=False)
            self._alive_lock.acquire()

    def _save(self, changes: _Changes) -> None:
        """Store these changes and all that could not be stored before, or none of them."""
        with self._warning_of_errors():
            self._unsaved.update(changes)
            if not self._unsaved:
                return
            with self._transaction():
                for (table, key), row in self._unsaved.items():
                    if row is None:
                        self._database.execute(f"DELETE FROM {table} WHERE {_KEY_COLUMNS[table]} = ?", [key])
                    else:
                        self._database.execute(f"REPLACE INTO {table} VALUES (?{', ?' * len(row)})", [key, *row])
            self._unsaved = {}
            self._is_failing = False

    def _query(self, query: str, value: str) -> list[Any]:
        with self._warning_of_errors():
            return self._database.execute(query, [_text(value)]).fetchall()
        return []

    def _parsed(self, text: str, kind: type[T], table: str, key: str) -> T | None:
        """Return a row's JSON as a `kind`. A row that is none is dropped."""
        try:
            return _validator(cast(Hashable, kind))(json.loads(text))
        except (ValueError, TypeError) as error:
            show_traceback(error)
            self._gathered.setdefault((table, key), None)
            if not self._has_damage:
                self._has_damage = True
                self._warn(
                    say(
                        "{file} has a damaged entry, which is dropped. An alert may be repeated. Check the disk.",
                        file=str(self._file),
                    )
                )
            return None

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _warning_of_errors(self) -> Iterator[None]:
        """Hold the connection. An error of the file ends the block, with one warning until a write succeeds."""
        with self._mutex:
            try:
                yield
            except (OSError, sqlite3.Error) as error:
                show_traceback(error)
                if not self._is_failing:
                    self._is_failing = True
                    self._warn(
                        say(
                            "The follower cannot keep its state in {folder} ({cause}). Alerts go on, but a restart may"
                            " repeat or lose some. Check the disk.",
                            folder=str(self._folder),
                            cause=str(error),
                        )
                    )


def _as_json(content: object) -> str:
    """Of a dataclass only the fields are stored, each under its alias if it has one."""

    def stored(one: Any) -> dict[str, Any]:
        return {field.metadata.get("alias", field.name): getattr(one, field.name) for field in fields(one)}

    return json.dumps(content, default=stored)


@cache
def _validator(kind: Any) -> Callable[[Any], Any]:
    from pydantic import TypeAdapter  # slow to load, and `report` does not need it

    return TypeAdapter(kind).validate_python


def _check_version(database: sqlite3.Connection, folder: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    state_files.check_version(folder / STATE_FILE, version, _VERSION)


def _decoded(data: bytes) -> str:
    """SQLite's own decoding would fail a whole query for one damaged row."""
    return data.decode(errors="replace")


def _text(name: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, which SQLite refuses."""
    return name.encode(errors="backslashreplace").decode()


def _live_followers(folder: Path | None, followers: Iterable[object]) -> set[str]:
    """Return those that hold their lock file, and remove the files of the others."""
    alive = set()
    for follower in set(followers):
        # A damaged name must not lead out of the folder.
        if folder and isinstance(follower, str) and follower.isalnum():
            file = folder / "followers" / follower
            try:
                if file.exists():
                    with state_files.file_lock(file, timeout=0):
                        file.unlink(missing_ok=True)
            except (TimeoutError, PermissionError):  # another user's lock can't be tried
                alive.add(follower)
    return alive
