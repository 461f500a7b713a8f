"""The unit of work of a study, and the stored form of each fit's outcome."""

import math
import platform
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from workbench.inference.fit import Fit, ReasonCode
from workbench.studies.validation import replace_flags
from workbench.utils.typing import Array, Arrays

SCORE_NAMES = ("seconds", "setup_seconds", "log_likelihood", "objective", "held_out", "held_out_loss", "accuracy")
STATISTIC_NAMES = ("truth", "estimate", "std_error", "lower", "upper")
PAYLOAD_DTYPE = "<f8"
# These reasons quote an arbitrary exception, so the code alone would merge unrelated errors.
EXCEPTION_CODES = (ReasonCode.INVALID_INPUT, ReasonCode.MODEL_ERROR, ReasonCode.INTERNAL_ERROR)
NUMBER_PATTERN = re.compile(r"(?<!line )(?<!\d)-?\d")  # the start of a number other than a line number


class Task(NamedTuple):
    """A unit of work whose results do not depend on the process or on the order in which tasks run."""

    cell_index: int
    is_batched: bool  # the batched methods on a block of replicates; otherwise the other methods on one replicate
    first_replicate: int
    method_index: int | None = None  # restricts a refit to one method


class FitRecord(NamedTuple):
    method_index: int
    replicate_index: int
    status: str
    reason: str | None
    reason_code: str | None  # failures are grouped by it
    payload: bytes  # the scores, the statistics and the ranks, in that order
    platform_id: int = 0  # equal for processes that round alike

    def get_score(self, name: str) -> float:
        return float(np.frombuffer(self.payload, PAYLOAD_DTYPE)[SCORE_NAMES.index(name)])

    @property
    def seconds(self) -> float:
        return self.get_score("seconds")

    @property
    def has_estimate(self) -> bool:
        return math.isfinite(self.get_score("log_likelihood"))

    @property
    def is_exception(self) -> bool:
        return (self.reason_code or "").startswith(EXCEPTION_CODES)


# A task and the records of its fits.
TaskResult = tuple[Task, list[FitRecord]]


@dataclass(frozen=True, eq=False)
class Outcome:
    """A fit and its evaluation against the truth. A missing score or statistic is stored as NaN."""

    fit: Fit
    scores: Mapping[str, float | None] = field(default_factory=dict)  # keys from SCORE_NAMES
    statistics: Arrays = field(default_factory=dict)  # keys from STATISTIC_NAMES; each is [parameters]
    ranks: Array | tuple[()] = ()  # of the truth among the draws, [quantities]

    def to_record(self, method_index: int, replicate_index: int, truth: Array) -> FitRecord:
        fit, missing = self.fit, np.full_like(truth, np.nan)
        scores = {"seconds": fit.seconds, "setup_seconds": fit.setup_seconds, **self.scores}
        statistics = {"truth": truth, **self.statistics}
        parts = (
            np.array([scores.get(name) for name in SCORE_NAMES], dtype=np.float64),
            *(statistics.get(name, missing) for name in STATISTIC_NAMES),
            self.ranks,
        )
        payload = np.concatenate(parts, dtype=PAYLOAD_DTYPE).tobytes()
        reason, reason_code = fit.reason, fit.reason_code and str(fit.reason_code)
        if reason and fit.reason_code is not ReasonCode.MODEL_ERROR:  # a user's own message stays verbatim
            reason = replace_flags(reason)
        if fit.reason_code in EXCEPTION_CODES:
            reason_code = f"{reason_code}: {NUMBER_PATTERN.split(reason or '')[0]}"
        return FitRecord(
            method_index, replicate_index, str(fit.status), reason, reason_code, payload, _get_platform_id()
        )


@cache
def _get_platform_id() -> int:
    """Return a checksum of the processor's model, its instruction sets and the C library, which select the kernels."""
    features = sorted(item for item in torch.cpu.get_capabilities().items() if isinstance(item[1], bool | str))
    description = platform.system(), platform.libc_ver(), torch.backends.cpu.get_cpu_capability(), features
    return zlib.crc32(repr(description).encode())


def decode_payloads(
    records: Sequence[FitRecord], parameter_count: int
) -> tuple[dict[str, Array], dict[str, Array], Array]:
    """Return the scores, each [records], the statistics, each [records, parameters], and the ranks.

    The ranks have shape [records that have ranks, quantities].
    """
    vectors = [np.frombuffer(record.payload, PAYLOAD_DTYPE) for record in records]
    rank_offset = len(SCORE_NAMES) + len(STATISTIC_NAMES) * parameter_count
    scores, statistics = np.hsplit(np.array([vector[:rank_offset] for vector in vectors]), [len(SCORE_NAMES)])
    return (
        dict(zip(SCORE_NAMES, scores.T, strict=True)),
        dict(zip(STATISTIC_NAMES, np.hsplit(statistics, len(STATISTIC_NAMES)), strict=True)),
        np.array([vector[rank_offset:] for vector in vectors if len(vector) > rank_offset], dtype=int),
    )
