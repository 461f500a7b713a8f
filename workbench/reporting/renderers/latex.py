"""A document as LaTeX: a page that includes booktabs tables from tables/ and PDF images from figures/."""

from collections.abc import Sequence

from workbench.reporting.document import (
    MAX_UNWRAPPED_CELL_LENGTH,
    SEVERITY_SYMBOLS,
    Cell,
    Code,
    Document,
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
from workbench.reporting.renderers.latex_escaping import escape_code, escape_text
from workbench.results.storage import slugify
from workbench.utils.escaping import replace_control_characters

PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[a4paper,margin=22mm]{geometry}
\usepackage{iftex,amsmath,amssymb,booktabs,longtable,array,graphicx,adjustbox,float}
\ifPDFTeX \usepackage[T1]{fontenc} \usepackage{lmodern} \else \usepackage{fontspec} \fi
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6em}
\setlength{\emergencystretch}{3em}
"""
OTHER_SCRIPT_PREAMBLE = r"""% Use xelatex or lualatex: pdflatex shows the letters of other scripts as their code points.
\ifPDFTeX
  \newcommand{\otherscript}[2]{\texttt{[#1]}\allowbreak}
\else
  \newcommand{\widefont}{}
  \newcommand{\alphabetfont}{}
  \newcommand{\tryfont}[2]{\IfFontExistsTF{#2}{\renewcommand{#1}{\fontspec{#2}}}{}}
  \tryfont\widefont{Microsoft YaHei} \tryfont\widefont{Songti SC} \tryfont\widefont{Noto Serif CJK SC}
  \tryfont\alphabetfont{Times New Roman} \tryfont\alphabetfont{DejaVu Serif}
  \newcommand{\otherscript}[2]{{\ifnum`#2>"2E7F \widefont\else\alphabetfont\fi#2}\allowbreak}
\fi
"""
OTHER_SCRIPT_FALLBACK = r"\providecommand{\otherscript}[2]{\ifdefined\Umathchar#2\else[#1]\fi}%" + "\n"
FIGURE_SIZE = r"width=\linewidth,height=0.85\textheight,keepaspectratio"
MAX_SINGLE_PAGE_ROWS = 45  # a table with more rows is a longtable


def render_page(document: Document) -> str:
    parts = [rf"{{\LARGE\bfseries\raggedright {_render_text(document.title)}\par}}", _render_text(document.subtitle)]
    for block in flatten_blocks(document.blocks):
        match block:
            case Heading(text, level):
                parts.append(rf"\{'sub' * (level - 2)}section*{{{_render_text(text)}}}")
            case Paragraph(text):
                parts.append(_render_text(text))
            case Findings(items) if items:
                lines = (
                    rf"\item[{_render_text(SEVERITY_SYMBOLS[severity])}] {_render_text(text)}"
                    for severity, text in items
                )
                parts.append("\n".join([r"\begin{itemize}\setlength{\itemsep}{0pt}", *lines, r"\end{itemize}"]))
            case Table():
                parts.append(_render_table_input(block))
            case Figure(name, caption):
                parts.append(
                    f"\\begin{{figure}}[H]\\centering\n\\includegraphics[{FIGURE_SIZE}]{{figures/{slugify(name)}.pdf}}\n"
                    f"\\caption{{{_render_text(caption)}}}\n\\end{{figure}}"
                )
            case Formula(tex):
                from workbench.reporting.figures.backend import typeset_formula

                # An expression that mathtext accepts cannot read files or run commands, so it needs no escaping.
                equation = rf"\[\adjustbox{{max width=\linewidth}}{{$\displaystyle {tex}$}}\]"
                parts.append(equation if typeset_formula(tex) else _render_code_block(tex))
            case Code(text):
                parts.append(_render_code_block(text))
    body = "\n\n".join(parts)
    has_other_script = any("\\otherscript" in source for source in (body, *map(render_table, document.tables)))
    return f"{PREAMBLE}{OTHER_SCRIPT_PREAMBLE * has_other_script}\n\\begin{{document}}\n\n{body}\n\n\\end{{document}}\n"


def render_table(table: Table) -> str:
    r"""Return the table alone, for inclusion in any document with \input."""
    is_long = len(table.rows) > MAX_SINGLE_PAGE_ROWS
    environment = "longtable" if is_long else "tabular"
    column_specs = "".join(_get_column_spec(table, index) for index in range(len(table.header)))
    head = [r"\toprule", _render_row(table.header), r"\midrule"]
    if is_long:
        head = [rf"\caption{{{_render_text(table.caption)}}} \\", *head, r"\endfirsthead", *head, r"\endhead"]
    rows = [
        "\\addlinespace\n" * (index in table.group_starts) + _render_row(row) for index, row in enumerate(table.rows)
    ]
    source = "\n".join(
        [rf"\begin{{{environment}}}{{{column_specs}}}", *head, *rows, r"\bottomrule", rf"\end{{{environment}}}%", ""]
    )
    return OTHER_SCRIPT_FALLBACK * ("\\otherscript" in source) + source


def _render_row(row: Sequence[Cell]) -> str:
    return " & ".join(map(_render_text, row)) + r" \\"


def _get_column_spec(table: Table, index: int) -> str:
    if table.is_wrapped_column(index):
        return r">{\raggedright\arraybackslash}p{0.42\linewidth}"
    return "r" if table.is_numeric_column(index) else "l"


def _render_table_input(table: Table) -> str:
    """Return the source that includes the table's file in the page, scaled to the line width."""
    content = rf"\input{{tables/{slugify(table.name)}.tex}}"
    note = rf"{{\footnotesize\raggedright {_render_text(table.note)}\par}}"
    if len(table.rows) <= MAX_SINGLE_PAGE_ROWS:
        return (
            f"\\begin{{table}}[H]\\centering\\small\n\\caption{{{_render_text(table.caption)}}}\\smallskip\n"
            f"\\adjustbox{{max width=\\linewidth}}{{{content}}}\\par\\smallskip\n{note}\n\\end{{table}}"
        )
    # A longtable cannot be scaled, so the font size is chosen to fit the width.
    character_count = sum(
        min(MAX_UNWRAPPED_CELL_LENGTH, max(len(to_plain_text(cell)) for cell in column)) + 1
        for column in zip(table.header, *table.rows, strict=True)
    )
    font_size = max(4.0, min(9.0, 930 / character_count))
    font = rf"\fontsize{{{font_size:.1f}}}{{{1.25 * font_size:.1f}}}\selectfont"
    return f"{{{font}\\setlength{{\\tabcolsep}}{{0.35em}}{content}}}\n{note}"


def _render_code_block(text: str) -> str:
    lines = (
        escape_code(line).replace("/", r"/\allowbreak{}").replace(" ", "\\ ")
        for line in replace_control_characters(text, keep_newlines=True).split("\n")
    )
    return "{\\small\\ttfamily\\raggedright\n" + "\\par\n".join(rf"\mbox{{}}{line}" for line in lines) + "\\par}"


def _render_text(cell: Cell) -> str:
    return "".join(map(_render_span, to_spans(cell)))


def _render_span(span: Span) -> str:
    if span.style in ("code", "method"):
        return rf"\texttt{{{escape_code(span.text)}}}"
    source = escape_text(span.text)
    return rf"\textbf{{{source}}}" if span.style in ("strong", "bad", "warning") else source
