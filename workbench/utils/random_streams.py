"""Independent random streams, so that a method's numbers do not depend on which other methods ran."""

import zlib
from enum import StrEnum

import numpy as np


class RandomStream(StrEnum):
    """Each value is hashed into the seed, so editing one changes seeded results."""

    INITIALIZATION = "starts"
    MCMC = "mcmc"
    MODE_SEARCH = "mode search"
    SVI = "svi"
    PYRO_NUTS = "pyro-nuts"
    PYRO_SVI = "pyro-svi"
    UPDATE_PROBES = "update probes"
    QUADRATURE = "rule"
    FOLDS = "folds"
    LIKELIHOOD_RATIO = "test of {}"  # takes the null model's component count
    CHECK = "check"
    CHECK_EXTRA_STARTS = "further starts"
    RANKS = "ranks"
    PLOT_DATA = "views"
    PREDICTIVE_CHECK = "predictive check"


def create_rng(seed: int, stream: RandomStream, *arguments: object) -> np.random.Generator:
    """Return a new generator for `seed` and `stream`. `arguments` fill the stream's placeholders."""
    return np.random.default_rng([seed, zlib.crc32(stream.format(*arguments).encode())])
