"""Fit one Pyro mixture model by EM, MAP, SVI and MCMC, and see whether they agree."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `import workbench` and `--help` do not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
