"""Where on a server a run is sent."""

import re
from dataclasses import dataclass

from swanlab_ext.errors import UsageError
from swanlab_ext.language import say


@dataclass(frozen=True)
class Destination:
    """A project, and which steps of a run go to it. Where it names no project or workspace, the run's own holds."""

    project: str | None = None
    workspace: str | None = None
    steps: range | None = None  # send the points of these steps, whatever the server has, and no console


def check_destination(project: str | None, workspace: str | None) -> None:
    if project is not None and not re.fullmatch(r"[0-9A-Za-z_+.-]{1,100}", project):
        raise UsageError(
            say("SwanLab refuses the project name '{name}'. Use up to 100 letters, digits and _ - + .", name=project)
        )
    if workspace is not None and not re.fullmatch(r"[0-9A-Za-z_-]{1,25}", workspace):
        raise UsageError(
            say("SwanLab refuses the workspace '{name}'. Use up to 25 letters, digits and _ -", name=workspace)
        )
