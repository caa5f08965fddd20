"""Cut a flat folder of unrelated logs into jobs that can be read apart, in parallel and in little memory."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from swanlab_ext.formats.base import Role
from swanlab_ext.reading.joining.launch import Launch
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.source_reader import SourceLaunch, SourceReader
from swanlab_ext.reading.sources.jobs import Job
from swanlab_ext.reading.sources.source import Source

_ROWS_TO_TELL = 3


def split_job(job: Job, options: ReadOptions) -> list[Job]:
    """Split only where that can't change the result: every log starts afresh, and none is a part of another's job."""
    if len({source.launch for source in job.sources}) < 2 or job.attachments or options.patterns:
        return [job]
    if all(source.job for source in job.sources):
        return _split_by_platforms_names(job, options)
    if job.device_logs or any(source.rank_is_certain or source.is_event_file for source in job.sources):
        return [job]
    return _split_by_first_rows(job, options)


def _split_by_platforms_names(job: Job, options: ReadOptions) -> list[Job]:
    """Split a folder such as ModelArts', in which each file's name tells its job."""
    sources_by_job: dict[str | None, list[Source]] = defaultdict(list)
    for source in job.sources:
        sources_by_job[source.job].append(source)
    device_logs_by_job: dict[str | None, list[Path]] = defaultdict(list)
    for file in job.device_logs:
        device_logs_by_job[Source(file, (file,)).job].append(file)
    if len(sources_by_job) < 2 or not device_logs_by_job.keys() <= sources_by_job.keys():
        return [job]
    for sources in sources_by_job.values():  # none may resume another. The last log is the likeliest to have steps
        launches = (_first_launch(_read_beginning(source, options)) for source in reversed(sources))
        if (first := next(filter(None, launches), None)) and Launch([first]).record().continues:
            return [job]
    return [
        replace(job, sources=sources, device_logs=device_logs_by_job[name], shares_folder=True)
        for name, sources in sources_by_job.items()
    ]


def _split_by_first_rows(job: Job, options: ReadOptions) -> list[Job]:
    groups: dict[str, list[Source]] = defaultdict(list)
    without_steps = []
    has_header_alone = False
    lacks_header = False
    for source in job.sources:
        reader = _read_beginning(source, options)
        if reader.hardware or any(format.role is not Role.STEPS or format.has_companions for format in reader.formats):
            return [job]
        first = _first_launch(reader)
        if first is None:
            without_steps.append(source)
            has_header_alone |= bool(reader.formats)
        elif Launch([first]).record().continues:
            return [job]
        else:
            lacks_header |= not first.logged.config
            # Copies of one launch agree in their first row, but for its clock.
            groups[first.logged.first_row.partition("[")[2]].append(source)
    if len(groups) < 2 or (has_header_alone and lacks_header):
        return [job]
    by_launch = {source.launch: sources for sources in groups.values() for source in sources}
    others: list[Source] = []
    for source in without_steps:  # such as the errors of a job whose output has the steps
        by_launch.get(source.launch, others).append(source)
    pieces = [*groups.values(), others]
    return [replace(job, sources=sources, shares_folder=True) for sources in pieces if sources]


def _read_beginning(source: Source, options: ReadOptions) -> SourceReader:
    reader = SourceReader(source, options)
    reader.read(final=True, rows=_ROWS_TO_TELL)
    return reader


def _first_launch(reader: SourceReader) -> SourceLaunch | None:
    return next((seen for seen in reader.launches() if seen.logged.steps), None)
