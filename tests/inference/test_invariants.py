"""Properties that every file in models/ must have, on seeded data."""

import random
import sys
import warnings
from functools import cache

import numpy as np
import pyro
import pytest
import torch
from support.model_cases import (
    MODEL_CASES,
    ModelCase,
    assert_parameters_close,
    drop_timings,
    parametrize_families,
    parametrize_models,
)
from support.scipy_reference import compute_log_likelihood

import workbench
from workbench.inference.runner import run_method
from workbench.modeling.isolation import isolate_global_state
from workbench.modeling.loader import load_model

FAST_METHODS = "em,mle,em-map,map,hard-em,svi,mcmc"


@cache
def get_baseline_results(name):
    return next(model_case for model_case in MODEL_CASES if str(model_case) == name).run_comparison(
        methods=FAST_METHODS
    )


def sample_start(problem, seed):
    rng = np.random.default_rng(seed)
    with isolate_global_state():
        return {site.name: site.sample_perturbed_value(rng, 0.2) for site in problem.layout.free_sites}


def reverse_components(parameters):
    return {name: np.asarray(value)[::-1] for name, value in parameters.items()}


def find_null_paths(value, keys=()):
    """Yield the dotted keys of every null in a JSON value. List indices are omitted."""
    if value is None:
        yield ".".join(keys)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from find_null_paths(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from find_null_paths(item, keys)


@parametrize_models
def test_all_methods_converge_and_optimizers_agree(model_case):
    results = get_baseline_results(str(model_case))
    assert {name: fit["reason"] for name, fit in results["fits"].items() if fit["status"] != "converged"} == {}
    assert [pair["verdict"] for pair in results["agreement"][:2]] == ["agree", "agree"]
    for first, second in (("em", "mle"), ("em-map", "map")):
        assert_parameters_close(results["fits"][first]["estimate"], results["fits"][second]["estimate"], 2e-3)


@parametrize_models
def test_log_likelihood_matches_scipy_at_estimate(model_case):
    data = model_case.create_problem().dataset.columns
    for name, fit in get_baseline_results(str(model_case))["fits"].items():
        expected = compute_log_likelihood(model_case.model, fit["estimate"], data)
        assert fit["log_likelihood"] == pytest.approx(expected, abs=1e-8), name


@parametrize_models
def test_results_contain_no_nan(model_case):
    """Serialization writes NaN and infinity as null, so null may occur only where a value is optional."""
    for name, fit in get_baseline_results(str(model_case))["fits"].items():
        optional_paths = {"reason", "optima.flaw", "loo.subsample"}
        if name == "hard-em":  # it has no information matrix, and may end on the boundary
            optional_paths |= {"std_error", "interval", "log_posterior"}
        valid_optima = [optimum for optimum in fit.get("optima", ()) if not optimum["flaw"]]
        assert set(find_null_paths(fit | {"optima": valid_optima})) <= optional_paths, name


@parametrize_models
@pytest.mark.parametrize("method", ["em", "em-map"])
@pytest.mark.parametrize("max_iter", [12, None], ids=["plain", "accelerated"])
def test_em_objective_is_monotone(model_case, method, max_iter):
    for seed in range(3):
        table = model_case.create_table(seed=seed)
        start = sample_start(model_case.create_problem(table), seed)
        fit = run_method(method, model_case.create_problem(table, init=start, max_iter=max_iter))
        values = [value for _, value in fit.optima[0].objective_trace]
        assert values[-1] > values[0]
        assert np.diff(values).min() > -1e-9


@parametrize_families
def test_results_are_invariant_to_row_order(model_case):
    order = np.random.default_rng(1).permutation(60)
    shuffled = model_case.run_comparison(
        {name: column[order] for name, column in model_case.create_table().items()}, "em,map"
    )
    assert shuffled["data"]["checksum"] == get_baseline_results(str(model_case))["data"]["checksum"]
    assert drop_timings(shuffled).items() <= drop_timings(get_baseline_results(str(model_case))).items()


@parametrize_families
def test_counts_equal_repeated_rows(model_case):
    table, counts = model_case.create_table(), np.random.default_rng(2).integers(1, 4, 60)
    counts[7] = 0
    repeated = model_case.run_comparison(
        {name: np.repeat(column, counts) for name, column in table.items()}, FAST_METHODS
    )
    counted = model_case.run_comparison({**table, "n": counts}, FAST_METHODS, count="n")
    assert counted["data"]["rows"] == counts.sum()
    assert drop_timings(counted) == drop_timings(repeated)
    expected = compute_log_likelihood(
        model_case.model, counted["fits"]["mle"]["estimate"], model_case.create_problem().dataset.columns, counts
    )
    assert counted["fits"]["mle"]["log_likelihood"] == pytest.approx(expected, abs=1e-8)


@parametrize_families
@pytest.mark.parametrize("permute", [dict, reverse_components], ids=["identity", "reversed"])
def test_component_order_of_init_only_permutes_estimate(model_case, permute):
    fits = get_baseline_results(str(model_case))["fits"]
    start = permute({name: fits["em-map"]["estimate"][name] for name in model_case.create_problem().layout.slices})
    for name, fit in model_case.run_comparison(methods=FAST_METHODS, init=start)["fits"].items():
        if name in ("svi", "mcmc"):
            for site, value in permute(fits[name]["estimate"]).items():
                tolerance = 0.3 * np.array(fit["std_error"][site]) + 1e-12
                assert (np.abs(np.subtract(fit["estimate"][site], value)) < tolerance).all(), (name, site)
        elif name != "hard-em":
            assert_parameters_close(fit["estimate"], permute(fits[name]["estimate"]), 2e-3)


@parametrize_families
def test_results_do_not_depend_on_earlier_fits(model_case):
    first = drop_timings(get_baseline_results(str(model_case)))
    model_case.run_comparison(model_case.create_table(seed=5), "em-map,map", prior={"concentration": 5})
    assert drop_timings(model_case.run_comparison(methods="em,em-map,map,mcmc")).items() <= first.items()


@parametrize_families
def test_chains_of_consecutive_seeds_are_distinct(model_case):
    chains = np.concatenate(
        [run_method("mcmc", model_case.create_problem(seed=seed, draws=640)).draws for seed in (0, 1)]
    )
    assert len({draw.tobytes() for draw in chains[:, -1]}) == len(chains)


@pytest.mark.parametrize(
    "model_case", [case for case in MODEL_CASES if load_model(case.model).continuous_columns], ids=str
)
def test_fits_are_equivariant_to_unit_and_origin(model_case):
    table = model_case.create_table()
    real_columns = [name for name, column in table.items() if column.dtype.kind == "f"]
    observed_count = len(set(real_columns) & set(model_case.get_keywords(table)["column"]))
    for unit, origin in ((1e-20, 0), (1, 1e9)):
        transformed_fits = model_case.run_comparison({name: table[name] * unit + origin for name in real_columns})[
            "fits"
        ]
        for name, fit in transformed_fits.items():
            before = get_baseline_results(str(model_case))["fits"][name]
            assert fit["status"] == "converged", (unit, origin, name, fit["reason"])
            shift = 60 * observed_count * np.log(unit)
            assert fit["log_likelihood"] + shift == pytest.approx(before["log_likelihood"], abs=1e-4)
            for key in ("estimate", "std_error"):
                assert sorted(fit[key]["weights"]) == pytest.approx(sorted(before[key]["weights"]), abs=1e-4)


def get_global_state():
    return {
        "dtype": torch.get_default_dtype(),
        "threads": torch.get_num_threads(),
        "grad": torch.is_grad_enabled(),
        "torch random": torch.get_rng_state().tolist(),
        "numpy random": np.random.get_state()[1].tolist(),  # noqa: NPY002
        "python random": random.getstate(),
        "numpy errors": np.geterr(),
        "parameters": {name: value.tolist() for name, value in pyro.get_param_store().items()},
        "validation": (pyro.distributions.is_validation_enabled(), torch.distributions.Distribution._validate_args),
        "warnings": list(warnings.filters),
        "broadcast_shapes": torch.broadcast_shapes,
        "streams": (sys.stdout, sys.stderr),
    }


def test_compare_neither_modifies_nor_reads_global_state(capfd):
    model_case = ModelCase("coins")
    expected = drop_timings(get_baseline_results("coins"))
    with (
        pyro.get_param_store().scope(),
        torch.no_grad(),
        pyro.poutine.trace() as outer_trace,
        pyro.poutine.scale(scale=7.0),
    ):
        pyro.get_param_store()["AutoDelta.probs"] = torch.tensor([0.9, 0.1])
        before = get_global_state()
        results = model_case.run_comparison(methods=FAST_METHODS)
        assert get_global_state() == before
    assert not outer_trace.trace.nodes
    assert drop_timings(results) == expected
    assert capfd.readouterr() == ("", "")


def test_multithreaded_em_preserves_global_state():
    rng = np.random.default_rng(0)
    heights = rng.normal(rng.choice([163, 177], 1_000_000), 7)
    before = get_global_state()
    fit = workbench.compare("heights", heights, methods="em", max_iter=12, starts=1)["fits"]["em"]
    assert fit["iterations"] == 12
    assert get_global_state() == before
