"""nutpie with its low-rank metric, on a PyMC model with the same priors and the latent summed out."""

from collections.abc import Mapping
from functools import reduce
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.cases import Case
from benchmarks.timing import TimedResult

_compiled_models: dict[tuple[str, int], Any] = {}  # the data are inputs, so one compilation serves every size


def _compile_model(case: Case, inputs: Mapping[str, Any]) -> Any:
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    k = case.component_count
    with pm.Model() as model:
        data = {name: pm.Data(name, value) for name, value in inputs.items()}
        weights = pm.Dirichlet("weights", data["concentration"] * np.ones(k), shape=k)
        if case.model == "coins":
            probs = pm.Beta("probs", data["alpha"], data["beta"], shape=k)
            heads, tails = data["heads"], data["trials"] - data["heads"]
            terms = [pt.log(weights[j]) + heads * pt.log(probs[j]) + tails * pt.log1p(-probs[j]) for j in range(k)]
        else:
            variances = pm.InverseGamma("variances", data["dof"] / 2, data["scale"] / 2, shape=k)
            means = pm.Normal("means", data["centre"], pt.sqrt(variances / data["shrinkage"]), shape=k)
            offsets, scales = pt.log(weights) - pt.log(variances) / 2, -0.5 / variances
            terms = [offsets[j] + scales[j] * (data["x"] - means[j]) ** 2 for j in range(k)]
        # Component by component, which PyTensor fuses into fewer loops than it makes of pm.Mixture.
        row_log_likelihoods = reduce(lambda total, term: total + pt.softplus(term - total), terms)
        pm.Potential("rows", (data["counts"] * row_log_likelihoods).sum())
    return nutpie.compile_pymc_model(model, initial_points=case.start, freeze_model=False)


def sample(case: Case, prior: Mapping[str, float], chains: int, warmup: int, draws: int) -> TimedResult:
    """Time warm-up and sampling, without compilation or the conversion for ArviZ."""
    import nutpie

    inputs = {name: np.array(value, float) for name, value in {**case.columns, **prior, "counts": case.counts}.items()}
    key = case.model, case.component_count
    if key not in _compiled_models:
        _compiled_models[key] = _compile_model(case, inputs)
    compiled = _compiled_models[key].with_data(**inputs)
    settings = {"chains": chains, "tune": warmup, "draws": draws // chains, "low_rank_modified_mass_matrix": True}
    start_time = perf_counter()
    trace = nutpie.sample(compiled, seed=1, progress_bar=False, return_raw_trace=True, **settings)
    seconds = perf_counter() - start_time
    batches = trace.get_arrow_trace()[0]  # one for each chain, warm-up first
    samples = {name: np.array([batch.column(name).to_pylist() for batch in batches]) for name in case.start}
    return TimedResult(seconds, {name: parameters[:, warmup:] for name, parameters in samples.items()})
