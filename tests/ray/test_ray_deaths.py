"""Jobs that really die under a local Ray. The cause is the worker's own error, and not Ray's wrapper."""

import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.commands import cli, cli_json

JOB = Path(__file__).with_name("dying_ray_job.py")
RAY = find_spec("ray")  # without Ray, this folder itself is found under that name

pytestmark = [pytest.mark.slow, pytest.mark.skipif(RAY is None or RAY.origin is None, reason="needs Ray")]


@pytest.mark.parametrize(
    ("death", "kind", "is_certain", "first_words", "advises"),
    [
        ("raises", "exception", True, "ValueError: the batch has 7 rows", None),
        ("import", "environment", True, "ModuleNotFoundError: No module named", "a_module_that_is_missing"),
        ("killed", "killed", False, "ray.exceptions.ActorDiedError: The actor died", "host memory"),
    ],
)
def test_the_innermost_error_is_named(death, kind, is_certain, first_words, advises, monkeypatch):
    Path("job").mkdir()
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray") as folder, open("job/train.log", "wb") as output:
        assert subprocess.run(
            [sys.executable, JOB, death, folder], stdout=output, stderr=output, timeout=200
        ).returncode
    # No launcher confirms the driver's traceback, so only the silence after it does.
    assert cli_json("report", "job")["runs"][0]["state"] == "running"
    monkeypatch.setattr("swanlab_ext.store.liveness.time", SimpleNamespace(time=lambda: time.time() + 600))
    result = cli_json("report", "job")
    (run,) = result["runs"]
    failure = run["failure"]
    assert (run["state"], run["last_step"], result["failed_jobs"]) == ("crashed", 3, [])
    assert (failure["kind"], failure["is_certain"]) == (kind, is_certain), failure
    assert failure["message"].startswith(first_words)
    assert advises in failure["advice"] if advises else failure["advice"] is None
    assert first_words in Path(failure["file"]).read_text().split("\n")[failure["line"] - 1]
    assert first_words in " ".join(cli("report", "job").stdout.split())
