"""`workbench.models`."""

from typing import Any

from workbench.catalog.methods import METHODS
from workbench.catalog.models import get_builtin_models


def models() -> dict[str, dict[str, dict[str, Any]]]:
    """Return the built-in models under `models` and the fitting methods under `methods`, each by name."""
    return {
        "models": {
            name: {"description": spec.description, "settings": dict(spec.settings), "file": str(spec.path)}
            for name, spec in get_builtin_models().items()
        },
        "methods": {
            name: {"description": spec.description, "target": spec.target.value, "default": spec.is_default}
            for name, spec in METHODS.items()
        },
    }
