"""Shapes of real logs that are easy to misread, from tests/cases/reading, and the same faults in other formats."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import synthetic as log
from support.commands import CASES, FIXTURES, cli, cli_json
from support.logs import noticed, points, read_lines
from synthetic import Job, write

import swanlab_ext

TOKENS = "perf/tokens_per_s_per_device"


def read(case, **flags):
    (run,) = swanlab_ext.read_runs(CASES / "reading" / case, tz="UTC", **flags)
    return run


def values(run, key):
    return set(points(run, key).values())


def test_dry_run_backfill_and_read_runs_agree_that_one_log_is_a_copy():
    folder = CASES / "reading" / "dry-run-disagrees"
    with pytest.warns(UserWarning, match="job-b.* is a copy of .*job-a"):
        assert len(swanlab_ext.read_runs(folder)) == 1
    for flags, status in ((["--dry-run"], "would import"), ([], "imported"), ([], "up to date")):
        result = cli_json("backfill", folder, *flags)
        assert [(run["name"], run["status"]) for run in result["runs"]] == [("job-a", status)]
        (copy,) = result["passed_over"]
        assert "job-b" in copy["path"] and "is a copy of" in copy["reason"]


@pytest.mark.parametrize("flags", [{}, {"devices": 8}])
def test_fsdp2_counts_a_token_once_under_context_parallelism(flags):
    run = read("fsdp2-context-parallel", **flags)
    assert (values(run, TOKENS), run.fact("devices"), run.notices) == ({512}, 8, [])


def test_a_console_that_resumes_in_newer_words_joins_its_state():
    run = read("hf-resume-message")
    assert (run.state, run.fact("devices"), run.fact("global_batch_size")) == ("crashed", 8, 16)
    assert (run.failure.kind, list(points(run, "train/grad_norm"))) == ("device_memory", [60, 70])


@pytest.mark.parametrize("case", ["megatron-negative-loss", "megatron-zero-loss-called-nan"])
def test_a_healthy_step_without_a_loss_cell_is_not_called_nan(case):
    run = read(case)
    assert "health/nonfinite" not in run.series and noticed(run, "loss of 0 or below")


def test_a_value_with_its_running_mean():
    run = read("megatron-value-slash-average")
    assert (len(run.training_steps), run.state, run.notices) == (20, "finished", [])
    assert (values(run, "perf/step_time_s"), values(run, TOKENS)) == ({2}, {4096})
    assert points(run, "perf/tflops_per_device") == dict.fromkeys(range(3, 21), 400)


def test_mindspores_folders_of_ranks_are_one_run():
    run = read("mindspore-train-parallel")
    assert (len(run.files), len(run.training_steps)) == (4, 5)
    assert noticed(run, "ranks log different losses")


def test_a_mean_step_time_since_the_start():
    run = read("mm-deepseekocr2", devices=8)
    assert (values(run, "perf/step_time_s"), values(run, "perf/samples_per_s"), values(run, TOKENS)) == (
        {2},
        {4},
        {500},
    )
    lines = [f"iteration {n}/ 9 | loss: 1.0 | elapsed time per iteration: {ms}" for n, ms in ((1, 6000), (2, 4000))]
    assert points(read_lines(lines), "perf/step_time_s") == {1: 6, 2: 2}


def test_the_tables_of_ascend_950():
    run = read("npu-smi-950")
    first = {key.removeprefix("__swanlab__.npu.0-0."): s.values[0] for key, s in run.series.items() if "npu" in key}
    assert first == {"pct": 90, "mem.value": 100_000, "mem.pct": 100 * 100_000 / 131_072, "power": 400, "temp": 60}


def test_an_evaluation_without_a_loss_is_kept():
    assert points(read("paddle-eval-without-loss"), "eval/f1") == {100: 0.6, 200: 0.7, 300: 0.8}


@pytest.mark.parametrize("case", ["paddle-lost-settings", "paddle-stale-settings"])
def test_settings_are_those_of_the_launch_that_trained(case):
    run = read(case, seq_length=512)
    assert (run.fact("devices"), run.config["model_name_or_path"], values(run, TOKENS)) == (8, "model-b", {2048})


@pytest.mark.parametrize("death", [[], log.traceback("MemoryError: no room")], ids=["killed", "raised"])
@pytest.mark.parametrize("lines", [log.megatron, log.llm_fsdp2, log.mm_fsdp2, log.verl, log.mindformers, log.paddlenlp])
def test_in_no_format_does_a_dead_launch_lend_its_settings(lines, death):
    is_step = re.compile(r"iteration +\d+/|step:\d+ - |step:\[|global_step: ").search
    dead = list(lines(Job(devices=64, batch=128, length=512)))
    dead = dead[: next(place for place, line in enumerate(dead) if is_step(line))]
    run, alone = read_lines(dead, death, lines(Job())), read_lines(lines(Job()))
    assert (run.fact("devices"), points(run, TOKENS), run.state) == (16, points(alone, TOKENS), alone.state)


def test_skipped_steps_have_no_loss():
    assert points(read("paddle-skipped-steps"), "train/loss") == {1: 2.5, 2: 2.4, 5: 2.3}


def test_paddles_state_gives_what_its_console_does():
    run = read("paddle-trainer-state")
    assert (values(run, "perf/step_time_s"), values(run, "perf/samples_per_s")) == ({5}, {3.2})
    assert list(points(run, "train/epoch").values()) == [0.5, 1, 1.5, 2]


def test_another_process_glued_to_a_line_of_settings():
    run = read("verl-config-interleaved")
    assert (run.fact("devices"), run.fact("global_batch_size"), run.fact("model")) == (2, 64, "model-a")
    lines = ["[default0]:" + line + "[default1]: ready" * ("world_size" in line) for line in log.megatron(Job())]
    assert read_lines(lines).config["world_size"] == 16


def test_a_workers_caught_error_is_no_crash():
    run = read("verl-handled-traceback-called-crash")
    assert (run.state, run.failure, run.error) == ("aborted", None, "")


def test_a_line_cut_at_4096_keeps_its_whole_cells():
    run = read("verl-line-cut-at-4096")
    assert points(run, "train/grad_norm")[2] == 0.5 and 2 in points(run, "val-aux/set_a/reward/mean@0")
    assert points(run, "val-aux/set_a/score/mean") == {3: -0.29}
    assert noticed(run, "2 lines ended too early")


@pytest.mark.parametrize(
    "line",
    ["step:{} - train/loss:1.5 - train/last:0.125", "loss: 1.5, learning_rate: 0.1, global_step: {}, last: 0.125"],
)
def test_a_bare_number_cut_at_4096_is_left_out(line):
    run = read_lines([line.format(1), line.format(2).rjust(4097)[:4096]])
    assert (points(run, "train/loss"), points(run, "train/last")) == ({1: 1.5, 2: 1.5}, {1: 0.125})


def test_three_decimals_hide_the_learning_rate_beside_a_nan():
    run = read("verl-lr-zero-with-nan")
    assert "train/learning_rate" not in run.series and noticed(run, "printed as 0.000")


def test_a_teachers_parallelism_is_not_the_actors():
    run = read("verl-teacher-parallelism")
    assert [run.fact(f"{kind}_parallel") for kind in ("tensor", "data", "expert")] == [None] * 3


@pytest.mark.parametrize("case", ["wandb-binary-read-as-text", "wandb-folder-skipped"])
def test_of_a_wandb_folder_only_the_console_is_read(case):
    run = read(case)
    assert (run.name[-9:], run.training_steps.tolist()) == ("-abcd1234", list(range(1, 13)))
    assert [file.name for file in run.files] == ["output.log"]


@pytest.mark.parametrize("lines", [log.megatron, log.verl])
def test_a_flag_that_contradicts_the_log_wins_with_a_warning(lines):
    run = read_lines(lines(Job()), devices=1, global_batch_size=64)
    assert run.fact("devices") == 1
    assert [notice for notice in run.notices if "log says" in notice] == [
        "devices 1 was used, but the log says 16. If the log is right, leave --devices out"
    ]


def test_what_mindformers_really_wrote_under_msrun():
    folder = FIXTURES / "mindformers-msrun"
    text = (folder / "output/msrun_log/worker_1.log").read_text()
    (run,) = swanlab_ext.read_runs(folder, seq_length=32)
    assert (run.format, run.state, run.training_steps.tolist()) == ("mindformers", "finished", list(range(1, 13)))
    assert run.get("train/loss").values.tolist() == [float(x) for x in re.findall(r"loss:\[([\d.]+)/", text)]
    assert run.get("train/grad_norm").values.tolist() == [float(x) for x in re.findall(r"_norm: \[([\d.]+)]", text)]
    assert run.get(TOKENS).values.tolist() == [32 * float(x) for x in re.findall(r"([\d.]+) samples/s/p", text)]
    assert (list(points(run, "events/checkpoint")), run.config["optimizer.betas"]) == ([6, 12], [0.9, 0.999])
    assert [run.fact(name) for name in ("devices", "global_batch_size", "trainable_parameters")] == [2, 4, None]
    (from_info_logs,) = swanlab_ext.read_runs(folder / "output/log")
    assert (from_info_logs.id, from_info_logs.fact("devices")) == (run.id, 2)


def test_a_sweep_that_is_named_like_ranks_is_four_runs():
    for seed, rank in enumerate((8, 16, 32, 64)):
        write(Path(f"sweep/rank_{rank}/train.log"), log.mindformers(Job(devices=128, seed=seed)))
    assert {run.name for run in swanlab_ext.read_runs("sweep")} == {f"sweep-rank_{rank}" for rank in (8, 16, 32, 64)}


@pytest.mark.parametrize("change", [{"ms": 9000}, {"batch": 32}], ids=["another pace", "other settings"])
def test_content_must_confirm_that_numbered_folders_are_ranks(change):
    for rank in range(4):
        job = Job(seed=rank, **(change if rank == 3 else {}))
        write(Path(f"sweep/rank_{rank}/train.log"), log.megatron(job))
    assert len(swanlab_ext.read_runs("sweep")) > 1


def test_a_second_framework_in_one_log_is_a_second_run():
    first = [*log.megatron(Job(last=8))]
    second = [*log.verl(Job(last=5)), *log.traceback("RuntimeError: NPU out of memory")]
    runs = {run.format: run for run in swanlab_ext.read_runs(write(Path("train.log"), first, second))}
    assert {name: (run.state, len(run.training_steps)) for name, run in runs.items()} == {
        "mindspeed-llm": ("aborted", 8),
        "verl": ("crashed", 5),
    }
    assert runs["mindspeed-llm"].id == read_lines(first).id
    assert not any("iteration" in text for _, _, text in runs["verl"].console)


def test_a_job_that_logs_in_two_formats_at_once_is_one_run():
    pairs = zip(log.megatron_steps(Job()), log.verl_sft(Job()), strict=False)
    assert noticed(read_lines(line for pair in pairs for line in pair), "between its steps were left out")


def test_a_log_of_nothing_but_nan_does_not_stop_the_others():
    write(Path("jobs/a/train.log"), ["step:1 - critic/score/mean:nan"])
    shutil.copytree(FIXTURES / "megatron", "jobs/b")
    result = cli("backfill", "jobs")
    assert "no finite number" in result.stderr and "imported" in result.stdout


@pytest.mark.slow
def test_one_warning_for_each_kind():
    job = Job(100, last=8)
    for launch in range(20):
        for node in range(4):
            lines = log.megatron_header(job) if node == 0 else log.megatron_steps(job) if node == 3 else ["ready"]
            write(Path(f"jobs/a/logs/m-{job.start:%Y%m%d%H%M%S}-run_log-4-{node}.txt"), lines, [" iteration 1/ 9 | x"])
        job = job.resumed(job.last - 2, last=job.last + 4)
        write(Path(f"jobs/b{launch}/train.log"), log.megatron_steps(replace(job, seed=launch, first=1, total=200)))
        write(Path(f"jobs/c{launch}/train.log"), log.megatron_header(job))
        write(Path(f"jobs/src/module{launch}.py"), ["pass"])
    assert len(cli("backfill", "jobs").stderr.splitlines()) <= 6
    assert cli("backfill", "jobs", "--dry-run").stdout.count("module") == 3
    assert json.dumps(cli_json("backfill", "jobs", "--dry-run")).count("module") == 20
