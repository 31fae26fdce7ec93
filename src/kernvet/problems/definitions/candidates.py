"""The candidates of a definition: a solution, or a Python file that defines `run` or `ModelNew`."""

import importlib
import importlib.util
import os
import sys
from dataclasses import replace
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from kernvet.backends.cpp import MISSING_GPU_HEADER
from kernvet.backends.standin.devices import setting
from kernvet.core.aborts import NotEmulated
from kernvet.core.result import BadInput
from kernvet.problems.definitions import documents, solution
from kernvet.problems.definitions.models import Convention
from kernvet.problems.definitions.solution import Solution
from kernvet.problems.definitions.workloads import Workload
from kernvet.problems.files import File, execute
from kernvet.problems.listing import listing
from kernvet.problems.source import Candidate
from kernvet.problems.text import Unreadable, is_json

MODULE, PACKAGE = "kernvet_candidate", "kernvet_solution"
EXTENSION = "benchmark_kernel"  # as SOL-ExecBench names it, which a source may spell out
COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
FOR_CUDA = {"cuda", "cuda_cpp", "cutlass", "cudnn", "cublas"}
# Python languages that only a GPU runs, each with its module.
GPU_LANGUAGES = {"cute_dsl": "cutlass", "cutile": "cuda.tile", "cudnn_frontend": "cudnn", "tilelang": "tilelang"}
CUDA_FLAGS, LINKER_FLAGS = ["-O3", "--use_fast_math"], ["-lcuda"]  # the format's, for options that leave them out
CUTLASS = "/usr/local/cutlass"  # unless $CUTLASS_DIR says otherwise


def load(path: str, workload: Workload, seed: int) -> Candidate:
    """It inherits none of the reference's names: one that lacked `run` would pass."""
    if not is_json(path):
        return _python_file(path, workload, seed)
    try:
        return _solution(solution.read(path), workload, seed)
    except BadInput as error:
        raise Unreadable(str(error)) from None


def _python_file(path: str, workload: Workload, seed: int) -> Candidate:
    roots = {"run", "ModelNew", "get_init_inputs"}
    file = execute(listing(path).statements({}, {}), path, MODULE, {}, roots, seed)
    model_class, run, convention = file.names.get("ModelNew"), file.names.get("run"), Convention(workload)
    if not callable(model_class) and not callable(run):
        raise Unreadable(f"{path} defines neither run nor ModelNew. Add one of them.")

    def build(*args: Any, **kwargs: Any) -> Any:
        called: Any = model_class(*args, **kwargs) if callable(model_class) else run
        return convention.candidate(called, convention.takes_outputs(getattr(called, "forward", called)))

    return file.as_candidate(build)


def _solution(found: Solution, workload: Workload, seed: int) -> Candidate:
    file = _imported(found, seed) if found.file.endswith(".py") else _compiled(found)
    if not callable(function := file.names.get(found.function)):
        raise Unreadable(f"{found.path}: {found.file} defines no {found.function}, which is the entry point.")
    name = workload.definition.name
    notes = (f"the solution says that it is for {found.definition}, not {name}",) * (found.definition not in ("", name))
    file, convention = replace(file, own=frozenset(), notes=file.notes + notes), Convention(workload)
    return file.as_candidate(lambda: convention.candidate(function, found.passes_outputs))


def _imported(found: Solution, seed: int) -> File:
    """SOL-ExecBench's sources import each other by name, and flashinfer-bench's as parts of a package."""
    for language in sorted(found.languages & GPU_LANGUAGES.keys()):
        if setting.emulated or not _is_installed(GPU_LANGUAGES[language]):
            raise NotEmulated(f"a solution in {language} needs a GPU, and the package {GPU_LANGUAGES[language]}")
    folder = found.unpack()
    for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
        del sys.modules[name]
    package = sys.modules[PACKAGE] = ModuleType(PACKAGE)
    package.__path__ = [str(folder)]
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    path, parent = str(folder / found.file), ".".join([PACKAGE, *PurePosixPath(found.file).parent.parts])
    return execute(listing(path).statements({}, {}), path, MODULE, {"__package__": parent}, {found.function}, seed)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:
        return False


def _compiled(found: Solution) -> File:
    if not found.file.endswith((*COMPILED, ".h", ".hpp", ".cuh")):
        raise Unreadable(f"{found.path}: the entry point is in {found.file}, which is neither Python nor C++.")
    if found.languages & FOR_CUDA and setting.target != "cuda":
        raise NotEmulated(f"a solution in {min(found.languages & FOR_CUDA)} needs an NVIDIA GPU")
    if found.binding != "torch":
        raise NotEmulated(f"kernvet builds C++ with the binding torch, and this solution's is {found.binding}")
    extension, module = _built(found, found.unpack()), ModuleType(MODULE)
    vars(module).update({EXTENSION: extension, found.function: getattr(extension, found.function, None)})
    return File(found.path, module, frozenset(), ())


def _built(found: Solution, folder: Path) -> Any:
    from torch.utils import cpp_extension

    for_cuda, cutlass = bool(found.languages & FOR_CUDA), os.environ.get("CUTLASS_DIR", CUTLASS)
    options = {"cuda_cflags": CUDA_FLAGS, "ld_flags": LINKER_FLAGS} if found.options and for_cuda else {}
    options, where = options | found.options, f"{found.path}: compile_options"
    try:
        return cpp_extension.load(
            EXTENSION,
            [str(folder / name) for name in found.sources if name.endswith(COMPILED)],
            extra_cflags=documents.strings(options, "cflags", where),
            extra_cuda_cflags=documents.strings(options, "cuda_cflags", where),
            extra_ldflags=documents.strings(options, "ld_flags", where),
            extra_include_paths=[str(folder), *[f"{cutlass}/include", f"{cutlass}/tools/util/include"] * for_cuda],
            with_cuda=for_cuda or None,
        )
    except RuntimeError as error:
        if missing := MISSING_GPU_HEADER.search(str(error)):
            raise NotEmulated(f"a GPU library's headers are not installed ({missing[0]})") from error
        raise
