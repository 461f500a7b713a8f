"""The findings that open a report, and the warnings that qualify them."""

from collections.abc import Iterator, Mapping

from workbench.catalog.methods import Target
from workbench.comparison.agreement import align_estimate, find_largest_difference
from workbench.evaluation.estimates import Estimate
from workbench.evaluation.loo import MAX_PARETO_K
from workbench.inference.fit import Status
from workbench.inference.problem import Problem
from workbench.inference.relabeling import build_matcher, match_components
from workbench.results.comparison import (
    ComparisonRecord,
    Finding,
    FitRecord,
    PairAgreement,
    Verdict,
    get_status_severity,
)
from workbench.results.severity import Severity
from workbench.utils.text import format_count

MIN_SAME_OPTIMUM_CORRELATION = 0.7  # between the responsibilities of matched components
MAX_MINOR_PRIOR_EFFECT = 3  # standard errors
STATUS_PREDICATES = {
    Status.NOT_CONVERGED: "did not converge",
    Status.DEGENERATE: "has no estimate",
    Status.SKIPPED: "was skipped",
    Status.FAILED: "failed",
}


def list_findings(problem: Problem, record: ComparisonRecord, estimates: Mapping[str, Estimate]) -> list[Finding]:
    findings = []
    if not record.is_identifiable:
        text = (
            "The parameters are not identifiable: these data can determine only "
            f"{format_count(record.identified_parameter_count, 'combination')} of the {record.free_parameter_count} "
            "free parameters. Many values fit equally well, and only the start or the prior chooses among them."
        )
        findings.append(Finding("note", text))
    findings += [Finding(_get_pair_severity(pair), pair.summary, pair.methods) for pair in record.agreement]
    paired_methods = {name for pair in record.agreement for name in pair.methods}
    for name, estimate in estimates.items():
        if (status := estimate.fit.status) is not Status.CONVERGED:
            text = f"{name} {STATUS_PREDICATES[status]}: {estimate.fit.reason}."
            findings.append(Finding(get_status_severity(status), text, (name,)))
        elif name not in paired_methods:
            findings.append(
                Finding("good", f"{name} converged, at log likelihood {estimate.log_likelihood:.4f}.", (name,))
            )
    # A warning among these says that the targets' estimates conflict, and qualifies the report's headline.
    findings += filter(
        None,
        (describe(problem, record, estimates) for describe in (_describe_prior_effect, _describe_higher_likelihood)),
    )
    if accuracy_text := _describe_accuracy(record):
        findings.append(Finding("note", accuracy_text))
    return findings


def list_warnings(problem: Problem, record: ComparisonRecord, estimates: Mapping[str, Estimate]) -> list[Finding]:
    """Return the warnings. One that applies to several methods is given once, after their names."""
    methods_by_text: dict[str, list[str]] = {}
    for name, fit in record.fits.items():
        for text in (*estimates[name].fit.notes, *_list_fit_warnings(fit)):
            methods_by_text.setdefault(text, []).append(name)
    warnings = [
        Finding("warning", f"{', '.join(names)}: {text}", tuple(names)) for text, names in methods_by_text.items()
    ]
    texts = []
    if dropped_count := record.data.dropped_row_count:
        texts.append(f"{format_count(dropped_count, 'row was', 'rows were')} dropped for an empty or NA cell.")
    if record.labeled_fit and record.labeled_fit.reason:
        texts.append(f"There is no labelled estimate: {record.labeled_fit.reason}.")
    if problem.tracer.failure_reason:
        texts.append(
            f"The program could not be traced, so it ran eagerly, which is slow: {problem.tracer.failure_reason}."
        )
    return warnings + [Finding("warning", text) for text in texts]


def _get_pair_severity(pair: PairAgreement) -> Severity:
    if not pair.is_agreement:
        return "bad"
    return "warning" if pair.verdict is Verdict.DIFFERENT_WIDTHS else "good"


def _find_converged_estimate(
    record: ComparisonRecord, estimates: Mapping[str, Estimate], target: Target
) -> Estimate | None:
    candidates = (estimate for name, estimate in estimates.items() if record.fits[name].target is target)
    return next((estimate for estimate in candidates if estimate.fit.status is Status.CONVERGED), None)


def _describe_prior_effect(
    problem: Problem, record: ComparisonRecord, estimates: Mapping[str, Estimate]
) -> Finding | None:
    mle, mode = (_find_converged_estimate(record, estimates, target) for target in (Target.MLE, Target.MAP))
    if not (mle and mle.parameters and mle.std_error and mode):
        return None
    mode = align_estimate(problem, mode, mle)
    assert mode.parameters is not None
    distance, site_name = find_largest_difference(mle, mode, mle.std_error)
    text = f"The prior moves the estimate by up to {distance:.2f} standard errors, most in {site_name}."
    if distance <= MAX_MINOR_PRIOR_EFFECT:
        return Finding("note", text)
    match = match_components(problem, mode.parameters, build_matcher(problem, mle.parameters, has_prior=False))
    if match.min_correlation < MIN_SAME_OPTIMUM_CORRELATION:
        text = "The prior favours another optimum: the posterior mode's components are not the maximum likelihood's."
    return Finding("warning", text)


def _describe_higher_likelihood(
    problem: Problem, record: ComparisonRecord, estimates: Mapping[str, Estimate]
) -> Finding | None:
    """Report a method with another target whose likelihood exceeds the maximum likelihood that was found."""
    mle = _find_converged_estimate(record, estimates, Target.MLE)
    if problem.initial_parameters or mle is None or mle.log_likelihood is None:
        return None
    excesses = [
        (estimate.log_likelihood - mle.log_likelihood, name)
        for name, estimate in estimates.items()
        if record.fits[name].target is not Target.MLE and estimate.log_likelihood is not None
    ]
    excess, name = max(excesses, default=(0, ""))
    if excess < 0.01:
        return None
    return Finding(
        "warning",
        f"The log likelihood of {name} is {excess:.3g} above that of the selected maximum. "
        "Near it the likelihood rises to a collapse, to a spurious maximum, or to one that no start reached.",
    )


def _describe_accuracy(record: ComparisonRecord) -> str | None:
    accuracies = [fit.accuracy for fit in record.fits.values() if fit.accuracy is not None]
    if not (accuracies and (labeled_fit := record.labeled_fit)):
        return None
    accuracy_range = " to ".join(dict.fromkeys(f"{accuracy:.1%}" for accuracy in (min(accuracies), max(accuracies))))
    benchmark = ""
    if labeled_fit.max_accuracy:
        benchmark = f"; with more labels than components, no fit could pass {labeled_fit.max_accuracy:.1%}"
    elif labeled_fit.accuracy is not None:
        benchmark = f"; the estimate made from the labels gets {labeled_fit.accuracy:.1%}"
    return f"Without seeing the labels, the fits classify {accuracy_range} of the rows correctly{benchmark}."


def _list_fit_warnings(fit: FitRecord) -> Iterator[str]:
    if fit.status == Status.CONVERGED and fit.std_error is None and fit.target is not Target.CLASSIFICATION:
        yield "Standard errors are withheld: the maximum is on a ridge or a boundary, so the information is singular."
    if fit.optima and (fit.optimum_count or 0) > 1 and (fraction := fit.optima[0].start_fraction) < 0.5:
        subject = f"Only {fraction:.{int(fraction < 0.01)}%} of the starts" if fraction else "No initial start"
        yield f"{subject} reached the best of {fit.optimum_count:,} optima." + (
            "" if fraction else " Moving a component found it."
        )
    draw_count = (fit.chain_count or 0) * (fit.draw_count or 0)
    # If the importance ratios barely vary, the guide is nearly exact whatever the shape of their tail.
    if (fit.pareto_k or 0) > MAX_PARETO_K and (fit.elbo_mcse or 0) * draw_count**0.5 > 0.1:
        yield (
            f"Pareto k is {fit.pareto_k:.2f}, above {MAX_PARETO_K}: the guide misses the posterior's tails, "
            "so distrust its intervals."
        )
    if fit.divergence_count:
        yield (
            f"{format_count(fit.divergence_count, 'trajectory', 'trajectories')} diverged "
            f"({fit.divergence_rate:.2%}), so part of the posterior may be under-sampled."
        )
    if fit.loo and (row_count := fit.loo.unreliable_row_count):
        yield f"PSIS-LOO is unreliable for {format_count(row_count, 'row')} with Pareto k above {MAX_PARETO_K}."
