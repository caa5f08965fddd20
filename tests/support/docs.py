"""The pages of the docs, and their code blocks."""

import re
import runpy
import shlex
from unittest.mock import patch

from support.commands import ROOT, cli

GUIDES = ROOT / "docs" / "guides"
PAGES = [*ROOT.glob("README*.md"), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines()]


def run_line(line):
    """Run a command of the docs in this process. Return what swanlab-ext printed."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "python":
        with patch("sys.argv", arguments):
            runpy.run_path(arguments[0], run_name="__main__")
        return None
    assert program == "swanlab-ext"
    return cli(*arguments).stdout
