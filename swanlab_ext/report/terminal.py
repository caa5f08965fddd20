"""A document in a terminal. No word or number is broken: a table drops its least useful columns, and shortens names."""

import re
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from swanlab_ext.language import COMMA, joined, say
from swanlab_ext.report.document import Document, Heading, Paragraph, Table, printable

_STYLES = {"good": "bold green", "warn": "bold yellow", "bad": "bold red", "lead": "bold", "note": "dim", "code": "dim"}
_WORD = re.compile(r"[!-~]+")  # Chinese may be broken anywhere
_GAP = "  "
_NARROWEST_TEXT = 14
_NARROWEST_NAME = 20


def print_text(console: Console, content: object, style: str = "", language: str = "en") -> None:
    """Print text, which is never read as markup. A pipe gets it in one line, and a long path stays whole."""
    words = printable(content, language)
    is_one_line = not console.is_terminal or _longest_word([words]) > console.width
    console.print(Text(words, style), soft_wrap=is_one_line)


def print_document(console: Console, document: Document, language: str) -> None:
    for place, block in enumerate(document.blocks):
        if isinstance(block, Heading):
            console.line(int(place > 0))
            print_text(console, block.text, "bold underline" if block.level == 2 else "bold", language)
        elif isinstance(block, Paragraph):
            print_text(console, block.text, _STYLES.get(block.tone, ""), language)
        elif isinstance(block, Table):
            print_table(console, block, language)


def print_table(console: Console, table: Table, language: str) -> None:
    lines, hidden = laid_out(console, table, language)
    console.print(lines, soft_wrap=True)
    if hidden:
        print_text(console, say("A wider window also shows: {names}.", names=joined(COMMA, hidden)), "dim", language)


def laid_out(console: Console, table: Table, language: str) -> tuple[Text, list[str]]:
    """Return the table's lines, and the columns that did not fit. A pipe gets them all, and one line for each row."""
    header = [printable(name, language) for name in table.columns]
    rows = [[" ".join(printable(cell, language).split()) for cell in row] for row in table.rows]
    for row in rows[: table.marked_rows]:
        row[0] = f"! {row[0]}"
    columns = list(zip_longest(header, *rows, fillvalue=""))
    widths = {place: max(map(cell_len, column)) for place, column in enumerate(columns)}
    if console.is_terminal:
        spare = [table.columns.index(name) for name in table.spare_columns if name in table.columns]
        widths = _fitted(columns, spare, console.width)

    def line_of(row: list[str], style: str = "") -> Text:
        cells = [_wrapped(console, row[place], width) for place, width in widths.items() if place < len(row)]
        lines = (map(set_cell_size, line, widths.values()) for line in zip_longest(*cells, fillvalue=""))
        return Text("\n".join(_GAP.join(line).rstrip() for line in lines), style)

    lines = [line_of(row, _STYLES["warn"] if number < table.marked_rows else "") for number, row in enumerate(rows)]
    if header:
        lines[:0] = line_of(header, "bold"), Text(_GAP.join("-" * width for width in widths.values()))
    return Text("\n").join(lines), [name for place, name in enumerate(table.columns) if place not in widths]


def _fitted(columns: list[tuple[str, ...]], spare: list[int], room: int) -> dict[int, int]:
    """Return the width of each column that is shown, by its place. A column begins with its header."""
    whole = [max(map(cell_len, column)) for column in columns]
    least = []
    for place, (header, *cells) in enumerate(columns):
        word = _longest_word(cells) if place in spare else min(_longest_word(cells), max(room // 5, _NARROWEST_NAME))
        width = max(word, min(max(map(cell_len, cells), default=0), _NARROWEST_TEXT))
        while place == 0 and len({_shortened(cell, width) for cell in cells}) < len(set(cells)):
            width += 1  # so that the names still tell the rows apart
        least.append(max(width, _longest_word([header]), min(cell_len(header) // 2 + 1, whole[place])))

    widths: dict[int, int] = {}
    room += len(_GAP)
    for place in [*(place for place in range(len(columns)) if place not in spare), *reversed(spare)]:
        if least[place] + len(_GAP) <= room or not widths:
            widths[place] = least[place]
            room -= least[place] + len(_GAP)
    for place in sorted(widths, key=lambda place: (place > 0, whole[place] - least[place])):
        more = max(min(whole[place] - least[place], room), 0)
        widths[place] += more
        room -= more
    return dict(sorted(widths.items()))


def _longest_word(texts: list[str]) -> int:
    return max((len(word) for text in texts for word in _WORD.findall(text)), default=0)


def _shortened(text: str, width: int) -> str:
    """Take the middle out of each word that is too long. A marked name needs room for its mark."""
    width -= 2 * text.startswith("! ")
    start, end = (width - 3) // 2, (width - 2) // 2
    return _WORD.sub(lambda word: word[0] if len(word[0]) <= width else f"{word[0][:start]}...{word[0][-end:]}", text)


def _wrapped(console: Console, cell: str, width: int) -> list[str]:
    if cell_len(cell) <= width:
        return [cell]
    return [line.plain for line in Text(_shortened(cell, width)).wrap(console, width)]
