"""A process that runs only NumPyro's NUTS on heights: 4 chains of 1,000 warm-up iterations and 1,000 draws.

Its arguments are a file of heights, the prior's constants and the start as JSON, and where to save the draws.
"""

import json
import sys

import numpy as np

CHAINS = 4


def main(heights_path: str, prior_json: str, start_json: str, output_path: str) -> None:
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()

    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    # Where JAX_COMPILATION_CACHE_DIR is set, every function is kept there, however quickly it compiled.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    x, prior = np.loadtxt(heights_path, skiprows=1), json.loads(prior_json)
    start = {name: np.array(value) for name, value in json.loads(start_json).items()}
    k = len(start["weights"])

    def model() -> None:
        weights = numpyro.sample("weights", dist.Dirichlet(np.full(k, float(prior["concentration"]))))
        variances = numpyro.sample("variances", dist.InverseGamma(prior["dof"] / 2, prior["scale"] / 2).expand([k]))
        means = numpyro.sample("means", dist.Normal(prior["centre"], jnp.sqrt(variances / prior["shrinkage"])))
        terms = jnp.log(weights)[:, None] + dist.Normal(means[:, None], jnp.sqrt(variances)[:, None]).log_prob(x)
        numpyro.factor("rows", jax.nn.logsumexp(terms, 0).sum())

    kernel = NUTS(model, dense_mass=True, init_strategy=init_to_value(values=start))
    sampler = MCMC(kernel, num_warmup=1000, num_samples=1000, num_chains=CHAINS, progress_bar=False)
    sampler.run(jax.random.key(0))
    np.savez(output_path, **sampler.get_samples(group_by_chain=True))


if __name__ == "__main__":
    main(*sys.argv[1:])
