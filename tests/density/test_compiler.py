"""Compiled code matches the uncompiled tape, serves other data, and is never stale."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import workbench
from workbench.catalog.models import get_builtin_models
from workbench.density import compiler
from workbench.density.recorder import record_tape
from workbench.inference.problem import prepare_problem
from workbench.inference.runner import run_method

needs_compiler = pytest.mark.skipif(not compiler.has_compiler(), reason="no C++ compiler")


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def list_cached_files(cache_directory, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(cache_directory))
    shutil.rmtree(cache_directory / "compiled", ignore_errors=True)
    return lambda: sorted(cache_directory.glob("compiled/*.pt2"))


def simulate_heights(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(rng.choice([160, 180], row_count), 6)


def compute_best_objective(model, data, method, compile, **options):
    return run_method(method, prepare_problem(model, data, compile=compile, **options)).optima[0].objective_value


@needs_compiler
def test_cached_density_follows_data_prior_and_model(list_cached_files, tmp_path):
    path = Path(shutil.copy(get_builtin_models()["heights"].path, tmp_path / "mine.py"))

    def fit_both_ways(data, **options):
        compiled, uncompiled = (
            compute_best_objective(path, data, "map", mode, **options) for mode in ("always", "never")
        )
        assert compiled == pytest.approx(uncompiled, abs=1e-7)
        return compiled

    first = fit_both_ways(simulate_heights(200))
    assert len(list_cached_files()) == 1
    assert fit_both_ways(simulate_heights(198, seed=1)) != pytest.approx(first, abs=0.01)
    assert fit_both_ways(simulate_heights(200), prior={"dof": 30}) != pytest.approx(first, abs=0.01)
    assert len(list_cached_files()) == 1
    path.write_text(path.read_text().replace("(variances / prior", "(variances.sqrt() / prior"))
    assert fit_both_ways(simulate_heights(200)) != pytest.approx(first, abs=0.01)
    assert len(list_cached_files()) == 2


@needs_compiler
def test_compiled_em_step_matches_and_invalid_cache_files_are_ignored(list_cached_files, tmp_path, monkeypatch):
    path = Path(shutil.copy(get_builtin_models()["heights"].path, tmp_path / "mine.py"))
    options = {"max_iter": 5, "init": {"means": [165, 170]}}
    data, uncompiled = (
        simulate_heights(70_000),
        compute_best_objective("heights", simulate_heights(70_000), "em", "never", **options),
    )
    assert compute_best_objective(path, data, "em", "always", **options) == pytest.approx(uncompiled, abs=1e-7)
    (cached_file,) = list_cached_files()

    monkeypatch.setenv("CXX", "no-such-compiler")
    loads, load = [], compiler._load_package
    monkeypatch.setattr(compiler, "_load_package", lambda *arguments: loads.append(load(*arguments)) or loads[-1])
    assert compute_best_objective(path, data, "em", "always", **options) == pytest.approx(uncompiled, abs=1e-7)
    assert len(loads) == 1
    assert loads[0] is not None

    with monkeypatch.context() as upgrade:
        upgrade.setattr(torch.version, "git_version", "another build")
        assert compute_best_objective(path, data, "em", "always", **options) == pytest.approx(uncompiled, abs=1e-7)
        assert len(loads) == 1

    cached_file.write_bytes(b"half a file")
    assert compute_best_objective(path, data, "em", "always", **options) == pytest.approx(uncompiled, abs=1e-7)
    assert loads[1:] == [None]


def test_all_methods_converge_without_a_compiler(list_cached_files, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    fits = workbench.compare("heights", simulate_heights(150), compile="always")["fits"]
    assert {fit["status"] for fit in fits.values()} == {"converged"}
    assert fits["em"]["log_likelihood"] == pytest.approx(fits["mle"]["log_likelihood"], abs=1e-6)
    assert list_cached_files() == []


def test_auto_does_not_compile_an_ordinary_job(monkeypatch):
    compiled = []
    monkeypatch.setattr(compiler, "compile_tape", lambda *arguments: compiled.append(arguments))
    assert workbench.compare("heights", simulate_heights(3000))["fits"]["mcmc"]["status"] == "converged"
    assert compiled == []


def test_digest_depends_on_tape_constants():
    inputs = [torch.ones(3, dtype=torch.float64)]
    scalings = [torch.full((2000, 3), 2.0, dtype=torch.float64) for _ in range(3)]
    scalings[2][1000, 1] += 1e-15
    digests = [
        compiler._compute_digest(record_tape(lambda x, scaling=scaling: [x * scaling], inputs), inputs)
        for scaling in scalings
    ]
    assert digests[0] == digests[1] != digests[2]


def test_process_exits_silently_after_importing_the_compiler():
    script = "import sys, torch._dynamo; from workbench.__main__ import launch; sys.exit(launch())"
    process = subprocess.run([sys.executable, "-c", script, "models"], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


def test_default_commands_do_not_import_the_compiler():
    script = "import sys, workbench; workbench.check('coins'); sys.exit('torch._dynamo' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
