"""Expand a study's design into cells, each a scenario at one data size, and the methods of each cell."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.catalog.methods import Target
from workbench.errors import InputError
from workbench.evaluation.provenance import get_library_versions
from workbench.inference.em.closed_form import get_unavailable_reason
from workbench.inference.em.user_update import validate_step_signature
from workbench.inference.options import FitOptions
from workbench.inference.problem import Problem
from workbench.inference.runner import select_optimizer
from workbench.modeling.function_digest import compute_function_digest
from workbench.modeling.loader import Model, ModelSource, load_model
from workbench.modeling.user_functions import StepFunction, UserFunction, bind_fit, bind_step, load_function
from workbench.studies.configured_method import ConfiguredMethod
from workbench.studies.design import FIT_KEYS, Competitor, CompetitorKind, Scenario, Study, merge_tables
from workbench.studies.fingerprint import compute_fingerprint, normalize_value
from workbench.studies.simulation import Replicate, Simulator, has_own_component_count
from workbench.studies.sources import SourceFiles
from workbench.studies.validation import add_error_context, validate_keys
from workbench.utils.notices import print_notice

# A block of replicates is simulated, and fitted by EM, as one batch. The next two constants determine the seeds.
MAX_BLOCK_ELEMENTS = 1 << 21  # replicates × rows × parameters
# The block size from each replicate index on. Large blocks are faster, but a block is always fitted completely.
BLOCK_SIZES = {0: 10, 10: 40, 50: 50, 100: 100, 500: 250}
TEMPLATE_ROW_COUNT = 500
MAX_ESTIMATES = 200_000_000  # rows of replicates.csv


@dataclass(eq=False)
class Cell:
    """One scenario at one row count and trial count. Use inside `isolate_global_state()`."""

    plan: Plan
    scenario: Scenario
    row_count: int
    trial_count: int | None
    # Methods with equal options get the same template problem, through which they share each replicate's problem.
    _template_problems: dict[str, Problem] = field(default_factory=dict, init=False)

    @cached_property
    def simulator(self) -> Simulator:
        fitted_model = self.plan.model
        model = self.plan.source_files.get_model(self.scenario.simulate.get("model", self.plan.study.model))
        return Simulator(model, fitted_model, self.scenario, self.trial_count)

    @cached_property
    def methods(self) -> list[ConfiguredMethod]:
        """The competitors, followed by one reference for each objective that they maximize."""
        methods = [self._configure_method(competitor) for competitor in self.plan.competitors]
        methods_by_objective = {
            method.objective_key: method
            for method in reversed(methods)
            if method.objective_key and method.has_true_parameters
        }
        return methods + [self._create_reference(method) for method in methods_by_objective.values()]

    def get_block(self, replicate_index: int) -> range:
        """Return the replicates of the block that contains `replicate_index`.

        Blocks depend only on the data, so no number depends on the workers or on where a run was interrupted.
        """
        element_count = (self.row_count + self.plan.study.held_out) * self.simulator.problem.layout.size
        stage_start = max(start for start in BLOCK_SIZES if start <= replicate_index)
        size = max(1, min(BLOCK_SIZES[stage_start], MAX_BLOCK_ELEMENTS // element_count))
        start = replicate_index - (replicate_index - stage_start) % size
        return range(start, min([start + size, *(boundary for boundary in BLOCK_SIZES if boundary > start)]))

    def simulate_block(self, block: range) -> list[Replicate]:
        signature_hash = int.from_bytes(hashlib.sha256(self.simulator.signature.encode()).digest()[:8])
        rng = np.random.default_rng([self.plan.study.seed, signature_hash, self.row_count, block.start])
        return self.simulator.simulate_replicates(len(block), self.row_count, self.plan.study.held_out, rng)

    @cached_property
    def _template_replicate(self) -> Replicate:
        """Representative data, from which the fitted program's structure is inferred."""
        return self.simulator.simulate_replicates(1, TEMPLATE_ROW_COUNT, 1, np.random.default_rng(0))[0]

    def get_unavailable_reason(self, competitor: Competitor) -> str | None:
        """Return why a built-in method does not apply in this cell, or None."""
        spec = competitor.method_spec
        with add_error_context(f"{competitor.name}: " if competitor.options or spec is None else ""):
            problem = self._get_template_problem(competitor)
        if spec and spec.is_hand_written:
            return get_unavailable_reason(problem, competitor.target is Target.MAP)
        return problem.layout.missing_prior_reason if competitor.target is Target.POSTERIOR else None

    def _configure_method(self, competitor: Competitor) -> ConfiguredMethod:
        if reason := self.get_unavailable_reason(competitor):
            raise InputError(f"{competitor.name} cannot run: {reason}. Leave it out of methods.")
        problem, function = self._get_template_problem(competitor), self.plan.functions.get(competitor.name)
        if isinstance(function, StepFunction) and function.dict_form is None:  # it names parameters and columns
            with add_error_context(f"Competitor {competitor.name!r}: "):
                validate_step_signature(function, problem)
        return ConfiguredMethod(competitor, problem, self._template_replicate, function)

    def _create_reference(self, method: ConfiguredMethod) -> ConfiguredMethod:
        assert method.target is not None
        competitor = Competitor.from_table(select_optimizer(method.template_problem, method.target), {})
        return ConfiguredMethod(competitor, method.template_problem, self._template_replicate, is_reference=True)

    def _get_template_problem(self, competitor: Competitor) -> Problem:
        scenario_table = self.scenario.to_table()
        keywords = merge_tables({key: scenario_table[key] for key in FIT_KEYS}, competitor.options)
        if keywords["components"] is None and not has_own_component_count(self.plan.model, keywords["settings"]):
            keywords["components"] = self.simulator.problem.component_count
        if self.scenario.is_truth_from_prior and not self.scenario.simulate:
            # A default constant can adapt to a replicate's clusters, and calibration needs the prior of the truth.
            keywords["prior"] = {**self.simulator.problem.prior, **keywords["prior"]}
        # Compiling takes longer than a replicate, and would change the last digits.
        options = FitOptions(compile="never", **keywords)
        if (key := compute_fingerprint(vars(options))) not in self._template_problems:
            self._template_problems[key] = Problem(self.plan.model, self._template_replicate.dataset, options)
        return self._template_problems[key]


class Plan:
    """Cells are configured on first use, so a worker configures only those of its own tasks."""

    def __init__(self, study: Study, source_files: SourceFiles | None = None) -> None:
        self.source_files = source_files or SourceFiles(study.base_directory.resolve())
        self.study = study = _load_callable_models(study)
        self.model = self.source_files.get_model(study.model)
        competitors = study.list_competitors()
        self.functions = {c.name: self._load_function(c) for c in competitors if c.method_spec is None}
        self.cells = [
            Cell(self, scenario, row_count, trial_count)
            for scenario in study.scenarios
            for row_count, trial_count in scenario.list_sizes()
        ]
        self.competitors = [c for c in competitors if not c.is_optional or self._is_applicable(c)]
        if any(competitor.is_optional for competitor in competitors):  # so that no worker repeats the selection
            self.study = replace(study, methods=[competitor.name for competitor in self.competitors])

    def validate_cells(self) -> None:
        """Configure every cell. Raise `InputError` for any mistake, or if the study is too large."""
        names: list[str] = []
        for cell in self.cells:
            with add_error_context(f"Scenario {cell.scenario.name!r}: "):
                names += [name for method in cell.methods for name in method.parameter_names]
        validate_keys(dict.fromkeys(map(str, self.study.plot or ())), dict.fromkeys(names), "plot", "parameter")
        if (estimate_count := self.study.replicates * len(names)) > MAX_ESTIMATES:
            raise InputError(
                f"The study would make {estimate_count:,} estimates, and the limit is {MAX_ESTIMATES:,}. Split it."
            )

    def describe_design(self) -> dict[str, Any]:
        """Return everything that determines the numbers, by saved key. Call after `validate_cells`.

        The replicate count is left out, so that a study can be extended.
        """
        tables = normalize_value(list(map(_describe_scenario, self.study.scenarios)))
        model_name = _describe_model(self.study.model)
        return {
            "model": model_name,
            "seed": self.study.seed,
            "held_out": self.study.held_out,
            "methods": normalize_value([_describe_competitor(competitor) for competitor in self.competitors]),
            "scenarios": [{key: value for key, value in table.items() if value not in (None, {})} for table in tables],
            "files": self.source_files.compute_checksums() | {model_name: self.model.checksum},
            "versions": get_library_versions(),
        }

    def _is_applicable(self, competitor: Competitor) -> bool:
        """Return whether the method applies in every cell."""
        reasons = []
        for cell in self.cells:
            with add_error_context(f"Scenario {cell.scenario.name!r}: "):
                reasons.append(cell.get_unavailable_reason(competitor))
        if any(reasons) and not all(reasons):
            reason = next(filter(None, reasons))
            print_notice(f"{competitor.name} is left out, since it cannot run in every scenario: {reason}.")
        return not any(reasons)

    def _load_function(self, competitor: Competitor) -> UserFunction:
        with add_error_context(f"Competitor {competitor.name!r}: "):
            function = load_function(competitor.source, competitor.kind, self.source_files.locate_file)
            is_update = competitor.kind is CompetitorKind.UPDATE
            return bind_step(function, self.model.settings) if is_update else bind_fit(function)


def _load_callable_models(study: Study) -> Study:
    """Return `study` with each callable model loaded. A pickled function would lack its module's hooks and COLUMNS."""
    sources = [study.model, *(scenario.simulate.get("model") for scenario in study.scenarios)]
    models = {
        key: load_model(source) for key, source in {id(item): item for item in sources}.items() if callable(source)
    }
    scenarios = [
        replace(scenario, simulate={**scenario.simulate, "model": model})
        if (model := models.get(id(scenario.simulate.get("model"))))
        else scenario
        for scenario in study.scenarios
    ]
    return replace(study, model=models.get(id(study.model), study.model), scenarios=scenarios)


def _describe_model(source: ModelSource) -> str:
    """Return the name as the study spells it. A callable's has no path, which would vary with the working directory."""
    return f"{source.name}()" if isinstance(source, Model) else str(source)


def _describe_scenario(scenario: Scenario) -> dict[str, Any]:
    table = scenario.to_table()
    if isinstance(model := scenario.simulate.get("model"), Model):
        table["simulate"] = {**scenario.simulate, "model": f"{_describe_model(model)} {model.checksum}"}
    return table


def _describe_competitor(competitor: Competitor) -> dict[str, Any]:
    if callable(source := competitor.source):
        source = f"{getattr(source, '__name__', 'function')}() {compute_function_digest(source)}"
    return {"name": competitor.name, competitor.kind: source, "target": competitor.target, **competitor.options}
