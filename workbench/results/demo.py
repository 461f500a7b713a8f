"""The record of `demo`."""

from msgspec import field

from workbench.results.plot_data import MixturePlot
from workbench.results.record import Record
from workbench.results.severity import Severity
from workbench.utils.typing import Array


class RunLink(Record):
    text: str
    directory: str = field(name="folder")  # relative to the index page


class RidgePlot(Record):
    """The three-coins model, whose likelihood depends only on the probability of heads, πp + (1 − π)q."""

    heads_probability: float = field(name="height")  # at the maximum likelihood
    em_paths: Array = field(name="paths")  # [starts, 2, 3]: (π, p, q) at the first and at the last iteration
    draws: Array  # [3, draws]


class DemoExample(Record, kw_only=True):
    title: str
    severity: Severity = field(name="tone")
    verdict: str
    paragraphs: list[str] = field(name="story")
    header: list[str]
    rows: list[list[str | float | None]]  # a label, then numbers
    ridge_plot: RidgePlot | None = field(default=None, name="ridge")
    decimals: int = 4
    mixture_plot: MixturePlot | None = field(default=None, name="mixture")
    run_links: list[RunLink] = field(name="pages")  # the comparison first


class DemoRecord(Record):
    format_version: int = field(name="format")
    kind: str
    seed: int
    examples: list[DemoExample]
    versions: dict[str, str]
