"""A file as people really save it reads like the clean one."""

import gzip
import re
from pathlib import Path

import pytest
import synthetic as log
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.commands import FIXTURES
from support.logs import all_points, noticed, read_lines

import swanlab_ext
from swanlab_ext import limits

LOGS = sorted(
    [*(f for f in FIXTURES.glob("*/train.log") if "resume" not in str(f)), *FIXTURES.glob("[lv][le][ar]*/*.jsonl")]
)
each_log = pytest.mark.parametrize("file", LOGS, ids=lambda file: file.parent.name)
seeded = settings(
    max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def read_bytes(data, name="a log.txt"):
    file = Path("日志 目录", name)
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(data)
    (run,) = swanlab_ext.read_runs(file, tz="UTC")
    return run


def result(run):
    config = {key: value for key, value in run.config.items() if not key.endswith("_at")}
    return run.id, run.state, all_points(run), config, run.notices


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines()).encode()


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "gbk": lambda text: ("训练开始，请稍候\n" + text).encode("gbk"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "nul runs": lambda text: b"\0" * 9000 + text.encode().replace(b"\n", b"\n" + b"\0" * 300),
    "colours": each_line(lambda line: f"\x1b[1;32m{line}\x1b[0m"),
    "progress bars": each_line(lambda line: f" 5%|#   | 1/20 [00:01<00:19]\r{line}"),
    "blank lines": each_line(lambda line: f"{line}\n"),
    "text above": lambda text: ("Hello,\nhere is the log of iteration 3, loss: 4.\n" + text).encode(),
}
PREFIXES = [
    "[default7]:",
    "[rank3]: ",
    "node-01: ",
    "   1: ",
    "(Actor pid=12, ip=192.0.2.7) ",
    "2026-03-02T01:00:00.123Z ",
    "[pod/job-worker-0/main] ",
    "[pod/job-worker-0/main] 2026-03-02T01:00:00.123456789Z ",
]


@each_log
@pytest.mark.parametrize("way", SAVED_AS)
def test_ways_of_saving(file, way):
    assert result(read_bytes(SAVED_AS[way](file.read_text()))) == result(read_bytes(file.read_bytes()))


@each_log
def test_stray_bytes_change_nothing_but_are_mentioned(file):
    damaged = read_bytes(file.read_bytes().replace(b"\n", b"\n\xff\x81\n"))
    assert result(damaged)[:-1] == result(read_bytes(file.read_bytes()))[:-1]
    assert noticed(damaged, "give --encoding")


@each_log
@pytest.mark.parametrize("prefix", PREFIXES)
def test_launcher_prefixes(file, prefix):
    assert result(read_bytes(each_line(lambda line: prefix + line)(file.read_text()))) == result(
        read_bytes(file.read_bytes())
    )


@each_log
@pytest.mark.parametrize(
    "glued", ["", "[Rank 3] (after 1 iterations) done | allocated: 1.0 |\n", "Warning: slow, very slow\n"]
)
def test_glued_lines(file, glued):
    step_line = r"(?m)^(.*(?:iteration:? +\d+ ?/.*\||step: ?\d+[ ,]|step:\[|_steps\"|\{\"step).*)\n"
    text = re.sub(step_line, lambda found: found[1] + glued, file.read_text(), count=4)
    assert all_points(read_bytes(text.encode())) == all_points(read_bytes(file.read_bytes()))


@each_log
@seeded
@given(data=st.data())
def test_noise_lines_and_prefixes_change_nothing(file, data):
    words = [
        "loss",
        "step",
        "iteration",
        "epoch:",
        "1.5",
        "nan",
        "|",
        " - ",
        "{",
        "[",
        "'",
        "12/20",
        "中文",
        "\t",
        ": ",
        "%",
    ]
    lines = file.read_text().splitlines()
    prefix = data.draw(st.sampled_from(["", *PREFIXES]))
    lines = [prefix + line for line in lines]
    for _ in range(6):
        noise = "note " + " ".join(data.draw(st.lists(st.sampled_from(words), max_size=8)))
        lines.insert(data.draw(st.integers(0, len(lines))), noise)
    assert all_points(read_bytes("\n".join([*lines, ""]).encode())) == all_points(read_bytes(file.read_bytes()))


@each_log
@pytest.mark.slow
def test_a_cut_never_changes_or_invents_a_value(file):
    whole = file.read_bytes()
    clean = all_points(read_bytes(whole))
    # Every place in and after the numbers of the last lines, and a sample of the rest.
    in_numbers = re.compile(rb"[\d.]|(?<=\d)[eE]|(?<=\d[eE])[-+]").finditer(whole, max(len(whole) - 520, 0))
    for length in [*range(0, len(whole), 97), *(found.end() for found in in_numbers)]:
        try:
            run = read_bytes(whole[:length])
        except swanlab_ext.SwanLabExtError:
            assert length < 0.6 * len(whole)
            continue
        for key, points in all_points(run).items():
            derived = key in ("perf/tokens_per_s_per_device", "perf/step_time_s")  # from either of two rounded fields
            assert points == pytest.approx({step: clean[key][step] for step in points}, rel=1e-3 if derived else 0), (
                length
            )


def test_a_cut_archive_is_read_as_far_as_it_goes():
    packed = gzip.compress("\n".join(log.megatron(log.Job(2000))).encode())
    run = read_bytes(packed[: len(packed) // 2], "train.log.gz")
    assert 800 < len(run.training_steps) < 1200
    assert noticed(run, "cut short")


def test_an_overlong_line_is_left_out_with_a_notice():
    run = read_lines(["x" * 3 * limits.LINE_CHARS], log.megatron(log.Job()))
    assert len(run.training_steps) == 12
    assert noticed(run, "characters, and could not be read")


def test_a_dump_is_never_evaluated():
    dump = "{'actor_rollout_ref': open('evaluated', 'w'), 'trainer': {'nnodes': 2}}"
    run = read_lines([dump, "step:1 - critic/score/mean:0.5"])
    assert (run.config["trainer.nnodes"], Path("evaluated").exists()) == (2, False)


def test_a_dump_nested_too_deeply_is_left_out():
    run = read_lines(["{'actor_rollout_ref': " + "[" * 5000 + "]" * 5000 + "}", "step:1 - critic/score/mean:0.5"])
    assert noticed(run, "or too large")


@pytest.mark.parametrize(
    "lines",
    [
        ["a0: &a0 {x: 1}", *(f"a{n}: &a{n} {{<<: [{', '.join([f'*a{n - 1}'] * 9)}]}}" for n in range(1, 30))],
        ["a: " + "[" * 5000 + "]" * 5000],
        ["a: &loop [*loop]"],
        ["a: " + "x" * (limits.CONFIG_CHARS + 1)],
        ["password: hunter2: [oops"],
    ],
    ids=["aliases", "depth", "loop", "size", "syntax"],
)
def test_unusable_settings_are_refused_and_the_run_is_kept(lines):
    log.write(Path("job/exp-config.yaml"), lines)
    log.write(Path("job/train.log"), log.megatron(log.Job()))
    with pytest.warns(UserWarning, match="exp-config.yaml was left out") as caught:
        (run,) = swanlab_ext.read_runs("job")
    assert run.state == "finished"
    assert "hunter2" not in str(caught[0].message)
