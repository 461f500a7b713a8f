"""`check` on floors, clips, frozen parameters and label swaps, and on correct updates with numerical guards."""

import numpy as np
import pytest
from scipy.special import factorial
from support.em_updates import COINS, HEIGHTS, NORMALIZATION, apply_edit, compile_step

from workbench import check
from workbench.catalog.models import get_builtin_models

GUARDED_NORMALIZATION = "r = joint / (joint.sum(1, keepdims=True) + 1e-12)"


def step_poisson(params, data):
    x, rates = data["x"][:, None], params["rates"]
    joint = params["weights"] * rates**x * np.exp(-rates) / factorial(x)
    r = joint / joint.sum(1, keepdims=True)
    return {"weights": r.mean(0), "rates": (r * x).sum(0) / r.sum(0)}


def transform_step(step, **transforms):
    """Apply `transforms[name](new value, old value)` to the result of `step`."""

    def transformed_step(params, data, prior=None):
        result = step(params, data) if prior is None else step(params, data, prior)
        return result | {name: transform(result[name], params[name]) for name, transform in transforms.items()}

    return transformed_step


def apply_floor(new, _):
    return np.maximum(new, 1e-3)


def apply_weight_floor(new, _):
    return np.maximum(new, 0.01) / np.maximum(new, 0.01).sum()


def damp_value(new, old):
    return (new + old) / 2


@pytest.mark.parametrize(
    ("model", "objective", "name", "transform"),
    [
        ("heights", "mle", "variances", apply_floor),
        ("heights", "mle", "weights", apply_weight_floor),
        ("coins", "mle", "probs", lambda new, _: new.clip(1e-3, 1 - 1e-3)),
        ("coins", "map", "probs", apply_floor),
        ("poisson", "mle", "rates", apply_floor),
    ],
)
def test_bound_is_wrong_and_named(model, objective, name, transform):
    step = {"heights": compile_step(HEIGHTS), "coins": compile_step(COINS), "poisson": step_poisson}[model]
    result = check(model, update=transform_step(step, **{name: transform}), objective=objective, components=2)
    assert (result.verdict, result.faulty) == ("wrong", [name])
    assert [finding["slip"] for finding in result["findings"]] == ["clipped"]


def test_floor_in_model_file_is_wrong(tmp_path):
    source = get_builtin_models()["poisson"].path.read_text(encoding="utf-8")
    (path := tmp_path / "mine.py").write_text(
        source.replace("events / exposure", "np.maximum(events / exposure, 1e-3)"), encoding="utf-8"
    )
    result = check(path, components=2)
    assert (result.verdict, result.faulty, result["blame"]) == ("wrong", ["rates"], "M-step")


def test_floor_is_wrong_although_it_does_not_bind_on_user_data():
    data = np.random.default_rng(0).normal([164, 177], [6, 7], (30, 2)).ravel()
    result = check("heights", data, update=transform_step(compile_step(HEIGHTS), variances=apply_floor))
    assert (result.verdict, result.faulty) == ("wrong", ["variances"])
    assert "synthetic data" in result["notes"][-1]


def test_damped_step_with_floor_is_not_ascending():
    step = transform_step(transform_step(step_poisson, rates=damp_value), rates=apply_floor)
    result = check("poisson", update=step, components=2)
    assert (result.verdict, result["objection"]["kind"]) == ("wrong", "bounded")
    assert "extreme rates" in " ".join(repr(result).split())


@pytest.mark.parametrize(
    ("name", "transform"), [("weights", lambda _, old: old), ("probs", lambda new, old: np.r_[new[0], old[1]])]
)
def test_frozen_parameter_of_nonidentifiable_model_is_wrong(name, transform):
    result = check("three-coins", update=transform_step(compile_step(COINS), **{name: transform}))
    assert (result.verdict, result.faulty) == ("wrong", [name])


@pytest.mark.parametrize("component_count", [2, 3])
def test_update_that_rotates_labels_is_wrong(component_count):
    transforms = dict.fromkeys(("weights", "rates"), lambda new, _: np.roll(new, 1))
    result = check("poisson", update=transform_step(step_poisson, **transforms), components=component_count)
    assert (result.verdict, result["objection"]["kind"]) == ("wrong", "swaps-labels")


def test_poisson_update_without_logarithms_is_exact():
    assert check("poisson", update=step_poisson, components=3).verdict == "exact"


@pytest.mark.parametrize(
    ("model", "old", "new"),
    [
        ("coins", NORMALIZATION, GUARDED_NORMALIZATION),
        ("heights", "joint = w * likelihood", "joint = w * likelihood + 1e-10"),
        ("heights", "variances=variances", "variances=variances + 1e-9"),
    ],
)
def test_numerical_guard_is_exact(model, old, new):
    assert check(model, update=compile_step(apply_edit(model, old, new)), components=2, seed=2).verdict == "exact"


def test_damped_step_with_numerical_guard_is_ascending():
    step = compile_step(apply_edit("coins", NORMALIZATION, GUARDED_NORMALIZATION))
    damped_step = transform_step(step, weights=damp_value, probs=damp_value)
    assert check("coins", update=damped_step, components=2).verdict == "ascending"
