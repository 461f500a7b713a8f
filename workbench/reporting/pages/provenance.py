"""The last section of every report: the command that reproduces it, the data checksum and the package versions."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from workbench.catalog.models import get_builtin_models
from workbench.errors import format_flag
from workbench.reporting.document import Block, Code, Heading, Paragraph, Span

POSITIONAL_OPTIONS = ("model", "data")
REPEATED_OPTIONS = ("column", "predictor", "missing")
OMITTED_DEFAULTS = {"compile": "auto"}
FUNCTION_OPTIONS = ("model", "update")
FUNCTION_PLACEHOLDER = "FILE.py:FUNCTION"


def build_provenance_section(
    command_line: str,
    versions: Mapping[str, str] | None,
    *,
    checksum: str | None = None,
    is_data_from_python: bool = False,
) -> list[Block]:
    blocks: list[Block] = [Heading("Reproduce"), Code(command_line)]
    if is_data_from_python:
        blocks.append(Paragraph("The data came from Python, so save it as a file and put its path in place of DATA."))
    if FUNCTION_PLACEHOLDER in command_line.split():
        text = f"A function came from Python, so save it in a file and name it in place of {FUNCTION_PLACEHOLDER}."
        blocks.append(Paragraph(text))
    spans: list[str | Span] = []
    if checksum:
        spans += ["The data's checksum starts ", Span(checksum[:16], "code"), ". "]
    if versions:
        spans.append(f"Made with {', '.join(f'{name} {version}' for name, version in versions.items())}.")
    return [*blocks, Paragraph(spans)] if spans else blocks


def format_command_line(command: str, options: Mapping[str, Any]) -> str:
    """Return the shell command for `options`, the keywords of the Python function. None means the default."""
    options = {
        name: FUNCTION_PLACEHOLDER if name in FUNCTION_OPTIONS and str(value).startswith("<function ") else value
        for name, value in options.items()
    }
    positionals = [options[name] or name.upper() for name in POSITIONAL_OPTIONS if name in options]
    arguments = [f"./{path}" if path.startswith("-") and path != "-" else path for path in positionals]
    for name, value in options.items():
        if name not in POSITIONAL_OPTIONS and value is not None and value != OMITTED_DEFAULTS.get(name):
            for flag, *values in _format_option(name, value):
                arguments += [f"{flag}={values[0]}"] if values and values[0].startswith("-") else [flag, *values]
    return shlex.join(["workbench", command, *arguments])


def _format_option(name: str, value: Any) -> Iterator[tuple[str, ...]]:
    """Yield (flag,) or (flag, value) for each occurrence of the option on the command line."""
    flag = format_flag(name)
    if name == "settings":
        builtin_settings = {setting for spec in get_builtin_models().values() for setting in spec.settings}
        for setting, setting_value in value.items():
            if setting in builtin_settings and setting_value is not False:
                yield from _format_option(setting, setting_value)
            else:
                yield "--set", f"{setting}={setting_value!r}"
    elif isinstance(value, Mapping):
        yield from ((flag, f"{key}={_format_value(item)}") for key, item in value.items())
    elif isinstance(value, bool):
        yield from [(flag,)] if value else [("--no-header",)] if name == "header" else []
    elif name in REPEATED_OPTIONS and isinstance(value, list | tuple):
        yield from ((flag, str(item)) for item in value)
    else:
        yield flag, _format_value(value)


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_format_value, value))
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
