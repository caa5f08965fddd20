"""A parser that passes over lines in bulk finds what one finds that reads each line."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.commands import CASES, FIXTURES

from swanlab_ext.failures.evidence import ErrorReader
from swanlab_ext.formats import FORMATS, LINE_FILTER, marks_in
from swanlab_ext.formats.megatron.log import Megatron
from swanlab_ext.model.failure import LogEnding
from swanlab_ext.reading.sources.text import split_lines

NOISE = ["a line of no meaning", "2026-03-02 09:30:00,123 已加载 with a clock", "2026-13-45 09:30:01 no date"]
WITHOUT_FIXTURE = {
    "mindcv": """[2026-03-02 09:00:00] mindcv.train INFO - Essential Experiment Configurations:
Number of devices: 8
Loss scale: 1.0
Epoch: [1/2], batch: [15/15], loss: 2.5, lr: 0.010000, time: 10.0s
Validation Top_1_Accuracy: 50.0000%, time: 3.000000s
Finish training!
"""
}


def findings(format, text, cuts=(), line_filter=LINE_FILTER):
    lines = split_lines(Path("train.log"), text, 1)
    parser = format(lines.path)
    others = []
    for first, end in zip([0, *cuts], [*cuts, len(lines.texts)], strict=True):
        block = replace(lines, texts=lines.texts[first:end], numbers=lines.numbers[first:end], first=first)
        others += parser.feed(block, line_filter)[0]
    parser.pause(True)
    return others, re.sub(" at 0x\\w+", "", repr(parser.launches))


def check_logs_of(format, folders):
    files = [file for folder in folders for file in sorted(folder.rglob("*")) if file.is_file()]
    texts = {file: file.read_text(errors="replace") for file in files if file.suffix not in (".py", ".pyc", ".png")}
    own = {file: text for file, text in texts.items() if marks_in(text) & {format.step_mark, format.header_mark}}
    own |= {name: text for name, text in WITHOUT_FIXTURE.items() if marks_in(text, [format.step_mark])}
    assert own
    for file, text in own.items():
        noisy = "".join(f"{line}\n{NOISE[place % 3]}\n" for place, line in enumerate(text.split("\n")))
        for version in (text, noisy):
            assert findings(format, version) == findings(format, version, line_filter=None), file


@pytest.mark.parametrize("format", [format for format in FORMATS if "line_words" in vars(format)])
def test_a_formats_words_are_in_all_lines_that_it_takes(format):
    check_logs_of(format, [FIXTURES, CASES])


def test_a_log_of_no_format_gives_the_same_errors(monkeypatch):
    def ending_of(lines):
        reader = ErrorReader(LogEnding())
        reader.feed_unknown(lines, Path("train.log"), range(1, len(lines) + 1))
        return reader.ending

    error = list(log.traceback("RuntimeError: NPU out of memory"))
    logs = [
        [*NOISE, line, *NOISE, *error, *NOISE] for line in ("step 3, loss: 1.5", " 10%|#| 1/10 [00:01<", "wandb: a")
    ]
    endings = list(map(ending_of, logs))
    assert [ending.has_trained for ending in endings] == [True, True, False]
    monkeypatch.setattr(ErrorReader, "needs_every_line", True)
    assert list(map(repr, endings)) == [repr(ending_of(lines)) for lines in logs]


def test_a_block_may_end_at_any_line():
    header_and_steps = list(log.megatron(log.Job(10, last=3)))
    error = list(log.traceback("RuntimeError: NPU out of memory"))
    lines = [*NOISE, *error, *NOISE, "3: a launcher's prefix", *NOISE, *header_and_steps, *NOISE, "wandb: synced"]
    lines += [*NOISE, "ERROR: gave up", NOISE[0], "srun: error: node1: task 0: Exited with exit code 1", *NOISE]
    text = "\n".join([*lines, *error, *NOISE, ""])
    expected = findings(Megatron, text, line_filter=None)
    assert "gave up" in expected[1]
    for cut in range(1, text.count("\n")):
        assert findings(Megatron, text, [cut]) == expected, cut
