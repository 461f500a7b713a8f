"""Print the results of a command. The imports are deferred, since `--help` imports this module."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO


def print_results(results: Mapping[str, Any], directory: Path | None, as_json: bool) -> None:
    """Print `results` as JSON or as a summary, then the path of the report in `directory` unless that is None."""
    from workbench.reporting.output import get_page_name
    from workbench.reporting.registry import build_document

    if as_json:
        print_json(results)
    else:
        from workbench.reporting.renderers.terminal import print_blocks

        print_blocks(build_document(results).summary)
    if directory is not None:
        if not as_json:
            print()
        print_report_path(directory / get_page_name(results), sys.stderr if as_json else sys.stdout)


def print_json(value: Any) -> None:
    from workbench.utils.serialization import format_json

    print(format_json(value), flush=True)


def print_report_path(path: Path, stream: TextIO | None = None) -> None:
    """Print `path` to `stream`, by default standard output, replacing the characters that it cannot encode."""
    stream = stream or sys.stdout
    encoding = stream.encoding or "utf-8"
    print(f"Report: {path}".encode(encoding, "replace").decode(encoding), file=stream)
