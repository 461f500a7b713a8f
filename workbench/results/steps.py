"""The result of `workbench steps`. templates/steps.js reads the saved keys of `FitPlot` and `BoundPlot`."""

from msgspec import field

from workbench.results.provenance import ProblemRecord
from workbench.results.record import Record
from workbench.utils.typing import Array


class IterationRecord(Record):
    """One estimate, the E-step at it, and the value of Q that the next M-step reaches."""

    estimate: dict[str, Array]
    log_likelihood: float | None
    objective_value: float | None = field(name="objective")
    expected_counts: dict[str, Array]  # by column heading, [components]
    entropy: float | None
    q_before: float | None
    q_after: float | None = field(name="q")  # None in the last record, as is `lower_bound`
    lower_bound: float | None = field(name="bound")
    likelihoods: Array  # [rows, components]
    responsibilities: Array  # [rows, components]


class RowPreview(Record):
    """The first rows in input order."""

    header: list[str]
    cells: list[list[str]]
    total_row_count: int = field(name="rows")
    omitted_column_count: int = field(name="columns_left_out")
    log_likelihoods: Array  # [iterations, rows, components]


class Curve(Record, kw_only=True):
    component_index: int | None = field(name="component")  # None for the whole mixture
    x: Array | None = None  # None means `FitPlot.x`
    y: Array


class FitPlot(Record, kw_only=True):
    """The data as bars or as a scatter plot, and the fitted curves of each frame."""

    axis_labels: list[str] = field(name="labels")
    x: Array | None = None
    category_names: list[str] | None = field(default=None, name="names")
    edges: Array | None = None
    bar_heights: Array | None = field(default=None, name="bars")
    has_markers: bool = field(default=False, name="marked")
    is_integer: bool | None = field(default=None, name="whole")
    points: list[Array] | None = field(default=None, name="dots")  # the x and the y coordinates
    frames: list[list[Curve]]


class BoundPlot(Record):
    """The objective along the path of the estimates, and the lower bound of each frame along the same path."""

    x: Array  # 0 at the start and 1 at the last estimate
    objective_values: Array = field(name="objective")
    bounds: Array  # [frames, len(x)]
    current_indices: list[int] = field(name="here")  # the index in `x` of each frame's estimate
    next_indices: list[int | None] = field(name="next")  # likewise for the next estimate; None after the last
    is_subsampled: bool = field(name="summarised")


class FixedPoint(Record):
    estimate: dict[str, Array]
    log_likelihood: float | None
    start_fraction: float = field(name="share")


class StartMap(Record):
    """Where EM converges from a grid of starts for the first two elements of one parameter."""

    parameter_name: str = field(name="parameter")
    grid_values: Array = field(name="ticks")
    is_subsampled: bool = field(name="summarised")
    fixed_points: list[FixedPoint] | None = field(name="answers")  # None if there are too many, as on a ridge
    fixed_point_indices: Array | None = field(default=None, name="owners")  # [grid, grid]; −1 for a failed start
    # Given in place of `fixed_points`, for a sparser grid, as [starts, 2].
    starts: Array | None = None
    ends: Array | None = None


class StepsPlotData(Record):
    rows: RowPreview
    frame_iterations: list[int] = field(name="frames")  # the iteration at each slider position
    fit: FitPlot | None
    bound: BoundPlot | None
    start_map: StartMap | None = field(name="starts")


class StepsRecord(ProblemRecord, kw_only=True):
    method: str
    status: str
    reason: str | None
    iteration_count: int = field(name="iterations")
    parameter_names: list[str] = field(name="parameters")  # the free ones
    iterations: list[IterationRecord] = field(name="steps")  # the start, then one for each step
    log_binomial_coefficient_sum: float = field(name="log_orderings")
    formulas: dict[str, str]
    formulas_apply: bool  # False if the method or a setting changes the step that `formulas` describe
    notes: list[str]
    plot_data: StepsPlotData = field(name="views")
