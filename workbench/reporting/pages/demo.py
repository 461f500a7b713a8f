"""The index page of `demo`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from workbench.reporting.document import (
    Block,
    Cell,
    Document,
    Figure,
    Findings,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    build_method_span,
)
from workbench.reporting.figures.demo import draw_ridge_plot
from workbench.reporting.figures.mixture import draw_mixture_plot
from workbench.reporting.number_format import build_number_cell
from workbench.reporting.pages.provenance import build_provenance_section, format_command_line
from workbench.results.demo import DemoExample, DemoRecord, RunLink
from workbench.results.storage import slugify

METHODS_PARAGRAPH = (
    "Each mixture is written once, as a Pyro program. Closed-form EM, which shares no code with that program, "
    "seeks its maximum likelihood (em) and its posterior mode (em-map). Gradients of the program seek the same "
    "two (mle and map), and variational inference (svi) is held against Hamiltonian Monte Carlo (mcmc). On two of "
    "the examples, Pyro's own SVI loop (pyro-map and pyro-svi) and NUTS (pyro-nuts) also run the program. Each "
    "linked report has its own methods paragraph and command."
)
RIDGE_CAPTION = (
    "The ridge. Left: the chance of heads splits between coins B and C in any way that keeps its sum. Right: the "
    "maxima for each π form a line, and the lines fan out from one point. Draws are shown under both labellings."
)


def build_demo_page(record: DemoRecord) -> Document:
    findings = Findings([(example.severity, _format_verdict(example)) for example in record.examples])
    blocks: list[Block] = [
        Heading("Findings"),
        findings,
        *(block for example in record.examples for block in _build_example_section(example)),
        Heading("Methods"),
        Paragraph(METHODS_PARAGRAPH),
        *build_provenance_section(format_command_line("demo", {"seed": record.seed}), record.versions),
    ]
    subtitle = "Three textbook examples of EM and one real data set, each fitted in at least six ways."
    return Document("Do EM, MAP, SVI and MCMC agree?", subtitle, blocks, [findings])


def _format_verdict(example: DemoExample) -> Text:
    return [Span(example.title, "strong", _get_report_path(example.run_links[0])), f". {example.verdict}"]


def _get_report_path(link: RunLink) -> str:
    return f"{link.directory}/report.html"


def _build_example_section(example: DemoExample) -> Iterator[Block]:
    name = slugify(example.title)
    yield Heading(example.title)
    yield from map(Paragraph, example.paragraphs)
    links = [Span(link.text, link=_get_report_path(link)) for link in example.run_links]
    yield Paragraph([span for link in links for span in (Span(" · "), link)][1:])
    yield Table(name, example.title, example.header, [_build_row(row, example.decimals) for row in example.rows])
    if example.ridge_plot:
        yield Figure(name, RIDGE_CAPTION, partial(draw_ridge_plot, example.ridge_plot))
    if example.mixture_plot:
        caption = "The data with each method's fitted mixture."
        yield Figure(name, caption, partial(draw_mixture_plot, example.mixture_plot))


def _build_row(row: list[Any], decimals: int) -> list[Cell]:
    return [build_method_span(row[0]), *(build_number_cell(value, decimals) for value in row[1:])]
