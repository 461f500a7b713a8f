"""Two updates as a user would write them, and edits that turn them into realistic mistakes or equivalent forms."""

# The tables have one case per line.
# ruff: noqa: E501

HEIGHTS = """\
import numpy as np
from scipy import optimize, special, stats

def step(params, data, prior=None):
    x, w, m, v = data["x"][:, None], params["weights"], params["means"], params["variances"]
    likelihood = np.exp(-0.5 * (x - m) ** 2 / v) / np.sqrt(2 * np.pi * v)
    joint = w * likelihood
    r = joint / joint.sum(1, keepdims=True)
    n = r.sum(0)
    if prior is None:
        weights = n / len(x)
        means = (r * x).sum(0) / n
        variances = (r * (x - means) ** 2).sum(0) / n
    else:
        a, k, c = prior["concentration"], prior["shrinkage"], prior["centre"]
        weights = (n + a - 1) / (n + a - 1).sum()
        means = ((r * x).sum(0) + k * c) / (n + k)
        squares = (r * (x - means) ** 2).sum(0) + k * (means - c) ** 2 + prior["scale"]
        variances = squares / (n + prior["dof"] + 3)
    return dict(weights=weights, means=means, variances=variances)
"""

COINS = """\
import numpy as np
from scipy import optimize, special, stats

def step(params, data, prior=None):
    h, t, w, p = data["heads"][:, None], data["trials"][:, None], params["weights"], params["probs"]
    likelihood = p**h * (1 - p) ** (t - h)
    joint = w * likelihood
    r = joint / joint.sum(1, keepdims=True)
    n = r.sum(0)
    if prior is None:
        weights = n / len(h)
        probs = (r * h).sum(0) / (r * t).sum(0)
    else:
        a, b, c = prior["alpha"], prior["beta"], prior["concentration"]
        weights = (n + c - 1) / (n + c - 1).sum()
        probs = ((r * h).sum(0) + a - 1) / ((r * t).sum(0) + a + b - 2)
    return dict(weights=weights, probs=probs)
"""

NORMALIZATION = "r = joint / joint.sum(1, keepdims=True)"
MEANS, VARIANCES = "means = (r * x).sum(0) / n", "variances = (r * (x - means) ** 2).sum(0) / n"
PROBS = "probs = (r * h).sum(0) / (r * t).sum(0)"
HEIGHTS_PARAMETERS, COINS_PARAMETERS = "weights means variances", "weights probs"

# name: model, objective, old text, new text, faulty parameters, fault location, saved error pattern
MISTAKES = {
    "sd for variance": ("heights", "mle", VARIANCES, "variances = np.sqrt((r * (x - means) ** 2).sum(0) / n)", "variances", "M-step", "square-root"),
    "n - 1 for n": ("heights", "mle", VARIANCES, VARIANCES[:-1] + "(n - 1)", "variances", "M-step", "n-minus-1"),
    "variance over all rows": ("heights", "mle", VARIANCES, VARIANCES[:-1] + "len(x)", "variances", "M-step", "wrong-count"),
    "variance never divided": ("heights", "mle", VARIANCES, VARIANCES[:-4], "variances", "M-step", "not-divided"),
    "variance unweighted": ("heights", "mle", VARIANCES, "variances = ((x - means) ** 2).sum(0) / n", "variances", "M-step", "missing-weight"),
    "variance pooled": ("heights", "mle", VARIANCES, "variances = np.full(len(n), (r * (x - means) ** 2).sum() / len(x))", "variances", "M-step", "pooled"),
    "variance about one mean": ("heights", "mle", "(x - means) ** 2).sum(0) / n", "(x - means[0]) ** 2).sum(0) / n", "variances", "M-step", "one-component"),
    "absolute deviations": ("heights", "mle", VARIANCES, "variances = (r * abs(x - means)).sum(0) / n", "variances", "M-step", None),
    "variance with a ridge": ("heights", "mle", VARIANCES, VARIANCES + " + 1e-3", "variances", "M-step", "offset"),
    "variance halved": ("heights", "mle", VARIANCES, VARIANCES + " / 2", "variances", "M-step", "factor"),
    "mean over all rows": ("heights", "mle", MEANS, MEANS[:-1] + "len(x)", "means variances", "M-step", "wrong-count"),
    "mean unweighted": ("heights", "mle", MEANS, "means = x.sum(0) / n", "means variances", "M-step", "missing-weight"),
    "mean by squared responsibilities": ("heights", "mle", MEANS, "means = (r * r * x).sum(0) / (r * r).sum(0)", "means variances", "M-step", "weights-twice"),
    "weights never updated": ("heights", "mle", "weights = n / len(x)", "weights = w", "weights", "M-step", "unchanged"),
    "weights are counts": ("heights", "mle", "weights = n / len(x)", "weights = n", "weights", "M-step", "not-divided"),
    "means sorted alone": ("heights", "mle", "means=means", "means=np.sort(means)", "means", "M-step", "order"),
    "np.cov's correction": ("heights", "mle", VARIANCES, "variances = [np.cov(x[:, 0], aweights=s) for s in r.T]", "variances", "M-step", "n-minus-1"),
    "probabilities clipped": ("coins", "mle", "probs=probs", "probs=probs.clip(0.02, 0.98)", "probs", "M-step", "clipped"),
    "density without 1/sd": ("heights", "mle", " / np.sqrt(2 * np.pi * v)", "", HEIGHTS_PARAMETERS, "E-step", "normalising-constant"),
    "exponent without a half": ("heights", "mle", "-0.5 * (x - m)", "-(x - m)", HEIGHTS_PARAMETERS, "E-step", "half"),
    "variance passed as sd": ("heights", "mle", "joint = w * likelihood", "joint = w * stats.norm.pdf(x, m, v) + 1e-300", HEIGHTS_PARAMETERS, "E-step", "square"),
    "heights without weights": ("heights", "mle", "w * likelihood", "likelihood", HEIGHTS_PARAMETERS, "E-step", "missing-weight"),
    "normalized over rows": ("heights", "mle", "joint.sum(1,", "joint.sum(0,", HEIGHTS_PARAMETERS, "E-step", "wrong-axis"),
    "unrecognized density": ("heights", "mle", "(x - m) ** 2 / v", "abs(x - m) ** 1.7 / v**0.85", HEIGHTS_PARAMETERS, "E-step", None),
    "variance's posterior mean": ("heights", "map", '"dof"] + 3', '"dof"] - 2', "variances", "M-step", "posterior-mean"),
    "mean's prior not counted": ("heights", "map", '"dof"] + 3', '"dof"] + 2', "variances", "M-step", "wrong-count"),
    "mean not shrunk": ("heights", "map", " + k * c) / (n + k)", ") / n", "means variances", "M-step", "prior-left-out"),
    "posterior for prior": ("coins", "mle", NORMALIZATION, f"{NORMALIZATION}; joint = r * likelihood; {NORMALIZATION}", COINS_PARAMETERS, "E-step", "posterior-for-prior"),
    "prior for posterior": ("coins", "mle", NORMALIZATION, "r = w + 0 * joint", COINS_PARAMETERS, "E-step", "prior-for-posterior"),
    "coins without weights": ("coins", "mle", "w * likelihood", "likelihood", COINS_PARAMETERS, "E-step", "missing-weight"),
    "never normalized": ("coins", "mle", NORMALIZATION, "r = joint", COINS_PARAMETERS, "E-step", "not-normalised"),
    "heads and tails swapped": ("coins", "mle", "p**h * (1 - p) **", "(1 - p) ** h * p **", COINS_PARAMETERS, "E-step", "complement"),
    "trials for tails": ("coins", "mle", "(t - h)", "t", COINS_PARAMETERS, "E-step", "trials-for-failures"),
    "tails ignored": ("coins", "mle", " * (1 - p) ** (t - h)", "", COINS_PARAMETERS, "E-step", None),
    "hard assignment": ("coins", "mle", NORMALIZATION, "r = (joint == joint.max(1, keepdims=True)) + 1e-300", COINS_PARAMETERS, "E-step", "hard-assignment"),
    "heads over rounds": ("coins", "mle", PROBS, "probs = (r * h).sum(0) / n", "probs", "M-step", "wrong-count"),
    "heads over all tosses": ("coins", "mle", PROBS, "probs = (r * h).sum(0) / t.sum()", "probs", "M-step", "wrong-count"),
    "heads over tails": ("coins", "mle", PROBS, "probs = (r * h).sum(0) / (r * (t - h)).sum(0)", "probs", "M-step", "odds"),
    "mean of proportions": ("coins", "mle", PROBS, "probs = (r * h / t).sum(0) / n", "probs", "M-step", "equal-trials"),
    "first round's trials": ("coins", "mle", PROBS, "probs = (r * h).sum(0) / (n * t[0])", "probs", "M-step", "equal-trials"),
    "weights over tosses": ("coins", "mle", "n / len(h)", "n / t.sum()", "weights", "M-step", "wrong-count"),
    "weights by tosses": ("coins", "mle", "n / len(h)", "(r * t).sum(0) / t.sum()", "weights", "M-step", "by-trials"),
    "add-one smoothing": ("coins", "mle", PROBS, "probs = ((r * h).sum(0) + 1) / ((r * t).sum(0) + 2)", "probs", "M-step", "prior-included"),
    "Beta mean for mode": ("coins", "map", "a - 1) / ((r * t).sum(0) + a + b - 2)", "a) / ((r * t).sum(0) + a + b)", "probs", "M-step", "posterior-mean"),
    "Dirichlet mean for mode": ("coins", "map", "n + c - 1", "n + c", "weights", "M-step", "posterior-mean"),
    "alpha and beta swapped": ("coins", "map", "a, b, c =", "b, a, c =", "probs", "M-step", None),
    "prior ignored": ("coins", "map", "prior is None", "True", COINS_PARAMETERS, "M-step", "prior-left-out"),
}  # fmt: skip

NORMALIZATION_LOOP = """r = np.zeros_like(joint)
    for i in range(len(r)):
        for j in range(len(w)):
            r[i, j] = joint[i, j] / sum(joint[i])"""
ROOT_FINDING = (
    "probs = [optimize.brentq(lambda q: s @ (h / q - (t - h) / (1 - q)).ravel(), 1e-12, 1 - 1e-12) for s in r.T]"
)

# name: model, objective, old text, new text
EXACT_UPDATES = {
    "heights as written": ("heights", "mle", "", ""),
    "heights' mode": ("heights", "map", "", ""),
    "coins' mode": ("coins", "map", "", ""),
    "softmax of logs": ("heights", "mle", NORMALIZATION, "r = special.softmax(np.log(w) + stats.norm.logpdf(x, m, v**0.5), 1)"),
    "raw moments": ("heights", "mle", VARIANCES, "variances = (r * x**2).sum(0) / n - means**2"),
    "np.cov": ("heights", "mle", VARIANCES, "variances = [np.cov(x[:, 0], aweights=s, ddof=0) for s in r.T]"),
    "guarded": ("heights", "mle", "n = r.sum(0)", "n = r.sum(0) + 1e-10"),
    "a floor that never binds": ("heights", "mle", "variances=variances", "variances=np.maximum(variances, 1e-6)"),
    "extra key and printed output": ("heights", "mle", "return dict(", "print(n); return dict(sds=variances**0.5, "),
    "loops": ("coins", "mle", NORMALIZATION, NORMALIZATION_LOOP),
    "binomial pmf": ("coins", "mle", "w * likelihood", "w * stats.binom.pmf(h, t, p)"),
    "single precision": ("coins", "mle", "n = r.sum(0)", "r = r.astype(np.float32); n = r.sum(0)"),
    "root finding": ("coins", "mle", PROBS, ROOT_FINDING),
    "two coins only, as tuples": ("coins", "mle", "n / len(h)", "(n[0] / len(h), 1 - n[0] / len(h))"),
}  # fmt: skip

DAMPED_RETURN = "return {k: 0.8 * params[k] + 0.2 * new for k, new in dict(weights=weights, probs=probs).items()}"

# name: model, objective, old text, new text, differing parameters, saved error pattern
ASCENDING_UPDATES = {
    "old means": ("heights", "mle", "(x - means) ** 2).sum(0) / n", "(x - m) ** 2).sum(0) / n", "variances", "old-values"),
    "old means, for the mode": ("heights", "map", "(x - means) ** 2).sum(0) + k * (means", "(x - m) ** 2).sum(0) + k * (m", "variances", "old-values"),
    "damped": ("coins", "mle", "return dict(weights=weights, probs=probs)", DAMPED_RETURN, COINS_PARAMETERS, "step-length"),
    "weights strongly damped": ("heights", "mle", "weights=weights", "weights=0.99 * w + 0.01 * weights", "weights", "step-length"),
    "components sorted": ("heights", "mle", "return dict(weights=weights, means=means, variances=variances)", "o = means.argsort(); return dict(weights=weights[o], means=means[o], variances=variances[o])", HEIGHTS_PARAMETERS, "order"),
    "two steps at once": ("coins", "mle", "return dict(weights=weights, probs=probs)", "new = dict(weights=weights, probs=probs); return new if 'is_second_step' in data else step(new, {**data, 'is_second_step': 1})", COINS_PARAMETERS, "two-steps"),
}  # fmt: skip


def apply_edit(model, old, new):
    """Return the source of `model`'s update with `old` replaced by `new`."""
    source = {"heights": HEIGHTS, "coins": COINS}[model]
    assert old in source
    return source.replace(old, new)


def get_mistake_source(name):
    model, _, old, new, *_ = MISTAKES[name]
    return apply_edit(model, old, new)


def compile_step(source):
    namespace = {}
    exec(source, namespace)
    return namespace["step"]
