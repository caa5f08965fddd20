"""How long the local dashboard's first page takes to draw in Chromium, after each installation has imported the logs.

python benchmarks/dashboard.py LOGS [OTHER_SWANLAB_EXT_COMMAND]

It needs the dashboard extra and Playwright. The installations take turns, so that the machine's drift hits both alike.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser import api, dashboard, open_page

ROUNDS = 3


def draw(address, runs):
    """Return the seconds until the last row is on the screen, and the number of the page's elements."""
    with open_page() as page:
        start = time.perf_counter()
        page.goto(address, timeout=0)
        page.wait_for_function(f"document.querySelectorAll('.dashboard-table .line').length == {runs}", timeout=0)
        page.evaluate("new Promise(painted => requestAnimationFrame(() => setTimeout(painted)))")
        return time.perf_counter() - start, page.evaluate("document.querySelectorAll('*').length")


def main(logs, *others):
    logs = os.path.abspath(logs)
    commands = {"this one": [sys.executable, "-m", "swanlab_ext"], **{other: [other] for other in others}}
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(scratch, str(number)) for number, name in enumerate(commands)}
        for name, command in commands.items():
            store = folders[name] / "swanlog"
            done = subprocess.run(
                [*command, "backfill", logs, "--mode", "local", "--log-dir", store], capture_output=True
            )
            assert store.exists(), done.stderr
        results = {name: [] for name in commands}
        for name in [*commands] * ROUNDS:
            os.chdir(folders[name])
            with dashboard() as address:
                experiments = api(address, "project")["experiments"]
                columns = len({key for experiment in experiments for key in experiment["config"]})
                results[name].append((*draw(address, len(experiments)), columns, len(experiments)))
        for name, rounds in results.items():
            seconds, (_, elements, columns, runs) = [one[0] for one in rounds], rounds[0]
            print(
                f"{name}: {runs} runs, {columns:,} config columns, {elements:,} elements, "
                f"{statistics.median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
