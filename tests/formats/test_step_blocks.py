"""Steps that are read in blocks give what each gives when it is read alone. All logs here are synthetic."""

import random
import re
from pathlib import Path

import pytest
import synthetic as log

from swanlab_ext.formats import BY_NAME, LINE_FILTER
from swanlab_ext.formats.common.logged_launch import LoggedLaunch
from swanlab_ext.reading.sources.text import split_lines

DAMAGE = [
    (r"(loss: *)[\d.]+", r"\g<1>0.000"),
    (r"(loss: *)[\d.]+", r"\g<1>1.2.3"),
    (r"(loss: *)[\d.E+-]+", r"\g<1>nan"),
    (r" \d\d:", " 25:"),
    (r"-\d\d ", "-28 "),
    (r"\d{4}-\d\d-\d\d ", ""),
    (r"/( *)\d+(\], loss| *\| cons)", r"/\g<1>7000\2"),
    (r"(step:\[|iteration) *\d+/", r"\1 3/"),
    (r"False", "True"),
    (r".{9}$", "\0"),
    (r".+", r"\g<0>\n\g<0>"),
    (r".+", ""),
    (r"^", "[rank1]: "),
    (r"$", "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-02T10:00:00 ***"),
    (r"$", "\nRuntimeError: NPU out of memory"),
]


def read(format, lines, size=10**6):
    parser = BY_NAME[format](Path("train.log"))
    first = 0
    for start in range(0, len(lines), size):
        block = split_lines(Path("train.log"), "\n".join(lines[start : start + size]) + "\n", 1)
        block.first = first
        first += len(block.texts)
        parser.feed(block, LINE_FILTER)
    parser.pause(True)
    found = []
    for launch in parser.launches:
        series = {key: [array.tobytes() for array in vars(points).values()] for key, points in launch.series.items()}
        rows = [array.tobytes() for array in (launch.steps, launch.times, launch.row_lines)]
        found.append((rows, series, launch.facts, launch.problem_places, launch.end_line, repr(launch.ending)))
    return found


@pytest.mark.parametrize("format", ["megatron", "mindformers"])
def test_most_steps_of_a_plain_log_are_read_in_blocks(format, monkeypatch):
    alone = []
    add_row = LoggedLaunch.add_row
    monkeypatch.setattr(LoggedLaunch, "add_row", lambda *row: (alone.append(row), add_row(*row)))
    ((rows, *_),) = read(format, list(getattr(log, format)(log.Job(1000))))
    assert len(rows[0]) == 8 * 1000
    assert len(alone) < 50


@pytest.mark.parametrize("format", ["megatron", "mindformers"])
def test_a_damaged_log_is_read_as_line_by_line(format, monkeypatch):
    chance = random.Random(0)
    whole = list(getattr(log, format)(log.Job(120)))
    for damage in DAMAGE * 4:
        lines = [re.sub(*damage, line, count=1) if chance.random() < 0.02 else line for line in whole]
        lines.insert(20, "pipeline stages: 2 > 1")
        size = chance.choice([45, 10**6])
        in_blocks = read(format, lines, size)
        with monkeypatch.context() as patch:
            patch.setattr(BY_NAME[format], "read_steps", lambda *_: False)
            assert in_blocks == read(format, lines, size), damage
