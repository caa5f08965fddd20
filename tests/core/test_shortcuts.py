"""Each shortcut against the SDK's own way. These run on the oldest and the newest swanlab that we support."""

import json
import sys
import threading
from pathlib import Path

import pytest
import swanlab
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.commands import run as command
from support.stored import records, stored_run
from swanlab.sdk.internal.run.components.terminal.emulator import TerminalEmulator

from swanlab_ext.store import live, shortcuts
from swanlab_ext.store.live import RunFile
from swanlab_ext.store.shortcuts import console, opening

pytestmark = pytest.mark.skipif(
    swanlab.__version__ not in shortcuts.COMPARED_WITH, reason="add this release to COMPARED_WITH to compare it"
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

CONTROLS = ["\n", "\r", "\b", "\t", "\x00", "\x1b", "\x1b[32m", "\x1b[0m", "\x1b]0;title\a", "\x1b[2;3H"]
CONTROLS += [f"\x1b[{count}{letter}" for letter in "ABCDJKL" for count in ("", 1, 2)]
WRITES = st.lists(st.sampled_from(CONTROLS) | st.text("ab 训█\u3000", max_size=6), max_size=8).map("".join)


@seeded
@given(st.lists(WRITES, max_size=8), st.integers(0, 3))
@example(["".join(f"line {n}\n" for n in range(2500)), " 10%\r 20%\r", "done\n"], 0)
def test_the_screen_shows_the_sdks_lines(writes, changed_at):
    def shown(change):
        lines = []
        screen = TerminalEmulator(on_flush=lambda: lines.extend(screen.read()))
        for place, text in enumerate(writes):
            if change and place == changed_at:
                console.keep_text_only(screen)
            screen.write(text)
            lines.extend(screen.read())
        screen.write("end\n")
        assert isinstance(screen, console.TextScreen) == (change and changed_at < len(writes))
        return [line.rstrip(" ") for line, complete in lines + screen.read() if complete]  # the SDK keeps styled spaces

    assert shown(change=True) == shown(change=False)


@pytest.mark.parametrize("captured", ["all", "stdout", "none"])
def test_what_is_printed_is_shown_and_stored(captured, capsys):
    write = sys.stdout.write
    run = swanlab.init(settings=swanlab.Settings(terminal={"proxy_type": captured}))
    print("@ before")
    shortcuts.take(run, RunFile(run, pytest.fail))
    print("@ \x1b[32mgreen\x1b[0m 损失")
    print("@ 10%\r@ 100%", file=sys.stderr)
    assert (sys.stdout.write.__name__ == "write_and_keep") == (captured != "none")
    run.finish()
    expected = {"all": ["@ 100%", "@ before", "@ green 损失"], "stdout": ["@ before", "@ green 损失"], "none": []}
    assert sorted(line for line in stored_run().console if line.startswith("@")) == expected[captured]
    assert (sys.stdout.write, "@ \x1b[32mgreen" in capsys.readouterr().out) == (write, True)


def test_a_value_that_may_change_does_not_wait_for_the_next_burst(monkeypatch):
    class Tensor:
        def item(self):
            read.set()
            return 1.0

    monkeypatch.setattr(live, "_FLUSH_S", 1000)
    run, read = swanlab.init(), threading.Event()
    file = RunFile(run, pytest.fail)
    shortcuts.take(run, file)
    file._events.drain()
    run.log({"a": Tensor()})
    was_read = read.wait(30)
    run.finish()
    assert was_read


def log_all_sorts(log_dir, mode, shortened):
    """Returns how many points went the SDK's own way."""
    run = swanlab.init(mode=mode, log_dir=log_dir, project="p", config={"名": ["a", 1e-8]})
    file, built = RunFile(run, pytest.fail), []
    builder = run._components.consumer._builder
    build = builder.build_scalar_or_media
    builder.build_scalar_or_media = lambda *args: built.append(1) or build(*args)
    if shortened:
        shortcuts.take(run, file)
    rows = [
        [({"a": 1.0, "b/c": 2.0, "text": swanlab.Text("x"), "__swanlab__.forged": 1.0}, 0)],
        [({"a": step / 7, "b/c": -1e-9 * step}, step) for step in range(1, 1011)],
        [({"a": 9.0}, 5), ({"a": 1.5}, 2000), ({"a": 2.5}, 2000), ({"a": 3.5}, 1500), ({"a": 4.5}, None)],
        [({"a": float("nan"), "b/c": float("inf")}, 2002), ({"a": 3, "b": {"c": 1.0}}, 2003), ({"a": 1.0}, -1)],
        [({"text": 1.0}, 2004), ({"__swanlab__.forged": 1.0}, 2005), ({"a": 1.0, " new/": 2.0}, 2006)],
        [({"text": 1.0}, 2007), ({"a": 1.0}, 2**49), ({}, 2008)],
    ]
    for burst in rows:
        for values, step in burst:
            run.log(values, step=step)
        file._events.drain()
    run.define_metric("new2", x_axis="a")
    for step in (2010, 2011):
        run.log({"new2": 1.0}, step=step)
        file._events.drain()
    run.finish()
    return len(built)


def points_in(log_dir):
    everything = records(next(Path(log_dir).rglob("run-*.swanlab")))
    numbers = [record.num for record in everything if record.num > 0]
    assert len(set(numbers)) == len(numbers)
    scalars = [r for r in everything if r.HasField("scalar") and not r.scalar.key.startswith("__swanlab__.cpu")]
    start = stored_run(log_dir).start.started_at.ToNanoseconds()
    assert all(start < r.scalar.timestamp.ToNanoseconds() <= r.timestamp.ToNanoseconds() for r in scalars)
    own = [r.scalar for r in scalars if "__swanlab__" not in r.scalar.key or "forged" in r.scalar.key]
    return [(point.key, point.step, point.type, repr(point.value.number)) for point in own]


def dashboard_files_in(log_dir):
    files = sorted(Path(log_dir).glob("run-*/logs/*/*"))
    entries = {file.parts[-2:]: [json.loads(line) for line in file.read_text().splitlines()] for file in files}
    return {
        name: repr([{key: value[-6:] if key == "create_time" else value for key, value in e.items()} for e in own])
        for name, own in entries.items()
    }


@pytest.mark.parametrize("mode", ["offline", "online"])
def test_the_same_points_are_stored_and_sent(mode, server):
    assert log_all_sorts("sdk", mode, False) > 2000 > 50 > log_all_sorts("ours", mode, True)
    assert points_in("ours") == points_in("sdk")
    if mode == "online":
        sdk, ours = ([p for p in e.points if "__swanlab__" not in p[0]] for e in server.experiments.values())
        assert ours == sdk
        assert len(ours) == len(points_in("ours"))
        assert [experiment.config for experiment in server.experiments.values()] == [{"名": ["a", 1e-8]}] * 2


def test_the_dashboard_gets_the_same_files():
    log_all_sorts("sdk", "local", False)
    log_all_sorts("ours", "local", True)
    assert dashboard_files_in("ours") == dashboard_files_in("sdk")
    assert ("1", "2000.log") in dashboard_files_in("ours")


def test_the_packages_are_those_that_pip_lists(monkeypatch):
    Path("_vendor/private-1.0.dist-info").mkdir(parents=True)
    Path("_vendor/private-1.0.dist-info/METADATA").write_text("Name: private\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(Path("_vendor").resolve())
    with shortcuts.while_opening():
        run = swanlab.init()
    run.finish()
    listed = command(sys.executable, "-m", "pip", "list", "--format=freeze").stdout
    assert (run.dir / "files" / "requirements.txt").read_text().splitlines() == listed.splitlines()


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@seeded
@given(st.dictionaries(st.text(), st.recursive(SCALARS, st.lists, max_leaves=5), max_size=4))
@example({"path": "data-\udcb2\udce2", "yes": "no", "rate": "1e-8"})
def test_a_config_reads_back_as_it_was(config):
    text = opening._dump_config(config)
    assert yaml.safe_load(text) == opening._load_config(text) == config


def test_another_release_of_the_sdk_goes_its_own_way(monkeypatch):
    monkeypatch.setattr(swanlab, "__version__", "0.10.99")
    assert log_all_sorts("swanlog", "offline", True) > 2000
