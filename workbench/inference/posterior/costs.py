"""The cost model of the posterior methods. It counts array elements and not time, so a seed fixes the results."""

from workbench.density.batched import BatchedDensity

COST_PER_PARAMETER = 100
EAGER_EVALUATION_COST = 5e5


def estimate_evaluation_cost(density: BatchedDensity) -> float:
    """Return the cost of evaluating `density` at one vector of a large batch."""
    row_cost = EAGER_EVALUATION_COST if density.tracer.failure_reason else density.element_count
    return COST_PER_PARAMETER * density.program.layout.size + row_cost
