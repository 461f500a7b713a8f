"""Compare a run directory with its snapshot. With UPDATE_SNAPSHOTS=1, the snapshot is written first."""

import json
import os
import re
from pathlib import Path

import pytest

EXPECTED_DIRECTORY = Path(__file__).parents[1] / "snapshots" / "expected"
# These depend on the clock, the library versions or rounding near convergence, so only their keys are pinned.
UNPINNED_VALUES = re.compile(r"seconds|versions|model_checksum|fingerprint|digest|iterations|climb|optima|standings")
MAX_PINNED_ELEMENTS = 6
MAX_PINNED_VALUES = 400


def iterate_leaves(value, path=""):
    """Yield the path and value of everything that is neither an object nor a list of objects."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from iterate_leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for index, item in enumerate(value):
            is_timing = isinstance(item, dict) and "seconds" in item.values()
            yield from iterate_leaves(item, f"{path}[{'seconds' if is_timing else index}]")
    else:
        yield path, value


def flatten_lists(value):
    return [scalar for item in value for scalar in flatten_lists(item)] if isinstance(value, list) else [value]


def summarize_leaf(value):
    """Return evenly spaced elements of `value`, without sentences, which may be reworded."""
    scalars = [scalar for scalar in flatten_lists(value) if not (isinstance(scalar, str) and " " in scalar)]
    return scalars[:: len(scalars) // MAX_PINNED_ELEMENTS + 1]


def capture_snapshot(directory, standard_output):
    paths = {path.relative_to(directory).as_posix(): path for path in sorted(directory.rglob("*")) if path.is_file()}
    paths = {name: path for name, path in paths.items() if path.name != ".checksums.json"}
    tables = {name: path.read_text("utf-8-sig").splitlines() for name, path in paths.items() if name.endswith(".csv")}
    results = json.loads(standard_output if standard_output.startswith("{") else paths["results.json"].read_text())
    if "simulated.csv" in tables:
        results = {"simulated_rows": tables["simulated.csv"]}
    leaves = dict(iterate_leaves(results))
    return {
        "files": {name: tables[name][0] if name in tables else None for name in paths},
        "keys": dict.fromkeys(sorted({re.sub(r"\[(\d+|seconds)\](?=\.)", "[]", path) for path in leaves})),
        "values": {path: summarize_leaf(value) for path, value in leaves.items() if not UNPINNED_VALUES.search(path)},
    }


def write_snapshot(path, snapshot):
    def format_section(section):
        rounded = json.loads(json.dumps(section), parse_float=lambda text: float(f"{float(text):.8g}"))
        return ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rounded.items())

    values = list(snapshot["values"].items())
    snapshot = snapshot | {"values": dict(values[:: len(values) // MAX_PINNED_VALUES + 1])}
    sections = (f'"{name}": {{\n{format_section(section)}\n}}' for name, section in snapshot.items())
    path.write_text("{\n" + ",\n".join(sections) + "\n}\n")


def assert_matches_snapshot(name, directory, standard_output=""):
    actual, snapshot_path = capture_snapshot(directory, standard_output), EXPECTED_DIRECTORY / f"{name}.json"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        write_snapshot(snapshot_path, actual)
    expected = json.loads(snapshot_path.read_text())

    assert actual["files"] == expected["files"]
    assert actual["keys"] == expected["keys"]
    differences = {
        path: (actual["values"].get(path), values)
        for path, values in expected["values"].items()
        if actual["values"].get(path) != [pytest.approx(v, 1e-4, 1e-6) if type(v) is float else v for v in values]
    }
    assert differences == {}
