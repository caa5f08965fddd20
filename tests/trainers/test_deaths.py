"""Jobs that really die, under torchrun and Paddle's launcher."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import ROOT, cli_json

JOB = ROOT / "tests" / "support" / "dying_job.py"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.mark.transformers5
@pytest.mark.paddlenlp
@pytest.mark.parametrize(
    ("death", "kind", "says"),
    [
        ("raises", "exception", "a batch has no labels"),
        ("killed", "killed", "-9"),
        ("hangs", "communication", "ime"),
        ("disk", "storage", "No space left on device"),
    ],
)
def test_the_cause_and_the_rank_are_named(kit, death, kind, says):
    launchers = {
        "transformers": ["torch.distributed.run", "--master_addr", "127.0.0.1", "--master_port", free_port()],
        "paddlenlp": ["paddle.distributed.launch", "--host", "127.0.0.1", "--log_dir", "job/log"],
    }
    framework = "torch" if kit.name == "transformers" else "paddle"
    command = [sys.executable, "-m", *launchers[kit.name], "--nproc_per_node", "3", JOB, framework, death]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "PADDLE_DISTRI_BACKEND": "gloo", "STORE_PORT": free_port()}
    Path("job").mkdir()
    with open("job/nohup.out", "wb") as output:
        assert subprocess.run(command, stdout=output, stderr=output, env=os.environ | variables, timeout=120).returncode
    result = cli_json("report", "job", "--devices", 3)
    (run,) = result["runs"]
    assert (run["state"], run["last_step"], result["failed_jobs"]) == ("crashed", 3, [])
    failure = run["failure"]
    ranks = (1, None) if (framework, death) == ("paddle", "hangs") else (1,)  # there, a second rank may stay silent
    assert (failure["kind"], failure["rank"] in ranks, says in failure["message"]) == (kind, True, True), failure
    assert (
        failure["message"].splitlines()[0][-40:] in Path(failure["file"]).read_text().split("\n")[failure["line"] - 1]
    )
