"""`workbench predict`."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.cli.options import add_output_options, add_reading_options, add_seed_option
from workbench.cli.output import print_json
from workbench.errors import InputError

if TYPE_CHECKING:
    from workbench.reporting.document import Block


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the directory of a run of compare or select")
    parser.add_argument("data", metavar="DATA", nargs="?", help="new rows (default: the rows that were fitted)")
    group = parser.add_argument_group("where DATA is not laid out as the fitted data was")
    for name in ("column", "predictor"):
        group.add_argument(f"--{name}", metavar="NAME", action="append", help=f"for each fitted {name}, in order")
    add_reading_options(group)
    group = parser.add_argument_group("the fit")
    group.add_argument("--method", metavar="NAME", help="of a run of compare (default: the first that converged)")
    group.add_argument("--components", metavar="K", type=int, help="of a run of select (default: BIC's choice)")
    group.add_argument("--model", metavar="FILE.py[:FUNCTION]", help="your own model, if the run used one")
    group = parser.add_argument_group("instead of membership probabilities")
    modes = group.add_mutually_exclusive_group()
    modes.add_argument("--simulate", metavar="N", type=int, help="N new rows, with trials and predictors from DATA")
    modes.add_argument("--bootstrap", metavar="N", type=int, help="intervals from N refits to resampled rows")
    group.add_argument("--parametric", action="store_true", help="bootstrap from rows simulated from the fit")
    group.add_argument("--level", metavar="P", type=float, help="of the bootstrap's intervals (default 0.95)")
    add_seed_option(group)
    group = add_output_options(parser, include_directory=False)
    group.add_argument("--out", metavar="FILE", help="a new CSV file (default: standard output)")


def run_command(arguments: argparse.Namespace) -> int:
    from workbench.data.options import DATA_OPTION_NAMES

    data_options = {name: value for name in DATA_OPTION_NAMES if (value := getattr(arguments, name, None)) is not None}
    is_bootstrap = arguments.bootstrap is not None
    if not is_bootstrap and (arguments.parametric or arguments.level is not None):
        raise InputError("--parametric and --level belong to the bootstrap, so give --bootstrap N too.")
    if is_bootstrap and data_options:
        raise InputError(f"The bootstrap reads the fitted rows as the run did, so leave out --{min(data_options)}.")
    output_path = None if arguments.out is None else _validate_output_path(arguments.out)

    from workbench.api.predict import load_fit
    from workbench.cli.progress import show_progress
    from workbench.inference.fit import Status
    from workbench.prediction.simulation import format_simulation_csv

    fitted_data = arguments.data if is_bootstrap else None
    fit = load_fit(arguments.run, arguments.method, arguments.components, arguments.model, fitted_data)
    if fit.status != Status.CONVERGED:
        print(f"workbench: warning: the fit by {fit.method} is {fit.status}.", file=sys.stderr)
    if is_bootstrap:
        keywords = {"parametric": arguments.parametric, "seed": arguments.seed}
        keywords |= {} if arguments.level is None else {"level": arguments.level}
        with show_progress() as callback:
            bootstrap = fit.bootstrap(arguments.bootstrap, progress=callback, **keywords)
        format_csv = bootstrap.format_csv if output_path else None
        _write_output(arguments.json and bootstrap.to_dict(), format_csv, bootstrap.build_summary(), output_path)
        return int(bootstrap.interval is None)
    if arguments.simulate is not None:
        frame = fit.simulate(arguments.simulate, data=arguments.data, seed=arguments.seed, **data_options)
        _write_output(arguments.json and frame.to_dict("list"), lambda: format_simulation_csv(frame), [], output_path)
    else:
        prediction = fit.predict(arguments.data, **data_options)
        json_value = arguments.json and {"method": fit.method, "status": fit.status, **prediction.to_dict()}
        _write_output(json_value, prediction.format_csv, prediction.build_summary(), output_path)
    return 0


def _validate_output_path(name: str) -> Path:
    path = Path(name).expanduser()
    if os.path.lexists(path):
        raise InputError(f"{path} already exists, and is never overwritten. Give --out the name of a new file.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"Cannot write to {path.parent}. Give --out a file in a directory that exists.")
    return path


def _write_output(
    json_value: Any, format_csv: Callable[[], bytes] | None, summary: Sequence[Block], output_path: Path | None
) -> None:
    """Print one thing to standard output: the JSON, or else the CSV if it has no `output_path`, or else the summary."""
    from workbench.reporting.renderers.terminal import print_blocks
    from workbench.results.storage import replace_files

    if format_csv and output_path:
        with replace_files(output_path.parent) as staging_directory:
            (staging_directory / output_path.name).write_bytes(format_csv())
    if json_value:
        print_json(json_value)
    elif format_csv and not output_path:
        sys.stdout.buffer.write(format_csv())
        sys.stdout.flush()
        print_blocks(summary, sys.stderr)
    else:
        print_blocks(summary)
    if output_path:
        print(f"Wrote {output_path}", file=sys.stderr)
