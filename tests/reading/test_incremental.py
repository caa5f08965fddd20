"""A reader that is fed a job in pieces gives the run that one piece gives."""

import gzip
import os
import shutil
from dataclasses import replace
from pathlib import Path

import make_logs
import numpy as np
import pytest
import synthetic as log
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.commands import CASES, FIXTURES
from support.logs import all_points
from synthetic import Job, write

import swanlab_ext
from swanlab_ext.reading.job_reader import JobReader
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources import source_text
from swanlab_ext.reading.sources.jobs import find_jobs
from swanlab_ext.reading.sources.scratch import Scratch

FOLDERS = [folder for folder in sorted(FIXTURES.iterdir()) if folder.is_dir() and folder.name != "__pycache__"]
FOLDERS += [folder for folder in sorted(CASES.glob("[dr]*/*")) if not folder.name.startswith(("dry-run", "wandb"))]
LOG = Path("job/train.log")


def seeded(examples):
    return settings(
        phases=[Phase.generate],
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


class Follower:
    def __init__(self):
        self.reader, self.bytes_read = None, 0

    def read(self, final=False):
        jobs, _ = find_jobs([Path("job")], Scratch())
        if not jobs:
            return []
        self.reader = self.reader or JobReader(jobs[0], ReadOptions(tz="UTC"), self.count)
        (self.reader.job,) = jobs
        reading = self.reader.read(final)
        assert not [entry for entry in reading.passed_over if "could not be read (" in entry.reason]
        return reading.runs

    def count(self, size):
        self.bytes_read += size


def assert_same(runs, expected):
    assert [run.id for run in runs] == [run.id for run in expected]
    for run, whole in zip(runs, expected, strict=True):
        assert (run.name, run.state, run.failure, run.notices) == (
            whole.name,
            whole.state,
            whole.failure,
            whole.notices,
        )
        assert all_points(run) == all_points(whole)
        assert [(number, text) for number, _, text in run.console] == [(n, text) for n, _, text in whole.console]
        assert {k: v for k, v in run.config.items() if k[-3:] != "_at"} == {
            k: v for k, v in whole.config.items() if k[-3:] != "_at"
        }
        for key, points in run.series.items():  # a log without a clock is dated by its file, which has grown
            shift = run.started_at - whole.started_at if run.clock == "file" else 0
            assert key.startswith("__") or np.allclose(points.times - shift, whole.series[key].times, 0, 1e-3), key


def feed_in_pieces(folder, data, most_cuts):
    """Returns the runs as they stand after the last piece, and the follower."""
    shutil.rmtree("job", ignore_errors=True)
    pieces = {}
    for file in sorted(file for file in folder.rglob("*") if file.is_file()):
        content = file.read_bytes()
        cuts = sorted(data.draw(st.lists(st.integers(0, len(content)), max_size=most_cuts)))
        pieces[Path("job", file.relative_to(folder))] = [
            content[start:end] for start, end in zip([0, *cuts], [*cuts, len(content)], strict=True)
        ]
    follower = Follower()
    for file in data.draw(st.permutations([file for file, of_file in pieces.items() for _ in of_file])):
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("ab") as stream:
            stream.write(pieces[file].pop(0))
        runs = follower.read()
    return runs, follower


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
@seeded(5)
@given(data=st.data())
def test_random_pieces_give_the_run_of_one_piece(folder, data):
    _, follower = feed_in_pieces(folder, data, 5)
    assert_same(follower.read(final=True), Follower().read(final=True))


def long_jobs():
    job = Job(126, spike_at=100)
    singles = (log.megatron, log.llm_fsdp2, log.mindspeed_rl, log.verl, log.mindformers, log.mindspore, log.paddlenlp)
    for lines in singles:
        yield lines.__name__, lambda folder, lines=lines: write(folder / "train.log", lines(job))
    yield "two nodes", lambda folder: make_logs.mindspeed_llm(folder, job, eval_every=10)
    resumed = [*log.megatron(replace(job, last=30)), *log.megatron(job.resumed(20))]
    yield "resumed", lambda folder: write(folder / "train.log", resumed)
    with_nan = [line.replace("grad norm: 0.5", "grad norm: nan | x: 0.5") for line in log.megatron(job)]
    yield "nan", lambda folder: write(folder / "train.log", with_nan)
    yield (
        "console beside rows",
        lambda folder: (
            write(folder / "trainer_log.jsonl", log.llamafactory(job)),
            write(folder / "run.log", log.trainer_console(job)),
        ),
    )


@pytest.mark.slow
@pytest.mark.parametrize("make", [pytest.param(make, id=name) for name, make in long_jobs()])
@seeded(6)
@given(data=st.data())
def test_a_run_that_is_only_extended_is_the_same_too(make, data):
    """The last reading here is not final."""
    make(Path("whole"))
    runs, _ = feed_in_pieces(Path("whole"), data, 25)
    assert_same(runs, Follower().read(final=True))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "gbk"])
def test_a_character_may_be_split_between_pieces(encoding):
    lines = ["开始训练，请稍候，正在加载模型和数据", *log.megatron(Job(3)), "训练结束，模型已经保存"]
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    content = (mark + "".join(line + "\n" for line in lines)).encode(encoding)
    LOG.parent.mkdir()
    follower = Follower()
    for length in [*range(1, 60), *range(60, len(content) - 40, 331), *range(len(content) - 40, len(content) + 1)]:
        LOG.write_bytes(content[:length])
        runs = follower.read()
    assert [text for _, _, text in runs[0].console] == lines


def test_a_new_step_costs_only_its_own_bytes():
    *lines, last, _ = log.megatron(Job(3000))
    write(LOG, lines)
    follower = Follower()
    follower.read()
    with LOG.open("a") as file:
        print(last, file=file)
    follower.bytes_read = 0
    (run,) = follower.read()
    assert (len(run.training_steps), follower.bytes_read) == (3000, len(last) + 1)


def rename(log_file):
    log_file.rename(f"{log_file}.1")


def copy_and_truncate(log_file):
    shutil.copy(log_file, f"{log_file}.1")
    os.truncate(log_file, 0)


def compress(log_file):
    Path(f"{log_file}.1.gz").write_bytes(gzip.compress(log_file.read_bytes()))
    log_file.unlink()


def append(lines):
    LOG.parent.mkdir(exist_ok=True)
    with LOG.open("a") as file:
        file.writelines(line + "\n" for line in lines)


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, compress])
def test_a_file_is_followed_through_a_rotation(rotate):
    lines, follower = list(log.megatron(Job(40))), Follower()
    append(lines[:30])
    follower.read()
    append(lines[30:35])  # not seen before the rotation
    rotate(LOG)
    append(lines[35:])
    (run,) = follower.read()
    assert (run.training_steps.tolist(), run.notices) == (list(range(1, 41)), [])
    assert [text for _, _, text in run.console] == lines


def test_a_log_that_is_emptied_keeps_what_was_read():
    lines, follower = list(log.megatron(Job(40))), Follower()
    append(lines[:30])
    follower.read()
    os.truncate(LOG, 0)
    follower.read()
    append(lines[30:])
    assert follower.read()[0].training_steps.tolist() == list(range(1, 41))


@pytest.mark.parametrize("moment", ["listed", "read"])
def test_a_rotation_during_a_reading_skips_no_part(monkeypatch, moment):
    lines = list(log.megatron(Job(40)))
    for name, part in {"train.log.2": lines[:25], "train.log.1": lines[25:35], "train.log": lines[35:45]}.items():
        write(Path("job", name), part)
    target = "stamps_of" if moment == "listed" else "split_lines"
    original = getattr(source_text, target)

    def then_rotate(*arguments):
        result = original(*arguments)
        if not Path("job/train.log.3").exists():
            for old, new in ((".2", ".3"), (".1", ".2"), ("", ".1")):
                os.rename(f"job/train.log{old}", f"job/train.log{new}")
            write(LOG, lines[45:])
        return result

    monkeypatch.setattr(source_text, target, then_rotate)
    steps = swanlab_ext.read_runs("job")[0].training_steps.tolist()
    assert steps == list(range(1, len(steps) + 1)) and len(steps) >= 26


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_log_beside_its_own_gzip_is_read_once(share):
    content = write(LOG, log.megatron(Job())).read_bytes()
    alone = swanlab_ext.read_runs("job")
    Path("job/train.log.gz").write_bytes(gzip.compress(content[: int(share * len(content))]))
    assert_same(swanlab_ext.read_runs("job"), alone)
    LOG.write_bytes(content[: len(content) // 2])
    Path("job/train.log.gz").write_bytes(gzip.compress(content))
    assert_same(swanlab_ext.read_runs("job"), alone)
