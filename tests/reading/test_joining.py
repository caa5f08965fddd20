"""Launches are joined only on evidence, and a followed job gets the id that a finished one gets."""

import os
import random
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import synthetic as log
from support.events import megatron_events
from support.following import Following, assert_as_backfill_makes_it
from support.logs import noticed, points, read_lines
from synthetic import Job, write

import swanlab_ext
from swanlab_ext.language import has_code
from swanlab_ext.model.notices import CANNOT_COMPUTE, DIED_BEFORE_FIRST_STEP
from swanlab_ext.reading.job_reader import JobReader
from swanlab_ext.reading.options import ReadOptions
from swanlab_ext.reading.sources.jobs import find_jobs
from swanlab_ext.reading.sources.scratch import Scratch
from swanlab_ext.reading.throughput import add_lost_facts, apply_flags

JOB = Job(40)
TOKENS = "perf/tokens_per_s_per_device"
LATER = JOB.start + timedelta(days=1)


class Reader:
    """Reads the one job in ./job, again and again."""

    def __init__(self):
        self.reader = None

    def read(self, final=False):
        (job,), _ = find_jobs([Path("job")], Scratch())
        self.reader = self.reader or JobReader(job, ReadOptions(tz="UTC"))
        self.reader.job = job
        return self.reader.read(final)


def runs_of_job():
    return Reader().read(final=True).runs


def append(name, lines):
    path = Path("job", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(line + "\n" for line in lines)


def folders(load, save=None):
    return {"load": load, "save": save or load}


FROM_START = replace(JOB, last=25)
FROM_20 = replace(JOB, first=21, last=30)
OTHER_FROM_20 = replace(FROM_20, seed=7, start=LATER)
SAME_FROM_20 = replace(FROM_20, last=35, start=LATER)


@pytest.mark.parametrize(
    ("earlier", "its_folders", "later", "later_folders", "count"),
    [
        pytest.param(FROM_20, folders("/a"), OTHER_FROM_20, folders("/b"), 2, id="two models resumed at one step"),
        pytest.param(FROM_20, folders("/a"), SAME_FROM_20, folders("/b"), 2, id="even with equal losses"),
        pytest.param(FROM_20, folders("/0", "/a"), OTHER_FROM_20, folders("/0", "/b"), 2, id="two branches"),
        pytest.param(FROM_20, {}, OTHER_FROM_20, {}, 2, id="no folders are known"),
        pytest.param(FROM_START, folders("/a"), OTHER_FROM_20, folders("/b"), 2, id="another model's checkpoint"),
        pytest.param(FROM_20, folders("/a"), OTHER_FROM_20, folders("/a"), 1, id="tried again from one folder"),
        pytest.param(FROM_20, {}, SAME_FROM_20, {}, 1, id="tried again with the same losses"),
        pytest.param(FROM_START, folders("/a"), OTHER_FROM_20, folders("/a/", "/b"), 1, id="it loads what was saved"),
        pytest.param(FROM_START, folders("/a"), OTHER_FROM_20, folders("/a/step_20", "/b"), 1, id="one checkpoint"),
        pytest.param(FROM_20, folders("/a"), OTHER_FROM_20, folders("/a/gated"), 2, id="a model in a subfolder"),
    ],
)
def test_a_resume_needs_evidence(earlier, its_folders, later, later_folders, count):
    write(Path("job/2340717.out"), log.megatron(earlier, **its_folders))
    write(Path("job/2340722.out"), log.megatron(later, **later_folders))
    runs = runs_of_job()
    assert len(runs) == count
    assert noticed(runs[-1], "nothing shows that it continues 2340717.out") == (count == 2)
    if count == 2:
        for run, job in zip(runs, (earlier, later), strict=True):
            assert points(run, "train/loss") == {step.number: step.loss for step in job.steps()}


def test_a_checkpoint_that_was_moved_is_known_by_the_losses_that_repeat():
    steps = list(log.megatron_steps(replace(JOB, start=LATER)))
    write(Path("job/2340717.out"), log.megatron(FROM_START, **folders("/a")))
    write(Path("job/2340722.out"), log.megatron_header(SAME_FROM_20, **folders("/moved")), steps[20:])
    (run,) = runs_of_job()
    assert run.fact("resumed_from") == 20


def test_two_models_that_one_script_resumes_in_turn_are_two_runs():
    write(Path("job/all.log"), log.megatron(FROM_20, **folders("/a")), log.megatron(OTHER_FROM_20, **folders("/b")))
    assert len(runs_of_job()) == 2


@pytest.mark.parametrize("rows", [1, 2, 40])
def test_equal_losses_at_other_speeds_are_two_runs_though_they_ran_together(rows):
    for name, ms in (("fused", 4000), ("plain", 4100)):
        write(Path("job", f"{name}_node1.log"), log.megatron(replace(JOB, ms=ms, last=rows)))
    assert len(runs_of_job()) == 2


def test_an_event_file_that_shares_only_the_first_row_is_kept_apart_and_waits():
    write(Path("job/train.log"), log.megatron(replace(JOB, last=30)))
    megatron_events(Path("job/tensorboard"), replace(JOB, last=1))
    followed = Reader().read()
    assert (len(followed.runs), followed.is_waiting, followed.passed_over) == (1, True, [])
    text, events = runs_of_job()
    assert "train/params_norm" not in text.series
    assert noticed(events, "Only its first step can be compared with train.log")


def test_the_state_of_another_run_with_the_same_first_row_is_not_dropped():
    first, *others = (step.loss for step in JOB.steps())
    write(Path("job/trainer_state.json"), log.trainer_state(JOB))
    rerun = "\n".join(log.trainer_state(replace(JOB, last=10))).replace(f'"loss": {others[0]},', '"loss": 9.0,')
    write(Path("job/checkpoint-10/trainer_state.json"), [rerun])
    write(Path("job/checkpoint-20/trainer_state.json"), log.trainer_state(replace(JOB, last=20)))
    assert sorted(run.get("train/loss").values[:2].tolist() for run in runs_of_job()) == [
        [first, others[0]],
        [first, 9],
    ]


def lines_by_step(job, rank, stages):
    """Return a rank's header, and then the lines of each step. Each rank times its own steps."""
    pieces = [[]]
    for line in log.mindformers(replace(job, ms=job.ms + rank), rank, stages):
        if "step:[" in line:
            pieces.append([])
        pieces[-1].append(line)
    return pieces


@pytest.mark.parametrize("stages", [1, 2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_whichever_rank_prints_first_a_followed_job_has_one_id(stages, seed):
    job = Job(8, devices=4, last=3)
    shuffler = random.Random(seed)
    reader = Reader()
    ids = set()
    for launch in (job, job.resumed(2, last=5)):
        for pieces in zip(*(lines_by_step(launch, rank, stages) for rank in range(4)), strict=True):
            for rank in shuffler.sample(range(4), 4):
                append(f"msrun_log/worker_{rank}.log", pieces[rank])
                # The second is a follower that was started again.
                ids |= {run.id for one in (reader, Reader()) for run in one.read().runs}
    (whole,) = runs_of_job()
    (followed,) = reader.read().runs
    assert (ids, whole.fact("restarts")) == ({whole.id}, 1)
    assert points(followed, "train/loss") == points(whole, "train/loss")


@pytest.mark.slow
@pytest.mark.parametrize("order", [(0, 3, 1, 2), (1, 0, 2, 3)], ids=["early stage first", "middle stage first"])
def test_a_pipeline_job_is_one_experiment_though_it_and_its_follower_restart(order):
    job = Job(6, devices=4, last=3)
    following = Following()
    for launch in (job, job.resumed(2)):
        for step, pieces in enumerate(zip(*(lines_by_step(launch, rank, 4) for rank in range(4)), strict=True)):
            for rank in order:
                following.add(pieces[rank], Path(f"jobs/job/msrun_log/worker_{rank}.log"))
                if step == 1 and rank == order[0]:
                    following.kill()
                    following = following.again()
    following.settle()
    following.close()
    assert_as_backfill_makes_it(but="config")


@pytest.mark.parametrize("reason", ["minutes of steps", "an error", "silence"])
def test_an_early_stage_does_not_wait_for_ever(reason):
    header, first, *others = lines_by_step(replace(JOB, devices=2, last=35), 0, stages=2)
    append("msrun_log/worker_0.log", header + first)
    reader = Reader()
    waiting = reader.read()
    assert (waiting.runs, [file.name for file in waiting.starting]) == ([], ["worker_0.log"])
    if reason == "silence":
        os.utime("job/msrun_log/worker_0.log", (time.time() - 700,) * 2)
    else:
        append("msrun_log/worker_0.log", log.traceback("OSError: lost") if reason == "an error" else sum(others, []))
    reading = reader.read()
    assert (len(reading.runs), reading.is_waiting) == (1, False)


def test_a_relaunch_is_starting_and_an_evaluation_that_ended_is_not():
    write(Path("job/train.log"), log.megatron(FROM_START), log.megatron_header(JOB.resumed(20)))
    write(Path("job/evaluate.log"), log.megatron_header(Job(7, start=LATER)), log.megatron_end(Job(7, start=LATER)))
    assert [file.name for file in Reader().read().starting] == ["train.log"]


def test_a_job_whose_steps_cannot_be_read_did_not_die_before_its_first():
    rows = [str({"loss": step.loss}) for step in JOB.steps()]
    write(Path("job/train.log"), rows, log.traceback("RuntimeError: NPU out of memory"))
    reading = Reader().read(final=True)
    ((entry,), (failed,)) = reading.passed_over, reading.runs
    assert failed.has_unread_steps and not has_code(entry.reason, DIED_BEFORE_FIRST_STEP)
    assert "out of memory" in entry.reason


@pytest.mark.parametrize(("tz", "fact"), [("Asia/Shanghai", "Asia/Shanghai"), ("UTC-3:30", "-03:30"), (None, None)])
def test_a_run_keeps_the_zone_of_its_clock(tz, fact):
    assert read_lines(log.megatron(JOB), tz=tz).fact("time_zone") == fact


def test_an_rl_run_gets_the_common_keys():
    run = read_lines(["step:1 - critic/score/mean:0.5 - actor/entropy:0.25"])
    assert points(run, "rl/entropy") == {1: 0.25}


@pytest.mark.parametrize("give", [add_lost_facts, apply_flags])
@pytest.mark.parametrize("lines", [log.megatron, log.llm_fsdp2, log.mindformers])
def test_facts_that_come_late_give_the_throughput_of_the_whole_log(lines, give):
    whole = read_lines(lines(JOB))
    run = read_lines(line for line in lines(JOB) if "iteration " in line or "step:[" in line or "samples/s/p" in line)
    assert TOKENS not in run.series
    give(run, {"devices": JOB.devices, "seq_length": JOB.length, "global_batch_size": JOB.batch})
    assert points(run, TOKENS) == points(whole, TOKENS)
    assert run.fact("tokens_formula") == whole.fact("tokens_formula")
    assert not any(has_code(notice, CANNOT_COMPUTE) for notice in run.notices)


def test_a_bug_in_a_parser_shows_its_traceback_on_request(monkeypatch, capsys):
    write(Path("job/train.log"), log.megatron(JOB))
    monkeypatch.setattr("swanlab_ext.formats.megatron.log.Megatron.derive", lambda run: {}["x"])
    (entry,) = Reader().read().passed_over
    assert "SWANLAB_EXT_DEBUG=1" in entry.reason and not capsys.readouterr().err
    monkeypatch.setenv("SWANLAB_EXT_DEBUG", "1")
    Reader().read()
    assert "in derive_launches" in capsys.readouterr().err


def modelarts_job(name, job, **settings):
    """Write two nodes' logs. The first has the settings, and the last the steps."""
    write(Path("job", f"modelarts-job-{name}-worker-0.log"), log.megatron_header(job, **settings))
    write(Path("job", f"modelarts-job-{name}-worker-1.log"), log.megatron_steps(job))


@pytest.mark.parametrize(
    ("earlier", "later", "count"),
    [
        pytest.param(FROM_START, OTHER_FROM_20, 1, id="it goes on"),
        pytest.param(replace(JOB, last=5), OTHER_FROM_20, 2, id="steps are missing between them"),
        pytest.param(replace(FROM_20, last=None), OTHER_FROM_20, 2, id="the earlier one finished"),
        pytest.param(replace(FROM_20, spike_at=21), OTHER_FROM_20, 2, id="it loaded other weights"),
    ],
)
def test_a_platforms_jobs_may_all_use_one_folder_name(earlier, later, count):
    modelarts_job("aaaa", earlier, **folders("/cache/output"))
    modelarts_job("bbbb", later, **folders("/cache/output"))
    runs = runs_of_job()
    assert [run.fact("devices") for run in runs] == [JOB.devices] * count


def test_a_node_log_and_its_ranks_logs_are_one_launch():
    job = replace(JOB, devices=2)
    for rank in range(2):
        lines = list(log.mindformers(replace(job, ms=job.ms + rank), rank, stages=2))
        write(Path("job", f"modelarts-job-aaaa-proc-rank-{rank}-device-{rank}.txt"), lines)
    write(Path("job/modelarts-job-aaaa-worker-0.log"), log.mindformers(job, 0, stages=2))
    (run,) = runs_of_job()
    assert points(run, "train/loss") == {step.number: step.loss for step in job.steps()}


def test_a_job_that_died_lends_its_settings_to_no_other_job_of_the_platform():
    write(Path("job/modelarts-job-aaaa-worker-0.log"), log.megatron_header(JOB), log.traceback("OSError: no data"))
    write(Path("job/modelarts-job-bbbb-worker-1.log"), log.megatron_steps(JOB))
    reading = Reader().read(final=True)
    assert ([run.fact("devices") for run in reading.trained], len(reading.runs)) == ([None], 2)


def test_torchruns_attempts_on_two_nodes_are_one_run():
    """Neither the job's first rank nor its last is the first or last by name."""
    for attempt, job in enumerate((FROM_START, JOB.resumed(20))):
        logs = {("zzzzzzzz", 0): log.megatron_header(job), ("aaaaaaaa", 1): log.megatron_steps(job)}
        for tree in ("aaaaaaaa", "zzzzzzzz"):
            for rank in range(2):
                path = Path("job", f"none_{tree}", f"attempt_{attempt}", str(rank), "stdout.log")
                write(path, logs.get((tree, rank), ["ready"]))
    (run,) = runs_of_job()
    assert (run.fact("restarts"), len(run.get(TOKENS)), run.state) == (1, JOB.total, "finished")


def split_console(last_step=200):
    """Write a Trainer's console as SLURM does. It logs every 10 steps of 200."""
    steps = range(10, last_step + 1, 10)
    rows = [{"loss": 2 - step / 200, "learning_rate": 0.0001, "epoch": step / 200} for step in steps]
    bars = []
    for step in (0, *steps):
        bar = f"{step // 2:3d}%|#    | {step}/200 [{step // 15:02d}:{step * 4 % 60:02d}<00:00,  4.00s/it]"
        bars += [bar, " " * 40, bar] if step else [bar]
    write(Path("job/7.out"), map(str, rows))
    write(Path("job/7.err"), bars)
    return {step: row["loss"] for step, row in zip(steps, rows, strict=True)}


def test_a_console_in_two_streams_is_one_run():
    losses = split_console()
    reading = Reader().read(final=True)
    (run,) = reading.runs
    assert (points(run, "train/loss"), run.state, reading.passed_over) == (losses, "finished", [])


def test_a_split_console_that_died_has_its_steps_and_its_error():
    losses = split_console(last_step=120)
    write(Path("job/7.err"), log.traceback("RuntimeError: NPU out of memory"), mode="a")
    reading = Reader().read(final=True)
    (run,) = reading.runs
    assert (points(run, "train/loss"), run.state) == (losses, "crashed")


@pytest.mark.parametrize("order", [1, -1])
def test_a_trainers_console_and_another_frameworks_job_in_one_log_are_two_runs(order):
    parts = [log.megatron(Job(seed=1)), log.trainer_console(Job())][::order]
    runs = swanlab_ext.read_runs(write(Path("train.log"), *parts))
    assert sorted((run.format, len(run.get("train/loss")), run.state) for run in runs) == [
        ("hf-console", 12, "finished"),
        ("mindspeed-llm", 12, "finished"),
    ]


@pytest.mark.parametrize("names", [("node0.log", "node1.log"), ("settings.log", "steps.log")])
def test_the_clock_tells_which_header_belongs_to_another_logs_steps(names):
    early = replace(JOB, start=JOB.start - timedelta(days=1))
    late = replace(JOB, start=LATER, first=21)
    for name, job in (("early", early), ("right", JOB), ("late", late)):
        append(names[0], log.megatron_header(job, wanted=name))
    append(names[1], log.megatron_steps(FROM_START))
    (run,) = runs_of_job()
    assert (run.config["wanted"], run.fact("resumed_from")) == ("right", None)
