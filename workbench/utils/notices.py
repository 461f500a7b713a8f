"""Messages about what a call did or is waiting for, which are not part of its result."""

import sys


def print_notice(message: str) -> None:
    """Print `message` to standard error, since standard output may carry the results' JSON."""
    print(f"workbench: {message}", file=sys.stderr, flush=True)
