"""Select the estimate among the distinct optima of a search."""

import math
from collections.abc import Sequence
from dataclasses import replace

from workbench.inference.degeneracy import EMPTY_COMPONENT
from workbench.inference.fit import Degeneracy, Fit, Optimum, ReasonCode, Status
from workbench.inference.local_optimizer import LocalOptimizer
from workbench.inference.optima import OBJECTIVE_TOLERANCE
from workbench.inference.spurious_maxima import (
    RIVAL_PENALTY_FACTOR,
    Penalty,
    compute_penalty,
    describe_spurious_maximum,
    has_unbounded_likelihood,
)
from workbench.utils.text import format_count

NOTABLE_DEGENERATE_FRACTION = 0.25


class OptimumRanking:
    """The optima found so far. The best is the highest one that is neither degenerate nor spurious."""

    def __init__(self, optimizer: LocalOptimizer, optima: Sequence[Optimum]) -> None:
        self.problem = optimizer.problem
        self._is_penalized = not optimizer.has_prior and has_unbounded_likelihood(self.problem)
        # An optimum's own optimizer has search rows that resolve its components.
        self._optimizers = dict.fromkeys(optima, optimizer)
        self._penalties: dict[Optimum, Penalty] = {}

    def add_optima(self, optimizer: LocalOptimizer, optima: Sequence[Optimum]) -> None:
        """Add those of `optima` that are new, and converged or higher than the best. No initial start reached them."""
        best_value = best.objective_value if (best := self.select_best()) else -math.inf
        for optimum in optima:
            if optimum.degeneracy or not (optimum.is_converged or optimum.objective_value > best_value):
                continue
            known_values = (known.objective_value for known in self._list_valid_optima() if known.is_converged)
            if all(abs(value - optimum.objective_value) > OBJECTIVE_TOLERANCE for value in known_values):
                self._optimizers[replace(optimum, start_fraction=0.0)] = optimizer

    def select_best(self) -> Optimum | None:
        """Return None if every optimum is degenerate."""
        candidates = self._list_valid_optima()
        # An unconverged run may be heading for a collapse, so a converged optimum is the safer estimate.
        if self.problem.model.continuous_columns and self.problem.options.max_iter is None:
            candidates = [optimum for optimum in candidates if optimum.is_converged] or candidates
        return next(
            (o for index, o in enumerate(candidates) if not self._is_spurious(o, candidates[index + 1 :])), None
        )

    def to_fit(self) -> Fit:
        problem, best = self.problem, self.select_best()
        degenerate_optima = [optimum for optimum in self._optimizers if optimum.degeneracy]
        cause = None
        if degenerate_optima:
            cause = max(degenerate_optima, key=lambda o: (o.degeneracy != EMPTY_COMPONENT, o.start_fraction)).degeneracy
        # With one component per distinct row, the only optima that do not collapse have coincident components.
        is_saturated = len(problem.rows) <= problem.component_count
        if best is None or (cause and cause.kind is ReasonCode.COLLAPSE and is_saturated):
            assert cause is not None
            return Fit.from_degeneracy(
                cause, tuple(replace(o, degeneracy=o.degeneracy or cause) for o in self._optimizers)
            )

        others = [self._mark_if_spurious(optimum, best) for optimum in self._list_valid_optima() if optimum is not best]
        notes = []
        # A few starts collapse on almost any rounded data, so only a large fraction is reported.
        fraction = sum(optimum.start_fraction for optimum in degenerate_optima)
        if cause and fraction >= min(NOTABLE_DEGENERATE_FRACTION, 2 * best.start_fraction):
            notes.append(
                f"{fraction:.0%} of the starts were discarded: {cause.message}. The best of the others is shown."
            )
        if spurious := next((optimum.degeneracy for optimum in others if optimum.degeneracy), None):
            notes.append(f"A maximum was passed over as spurious: {spurious.message}.")
        fit = Fit(
            Status.CONVERGED,
            parameters=best.parameters,
            optima=(best, *others, *degenerate_optima),
            iteration_count=best.iteration_count,
            objective_trace=best.objective_trace,
            notes=tuple(notes),
        )
        # Only an unconverged run can be higher than the best without being spurious.
        excess = max((o.objective_value - best.objective_value for o in others if not o.degeneracy), default=0)
        if not best.is_converged:
            reason = f"the convergence tolerance was not met after {format_count(best.iteration_count, 'iteration')}"
        elif excess > OBJECTIVE_TOLERANCE:
            reason = f"a start that reached the iteration limit was {excess:.3g} nats higher than this estimate"
        else:
            return fit
        return replace(fit, status=Status.NOT_CONVERGED, reason=reason, reason_code=ReasonCode.ITERATION_LIMIT)

    def _list_valid_optima(self) -> list[Optimum]:
        return sorted((o for o in self._optimizers if not o.degeneracy), key=lambda optimum: -optimum.objective_value)

    def _is_spurious(self, optimum: Optimum, lower_optima: Sequence[Optimum]) -> bool:
        """Return whether one of `lower_optima` is ahead once both are penalized."""
        if not (self._is_penalized and lower_optima):
            return False
        score = optimum.objective_value - self._get_penalty(optimum).value
        rivals = (rival for rival in lower_optima if rival.objective_value > score)  # a penalty is never negative
        return any(r.objective_value - RIVAL_PENALTY_FACTOR * self._get_penalty(r).value > score for r in rivals)

    def _get_penalty(self, optimum: Optimum) -> Penalty:
        if optimum not in self._penalties:
            optimizer = self._optimizers[optimum]
            vector = optimizer.to_vector(optimum.parameters)[None]
            self._penalties[optimum] = compute_penalty(
                optimizer.problem, lambda columns: optimizer.compute_log_joint(vector, columns)[0]
            )
        return self._penalties[optimum]

    def _mark_if_spurious(self, optimum: Optimum, best: Optimum) -> Optimum:
        excess = optimum.objective_value - best.objective_value
        if excess <= 0 or not (
            optimum in self._penalties if optimum.is_converged else self._is_spurious(optimum, [best])
        ):
            return optimum
        message = describe_spurious_maximum(self._optimizers[optimum].problem, self._penalties[optimum], excess)
        return replace(optimum, degeneracy=Degeneracy(ReasonCode.SPURIOUS_MAXIMUM, message))
