import json
import subprocess
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from swanlab_ext.cli import main

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
CASES = ROOT / "tests" / "cases"
EXAMPLES = ROOT / "examples"
COMMAND = [sys.executable, "-m", "swanlab_ext"]


def cli(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def cli_json(*arguments, status=0):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(cli(*arguments, "--json", status=status).stdout, parse_constant=refuse)


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=500, **options)
    assert status is None or done.returncode == status, done.stdout[-3000:] + done.stderr[-5000:]
    return done


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result
