"""Hostile or broken files get a quick, clear refusal, and the other jobs go on. All input here is synthetic."""

import io
import os
import random
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from support.commands import FIXTURES, cli

import swanlab_ext
from swanlab_ext import limits
from swanlab_ext.reading.sources import archives
from swanlab_ext.reading.sources.jobs import JobFinder, find_jobs
from swanlab_ext.reading.sources.scratch import Scratch
from swanlab_ext.reading.sources.source import Source
from swanlab_ext.reading.sources.source_text import SourceText

LOG = (FIXTURES / "megatron" / "train.log").read_bytes()


@pytest.fixture(autouse=True)
def good_job():
    Path("jobs/good").mkdir(parents=True)
    Path("jobs/good/train.log").write_bytes((FIXTURES / "verl-console" / "train.log").read_bytes())


def packed(kind, members):
    content = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as file:
            for name, data in members.items():
                file.writestr(name, data)
    else:
        with tarfile.open(fileobj=content, mode="w:" + kind.partition(".")[2]) as file:
            for name, data in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                file.addfile(info, io.BytesIO(data))
    return content.getvalue()


@pytest.mark.parametrize("name", ["train.log.1", "train.log.gz", "train.log.1.gz"])
def test_a_pipe_named_like_a_rotated_part_is_not_opened(name):
    os.mkfifo(f"jobs/good/{name}")
    result = cli("list", "jobs")
    assert "good" in result.stdout
    assert "it is a pipe" in result.stderr


@pytest.mark.parametrize(("times", "runs"), [(1, ["good", "sound"]), (2, ["good"])])
def test_a_zip_with_a_damaged_name(times, runs):
    # The name stands before the member, and again in the list at the end.
    data = packed("zip", {"训练/train.log": LOG, "sound/train.log": LOG})
    Path("jobs/bad.zip").write_bytes(data.replace("训练".encode(), b"\xff" * 6, times))
    with pytest.warns(UserWarning, match=r"bad\.zip.*damaged"):
        assert sorted(run.name for run in swanlab_ext.read_runs("jobs")) == runs


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(("folder", "words"), [("d/" * 1200, "folders deep"), ("n" * 300 + "/", "damaged")])
def test_a_member_that_no_disk_can_hold_is_left_out(kind, folder, words):
    Path(f"jobs/odd.{kind}").write_bytes(packed(kind, {f"{folder}train.log": LOG, "sound/train.log": LOG}))
    result = cli("list", "jobs", status=1)
    assert "good" in result.stdout and "sound" in result.stdout
    assert words in result.stderr and len(result.stderr) < 1000


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz"])
def test_no_damage_to_an_archive_stops_the_search(kind):
    whole = packed(kind, {"训练/train.log": LOG[:300], "b/train.log": LOG[:300]})
    chance = random.Random(0)
    for _ in range(25):
        data = bytearray(whole)
        for _ in range(3):
            data[chance.randrange(min(len(data), 2048))] = chance.randrange(256)
        Path(f"jobs/bad.{kind}").write_bytes(data)
        with Scratch() as scratch:
            assert "good" in [job.name for job in find_jobs([Path("jobs")], scratch)[0]]


def test_a_refused_archive_is_unpacked_again_only_once_it_has_changed(monkeypatch):
    calls = []
    unpack = archives.unpack
    monkeypatch.setattr(archives, "unpack", lambda *arguments: (calls.append(1), unpack(*arguments)))
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 1)
    Path("jobs/many.tar").write_bytes(packed("tar", {"a/train.log": LOG, "b/train.log": LOG}))
    with Scratch() as scratch:
        finder = JobFinder([Path("jobs")], scratch)
        for _ in range(3):
            jobs, (refusal,) = finder.find()
            assert ([job.name for job in jobs], refusal.failure, len(calls)) == (["good"], True, 1)
        Path("jobs/many.tar").write_bytes(packed("tar", {"a/train.log": LOG}))
        assert [job.name for job in finder.find()[0]] == ["good", "a"]


def test_of_a_line_past_the_limit_only_the_limit_is_kept():
    file = Path("long.log")
    file.write_bytes(b"first\n" + b"x" * (24 * limits.LINE_CHARS) + b"\nlast\n")
    text = SourceText(Source(file, (file,)))
    tracemalloc.start()
    try:
        lines = [line for block in text.new_lines(final=True) for line in block.texts]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert lines == ["first", "last"]
    assert peak < 10 * limits.LINE_CHARS
    assert [block for block in text.lines_again(1, 2) if block[1]] == [(1, ["last"])]


@pytest.mark.parametrize("address", ["obs://bucket/logs", "s3://bucket/logs"])
@pytest.mark.parametrize("command", ["backfill", "report", "list", "export", "compare", "follow", "upload"])
def test_an_address_gets_one_line_at_once(command, address):
    paths = ["jobs", address] if command == "compare" else [address]
    last_line = cli(command, *paths, status=2).stderr.splitlines()[-1]
    assert f"{address} is not on this machine. Mount it" in last_line
    assert not Path("swanlog").exists()
