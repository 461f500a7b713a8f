"""The row count of every stratified subsample. Editing one changes seeded results."""

GROUP_ROW_COUNT = 48  # for each group of rows that may need a component of its own
INFORMATION_ROW_COUNT = 4000
LOO_ROW_COUNT = 2000
LOW_RANK_ROW_COUNT = 1024
QUADRATURE_ROW_COUNT = 320
START_MAP_ROW_COUNT = 128


def get_search_row_count(parameter_count: int) -> int:
    return max(1024, 12 * parameter_count)


def get_initialization_row_count(parameter_count: int) -> int:
    return max(256, 4 * parameter_count)


def get_identifiability_row_count(parameter_count: int) -> int:
    return max(128, 2 * parameter_count)


def get_alignment_row_count(component_count: int, column_count: int) -> int:
    return 16 * component_count * min(4, column_count)
