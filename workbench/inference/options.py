"""The options that control a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from workbench.data.options import DATA_OPTION_NAMES, DataOptions
from workbench.errors import InputError, OptionError
from workbench.utils import limits
from workbench.utils.typing import Arrays
from workbench.utils.validation import validate_integer

COMPILE_MODES = ("auto", "always", "never")
INTEGER_RANGES = {
    "components": (1, limits.MAX_COMPONENTS),
    "max_iter": (0, 10**9),
    "starts": (1, limits.MAX_STARTS),
    "draws": (100, limits.MAX_DRAWS),
    "chains": (2, limits.MAX_CHAINS),
    "seed": (0, limits.MAX_SEED),
}


@dataclass(frozen=True)
class FitOptions:
    """The field names are public keywords. None leaves the value to the model or the method."""

    components: int | None = None
    init: Mapping[str, Any] = field(default_factory=dict)
    fix: Mapping[str, Any] = field(default_factory=dict)
    prior: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # defined by the model, such as equal_variance
    max_iter: int | None = None
    starts: int | None = None
    draws: int | None = None
    chains: int | None = None
    compile: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        for option, bounds in INTEGER_RANGES.items():
            if (value := getattr(self, option)) is not None or option == "seed":
                object.__setattr__(self, option, validate_integer(value, option, *bounds))
        if self.compile not in COMPILE_MODES:
            raise OptionError("compile", f"is one of {', '.join(COMPILE_MODES)}, not {self.compile!r}.")
        for option in ("init", "fix", "prior"):
            object.__setattr__(self, option, _validate_arrays(getattr(self, option) or {}, option))

    def to_keywords(self) -> dict[str, Any]:
        """Return every option, None included, under the key that results.json saves it with."""
        return {
            "components": self.components,
            "init": self.init,
            "fix": self.fix,
            "prior": self.prior,
            "settings": self.settings,
            "max_iter": self.max_iter,
            "starts": self.starts,
            "draws": self.draws,
            "chains": self.chains,
            "compile": self.compile,
            "seed": self.seed,
        }


FIT_OPTION_NAMES = tuple(option.name for option in fields(FitOptions) if option.name != "settings")


def parse_options(**keywords: Any) -> tuple[DataOptions, FitOptions]:
    """Split public keywords by their role. None selects the default, and an unknown keyword is a model setting."""
    settings = {name: value for name, value in keywords.items() if value is not None}
    data_keywords = {name: settings.pop(name) for name in DATA_OPTION_NAMES if name in settings}
    fit_keywords = {name: settings.pop(name) for name in FIT_OPTION_NAMES if name in settings}
    return DataOptions(**data_keywords), FitOptions(settings=settings, **fit_keywords)


def _validate_arrays(values: Any, option: str) -> Arrays:
    if not isinstance(values, Mapping):
        raise InputError(f"{option} must map names to numbers, not be {values!r}.")
    arrays = {}
    for name, value in values.items():
        try:
            arrays[name] = np.array(value, dtype=np.float64)
        except TypeError, ValueError:
            arrays[name] = np.array(np.nan)
        if not np.isfinite(arrays[name]).all():
            raise OptionError(option, f"{name} must be finite numbers, not {value!r}.")
    return arrays
