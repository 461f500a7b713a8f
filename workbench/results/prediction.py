"""The output of `workbench predict`."""

from typing import NamedTuple

import numpy as np
from msgspec import field

from workbench.results.record import Record
from workbench.utils.packing import format_element_name
from workbench.utils.typing import Array

INTERVAL_HEADER = ("parameter", "estimate", "std_error", "lower", "upper")


class PredictionRecord(Record):
    """Each array has one entry for each input row."""

    observation_count: int = field(name="rows")
    dropped_row_count: int = field(name="dropped")
    impossible_row_count: int = field(name="impossible")
    log_likelihood: float | None  # −inf, saved as null, if any row is impossible
    draw_count: int = field(name="draws")
    notes: tuple[str, ...]
    line_numbers: Array = field(name="lines")
    counts: Array | None
    probabilities: Array
    log_likelihoods: Array
    component_indices: Array = field(name="components")  # masked, and saved as null, where a row has no component


class ComponentMembership(Record):
    assigned_count: float  # the observations for which this is the most probable component
    expected_count: float
    mean_probability: float | None  # over the assigned observations; None if there are none


class MembershipSummary(Record):
    """The totals of a prediction, for display."""

    components: list[ComponentMembership]
    observation_count: int
    dropped_row_count: int
    impossible_line_numbers: Array
    log_likelihood: float
    draw_count: int
    notes: tuple[str, ...]


class ScalarInterval(NamedTuple):
    """One row under INTERVAL_HEADER."""

    name: str
    estimate: float
    std_error: float | None = None
    lower: float | None = None
    upper: float | None = None


class BootstrapRecord(Record):
    method: str
    is_parametric: bool = field(name="parametric")
    level: float
    replicate_count: int = field(name="replicates")
    failed_count: int = field(name="failed")
    unmatched_count: int = field(name="unmatched")
    estimate: dict[str, Array]
    std_error: dict[str, Array] | None
    interval: dict[str, Array] | None
    warnings: tuple[str, ...]

    def list_intervals(self) -> list[ScalarInterval]:
        """Return one entry for each element of each parameter."""
        intervals = []
        for name, estimate in self.estimate.items():
            for index in np.ndindex(estimate.shape):
                values = [estimate[index]]
                if self.std_error and self.interval:
                    values += [self.std_error[name][index], *self.interval[name][index]]
                intervals.append(ScalarInterval(format_element_name(name, index, ", "), *map(float, values)))
        return intervals
