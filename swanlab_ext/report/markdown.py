"""A document as Markdown, to paste into a ticket."""

import html
import re
from collections.abc import Iterator

from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.report.document import Bar, Block, Document, Fold, Heading, Paragraph, Table, printable

# An underscore inside a word is no emphasis, and metric names stay readable without the backslash.
_SPECIAL = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


def render_markdown(document: Document, language: str = "en") -> str:
    blocks = [Heading(document.title, 1), *document.blocks]
    for page in document.pages[: document.pages_in_markdown]:
        blocks += [Heading(page.title), *page.blocks]
    return "\n\n".join(_parts(blocks, language)) + "\n"


def _parts(blocks: list[Block], language: str) -> Iterator[str]:
    def escaped(text: str) -> str:
        return _SPECIAL.sub(r"\\\g<0>", html.escape(printable(text, language).replace("\n", " "), quote=False))

    for block in blocks:
        if isinstance(block, Bar):
            whole = sum(size for _, size, _ in block.parts)
            rows = [[name, joined(COMMA, [f"{size / whole:.1%}", words])] for name, size, words in block.parts if size]
            block = Table([say("Part"), say("Share")], rows)
        if isinstance(block, Heading):
            yield f"{'#' * block.level} {escaped(block.text)}"
        elif isinstance(block, Paragraph) and block.tone == "code":
            fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", block.text))])
            yield f"{fence}\n{printable(block.text)}\n{fence}"
        elif isinstance(block, Paragraph):
            yield f"**{escaped(block.text)}**" if block.tone in ("good", "warn", "bad") else escaped(block.text)
        elif isinstance(block, Table):
            header = list(map(escaped, block.columns or [say("Item"), say("Value")]))
            rows = [header, ["---"] * len(header), *(list(map(escaped, row)) for row in block.rows)]
            for row in rows[2 : 2 + block.marked_rows]:
                row[0] = f"**! {row[0]}**"
            yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
        elif isinstance(block, Fold) and block.blocks:
            yield f"<details><summary>{escaped(block.title)}</summary>"
            yield from _parts(block.blocks, language)
            yield "</details>"
