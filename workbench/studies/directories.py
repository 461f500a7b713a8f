"""Choose the directories of a study's checkpoint and of its results."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.results.storage import parse_output_path, read_results, slugify
from workbench.results.study import StudyHeader
from workbench.studies.checkpoint import describe_design_change, list_changed_keys, read_saved_design
from workbench.utils.notices import print_notice

FINGERPRINT_LENGTH = 8


def select_output_directory(
    out: str | os.PathLike[str] | bool | None, header: StudyHeader, design: Mapping[str, Any]
) -> Path | None:
    """Return the directory of the checkpoint: `out`, the design's default if it is True, or None for no output."""
    if out is None or out is False:
        return None
    if out is not True:
        return parse_output_path(out)
    stem = slugify(header.name)
    directory = Path("reports", f"{stem}-{header.fingerprint[:FINGERPRINT_LENGTH]}")
    if not directory.exists():
        # After an upgrade or an edit to the code, the same command starts again, and the user may expect it to resume.
        siblings = directory.parent.glob(f"{stem}-{'?' * FINGERPRINT_LENGTH}/")
        for sibling in sorted(siblings, key=os.path.getmtime, reverse=True):
            saved_design = read_saved_design(sibling)
            if saved_design and set(list_changed_keys(saved_design, design)) <= {"files", "versions"}:
                change = describe_design_change(saved_design, design) or "was renamed"
                print_notice(f"{sibling} holds a study that {change}. It is left as it is; starting in {directory}.")
                break
    return directory


def select_results_directory(directory: Path, replicate_count: int) -> Path:
    """Return `directory`, or a subdirectory of it if its results summarize more than `replicate_count` replicates."""
    saved_count = None
    with suppress(InputError):  # no results yet, or a damaged file, which is backed up when it is replaced
        saved_count = read_results(directory).get("replicates")
    if not isinstance(saved_count, int) or saved_count <= replicate_count:
        return directory
    subdirectory = directory / f"first-{replicate_count}"
    subdirectory.mkdir(exist_ok=True)
    print_notice(
        f"{directory} keeps its results of {saved_count:,} replicates. "
        f"Those of the first {replicate_count:,} go to {subdirectory}."
    )
    return subdirectory
