"""The methods paragraph of a comparison, for an author to adapt."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench.catalog.methods import METHODS, UPDATE_METHOD, MethodKind
from workbench.reporting.document import Paragraph
from workbench.reporting.number_format import build_count_cell
from workbench.results.comparison import ComparisonRecord, FitRecord
from workbench.utils.text import format_count, format_list
from workbench.utils.typing import Array

MAX_LIST_ITEMS = 8
MAX_PRINTED_ARRAY_SIZE = 9
# A method without an entry is described by its `MethodSpec.description`.
CITED_DESCRIPTIONS = {
    "em": "the maximum likelihood by closed-form EM (Dempster, Laird and Rubin, 1977)",
    "mle": "the maximum likelihood by gradient ascent on the Pyro program",
    "em-map": "the posterior mode by closed-form EM",
    "map": "the posterior mode by gradient ascent through Pyro's AutoDelta",
    "svi": "variational inference with a full-rank Gaussian guide",
    "mcmc": "adaptive Hamiltonian Monte Carlo with multiple-try Metropolis independence proposals",
    "pyro-nuts": "Pyro's No-U-Turn sampler (Hoffman and Gelman, 2014)",
    "hard-em": "a partition by classification EM (Celeux and Govaert, 1992)",
    "pyro-map": "the posterior mode by Pyro's SVI with AutoDelta, TraceEnum_ELBO and Rprop in whitened coordinates",
    "pyro-svi": (
        "Pyro's SVI with AutoMultivariateNormal, TraceEnum_ELBO and Adam in whitened coordinates, "
        "started at a mode that AutoDelta found, with one particle for each step and averaged iterates"
    ),
}


def build_methods_paragraph(record: ComparisonRecord) -> Paragraph:
    sentences = [*_describe_model(record), *_describe_optimizers(record), *_describe_posterior_methods(record)]
    if unconverged_names := list_unconverged_methods(record):
        sentences.append(f"We could not bring {format_list(unconverged_names)} to convergence.")
    sentences.append(
        f"We used em-workbench {record.versions['em-workbench']} with Pyro {record.versions['pyro-ppl']}, "
        f"in double precision and with seed {record.seed}."
    )
    return Paragraph(" ".join(sentences))


def list_unconverged_methods(record: ComparisonRecord) -> list[str]:
    """Return the methods that ran and did not converge."""
    return [name for name, fit in record.fits.items() if fit.status not in ("converged", "skipped")]


def _describe_model(record: ComparisonRecord) -> Iterator[str]:
    data = record.data
    columns = {kind: format_list(data.column_names[key], max_count=MAX_LIST_ITEMS) for key, kind in data.kinds.items()}
    observed = format_list(names for kind, names in columns.items() if kind not in ("trials", "predictors"))
    condition = f" given {columns['predictors']}" if "predictors" in columns else ""
    settings = ", ".join(f"{name} = {value}" for name, value in record.options["settings"].items())
    yield (
        f"We fitted a mixture of {format_count(record.component_count, 'component')} "
        f"(the {record.model_name} model{f', with {settings}' if settings else ''}) "
        f"to {format_count(data.row_count, 'observation')} of {observed}{condition}."
    )
    if data.dropped_row_count:
        yield f"We left out {format_count(data.dropped_row_count, 'row')} with a missing value."
    if row_count := record.scaled_row_count:
        yield f"The model weighted the rows so that they count as {row_count:,.6g} observations."
    marginalization = ", with each row's component summed out" * (record.component_count > 1)
    yield f"The model was written once in Pyro (Bingham et al., 2019){marginalization}."
    if record.fixed:
        yield f"We held fixed {_format_assignments(record.fixed)}."
    if record.prior and any(fit.target.uses_prior for fit in record.fits.values()):
        yield f"The prior's constants were {_format_assignments(record.prior)}."


def _describe_optimizers(record: ComparisonRecord) -> Iterator[str]:
    options = record.options
    fits = {name: fit for name, fit in record.fits.items() if fit.estimate and not fit.draw_count}
    if not fits:
        return
    starts = "several starts" if options["starts"] is None else format_count(options["starts"], "start")
    initial_values = options["init"] and f"starting from {_format_assignments(options['init'])}"
    descriptions = (_describe_method(name, fit) for name, fit in fits.items())
    yield f"We sought {format_list(descriptions)}, {initial_values or f'keeping the best of {starts}'}."
    if options["max_iter"] is not None:
        yield f"EM ran for at most {format_count(options['max_iter'], 'plain step')}."
    if any(fit.std_error for fit in fits.values()):
        yield "Standard errors and intervals come from the observed information."


def _describe_posterior_methods(record: ComparisonRecord) -> Iterator[str]:
    fits = {name: fit for name, fit in record.fits.items() if fit.estimate and fit.draw_count}
    yield from (_describe_posterior_fit(name, fit) for name, fit in fits.items())
    if fits and not any(fit.loo for fit in fits.values()):
        yield from ["Components were aligned across draws before any summary."] * (record.component_count > 1)
    elif fits:
        subject = "Components were aligned across draws before any summary, and predictive accuracy"
        subject = subject if record.component_count > 1 else "Predictive accuracy"
        is_corrected = any(fit.loo and fit.loo.is_guide_corrected for fit in fits.values())
        correction = ", corrected for the variational approximation (Magnusson et al., 2019)" if is_corrected else ""
        yield f"{subject} was estimated by PSIS-LOO (Vehtari, Gelman and Gabry, 2017){correction}."


def _describe_posterior_fit(name: str, fit: FitRecord) -> str:
    if METHODS[name].kind is MethodKind.VARIATIONAL:
        diagnostic = "" if fit.pareto_k is None else f" (Pareto k {fit.pareto_k:.2f}; Yao et al., 2018)"
        return f"We approximated the posterior by {_describe_method(name, fit)}{diagnostic}."
    r_hat = "could not be computed" if fit.r_hat_max is None else f"was at most {fit.r_hat_max:.3f}"
    tail_ess = "" if fit.ess_tail_min is None else f" ({fit.ess_tail_min:,.0f} in the tails)"
    divergences = format_count(fit.divergence_count or 0, "trajectory", "trajectories")
    if fit.trajectory_count:
        divergences = f"{fit.divergence_count:,} of {fit.trajectory_count:,} trajectories"
    return (
        f"We sampled the posterior by {_describe_method(name, fit)}, in {fit.chain_count} chains "
        f"of {fit.draw_count:,} draws after warm-up; rank-normalised R-hat (Vehtari et al., 2021) {r_hat}, the least "
        f"bulk effective sample size was {build_count_cell(fit.ess_bulk_min).text}{tail_ess}, "
        f"and {divergences} diverged."
    )


def _describe_method(name: str, fit: FitRecord) -> str:
    if name == UPDATE_METHOD:
        return f"the {'posterior mode' if fit.target.uses_prior else 'maximum likelihood'} by our own EM step"
    return CITED_DESCRIPTIONS.get(name) or METHODS[name].description


def _format_assignments(values: Mapping[str, Any]) -> str:
    assignments = (
        f"{name} = {_format_array(np.array(value, dtype=float).squeeze())}" for name, value in values.items()
    )
    return format_list(assignments, max_count=MAX_LIST_ITEMS)


def _format_array(array: Array) -> str:
    if array.size > MAX_PRINTED_ARRAY_SIZE:
        return f"a {' × '.join(map(str, array.shape))} array"
    if array.ndim:
        return f"({', '.join(map(_format_array, array))})"
    return f"{array:.0f}" if 1e4 <= abs(array) < 1e15 else f"{array:.4g}"
