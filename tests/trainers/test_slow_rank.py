"""Two real processes, one of which is slow."""

import socket

import pytest
from support.commands import cli_json
from support.ranks import on_two_ranks
from support.stored import stored_run


@pytest.mark.transformers5
@pytest.mark.paddlenlp
@pytest.mark.parametrize("scenario", ["slow compute", "slow data", "more tokens", "even"])
def test_the_slow_rank_is_named_within_40_steps(kit, scenario, monkeypatch):
    done = on_two_ranks(kit, scenario, monkeypatch)
    (report,) = cli_json("report", "swanlog")["runs"]
    found = [(f["rank"], f["host"], f["slow_at"]) for f in report["findings"] if f["kind"] == "slow_rank"]
    expected = [(1, socket.gethostname(), scenario[5:])] if scenario.startswith("slow") else []
    assert (found, report["last_step"]) == (expected, 40)
    assert (done.stdout + done.stderr).count("swanlab-ext: ") == len(expected)
    values = stored_run().values
    waited_ms = 1000 * values["perf/data_wait_share"][20] * values["perf/step_time_s"][20]
    assert waited_ms == pytest.approx(values["straggler/data_ms/max"][20])
    assert values["straggler/compute_ms/median"][20] >= 60
