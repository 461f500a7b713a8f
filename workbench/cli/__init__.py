"""The `workbench` command: it parses arguments, calls one function of `workbench.api` and prints the result.

Each command is a module with `add_arguments(parser)` and `run_command(arguments)`, which returns the exit status. A
command imports the library inside `run_command`, so that `--help` is fast.
"""

import argparse
import sys
from collections.abc import Sequence

from workbench.cli import check, compare, demo, models, new, predict, report, select, steps, study
from workbench.errors import InputError

COMMANDS = {
    "demo": (demo, "run the textbook examples and real heights, with one index page"),
    "compare": (compare, "fit a model by several methods, print the table and write the report"),
    "steps": (steps, "show EM one iteration at a time"),
    "check": (check, "verify a hand-derived update against the Pyro model"),
    "select": (select, "choose the number of components"),
    "predict": (predict, "give membership probabilities and scores from a saved fit"),
    "study": (study, "run a simulation study"),
    "report": (report, "render saved results again, without fitting"),
    "models": (models, "list the models and methods"),
    "new": (new, "write a working model file to edit"),
}


def build_parser() -> argparse.ArgumentParser:
    description = "Fit one Pyro mixture model by EM, MAP, SVI and MCMC, and see whether they agree."
    parser = argparse.ArgumentParser(prog="workbench", description=description, allow_abbrev=False)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        module.add_arguments(subparsers.add_parser(name, help=summary, description=description, allow_abbrev=False))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Return the exit status: 0 for success, 1 for a negative result, 2 for invalid input, or 128 + a signal."""
    arguments = build_parser().parse_args(argv)
    module, _ = COMMANDS[arguments.command]
    try:
        return module.run_command(arguments)
    except InputError as error:
        return _report_failure(str(error), 2)
    except BrokenPipeError:
        sys.stdout = None  # otherwise the flush at exit raises the same error
        return 141
    except OSError as error:
        return _report_failure(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 2)
    except MemoryError:
        return _report_failure("The machine ran out of memory. Use fewer rows, components or draws.", 2)
    except KeyboardInterrupt:
        return _report_failure("Interrupted.", 130)


def _report_failure(message: str, exit_status: int) -> int:
    # The message may quote a file or an option, whose control characters must not reach the terminal.
    message = "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in message)
    print(f"workbench: {message}", file=sys.stderr)
    return exit_status
