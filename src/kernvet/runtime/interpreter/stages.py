"""Runs the stages of Triton's real compiler, and says what they add up to. This is the forked child's work."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable
from typing import Any

import torch
import triton
from triton._C.libtriton import get_cache_invalidating_env_vars, ir
from triton.compiler import ASTSource
from triton.compiler.errors import CompilationError
from triton.runtime.errors import PTXASError
from triton.runtime.jit import JITFunction, create_function_from_signature

from kernvet.runtime.caches import cache_folder
from kernvet.runtime.interpreter import conversion, opinions, samples, target
from kernvet.runtime.interpreter.opinions import Opinion
from kernvet.targets import KIB, TARGETS

MAX_THREADS = 1024  # of one program, on every target
MAX_TENSOR_MEMORY = 512  # columns, on the targets that have any
_REFUSALS = ("error encountered during parsing", "PassManager::run failed")  # of the verifier, and of a later pass
_PTXAS_REFUSAL = re.compile(r"ptxas.*\b(?:error|fatal) +: (?!.*(?:[Mm]emory allocation|[Oo]ut of memory|file))(.+)")
_PASS_REFUSAL = re.compile(r"error: (?!Failures have been detected)(.+)")

Needs = dict[str, int]


def judge(
    kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None, printed: Callable[[], str]
) -> Opinion:
    """Without the `name` of a target, only the front end is asked. `printed` is what the compiler has written."""
    functions = conversion.leave_the_interpreter()
    try:
        needs = _compile(kernel, args, kwargs, name)
    except (CompilationError, RuntimeError, PTXASError) as error:
        said = _refusal(error, printed())
        # A rejection counts only if the compiler, set up this way, accepts a kernel that is known to be valid.
        _compile(samples.control, (torch.empty(1),), {}, name if not isinstance(error, CompilationError) else None)
        found = opinions.rejection(error, kernel, functions, said, name or "")
        return Opinion(rejection=found.rejection, passed_over=found.passed_over or isinstance(error, PTXASError))
    if name is None:
        return Opinion(accepted=f"{kernel.__name__}: accepted by the compiler's front end")
    if lack := _lack(needs, TARGETS[name]):
        where = opinions.place(kernel)
        return Opinion(rejection=f"{kernel.__name__} does not fit {name}: it needs {lack} ({where})", passed_over=True)
    return Opinion(accepted=f"{kernel.__name__}: {_size(needs['shared'])} of {_size(TARGETS[name])} shared memory")


def _refusal(error: Exception, printed: str) -> str:
    """Why the compiler refused. An error that is no refusal, such as a tool that would not run, is raised again."""
    if isinstance(error, PTXASError):
        if found := _PTXAS_REFUSAL.search(str(error)):
            return f"ptxas: {found[1]}"
    elif isinstance(error, CompilationError) or any(text in str(error) for text in _REFUSALS):
        return found[1] if (found := _PASS_REFUSAL.search(printed)) else "its operations do not verify"
    raise error


def _compile(kernel: JITFunction, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None) -> Needs:
    backend = target.backend()
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*args, **kwargs)
    options, signature, constants, attributes = kernel._pack_args(backend, kwargs, *bound)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    source = ASTSource(kernel, signature, constants, attributes)
    functions = backend.get_codegen_implementation(options)
    module = source.make_ir(backend.target, options, functions, backend.get_module_map(), context)
    if name is None:
        return {}
    tools = f"{triton.__version__} {triton.__file__} {backend.hash()} {get_cache_invalidating_env_vars()}"
    key = hashlib.sha256(f"{tools} {name} {options} {module}".encode()).hexdigest()
    return _remembered(key, lambda: _lower(module, source, options, TARGETS[name]))


def _lower(module: Any, source: ASTSource, options: Any, shared: int) -> Needs:
    """Triton's own `compile` would first hash all of its own binary, which takes longer than a small kernel does."""
    backend = target.backend()
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, source.language)
    metadata = {"target": backend.target, **vars(options)}
    for stage in stages.values():
        module = stage(module, metadata)
        needs = {
            "shared": metadata.get("shared") or 0,
            "threads": metadata["num_warps"] * backend.target.warp_size,
            "columns": metadata.get("tmem_size") or 0,
        }
        if _lack(needs, shared):  # the kernels that do not fit are the slowest to assemble
            break
    return needs


def _lack(needs: Needs, shared: int) -> str | None:
    if needs["shared"] > shared:
        return f"{_size(needs['shared'])} of shared memory, and the limit is {_size(shared)}"
    if needs["threads"] > MAX_THREADS:
        return f"{needs['threads']} threads, and the limit is {MAX_THREADS}"
    if needs["columns"] > MAX_TENSOR_MEMORY:
        return f"{needs['columns']} columns of tensor memory, and the limit is {MAX_TENSOR_MEMORY}"
    return None


def _size(count: int) -> str:
    return f"{count} B" if count < KIB else f"{count / KIB:.5g} KiB"


def _remembered(key: str, find: Callable[[], Needs]) -> Needs:
    file = cache_folder("compiled") / key
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(file.read_text()))
    needs = find()
    with contextlib.suppress(OSError):
        (draft := file.with_suffix(f".{os.getpid()}")).write_text(json.dumps(needs))
        draft.replace(file)
    return needs
