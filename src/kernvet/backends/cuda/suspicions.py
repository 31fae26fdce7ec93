"""Signs that nvcc would reject a source that the host's compiler has built. It is too slow to be asked of every one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from kernvet.backends.cuda.rewriter import DEVICE, Source, functions, variables

MOST_CONSTANT, MOST_SHARED, MARGINS = 64 << 10, 48 << 10, 128 << 10  # bytes; abi.h has a shared array's margin
SIZED = re.compile(r"^[0-9a-f]{16} ([0-9a-f]{16}) [bBdDrRuV] (.*)", re.MULTILINE)
ON_DEVICE = rf"\b(?:{DEVICE}|__global__)\b"


def of_code(source: Source, flags: Sequence[str]) -> Iterator[str]:
    found = list(functions(source))
    allowed = {name for name, head, _ in found if re.search(rf"{ON_DEVICE}|\bconstexpr\b", head)}
    hosts = {name for name, _, body in found if body} - allowed
    hosts_variables = [name for name, declaration in variables(source) if _is_the_hosts(declaration)]
    for name, head, body in found:
        if re.search(ON_DEVICE, head):
            used = (variable for variable in hosts_variables if _uses(head, body, variable))
            yield from (f"{name} uses {variable}, which is not __device__ or __constant__" for variable in used)
            called = hosts.intersection(re.findall(r"(?<![\w.:>])(\w+)\s*(?:<[\w\s,:]*>\s*)?\(", body))
            yield from (f"{name} calls {other}, which is not __device__" for other in sorted(called))
        elif re.search(rf"\]\s*{DEVICE}\b", body) and not any("extended-lambda" in flag for flag in flags):
            yield f"{name} has a __device__ lambda, without --extended-lambda"


def _is_the_hosts(declaration: str) -> bool:
    """A kernel may use the value of a constant scalar."""
    is_constant = re.search(r"\bconst\b", declaration) and not re.search(r"[\[*]", declaration)
    return not (is_constant or re.search(rf"\b(?:{DEVICE}|__shared__|constexpr)\b", declaration))


def _uses(head: str, body: str, name: str) -> bool:
    """Unless a parameter or a local variable seems to have that name."""
    typed = r"(?:^|[;{}]|\bfor\s*\()\s*+(?!return\b|else\b)(?:[\w:]++(?:<[^;<>]*+>)?[\s*&]++){1,6}"
    is_own = re.search(rf"\b{name}\b", head) or re.search(rf"{typed}{name}\b|,[\s*&]*{name}\s*(?:=[^=]|;)", body)
    return not is_own and re.search(rf"(?<![\w.:])(?<!->){name}\b", body) is not None


def of_sizes(symbols: str, text: str) -> Iterator[str]:
    """`symbols` are as `nm -SC` lists them. A kernel's shared arrays count whether or not it is launched."""
    sizes, shared = [(name, int(size, 16)) for size, name in SIZED.findall(symbols)], Counter[str]()
    constants = re.findall(r"\b__constant__\b[^;=\[\n]*?(\w+)\s*\[", text)
    if (total := sum(size for name, size in sizes if name.rpartition("::")[2] in constants)) > MOST_CONSTANT:
        yield f"its __constant__ arrays take {total} bytes"
    for name, size in sizes:
        if "::kernvet_" in name and size > MARGINS:
            shared[name.rpartition("::kernvet_")[0]] += size - MARGINS
    yield from (f"a kernel's shared arrays take {size} bytes" for size in shared.values() if size > MOST_SHARED)
