"""SWANLAB_EXT_DEBUG=1 shows the traceback of any error that we catch."""

import ast
from pathlib import Path

import pytest
import synthetic as log
from support.commands import ROOT, cli
from synthetic import Job, write

from swanlab_ext.formats import BY_NAME


def test_a_parsers_bug_shows_its_traceback_only_when_asked_and_without_secrets(monkeypatch):
    def broken(self, line):
        raise KeyError("x password=hunter22")

    monkeypatch.setattr(BY_NAME["megatron"], "read_step", broken)
    write(Path("job/train.log"), log.megatron(Job()))
    assert "Traceback" not in cli("report", "job", status=1).stderr
    monkeypatch.setenv("SWANLAB_EXT_DEBUG", "1")
    shown = cli("report", "job", status=1).stderr
    assert "in broken" in shown and "hunter22" not in shown


@pytest.mark.slow
def test_no_handler_of_all_errors_hides_the_traceback():
    files = (ROOT / "swanlab_ext").rglob("*.py")
    nodes = [(file, node) for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]
    takes_error = [node for _, node in nodes if isinstance(node, ast.FunctionDef) and "error" in ast.unparse(node.args)]
    showing = ["raise", "SWANLAB_EXT_DEBUG"]
    for _ in range(3):  # a handler may pass the error on, to a function that passes it on
        showing += [f"{node.name}(" for node in takes_error if any(word in ast.unparse(node) for word in showing[1:])]
    hiding = []
    for file, node in nodes:
        catches_all = isinstance(node, ast.ExceptHandler) and node.type and ast.unparse(node.type) == "Exception"
        is_suppress = isinstance(node, ast.withitem) and ast.unparse(node) == "suppress(Exception)"
        if is_suppress or (catches_all and not any(word in ast.unparse(node) for word in showing)):
            hiding.append(f"{file}:{node.lineno}")
    assert hiding == []
