"""`workbench.predict`."""

import os
from typing import Any

from workbench.api.report import load
from workbench.api.result_classes import Comparison, Results
from workbench.api.select import Selection
from workbench.errors import InputError
from workbench.modeling.loader import ModelSource
from workbench.prediction.fitted import Fitted
from workbench.prediction.membership import Prediction


def load_fit(
    run: str | os.PathLike[str] | Results,
    method: str | None = None,
    component_count: int | None = None,
    model: ModelSource | None = None,
    data: Any = None,
) -> Fitted:
    """Return one fit of a result or run directory: of `compare` by `method`, or of `select` by `component_count`."""
    result = run if isinstance(run, Results) else load(run)
    if isinstance(result, Selection):
        if method not in (None, result["method"]):
            raise InputError(f"This run of select has fits by {result['method']} only, so leave out --method.")
        return result.fit(component_count, model=model, data=data)
    if not isinstance(result, Comparison):
        raise InputError(f"A run of {result['kind']} holds no fit to use. Give a run of compare or select.")
    if component_count not in (None, result["components"]):
        raise InputError(f"This run has fits with {result['components']} components only, so leave out --components.")
    return result.fit(method, model=model, data=data)


def predict(
    run: str | os.PathLike[str] | Results,
    data: Any = None,
    *,
    method: str | None = None,
    components: int | None = None,
    model: ModelSource | None = None,
    **data_options: Any,
) -> Prediction:
    """Return membership probabilities and scores for `data`, from a run of `compare` or `select`.

    None means the fitted rows. `data_options` are those of `compare` for reading data, except `labels`,
    for data that is not laid out as the fitted data was.
    """
    return load_fit(run, method, components, model).predict(data, **data_options)
