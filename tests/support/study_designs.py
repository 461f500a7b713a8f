"""Small study designs and user files that the study tests share."""

import numpy as np

from workbench.studies.outcomes import decode_payloads

SEPARATED_TRUTH = {"weights": [0.5, 0.5], "means": [150, 190], "variances": [4, 4]}
OVERLAPPING_TRUTH = {"weights": [0.4, 0.6], "means": [162, 179], "variances": [36, 49]}
COINS_TRUTH = {"weights": [0.4, 0.6], "probs": [0.2, 0.7]}

# A mixture of Student t distributions without hand-written EM. It imports its degrees of freedom from a second file.
STUDENT_T_MODEL_SOURCE = """
import pyro
import pyro.distributions as dist
from study_tail_settings import DOF

def model(data, components):
    weights = pyro.sample("weights", dist.Dirichlet(data["x"].new_full((components,), 2.0)))
    with pyro.plate("components", components):
        means = pyro.sample("means", dist.Normal(170.0, 30.0))
    with pyro.plate("rows", len(data["x"])):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.StudentT(DOF, means[z], 2.0), obs=data["x"])
"""

# Logs the caller's process ID to $STUDY_CALLS and draws from NumPy's global generator. It takes one second while that
# path with the suffix .slow exists, and does not return while the one with the suffix .blocked exists.
SLOW_FIT_SOURCE = """
import os, pathlib, time
import numpy as np

def fit(data):
    print("user output")
    log_path = pathlib.Path(os.environ["STUDY_CALLS"])
    with log_path.open("a") as log:
        log.write(f"{os.getpid()}\\n")
    for _ in range(20):
        time.sleep(0.05 * log_path.with_suffix(".slow").exists())
    while log_path.with_suffix(".blocked").exists():
        time.sleep(0.05)
    low, high = np.quantile(data["x"], [0.25, 0.75]) + np.random.normal(size=2)
    return {"weights": [0.5, 0.5], "means": [low, high], "variances": [30, 30]}
"""


class FitWithUnpicklingHook:
    """A fit function that calls `hook` when a worker unpickles it."""

    def __init__(self, hook):
        self.hook = hook

    def __call__(self, data):
        return SEPARATED_TRUTH

    def __reduce__(self):
        return self.hook, ()


def build_design(truth=SEPARATED_TRUTH, model="heights", methods=("em",), replicates=10, rows=60, **overrides):
    top_level = {"model": model, "methods": list(methods), "replicates": replicates, "seed": 1, "held_out": 200}
    return {**top_level, "scenario": [{"name": "a", "rows": rows, "truth": truth}], **overrides}


def find_row(rows, **expected):
    (row,) = [row for row in rows if all(row[key] == value for key, value in expected.items())]
    return row


def drop_timings(table):
    return table.drop(columns="seconds")


def assert_records_equal(actual_records, expected_records, plan):
    """Compare the records of one task of the first cell of `plan`, except for their timings."""

    def decode_record(record):
        parameter_count = len(plan.cells[0].methods[record.method_index].parameter_names)
        scores, statistics, ranks = decode_payloads([record], parameter_count)
        del scores["seconds"], scores["setup_seconds"]
        return [record.method_index, record.replicate_index, record.status, scores, statistics, ranks]

    np.testing.assert_equal(list(map(decode_record, actual_records)), list(map(decode_record, expected_records)))


def fit_by_threshold(data):
    """Estimate two well-separated groups by splitting at 170. The larger mean comes first."""
    groups = [data["x"][data["x"] > 170], data["x"][data["x"] <= 170]]
    return {
        "estimate": {
            "weights": [len(group) / len(data["x"]) for group in groups],
            "means": [group.mean() for group in groups],
            "variances": [group.var() for group in groups],
        },
        "std_error": {"means": [group.std() / np.sqrt(len(group)) for group in groups]},
    }
