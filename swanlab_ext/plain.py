"""Turn settings of any kind into the plain data that a config may hold."""

import argparse
import dataclasses
import enum
import math
import types
from collections.abc import Mapping
from typing import Any

from swanlab_ext import limits
from swanlab_ext.errors import LimitError
from swanlab_ext.language import say


def plain(value: Any) -> Any:
    """A copy made of JSON's types only. NaN and dates become text, because they stall SwanLab's upload."""
    return _Copier().copy(value, 0)


class _Copier:
    """Counts the values that it copies, since a YAML file of a few lines can refer to billions."""

    remaining = limits.CONFIG_VALUES

    def copy(self, item: Any, depth: int) -> Any:
        self.remaining -= 1 + (len(item) // 256 if isinstance(item, str) else 0)
        if self.remaining < 0 or depth > limits.CONFIG_DEPTH:
            raise LimitError(
                say(
                    "it has over {values:,} values or over {levels} levels",
                    values=limits.CONFIG_VALUES,
                    levels=limits.CONFIG_DEPTH,
                )
            )
        if isinstance(item, enum.Enum):
            return self.copy(item.value, depth + 1)
        if item is None or isinstance(item, bool):
            return item
        if isinstance(item, str):
            return encodable(str(item))
        if isinstance(item, int):
            return int(item) if item.bit_length() < 256 else hex(item)
        if isinstance(item, float):
            return float(item) if math.isfinite(item) else str(item)
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            item = {field.name: getattr(item, field.name, None) for field in dataclasses.fields(item)}
        if isinstance(item, argparse.Namespace | types.SimpleNamespace):
            item = vars(item)
        if isinstance(item, Mapping):
            return {encodable(str(key)): self.copy(inner, depth + 1) for key, inner in item.items()}
        if isinstance(item, set | frozenset):
            item = sorted(item, key=str)
        if isinstance(item, list | tuple):
            return [self.copy(inner, depth + 1) for inner in item]
        if getattr(item, "shape", None) == () and hasattr(item, "item"):
            return self.copy(item.item(), depth + 1)
        return encodable(str(item))


def encodable(text: str) -> str:
    """Text that UTF-8 can hold. File names in another encoding, and JSON escapes, can give text that it can't."""
    if text.isascii():
        return text
    try:
        return text.encode().decode()
    except UnicodeError:
        pass
    try:
        return text.encode(errors="surrogateescape").decode("gbk")
    except UnicodeError:
        return text.encode(errors="replace").decode()


def flatten(config: Mapping[str, Any], prefix: str = "", separator: str = ".") -> dict[str, Any]:
    """Nested mappings as dotted keys, which SwanLab's table can show and sort."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{key}{separator}", separator))
        else:
            flat[f"{prefix}{key}"] = value
    return flat
