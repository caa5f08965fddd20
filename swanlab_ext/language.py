"""Messages that can be shown in Chinese too.

A message is the English text, so JSON and stored runs never change with the language. Whoever shows it to a
person calls `translated`.
"""

import gettext
import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

LANGUAGES = ("en", "zh")
_CATALOGS = Path(__file__).with_name("locale")


class Message(str):
    template: str
    values: dict[str, Any]
    parts: list[str] | None = None  # if it is these, joined by `template`


def say(template: str, /, **values: Any) -> Message:
    """`template` must be a literal, so that a test can find it, and is filled in as by `str.format`."""
    return _filled(template, values)


def plural(count: int, one: str, many: str, /, **values: Any) -> Message:
    return _filled(one if count == 1 else many, {"count": count, **values})


def recalled(text: str) -> str:
    """Make a message again of one that was stored as plain text, which works if it has no fields."""
    return text if "{" in text or "}" in text else _filled(text, {})


def _filled(template: str, values: dict[str, Any]) -> Message:
    message = Message(template.format(**values))
    message.template, message.values = template, values
    return message


def joined(separator: Message, parts: Iterable[str | None]) -> Message:
    """Of the parts that are not empty."""
    kept = [part for part in parts if part]
    message = Message(separator.join(kept))
    message.template, message.values, message.parts = separator.template, {}, kept
    return message


COMMA, SEMICOLON, AND, SPACE = say(", "), say("; "), say(" and "), say(" ")


def changed(text: str, change: Callable[[str], str]) -> str:
    """With `change` applied to all that was filled in."""
    if not isinstance(text, Message):
        return change(text)
    if text.parts is not None:
        return joined(_filled(text.template, {}), (changed(part, change) for part in text.parts))
    return _filled(text.template, _each_text(text.values, lambda value: changed(value, change)))


def translated(text: object, language: str) -> str:
    if not isinstance(text, Message) or language == "en":
        return str(text)
    template = _catalog(language).gettext(text.template)
    if text.parts is not None:
        return template.join(translated(part, language) for part in text.parts)
    return template.format(**_each_text(text.values, lambda value: translated(value, language)))


def _each_text(values: dict[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    return {name: change(value) if isinstance(value, str) else value for name, value in values.items()}


@cache
def _catalog(language: str) -> gettext.NullTranslations:
    return gettext.translation("messages", _CATALOGS, [language])


def language_of_locale() -> str:
    """The variables count in the order that gettext gives them."""
    stated = next(filter(None, map(os.environ.get, ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))), "")
    return "zh" if stated.lower().startswith("zh") else "en"
