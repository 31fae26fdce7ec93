"""What stands in for the CUDA toolkit, and is built once: the runtime, and torch's headers precompiled."""

import fcntl
import functools
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from kernvet.backends import toolchains
from kernvet.core.aborts import NotEmulated
from kernvet.core.caches import cache_folder

INCLUDE, RUNTIME = Path(__file__).with_name("include"), Path(__file__).with_name("runtime")
TORCH = Path(torch.__file__).parent
LIBRARY, TENSORS = "libkernvet_cuda.so", "tensors.o"
PARTS = ("scheduler", "memory", "races", "launch", "library")

COMMON = ["-std=c++20", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-fno-gnu-unique"]
# Each access and each basic block calls the runtime. A pointer's alignment and a local array's size are checked inline.
CHECKED = [
    *("-O1", "-g1", "-fwrapv", "-ffp-contract=off", "-fno-plt", "-fno-stack-protector", "-fno-math-errno"),
    *("-fsanitize=thread,alignment,object-size,float-cast-overflow,shift-exponent", "-fsanitize-coverage=trace-pc"),
    *("--param=tsan-distinguish-volatile=1", "--param=tsan-instrument-func-entry-exit=0"),
    *("-fno-aggressive-loop-optimizations", "-fno-threadsafe-statics"),
    *(["-mno-avx", "-mno-red-zone", "-ffixed-r11", "-ffixed-xmm15"] if platform.machine() == "x86_64" else []),
]
# Headers that only include one of ours. Those of the last row are empty, since many sources include them for nothing.
ALIASES = {
    "kernvet/api.h": "cuda.h cuda_runtime.h cuda_runtime_api.h driver_types.h device_launch_parameters.h "
    "builtin_types.h vector_types.h vector_functions.h device_functions.h math_functions.h device_atomic_functions.h",
    "cooperative_groups.h": "cooperative_groups/reduce.h cooperative_groups/scan.h",
    "cub/cub.cuh": "cub/block/block_reduce.cuh cub/block/block_scan.cuh cub/warp/warp_reduce.cuh "
    "cub/warp/warp_scan.cuh cub/util_type.cuh",
    "c10/cuda/CUDAStream.h": "c10/cuda/CUDAFunctions.h",
    "ATen/cuda/CUDAContext.h": "ATen/cuda/Exceptions.h ATen/cuda/CUDAContextLight.h ATen/cuda/CUDABlas.h",
    "ATen/cuda/Atomic.cuh": "THC/THCAtomics.cuh",
    "c10/macros/Macros.h": "c10/cuda/CUDAMacros.h",
    "kernvet/types.h": "cudnn.h curand.h curand_kernel.h cublasLt.h cusparse.h cufft.h cuda_pipeline.h cuda_fp8.h",
}
BINDINGS = "torch/extension.h torch/torch.h torch/all.h torch/python.h pybind11/pybind11.h pybind11/stl.h"


@dataclass(frozen=True)
class Project:
    """One extension, as torch would hand it to the compilers."""

    name: str
    folder: Path
    sources: Sequence[str]
    host_flags: Sequence[str]
    cuda_flags: Sequence[str]
    text: str  # of the sources and of the user's headers


def run(command: Sequence[str | Path], folder: Path) -> subprocess.CompletedProcess[str]:
    """With all its output in `stdout`, in English."""
    environment = os.environ | {"LC_ALL": "C"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(command, cwd=folder, env=environment, encoding="utf-8", errors="replace", **pipes)  # type: ignore[call-overload]


def system(*folders: Path | str) -> list[str]:
    return [word for folder in folders for word in ("-isystem", str(folder))]


def torchs_headers() -> list[str]:
    return system(TORCH / "include", TORCH / "include/torch/csrc/api/include", sysconfig.get_path("include"))


@functools.cache
def checked() -> list[str]:
    """A variable that was given no value then has the same wrong one every time."""
    return [*CHECKED, *["-ftrivial-auto-var-init=pattern"] * ((toolchains.gcc_version() or 0) >= 12)]


def fingerprint() -> str:
    """Of all that a built extension rests on."""
    return _digest(*INCLUDE.rglob("*.*"), *RUNTIME.iterdir(), *INCLUDE.parent.glob("*.py")) + str(toolchains.nvcc())


def runtime(seeds: Path | None = None) -> Path:
    """The folder of the library, and of the headers that are aliases."""
    return _once("cuda-runtime-" + _digest(INCLUDE / "kernvet/abi.h", *RUNTIME.iterdir()), _build_runtime, seeds)


def precompiled(seeds: Path | None = None) -> Path:
    """The folder of torch's headers, and of the object that ties an extension to torch."""
    files = [INCLUDE / f"kernvet/{name}.h" for name in ("abi", "binder", "dispatch", "torch")]
    return _once("cuda-torch-" + _digest(*files, RUNTIME / "tensors.cpp"), _precompile, seeds)


def sow(seeds: Path) -> None:
    """For confined workers. They may read `seeds`, and find what lies there by a note in their own cache."""
    for folder in (runtime(seeds), precompiled(seeds)):
        (cache_folder("cuda") / folder.name).write_bytes(os.fsencode(folder))


@functools.cache
def _digest(*files: Path) -> str:
    found = shutil.which(toolchains.host_compiler()[0])
    compiler = toolchains.host_compiler(), found and os.stat(found).st_size
    machine = repr((compiler, sys.version, torch.__version__, str(TORCH), COMMON, CHECKED, ALIASES, BINDINGS))
    return hashlib.sha256(b"".join([machine.encode(), *map(Path.read_bytes, sorted(files))])).hexdigest()[:16]


def _once(name: str, build: Callable[[Path], None], seeds: Path | None) -> Path:
    note = cache_folder("cuda") / name
    if seeds is None and note.is_file() and (sown := Path(os.fsdecode(note.read_bytes()))).is_dir():
        return sown
    folder = (seeds or cache_folder("seeds")) / name
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            if obstacle := toolchains.obstacle():
                raise NotEmulated(obstacle)
            shutil.rmtree(unfinished := folder.with_suffix(".part"), ignore_errors=True)
            unfinished.mkdir()
            build(unfinished)
            unfinished.rename(folder)
    return folder


def _compile(folder: Path, *words: str | Path) -> None:
    if (done := run([*toolchains.host_compiler(), *COMMON, *system(INCLUDE), *words], folder)).returncode:
        why = next((line for line in done.stdout.splitlines() if "error" in line), done.stdout[-300:])
        raise NotEmulated(f"the emulation of CUDA C++ could not be set up: {why}")


def _build_runtime(folder: Path) -> None:
    (folder / "all.cpp").write_text("".join(f"#include <{part}.cpp>\n" for part in PARTS))
    _compile(
        folder,
        "-O2",
        "-shared",
        f"-I{RUNTIME}",
        "all.cpp",
        f"-Wl,-soname,{LIBRARY},-Bsymbolic-functions",
        "-o",
        LIBRARY,
    )
    aliases = [(f"include/{name}", header) for header, names in ALIASES.items() for name in names.split()]
    for name, header in [*aliases, *((f"binder/{name}", "kernvet/extension.h") for name in BINDINGS.split())]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"#include <{header}>\n")


def _precompile(folder: Path) -> None:
    _compile(folder, "-O1", *torchs_headers(), "-c", RUNTIME / "tensors.cpp", "-o", TENSORS)
    (folder / "kernvet").mkdir()
    header = INCLUDE / "kernvet/torch.h"
    _compile(folder, *checked(), *torchs_headers(), "-xc++-header", header, "-o", "kernvet/torch.h.gch")
