"""`workbench check`."""

import argparse

from workbench.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_and_data_arguments(parser, is_data_optional=True)
    group = parser.add_argument_group("the check")
    group.add_argument(
        "--update",
        metavar="FILE.py:FUNCTION",
        help="a NumPy function step(params, data) or step(pi, p, q, y) (default: the model file's own EM)",
    )
    group.add_argument(
        "--objective", choices=("mle", "map"), default="mle", help="maximum likelihood (default) or the posterior mode"
    )
    group.add_argument("--init", metavar="NAME=V,V", action="append", help="a start to try first, with your own data")
    options.add_seed_option(group)
    options.add_model_options(parser)
    output_group = options.add_output_options(parser, include_directory=False)
    output_group.add_argument("--out", metavar="DIR", help="also save the findings in this directory")


def run_command(arguments: argparse.Namespace) -> int:
    from workbench.api.check import check
    from workbench.cli.output import print_results

    result = check(arguments.model, arguments.data, **options.collect_keywords(arguments, "update", "objective", "out"))
    print_results(result.results, result.folder, arguments.json)
    return 0 if result else 1
