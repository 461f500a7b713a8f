"""Score every answer in NumPy and SciPy, with no code shared with the workbench or the peers."""

TOLERANCE_NATS = 1e-3  # how near an optimiser must come to the maximum


class WrongAnswerError(Exception):
    """An answer is wrong, so its time does not count."""
