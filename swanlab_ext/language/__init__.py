"""Messages: each is a code with values, and can be shown in Chinese too.

A message is also its English text, so JSON and stored runs never change with the language. Whoever shows it to a
person calls `translated`. The program never looks at its words: it asks `has_code(message, LINE_CUT)`.

`messages` makes them, `translation` writes them in Chinese, and `stored` keeps their codes in our own files.
"""

from swanlab_ext.language.messages import (
    AND,
    COMMA,
    SEMICOLON,
    SPACE,
    Code,
    Message,
    changed,
    has_code,
    joined,
    plural,
    say,
)
from swanlab_ext.language.stored import as_json, from_json
from swanlab_ext.language.translation import LANGUAGES, language_of_locale, translated

__all__ = [
    "AND",
    "COMMA",
    "LANGUAGES",
    "SEMICOLON",
    "SPACE",
    "Code",
    "Message",
    "as_json",
    "changed",
    "from_json",
    "has_code",
    "joined",
    "language_of_locale",
    "plural",
    "say",
    "translated",
]
