"""Describe the hardware and the library versions."""

import os
import platform
import re
import shutil
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from benchmarks.peers.rscript import get_r_versions

PACKAGES = (
    *("em-workbench", "torch", "pyro-ppl", "numpy", "scipy", "arviz"),
    *("pomegranate", "scikit-learn", "stepmix", "nutpie", "pymc", "numba", "numpyro", "jax"),
)


def describe_machine() -> dict[str, Any]:
    versions = {"Python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {
        "processor": _get_processor_name(),
        "cores": count_cores(),
        "memory_gb": round(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
        "compiler": any(map(shutil.which, ("g++", "clang++"))),
        "load": os.getloadavg()[0],
        "versions": versions | get_r_versions(),
    }


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def format_markdown(machine: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {release}" for name, release in machine["versions"].items())
    return (
        f"{machine['processor']}, {machine['cores']} cores, {machine['memory_gb']} GB, {machine['system']}, "
        f"{'with' if machine['compiler'] else 'without'} a C++ compiler; load {machine['load']:.1f} at the start.\n\n"
        f"{versions}."
    )


def _get_processor_name() -> str:
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or "Unknown processor"
