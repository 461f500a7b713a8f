"""A digest of a design, which tells whether two designs give the same numbers."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any


def normalize_value(value: Any) -> Any:
    """Return `value` as a JSON value. Unlike a result, a design can hold any object, which becomes its `str`."""
    return json.loads(json.dumps(value, default=_encode_object), parse_constant=lambda _: None)


def compute_fingerprint(value: Any) -> str:
    """Return a SHA-256 digest of `value` that does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(normalize_value(value), sort_keys=True).encode()).hexdigest()


def _encode_object(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
