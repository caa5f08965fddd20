"""English text that remembers the template and the values that it was made of."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar


class Code:
    """One kind of message. There is one code for each template, so codes can be compared with `is`.

    Name one where the program must recognise the message: `LINE_CUT = Code("were cut short")`.
    """

    template: str
    _by_template: ClassVar[dict[str, "Code"]] = {}

    def __new__(cls, template: str) -> "Code":
        if template not in cls._by_template:
            code = super().__new__(cls)
            code.template = template
            cls._by_template[template] = code
        return cls._by_template[template]

    def __reduce__(self) -> tuple[type["Code"], tuple[str]]:
        return Code, (self.template,)

    def say(self, /, **values: Any) -> "Message":
        """Fill in the template, as `str.format` does."""
        message = Message(self.template.format(**values))
        message.code = self
        message.values = values
        return message


class Message(str):
    """English text that remembers its code and its values."""

    code: Code
    values: dict[str, Any]
    plural_code: Code | None = None  # the same for one thing and for many
    parts: list[str] | None = None  # if it is these, with its code's template between them


def say(template: str, /, **values: Any) -> Message:
    """Make a message. `template` must be a literal, so that a test can find it."""
    return Code(template).say(**values)


def plural(count: int, one: str, many: str, /, **values: Any) -> Message:
    """Make the message that fits `count`, which its template may use."""
    message = Code(one if count == 1 else many).say(count=count, **values)
    message.plural_code = Code(many)
    return message


def joined(separator: Message, parts: Iterable[str | None]) -> Message:
    """Join the parts that are not empty."""
    kept = [part for part in parts if part]
    message = Message(separator.join(kept))
    message.code = separator.code
    message.values = {}
    message.parts = kept
    return message


COMMA, SEMICOLON, AND, SPACE = say(", "), say("; "), say(" and "), say(" ")


def has_code(text: object, code: Code) -> bool:
    """Tell whether this message, or one that was filled into it, has the code."""
    if not isinstance(text, Message):
        return False
    return text.code is code or any(has_code(inner, code) for inner in text.parts or text.values.values())


def changed(text: str, change: Callable[[str], str]) -> str:
    """Apply `change` to all text that was filled in."""
    if not isinstance(text, Message):
        return change(text)
    if text.parts is not None:
        return joined(text.code.say(), (changed(part, change) for part in text.parts))
    values = {name: changed(value, change) if isinstance(value, str) else value for name, value in text.values.items()}
    return text.code.say(**values)
