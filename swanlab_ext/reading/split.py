"""Cut a flat folder of unrelated logs into jobs that can be read apart, in parallel and in little memory."""

from dataclasses import replace

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.formats import LlamaFactory, TrainerConsole, TrainerState
from swanlab_ext.reading.discover import Job
from swanlab_ext.reading.hints import Source
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.parse import first_rows, recognise


def split_job(job: Job, options: ReadOptions) -> list[Job]:
    """Split only where that can't change the result: every log starts afresh, and none is a part of another's job."""
    if len(job.sources) < 2 or job.attachments or any(source.rank_is_certain for source in job.sources):
        return [job]
    groups: dict[object, list[Source]] = {}
    try:
        for source in job.sources:
            format = recognise(source, options)
            if format is None or format in (LlamaFactory, TrainerState, TrainerConsole):
                return [job]
            launch = first_rows(source, format)
            if not launch.steps or launch.continues:
                return [job]
            # Copies of one launch agree in their first row, but for its clock.
            groups.setdefault(launch.first_row.partition("[")[2], []).append(source)
    except (OSError, SwanLabExtError):
        return [job]
    if len(groups) == 1:
        return [job]
    return [replace(job, sources=sources, shares_folder=True) for sources in groups.values()]
