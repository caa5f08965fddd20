"""A stand-in for the SwanLab server, on loopback. It appends every row that it is sent, and injects faults.

It follows the SDK's source and SwanLab's FAQ. Once it has closed a quiet experiment, it hides the rows that come for
it, until the experiment is opened again. It can count rows late, and answer with a 204 or with nulls.
"""

import json
import re
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "made-up-api-key-0123456789"


@dataclass
class Fault:
    path: str  # a pattern for "METHOD /path"
    answer: int | str  # a status, or: html, hang, drop (before storing), lose reply or store and 502 (after storing)
    after: int = 0
    times: float = float("inf")
    headers: dict = field(default_factory=dict)
    body: str = ""  # only the requests whose body holds this


@dataclass
class Experiment:
    project: str
    created: dict
    rows: dict = field(default_factory=lambda: defaultdict(list))
    profile: dict = field(default_factory=dict)
    state: str = "RUNNING"
    is_closed: bool = False
    late: list = field(default_factory=list)  # each batch, with the number of the first summary that counts it

    @property
    def points(self):
        return sorted((row["key"], row["index"], row["data"]) for row in self.rows["scalar"])

    @property
    def config(self):
        return {key: entry["value"] for key, entry in self.profile["config"].items()}


class StandIn(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.experiments, self.projects, self.files = {}, set(), {}
        self.faults, self.requests, self.columns = [], [], []
        self.bodies = []  # of the requests that were carried out, each with its name
        self.largest_body, self.logins = float("inf"), 0
        self.key, self.has_heartbeat = KEY, True
        self.lag, self.summaries = 0, 0  # a batch is missing from so many summaries
        self.gives_nulls = False
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that is killed mid-request is part of the tests."""

    @property
    def experiment(self):
        (only,) = self.experiments.values()
        return only

    def let_half_an_hour_pass(self):
        """Close every running experiment, as the server does with one that it has not heard of for so long."""
        for experiment in self.experiments.values():
            if experiment.state == "RUNNING":
                experiment.state, experiment.is_closed = "CRASHED", True

    def revoke_key(self):
        self.key = None
        self.logins += 1

    def fault_for(self, name, body):
        for fault in self.faults:
            if re.search(fault.path, name) and fault.body.encode() in body:
                fault.after -= 1
                if fault.after < 0 < fault.times:
                    fault.times -= 1
                    return fault
        return Fault("", 0)

    def answer(self, name, body, headers):
        if name == "POST /api/login/api_key":
            if headers["authorization"] != self.key:
                return 401, {}
            self.logins += 1
            return 200, {
                "sid": f"s{self.logins}",
                "expiredAt": "2099-01-01T00:00:00.000Z",
                "userInfo": {"username": "owner"},
            }
        if name.startswith("PUT /files/"):
            self.files[name] = body
            return 200, {}
        if headers["Cookie"] != f"sid=s{self.logins}":
            return 401, {}
        body = json.loads(body or "{}")
        self.bodies.append((name, body))
        if found := re.fullmatch(r"GET /api/project/([^/]+)/([^/]+)", name):
            project = {
                "cuid": "p",
                "name": found[2],
                "path": f"/{found[1]}/{found[2]}",
                "group": {"username": found[1]},
            }
            known = found.groups() in self.projects
            return (200, project | {"_count": {"experiments": 0}, "version": 1}) if known else (404, {})
        if found := re.fullmatch(r"POST /api/projects/([^/]+)", name):
            self.projects.add((found[1], body["name"]))
        elif found := re.fullmatch(r"POST /api/project/(.+)/experiment", name):
            status = 200 if body["cuid"] in self.experiments else 201
            experiment = self.experiments.setdefault(body["cuid"], Experiment(found[1], body))
            experiment.state, experiment.is_closed = "RUNNING", False
            return status, experiment.created | {"slug": body["cuid"]}
        elif found := re.fullmatch(r"GET /api/project/.+/runs/([^/]+)", name):
            held = self.experiments.get(found[1])
            return (200, held.created | {"state": held.state, "profile": held.profile}) if held else (404, {})
        elif name == "POST /api/house/metrics/scalar":
            return self.with_nulls([self.sample(column, body["num"]) for column in body["columns"]])
        elif name.endswith("/heartbeat") and not self.has_heartbeat:
            return 404, {}
        elif found := re.fullmatch(r"GET /api/house/metrics/summaries/p/(.+)", name):
            self.summaries += 1
            counted = {kind: self.counted(found[1], kind) for kind in self.experiments[found[1]].rows}
            return self.with_nulls({kind: latest(rows) for kind, rows in counted.items() if rows})
        elif name == "POST /api/house/metrics":
            experiment = self.experiments[body["experimentId"]]
            experiment.rows[body["type"]] += [] if experiment.is_closed else body["metrics"]
            if self.lag:
                experiment.late.append((body["metrics"], self.summaries + self.lag + 1))
        elif found := re.fullmatch(r"PUT .*/runs/(.+)/profile", name):
            self.experiments[found[1]].profile.update(body)
        elif found := re.fullmatch(r"PUT .*/runs/(.+)/state", name):
            self.experiments[found[1]].state = body["state"]
        elif name.endswith("/series"):
            self.columns += body["series"]
        elif name.endswith(("/presigned/put", "/files/prepare")):
            paths = body.get("paths") or [file["path"] for file in body["files"]]
            return 200, {"urls": [f"{self.url}/files/{path}" for path in paths]}
        return 200, {}

    def counted(self, experiment_id, kind):
        experiment = self.experiments[experiment_id]
        late = {id(row) for rows, first in experiment.late if self.summaries < first for row in rows}
        return [row for row in experiment.rows[kind] if id(row) not in late]

    def with_nulls(self, answer):
        if not self.gives_nulls:
            return 200, answer
        if not answer:
            return 204, None
        if isinstance(answer, dict):
            return 200, {"media": None} | {kind: [None, {"key": "x", "step": None}, *answer[kind]] for kind in answer}
        points = [None, {"index": None, "data": 1.0}, {"index": 1.0, "data": None}]
        columns = [column | {"metrics": points + column["metrics"]} for column in answer]
        return 200, [None, {"key": "x", "metrics": None}, *columns]

    def sample(self, column, most):
        rows = [row for row in self.counted(column["experimentId"], "scalar") if row["key"] == column["key"]]
        chosen = rows[:: len(rows) // most + 1]
        return {"key": column["key"], "metrics": [{"index": float(r["index"]), "data": r["data"]} for r in chosen]}


def latest(rows):
    steps = {}
    for row in rows:
        key = row.get("key", "log")
        steps[key] = max(steps.get(key, -1), row.get("index", row.get("epoch")))
    return [{"key": key, "step": step} for key, step in steps.items()]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = f"{self.command} {self.path.partition('?')[0]}"
        self.server.requests.append(name)
        fault = Fault("", 413) if len(body) > self.server.largest_body else self.server.fault_for(name, body)
        if fault.answer == "hang":
            self.server.closing.wait()
        elif fault.answer == "html":
            self.reply(200, "<html>Please log in to the proxy</html>", {"Content-Type": "text/html"})
        elif fault.answer in (0, "lose reply", "store and 502"):
            status, answer = self.server.answer(name, body, self.headers)
            if not fault.answer:
                self.reply(status, "" if status == 204 else json.dumps(answer), {"Content-Type": "application/json"})
            elif fault.answer == "store and 502":
                self.reply(502, "", {})
        elif fault.answer != "drop":
            self.reply(fault.answer, "" if fault.answer == 204 else "{}", fault.headers)

    do_POST = do_PUT = do_GET

    def reply(self, status, text, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(text)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())
