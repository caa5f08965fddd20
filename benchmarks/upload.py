"""Time whole `swanlab-ext upload` and `swanlab sync` processes against the tests' stand-in server, on loopback."""

import os
import sys
import tempfile
from pathlib import Path

from backfill import HERE, generated, ours, row, timed

sys.path.insert(0, str(HERE.parent / "tests"))

from support.server import KEY, StandIn


class Counting(StandIn):
    """Counts the points and keeps none, so that the server is not what is measured."""

    points = 0

    def answer(self, name, body, headers):
        if name != "POST /api/house/metrics":
            return super().answer(name, body, headers)
        self.points += body.count(b'"index"')
        return 200, {}


def send(points, *command):
    with Counting() as server:
        os.environ.update(SWANLAB_API_HOST=server.url, SWANLAB_API_KEY=KEY, SWANLAB_ROOT="home", no_proxy="127.0.0.1")
        seconds, megabytes, _ = timed("-m", *command, *Path("out").glob("run-*"))
        if server.points != points:
            raise SystemExit(f"{command}: {server.points} of {points} points arrived")
    return seconds, megabytes


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("| Measure | Result |\n|---|---|")
        points = ours(generated("megatron", 100_000), repeats=1).points
        (mine, megabytes), (theirs, _) = send(points, "swanlab_ext", "upload"), send(points, "swanlab", "sync")
        row(
            f"{points:,} points",
            f"{mine:.1f} s, {megabytes:.0f} MB; `swanlab sync` {theirs:.1f} s: {theirs / mine:.1f}x",
        )
        points = ours(generated("megatron", 1_000_000), repeats=1).points
        row(f"{points:,} points", "{:.1f} s, {:.0f} MB".format(*send(points, "swanlab_ext", "upload")))


if __name__ == "__main__":
    main()
