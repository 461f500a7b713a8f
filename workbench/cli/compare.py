"""`workbench compare`."""

import argparse
from pathlib import Path

from workbench.catalog.methods import DEFAULT_METHODS, METHODS, parse_method_names
from workbench.cli import options
from workbench.cli.output import print_results
from workbench.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_and_data_arguments(parser)
    options.add_model_options(parser)
    group = parser.add_argument_group("the fits")
    methods_help = f"from {', '.join(METHODS)}; or all (default {','.join(DEFAULT_METHODS)})"
    group.add_argument("--methods", metavar="A,B", help=methods_help)
    group.add_argument("--update", metavar="FILE.py:FUNCTION", help="your own EM step, run as the method update")
    group.add_argument("--objective", choices=("mle", "map"), help="what that step maximizes (default mle)")
    group.add_argument("--labels", metavar="NAME", help="a column of true components, used only to score the fits")
    options.add_initialization_options(group)
    options.add_search_options(group)
    group.add_argument("--draws", metavar="N", type=int, help="posterior draws in all (default: until the chains mix)")
    group.add_argument("--chains", metavar="N", type=int, help="how many chains a sampler runs")
    options.add_seed_option(group)
    options.add_output_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    from workbench.results.storage import OutputDirectory

    keywords = options.collect_keywords(arguments, "update", "objective")
    keywords["methods"] = parse_method_names(arguments.methods)
    output_directory = OutputDirectory(arguments.out, f"{Path(arguments.model).stem}-{Path(arguments.data).stem}")
    with show_progress() as progress:
        from workbench.api.compare import compare

        comparison = compare(arguments.model, arguments.data, out=output_directory, progress=progress, **keywords)
    print_results(comparison.results, comparison.folder, arguments.json)
    return 0 if any(fit["estimate"] for fit in comparison["fits"].values()) else 1
