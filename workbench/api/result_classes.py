"""The objects that the public functions return. Importing this module imports neither torch nor pandas."""

from __future__ import annotations  # inspect.signature would evaluate the names under TYPE_CHECKING

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workbench.catalog.methods import METHODS, MethodKind
from workbench.errors import InputError
from workbench.reporting.display import SummaryDisplay
from workbench.reporting.document import Block
from workbench.reporting.output import draw_figures, write_run
from workbench.reporting.pages.comparison_tables import ESTIMATE_COLUMNS, list_estimate_records
from workbench.reporting.registry import build_document
from workbench.results.comparison import ComparisonRecord
from workbench.results.parameters import list_posterior_methods, list_scalar_parameters
from workbench.results.storage import MAX_MEMBERSHIP_ROWS, MEMBERSHIP_FILE, OutputDirectory, slugify
from workbench.utils.serialization import from_json_value, to_json_value
from workbench.utils.text import format_list
from workbench.utils.typing import Array

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from workbench.evaluation.draws import Groups
    from workbench.evaluation.estimates import Estimate
    from workbench.inference.problem import Problem
    from workbench.modeling.loader import ModelSource
    from workbench.prediction.fitted import Fitted


class Results(SummaryDisplay):
    """The result of a command. `results` is the content of results.json, and `result[key]` indexes it."""

    def __init__(self, results: dict[str, Any]) -> None:
        self._results = results  # lacks the keys that a subclass computes on the first use of `results`
        self.folder: Path | None = None  # the directory that it was last saved to, or loaded from

    @property
    def results(self) -> dict[str, Any]:
        return self._results

    def __getitem__(self, key: str) -> Any:
        return (self._results if key in self._results else self.results)[key]

    def __contains__(self, key: str) -> bool:
        return key in self._results or key in self.results

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def build_summary(self) -> Sequence[Block]:
        return build_document(self._results).summary

    def figures(self) -> dict[str, Figure]:
        """Return the report's figures by name. Each call draws new figures, which the caller may modify."""
        return draw_figures(build_document(self.results))

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the report's tables by name, with numbers at full precision."""
        import pandas as pd

        values = {table.name: table.export_values() for table in build_document(self.results).tables}
        return {name: pd.DataFrame(rows, columns=header) for name, (header, *rows) in values.items()}

    def save(self, out: str | Path | OutputDirectory | None = None) -> Path:
        """Write the results and the report to `out`, or to a new directory under reports/, and return the directory."""
        default_name = "-".join(str(self[key]) for key in ("kind", "model") if key in self._results)
        output_directory = OutputDirectory.from_option(out, default_name)
        write_run(output_directory, lambda _: self.results, self._collect_files)
        self.folder = output_directory.path
        return self.folder

    def _collect_files(self) -> Mapping[str, bytes]:
        """Return the files to save besides the results and the report. By default, copy those of `folder`."""
        paths = [*self.folder.glob("draws*.nc"), *self.folder.glob(MEMBERSHIP_FILE)] if self.folder else []
        return {path.name: path.read_bytes() for path in paths}


class Comparison(Results):
    """One model fitted by several methods. `problem` and `estimates` are absent in a run from `load`."""

    def __init__(
        self,
        results: dict[str, Any],
        problem: Problem | None = None,
        estimates: Mapping[str, Estimate] | None = None,
    ) -> None:
        super().__init__(results)
        self.problem, self.estimates = problem, estimates or {}

    @property
    def results(self) -> dict[str, Any]:
        """The content of results.json. The plot data, under `views`, is computed on first use."""
        if "views" not in self._results and self.problem is not None:
            from workbench.evaluation.plot_data.builder import compute_plot_data

            self._results["views"] = to_json_value(compute_plot_data(self.problem, self.estimates, self.record))
        return self._results

    @property
    def record(self) -> ComparisonRecord:
        """The results as a typed record, with `plot_data` only if that has been computed."""
        return from_json_value({"kind": "compare", **self._results}, ComparisonRecord)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each method and parameter, with the estimate, its standard error and its 95% interval."""
        import pandas as pd

        record = self.record
        frame = pd.DataFrame(list_estimate_records(record, list_scalar_parameters(record)), columns=ESTIMATE_COLUMNS)
        return frame.astype(dict.fromkeys(ESTIMATE_COLUMNS[-4:], float))

    def draws(self, method: str | None = None) -> dict[str, Array]:
        """Return each parameter's relabeled draws, shape [chains, draws, ...]. None selects the preferred sampler."""
        return {name: array.copy() for name, array in self._get_draw_groups(method)["posterior"].items()}

    def to_arviz(self, method: str | None = None, *, model: ModelSource | None = None) -> Any:
        """Return the draws as an ArviZ DataTree, with the log likelihood of each observation.

        A loaded run of a user's own model may need it again as `model`.
        """
        from workbench.evaluation.draws import to_inference_data

        groups = self._get_draw_groups(method)
        return to_inference_data(
            groups, self["components"], lambda: self.problem or self._restore_problem(groups, model)
        )

    def fit(self, method: str | None = None, *, model: ModelSource | None = None, data: Any = None) -> Fitted:
        """Return the fit of `method` for prediction. None selects the first method that converged.

        A loaded run needs `model` unless that is built in, and `data` if the fitted rows are needed and have moved.
        """
        from workbench.prediction.fitted import Fitted, select_method

        method = select_method(self._results, method)
        if self.problem is not None:
            return Fitted(self.problem, self.estimates[method], method)
        draws = self.draws(method) if method in self._get_draw_file_names() else None
        return Fitted.from_results(self._results, method, model, draws, data)

    def _restore_problem(self, groups: Groups, model: ModelSource | None) -> Problem:
        from workbench.evaluation.saved_run import SavedRun

        return from_json_value(self._results, SavedRun).restore_problem(groups, model)

    def _get_draw_file_names(self) -> dict[str, str]:
        """Return the file name for each method with draws, the preferred method first."""
        methods = list_posterior_methods(self.record.fits)
        return {method: "draws.nc" if method == methods[0] else f"draws-{slugify(method)}.nc" for method in methods}

    def _get_draw_groups(self, method: str | None) -> Groups:
        from workbench.evaluation.draws import build_groups, read_netcdf

        file_names = self._get_draw_file_names()
        if (method := method or next(iter(file_names), "")) not in file_names:
            posterior_methods = (name for name, spec in METHODS.items() if spec.kind is not MethodKind.OPTIMIZER)
            hint = f"Fit it by {format_list(posterior_methods, 'or')}"
            hint = f"Choose from: {', '.join(file_names)}" if file_names else hint
            raise InputError(f"This run has no posterior draws{f' by {method}' if method else ''}. {hint}.")
        if self.problem is not None:
            return build_groups(self.problem, self.estimates[method])
        return read_netcdf((self.folder or Path()) / file_names[method])

    def _collect_files(self) -> Mapping[str, bytes]:
        from workbench.evaluation.draws import encode_draws

        if self.problem is None:
            return super()._collect_files()
        files = {
            file_name: encode_draws(self.problem, self.estimates[method], method, with_log_likelihood=index == 0)
            for index, (method, file_name) in enumerate(self._get_draw_file_names().items())
        }
        if any(fit.estimate for fit in self.record.fits.values()) and len(self.problem.dataset) <= MAX_MEMBERSHIP_ROWS:
            files[MEMBERSHIP_FILE] = self.fit().predict().format_csv()
        return files
