"""A document in a terminal."""

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from swanlab_ext.report.document import Document, Heading, Paragraph, Table, printable

_STYLES = {"good": "bold green", "bad": "bold red", "note": "dim", "code": "dim"}


def text(content: object, style: str = "") -> Text:
    """`Text` is never read as markup."""
    return Text(printable(content), style=style)


def print_table(console: Console, table: Table) -> None:
    console.print(rich_table(table))


def rich_table(table: Table) -> rich.table.Table:
    """Columns that only explain go under one another, which fits a narrow terminal."""
    main = len(table.rows[0]) - table.detail_columns if table.rows else 0
    shown = rich.table.Table(
        box=rich.box.SIMPLE_HEAD if table.columns else None, show_header=bool(table.columns), show_edge=False
    )
    headers = table.columns[:main] + ["How"] * bool(table.detail_columns) or [""] * main
    for header in headers:
        shown.add_column(text(header), overflow="fold")
    for row in table.rows:
        formula, *others = row[main:] or [""]
        details = [
            f"{name.lower()}: {cell}" for name, cell in zip(table.columns[main + 1 :], others, strict=False) if cell
        ]
        shown.add_row(
            *map(text, row[:main]), *[text("; ".join([formula, *details]), "dim")] * bool(table.detail_columns)
        )
    return shown


def print_document(console: Console, document: Document) -> None:
    for block in document.blocks:
        if isinstance(block, Heading):
            console.print()
            console.print(text(block.text, "bold underline" if block.level == 2 else "bold"))
        elif isinstance(block, Paragraph):
            console.print(text(block.text, _STYLES.get(block.tone, "")))
        elif isinstance(block, Table):
            print_table(console, block)
