"""The package as users get it: installed outside the checkout, with no extra."""

import shutil
import sys
from pathlib import Path

from support.commands import EXAMPLES, ROOT, run
from support.stored import stored_runs


def test_a_wheel_and_a_git_url_each_backfill_the_examples():
    shutil.copytree(ROOT / "swanlab_ext", "source/swanlab_ext", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "source"]):
        run("git", *command, cwd="source")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", "source")
    run(sys.executable, "-m", "venv", "fresh")
    for place, requirement in enumerate([*Path("dist").glob("*.whl"), f"git+{Path('source').absolute().as_uri()}"]):
        run("fresh/bin/pip", "uninstall", "--yes", "swanlab-ext")
        run("fresh/bin/pip", "install", "--no-compile", requirement)
        run("fresh/bin/swanlab-ext", "backfill", EXAMPLES / "logs", "--log-dir", f"logs{place}")
        assert [stored.state for stored in stored_runs(f"logs{place}")] == ["finished"] * 6
    installed = next(Path("fresh").rglob("site-packages/swanlab_ext"))
    assert (installed / "py.typed").exists() and (installed / "report" / "page.html").exists()
    assert "swanlab-ext[report]" in run("fresh/bin/swanlab-ext", "report", "logs0", "-o", "r.html", status=2).stderr
