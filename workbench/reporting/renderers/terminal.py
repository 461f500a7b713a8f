"""Blocks as terminal text. Figures are omitted, and a table wider than the terminal is split by columns."""

import sys
from collections.abc import Iterator, Sequence
from io import StringIO
from typing import IO

import rich.box
import rich.table
import rich.text
from rich.cells import cell_len
from rich.console import Console

from workbench.reporting.document import (
    SEVERITY_SYMBOLS,
    Block,
    Cell,
    Code,
    Figure,
    Findings,
    Formula,
    Heading,
    Paragraph,
    Span,
    Table,
    flatten_blocks,
    to_plain_text,
    to_spans,
)
from workbench.reporting.styles import get_method_style
from workbench.utils.escaping import replace_control_characters

RICH_STYLES = {
    "strong": "bold",
    "code": "cyan",
    "muted": "dim",
    "good": "green",
    "bad": "bold red",
    "warning": "yellow",
}
NON_TERMINAL_WIDTH = 120
MIN_WRAPPED_COLUMN_WIDTH = 30
COLUMN_GAP = 2
TO_ASCII = str.maketrans({"–": "-", "✓": "+", "✗": "x", "•": "*", "±": "+/-", "×": "x", "·": "-", "…": "..."})


def print_blocks(blocks: Sequence[Block], stream: IO[str] | None = None) -> None:
    """Write `blocks` to `stream`, by default standard output."""
    stream = stream or sys.stdout
    width = None if stream.isatty() else NON_TERMINAL_WIDTH
    console = Console(file=stream, width=width, force_jupyter=False, highlight=False)
    with console.capture() as capture:
        for index, block in enumerate(block for block in flatten_blocks(blocks) if not isinstance(block, Figure)):
            console.line(int(index > 0))
            _print_block(console, block)
    # With an ASCII minus sign, the numbers can be pasted into code.
    text = "\n".join(line.rstrip() for line in capture.get().replace("−", "-").split("\n"))
    if not console.encoding.startswith("utf"):
        text = text.translate(TO_ASCII).encode(console.encoding, "replace").decode(console.encoding)
    stream.write(text)
    stream.flush()


def render_text(blocks: Sequence[Block]) -> str:
    print_blocks(blocks, buffer := StringIO())
    return buffer.getvalue().rstrip()


def _print_block(console: Console, block: Block) -> None:
    match block:
        case Heading(text):
            console.print(_to_rich_text(Span(text, "strong")))
        case Paragraph(text):
            console.print(_to_rich_text(text))
        case Findings(items):
            grid = rich.table.Table.grid(padding=(0, 1))
            grid.add_column(no_wrap=True)
            grid.add_column(overflow="fold")
            for severity, text in items:
                symbol = rich.text.Text(SEVERITY_SYMBOLS[severity], RICH_STYLES.get(severity, ""))
                grid.add_row(symbol, _to_rich_text(text))
            console.print(grid)
        case Table():
            console.print(_to_rich_text(Span(block.caption, "strong")))
            for index, column_indices in enumerate(_split_columns(block, console.width)):
                console.line(int(index > 0))
                console.print(_to_rich_table(block, column_indices))
            if block.note:
                console.print(_to_rich_text(block.note), style="dim")
        case Formula(text) | Code(text):
            console.print(rich.text.Text(replace_control_characters(text, keep_newlines=True)), soft_wrap=True)


def _split_columns(table: Table, max_width: int) -> Iterator[list[int]]:
    """Yield groups of column indices that fit in `max_width`. Each group repeats the first column."""
    widths = [_compute_min_width(table, index) + COLUMN_GAP for index in range(len(table.header))]
    group = [0]
    for column_index in range(1, len(widths)):
        if len(group) > 1 and sum(widths[index] for index in (*group, column_index)) - COLUMN_GAP > max_width:
            yield group
            group = [0]
        group.append(column_index)
    yield group


def _compute_min_width(table: Table, column_index: int) -> int:
    """Return the least width at which no number and no word of the header is wrapped."""
    cell_width = max((cell_len(to_plain_text(row[column_index])) for row in table.rows), default=0)
    if not table.is_numeric_column(column_index):
        cell_width = min(cell_width, MIN_WRAPPED_COLUMN_WIDTH)
    return max([cell_width, *map(cell_len, to_plain_text(table.header[column_index]).split())])


def _to_rich_table(table: Table, column_indices: Sequence[int]) -> rich.table.Table:
    rich_table = rich.table.Table(
        box=rich.box.SIMPLE_HEAD, show_header=any(table.header), show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for index in column_indices:
        header, width = _to_rich_text(table.header[index]), _compute_min_width(table, index)
        if table.is_numeric_column(index):
            rich_table.add_column(header, justify="right", width=width, overflow="fold")
        else:
            rich_table.add_column(header, min_width=width, overflow="fold")
    for row in table.rows:
        rich_table.add_row(*(_to_rich_text(row[index]) for index in column_indices))
    return rich_table


def _to_rich_text(cell: Cell) -> rich.text.Text:
    return rich.text.Text.assemble(*((span.text, _get_rich_style(span)) for span in to_spans(cell)))


def _get_rich_style(span: Span) -> str:
    return f"bold {get_method_style(span.text).color}" if span.style == "method" else RICH_STYLES.get(span.style, "")
