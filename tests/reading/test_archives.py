"""Archives and standard input read as the folders and files that they hold."""

import io
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from support.commands import CASES, COMMAND, FIXTURES, cli, cli_json, run
from support.logs import all_points
from support.stored import all_bytes, stored_run

import swanlab_ext
from swanlab_ext import limits

JOB = CASES / "diagnosis" / "crash-hccl"
LOG = (FIXTURES / "megatron" / "train.log").read_bytes()


@pytest.fixture(autouse=True)
def temporary_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


def tar_of(members, name="job.tar.gz"):
    with tarfile.open(name, "w:gz") as file:
        for member, content in members.items():
            info = tarfile.TarInfo(member)
            if isinstance(content, Path):
                info.type, info.linkname = tarfile.SYMTYPE, str(content)
            else:
                info.size = len(content)
            file.addfile(info, io.BytesIO(content) if info.size else None)
    return name


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("top", [JOB.name, "."])
def test_an_archive_is_the_folder_that_it_holds(kind, top):
    archive = shutil.make_archive(f"tree/{JOB.name}", kind, JOB.parent if top != "." else JOB, top)
    (expected,) = swanlab_ext.read_runs(JOB)
    for path in (archive, "tree"):
        (found,) = swanlab_ext.read_runs(path)
        assert (found.id, found.name, all_points(found)) == (expected.id, expected.name, all_points(expected))
        assert (found.failure.rank, found.failure.file.startswith(os.path.abspath(archive))) == (
            expected.failure.rank,
            True,
        )


@pytest.mark.slow
def test_an_archive_and_its_folder_are_one_experiment(temporary_folder):
    archive = shutil.make_archive(JOB.name, "gztar", JOB.parent, JOB.name)
    statuses = [cli_json("backfill", path, "--jobs", 2)["runs"][0]["status"] for path in (archive, archive, JOB)]
    assert (statuses[1:], stored_run().state) == (["up to date"] * 2, "crashed")
    assert bytes(temporary_folder) not in all_bytes()
    cli("follow", archive, "--until-done", "--log-dir", "followed", status=1)
    assert stored_run("followed").values == stored_run().values


def test_only_logs_are_written_and_only_inside_the_temporary_folder(monkeypatch):
    written, open_path = [], Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", **more: ("w" in mode and written.append(path.name), open_path(path, mode, **more))[1],
    )
    outside = Path("outside.log").absolute()
    members = {"job/train.log": LOG, "job/model.safetensors": b"x", "../../up.log": LOG, "job/link.log": outside}
    members |= {"job/folder": Path.cwd(), "job/folder/through.log": b"x", str(outside): b"x", "job/more.zip": b""}
    result = cli("report", tar_of(members), status=1)
    assert (sorted(written), os.listdir()) == (["outside.log", "through.log", "train.log"], ["job.tar.gz"])
    assert all(words in result.stderr for words in ("points outside", "not followed", "inside an archive"))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(("limit", "value"), [("ARCHIVE_BYTES", 1000), ("ARCHIVE_MEMBERS", 2)])
def test_an_archive_past_a_limit_is_refused_whole(kind, limit, value, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    assert "Unpack the logs yourself" in cli("backfill", shutil.make_archive("job", kind, JOB), status=1).stderr
    assert not list(Path().glob("swanlog/run-*"))


def test_a_cut_archive_is_read_as_far_as_it_goes_and_others_are_mentioned():
    data = Path(tar_of({"a/train.log": LOG, "b/noise.log": os.urandom(200_000)})).read_bytes()
    Path("job.tar.gz").write_bytes(data[:100_000])
    Path("more.7z").touch()
    Path("own.log").write_text("step 1, and all is well\n")
    result = cli("list", ".", status=1)
    assert "1-12" in result.stdout
    assert all(words in result.stderr for words in ("cut short", "Unpack it first", "give --pattern"))


def test_names_that_chinese_windows_packs():
    with zipfile.ZipFile("job.zip", "w") as file:
        file.writestr("12345678/train.log", LOG)
    Path("job.zip").write_bytes(Path("job.zip").read_bytes().replace(b"12345678/", "训练日志/".encode("gbk")))
    assert swanlab_ext.read_runs("job.zip")[0].name == "训练日志"


@pytest.mark.slow
def test_standard_input_with_kubectls_prefixes():
    def piped(data):
        return run(*COMMAND, "backfill", "-", input=data).stdout

    prefix = "[pod/job-0/main] 2026-03-02T01:00:00.123456789Z "
    piped("".join(prefix + line for line in LOG.decode().splitlines(True)))
    (expected,) = swanlab_ext.read_runs(FIXTURES / "megatron")
    assert (stored_run().id, stored_run().name, stored_run().config["run/seq_length"]) == (expected.id, "stdin", 4096)
    piped(LOG.decode())
    piped((FIXTURES / "verl-console" / "train.log").read_text())
    assert len(list(Path("swanlog").glob("run-*"))) == 2
