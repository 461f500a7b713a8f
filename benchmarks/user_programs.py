"""The built-in `heights` model as users write it in plain Pyro, with the same prior."""

import pyro
import pyro.distributions as dist
from pyro.infer import config_enumerate
from torch import Tensor
from workbench.builtin_models.heights import default_prior  # noqa: F401

from workbench.contract import Tensors


def sample_parameters(components: int, prior: Tensors) -> tuple[Tensor, Tensor, Tensor]:
    weights = pyro.sample("weights", dist.Dirichlet(prior["concentration"].expand(components)))
    with pyro.plate("components", components):
        variances = pyro.sample("variances", dist.InverseGamma(prior["dof"] / 2, prior["scale"] / 2))
        means = pyro.sample("means", dist.Normal(prior["centre"], (variances / prior["shrinkage"]).sqrt()))
    return weights, means, pyro.deterministic("sds", variances.sqrt())


@config_enumerate
def enumerated(x: Tensor, components: int, prior: Tensors) -> None:
    weights, means, sds = sample_parameters(components, prior)
    with pyro.plate("data", len(x), subsample_size=100) as indices:
        assignment = pyro.sample("assignment", dist.Categorical(weights))
        pyro.sample("obs", dist.Normal(means[assignment], sds[assignment]), obs=x[indices])


def marginalized(x: Tensor, components: int, prior: Tensors) -> None:
    weights, means, sds = sample_parameters(components, prior)
    with pyro.plate("data", len(x)):
        pyro.sample("obs", dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, sds)), obs=x)
