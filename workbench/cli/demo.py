"""`workbench demo`."""

import argparse

from workbench.cli import options
from workbench.cli.output import print_results
from workbench.cli.progress import show_progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_seed_option(options.add_output_options(parser))


def run_command(arguments: argparse.Namespace) -> int:
    from workbench.results.storage import OutputDirectory

    output_directory = OutputDirectory(arguments.out, "demo")
    with show_progress() as progress:
        from workbench.api.demo import demo

        result = demo(out=output_directory, seed=arguments.seed, progress=progress)
    print_results(result.results, result.folder, arguments.json)
    return 0
