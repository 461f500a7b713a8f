"""Notes that tell a report's reader how a construct of the program was interpreted."""

from collections.abc import Iterator

from workbench.data.rows import Rows
from workbench.data.table import quote_items
from workbench.modeling.layout import Layout
from workbench.utils.text import format_count


def iterate_program_notes(layout: Layout, all_rows: Rows, unscaled_rows: Rows, rows: Rows) -> Iterator[str]:
    """`unscaled_rows` are those of `all_rows` that are not masked, and `rows` are the same with their scales."""
    if masked_count := round(all_rows.total - unscaled_rows.total):
        yield f"The program masks {format_count(masked_count, 'row')}, which no fit, criterion or figure counts."
    if rows is not unscaled_rows:
        yield (
            f"poutine.scale makes a row with scale s count as s observations, {rows.total:,.6g} in all, in the "
            "likelihood, the standard errors, the posterior and the information criteria. Leave-one-out and held-out "
            "scores are withheld, because a scaled row is not one observation."
        )
    if names := [site.name for site in layout.free_sites if not site.has_prior]:
        yield f"pyro.param gives {quote_items(names)} no prior, so MAP estimates maximize over such a site unpenalized."
    if layout.prior_factor_names:
        yield (
            f"The terms outside the plate over rows ({quote_items(layout.prior_factor_names)}) count as part of the "
            "prior, so maximum likelihood ignores them."
        )
    if layout.row_factor_names:
        yield (
            f"The factor {quote_items(layout.row_factor_names)} is taken to be a log density of the row. Information "
            "criteria and predictive scores hold only if it is normalized."
        )
    if layout.angles:
        yield (
            f"The likelihood is periodic in {quote_items(layout.angles)}. Estimates are wrapped into one period, and "
            "intervals and draws continue past its ends."
        )
