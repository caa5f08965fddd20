"""Our bulk writer against the SDK. These run on the oldest and the newest swanlab that we support."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import swanlab
from support.commands import FIXTURES, cli, run
from support.stored import records, stored_run
from swanlab.proto.swanlab.record.v1.record_pb2 import Record
from swanlab.sdk.internal.core_python.store import DataStoreWriter

from swanlab_ext import Run, Series, read_runs
from swanlab_ext.store.runfile.framing import RunFileWriter, read_records
from swanlab_ext.store.runfile.reader import read_run_file
from swanlab_ext.store.runfile.writer import Placement, write_run
from swanlab_ext.store.schema import record_class

pytestmark = pytest.mark.slow


def contents(folder):
    """Each kind of record in a fixed order, times and record numbers aside."""
    found = {"start": [], "column": [], "scalar": [], "finish": []}
    for record in records(next(Path(folder).rglob("run-*.swanlab"))):
        if (kind := record.WhichOneof("record_type")) in found:
            message = getattr(record, kind)
            for time in {"timestamp", "started_at", "finished_at"} & set(message.DESCRIPTOR.fields_by_name):
                message.ClearField(time)
            found[kind].append(message.SerializeToString(deterministic=True))
    return {kind: sorted(messages) for kind, messages in found.items()}


def charts(folder):
    files = Path(folder).glob("run-*/logs/*/*.log")
    lines = [[json.loads(line) for line in file.read_text().splitlines()] for file in files]
    return sorted([(point["index"], point["data"], sorted(point)) for point in points] for points in lines)


def test_the_sdk_stores_the_same_records_for_the_same_data():
    cli(
        "backfill",
        FIXTURES / "verl-console",
        "--mode",
        "local",
        "--log-dir",
        "ours",
        "--project",
        "p",
        "--tag",
        "t",
        "--group",
        "g",
    )
    ours, (parsed,) = stored_run("ours"), read_runs(FIXTURES / "verl-console")
    named = {name: getattr(ours.start, name) for name in ("id", "name", "project", "group", "description", "color")}
    config = {key: value for key, value in ours.config.items() if value is not None}
    quiet = swanlab.Settings(probe={"monitor": False})
    with swanlab.init(mode="local", log_dir="theirs", tags=["t"], config=config, settings=quiet, **named) as live:
        for key, series in parsed.series.items():
            for step, value in zip(series.steps.tolist(), series.values.tolist(), strict=True):
                live.log({key: value}, step=step)
    assert contents("ours") == contents("theirs")
    assert stored_run("theirs").config == config
    assert charts("ours") == charts("theirs")


def test_framing_is_the_sdks_byte_for_byte():
    lengths = [
        32768 - 14,
        1,
        32768 - 15 - 6,
        5,
        100_000,
        32768 - 7,
        3,
        *np.random.default_rng(0).integers(1, 9000, 200),
    ]
    payloads = [bytes([place % 251]) * length for place, length in enumerate(lengths)]
    theirs = DataStoreWriter()
    theirs.open("theirs")
    with open("ours", "wb") as file:
        ours = RunFileWriter(file)
        for payload in payloads:
            ours.write(payload)
            theirs.write(payload)
    theirs.close()
    assert Path("ours").read_bytes() == Path("theirs").read_bytes()
    assert list(read_records(Path("theirs"))) == payloads


@pytest.mark.parametrize("key", ["a", "训练/损失", "k" * 300])
def test_bulk_points_come_back_exactly_across_blocks(key):
    steps = np.append(np.arange(40_000), 2**48)
    values, times = np.random.default_rng(1).normal(size=len(steps)), 1.7e9 + np.arange(len(steps)) * 0.25
    file = Path("folder/run-x.swanlab")
    write_run(Run("n", "f", "x", {key: Series.of(steps, values, times)}), Placement("p"), file)
    stored = records(file)
    scalars = [record.scalar for record in stored if record.HasField("scalar")]
    assert len({record.num for record in stored}) == len(stored)
    got = [(point.key, point.step, point.value.number, point.timestamp.ToMicroseconds() / 1e6) for point in scalars]
    assert got == list(zip([key] * len(steps), steps, values, times, strict=True))
    assert np.array_equal(read_run_file(file).series[key].values, values)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("sdk/internal/core_python/store/__init__.py", "HEADER_VERSION = 2", "HEADER_VERSION = 3"),
        ("proto/swanlab/record/v1/record_pb2.py", r"scalar\x18\r", r"scalar\x18\x1f"),
        ("proto/swanlab/run/v1/run_pb2.py", "AddSerializedFile", "Add"),
    ],
)
def test_a_changed_sdk_is_named_before_anything_is_written(file, old, new):
    shutil.copytree(Path(swanlab.__file__).parent, "swanlab", ignore=shutil.ignore_patterns("__pycache__"))
    changed = Path("swanlab", file)
    changed.write_text(changed.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    done = run(sys.executable, "-m", "swanlab_ext", "backfill", FIXTURES / "megatron", status=1)
    assert "does not work with this swanlab-ext" in done.stderr
    assert not Path("swanlog").exists()


def test_the_schema_that_we_read_is_the_sdks():
    assert record_class().DESCRIPTOR.file.serialized_pb == Record.DESCRIPTOR.file.serialized_pb
