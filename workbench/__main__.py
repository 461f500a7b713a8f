"""The command as a process of its own."""

import gc
import sys

from workbench.cli import main


def launch() -> int:
    # torch and ArviZ make a million lasting objects, and searching them for garbage is a fifth of a short run.
    gc.set_threshold(200_000)
    try:
        return main()
    finally:
        # This skips the collection at exit. Triton, which torch's compiler imports, would print its objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()


if __name__ == "__main__":
    sys.exit(launch())
