"""Every built-in derivation is the exact EM step, and a mistake in a model file is located in its hook."""

import pytest

from workbench import InputError, check
from workbench.catalog.models import get_builtin_models
from workbench.testing import assert_em_step

# A new setting that is not a flag must be listed here, or collection fails.
SETTING_VALUES = {"covariance": ("diagonal", "tied")}
MODEL_SETTINGS = [(name, {}) for name in get_builtin_models()] + [
    (name, {setting: value})
    for name, entry in get_builtin_models().items()
    for setting, default in entry.settings.items()
    for value in ((not default,) if isinstance(default, bool) else SETTING_VALUES[setting])
]


def write_edited_model(directory, old, new):
    source = get_builtin_models()["poisson"].path.read_text(encoding="utf-8")
    assert old in source
    (path := directory / "mine.py").write_text(source.replace(old, new), encoding="utf-8")
    return path


@pytest.mark.parametrize("objective", ["mle", "map"])
@pytest.mark.parametrize(("model", "settings"), MODEL_SETTINGS, ids=str)
def test_builtin_derivation_is_exact(model, settings, objective):
    result = assert_em_step(model, objective=objective, **settings)
    assert result["trials"] >= 10
    assert result["largest_gap"] < 1e-8
    assert result["notes"] == []  # so it also holds for three components


def test_builtin_derivation_is_exact_with_fixed_parameter():
    assert check("heights", objective="map", fix={"means": [9, 15]}).verdict == "exact"


@pytest.mark.parametrize(
    ("old", "new", "location", "pattern"),
    [
        ("np.log(weights) - rates", "-rates", "E-step", "missing-weight"),
        ("events / exposure", "events / (exposure - 1)", "M-step", "n-minus-1"),
        ('"rows": responsibilities.sum(-1)', '"rows": responsibilities.mean(-1) * len(data["x"])', None, None),
        (
            '* data["x"]).sum(-1)',
            '* data["x"]).sum(-1) * len(data["x"]) / responsibilities.sum()',
            "M-step",
            "not-a-sum",
        ),
        ("- gammaln(data", "+ rates.sum(-2, keepdims=True) - gammaln(data", "E-step", "likelihood"),
        (' - gammaln(data["x"] + 1)', "", None, None),
        ('"rates": events', '"rate": events', "code", "keys"),
        ("dist.Poisson(rates[z])", "dist.Poisson(2 * rates[z])", "both", "half"),
    ],
)
def test_mistake_in_model_file_is_located(tmp_path, old, new, location, pattern):
    result = check(write_edited_model(tmp_path, old, new), components=2)
    assert (result.verdict, result["blame"]) == ("wrong" if location else "exact", location)
    assert [finding["slip"] for finding in result["findings"]][:1] == ([pattern] if location else [])


def test_map_objective_rejects_m_step_without_prior(tmp_path):
    path = write_edited_model(tmp_path, "sums: Arrays, prior: Arrays | None)", "sums: Arrays, unused: None = None)")
    with pytest.raises(InputError, match="takes no `prior`"):
        check(path, objective="map")
