"""A definition at one workload: how it is called, its candidates and its inputs."""

import importlib
import importlib.util
import inspect
import math
import os
import random
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from kernvet.backends.cpp import MISSING_GPU_HEADER
from kernvet.backends.standin.devices import setting
from kernvet.core.aborts import NotEmulated
from kernvet.core.result import BadInput
from kernvet.problems import text
from kernvet.problems.definitions import definition, search, solution
from kernvet.problems.definitions.definition import (
    FLOATS,
    PACKED,
    Definition,
    Operand,
    strings,
)
from kernvet.problems.definitions.solution import Solution
from kernvet.problems.definitions.workloads import Workload
from kernvet.problems.files import File, execute
from kernvet.problems.listing import listing, listing_of
from kernvet.problems.pair import Problem
from kernvet.problems.source import Candidate, Source
from kernvet.problems.text import Unreadable, is_json
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.trees import CallArguments

Shape = tuple[int, ...]
Function = Callable[..., Any]

KEPT_SHAPES = 16  # a timed call must not pay for working them out

MODULE, PACKAGE = "kernvet_candidate", "kernvet_solution"
EXTENSION = "benchmark_kernel"  # as SOL-ExecBench names it, which a source may spell out
COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
FOR_CUDA = {"cuda", "cuda_cpp", "cutlass", "cudnn", "cublas"}
# Python languages that only a GPU runs, each with its module.
GPU_LANGUAGES = {"cute_dsl": "cutlass", "cutile": "cuda.tile", "cudnn_frontend": "cudnn", "tilelang": "tilelang"}
CUDA_FLAGS, LINKER_FLAGS = ["-O3", "--use_fast_math"], ["-lcuda"]  # the format's, for options that leave them out
CUTLASS = "/usr/local/cutlass"  # unless $CUTLASS_DIR says otherwise

INTEGERS = {"bool": (0, 2), "int8": (-128, 128), "uint8": (0, 256)}
WIDE_INTEGERS = (-1024, 1024)
FLOAT8_BOUND = 2.0
# The format has no field for an input's domain. Its harnesses tell that from the name, and definitions rely on them.
POSITIVE = re.compile(r"(.*_)?(rstd|std|var|variance)\d*")
ROTARY = re.compile(r"(?:rope_)?(cos|sin)(?:_cached)?")
WEIGHT = re.compile(r"(weight|.*_(weights?|projs?|weight_matrix))\d*")
BINARY = {"x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask"}
SAYS_BINARY = re.compile(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked")
SHARES = {"attn_weights", "attention_weights", "routing_weights"}
DECAYS = {"A": (-1.0, -0.001), "A_log": (-5.0, -1.0), "A_cumsum": (-0.1, 0.0), "g": (-5.0, 0.0)}
EXPONENTIAL = re.compile(r"\bexp")  # without one, `A` is just the left matrix


# A definition's calling conventions, as models. Both sides give one tensor, or a dict by the outputs' names.


def dtype_of(operand: Operand) -> torch.dtype:
    return torch.float4_e2m1fn_x2 if operand.dtype in PACKED else getattr(torch, operand.dtype)


def shape_of(operand: Operand, axes: Mapping[str, int]) -> Shape:
    shape = operand.sizes(axes)
    return (*shape[:-1], shape[-1] // 2) if shape and operand.dtype in PACKED else shape


class Convention:
    def __init__(self, workload: Workload) -> None:
        self._workload, self._definition = workload, workload.definition
        self._names = list(self._definition.outputs)
        self._layouts = lru_cache(KEPT_SHAPES)(self._work_out)
        self._checked = False

    def reference(self, run: Function) -> nn.Module:
        def forward(*inputs: Any) -> Any:
            outputs = self._named(run(*inputs), inputs)
            if not self._checked and not _is_baseline():  # later calls may be shadow runs, in another dtype
                self._check(outputs, inputs)
            return outputs

        return self._model(forward)

    def candidate(self, called: Function, passes_outputs: bool) -> nn.Module:
        def returning(*inputs: Any) -> Any:
            return self._named(called(*inputs), inputs)

        def writing(*inputs: Any) -> Any:
            # The worker poisons these, and watches the memory around them, as it does all that a call allocates.
            device = _device(inputs)
            outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in self._declared(inputs)]
            called(*inputs, *outputs)
            return outputs[0] if len(outputs) == 1 else dict(zip(self._names, outputs, strict=True))

        model = self._model(writing if passes_outputs else returning)
        if isinstance(called, nn.Module):
            model.add_module("module", called)
        return model

    def takes_outputs(self, function: Function) -> bool:
        """Where no spec says: whether the inputs alone are too few arguments, and the outputs make them up."""
        count = len(self._definition.inputs)
        return not _takes(function, count) and _takes(function, count + len(self._names))

    def _model(self, forward: Any) -> nn.Module:
        named = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in self._definition.inputs]
        model, forward.__signature__ = nn.Module(), inspect.Signature(named)
        vars(model)["forward"] = forward
        return model

    def _named(self, returned: Any, inputs: Sequence[Any]) -> Any:
        """What does not fit the definition is left as it is, for the comparison to describe."""
        if isinstance(returned, Mapping):
            named = {name: returned[name] for name in self._names if name in returned}
        else:
            values = returned if isinstance(returned, list | tuple) else [returned]
            named = dict(zip(self._names, values, strict=True)) if len(values) == len(self._names) else {}
        for name, value in named.items():
            if isinstance(value, int | float):
                named[name] = torch.tensor(
                    value, dtype=dtype_of(self._definition.outputs[name]), device=_device(inputs)
                )
        return returned if not named else named if len(self._names) > 1 else named[self._names[0]]

    def _check(self, outputs: Any, inputs: Sequence[Any]) -> None:
        """A solution is written to the declaration. Held to a reference that departs from it, it would seem wrong."""
        named = outputs if len(self._names) > 1 else {self._names[0]: outputs}
        where = f"{self._definition.path}: the reference"
        for name, (shape, dtype) in zip(self._names, self._declared(inputs), strict=True):
            if not isinstance(named, dict) or not isinstance(found := named.get(name), Tensor):
                raise BadInput(f"{where} must return a tensor or a number for each output: {', '.join(self._names)}.")
            if found.dtype != dtype or (found.shape != shape and dtype is not torch.float4_e2m1fn_x2):
                declared = f"{dtype} {list(shape)}"
                raise BadInput(f"{where} gives {name} as {found.dtype} {list(found.shape)}, declared as {declared}.")
        self._checked = True

    def _declared(self, inputs: Sequence[Any]) -> list[tuple[Shape, torch.dtype]]:
        """A model that was built at one size may be called at another."""
        return self._layouts(tuple([getattr(value, "shape", ()) for value in inputs]))

    def _work_out(self, shapes: tuple[Shape, ...]) -> list[tuple[Shape, torch.dtype]]:
        variables, operands = dict(self._workload.variables), self._definition.inputs.values()
        seen = [pair for each, shape in zip(operands, shapes, strict=True) for pair in _lengths(each, shape)]
        for name in self._workload.sizes:
            if (lengths := [size for axis, size in seen if axis == name]) and variables[name] not in lengths:
                variables[name] = lengths[0]
        axes = self._definition.axes(variables)
        return [(shape_of(operand, axes), dtype_of(operand)) for operand in self._definition.outputs.values()]


def _is_baseline() -> bool:
    """One that is timed may be compiled, or run in a cheaper dtype."""
    return torch.compiler.is_compiling() or torch.is_autocast_enabled(setting.target or "cpu")


def _lengths(operand: Operand, shape: Shape) -> list[tuple[str, int]]:
    unpacked = (*shape[:-1], 2 * shape[-1]) if shape and operand.dtype in PACKED else shape
    return list(zip(operand.shape or (), unpacked, strict=False))


def _device(inputs: Sequence[Any]) -> Any:
    return next((value.device for value in inputs if isinstance(value, Tensor)), setting.target)


def _takes(function: Function, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True


# The candidates of a definition: a solution, or a Python file that defines `run` or `ModelNew`.


def load_candidate(path: str, workload: Workload, seed: int) -> Candidate:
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
    if found.languages & FOR_CUDA and setting.target not in ("cuda", "cpu"):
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
            extra_cflags=strings(options, "cflags", where),
            extra_cuda_cflags=strings(options, "cuda_cflags", where),
            extra_ldflags=strings(options, "ld_flags", where),
            extra_include_paths=[str(folder), *[f"{cutlass}/include", f"{cutlass}/tools/util/include"] * for_cuda],
            with_cuda=for_cuda or None,
        )
    except RuntimeError as error:
        if missing := MISSING_GPU_HEADER.search(str(error)):
            raise NotEmulated(f"a GPU library's headers are not installed ({missing[0]})") from error
        raise


# Inputs, drawn as the format's own harnesses draw them.


def draw(workload: Workload, custom: Callable[..., Any] | None, seed: int) -> list[Any]:
    """In the definition's order, from torch's generator. `seed` is for scalars, which are the same in every draw."""
    definition = workload.definition
    made = _custom(workload, custom) if custom and workload.of_kind("custom") else {}
    made |= workload.scalars | {name: _stored(workload, name) for name in workload.of_kind("safetensors")}
    for name, operand in definition.inputs.items():
        if name not in made and operand.shape is None:
            made[name] = _scalar(operand, random.Random(derive(seed, name)))
        elif name not in made:
            made[name] = _random(definition, name, shape_of(operand, workload.axes))
    if not any(isinstance(value, Tensor) and value.is_meta for value in made.values()):
        with _disable_current_modes():
            workload.require(made)
    return [made[name] for name in definition.inputs]


def _custom(workload: Workload, function: Callable[..., Any]) -> dict[str, Any]:
    made, definition = function(workload.axes | workload.scalars, torch.device("cpu")), workload.definition
    for name in workload.of_kind("custom"):
        if not isinstance(made, Mapping) or name not in made:
            raise BadInput(f"{definition.path}: {definition.custom}() must return a dict that has the input {name}.")
        shape = shape_of(definition.inputs[name], workload.axes)
        if workload.variables != workload.given and tuple(getattr(made[name], "shape", ())) != shape:
            raise BadInput(f"{definition.path}: at these sizes, {definition.custom}() gives {name} another shape.")
    return {name: made[name] for name in workload.of_kind("custom")}


def _stored(workload: Workload, name: str) -> Tensor:
    from safetensors import SafetensorError, safe_open

    workload.require_files()
    source, operand = workload.sources[name], workload.definition.inputs[name]
    where = f"{workload.where} takes {name} from {source['path']}"
    try:
        with _disable_current_modes(), safe_open(source["path"], "pt") as file:
            tensor = file.get_tensor(source["tensor_key"]).clone()
    except (SafetensorError, OSError) as error:
        raise BadInput(f"{where}, which cannot be read: {error}.") from None
    found, declared = (tensor.dtype, list(tensor.shape)), (dtype_of(operand), list(shape_of(operand, workload.axes)))
    if found != declared:
        raise BadInput(f"{where}, where it is {found[0]} {found[1]}. It must be {declared[0]} {declared[1]}.")
    return torch.ops.aten.lift_fresh(tensor)  # as torch.tensor() does, so that a run without memory can take it over


def _scalar(operand: Operand, dice: random.Random) -> bool | int | float:
    if operand.dtype in (*FLOATS, *PACKED):
        return dice.gauss()
    number = dice.randrange(*INTEGERS.get(operand.dtype, WIDE_INTEGERS))
    return bool(number) if operand.dtype == "bool" else number


def _random(definition: Definition, name: str, shape: Shape) -> Tensor:
    operand = definition.inputs[name]
    dtype = dtype_of(operand)
    if operand.dtype in PACKED:
        return torch.randint(256, shape, dtype=torch.uint8).view(dtype)
    if operand.dtype not in FLOATS:
        return torch.randint(*INTEGERS.get(operand.dtype, WIDE_INTEGERS), shape, dtype=dtype)
    if dtype.itemsize == 1:
        return torch.randn(shape).clamp(-FLOAT8_BOUND, FLOAT8_BOUND).to(dtype)
    return _floats(definition, name, shape, dtype)


def _floats(definition: Definition, name: str, shape: Shape, dtype: torch.dtype) -> Tensor:
    """A norm's weight and bias are drawn too: with ones and zeros, a solution that ignores them would pass."""
    said = definition.inputs[name].description.lower()
    causal = name in ("attention_mask", "causal_mask") or ("attention mask" in said and "causal" in said)
    if causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu(1)
    if name in BINARY or (name.endswith("_mask") and SAYS_BINARY.search(said)):
        return torch.bernoulli(torch.empty(shape, dtype=dtype), 0.5)
    if name in DECAYS and EXPONENTIAL.search(definition.reference):
        steps = torch.empty(shape, dtype=dtype).uniform_(*DECAYS[name])
        return steps.cumsum(-1) if name == "A_cumsum" else steps
    normal = torch.randn(shape, dtype=dtype)
    if rotary := ROTARY.fullmatch(name):
        return getattr(normal, rotary[1])()
    if POSITIVE.fullmatch(name):
        return normal.abs() + 0.1
    if (
        name in SHARES
        or ("softmax" in said and "output" in said)
        or (name, definition.op_type) == ("probs", "sampling")
    ):
        return normal.softmax(-1)
    return normal / math.sqrt(shape[-1] or 1) if len(shape) > 1 and WEIGHT.fullmatch(name) else normal


# The source.


class DefinitionSource(Source):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._workload = workload = workload_of(problem)
        defined, filename = workload.definition, os.path.abspath(problem.path)
        found = listing_of(filename, text.register(filename, defined.reference))
        roots = {"run", defined.custom or "run"}
        self._file = file = execute(found.statements({}, {}), problem.path, "kernvet_problem", {}, roots, problem.seed)
        if missing := sorted(name for name in roots if not callable(file.names.get(name))):
            raise BadInput(f"{problem.path}: the reference defines no function {missing[0]}.")
        unread = (f"the constraint `{each}` was not checked, and its axes were not varied" for each in defined.unread)
        self.module, self.notes, self.named = file.module, (*file.notes, *unread), found.named
        self.given, self.config = workload.sizes, workload.variables

    @classmethod
    def reducible(cls, problem: Problem) -> Mapping[str, int | str]:
        return workload_of(problem).sizes

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        return Convention(self._workload).reference(self._file.names["run"])

    def candidate(self, path: str) -> Candidate:
        return load_candidate(path, self._workload, self.problem.seed)

    def inputs(self, seed: int) -> CallArguments:
        seed_all(seed)
        custom = self._file.names.get(self._workload.definition.custom or "")
        return tuple(draw(self._workload, custom, self.problem.seed)), {}


def workload_of(problem: Problem) -> Workload:
    if (fields := problem.workload) is None:
        first, *others = search.problems_of(problem)
        if others:
            raise BadInput(f"{problem.path} has {len(others) + 1} workloads. Use `kernvet check`, which judges each.")
        fields = first.workload or {}
    return Workload(definition.read(problem.path), fields, problem.overrides)
