"""A document as GitHub Flavored Markdown, with links to its images in figures/."""

import re
from collections.abc import Sequence
from itertools import count
from urllib.parse import quote

from workbench.reporting.document import (
    SEVERITY_SYMBOLS,
    Cell,
    Code,
    Document,
    Figure,
    Findings,
    Formula,
    Heading,
    Paragraph,
    Table,
    Text,
    flatten_blocks,
    to_spans,
)
from workbench.results.storage import slugify
from workbench.utils.escaping import replace_control_characters


def render_page(document: Document) -> str:
    parts = [f"# {_render_text(document.title)}", _render_paragraph(document.subtitle)]
    table_numbers, figure_numbers = count(1), count(1)
    for block in flatten_blocks(document.blocks):
        match block:
            case Heading(text, level):
                parts.append(f"{'#' * level} {_render_text(text)}")
            case Paragraph(text):
                parts.append(_render_paragraph(text))
            case Findings(items):
                list_items = (
                    "- " + f"{SEVERITY_SYMBOLS[severity]} " * (severity != "note") + _render_paragraph(text)
                    for severity, text in items
                )
                parts.append("\n".join(list_items))
            case Table():
                title = f"**Table {next(table_numbers)}.** {_render_text(block.caption)}"
                parts += [title, _render_table(block), _render_paragraph(block.note)]
            case Figure(name, caption):
                label = f"Figure {next(figure_numbers)}"
                parts += [f"![{label}](figures/{quote(slugify(name))}.svg)", f"**{label}.** {_render_text(caption)}"]
            case Formula(tex):
                parts.append(_render_code_block(tex, "math"))
            case Code(text):
                parts.append(_render_code_block(text, "text"))
    return "\n\n".join(filter(None, parts)) + "\n"


def _render_table(table: Table) -> str:
    def render_row(row: Sequence[Cell]) -> str:
        return "| " + " | ".join(_render_text(cell, is_in_table=True) for cell in row) + " |"

    alignments = ("--:|" if table.is_numeric_column(index) else ":--|" for index in range(len(table.header)))
    return "\n".join([render_row(table.header), "|" + "".join(alignments), *map(render_row, table.rows)])


def _render_code_block(text: str, language: str) -> str:
    fence = _choose_code_delimiter(text, min_length=3)
    return f"{fence}{language}\n{replace_control_characters(text, keep_newlines=True)}\n{fence}"


def _choose_code_delimiter(text: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def _render_paragraph(text: Text) -> str:
    """Render `text`, and escape a prefix that would start a list or a horizontal rule."""
    return re.sub(r"^(?:(\d+)(?=[.)](?: |$))|(?=[-+=]))", r"\g<0>\\", _render_text(text).strip())


def _render_text(cell: Cell, is_in_table: bool = False) -> str:
    parts = []
    for span in to_spans(cell):
        if span.style == "code":
            delimiter, padding = _choose_code_delimiter(span.text, min_length=1), " " * ("`" in span.text)
            code = span.text.replace("|", "\\|") if is_in_table else span.text
            markup = delimiter + padding + code + padding + delimiter
        else:
            markup = re.sub(r"[\\`*_<>|$&~#\[\]]|:(?=//)", r"\\\g<0>", span.text)
        if span.style in ("strong", "bad", "warning"):
            markup = re.sub(r"\S(?:.*\S)?", r"**\g<0>**", markup)
        parts.append(f"[{markup}]({quote(span.link)})" if span.link else markup)
    return "".join(parts)
