"""`workbench select`."""

import argparse
from pathlib import Path

from workbench.catalog.criteria import DEFAULT_ALPHA, DEFAULT_COMPONENTS, DEFAULT_FOLDS, DEFAULT_REPLICATES
from workbench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_and_data_arguments(parser)
    options.add_model_options(parser, include_components=False).add_argument(
        "--components",
        metavar="K-K",
        help=f"the numbers to compare, as a range or a list such as 1,2,4 (default {DEFAULT_COMPONENTS})",
    )
    group = parser.add_argument_group("the criteria")
    group.add_argument(
        "--criteria", metavar="A,B", help="slower criteria to add to aic, bic and icl: held-out, loo, lrt, or all"
    )
    group.add_argument("--folds", metavar="N", type=int, help=f"for held-out (default {DEFAULT_FOLDS})")
    group.add_argument("--draws", metavar="N", type=int, help="for loo (default: until the chains mix)")
    group.add_argument("--replicates", metavar="N", type=int, help=f"for lrt (default {DEFAULT_REPLICATES})")
    group.add_argument("--alpha", metavar="P", type=float, help=f"the level of lrt (default {DEFAULT_ALPHA})")
    options.add_search_options(group)
    options.add_seed_option(group)
    options.add_output_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    from workbench.api.select import select
    from workbench.cli.output import print_results
    from workbench.cli.progress import show_progress
    from workbench.results.storage import OutputDirectory

    keywords = options.collect_keywords(arguments, "criteria", "folds", "replicates", "alpha")
    output_directory = OutputDirectory(arguments.out, f"select-{Path(arguments.model).stem}")
    with show_progress() as progress:
        selection = select(arguments.model, arguments.data, **keywords, out=output_directory, progress=progress)
    print_results(selection.results, output_directory.path, arguments.json)
    return 0 if any(selection.best.values()) else 1
