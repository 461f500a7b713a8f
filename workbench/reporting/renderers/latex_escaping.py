"""Plain text as LaTeX source."""

import unicodedata
from itertools import pairwise

ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # Brackets and the asterisk are syntax after \\ or \item, and the others form ligatures.
    **{character: f"{{{character}}}" for character in "[]*,!?"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\textquotedbl{}",
    "–": "--",
    "—": "---",
    "…": r"\dots{}",
    "’": "'",
    "‘": "`",
    "“": "``",
    "”": "''",
}
MATH_SYMBOLS = {
    **{"−": "-", "×": r"\times", "÷": r"\div", "±": r"\pm", "·": r"\cdot", "•": r"\bullet", "✓": r"\checkmark"},
    **{"✗": r"\times", "≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "≠": r"\neq", "→": r"\rightarrow", "∞": r"\infty"},
    **{"√": r"\surd", "′": "'", "ₖ": "_k", "ᵢ": "_i", "ⱼ": "_j", "°": r"^\circ", "µ": r"\mu", "ℓ": r"\ell"},
    **{character: f"{{}}^{digit}" for digit, character in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{character: f"{{}}_{digit}" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{
        character: "\\" + unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        for character in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{"Δ": r"\Delta", "Σ": r"\Sigma"},
}
SUPPORTED_PUNCTUATION = "¡¿§©«»£"  # pdfLaTeX typesets these without a further package


def escape_text(text: str) -> str:
    r"""Escape `text`. A character that pdfLaTeX cannot typeset is wrapped in the macro \otherscript."""
    return "".join(_escape_character(*pair) for pair in pairwise(unicodedata.normalize("NFC", text) + " "))


def escape_code(text: str) -> str:
    """Escape `text`, and keep its apostrophes straight."""
    return escape_text(text).replace("'", r"\textquotesingle{}")


def _escape_character(character: str, next_character: str) -> str:
    if character in MATH_SYMBOLS:
        return rf"\ensuremath{{{MATH_SYMBOLS[character]}}}"
    if character in ",!?" and next_character not in ",`":
        return character
    if character == next_character == "-":
        return "-{}"
    if character in ESCAPES:
        return ESCAPES[character]
    is_supported_latin = "À" <= character <= "ž" and (
        character <= "ÿ" or unicodedata.normalize("NFD", character)[0].isascii() != (character in "Łł")
    )
    if character.isascii() or is_supported_latin or character in SUPPORTED_PUNCTUATION:
        return character
    return rf"\otherscript{{U+{ord(character):04X}}}{{{character}}}"
