"""A definition: axes, the inputs and outputs that they shape, constraints, and the reference's source."""

import ast
import json
import keyword
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from kernvet.core.result import BadInput
from kernvet.problems.text import read as read_text

Document = dict[str, Any]

NOUNS = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}
REQUIRED: Any = object()

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs, "len": len}
METHODS = {"item", "sum", "min", "max", "all", "any", "numel", "size", "dim"}  # of an input
MOST_BITS = 256  # of a power: no size comes near, and 9 ** 9 ** 9 would never end
MOST_NODES = 256  # which also bounds the depth
KEPT_TREES = 256
FLOATS = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
PACKED = ("float4_e2m1", "float4_e2m1fn_x2")  # two values a byte
DTYPES = (*FLOATS, *PACKED, "int64", "int32", "int16", "int8", "uint8", "bool")

Axes = dict[str, int]


# A JSON document, and its fields with an error that names the place.


def read_document(path: str) -> Document:
    return parse_document(read_text(path), path)


def parse_document(body: str, path: str, first_line: int = 1) -> Document:
    try:
        document = json.loads(body)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{first_line + error.lineno - 1} is not JSON: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise BadInput(f"{path}:{first_line} is nested too deeply, or has a number that is too long.") from None
    if not isinstance(document, dict):
        raise BadInput(f"{path}:{first_line} is not a JSON object.")
    return document


def field(document: Any, name: str, kind: type, where: str, default: Any = REQUIRED) -> Any:
    """A null counts as absent."""
    if not isinstance(document, dict):
        raise BadInput(f"{where} must be an object.")
    if (value := document.get(name)) is None:
        if default is REQUIRED:
            raise BadInput(f"{where} has no `{name}`.")
        return default
    if type(value) is not kind:
        raise BadInput(f"{where}: `{name}` must be {NOUNS[kind]}.")
    return value


def strings(document: Any, name: str, where: str) -> list[str]:
    found = field(document, name, list, where, [])
    if not all(isinstance(item, str) for item in found):
        raise BadInput(f"{where}: `{name}` must be a list of strings.")
    return found


# Computed axes and constraints. Their syntax tree is walked, so that no text in a JSON file runs in the judge.


class Unknown(Exception):
    """The text is not an expression of the kind that is understood here."""


def names_in(text: str) -> set[str]:
    """Also of a text that is not understood."""
    return set(re.findall(r"[^\W\d]\w*", text))


def is_understood(text: str, names: set[str]) -> bool:
    try:
        return all(node.id in names | FUNCTIONS.keys() for node in ast.walk(_tree(text)) if isinstance(node, ast.Name))
    except Unknown:
        return False


def evaluate(text: str, values: Mapping[str, Any]) -> Any:
    """Raises Unknown, or whatever the arithmetic raises."""
    return _value(_tree(text), values)


@lru_cache(maxsize=KEPT_TREES)
def _tree(text: str) -> ast.expr:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Unknown from None
    nodes = list(ast.walk(tree))
    if len(nodes) > MOST_NODES or not all(map(_is_allowed, nodes)):
        raise Unknown
    return tree


def _is_allowed(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value):
            return isinstance(value, int | float)
        case ast.Attribute(_, name):
            return name == "shape" or name in METHODS
        case ast.Call(ast.Name(name)):
            return name in FUNCTIONS
    plain = ast.Name | ast.Load | ast.BinOp | ast.UnaryOp | ast.Compare | ast.BoolOp | ast.boolop | ast.Subscript
    return isinstance(node, plain | ast.Call) or type(node) in OPERATORS


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in values:
            return values[name]
        case ast.UnaryOp(op, operand):
            return OPERATORS[type(op)](_value(operand, values))
        case ast.BinOp(left, op, right):
            return _arithmetic(op, _value(left, values), _value(right, values))
        case ast.BoolOp(op, parts):
            return (all if isinstance(op, ast.And) else any)(_value(part, values) for part in parts)
        case ast.Compare(first, ops, others):
            sides = [_value(side, values) for side in (first, *others)]
            steps = [OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops)]
            return steps[0] if len(steps) == 1 else all(steps)
        case ast.Subscript(whole, index):
            return _value(whole, values)[_value(index, values)]
        case ast.Attribute(owner, name):
            return getattr(_value(owner, values), name)
        case ast.Call(called, args):
            function = FUNCTIONS[called.id] if isinstance(called, ast.Name) else _value(called, values)
            return function(*(_value(arg, values) for arg in args))
    raise Unknown


def _arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    whole = isinstance(left, int) and isinstance(right, int)
    if whole and isinstance(op, ast.Pow) and (left.bit_length() - 1) * right > MOST_BITS:
        raise OverflowError("the power is too large")
    return OPERATORS[type(op)](left, right)


# The definition itself.


@dataclass(frozen=True)
class Operand:
    shape: tuple[str, ...] | None  # None for a Python scalar
    dtype: str
    description: str

    def sizes(self, axes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(axes[name] if name in axes else int(name) for name in self.shape or ())


@dataclass(frozen=True)
class Definition:
    path: str
    name: str
    op_type: str
    constants: Axes
    variables: tuple[str, ...]
    computed: dict[str, str]  # each after those that it reads
    inputs: dict[str, Operand]
    outputs: dict[str, Operand]
    constraints: tuple[str, ...]
    reference: str
    custom: str | None  # the function in the reference that makes inputs

    @property
    def axis_names(self) -> set[str]:
        return {*self.constants, *self.variables, *self.computed}

    @property
    def unread(self) -> list[str]:
        """The constraints that are prose, or code of another kind."""
        known = self.axis_names | self.inputs.keys()
        return [text for text in self.constraints if not is_understood(text, known)]

    def axes(self, variables: Mapping[str, int]) -> Axes:
        axes = self.constants | dict(variables)
        for name, text in self.computed.items():
            value = self._evaluate(text, axes)
            if not isinstance(value, int | float) or value < 0 or value % 1 != 0:
                raise BadInput(f"{self.path}: the axis {name} = {text} comes to {value}, which is not a size.")
            axes[name] = int(value)
        return axes

    def sources(self, names: set[str]) -> set[str]:
        """These names, and the axes that they are computed from."""
        found = set(names)
        for name, text in reversed(self.computed.items()):
            found |= names_in(text) if name in found else set()
        return found

    def broken(self, values: Mapping[str, Any]) -> str | None:
        """The first constraint that does not hold. One that names an input is tried only if `values` has it."""
        known = (text for text in self.constraints if is_understood(text, set(values)))
        return next((text for text in known if not self._evaluate(text, values, bool)), None)

    def _evaluate(self, text: str, values: Mapping[str, Any], then: Any = lambda value: value) -> Any:
        try:
            return then(evaluate(text, values))
        except Exception as error:
            raise BadInput(f"{self.path}: `{text}` cannot be computed: {error}".rstrip(": ") + ".") from None


def is_definition(document: Document) -> bool:
    return "axes" in document and "reference" in document


def read(path: str) -> Definition:
    document = read_document(path)
    if "spec" in document and not is_definition(document):
        wanted = field(document, "definition", str, path, "its own")
        raise BadInput(f"{path} is a solution, and the problem must be a definition: {wanted}.")
    constants, variables, computed = _axes(field(document, "axes", dict, path), path)
    names = {*constants, *variables, *computed}
    inputs, outputs = (_operands(document, side, names, path) for side in ("inputs", "outputs"))
    if not outputs:
        raise BadInput(f"{path} has no outputs, so there is nothing to compare.")
    if unfit := [name for name in inputs if not name.isidentifier() or keyword.iskeyword(name) or name in names]:
        raise BadInput(f"{path}: the input {unfit[0]!r} needs a name that an argument can have, and that no axis has.")
    return Definition(
        path,
        field(document, "name", str, path),
        field(document, "op_type", str, path, ""),
        constants,
        variables,
        _in_order(computed, names, path),
        inputs,
        outputs,
        tuple(strings(document, "constraints", path)),
        field(document, "reference", str, path),
        field(document, "custom_inputs_entrypoint", str, path, "") or None,
    )


def _axes(axes: Document, path: str) -> tuple[Axes, tuple[str, ...], dict[str, str]]:
    constants, variables, computed = {}, [], {}
    for name, axis in axes.items():
        match field(axis, "type", str, where := f"{path}: the axis {name}"):
            case "const":
                constants[name] = field(axis, "value", int, where)
            case "var":
                variables.append(name)
            case "expr":
                computed[name] = field(axis, "expression", str, where)
            case other:
                raise BadInput(f"{where} has the type {other!r}. It must be const, var or expr.")
    return constants, tuple(variables), computed


def _in_order(computed: dict[str, str], names: set[str], path: str) -> dict[str, str]:
    for name, text in computed.items():
        if not is_understood(text, names):
            raise BadInput(f"{path}: the axis {name} = {text} is not arithmetic on numbers and other axes.")
    reads = {name: names_in(text) & computed.keys() for name, text in computed.items()}
    try:
        return {name: computed[name] for name in TopologicalSorter(reads).static_order()}
    except CycleError as cycle:
        raise BadInput(f"{path}: the axis {cycle.args[1][0]} is computed from itself.") from None


def _operands(document: Document, side: str, axes: set[str], path: str) -> dict[str, Operand]:
    named = field(document, side, dict, path).items()
    return {name: _operand(fields, axes, f"{path}: the {side[:-1]} {name}") for name, fields in named}


def _operand(fields: Any, axes: set[str], where: str) -> Operand:
    if (dtype := field(fields, "dtype", str, where)) not in DTYPES:
        raise BadInput(f"{where} has the dtype {dtype!r}. It must be one of: {', '.join(DTYPES)}.")
    listed = field(fields, "shape", list, where, None)
    shape = None if listed is None else tuple(map(str, listed))
    if unknown := [name for name in shape or () if name not in axes and not name.isdecimal()]:
        raise BadInput(f"{where} has {unknown[0]} in its shape, which is not an axis.")
    return Operand(shape, dtype, field(fields, "description", str, where, ""))
