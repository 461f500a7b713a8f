"""Verify each of the workbench's fits against the reference value of its method's target."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from benchmarks.cases import Arrays, Case
from benchmarks.reference import WrongAnswerError
from benchmarks.reference.likelihood import verify_maximum
from benchmarks.reference.posterior import get_posterior

SVI_TOLERANCE = 0.5  # a Gaussian guide is only an approximation


def get_parameters(fit: Mapping[str, Any], key: str = "estimate") -> Arrays:
    if not fit[key]:
        raise WrongAnswerError(f"our fit has no {key}: {fit['status']}, {fit.get('reason')}")
    return {name: np.array(value, float) for name, value in fit[key].items()}


def verify_fits(case: Case, fits: Mapping[str, Mapping[str, Any]]) -> None:
    for method, fit in fits.items():
        try:
            if method in ("em", "mle"):
                verify_maximum(case, get_parameters(fit))
            elif method in ("em-map", "map"):
                get_posterior(case).verify_mode(get_parameters(fit))
            else:
                tolerance = {"tolerance": SVI_TOLERANCE} if method == "svi" else {}
                get_posterior(case).verify_moments(get_parameters(fit), get_parameters(fit, "std_error"), **tolerance)
        except WrongAnswerError as error:
            raise WrongAnswerError(f"our {method}: {error}") from None
