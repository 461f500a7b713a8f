"""`workbench study`."""

import argparse
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from workbench.cli.output import print_results
from workbench.cli.progress import show_progress

if TYPE_CHECKING:
    from workbench.studies.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="STUDY.toml", help="the study file; the same command resumes an interrupted run"
    )
    group = parser.add_argument_group("overrides of the study file")
    group.add_argument("--replicates", metavar="N", type=int, help="more than before extends the study")
    group.add_argument("--methods", metavar="A,B", help="run only these methods and competitors")
    group.add_argument("--seed", metavar="N", type=int, help="the same seed gives the same numbers")
    group = parser.add_argument_group("execution")
    group.add_argument("--workers", metavar="N", type=int, help="local processes (default: one for each core)")
    group.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tcp://HOST:8786")
    group = parser.add_argument_group("output")
    group.add_argument("--out", metavar="DIR", help="the output directory (default: reports/NAME-FINGERPRINT)")
    group.add_argument("--json", action="store_true", help="print the results as JSON and nothing else")


def run_command(arguments: argparse.Namespace) -> int:
    """Return 1 if no method gave any estimate."""

    def display_progress(progress: Progress) -> None:
        if progress.remaining_seconds is None and progress.resumed_fraction:
            message = f"Resuming: {progress.resumed_fraction:.0%} of the work was saved earlier."
            print(message, file=sys.stderr, flush=True)
        detail = (
            "summarizing" if progress.completed_fraction == 1 else _format_remaining_time(progress.remaining_seconds)
        )
        update_progress("study", progress.completed_fraction, detail)

    try:
        with show_progress("checking the study") as update_progress, redirect_stdout(sys.stderr):
            from workbench.api.study import study

            results = study(
                arguments.file,
                replicates=arguments.replicates,
                methods=arguments.methods,
                seed=arguments.seed,
                workers=arguments.workers,
                scheduler=arguments.scheduler,
                out=True if arguments.out is None else arguments.out,
                progress=display_progress,
            )
    except KeyboardInterrupt:
        print("workbench: Interrupted. Finished work is saved; run the same command to resume.", file=sys.stderr)
        return 130
    print_results(results.results, results.folder, arguments.json)
    return 0 if any(row["failures"] < row["replicates"] for row in results["performance"]) else 1


def _format_remaining_time(seconds: float | None) -> str:
    if seconds is None:
        return "waiting for the first fits"
    if seconds > 5400:
        return f"about {seconds / 3600:.1f} h left"
    return f"about {seconds / 60:.0f} min left" if seconds > 90 else f"about {seconds:.0f} s left"
