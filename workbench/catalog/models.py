"""The built-in models. Their files are parsed and not executed, so listing them does not import torch."""

import ast
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from workbench.catalog.variants import VARIANTS


@dataclass(frozen=True)
class ModelSpec:
    path: Path
    description: str
    settings: dict[str, Any]  # the keyword arguments of model(), with their defaults


@cache
def get_builtin_models() -> dict[str, ModelSpec]:
    """Return each built-in model and each of its variants, by name."""
    specs: dict[str, ModelSpec] = {}
    for path in sorted(Path(str(files("workbench.builtin_models"))).glob("[!_]*.py")):
        module, settings = ast.parse(path.read_bytes()), {}
        descriptions = {path.stem.replace("_", "-"): (ast.get_docstring(module) or "").split("\n")[0]}
        descriptions |= {name: variant.description for name, variant in VARIANTS.get(path.stem, {}).items()}
        for node in module.body:
            if isinstance(node, ast.FunctionDef) and node.name == "model":
                defaults = zip(reversed(node.args.args), reversed(node.args.defaults), strict=False)
                settings = {argument.arg: ast.literal_eval(default) for argument, default in defaults}
        specs |= {name: ModelSpec(path, description, settings) for name, description in descriptions.items()}
    return specs
