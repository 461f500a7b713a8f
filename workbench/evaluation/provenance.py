"""What a result records about its origin. The `describe_*` functions return keyword arguments for a record."""

import platform
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from workbench.results.provenance import DataSummary
from workbench.results.record import FORMAT_VERSION

if TYPE_CHECKING:
    from workbench.inference.problem import Problem

LIBRARIES = ("em-workbench", "pyro-ppl", "torch", "numpy", "scipy", "arviz")


@cache
def get_library_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}}


def describe_run(kind: str, model_name: str, options: dict[str, Any], seed: int) -> dict[str, Any]:
    """Return the fields of a `RunRecord`."""
    return {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "model_name": model_name,
        "options": options,
        "seed": seed,
        "versions": get_library_versions(),
    }


def describe_dataset_run(kind: str, problem: Problem, **extra_options: Any) -> dict[str, Any]:
    """Return the fields of a `DatasetRunRecord`. `extra_options` are the command's own keywords."""
    model, dataset, options = problem.model, problem.dataset, problem.options.to_keywords()
    if origin := problem.origin:
        options |= {"model": origin.model, "data": origin.data, **origin.data_options.to_keywords()}
    data_summary = DataSummary(
        source_name=dataset.source_name,
        row_count=round(problem.unscaled_rows.total),
        distinct_row_count=len(problem.rows),
        dropped_row_count=dataset.dropped_row_count,
        checksum=dataset.checksum,
        kinds=dict(dataset.kinds),
        column_names={key: dataset.names.get(key, (key,)) for key in dataset.columns},
        levels=dataset.levels,
        notes=(*dataset.notes, *problem.program_notes),
    )
    run_fields = describe_run(kind, model.name, options | extra_options, problem.options.seed)
    return run_fields | {"description": model.description, "model_checksum": model.checksum, "data": data_summary}


def describe_problem(kind: str, problem: Problem, **extra_options: Any) -> dict[str, Any]:
    """Return the fields of a `ProblemRecord`."""
    return describe_dataset_run(kind, problem, **extra_options) | {
        "component_count": problem.component_count,
        "prior": problem.prior,
        "fixed": problem.layout.fixed,
        "free_parameter_count": problem.layout.size,
    }
