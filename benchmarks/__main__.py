"""Print the table row by row, and save it as JSON and Markdown after each row."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from time import perf_counter

from benchmarks import machine
from benchmarks.suites import command, em, gradient, sampling, scale, study, user_program
from benchmarks.table import catch_failures, format_header

SUITES = {
    "em-large": em.measure_large_data,
    "em-small": em.measure_small_data,
    "em-others": em.measure_other_shapes,
    "families": em.measure_families,
    "mcmc": sampling.measure_mcmc,
    "adam": gradient.measure_gradient_methods,
    "programs": user_program.measure_user_programs,
    "process": command.measure_default_command,
    "start-up": command.measure_startup,
    "merged": scale.measure_duplicate_rows,
    "memory": scale.measure_memory,
    "study-em": study.measure_em_study,
    "study-all": study.measure_all_methods,
}


def main() -> int:
    """Return 1 if an answer was wrong or a measurement failed. A missed target is only reported."""
    parser = argparse.ArgumentParser("python -m benchmarks", description="Time the workbench against its peers.")
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"from {', '.join(SUITES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="small inputs, to try the benchmarks themselves")
    arguments = parser.parse_args()
    if unknown_names := [name for name in arguments.names if name not in SUITES]:
        parser.error(f"there is no benchmark {unknown_names[0]!r}; choose from {', '.join(SUITES)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode, so a checkout should too

    start_time, machine_info = perf_counter(), machine.describe_machine()
    output_path = Path("reports") / f"benchmarks-{datetime.now():%Y%m%d-%H%M%S}"
    output_path.parent.mkdir(exist_ok=True)
    notice = "\n\nA quick run: the targets were not set for inputs this small." if arguments.quick else ""
    lines, records = [f"{machine.format_markdown(machine_info)}{notice}\n\n{format_header()}"], []
    print(lines[0], flush=True)
    for name in dict.fromkeys(arguments.names or SUITES):
        for row in catch_failures(name, SUITES[name], arguments.quick):
            lines.append(row.format_markdown())
            print(lines[-1], flush=True)
            outcome = {
                "ratio": row.compute_ratio(row.measurement),
                "verdict": row.verdict,
                "elapsed": perf_counter() - start_time,
            }
            records.append({"suite": name, **asdict(row), **outcome})
            results = {"quick": arguments.quick, "machine": machine_info, "rows": records}
            output_path.with_suffix(".json").write_text(
                json.dumps(results, indent=1, allow_nan=False), encoding="utf-8"
            )
            output_path.with_suffix(".md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"\nTook {perf_counter() - start_time:.0f} s. Every peer's figures are in {output_path}.json.")
    return int(any(record["failed"] for record in records))


if __name__ == "__main__":
    sys.exit(main())
