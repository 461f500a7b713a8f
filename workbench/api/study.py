"""`workbench.study`."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

from workbench.api.study_results import REPLICATES_FILE, StudyResults
from workbench.errors import InputError
from workbench.modeling.isolation import isolate_global_state
from workbench.reporting.output import write_run
from workbench.results.record import FORMAT_VERSION
from workbench.results.study import StudyHeader, StudyOptions
from workbench.studies.checkpoint import Checkpoint, open_checkpoint
from workbench.studies.design import Study
from workbench.studies.directories import select_output_directory, select_results_directory
from workbench.studies.execution.cluster import connect_to_scheduler, run_on_cluster
from workbench.studies.execution.local import run_locally
from workbench.studies.fingerprint import compute_fingerprint
from workbench.studies.plan import Plan
from workbench.studies.progress import Progress
from workbench.studies.resumption import StaleFitError
from workbench.studies.runner import TaskExecutor, run_pending_tasks
from workbench.studies.summary import summarize_study
from workbench.utils.serialization import to_json_value
from workbench.utils.validation import validate_integer

MAX_WORKERS = 1024


def study(
    design: str | os.PathLike[str] | Study | Mapping[str, Any],
    *,
    replicates: int | None = None,
    methods: str | Sequence[str] | None = None,
    seed: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | os.PathLike[str] | bool | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> StudyResults:
    """Simulate, fit and summarize. `design` is a study file's path, a Study, or a dict with the file's keys.

    `replicates`, `methods` and `seed` override the design's. The work runs in `workers` processes, by default one per
    core, or on the Dask cluster whose `scheduler` has that address. Nothing is written unless `out` is a directory, or
    True for the design's default directory under reports/. Each finished task is then saved, and the same call resumes
    an interrupted run if a few refits reproduce its fits. `progress` receives the completed fraction, the remaining
    seconds and the resumed fraction as one named tuple.
    """
    if workers is not None:
        workers = validate_integer(workers, "workers", 1, MAX_WORKERS)
        if scheduler is not None:
            raise InputError("Give --workers or --scheduler, not both: a cluster has workers of its own.")
    with isolate_global_state():
        plan = Plan(_parse_design(design).with_overrides(replicates, methods, seed))
        plan.validate_cells()
        description = plan.describe_design()
    file = os.fspath(design) if isinstance(design, str | os.PathLike) else None
    header = StudyHeader(
        format=FORMAT_VERSION,
        kind="study",
        name=plan.study.name,
        **description,
        description=plan.model.description,
        replicates=plan.study.replicates,
        fingerprint=compute_fingerprint(description),
        options=StudyOptions(file=file, replicates=replicates, methods=methods, seed=seed),
    )
    directory = select_output_directory(out, header, description)
    with ExitStack() as stack:
        execute_tasks: TaskExecutor = partial(run_locally, process_count=workers)
        if scheduler is not None:
            execute_tasks = partial(run_on_cluster, client=stack.enter_context(connect_to_scheduler(scheduler)))
        checkpoint = stack.enter_context(open_checkpoint(directory, description))
        try:
            run_pending_tasks(plan, checkpoint, execute_tasks, progress)
        except StaleFitError as error:
            raise InputError(
                f"The fits saved in {directory} are not reproduced: {error}. Something that the study uses has "
                "changed, such as a data file, a module or the environment. Results are never mixed, so the directory "
                "is left as it is. Undo that change to resume, or give another --out."
            ) from None
        return _collect_results(plan, checkpoint, header, directory)


def _parse_design(design: Any) -> Study:
    if isinstance(design, str | os.PathLike):
        return Study.from_file(design)
    if not isinstance(design, Study | Mapping):
        raise InputError(f"A study is the path of a study file, a Study or a dict, not {type(design).__name__}.")
    return design if isinstance(design, Study) else Study.from_table(design)


def _collect_results(plan: Plan, checkpoint: Checkpoint, header: StudyHeader, directory: Path | None) -> StudyResults:
    """Summarize the checkpoint, and write the run to `directory` unless that is None."""

    def summarize_to_file(replicates_file: IO[bytes]) -> dict[str, Any]:
        with isolate_global_state():
            return to_json_value(summarize_study(plan, checkpoint, header, replicates_file))

    def summarize_to_directory(staging_directory: Path) -> dict[str, Any]:
        with (staging_directory / REPLICATES_FILE).open("wb") as file:
            return summarize_to_file(file)

    if directory is None:
        return StudyResults(summarize_to_file(buffer := io.BytesIO()), buffer.getvalue())
    directory = select_results_directory(directory, header.replicates)
    results = StudyResults(write_run(directory, summarize_to_directory), directory.resolve() / REPLICATES_FILE)
    results.folder = directory
    return results
