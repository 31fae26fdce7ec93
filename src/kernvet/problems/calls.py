"""One call of a kernel and its reference, as a source in the caller's own process.

It has no `get_inputs`, so its values must say what may vary.
"""

import inspect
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

from kernvet.numerics.formats import is_inexact
from kernvet.problems.callables import Surroundings, can_be_reweighted, model_of, module_of
from kernvet.problems.laws import CHANCE, LEAST_ELEMENTS, Law, any_law, law_of
from kernvet.problems.pair import Problem
from kernvet.problems.source import Build, Candidate, Source, Traits
from kernvet.problems.trials import Trials
from kernvet.problems.wrappers import Promise, Varying, Writing, promises_of, with_garbage
from kernvet.tensors.state import derive
from kernvet.tensors.transport import duplicate, span
from kernvet.tensors.trees import Arguments, CallArguments, Splitter, leaves

RELATED = 0.9  # a correlation that two unrelated tensors of a few elements are unlikely to have
LARGEST_AXIS_NUMBER = 4  # an integer up to this is taken for a `dim`, unless an axis has that very length
SAME_NUMBER = 1e-6  # relative: a scale may have been through float32
POWERS = (1, -1, 1 / 2, -1 / 2)  # a length goes into a scale in these ways

Promises = Mapping[str, Promise]


# Whether one argument was computed from another, as a row's maximum or a quantiser's scale is.


def computed_from(smaller: Tensor, larger: Tensor) -> bool:
    """Whether one follows the other, element by element or as a statistic of its rows or blocks."""
    count, whole = smaller.numel(), larger.detach().double()
    if count < (2 if is_inexact(smaller) else LEAST_ELEMENTS):  # a few indices follow anything, by chance
        return False
    if not whole.numel() or whole.numel() % count:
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


def free_lengths(
    tensors: Mapping[str, Tensor], remade: Collection[str], around: Surroundings, trials: Trials
) -> list[int]:
    """Axes of one length change together. `remade` are the tensors that can be made at any shape.

    Indices, lengths and offsets speak of the axes of other tensors, and a reference need not notice a stale one. So
    beside them an axis is free only if the reference treats all of its places alike. Along it, they can only be cut.
    """
    integers = {name: tensor for name, tensor in tensors.items() if name not in remade and _may_index(tensor)}
    held = [tensor for tensor in around.tensors if not any(tensor is given for given in tensors.values())]
    if any(map(_may_index, held)) or not (trials.first and integers.keys() <= trials.first.read):
        return []
    loose = [tensor for name, tensor in tensors.items() if name not in remade and name not in integers]
    taken = {length for tensor in (*loose, *held, *around.weights) for length in tensor.shape}
    lengths = dict.fromkeys(length for name in remade for length in tensors[name].shape if length > 1)
    return [
        length
        for length in lengths
        if length not in taken
        and not any(_follows(number, length) for number in around.told)
        and not _spelled(around.mentioned, length, tensors.values())
        and not any(_speaks_of(tensor, length, lengths) for tensor in integers.values())
        and (not integers or trials.commutes(length))
    ]


def _speaks_of(integers: Tensor, length: int, lengths: Collection[int]) -> bool:
    """In ways that no rotation shows: as the end of one sequence, a stride, or lengths that fill another axis."""
    values = integers.long()
    strides = bool(values.any()) and not (values % length).any()
    fills = length in values.shape and int(values.sum()) in lengths
    return strides or fills or length + 1 in values.shape or length == int(values.sum()) or _is_end(values, length)


def _is_end(values: Tensor, length: int) -> bool:
    return bool(values.numel()) and int(values.max()) == length


def _may_index(tensor: Tensor) -> bool:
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

    def __init__(
        self, kernel: Any, reference: Any, given: Arguments, trials: Trials, promises: Promises, redraw: bool
    ) -> None:
        self.tensors = tensors = given.tensors
        self.blank = _blank(tensors, trials, promises) if redraw else []
        meant = {name: t for name, t in tensors.items() if name not in self.blank}
        self.laws = _laws(meant, promises) if redraw else {}
        self.fixed = "redraw=False" if not redraw else "" if self.laws else "none looks like independent random draws"
        told = {name for name, promise in promises.items() if promise.varying is Varying.FREE}
        self.fixed = self.fixed or _held_aside(kernel, reference) or _unread(tensors, trials, promises)
        if self.fixed:
            self.laws = {name: law for name, law in self.laws.items() if name in told}
        uniform = (name for name in tensors if tensors[name].is_floating_point() and is_constant(tensors[name]))
        kept = {name for name, promise in promises.items() if promise.varying is Varying.FIXED}
        kept |= {name for name, promise in promises.items() if promise.writing is Writing.SCRATCH} - self.laws.keys()
        own = [name for name in _alone(tensors) if name not in kept and _is_dense(tensors[name])]
        self._remade = [] if self.fixed else [name for name in (*self.laws, *uniform, *self.blank) if name in own]
        # A workspace, or a table for the kernel alone, may follow from any size.
        resizable = self._remade and (first := trials.first) and kept <= first.read
        around = Surroundings(kernel, reference, given.build())
        lengths = free_lengths(tensors, self._remade, around, trials) if resizable else []
        self.lengths = [length for length in lengths if not any(length in tensors[name].shape for name in kept)]
        self.fixed = "" if self.laws else self.fixed

    def draw(self, seed: int, lengths: Mapping[int, int]) -> dict[str, Tensor]:
        """`lengths` has the new length for each of the given ones that changes."""
        tensors = duplicate(self.tensors)
        for name, tensor in self.tensors.items():
            if (shape := [lengths.get(n, n) for n in tensor.shape]) != list(tensor.shape):
                tensors[name] = _resized(tensor, shape) if name in self._remade else _cut(tensor, shape)
            if name in self.laws:
                tensors[name].detach().copy_(self.laws[name].draw(tuple(tensors[name].shape), derive(seed, name)))
        return tensors


def _resized(tensor: Tensor, shape: list[int]) -> Tensor:
    made = torch.empty_permuted(shape, tensor.dim_order(), dtype=tensor.dtype, device="cpu")
    first = tensor.detach().flatten()[0]
    return made.fill_(first if is_constant(tensor) else 0).requires_grad_(tensor.requires_grad)


def _cut(integers: Tensor, shape: list[int]) -> Tensor:
    """Raises, as a reference does that refuses a size, for more of them: nothing says which would be valid."""
    for axis, length in enumerate(shape):
        integers = integers.narrow(axis, 0, length)
    return integers.clone()


def is_constant(tensor: Tensor) -> bool:
    return bool(tensor.numel()) and bool((tensor == tensor[(0,) * tensor.dim()]).all())


def _is_dense(tensor: Tensor) -> bool:
    return tensor.permute(tensor.dim_order()).is_contiguous()


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _alone(tensors: Mapping[str, Tensor]) -> list[str]:
    counts = Counter(map(_storage, tensors.values()))
    return [name for name, tensor in tensors.items() if counts[_storage(tensor)] == 1 and all(tensor.stride())]


def _apart(tensors: Mapping[str, Tensor]) -> list[str]:
    """Those that share no byte with another, as the views of one qkv tensor do not."""
    alone, counts = _alone(tensors), dict[int, Tensor]()
    shared = {name: t for name, t in tensors.items() if name not in alone and t.numel()}

    def its_bytes(t: Tensor) -> Tensor:
        whole = counts.setdefault(
            _storage(t), torch.zeros(t.untyped_storage().nbytes(), dtype=torch.uint8, device="cpu")
        )
        shape = [length if step else 1 for length, step in zip(t.shape, t.stride(), strict=True)]
        strides = [step * t.itemsize for step in t.stride()]
        return whole.as_strided((*shape, t.itemsize), (*strides, 1), int(t.storage_offset()) * t.itemsize)

    for tensor in shared.values():
        its_bytes(tensor).copy_(its_bytes(tensor) + 1)
    views = [name for name, t in shared.items() if all(t.stride()) and its_bytes(t).max() == 1]
    return [*alone, *views]


def _blank(tensors: Mapping[str, Tensor], trials: Trials, promises: Promises) -> list[str]:
    """Those whose values mean nothing. A constant may be what the kernel adds to."""
    told = [name for name, promise in promises.items() if promise.writing is Writing.OUT]
    unknown = (name for name in _alone(tensors) if name not in promises and not is_constant(tensors[name]))
    return [*told, *filter(trials.is_only_written, unknown)]


def _laws(tensors: Mapping[str, Tensor], promises: Promises) -> dict[str, Law]:
    apart, varying = _apart(tensors), {name: promise.varying for name, promise in promises.items()}
    laws = {name: law for name in apart if not varying.get(name) and (law := law_of(tensors[name]))}
    real = [name for name, t in tensors.items() if not (t.is_complex() or is_constant(t) or varying.get(name))]
    pairs = [pair for pair in itertools.permutations(real, 2) if laws.keys() & pair]
    related = {name for a, b in pairs if computed_from(tensors[a], tensors[b]) for name in (a, b)}
    free = {
        name: any_law(tensors[name]) for name in apart if varying.get(name) is Varying.FREE and tensors[name].numel()
    }
    return {name: law for name, law in laws.items() if name not in related} | free


def _held_aside(kernel: Any, reference: Any) -> str:
    """A kernel that was handed repacked weights, or statistics of its input, beside the arguments."""
    theirs, ours = Surroundings(kernel), Surroundings(reference)
    known = {_storage(tensor) for tensor in (*ours.tensors, *ours.weights)}
    held = theirs.tensors + ([] if ours.modules or module_of(kernel) is not None else theirs.weights)
    if any(_storage(tensor) not in known for tensor in held):
        return "the kernel holds a tensor that the reference does not, which may have been made from them"
    return ""


def _unread(tensors: Mapping[str, Tensor], trials: Trials, promises: Promises) -> str:
    """An argument for the kernel alone, such as a saved statistic, must go on agreeing with the others."""
    if not (first := trials.first):
        return "the reference raises"
    unread = (t for name, t in tensors.items() if name not in first.read and name not in promises)
    ignored = any(t.numel() == 1 or not is_constant(t) for t in unread)
    return "the reference ignores one of them, which may have been made from the others" if ignored else ""


# The call, and its source.


@dataclass(eq=False)
class _Held:
    """An argument that cannot be pickled. A frame names it by id, for as long as its call lives."""

    value: Any


_held = WeakValueDictionary[int, _Held]()


def _lookup(key: int) -> Any:
    return _held[key].value


class _Holder(Splitter):
    """What cannot be pickled, such as a lambda or a local class, is passed as it is."""

    def __init__(self) -> None:
        super().__init__()
        self.held: list[_Held] = []

    def reducer_override(self, value: Any) -> Any:
        if value is _lookup or (not callable(value) and _reducible(value)):
            return NotImplemented
        self.held.append(held := _Held(value))
        _held[id(held)] = held
        return _lookup, (id(held),)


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

    `tracking` is whether the caller has gradients on. A `computed` result was made before, on these very arguments.
    """

    truncating = False  # as a source's
    peer: Any = None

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
        computed: bool = False,
    ) -> None:
        self.kernel, self.reference, self.build, self.outputs = kernel, reference, build, outputs
        holder = _Holder()
        callers, self._held = holder.split(arguments), holder.held
        self.computed, self.promises = computed, promises_of(callers.tensors)
        self.spans = {name: span(tensor) for name, tensor in callers.tensors.items()}  # in the caller's memory
        self.given = Arguments(callers.frame, self.prepared(duplicate(callers.tensors, "cpu")))
        self.trials = Trials(reference, self.given, device)
        if not computed and (spoilt := self.trials.without_answers()):  # or an idle kernel would pass
            for name in spoilt.keys() - self.promises.keys():
                self.given.tensors[name].detach().copy_(spoilt[name])
            self.trials = Trials(reference, self.given, device)
        self.variation = Variation(kernel, reference, self.given, self.trials, self.promises, redraw)
        self.sizes = self._sizes()
        self.marks = tracking and any(_is_marked(leaf) for _, leaf in leaves(arguments, ""))

    def open(self, problem: Problem) -> Source:
        return CallSource(problem, self)

    def prepared(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A computed result stays in its buffer, so that what the reference leaves alone there is not judged."""
        return tensors if self.computed else with_garbage(tensors, self.promises)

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
        self.computed = call.computed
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
        return Arguments(given.frame, self._call.prepared(self._call.variation.draw(seed, self._lengths)))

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
            promises=call.promises,
        )

    def contracts(self) -> Any:
        return self._call.outputs

    def peer(self) -> Any:
        return self._call.peer and model_of(self._call.peer)

    def about_reference(self, model: Any) -> str:
        return self.problem.subject

    def about_contracts(self) -> str:
        return "In outputs=,"
