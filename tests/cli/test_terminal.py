"""The commands in a real terminal."""

import fcntl
import os
import re
import struct
import subprocess
import termios
from contextlib import suppress
from pathlib import Path

import pytest
import synthetic as log
from rich.cells import cell_len
from support.commands import COMMAND, cli
from synthetic import Job, write

from swanlab_ext.cli import main
from swanlab_ext.failures.wording import shortened

NAME = "qwen3-235b-a22b-continued-pretraining-lr{}e-5-on-the-march-mixture"


def in_terminal(columns, *arguments):
    """Return the lines that the command shows, on standard output and standard error."""
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 50, columns, 0, 0))
    variables = {name: value for name, value in os.environ.items() if name != "COLUMNS"} | {"TERM": "xterm"}
    shown = b""
    with subprocess.Popen([*COMMAND, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, env=variables):
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while data := screen.read(2**16):
                shown += data
    return re.sub(r"\x1b\[[0-9;?]*\w", "", shown.decode()).splitlines()


@pytest.fixture
def jobs():
    for seed in (1, 2):
        job = Job(120_040, first=120_001, last=120_040 if seed == 1 else 120_030, seed=seed)
        header = log.megatron_header(job, lr=seed * 1e-5, model_name="Qwen3-235B-A22B", recompute_granularity=seed)
        ending = log.megatron_end(job) if job.finishes else log.traceback("RuntimeError: NPU out of memory.")
        write(Path("jobs", NAME.format(seed), "train.log"), header, log.megatron_steps(job, eval_every=10), ending)


def table_in(lines):
    rule = next(number for number, line in enumerate(lines) if line.startswith("-----"))
    return " ".join(lines[:rule]), " ".join(lines[rule + 1 :]).split()


@pytest.mark.slow
@pytest.mark.parametrize(("command", "columns"), [("list", 120), ("list", 80), ("backfill", 80)])
def test_a_table_fits_and_breaks_no_word_or_number(jobs, command, columns):
    lines = in_terminal(columns, command, "jobs")
    header, words = table_in(lines)
    assert max(cell_len(line) for line in lines if "/tmp" not in line) <= columns
    assert {"finished", "crashed"} <= set(words) and ("120,001-120,040" in words) == ("Steps" in header)
    first, second = (word for word in words if word.startswith("qwen3"))
    assert first != second
    if columns == 120:
        assert "Steps" in header and "Tokens/s" in header and "differs" not in header and "differs" in " ".join(words)


@pytest.mark.slow
def test_a_table_in_chinese_fits(jobs):
    lines = in_terminal(80, "list", "jobs", "--lang", "zh")
    assert max(map(cell_len, lines)) <= 80 and "已完成" in table_in(lines)[1]


def test_a_pipe_gets_every_column_and_whole_names(jobs):
    header, _, *rows = cli("list", "jobs").stdout.splitlines()
    assert "What differs" in header and {row.split()[0] for row in rows[:2]} == {NAME.format(1), NAME.format(2)}


@pytest.mark.parametrize("width", range(60, 160, 7))
def test_a_long_error_is_cut_between_words(width):
    line = "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. "
    line += "port: 32789, useIpv6: 0, code: -98, name: EADDRINUSE, message: address already in use, try another port"
    (cut,) = shortened(line, 1, width)
    assert len(cut) <= width and "EADDRINUSE" in cut
    assert set(cut.strip(".").split()) <= {*line.split(), *line.replace(".", " ").split()}


@pytest.mark.parametrize("name", main.commands)
def test_help_has_an_example_that_parses_and_no_ranges(name):
    shown = cli(name, "--help").stdout
    _, _, *arguments = shown.partition("Example:")[2].split()
    main.commands[name].make_context(name, arguments)
    assert not re.search(r"\[\d*<?=?x[<>]", shown)
    assert ("mindspeed-llm," in shown) == ("--format" in shown)
