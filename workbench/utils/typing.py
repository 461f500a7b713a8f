"""Type aliases shared by all packages."""

from collections.abc import Mapping

import numpy as np

Array = np.ndarray
Arrays = Mapping[str, np.ndarray]
