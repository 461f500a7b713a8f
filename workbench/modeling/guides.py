"""Pyro's own autoguides and NUTS kernel, configured for a program."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from pyro.infer import NUTS
from pyro.infer.autoguide import AutoDelta, AutoMultivariateNormal, init_to_value
from torch import Tensor

from workbench.contract import Tensors
from workbench.data.rows import Rows
from workbench.modeling.program import Program, to_tensors
from workbench.utils.typing import Array

MIN_DRAWS_PER_PARAMETER = 5


def compute_delta_gradient(program: Program, rows: Rows, vector: Array) -> tuple[float, Array]:
    """Return the ELBO of AutoDelta at `vector`, which is the log posterior without the Jacobian, and its gradient."""
    guide, leaf = _build_autoguide(AutoDelta, program, vector), torch.tensor(vector, requires_grad=True)
    site_values = program.compute_terms(leaf, to_tensors(program.example_rows.columns)).site_values
    guide_parameters = {f"AutoDelta.{name}": site_values[name] for name in program.layout.slices}
    with pyro.get_param_store().scope():
        parameters = poutine.substitute(guide, guide_parameters)()
    elbo, gradient = 0.0, np.zeros(len(vector))
    for term in _iterate_log_posterior_terms(program, rows, parameters):
        elbo += term.item()
        gradient += torch.autograd.grad(term, leaf, retain_graph=True)[0].numpy()
    return elbo, gradient


def build_normal_guide(program: Program, loc: Array, scale_tril: Array) -> Any:
    """Return an AutoMultivariateNormal with these parameters. Its latent vector is the unconstrained vector."""
    guide = _build_autoguide(AutoMultivariateNormal, program, loc)
    scale = torch.tensor(np.diag(scale_tril))
    guide.loc.data = torch.tensor(loc)
    guide.scale, guide.scale_tril = scale, torch.tensor(scale_tril) / scale[:, None]
    return guide


class NutsChain:
    """One chain of Pyro's NUTS on the eager program, where vector = center + whitening_matrix @ position."""

    def __init__(
        self,
        program: Program,
        rows: Rows,
        center: Array,
        whitening_matrix: Array,
        initial_position: Array,
        warmup_count: int,
    ) -> None:
        self.center, self.whitening_matrix = center, whitening_matrix

        def compute_potential(state: Tensors) -> Tensor:
            vector = torch.tensor(center) + torch.tensor(whitening_matrix) @ state["position"]
            return -torch.stack(list(_iterate_log_posterior_terms(program, rows, vector))).sum()

        # Pyro estimates the mass matrix from a sixth of a short warm-up. With too few draws, the whitening is better.
        adapts_mass = warmup_count / 6 >= MIN_DRAWS_PER_PARAMETER * len(center)
        self.kernel = NUTS(
            potential_fn=compute_potential, adapt_mass_matrix=adapts_mass, full_mass=True, max_tree_depth=8
        )
        self.state = self.kernel.initial_params = {"position": torch.tensor(initial_position)}
        self.kernel.setup(warmup_count)
        self.sample(warmup_count)

    def sample(self, draw_count: int) -> tuple[Array, Array]:
        """Return the next unconstrained vectors, [draws, size], and whether each transition diverged, [draws]."""
        positions, divergence_counts = [], [len(self.kernel._divergences)]
        for _ in range(draw_count):
            self.state = self.kernel.sample(self.state)
            positions.append(self.state["position"].detach().numpy())
            divergence_counts.append(len(self.kernel._divergences))
        return self.center + np.array(positions) @ self.whitening_matrix.T, np.diff(divergence_counts) > 0


def _build_autoguide(guide_type: Any, program: Program, vector: Array) -> Any:
    """Return a guide over the free sites, initialized at `vector`. It omits the latent, which is enumerated."""
    layout, data = program.layout, to_tensors(program.example_rows.columns)
    model = poutine.condition(lambda: program.run(data), to_tensors(layout.fixed))
    hidden_names = [layout.latent_site_name, layout.row_plate_name, *layout.observed_site_names]
    initialize = init_to_value(values=to_tensors(program.constrain_vector(vector)))
    guide = guide_type(poutine.block(model, hide=hidden_names), init_loc_fn=initialize)
    with poutine.block(), pyro.get_param_store().scope():
        guide()
    return guide


def _iterate_log_posterior_terms(program: Program, rows: Rows, parameters: Tensor | Tensors) -> Iterator[Tensor]:
    """Yield one term for each block of rows. TraceEnum_ELBO cannot compute this sum, as it rejects per-row weights."""
    for block_index, block in enumerate(program.split_rows(rows)):
        terms = program.compute_terms(parameters, to_tensors(block.columns))
        log_likelihoods = program.latent_structure.marginalize_latent(terms.log_joint).log_likelihoods
        log_likelihood = log_likelihoods @ torch.tensor(block.counts)
        yield log_likelihood if block_index else log_likelihood + terms.log_prior + terms.log_jacobian
