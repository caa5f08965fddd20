"""One experiment on a server: the calls that `swanlab sync` makes, each with our guarantees."""

import hashlib
import json
from collections.abc import Callable
from datetime import datetime, timezone
from functools import partial
from math import ceil
from pathlib import Path
from typing import Any

from swanlab_ext.store.sdk import internal
from swanlab_ext.store.server.connection import Connection, TooLarge, UploadError

LOG = "log"  # the kind of console rows, and the key under which their latest number is known
_ROWS_PER_BATCH = 5000
_COLUMNS_PER_BATCH = 3000
_MULTIPART_FROM, _PART_BYTES = 100 * 2**20, 32 * 2**20


Row = tuple[str, int, str]  # a key, a step, and the row as JSON


class Experiment:
    def __init__(self, connection: Connection, project: str, workspace: str | None, id: str, start: Any) -> None:
        """Create the experiment, or resume it. `start` is the run's start record."""
        self._connection, self._call = connection, connection.call
        self._batch = _ROWS_PER_BATCH
        found = self._project(workspace or connection.username, project, start.public)
        self._path, self._project_id = f"/{found['group']['username']}/{found['name']}", found["cuid"]
        self._has_views = found.get("version") == 1
        number, now = found["_count"]["experiments"], _now()
        colour = internal("swanlab.utils.experiment", "generate_color")(number)
        body = {
            "name": start.name or internal("swanlab.utils.experiment", "generate_name")(number),
            "description": start.description,
            "createdAt": now,  # the server shows only rows that were stored after it
            "colors": [colour, colour],
            "labels": [{"name": tag} for tag in start.tags],
            "job": start.job_type,
            "cluster": start.group,
            "cuid": id,
        }
        response = self._call("POST", f"/project{self._path}/experiment", {k: v for k, v in body.items() if v}, "cuid")
        self._id, self.is_new = response.json()["cuid"], response.status_code == 201
        self._run_path = f"/project{self._path}/runs/{self._id}"
        created = now if self.is_new else response.json().get("createdAt")
        created = created or self._call("GET", self._run_path, needs="createdAt").json()["createdAt"]
        self._created_at = internal("swanlab.utils.time", "parse_resp_timestamp_s")(created)
        self.latest: dict[tuple[str, str], int] = {} if self.is_new else self._ask_latest()

    def _project(self, workspace: str, name: str, public: bool) -> dict[str, Any]:
        path = f"/project/{workspace}/{name}"
        response = self._call("GET", path, needs="cuid", may_fail_with=404)
        if response.status_code == 404:
            body = {"name": name, "visibility": "PUBLIC" if public else "PRIVATE"}
            if self._call("POST", f"/projects/{workspace}", body, may_fail_with=404).status_code == 404:
                self._call("POST", "/project", {**body, "username": workspace}, may_fail_with=409)  # an older server
            response = self._call("GET", path, needs="cuid")
        return response.json()

    def _ask_latest(self) -> dict[tuple[str, str], int]:
        """The latest step of each kind and key. It is all that a server tells of what it holds."""
        path = f"/house/metrics/summaries/{self._project_id}/{self._id}?all=True&createdAt={self._created_at}"
        summary = self._call("GET", path, needs="*").json()
        kinds = ("scalar", "media", "histogram", LOG)
        return {(k, LOG if k == LOG else row["key"]): row["step"] for k in kinds for row in summary.get(k) or []}

    def send_rows(self, kind: str, rows: list[Row], again: bool = False) -> None:
        """Each key's steps must rise. `again`: the server may hold later steps, and so can't tell what arrived."""
        while rows:
            batch = rows[: self._batch]
            try:
                self._send_batch(kind, batch, again)
            except TooLarge:
                if len(batch) == 1:
                    raise UploadError(
                        "The server refuses even one point as too large (413). Check its proxy.", True
                    ) from None
                self._batch = len(batch) // 2
                continue
            rows = rows[len(batch) :]

    def _send_batch(self, kind: str, rows: list[Row], again: bool) -> None:
        head = json.dumps({"type": kind, "projectId": self._project_id, "experimentId": self._id})[:-1]
        whole, is_repeat = rows, False
        for attempt in self._connection.attempts():
            with attempt:
                if is_repeat and not again:  # if only the reply was lost, sending them again would store them twice
                    latest = self._ask_latest()
                    rows = [(key, step, text) for key, step, text in rows if step > latest.get((kind, key), -1)]
                if attempt.timed_out and len(rows) > 500:
                    self._batch = len(rows) // 2  # a slow link: later batches are smaller
                is_repeat = True
                if rows:
                    body = f'{head}, "metrics": [{", ".join([text for _, _, text in rows])}]}}'
                    self._connection.call_once(attempt, "POST", "/house/metrics", body)
                break
        if not again:
            for key, step in {key: step for key, step, _ in whole}.items():
                self.latest[kind, key] = step

    def declare(self, columns: list[Any]) -> None:
        """Takes column records."""
        for start in range(0, len(columns), _COLUMNS_PER_BATCH):
            self._declare([_column(c, self._has_views) for c in columns[start : start + _COLUMNS_PER_BATCH]])

    def _declare(self, columns: list[dict[str, Any]]) -> None:
        try:
            if self._has_views:
                self._call("POST", f"/projects{self._path}/series", {"series": columns})
            else:
                self._call("POST", f"/experiment/{self._id}/columns", columns)
        except TooLarge:
            if len(columns) == 1:
                raise
            self._declare(columns[: len(columns) // 2])
            self._declare(columns[len(columns) // 2 :])

    def put_profile(self, name: str, content: Any) -> None:
        self._call("PUT", f"{self._run_path}/profile", {name: content})

    def put_media(self, files: dict[str, Callable[[], bytes]]) -> None:
        """By their paths on the server."""
        body = {"experimentId": self._id, "paths": list(files)}
        urls = self._call("POST", "/resources/presigned/put", body, "urls").json()["urls"]
        if len(urls) != len(files):
            raise UploadError(f"The server gave {len(urls)} addresses for {len(files)} media files.")
        for url, (path, content) in zip(urls, files.items(), strict=True):
            self._connection.put_file(url, content, _mime_type(path))

    def put_saved_file(self, name: str, file: Path) -> None:
        """A file that the user gave to `swanlab.save`."""
        size, kind, path = file.stat().st_size, _mime_type(file.name), f"/experiment/{self._id}/files"
        digest, parts = hashlib.md5(usedforsecurity=False), ceil(size / _PART_BYTES)
        for number in range(parts):
            digest.update(_part_of(file, number))
        entry = {"path": name, "size": size, "md5": digest.hexdigest(), "mimeType": kind}
        if size < _MULTIPART_FROM:
            (url,) = self._call("POST", f"{path}/prepare", {"files": [entry]}, "urls").json()["urls"]
            self._connection.put_file(url, file.read_bytes, kind)
            self._call("POST", f"{path}/complete", {"files": [{"path": name, "state": "UPLOADED"}]})
            return
        answer = self._call("POST", f"{path}/prepare-multipart", {"files": [{**entry, "count": parts}]}, "files")
        (plan,), done = answer.json()["files"], []
        for part in plan["parts"]:
            content = partial(_part_of, file, part["partNumber"] - 1)
            response = self._connection.put_file(part["url"], content, "application/octet-stream")
            done.append({"partNumber": part["partNumber"], "etag": response.headers.get("ETag", "").strip('"')})
        whole = {"path": name, "parts": done, "uploadId": plan["uploadId"]}
        self._call("POST", f"{path}/complete-multipart", {"files": [whole]})

    def finish(self, state: str) -> None:
        self._call("PUT", f"{self._run_path}/state", {"state": state.upper(), "finishedAt": _now(), "from": "sdk"})

    def send_heartbeat(self) -> None:
        self._call("POST", f"/house/experiments/{self._id}/heartbeat", {"flagId": "123456"})


def _now() -> str:
    return datetime.now(timezone.utc).replace(tzinfo=None).isoformat() + "Z"


def _mime_type(name: str) -> str:
    return internal("swanlab.sdk.internal.core_python.pkg.mime", "guess_type")(name)


def _part_of(file: Path, number: int) -> bytes:
    with file.open("rb") as stream:
        stream.seek(number * _PART_BYTES)
        return stream.read(_PART_BYTES)


def name_of(message: Any, field: str) -> str:
    """The last word of an enum's value, such as `IMAGE` for `COLUMN_TYPE_IMAGE`."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return values[getattr(message, field)].name.rpartition("_")[2]


def _column(record: Any, has_views: bool) -> dict[str, Any]:
    kind, is_system = (
        name_of(record, "column_type").replace("SCALAR", "FLOAT"),
        name_of(record, "column_class") == "SYSTEM",
    )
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
