"""The criteria of `select`, their defaults, and the parsers of `--criteria` and `--components`."""

import re
from collections.abc import Iterable

from workbench.errors import InputError, OptionError
from workbench.utils.limits import MAX_COMPONENTS

INFORMATION_CRITERIA = ("aic", "bic", "icl")
PREDICTIVE_CRITERIA = ("held_out", "loo")
OPTIONAL_CRITERIA = (*PREDICTIVE_CRITERIA, "lrt")  # each needs further fits
CRITERION_OPTIONS = {"held_out": ("folds",), "loo": ("draws",), "lrt": ("replicates", "alpha")}
CRITERION_LABELS = {
    "aic": "AIC",
    "bic": "BIC",
    "icl": "ICL",
    "held_out": "held-out likelihood",
    "loo": "PSIS-LOO",
    "lrt": "the bootstrap test",
}
DEFAULT_COMPONENTS = "1-5"
DEFAULT_FOLDS = 10
DEFAULT_REPLICATES = 199
DEFAULT_ALPHA = 0.05
NEGLIGIBLE_DEVIANCE = 2  # a difference in AIC, BIC or ICL below this is weak evidence (Kass and Raftery, 1995)
NEGLIGIBLE_STANDARD_ERRORS = 2  # the same for a difference in a predictive criterion


def parse_component_counts(requested: str | int | Iterable[int]) -> list[int]:
    """Return the component counts in `1-5`, `1,2,4`, an integer or a list, in ascending order."""
    error = OptionError(
        "components",
        f"takes numbers from 1 to {MAX_COMPONENTS}, as an ascending range such as 1-5 or a list such as 1,2,4, "
        f"not {requested!r}.",
    )
    counts: set[int] = set()
    for item in _split_items(requested):
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*(?:(?:-|–|:|\.\.)\s*([0-9]{1,9})\s*)?", str(item))
        if not (match and 1 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_COMPONENTS):
            raise error
        counts.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    if not counts:
        raise error
    return sorted(counts)


def parse_criterion_names(requested: str | Iterable[str] | None) -> list[str]:
    """Return the requested criteria after the information criteria, which need no further fit."""
    names = {str(item).strip().lower().replace("-", "_") for item in _split_items(requested or "")} - {""}
    if unknown_names := names - {*CRITERION_LABELS, "all"}:
        choices = ", ".join(CRITERION_LABELS).replace("_", "-")
        raise InputError(f"There is no criterion {min(unknown_names)!r}. Choose from: {choices}, or all.")
    return [*INFORMATION_CRITERIA, *(name for name in OPTIONAL_CRITERIA if names & {name, "all"})]


def _split_items(value: object) -> Iterable[object]:
    return value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
