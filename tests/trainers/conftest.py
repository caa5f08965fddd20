import os
from importlib.metadata import version
from importlib.util import find_spec

import pytest
import swanlab
from support.commands import EXAMPLES, ROOT
from support.kits import KITS

import swanlab_ext
from swanlab_ext.store.live.run import LiveRun

NEEDS = {"transformers": ["torch", "trl", "peft", "optuna"], "paddlenlp": ["paddle"], "paddleformers": ["paddle"]}
INSTALLED = [name for name, others in NEEDS.items() if all(map(find_spec, [name, *others]))]
# A Trainer that $TRAINERS names is never skipped, so a broken environment fails in CI.
TRAINERS = os.environ["TRAINERS"].split(",") if os.environ.get("TRAINERS") else INSTALLED


def pytest_generate_tests(metafunc):
    """A test runs with each of this environment's Trainers, or with the one that its mark names."""
    marks = {mark.name for mark in metafunc.definition.iter_markers()} & {*KITS, "transformers5"}
    if "transformers5" in marks and "transformers" in TRAINERS and version("transformers").startswith("5"):
        marks.add("transformers")
    names = [name for name in TRAINERS if not marks or name in marks]
    skipped = pytest.param(
        None, marks=pytest.mark.skip(reason="needs a Trainer that is not installed: see CONTRIBUTING.md")
    )
    metafunc.parametrize("kit", names or [skipped], indirect=True, scope="session")


@pytest.fixture(scope="session")
def kit(request):
    return KITS[request.param]()


@pytest.fixture(autouse=True)
def no_run_left_open(isolated, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "tests"), str(EXAMPLES)]))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    yield
    swanlab_ext.autolog(disable=True)
    if LiveRun.current():
        swanlab.finish()


@pytest.fixture
def warned(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.name == "swanlab_ext"]
