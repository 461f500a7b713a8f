"""Restore a problem from saved results. A model file is executed only if the user names it again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import field

from workbench.catalog.models import get_builtin_models
from workbench.data.dataset import Dataset
from workbench.data.options import DATA_OPTION_NAMES, DataOptions
from workbench.data.schema import Schema
from workbench.errors import InputError
from workbench.evaluation.pointwise import COUNTS_VARIABLE, get_constant_name
from workbench.inference.options import FitOptions
from workbench.inference.problem import Problem
from workbench.modeling.loader import Model, ModelSource, load_model
from workbench.modeling.model_source import (
    CALLABLE_CHECKSUM_PREFIX,
    compute_callable_checksum,
    find_file_reference,
    parse_file_reference,
)
from workbench.results.provenance import DataSummary
from workbench.results.record import Record
from workbench.utils.typing import Array, Arrays


class SavedRun(Record):
    """The keys that define a problem. A comparison has them, and so does a selection merged with one candidate."""

    model_name: str = field(name="model")
    model_checksum: str
    component_count: int = field(name="components")
    data: DataSummary
    options: dict[str, Any]
    prior: dict[str, Array]
    fixed: dict[str, Array]

    def load_model(self, source: ModelSource | None) -> Model:
        """Load the run's built-in model, or `source` if it is the model that was fitted."""
        requested_model = self.options.get("model")
        is_builtin = self.model_name in get_builtin_models() and requested_model in (None, self.model_name)
        if source is None:
            if not is_builtin:
                raise InputError(
                    f"This run used a model of your own, {requested_model or self.model_name!r}. Code that saved "
                    "results name is never run automatically, so give the model again with --model."
                )
            return load_model(self.model_name)
        if isinstance(source, str) and source in get_builtin_models():
            model = load_model(source) if is_builtin and source == self.model_name else None
        elif self.model_checksum.startswith(CALLABLE_CHECKSUM_PREFIX):
            model = load_model(source)
            model = model if _compute_program_checksum(model) == self.model_checksum else None
        else:
            model = self._load_fitted_file(source)
        if model is None:
            label = source if isinstance(source, str | Path) else load_model(source).name
            raise InputError(
                f"{label} is not the model that this run was fitted with, or it has changed since. Give the original "
                f"model, {requested_model or self.model_name}, or fit again."
            )
        return model

    def _load_fitted_file(self, source: ModelSource) -> Model | None:
        """Return None unless `source` is, or was imported from, the fitted file. Another file is not executed."""
        if isinstance(source, Model):
            return source if source.checksum == self.model_checksum else None
        reference = find_file_reference(source) if callable(source) else parse_file_reference(source)
        if reference is None or not reference.path.is_file():
            return None if callable(source) else load_model(source)  # which reports the invalid name
        if reference.compute_checksum(reference.path.read_bytes()) != self.model_checksum:
            return None
        model = load_model(str(reference))
        # An imported function can differ from its file, after an edit or an assignment to a global variable.
        is_stale = callable(source) and compute_callable_checksum(source) != _compute_program_checksum(model)
        return None if is_stale else model

    def build_fit_options(self) -> FitOptions:
        keywords = {name: self.options[name] for name in ("init", "fix", "settings", "max_iter", "starts", "seed")}
        return FitOptions(self.component_count, prior=self.prior, **keywords)

    def build_schema(self, model: Model) -> Schema:
        column_names = {key: self.data.column_names[key] for key in model.columns}
        data_options = DataOptions(**{name: self.options.get(name) for name in DATA_OPTION_NAMES})
        return Schema(model.columns, column_names, self.data.levels, data_options)

    def read_dataset(self, schema: Schema, source: Any) -> Dataset:
        """Read the fitted rows from `source`, or else from the run's data file, and verify their checksum."""
        if source is None:
            source = self.options.get("data")
            if not isinstance(source, str) or not any(Path(path).is_file() for path in (source, source.split("#")[0])):
                detail = f", and there is no file {source!r} here" if source not in (None, "-") else ""
                raise InputError(f"A saved run holds no copy of its data{detail}. Give the data again.")
        dataset = schema.read_fitted_dataset(source)
        if dataset.checksum != self.data.checksum:
            raise InputError(
                f"{dataset.source_name} does not hold the rows that this run was fitted to. Give the original data."
            )
        return dataset

    def restore_problem(self, groups: Mapping[str, Arrays], model_source: ModelSource | None) -> Problem:
        """Build the problem from the copy of the data that is stored with the draws."""
        model = self.load_model(model_source)
        schema, constants = self.build_schema(model), groups.get("constant_data", {})
        columns = {
            key: groups["observed_data"][key] if kind.is_observed else constants[get_constant_name(key)]
            for key, kind in schema.kinds.items()
        }
        counts = constants.get(COUNTS_VARIABLE)
        dataset = Dataset(columns, schema.kinds, schema.names, counts, levels=schema.levels)
        return Problem(model, dataset, self.build_fit_options())


def _compute_program_checksum(model: Model) -> str:
    return compute_callable_checksum(model.interface.function.function)
