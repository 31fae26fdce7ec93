"""A workload: a value for each `var` axis, and where each input comes from."""

import math
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from kernvet.core.result import BadInput
from kernvet.problems.definitions.definition import (
    FLOATS,
    Axes,
    Definition,
    Document,
    field,
    names_in,
    parse_document,
)
from kernvet.problems.text import read as read_text
from kernvet.space.config import digest

LARGEST_FILE = 2**28  # a dataset's traces, which hold workloads too, have their logs in them
KINDS = ("random", "scalar", "safetensors", "custom")
TOLERANCE = 1e-2  # the format's own, for a workload that gives none
TRACE_FOLDER = "FLASHINFER_TRACE_DIR"  # where SOL-ExecBench looks for stored inputs


def read(path: str, definition: Definition) -> list[Document]:
    """Each as a Problem carries it, so that oracle and worker need not read this file."""
    found: dict[str, Document] = {}
    for number, text in enumerate(read_text(path, LARGEST_FILE).split("\n"), 1):
        line = parse_document(text, path, number) if text.strip() else None
        if line is not None and line.get("definition", definition.name) == definition.name:
            workload = _workload(line.get("workload", line), path, f"{path}:{number}")
            if found.setdefault(workload["uuid"], workload) != workload:
                raise BadInput(f"{path}:{number}: another workload has the uuid {workload['uuid']}.")
    if not found:
        raise BadInput(f"{path} holds no workload of {definition.name}.")
    return list(found.values())


def _workload(fields: Any, path: str, where: str) -> Document:
    axes, inputs = field(fields, "axes", dict, where), field(fields, "inputs", dict, where, {})
    return {
        "uuid": field(fields, "uuid", str, where, "") or digest({"axes": axes, "inputs": inputs}),
        "file": f"./{path}" if path.startswith("-") else path,
        "axes": axes,
        "inputs": {name: _source(source, path, f"{where}: the input {name}") for name, source in inputs.items()},
        "tolerance": field(fields, "tolerance", dict, where, {}),
    }


def _source(source: Any, path: str, where: str) -> Document:
    if (kind := field(source, "type", str, where)) not in KINDS:
        raise BadInput(f"{where} has the type {kind!r}. It must be one of: {', '.join(KINDS)}.")
    if kind == "scalar":
        if not isinstance(source.get("value"), int | float):
            raise BadInput(f"{where} needs a `value` that is a number, true or false.")
        return {"type": kind, "value": source["value"]}
    if kind == "safetensors":
        named, key = (field(source, name, str, where) for name in ("path", "tensor_key"))
        return {"type": kind, "path": next(filter(os.path.isfile, _places(named, path)), named), "tensor_key": key}
    return {"type": kind}


def _places(named: str, workloads: str) -> Iterator[str]:
    """The path is relative to a dataset's root, which the file does not name."""
    parts = Path(named).parts
    yield from (os.path.join(folder, named) for folder in Path(os.path.abspath(workloads)).parents)
    if root := os.environ.get(TRACE_FOLDER):
        yield from (os.path.abspath(os.path.join(root, *parts[start:])) for start in range(len(parts)))


def tolerances(workload: Mapping[str, Any]) -> tuple[float, float]:
    """Its atol and rtol."""
    atol, rtol = (workload["tolerance"].get(name, TOLERANCE) for name in ("max_atol", "max_rtol"))
    if not all(type(value) in (int, float) and 0 <= value < math.inf for value in (atol, rtol)):
        raise BadInput(f"{_place(workload)}: `max_atol` and `max_rtol` must be numbers, and not negative.")
    return float(atol), float(rtol)


def _place(workload: Mapping[str, Any]) -> str:
    return f"{workload['file']}: the workload {workload['uuid']}"


class Workload:
    """With its definition, and other values for some axes. Raises BadInput unless they all agree."""

    def __init__(self, definition: Definition, fields: Mapping[str, Any], overrides: Mapping[str, str]) -> None:
        self.definition, self.where = definition, _place(fields)
        self.sources: dict[str, Document] = {name: {"type": "random"} for name in definition.inputs} | fields["inputs"]
        self.given = {name: self._size(fields["axes"], name) for name in definition.variables}
        self.variables = self.given | {name: self._override(name, text) for name, text in overrides.items()}
        self.axes = definition.axes(self.variables)
        self._check_sources()
        for name, size in definition.constants.items():
            if fields["axes"].get(name, size) != size:
                raise BadInput(f"{self.where} has {name}={fields['axes'][name]}, and its definition {size}.")
        self.require({})

    def of_kind(self, kind: str) -> dict[str, Document]:
        return {name: source for name, source in self.sources.items() if source["type"] == kind}

    @property
    def scalars(self) -> dict[str, Any]:
        return {name: source["value"] for name, source in self.of_kind("scalar").items()}

    @cached_property
    def sizes(self) -> Axes:
        """The axes that may be given other values, with those that they have in the file.

        Only those that a call's inputs show: the shape of an output that is passed in must follow from them.
        """
        definition, stored = self.definition, [self.definition.inputs[name] for name in self.of_kind("safetensors")]
        if any(operand.dtype not in FLOATS for operand in stored):  # indices and offsets may point along any axis
            return {}
        held = {axis for operand in stored for axis in operand.shape or ()}
        held |= {name for text in definition.unread for name in names_in(text)}
        counts = {value for value in self.scalars.values() if type(value) is int}  # which may well be an axis's length
        held |= {name for name, size in definition.axes(self.given).items() if size in counts}
        shown = {axis for operand in definition.inputs.values() for axis in operand.shape or ()}
        return {name: size for name, size in self.given.items() if name in shown - definition.sources(held)}

    def require(self, inputs: Mapping[str, Any]) -> None:
        if text := self.definition.broken(self.axes | self.scalars | dict(inputs)):
            sizes = ", ".join(f"{name}={size}" for name, size in self.variables.items())
            raise BadInput(f"{self.where} breaks the constraint `{text}`" + (f", at {sizes}." if sizes else "."))

    def require_files(self) -> None:
        for name, source in self.of_kind("safetensors").items():
            if not os.path.isfile(source["path"]):
                advice = f"It was looked for below each folder that holds the workloads, and ${TRACE_FOLDER}"
                raise BadInput(f"{self.where} takes {name} from {source['path']}: no such file. {advice}.")

    def _size(self, axes: Document, name: str) -> int:
        if (size := field(axes, name, int, f"{self.where}: axes")) < 0:
            raise BadInput(f"{self.where} has {name}={size}, which is not a size.")
        return size

    def _override(self, name: str, text: str) -> int:
        if name not in self.given:
            known = ", ".join(self.given) or "none"
            raise BadInput(f"--set {name}: {self.definition.path} has no such `var` axis. It has: {known}.")
        if not text.isdecimal():
            raise BadInput(f"--set {name}={text}: an axis takes a whole number.")
        return int(text)

    def _check_sources(self) -> None:
        definition = self.definition
        if unknown := [name for name in self.sources if name not in definition.inputs]:
            raise BadInput(f"{self.where} has the input {unknown[0]}, and {definition.path} does not.")
        if self.of_kind("custom") and not definition.custom:
            raise BadInput(f"{self.where} has custom inputs, and {definition.path} no `custom_inputs_entrypoint`.")
