"""swanlab-ext.yaml and --exclude."""

import shutil
from pathlib import Path

import pytest
import synthetic as log
from support.commands import cli, cli_json
from support.following import Following
from support.stored import stored_run, stored_runs
from synthetic import Job, write

import swanlab_ext

FILE = Path("jobs/swanlab-ext.yaml")
TEAM = """\
# Our jobs
- jobs: "*"
  tz: +08:00
  set: {device: Ascend 910B3, cann_version: 8.10}
- jobs: "{owner}/{model}/*"
  group: "{model}"
  tags: ["{owner}"]
- jobs: "ann/*"
  devices: 8
  tags: sft
- jobs: "*/scratch/*"
  exclude: true
"""
JOBS = ("ann/qwen/run1", "bo/llama/run2", "bo/scratch/run3", "loose")


@pytest.fixture
def jobs():
    for seed, folder in enumerate(JOBS):
        write(Path("jobs", folder, "train.log"), log.megatron(Job(seed=seed)))
    FILE.write_text(TEAM)


def names(*arguments):
    return sorted(run["name"] for run in cli_json(*arguments)["runs"])


def test_entries_apply_by_path_in_their_order(jobs):
    assert f"Using {FILE.absolute()}" in cli("backfill", "jobs", "--jobs", 2).stderr
    facts = ("group", "tags", "devices", "cann_version", "time_zone")
    assert {run.name: [run.config.get(f"run/{name}") for name in facts] for run in stored_runs()} == {
        "run1": ["qwen", ["ann", "sft"], 8, "8.10", "+08:00"],
        "run2": ["llama", ["bo"], 16, "8.10", "+08:00"],
        "loose": [None, None, 16, "8.10", "+08:00"],
    }


def test_every_command_and_function_that_reads_logs_uses_the_nearest_file(jobs):
    job = "jobs/ann/qwen/run1"
    assert cli_json("list", job)["runs"][0]["devices"] == 8
    assert cli_json("report", f"{job}/train.log")["runs"][0]["basic"]["device_type"] == "Ascend 910B3"
    assert cli_json("compare", job, "jobs/loose", status=None)["changed_settings"]["run/devices"] == [8, 16]
    assert "Using " in cli("export", job).stderr
    assert [run.fact("devices") for run in swanlab_ext.read_runs(job)] == [8]
    Path(job, FILE.name).write_text('- {jobs: "*", devices: 2}')
    assert [(run.fact("devices"), run.fact("group")) for run in swanlab_ext.read_runs(job)] == [(2, None)]


def test_config_names_a_file_that_may_lie_elsewhere(jobs):
    Path("elsewhere").mkdir()
    shutil.move(FILE, "elsewhere/team.yml")
    assert names("list", "jobs", "--config", "elsewhere/team.yml") == ["loose", "run1", "run2"]
    assert "none.yml cannot be read" in cli("list", "jobs", "--config", "none.yml", status=2).stderr


def test_a_dry_run_shows_what_applied_and_what_was_excluded(jobs):
    shown = cli("backfill", "jobs", "--dry-run").stdout
    assert (
        "run1\n  With: tz=+08:00, group=qwen, devices=8, device_type=Ascend 910B3, " in shown
        and "tags=ann sft" in shown
    )
    assert f"scratch/run3: it is excluded by {FILE.absolute()}" in shown
    assert "usually not logs" not in shown


def test_an_entry_that_matches_no_job_gets_one_warning(jobs):
    FILE.write_text(TEAM + "- {jobs: ann/qwne/*, devices: 4}\n")
    warning = f"{FILE.absolute()}, line 13: No job matches this entry."
    for command in (["backfill", "jobs"], ["backfill", "jobs"], ["list", "jobs/ann"], ["report", "jobs", "jobs/ann"]):
        printed = cli(*command).stderr
        assert (printed.count(warning), printed.count("No job matches")) == (1, 1)
    with pytest.warns(UserWarning, match="line 13: No job matches"):
        swanlab_ext.list_runs("jobs")
    following = Following()
    following.settle()
    following.add(log.megatron(Job(seed=9)), Path("jobs/ann/new/train.log"))
    assert sum(warning in printed for printed in following.warnings) == 1


def test_an_entry_for_jobs_outside_the_given_paths_gets_no_warning(jobs):
    assert "No job matches" not in cli("list", "jobs/bo", "jobs/loose").stderr
    Path("elsewhere").mkdir()
    Path("elsewhere/team.yml").write_text("- {jobs: run1, devices: 4}\n- {jobs: loose, devices: 2}")
    both = cli("compare", "jobs/ann/qwen/run1", "jobs/loose", "--config", "elsewhere/team.yml", status=None)
    assert "No job matches" not in both.stderr


def test_an_entry_may_name_one_log_of_a_flat_folder():
    for seed, name in enumerate(("llama-1", "qwen-2", "test-3")):
        write(Path(f"jobs/slurm/{name}.out"), log.megatron(Job(seed=seed)))
    FILE.write_text('- {jobs: "slurm/llama-*.out", devices: 4}\n- {jobs: "*/test-*", exclude: yes}')
    assert sorted(run.fact("devices") for run in swanlab_ext.read_runs("jobs")) == [4, 16]


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        *((f"{key}: x", f"There is no key '{key}'") for key in ("on_alert", "notify", "mode", "project", "log_dir")),
        ("devices: many", "devices must be a positive whole number"),
        ("devices:", "`devices` needs a value"),
        ("tz: Mars", "There is no time zone"),
        ("format: x", "There is no format"),
        ("patterns: ['(']", "not a valid regular expression"),
        ("set: {colour: red}", "'colour' is not key=value"),
        ("set: device", "`set` must give"),
        ("group: {model}", "in quotes"),
        ('group: "{model}"', "{model} must be a whole folder"),
        ("tags: [a-tag-of-over-twenty-characters]", "1 to 20 characters"),
        ("exclude: scratch", "true or false"),
        ("jobs: other", "given twice"),
        ("tags: *", "not valid YAML"),
    ],
)
def test_a_wrong_entry_is_refused_at_the_start_with_its_line(entry, problem):
    write(Path("jobs/a/train.log"), log.megatron(Job()))
    FILE.write_text(f'- jobs: "*"\n  {entry}\n')
    error = cli("backfill", "jobs", status=2).stderr
    assert f"{FILE.absolute()}, line 2: " in error and problem in error and not Path("swanlog").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_a_file_that_was_pasted_and_saved_on_windows_reads_alike(jobs, encoding):
    pasted = TEAM.replace("  tz", "\ttz").replace("devices: ", "devices:\N{NO-BREAK SPACE}").replace("sft", "微调")
    FILE.write_text(f"```yaml\n# 这是我们团队的训练任务，请不要随意修改。\n{pasted}```", encoding, newline="\r\n")
    assert swanlab_ext.read_runs("jobs/ann")[0].fact("tags") == ["ann", "微调"]


@pytest.mark.parametrize("glob", ["run2", "bo", "bo/*/run2", "*2", "jobs/bo/llama/", "*/llama/*"])
def test_exclude_keeps_a_deleted_run_away(jobs, glob):
    assert names("backfill", "jobs", "--exclude", glob) == ["loose", "run1"]


def test_exclude_takes_no_folder_above_the_given_path_and_any_stored_runs_name(jobs):
    assert names("backfill", "jobs/ann/qwen", "jobs/loose", "--exclude", "ann") == ["loose", "run1"]
    assert names("list", "swanlog", "--exclude", "run1") == ["loose"]


def test_a_follower_takes_in_changes_and_keeps_the_last_good_file(jobs):
    following = Following()
    following.settle()
    assert any("scratch/run3 is left out" in warning for warning in following.warnings)
    FILE.write_text(TEAM + "  devises: 4\n")
    following.add(log.megatron(Job(seed=9)), Path("jobs/ann/new/train.log"))
    following.settle()
    assert sum("line 13: There is no key 'devises'" in warning for warning in following.warnings) == 1
    FILE.write_text(TEAM + "- {jobs: loose, devices: 4}\n")
    following.settle()
    assert {run.name: run.config["run/devices"] for run in stored_runs()} == {
        "run1": 8,
        "run2": 16,
        "new": 8,
        "loose": 4,
    }
    assert following.kinds == ["finished"]


def test_a_running_job_that_becomes_excluded_is_followed_to_its_end():
    following = Following()
    lines = list(log.megatron(Job(40)))
    following.add(lines[:-20])
    FILE.write_text('- {jobs: "*", exclude: true}')
    following.poll()
    following.add(lines[-20:])
    following.settle()
    assert (stored_run().state, following.kinds) == ("finished", ["finished"])
