"""Makes each probe's cases. A maker is a module with `plan(cases)` and `make(cases, case, variant)`."""

from types import ModuleType

from kernvet.oracle.probes import (
    given,
    gradients,
    graph,
    layout,
    limits,
    memo,
    memory,
    repeat,
    sizes,
    values,
    weights,
    work,
)

MAKERS: dict[str, ModuleType] = {
    **dict.fromkeys(["given", "random", "races", "autotune", "compile"], given),
    **dict.fromkeys(["values", "ties", "nonfinite"], values),
    "weights": weights,
    "memory": memory,
    "repeat": repeat,
    "memo": memo,
    "work": work,
    "gradients": gradients,
    "graph": graph,
    "sizes": sizes,
    "layout": layout,
    "limits": limits,
}
