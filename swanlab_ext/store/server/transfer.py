"""Send one run to its experiment: open it, send the records that it lacks and the config, and end it."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from swanlab_ext import limits
from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.failures.explanation import failure_of_stored_run
from swanlab_ext.language import plural, say
from swanlab_ext.model import metrics
from swanlab_ext.model.facts import PREFIX
from swanlab_ext.model.run import iso_date
from swanlab_ext.reading.given import check_destination
from swanlab_ext.redact import redact_config
from swanlab_ext.report import summary
from swanlab_ext.store.liveness import is_live_run_running
from swanlab_ext.store.runfile.config import config_entries, config_file
from swanlab_ext.store.runfile.manifest import Manifest
from swanlab_ext.store.runfile.reader import CALLBACK_FACTS, STATES, RunFileReader, read_run_file
from swanlab_ext.store.schema import record_class
from swanlab_ext.store.server.claim import ABANDONED_KEY, SERVER_HAS_MORE, claim_experiment
from swanlab_ext.store.server.connection import Connection
from swanlab_ext.store.server.experiment import LOG, Experiment, Project
from swanlab_ext.store.server.receipts import RECEIPTS_FILE, Receipt, Steps, scratch_file
from swanlab_ext.store.server.records import Records, start_record
from swanlab_ext.store.state_files import file_lock


@dataclass(frozen=True)
class Destination:
    """A project, and which steps of a run go to it. Where it names no project or workspace, the run's own holds."""

    project: str | None = None
    workspace: str | None = None
    steps: range | None = None  # send the points of these steps, whatever the server has, and no console


@dataclass
class Uploaded:
    """What became of one run's upload."""

    status: str  # uploaded, up to date, or failed
    points: int = 0
    error: str = ""
    notices: list[str] = field(default_factory=list)
    project_url: str | None = None  # if the server was asked


class Transfer:
    """Keeps its place in the run file for as long as all goes well. After any doubt it opens the experiment again."""

    def __init__(self, connection: Connection, run_file: Path, destination: Destination) -> None:
        self.link: str | None = None  # the experiment's page, once it has been opened
        self.project_link: str | None = None
        self.is_open = False  # whether the experiment was left running, to be added to
        self._connection = connection
        self._file = run_file
        self._destination = destination
        self._stamp: tuple[int, int] | None = None

    def send(self, on_points: Callable[[int], None] = lambda count: None, with_heartbeat: bool = False) -> Uploaded:
        """Send what the server lacks. Nothing follows a refused batch, so an error leaves no hole."""
        start = start_record(self._file)
        result = Uploaded("uploaded")
        receipts = self._file.with_name(RECEIPTS_FILE)  # it changes if another process sends some of the run
        with file_lock(scratch_file(start.id)):  # two uploads of one run at once would both send every point
            was_open, self.is_open = self.is_open, False
            is_untouched = self._stamp == (self._file.stat().st_ino, _time_of(receipts))
            can_go_on = was_open and is_untouched and not self._experiment.may_be_closed
            try:
                if not can_go_on and not self._open(start, result.notices):
                    return Uploaded("up to date", notices=result.notices)
                result.points, skipped = self._records.send_new(on_points)
                result.notices += self._records.notices
                stays_open = self._end(start, result.notices)
                if with_heartbeat and stays_open:
                    self._experiment.send_heartbeat()
            except SwanLabExtError:
                self._connection.projects.clear()  # it may have been deleted
                raise
            self.is_open = stays_open
            self._stamp = self._records.inode, _time_of(receipts)
        if skipped and self._is_first_upload and self._destination.steps is None:
            result.notices.append(
                say(
                    "The server has later steps of some metrics, so {points} stayed unsent. If its charts have a gap, "
                    "fill it with: swanlab-ext upload --start-step FIRST --end-step LAST",
                    points=plural(skipped, "1 point", "{count:,} points"),
                )
            )
        return replace(result, project_url=self.project_link)

    def _open(self, start: Any, notices: list[str]) -> bool:
        """Open the run's experiment. Return False if there is nothing to send."""
        folder, destination = self._file.parent, self._destination
        status = self._file.stat()
        project_name, workspace = destination.project or start.project, destination.workspace or start.workspace or None
        check_destination(project_name, workspace)
        place = f"{self._connection.host} {workspace or self._connection.account} {project_name}"
        receipt = Receipt.load(folder, place)
        self._manifest = manifest = Manifest.load(folder)
        if manifest and not manifest.is_whole(folder):
            raise SwanLabExtError(
                say("{file} is not the size that was written. Copy or backfill it again.", file=str(self._file))
            )
        self._version = manifest.digest if manifest else f"{status.st_size} bytes"
        id = manifest.server_id if manifest else start.id
        if len(id) > limits.ID_CHARS:
            id = hashlib.sha256(id.encode()).hexdigest()[:32]
        if receipt.complete == self._version and receipt.is_for(id) and destination.steps is None:
            return False
        self._records = Records(self._file, status.st_ino, manifest is not None, destination.steps)

        earlier_ids = receipt.ids[:-1] if receipt.is_for(id) else receipt.ids
        # A folder that was carried elsewhere for upload has no receipts: its manifest knows the earlier ids.
        earlier_ids = earlier_ids or (manifest.superseded if manifest else [])
        self._supersedes = earlier_ids[-1] if earlier_ids else None
        self._summary = {} if manifest else _missing_summary(self._file, self._records.first_config)
        if _describe(start, self._records.first_config | self._summary, self._supersedes):
            notices.append(say("The name or the tags were shortened to the server's limits"))

        project = Project(self._connection, workspace, project_name, start.public)
        self.project_link = project.link
        if not (claim := claim_experiment(project, id, self._file, manifest, start, receipt)):
            notices.append(SERVER_HAS_MORE.say())
            return False
        receipt, seen, notice = claim
        notices += [notice] if notice else []
        self._receipt = receipt
        self._experiment = seen if seen and seen.is_new else project.open(receipt.ids[-1], start, seen)
        self.link = self._experiment.link
        self._sent_config: object = None
        self._state_of_other_launch = self._state_to_keep(seen)
        self._is_first_upload = receipt.lines_before is None
        if receipt.lines_before is None:
            receipt.lines_before = self._experiment.latest.get((LOG, LOG), 0) if self._is_later_launch() else 0
        self._records.experiment = self._experiment
        self._records.lines_before = receipt.lines_before
        self._note_rollbacks()
        receipt.complete = None
        receipt.save()
        return True

    def _state_to_keep(self, before: Experiment | None) -> str | None:
        """Return the state that another launch gave the experiment, if an early end of ours must not replace it."""
        if self._receipt.is_shared:
            return "running"
        if before is None or before.state not in ("running", "finished"):
            return None
        ours = self._records.last_steps
        theirs = {which: step for which, step in self._experiment.latest.items() if which in ours}
        return before.state if _last_training_step(theirs) > _last_training_step(ours) else None

    def _is_later_launch(self) -> bool:
        """Tell whether this folder goes on from another. Each launch of a run numbers its console from 1."""
        records, folder = self._records, self._file.parent
        if records.first_line != 1:
            return False
        launches = folder.parent.glob(f"*/{self._file.name}")
        has_earlier_folder = any(launch.parent.name < folder.name for launch in launches)
        is_new = any(step > self._experiment.latest.get(which, -1) for which, step in records.last_steps.items())
        is_resumed = has_earlier_folder or bool(records.first_config.get("run/resumed_from_step"))
        return is_resumed and (is_new or not records.last_steps)

    def _note_rollbacks(self) -> None:
        """A server can't overwrite, so what it has of the steps that were trained again stays."""
        receipt = self._receipt
        rollbacks = self._manifest.rollbacks if self._manifest else []
        first = min(rollbacks[receipt.rollbacks_seen :], default=None)
        last = _last_training_step(self._experiment.latest)
        receipt.rollbacks_seen = len(rollbacks)
        if first is not None and first <= last:
            apart = [steps for steps in receipt.abandoned_steps if steps[1] < first - 1]
            joined = [steps[0] for steps in receipt.abandoned_steps if steps not in apart]
            receipt.abandoned_steps = [*apart, [min([first, *joined]), last]]

    def _end(self, start: Any, notices: list[str]) -> bool:
        """Send the config, and the final state if the run has ended. Return whether it is still being written."""
        receipt, finish, manifest = self._receipt, self._records.finish, self._manifest
        if finish is None and (manifest.is_open if manifest else is_live_run_running(read_run_file(self._file))):
            self._send_config(start)
            notices.append(say("The run is still being written, and stays running. Upload it again later"))
            return True
        state = STATES.get(finish.state, "aborted") if finish else "aborted"
        # Logs that show a crash show it for every machine that reads them. A live run's crash is only its launch's.
        is_conclusive = state == "finished" or (state == "crashed" and manifest is not None)
        kept_state = None if is_conclusive else self._state_of_other_launch
        if kept_state == "running":
            notices.append(
                say(
                    "Another launch or machine may be writing this experiment, so its state and config stay as they are"
                )
            )
            receipt.is_shared = True
            receipt.save()
            return False
        if kept_state is None:
            self._send_config(start)
            if finish is None:
                notices.append(
                    say("The run has no final state, perhaps because its job was killed. It was sent as aborted")
                )
                ending = {"finished_at": {"seconds": int(self._records.last_time)}}
                finish = record_class()(finish={**ending, "error": "The run file ends without a final state."}).finish
            if state != "finished" and self._destination.steps is None:
                self._records.send_error(finish.error or "The run ended with an unknown error.", finish.finished_at)
                receipt.lines_before = self._records.lines_before + 1  # later lines are numbered around it
        self._experiment.finish(kept_state or state)  # opening it has made it running
        receipt.complete = self._version if self._destination.steps is None else None
        receipt.is_shared = False
        receipt.save()
        return False

    def _send_config(self, start: Any) -> None:
        records = self._records
        stamp = records.config_payload, _time_of(config_file(self._file.parent)), records.finish is None
        if stamp == self._sent_config:
            return
        config = records.config() | self._summary
        # The server dates an experiment by its upload.
        started = start.started_at.seconds
        ended = records.finish.finished_at.seconds if records.finish else max(records.last_time, started)
        config.setdefault("run/started_at", iso_date(started))
        config.setdefault("run/finished_at", iso_date(ended))
        if self._supersedes:
            config["run/supersedes"] = self._supersedes
        if self._receipt.abandoned_steps:
            config[ABANDONED_KEY] = [f"{first}-{last}" for first, last in self._receipt.abandoned_steps]
        self._experiment.put_profile("config", config_entries(config))
        self._sent_config = stamp


def _missing_summary(run_file: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Judge a run whose callback has not, as when it was killed. A resumed launch holds too little of its run."""
    if config.get(summary.VERDICT) or config.get("run/resumed_from_step") or config.get("run/is_reopened"):
        return {}
    if not any(PREFIX + name in config for name in CALLBACK_FACTS):
        return {}
    run = RunFileReader(run_file).read_with_liveness()
    if run.state == "running":
        return {}
    run.failure = failure_of_stored_run(run)
    return redact_config(summary.summarise(run)[1])


def _describe(start: Any, config: dict[str, Any], supersedes: str | None) -> bool:
    """Give a start record the run's verdict, within the server's limits. Return whether its name or tags were cut."""
    is_shortened = summary.fitting_tags(start.tags) != list(start.tags) or len(start.name) > limits.NAME_CHARS
    start.tags[:] = summary.fitting_tags([*start.tags, *(config.get(summary.TAGS) or [])])
    start.name = start.name[: limits.NAME_CHARS]
    start.group = start.group[: limits.NAME_CHARS]
    sentences = [
        supersedes and f"Supersedes experiment {supersedes}, whose history changed.",
        start.description or config.get(summary.CONCLUSION),
        # A server keeps an experiment's first description.
        None if config.get(summary.VERDICT) in (None, "ok") else f"If the run goes on, see {summary.CONCLUSION}.",
    ]
    start.description = " ".join(filter(None, sentences))[: limits.DESCRIPTION_CHARS]
    return is_shortened


def _last_training_step(steps: Steps) -> int:
    """Return the latest step of any metric, or -1. Hardware samples count steps of their own."""
    counted = (
        step for (kind, key), step in steps.items() if kind == "scalar" and not key.startswith(metrics.SYSTEM_PREFIX)
    )
    return max(counted, default=-1)


def _time_of(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0
