"""A study's design, from a TOML file or from Python. `Plan` does the validation that needs the model."""

import os
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, cast

from workbench.catalog.methods import ALL_METHODS, DEFAULT_METHODS, METHODS, MethodSpec, Target
from workbench.errors import InputError
from workbench.modeling.loader import Model, ModelSource
from workbench.studies.validation import (
    add_error_context,
    validate_integers,
    validate_keys,
    validate_name,
    validate_option_tables,
)
from workbench.utils import limits
from workbench.utils.validation import validate_integer

MIN_HELD_OUT_ROWS, MAX_HELD_OUT_ROWS = 100, 100_000
TRUTH_FROM_PRIOR = "prior"
STUDY_KEYS = ("model", "methods", "replicates", "seed", "held_out", "plot", "name")
# The fields of FitOptions that a scenario or a competitor may set.
FIT_KEYS = ("components", "prior", "fix", "settings", "init", "max_iter", "starts", "draws", "chains")


@dataclass(frozen=True)
class Scenario:
    """One data-generating process, and the options with which every method fits its data.

    `truth` maps parameter names to values, or is "prior" to draw them in each replicate, which checks calibration.
    Each combination of `rows` and `trials` is studied. The fields are the keys of a study file's [[scenario]].
    """

    name: str
    rows: int | Sequence[int]
    truth: Mapping[str, Any] | str
    trials: int | Sequence[int] | None = None
    # The next three are inferred from the shapes in `truth` where possible.
    columns: int | None = None  # the number of measurements in a row
    predictors: int | None = None  # the number of standard normal predictors
    levels: Sequence[int] | None = None  # the number of categories of each item
    simulate: Mapping[str, Any] = field(default_factory=dict)  # model, components, settings or prior of the data
    components: int | None = None
    prior: Mapping[str, Any] = field(default_factory=dict)
    fix: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    init: Mapping[str, Any] = field(default_factory=dict)
    max_iter: int | None = None
    starts: int | None = None
    draws: int | None = None
    chains: int | None = None

    def __post_init__(self) -> None:
        validate_name(self.name, "A scenario's name")
        with add_error_context(f"Scenario {self.name!r}: "):
            object.__setattr__(self, "rows", validate_integers(self.rows, "rows", 2, limits.MAX_SIMULATED_ROWS))
            if self.trials is not None:
                object.__setattr__(self, "trials", validate_integers(self.trials, "trials", 1, limits.MAX_INTEGER))
            if self.levels is not None:
                levels = validate_integers(self.levels, "levels", 2, limits.MAX_LEVELS, allow_duplicates=True)
                object.__setattr__(self, "levels", levels)
            for key, width in (("columns", self.columns), ("predictors", self.predictors)):
                if width is not None:
                    validate_integer(width, key, 1, limits.MAX_COLUMNS)
            if not (self.truth == TRUTH_FROM_PRIOR if self.is_truth_from_prior else isinstance(self.truth, Mapping)):
                raise InputError(f'truth must be a table of the parameters\' values, or "{TRUTH_FROM_PRIOR}".')
            validate_keys(self.simulate, ("model", "components", "settings", "prior"), "simulate")
            validate_option_tables(self.to_table())
            with add_error_context("simulate: "):
                _validate_model_source(self.simulate.get("model", ""))
                validate_option_tables(self.simulate)

    @property
    def is_truth_from_prior(self) -> bool:
        return isinstance(self.truth, str)

    def list_sizes(self) -> list[tuple[int, int | None]]:
        """Return the row count and the trial count of each cell."""
        row_counts, trial_counts = cast(Sequence[int], self.rows), cast(Sequence[int | None], self.trials)
        return [(row_count, trial_count) for trial_count in trial_counts or [None] for row_count in row_counts]

    def to_table(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in SCENARIO_KEYS}


SCENARIO_KEYS = tuple(item.name for item in fields(Scenario))


class CompetitorKind(StrEnum):
    """The values are keys of a [competitor.NAME] table."""

    METHOD = "method"
    UPDATE = "update"
    FIT = "fit"


@dataclass(frozen=True)
class Competitor:
    """A built-in method or a user's function, with its own fit options."""

    name: str
    kind: CompetitorKind
    source: str | Callable[..., Any]  # a method's name, "FILE.py:FUNCTION" or the function itself
    target: Target | None  # None for a `fit` function without an objective
    options: Mapping[str, Any]
    is_optional: bool = False  # the study does not name it, so it runs only if it applies to the model

    @property
    def method_spec(self) -> MethodSpec | None:
        return METHODS[str(self.source)] if self.kind is CompetitorKind.METHOD else None

    @classmethod
    def from_table(cls, name: str, table: Mapping[str, Any]) -> Competitor:
        """Parse a [competitor.NAME] table. It may be empty if `name` is a built-in method."""
        validate_keys(table, (*map(str, CompetitorKind), "objective", *FIT_KEYS), f"Competitor {name!r}")
        options = {key: table[key] for key in FIT_KEYS if key in table}
        with add_error_context(f"Competitor {name!r}: "):
            validate_option_tables(table)
            kinds = [kind for kind in CompetitorKind if kind in table]
            if len(kinds) > 1 or (not kinds and name not in METHODS):
                raise InputError("give exactly one of method, update and fit.")
            kind, source = (kinds[0], table[kinds[0]]) if kinds else (CompetitorKind.METHOD, name)
            if name in METHODS and source != name:
                raise InputError("that is the name of a built-in method. Choose another name.")
            if kind is CompetitorKind.METHOD:
                if not isinstance(source, str) or source not in METHODS or "objective" in table:
                    raise InputError(f"method is one of {', '.join(METHODS)}, and takes no objective.")
                return cls(name, kind, source, METHODS[source].target, options)
            if not (callable(source) or isinstance(source, str)):
                raise InputError(f'{kind} must be "FILE.py:FUNCTION", not {source!r}.')
            if (objective := table.get("objective", Target.MLE)) not in (Target.MLE, Target.MAP):
                raise InputError(f'objective is "mle" or "map", not {objective!r}.')
        has_target = "objective" in table or kind is CompetitorKind.UPDATE
        return cls(name, kind, source, Target(objective) if has_target else None, options)


@dataclass(frozen=True)
class Study:
    """A simulation study. `competitors` maps names to tables such as {"method": "em", "starts": 1} or {"fit": f}."""

    model: ModelSource  # a built-in name, FILE.py, FILE.py:FUNCTION or a Pyro program
    scenarios: Sequence[Scenario]
    methods: str | Sequence[str] | None = None
    replicates: int = 100
    seed: int = 0
    held_out: int = 1000  # the number of additional rows in each replicate on which predictions are scored
    competitors: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    plot: Sequence[str] | None = None  # the parameters that the report plots, such as "means[0]"
    name: str = "study"
    base_directory: Path = Path()  # relative paths are resolved against it

    def __post_init__(self) -> None:
        validate_name(self.name, "The study's name")
        _validate_model_source(self.model)
        for key, value, minimum, maximum in (
            ("replicates", self.replicates, 1, limits.MAX_STUDY_REPLICATES),
            ("seed", self.seed, 0, limits.MAX_SEED),
            ("held_out", self.held_out, MIN_HELD_OUT_ROWS, MAX_HELD_OUT_ROWS),
        ):
            with add_error_context():
                object.__setattr__(self, key, validate_integer(value, key, minimum, maximum))
        scenarios = self.scenarios if isinstance(self.scenarios, list | tuple) else ()
        if not (scenarios and all(isinstance(scenario, Scenario) for scenario in scenarios)):
            raise InputError("A study needs a list of scenarios: [[scenario]] in a file, or Scenario(...) in Python.")
        if not isinstance(self.competitors, Mapping):
            raise InputError("Each competitor is a table under its name, such as [competitor.mine].")
        names = [scenario.name for scenario in scenarios]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two scenarios are named {duplicates[0]!r}. Give each its own name.")
        if self.plot is not None and not (isinstance(self.plot, list | tuple) and self.plot):
            raise InputError(f'plot must list parameters, such as ["weights[0]"], not {self.plot!r}.')
        if not self.list_competitors():
            raise InputError(f"methods is empty. Choose from: {', '.join(METHODS)}.")

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Study:
        path = Path(path).expanduser()
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InputError(f"The study file {path} cannot be read: {error.strerror}.") from None
        except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise InputError(f"{path.name} is not valid TOML: {error}.") from None
        with add_error_context(f"{path.name}: "):
            return cls.from_table({"name": path.stem, **table}, path.resolve().parent)

    @classmethod
    def from_table(cls, table: Mapping[str, Any], base_directory: Path = Path()) -> Study:
        """Parse a study file's contents. A scenario key at the top level is the default for every scenario."""
        validate_keys(table, dict.fromkeys([*STUDY_KEYS, "scenario", "competitor", *SCENARIO_KEYS]), "The study")
        if "model" not in table:
            raise InputError('The study names no model. Add a first line such as model = "NAME".')
        if not isinstance(scenario_tables := table.get("scenario", []), list):
            raise InputError("Write each scenario under [[scenario]], with double brackets.")
        defaults = {key: table[key] for key in SCENARIO_KEYS if key in table and key not in STUDY_KEYS}
        return cls(
            scenarios=[_parse_scenario(item, index, defaults) for index, item in enumerate(scenario_tables)],
            competitors=table.get("competitor", {}),
            base_directory=base_directory,
            **{key: table[key] for key in STUDY_KEYS if key in table},
        )

    def list_competitors(self) -> list[Competitor]:
        """Return the competitors named in `methods`, followed by the remaining ones of `competitors`."""
        names = [] if self.methods is None else _parse_names(self.methods)
        for name in self.competitors:
            validate_name(name, "A method's name")
        validate_keys(dict.fromkeys(names), (*METHODS, *self.competitors, ALL_METHODS), "methods", "method")
        expanded_names = [item for name in names for item in (METHODS if self._means_all(name) else [name])]
        if self.methods is None and not self.competitors:
            expanded_names = list(DEFAULT_METHODS)
        return [
            replace(
                Competitor.from_table(name, self.competitors.get(name, {})),
                is_optional=name not in names and name not in self.competitors,
            )
            for name in dict.fromkeys([*expanded_names, *self.competitors])
        ]

    def with_overrides(self, replicates: int | None, methods: str | Sequence[str] | None, seed: int | None) -> Study:
        """Return a copy with the arguments that are not None. `methods` also drops the competitors that it omits."""
        overrides: dict[str, Any] = {"replicates": replicates, "methods": methods, "seed": seed}
        study = replace(self, **{key: value for key, value in overrides.items() if value is not None})
        if methods is None:
            return study
        if any(map(self._means_all, names := _parse_names(methods))):
            return study
        return replace(study, competitors={name: table for name, table in self.competitors.items() if name in names})

    def _means_all(self, name: str) -> bool:
        return name == ALL_METHODS and name not in self.competitors


def merge_tables(defaults: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `defaults` updated by `overrides`. A key that holds a table in both is merged one level deep."""
    nested_tables = {
        key: {**defaults[key], **value}
        for key, value in overrides.items()
        if isinstance(value, Mapping) and isinstance(defaults.get(key), Mapping)
    }
    return {**defaults, **overrides, **nested_tables}


def _parse_scenario(table: Any, index: int, defaults: Mapping[str, Any]) -> Scenario:
    label = f"Scenario {index + 1}"
    if isinstance(table, Mapping) and (misplaced_keys := [key for key in STUDY_KEYS if key in table and key != "name"]):
        raise InputError(f"{label}: {misplaced_keys[0]} belongs at the top, above every [[scenario]].")
    validate_keys(table, SCENARIO_KEYS, label)
    arguments = {"name": label.lower(), **merge_tables(defaults, table)}
    if missing_keys := [key for key in ("rows", "truth") if key not in arguments]:
        raise InputError(f"Scenario {arguments['name']!r} needs {' and '.join(missing_keys)}.")
    return Scenario(**arguments)


def _validate_model_source(source: Any) -> None:
    if not (isinstance(source, str | Path | Model) or callable(source)):
        raise InputError(f"model must be a built-in name, FILE.py, FILE.py:FUNCTION or a function, not {source!r}.")


def _parse_names(methods: Any) -> list[str]:
    names = methods.split(",") if isinstance(methods, str) else methods
    if not isinstance(names, list | tuple):
        raise InputError(f'methods must be a list of names, such as ["em", "mcmc"], not {names!r}.')
    for name in names:
        validate_name(name, "A method's name")
    return [name.strip() for name in names]
