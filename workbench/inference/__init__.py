"""From a `Problem` to a `Fit`: initialization, optimization, sampling and relabeling."""
