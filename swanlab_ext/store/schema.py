"""The protobuf schema of a run file's records, in format 2 (swanlab 0.8 to 0.10).

It is stated here, so that run folders are read and written whatever swanlab is installed, and without the seconds that
`import swanlab` takes. A contract test holds it to the SDK's. Fields that we never use are left out.
"""

from functools import cache
from typing import Any

from swanlab_ext.store.sdk import unusable

POINT_KINDS = ("scalar", "media", "histogram")  # the records that have a key and a step
# Each value is written with its enum's name before it, as in `RUN_STATE_FINISHED`. They count from 0.
_ENUMS = {
    "RUN_STATE": "RUNNING FINISHED CRASHED ABORTED",
    "COLUMN_CLASS": "UNSPECIFIED CUSTOM SYSTEM",
    "COLUMN_TYPE": "UNSPECIFIED SCALAR IMAGE AUDIO TEXT VIDEO ECHARTS OBJECT3D MOLECULE HTML HISTOGRAM",
    "SECTION_TYPE": "UNSPECIFIED PINNED HIDDEN PUBLIC SYSTEM",
    "LOG_LEVEL": "INFO ERROR",
    "SAVE_TYPE": "CUSTOM CONFIG METADATA REQUIREMENTS CONDA",
}
# A field is: number, name, type, and perhaps `repeated` or the name of its oneof.
_POINT = "1 key string, 2 step int64, 3 type COLUMN_TYPE, 4 timestamp Timestamp"
_MESSAGES = {
    "Record": """1 num int64, 10 start Start record_type, 11 finish Finish record_type, 12 column Column record_type,
        13 scalar Scalar record_type, 14 media Media record_type, 16 log Log record_type, 20 save Save record_type,
        21 histogram Histogram record_type""",
    "Start": """1 project string, 2 workspace string, 3 public bool, 4 name string, 5 description string,
        6 tags string repeated, 7 group string, 8 job_type string, 9 color string, 10 id string,
        12 started_at Timestamp""",
    "Finish": "1 state RUN_STATE, 2 error string, 3 finished_at Timestamp",
    "Column": """1 column_class COLUMN_CLASS, 2 column_type COLUMN_TYPE, 3 column_key string, 4 column_name string,
        5 section_name string, 6 section_type SECTION_TYPE, 7 y_range Range, 8 chart_index string, 9 chart_name string,
        11 metric_name string, 12 metric_colors Colors, 13 x_axis string _x_axis, 14 hidden bool _hidden""",
    "Range": "1 min double _min, 2 max double _max",
    "Colors": "1 light string, 2 dark string",
    "Scalar": f"{_POINT}, 5 value ScalarValue",
    "ScalarValue": "1 number double",
    "Media": f"{_POINT}, 5 value MediaValue",
    "MediaValue": "1 items MediaItem repeated",
    "MediaItem": "1 filename string, 2 sha256 string, 3 size int64, 4 caption string, 5 payload bytes _payload",
    "Histogram": f"{_POINT}, 5 value HistogramValue",
    "HistogramValue": "1 values uint64 repeated, 2 bins double repeated",
    "Log": "1 line string, 2 level LOG_LEVEL, 3 timestamp Timestamp, 4 epoch int64",
    "Save": "1 name string, 2 source_path string, 5 type SAVE_TYPE, 6 payload bytes _payload",
}


@cache
def record_class() -> Any:
    """Return the class of a run file's records."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2

    if not hasattr(message_factory, "GetMessageClass"):
        raise unusable(ImportError("protobuf is too old"))
    file = descriptor_pb2.FileDescriptorProto(name="run", syntax="proto3", dependency=[timestamp_pb2.DESCRIPTOR.name])
    for name, words in _ENUMS.items():
        values = [{"name": f"{name}_{word}", "number": number} for number, word in enumerate(words.split())]
        file.enum_type.add(name=name, value=values)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field in fields.split(","):
            _add_field(message, *field.split())
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))


def _add_field(message: Any, number: str, name: str, kind: str, group: str = "") -> None:
    field = message.field.add(name=name, number=int(number), label="LABEL_OPTIONAL")
    if kind.islower():
        field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type = field.TYPE_ENUM if kind in _ENUMS else field.TYPE_MESSAGE
        field.type_name = ".google.protobuf.Timestamp" if kind == "Timestamp" else f".{kind}"
    if group == "repeated":
        field.label = field.LABEL_REPEATED
    elif group:
        if group not in [oneof.name for oneof in message.oneof_decl]:
            message.oneof_decl.add(name=group)
        field.oneof_index = len(message.oneof_decl) - 1


def name_of(message: Any, field: str) -> str:
    """Return the last word of an enum's value, such as `IMAGE` for `COLUMN_TYPE_IMAGE`."""
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return values.get(getattr(message, field), values[0]).name.rpartition("_")[2]
