import json
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
import synthetic as log
from support.browser import api, dashboard, open_page, wait_until_drawn
from support.commands import FIXTURES, cli, cli_json
from synthetic import Job, write

from swanlab_ext import Run
from swanlab_ext.store.dashboard import index


@pytest.mark.slow
def test_a_run_with_a_nan_is_drawn_in_sections():
    lines = list(log.megatron(Job(21_000)))
    lines[100] = lines[100].replace("lm loss: ", "lm loss: INF | unused: ")
    write(Path("job/train.log"), lines)
    cli("backfill", "job", "--mode", "local", "--name", "<b>bold</b>")
    cli("backfill", FIXTURES / "layout-llamafactory", "--mode", "local")
    with dashboard() as address, open_page() as page:
        sections = [section["name"] for section in api(address, "experiment/1/chart")["namespaces"]]
        assert sections == ["overview", "train", "perf", "health", "constants and counters"]
        assert api(address, "experiment/1/tag/train/loss")["sum"] == 20_999
        assert [point["data"] for point in api(address, "experiment/1/tag/health/nonfinite")["list"]] == [1]
        assert (
            api(address, "project/summaries")["summaries"]["<b>bold</b>"]["train/loss"]
            == list(Job(21_000).steps())[-1].loss
        )
        for path in ("experiment/1/chart", "charts"):
            page.goto(f"{address}/{path}")
            assert wait_until_drawn(page, "train/loss")
        assert page.get_by_text("<b>bold</b>").first.is_visible()
        page.goto(f"{address}/experiment/2/chart")
        page.wait_for_function("[...document.images].some(image => image.naturalWidth == 240)")


def test_the_dashboard_shows_the_duration_of_the_report():
    rows = [{"step": step, "epoch": step / 3, "loss": 1 / step} for step in (1, 2, 3)]
    state = {"global_step": 3, "max_steps": 3, "log_history": [*rows, {"step": 3, "train_runtime": 934.0}]}
    write(Path("job/trainer_state.json"), [json.dumps(state)])
    cli("backfill", "job", "--mode", "local")
    with closing(sqlite3.connect("swanlog/runs.swanlab")) as database:
        start, end, text = database.execute("SELECT create_time, finish_time, description FROM experiment").fetchone()
    shown = (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
    assert shown == pytest.approx(934) and "not known" not in text
    assert [cli_json("report", path)["runs"][0]["time_budget"]["wall_s"] for path in ("job", "swanlog")] == [934, 934]


@pytest.mark.parametrize("key", ["layers/{}", "layer{}/norm"])
def test_the_work_of_listing_a_run_grows_with_its_charts_and_not_with_their_square(monkeypatch, key):
    connect, work = index._connect, []

    def counting(path):
        connection = connect(path)
        connection.set_progress_handler(lambda: work.append(count), 100)  # every so many of SQLite's instructions
        return connection

    monkeypatch.setattr(index, "_connect", counting)
    for count in (200, 800):
        folder = Path(str(count))
        folder.mkdir()
        index.create_if_missing(folder, folder)
        charts = {key.format(number): "line" for number in range(count)}
        with index.listing(folder, Run("n", "f"), index.Listed("run-1", "p", "", "digest", charts)):
            pass
    assert work.count(800) < 5 * work.count(200)
