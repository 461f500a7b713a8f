"""Find the fastest peer for EM on a case, without running the slow ones to convergence.

Every peer runs plain EM, so the reference EM gives the number of passes that they need. A few passes of each forecast
its time, and only the peers that could be fastest run to the maximum.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from time import perf_counter
from typing import Any

from benchmarks.cases import Case
from benchmarks.peers.em import PEERS, Peer
from benchmarks.processes import MissingPeerError, run_in_new_process
from benchmarks.reference import WrongAnswerError
from benchmarks.reference.likelihood import run_reference_em, verify_maximum, verify_passes
from benchmarks.timing import TimedResult

SHORT_PASS_COUNT, LONG_PASS_COUNT = 2, 8  # the difference of their times excludes a call's fixed cost
MAX_FORECAST_RATIO = 1.3  # a peer is run to the end unless it is forecast to take this many times the best time so far
PASS_COUNT_FACTORS = (1, 1.05, 1.3)  # a peer whose formulas differ a little may need more passes than the reference


@dataclass
class PeerTimings:
    """`peers` holds, by name, whichever were measured of `pass`, `forecast`, `seconds` and `process`."""

    peers: dict[str, dict[str, Any]] = field(default_factory=dict)

    def get_row_fields(self, key: str) -> dict[str, Any]:
        """Return the fields of a `Row` for the peer with the lowest time under `key`."""
        times = {name: timing[key] for name, timing in self.peers.items() if key in timing}
        reasons = [f"{name}: {timing['reason']}" for name, timing in self.peers.items() if "reason" in timing]
        if not times:
            return {"skipped": "; ".join(reasons), "details": self.peers}
        name = min(times, key=times.__getitem__)
        absent_names = [other for other, timing in self.peers.items() if "reason" in timing and other not in times]
        suffix = f" (without {', '.join(absent_names)})" if absent_names else ""
        return {"peer_measurement": times[name], "peer_name": name + suffix, "details": self.peers}


def time_peers(case: Case, worker: Executor, peer_name: str | None = None, whole_process: bool = False) -> PeerTimings:
    """Time the peers on `case`. With `whole_process`, each full fit gets a new process, which is timed too."""

    def run_peer(peer: Peer, passes: Sequence[int], budget_seconds: float) -> list[TimedResult]:
        return worker.submit(peer.run, case, passes, budget_seconds).result()

    timings, available_peers = PeerTimings(), []
    for peer in (peer for peer in PEERS if case.model in peer.models and peer_name in (None, peer.name)):
        try:
            peer.require_installation()
            timings.peers[peer.name] = _forecast_time(
                case, *run_peer(peer, (1, SHORT_PASS_COUNT, LONG_PASS_COUNT), 0.5)[1:]
            )
            available_peers.append(peer)
        except (MissingPeerError, RuntimeError) as error:
            timings.peers[peer.name] = {"reason": str(error)}
    best_seconds = float("inf")
    for peer in sorted(available_peers, key=lambda peer: timings.peers[peer.name]["forecast"]):
        timing = timings.peers[peer.name]
        if timing["forecast"] < MAX_FORECAST_RATIO * best_seconds:
            # An R peer starts a process of its own in any case.
            run_isolated = partial(run_in_new_process, peer.run, case) if peer.module else partial(peer.run, case)
            timing |= _time_to_maximum(case, run_isolated if whole_process else partial(run_peer, peer), whole_process)
            best_seconds = min(best_seconds, timing.get("seconds", best_seconds))
    return timings


def _forecast_time(case: Case, short_run: TimedResult, long_run: TimedResult) -> dict[str, Any]:
    pass_seconds = (long_run.seconds - short_run.seconds) / (LONG_PASS_COUNT - SHORT_PASS_COUNT)
    if pass_seconds <= 0:  # below the timing noise, so the forecast is a lower bound
        return {"forecast": long_run.seconds}
    timing = {"forecast": short_run.seconds + pass_seconds * (run_reference_em(case).passes - SHORT_PASS_COUNT)}
    try:
        verify_passes(case, long_run.parameters, LONG_PASS_COUNT)
    except WrongAnswerError as error:
        return timing | {"pass_rejected": str(error)}
    return timing | {"pass": pass_seconds}


def _time_to_maximum(
    case: Case, run_peer: Callable[[Sequence[int], float], list[TimedResult]], is_single_run: bool
) -> dict[str, Any]:
    for factor in PASS_COUNT_FACTORS:
        passes, start_time = ceil(run_reference_em(case).passes * factor), perf_counter()
        (result,) = run_peer([passes], 0 if is_single_run else 1)
        process = {"process": perf_counter() - start_time} if is_single_run else {}
        try:
            verify_maximum(case, result.parameters)
        except WrongAnswerError as error:
            reason = f"{error} after {passes} passes"
        else:
            return {"seconds": result.seconds, "passes": passes} | process
    return {"reason": reason}
