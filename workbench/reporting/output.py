"""Write a run directory: results.json, the report in each format, and the report's tables and figures."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from workbench.reporting.document import Document
from workbench.reporting.registry import build_document, get_report_spec
from workbench.reporting.renderers import csv, html, latex, markdown
from workbench.results.manifest import read_manifest
from workbench.results.storage import RESULTS_FILE, OutputDirectory, replace_files, slugify
from workbench.utils.serialization import format_json

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_SUFFIXES = {"html": "html", "md": "md", "latex": "tex"}
DEFAULT_FORMATS = ("html", "md")


def write_run(
    target: OutputDirectory | Path,
    build_results: Callable[[Path], dict[str, Any]],
    build_files: Callable[[], Mapping[str, bytes]] = dict,
) -> dict[str, Any]:
    """Write results.json, the files of `build_files` and the report to `target`, and return the results.

    `build_results` receives the staging directory, and may write files of its own there. A `Path` as `target` is an
    existing directory, which `replace_files` updates. An I/O error or an interrupt leaves `target` unchanged. After any
    other error in `build_files` or in the report, the results are saved before the error is raised.
    """
    report_error = None
    with stage_run_files(target) as staging_directory:
        results = build_results(staging_directory)
        _write_files(staging_directory, {RESULTS_FILE: f"{format_json(results)}\n".encode()})
        try:
            _write_files(staging_directory, build_files())
            write_report(results, staging_directory, _select_formats(results, target))
        except OSError:
            raise
        except Exception as error:
            report_error = error
    if report_error:
        directory = target if isinstance(target, Path) else target.path
        report_error.add_note(f"The results were saved in {directory}, but the report could not be rendered.")
        raise report_error
    return results


def stage_run_files(target: OutputDirectory | Path) -> AbstractContextManager[Path]:
    """Return the staging context of a new run, or of the existing run at a `Path`."""
    return replace_files(target, is_run=True) if isinstance(target, Path) else target.stage_files()


def write_report(results: Mapping[str, Any], directory: Path, formats: Sequence[str] = DEFAULT_FORMATS) -> None:
    """Write the report in each of `formats`, with its figures and its tables. Each figure is drawn once."""
    document = build_document(results)
    files = {f"tables/{slugify(table.name)}.csv": csv.render_table(table) for table in document.tables}
    figures = draw_figures(document)
    svg_images = _export_figures(figures, "svg") if {"html", "md"} & set(formats) else {}
    if "html" in formats:
        files[get_page_name(results, "html")] = html.render_page(document, svg_images).encode()
    if "md" in formats:
        files[get_page_name(results, "md")] = markdown.render_page(document).encode()
        files |= {f"figures/{slugify(name)}.svg": image for name, image in svg_images.items()}
    if "latex" in formats:
        files[get_page_name(results, "latex")] = latex.render_page(document).encode()
        files |= {f"tables/{slugify(table.name)}.tex": latex.render_table(table).encode() for table in document.tables}
        files |= {f"figures/{slugify(name)}.pdf": image for name, image in _export_figures(figures, "pdf").items()}
    _write_files(directory, files)


def get_page_name(results: Mapping[str, Any], format: str = "html") -> str:
    return f"{get_report_spec(results).page_stem}.{FORMAT_SUFFIXES[format]}"


def draw_figures(document: Document) -> dict[str, Figure]:
    """Return new Matplotlib figures by name. Matplotlib is imported only if there are any."""
    if not document.figures:
        return {}
    from workbench.reporting.figures.backend import draw_figure

    return {block.name: draw_figure(block.draw) for block in document.figures}


def _select_formats(results: Mapping[str, Any], target: OutputDirectory | Path) -> list[str]:
    """Return the default formats and those rendered in `target` earlier, which would otherwise show old results."""
    names = {name for name in read_manifest(target) if (target / name).exists()} if isinstance(target, Path) else ()
    return [name for name in FORMAT_SUFFIXES if name in DEFAULT_FORMATS or get_page_name(results, name) in names]


def _export_figures(figures: Mapping[str, Figure], image_format: Literal["svg", "pdf"]) -> dict[str, bytes]:
    if not figures:
        return {}
    from workbench.reporting.figures.backend import export_figure

    return {name: export_figure(figure, image_format) for name, figure in figures.items()}


def _write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(content)
