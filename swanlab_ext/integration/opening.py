"""Open a SwanLab run for a training: name it, and fall back rather than fail."""

import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import swanlab

from swanlab_ext import limits
from swanlab_ext.integration.safety import Warnings
from swanlab_ext.store import shortcuts
from swanlab_ext.store.sdk import without_project_variable

_INHERITED = ("project", "workspace", "name", "group")
_ids_used: set[str] = set()


@contextmanager
def own_random_stream() -> Iterator[None]:
    """SwanLab draws names and colours from Python's stream, which the Trainer has just seeded."""
    state = random.getstate()
    random.seed()
    try:
        yield
    finally:
        random.setstate(state)


def continues_experiments(arguments: dict[str, Any]) -> bool:
    return arguments.get("resume") not in (False, "never")


def name_the_run(
    arguments: dict[str, Any],
    settings: Any,
    run_name: str | None,
    trial: tuple[str, str] | None,
    identity: dict[str, Any] | None,
    again: bool,
) -> dict[str, Any]:
    """The arguments win, then SwanLab's settings, the checkpoint, and the Trainer.

    `trial` is a name and a search. `again` is whether this callback has had a run before.
    """
    named = dict(arguments)
    stated = {"project": settings.project.name, "workspace": settings.project.workspace}
    stated |= {"name": settings.experiment.name, "group": settings.experiment.group}
    with without_project_variable() as project:
        defaults = {"project": project, "name": run_name and run_name[: limits.NAME_CHARS]}
    run_id = settings.run.id
    if identity and run_id in (None, identity["id"]):
        run_id = identity["id"]
        defaults |= {name: identity[name] for name in _INHERITED if identity.get(name)}
    elif run_id in _ids_used and not identity and (again or "id" not in arguments):
        # A second training must not be spliced into the first.
        run_id, named["resume"] = secrets.token_hex(8), "allow"
    named |= {name: defaults[name] for name in _INHERITED if not stated[name] and defaults.get(name)}
    if trial:
        base = stated["name"] or defaults["name"] or "search"
        named |= {"name": f"{base}-{trial[0]}", "group": stated["group"] or f"{base}-{trial[1]}"}
    if run_id:
        named |= {
            "id": run_id,
            "resume": "must" if settings.run.resume == "must" == named.get("resume", "must") else "allow",
        }
    return named


def open_run(arguments: dict[str, Any], wanted: str, warnings: Warnings) -> Any:
    """Online, else offline, else disabled: the user's own `swanlab.log` calls must not fail either."""
    run, cause = None, "the server cannot be reached"
    try:
        run = _init(arguments)
    except Exception as error:
        if arguments.get("on_online_error") == "raise":
            raise Unwanted from error
        cause = f"{type(error).__name__}: {error}"
    if run is None and wanted in ("online", "local"):
        with suppress(Exception):
            run = _init({**arguments, "mode": "offline"})
    if run is None:
        warnings.once("disk", f"cannot open a SwanLab run ({cause}); training goes on untracked")
        return open_disabled_run()
    if run.mode == "offline" != wanted:
        warnings.once("server", f"logging offline ({cause}); send the run later with: swanlab-ext upload {run.dir}")
    _ids_used.add(run.id)
    return run


def open_disabled_run() -> Any:
    return _init({"mode": "disabled", "project": "disabled"})


class Unwanted(BaseException):
    """Carries a failure that the user asked to have raised past the guard that would make it a warning."""


def _init(arguments: dict[str, Any]) -> Any:
    with own_random_stream(), without_project_variable(), shortcuts.while_opening():
        return swanlab.init(**arguments)
