"""A document as Markdown, to paste into a ticket."""

import html
import re

from swanlab_ext.report.document import Document, Heading, Paragraph, Table, printable

# An underscore inside a word is no emphasis, and metric names stay readable without the backslash.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


def _escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", html.escape(printable(text).replace("\n", " "), quote=False))


def render_markdown(document: Document) -> str:
    parts = [f"# {_escape(document.title)}"]
    for block in document.blocks:
        if isinstance(block, Heading):
            parts.append(f"{'#' * block.level} {_escape(block.text)}")
        elif isinstance(block, Paragraph) and block.tone == "code":
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", block.text))])
            parts.append(f"{fence}\n{printable(block.text)}\n{fence}")
        elif isinstance(block, Paragraph):
            parts.append(f"**{_escape(block.text)}**" if block.tone in ("good", "bad") else _escape(block.text))
        elif isinstance(block, Table):
            columns = block.columns or ["Item", "Value"]
            rows = [
                list(map(_escape, columns)),
                ["---"] * len(columns),
                *(list(map(_escape, row)) for row in block.rows),
            ]
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join(parts) + "\n"
