"""Every message has a translation, and only people see it."""

import ast
import gettext
import json
import re
from pathlib import Path
from string import Formatter

import pytest
import synthetic as log
from babel.messages.pofile import read_po
from support.commands import CASES, FIXTURES, ROOT, cli

from swanlab_ext.analysis.findings.finding import at_steps
from swanlab_ext.language import COMMA, SPACE, Message, as_json, from_json, has_code, joined, say, translated
from swanlab_ext.model import notices

CATALOG = ROOT / "swanlab_ext" / "locale" / "zh" / "LC_MESSAGES"
STRAY_SPACE = re.compile(r"[\u4e00-\u9fff] [\u4e00-\u9fff]|[。，；：、] [^ |]")
# Flags, variables, settings, and whatever stands in backticks.
VERBATIM = re.compile(r"--[a-z-]+|`[^`]+`|\b[A-Za-z]+(?:[_.][A-Za-z]+)+(?:=[\w:]+)?|pip install '[^']+'")


def messages_in_the_source():
    found = set()
    for file in (ROOT / "swanlab_ext").rglob("*.py"):
        for call in (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Call)):
            places = {"say": call.args[:1], "Code": call.args[:1], "plural": call.args[1:3]}
            templates = places.get(getattr(call.func, "id", ""), [])
            if file.parent.name == "language" or file.name == "migrations.py":
                templates = [template for template in templates if isinstance(template, ast.Constant)]
            assert all(isinstance(one, ast.Constant) for one in templates), f"{file}:{call.lineno} is no literal"
            found |= {template.value for template in templates}
    return found


def fields(template):
    return {(name, form) for _, name, form, _ in Formatter().parse(template) if name}


@pytest.fixture(scope="module")
def written():
    with (CATALOG / "messages.po").open("rb") as file:
        return {message.id: message.string for message in read_po(file) if message.id}


def test_each_message_has_a_translation_with_the_same_fields(written):
    with (CATALOG / "messages.mo").open("rb") as file:
        compiled = gettext.GNUTranslations(file)
    assert set(written) == messages_in_the_source()
    assert [text for text, chinese in written.items() if not chinese or fields(text) != fields(chinese)] == []
    assert {text: compiled.gettext(text) for text in written} == written, "run: make translations"


def test_the_catalog_has_one_term_for_each_thing_and_no_stray_space(written):
    avoided = re.compile("作业|卡顿|未在学习|第一步|某一步|损失函数|检查点|文件夹|warm-up")
    assert [chinese for chinese in written.values() if avoided.search(chinese)] == []
    assert [chinese for chinese in written.values() if re.search("[\u4e00-\u9fff] [\u4e00-\u9fff]", chinese)] == []


def test_flags_settings_and_commands_stay_verbatim(written):
    outside_fields = {text: re.sub("`?{[^}]*}`?", " ", text) for text in written}
    lost = [
        word for text, rest in outside_fields.items() for word in VERBATIM.findall(rest) if word not in written[text]
    ]
    assert lost == []


def went(name):
    return say("The {name} went {change}.", name=name, change=say("from {start} to {end}", start="1", end="2"))


@pytest.mark.parametrize(
    ("message", "chinese"),
    [
        (went(say("reward")), "奖励从 1 变为 2。"),
        (went(say("loss")), "loss 从 1 变为 2。"),
        (say("probably {cause}", cause=say("a NaN or an overflow")), "疑似 NaN 或溢出"),
        (say("probably {cause}", cause=say("a device error")), "疑似设备故障"),
        (
            joined(SPACE, [say("It finished."), say("Speed on {devices:,} devices: {speed}.", devices=8, speed="x")]),
            "任务已完成。8 卡上的速度：x。",
        ),
        (at_steps(1200, 1300), "在第 1200-1300 步"),
        (at_steps(12000, 12000), "在第 12000 步"),
        (
            say("stalls are not counted (step {steps})", steps=notices.some(["1,200", "2,400"])),
            "不计卡住的步（第 1200、2400 步）",
        ),
        (say("{count:,} lines", count=1200), "1,200 行"),
        (say("Wrote {file}", file="微调 任务。 1,200, a .md "), "已写入 微调 任务。 1,200, a .md "),
        (
            say("{cause}: {lines}", cause=say("a device error"), lines="'显存 不足， {0}'"),
            "设备故障，日志原文：'显存 不足， {0}'",
        ),
        (notices.CANNOT_COMPUTE.say(keys=notices.some(["loss", "a,100"])), "无法计算 loss、a,100：日志信息不足"),
    ],
)
def test_spaces_and_steps_are_written_as_in_chinese_and_the_users_text_is_kept(message, chinese):
    assert translated(message, "zh") == chinese
    assert translated(message, "en") == message


def cut_lines(count):
    lines = say("{count:,} lines", count=count)
    return say(
        "{lines} {what}: {places}", lines=lines, what=notices.LINE_CUT.say(), places=notices.some(["a: b.log:3", "c:4"])
    )


def death():
    cause = joined(COMMA, [say("probably {cause}", cause=say("a device error")), say("on rank {rank}", rank=3)])
    quoted = say("{cause}: {lines}", cause=cause, lines=repr("Error: it needs a password"))
    return notices.DIED_BEFORE_FIRST_STEP.say(cause=quoted)


@pytest.mark.parametrize(
    "notice",
    [
        cut_lines(1200),
        say("{notice} (and {count:,} more like it)", notice=cut_lines(2), count=3),
        death(),
        say("Training finished, and then the job printed an error ({error})", error=death().values["cause"]),
        notices.CANNOT_COMPUTE.say(keys=joined(say(" or "), ["loss", "reward"])),
        notices.with_hint(notices.CANNOT_COMPUTE.say(keys="loss"), say("Give {flags}", flags="--devices")),
        notices.NOT_FINITE.say(steps=say("{count:,} logged steps", count=2), first=1200),
        say("NaN or infinite values of {keys} were left out", keys=notices.some(["reward", "step", "best", "x"])),
        say(
            "It resembles the run '{name}', but too little shows that they are one, so both are kept", name="up to date"
        ),
        say("{key}, as logged", key="perf/tokens"),
    ],
)
def test_a_stored_notice_is_shown_as_it_was_before_it_was_stored(notice):
    stored = from_json(json.loads(json.dumps(as_json(notice))))
    assert stored == notice
    assert stored.code is notice.code
    assert translated(stored, "zh") == translated(notice, "zh")
    assert has_code(stored, notices.LINE_CUT) == has_code(notice, notices.LINE_CUT)


def test_a_stored_code_that_this_release_lacks_is_shown_as_its_text():
    stored = from_json({"text": "3 rows", "code": "{count.__class__} rows", "values": {"count": 3}})
    assert (stored, translated(stored, "zh"), isinstance(stored, Message)) == ("3 rows", "3 rows", False)


def test_a_run_folders_warnings_are_shown_in_chinese():
    lines = list(log.megatron(log.Job(30)))
    last_step = [line for line in lines if "lm loss" in line][-1]
    Path("train.log").write_text("\n".join(lines[: lines.index(last_step)]) + "\n" + last_step[:-40])
    cli("backfill", "train.log", "--mode", "offline", "--log-dir", "stored")
    [folder] = Path("stored").glob("*run-*")
    cli("report", folder, "--lang", "zh", "-o", "r.md")
    assert "有 1 行被截断，不完整的部分未被读取：train.log:" in Path("r.md").read_text()


@pytest.mark.parametrize(
    "command",
    [
        ["report", CASES / "diagnosis" / "stall-2h"],
        ["report", FIXTURES / "resume-verl"],
        ["report", FIXTURES / "mindformers-graph", FIXTURES / "llamafactory", CASES / "diagnosis" / "gradnorm-spike"],
        ["compare", CASES / "compare" / "align-gpu", CASES / "compare" / "align-npu"],
        ["list", CASES / "diagnosis"],
    ],
    ids=lambda command: f"{command[0]} {command[1].name}",
)
def test_no_english_sentence_is_left_and_json_stays_as_it_is(command, monkeypatch):
    english = cli(*command, "--json").stdout
    monkeypatch.setenv("LC_ALL", "zh_CN.UTF-8")
    assert cli(*command, "--json").stdout == english
    shown = cli(*command, *["-o", "r.md"] * (command[0] != "list")).stdout
    shown += Path("r.md").read_text() if command[0] != "list" else ""
    assert re.search("[\u4e00-\u9fff]", shown)
    assert re.findall(r".*\b[a-z]+ [a-z]+ [a-z]+\b.*", shown) == []
    assert [line for line in shown.splitlines() if STRAY_SPACE.search(line)] == []
    assert not re.search("[\u4e00-\u9fff]", cli(*command, "--lang", "en").stdout)
