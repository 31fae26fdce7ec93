"""Other values for integer inputs: only those that the reference gives a meaning.

Not raising is not accepting: torch wraps an index of -1, and a correct kernel need not.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from kernvet.numerics.formats import is_inexact
from kernvet.numerics.ops import bind, signature, tensors_in
from kernvet.numerics.shadow import Exits, Watcher
from kernvet.oracle.inputs.provenance import Origin, Shaping

COPIES = {"_to_copy", "clone", "_unsafe_view"}
SELECTIONS = {"index", "index_select", "gather", "repeat", "flip"}
RANKINGS = {"topk", "sort", "max", "min", "kthvalue"}
ORDERINGS = {"lt", "le", "gt", "ge"}
# For each op that looks rows up or adds to them: its index argument, and the argument that is indexed.
LOOKUPS = {
    **dict.fromkeys(["embedding", "_embedding_bag", "_embedding_bag_forward_only"], ("indices", "weight")),
    **dict.fromkeys(["index_select", "gather", "scatter_add", "index_add", "scatter_reduce"], ("index", "self")),
    **dict.fromkeys(["nll_loss_forward", "nll_loss2d_forward"], ("target", "self")),
}
FAR_POSITION = 4095  # past where bfloat16 (256) and float16 (2048) stop counting exactly
SMALL_CODES = 16  # so few levels may be packed into four bits
SENTINEL_EVERY = 4
ALIGNED_AMONG = 64  # distinct values, enough to show a common factor


# What the reference does with its whole-numbered inputs, which says what values it gives a meaning.


@dataclass
class Use:
    kinds: set[str] = field(default_factory=set)  # index, number, count, arithmetic, other
    bound: int | None = None  # the length of the shortest axis that it indexes
    sentinels: set[int] = field(default_factory=set)  # values that it is tested for
    edges: set[int] = field(default_factory=set)  # on both sides of each comparison, and an op's own special values
    clamps: set[int] = field(default_factory=set)  # on both sides of each bound
    escapes: bool = False  # its values become Python's, where a comparison cannot be seen
    longest: int | None = None  # it is ordered against the places of an axis, and is a length up to this
    modulus: int | None = None  # the reference wraps it round at this, as a ring buffer does a position
    pad: int | None = None  # the caller says that it is an index, and that this may stand in for one


def as_index(use: Use, values: Tensor, pad: int | None) -> Use:
    """Where the reference's way of looking up is not followed, the axis is at least as long as the indices show."""
    live = values if pad is None else values[values != pad]
    bound = use.bound or (int(live.max()) + 1 if live.numel() else None)
    return Use({"index"}, bound, set() if pad is None else {pad}, pad=pad)


class Uses(Watcher):
    """Watches one call. `outside` is set if the reference takes a float tensor out of torch's sight."""

    def __init__(self, inputs: Mapping[str, Tensor], named: frozenset[Any]) -> None:
        super().__init__()
        self.uses = {name: Use() for name in inputs}
        self.outside, self.ops = False, set[str]()
        self._named = named
        self._carries = WeakIdKeyDictionary()  # for a storage: the inputs behind it, and whether it is a plain copy
        self._shifts = WeakIdKeyDictionary()  # for one that is not: what was added to the input, if that is all
        for name, tensor in inputs.items():
            self._carries[tensor.untyped_storage()] = ({name}, True)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with Exits(self._escaped), self:
            yield

    def _escaped(self, tensor: Tensor, by: str) -> None:
        for use in self.note(tensor, "count" if by == "tolist" else "other"):
            use.escapes = True
        self.outside |= is_inexact(tensor)

    def note(self, tensor: Tensor, kind: str) -> list[Use]:
        """Returns the uses of the inputs of which `tensor` is a plain copy."""
        names, plain = self._behind(tensor)
        for name in names:
            self.uses[name].kinds.add(kind if plain or kind == "number" else "other")
        return [self.uses[name] for name in names if plain]

    def _behind(self, tensor: Tensor) -> tuple[set[str], bool]:
        nothing: tuple[set[str], bool] = (set(), False)
        return self._carries.get(tensor.untyped_storage(), nothing) if tensor.layout == torch.strided else nothing

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        returned, known, named = func(*args, **(kwargs or {})), signature(func), bind(func, args, kwargs)
        self.ops.add(known.name)
        carriers = [t for t in tensors_in(named) if self._behind(t)[0]]
        for tensor in [] if known.is_view else carriers:
            self._used(tensor, known.name, {**known.defaults, **named}, list(tensors_in(returned)))
        return returned

    def _used(self, tensor: Tensor, name: str, args: dict[str, Any], results: list[Tensor]) -> None:
        if tensor is args.get("self") and not is_inexact(tensor):
            self._compared(tensor, name, args, results)
        if (length := _indexed_length(tensor, name, args)) is not None:
            for use in self.note(tensor, "index"):
                use.bound = min(length, use.bound or length)
                use.sentinels |= self._named_sentinels(args)
                use.edges |= {args["ignore_index"]} - use.sentinels if "ignore_index" in args else set()
        elif name in ("eq", "ne") and isinstance(args["other"], int):
            for use in self.note(tensor, "test"):
                use.sentinels.add(args["other"])
        elif name in ORDERINGS or not results:
            for use in self.note(tensor, "count"):
                use.escapes |= not results
                places = (t for t in tensors_in(args) if t.numel() > 1 and not self._behind(t)[0])
                for length in (int(t.max()) + 1 for t in places if results and not is_inexact(t)):
                    use.longest = min(length, use.longest or length)
        elif is_inexact(results[0]):
            is_arithmetic = len(results) == 1 and "index" not in name and "scatter" not in name
            self.note(tensor, "number" if is_arithmetic or name in COPIES | RANKINGS else "other")
        else:
            names, plain = self._behind(tensor)
            for each in names if plain and name == "remainder" and isinstance(args["other"], int) else ():
                self.uses[each].modulus = args["other"]
            if name not in COPIES or is_inexact(tensor):
                for each in names:
                    self.uses[each].kinds.add("other" if is_inexact(tensor) else "arithmetic")
            for result in results:
                self._carries[result.untyped_storage()] = (names | self._behind(result)[0], plain and name in COPIES)

    def _compared(self, tensor: Tensor, name: str, args: dict[str, Any], results: list[Tensor]) -> None:
        """Follows an input through selections and added constants, to the constants that it is compared with."""
        names, plain = self._behind(tensor)
        shift, other = 0 if plain else self._shifts.get(tensor.untyped_storage()), self._constant(args.get("other"))
        for use in (self.uses[each] for each in names if shift is not None and len(names) == 1):
            if name in ORDERINGS and other is not None:
                use.edges |= _sides(other - shift, above=name in ("gt", "le"))
            if name in ("eq", "ne") and other is not None and other == int(other) and not plain:
                use.edges.add(int(other) - shift)
            for end in ("min", "max") if name.startswith("clamp") else ():
                if (bound := self._constant(args.get(end))) is not None:
                    use.clamps |= _sides(bound - shift, above=end == "max")
        adds = name in ("add", "sub") and isinstance(other, int) and args["alpha"] == 1
        for result in (result for result in results if result.layout == torch.strided):
            follows = shift is not None and (adds or name in COPIES | SELECTIONS)
            added = (other if name == "add" else -other) if adds and other else 0
            self._shifts[result.untyped_storage()] = shift + added if follows else None

    def _constant(self, value: Any) -> float | None:
        if isinstance(value, Tensor):
            value = None if value.dim() or self._behind(value)[0] else value.item()
        return value if isinstance(value, int | float) and math.isfinite(value) else None

    def _named_sentinels(self, args: dict[str, Any]) -> set[int]:
        """A kernel may refuse torch's default of -100, but not a value that the reference names."""
        ignored, padding = args.get("ignore_index"), args.get("padding_idx")
        named = ignored is not None and bool({"ignore_index", str(ignored)} & self._named)
        return ({ignored} if named and ignored is not None else set()) | (
            {padding} if padding not in (None, -1) else set()
        )


def _sides(threshold: float, *, above: bool) -> set[int]:
    """The two integers that a comparison parts: the threshold, and the one `above` it or else below."""
    lower = math.floor(threshold) if above else math.ceil(threshold) - 1
    return {lower, lower + 1}


def _indexed_length(tensor: Tensor, name: str, args: dict[str, Any]) -> int | None:
    if name == "index":
        if any(index is not None and index.dtype == torch.bool for index in args["indices"]):
            return None
        return next((args["self"].shape[at] for at, index in enumerate(args["indices"]) if index is tensor), None)
    index, indexed = LOOKUPS.get(name, ("", ""))
    if args.get(index) is not tensor or not args[indexed].dim():
        return None
    return args[indexed].shape[min(1, args[indexed].dim() - 1) if index == "target" else args.get("dim", 0)]


# The rules. Each gives other values, or None where it does not apply.


Rule = Callable[[Tensor, Use, Origin, list[int]], Tensor | None]


def _is_sorted(values: Tensor) -> bool:
    """Offsets and segment ids are, and a kernel may rely on it."""
    return values.dim() > 0 and values.shape[-1] > 1 and bool((values.diff(dim=-1) >= 0).all())


def _is_free(origin: Origin) -> bool:
    return bool(origin.draws) and origin.shaping is Shaping.NONE


def _are_codes(values: Tensor, use: Use, origin: Origin) -> bool:
    numbers = use.kinds - {"test"} <= {"number", "arithmetic"} and bool(origin.draws)
    return values.element_size() == 1 and numbers and int(values.max()) - int(values.min()) >= SMALL_CODES


def one_sided(values: Tensor, use: Use, origin: Origin, limits: list[int]) -> Tensor | None:
    """Random codes cancel, so that a narrow accumulator never fills."""
    return values.clamp(min=int(values.max()) // 2) if _are_codes(values, use, origin) and _is_free(origin) else None


def full_range(values: Tensor, use: Use, origin: Origin, limits: list[int]) -> Tensor | None:
    """`limits` are the integers among the init arguments, one of which may be the longest position."""
    kinds, low, high = use.kinds - {"test"}, int(values.min()), int(values.max())
    if use.pad is not None and use.bound and (live := values != use.pad).any():
        labels = _relabelled(values[live], use.bound)
        return values.masked_scatter(live, labels.to(values.dtype)) if not (labels == use.pad).any() else None
    if use.modulus and "index" not in kinds and _is_free(origin) and low >= 0 and high < use.modulus <= FAR_POSITION:
        if values.element_size() < 4:
            return None
        return values + use.modulus * torch.randint(1, 3, values.shape, device="cpu")
    if kinds == {"index"} and use.bound and _is_free(origin) and low >= 0 and high < use.bound:
        return _relabelled(values, use.bound)
    if _are_codes(values, use, origin):
        info = torch.iinfo(values.dtype)  # symmetric quantisation never gives -128
        return torch.randint(min(low, -info.max if info.min else 0), info.max + 1, values.shape, device="cpu")
    if kinds == {"number"} and values.element_size() >= 4 and low >= 0 and high >= SMALL_CODES:
        top = min([FAR_POSITION, *(limit - 1 for limit in limits if limit > high)])
        return values + (top - high) if top > high else None
    if "count" in kinds and kinds <= {"count", "number"} and _is_free(origin) and low > 1 and values.numel() > 1:
        return values.flatten().index_fill(0, torch.tensor(0, device="cpu"), 1).view(values.shape)
    return None


def _relabelled(indices: Tensor, bound: int) -> Tensor:
    """Spread over the whole axis, both ends included. Equal indices stay equal, and distinct ones distinct."""
    distinct, which = indices.unique(return_inverse=True)
    inner = 1 + torch.randperm(max(0, bound - 2), device="cpu")
    labels = torch.cat([inner.new_tensor([bound - 1, 0]), inner])[: len(distinct)]
    return labels[torch.randperm(len(labels), device="cpu")][which]


def with_sentinels(values: Tensor, use: Use, origin: Origin, limits: list[int]) -> Tensor | None:
    return _with(values, use.sentinels, use)


def at_edges(values: Tensor, use: Use, origin: Origin, limits: list[int]) -> Tensor | None:
    """Beside a test for a special value, a clamp only makes that value safe to look up."""
    edges = use.edges | (set() if use.sentinels or use.edges or use.escapes else use.clamps)
    most = max(use.longest, int(values.max())) if use.longest else math.inf  # no kernel takes a length past its buffer
    return _with(values, {edge for edge in edges if edge <= most}, use)


def _with(values: Tensor, wanted: set[int], use: Use) -> Tensor | None:
    """Sorted values stay sorted, distinct ones distinct but for padding, and padding stays where it is."""
    info, low, high = torch.iinfo(values.dtype), int(values.min()), int(values.max())
    absent = [value for value in sorted(wanted) if info.min <= value <= info.max and not (values == value).any()]
    if values.numel() < 2:
        return None
    special = values.new_tensor([v for v in wanted | use.sentinels if info.min <= v <= info.max])
    plain = ~torch.isin(values, special) & ((values >= 0) | ("index" not in use.kinds))
    changed = values.clone(memory_format=torch.contiguous_format)
    aligned = math.gcd(*values.unique()[:ALIGNED_AMONG].tolist()) > 1
    for value in (value for value in absent if low < value < high and not aligned):
        if plain.any():  # it takes the place of its nearest neighbour
            nearest = plain & (values == values[plain][(values[plain].long() - value).abs().argmin()])
            changed[nearest], plain = value, plain & ~nearest
    outer = sorted((v for v in absent if not low < v < high), key=lambda value: min(value - low, high - value))
    if _is_sorted(values):
        outer = outer[: max(1, values.shape[-1] // 2)]
        below, above = sorted(v for v in outer if v < low), sorted(v for v in outer if v > high)
        changed[..., : len(below)] = changed.new_tensor(below)
        changed[..., values.shape[-1] - len(above) :] = changed.new_tensor(above)
    elif outer:
        places = plain.flatten().nonzero().flatten()
        places = places[1 :: SENTINEL_EVERY if len(places) > SENTINEL_EVERY * len(outer) else 2]
        distinct = len(values[plain].unique()) == int(plain.sum())
        fill = (outer + [value for value in outer if value < 0 or not distinct] * len(places))[: len(places)]
        changed.view(-1)[places[: len(fill)]] = changed.new_tensor(fill)
    return None if torch.equal(changed, values) or _is_sorted(values) > _is_sorted(changed) else changed


def with_zeros(values: Tensor, use: Use, origin: Origin, limits: list[int]) -> Tensor | None:
    """For numbers such as zero points. A length of 0 is often undefined, so counts get none."""
    if not (use.kinds <= {"number", "arithmetic"} and "number" in use.kinds and _is_free(origin) and values.min() > 0):
        return None
    return None if _is_sorted(values) else _with(values, {0}, use)


RULES: dict[str, tuple[str, Rule]] = {
    "integer-range": ("integers over their whole range", full_range),
    "integer-high": ("8-bit codes that all lean one way", one_sided),
    "integer-zeros": ("some integers at zero", with_zeros),
    "sentinels": ("the special integers that the reference names", with_sentinels),
    "integer-edges": ("integers on both sides of the reference's comparisons, and its ops' special ones", at_edges),
}
STATED = ("sentinels", "integer-edges")  # the reference itself gives these a meaning, whatever the input promises


def pads_below_zero(values: Tensor, ops: Callable[[Tensor], int | None]) -> bool:
    """Whether the reference skips work for a -1 that it does for a 0. `ops` counts that, or is None if it raises."""
    is_offsets = _is_sorted(values) and bool((values.diff(dim=-1) != 1).any())
    if values.numel() < 2 or not values.dtype.is_signed or values.min() < 0 or is_offsets:
        return False
    first = torch.tensor(0, device="cpu")
    padded, *others = (ops(values.flatten().index_fill(0, first, value).view(values.shape)) for value in (-1, 0, 1))
    return padded is not None and all(count is not None and padded < count for count in others)
