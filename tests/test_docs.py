"""Run what the docs show. Snippets with a trainer are run in tests/trainers/test_docs.py."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from support.chats import Chats
from support.commands import COMMAND, EXAMPLES, ROOT, run, wait_for
from support.docs import GUIDES, PAGES, blocks, commands, run_line
from support.stored import stored_run, stored_runs

from swanlab_ext.cli import main
from swanlab_ext.formats import BY_NAME

pytestmark = pytest.mark.slow

# What the tests themselves are run by, what never returns, and benchmarks.
RUN_ELSEWHERE = (
    "make ",
    "pip install ",
    "swanlab watch",
    "swanlab login",
    "python benchmarks/",
    "python examples/train",
)
RUN_ELSEWHERE += ("swanlab-ext follow /shared", "bash pretrain.sh", "swanlab-ext run ")


@pytest.fixture(autouse=True)
def in_a_clone(isolated):
    Path("examples").symlink_to(EXAMPLES)


def commands_to_run(page):
    return [line for line in commands(page) if not line.startswith(RUN_ELSEWHERE)]


def lines_missing_from(text, quoted):
    return [line for line in quoted.splitlines() if line not in " ".join(text.split())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_snippets(page, server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "")  # so that what autolog puts there is undone
    for line in commands_to_run(page):
        run_line(line)
    for snippet in blocks(page, "python"):
        if "swanlab_ext.integration" not in snippet:
            exec(snippet, {})


def test_the_guide_to_an_ascend_history(server, monkeypatch):
    monkeypatch.delenv("SWANLAB_MODE")
    guide = GUIDES / "ascend.md"
    make_history, *rest = commands_to_run(guide)
    run_line(make_history)
    Path("jobs/swanlab-ext.yaml").write_text(*blocks(guide, "yaml"))
    printed = "\n".join(map(run_line, rest))
    assert lines_missing_from(printed, blocks(guide, "text")[-1]) == []
    assert sorted(
        (run.config["run/group"], run.state, len(run.values["perf/step_time_s"])) for run in stored_runs()
    ) == [
        ("qwen25-7b", "finished", 80),
        ("qwen3-8b", "crashed", 70),
        ("qwen3-8b", "finished", 200),
    ]
    assert "8.1" in Path("ticket.md").read_text() and "long-context" in Path("team.html").read_text()
    assert len(server.experiments) == 3


def test_the_guide_to_alerts(monkeypatch):
    monkeypatch.delenv("SWANLAB_MODE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    guide = GUIDES / "follow.md"
    protect, test_alert, make_folder, follow, job = commands_to_run(guide)
    with Chats() as chats:
        Path("alerts.yaml").write_text(re.sub('https://[^"]+', chats.url(), *blocks(guide, "yaml")))
        run(*shlex.split(protect))
        run_line(test_alert)
        run(*shlex.split(make_folder))
        with subprocess.Popen([*COMMAND, *shlex.split(follow)[1:]]) as follower:
            try:
                wait_for(Path("swanlog/.swanlab-ext/following/heartbeat").exists)
                with monkeypatch.context() as hurried:
                    hurried.setattr("time.sleep", lambda seconds: None)
                    run_line(job)
                wait_for(lambda: len(chats.texts) == 2)
            finally:
                follower.terminate()
    assert lines_missing_from(chats.texts[1], *blocks(guide, "text")) == []
    assert chats.bodies[1]["at"]["atMobiles"] == ["13800000000"]
    assert (stored_run().state, len(stored_run().values["train/loss"])) == ("crashed", 20)


@pytest.mark.parametrize("name", ["finetune", "ascend", "follow"])
def test_a_guide_has_the_same_code_in_chinese(name):
    english, chinese = (blocks(GUIDES / f"{name}{end}", r"\w+") for end in (".md", ".zh-CN.md"))
    assert english and chinese == english


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_flag_and_format_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    flags = {
        option.opts[0] for command in main.commands.values() for option in command.params if option.opts[0][0] == "-"
    }
    assert {flag for flag in flags if flag not in text} == set()
    assert {name for name in BY_NAME if f"`{name}`" not in (ROOT / "docs" / "formats.md").read_text()} == set()
