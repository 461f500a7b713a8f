"""The severity of a finding."""

from typing import Literal

# The values are saved in results.json, and are CSS classes in reports.
Severity = Literal["good", "bad", "warning", "note"]
