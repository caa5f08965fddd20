"""Say why a file that was opened is part of no run."""

from dataclasses import replace

from swanlab_ext.formats import TrainerConsole
from swanlab_ext.model import metrics
from swanlab_ext.plain import encodable
from swanlab_ext.reading.discover import PassedOver
from swanlab_ext.reading.hints import Source
from swanlab_ext.reading.parse import Part, last_launch
from swanlab_ext.redact import redact_text


def why_unused(source: Source, strays: list[Part]) -> PassedOver:
    own = [part for part in strays if part.source is source]
    entry = PassedOver(source.path, "", serious=source.named, failure=source.named)
    if not own:
        if not source.parts[-1].stat().st_size:
            return replace(entry, reason="it is empty; check that the job wrote its output there")
        ended = _last_error(source)
        if ended:
            return replace(entry, reason=f"it has no training step, and ends with {ended}", serious=True)
        return replace(entry, reason="it has no training step in a known format (docs/formats.md lists them)")
    launch = own[-1].launch
    if launch.steps:
        return PassedOver(source.path, "a later copy holds the same history")
    if launch.loose_rows:
        reason = "its metric lines name no step; give the folder with its trainer_state.json or trainer_log.jsonl"
    elif launch.error:
        reason = f"it has no training step, and ends with {_last_line(launch.error)}"
    elif launch.notices:
        reason = f"it has no readable training step ({launch.notices[0]})"
    elif any(key.startswith(metrics.EVALUATION_PREFIXES) for key in launch.series):
        reason = "it has no training step, only evaluation"
    else:
        reason = "it has no training step: the job only evaluated or predicted, or another node's log has the steps"
    return replace(entry, reason=reason, serious=True)


def _last_error(source: Source) -> str:
    launch = last_launch(source, TrainerConsole)
    return _last_line(launch.error) if launch and launch.error else ""


def _last_line(error: str) -> str:
    return repr(redact_text(encodable(error.rpartition("\n")[2].strip()))[:200])
