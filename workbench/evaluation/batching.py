"""Evaluate a batch of problems that share a model and differ in their data. One problem is a batch of one."""

from collections.abc import Sequence

from workbench.density.batched import BatchedDensity
from workbench.inference.problem import Problem
from workbench.utils.typing import Array, Arrays


def create_batch_density(problems: Sequence[Problem]) -> BatchedDensity:
    programs, datasets = [problem.program for problem in problems], [problem.rows for problem in problems]
    return BatchedDensity.from_datasets(problems[0].tracer, programs, datasets)


def compute_permuted_site_values(
    problem: Problem, density: BatchedDensity, parameters: Arrays, component_orders: Array
) -> dict[str, Array]:
    """Return every reported site, [datasets, n, ...], after permuting the components of each data set.

    `parameters` holds the free sites as [datasets, n, ...], and `component_orders` is [datasets, components].
    Derived sites are recomputed, since their component axis is unknown.
    """
    packing = problem.layout.packing
    batch_shape = parameters[next(iter(packing.shapes))].shape[:2]
    flattened: Arrays = {name: parameters[name].reshape(-1, *shape) for name, shape in packing.shapes.items()}
    if problem.symmetry is not None:
        flattened = problem.symmetry.select_components_batch(flattened, component_orders.repeat(batch_shape[1], 0))
    return density.compute_site_values(packing.pack(flattened, batch_shape), packed=True)
