"""What keeps a command's start short."""

import sys
from pathlib import Path

import synthetic as log
from support.commands import run

SLOW_TO_LOAD = {"swanlab", "google.protobuf", "multiprocessing", "psutil", "regex", "requests", "rich.progress"}


def test_a_report_of_a_log_loads_no_library_that_it_does_not_use():
    log.write(Path("job/train.log"), log.megatron(log.Job()))
    imports = run(sys.executable, "-X", "importtime", "-m", "swanlab_ext", "report", "job").stderr
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "numpy" in loaded and not loaded & SLOW_TO_LOAD


def test_the_limit_on_numpys_threads_does_not_reach_a_job(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    job = ["sh", "-c", "echo ${OPENBLAS_NUM_THREADS-unset}"]
    assert run(sys.executable, "-m", "swanlab_ext", "run", "--mode", "offline", "--", *job).stdout == "unset\n"
