"""A message as JSON, with its code and its values, so that it can be translated and recognised after it was stored."""

from typing import Any

from swanlab_ext.language.messages import Code, Message, joined
from swanlab_ext.language.translation import templates


def as_json(value: Any) -> Any:
    """Return a message as an object with its text, its code and its values. Other values become numbers or text."""
    if not isinstance(value, Message):
        number = value.item() if hasattr(value, "item") else value  # NumPy's are not JSON's
        return number if isinstance(number, int | float) else str(value)
    if value.parts is not None:
        return {"text": str(value), "code": value.code.template, "parts": list(map(as_json, value.parts))}
    values = {name: as_json(inner) for name, inner in value.values.items()}
    return {"text": str(value), "code": value.code.template, "values": values}


def from_json(data: Any) -> Any:
    """Undo `as_json`. A message whose code this release does not have becomes its plain text."""
    if not isinstance(data, dict):
        return data
    if data["code"] not in templates():
        return data["text"]
    code = Code(data["code"])
    if "parts" in data:
        return joined(code.say(), map(from_json, data["parts"]))
    return code.say(**{name: from_json(inner) for name, inner in data["values"].items()})
