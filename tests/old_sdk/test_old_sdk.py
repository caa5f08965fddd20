"""The callbacks on a swanlab before 0.10, and what the commands say there."""

import json
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pytest
import swanlab
import yaml
from support.commands import EXAMPLES, ROOT, cli, run
from support.kits import KITS, real_tokens, samples
from support.ranks import JOB, on_two_ranks

import swanlab_ext
from swanlab_ext.store.live.internals import IS_07
from swanlab_ext.store.sdk import release

pytestmark = pytest.mark.skipif(release() >= (0, 10), reason="needs a swanlab before 0.10")


@pytest.fixture(scope="module")
def kit():
    return KITS["transformers"]()


@pytest.fixture(autouse=True)
def paths(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}:{EXAMPLES}")


def records_of_07(file):
    """Read as that release's `swanlab sync` does, which stops at a record that a kill has cut short."""
    from swanlab.data.porter.datastore import DataStore
    from swanlab.error import ValidationError

    store = DataStore()
    store.open_for_scan(str(file))
    with suppress(ValidationError):
        yield from map(json.loads, store)


class Stored07:
    """A run folder of 0.7, through that release's own reader."""

    def __init__(self, file):
        self.values, self.media, self.state = defaultdict(dict), defaultdict(dict), None
        for record in records_of_07(file):
            kind, data = record["model_type"], record["data"]
            if kind == "Scalar":
                self.values[data["key"]][data["step"]] = data["metric"]["data"]
            elif kind == "Media":
                self.media[data["key"]][data["step"]] = data["metric"]["data"]
            elif kind == "Experiment":
                self.name, self.id = data["name"], data["id"]
            elif kind == "Footer":
                self.state = "finished" if data["success"] else "crashed"
        entries = yaml.safe_load((file.parent / "files" / "config.yaml").read_text())
        self.config = {key: entry["value"] for key, entry in entries.items()}


def stored_runs():
    if IS_07:
        return [
            Stored07(file)
            for file in sorted(Path("swanlog").rglob("backup.swanlab"), key=lambda f: f.stat().st_mtime_ns)
        ]
    from support import stored

    return stored.stored_runs()


def all_bytes():
    return b"".join(file.read_bytes() for file in Path("swanlog").rglob("*") if file.is_file())


@pytest.mark.parametrize("mode", ["offline", "local"])
def test_two_trainings_with_predictions_and_no_secret(kit, mode, caplog, capfd):
    for name in ("a", "b"):
        callback = kit.PredictionCallback(["hi"], max_new_tokens=2, name=name, mode=mode, config={"api_key": "made-up"})
        leak = kit.hook(on_log=lambda state, **_: print("HF_TOKEN=made-up-2"))
        kit.trainer(callback, leak, eval_steps=4, save_steps=8).train()
    swanlab.finish()
    assert [(stored.name, stored.state) for stored in stored_runs()] == [("a", "finished"), ("b", "finished")]
    for stored in stored_runs():
        assert (list(stored.values["eval/loss"]), list(stored.media["Prediction"])) == ([4, 8], [0, 8])
        assert (stored.values["train/total_tokens"][8], stored.config["run/devices"]) == (real_tokens(samples()), 1)
    assert capfd.readouterr().err.count("[swanlab-ext] Best checkpoint: step 8") == 2
    assert (b"made-up" in all_bytes(), b"HF_TOKEN=***" in all_bytes()) == (False, True)
    assert [record.message for record in caplog.records if record.name == "swanlab_ext"] == []


def test_scores_after_another_training_name_their_own_run(kit):
    trainers = [kit.trainer(kit.Callback(name=name), max_steps=1) for name in ("a", "b")]
    for trainer in trainers:
        trainer.train()
    loss = trainers[0].evaluate()["eval_loss"]
    swanlab.finish()
    first, _, again = stored_runs()
    assert (again.name, again.values["final/loss"]) == ("a", {1: loss})
    assert (again.config["run/parent_id"] if IS_07 else again.id) == first.id


def test_a_crash_and_its_resume(kit):
    run(sys.executable, JOB, kit.name, "first_launch", "--api_key", "made-up", status=1)
    kit.trainer(kit.Callback()).train(resume_from_checkpoint="out/checkpoint-4")
    swanlab.finish()
    first, second = stored_runs()
    assert (first.state, second.name, b"made-up" in all_bytes()) == ("crashed", "first", False)
    assert (second.config["run/parent_id"] if IS_07 else second.id) == first.id  # 0.7 resumes online only
    assert second.values["train/total_tokens"][8] == real_tokens(samples())


def test_a_checkpoints_steps_survive_sigkill(kit):
    run(sys.executable, JOB, kit.name, "killed_after_a_checkpoint", status=-signal.SIGKILL)
    assert list(stored_runs()[0].values["train/loss"]) == [1, 2, 3, 4]


def test_two_ranks(kit, monkeypatch):
    on_two_ranks(kit, "data parallel", monkeypatch)
    (stored,) = stored_runs()
    assert (stored.values["train/total_tokens"][4], stored.state) == (real_tokens(samples()), "finished")


def test_the_users_run_and_report_to(kit):
    swanlab_ext.autolog()
    swanlab.init(experiment_name="mine")
    kit.trainer(report_to="swanlab", max_steps=2).train()
    swanlab_ext.autolog(disable=True)
    swanlab.finish()
    assert [(stored.name, list(stored.values["perf/step_time_s"])) for stored in stored_runs()] == [("mine", [1, 2])]


def test_a_server_that_refuses_the_key_falls_back_to_offline(kit, server, monkeypatch, caplog):
    monkeypatch.setenv("SWANLAB_API_KEY", "another-made-up-key")
    kit.trainer(kit.Callback(mode="online"), max_steps=2).train()
    swanlab.finish()
    assert (list(stored_runs()[-1].values["train/loss"]), "with: swanlab sync" in caplog.text) == ([1, 2], True)


@pytest.mark.parametrize("command", ["backfill", "follow", "upload"])
def test_commands_that_need_a_newer_sdk_say_so_in_one_line(command):
    (line,) = cli(command, EXAMPLES / "logs", status=1).stderr.splitlines()
    assert swanlab.__version__ in line and "pipx install" in line


def test_reports_on_logs_need_no_newer_sdk():
    assert "qwen3" in cli("report", EXAMPLES / "logs").stdout
