"""The rounded numbers behind a comparison's figures, saved under `views`."""

from msgspec import field

from workbench.results.record import Record
from workbench.utils.typing import Array


class _MixturePlot(Record, tag_field="kind"):
    method: str | None  # the method whose components are drawn; None if no method has an estimate


class HistogramPlot(_MixturePlot):
    label: str
    edges: Array
    observed_counts: Array = field(name="observed")
    outside_count: int = field(name="outside")  # observations beyond the edges
    expected_counts: dict[str, Array] = field(name="expected")  # by method
    component_counts: list[Array] = field(name="components")  # the terms of the expected counts of `method`


class DensityPlot(HistogramPlot, tag="density"):
    """One continuous column. The expected counts are the density on `grid`, scaled to the bin width."""

    grid: Array


class FrequencyPlot(HistogramPlot, tag="frequencies"):
    """One column without a density curve. The expected counts are per bin."""

    is_integer: bool = field(name="whole")
    is_simulated: bool = field(name="simulated")


class ComponentMoments(Record):
    mean: Array
    covariance: Array


class EllipsePlot(_MixturePlot, tag="ellipses"):
    labels: list[str]  # of the plotted columns
    column_count: int = field(name="columns")  # including those that are not plotted
    column_pairs: list[tuple[int, int]] = field(name="pairs")
    points: list[Array]  # [plotted columns][rows]
    component_indices: Array = field(name="owners")  # each row's most probable component, or −1
    moments: dict[str, list[ComponentMoments | None]]  # by method and component; None for a tiny component


class RegressionPanel(Record):
    label: str
    x: Array
    y: Array  # partial residuals, if there are several predictors
    grid: Array
    lines: dict[str, Array]  # by method, [components, grid]


class RegressionPlot(_MixturePlot, tag="lines"):
    label: str
    predictor_count: int = field(name="predictors")  # including those without a panel
    component_indices: Array = field(name="owners")
    panels: list[RegressionPanel]


class ProfilePlot(_MixturePlot, tag="profiles"):
    labels: list[str]  # of the plotted item responses
    response_count: int = field(name="answers")  # including those that are not plotted
    observed_proportions: Array = field(name="overall")
    probabilities: dict[str, Array] = field(name="chances")  # by method, [components, responses]


MixturePlot = DensityPlot | FrequencyPlot | EllipsePlot | RegressionPlot | ProfilePlot


class PredictivePanel(Record):
    """A histogram has `edges` and `is_integer`. A table of response patterns has `pattern_names` instead."""

    label: str
    observed_counts: Array = field(name="observed")
    band: Array  # [3, bins]: the 5%, 50% and 95% quantiles over the replicates
    edges: Array | None = None
    is_integer: bool | None = field(default=None, name="whole")
    pattern_names: list[str] | None = field(default=None, name="names")


class PredictiveStatistic(Record):
    name: str
    observed: float
    band: Array  # [3]
    p_value: float = field(name="above")  # the fraction of replicates above `observed`, with ties counted as half


class PredictiveCheck(Record):
    method: str
    is_posterior: bool = field(name="posterior")
    replicate_count: int = field(name="replicates")
    row_count: int = field(name="rows")
    panels: list[PredictivePanel]
    statistics: list[PredictiveStatistic]


class MarginalDensity(Record):
    name: str
    limits: Array = field(name="range")  # the first and the last point of an evenly spaced grid
    densities: dict[str, Array]  # by method


class PosteriorPlot(Record):
    marginals: list[MarginalDensity]
    parameter_pairs: list[tuple[str, str]] = field(name="pairs")
    points: dict[str, dict[str, Array]]  # a sample of the draws, by method and parameter name


class ChainPanel(Record):
    name: str
    ess_bulk: float | None
    r_hat: float | None
    step: int  # the thinning of `traces`
    traces: Array  # [chains, draws]
    rank_curves: Array = field(name="ranks")  # [chains, 21]: each chain's ECDF minus the pooled one


class PlotData(Record):
    """A plot is None if it does not apply, or if `failure_reasons` has its name."""

    mixture: MixturePlot | None
    predictive: PredictiveCheck | None
    posterior: PosteriorPlot | None
    chains: dict[str, list[ChainPanel]] | None  # by sampler
    failure_reasons: dict[str, str] = field(name="missing")
