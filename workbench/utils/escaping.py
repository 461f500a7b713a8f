"""Make users' text safe to display and to open in a spreadsheet."""

import re

_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def replace_control_characters(text: str, keep_newlines: bool = False) -> str:
    """Put a space for each character that could control a terminal, break a table row or invalidate an SVG file."""
    text = _CONTROL_CHARACTERS.sub(" ", text)
    return text if keep_newlines else text.replace("\n", " ")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = replace_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
