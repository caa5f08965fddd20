"""Bytes to text: what is detected, and what `--encoding` is for."""

from pathlib import Path

import pytest
from support.commands import FIXTURES, cli
from support.logs import all_points, noticed

import swanlab_ext
from swanlab_ext.reading.sources.text import BLOCK_BYTES, last_lines, whole_text

TEXT = (FIXTURES / "megatron" / "train.log").read_text()


def saved(text, encoding):
    Path("job").mkdir(exist_ok=True)
    file = Path("job/train.log")
    file.write_bytes(text.encode(encoding))
    return file


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("path", ["job", "job/train.log"])
def test_what_is_not_detected_names_the_flag_and_is_read_with_it(encoding, path):
    saved(TEXT, encoding)
    assert "--encoding" in cli("report", path, status=1).stderr
    (run,) = swanlab_ext.read_runs(path, encoding=encoding)
    (expected,) = swanlab_ext.read_runs(FIXTURES / "megatron")
    assert (run.id, all_points(run)) == (expected.id, all_points(expected))


def test_the_flag_gives_a_western_log_its_words_back():
    saved("café à 20 °C\n" + TEXT, "cp1252")
    assert noticed(swanlab_ext.read_runs("job")[0], "give --encoding")
    (run,) = swanlab_ext.read_runs("job", encoding="cp1252")
    assert (run.console[0][2], noticed(run, "--encoding")) == ("café à 20 °C", False)


@pytest.mark.parametrize("name", ["klingon", "hex", "idna", ""])
def test_an_unknown_encoding_is_wrong_usage(name):
    assert "There is no encoding" in cli("report", FIXTURES / "megatron", "--encoding", name, status=2).stderr


def test_utf_16_needs_its_byte_order():
    saved(TEXT, "utf-16-le")
    assert "such as utf-16-le" in cli("report", "job", "--encoding", "utf-16", status=1).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_a_block_or_a_tail_may_begin_inside_a_character(encoding, shift):
    line = "训练开始，请稍候，正在加载模型"
    text = "-" * shift + f"{line}\n" * (BLOCK_BYTES // 25) + TEXT
    file = saved(text + f"{line}\n" * 9, encoding)
    (run,) = swanlab_ext.read_runs(file)
    assert (run.console[1][2], noticed(run, "--encoding")) == (line, False)
    assert set(last_lines(file, 200 + shift).texts) == {line}
    assert whole_text(file, 10**7).startswith(text)
