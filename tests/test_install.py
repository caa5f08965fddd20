"""The package as users get it: installed outside the checkout, with no extra."""

import shutil
import sys
from pathlib import Path

import pytest
from support.commands import EXAMPLES, ROOT, run
from support.stored import stored_runs

pytestmark = pytest.mark.slow

UV = [sys.executable, "-m", "uv"]


def test_a_wheel_and_a_git_url_each_backfill_the_examples():
    shutil.copytree(ROOT / "swanlab_ext", "source/swanlab_ext", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "source"]):
        run("git", *command, cwd="source")
    run(*UV, "build", "--wheel", "--out-dir", "dist", "source")
    run(*UV, "venv", "--python", sys.executable, "fresh")
    for place, requirement in enumerate([*Path("dist").glob("*.whl"), f"git+{Path('source').absolute().as_uri()}"]):
        run(*UV, "pip", "uninstall", "--python", "fresh", "swanlab-ext")
        run(*UV, "pip", "install", "--python", "fresh", requirement)
        run("fresh/bin/swanlab-ext", "backfill", EXAMPLES / "logs", "--log-dir", f"logs{place}")
        assert [stored.state for stored in stored_runs(f"logs{place}")] == ["finished"] * 6
    installed = next(Path("fresh").rglob("site-packages/swanlab_ext"))
    assert (installed / "py.typed").exists() and (installed / "report" / "page.html").exists()
    assert "swanlab-ext[report]" in run("fresh/bin/swanlab-ext", "report", "logs0", "-o", "r.html", status=2).stderr
    Path("events.out.tfevents.1.host").touch()
    (line,) = run("fresh/bin/swanlab-ext", "report", "events.out.tfevents.1.host", status=1).stderr.splitlines()[-1:]
    assert "pip install 'swanlab-ext[tensorboard]'" in line
    assert "任务" in run("fresh/bin/swanlab-ext", "list", "logs0", "--lang", "zh").stdout
    assert (installed / "integration" / "automatic" / "startup" / "sitecustomize.py").exists()

    # Older frameworks pin this protobuf, which swanlab can't load.
    run(*UV, "pip", "install", "--python", "fresh", "--no-deps", "protobuf==3.20.3")
    (line,) = run("fresh/bin/swanlab-ext", "upload", "logs0", status=1).stderr.splitlines()
    assert "protobuf 3.20.3" in line and "pipx install" in line
