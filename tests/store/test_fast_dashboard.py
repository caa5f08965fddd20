"""The patch for speed against the SDK's own way, on the oldest and the newest swanlab that gets it."""

import json
import threading
from pathlib import Path

import pytest
import swanlab

from swanlab_ext.store.dashboard.live_charts import dashboard_writer
from swanlab_ext.store.live import fast_dashboard, flushing
from swanlab_ext.store.live.run import LiveRun

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        swanlab.__version__ not in fast_dashboard.COMPARED_WITH,
        reason="add this release to COMPARED_WITH to compare it",
    ),
]


def test_a_value_that_may_change_does_not_wait_for_the_next_burst(monkeypatch):
    class Tensor:
        def item(self):
            read.set()
            return 1.0

    monkeypatch.setattr(flushing, "_FLUSH_S", 1000)
    run, read = swanlab.init(), threading.Event()
    flushing.FlushedFile(run, pytest.fail).flush()
    run.log({"a": Tensor()})
    was_read = read.wait(30)
    run.finish()
    assert was_read


def log_all_sorts(log_dir, patched):
    """Returns how many points went the SDK's own way."""
    run = swanlab.init(mode="local", log_dir=log_dir, project="p")
    live, writer, built = LiveRun(run), dashboard_writer(run), []
    assert live.protect(pytest.fail) == []
    handle = writer._handle_metric
    writer._handle_metric = lambda *args, **kwargs: built.append(1) or handle(*args, **kwargs)
    if patched:
        fast_dashboard.apply(live)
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
        live.flush()
    run.define_metric("new2", x_axis="a")
    for step in (2010, 2011):
        run.log({"new2": 1.0}, step=step)
        live.flush()
    run.finish()
    return len(built)


def dashboard_files_in(log_dir):
    files = sorted(Path(log_dir).glob("run-*/logs/*/*"))
    entries = {file.parts[-2:]: [json.loads(line) for line in file.read_text().splitlines()] for file in files}
    return {
        name: repr([{key: value[-6:] if key == "create_time" else value for key, value in e.items()} for e in own])
        for name, own in entries.items()
    }


def test_the_dashboard_gets_the_same_files():
    assert log_all_sorts("sdk", False) > 2000 > 50 > log_all_sorts("ours", True)
    assert dashboard_files_in("ours") == dashboard_files_in("sdk")
    assert ("1", "2000.log") in dashboard_files_in("ours")


def test_another_release_of_the_sdk_goes_its_own_way(monkeypatch):
    monkeypatch.setattr(swanlab, "__version__", "0.10.99")
    assert log_all_sorts("swanlog", True) > 2000
