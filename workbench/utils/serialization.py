"""Conversion between records, JSON values and the text of results.json."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np


def to_json_value(value: Any) -> Any:
    """Convert records, arrays and containers to dicts, lists and scalars. NaN and infinity become None."""
    # msgspec's own JSON encoder refuses the lone surrogates of an undecodable file name.
    text = json.dumps(msgspec.to_builtins(value, enc_hook=_encode_object))
    return json.loads(text, parse_constant=lambda _: None)


def from_json_value[T](value: Any, record_type: type[T]) -> T:
    """Validate a JSON value as `record_type`. In a field of type `Array`, None becomes NaN."""
    return msgspec.convert(value, record_type, dec_hook=_decode_array)


def format_json(value: Any, indent: str = "") -> str:
    """Format a JSON value with one line for each key. Lists of scalars stay on one line."""
    inner_indent = indent + " "
    if isinstance(value, Mapping) and value:
        items = (f"{inner_indent}{json.dumps(key)}: {format_json(item, inner_indent)}" for key, item in value.items())
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return "[\n" + ",\n".join(inner_indent + format_json(item, inner_indent) for item in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)


def _encode_object(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else value.tolist()


def _decode_array(_: type, value: Any) -> np.ndarray:
    array = np.array(value)
    return array if array.dtype.kind in "biuf" else array.astype(np.float64)
