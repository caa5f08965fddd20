"""Run what the docs show. Snippets with a trainer are run in tests/trainers/test_docs.py."""

import re
import shlex
from pathlib import Path

import pytest
from support.commands import EXAMPLES, ROOT, cli
from support.docs import PAGES, blocks

from swanlab_ext.cli import main
from swanlab_ext.formats import BY_NAME

pytestmark = pytest.mark.slow

# What the tests themselves are run by, what never returns, and benchmarks.
RUN_ELSEWHERE = ("make ", "pip install ", "swanlab watch", "swanlab login", "python benchmarks/", "python examples/")
RUN_ELSEWHERE += ("swanlab-ext follow /shared", "bash pretrain.sh", "swanlab-ext run ")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_snippets_and_links(page, server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "")  # so that what autolog puts there is undone
    Path("examples").symlink_to(EXAMPLES)
    for line in (line for block in blocks(page, "sh") for line in block.splitlines()):
        if not line.startswith(RUN_ELSEWHERE):
            program, *arguments = shlex.split(line, comments=True)
            assert program == "swanlab-ext"
            cli(*arguments)
    for snippet in blocks(page, "python"):
        if "swanlab_ext.integration" not in snippet:
            exec(snippet, {})
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_flag_and_format_is_documented():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    flags = {
        option.opts[0] for command in main.commands.values() for option in command.params if option.opts[0][0] == "-"
    }
    assert {flag for flag in flags if flag not in text} == set()
    assert {name for name in BY_NAME if f"`{name}`" not in (ROOT / "docs" / "formats.md").read_text()} == set()
