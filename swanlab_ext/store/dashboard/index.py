"""The SQLite index of `swanlab watch`. Plain SQL in one transaction: its ORM needs ten queries for each chart."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from swanlab_ext.model import metrics
from swanlab_ext.model.run import Run
from swanlab_ext.store import migrations
from swanlab_ext.store.charts import HARDWARE, local_section
from swanlab_ext.store.dashboard.files import Charts, iso
from swanlab_ext.store.runfile.writer import COLOURS, start_and_end
from swanlab_ext.store.sdk import internal, version
from swanlab_ext.store.state_files import file_lock

_FILE = "runs.swanlab"
_BUSY_S = 120
_PROJECT = 1  # a store holds one project


class Listed(NamedTuple):
    """What the dashboard is told of a run, beside the run itself."""

    folder_name: str  # where its dashboard files are, below the store
    project: str
    description: str
    digest: str  # of this version of it
    charts: Charts


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_S, isolation_level=None)
    connection.execute("PRAGMA foreign_keys = 1")
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


@contextmanager
def _changing(log_dir: Path) -> Iterator["_Index"]:
    """Keep all changes, or none."""
    with closing(_connect(log_dir / _FILE)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield _Index(connection)
        connection.execute("COMMIT")


def _query(log_dir: Path, query: str, *values: Any) -> Any:
    if not (log_dir / _FILE).exists():
        return None
    with closing(_connect(log_dir / _FILE)) as connection:
        return _Index(connection).one(query, *values)


def _listed_id(log_dir: Path, folder_name: str) -> int | None:
    return _query(log_dir, "SELECT id FROM experiment WHERE run_id = ?", folder_name)


def shows(log_dir: Path, folder_name: str, digest: str) -> bool:
    """Tell whether the dashboard lists this very version of the run."""
    return digest in (_query(log_dir, "SELECT more FROM experiment WHERE run_id = ?", folder_name) or "")


def name_of_listed(log_dir: Path, folder_name: str) -> str | None:
    """Return the name under which the dashboard lists this folder, if it does."""
    return _query(log_dir, "SELECT name FROM experiment WHERE run_id = ?", folder_name)


def folder_named(log_dir: Path, name: str) -> str | None:
    """Return the folder of the run that the dashboard lists under this name, if there is one."""
    return _query(log_dir, "SELECT run_id FROM experiment WHERE name = ?", name)


def create_if_missing(log_dir: Path, scratch: Path) -> None:
    """Make the dashboard's own tables. They are made aside, so that a kill leaves none or all."""
    if (log_dir / _FILE).exists():
        return
    tables = internal("swanboard.db.table_config", "tables")
    with file_lock(scratch / "dashboard.lock"):
        if (log_dir / _FILE).exists():
            return
        for leftover in scratch.glob("new.db*"):
            leftover.unlink()
        database = internal("peewee", "SqliteDatabase")(scratch / "new.db", pragmas={"synchronous": 0})
        with database.bind_ctx(tables), database.connection_context():
            database.create_tables(tables)
            database.execute_sql("PRAGMA journal_mode = wal")
        os.replace(scratch / "new.db", log_dir / _FILE)


@contextmanager
def listing(log_dir: Path, run: Run, listed: Listed) -> Iterator[None]:
    """List the run, or bring its entry up to date. The change is kept only if the body succeeds."""
    with _changing(log_dir) as index:
        index.list_charts(run, listed.charts, index.list_experiment(run, listed))
        yield


def add_chart(log_dir: Path, folder_name: str, key: str, place: int) -> None:
    """List a metric that a running job has logged for the first time."""
    if experiment := _listed_id(log_dir, folder_name):
        with _changing(log_dir) as index:
            index.list_chart(experiment, key, "line", place, local_section(key))


def add_section(log_dir: Path, folder_name: str, name: str) -> None:
    """Give a callback's run a section, which is shown once it has a chart."""
    if experiment := _listed_id(log_dir, folder_name):
        with _changing(log_dir) as index:
            index.section("experiment_id", experiment, name)


def describe(log_dir: Path, folder_name: str, description: str) -> None:
    """Give a callback's run its description."""
    if experiment := _listed_id(log_dir, folder_name):
        with _changing(log_dir) as index:
            index.update_experiment(experiment, {}, {"description": description})


def unlist(log_dir: Path, folder_name: str) -> None:
    """Take a run out of the dashboard. Its files stay."""
    _query(log_dir, "DELETE FROM experiment WHERE run_id = ?", folder_name)


class _Index:
    """Writes rows as the dashboard's own code would, within one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute
        self._now = iso(time.time())

    def one(self, query: str, *values: Any) -> Any:
        row = self._execute(query, values).fetchone()
        return row and row[0]

    def _insert(self, table: str, **row: Any) -> int:
        row = {"create_time": self._now, "update_time": self._now, **row}
        query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        return self._execute(query, list(row.values())).lastrowid or 0

    def _next_sort(self, table: str, owner: str, owner_id: int) -> int:
        """Go on from the owner's newest row. `MAX(sort)` has no index, and would read all its rows each time."""
        return self.one(f"SELECT sort + 1 FROM {table} WHERE {owner} = ? ORDER BY id DESC LIMIT 1", owner_id) or 0

    def list_experiment(self, run: Run, listed: Listed) -> int:
        """Add or update the run's row, and return the row's id."""
        folder_name = listed.folder_name
        shared = {"pinned_opened": 1, "hidden_opened": 0, "version": version("swanlab")}
        if not self.one("SELECT id FROM project WHERE id = ?", _PROJECT):
            self._insert("project", id=_PROJECT, name=listed.project, sum=0, charts=1, more="", **shared)
        start, end = start_and_end(run)
        row = {
            "status": {"finished": 1, "running": 0}.get(run.state, -1),
            "create_time": iso(start),
            "finish_time": None if run.state == "running" else iso(end),
            "update_time": iso(end),
        }
        ours = {"digest": listed.digest, "name": run.name, "description": listed.description}
        if experiment := self.one("SELECT id FROM experiment WHERE run_id = ?", folder_name):
            self.update_experiment(experiment, row, ours)
            return experiment
        sort = 1 + max(self.one("SELECT MAX(sort) FROM experiment") or 0, self.one("SELECT sum FROM project") or 0)
        self._execute("UPDATE project SET sum = ? WHERE id = ?", (sort, _PROJECT))
        colour = COLOURS[(sort - 1) % len(COLOURS)]  # in turn, so that neighbours in a chart differ
        identity = {"project_id": _PROJECT, "run_id": folder_name, "sort": sort}
        row |= {"name": run.name, "description": listed.description, "more": json.dumps({"swanlab_ext": ours})}
        return self._insert("experiment", **identity, show=1, light=colour, dark=colour, **shared, **row)

    def update_experiment(self, experiment: int, row: dict[str, Any], ours: dict[str, str]) -> None:
        """Change its row. `ours` is kept beside it, so that what a person has edited can be told, and stays."""
        description, more = self._execute(
            "SELECT description, more FROM experiment WHERE id = ?", (experiment,)
        ).fetchone()
        earlier = json.loads(more or "{}").get("swanlab_ext", {})
        row = row | {"more": json.dumps({"swanlab_ext": ours})}
        if ours.get("name") != earlier.get("name"):
            row["name"] = ours["name"]
        is_unnoted = "description" not in earlier and (not description or migrations.is_our_description(description))
        if is_unnoted or description == earlier.get("description"):
            row["description"] = ours["description"]
        changes = ", ".join(f"{column} = ?" for column in row)
        self._execute(f"UPDATE experiment SET {changes} WHERE id = ?", [*row.values(), experiment])

    def list_charts(self, run: Run, charts: Charts, experiment: int) -> None:
        """Replace the experiment's charts. Those that the user has pinned or hidden stay so."""
        pinned = dict(self._execute("SELECT name, status FROM chart WHERE experiment_id = ?", (experiment,)))
        for table in ("tag", "chart", "namespace"):
            self._execute(f"DELETE FROM {table} WHERE experiment_id = ?", (experiment,))
        for place, (key, kind) in enumerate(charts.items()):
            self.list_chart(experiment, key, kind, place, local_section(key, run), pinned.get(key, 0))
        if pinned:
            self._execute(
                "DELETE FROM chart WHERE project_id = ? AND id NOT IN (SELECT chart_id FROM source)", (_PROJECT,)
            )

    def list_chart(self, experiment: int, key: str, kind: str, place: int, section: str, status: int = 0) -> None:
        tag = self._insert(
            "tag", experiment_id=experiment, name=key, folder=str(place), type=kind, system=0, sort=place
        )
        self._plot(tag, self._chart("experiment_id", experiment, key, kind, section, status, place))
        # A project whose flag is unset gets its comparison charts built by the dashboard, all at once.
        compares = self.one("SELECT charts FROM project WHERE id = ?", _PROJECT)
        if compares and not key.startswith(metrics.SYSTEM_PREFIX):
            chart = self.one("SELECT id FROM chart WHERE name = ? AND project_id = ?", key, _PROJECT)
            self._plot(tag, chart or self._chart("project_id", _PROJECT, key, kind, local_section(key), 0, place))

    def section(self, owner: str, owner_id: int, name: str) -> int:
        if found := self.one(f"SELECT id FROM namespace WHERE name = ? AND {owner} = ?", name, owner_id):
            return found
        sort = self._next_sort("namespace", owner, owner_id)
        return self._insert("namespace", name=name, sort=sort, opened=int(name != HARDWARE), **{owner: owner_id})

    def _chart(self, owner: str, owner_id: int, key: str, kind: str, section_name: str, status: int, place: int) -> int:
        section = self.section(owner, owner_id, section_name)
        settings = {"system": int(owner == "experiment_id"), "status": status, "sort": place if status else None}
        chart = self._insert("chart", name=key, type=kind, reference="step", **settings, **{owner: owner_id})
        sort = self._next_sort("display", "namespace_id", section)
        self._insert("display", chart_id=chart, namespace_id=section, sort=sort, more="")
        return chart

    def _plot(self, tag: int, chart: int) -> None:
        sort = self._next_sort("source", "chart_id", chart)
        self._insert("source", tag_id=tag, chart_id=chart, sort=sort, error="", more="")
