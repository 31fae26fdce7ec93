"""One call of a kernel and its reference, as a source in the caller's own process.

It has no `get_inputs`, so its values must say what may vary.
"""

import base64
import inspect
import io
import itertools
import math
import pickle
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from kernvet.core.aborts import NotEmulated
from kernvet.numerics.formats import is_inexact
from kernvet.numerics.ops import signature, tensors_in
from kernvet.numerics.shadow import Watcher, run_alone
from kernvet.problems.callables import Surroundings, can_be_reweighted, model_of, module_of
from kernvet.problems.laws import CHANCE, Law, law_of
from kernvet.problems.pair import Problem
from kernvet.problems.source import Build, Candidate, Source, Traits
from kernvet.tensors.state import derive
from kernvet.tensors.transport import duplicate
from kernvet.tensors.trees import Arguments, CallArguments, leaves

RELATED = 0.9  # a correlation that two unrelated tensors of a few elements are unlikely to have
LARGEST_AXIS_NUMBER = 4  # an integer up to this is taken for a `dim`, unless an axis has that very length
SAME_NUMBER = 1e-6  # relative: a scale may have been through float32
POWERS = (1, -1, 1 / 2, -1 / 2)  # a length goes into a scale in these ways


# Whether one argument was computed from another, as a row's maximum or a quantiser's scale is.


def computed_from(smaller: Tensor, larger: Tensor) -> bool:
    """Whether one follows the other, element by element or as a statistic of its rows or blocks."""
    count, whole = smaller.numel(), larger.detach().double()
    if count < 2 or not whole.numel() or whole.numel() % count:
        return False
    groups = [
        whole.movedim(axis, -1).reshape(count, n) for axis, n in enumerate(whole.shape) if n * count == whole.numel()
    ]
    ours = _ranks(smaller.detach().double().flatten())
    for rows in (whole.reshape(count, -1), *groups):
        statistics = (rows.mean(1), rows.amax(1), rows.amin(1), rows.abs().amax(1), rows.norm(dim=1), _spread(rows))
        if any(abs(float(ours @ _ranks(s))) > min(RELATED, CHANCE / math.sqrt(count)) for s in statistics):
            return True
    return False


def _spread(rows: Tensor) -> Tensor:
    return (rows - rows.mean(1, keepdim=True)).norm(dim=1)


def _ranks(values: Tensor) -> Tensor:
    """Centred and of length one, so that a product of two is their rank correlation."""
    ranks = values.unique(return_inverse=True)[1].double()
    return torch.nn.functional.normalize(ranks - ranks.mean(), dim=0)


# Which axes of a call's tensors can take other lengths without making anything else in the call untrue.


def free_lengths(tensors: Mapping[str, Tensor], remade: Collection[str], around: Surroundings) -> list[int]:
    """Axes of one length change together. `remade` are the tensors that can be made at any shape."""
    loose = [t for t in (*tensors.values(), *around.tensors) if not any(t is tensors[name] for name in remade)]
    if any(_may_index(tensor) for tensor in loose):
        return []
    taken = {length for tensor in (*loose, *around.weights) for length in tensor.shape}
    lengths = dict.fromkeys(length for name in remade for length in tensors[name].shape if length > 1)
    return [
        length
        for length in lengths
        if length not in taken
        and not any(_follows(number, length) for number in around.told)
        and not _spelled(around.mentioned, length, tensors.values())
    ]


def _may_index(tensor: Tensor) -> bool:
    """Indices, lengths and offsets speak of the axes of other tensors, and a reference need not notice a stale one."""
    return not is_inexact(tensor) and tensor.dtype.itemsize > 1


def _follows(number: float, length: int) -> bool:
    """As a count of elements, a stride, a count of tiles or a scale does."""
    if isinstance(number, int) and number > LARGEST_AXIS_NUMBER and not (number % length and length % number):
        return True
    return _is_power(number, length)


def _is_power(number: float, length: int) -> bool:
    powers = POWERS if isinstance(number, float) else POWERS[:1]
    return any(math.isclose(number, length**power, rel_tol=SAME_NUMBER) for power in powers)


def _spelled(numbers: Collection[float], length: int, tensors: Iterable[Tensor]) -> bool:
    totals = {tensor.numel() for tensor in tensors if length in tensor.shape}
    return any(number in totals or _is_power(number, length) for number in numbers)


# The other draws of a call.


class Variation:
    """`fixed` says why no tensor is drawn afresh, if none is."""

    def __init__(self, kernel: Any, reference: Any, given: Arguments, device: str, redraw: bool) -> None:
        self.tensors = tensors = given.tensors
        self.laws = _laws(tensors) if redraw else {}
        self.fixed = "redraw=False" if not redraw else "" if self.laws else "none looks like independent random draws"
        self.fixed = self.fixed or _held_aside(kernel, reference, tensors) or _unread(reference, given, device)
        self.laws = {} if self.fixed else self.laws
        uniform = (name for name in _alone(tensors) if tensors[name].is_floating_point() and is_constant(tensors[name]))
        self._remade = [name for name in (*self.laws, *uniform) if _is_dense(tensors[name])] if self.laws else []
        around = Surroundings(kernel, reference, given.build())
        self.lengths = free_lengths(tensors, self._remade, around)

    def draw(self, seed: int, lengths: Mapping[int, int]) -> dict[str, Tensor]:
        """`lengths` has the new length for each of the given ones that changes."""
        tensors = duplicate(self.tensors)
        for name, tensor in self.tensors.items():
            if name in self._remade and (shape := [lengths.get(n, n) for n in tensor.shape]) != list(tensor.shape):
                made = torch.empty_permuted(shape, tensor.dim_order(), dtype=tensor.dtype, device="cpu")
                tensors[name] = made.fill_(tensor.detach().flatten()[0]).requires_grad_(tensor.requires_grad)
            if name in self.laws:
                tensors[name].detach().copy_(self.laws[name].draw(tuple(tensors[name].shape), derive(seed, name)))
        return tensors


def is_constant(tensor: Tensor) -> bool:
    return bool(tensor.numel()) and bool((tensor == tensor[(0,) * tensor.dim()]).all())


def _is_dense(tensor: Tensor) -> bool:
    return tensor.permute(tensor.dim_order()).is_contiguous()


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _alone(tensors: Mapping[str, Tensor]) -> list[str]:
    counts = Counter(map(_storage, tensors.values()))
    return [name for name, tensor in tensors.items() if counts[_storage(tensor)] == 1 and all(tensor.stride())]


def _laws(tensors: Mapping[str, Tensor]) -> dict[str, Law]:
    laws = {name: law for name in _alone(tensors) if (law := law_of(tensors[name]))}
    real = [name for name, tensor in tensors.items() if not tensor.is_complex() and not is_constant(tensor)]
    pairs = [pair for pair in itertools.permutations(real, 2) if laws.keys() & pair]
    related = {name for a, b in pairs if computed_from(tensors[a], tensors[b]) for name in (a, b)}
    return {name: law for name, law in laws.items() if name not in related}


def _held_aside(kernel: Any, reference: Any, tensors: Mapping[str, Tensor]) -> str:
    """A kernel that was handed repacked weights, or statistics of its input, beside the arguments."""
    theirs, ours = Surroundings(kernel), Surroundings(reference)
    known = {_storage(tensor) for tensor in (*ours.tensors, *ours.weights)}
    held = theirs.tensors + ([] if ours.modules or module_of(kernel) is not None else theirs.weights)
    if any(_storage(tensor) not in known for tensor in held):
        return "the kernel holds a tensor that the reference does not, which may have been made from them"
    return ""


class _Reads(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.storages: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if not signature(func).is_view:
            read = tensors_in([*args, *(kwargs or {}).values()])
            self.storages |= {_storage(tensor) for tensor in read if tensor.layout == torch.strided}
        return run_alone(func, args, kwargs)


def _unread(reference: Any, given: Arguments, device: str) -> str:
    """An argument for the kernel alone, such as a saved statistic, must go on agreeing with the others."""
    tensors, model, reads = duplicate(given.tensors, device), model_of(reference), _Reads()
    args, kwargs = Arguments(given.frame, tensors).build()
    try:
        with torch.no_grad(), reads:
            model(*args, **kwargs)
    except (Exception, NotEmulated):  # the oracle will say where
        return "the reference raises"
    unread = any(_storage(t) not in reads.storages and (t.numel() == 1 or not is_constant(t)) for t in tensors.values())
    return "the reference ignores one of them, which may have been made from the others" if unread else ""


# The call, and its source.


@dataclass(eq=False)
class _Held:
    """An argument that cannot be pickled. A frame names it by id, for as long as its call lives."""

    value: Any


_held = WeakValueDictionary[int, _Held]()


def _lookup(key: int) -> Any:
    return _held[key].value


def _split(arguments: CallArguments) -> tuple[Arguments, list[_Held]]:
    """As `Arguments.of`, but what cannot be pickled, such as a lambda or a local class, is passed as it is."""
    tensors: dict[int, tuple[str, Tensor]] = {}
    held: list[_Held] = []

    class Splitter(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, Tensor) or value.layout != torch.strided:
                return None
            return tensors.setdefault(id(value), (str(len(tensors)), value))[0]

        def reducer_override(self, value: Any) -> Any:
            if value is _lookup or (not callable(value) and _reducible(value)):
                return NotImplemented
            held.append(_Held(value))
            _held[id(held[-1])] = held[-1]
            return _lookup, (id(held[-1]),)

    frame = io.BytesIO()
    Splitter(frame).dump(arguments)
    return Arguments(base64.b64encode(frame.getvalue()).decode(), duplicate(dict(tensors.values()), "cpu")), held


def _reducible(value: Any) -> bool:
    """By its state. One that is pickled by its name, as a dtype is, needs no copy."""
    try:
        return not isinstance(value.__reduce_ex__(pickle.DEFAULT_PROTOCOL), str)
    except Exception:
        return False


def _is_marked(value: Any) -> bool:
    """A layer's weight, and what was computed from one, require a gradient though nobody asked for it."""
    plain = isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter)
    return plain and value.requires_grad and value.is_leaf


class Call:
    """`build` makes the model that is judged. With `redraw`, arguments that look drawn may get other values.

    `tracking` is whether the caller has gradients on.
    """

    truncating = False  # as a source's

    def __init__(
        self,
        kernel: Any,
        reference: Any,
        arguments: CallArguments,
        build: Build,
        outputs: Any,
        device: str,
        redraw: bool,
        tracking: bool,
    ) -> None:
        self.kernel, self.reference, self.build, self.outputs = kernel, reference, build, outputs
        self.given, self._held = _split(arguments)
        self.variation = Variation(kernel, reference, self.given, device, redraw)
        self.sizes = self._sizes()
        self.marks = tracking and any(_is_marked(leaf) for _, leaf in leaves(arguments, ""))

    def open(self, problem: Problem) -> Source:
        return CallSource(problem, self)

    def _sizes(self) -> dict[str, int]:
        """Each is named for the first axis that has it."""
        names, found = self.names(), dict[int, str]()
        for name, tensor in self.given.tensors.items():
            for axis, length in enumerate(tensor.shape):
                found.setdefault(length, f"{names[name]}.shape[{axis}]")
        return {found[length]: length for length in self.variation.lengths}

    def names(self) -> dict[str, str]:
        """What the reference calls each tensor."""
        args, kwargs = self.given.build()
        try:
            named = dict(inspect.signature(model_of(self.reference).forward).bind(*args, **kwargs).arguments)
        except (TypeError, ValueError):
            named = {f"input{at}": value for at, value in enumerate(args)} | kwargs
        paths = {id(leaf): path for name, value in named.items() for path, leaf in leaves(value, name)}
        return {name: paths.get(id(tensor), f"input{name}") for name, tensor in self.given.tensors.items()}


class CallSource(Source):
    def __init__(self, problem: Problem, call: Call) -> None:
        super().__init__(problem)
        self._call, self.given, self.truncating = call, call.sizes, call.truncating
        self.config = {name: int(problem.overrides.get(name, size)) for name, size in call.sizes.items()}
        # The new length for each of the given ones that changes.
        self._lengths = {call.sizes[name]: size for name, size in self.config.items() if size != call.sizes[name]}

    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        return model_of(self._call.reference)

    def candidate(self, path: str) -> Candidate:
        return Candidate(self._call.build, ())

    def draw(self, number: int) -> Arguments:
        """The first is the caller's own, whatever the seed."""
        given, seed = self._call.given, derive(self.problem.seed, "inputs", number)
        if not (number or self._lengths):
            return given
        return Arguments(given.frame, self._call.variation.draw(seed, self._lengths))

    def sample(self) -> Arguments:
        """Through `empty_like`, so that a dry run gets tensors without values."""
        drawn = self.draw(0)
        return Arguments(drawn.frame, {n: torch.empty_like(t).copy_(t.detach()) for n, t in drawn.tensors.items()})

    def inputs(self, seed: int) -> CallArguments:
        return self.sample().build()

    @property
    def traits(self) -> Traits:
        call, laws = self._call, self._call.variation.laws
        return Traits(
            redraws=bool(laws),
            shares_weights=False,
            marks=call.marks,
            reweighted=can_be_reweighted(call.kernel, call.reference),
            laws={name: laws.get(name) for name in call.given.tensors},
        )

    def contracts(self) -> Any:
        return self._call.outputs

    def about_reference(self, model: Any) -> str:
        return self.problem.subject

    def about_contracts(self) -> str:
        return "In outputs=,"
