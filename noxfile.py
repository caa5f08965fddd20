"""One environment a stack: their requirements contradict one another."""

import os
import shutil
import sys
from pathlib import Path

import nox

nox.options.sessions = ["lint", "base", "ray", "oldest", "old_sdk(0.7)", "transformers", "paddlenlp", "paddleformers"]
nox.options.reuse_venv = "yes"
nox.options.default_venv_backend = "uv"

PYTEST = ["--group", "test"]
NEWEST_SDK = "swanlab>=0.10.7,<0.11"
OLD_SDKS = ("0.7.20", "0.8.5", "0.9.8")
TORCH = "torch==2.13.0"
REAL_LOGS = Path("../shared")
# All tests but those that need an environment of their own.
CORE_TESTS = ["tests", *(f"--ignore=tests/{folder}" for folder in ("trainers", "old_sdk", "ray", "stacks"))]
# Tests start many processes: each would compile its framework anew, and fight the others for the cores.
QUICK = {"PYTHONDONTWRITEBYTECODE": None, "OMP_NUM_THREADS": "1"}


def cpu_torch(session):
    """On Linux, plain `torch` is a CUDA build of several GB. A machine whose pip has a CPU build needs no index."""
    if sys.platform != "linux":
        return TORCH
    wheels, pip = session.cache_dir / "wheels", [sys.executable, "-m", "pip"]
    if not list(wheels.glob("torch-*.whl")):
        versions = session.run_install(*pip, "index", "versions", "torch", silent=True, external=True)
        index = [] if "+cpu" in versions else ["--extra-index-url", "https://download.pytorch.org/whl/cpu"]
        session.run_install(*pip, "download", "--no-deps", "-d", wheels, f"{TORCH}+cpu", *index, external=True)
    return f"torch @ {next(wheels.glob('torch-*.whl')).resolve().as_uri()}"


def install_browser(session):
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not any(map(shutil.which, names)):
        session.run("playwright", "install", "chromium")


def test(session, *paths, trainers=""):
    session.run("pytest", "-n2", "--dist", "worksteal", *paths, *session.posargs, env=QUICK | {"TRAINERS": trainers})


@nox.session
def lint(session):
    session.install("-e", ".[report]", "--group", "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def base(session):
    """No trainer, and the newest swanlab."""
    session.install("-e", ".", "--group", "dev")
    install_browser(session)
    test(session, *CORE_TESTS)
    if REAL_LOGS.exists():  # published logs that may not be copied into this project
        session.run("python", REAL_LOGS / "check_logs.py", env=QUICK)
    else:
        session.warn(f"The real logs were NOT checked: there is no {REAL_LOGS}. All other tests ran.")


@nox.session(default=False)
def quick(session):
    """The tests that need no trainer, start no process, and take under a second each."""
    session.install("-e", ".", "--group", "dev")
    test(session, *CORE_TESTS, "-q", "-m", "not slow")


@nox.session
def ray(session):
    """Real deaths under a local Ray. It runs alone, since Ray gives up if it cannot start within 30 s."""
    session.install("-e", ".", "ray", NEWEST_SDK, "pytest", "pytest-timeout")
    session.run("pytest", "tests/ray", *session.posargs, env=QUICK)


@nox.session
def oldest(session):
    """The store's contract with the oldest swanlab that the commands work with."""
    session.install("-e", ".[dashboard]", "swanlab==0.10.3", *PYTEST)
    test(
        session,
        *(f"tests/store/{name}.py" for name in ("test_store_contract", "test_fast_dashboard", "server/test_upload")),
    )


@nox.session
@nox.parametrize("sdk", OLD_SDKS, ids=[sdk[:3] for sdk in OLD_SDKS])
def old_sdk(session, sdk):
    """The callbacks on an image with an older swanlab, which installing us must leave alone."""
    session.install(cpu_torch(session), f"swanlab[dashboard]=={sdk}", "transformers==4.55.*", "accelerate", *PYTEST)
    session.install("-e", ".")
    session.run("python", "-c", f"import swanlab; assert swanlab.__version__ == '{sdk}'")
    test(session, "tests/old_sdk")


@nox.session
def transformers(session):
    others = ["transformers>=5", "trl==1.20.*", "peft", "optuna", NEWEST_SDK]
    session.install(cpu_torch(session), "-e", ".[transformers,dashboard,report,tensorboard]", *others, *PYTEST)
    test(session, "tests/trainers", trainers="transformers")


@nox.session
def paddlenlp(session):
    """PaddleNLP, and the transformers 4.55 that goes with it."""
    others = ["transformers==4.55.*", "peft", "optuna", NEWEST_SDK]
    session.install(cpu_torch(session), "-e", ".[paddlenlp,transformers,dashboard,report]", *others, *PYTEST)
    install_browser(session)
    # To keep CI short, these slow tests of several processes run with transformers 5 only.
    on_4_55 = "not (transformers and (test_slow_rank or test_watcher or test_processes or test_deaths or launcher))"
    test(session, "tests/trainers", "-k", on_4_55, trainers="paddlenlp,transformers")


@nox.session
def paddleformers(session):
    session.install("-e", ".[paddleformers,dashboard]", NEWEST_SDK, *PYTEST)
    # The search for a slow rank is the same code as for PaddleNLP, whose session tests it.
    test(session, "tests/trainers", "-k", "not test_slow_rank", trainers="paddleformers")


@nox.session
@nox.parametrize("stack", ["llamafactory==0.9.5", "ms-swift==4.6.0"], ids=["llamafactory", "swift"])
def stacks(session, stack):
    """Too heavy for CI. Their torchvision and torchaudio would bring a CUDA build of torch."""
    overrides = Path(session.create_tmp(), "overrides.txt")
    overrides.write_text(f"{cpu_torch(session)}\ntorchvision; python_version < '3'\ntorchaudio; python_version < '3'\n")
    session.install("--override", overrides, "-e", ".[dashboard]", stack, NEWEST_SDK, *PYTEST)
    test(session, "tests/stacks")


@nox.session
def demo(session):
    session.install(".[paddlenlp,dashboard]")
    session.run("python", "examples/demo.py", *session.posargs)
