"""Alerts of a real Trainer's run: through `follow` on its log folder, and through the watcher of `run`."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from support.chats import TOKEN, Chats
from support.commands import COMMAND, wait_for
from support.following import HOUR, MINUTE, Following, watchers

from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.store.liveness import PROGRESS_FILE
from swanlab_ext.store.runfile.reader import read_run_file

pytestmark = pytest.mark.transformers5

# After each step it waits for a line, so the test decides when it goes on, hangs or dies.
TRAINING = """
import sys
from support.kits import KITS

def wait(state, **_):
    if sys.stdin.readline().strip() == "raise":
        raise RuntimeError("NPU out of memory")

kit = KITS["transformers"]()
callbacks = [] if "automatic" in sys.argv else [kit.Callback(name="sft")]
trainer = kit.trainer(*callbacks, kit.hook(on_step_begin=wait), output_dir="sft", max_steps=12, save_steps=4)
trainer.train(resume_from_checkpoint="resume" in sys.argv or None)
"""


@contextmanager
def training(*arguments, prefix=(), **variables):
    Path("train.py").write_text(TRAINING)
    command = [*prefix, sys.executable, "train.py", *arguments]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, bufsize=1, env=os.environ | variables, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def train(process, steps, last):
    def is_stored():
        assert process.poll() is None
        with suppress(ValueError, SwanLabExtError):  # no run file yet, or an empty one
            return read_run_file(max(Path("swanlog").glob("run-*/run-*.swanlab"))).last_step == last

    process.stdin.write("\n" * steps)
    wait_for(is_stored)


def test_follow_tells_of_a_hang_a_kill_a_resume_and_a_crash_and_stores_nothing_again(kit):
    following = Following(path="swanlog", rules=["train/loss > 0 for 3"])
    following.poll()
    with training() as process:
        train(process, 5, last=5)
        progress = max(Path("swanlog").glob("run-*")) / PROGRESS_FILE
        wait_for(lambda: progress.exists() and time.time() - progress.stat().st_mtime > 2)
        following.poll()
        following.poll(5 * MINUTE)
        assert following.states == ["stalled"] and "still alive" in following.alerts[-1].message
        train(process, 1, last=6)
        following.poll()
    following.poll()
    assert following.told == [("rule", 3), ("stall", 5), ("recovered", 6), ("failure", 6)]
    death = following.alerts[-1]
    assert (death.run, death.path, following.states) == ("sft", os.path.abspath("sft"), ["aborted"])
    assert f"{death.path}/checkpoint-4; 2 steps are lost" in death.advice
    following.kill()
    following = following.again()
    following.poll(HOUR)
    with training("resume") as process:
        train(process, 3, last=7)
        following.poll()
        process.communicate("raise\n")
    following.settle()
    assert following.told == [("restart", 5), ("failure", 7)]
    assert "out of memory" in following.alerts[-1].message and following.states == ["crashed"]
    assert len(list(Path("swanlog").glob("run-*"))) == 2 and not list(Path("swanlog").glob("*/swanlab-ext.json"))


def test_run_leaves_a_watcher_that_tells_of_a_hang_and_a_kill_once_for_all_nodes(kit, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Chats() as chats:
        run = [*COMMAND, "run", "--notify", chats.url("feishu"), "--stall-after", "3", "--"]
        second_node = subprocess.Popen([*run, "cat"], stdin=subprocess.PIPE, env=os.environ | {"NODE_RANK": "1"})
        with second_node, training("automatic", prefix=run, NODE_RANK="0") as process:
            train(process, 5, last=5)
            assert psutil.Process(process.pid).cmdline()[1:] == ["train.py", "automatic"]
            assert [TOKEN in " ".join(watcher.cmdline()) for watcher in watchers()] == [False, False]
            assert not set(watchers()) & set(psutil.Process(process.pid).children(recursive=True))
            wait_for(lambda: "logged is step 5" in "".join(chats.texts))
        wait_for(lambda: not watchers())
    told = "".join(chats.texts)
    assert (told.count("logged is step 5"), told.count(": failure"), "died after step 5" in told) == (1, 1, True)
