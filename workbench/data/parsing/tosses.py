"""Parse a toss sequence into a bit string, with 1 for heads and 0 for tails."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple


class TossNotation(NamedTuple):
    heads: str
    tails: str


DIGIT_NOTATION = TossNotation("1", "0")
LETTER_NOTATION = TossNotation("h", "t")
_NOTATIONS = (
    DIGIT_NOTATION,
    LETTER_NOTATION,
    TossNotation("正", "反"),
    TossNotation("表", "裏"),
    TossNotation("true", "false"),
    TossNotation("t", "f"),
)
_SYNONYMS = {"heads": "h", "head": "h", "tails": "t", "tail": "t", "正面": "正", "反面": "反", "１": "1", "０": "0"}
_SYNONYM_PATTERN = re.compile("|".join(_SYNONYMS))
_SEPARATOR_PATTERN = re.compile(r"""[\s,;|，；、'"\[\]()]+""")
_EMPTY_CELL_PATTERN = re.compile(r"[,;] *[,;]")
_MISSPELLED_WORD_PATTERN = re.compile(r"h.{1,3}ds?|hea.s?|.?eads|t.{0,2}[il]s|.?ails")


def split_tokens(text: str) -> list[str]:
    return [token for token in _SEPARATOR_PATTERN.split(text) if token]


def _split_normalized_tokens(text: str) -> list[str]:
    return split_tokens(_SYNONYM_PATTERN.sub(lambda match: _SYNONYMS[match[0]], text.lower()))


@lru_cache(maxsize=32)  # a file of one long line is parsed many times
def parse_tosses(text: str, notation: TossNotation) -> str:
    """Return the bit string, or "" unless `text` is one contiguous sequence or single tosses between separators."""
    heads, tails = notation
    tokens = _split_normalized_tokens(text)
    if len(tokens) == 1 and len(heads) == 1:
        # A hyphen is a separator only between two tosses: "-1" is a number.
        tokens = tokens[0].split("-") if "-" in tokens[0] else list(tokens[0])
    if _EMPTY_CELL_PATTERN.search(text.strip(",; ")) or not set(tokens) <= {heads, tails}:
        return ""
    return "".join("1" if token == heads else "0" for token in tokens)


def infer_notation(texts: Iterable[str]) -> TossNotation | None:
    """Return the notation that parses the most `texts`, or None if none parses any.

    One notation must apply to all of them, since T is tails in H/T but heads in T/F.
    """
    match_counts = Counter(notation for text in texts for notation in _NOTATIONS if parse_tosses(text, notation))
    return max(_NOTATIONS, key=match_counts.__getitem__) if match_counts else None


def infer_majority_notation(texts: Sequence[str]) -> TossNotation | None:
    """Return the notation that parses at least half of `texts`, or None."""
    notation = infer_notation(texts)
    is_majority = notation and 2 * sum(bool(parse_tosses(text, notation)) for text in texts) >= len(texts)
    return notation if is_majority else None


def resembles_tosses(text: str, notation: TossNotation) -> bool:
    """Return whether `text` may be tosses with a typo, which must be reported and not read as a header."""
    characters = "".join(_split_normalized_tokens(text)).replace("-", "")
    if notation == LETTER_NOTATION and _MISSPELLED_WORD_PATTERN.fullmatch(characters):
        return True
    return 2 * sum(character in notation for character in characters) > len(characters) > 0
