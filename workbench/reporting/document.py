"""The content of a report, independent of its format. Every string is plain text, which each renderer escapes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from workbench.catalog.methods import METHODS
from workbench.results.severity import Severity
from workbench.utils.escaping import replace_control_characters

if TYPE_CHECKING:
    import matplotlib.figure

MAX_UNWRAPPED_CELL_LENGTH = 45
SEVERITY_SYMBOLS: dict[Severity, str] = {"good": "✓", "bad": "✗", "warning": "!", "note": "•"}

# The values are CSS classes.
NumberStyle = Literal["plain", "strong", "muted", "good", "bad", "warning"]
SpanStyle = NumberStyle | Literal["code", "method"]


@dataclass(frozen=True)
class Span:
    """Text in one style. A `method` span is a method's name, shown with its color and marker."""

    text: str
    style: SpanStyle = "plain"
    link: str | None = None  # a relative path


@dataclass(frozen=True)
class Number:
    """A right-aligned cell. CSV files get `value` at full precision, and the other formats get `text`."""

    text: str
    value: float | None = None
    style: NumberStyle = "plain"


Text = str | Span | Sequence[str | Span]
Cell = Text | Number


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2  # 2 or 3


@dataclass(frozen=True)
class Paragraph:
    text: Text


@dataclass(frozen=True)
class Findings:
    items: Sequence[tuple[Severity, Text]]


@dataclass(frozen=True)
class Table:
    name: str  # the stem of its CSV file, and its key in `Results.tables()`
    caption: str
    header: Sequence[Text]
    rows: Sequence[Sequence[Cell]]
    note: Text = ""
    group_starts: Sequence[int] = ()  # the indices of the rows that start a new group
    records: Sequence[Mapping[str, Any]] | None = None  # exported in place of `rows`

    def is_numeric_column(self, index: int) -> bool:
        return any(isinstance(row[index], Number) for row in self.rows)

    def is_wrapped_column(self, index: int) -> bool:
        lengths = (len(to_plain_text(row[index])) for row in self.rows)
        return not self.is_numeric_column(index) and any(length > MAX_UNWRAPPED_CELL_LENGTH for length in lengths)

    def export_values(self) -> list[list[Any]]:
        """Return the header and then the rows, as plain text and numbers at full precision."""
        if self.records:
            keys = list(dict.fromkeys(key for record in self.records for key in record))
            return [keys, *([record.get(key) for key in keys] for record in self.records)]
        rows = (self.header, *self.rows)
        return [[cell.value if isinstance(cell, Number) else to_plain_text(cell) for cell in row] for row in rows]


@dataclass(frozen=True)
class Figure:
    name: str  # the stem of its file, and its key in `Results.figures()`
    caption: str
    draw: Callable[[], matplotlib.figure.Figure]  # called only if the figure is needed, with the report's rcParams


@dataclass(frozen=True)
class Formula:
    """One displayed line of TeX. Anything that Matplotlib's mathtext cannot parse is shown as code."""

    tex: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Interactive:
    """An HTML-only block. `markup`, `script` and `style` are not escaped, so users' text belongs in `data`.

    The script receives `root`, the element that holds the markup, and `data`. Other formats show `fallback`.
    """

    markup: str
    script: str = ""
    data: Any = None
    style: str = ""
    fallback: Sequence[Block] = ()


Block = Heading | Paragraph | Findings | Table | Figure | Formula | Code | Interactive


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    blocks: Sequence[Block]
    summary: Sequence[Block] = ()  # shown in a terminal or a notebook

    @property
    def tables(self) -> list[Table]:
        return [block for block in flatten_blocks(self.blocks) if isinstance(block, Table)]

    @property
    def figures(self) -> list[Figure]:
        return [block for block in flatten_blocks(self.blocks) if isinstance(block, Figure)]


def flatten_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield `blocks`, with each interactive block replaced by its fallback."""
    for block in blocks:
        yield from flatten_blocks(block.fallback) if isinstance(block, Interactive) else [block]


def build_method_span(name: str) -> Span:
    """Return `name` in its method's style, or as plain text if it is not a built-in method."""
    return Span(name, "method" if name in METHODS else "plain")


def to_spans(cell: Cell) -> list[Span]:
    """Return the spans of `cell`, without control characters."""
    if isinstance(cell, Number):
        cell = Span(cell.text, cell.style)
    parts = [cell] if isinstance(cell, str | Span) else cell
    return [
        Span(replace_control_characters(part))
        if isinstance(part, str)
        else Span(replace_control_characters(part.text), part.style, part.link)
        for part in parts
    ]


def to_plain_text(cell: Cell) -> str:
    return "".join(span.text for span in to_spans(cell))
