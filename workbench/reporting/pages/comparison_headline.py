"""The overall verdict that opens the findings of `compare`."""

from collections.abc import Iterator, Sequence

from workbench.catalog.methods import METHODS, UPDATE_METHOD
from workbench.results.comparison import ComparisonRecord, PairAgreement, Verdict
from workbench.results.posterior_spread import find_std_error_mismatch, find_width_mismatch
from workbench.results.severity import Severity
from workbench.utils.text import format_list


def summarize_agreement(record: ComparisonRecord) -> tuple[Severity, str] | None:
    """Return the overall verdict in one sentence, or None if a single method ran and gave an estimate."""
    fits = record.fits
    if not any(fit.estimate for fit in fits.values()):
        return "bad", "No method gave an estimate."
    if len(fits) == 1:
        return None
    if partner := _find_contradicting_partner(record):
        return "bad", f"The update does not give the estimate of {partner}; test it with `workbench check`."
    pairs = [pair for pair in record.agreement if all(fits[name].status == "converged" for name in pair.methods)]
    compared_names = {name for pair in pairs for name in pair.methods}
    status_clauses = list(_describe_unfinished_methods(record))
    if not pairs:
        severity: Severity = "warning" if status_clauses else "note"
        return severity, _join_clauses("No two methods can be compared", *status_clauses)
    if differing_pairs := [pair for pair in pairs if not pair.is_agreement]:
        subjects = format_list(" with ".join(pair.methods) for pair in differing_pairs)
        return "bad", _join_clauses(f"The methods do not all agree: compare {subjects}", *status_clauses)

    covers_all_methods = len(compared_names) == len(fits)
    subject = "The methods" if covers_all_methods else "The pairs that can be compared"
    scope, caveats = _describe_agreement_scope(record, pairs)
    if any(
        finding.severity == "warning" and not finding.methods
        for finding in record.list_findings()[: len(record.findings)]
    ):
        scope = scope or (" within each pair" if covers_all_methods else "")
        caveats.append("methods with different targets give different estimates")
    claim = f"{subject} agree{scope}" + (f", but {', and '.join(caveats)}" if caveats else "")
    severity = "warning" if caveats or status_clauses else "good"
    unpaired_names = [
        name for name, fit in fits.items() if name not in compared_names and fit.status in ("converged", "skipped")
    ]
    if unpaired_names:
        status_clauses.append(f"{format_list(unpaired_names)} {'were' if unpaired_names[1:] else 'was'} not compared")
    return severity, _join_clauses(claim, *status_clauses)


def _find_contradicting_partner(record: ComparisonRecord) -> str | None:
    """Return a converged method with the target of the user's step, if that step failed or ended elsewhere."""
    if (update_fit := record.fits.get(UPDATE_METHOD)) is None:
        return None
    if update_fit.status in ("failed", "degenerate"):
        names = [
            name for name, fit in record.fits.items() if (fit.target, fit.status) == (update_fit.target, "converged")
        ]
        return min(names, key=lambda name: METHODS[name].is_hand_written, default=None)
    pairs = (pair for pair in record.agreement if not pair.is_agreement and pair.verdict is not Verdict.NOT_CONVERGED)
    return next((pair.methods[1] for pair in pairs if pair.methods[0] == UPDATE_METHOD), None)


def _describe_agreement_scope(record: ComparisonRecord, pairs: Sequence[PairAgreement]) -> tuple[str, list[str]]:
    """Return a phrase for what all of `pairs` agree on, and a clause for each thing that they do not."""
    has_unidentified_pair, has_different_tails, caveats = False, False, []
    for pair in pairs:
        first, second = (record.fits[name] for name in pair.methods)
        if pair.verdict is Verdict.NOT_IDENTIFIABLE:
            has_unidentified_pair = True
        elif mismatch := find_width_mismatch(first, second):
            caveats.append(f"{format_list(pair.methods)} differ on the uncertainty of {mismatch.parameter_name}")
        elif find_std_error_mismatch(first, second):
            has_different_tails = True
    if has_unidentified_pair:
        return " on the likelihood", ["the parameters are not identifiable", *caveats]
    if caveats:
        return " on the estimates", caveats
    return " on the estimates and 95% intervals" if has_different_tails else "", []


def _describe_unfinished_methods(record: ComparisonRecord) -> Iterator[str]:
    predicates = {"not-converged": "did not converge", "degenerate": "gave no estimate", "failed": "failed"}
    for status, predicate in predicates.items():
        if names := [name for name, fit in record.fits.items() if fit.status == status]:
            yield f"{format_list(names)} {predicate}"


def _join_clauses(*clauses: str) -> str:
    return "; ".join(clauses) + "."
