"""What runs are called."""

from collections import Counter

from swanlab_ext.model.run import Run, iso_date
from swanlab_ext.plain import encodable
from swanlab_ext.reading.sources import layouts
from swanlab_ext.reading.sources.folder_names import short_name
from swanlab_ext.reading.sources.jobs import Job
from swanlab_ext.reading.sources.source import Source


def name_of(job: Job, run: Run, source: Source, alone: bool) -> str:
    """Return a run's name. `source` has the run's first steps. `alone`: the job has no other run."""
    alone = alone and not job.shares_folder
    if alone and (not source.named or source.is_event_file):
        return job.name
    if layouts.VERSION_FOLDER.fullmatch(source.job_folder.name) and len({one.job_folder for one in job.sources}) > 1:
        return job.name.removesuffix(job.folder.name) + source.job_folder.name
    if source.title or alone:
        return _name_after_source(job, source)
    if layouts.TRACKER_RUN.fullmatch(source.job_folder.name) and source.job_folder != job.folder:
        return f"{job.name}-{encodable(short_name(source.job_folder.name))}"  # it is not the run beside wandb's folder
    only_looks_like_a_rank = source.rank_is_in_folder_name and not source.launch_is_certain and len(run.sources) == 1
    if only_looks_like_a_rank and source.path.parent != job.folder:
        folder = encodable(source.path.parent.name)
        return folder if layouts.POD_FOLDER.fullmatch(folder) else f"{job.name}-{folder}"
    date = "" if run.clock == "file" else "-" + iso_date(run.started_at)[:10]
    return (run.fact("job_name") or job.name) + date


def name_without_steps(job: Job, sources: list[Source]) -> str:
    """Name a launch without steps after its folder if it is alone there, and else after its log."""
    if not sources:
        return job.name
    first = sources[0]
    is_alone = len(sources) == len(job.sources) and not job.shares_folder
    if first.launch_is_certain and not is_alone:
        return _name_after_source(job, first)
    if first.is_process_log or (is_alone and not first.named):
        return job.name
    return first.title or job.name


def _name_after_source(job: Job, source: Source) -> str:
    """Return the name that a log gives to a run. One that says little gets the job's before it."""
    if source.title and layouts.GENERIC_FOLDER.fullmatch(source.title):
        return f"{job.name}-{source.title}"
    return source.title or job.name


def make_names_unique(runs: list[Run]) -> None:
    """Number the later runs of one name."""
    taken: set[str] = set()
    numbers: Counter[str] = Counter()
    for run in runs:
        name = run.name
        while run.name in taken:
            numbers[name] += 1
            run.name = f"{name}-{numbers[name] + 1}"
        taken.add(run.name)
