"""The keys with which a result records its origin. `workbench.evaluation.provenance` fills them."""

from typing import Any

from msgspec import field

from workbench.results.record import Record
from workbench.utils.typing import Array


class DataSummary(Record):
    source_name: str = field(name="source")
    row_count: int = field(name="rows")  # observations, so it sums `--count`
    distinct_row_count: int = field(name="distinct_rows")
    dropped_row_count: int = field(name="dropped")
    checksum: str
    kinds: dict[str, str]  # by the model's column key
    column_names: dict[str, tuple[str, ...]] = field(name="columns")  # the user's names, by the model's column key
    levels: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...]


class RunRecord(Record, kw_only=True):
    """One command applied to one model."""

    format_version: int = field(name="format")
    kind: str
    model_name: str = field(name="model")
    options: dict[str, Any]  # the keywords of the public function, in the order of the reproduced command line
    seed: int
    versions: dict[str, str]


class DatasetRunRecord(RunRecord, kw_only=True):
    """A run on one data set."""

    description: str
    model_checksum: str
    data: DataSummary


class ProblemRecord(DatasetRunRecord, kw_only=True):
    """A run on one data set with one component count."""

    component_count: int = field(name="components")
    prior: dict[str, Array]
    fixed: dict[str, Array]
    free_parameter_count: int = field(name="free_parameters")
