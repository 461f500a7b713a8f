"""The record type and the page builder for each saved `kind` of results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.errors import InputError
from workbench.reporting.document import Document
from workbench.reporting.pages.check import build_check_page
from workbench.reporting.pages.comparison import build_comparison_page
from workbench.reporting.pages.demo import build_demo_page
from workbench.reporting.pages.selection import build_selection_page
from workbench.reporting.pages.steps import build_steps_page
from workbench.reporting.pages.study import build_study_page
from workbench.results.check import CheckRecord
from workbench.results.comparison import ComparisonRecord
from workbench.results.demo import DemoRecord
from workbench.results.selection import SelectionRecord
from workbench.results.steps import StepsRecord
from workbench.results.study import StudyRecord
from workbench.utils.serialization import from_json_value


@dataclass(frozen=True)
class ReportSpec[R]:
    record_type: type[R]
    build_page: Callable[[R], Document]
    page_stem: str = "report"


REPORT_SPECS: dict[str, ReportSpec[Any]] = {
    "compare": ReportSpec(ComparisonRecord, build_comparison_page),
    "steps": ReportSpec(StepsRecord, build_steps_page),
    "check": ReportSpec(CheckRecord, build_check_page),
    "select": ReportSpec(SelectionRecord, build_selection_page),
    "study": ReportSpec(StudyRecord, build_study_page),
    "demo": ReportSpec(DemoRecord, build_demo_page, page_stem="index"),
}


def get_result_kind(results: Mapping[str, Any]) -> str:
    """Return the validated `kind` of `results`. Results without that key are those of `compare`."""
    kind = results.get("kind", "compare")
    if not isinstance(kind, str) or kind not in REPORT_SPECS:
        raise InputError(f"Results of kind {kind!r} have no report. These do: {', '.join(REPORT_SPECS)}.")
    return kind


def get_report_spec(results: Mapping[str, Any]) -> ReportSpec[Any]:
    return REPORT_SPECS[get_result_kind(results)]


def build_document(results: Mapping[str, Any]) -> Document:
    """Decode `results`, the content of a results.json, and build its report."""
    spec = get_report_spec(results)
    return spec.build_page(from_json_value({"kind": "compare", **results}, spec.record_type))
