"""All the plot data of one comparison."""

from collections.abc import Callable, Mapping

from workbench.catalog.methods import METHODS, MethodKind
from workbench.evaluation.estimates import Estimate
from workbench.evaluation.plot_data.mixture import compute_mixture_plot
from workbench.evaluation.plot_data.posterior import compute_chain_panels, compute_posterior_plot
from workbench.evaluation.plot_data.predictive_check import compute_predictive_check
from workbench.inference.fit import Status, describe_error
from workbench.inference.problem import Problem
from workbench.modeling.isolation import isolate_global_state
from workbench.results.comparison import ComparisonRecord
from workbench.results.parameters import list_posterior_methods, list_scalar_parameters
from workbench.results.plot_data import PlotData


def compute_plot_data(problem: Problem, estimates: Mapping[str, Estimate], record: ComparisonRecord) -> PlotData:
    """Compute every applicable plot. One that fails is None and has a failure reason, so the fits are not lost."""
    scalars = [scalar for scalar in list_scalar_parameters(record) if scalar.is_free]
    converged_first = sorted(estimates, key=lambda name: estimates[name].fit.status is not Status.CONVERGED)
    parameters = {name: values for name in converged_first if (values := estimates[name].parameters)}
    draws = {name: values for name in list_posterior_methods(record.fits) if (values := estimates[name].draws)}
    samplers = [name for name in draws if METHODS[name].kind is MethodKind.SAMPLER]
    checked_method = next(iter(draws or parameters), "")
    failure_reasons = {}

    def try_compute[T](name: str, is_applicable: bool, compute: Callable[[], T]) -> T | None:
        try:
            with isolate_global_state():
                return compute() if is_applicable else None
        except Exception as error:
            failure_reasons[name] = describe_error(error)
            return None

    return PlotData(
        try_compute("mixture", True, lambda: compute_mixture_plot(problem, parameters)),
        try_compute(
            "predictive",
            bool(checked_method),
            lambda: compute_predictive_check(problem, checked_method, estimates[checked_method]),
        ),
        try_compute("posterior", bool(draws and scalars), lambda: compute_posterior_plot(draws, scalars)),
        try_compute(
            "chains",
            bool(samplers and scalars),
            lambda: {name: compute_chain_panels(draws[name], scalars) for name in samplers},
        ),
        failure_reasons,
    )
