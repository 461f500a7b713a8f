"""Validation of a study design's values. Messages name the study file's keys, not command-line flags."""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from workbench.errors import InputError, ModelError, OptionError
from workbench.utils.validation import validate_integer

FLAG_PATTERN = re.compile(r"(?<!\S)--(\w[\w-]*)")


def replace_flags(message: str) -> str:
    """Return `message` with study file keys in place of command-line flags: `max_iter` for `--max-iter`."""
    return FLAG_PATTERN.sub(lambda match: match[1].replace("-", "_"), message)


@contextmanager
def add_error_context(prefix: str = "") -> Iterator[None]:
    """Prepend `prefix` to the message of an `InputError`, and spell the options in it as study file keys."""
    try:
        yield
    except InputError as error:
        message = error.format_message(error.option) if isinstance(error, OptionError) else str(error)
        message = replace_flags(message)  # a remedy can name other options than the invalid one
        raise (ModelError if isinstance(error, ModelError) else InputError)(prefix + message) from None


def validate_name(name: Any, label: str) -> None:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InputError(f"{label} must be one line of text, not {name!r}.")


def validate_keys(table: Any, valid_keys: Collection[str], label: str, noun: str = "key") -> None:
    if not isinstance(table, Mapping):
        raise InputError(f"{label} must be a table with some of: {', '.join(valid_keys)}.")
    for key in table:
        if key not in valid_keys:
            matches = difflib.get_close_matches(str(key), list(valid_keys), 1)
            hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(valid_keys)}."
            raise InputError(f"{label} has an unknown {noun}, {key!r}. {hint}")


def validate_option_tables(options: Mapping[str, Any]) -> None:
    for key in ("prior", "fix", "settings", "init"):
        if not isinstance(options.get(key, {}), Mapping):
            raise OptionError(key, f"must be a table, such as {key} = {{ NAME = VALUE }}.")


def validate_integers(
    value: Any, option: str, minimum: int, maximum: int, *, allow_duplicates: bool = False
) -> tuple[int, ...]:
    """Return one integer, or a nonempty sequence of them, as a tuple."""
    value = value.tolist() if hasattr(value, "tolist") else value
    items = value if isinstance(value, list | tuple | range) else [value]
    integers = tuple(validate_integer(item, option, minimum, maximum) for item in items)
    if not integers or (not allow_duplicates and len(set(integers)) < len(integers)):
        raise OptionError(option, "must list at least one number, and none twice.")
    return integers
