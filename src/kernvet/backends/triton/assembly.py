"""Inline PTX: straight-line code on registers. To add an instruction, give it a row in one of the tables.

A register is an array of uint64, with one element for each time that the code runs.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import triton.language as tl

from kernvet.backends import meter
from kernvet.backends.triton import formats, ptx
from kernvet.backends.triton.device import device, source_line
from kernvet.backends.triton.values import Handle, expanded
from kernvet.core.aborts import NotEmulated

Function = Callable[..., np.ndarray]

REGISTER_BITS = 32  # Triton packs narrower elements into registers of this size
_FLOATS = {"f16": tl.float16, "bf16": tl.bfloat16, "f32": tl.float32, "f64": tl.float64}
_FLOATS |= {"e4m3": tl.float8e4nv, "e5m2": tl.float8e5}
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])  # by code; the bit above is the sign
_TYPE = re.compile(r"([bsu](?:8|16|32|64)|f16|bf16|f32|f64|e4m3|e5m2|e2m1)(x2)?")
_LEAST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126, "f32": 2.0**-126, "f64": 2.0**-1022}
_LARGEST = {"f16": 65504.0, "bf16": (2 - 2.0**-7) * 2.0**127}  # the narrower formats always saturate


class _Unknown(Exception):
    """Something that the tables lack."""


class _Type(NamedTuple):
    name: str
    parts: int  # the elements in a register

    @property
    def bits(self) -> int:
        return {"e4m3": 8, "e5m2": 8, "e2m1": 4}.get(self.name) or int(self.name.lstrip("bfsu"))

    @property
    def is_float(self) -> bool:
        return self.name in _FLOATS or self.name == "e2m1"


def _permute(a: np.ndarray, b: np.ndarray, selector: np.ndarray) -> np.ndarray:
    """Each nibble picks one of eight bytes, or with its top bit, that byte's sign."""
    pool, result = (b << 32) | a, np.zeros_like(a | b | selector)
    for place in range(4):
        nibble = selector >> 4 * place
        byte = (pool >> 8 * (nibble & 7)) & 0xFF
        result |= np.where(nibble & 8, 0xFF * (byte >> 7), byte) << 8 * place
    return result


def _look_up(a: np.ndarray, b: np.ndarray, c: np.ndarray, table: np.ndarray) -> np.ndarray:
    rows = ((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in range(8))
    return sum((bits * ((table >> row) & 1) for row, bits in enumerate(rows)), np.zeros_like(a))


# On float64, and rounded once to the instruction's type. So the approximate ones are more accurate than a GPU's.
_REAL: dict[str, Function] = {
    "tanh": np.tanh,
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": formats.fma,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
}
_REAL_MODIFIERS = {"approx", "full", "rn", "ftz"}

# On 64-bit integers of the instruction's signedness, and cut to its width. The key has all of the modifiers.
_WHOLE: dict[str, Function] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "add": np.add,
    "sub": np.subtract,
    "mul.lo": np.multiply,
    "mad.lo": lambda a, b, c: a * b + c,
    "min": np.minimum,
    "max": np.maximum,
    "prmt": _permute,
    "lop3": _look_up,
    "shf.l.wrap": lambda low, high, by: ((high << 32 | low) << (by & 31)) >> 32,
    "shf.r.wrap": lambda low, high, by: (high << 32 | low) >> (by & 31),
}
_TO_WHOLE: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_CONVERSION_MODIFIERS = {"rn", "rz", "ftz", "relu", "satfinite", *_TO_WHOLE}
_IDLE = ("griddepcontrol.",)  # launches never overlap here


def run(text: str, constraints: str, operands: Sequence[Handle], types: Sequence[tl.dtype], pack: int) -> list[Handle]:
    """Each run of the code takes `pack` neighbouring elements of every operand."""
    shape = operands[0].shape if operands else ()
    width, size = max((len(x.lanes) for x in operands), default=1), operands[0].size if operands else 1
    inputs = [register for x in operands for register in _packed(expanded(x.lanes, (width, *shape)), pack)]
    counts = [-(-pack * _bits(t) // max(REGISTER_BITS, _bits(t))) for t in types]
    machine = _Machine({f"${sum(counts) + i}": register for i, register in enumerate(inputs)})
    try:
        if not re.fullmatch(rf"(=&?\w,){{{sum(counts)}}}([a-z],){{{len(inputs)}}}", "".join(constraints.split()) + ","):
            raise _Unknown(f'the constraints "{constraints}"')
        for statement in ptx.statements(text):
            device.ticks += meter.CHECKED_OP + size * meter.SPECIAL_ELEMENT
            machine.execute(statement)
        outputs = (expanded(machine.output(f"${i}"), (width, -(-size // pack))) for i in range(sum(counts)))
        lanes = [
            _unpacked([next(outputs) for _ in range(n)], t.scalar, pack) for n, t in zip(counts, types, strict=True)
        ]
    except _Unknown as what:
        raise NotEmulated(f"the inline assembly at {source_line()} needs a GPU, for {what}") from None
    return [Handle(x[:, :size].reshape(width, *shape), t.scalar, shape) for x, t in zip(lanes, types, strict=True)]


def _bits(dtype: tl.dtype) -> int:
    return 8 * formats.storage(dtype.scalar).itemsize


def _packed(lanes: np.ndarray, pack: int) -> list[np.ndarray]:
    bits, flat = 8 * lanes.itemsize, lanes.view(f"u{lanes.itemsize}").reshape(len(lanes), -1)
    groups = np.pad(flat, ((0, 0), (0, -flat.shape[1] % pack))).reshape(len(lanes), -1, pack).astype(np.uint64)
    each = min(pack, max(REGISTER_BITS // bits, 1))
    return [_joined([groups[..., i] for i in range(first, first + each)], bits) for first in range(0, pack, each)]


def _unpacked(registers: list[np.ndarray], dtype: tl.dtype, pack: int) -> np.ndarray:
    storage = formats.storage(dtype)
    parts = [part for register in registers for part in _cut(register, _bits(dtype), pack // len(registers))]
    return np.stack(parts, axis=-1).astype(f"u{storage.itemsize}").view(storage).reshape(len(parts[0]), -1)


def _cut(register: np.ndarray, bits: int, count: int) -> list[np.ndarray]:
    """The lowest part first."""
    return [(register >> bits * i) & (2**bits - 1) for i in range(count)]


def _joined(parts: Sequence[np.ndarray], bits: int) -> np.ndarray:
    return sum(((part & (2**bits - 1)) << bits * i for i, part in enumerate(parts)), np.zeros((1, 1), np.uint64))


class _Machine:
    def __init__(self, registers: dict[str, np.ndarray]) -> None:
        self._registers = registers
        self._has_worked = False

    def output(self, name: str) -> np.ndarray:
        """Code that computes nothing must still name an output."""
        return self._read(name if self._has_worked else "0", _Type("b64", 1))

    def execute(self, statement: ptx.Statement) -> None:
        if statement.opcode.startswith(_IDLE):
            return
        name, *words = statement.opcode.split(".")
        types = [_Type(found[1], 2 if found[2] else 1) for word in words if (found := _TYPE.fullmatch(word))]
        modifiers = [word for word in words if not _TYPE.fullmatch(word)]
        if not (operation := _operation(name, types, modifiers)):
            raise _Unknown(statement.opcode)
        target, *sources = statement.operands
        self._write(target, operation(*(self._read(source, types[-1]) for source in sources)), types[0])
        self._has_worked = True

    def _read(self, operand: str | list[str], kind: _Type) -> np.ndarray:
        if isinstance(operand, list):
            return _joined([self._read(part, kind) for part in operand], kind.bits // len(operand))
        return self._registers[operand] if operand in self._registers else _literal(operand, kind)

    def _write(self, operand: str | list[str], value: np.ndarray, kind: _Type) -> None:
        names = operand if isinstance(operand, list) else [operand]
        parts = _cut(value, kind.bits // len(names), len(names)) if len(names) > 1 else [value]
        self._registers.update(zip(names, parts, strict=True))


def _literal(text: str, kind: _Type) -> np.ndarray:
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}" if kind.bits < 64 else r"0[dD][0-9a-fA-F]{16}", text):
        return np.array([[int(text[2:], 16)]], np.uint64)
    if kind.is_float and re.fullmatch(r"-?\d+\.\d*([eE][-+]?\d+)?", text):
        return _encoded(np.array([[float(text)]]), kind, [])
    if re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0[bB][01]+|[1-9]\d*|0)U?", text) and (text == "0" or not kind.is_float):
        return np.array([[int(text.removesuffix("U"), 0) % 2**64]], np.uint64)
    raise _Unknown(f"the operand {text}")


def _operation(name: str, types: list[_Type], modifiers: Collection[str]) -> Function | None:
    """From registers to a register."""
    if name == "cvt" and len(types) == 2 and set(modifiers) <= _CONVERSION_MODIFIERS:
        return lambda *sources: _converted(sources, types[1], types[0], modifiers)
    if len(types) != 1:
        return None
    kind = types[0]
    if name == "mov" and not modifiers:
        return lambda source: source
    if kind.is_float and name in _REAL and set(modifiers) <= _REAL_MODIFIERS:

        def real(*sources: np.ndarray) -> np.ndarray:
            columns = zip(*(_elements(source, kind, modifiers) for source in sources), strict=True)
            return _joined([_encoded(_REAL[name](*column), kind, modifiers) for column in columns], kind.bits)

        return real
    if not kind.is_float and kind.parts == 1 and (whole := _WHOLE.get(".".join([name, *modifiers]))):
        return lambda *sources: _encoded(whole(*(_decoded(source, kind) for source in sources)), kind, [])
    return None


def _converted(sources: Sequence[np.ndarray], source: _Type, target: _Type, modifiers: Collection[str]) -> np.ndarray:
    """Of two operands, the first goes to the upper half."""
    reading, writing = (modifiers if t.name == "f32" else set(modifiers) - {"ftz"} for t in (source, target))
    values = [value for register in reversed(sources) for value in _elements(register, source, reading)]
    if len(values) != target.parts or (target.is_float and not source.is_float and "rz" in modifiers):
        raise _Unknown(f"a conversion from {source.name} to {target.name}")
    for rounding in _TO_WHOLE.keys() & modifiers:
        values = [_TO_WHOLE[rounding](value) for value in values]
    if "relu" in modifiers:
        values = [np.where(value <= 0, 0.0, value) for value in values]
    if "satfinite" in modifiers and target.name in _LARGEST:
        values = [np.clip(value, -_LARGEST[target.name], _LARGEST[target.name]) for value in values]
    parts = [_encoded(value, target, writing) for value in values]
    return _joined(parts, target.bits) if target.parts > 1 else parts[0]


def _elements(register: np.ndarray, kind: _Type, modifiers: Collection[str]) -> list[np.ndarray]:
    return [_flushed(_decoded(part, kind), kind, modifiers) for part in _cut(register, kind.bits, kind.parts)]


def _flushed(values: np.ndarray, kind: _Type, modifiers: Collection[str]) -> np.ndarray:
    if "ftz" not in modifiers or kind.name not in _LEAST_NORMAL:
        return values
    return np.where(np.abs(values) < _LEAST_NORMAL[kind.name], np.copysign(0.0, values), values)


def _decoded(bits: np.ndarray, kind: _Type) -> np.ndarray:
    """As float64, int64 or uint64."""
    if kind.name == "e2m1":
        return np.where(bits & 8, -1.0, 1.0) * _E2M1[bits & 7]
    narrow = bits.astype(f"u{kind.bits // 8}")
    if dtype := _FLOATS.get(kind.name):
        return formats.decode(narrow.view(formats.storage(dtype)), dtype, 0).astype(np.float64)
    return narrow.view(f"i{kind.bits // 8}").astype(np.int64) if kind.name[0] == "s" else narrow.astype(np.uint64)


def _encoded(values: np.ndarray, kind: _Type, modifiers: Collection[str]) -> np.ndarray:
    """A signed integer fills the whole register with its sign."""
    if kind.name == "e2m1":
        sizes, middles = np.fmin(np.abs(values), _E2M1[-1]), (_E2M1[:-1] + _E2M1[1:]) / 2
        below, above = (np.searchsorted(middles, sizes, side) for side in ("left", "right"))
        return (np.where(below % 2, above, below) + 8 * (np.signbit(values) & ~np.isnan(values))).astype(np.uint64)
    if dtype := _FLOATS.get(kind.name):
        rounded = formats.encode(_flushed(values, kind, modifiers), dtype, 0, toward_zero="rz" in modifiers)
        return rounded.view(f"u{rounded.itemsize}").astype(np.uint64)
    dtype = tl.core.get_int_dtype(kind.bits, signed=kind.name[0] == "s")
    if values.dtype.kind == "f" and kind.bits == 8:  # PTX saturates these too, unlike a cast
        values = np.clip(values, dtype.get_int_min_value(), dtype.get_int_max_value())
    return formats.encode(values, dtype, 0).astype(np.uint64)
