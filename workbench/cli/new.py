"""`workbench new`."""

import argparse
import shlex


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the file to write, with or without .py")


def run_command(arguments: argparse.Namespace) -> int:
    from workbench.api.new import new

    path = shlex.quote(str(new(arguments.name)))
    print(f"Wrote {path}, a working mixture of normal distributions. Edit it, then:")
    print(f"  workbench check {path}           verifies its EM formulas against its Pyro program")
    print(f"  workbench compare {path} DATA    fits it by every method")
    return 0
