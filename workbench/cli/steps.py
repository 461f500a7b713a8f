"""`workbench steps`."""

import argparse
from pathlib import Path

from workbench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_and_data_arguments(parser)
    options.add_model_options(parser)
    group = parser.add_argument_group("the steps")
    group.add_argument("--method", metavar="NAME", default="em", help="em (default), em-map or hard-em")
    options.add_initialization_options(group)
    options.add_seed_option(group)
    options.add_output_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    from workbench.api.steps import steps
    from workbench.cli.output import print_results
    from workbench.inference.fit import Status
    from workbench.results.storage import OutputDirectory

    output_directory = OutputDirectory(arguments.out, f"steps-{Path(arguments.model).stem}")
    keywords = options.collect_keywords(arguments, "method")
    result = steps(arguments.model, arguments.data, out=output_directory, **keywords)
    print_results(result.results, result.folder, arguments.json)
    return 1 if result["status"] in (Status.FAILED, Status.DEGENERATE) else 0
