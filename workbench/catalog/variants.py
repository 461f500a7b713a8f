"""Built-in models that are another built-in model with some options preset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Variant:
    """A model's program with preset options. None leaves the model's own value."""

    description: str
    components: int | None = None
    fix: Mapping[str, Sequence[float]] = field(default_factory=dict)
    columns: Mapping[str, str] | None = None


# By the stem of the model's file, then by the variant's name.
VARIANTS = {
    "coins": {
        "three-coins": Variant(
            "Coin A picks coin B or C, which is tossed once: π = weights[0], p = probs[0], q = probs[1].",
            components=2,
            columns={"heads": "toss", "trials": "trials"},
        ),
        "two-coins": Variant("Two coins, each as likely to be picked.", components=2, fix={"weights": [0.5, 0.5]}),
    }
}
