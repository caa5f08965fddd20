"""Read a job's files into its runs, once or again and again. Each time, only what was added is parsed."""

import hashlib
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from swanlab_ext.errors import show_traceback
from swanlab_ext.failures.wording import headline
from swanlab_ext.formats import FORMATS, Format, marks_in
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.language import changed, say
from swanlab_ext.model.facts import PREFIX, contradict, facts_in
from swanlab_ext.model.notices import DIED_BEFORE_FIRST_STEP
from swanlab_ext.model.run import Run
from swanlab_ext.plain import encodable
from swanlab_ext.reading.endings import Endings, other_logs_of
from swanlab_ext.reading.hardware import attach_hardware
from swanlab_ext.reading.joining.grouping import Runs, group_into_runs
from swanlab_ext.reading.joining.launch import Launch
from swanlab_ext.reading.joining.ranks import Likeness, likeness
from swanlab_ext.reading.names import make_names_unique, name_of
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.run_builder import RunBuilder
from swanlab_ext.reading.source_reader import SourceLaunch, SourceReader
from swanlab_ext.reading.sources.attachments import Attachments, resumed_checkpoint
from swanlab_ext.reading.sources.jobs import Job, PassedOver
from swanlab_ext.reading.sources.layouts import VERSION_FOLDER
from swanlab_ext.reading.sources.scratch import Origin
from swanlab_ext.reading.sources.source import Source, natural
from swanlab_ext.reading.sources.source_text import OnRead, Stamp
from swanlab_ext.reading.sources.text import DAMAGED_ARCHIVE, GLANCE_BYTES, last_lines
from swanlab_ext.reading.why_unused import why_unused
from swanlab_ext.redact import redact_text

_RANK_LAG_S = 120  # that one rank's log may be behind another's, through buffers and file sync
_QUIET_S = 600  # after which logs that have not changed are not expected to


@dataclass
class Reading:
    """What some logs hold at one moment."""

    runs: list[Run] = field(default_factory=list)  # those without steps come last
    passed_over: list[PassedOver] = field(default_factory=list)
    starting: list[Path] = field(default_factory=list)  # logs whose last launch has begun, and is in no run yet
    hardware_files: set[Path] = field(default_factory=set)
    is_waiting: bool = False  # a new run is held back, so read again soon, even if no file changes

    @property
    def trained(self) -> list[Run]:
        """The runs that have steps. Only these make experiments."""
        return [run for run in self.runs if run.has_steps]


class JobReader:
    """Keeps its place in each of a job's files."""

    def __init__(self, job: Job, options: ReadOptions, on_read: OnRead = None) -> None:
        self.job = job  # may be replaced by a newer listing of the same job
        self._options = options
        self._on_read = on_read
        self._readers: dict[Path, SourceReader] = {}
        self._attachments = Attachments([])
        self._endings = Endings(self._readers, options.zone(), options.encoding)
        self._builders: dict[tuple[Path, int], RunBuilder] = {}  # of the runs last given out, by `_beginning_of`

    @property
    def written_over(self) -> set[Path]:
        """The logs of which it still holds what was there before they were emptied or written over."""
        return {reader.source.parts[-1] for reader in self._readers.values() if reader.text.was_written_over}

    def read(self, final: bool | set[Path] = True) -> Reading:
        """Return the job's runs as they stand.

        `final` says that nothing more will be written, to all files or to some. Their last line is then taken even
        without its end, and no run of theirs is held back.
        """
        try:
            self._parse(final)
            reading = self._reading(final)
        except Exception as error:  # one bad job must not stop a year of others
            show_traceback(error)
            reason = say(
                "it could not be read ({kind}: {error}). Set SWANLAB_EXT_DEBUG=1 to see where",
                kind=type(error).__name__,
                error=redact_text(str(error)),
            )
            reading = Reading(passed_over=[PassedOver(self.job.folder, reason, serious=True, failure=True)])
        if self.job.origin:
            _show_origin(reading, self.job.origin)
        return reading

    def _parse(self, final: bool | set[Path]) -> None:
        """Parse what was added to the sources that are known, and begin with those that are needed now.

        Each of a thousand ranks may hold a copy of the same steps. So of a launch's ranks only two are parsed: the
        first, which has the settings, and the last one that trained, which has the metrics.
        """

        def parsed(source: Source) -> SourceReader:
            if source.path not in self._readers:
                self._readers[source.path] = SourceReader(source, self._options, self._on_read)
                self._readers[source.path].read(_is_final(source, final))
            return self._readers[source.path]

        sources = {source.path: source for source in self.job.sources}
        for path, reader in self._readers.items():
            reader.text.source = sources.get(path, reader.source)
            reader.read(_is_final(reader.source, final))
        by_launch: dict[object, list[Source]] = defaultdict(list)
        for source in self.job.sources:
            if not source.is_error_log:
                # Where each node counts its ranks from 0, any node may have the job's first or last.
                node = source.node if source.rank_is_local else None
                by_launch[(source.launch_name, node) if source.is_process_log else source].append(source)
        for ranks in by_launch.values():
            ranks.sort(key=lambda source: source.rank or 0)
            first = parsed(ranks[0])
            for source in reversed(ranks[1:]):
                if (source is ranks[-1] or self._ends_in_steps(source, first.formats)) and parsed(source).has_steps:
                    if len(ranks) > 2 and first.has_steps and not _share_a_launch(first, parsed(source)):
                        for other in ranks:  # they only have the names of ranks
                            parsed(other)
                    break
        # Beside a framework's steps, other lines with a loss are more likely a second record than another job.
        jobs_with_rows = {reader.source.job for reader in self._readers.values() if reader.has_known_rows}
        for reader in self._readers.values():
            if reader.source.other_stream in self._readers:
                reader.read_bars_for(self._readers[reader.source.other_stream], _is_final(reader.source, final))
            job = reader.source.job  # as a platform names it
            has_known_rows = job in jobs_with_rows if job else jobs_with_rows or self.job.shares_folder
            if not has_known_rows or (reader.source.named and not reader.formats):
                reader.read_by_guess(_is_final(reader.source, final))
        if not self._attachments.is_current(self.job.attachments):
            self._attachments = Attachments(self.job.attachments)

    def _ends_in_steps(self, source: Source, formats: list[Format]) -> bool:
        """Tell whether a log that is not parsed has a step line near its end."""
        path = source.parts[-1]
        marks = tuple(format.step_mark for format in formats or FORMATS)
        try:
            return _has_mark_near_end(path, Stamp.of(path.stat()), marks, self._options.encoding)
        except (OSError, *DAMAGED_ARCHIVE) as error:
            show_traceback(error)
            return True  # parsing it will say what is wrong

    def _reading(self, final: bool | set[Path]) -> Reading:
        readers = [self._readers[path] for path in sorted(self._readers, key=natural)]
        all_seen = [seen for reader in readers for seen in reader.launches()]
        self._link_version_folders(all_seen)
        all_runs, strays = group_into_runs(all_seen, self._options.numbers_rows)
        waiting = [launches for launches in all_runs if self._should_wait(launches[0], final)]
        runs = [launches for launches in all_runs if launches not in waiting]
        used = {seen.source.path for launches in all_runs for launch in launches for seen in launch.everyone}
        used |= {one.source.path for one in readers if one.problem or (one.hardware and not one.ending.evidence)}
        spare = [source for source in self.job.sources if source.path not in used]  # they may hold an error

        reading = Reading(passed_over=[reader.problem for reader in readers if reader.problem])
        reading.is_waiting = bool(waiting)
        reading.starting = [launches[-1].main.source.parts[-1] for launches in waiting]
        self._add_runs(reading, runs, spare)
        if reading.runs:
            self._attachments.attach_images(reading.runs[-1])
            reading.passed_over += self._attachments.problems
        hardware = [reader.hardware for reader in readers if reader.hardware]
        reading.passed_over += attach_hardware(reading.runs, hardware)
        reading.hardware_files = {file for log in hardware for file in log.source.parts}
        make_names_unique(reading.runs)
        self._account_for_the_rest(reading, spare, strays)
        return reading

    def _link_version_folders(self, all_seen: list[SourceLaunch]) -> None:
        """Give the launch in each of ms-swift's folders that folder's settings, which tell what it resumed."""
        files = self._attachments.settings_files
        by_folder = {file.parent: files[file] for file in files if VERSION_FOLDER.fullmatch(file.parent.name)}
        for seen in all_seen if len(by_folder) > 1 else ():
            if seen.format.has_companions and (settings := by_folder.get(seen.source.path.parent)):
                seen.logged.config.update(settings)
                if resumed := resumed_checkpoint(settings):
                    seen.logged.resumed_from = resumed[1]
                    saved_to = by_folder.get(seen.source.path.parents[1] / resumed[0].parent.name, {}).get("output_dir")
                    # Either path may be relative.
                    seen.logged.facts["load_dir"] = str(Path(str(saved_to or resumed[0].parent), resumed[0].name))

    def _should_wait(self, first: Launch, final: bool | set[Path]) -> bool:
        """Tell whether another log may yet take the place of a new run's first, from which its id comes for good."""
        main = first.main
        was_given_out = any(_beginning_of(copy) in self._builders for copy in first.copies)
        if was_given_out or _is_final(main.source, final) or first.has_error or first.finished:
            return False
        if time.time() - max(reader.text.modified for reader in self._readers.values()) > _QUIET_S:
            return False
        has_one_row = len(main.logged.steps) == 1
        if first.begins_like and has_one_row:  # it may be a copy of that log
            return True
        if not main.format.every_rank_logs or not main.source.is_process_log:
            return False
        # An early pipeline stage, or any other rank, may have printed before the one whose values count.
        ranks = [source.rank or 0 for source in self.job.sources if source.launch_name == main.source.launch_name]
        last_rank = max(*ranks, first.facts.get("devices", 1) - 1)
        if main.source.rank == (0 if first.first_rank_has_loss else last_rank):
            return False
        return main.logged.times[-1] - main.logged.times[0] < _RANK_LAG_S if main.logged.clocked else has_one_row

    def _add_runs(self, reading: Reading, runs: Runs, spare: list[Source]) -> None:
        earlier_builders = self._builders
        self._builders = {}
        ids_in_logs: set[tuple[str, str]] = set()
        for launches, others in zip(runs, other_logs_of([launches[-1] for launches in runs], spare), strict=True):
            beginning = _beginning_of(launches[0].main)
            builder = self._builders[beginning] = earlier_builders.get(beginning) or RunBuilder(self._options)
            settings = self._attachments.settings
            # Each launch rewrites the job's settings file, so it may describe a later run than this one.
            if len(runs) > 1 and contradict(facts_in(settings), launches[-1].facts, "total_steps", "seq_length"):
                settings = {}
            run = builder.build(launches, settings)
            if run.last_step < 0:
                reason = say("its steps hold no finite number. Check that the job logs a loss or a reward")
                reading.passed_over.append(PassedOver(run.files[0], reason, serious=True))
                continue
            last_sources = [seen.source for seen in launches[-1].everyone]
            device_logs = self.job.device_logs_of(last_sources, takes_unnamed=launches is runs[-1])
            self._endings.settle(run, launches[-1], others, device_logs, builder.secrets)
            last = launches[-1].main
            in_log = self._readers[last.source.path].logged
            run.is_superseded = any(other.steps and other.row_lines[0] > last.logged.row_lines[-1] for other in in_log)
            if settings:
                run.files += self._attachments.settings_files
            run.name = name_of(self.job, run, launches[0].main.source, alone=len(runs) == 1)
            run.config[f"{PREFIX}source"] = "-" if self.job.alias else encodable(self.job.shown(run.sources[0]))
            # Two fresh starts in one log without a clock can begin with the very same row.
            while (run.id, run.sources[0]) in ids_in_logs:
                run.id = hashlib.sha256(run.id.encode()).hexdigest()[: len(run.id)]
                run.launches[0] = replace(run.launches[0], ids=[run.id])
            ids_in_logs.add((run.id, run.sources[0]))
            if alias := self.job.alias:
                run.launches = [replace(one, sources=[alias], folders=[], log_name=alias) for one in run.launches]
            reading.runs.append(run)

    def _account_for_the_rest(self, reading: Reading, spare: list[Source], strays: list[SourceLaunch]) -> None:
        """Find the launches that are starting or died before their first step. Say why other sources are in no run."""
        strays_in: dict[Path, list[LoggedLaunch]] = defaultdict(list)
        for stray in strays:
            strays_in[stray.source.path].append(stray.logged)
        in_runs = {file for run in reading.runs for file in run.files}
        unused = [source for source in spare if source.parts[0] not in in_runs]
        relaunched = [
            stray.source
            for stray in strays
            if not stray.logged.steps
            and self._readers[stray.source.path].has_steps
            and stray.logged is self._readers[stray.source.path].logged[-1]
        ]
        device_logs = [] if reading.runs or reading.is_waiting else self.job.device_logs

        def why(source: Source, has_trained: bool = False) -> PassedOver:
            return why_unused(source, strays_in[source.path], self._readers.get(source.path), has_trained)

        dead: set[Source] = set()
        for run, sources in self._endings.dead_launches(self.job, unused + relaunched, device_logs):
            assert run.failure
            dead.update(sources)
            reading.runs.append(run)
            cause = headline(run.failure)
            reason = DIED_BEFORE_FIRST_STEP.say(cause=cause)
            if run.has_unread_steps and sources:
                source = max(sources, key=lambda one: sum(len(logged.loose_rows) for logged in strays_in[one.path]))
                unread = why(source, has_trained=True).reason
                reason = say(
                    "{reason}. Its job trained and then died. The cause is {cause}", reason=unread, cause=cause
                )
            path = sources[0].path if len(sources) == 1 else self.job.folder
            reading.passed_over.append(PassedOver(path, reason, serious=True, failure=any(s.named for s in sources)))
        for source in unused + relaunched:
            if source not in dead and strays_in[source.path]:
                logged = strays_in[source.path][-1]
                if not (logged.steps or logged.has_unread_steps or logged.problem_counts or logged.finished):
                    reading.starting.append(source.parts[-1])
        if device_logs and self._endings.tails.notice:
            reading.passed_over.append(PassedOver(self.job.folder, self._endings.tails.notice, serious=True))
        reading.passed_over += [why(source) for source in unused if source not in dead]
        reading.passed_over += self._endings.tails.problems.values()


@lru_cache(maxsize=2**16)  # asked for each rank, at every poll
def _has_mark_near_end(path: Path, stamp: Stamp, marks: tuple[Any, ...], encoding: str | None) -> bool:
    return bool(marks_in("\n".join(last_lines(path, GLANCE_BYTES, encoding).texts), marks))


def _share_a_launch(one: SourceReader, other: SourceReader) -> bool:
    ours = [seen for seen in reversed(one.launches()) if seen.logged.steps]
    theirs = [seen for seen in reversed(other.launches()) if seen.logged.steps]
    return any(likeness(first, second) is not Likeness.DIFFERENT for first in ours for second in theirs)


def _is_final(source: Source, final: bool | set[Path]) -> bool:
    return final if isinstance(final, bool) else source.parts[-1] in final


def _beginning_of(seen: SourceLaunch) -> tuple[Path, int]:
    """Return where a launch begins, which is the same at each reading."""
    return seen.source.path, seen.logged.first_line


def _show_origin(reading: Reading, origin: Origin) -> None:
    """Name the places in the archive, and not their temporary copies."""
    for run in reading.runs:
        run.files = [Path(origin.shown(file)) for file in run.files]
        run.launches = [launch.renamed(origin.shown) for launch in run.launches]
        run.error = origin.shown(run.error)
        run.notices = [changed(notice, origin.shown) for notice in run.notices]
        if run.failure:
            run.failure = replace(run.failure, file=run.failure.file and origin.shown(run.failure.file))
            run.config.update(run.failure.as_config() if run.has_steps else {})
    reading.passed_over = [
        replace(entry, path=Path(origin.shown(entry.path)), reason=changed(entry.reason, origin.shown))
        for entry in reading.passed_over
    ]
