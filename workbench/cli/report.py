"""`workbench report`."""

import argparse

from workbench.cli.output import print_report_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    format_help = "html, md or latex; repeat it for several (default: html and md)"
    parser.add_argument("directory", metavar="DIR", help="the directory of a saved run or study")
    parser.add_argument(
        "--format", choices=("html", "md", "latex"), metavar="FORMAT", action="append", help=format_help
    )
    parser.add_argument(
        "--out", metavar="DIR", help="a new directory for the pages (default: the run's; edited files are kept)"
    )


def run_command(arguments: argparse.Namespace) -> int:
    from workbench.api.report import report

    print_report_path(report(arguments.directory, arguments.format, out=arguments.out))
    return 0
