"""C++ as a Backend: builds `torch.utils.cpp_extension`'s extensions once for each content, safely between processes."""

import fcntl
import functools
import hashlib
import importlib.util
import inspect
import os
import re
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from kernvet.backends import attempts, errors, origins
from kernvet.backends.compilers import Phase, compilation, when_imported
from kernvet.backends.cuda import extensions, toolkit
from kernvet.backends.cuda.toolkit import Project
from kernvet.core.aborts import NotEmulated
from kernvet.core.caches import cache_folder
from kernvet.core.case import Emulation

BUILDER = "torch.utils.cpp_extension"
NEEDS_GPU = "the extension is written for a GPU, in a way that is not emulated on the CPU"
GPU_SUFFIXES = (".cu", ".hip", ".sycl")
GPU_HEADER = r"(?:(?:ATen|c10)/(?:cuda|hip|cudnn)/|hip/|thrust/|cub/|cutlass/|cu(?:da|blas|dnn|rand|fft|sparse)\w*\.h)"
# An include of a GPU's header, a kernel, or a check that only tensors on a GPU pass.
GPU_CODE = re.compile(
    rf'#\s*include\s*[<"]{GPU_HEADER}|\b__global__\b|(?:CHECK|ASSERTM?)\(\s*[\w.()]+\.is_cuda\(\)\s*[,)&]'
)
# Comments, and conditional blocks, which may well be off: there, the compiler decides.
NOT_SURELY_COMPILED = re.compile(r"//[^\n]*|/\*.*?\*/|#\s*if.*?#\s*endif", re.DOTALL)
MISSING_GPU_HEADER = re.compile(rf"fatal error: '?{GPU_HEADER}")
STATIC_ASSERTION = re.compile(r"error: static[ _]assert")
INCLUDE = re.compile(r'#\s*include\s*[<"]([^>"]+)')
# The options of a compiler that name a folder of headers, and a header that comes ahead of each source.
SEARCHED, FORCED = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path"), ("-include", "--pre-include")
UNKEYED = ("sources", "build_directory", "verbose", "keep_intermediates")  # files count by content, not by path
KEYED_ENVIRONMENT = ("CXX", "CC", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH")
BUILT = "built"  # written last: a folder without this file was left by a build that failed or was killed

Arguments = dict[str, Any]


def install(target: str, waiting: Phase = compilation) -> None:
    """Take over `load` and `load_inline`, whenever their module is imported. `waiting` is for another's build."""
    when_imported(BUILDER, functools.partial(_patch, target.partition(":")[0], waiting))


def observe(emulation: Emulation) -> AbstractContextManager[None]:
    """An extension runs natively, and nothing is counted."""
    return nullcontext()


def classify(error: BaseException) -> bool | None:
    """Of the builds that fail, only one that a static assertion stops is a refusal."""
    if origins.origin(error).module != BUILDER:
        return None
    return STATIC_ASSERTION.search(errors.words(error)) is not None


def _patch(target: str, waiting: Phase, builder: Any) -> None:
    if shutil.which("ninja") is None:  # pip puts it beside the interpreter
        os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    builder._import_module_from_library = _import_library
    builder.load = _reported(_cached(builder, builder.load, target, waiting))
    builder.load_inline = _reported(_cached(builder, builder.load_inline, target, waiting))


def _reported(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def reported(*args: Any, **kwargs: Any) -> Any:
        try:
            extension = load(*args, **kwargs)
        except Exception as error:
            attempts.current().failed(BUILDER, error)
            raise
        attempts.current().built()
        return extension

    return reported


def _cached(builder: Any, build: Callable[..., Any], target: str, waiting: Phase) -> Callable[..., Any]:
    @functools.wraps(build)
    def load(*args: Any, **kwargs: Any) -> Any:
        arguments = inspect.signature(build).bind(*args, **kwargs).arguments
        texts = list(_texts(arguments))
        emulated = target == "cpu" and _needs_gpu(arguments, texts)
        if emulated and not _is_cuda(arguments):
            raise NotEmulated(NEEDS_GPU)
        folder = cache_folder("extensions") / _key(arguments, texts, toolkit.fingerprint() if emulated else target)
        imported = functools.partial(
            _import_library, arguments["name"], str(folder), arguments.get("is_python_module", True)
        )
        with compilation(), open(folder.with_suffix(".lock"), "w") as lock:
            with waiting():
                fcntl.flock(lock, fcntl.LOCK_EX)  # the kernel releases it if this process dies
            if emulated:
                return extensions.load(_project(builder, build, arguments, folder, texts), imported)
            if (folder / BUILT).exists() and not arguments.get("is_standalone"):
                return imported()
            return _build_afresh(builder, build, arguments, folder, target)

    return load


def _build_afresh(builder: Any, build: Callable[..., Any], arguments: Arguments, folder: Path, target: str) -> Any:
    if shutil.which(builder.get_cxx_compiler().split()[0]) is None:
        raise NotEmulated("no C++ compiler is installed")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    builder.JIT_EXTENSION_VERSIONER.entries.pop(arguments["name"], None)  # or torch renames a name that it has seen
    try:
        extension = _build_in(folder, build, arguments)
    except RuntimeError as error:
        if target == "cpu" and MISSING_GPU_HEADER.search(str(error)):
            raise NotEmulated(NEEDS_GPU) from error
        raise
    (folder / BUILT).touch()
    return extension


def _build_in(folder: Path, build: Callable[..., Any], arguments: Arguments) -> Any:
    """torch adds to the lists that it is given, and keeps precompiled headers inside its own installation."""
    own = {
        key: list(value) if isinstance(value, list) else value for key, value in arguments.items() if key != "use_pch"
    }
    return build(**own | {"build_directory": str(folder), "verbose": False})


def _project(builder: Any, build: Callable[..., Any], arguments: Arguments, folder: Path, texts: list[str]) -> Project:
    """torch checks the arguments and writes the files, as it would for a GPU, and is stopped before it compiles."""
    folder.mkdir(exist_ok=True)
    compile, builder._jit_compile = builder._jit_compile, lambda name, sources, *rest, **more: sources
    try:
        sources = tuple(map(os.path.abspath, _build_in(folder, build, arguments)))
    finally:
        builder._jit_compile = compile
    folders = [f"-I{os.path.abspath(path)}" for path in _listed(arguments, "extra_include_paths")]
    host, cuda = _words(arguments, "extra_cflags"), _words(arguments, "extra_cuda_cflags")
    text = "\n".join([*(Path(path).read_text(errors="replace") for path in sources), *texts])
    return Project(arguments["name"], folder, sources, folders + host, folders + cuda, text)


def _import_library(name: str, folder: str, is_python_module: bool) -> Any:
    path = Path(folder, f"{name}.so")
    if not is_python_module:
        torch.ops.load_library(str(path))
        return str(path)
    # pybind11 remembers modules by their full name, so that of each build must differ.
    spec: Any = importlib.util.spec_from_file_location(f"{path.parent.name}.{name}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    origins.extensions.append(module)
    return module


def _needs_gpu(arguments: Arguments, texts: list[str]) -> bool:
    return (
        any(arguments.get(key) for key in ("cuda_sources", "sycl_sources", "with_cuda", "with_sycl"))
        or any(path.endswith(GPU_SUFFIXES) for path in _listed(arguments, "sources"))
        or any(GPU_CODE.search(NOT_SURELY_COMPILED.sub("", text)) for text in texts)
    )


def _is_cuda(arguments: Arguments) -> bool:
    """And an extension, of all that needs a GPU."""
    others = any(arguments.get(key) for key in ("sycl_sources", "with_sycl", "is_standalone"))
    return not others and not any(path.endswith(GPU_SUFFIXES[1:]) for path in _listed(arguments, "sources"))


def _key(arguments: Arguments, texts: list[str], target: str) -> str:
    keyed = sorted((key, repr(value)) for key, value in arguments.items() if key not in UNKEYED)
    machine = [sys.version, os.uname().machine, torch.__version__, target, *map(os.environ.get, KEYED_ENVIRONMENT)]
    if target == "cuda" and torch.cuda.is_available():
        machine.append(str(torch.cuda.get_device_capability()))
    suffixes = [Path(path).suffix for path in _listed(arguments, "sources")]
    linked = [hashlib.sha256(path.read_bytes()).hexdigest() for path in _linked(arguments)]
    return hashlib.sha256(repr((keyed, texts, suffixes, machine, *linked)).encode()).hexdigest()


def _linked(arguments: Arguments) -> list[Path]:
    """The user's objects and archives, which become part of the binary. A shared library is found anew as it loads."""
    flags = _words(arguments, "extra_ldflags")
    named = [Path(word) for word in flags if word.endswith((".o", ".a"))]
    named += [Path(folder, f"lib{name}.a") for folder in _values(flags, ("-L",)) for name in _values(flags, ("-l",))]
    return [path for path in named if os.path.isfile(path)]


def _texts(arguments: Arguments) -> Iterator[str]:
    """The sources, and the user's headers that they include."""
    flags = _words(arguments, "extra_cflags", "extra_cuda_cflags")
    folders = [*map(Path, _listed(arguments, "extra_include_paths")), *map(Path, _values(flags, SEARCHED))]
    seen: set[Path] = set()
    for name in _values(flags, FORCED):
        yield from _with_headers(f'#include "{name}"', Path(), folders, seen)
    for text in _listed(arguments, "cpp_sources") + _listed(arguments, "cuda_sources"):
        yield from _with_headers(text, Path(), folders, seen)
    for path in map(Path, _listed(arguments, "sources")):
        if path.is_file() or path.suffix not in GPU_SUFFIXES:
            yield from _with_headers(path.read_text(errors="replace"), path.parent, folders, seen)


def _with_headers(text: str, beside: Path, folders: list[Path], seen: set[Path]) -> Iterator[str]:
    yield text
    for name in INCLUDE.findall(text):
        for header in ((folder / name).resolve() for folder in (beside, *folders)):
            if header not in seen and header.is_file():
                seen.add(header)
                yield from _with_headers(header.read_text(errors="replace"), header.parent, folders, seen)


def _words(arguments: Arguments, *keys: str) -> list[str]:
    """Flags, as the shell that runs the compiler parts them."""
    line = " ".join(flag for key in keys for flag in _listed(arguments, key))
    try:
        return shlex.split(line)
    except ValueError:  # an open quote, of which the build will complain
        return line.split()


def _values(words: list[str], options: tuple[str, ...]) -> Iterator[str]:
    """Of those options, whether joined to them, after a `=`, or in the next word."""
    for word, following in zip(words, [*words[1:], ""], strict=False):
        yield from (word.removeprefix(name).lstrip("=") or following for name in options if word.startswith(name))


def _listed(arguments: Arguments, key: str) -> list[str]:
    value = arguments.get(key) or []
    return [str(value)] if isinstance(value, str | Path) else list(map(str, value))
