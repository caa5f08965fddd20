"""One experiment on a server: the calls that `swanlab sync` makes, each with our guarantees."""

import hashlib
import json
import time
from collections.abc import Callable
from datetime import datetime, timezone
from functools import cached_property
from http import HTTPStatus
from math import ceil
from pathlib import Path
from typing import Any

from requests import Response

from swanlab_ext.language import say
from swanlab_ext.model.series import Series
from swanlab_ext.store.schema import POINT_KINDS, name_of
from swanlab_ext.store.sdk import internal
from swanlab_ext.store.server.connection import Connection, PassingFault, TooLarge, UploadError
from swanlab_ext.store.server.receipts import RecentSteps, Steps, scratch_file

LOG = "log"  # the kind of console rows, and the key under which their latest number is known
QUIET_LIMIT_S = 20 * 60.0  # a server closes an experiment as crashed after 30 minutes, and hides what comes later
COUNTING_S = 30.0  # the longest that we wait for a server to count a batch whose reply was lost
_ROWS_PER_BATCH = 5000
_SMALL_BATCH = 500
_COLUMNS_PER_BATCH = 3000
_SAMPLED_POINTS = 1500  # the most that a server gives of one key
_MULTIPART_FROM = 100 * 2**20
_PART_BYTES = 32 * 2**20
_NOT_THERE = (404,)
_NOT_OFFERED = (400, 403, 404, 405)

Row = tuple[str, int, str]  # a key, a step, and the row as JSON


class Project:
    """A project on a server. It is created if it is not there."""

    def __init__(self, connection: Connection, workspace: str | None, name: str, is_public: bool) -> None:
        self.connection = connection
        which = workspace or connection.username, name
        if which not in connection.projects:
            connection.projects[which] = self._find_or_create(*which, is_public)
        self._answer = connection.projects[which]
        self.id = self._answer["cuid"]
        self.path = f"/{self._answer['group']['username']}/{self._answer['name']}"
        self.link = f"{connection.web_host}/@{self.path[1:]}"
        self.has_views = self._answer.get("version") == 1

    def look_at(self, id: str) -> "Experiment | None":
        """Return the experiment if there is one. Unlike `open`, this does not make it running."""
        path = f"/project{self.path}/runs/{id}"
        response = self.connection.call("GET", path, needs="cuid", may_fail_with=_NOT_THERE)
        if response.ok:
            return Experiment(self, response.json(), is_new=False)
        scratch_file(self.connection.host + path).unlink(missing_ok=True)  # the `RecentSteps` of one that was deleted
        return None

    def open(self, id: str, start: Any, seen: "Experiment | None" = None) -> "Experiment":
        """Create the experiment of this start record, or make the one that was `seen` running again."""
        number = (self._answer.get("_count") or {}).get("experiments") or 0
        colour = internal("swanlab.utils.experiment", "generate_color")(number)
        body = {
            "name": start.name or internal("swanlab.utils.experiment", "generate_name")(number),
            "description": start.description,
            "createdAt": _now(),  # the server shows only rows that were stored after it
            "colors": [colour, colour],
            "labels": [{"name": tag} for tag in start.tags],
            "job": start.job_type,
            "cluster": start.group,
            "cuid": id,
        }
        if seen:  # a person may have edited it
            body |= {"name": seen.name or body["name"], "description": None, "labels": None, "cluster": None}
        given = {name: value for name, value in body.items() if value}
        response = self.connection.call("POST", f"/project{self.path}/experiment", given, "cuid")
        if response.status_code != HTTPStatus.CREATED:
            return Experiment(self, response.json(), is_new=False)
        self._answer["_count"] = {"experiments": number + 1}
        return Experiment(self, {**response.json(), "createdAt": body["createdAt"]}, is_new=True)

    def _find_or_create(self, workspace: str, name: str, is_public: bool) -> dict[str, Any]:
        call = self.connection.call
        path = f"/project/{workspace}/{name}"
        response = call("GET", path, needs="cuid", may_fail_with=_NOT_THERE)
        if not response.ok:
            body = {"name": name, "visibility": "PUBLIC" if is_public else "PRIVATE"}
            if not call("POST", f"/projects/{workspace}", body, may_fail_with=_NOT_THERE).ok:  # an older server
                call("POST", "/project", {**body, "username": workspace}, may_fail_with=(HTTPStatus.CONFLICT,))
            response = call("GET", path, needs="cuid")
        return response.json()


class Experiment:
    """An experiment, as the server described it in `answer`."""

    def __init__(self, project: Project, answer: dict[str, Any], is_new: bool) -> None:
        self.is_new = is_new
        self.state = str(answer.get("state", "")).lower()
        self.name = answer.get("name")
        self.description = answer.get("description") or ""
        self._answer = answer
        self._connection = project.connection
        self._call = project.connection.call
        self._project = project
        self._id = answer["cuid"]
        self._run_path = f"/project{project.path}/runs/{self._id}"
        self._recent = RecentSteps(self._connection.host + self._run_path)
        self._batch = _ROWS_PER_BATCH
        self._heard_from_us_at = time.time()  # not a monotonic time, which stands still while this machine sleeps
        self.link = f"{project.link}/runs/{answer.get('slug') or self._id}"

    @property
    def may_be_closed(self) -> bool:
        """Whether we have been quiet for so long that it must be opened again."""
        return time.time() - self._heard_from_us_at > QUIET_LIMIT_S

    @property
    def config(self) -> dict[str, Any]:
        """Its config, if the server's answer had it."""
        entries = (self._answer.get("profile") or {}).get("config") or {}
        return {key: entry.get("value") for key, entry in entries.items() if isinstance(entry, dict)}

    @cached_property
    def latest(self) -> Steps:
        """The latest step that it holds of each kind and key."""
        return {} if self.is_new else self._ask_latest()

    @cached_property
    def _created_at(self) -> int:
        text = self._answer.get("createdAt") or self._call("GET", self._run_path, needs="createdAt").json()["createdAt"]
        return internal("swanlab.utils.time", "parse_resp_timestamp_s")(text)

    def _ask_latest(self) -> Steps:
        """A server counts late. So add what it has taken lately, and wait for a batch whose reply was lost."""
        path = f"/house/metrics/summaries/{self._project.id}/{self._id}?all=True&createdAt={self._created_at}"
        while True:
            left_s = self._recent.wait_until - time.time()
            summary = _content(self._call("GET", path, needs="*")) or {}
            latest = dict(self._recent.taken)
            for kind in (*POINT_KINDS, LOG):
                for row in _having("step", summary.get(kind)):
                    which = kind, LOG if kind == LOG else row["key"]
                    latest[which] = max(row["step"], latest.get(which, -1))
            is_counted = all(step <= latest.get(which, -1) for which, step in self._recent.unanswered.items())
            if is_counted or not 0 < left_s <= COUNTING_S:
                self._recent.taken |= {which: latest[which] for which in self._recent.unanswered if which in latest}
                return latest
            time.sleep(min(left_s, 1))

    def sample(self, keys: list[str]) -> dict[str, Series]:
        """Return some points of each of these metrics, without times. `swanlab.Api` asks in the same way."""
        if not keys:
            return {}
        columns = [{"experimentId": self._id, "key": key, "createdAt": self._created_at} for key in keys]
        body = {"projectId": self._project.id, "xType": "step", "range": [0, 0], "num": _SAMPLED_POINTS}
        response = self._call("POST", "/house/metrics/scalar", {**body, "columns": columns}, may_fail_with=_NOT_OFFERED)
        series = {}
        for column in _having("key", _content(response)):
            rows = _having("index", column.get("metrics"))
            points = [point for point in rows if isinstance(point.get("data"), int | float)]
            steps = [point["index"] for point in points]
            series[column["key"]] = Series.of(steps, [point["data"] for point in points], steps)
        return series

    def send_rows(self, kind: str, rows: list[Row], again: bool = False) -> None:
        """Send rows whose steps rise. `again`: the server may hold later steps, and so cannot tell what arrived."""
        while rows:
            batch = rows[: self._batch]
            try:
                self._send_batch(kind, batch, again)
            except TooLarge:
                if len(batch) == 1:
                    raise UploadError(
                        say("The server refuses even one point as too large (413). Check its proxy."), is_general=True
                    ) from None
                self._batch = len(batch) // 2
                continue
            rows = rows[len(batch) :]

    def _send_batch(self, kind: str, rows: list[Row], again: bool) -> None:
        head = json.dumps({"type": kind, "projectId": self._project.id, "experimentId": self._id})[:-1]
        by_key = {} if again else {key: step for key, step, _ in rows}
        last_steps = {(kind, key): step for key, step in by_key.items()}
        is_repeat = False

        def try_once() -> None:
            nonlocal rows, is_repeat
            if is_repeat and not again:  # if only the reply was lost, sending them again would store them twice
                latest = self._ask_latest()
                rows = [(key, step, text) for key, step, text in rows if step > latest.get((kind, key), -1)]
            is_repeat = True
            if not rows:
                return
            body = f'{head}, "metrics": [{", ".join([text for _, _, text in rows])}]}}'
            self._recent.save(last_steps, COUNTING_S)  # for the next process, if this one is killed
            try:
                self._connection.call_once("POST", "/house/metrics", body)
            except UploadError as error:
                self._recent.save(last_steps, self._wait_after(error))
                if isinstance(error, PassingFault) and error.timed_out and len(rows) > _SMALL_BATCH:
                    self._batch = len(rows) // 2  # a slow link: later batches are smaller
                raise

        self._connection.retry(try_once)
        self._heard_from_us_at = time.time()
        self.latest.update(last_steps)
        self._recent.taken.update(last_steps)
        self._recent.save({}, 0)

    def _wait_after(self, error: UploadError) -> float:
        """Return for how many seconds a batch may still be counted, although its request failed."""
        if not isinstance(error, PassingFault) or 0 < error.status < HTTPStatus.INTERNAL_SERVER_ERROR:
            return 0
        if error.status in (HTTPStatus.INTERNAL_SERVER_ERROR, HTTPStatus.SERVICE_UNAVAILABLE):
            return min(COUNTING_S, self._connection.timeout_of_500)  # unlikely, so other runs are not held up long
        return COUNTING_S

    def declare(self, records: list[Any]) -> None:
        """Declare the metrics of these column records."""
        if len(records) <= _COLUMNS_PER_BATCH:
            columns = [_column(record, self._project.has_views) for record in records]
            try:
                if self._project.has_views:
                    self._call("POST", f"/projects{self._project.path}/series", {"series": columns})
                else:
                    self._call("POST", f"/experiment/{self._id}/columns", columns)
                return
            except TooLarge:
                if len(records) == 1:
                    raise
        self.declare(records[: len(records) // 2])
        self.declare(records[len(records) // 2 :])

    def put_profile(self, name: str, content: Any) -> None:
        self._call("PUT", f"{self._run_path}/profile", {name: content})

    def put_media(self, files: dict[str, Callable[[], bytes]]) -> None:
        """Send media files. They are given by their paths on the server."""
        body = {"experimentId": self._id, "paths": list(files)}
        urls = self._call("POST", "/resources/presigned/put", body, "urls").json()["urls"]
        if len(urls) != len(files):
            raise UploadError(
                say("The server gave {given} addresses for {count} media files.", given=len(urls), count=len(files))
            )
        for url, (path, content) in zip(urls, files.items(), strict=True):
            self._connection.put_file(url, content(), _mime_type(path))

    def put_saved_file(self, name: str, file: Path) -> None:
        """Send a file that the user gave to `swanlab.save`."""
        size = file.stat().st_size
        kind = _mime_type(file.name)
        path = f"/experiment/{self._id}/files"
        digest = hashlib.md5(usedforsecurity=False)
        parts = ceil(size / _PART_BYTES)
        for number in range(parts):
            digest.update(_part_of(file, number))
        entry = {"path": name, "size": size, "md5": digest.hexdigest(), "mimeType": kind}
        if size < _MULTIPART_FROM:
            (url,) = self._call("POST", f"{path}/prepare", {"files": [entry]}, "urls").json()["urls"]
            self._connection.put_file(url, file.read_bytes(), kind)
            self._call("POST", f"{path}/complete", {"files": [{"path": name, "state": "UPLOADED"}]})
            return
        answer = self._call("POST", f"{path}/prepare-multipart", {"files": [{**entry, "count": parts}]}, "files")
        (plan,) = answer.json()["files"]
        done = []
        for part in plan["parts"]:
            content = _part_of(file, part["partNumber"] - 1)
            response = self._connection.put_file(part["url"], content, "application/octet-stream")
            done.append({"partNumber": part["partNumber"], "etag": response.headers.get("ETag", "").strip('"')})
        whole = {"path": name, "parts": done, "uploadId": plan["uploadId"]}
        self._call("POST", f"{path}/complete-multipart", {"files": [whole]})

    def finish(self, state: str) -> None:
        self._call("PUT", f"{self._run_path}/state", {"state": state.upper(), "finishedAt": _now(), "from": "sdk"})

    def send_heartbeat(self) -> None:
        """Say that the run is alive. An older server knows no heartbeat, which is no fault."""
        path = f"/house/experiments/{self._id}/heartbeat"
        if self._call("POST", path, {"flagId": "123456"}, may_fail_with=_NOT_THERE).ok:
            self._heard_from_us_at = time.time()


def _content(response: Response) -> Any:
    """Return the answer's JSON. None for a refusal, or a 204."""
    return response.json() if response.ok and response.content else None


def _having(field: str, entries: Any) -> list[dict[str, Any]]:
    """Return the entries that have this field. A server may give null for a list, an entry or a field."""
    listed = entries if isinstance(entries, list) else []
    return [entry for entry in listed if isinstance(entry, dict) and entry.get(field) is not None]


def _now() -> str:
    return datetime.now(timezone.utc).replace(tzinfo=None).isoformat() + "Z"


def _mime_type(name: str) -> str:
    return internal("swanlab.sdk.internal.core_python.pkg.mime", "guess_type")(name)


def _part_of(file: Path, number: int) -> bytes:
    with file.open("rb") as stream:
        stream.seek(number * _PART_BYTES)
        return stream.read(_PART_BYTES)


def _column(record: Any, has_views: bool) -> dict[str, Any]:
    """Return a column record as the server takes it."""
    kind = name_of(record, "column_type").replace("SCALAR", "FLOAT")
    is_system = name_of(record, "column_class") == "SYSTEM"
    column: dict[str, Any] = {"key": record.column_key, "type": kind, "sectionName": record.section_name}
    if has_views:
        column |= {"type": "SYSTEM" if is_system else kind, "xAxis": record.x_axis, "hidden": record.hidden}
    else:  # projects from before views
        system = "SYSTEM" if is_system else ""
        column |= {"class": system, "sectionType": system, "name": record.column_name, "metricName": record.metric_name}
        column |= {"chartName": record.chart_name, "chartIndex": record.chart_index}
        if record.HasField("y_range"):
            column["yRange"] = [
                getattr(record.y_range, e) if record.y_range.HasField(e) else None for e in ("min", "max")
            ]
        if record.HasField("metric_colors"):
            column["metricColors"] = [record.metric_colors.light, record.metric_colors.dark]
    return {name: value for name, value in column.items() if value}
