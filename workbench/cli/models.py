"""`workbench models`."""

import argparse

from workbench.cli import options
from workbench.cli.output import print_json
from workbench.errors import format_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_output_options(parser, include_directory=False)


def run_command(arguments: argparse.Namespace) -> int:
    from workbench.api.models import models
    from workbench.reporting.document import Paragraph, Span, Table
    from workbench.reporting.renderers.terminal import print_blocks

    catalog = models()
    if arguments.json:
        print_json(catalog)
        return 0
    model_rows = [
        [Span(name, "strong"), model["description"], ", ".join(map(format_flag, model["settings"]))]
        for name, model in catalog["models"].items()
    ]
    method_rows = [
        [Span(name, "method"), method["description"], "yes" if method["default"] else ""]
        for name, method in catalog["methods"].items()
    ]
    print_blocks(
        [
            Table("models", "Models", ["name", "what it is", "settings"], model_rows),
            Table("methods", "Methods", ["name", "what it is", "default"], method_rows),
            Paragraph(["For a model of your own, start from ", Span("workbench new NAME", "code"), "."]),
        ]
    )
    return 0
