"""Assert in a test suite that a hand-derived update is the EM step."""

from collections.abc import Callable
from typing import Any

from workbench.api.check import CheckResult, check
from workbench.modeling.loader import ModelSource
from workbench.results.check import CheckVerdict


def assert_em_step(
    model: ModelSource,
    update: str | Callable[..., Any] | None = None,
    data: Any = None,
    *,
    allow_ascending: bool = False,
    **options: Any,
) -> CheckResult:
    """Fail, with the diagnosis and a counterexample, unless `update` is the exact EM step of the Pyro program.

    If `update` is None, the model file's own E-step and M-step are checked. `options` are those of `workbench.check`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    result = check(model, data, update=update, **options)
    if result.verdict != CheckVerdict.EXACT and not (allow_ascending and result.verdict == CheckVerdict.ASCENDING):
        raise AssertionError(f"The update is not the exact EM step.\n\n{result!r}")
    return result
