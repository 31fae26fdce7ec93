"""A definition at one workload. Its inputs are drawn as the format's own harnesses draw them."""

import math
import os
import random
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from kernvet.core.result import BadInput
from kernvet.problems import text
from kernvet.problems.definitions import candidates, definition, search
from kernvet.problems.definitions.definition import FLOATS, PACKED, Definition, Operand
from kernvet.problems.definitions.models import Convention, Shape, dtype_of, shape_of
from kernvet.problems.definitions.workloads import Workload
from kernvet.problems.files import execute
from kernvet.problems.listing import listing_of
from kernvet.problems.pair import Problem
from kernvet.problems.source import Candidate, Source
from kernvet.tensors.seeds import derive, seed_all
from kernvet.tensors.trees import CallArguments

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
        return candidates.load(path, self._workload, self.problem.seed)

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
