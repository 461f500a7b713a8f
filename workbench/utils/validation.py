"""Validation of option values."""

import operator
from typing import Any

from workbench.errors import OptionError


def validate_integer(value: Any, option: str, minimum: int, maximum: int) -> int:
    """Return `value` as an int. Raise `OptionError` unless it is an integer in [`minimum`, `maximum`]."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not minimum <= operator.index(value) <= maximum:
        raise OptionError(option, f"must be a whole number from {minimum:,} to {maximum:,}, not {value!r}.")
    return operator.index(value)
