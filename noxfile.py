"""One environment a stack: PaddleNLP holds transformers at 4.x, so they can't share."""

import os
import shutil
import sys
from pathlib import Path

import nox

nox.options.sessions = ["lint", "base", "oldest", "transformers", "paddlenlp"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "venv"

PYTEST = ["pytest", "pytest-timeout", "pytest-xdist", "playwright", "pillow"]
TORCH = "torch==2.13.0"
REAL_LOGS = Path("../shared/check_logs.py")


def install_cpu_torch(session):
    """On Linux, plain `torch` is a CUDA build of several GB. A machine whose pip has a CPU build needs no index."""
    if sys.platform != "linux":
        session.install(TORCH)
    elif "+cpu" in session.run_install("python", "-m", "pip", "index", "versions", "torch", silent=True):
        session.install(f"{TORCH}+cpu")
    else:
        session.install(f"{TORCH}+cpu", "--extra-index-url", "https://download.pytorch.org/whl/cpu")


def install_browser(session):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not any(map(shutil.which, names)):
        session.run("playwright", "install", "chromium")


@nox.session
def lint(session):
    session.install("-e", ".[report]", "ruff", "mypy", "import-linter", "types-PyYAML", "types-requests")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def base(session):
    """No trainer, and the newest swanlab."""
    session.install("--upgrade", "-e", ".[dashboard,notify,report]", "swanlab<0.11", "hypothesis", "build", *PYTEST)
    install_browser(session)
    session.run("pytest", "-n2", "tests/core", *session.posargs)
    if REAL_LOGS.exists():  # published logs that may not be copied into this project
        session.run("python", REAL_LOGS)


@nox.session
def oldest(session):
    """The store's contract with the oldest swanlab that we support."""
    session.install("-e", ".[dashboard]", "swanlab==0.10.3", "hypothesis", *PYTEST)
    tests = (f"tests/core/test_{name}.py" for name in ("store_contract", "shortcuts", "upload", "upload_contract"))
    session.run("pytest", "-n2", *tests, *session.posargs)


@nox.session
def transformers(session):
    install_cpu_torch(session)
    session.install("-e", ".[transformers,dashboard]", "transformers>=5", "peft", "optuna", *PYTEST)
    session.run("pytest", "tests/trainers", *session.posargs, env={"TRAINERS": "transformers"})


@nox.session
def paddlenlp(session):
    """PaddleNLP, and the transformers 4.55 that goes with it."""
    install_cpu_torch(session)
    session.install("-e", ".[paddlenlp,transformers,dashboard]", "transformers==4.55.*", "peft", "optuna", *PYTEST)
    install_browser(session)
    session.run("pytest", "tests/trainers", *session.posargs, env={"TRAINERS": "paddlenlp,transformers"})


@nox.session
def demo(session):
    session.install(".[paddlenlp,dashboard]")
    session.run("python", "examples/demo.py", *session.posargs)
