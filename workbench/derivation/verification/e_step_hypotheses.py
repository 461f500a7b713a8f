"""The responsibilities that common mistakes in an E-step would give, computed from the Pyro program."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from workbench.derivation.parameter_space import find_support_violations
from workbench.derivation.verification.step_comparison import StepComparison
from workbench.modeling.layout import Site
from workbench.numerics.log_space import compute_hard_assignments
from workbench.results.check import ErrorPattern
from workbench.utils.typing import Array

BAYES_RULE = "Bayes' rule needs P(z) P(y | z), divided by its sum over the components."

# Functions that are mistakenly applied to a constrained parameter. {0} is its name.
PARAMETER_TRANSFORMS: dict[ErrorPattern, tuple[str, Callable[[Array], Array]]] = {
    ErrorPattern.SQUARE: ("the square of {0}, as when a variance is passed for a standard deviation", np.square),
    ErrorPattern.SQUARE_ROOT: ("the square root of {0}, as when a standard deviation stands for a variance", np.sqrt),
    ErrorPattern.HALF: ("half of {0}, as when the ½ in an exponent is left out", lambda value: value / 2),
    ErrorPattern.DOUBLE: ("twice {0}", lambda value: 2 * value),
    ErrorPattern.RECIPROCAL: ("1 / {0}", lambda value: 1 / value),
    ErrorPattern.COMPLEMENT: ("1 − {0}, as when successes and failures are swapped", lambda value: 1 - value),
}
# Exponents of a scale parameter by which a density is mistakenly multiplied.
NORMALIZER_EXPONENTS = {0.5: "lacks its factor 1 / √{0}", -0.5: "has a factor 1 / √{0} too many"}


class EStepHypothesis(NamedTuple):
    pattern: ErrorPattern
    message: str
    responsibilities: Array  # [components, rows]; NaN if the hypothesis gives invalid parameters


def generate_hypotheses(comparisons: Iterable[StepComparison]) -> Iterator[tuple[EStepHypothesis, ...]]:
    """Yield each hypothesis in order of priority, evaluated for every comparison."""
    return zip(*(_HypothesisGenerator(comparison).generate_all() for comparison in comparisons), strict=True)


class _HypothesisGenerator:
    """The hypotheses and their order depend only on the model, so they correspond between comparisons."""

    def __init__(self, comparison: StepComparison) -> None:
        self.reference, self.start, self.expected = comparison.reference, comparison.start, comparison.responsibilities
        self.layout = comparison.layout
        self.log_joint = self.reference.compute_log_joint(self.start)
        self.log_weights = self.reference.compute_log_weights(self.start)
        self.log_likelihoods = self.log_joint - self.log_weights

    def generate_all(self) -> Iterator[EStepHypothesis]:
        yield from self._generate_weight_mistakes()
        yield from self._generate_normalization_mistakes()
        yield from self._generate_assignment_mistakes()
        for site in self.layout.free_sites:
            yield from self._generate_density_mistakes(site)
            yield from self._generate_parameter_mistakes(site)

    def _generate_weight_mistakes(self) -> Iterator[EStepHypothesis]:
        log_likelihoods, weights = self.log_likelihoods, np.exp(self.log_weights)
        yield EStepHypothesis(
            ErrorPattern.MISSING_WEIGHT,
            f"The weights are left out of the responsibilities. {BAYES_RULE}",
            self._normalize_log_joint(log_likelihoods),
        )
        yield EStepHypothesis(
            ErrorPattern.POSTERIOR_FOR_PRIOR,
            f"The posterior P(z | y) stands where the prior P(z) belongs. {BAYES_RULE}",
            self._normalize_log_joint(log_likelihoods + np.log(self.expected)),
        )
        yield EStepHypothesis(
            ErrorPattern.UPDATED_WEIGHTS,
            "The responsibilities use the new weights, the average P(z | y), for P(z), as multicycle ECM does.",
            self._normalize_log_joint(log_likelihoods + np.log(self.expected.mean(1, keepdims=True))),
        )
        yield EStepHypothesis(
            ErrorPattern.SQUARED_WEIGHT,
            f"The weights enter the responsibilities twice. {BAYES_RULE}",
            self._normalize_log_joint(self.log_joint + self.log_weights),
        )
        yield EStepHypothesis(
            ErrorPattern.MISSING_LOG,
            f"The weights are added to the log likelihoods, where their logs belong. {BAYES_RULE}",
            self._normalize_log_joint(log_likelihoods + weights),
        )
        yield EStepHypothesis(
            ErrorPattern.PRIOR_FOR_POSTERIOR,
            "The prior P(z) stands where the posterior P(z | y) belongs, so every row has the same responsibilities. "
            + BAYES_RULE,
            weights,
        )

    def _generate_normalization_mistakes(self) -> Iterator[EStepHypothesis]:
        for joint in (np.exp(self.log_joint), np.exp(self.log_joint - self.reference.log_binomial_coefficients)):
            yield EStepHypothesis(
                ErrorPattern.NOT_NORMALIZED, f"The responsibilities are not normalized. {BAYES_RULE}", joint
            )
            yield EStepHypothesis(
                ErrorPattern.WRONG_AXIS,
                f"The responsibilities are normalized over the rows, which is the wrong axis. {BAYES_RULE}",
                joint / joint.sum(1, keepdims=True),
            )
        yield EStepHypothesis(
            ErrorPattern.NOT_NORMALIZED,
            f"Each row is divided by its largest term, not by the sum. {BAYES_RULE}",
            self.expected / self.expected.max(0),
        )
        weights = np.exp(self.log_weights)
        yield EStepHypothesis(
            ErrorPattern.MISSING_WEIGHT,
            f"The weights are in the numerator of the responsibilities but not in the denominator. {BAYES_RULE}",
            weights * self._normalize_log_joint(self.log_likelihoods),
        )
        yield EStepHypothesis(
            ErrorPattern.MISSING_WEIGHT,
            f"The weights are in the denominator of the responsibilities but not in the numerator. {BAYES_RULE}",
            self.expected / weights,
        )

    def _generate_assignment_mistakes(self) -> Iterator[EStepHypothesis]:
        yield EStepHypothesis(
            ErrorPattern.HARD_ASSIGNMENT,
            "Each row is assigned wholly to its most probable component, which is hard EM. EM uses soft assignments.",
            compute_hard_assignments(self.expected),
        )
        yield EStepHypothesis(
            ErrorPattern.PERMUTED_COMPONENTS,
            "Each component is fitted with another's responsibilities, or the components come back in another order.",
            self.expected[::-1],
        )
        yield EStepHypothesis(
            ErrorPattern.WRONG_SIGN,
            "The log likelihoods have the wrong sign, so a row goes to its least likely component.",
            self._normalize_log_joint(self.log_weights - self.log_likelihoods),
        )
        row_indices = np.arange(self.expected.shape[1])
        for position, omitted_index in (("first", 0), ("last", row_indices[-1])):
            yield EStepHypothesis(
                ErrorPattern.OMITTED_ROW,
                f"The {position} row is left out, as by a loop that is off by one.",
                self.expected * (row_indices != omitted_index),
            )

    def _generate_density_mistakes(self, site: Site) -> Iterator[EStepHypothesis]:
        if site.shape != (self.layout.component_count,):
            return
        value = self.start[site.name][:, None]
        if site.domain == "other":
            for exponent, description in NORMALIZER_EXPONENTS.items():
                yield EStepHypothesis(
                    ErrorPattern.NORMALIZING_CONSTANT,
                    f"Each component's density {description.format(site.name)}, which does not cancel between them.",
                    self._normalize_log_joint(self.log_joint + exponent * np.log(value)),
                )
        elif site.domain == "bounded" and not site.is_simplex:
            yield EStepHypothesis(
                ErrorPattern.TRIALS_FOR_FAILURES,
                f"1 − {site.name} is raised to the number of trials, where the number of failures belongs.",
                self._normalize_log_joint(self.log_joint + self.reference.successes * np.log1p(-value)),
            )

    def _generate_parameter_mistakes(self, site: Site) -> Iterator[EStepHypothesis]:
        transforms = dict(PARAMETER_TRANSFORMS) if site.domain != "real" and not site.is_simplex else {}
        if site.shape:
            transforms[ErrorPattern.PERMUTED_COMPONENTS] = ("another component's {0}", lambda value: value[::-1].copy())
        for pattern, (description, transform) in transforms.items():
            parameters = {**self.start, site.name: transform(self.start[site.name])}
            is_invalid = find_support_violations(self.layout, parameters)
            yield EStepHypothesis(
                pattern,
                f"The responsibilities are computed from {description.format(site.name)}.",
                self.expected * np.nan if is_invalid else self.reference.compute_responsibilities(parameters),
            )

    def _normalize_log_joint(self, log_joint: Array) -> Array:
        return self.reference.program.latent_structure.compute_posterior(log_joint).responsibilities
