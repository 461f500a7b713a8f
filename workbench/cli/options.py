"""The options that several commands share, and their conversion to the keywords of the public functions."""

import argparse
import ast
import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from workbench.catalog.models import get_builtin_models
from workbench.errors import OptionError, format_flag

ArgumentGroup = argparse._ArgumentGroup

# The options whose parsed value is the keyword's value.
VERBATIM_OPTIONS = (
    *("column", "count", "trials", "labels", "predictor", "missing", "encoding", "decimal", "header"),
    *("components", "max_iter", "starts", "draws", "chains", "compile", "seed"),
)
ASSIGNMENT_OPTIONS = ("init", "fix", "prior")
SETTING_PREFIX = "setting "  # of the argparse destination of a model setting


def add_model_and_data_arguments(parser: argparse.ArgumentParser, *, is_data_optional: bool = False) -> None:
    model_help = f"{', '.join(get_builtin_models())}, FILE.py or FILE.py:FUNCTION"
    data_help = "a CSV, TSV, text, xlsx, Parquet or npy file, or - for standard input"
    parser.add_argument("model", metavar="MODEL", help=model_help)
    parser.add_argument("data", metavar="DATA", nargs="?" if is_data_optional else None, help=data_help)
    group = parser.add_argument_group("the data")
    group.add_argument("--column", metavar="NAME", action="append", help="the observed column; repeat it for several")
    group.add_argument("--predictor", metavar="NAME", action="append", help="a column to condition on; repeatable")
    add_reading_options(group)


def add_reading_options(group: ArgumentGroup) -> None:
    group.add_argument("--count", metavar="NAME", help="a column of frequencies")
    group.add_argument("--trials", metavar="N|NAME", help="tosses per round: a number or a column")
    group.add_argument("--missing", metavar="CODE", action="append", help="a code for a missing value; repeatable")
    group.add_argument("--encoding", metavar="NAME", help="of a text file that is not Unicode, such as cp1252")
    group.add_argument("--decimal", metavar="MARK", help="the decimal mark, . or , (default: inferred)")
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether the first row holds names")


def add_model_options(parser: argparse.ArgumentParser, *, include_components: bool = True) -> ArgumentGroup:
    group = parser.add_argument_group("the model")
    if include_components:
        group.add_argument(
            "--components", metavar="K", type=int, help="the number of components (default 2, or the program's own)"
        )
    group.add_argument("--fix", metavar="NAME=V,V", action="append", help="hold a parameter at a value")
    group.add_argument("--prior", metavar="NAME=V", action="append", help="set a prior constant")
    specs = get_builtin_models()
    for name, default in {name: value for spec in specs.values() for name, value in spec.settings.items()}.items():
        flag, destination = format_flag(name), SETTING_PREFIX + name
        help_text = f"a setting of {', '.join(model for model, spec in specs.items() if name in spec.settings)}"
        if isinstance(default, bool):
            group.add_argument(flag, dest=destination, action="store_true", default=None, help=help_text)
        else:
            help_text += f" (default {default})"
            group.add_argument(flag, dest=destination, metavar="VALUE", type=type(default), help=help_text)
    group.add_argument("--set", metavar="NAME=VALUE", action="append", help="a setting of your own model")
    return group


def add_initialization_options(group: ArgumentGroup) -> None:
    group.add_argument("--init", metavar="NAME=V,V", action="append", help="the optimisers' one start, used as given")
    group.add_argument("--max-iter", metavar="N", type=int, help="at most N plain EM steps, with no acceleration")


def add_search_options(group: ArgumentGroup) -> None:
    starts_help = "how many starts each fit gets (default 32 to 256, by the components and the size of the data)"
    compile_help = "auto compiles only where that saves time"
    group.add_argument("--starts", metavar="N", type=int, help=starts_help)
    group.add_argument("--compile", choices=("auto", "always", "never"), default="auto", help=compile_help)


def add_output_options(parser: argparse.ArgumentParser, *, include_directory: bool = True) -> ArgumentGroup:
    group = parser.add_argument_group("the output")
    if include_directory:
        group.add_argument("--out", metavar="DIR", help="where results go (default: a new directory under reports/)")
    group.add_argument("--json", action="store_true", help="print the results as JSON and nothing else")
    return group


def add_seed_option(group: ArgumentGroup) -> None:
    group.add_argument("--seed", metavar="N", type=int, default=0, help="the same seed gives the same numbers")


def collect_keywords(arguments: argparse.Namespace, *extra_names: str) -> dict[str, Any]:
    """Return the shared options, the options in `extra_names` and the model settings, omitting those that are None."""
    values = {name: value for name, value in vars(arguments).items() if value is not None}
    keywords = {name: values[name] for name in (*VERBATIM_OPTIONS, *extra_names) if name in values}
    keywords |= {name: parse_assignments(values[name], name) for name in ASSIGNMENT_OPTIONS if name in values}
    keywords |= {name.removeprefix(SETTING_PREFIX): values[name] for name in values if name.startswith(SETTING_PREFIX)}
    for name, text in _parse_pairs(values.get("set", ()), "set").items():
        if (name := name.replace("-", "_")) in (*vars(arguments), *VERBATIM_OPTIONS, "progress"):
            raise OptionError("set", f"{name}: that is an option of the command, not a setting of the model.")
        keywords[name] = _parse_literal(text)
    return keywords


def parse_assignments(texts: Sequence[str], option: str) -> dict[str, list[float]]:
    """Parse each `NAME=V,V` given for `option`, such as "init". Brackets and fractions such as 1/3 are allowed."""
    assignments = {}
    for name, text in _parse_pairs(texts, option).items():
        tokens = re.split(r"\s*[,;，]\s*|\s+", re.sub(r"[\[\]()]", "", text).strip())
        try:
            assignments[name] = [float(Fraction(token)) if "/" in token else float(token) for token in tokens]
        except ValueError, ZeroDivisionError, OverflowError:
            assignments[name] = [math.nan]
        if not all(map(math.isfinite, assignments[name])):
            raise OptionError(option, f"{name}={text}: the values must be finite numbers, separated by commas.")
    return assignments


def _parse_pairs(texts: Sequence[str], option: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        # A site's name may contain "=", and so may a setting's value.
        name, separator, value = (
            part.strip() for part in (text.partition if option == "set" else text.rpartition)("=")
        )
        if not (name and separator):
            raise OptionError(option, f"takes NAME=VALUE, not {text!r}.")
        if name in pairs:
            raise OptionError(option, f"gives {name} twice.")
        pairs[name] = value
    return pairs


def _parse_literal(text: str) -> Any:
    """Return the Python literal in `text`, or `text` itself if it is not one."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        return text
