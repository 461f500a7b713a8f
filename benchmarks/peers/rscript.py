"""Run em.R. Arrays go both ways as files of doubles (rank, shape, then values), so R needs only the peer itself."""

import shutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import Arrays
from benchmarks.processes import MissingPeerError, create_temporary_directory, run_process

SCRIPT = Path(__file__).with_name("em.R")


@cache
def get_r_versions() -> dict[str, str]:
    if not shutil.which("Rscript"):
        return {}
    return dict(line.split(" ", 1) for line in run_process(["Rscript", SCRIPT, "versions"]).output.splitlines())


def require_r_package(package: str) -> None:
    if package not in get_r_versions():
        raise MissingPeerError(f"no {package}: install R, then install.packages('{package}')")


def run_r(arguments: Sequence[str], inputs: Mapping[str, Any]) -> Arrays:
    with create_temporary_directory() as directory:
        for name, value in inputs.items():
            array = np.asarray(value, float)
            np.concatenate([[array.ndim], array.shape, array.ravel("F")]).tofile(directory / f"{name}.in")
        run_process(["Rscript", SCRIPT, *arguments, directory])
        return {path.stem: _read_array(path) for path in directory.glob("*.out")}


def _read_array(path: Path) -> np.ndarray:
    numbers = np.fromfile(path)
    shape, elements = np.split(numbers[1:], [int(numbers[0])])
    return elements.reshape(shape.astype(int).tolist(), order="F")
