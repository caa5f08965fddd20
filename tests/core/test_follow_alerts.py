"""Alerts: each once, when it happens, and none for what was there before."""

import json
import socket
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli, wait_for
from support.following import Following, alerts_in, append, follow_command, last_stored_step
from synthetic import Job

JOB = Job(200, spike_at=100)
HEADER, STEPS, END = (list(part(JOB)) for part in (log.megatron_header, log.megatron_steps, log.megatron_end))
OUT_OF_MEMORY = log.traceback("RuntimeError: NPU out of memory. HF_TOKEN=made-up-secret-value", "[rank3]: ")


@pytest.fixture
def webhook(monkeypatch):
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"json://127.0.0.1:{server.server_port}/hook", received
        server.shutdown()


def test_a_spike_and_the_finish_are_said_once_each():
    following = Following(share_for_findings=1000)
    following.add(HEADER)
    for number, line in enumerate(STEPS, 1):
        following.add([line])
        assert following.kinds == ["loss_spike"] or number < 110
    following.add(END)
    following.settle()
    following.add(["a last word"])
    following.settle()
    assert [(alert.run, alert.kind, alert.step) for alert in following.alerts] == [
        ("job", "loss_spike", 100),
        ("job", "finished", 200),
    ]


def test_a_loss_that_stays_nan_is_said_at_once_and_once():
    following = Following()
    following.add(HEADER + STEPS[:50])
    for line in STEPS[50:60]:
        following.add([line.replace("lm loss: ", "lm loss: nan | unused: ")])
        assert [(alert.kind, alert.step) for alert in following.alerts] == [("nonfinite", 51)]


def test_what_was_there_at_the_start_raises_none():
    append(HEADER + STEPS[:150])
    append(log.megatron(replace(JOB, seed=1)), Path("jobs/finished/train.log"))
    append([*log.megatron(replace(JOB, seed=2, last=50)), *OUT_OF_MEMORY], Path("jobs/crashed/train.log"))
    append(HEADER + OUT_OF_MEMORY, Path("jobs/never-started/train.log"))
    for _ in range(2):
        following = Following()
        following.settle()
        assert (sorted(following.states), following.alerts) == (["crashed", "crashed", "finished", "running"], [])
    following.add(STEPS[150:] + END)
    following.settle()
    assert following.kinds == ["finished"]


def test_a_stall_is_said_once_by_our_own_clock_and_again_after_a_new_step():
    following = Following(stall_after=0.2)
    following.add(HEADER + STEPS[:30])
    assert following.alerts == []
    following.settle()
    following.add(["a warning is no step"])
    following.settle()
    following.add(STEPS[30:31])
    following.settle()
    assert [(alert.kind, alert.step) for alert in following.alerts] == [("stall", 30), ("stall", 31)]


def test_a_job_that_dies_before_its_first_step_is_a_failure():
    following = Following()
    following.poll()
    following.add(HEADER + OUT_OF_MEMORY)
    following.settle()
    following.settle()
    (alert,) = following.alerts
    assert (alert.kind, alert.step, following.states) == ("failure", None, ["crashed"])


def test_a_failure_reaches_json_and_a_webhook_with_its_rank_and_no_secret(webhook):
    url, received = webhook
    append(HEADER + STEPS[:30])
    with follow_command("jobs", "--until-done", "--json", "--notify", url) as process:
        wait_for(last_stored_step)
        append(OUT_OF_MEMORY)
        output, _ = process.communicate(timeout=60)
    (alert,) = alerts_in(output)
    assert (list(alert), alert["kind"], alert["step"]) == (["run", "kind", "step", "message"], "failure", 30)
    assert "out of memory" in alert["message"] and "rank 3" in alert["message"]
    assert "made-up-secret" not in alert["message"]
    assert [(sent["title"], sent["message"]) for sent in received] == [("job: failure", alert["message"])]


def test_a_dead_webhook_costs_one_warning_that_hides_its_address(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        following = Following(notify=(f"json://127.0.0.1:{closed.getsockname()[1]}/made-up-token",))
        following.poll()
        following.add(HEADER + STEPS + END)
        time.sleep(0.25)
        following.poll()
        assert following.close()
    (warning,) = following.warnings
    assert len(following.alerts) == 2 and "json://" in warning and "made-up-token" not in warning


def test_an_address_that_apprise_does_not_know_is_wrong_usage():
    result = cli("follow", ".", "--notify", "nothing://made-up-token", status=2)
    assert "nothing://..." in result.stderr and "made-up-token" not in result.stderr
