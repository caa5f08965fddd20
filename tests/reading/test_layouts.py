"""What the names of a platform's files tell, and the runs that follow from it. All logs here are synthetic."""

import json
import os
import shutil
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli_json
from support.logs import all_points
from synthetic import Job, write

import swanlab_ext
from swanlab_ext.reading.job_reader import JobReader
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources import walk
from swanlab_ext.reading.sources.flat_folders import split_job
from swanlab_ext.reading.sources.folder_names import name_of_folder
from swanlab_ext.reading.sources.jobs import JobFinder, find_jobs
from swanlab_ext.reading.sources.scratch import Scratch
from swanlab_ext.reading.sources.source import Source

JOB = Job()
NEXT_DAY = replace(JOB, seed=1, start=JOB.start + timedelta(days=1))
UID = "0a1b2c3d-0000-4000-8000-0123456789ab"
DEVICE_ERROR = (
    "[ERROR] RUNTIME(7,python):2026-03-02-09:03:00.123.456 [device_error_proc.cc:1]7 ProcessStarsCoreErrorInfo:"
    "report error module_name=EZ9999 The error from device(chipId:3, dieId:0), there is an aicore error exception"
)


def jobs_of(*names):
    for name in names:
        write(Path(name), ["a line"])
    with Scratch() as scratch:
        return find_jobs([Path()], scratch)[0]


@pytest.mark.parametrize(
    ("path", "folder", "job", "node", "rank", "is_process"),
    [
        ("/a/log/modelarts-job-1f-worker-2.log", "/a", "modelarts-job-1f", "node-2", 2, False),
        ("/a/modelarts-job-1f/modelarts-job-1f-proc-rank-9-device-1.txt", "/a", "modelarts-job-1f", None, 9, True),
        ("/a/modelarts-job-1f/ascend/process_log/rank_3/plog-1_2.log", "/a", "modelarts-job-1f", None, None, False),
        ("/a/logs/my_run_ab_cd123/attempt_1/3/stderr.log", "/a", None, "ab_cd123", 3, True),
        ("/a/77/none_abcd1234/attempt_0/0/stdout.log", "/a", "77", "abcd1234", 0, True),
        (f"/pods/ml_sft-7b-master-0_{UID}/pytorch/0.log", "/pods/ml_sft-7b", "sft-7b", "master-0", 0, False),
        (f"/pods/ml_sft-1_{UID}/main/2.log", "/pods/ml_sft-1", "sft-1", None, None, False),
        ("/a/sft-worker-1/logs/train.log", "/a/sft", None, "worker-1", 1, False),
        ("/a/output/log/rank_5/info.log", "/a", None, None, 5, True),
        ("/a/log/workerlog.3", "/a", None, None, 3, True),
        ("/a/logs/run_log-N2-R1-WS16.txt", "/a", None, "node-1", 1, False),
        ("/a/exp_lr_1e-4/seed/0.log", "/a/exp_lr_1e-4/seed", None, None, None, False),
    ],
)
def test_what_a_name_tells(path, folder, job, node, rank, is_process):
    source = Source(Path(path), (Path(path),))
    told = source.job_folder, source.job, source.node, source.rank, source.is_process_log
    assert told == (Path(folder), job, node, rank, is_process)


@pytest.mark.parametrize(
    ("output", "errors"),
    [
        ("slurm-7.out", "slurm-7.err"),
        ("sft.o7", "sft.e7"),
        ("stdout.log", "stderr.log"),
        ("sft.log", "sft.err"),
        ("output_7.txt", "error_7.txt"),
        ("sft.out.log", "sft.err.log"),
    ],
)
def test_two_streams_are_one_console(output, errors):
    (job,) = jobs_of(output, errors, "slurm-8.err", "sft.e8", "layout.log")
    paired = {s.path.name: (s.stream, s.other_stream.name) for s in job.sources if s.other_stream}
    assert paired == {output: ("out", errors), errors: ("err", output)}
    assert len({source.launch for source in job.sources}) == 4


def modelarts_job(name, job):
    write(Path(f"obs/modelarts-job-{name}-worker-0.log"), log.megatron_header(job))
    write(Path(f"obs/modelarts-job-{name}-worker-1.log"), log.megatron_steps(job))
    write(Path(f"obs/modelarts-job-{name}-proc-rank-0-device-0.txt"), log.megatron_header(job))
    write(Path(f"obs/modelarts-job-{name}-proc-rank-15-device-7.txt"), log.megatron_steps(job))


def test_each_modelarts_job_of_a_folder_has_its_own_ending():
    modelarts_job("a", replace(JOB, last=8))
    write(Path("obs/modelarts-job-a/ascend/process_log/rank_3/debug/plog/plog-7_1.log"), [DEVICE_ERROR])
    modelarts_job("b", replace(NEXT_DAY, last=8))
    write(Path("obs/modelarts-job-c-proc-rank-0-device-0.txt"), log.traceback("OSError: no data"))
    expected = [("modelarts-job-a", "crashed"), ("modelarts-job-b", "aborted")]
    with pytest.warns(UserWarning, match="no data"):
        runs = swanlab_ext.read_runs("obs")
    assert [(run.name, run.state) for run in runs] == expected
    assert runs[0].failure.rank == 3
    assert [len(split_job(job, ReadOptions())) for job in jobs_of()] == [3]
    stored = cli_json("backfill", "obs")["runs"]
    assert [(run["id"], run["name"], run["state"]) for run in stored] == [(r.id, r.name, r.state) for r in runs]


def test_a_modelarts_job_that_resumes_another_is_the_same_run():
    modelarts_job("b", replace(JOB, last=8))
    modelarts_job("a", JOB.resumed(5))
    (run,) = cli_json("backfill", "obs")["runs"]
    assert run["state"] == "finished"


def torchrun_tree(folder, made_at, streams):
    for rank in range(2):
        for stream in ("stdout", "stderr"):
            write(Path(folder, "attempt_0", str(rank), f"{stream}.log"), streams.get((rank, stream), []))
    os.utime(Path(folder, "attempt_0"), (made_at, made_at))


@pytest.mark.parametrize("is_packed", [False, True])
def test_torchruns_trees_are_nodes_if_made_together_and_else_launches(is_packed):
    death = {(rank, "stderr"): log.traceback("OSError: no data") for rank in range(2)}
    job = replace(JOB, devices=4, last=8)
    torchrun_tree("sft/logs/none_aaaaaaaa", 1e9, death)
    torchrun_tree("sft/logs/none_dddddddd", 1e9 + 2, death)
    torchrun_tree("sft/logs/none_cccccccc", 1e9 + 90, {(0, "stdout"): log.megatron_header(job)})
    torchrun_tree("sft/logs/none_bbbbbbbb", 1e9 + 91, {(1, "stdout"): log.megatron_steps(job)})
    path = shutil.make_archive("sft", "tar", ".", "sft") if is_packed else "sft"
    result = cli_json("report", path)
    assert [run["state"] for run in result["runs"]] == ["aborted"]
    assert len(result["failed_jobs"]) == 1
    with pytest.warns(UserWarning, match="no data"):
        assert swanlab_ext.read_runs(path)[0].fact("seq_length") == 4096


@pytest.mark.parametrize("pod", [f"ml_sft-{{}}_{UID}/main/0.log", "sft-{}/train.log"])
def test_pods_are_one_job(pod):
    write(Path("pods", pod.format("master-0")), log.megatron_header(JOB))
    write(Path("pods", pod.format("worker-0")), log.megatron_steps(JOB))
    (run,) = swanlab_ext.read_runs("pods")
    assert run.name.endswith("sft")
    assert "perf/tokens_per_s_per_device" in run.series


def test_a_pods_log_is_read_with_its_dated_parts():
    lines = list(log.megatron(JOB))
    write(Path("whole/train.log"), lines)
    folder = Path(f"pods/ml_sft_{UID}/main")
    write(folder / "0.log.20260302-090000", lines[:-9])
    write(folder / "0.log.20260302-090100", lines[-9:-5])
    write(folder / "0.log", lines[-5:])
    (run,) = swanlab_ext.read_runs("pods")
    assert all_points(run) == all_points(swanlab_ext.read_runs("whole")[0])


def test_wandbs_console_goes_with_the_event_file_that_began_with_it():
    # 1750000000 is 23:06:40 in Beijing. The second run also fits the first event file, but in another zone.
    jobs = jobs_of(
        "wandb/run-20250615_230643-job-1.a/files/output.log",
        "wandb/run-20250616_000638-b/files/output.log",
        "wandb/run-20250616_011111-c/files/output.log",
        "out/a/runs/events.out.tfevents.1750000000.host.1.0",
        "out/b/runs/events.out.tfevents.1750003600.host.1.0",
    )
    consoles = {job.folder.name: [s.job_folder.name[20:] for s in job.sources if not s.is_event_file] for job in jobs}
    assert consoles == {"a": ["job-1.a"], "b": ["b"], "run-20250616_011111-c": ["c"]}


@pytest.mark.parametrize(
    "folder", ["saves/Qwen2.5-7B/lora/sft", "qwen/v0-20260302-090000", "qwen/output", "qwen/freeze/dpo"]
)
def test_a_folder_is_named_as_its_lone_job_is(folder):
    (job,) = jobs_of(f"{folder}/trainer_log.jsonl")
    assert name_of_folder(Path(folder).absolute()) == job.name
    assert job.name.lower().startswith("qwen")


def test_a_folder_is_listed_again_when_its_date_changes_or_after_a_while(monkeypatch):
    def add(name, date):
        write(Path("jobs", name), ["a line"])
        os.utime("jobs", (date, date))

    def found():
        return [source.path.name for job in finder.find()[0] for source in job.sources]

    add("a.log", 1e9)
    with Scratch() as scratch:
        finder = JobFinder([Path("jobs")], scratch)
        assert finder.find()[0] is finder.find()[0]
        add("b.log", 1e9 + 1)
        assert found() == ["a.log", "b.log"]
        add("c.log", 1e9 + 1)  # as in a mounted bucket
        assert found() == ["a.log", "b.log"]
        later = walk.time.monotonic() + 60
        monkeypatch.setattr(walk.time, "monotonic", lambda: later)
        assert found() == ["a.log", "b.log", "c.log"]


def swift_folder(version, steps, resumes=None, total=30, **settings):
    folder = Path(f"out/v{version}-20261001-1{version}0000")
    checkpoint = resumes and f"out/v{resumes[0]}-20261001-1{resumes[0]}0000/checkpoint-{resumes[1]}"
    settings |= {"output_dir": f"/work/{folder}", "resume_from_checkpoint": checkpoint, "seed": version}
    write(folder / "args.json", [json.dumps(settings)])
    rows = ({"loss": 3 / step, "global_step/max_steps": f"{step}/{total}"} for step in steps)
    write(folder / "logging.jsonl", map(json.dumps, rows))


def test_ms_swift_resumes_into_new_folders():
    swift_folder(0, range(1, 14))
    (first,) = swanlab_ext.read_runs("out")
    swift_folder(1, range(11, 15), resumes=(0, 10))
    swift_folder(2, range(11, 31), resumes=(0, 10))
    swift_folder(3, range(31, 41), resumes=(2, 30), total=40)
    swift_folder(4, range(1, 5), resumes=(3, 40), resume_only_model=True, ignore_data_skip=True)
    run, other = swanlab_ext.read_runs("out")
    assert (run.id, run.name, run.state, run.config["seed"]) == (first.id, first.name, "finished", 3)
    assert (run.training_steps.tolist(), run.fact("restarts"), other.last_step) == (list(range(1, 41)), 3, 4)


def test_of_two_stored_runs_that_are_one_the_earlier_goes_on_and_the_later_is_named():
    swift_folder(0, range(1, 14))
    swift_folder(1, range(11, 21), resumes=(0, 10))
    stored = [
        cli_json("backfill", folder, "--log-dir", folder.name)["runs"][0] for folder in sorted(Path("out").iterdir())
    ]
    for run in stored:
        shutil.copytree(run["run_dir"], Path("swanlog", Path(run["run_dir"]).name))
    (joined,) = cli_json("backfill", "out")["runs"]
    assert (joined["id"], joined["first_step"], joined["last_step"]) == (stored[0]["id"], 1, 20)
    assert f"stored apart as {stored[1]['name']}, which is kept" in joined["warnings"][-1]
    assert sorted(run["first_step"] for run in cli_json("list", "swanlog")["runs"]) == [1, 11]


def test_a_second_branch_from_one_of_ms_swifts_checkpoints_is_another_run():
    swift_folder(0, range(1, 14))
    swift_folder(1, range(11, 31), resumes=(0, 10))
    swift_folder(2, range(11, 21), resumes=(0, 10))
    found = [(run.name[-18:], run.last_step, run.config["seed"]) for run in swanlab_ext.read_runs("out")]
    assert found == [("v0-20261001-100000", 30, 1), ("v2-20261001-120000", 20, 2)]


def death_of(rank, local_rank, error, clock="10:00:30"):
    lines = [f"[rank{rank}]: {line}" for line in log.traceback(error)]
    return [*lines, f"  time      : 2026-03-01_{clock}", f"  rank      : {rank} (local_rank: {local_rank})"]


@pytest.mark.parametrize(
    ("rank", "local_rank", "clock", "jobs"),
    [(9, 1, "10:00:35", 1), (0, 0, "10:00:35", 2), (5, 5, "10:00:35", 2), (9, 1, "12:00:00", 2)],
    ids=["nodes", "an array", "an array with another rank's error", "at another time"],
)
def test_numbered_files_are_one_job_if_they_hold_other_ranks_at_one_time(rank, local_rank, clock, jobs):
    write(Path("logs/sft-4711_0.out"), death_of(0, 0, "KeyError: 'labels'"))
    write(Path("logs/sft-4711_1.out"), death_of(rank, local_rank, "RuntimeError: Connection closed by peer", clock))
    failed = cli_json("report", "logs", status=1)["failed_jobs"]
    assert (len(failed), failed[0]["failure"]["message"]) == (jobs, "KeyError: 'labels'")


def test_a_nodes_error_ends_the_run_whose_steps_are_in_another_numbered_file():
    steps = [f"[rank0]: 2026-03-01 10:00:{step:02} step:{step} - train/loss:{3 / step}" for step in range(1, 9)]
    write(Path("logs/sft-4711_0.out"), steps)
    write(Path("logs/sft-4711_1.out"), ["starting"])
    with Scratch() as scratch:
        finder = JobFinder([Path("logs")], scratch)
        finder.find()
        write(Path("logs/sft-4711_1.out"), death_of(9, 1, "KeyError: 'labels'"))
        (job,), _ = finder.find()
        (run,) = JobReader(job, ReadOptions()).read().runs
    assert (run.last_step, run.state, run.failure.rank) == (8, "crashed", 9)
