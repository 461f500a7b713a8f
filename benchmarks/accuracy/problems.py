"""Random mixture problems. Each is a `Case` whose `start` holds the true parameters."""

from typing import Any

import numpy as np

from benchmarks.cases import Arrays, Case

FAMILY_PROBABILITIES = {
    "heights": 0.35,
    "gaussian": 0.15,
    "regression": 0.15,
    "poisson": 0.12,
    "coins": 0.12,
    "latent-class": 0.11,
}
MIN_ROW_COUNT = 50
MAX_ROW_COUNT = 200_000
MIN_COMPONENT_ROWS = 15  # expected
MIN_WEIGHT = 0.0015
SEPARATION_RANGE = (2, 8)  # between neighboring components, in their mean standard deviation


def sample_problem(seed: int, max_row_count: int = MAX_ROW_COUNT) -> Case:
    """Draw the family, K, the row count, the weights, the overlap and any rounding, and then the data."""
    rng = np.random.default_rng([20, seed])
    model = str(rng.choice(list(FAMILY_PROBABILITIES), p=list(FAMILY_PROBABILITIES.values())))
    row_count = round(_sample_log_uniform(rng, MIN_ROW_COUNT, max_row_count))
    component_count = int(rng.integers(2, 1 + np.clip(row_count // 40, 2, 5)))
    weights = _sample_weights(rng, component_count, row_count)
    labels = rng.choice(component_count, row_count, p=weights)
    separations = _sample_log_uniform(rng, *SEPARATION_RANGE, component_count)
    columns, parameters = SAMPLERS[model](rng, labels, separations)
    columns = {name: column.astype(float) for name, column in columns.items()}
    case = Case(f"{seed}: {model}", model, columns, np.ones(row_count), {"weights": weights, **parameters})
    return case.to_frequency_table() if model in ("poisson", "coins", "latent-class") else case


def _sample_log_uniform(rng: np.random.Generator, lower: float, upper: float, size: int | None = None) -> Any:
    return np.exp(rng.uniform(np.log(lower), np.log(upper), size))


def _sample_weights(rng: np.random.Generator, component_count: int, row_count: int) -> np.ndarray:
    """In a third of the problems, one weight is as small as the row count allows."""
    min_weight = max(MIN_WEIGHT, MIN_COMPONENT_ROWS / row_count)
    weights = min_weight + (1 - component_count * min_weight) * rng.dirichlet(np.full(component_count, 3))
    if rng.random() < 1 / 3:
        index, small_weight = rng.integers(component_count), min_weight * rng.uniform(1, 3)
        if small_weight < weights[index]:
            weights *= (1 - small_weight) / (1 - weights[index])
            weights[index] = small_weight
    return weights


def _round_some(rng: np.random.Generator, values: np.ndarray, min_sd: float) -> np.ndarray:
    """Round a quarter of the data sets, to between a tenth of the smallest standard deviation and all of it."""
    step = min_sd * _sample_log_uniform(rng, 0.1, 1)
    return (values / step).round() * step if rng.random() < 0.25 else values


def _space_locations(separations: np.ndarray, sds: np.ndarray) -> np.ndarray:
    return np.r_[0, (separations[1:] * (sds[1:] + sds[:-1]) / 2).cumsum()]


def _sample_heights(rng: np.random.Generator, labels: np.ndarray, separations: np.ndarray) -> tuple[Arrays, Arrays]:
    sds = np.exp(rng.normal(0, 0.35, len(separations)))
    means = _space_locations(separations, sds)
    if rng.random() < 0.15:  # a narrow component inside its neighbor
        means[0], sds[0] = means[1] + sds[1] * rng.normal(0, 0.5), sds[1] / rng.uniform(4, 20)
    x = _round_some(rng, rng.normal(means[labels], sds[labels]), sds.min())
    return {"x": x}, {"means": means, "variances": sds**2}


def _sample_gaussian(rng: np.random.Generator, labels: np.ndarray, separations: np.ndarray) -> tuple[Arrays, Arrays]:
    component_count, column_count = len(separations), int(rng.integers(2, 5))
    means = rng.normal(size=(component_count, column_count))
    distances = np.linalg.norm(means[:, None] - means, axis=-1)
    means *= separations[0] / distances[distances > 0].min()
    rotations = np.linalg.qr(rng.normal(size=(component_count, column_count, column_count))).Q
    sds = np.exp(rng.normal(0, 0.35, (component_count, 1, column_count)))
    roots = rotations * sds
    x = means[labels] + np.matvec(roots[labels], rng.normal(size=(len(labels), column_count)))
    return {"x": _round_some(rng, x, sds.min())}, {"means": means, "covariances": roots @ roots.mT}


def _sample_regression(rng: np.random.Generator, labels: np.ndarray, separations: np.ndarray) -> tuple[Arrays, Arrays]:
    component_count, predictor_count = len(separations), int(rng.integers(1, 3))
    sds = np.exp(rng.normal(0, 0.35, component_count))
    slopes = rng.normal(0, 1.5, (component_count, predictor_count))
    intercepts, predictors = _space_locations(separations, sds), rng.normal(size=(len(labels), predictor_count))
    y = rng.normal(intercepts[labels] + (slopes[labels] * predictors).sum(1), sds[labels])
    columns = {"y": _round_some(rng, y, sds.min()), "predictors": predictors}
    return columns, {"coefficients": np.column_stack([intercepts, slopes]), "variances": sds**2}


def _sample_poisson(rng: np.random.Generator, labels: np.ndarray, separations: np.ndarray) -> tuple[Arrays, Arrays]:
    # The square root of a count has a standard deviation of about 1/2.
    rates = (rng.uniform(0.7, 3) + _space_locations(separations, np.full(len(separations), 0.5))) ** 2
    return {"x": rng.poisson(rates[labels])}, {"rates": rates}


def _sample_coins(rng: np.random.Generator, labels: np.ndarray, separations: np.ndarray) -> tuple[Arrays, Arrays]:
    # The arcsine of the root of a proportion has a standard deviation of about 1 / (2 √trials).
    distances = _space_locations(separations, np.ones(len(separations)))
    trial_count = max(2 * len(separations) + 2, round((distances[-1] / 2 / rng.uniform(0.5, 1)) ** 2))
    probs = np.sin(0.3 + distances / (2 * np.sqrt(trial_count))) ** 2
    return {"heads": rng.binomial(trial_count, probs[labels]), "trials": np.full(len(labels), trial_count)}, {
        "probs": probs
    }


def _sample_latent_class(
    rng: np.random.Generator, labels: np.ndarray, separations: np.ndarray
) -> tuple[Arrays, Arrays]:
    logits = rng.normal(0, 0.8 + separations[0] / 6, (len(separations), int(rng.integers(7, 13)))).clip(-2.5, 2.5)
    probs = 1 / (1 + np.exp(-logits))
    return {"x": rng.random((len(labels), probs.shape[1])) < probs[labels]}, {"probs": np.stack([1 - probs, probs], -1)}


SAMPLERS = {
    "heights": _sample_heights,
    "gaussian": _sample_gaussian,
    "regression": _sample_regression,
    "poisson": _sample_poisson,
    "coins": _sample_coins,
    "latent-class": _sample_latent_class,
}
