"""A document as one self-contained HTML file."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from itertools import count
from urllib.parse import quote

from workbench.reporting.document import (
    SEVERITY_SYMBOLS,
    Block,
    Cell,
    Code,
    Document,
    Figure,
    Findings,
    Formula,
    Heading,
    Interactive,
    Paragraph,
    Span,
    Table,
    flatten_blocks,
    to_spans,
)
from workbench.reporting.styles import get_method_style
from workbench.utils.escaping import replace_control_characters

SECURITY_POLICY = "default-src 'none'; img-src data: blob:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def render_page(document: Document, svg_images: Mapping[str, bytes]) -> str:
    """Return the page. `svg_images` holds the image of each figure, by name."""
    sections = [block.text for block in document.blocks if isinstance(block, Heading) and block.level == 2]
    links = "".join(f'<a href="#{_format_anchor(section)}">{_render_text(section)}</a>' for section in sections)
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{SECURITY_POLICY}">
<link rel="icon" href="data:,">
<title>{_render_text(document.title)}</title>
<style>{read_template("page.css")}{read_template("blocks.css")}</style>
</head>
<body class="workbench">
<header>
<p class="brand">em-workbench</p>
<h1>{_render_text(document.title)}</h1>
<p class="subtitle">{_render_text(document.subtitle)}</p>
{f"<nav>{links}</nav>" if len(sections) > 2 else ""}
</header>
<main>
{_render_blocks(document.blocks, svg_images)}
</main>
</body>
</html>
"""


def render_fragment(blocks: Sequence[Block]) -> str:
    """Return HTML for a notebook cell: no figures or scripts, and styles that apply only inside it."""
    text_blocks = (block for block in flatten_blocks(blocks) if not isinstance(block, Figure))
    return f'<div class="workbench"><style>{read_template("blocks.css")}</style>{_render_blocks(text_blocks, {})}</div>'


def read_template(name: str) -> str:
    return (files("workbench.reporting") / "templates" / name).read_text(encoding="utf-8")


def _render_blocks(blocks: Iterable[Block], svg_images: Mapping[str, bytes]) -> str:
    parts, table_numbers, figure_numbers = [], count(1), count(1)
    for block in blocks:
        match block:
            case Heading(text, level):
                parts.append(f'<h{level} id="{_format_anchor(text)}">{_render_text(text)}</h{level}>')
            case Paragraph(text):
                parts.append(f"<p>{_render_text(text)}</p>")
            case Findings(items):
                list_items = (
                    f'<li class="{severity}"><span class="sign">{SEVERITY_SYMBOLS[severity]}</span>'
                    f"<span>{_render_text(text)}</span></li>"
                    for severity, text in items
                )
                parts.append(f'<ul class="findings">{"".join(list_items)}</ul>')
            case Table():
                parts.append(_render_table(block, next(table_numbers)))
            case Figure(name, caption):
                parts.append(
                    f'<figure id="figure-{_format_anchor(name)}">'
                    f'<div class="scroll">{_render_image(svg_images[name], caption)}</div>'
                    f"<figcaption><b>Figure {next(figure_numbers)}.</b> {_render_text(caption)}</figcaption></figure>"
                )
            case Formula(tex):
                from workbench.reporting.figures.backend import typeset_formula

                image = typeset_formula(tex)
                content = _render_image(image, tex) if image else f"<code>{_render_text(tex)}</code>"
                parts.append(f'<div class="formula scroll">{content}</div>')
            case Code(text):
                parts.append(f"<pre><code>{escape(replace_control_characters(text, keep_newlines=True))}</code></pre>")
            case Interactive(markup, script, data, style):
                data_literal = json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
                parts.append(
                    f'<style>{style}</style><div class="interactive">{markup}</div><script>(function (root, data) '
                    f"{{\n{script}\n}})(document.currentScript.previousElementSibling, {data_literal});</script>"
                )
    return "\n".join(parts)


def _render_table(table: Table, table_number: int) -> str:
    column_attributes = [
        ' class="number"' if table.is_numeric_column(index) else ' class="prose"' * table.is_wrapped_column(index)
        for index in range(len(table.header))
    ]

    def render_row(row: Sequence[Cell], tag: str, is_group_start: bool = False) -> str:
        cells = zip(column_attributes, row, strict=True)
        content = "".join(f"<{tag}{attributes}>{_render_text(cell)}</{tag}>" for attributes, cell in cells)
        return f'<tr class="break">{content}</tr>' if is_group_start else f"<tr>{content}</tr>"

    head = f"<thead>{render_row(table.header, 'th')}</thead>" if any(table.header) else ""
    body = "\n".join(render_row(row, "td", index in table.group_starts) for index, row in enumerate(table.rows))
    note = f'<p class="table-note">{_render_text(table.note)}</p>' if table.note else ""
    return (
        f'<figure class="table" id="table-{_format_anchor(table.name)}">'
        f"<figcaption><b>Table {table_number}.</b> {_render_text(table.caption)}</figcaption>"
        f'<div class="scroll"><table>{head}<tbody>\n{body}</tbody></table></div>{note}</figure>'
    )


def _render_image(svg_image: bytes, description: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg_image).decode()}"
    return f'<img alt="{_render_text(description)}" src="{source}">'


def _format_anchor(text: str) -> str:
    return quote(replace_control_characters(text).lower().replace(" ", "-"), safe="")


def _render_text(cell: Cell) -> str:
    return "".join(map(_render_span, to_spans(cell)))


def _render_span(span: Span) -> str:
    markup = escape(span.text)
    if span.style == "method":
        style = get_method_style(span.text)
        markup = f'<span class="method"><i style="color:{style.color}" data-mark="{style.symbol}"></i>{markup}</span>'
    elif span.style in ("strong", "code"):
        markup = f"<{span.style}>{markup}</{span.style}>"
    elif span.style != "plain":
        markup = f'<span class="{span.style}">{markup}</span>'
    return f'<a href="{quote(span.link)}">{markup}</a>' if span.link else markup
