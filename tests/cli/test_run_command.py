"""`swanlab-ext run` as a wrapper. What it tracks is tested with the Trainers."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import COMMAND, run

RUN = [*COMMAND, "run", "--project", "p", "--"]
pytestmark = pytest.mark.slow


def test_the_process_its_status_and_its_signals_are_the_commands_own():
    with subprocess.Popen([*RUN, "sh", "-c", "echo $$; cat; exit 7"], stdin=-1, stdout=-1, text=True) as process:
        assert process.communicate("input")[0] == f"{process.pid}\ninput"
    assert process.returncode == 7
    run(*RUN, "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    assert "no-such-program" in run(*RUN, "no-such-program", status=127).stderr


def test_the_users_sitecustomize_runs_and_nothing_heavy_is_imported(monkeypatch):
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MINE = 1")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("own"))
    script = "import sys, sitecustomize; print(sitecustomize.MINE, {'swanlab_ext', 'wrapt'} & set(sys.modules))"
    done = run(*RUN, sys.executable, "-c", script)
    assert (done.stdout, done.stderr) == ("1 set()\n", "")


def test_a_python_without_our_package_warns_once_and_only_of_a_trainer(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "venv", "--without-pip", "bare")
    assert run(*RUN, "bare/bin/python", "-c", "print(1)").stderr == ""
    Path("transformers").mkdir()
    Path("transformers/trainer.py").touch()
    Path("job.py").write_text("import transformers.trainer; print(2)")
    script = "import job, subprocess, sys; subprocess.run([sys.executable, 'job.py'])"
    done = run(*RUN, "bare/bin/python", "-c", script)
    assert (done.stdout, done.stderr.count("\n"), "is not tracked" in done.stderr) == ("2\n2\n", 1, True)


def test_a_missing_login_is_told_before_the_command_starts(monkeypatch):
    monkeypatch.delenv("SWANLAB_MODE")
    said = run(*RUN, "sh", "-c", "echo started >&2").stderr.splitlines()
    assert ("no SwanLab login" in said[0], said[1:]) == (True, ["started"])
    monkeypatch.setenv("SWANLAB_API_KEY", "made-up")
    assert run(*RUN, "true").stderr == ""
