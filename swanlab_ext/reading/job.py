"""Read the files of one job into its runs."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

from swanlab_ext.formats import FORMATS, LlamaFactory, TrainerConsole, TrainerState
from swanlab_ext.model.facts import facts_in
from swanlab_ext.model.run import Run, iso_date
from swanlab_ext.reading.assemble import assemble
from swanlab_ext.reading.attachments import attach_hardware, attach_images, read_settings
from swanlab_ext.reading.discover import SETTINGS_FILES, Job, PassedOver
from swanlab_ext.reading.endings import ending
from swanlab_ext.reading.hints import Source, natural
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.parse import OnRead, ParsedJob, Part, parse_job
from swanlab_ext.reading.ranks import Start, contradict, join_ranks
from swanlab_ext.reading.stitch import Chain, chain_launches
from swanlab_ext.reading.trainer_files import absorb_consoles, absorb_state, newest_states
from swanlab_ext.reading.unused import why_unused
from swanlab_ext.redact import redact_text


@dataclass
class Reading:
    runs: list[Run] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)


def read_job(job: Job, options: ReadOptions, on_read: OnRead = None) -> Reading:
    try:
        return _read_job(job, options, on_read)
    except Exception as error:  # one bad job must not stop a year of others
        reason = f"it could not be read ({type(error).__name__}: {redact_text(str(error))})"
        return Reading(passed_over=[PassedOver(job.folder, reason, serious=True, failure=True)])


def _read_job(job: Job, options: ReadOptions, on_read: OnRead) -> Reading:
    parsed = parse_job(job, options, on_read)
    reading = Reading(passed_over=parsed.passed_over)
    chains, strays = _chains_of(parsed)
    settings = read_settings(job.attachments, reading.passed_over) if chains else {}
    spare = parsed.unread + list(dict.fromkeys(part.source for part in strays))
    for chain in chains:
        others = _other_ranks(chain, chains, spare)
        # Each start rewrites the settings file, so it may describe a later run than this one.
        fits = len(chains) == 1 or not contradict(facts_in(settings), chain[-1].facts, "total_steps", "seq_length")
        run = assemble(chain, settings if fits else {}, options, ending(chain[-1], others))
        run.files += [part for source in others for part in source.parts if part not in run.files]
        run.files += [path for path in job.attachments if path.name in SETTINGS_FILES and fits and settings]
        run.name = _name(job, run, chain[0].main.source, alone=len(chains) == 1 and not job.shares_folder)
        # Two fresh starts in one log without a clock can begin with the very same row.
        while any(other.id == run.id and other.files[0] == run.files[0] for other in reading.runs):
            run.id = hashlib.sha256(run.id.encode()).hexdigest()[: len(run.id)]
        reading.runs.append(run)
    if reading.runs:
        attach_images(reading.runs[-1], job.attachments)
    reading.passed_over += attach_hardware(reading.runs, parsed.hardware, options)
    used = {file for run in reading.runs for file in run.files}
    reading.passed_over += [why_unused(source, strays) for source in spare if source.parts[0] not in used]
    make_names_unique(reading.runs)
    return reading


def _chains_of(parsed: ParsedJob) -> tuple[list[Chain], list[Part]]:
    parts: dict[Any, list[Part]] = {format: [] for format in FORMATS}
    for part in parsed.parts:
        parts[part.format].append(part)
    consoles, states = parts.pop(TrainerConsole), parts.pop(TrainerState)
    chains, strays = {}, [part for part in states if not part.launch.steps]
    for format, own in parts.items():
        starts, without_steps = join_ranks(own)
        chains[format] = chain_launches(starts)
        strays += without_steps
    newest, copies = newest_states([part for part in states if part.launch.steps])
    trainers = chains.pop(LlamaFactory)
    trainers += [[Start([state])] for state in newest if not absorb_state(trainers, state)]
    strays += copies + absorb_consoles(trainers, consoles)
    return [chain for own in chains.values() for chain in own] + trainers, strays


def _other_ranks(chain: Chain, chains: list[Chain], spare: list[Source]) -> list[Source]:
    """The unread logs of the chain's last launch. They end as the last run that wrote to them did."""

    def belongs(source: Source, start: Start) -> bool:
        return any(
            (source.rank is not None and source.family == part.source.family)
            or (source.path.name == "error.log" and part.source.is_process_log)
            for part in start.parts
        )

    later = chains[chains.index(chain) + 1 :]
    own = [source for source in spare if belongs(source, chain[-1]) and not any(belongs(source, c[-1]) for c in later)]
    return sorted(own, key=lambda source: natural(source.path))


def _name(job: Job, run: Run, source: Source, alone: bool) -> str:
    if alone and not source.named:
        return job.name
    if source.title or alone:
        return source.title or job.name
    date = "" if run.clock == "file" else "-" + iso_date(run.started_at)[:10]
    return (run.fact("job_name") or job.name) + date


def make_names_unique(runs: list[Run]) -> None:
    taken: set[str] = set()
    for run in runs:
        name, number = run.name, 1
        while run.name in taken:
            number += 1
            run.name = f"{name}-{number}"
        taken.add(run.name)
