"""Data that is simulated from the program itself, so that it has the program's supports and scale."""

from dataclasses import replace

import numpy as np

from workbench.data.dataset import Dataset
from workbench.errors import InputError
from workbench.inference.problem import Problem

MAX_ATTEMPTS = 12
PERTURBATION_SCALE = 0.7  # of the parameters around their prior medians, in unconstrained space
MAX_COUNT = 100  # λˣ and x! of a larger count can overflow in a textbook formula


def simulate_dataset(design: Problem, seed: int) -> Dataset:
    """Replace the observed columns of `design`, and label each row with its component.

    Raise `InputError` if the program cannot be sampled, or if it leaves a component almost empty.
    """
    rng, dataset = np.random.default_rng([design.options.seed, seed]), design.dataset
    for attempt in range(MAX_ATTEMPTS):
        scale = PERTURBATION_SCALE * 0.9**attempt
        parameters = {site.name: site.sample_perturbed_value(rng, scale) for site in design.layout.free_sites}
        columns, labels, _ = design.program.simulate(parameters, dataset.columns, int(rng.integers(2**31)))
        has_safe_values = all(
            np.isfinite(columns[key]).all() and (kind.is_real or columns[key].max() <= MAX_COUNT)
            for key, kind in dataset.kinds.items()
        )
        if has_safe_values and np.bincount(labels, minlength=design.component_count).min() >= 2:
            return replace(dataset, columns=columns, labels=labels)
    raise InputError("The program's prior gives no data set in which every component has rows.")
