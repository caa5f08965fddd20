"""Trainings in processes of their own: resumed, signalled, short of disk, and on two ranks."""

import math
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.browser import api, dashboard
from support.commands import cli_json, run, wait_for
from support.kits import real_tokens, samples
from support.ranks import JOB, on_two_ranks
from support.stored import all_bytes, records, stored_run, stored_runs


def test_a_resume_in_a_new_process_continues_the_experiment(kit, monkeypatch):
    monkeypatch.setenv("SWANLAB_MODE", "local")
    run(sys.executable, JOB, kit.name, "first_launch", status=1)
    shutil.move("out/checkpoint-4", "moved")
    run(sys.executable, JOB, kit.name, "second_launch")
    first, second = stored_runs()
    assert (first.state, "ZeroDivisionError" in first.error, second.state) == ("crashed", True, "finished")
    failure = cli_json("report", first.folder)["runs"][0]["failure"]
    assert (failure["kind"], failure["message"].startswith("ZeroDivisionError")) == ("exception", True)
    assert (second.id, second.name, list(second.values["train/loss"])) == (first.id, "first", [5, 6, 7, 8])
    assert second.values["train/total_tokens"][8] == real_tokens(samples())
    with dashboard() as address:
        (listed,) = api(address, "project")["experiments"]
        curve = api(address, f"experiment/{listed['id']}/tag/train/loss")["list"]
        table = api(address, "project/summaries")["summaries"]
    assert {point["index"]: point["data"] for point in curve} == first.values["train/loss"] | second.values[
        "train/loss"
    ]
    assert table["first"]["train/loss"] == second.values["train/loss"][8]


@pytest.mark.parametrize(
    ("scenario", "status", "steps"),
    [("signal", -signal.SIGTERM, 5), ("hang", 143, 5), ("handler exits", 7, 5), ("handler returns", 0, 8)],
)
def test_sigterm_keeps_every_point_and_aborts_the_run(kit, scenario, status, steps):
    with subprocess.Popen([sys.executable, JOB, kit.name, scenario]) as process:
        wait_for(Path("ready").exists)
        if scenario == "hang":
            wait_for(lambda: "futex" in Path(f"/proc/{process.pid}/wchan").read_text())
        process.terminate()
    stored = stored_run()
    assert (process.returncode, stored.state, len(stored.values["train/loss"])) == (status, "aborted", steps)


def test_points_reach_the_disk_without_any_finish(kit):
    def has_step_5():
        files = [file for file in Path("swanlog").rglob("run-*.swanlab") if file.stat().st_size]
        return files and any(r.scalar.key == "train/loss" and r.scalar.step == 5 for r in records(files[0]))

    with subprocess.Popen([sys.executable, JOB, kit.name, "signal"]) as process:
        try:
            wait_for(has_step_5)
        finally:
            process.kill()
    assert (stored_run().state, len(stored_run().values["train/loss"])) == (None, 5)


def test_a_full_disk_gives_one_warning(kit, monkeypatch):
    monkeypatch.setenv("SWANLAB_MODE", "local")
    done = run(sys.executable, JOB, kit.name, "full_disk")
    assert "trained 8" in done.stdout
    assert ((done.stdout + done.stderr).count("File too large"), done.stderr.count("swanlab-ext: ")) == (1, 1)


@pytest.mark.parametrize("scenario", ["early_init", "secret_in_command"])
def test_secrets_stay_out_of_the_console_and_the_command_line(kit, scenario):
    run(sys.executable, JOB, kit.name, scenario, *["--api_key", "made-up-4"] * (scenario != "early_init"))
    assert b"made-up" not in all_bytes()
    assert (b"HF_TOKEN=***" if scenario == "early_init" else b"--api_key ***") in all_bytes()


def assert_two_devices_shared(stored, tokens):
    seconds = {step: 2 * time for step, time in stored.values["perf/step_time_s"].items()}
    assert sum(
        stored.values["perf/tokens_per_s_per_device"][step] * time for step, time in seconds.items()
    ) == pytest.approx(tokens / 2)
    assert sum(stored.values["perf/samples_per_s"][step] * time for step, time in seconds.items()) == pytest.approx(32)
    assert (stored.values["train/total_tokens"][max(seconds)], stored.config["run/devices"]) == (tokens, 2)


@pytest.mark.parametrize("scenario", ["data parallel", "unguarded init"])
def test_two_ranks_give_one_experiment_with_both_ranks_tokens(kit, scenario, monkeypatch):
    on_two_ranks(kit, scenario, monkeypatch)
    stored = stored_run()
    assert_two_devices_shared(stored, real_tokens(samples()))
    if scenario == "data parallel":
        assert (stored.texts("Guide", 0), list(stored.media["Prediction"])) == (["rank 0"], [0, 4])
    else:  # the last row has the loss of both ranks
        mean = sum(stored.values["train/loss"].values()) / 2
        assert stored.values["training_2/train/loss"] == {4: pytest.approx(mean, rel=1e-5)}


def test_a_callback_on_one_rank_only_does_not_hang(kit, monkeypatch):
    done = on_two_ranks(kit, "rank 0 only", monkeypatch)
    assert "not every rank has the callback" in done.stdout + done.stderr
    assert list(stored_run().values["train/loss"]) == [2, 4]


@pytest.mark.transformers5
def test_tensor_parallel_ranks_share_their_tokens(kit, monkeypatch):
    on_two_ranks(kit, "tensor parallel", monkeypatch)
    assert_two_devices_shared(stored_run(), real_tokens(samples()))
    assert stored_run().config["run/tensor_parallel"] == 2


@pytest.mark.paddlenlp
@pytest.mark.parametrize("kind", ["tensor", "pipeline", "pipeline tied", "sharding"])
def test_paddles_parallel_ranks_give_the_whole_jobs_figures(kit, kind, monkeypatch):
    done = on_two_ranks(kit, f"paddle {kind}", monkeypatch)
    stored, tokens = stored_run(), real_tokens(samples())
    assert_two_devices_shared(stored, tokens)
    assert "swanlab-ext:" not in done.stdout + done.stderr

    weights = sum(math.prod(p.shape) for name, p in kit.model().named_parameters() if "embed_tokens" not in name)
    weights += 5 * 32 * (kind == "tensor")  # both ranks compute the norm layers
    values = stored.values
    flops = sum(
        1e12 * 2 * 2 * values["perf/step_time_s"][s] * rate for s, rate in values["perf/tflops_per_device"].items()
    )
    pairs = sum(real_tokens([row]) ** 2 for row in samples())
    assert flops == pytest.approx(6 * weights * tokens + 12 * 2 * 32 * pairs)

    squares = [map(float, Path(f"squares{rank}").read_text().split()) for rank in (0, 1)]
    norms = {step: math.sqrt(sum(both)) for step, both in enumerate(zip(*squares, strict=True), 1) if step % 2 == 0}
    assert values["train/grad_norm"] == pytest.approx(norms, rel=1e-4)


@pytest.mark.transformers5
def test_predictions_do_not_deadlock_a_sharded_model(kit, monkeypatch):
    on_two_ranks(kit, "sharded", monkeypatch)
    assert list(stored_run().media["Prediction"]) == [0, 2, 4]
