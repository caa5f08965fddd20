"""Our bulk writer against the SDK. These run on the oldest and the newest swanlab that we support."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import swanlab
from google.protobuf.descriptor_pb2 import DescriptorProto
from support.commands import FIXTURES, cli, run
from support.stored import records, stored_run
from swanlab.proto.swanlab.record.v1.record_pb2 import Record
from swanlab.sdk.internal.core_python.store import DataStoreWriter

from swanlab_ext import Run, Series, read_runs
from swanlab_ext.errors import SwanLabExtError
from swanlab_ext.store.runfile.framing import RunFileWriter, read_records
from swanlab_ext.store.runfile.reader import read_run_file
from swanlab_ext.store.runfile.writer import write_run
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
    with swanlab.init(
        mode="local", log_dir="theirs", tags=list(ours.start.tags), config=config, settings=quiet, **named
    ) as live:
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
    write_run(Run("n", "f", "x", {key: Series.of(steps, values, times)}), file)
    stored = records(file)
    scalars = [record.scalar for record in stored if record.HasField("scalar")]
    assert len({record.num for record in stored}) == len(stored)
    got = [(point.key, point.step, point.value.number, point.timestamp.ToMicroseconds() / 1e6) for point in scalars]
    assert got == list(zip([key] * len(steps), steps, values, times, strict=True))
    assert np.array_equal(read_run_file(file).series[key].values, values)


def test_run_folders_are_written_and_read_when_the_sdk_has_moved_its_files():
    Path("swanlab").mkdir()
    Path("swanlab/__init__.py").write_text("raise ImportError('everything has moved')")
    run(sys.executable, "-m", "swanlab_ext", "backfill", FIXTURES / "megatron", "--mode", "offline")
    assert stored_run().name in run(sys.executable, "-m", "swanlab_ext", "report", "swanlog", "--json").stdout


def test_a_run_file_of_a_newer_format_is_named():
    Path("run-x.swanlab").write_bytes(b":SWL\xd6\xe1\x03")
    with pytest.raises(SwanLabExtError, match="run-x.swanlab is in the format of a newer swanlab"):
        read_run_file(Path("run-x.swanlab"))


def fields_of(message, path=""):
    """Yield all that decides the bytes of each field, at any depth."""
    described = DescriptorProto()
    message.CopyToProto(described)
    labels = {field.name: field.label for field in described.field}
    for field in message.fields:
        oneof = field.containing_oneof and field.containing_oneof.name
        yield f"{path}.{field.name}", (field.number, field.type, labels[field.name], oneof)
        for value in field.enum_type.values if field.enum_type else ():
            yield f"{path}.{field.name}={value.name}", value.number
        if field.message_type:
            yield from fields_of(field.message_type, f"{path}.{field.name}")


def test_our_schema_is_the_sdks():
    ours, theirs = dict(fields_of(record_class().DESCRIPTOR)), dict(fields_of(Record.DESCRIPTOR))
    unused = (".timestamp", ".start.resume", ".column.chart_type", ".save.target_path", ".save.policy")
    used = {name: field for name, field in theirs.items() if not name.startswith(unused)}
    # The oldest SDK has no histograms yet.
    assert {name: field for name, field in ours.items() if name in theirs or "histogram" not in name.lower()} == used
