"""A study's summary, compared with pandas on its replicates.csv."""

import numpy as np
from support.study_designs import OVERLAPPING_TRUTH, build_design

import workbench


def fit_or_fail(data, seed):
    """Fail, omit the standard errors or return them, depending on the replicate."""
    if seed % 3 == 0:
        raise ValueError(f"cannot fit seed {seed}")
    estimate = {"weights": [0.5, 0.5], "means": np.quantile(data["x"], [0.2, 0.7]), "variances": [36, 49]}
    return {"estimate": estimate, "std_error": {"means": [1.0, 1.0]} if seed % 3 == 1 else {}}


def test_summary_matches_pandas_on_replicates_table():
    design = build_design(OVERLAPPING_TRUTH, replicates=20, competitor={"unreliable": {"fit": fit_or_fail}})
    result, keys = workbench.study(design, workers=1), ["scenario", "rows", "method", "parameter"]
    table = result.replicates
    table["error"] = table.estimate - table.truth
    table["squared_error"] = table.error**2
    table["covered"] = table.truth.between(table.lower, table.upper).astype(float).where(table.lower.notna())
    groups = table.groupby(keys)
    expected_columns = {
        "bias": groups.error.mean(),
        "bias_mcse": groups.error.sem(),
        "empirical_se": groups.error.std(),
        "rmse": groups.squared_error.mean() ** 0.5,
        "coverage": groups.covered.mean(),
        "coverage_of_all": groups.covered.sum(min_count=1) / groups.size(),
        "intervals": groups.covered.count(),
        "failures": groups.size() - groups.estimate.count(),
    }
    summary = result.summary.set_index(keys).sort_index()
    for name, expected in expected_columns.items():
        np.testing.assert_allclose(summary[name].astype(float), expected, atol=1e-9, err_msg=name)
    row = summary.loc["a", 60, "unreliable", "means[0]"]
    assert 0 < row.intervals < 20 - row.failures < 20
    assert [group["count"] for group in result["troubles"] if group["method"] == "unreliable"] == [row.failures]
