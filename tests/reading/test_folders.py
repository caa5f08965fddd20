"""Which files make which run."""

import os
import shutil
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import make_logs
import pytest
import synthetic as log
from support.commands import COMMAND, EXAMPLES, FIXTURES, cli, cli_json, run
from support.logs import noticed, points, read_lines
from support.stored import all_bytes, stored_run, stored_runs
from synthetic import Job, write

import swanlab_ext
from swanlab_ext import limits

JOB = Job()


@pytest.fixture
def opened():
    files, listening = [], [True]
    sys.addaudithook(lambda event, details: event == "open" and listening and files.append(str(details[0])))
    yield files
    listening.clear()


def test_a_year_of_jobs_gives_one_uniquely_named_run_each():
    for seed, month in enumerate(("jan", "feb")):
        make_logs.mindspeed_llm(Path("year", month, "qwen"), replace(JOB, seed=seed))
    shutil.copytree(FIXTURES / "layout-llamafactory", "year/微调 任务")
    assert sorted(run.name for run in swanlab_ext.read_runs("year")) == ["feb-qwen", "jan-qwen", "微调 任务"]


def test_unrelated_logs_in_a_flat_folder_stay_apart():
    # The same start time, a rerun with the same seed, names that look like ranks, and a log that begins late.
    jobs = {
        "lora_rank8": JOB,
        "lora_rank16": replace(JOB, seed=1),
        "rerun": replace(JOB, start=JOB.start + timedelta(days=1)),
    }
    for name, job in jobs.items():
        write(Path("flat", f"{name}.log"), log.megatron(job))
    write(
        Path("flat/tail.log"), log.megatron_steps(replace(JOB, total=40, first=10, start=JOB.start + timedelta(days=2)))
    )
    write(
        Path("flat/failed.log"),
        list(log.megatron_header(replace(JOB, total=40)))[:-1],
        log.traceback("OSError: no data"),
    )
    result = cli_json("backfill", "flat")
    assert sorted(run["name"] for run in result["runs"]) == ["lora_rank16", "lora_rank8", "rerun", "tail"]
    assert len({run.id for run in stored_runs()}) == 4
    assert [run["name"] for run in result["runs"] if run["tokens_per_s_per_device"] is None] == ["tail"]


def test_a_resume_continues_the_run_whose_checkpoint_it_loads():
    for seed, name in enumerate("ab"):
        write(Path("flat", f"{name}.log"), log.megatron(replace(JOB, seed=seed, last=8), save=f"/ckpt/{name}"))
    write(Path("flat/c.log"), log.megatron(JOB.resumed(5), load="/ckpt/a", save="/ckpt/a"))
    assert {run.name: run.state for run in swanlab_ext.read_runs("flat")} == {"a": "finished", "b": "aborted"}


def test_appended_logs_of_two_nodes_pair_up_launch_by_launch():
    cut, wider = replace(JOB, last=8), replace(JOB.resumed(5), devices=32)
    write(Path("job/node0/train.log"), log.megatron_header(cut), log.megatron_header(wider))
    write(Path("job/node1/train.log"), log.megatron_steps(cut), log.megatron_steps(wider))
    (joined,) = swanlab_ext.read_runs("job")
    expected = {step.number: job.tokens_per_device(step) for job in (cut, wider) for step in job.steps()}
    assert points(joined, "perf/tokens_per_s_per_device") == pytest.approx(expected)


def test_every_nodes_copy_of_the_steps_is_one_run():
    for node in range(2):
        write(Path("job/logs", f"m-2026030209000{node}-run_log-2-{node}.txt"), log.llm_fsdp2(JOB))
    write(Path("verl/run.log"), log.verl(JOB))
    write(Path("verl/grpo.jsonl"), log.verl_file(JOB))
    assert [len(run.files) for run in swanlab_ext.read_runs(["job", "verl"])] == [2, 2]


def test_only_the_first_and_last_of_many_ranks_are_parsed():
    make_logs.mindformers(Path("job"), Job(devices=16), stages=2)
    (joined,) = swanlab_ext.read_runs("job")
    assert {Path(file).name for file in joined.sources if "worker_" in file} == {"worker_0.log", "worker_15.log"}


def test_an_error_is_found_in_any_rank_but_not_from_an_earlier_launch():
    make_logs.mindformers(Path("job"), Job(devices=4, last=5))
    errors = Path("job/output/log/rank_2/error.log")
    write(errors, [f"[ERROR] 2026-03-01 09:00:00,000 [x] wrapper: {log.traceback('')[0]}", "OSError: old"])
    assert swanlab_ext.read_runs("job")[0].state == "aborted"
    write(
        errors,
        [f"[ERROR] 2026-03-02 09:05:00,000 [x] wrapper: {log.traceback('')[0]}", "RuntimeError: device lost"],
        mode="a",
    )
    (crashed,) = swanlab_ext.read_runs("job")
    assert (crashed.state, "device lost" in crashed.error) == ("crashed", True)


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        (["slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-03-02T09:01:00 ***"], "aborted"),
        (["[exiting program at iteration 8] datetime: 2026-03-02 09:01:00 "], "aborted"),
        (log.traceback("KeyboardInterrupt"), "aborted"),
        (["Exception ignored in: <function f>", *log.traceback("OSError: closed")], "aborted"),
        (["[ERROR] 2026-03-02-09:01:00 (PID:1, Device:3, RankID:-1) ERR99999 UNKNOWN"], "crashed"),
        ([*log.traceback("OSError: retried"), *log.megatron_steps(replace(JOB.resumed(8), last=9))], "aborted"),
    ],
)
def test_final_states(ending, state):
    assert read_lines(log.megatron(replace(JOB, last=8)), ending).state == state


def test_weights_data_pipes_and_loops_are_passed_over(opened):
    shutil.copytree(FIXTURES / "layout-verl", "job")
    closed = ["model.safetensors", "data/gsm8k.jsonl", "saved_checkpoints/global_step_5/extra.txt"]
    for name in closed:
        write(Path("job", name), ["step:1 - critic/score/mean:0.5"])
    os.mkfifo("job/pipe.log")
    os.symlink("..", "job/logs/loop")
    os.symlink("itself", "job/itself")
    opened.clear()
    result = cli("backfill", "job", "--dry-run")
    assert not [file for file in opened if file.endswith(tuple(closed))]
    for expected in (
        "run_log-N2-WS16.txt",
        "suggests weights",
        "global_step_5: folders of this name",
        "it is a pipe",
        "loop: it is a link",
    ):
        assert expected in result.stdout
    assert not Path("swanlog").exists()


def test_one_bad_job_does_not_stop_the_others():
    shutil.copytree(FIXTURES / "megatron", "jobs/good")
    write(Path("jobs/bad/trainer_state.json"), ['{"log_history": [{"step": 1, "lo'])
    assert "not whole JSON" in cli("backfill", "jobs", status=1).stderr
    assert stored_run().name == "good"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        ("folder", "holds no log"),
        (bytes(range(256)) * 9, "binary"),
        (b"", "empty"),
        (b"hello\n", "no training step"),
    ],
)
def test_bad_input_gets_one_sentence_and_no_experiment(content, cause):
    if content == "folder":
        Path("input").mkdir()
    elif content is not None:
        Path("input").write_bytes(content)
    (message,) = cli("backfill", "input", status=1).stderr.splitlines()
    assert cause in message and "input" in message
    assert not Path("swanlog").exists()


@pytest.mark.parametrize(
    "flags",
    [
        ["--tz", "Mars"],
        ["--format", "x"],
        ["--mode", "x"],
        ["--project", "a b"],
        ["--tag", "t" * 21],
        ["--devices", "0"],
    ],
)
def test_wrong_usage_is_status_2(flags):
    assert "Error" in cli("backfill", FIXTURES / "megatron", *flags, status=2).stderr


def test_the_console_is_kept_without_secrets_or_left_out():
    secrets = ["export HF_TOKEN=made-up-1", "reading s3://user:made-up-2@bucket/x", "echo made-up-key-3"]
    write(Path("job/train.log"), secrets, log.megatron(replace(JOB, last=3), wandb_api_key="made-up-key-3"))
    write(Path("job/train.log"), log.traceback("ValueError: bad key made-up-key-3"), mode="a")
    cli("backfill", "job", "--mode", "local")
    assert "export HF_TOKEN=***" in stored_run().console
    assert b"made-up" not in all_bytes()
    cli("backfill", "job", "--no-console")
    assert stored_run().console == []


@pytest.mark.slow
def test_a_huge_console_keeps_its_head_and_tail():
    huge = read_lines(log.megatron(Job(12_000)))
    texts = [text for _, _, text in huge.console]
    assert len(texts) == 2 * limits.CONSOLE_END_LINES + 1
    assert (texts[0], "training is done" in texts[-1]) == (log.NOTICE, True)
    assert noticed(huge, "the first and last 5,000 are kept")


def test_the_table_and_the_flags():
    flags = ["--name", "[red]x", "--group", "g", "--tag", "a", "--tag", "b", "--project", "p", "--workspace", "w"]
    table = cli("backfill", FIXTURES / "layout-llamafactory", *flags).stdout
    assert table.splitlines()[-1].split()[:4] == ["[red]x", "llamafactory", "1-12", "1.397"]
    stored = stored_run()
    assert (stored.start.project, stored.start.workspace, stored.start.group, stored.start.tags) == (
        "p",
        "w",
        "g",
        ["a", "b", "llamafactory"],
    )
    picture = stored.folder / "media" / "image" / stored.media["plots/training_loss"][12][0]
    assert picture.read_bytes() == (FIXTURES / "layout-llamafactory" / "training_loss.png").read_bytes()


@pytest.mark.slow
def test_the_mode_is_local_unless_the_dashboard_is_missing(monkeypatch):
    monkeypatch.delenv("SWANLAB_MODE")
    assert swanlab_ext.backfill_runs(EXAMPLES / "logs" / "verl-grpo").mode == "local"
    hidden = "import sys; sys.modules['swanboard'] = None; from swanlab_ext.cli import main; main()"
    done = run(sys.executable, "-c", hidden, "backfill", FIXTURES / "megatron", "--log-dir", "other")
    assert "swanlab-ext[dashboard]" in done.stderr
    assert not Path("other/runs.swanlab").exists()


@pytest.mark.parametrize("command", [[], ["backfill"], ["compare"]])
@pytest.mark.slow
def test_help_imports_neither_swanlab_nor_the_analysis(command):
    imports = run(COMMAND[0], "-X", "importtime", *COMMAND[1:], *command, "--help").stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in modules
    assert not {"swanlab", "swanlab_ext.analysis.assessment"} & modules
    assert ("numpy" in modules) == bool(command)  # a command's help lists the formats


@pytest.mark.parametrize(("adapter", "framework"), [("transformers", "transformers"), ("paddlenlp", "paddle")])
@pytest.mark.slow
def test_an_adapter_without_its_framework_names_the_extra(adapter, framework):
    code = f"import sys; sys.modules['{framework}'] = None; import swanlab_ext.integration.{adapter}"
    assert f"pip install 'swanlab-ext[{adapter}]'" in run(sys.executable, "-c", code, status=1).stderr
