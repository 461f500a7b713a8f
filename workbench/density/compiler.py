"""Compile a tape to machine code with Inductor, and cache the result in the user's cache directory.

A file is named by the digest of the tape, which every process records again from the current model. An edit to a model,
a prior or a library therefore never loads a stale file, and a cache hit does not import the compiler.
"""

import hashlib
import logging
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import torch
from platformdirs import user_cache_path
from torch import Tensor

from workbench.density.tape import Tape, TensorFunction

# One thread keeps sums in one order. Precompiled headers would be written outside the cache directory.
INDUCTOR_SETTINGS = {"cpp.threads": 1, "compile_threads": 1, "aot_inductor.precompile_headers": False}


def get_cache_directory() -> Path:
    return Path(os.environ.get("WORKBENCH_CACHE") or user_cache_path("em-workbench"))


def has_compiler() -> bool:
    return any(map(shutil.which, [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"]))


@contextmanager
def configure_compiler() -> Iterator[None]:
    """Send Inductor's own files to the cache directory, and disable its logging."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=str(get_cache_directory() / "inductor")):
            yield
    finally:
        logging.disable(level)


def compile_tape(tape: Tape, inputs: Sequence[Tensor]) -> TensorFunction | None:
    """Return a function of contiguous tensors, or None if compiling fails or its outputs differ from the tape's."""
    path = get_cache_directory() / "compiled" / f"{_compute_digest(tape, inputs)}.pt2"
    if path.exists() and (function := _load_package(path, tape, inputs)):
        return function
    if has_compiler():
        with suppress(Exception), configure_compiler():  # Inductor has no common base for its failures
            _build_package(path, tape, inputs)
            return _load_package(path, tape, inputs)
    return None


def _compute_digest(tape: Tape, inputs: Sequence[Tensor]) -> str:
    machine = torch.__version__, torch.version.git_version, platform.system(), dict(torch.cpu.get_capabilities())
    instructions = [(str(item.operation), item.args, item.kwargs, item.output) for item in tape.instructions]
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    constants = [(variable, value.shape, value.dtype, value.tolist()) for variable, value in tape.constants.items()]
    description = (machine, INDUCTOR_SETTINGS, tape.inputs, shapes, constants, instructions, tape.outputs)
    return hashlib.sha256(repr(description).encode()).hexdigest()


def _build_package(path: Path, tape: Tape, inputs: Sequence[Tensor]) -> None:
    class TapeModule(torch.nn.Module):
        def forward(self, *tensors: Tensor) -> Sequence[Tensor]:
            return tape.function(*tensors)

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging_directory, torch.no_grad():
        # The inputs are copied, because export assumes that two inputs that are one tensor always are.
        exported = torch.export.export(TapeModule(), tuple(tensor.clone() for tensor in inputs), strict=False)
        staged_path = Path(staging_directory, path.name)
        torch._inductor.aoti_compile_and_package(
            exported, package_path=str(staged_path), inductor_configs=dict(INDUCTOR_SETTINGS)
        )
        staged_path.replace(path)


def _load_package(path: Path, tape: Tape, inputs: Sequence[Tensor]) -> TensorFunction | None:
    try:
        loader = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
        pairs = zip(loader.run(list(inputs)), tape.function(*inputs), strict=True)
    except RuntimeError:
        return None
    is_accurate = all(
        torch.allclose(a, b, 1e-7, 1e-7 * (1 + float(b.nan_to_num().abs().max())), True) for a, b in pairs
    )
    return (lambda *tensors: loader.run(list(tensors))) if is_accurate else None
