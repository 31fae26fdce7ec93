"""Reads a kernel's TTGIR into plain data: its accesses and their layouts, its control flow, and its barriers.

Most barriers are added on the way to LLVM IR, where each takes the location of the operation that needs it. So the
TTGIR is lowered with its own line numbers for locations, and a step below is such a line.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from triton._C.libtriton import gluon_ir, ir

_ALIAS = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_LOCATION = re.compile(r" loc\((#loc\d*)\)$")
_PLACE = re.compile(r'"(?P<file>[^"]*)":(?P<line>\d+):(?P<column>\d+)|"[^"]*"|(?P<alias>#loc\d*)')
_OPERATION = re.compile(r'(?:(%[^=]*) = )?"?([a-z_]+\.[\w.]+)')
_VALUE = re.compile(r"%[\w.$-]+")
_BARRIER = re.compile(
    r"\bcall\b.*(?:nvvm\.barrier|amdgcn\.s\.barrier|mbarrier\.try_wait|\bbar(?:rier)?\.(?:cta|sync|red))"
)
_LINE = re.compile(r"^(!\d+) = .*!DILocation\(line: (\d+)", re.MULTILINE)
_ACCESS = re.compile(r"\w+\.(?:(?P<store>(?:buffer_)?store)|(?:buffer_)?load(?:_to_local)?|async_copy_global_to_local)")
_LANE_BY_LANE = re.compile(r"(?:arith|math)\.\w+|tt\.(?:addptr|bitcast|clampf|fp_to_fp|extern_elementwise|precise_\w+)")
_UNFOLLOWED = {
    "tt.call ": "it calls a function that is not inlined",
    "ttg.warp_specialize": "its warps are specialised",
}


def read(text: str, context: Any, lower: Callable[[Any], str]) -> dict[str, Any]:
    """`lower` turns a module of TTGIR into LLVM IR. Raises ValueError for code that cannot be followed."""
    for mark, reason in _UNFOLLOWED.items():
        if mark in text:
            raise ValueError(reason)
    if '"ttg.num-ctas" = 1 ' not in text:
        raise ValueError("its programs are clusters")
    lines, aliases = ["", *text.splitlines()], dict(_ALIAS.findall(text))
    module = _renumbered(lines, context)
    steps = [_LOCATION.sub("", line).strip() for line in lines]
    accessing = [step for step, words in enumerate(steps) if _ACCESS.fullmatch(_name(words))]
    accesses = [
        {
            "step": step,
            "kind": "store" if _name(steps[step]).endswith("store") else "load",
            "calls": list(_calls(lines[step].rpartition(" loc(")[2], aliases)),
            "spreads": _spreads(steps, step),
            **layout,
        }
        for step, layout in zip(accessing, _layouts(module, context), strict=True)
    ]
    successors, regions = _flow(steps)
    barriers = _barriers(lower(module), steps)
    return {"accesses": accesses, "successors": successors, "regions": regions, "barriers": barriers}


def _name(step: str) -> str:
    return found[2] if (found := _OPERATION.match(step)) else ""


def places(text: str, ending: str) -> list[list[str]]:
    """For each operation whose name ends so: its "file:line", and those of the calls that it was inlined through."""
    aliases = dict(_ALIAS.findall(text))
    lines = (line for line in text.splitlines() if _name(line.strip()).endswith(ending))
    return [[f"{file}:{at}" for file, at, _ in _calls(line.rpartition(" loc(")[2], aliases)] for line in lines]


def _renumbered(lines: list[str], context: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".ttgir") as file:
        file.writelines(_LOCATION.sub(f' loc("ttgir":{step}:1)', line) + "\n" for step, line in enumerate(lines))
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


def _calls(location: str, aliases: dict[str, str]) -> Iterator[tuple[str, int, int]]:
    """Files, lines and columns, from the operation's own out to the kernel's."""
    for found in _PLACE.finditer(location):
        if found["alias"]:
            yield from _calls(aliases[found["alias"]], aliases)
        elif found["file"]:
            yield found["file"], int(found["line"]), int(found["column"])


def _barriers(llvm: str, steps: list[str]) -> list[int]:
    lines = dict(_LINE.findall(llvm))
    calls = (line for line in llvm.splitlines() if _BARRIER.search(line))
    found = {int(lines.get(call.rpartition("!dbg ")[2].split(",")[0], 0)) for call in calls}
    found.discard([step for step, words in enumerate(steps) if words == "}"][-2])  # the function's, ahead of its body
    if any(not _name(steps[step]) and not steps[step].startswith("})") for step in found):
        raise ValueError("the compiled code does not say where one of its barriers belongs")
    return sorted(found)


# Layouts.


def _layouts(module: Any, context: Any) -> list[dict[str, Any]]:
    builder, found = gluon_ir.GluonOpBuilder(context), []
    warps = module.get_int_attr("ttg.num-warps")

    def visit(operation: Any) -> None:
        if _ACCESS.fullmatch(operation.get_name()):
            operands = map(operation.get_operand, range(operation.get_num_operands()))
            block = next((value for value in operands if str(value.get_type()).startswith("tensor<")), None)
            scalar = {"shape": [], "within": [], "across": [0] * (warps.bit_length() - 1)}
            found.append(scalar if block is None else _layout(block, builder))

    module.walk(visit)
    return found


def _layout(block: Any, builder: Any) -> dict[str, Any]:
    """For each bit of a register's or thread's number, and of a warp's, the bits that it flips in a lane's number."""
    shape = [int(size) for size in re.findall(r"(\d+)x", str(block.get_type()).partition(",")[0])]
    linear = builder.to_linear_layout(builder.get_gluon_layout_from_tensor(block)._to_ir(builder), shape)

    def flat(basis: list[int]) -> int:
        lane = 0
        for size, index in zip(shape, basis, strict=True):
            lane = lane * size + index
        return lane

    within, across = [*linear.reg_bases, *linear.lane_bases], linear.warp_bases
    return {"shape": shape, "within": list(map(flat, within)), "across": list(map(flat, across))}


def _spreads(steps: list[str], load: int) -> bool:
    """Whether what is loaded goes anywhere but, lane by lane, into other accesses."""
    derived = set(_VALUE.findall(steps[load].partition(" = ")[0]))
    if not _name(steps[load]).endswith("load"):  # it goes to shared memory
        return True
    for step in steps[load + 1 :]:
        found = _OPERATION.match(step)
        results = set(_VALUE.findall(found[1] or "")) if found else set()
        if found and derived.intersection(_VALUE.findall(step[found.end() :])):
            if not _LANE_BY_LANE.fullmatch(found[2]) and not (_ACCESS.fullmatch(found[2]) and _is_plain(step, derived)):
                return True
            derived |= results
        else:
            derived -= results  # another region's value of the same name
    return False


def _is_plain(access: str, derived: set[str]) -> bool:
    """A buffer instruction's base is one pointer for all of its lanes."""
    return "to_local" not in access and not any(f"{value}[" in access for value in derived)


# Control flow.


def _flow(steps: list[str]) -> tuple[list[list[int]], list[int]]:
    """For each step, those that may follow it, and the step that opens the region around it."""
    successors = [[step + 1] for step in range(len(steps) - 1)] + [[]]
    labels = {re.split(r"[:(]", words)[0]: step for step, words in enumerate(steps) if words.startswith("^bb")}
    regions: list[int] = []
    nest: list[list[int]] = [[0]]  # of each open operation, the steps that open its regions
    for step, words in enumerate(steps):
        regions.append(nest[-1][-1])
        if words.startswith("}") and words.endswith("{"):
            nest[-1].append(step)
        elif words.endswith("{"):
            nest.append([step])
        elif words.startswith("}"):
            _link(successors, _name(steps[nest[-1][0]]), nest.pop(), step)
        elif _name(words).startswith("cf.") or _name(words) == "tt.return":
            successors[step] = [labels[label] for label in re.findall(r"\^bb\d+", words)]
    return successors, regions


def _link(successors: list[list[int]], name: str, openings: list[int], end: int) -> None:
    start, middle = openings[0], openings[-1]
    if name == "scf.for":
        successors[start] = successors[end] = [start + 1, end + 1]
    elif name == "scf.while":
        successors[middle], successors[end] = [middle + 1, end + 1], [start + 1]
    elif name == "scf.if":
        successors[middle] = [end]
        successors[start] = [start + 1, end if middle == start else middle + 1]
    elif name.startswith("scf."):
        raise ValueError(f"it has a {name}")
