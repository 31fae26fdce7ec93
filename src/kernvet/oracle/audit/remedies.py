"""Changes to a problem that might close a shortcut. Each is tried before it is advised."""

import linecache
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from kernvet.numerics.ops import bind, results_of, signature, tensors_in
from kernvet.numerics.shadow import Watcher, unfused
from kernvet.numerics.sources import line_in
from kernvet.oracle.audit.harness import Harness, compared, plain_draw
from kernvet.oracle.audit.shortcut import Rule, Shortcut
from kernvet.oracle.cases import Cases
from kernvet.oracle.inputs.floats import Freedom
from kernvet.oracle.inputs.values import with_values
from kernvet.tensors.state import derive, seed_all
from kernvet.tensors.transport import is_plain, same_bytes
from kernvet.tensors.trees import Arguments

SAMPLED = 4096  # elements of each tensor
CODE_WIDTH = 72
FILLING = {"empty_like", "new_empty", "copy", "fill", "zero"}  # as random ops do, they meet memory that is not set

Step = tuple[int | None, list[Tensor], list[Tensor]]  # an op's line, what it read, and its first result
CLEARLY = 4.0  # times the tolerance: a shortcut that fails by less may pass on another seed
FACTORS = (8, 128)
PARAMETERS = "give the parameters that start constant random values in __init__, as with `p.data += torch.rand_like(p)`"

Draw = Callable[[int], Arguments]


# Finds the line at which a reference's values stop depending on the draw.


class _Sampler(Watcher):
    def __init__(self, filename: str) -> None:
        super().__init__()
        self.filename, self.steps = filename, list[Step]()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known = signature(func)
        if known.is_view or known.is_random or known.name in FILLING:
            return func(*args, **(kwargs or {}))
        named = bind(func, args, kwargs)
        reads = [_sample(tensor) for tensor in tensors_in(named) if is_plain(tensor)]
        returned = func(*args, **(kwargs or {}))
        results = [_sample(tensor) for tensor in results_of(func, named, returned) if is_plain(tensor)]
        self.steps.append((line_in(self.filename), reads, results[:1]))
        return returned


def _sample(tensor: Tensor) -> Tensor:
    return tensor.flatten()[:: tensor.numel() // SAMPLED | 1].clone()


def where_lost(harness: Harness) -> str:
    """The last op whose operands differ between two draws, and whose result does not. Empty if there is none."""
    runner, runs = harness.runner, []
    path = os.path.abspath(runner.reference.problem.path)
    for _, model, inputs in runner.steps(runner.calls[:2]):
        args, kwargs = inputs.build()
        seed_all(0)  # the same dropout mask, so that only the draw differs
        with torch.no_grad(), unfused(), _Sampler(path) as sampler:
            model(*args, **kwargs)
        runs.append(sampler.steps)
    for (line, reads, results), (again, reads_again, results_again) in reversed(list(zip(*runs, strict=False))):
        if line and line == again and _vary(reads, reads_again, harness.rule):
            lost = results and not _vary(results, results_again, harness.rule)
            code = linecache.getline(path, line).partition(" #")[0].strip()[:CODE_WIDTH]
            return f"line {line}, `{code}`" if lost else ""
    return ""


def _vary(first: list[Tensor], second: list[Tensor], rule: Rule) -> bool:
    return any(compared(a, b, rule).share > 1 for a, b in zip(first, second, strict=False))


@dataclass(frozen=True)
class Remedy:
    words: str
    draw: Draw
    reweighted: bool = False


def tested(cases: Cases, rule: Rule, groups: Sequence[Sequence[Shortcut]]) -> list[tuple[str, list[str]]]:
    """For each group, the first remedy that closes the most of it, and the names of those that it leaves open."""
    best = [("", list(dict.fromkeys(shortcut.name for shortcut in group))) for group in groups]
    for remedy in _remedies(cases):
        open_still = [
            at for at, (_, left) in enumerate(best) if left and (remedy.reweighted or not groups[at][0].trivial)
        ]
        harness = _harness(cases, rule, remedy) if open_still else None
        for at in open_still if harness else ():
            left = list(dict.fromkeys(s.name for s in groups[at] if harness and _passes(harness, s)))
            best[at] = min(best[at], (remedy.words, left), key=lambda found: len(found[1]))
    return best


def _passes(harness: Harness, shortcut: Shortcut) -> bool:
    return harness.score(shortcut, CLEARLY).share < CLEARLY


def _harness(cases: Cases, rule: Rule, remedy: Remedy) -> Harness | None:
    """None if the reference cannot take the change."""
    reference, numbers = cases.reference, _constant(cases) if remedy.reweighted else []
    seed_all(derive(reference.problem.seed, "remedy"))
    with suppress(Exception):
        weights = {n: reference.weights[n] + torch.rand_like(reference.weights[n]) for n in numbers}
        harness = Harness(reference, rule, remedy.draw, weights)
        finite = all(tensor.isfinite().all() for call in harness.right for tensor in call.returned.values())
        return harness if finite or cases.given_not_finite else None
    return None


def _constant(cases: Cases) -> list[int]:
    weights = cases.reference.built.inventory.weights
    return [n for n, w in enumerate(weights) if w.starts_constant and not w.random]


def _remedies(cases: Cases) -> Iterator[Remedy]:
    """The smallest change first."""
    given = partial(plain_draw, cases.reference)
    if _alike(given(1), given(2)) and not _alike(cases.reference.draw(1), cases.reference.draw(2)):
        yield Remedy("take the seeding out of get_inputs, which makes every draw the same", cases.reference.draw)
    of_inputs = list(_of_inputs(cases, given))
    yield from of_inputs[:1]
    if _constant(cases):
        yield Remedy(PARAMETERS, given, reweighted=True)
    yield from of_inputs[1:]
    if _constant(cases) and of_inputs:
        yield Remedy(f"{of_inputs[0].words}, and {PARAMETERS}", of_inputs[0].draw, reweighted=True)


def _of_inputs(cases: Cases, given: Draw) -> Iterator[Remedy]:
    freedoms = cases.values.freedoms
    draws = {"": given}
    signed = _signed(given)
    if Freedom.ANY in freedoms.values() and "rand" in cases.reference.source.named:
        yield Remedy("draw with torch.randn in place of torch.rand", signed)
        draws = {"": given, "draw with torch.randn in place of torch.rand, and ": signed}
    if keys := [key for key, freedom in freedoms.items() if freedom is not Freedom.FIXED]:
        names = cases.values.spell(keys)
        for factor in FACTORS:
            for words, draw in draws.items():
                yield Remedy(f"{words}multiply {names} by {factor}", _scaled(draw, keys, factor, factor))
        for words, draw in draws.items():
            varying = f"multiply {names} by a factor that changes with the draw, such as `1 + 7 * torch.rand(())`"
            yield Remedy(words + varying, _scaled(draw, keys, 1, 8))


def _signed(draw: Draw) -> Draw:
    def signed(number: int) -> Arguments:
        with patch.object(torch, "rand", torch.randn):
            return draw(number)

    return signed


def _scaled(draw: Draw, keys: list[str], low: int, high: int) -> Draw:
    def scaled(number: int) -> Arguments:
        drawn = draw(number)
        factor = low + (high - low) * float(torch.rand((), device="cpu"))
        return with_values(drawn, {key: drawn.tensors[key].detach() * factor for key in keys})

    return scaled


def _alike(first: Arguments, second: Arguments) -> bool:
    return all(key in second.tensors and same_bytes(t, second.tensors[key]) for key, t in first.tensors.items())
