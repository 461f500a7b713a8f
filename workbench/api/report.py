"""`workbench.load` and `workbench.report`: use a saved run without fitting again."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.api.result_classes import Comparison, Results
from workbench.api.select import Selection
from workbench.api.study_results import StudyResults
from workbench.errors import InputError
from workbench.reporting.output import DEFAULT_FORMATS, FORMAT_SUFFIXES, get_page_name, stage_run_files, write_report
from workbench.reporting.registry import build_document, get_result_kind
from workbench.results.storage import OutputDirectory, find_results_file, read_results

RESULT_CLASSES: dict[str, type[Results]] = {"compare": Comparison, "select": Selection, "study": StudyResults}


def load(folder: str | os.PathLike[str]) -> Any:
    """Return the saved run in `folder` as a result object. Nothing in the directory is executed."""
    results, results_file = read_results(folder), find_results_file(folder)
    with _convert_decoding_errors(results_file):
        build_document(results)  # validates the results
        result = RESULT_CLASSES.get(get_result_kind(results), Results)(results)
    result.folder = results_file.parent.resolve()
    return result


def report(
    folder: str | os.PathLike[str], format: str | Sequence[str] | None = None, *, out: str | Path | None = None
) -> Path:
    """Render the saved run in `folder` again, and return the path of the page.

    `format` is html, md or latex, or several of them; the default is html and md. The pages replace those in
    `folder`, or go to the new directory `out`. A replaced file that may have been edited is kept in `folder`/backup-N.
    The results and the draws are not modified.
    """
    formats = format.split(",") if isinstance(format, str) else list(format or DEFAULT_FORMATS)
    if unknown_formats := [name for name in formats if name not in FORMAT_SUFFIXES]:
        raise InputError(f"There is no format {unknown_formats[0]!r}. Choose from: {', '.join(FORMAT_SUFFIXES)}.")
    results, results_file = read_results(folder), find_results_file(folder)
    output_directory = None if out is None else OutputDirectory(out)
    with (
        stage_run_files(output_directory or results_file.parent) as staging_directory,
        _convert_decoding_errors(results_file),
    ):
        write_report(results, staging_directory, formats)
    return (output_directory.path if output_directory else results_file.parent) / get_page_name(results, formats[0])


@contextmanager
def _convert_decoding_errors(results_file: Path) -> Iterator[None]:
    """Raise `InputError` for the errors that invalid content causes in decoding or rendering."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{results_file} is damaged or incomplete ({error!r}). Run it again.") from error
