"""A document in a terminal."""

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from swanlab_ext.report.document import Document, Heading, Paragraph, Table, printable

_STYLES = {"good": "bold green", "warn": "bold yellow", "bad": "bold red", "lead": "bold", "note": "dim", "code": "dim"}
_WIDE_TABLE = 7  # columns


def text(content: object, style: str = "", language: str = "en") -> Text:
    """`Text` is never read as markup."""
    return Text(printable(content, language), style=style)


def print_table(console: Console, table: Table, language: str = "en") -> None:
    """A wide table keeps one line for each row, however narrow the terminal: folded cells can't be read."""
    shown = rich_table(table, language)
    if table.is_of_figures and len(table.columns) >= _WIDE_TABLE:
        shown.width = console.measure(shown, options=console.options.update_width(10_000)).maximum
        console = Console(file=console.file, width=shown.width, highlight=False)
    console.print(shown)


def rich_table(table: Table, language: str = "en") -> rich.table.Table:
    shown = rich.table.Table(
        box=rich.box.SIMPLE_HEAD if table.columns else None,
        show_header=bool(table.columns),
        show_edge=False,
        pad_edge=not table.is_of_figures,
        collapse_padding=table.is_of_figures,
    )
    for header in table.columns or [""] * max(map(len, table.rows), default=0):
        shown.add_column(text(header, "", language), overflow="fold")
    for row in table.rows:
        shown.add_row(*(text(cell, "", language) for cell in row))
    return shown


def print_document(console: Console, document: Document, language: str) -> None:
    for place, block in enumerate(document.blocks):
        if isinstance(block, Heading):
            console.line(int(place > 0))
            console.print(text(block.text, "bold underline" if block.level == 2 else "bold", language))
        elif isinstance(block, Paragraph):
            console.print(text(block.text, _STYLES.get(block.tone, ""), language))
        elif isinstance(block, Table):
            print_table(console, block, language)
