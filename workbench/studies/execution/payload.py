"""Serialize everything that another process needs to run a study's tasks, including the user's files."""

import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType

import cloudpickle

from workbench.catalog.models import get_builtin_models
from workbench.errors import InputError
from workbench.evaluation.provenance import get_library_versions
from workbench.modeling.function_digest import is_user_module
from workbench.modeling.isolation import isolate_global_state
from workbench.studies.design import Study
from workbench.studies.outcomes import FitRecord, Task
from workbench.studies.plan import Plan
from workbench.studies.sources import SourceFiles
from workbench.studies.tasks import TaskRunner
from workbench.utils.text import format_list


@dataclass(frozen=True)
class _WorkerPayload:
    study: Study
    base_directory: Path  # absolute
    file_contents: Mapping[str, bytes]
    user_modules: Mapping[str, ModuleType]  # those that the files import
    builtin_model_checksums: Mapping[str, str]


def serialize_plan(plan: Plan) -> bytes:
    """Pickle the plan, behind the versions that a worker must verify before it unpickles any bytecode."""
    files = plan.source_files
    checksums = {name: model.checksum for name, model in files.models.items() if name in get_builtin_models()}
    payload = _WorkerPayload(plan.study, files.base_directory, files.contents, files.find_imported_modules(), checksums)
    return pickle.dumps((get_library_versions(), _pickle_payload(payload)))


@lru_cache(maxsize=2)
def deserialize_plan(serialized_plan: bytes) -> tuple[TaskRunner, Mapping[str, ModuleType]]:
    """Return the plan's task runner and the user's modules. Raise `InputError` if this process has other versions."""
    versions, pickled_payload = pickle.loads(serialized_plan)
    if mismatch := describe_version_mismatch(versions, get_library_versions()):
        raise InputError(mismatch)
    payload: _WorkerPayload = cloudpickle.loads(pickled_payload)
    files = SourceFiles(payload.base_directory, payload.file_contents)
    for name, checksum in payload.builtin_model_checksums.items():
        if files.get_model(name).checksum != checksum:
            raise InputError(f"the built-in model {name} differs from the study's. Install the same em-workbench.")
    with _register_modules(payload.user_modules):
        return TaskRunner(Plan(payload.study, files)), payload.user_modules


def describe_version_mismatch(expected: Mapping[str, str], actual: Mapping[str, str | None]) -> str | None:
    """Return a message about each version that a worker lacks, or None. Python's patch releases are compatible."""
    differences, missing_names = [], []
    for name, expected_version in expected.items():
        part_count = 2 if name == "python" else None
        if (version := actual.get(name)) is None:
            missing_names.append(name)
        elif version.split(".")[:part_count] != expected_version.split(".")[:part_count]:
            differences.append(f"{name} is {version.removesuffix('.final.0')} where the study uses {expected_version}")
    if missing_names:
        differences.append(f"{format_list(missing_names)} {'is' if len(missing_names) == 1 else 'are'} not installed")
    if not differences:
        return None
    return f"{'; '.join(differences)}. Install the same versions on every worker, and restart it."


def run_serialized_task(serialized_plan: bytes, task: Task) -> list[FitRecord]:
    with isolate_global_state():  # its lock also serializes the threads of a cluster's worker
        runner, user_modules = deserialize_plan(serialized_plan)
        with _register_modules(user_modules), redirect_stdout(sys.stderr):
            return runner.run_task(task)


def _pickle_payload(payload: _WorkerPayload) -> bytes:
    """Pickle the user's code by value if possible, since a worker may be unable to import it."""
    with suppress(Exception), _pickle_user_modules_by_value():
        return cloudpickle.dumps(payload)
    try:
        return cloudpickle.dumps(payload)
    except Exception as error:
        raise InputError(f"The study cannot be sent to workers ({error}). Run it with one worker.") from error


@contextmanager
def _pickle_user_modules_by_value() -> Iterator[None]:
    registered_names = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name not in registered_names and is_user_module(module) and module.__name__ == name:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


@contextmanager
def _register_modules(modules: Mapping[str, ModuleType]) -> Iterator[None]:
    """Add `modules` to `sys.modules` temporarily, since a cluster's worker may next get other versions of them."""
    previous_modules = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(previous_modules)
