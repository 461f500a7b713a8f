"""Pyro's own `SVI` loop, autoguides, `TraceEnum_ELBO` and optimizers on the eager program.

The guide's one site is `position`, where vector = center + matrix @ position. A delta and a full-rank normal are both
closed under that map, so it changes neither the objective nor its maximum. It makes one step size suit any data.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import pyro.optim
import torch
from pyro.distributions.score_parts import ScoreParts
from pyro.infer import SVI, TraceEnum_ELBO
from pyro.infer.autoguide import AutoDelta, AutoMultivariateNormal, init_to_feasible
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import constraints

from workbench.data.rows import Rows
from workbench.modeling.program import Program, to_tensors
from workbench.modeling.traces import is_deterministic
from workbench.utils.timing import measure_setup_time
from workbench.utils.typing import Array

# The prefix keeps these apart from the program's own site names.
POSITION_SITE, JACOBIAN_SITE, COUNT_SITE = "_workbench_position", "_workbench_jacobian", "_workbench_count"
MAX_GRADIENT = 100.0  # in whitened coordinates, where a typical element is 1


class DeltaIterate(NamedTuple):
    vector: Array
    elbo: float
    gradient: Array  # with respect to `vector`


class LearningRates(NamedTuple):
    loc: float
    scale: float  # of the Cholesky factor


class NormalStage(NamedTuple):
    """The guide whose parameters are the average of a stage's iterates, in the coordinates of `vector`."""

    loc: Array
    scale_tril: Array
    elbos: Array  # [steps], each from one particle


class StockObjective:
    """The ELBO of `program` on `rows`. Without `has_jacobian`, that of a delta is the log posterior of the sites."""

    def __init__(self, program: Program, rows: Rows, *, has_jacobian: bool) -> None:
        self.program, self.rows, self.has_jacobian = program, rows, has_jacobian
        self.data = to_tensors(rows.columns)
        self.constant_sites = program.constant_sites  # finding them runs the program, which cannot be done mid-run
        self.log_counts = None if (rows.counts == 1).all() else torch.tensor(rows.counts).log()
        self.elbo = TraceEnum_ELBO(max_plate_nesting=program.layout.max_plate_nesting)
        with measure_setup_time():  # the first optimizer imports TorchDynamo
            torch.optim.SGD([torch.zeros(())])

    def evaluate_vector(self, vector: Array) -> DeltaIterate:
        """Return the ELBO of a delta at `vector`, with its gradient."""
        return self.run_delta_steps(vector, np.eye(len(vector)), 1)[0]

    def run_delta_steps(
        self,
        center: Array,
        matrix: Array,
        max_step_count: int,
        should_stop: Callable[[DeltaIterate], bool] = lambda _: False,
    ) -> list[DeltaIterate]:
        """Return the iterates of `AutoDelta` under Rprop, from `center`. The columns of `matrix` are the first steps.

        Rprop adapts each step to the signs of the gradient, so it converges on an objective that has no noise.
        """
        iterates, gradients, inverse_matrix = [], [], np.linalg.inv(matrix)
        optimizer = pyro.optim.Rprop({"lr": 1.0})
        with self._create_svi(AutoDelta, optimizer, center, matrix) as (svi, guide):
            (position,) = guide.parameters()
            position.register_hook(lambda gradient: gradients.append(-gradient.numpy()))
            for _ in range(max_step_count):
                vector, elbo = center + matrix @ position.detach().numpy(), -svi.step()
                iterates.append(DeltaIterate(vector, elbo, gradients.pop() @ inverse_matrix))
                if not np.isfinite(elbo + iterates[-1].gradient.sum()) or should_stop(iterates[-1]):
                    break
        return iterates

    def run_normal_steps(self, loc: Array, scale_tril: Array, step_count: int, rates: LearningRates) -> NormalStage:
        """Run `AutoMultivariateNormal` under `ClippedAdam`, from this normal. A non-finite ELBO ends the stage."""

        def get_optimizer_options(parameter_name: str) -> dict[str, float]:
            return {"lr": rates.loc if parameter_name.endswith(".loc") else rates.scale, "clip_norm": MAX_GRADIENT}

        optimizer = pyro.optim.ClippedAdam(get_optimizer_options)
        elbos: list[float] = []
        with self._create_svi(AutoMultivariateNormal, optimizer, loc, scale_tril, init_scale=1.0) as (svi, guide):
            parameters = [parameter.detach() for parameter in guide.parameters()]
            totals = [torch.zeros_like(parameter) for parameter in parameters]
            while len(elbos) < step_count and np.isfinite(elbos[-1:]).all():
                elbos.append(-svi.step())
                for total, parameter in zip(totals, parameters, strict=True):
                    total += parameter
            for total, parameter in zip(totals, parameters, strict=True):
                parameter.copy_(total / len(elbos))
            normal = guide.get_posterior()
        mean, factor = normal.loc.detach().numpy(), normal.scale_tril.detach().numpy()
        return NormalStage(loc + scale_tril @ mean, scale_tril @ factor, np.array(elbos))

    @contextmanager
    def _create_svi(
        self, guide_type: Any, optimizer: Any, center: Array, matrix: Array, **guide_options: float
    ) -> Iterator[tuple[SVI, Any]]:
        """Yield the loop and its autoguide, which starts at position 0 in a parameter store of its own."""
        program, layout = self.program, self.program.layout
        center_tensor, matrix_tensor = torch.tensor(center), torch.tensor(matrix)
        flat_prior = dist.Normal(torch.zeros(len(center)), 1.0).to_event(1).mask(False)
        log_determinant = np.linalg.slogdet(matrix)[1] if guide_type is AutoMultivariateNormal else 0.0

        def sample_position() -> Tensor:
            return pyro.sample(POSITION_SITE, flat_prior)

        def model() -> None:
            vector = center_tensor + matrix_tensor @ sample_position()
            with _SiteMessenger(self.constant_sites):
                log_jacobian = program.run_substituted(vector, self.data)
            if self.has_jacobian:
                pyro.factor(JACOBIAN_SITE, log_jacobian + log_determinant)

        def guide() -> None:
            autoguide()
            if self.log_counts is not None:
                with pyro.plate(layout.row_plate_name, len(self.log_counts), dim=layout.row_dim):
                    weights = _RowWeights(self.log_counts.reshape(-1, *[1] * (-1 - layout.row_dim)))
                    pyro.sample(COUNT_SITE, weights, infer={"enumerate": "parallel", "is_auxiliary": True})

        with (
            pyro.get_param_store().scope(),
            pyro.settings.context(module_local_params=False),
            pyro.validation_enabled(False),
        ):
            autoguide = guide_type(sample_position, init_loc_fn=init_to_feasible, **guide_options)
            autoguide()
            yield SVI(model, guide, optimizer, self.elbo), autoguide


class _SiteMessenger(Messenger):
    """Hides the sites that add only a constant to the ELBO."""

    def __init__(self, constant_site_names: set[str]) -> None:
        super().__init__()
        self.constant_site_names = constant_site_names

    def _pyro_sample(self, msg: Any) -> None:
        msg["stop"] = is_deterministic(msg) or msg["name"] in self.constant_site_names
        # The rows' scale has moved into their counts, but TraceEnum_ELBO rejects even the tensor of ones that remains.
        if isinstance(msg["scale"], Tensor) and (msg["scale"] == 1).all():
            msg["scale"] = 1.0


class _RowWeights(dist.TorchDistribution):
    """A guide site with one value, which weights each row by its count.

    `TraceEnum_ELBO` rejects a `poutine.scale` for each row. It does multiply each row's marginal log likelihood by the
    exponential of an enumerated guide site's score function, which here is the count.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    support, has_enumerate_support = constraints.boolean, True

    def __init__(self, log_counts: Tensor) -> None:
        self.log_counts = log_counts
        super().__init__(log_counts.shape)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return torch.zeros(1, *[1] * len(self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return torch.zeros(self.batch_shape)

    def score_parts(self, value: Tensor) -> ScoreParts:
        return ScoreParts(self.log_prob(value), self.log_counts, 0)
