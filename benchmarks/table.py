"""A row of the table, its verdict, and its Markdown."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from benchmarks.processes import MissingPeerError
from benchmarks.reference import WrongAnswerError

COLUMNS = ("work", "ours", "fastest peer", "ratio", "target", "verdict", "our whole call")
ESS_RATE_UNIT = "ESS/s"  # the one unit in which more is better


@dataclass(frozen=True)
class Row:
    label: str
    measurement: float | None = None
    peer_measurement: float | None = None
    peer_name: str = ""
    target: float | None = None  # the minimum ratio
    limit: float | None = None  # the maximum measurement, where there is no peer
    call_measurement: float | None = None  # of the whole call, and not only the fit
    unit: str = "s"
    skipped: str | None = None
    failed: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)

    def compute_ratio(self, measurement: float | None) -> float | None:
        """Return the speed relative to the peer. Above 1, the workbench is faster."""
        if measurement is None or self.peer_measurement is None:
            return None
        return (
            measurement / self.peer_measurement if self.unit == ESS_RATE_UNIT else self.peer_measurement / measurement
        )

    @property
    def verdict(self) -> str:
        if self.failed or self.skipped:
            return f"failed: {self.failed}" if self.failed else f"skipped: {self.skipped}"
        if self.limit is not None and self.measurement is not None:
            return "met" if self.measurement <= self.limit else "short"
        ratio, call_measurement = self.compute_ratio(self.measurement), self.compute_ratio(self.call_measurement)
        if self.target is None or ratio is None:
            return ""
        if ratio < self.target:
            return "short"
        return "met" if call_measurement is None or call_measurement >= self.target else "met by the fit alone"

    def format_markdown(self) -> str:
        call_measurement = _format_quantity(self.call_measurement, self.unit)
        cells = (
            self.label,
            _format_quantity(self.measurement, self.unit),
            f"{_format_quantity(self.peer_measurement, self.unit)}, {self.peer_name}"
            if self.peer_measurement is not None
            else "",
            _format_ratio(self.compute_ratio(self.measurement)),
            _format_ratio(self.target) if self.limit is None else f"≤ {_format_quantity(self.limit, self.unit)}",
            self.verdict,
            f"{call_measurement}, {_format_ratio(self.compute_ratio(self.call_measurement))}"
            if self.compute_ratio(self.call_measurement)
            else call_measurement,
        )
        return _format_line(" ".join(cell.split()).replace("|", "\\|") for cell in cells)


def format_header() -> str:
    return f"{_format_line(COLUMNS)}\n{_format_line('---' for _ in COLUMNS)}"


def catch_failures(label: str, measure: Callable[..., Iterable[Row]], *arguments: Any) -> Iterator[Row]:
    """Yield the rows of `measure`. An exception becomes a failed or skipped row, so that later suites still run."""
    try:
        yield from measure(*arguments)
    except MissingPeerError as error:
        yield Row(label, skipped=str(error))
    except WrongAnswerError as error:
        yield Row(label, failed=str(error))
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error)[-200:]}"
        yield Row(label, failed=reason, details={"traceback": traceback.format_exc()})


def _format_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_ratio(ratio: float | None) -> str:
    return "" if ratio is None else f"{_format_number(ratio)}×"


def _format_quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{_format_number(value * 1000)} ms" if unit == "s" and value < 1 else f"{_format_number(value)} {unit}"
