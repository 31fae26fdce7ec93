"""The cases of the probes that change values: the problem's own draws with other numbers in them."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import torch
from torch import Tensor

from kernvet.core.result import BadInput
from kernvet.numerics.families import FAMILIES, Family
from kernvet.oracle.inputs import floats, integers
from kernvet.oracle.inputs.floats import TABLES, Change, Freedom
from kernvet.oracle.inputs.integers import Uses
from kernvet.oracle.reference import Reference
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.transport import duplicate
from kernvet.tensors.trees import Arguments, leaves

STRUCTURE_DRAWS = 3  # an element that is the same in this many draws is structure
# Kernels for these start a running maximum, or mask, with a stand-in for minus infinity.
MAXIMA = {
    "_softmax",
    "_safe_softmax",
    "_log_softmax",
    "logsumexp",
    "amax",
    "max",
    "argmax",
    "topk",
    "max_pool2d_with_indices",
    "max_pool3d_with_indices",
}
PAIRED = ("opposed", "sunk-products")
SINGLED_OUT = 3  # inputs that are tried alone when the reference refuses a change to all of them


class Values:
    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.first = reference.draw(0).tensors

    @cached_property
    def watched(self) -> Uses:
        reference = self.reference
        tensors = duplicate(self.first, reference.device)
        uses = Uses({name: t for name, t in tensors.items() if floats.is_whole(t.detach())}, reference.source.named)
        args, kwargs = Arguments(reference.draw(0).frame, tensors).build()
        model = reference.model({})
        with torch.no_grad(), uses.watching():
            model(*args, **kwargs)
        return uses

    @cached_property
    def freedoms(self) -> dict[str, Freedom]:
        found, uses = floats.freedoms(self.first, self.reference.origins), self.watched.uses
        return {
            n: freedom if n not in uses or "other" not in uses[n].kinds else Freedom.FIXED
            for n, freedom in found.items()
        }

    def names(self, probe: str) -> list[str]:
        names = (*(integers.RULES if probe == "values" else ()), *TABLES[probe])
        return [name for name in names if next(self.options(probe, name, 1), None)]

    def options(self, probe: str, name: str, steps: int) -> Iterator[tuple[str, list[Arguments]]]:
        """A label and the calls of each form that the case may take, best first."""
        if name in integers.RULES:
            yield from self._integers(name, steps)
            return
        if name not in TABLES[probe]:
            raise BadInput(f"--case {probe}/{name} is not a case. Copy the command from a finding.")
        change = TABLES[probe][name]
        free = self._free(probe, name)
        if len(free) < (2 if name in PAIRED else 1):
            return
        alone = [[key] for key in free[:SINGLED_OUT]] if len(free) > 1 and name not in PAIRED else []
        for keys in (free, *alone):
            for strength in change.strengths:
                label = f"{self.spell(keys)}: {change.label.format(strength)}"
                yield label, [self._floats(name, change, strength, keys, step) for step in range(steps)]

    @cached_property
    def resamplable(self) -> list[str]:
        """The inputs whose elements are independent of each other."""
        found = floats.resamplable(self.first, self.reference.origins)
        return [key for key, freedom in self.freedoms.items() if key in found or freedom.value >= Freedom.ZERO.value]

    def structure(self, key: str, tensor: Tensor) -> Tensor:
        """The elements of one draw of a resamplable input that must stay, whatever is moved in it."""
        origin = self.reference.origins[key]
        if origin.elementwise and not origin.masked:  # draws that were clamped agree in many places, by chance
            return torch.zeros_like(tensor, dtype=torch.bool)
        others = (self.reference.draw(number).tensors for number in range(STRUCTURE_DRAWS))
        return floats.without_chance(tensor, floats.structure(tensor, [drawn[key] for drawn in others if key in drawn]))

    def _free(self, probe: str, name: str) -> list[str]:
        if name == "sparse":
            return sorted(floats.distributions(self.first, self.reference.origins))
        ops = self.watched.ops
        attends = any("attention" in op for op in ops)
        multiplies = attends or any(FAMILIES.get(op) is Family.MATMUL for op in ops)
        if name.startswith("sunk") and not ((attends or ops & MAXIMA) and multiplies == (name in PAIRED)):
            return []
        needs = TABLES[probe][name].needs
        free = (
            self.resamplable
            if probe == "ties"
            else [k for k, freedom in self.freedoms.items() if freedom.value >= needs.value]
        )
        by_rows = name in ("zero-row", "rows")
        return [
            key for key in free if not by_rows or (self.first[key].dim() > 1 and self.first[key][..., 0].numel() > 1)
        ]

    def spell(self, keys: list[str]) -> str:
        return ", ".join(self.reference.input_names[key] for key in keys)

    def _floats(self, name: str, change: Change, strength: int, keys: list[str], step: int) -> Arguments:
        draws = [self.reference.draw(number) for number in range(STRUCTURE_DRAWS)]
        own = draws.pop(step)
        seed_all(derive(self.reference.problem.seed, name, step))
        new = {
            key: floats.changed(
                change, strength, at, own.tensors[key], [d.tensors[key] for d in draws if key in d.tensors]
            )
            for at, key in enumerate(keys)
            if key in own.tensors
        }
        return with_values(own, new)

    def _integers(self, name: str, steps: int) -> Iterator[tuple[str, list[Arguments]]]:
        (label, rule), reference = integers.RULES[name], self.reference
        init = reference.source.init(0)
        limits = [leaf for _, leaf in leaves(init, "") if type(leaf) is int]
        calls, keys = [], set[str]()
        for step in range(steps):
            own = reference.draw(step)
            seed_all(derive(reference.problem.seed, name, step))
            whole = {k: t for k, t in own.tensors.items() if k in self.watched.uses and _is_integer(t)}
            whole = {k: t for k, t in whole.items() if not reference.origins[k].kept}
            with torch.device("cpu"):  # the file may have set another default
                new = {k: rule(t, self.watched.uses[k], reference.origins[k], limits) for k, t in whole.items()}
            found = {key: value for key, value in new.items() if value is not None}
            keys |= set(found)
            calls.append(with_values(own, found))
        if keys:
            yield f"{self.spell(sorted(keys))}: {label}", calls


def _is_integer(tensor: Tensor) -> bool:
    ordinary = tensor.dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
    return ordinary and tensor.numel() > 0


def with_values(arguments: Arguments, values: Mapping[str, Tensor]) -> Arguments:
    """The same layouts and aliases, with other values."""
    tensors = duplicate(arguments.tensors)
    for name, value in values.items():
        once = tuple(slice(None) if stride else slice(1) for stride in tensors[name].stride())  # an expanded axis
        tensors[name].detach()[once].copy_(value[once])
    return Arguments(arguments.frame, tensors)
