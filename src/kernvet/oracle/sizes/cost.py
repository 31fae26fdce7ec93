"""What it costs to judge a problem at given sizes, found without allocating a problem that is too large."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from kernvet.numerics.families import Family
from kernvet.numerics.ops import PRODUCTS_AN_ELEMENT, bind, products, signature, tensors_in
from kernvet.numerics.shadow import Watcher, quick_meta, run_alone, unfused
from kernvet.problems.model import holdings, ready
from kernvet.problems.pair import Problem
from kernvet.problems.source import Opener, Source
from kernvet.process import blame
from kernvet.tensors.transport import duplicate
from kernvet.tensors.trees import Arguments, leaves

OP_WORK = 4096  # the Python around each op
MADE_ONCE = 0.5  # weights and inputs are not made again in every run
Shapes = tuple[tuple[int, ...], ...]
CHEAP_SHARE = 1 / 8  # of the cap: sizes that cost less are also run for real, since meta kernels check less


# Counts the work of a run, in elements: each that an op reads or writes costs a shadow run about 10 ns.


class TooLarge(BaseException):
    """A real run was stopped at its cap."""


class Counter(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.work, self.calling = 0.0, False
        self.fewest_normed = math.inf  # values from which a batch norm takes its statistics
        self.widest, self.longest = 0, 1.0  # the most elements that one op touches, and that it adds up

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        returned, known = self.run(func, args, kwargs or {}), signature(func)
        if known.is_view:
            return returned
        named, results = bind(func, args, kwargs), list(tensors_in(returned))
        if self.calling:
            touched = sum(tensor.numel() for tensor in (*tensors_in(named), *results))
            multiplied = products(func, named, results[0].numel()) if results else 0
            self.work, self.widest = self.work + OP_WORK + touched + multiplied, max(self.widest, touched)
            if fewest := min((tensor.numel() for tensor in results if tensor.numel()), default=0):
                self.longest = max(self.longest, max(touched, multiplied * PRODUCTS_AN_ELEMENT) / fewest)
            if known.family is Family.NORM and named.get("training") and (x := named["input"]).numel():
                self.fewest_normed = min(self.fewest_normed, x.numel() / x.shape[1])
        elif not known.written:
            self.work += MADE_ONCE * sum(tensor.numel() for tensor in results)
        return returned


class Capped(Counter):
    """A real run, which stops ahead of the op that would take it past the cap."""

    def __init__(self, cap: float) -> None:
        super().__init__()
        self.cap = cap

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not signature(func).is_view:
            named = bind(func, args, kwargs)
            size = _expected_size(func, named)
            if self.work + size + products(func, named, size) > self.cap:
                raise TooLarge
        return run_alone(func, args, kwargs)


class Dry(Counter):
    """A run on the meta device, which allocates nothing."""

    def __init__(self, layouts: dict[Any, Any]) -> None:
        super().__init__()
        self.layouts = layouts  # of each op's results, by its arguments: meta kernels are slow Python
        self.lifted = 0  # elements that were made outside torch, and so for real

    def __enter__(self) -> Self:
        self._quickly = quick_meta()
        self._quickly.__enter__()
        return super().__enter__()

    def __exit__(self, *raised: Any) -> None:
        self._quickly.__exit__(*raised)
        super().__exit__(*raised)

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known = signature(func)
        if "device" in known.positional:
            kwargs = kwargs | {"device": torch.device("meta")} | ({"generator": None} if "generator" in kwargs else {})
        if known.name == "_local_scalar_dense" and not self.calling and args[0].is_meta and args[0].is_floating_point():
            return 0.0  # a constructor reads rates and scales, which shape nothing
        if known.is_view:
            made = func(*args, **kwargs)
            self.lifted += made.numel() if known.name == "lift_fresh" else 0
            return made.to("meta") if known.name == "lift_fresh" and made.dim() else made
        key = (func, _key(args), _key(tuple(kwargs.items())))
        if (layout := self.layouts.get(key)) is not None:
            return args[0] if layout == "self" else _rebuilt(layout)
        returned = func(*args, **kwargs)
        if args and returned is args[0]:
            self.layouts[key] = "self" if known.name != "resize" else None
        elif isinstance(returned, Tensor | tuple) and all(
            isinstance(t, Tensor) and t.is_meta for t in _parts(returned)
        ):
            self.layouts[key] = _key(returned) if isinstance(returned, tuple) else _Layout.of(returned)
        return returned


class _Layout(tuple[Any, ...]):
    @classmethod
    def of(cls, tensor: Tensor) -> "_Layout":
        return cls((tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.is_meta))


def _parts(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _key(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_key(item) for item in value)
    return _Layout.of(value) if isinstance(value, Tensor) else repr(value)


def _rebuilt(layout: Any) -> Any:
    if isinstance(layout, _Layout):
        return torch.empty_strided(layout[0], layout[1], dtype=layout[2], device="meta")
    return tuple(_rebuilt(part) for part in layout)


def _expected_size(func: Any, args: dict[str, Any]) -> float:
    """Of the result, for the ops whose result can be far larger than their operands."""
    name, reads = signature(func).name, list(tensors_in(args))
    if isinstance(size := args.get("size"), list | tuple) and name != "_unsafe_view":
        return math.prod(size)
    if torch.Tag.pointwise in func.tags and reads:
        axes = range(1, 1 + max(tensor.dim() for tensor in reads))
        return math.prod(max(t.shape[-axis] for t in reads if t.dim() >= axis) for axis in axes)
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        return math.prod(reads[-2].shape[:-1]) * reads[-1].shape[-1]
    if name == "convolution" and not args["transposed"]:
        return args["input"].numel() / max(1, args["input"].shape[1]) * len(args["weight"]) / math.prod(args["stride"])
    return args["n"] if isinstance(args.get("n"), int) else 0


# One real run of a problem at some sizes, for its shapes and its counted work.


@dataclass(frozen=True)
class Measure:
    work: float
    inputs: Shapes = ()
    weights: Shapes = ()
    outputs: Shapes = ()
    init: str = ""


def shapes_of(values: Any) -> Shapes:
    return tuple(tuple(leaf.shape) for _, leaf in leaves(values, "") if isinstance(leaf, Tensor))


def init_of(source: Source) -> str:
    """The init arguments, with a shape for each tensor."""
    given = leaves(source.init(0), "")
    return repr([tuple(leaf.shape) if isinstance(leaf, Tensor) else leaf for _, leaf in given])


def measure(opener: Opener, problem: Problem, cap: float, device: str) -> Measure | None:
    """None if the reference raises. Past the cap the run is stopped, and its work is infinite."""
    counter = Capped(cap)
    try:
        with counter:
            source = opener(problem)
            drawn = source.sample()
            init = init_of(source)
            model = ready(source.constructor(0)(), problem.mode, device)
            tensors = drawn.tensors if device == "cpu" else duplicate(drawn.tensors, device)
            args, kwargs = Arguments(drawn.frame, tensors).build()
            counter.calling = True
            with torch.no_grad(), unfused():
                returned = model(*args, **kwargs)
    except TooLarge:
        return Measure(float("inf"))
    except (Exception, SystemExit):
        return None
    weights = [value for _, _, value in holdings(model)]
    return Measure(counter.work, shapes_of(tensors), shapes_of(weights), shapes_of(returned), init)


# The cost of a problem at any sizes, by a dry run where a real one is too large.


@dataclass(frozen=True)
class Held:
    """What a call needs at the least. These are bytes, but for `elements`."""

    inputs: int = 0
    weights: int = 0
    outputs: int = 0
    elements: int = 0  # of the inputs, the weights and the widest op


@dataclass(frozen=True)
class Cost:
    work: float
    shapes: Shapes  # of the input tensors
    init: str  # the init arguments
    stopped_at: str | None = None  # where a dry run failed; its work is then only a lower bound
    real: bool = False  # else it was run on the meta device
    emptied: bool = False  # an output has no elements
    fewest_normed: float = math.inf  # values from which a batch norm takes its statistics
    held: Held = field(default_factory=Held)
    longest: float = 1.0  # of its sums, in terms


class Scales:
    """Weighs one problem at various sizes. What a real run raises is passed on."""

    def __init__(self, problem: Problem, cap: float, device: str, opener: Opener) -> None:
        self.problem, self.cap, self.device, self._open = problem, cap, device, opener
        self._layouts: dict[Any, Any] = {}
        self._refused: dict[frozenset[tuple[str, int]], bool] = {}
        self.full = self._real(problem) or self._at_least(_run(self._open, problem, Dry(self._layouts)))

    def weigh(self, sizes: Mapping[str, int]) -> Cost:
        problem = self.problem.at(sizes)
        if self.full.work <= self.cap * CHEAP_SHARE:
            return self._real(problem) or self.full
        dry = _run(self._open, problem, Dry(self._layouts))
        # A reference that reads its inputs' values stops on the meta device, always at the same line.
        unknown = dry.stopped_at is not None and (dry.stopped_at == self.full.stopped_at or self.full.work <= self.cap)
        cheap = dry.stopped_at is None and dry.work <= self.cap * CHEAP_SHARE
        return (self._real(problem) if unknown or cheap else None) or self._at_least(dry)

    def outline(self, sizes: Mapping[str, int]) -> Cost:
        """Its shapes and init arguments alone, for which no model is built."""
        if self.full.work > self.cap * CHEAP_SHARE:
            found = _run(self._open, self.problem.at(sizes), Dry(self._layouts), build=False)
            if found.stopped_at is None:
                return found
        return self.weigh(sizes)

    def refuses(self, sizes: Mapping[str, int], cap: float) -> bool:
        """Whether a real run raises before it has reached the cap."""
        if (key := frozenset(sizes.items())) not in self._refused:
            self._refused[key] = True
            with suppress(Exception):
                self._real(self.problem.at(sizes), cap)
                self._refused[key] = False
        return self._refused[key]

    def _real(self, problem: Problem, cap: float | None = None) -> Cost | None:
        try:
            return _run(self._open, problem, Capped(cap or self.cap), self.device)
        except TooLarge:
            return None

    def _at_least(self, dry: Cost) -> Cost:
        return dry if dry.stopped_at is None else replace(dry, work=self.cap + dry.work)


def _run(opener: Opener, problem: Problem, counter: Counter, device: str = "cpu", *, build: bool = True) -> Cost:
    shapes: Shapes = ()
    init, parts = "", list[Any]()
    try:
        with counter:
            source = opener(problem)
            args, kwargs = source.inputs(0)
            shapes = shapes_of((args, kwargs))
            init = init_of(source)
            if not build:
                return Cost(counter.work, shapes, init)
            model = source.constructor(0)()
            if isinstance(model, torch.nn.Module):
                model.train(problem.mode == "train")
            if device != "cpu":  # a file may make its inputs on the device and its model on the host, or the reverse
                drawn, model = source.sample(), ready(model, problem.mode, device)
                args, kwargs = drawn.on(device).build()
            counter.calling, parts = True, [(args, kwargs), [value for _, _, value in holdings(model)]]
            with torch.no_grad(), unfused():
                returned = model(*args, **kwargs)
    except Exception as error:
        if not isinstance(counter, Dry):
            raise
        return Cost(
            counter.work, shapes, init, f"{type(error).__name__} at {blame.line(error)}", held=_held(counter, *parts)
        )
    emptied = any(isinstance(leaf, Tensor) and not leaf.numel() for _, leaf in leaves(returned, ""))
    real, held = not isinstance(counter, Dry), _held(counter, parts[0], parts[1], returned)
    return Cost(counter.work, shapes, init, None, real, emptied, counter.fewest_normed, held, counter.longest)


def _held(counter: Counter, inputs: Any = (), weights: Any = (), outputs: Any = ()) -> Held:
    parts = [[leaf for _, leaf in leaves(part, "") if isinstance(leaf, Tensor)] for part in (inputs, weights, outputs)]
    sizes = [sum(tensor.numel() * tensor.itemsize for tensor in part) for part in parts]
    return Held(sizes[0], sizes[1], sizes[2], counter.widest + sum(t.numel() for t in (*parts[0], *parts[1])))
