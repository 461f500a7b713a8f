"""The result of `workbench.study`. It is separate from that function so that `load` does not import torch."""

from __future__ import annotations  # inspect.signature would evaluate the names under TYPE_CHECKING

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.api.result_classes import Results
from workbench.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

REPLICATES_FILE = "replicates.csv"
TEXT_COLUMNS = ("scenario", "method", "parameter", "status", "reason")


class StudyResults(Results):
    """`summary` and `replicates` are data frames. `result["summary"]` is the same summary as a list of dicts."""

    def __init__(self, results: dict[str, Any], replicates_csv: bytes | Path | None = None) -> None:
        """`replicates_csv` is the content or the path of replicates.csv. None means the file in `folder`."""
        super().__init__(results)
        self._replicates_csv = replicates_csv

    @property
    def summary(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.results["summary"])

    @property
    def replicates(self) -> pd.DataFrame:
        """Every estimate, with one row for each cell, method, replicate and parameter."""
        import pandas as pd

        file = io.BytesIO(self._collect_files()[REPLICATES_FILE])
        table = pd.read_csv(file, dtype=dict.fromkeys(TEXT_COLUMNS, "str"), keep_default_na=False, na_values=[""])
        # A later run may have extended the file, and the table must match `summary`.
        return table[table["replicate"] <= self["replicates"]].reset_index(drop=True)

    def _collect_files(self) -> Mapping[str, bytes]:
        source = self._replicates_csv or Path(self.folder or "", REPLICATES_FILE)
        if isinstance(source, Path) and not source.is_file():
            raise InputError(f"{source} is missing. Run the study again in that directory to write it.")
        return {REPLICATES_FILE: source if isinstance(source, bytes) else source.read_bytes()}
