"""Read each of a job's runs with the flags that hold for that run."""

from collections import Counter, deque
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from swanlab_ext.model.run import Run
from swanlab_ext.reading.given import Given, label, read_options
from swanlab_ext.reading.job_options import JobOptions
from swanlab_ext.reading.job_reader import JobReader, Reading
from swanlab_ext.reading.names import make_names_unique
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources.jobs import Job, PassedOver
from swanlab_ext.reading.sources.source_text import OnRead


class EarlierImports(Protocol):
    """Knows what was said of the runs that are stored."""

    def given_by_log(self, log: str) -> Given:
        """Return what was said of the latest run that came from this log."""

    def given_by_run(self, run: Run, beside: list[Run], said_now: Given) -> Given:
        """Return what was said of the stored run that this one is, as far as that adds to what is `said_now`."""


class ConfiguredReader:
    """Reads as `JobReader` does, with one of those for each set of reading flags that the job's runs have.

    Only a run that has been read can be recognised. So the flags that are remembered for its log are tried first,
    and it is read again if it turns out to have others, as when it has moved or has taken another job's log name.
    """

    def __init__(self, job: Job, options: JobOptions, earlier: EarlierImports, on_read: OnRead = None) -> None:
        self.job = job  # may be replaced by a newer listing of the same job
        self._options = options
        self._earlier = earlier
        self._on_read = on_read
        self._readers: dict[ReadOptions, JobReader] = {}
        self._remembered: dict[object, Given] = {}  # by a run's first rows and logs

    @property
    def written_over(self) -> set[Path]:
        return {log for reader in self._readers.values() for log in reader.written_over}

    def read(self, final: bool | set[Path] = True) -> Reading:
        job, options = self.job, self._options
        logs = [job.alias or job.shown(source.path) for source in job.sources]
        plain = read_options(options.given_to(job))
        guesses = [read_options(options.given_to(job, log, "", self._earlier.given_by_log(log))) for log in logs]
        to_try = deque([guess for guess in guesses if guess != plain] or [plain])

        earlier_readers, self._readers = self._readers, {}
        first_read: dict[tuple[str, int], Run] = {}  # by a log, and the run's number in it
        readings, taken = [], []
        while to_try:
            if (flags := to_try.popleft()) in self._readers:
                continue
            reader = self._readers[flags] = earlier_readers.get(flags) or JobReader(job, flags, self._on_read)
            reader.job = job
            readings.append(reading := reader.read(final))
            trained = reading.trained
            numbers: Counter[str] = Counter()
            for run in trained:
                log = run.sources[0]
                numbers[log] += 1
                first = first_read.setdefault((log, numbers[log]), run)
                run.given = self._given_to(run, trained) if run is first else first.given
                run.name = first.name  # other flags may leave it alone in its folder
                if read_options(run.given) == flags:
                    taken.append(run)
                else:
                    to_try.append(read_options(run.given))
            if any(entry.serious for entry in reading.passed_over):
                to_try.append(plain)  # the remembered flags may be another job's
        return self._combined(taken, readings)

    def _given_to(self, run: Run, beside: list[Run]) -> Given:
        log, key = run.sources[0], (*run.launch_ids, *run.sources)
        said_over = partial(self._options.given_to, self.job, log, run.name)
        if key not in self._remembered:
            run.given = said_over(self._earlier.given_by_log(log))  # a guess, with which it is compared
            self._remembered[key] = self._earlier.given_by_run(run, beside, said_over({}))
        self._remembered[key] = said_over(self._remembered[key])
        return self._remembered[key]

    def _combined(self, trained: list[Run], readings: list[Reading]) -> Reading:
        """The last reading tells of the logs that are in no run."""
        last = readings[-1]
        used = {file for run in trained for file in run.files} - {file for run in last.trained for file in run.files}
        stepless = [run for run in last.runs if not run.has_steps and used.isdisjoint(run.files)]
        passed_over = [entry for entry in last.passed_over if entry.path not in used]
        runs = []
        for run in [*trained, *stepless]:
            log = Path(run.sources[0] if run.sources else next(iter(run.files), self.job.path))
            label(run, run.given if run.has_steps else self._options.given_to(self.job, str(log), run.name))
            if reason := self._options.excluded_by_flag(log, run.name):
                passed_over.append(PassedOver(log, reason))
            else:
                runs.append(run)
        make_names_unique([run for run in runs if run.has_steps])
        starting = [log for log in last.starting if log not in used]
        is_waiting = any(reading.is_waiting for reading in readings)
        return replace(last, runs=runs, passed_over=passed_over, starting=starting, is_waiting=is_waiting)
