"""The cases of the probes that change values: the problem's own draws with other numbers in them."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import torch
from torch import Tensor

from kernvet.core.aborts import Abort
from kernvet.core.result import BadInput
from kernvet.numerics.families import FAMILIES, Family
from kernvet.numerics.formats import is_discrete
from kernvet.numerics.shadow import Watcher, unfused
from kernvet.oracle.inputs import constants, floats, integers, masks, scales
from kernvet.oracle.inputs.floats import CHANGES, HUGE, TABLES, TINY, Change, Freedom
from kernvet.oracle.inputs.foreign import ForeignWrites
from kernvet.oracle.inputs.integers import STATED, Use, Uses
from kernvet.oracle.inputs.roles import Floor, Gauge, Reach, Role, Roles
from kernvet.oracle.reference import Reference
from kernvet.problems import trials
from kernvet.problems.laws import is_tossed
from kernvet.problems.wrappers import Varying, Writing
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
SCALED_ALONE = 4  # inputs
CONSTANTS, DOWN, UP, ALL = "constants", "tiny", "huge", "all"
# Ops that give probabilities of 0 and 1 a meaning, and those by which a reference does that for a logarithm.
OF_PROBABILITIES = {"binary_cross_entropy", "binary_cross_entropy_with_logits", "xlogy", "special_entr", "logit"}
LOGARITHMS = {"log", "log2", "log1p"}
GUARDS = {"clamp", "clamp_min", "maximum", "add", "where", "masked_fill"}
DECAYS = {"mul", "lerp"}
SOLVES = {"linalg_solve_triangular", "triangular_solve"}  # no way to do these depends on a sign

Option = tuple[str, list[Arguments]]
Options = Iterator[Option]
Watching = TypeVar("Watching", bound=Watcher)


class Values:
    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.first = reference.draw(0).tensors
        self.fixed = {key for key, promise in reference.promises.items() if promise.keeps_values}
        self.has_halves = any(tensor.dtype == torch.float16 for tensor in self.first.values())

    @cached_property
    def watched(self) -> Uses:
        reference = self.reference
        tensors = duplicate(self.first, reference.device)
        uses = Uses({name: t for name, t in tensors.items() if floats.is_whole(t.detach())}, reference.source.named)
        args, kwargs = Arguments(reference.draw(0).frame, tensors).build()
        model, foreign = reference.model({}), ForeignWrites(tensors.values())
        with torch.no_grad(), foreign.watching(), uses.watching():
            returned = model(*args, **kwargs)
        foreign.settle([*tensors.values(), *(leaf for _, leaf in leaves(returned, ""))])
        if foreign.suspects and not foreign.seen:
            others = duplicate({**self.first, **trials.rolled(self.first)}, reference.device)
            with torch.no_grad(), suppress(Exception, Abort):
                Arguments(reference.draw(0).frame, others).call(reference.model({}))
            foreign.settle_suspects()
        uses.outside |= foreign.seen
        return uses

    @cached_property
    def freedoms(self) -> dict[str, Freedom]:
        found, uses = floats.freedoms(self.first, self.reference.origins), self.watched.uses
        found = {n: f if n not in uses or "other" not in uses[n].kinds else Freedom.FIXED for n, f in found.items()}
        told = (n for n, t in self.first.items() if self.reference.promise(n).varying is Varying.FREE and t.numel() > 1)
        return found | {n: Freedom.ANY for n in told if not is_discrete(self.first[n].dtype)}

    @cached_property
    def roles(self) -> dict[str, Role]:
        call = self.reference.draw(0).on(self.reference.device)
        return self._under(Roles(call.tensors), call).roles

    def _under(self, watcher: Watching, call: Arguments) -> Watching:
        model, (args, kwargs) = self.reference.model({}), call.build()
        with torch.no_grad(), unfused(), watcher:
            model(*args, **kwargs)
        return watcher

    def _gauge(self, call: Arguments) -> Gauge | None:
        """None if the reference raises."""
        try:
            return self._under(Gauge(self._may_be_half), call.on(self.reference.device))
        except torch.OutOfMemoryError:  # which says nothing of these values
            raise
        except Exception:
            return None

    @cached_property
    def _may_be_half(self) -> bool:
        return self.has_halves or any(weight.dtype == torch.float16 for weight in self.reference.weights)

    @cached_property
    def _given(self) -> Gauge:
        return self._gauge(self.reference.draw(0)) or Gauge()

    def _is_read(self, key: str) -> bool:
        return bool(self.roles[key].ops or self.watched.uses.get(key, Use()).kinds)

    def names(self, probe: str) -> list[str]:
        """Those that few problems have come first, since they are the likeliest to tell."""
        names = [*TABLES[probe]]
        if probe == "values":
            alone = [f"{way}-{key}" for way in (DOWN, UP) for key in (*self._scalable, ALL)]
            names = [*integers.RULES, CONSTANTS, *masks.CASES, *names, *alone]
        return [name for name in names if next(self.options(probe, name, 1), None)]

    def options(self, probe: str, name: str, steps: int) -> Options:
        """A label and the calls of each form that the case may take, best first."""
        way, _, key = name.partition("-")
        if name in TABLES[probe]:
            return self._changes(probe, name, steps)
        if probe == "values":
            if name in integers.RULES:
                return self._defined(self._integers(name, steps)) if name in STATED else self._integers(name, steps)
            if name == CONSTANTS:
                return self._defined(self._moved_constants(steps))
            if name in masks.CASES:
                return self._defined(self._masks(name, steps))
            if way in (DOWN, UP) and (key in self.first or key == ALL):
                return self._tiny(key, steps) if way == DOWN else self._huge(key, steps)
        raise BadInput(f"--case {probe}/{name} is not a case. Copy the command from a finding.")

    def _defined(self, options: Options) -> Options:
        """Those that leave each softmax a live element, and turn no dropout on, if the problem's own inputs do."""
        for label, calls in options:
            gauge = self._gauge(calls[0])
            if gauge and gauge.dead_rows <= self._given.dead_rows and gauge.random <= self._given.random:
                yield label, calls

    def _changes(self, probe: str, name: str, steps: int) -> Options:
        change, free = TABLES[probe][name], self._free(probe, name)
        if len(free) < (2 if name in PAIRED else 1):
            return
        alone = [[key] for key in free[:SINGLED_OUT]] if len(free) > 1 and name not in PAIRED else []
        for keys in (free, *alone):
            yield from (self._changed(name, change, strength, keys, steps) for strength in change.strengths)

    def _changed(self, name: str, change: Change, strength: int, keys: list[str], steps: int) -> Option:
        label = f"{self.spell(keys)}: {change.label.format(strength)}"
        return label, [self._floats(name, change, strength, keys, step) for step in range(steps)]

    @cached_property
    def resamplable(self) -> list[str]:
        """The inputs whose elements are independent of each other."""
        found = floats.resamplable(self.first, self.reference.origins)
        return [key for key, freedom in self.freedoms.items() if key in found or freedom >= Freedom.ZERO]

    def structure(self, key: str, tensor: Tensor) -> Tensor:
        """The elements of one draw of a resamplable input that must stay, whatever is moved in it."""
        origin = self.reference.origins[key]
        if origin.elementwise and not origin.masked:  # draws that were clamped agree in many places, by chance
            return torch.zeros_like(tensor, dtype=torch.bool)
        others = (self.reference.draw(number).tensors for number in range(STRUCTURE_DRAWS))
        return floats.without_chance(tensor, floats.structure(tensor, [drawn[key] for drawn in others if key in drawn]))

    def _free(self, probe: str, name: str) -> list[str]:
        if name == "sparse":
            return sorted(floats.distributions(self.first, self.reference.origins) - self.fixed)
        ops = self.watched.ops
        if name == "certain":
            fractions = floats.fractions(self.first, self.reference.origins)
            return [key for key in sorted(fractions - self.fixed) if _takes_certainty(self.roles[key])]
        if name == "negated":  # inputs that are free to take either sign have had both
            bound = [key for key, freedom in self.freedoms.items() if freedom is Freedom.SCALE and ops & SOLVES]
            return [key for key in bound if {op for op, reach in self.roles[key].ops.items() if not reach} <= SOLVES]
        attends = any("attention" in op for op in ops)
        multiplies = attends or any(FAMILIES.get(op) is Family.MATMUL for op in ops)
        if name.startswith("sunk") and not ((attends or ops & MAXIMA) and multiplies == (name in PAIRED)):
            return []
        needs = TABLES[probe][name].needs
        free = self.resamplable if probe == "ties" else [k for k, freedom in self.freedoms.items() if freedom >= needs]
        if name in ("zero-row", "rows"):
            return [key for key in free if self.first[key].dim() > 1 and self.first[key][..., 0].numel() > 1]
        return list(free)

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

    def _each_draw(self, name: str, steps: int, change: Callable[[str, Tensor], Tensor | None]) -> Options:
        """The calls in which `change` has had its way with each input, with those that it changed, if any."""
        calls, keys = [], set[str]()
        for step in range(steps):
            own = self.reference.draw(step)
            seed_all(derive(self.reference.problem.seed, name, step))
            with torch.device("cpu"):  # the file may have set another default
                new = {
                    key: change(key, tensor)
                    for key, tensor in own.tensors.items()
                    if key in self.first.keys() - self.fixed
                }
            found = {key: value for key, value in new.items() if value is not None}
            keys |= set(found)
            calls.append(with_values(own, found))
        if keys:
            yield self.spell(sorted(keys)), calls

    # Integers.

    def _integers(self, name: str, steps: int) -> Options:
        (label, rule), origins = integers.RULES[name], self.reference.origins
        limits = [leaf for _, leaf in leaves(self.reference.source.init(0), "") if type(leaf) is int]

        def change(key: str, tensor: Tensor, only: int | None = None) -> Tensor | None:
            if (use := self._uses.get(key)) is None or not _is_integer(tensor):
                return None
            if origins[key].kept and not (name in STATED and self.reference.traits.redraws):
                return None
            if name not in STATED and self._has_dependants(key):
                return None
            use = use if only is None else replace(use, edges=use.edges & {only}, clamps=set())
            return rule(tensor, use, origins[key], limits)

        # A reference may assert one side of a comparison, and give both sides of another a meaning.
        edges = sorted({edge for use in self._uses.values() for edge in use.edges}) if name == "integer-edges" else []
        for only in (None, *edges[:SINGLED_OUT], *edges[SINGLED_OUT:][-1:]):
            yield from ((f"{keys}: {label}", c) for keys, c in self._each_draw(name, steps, partial(change, only=only)))

    @cached_property
    def _uses(self) -> dict[str, Use]:
        """With the edges that only a run shows, and without those of an input that another was computed from."""
        uses = {key: use for key, use in self.watched.uses.items() if _is_integer(self.first[key])}
        for key, use in uses.items():
            if (promise := self.reference.promise(key)).varying is Varying.INDEX:
                uses[key] = integers.as_index(use, self.first[key], promise.pad)
            elif self._has_dependants(key):
                uses[key] = replace(use, edges=set(), clamps=set())
            elif use.escapes and integers.pads_below_zero(self.first[key], partial(self._ops_with, key)):
                uses[key] = replace(use, edges=use.edges | {-1})
        return uses

    def _has_dependants(self, key: str) -> bool:
        """Labels that are a copy of the tokens do not count."""
        own, origins = self.first[key], self.reference.origins
        roots = {name: origins[name].causes or {-number for number in origins[name].factories} for name in self.first}
        related = (self.first[other] for other in self.first if roots[other] & roots[key])
        return any((tensor.shape, tensor.dtype) != (own.shape, own.dtype) for tensor in related)

    def _ops_with(self, key: str, values: Tensor) -> int | None:
        gauge = self._gauge(with_values(self.reference.draw(0), {key: values}))
        return gauge.ops if gauge else None

    # Constants and masks.

    @cached_property
    def _undrawn(self) -> list[str]:
        """Inputs that the reference reads, and whose values no draw that we can see decides.

        There are none if it ignores such an input, which may have been computed from the others for the kernel alone.
        """
        origins = self.reference.origins
        keys = [key for key in self.first if origins[key].kept or not origins[key].causes]
        if not keys or not self.reference.traits.redraws:
            return []
        keys = [key for key in keys if key not in self.fixed and not self._may_be_a_buffer(key)]
        if any(not self._is_read(key) and constants.value_of(self.first[key]) is None for key in keys):
            return []
        return [key for key in keys if self._is_read(key) and (self.first[key].numel() > 1 or not origins[key].kept)]

    def _may_be_a_buffer(self, key: str) -> bool:
        """Which a kernel may count on to be as given. Floats in kv.InOut are state, and so are zeros that decay."""
        role, writing, tensor = self.roles[key], self.reference.promise(key).writing, self.first[key]
        if not (role.written or writing):
            return False
        is_state = writing is Writing.IN_OUT if writing else role.meets(DECAYS) and constants.value_of(tensor) == 0
        return not (is_state and tensor.is_floating_point())

    def _is_tied(self, key: str) -> bool:
        """To another input, or element to element, as a table that was repeated is. That is a promise."""
        own, others = self.reference.origins[key], (o for k, o in self.reference.origins.items() if k != key)
        return own.arranged or any(own.factories & other.factories for other in others)

    @cached_property
    def _constants(self) -> dict[str, float]:
        free = [key for key in self._undrawn if not self._is_tied(key)]
        found = {key: value for key in free if (value := constants.value_of(self.first[key])) is not None}
        other = self.reference.draw(1).tensors if found else {}
        return {key: value for key, value in found.items() if key in other and constants.value_of(other[key]) == value}

    def _moved_constants(self, steps: int) -> Options:
        keys = [k for k, value in self._constants.items() if not constants.is_mask(self.first[k], value, self.roles[k])]
        lengths = {length for tensor in self.first.values() for length in tensor.shape}

        def change(chosen: list[str], turned: bool, key: str, tensor: Tensor) -> Tensor | None:
            if key not in chosen:
                return None
            if tensor.is_floating_point():
                return constants.moved(tensor, self._constants[key], self.roles[key], self._constants.values(), turned)
            use = self._uses.get(key)
            return constants.stepped(tensor, int(self._constants[key]), use, lengths) if use else None

        alone = [[key] for key in keys[:SINGLED_OUT]] if len(keys) > 1 else []
        for chosen, turned in itertools.product((keys, *alone) if keys else (), (False, True)):
            found = self._each_draw(CONSTANTS, steps, partial(change, chosen, turned))
            yield from ((f"{names}: other values for a constant", calls) for names, calls in found)

    @cached_property
    def _drawn_masks(self) -> dict[str, frozenset[int]]:
        found = {key: masks.draws_behind(key, self.first, self.reference.origins) for key in self.first}
        return {key: draws for key, draws in found.items() if draws and self._is_read(key) and key not in self.fixed}

    @cached_property
    def _plain_masks(self) -> dict[str, tuple[float, float]]:
        """The two values of each mask that promises nothing: it is constant, or looks like tosses of a coin."""
        found = {}
        for key in self._undrawn:
            tensor, others = self.first[key], [t for other, t in self.first.items() if other != key]
            levels = masks.levels(tensor)
            if levels and key in self._constants:
                levels = constants.levels(tensor, self._constants[key], self.roles[key])
            elif levels and not is_tossed(tensor.detach() == levels[1], others):
                levels = None
            if levels:
                found[key] = levels
        return found

    def _masks(self, name: str, steps: int) -> Options:
        keys, draws = sorted({*self._drawn_masks, *self._plain_masks}), frozenset().union(*self._drawn_masks.values())
        for runs in masks.forms(name, max((self.first[key].squeeze().dim() for key in keys), default=0)):
            calls = []
            for step in range(steps):
                try:
                    with masks.Steering(draws, runs):
                        own = self.reference.source.draw(step) if draws else self.reference.draw(step)
                except Exception:  # it checks what it has drawn
                    return
                own = own.on("cpu")
                plain = {
                    k: runs.on(own.tensors[k].detach(), *v) for k, v in self._plain_masks.items() if k in own.tensors
                }
                calls.append(with_values(own, plain))
            yield f"{self.spell(keys)}: {runs.label}", calls

    # One input scaled alone.

    @cached_property
    def _scalable(self) -> list[str]:
        return [key for key, freedom in self.freedoms.items() if freedom is not Freedom.FIXED][:SCALED_ALONE]

    @cached_property
    def _halvings(self) -> dict[str, int]:
        """All together, if an epsilon guards a sum of them that none can take down alone."""
        given, keys, found = self._given.floors, self._scalable, dict[str, tuple[int, Floor]]()
        for key in (*keys, ALL) if given and keys else ():
            stated = any(floor.stated for _, floor in found.values())
            if key == ALL and (len(keys) < 2 or stated):
                break
            chosen = keys if key == ALL else [key]
            may_vanish = all(self.freedoms[each] >= Freedom.ZERO for each in chosen)
            tensors = [self.first[each] for each in chosen]
            if reached := scales.halvings(given, partial(self._floors, chosen), tensors, may_vanish):
                found[key] = reached
        small = CHANGES["small"].strengths[0]  # which moves them all
        return {k: n for k, (n, _) in found.items() if 2**n > small or (k != ALL and len(keys) > 1)}

    def _floors(self, keys: list[str], halvings: int) -> list[Floor]:
        gauge = self._gauge(self._floats(DOWN, TINY, halvings, keys, 0))
        return gauge.floors if gauge else []

    def _tiny(self, key: str, steps: int) -> Options:
        if count := self._halvings.get(key):
            change = TINY if count < scales.ALL_HALVINGS else replace(TINY, label="all zeros")
            yield self._changed(DOWN, change, count, self._scalable if key == ALL else [key], steps)

    def _huge(self, key: str, steps: int) -> Options:
        """A lone input of 32 bits is left to `large`, since no edge of its own is near."""
        if key not in self._scalable or (len(self._scalable) < 2 and self.first[key].element_size() > 2):
            return
        if not self._is_read(key) or self.roles[key].meets(scales.STEEP, Reach.FAR):
            return
        draws = (self.reference.draw(step).tensors for step in range(steps))
        for count in scales.doublings([drawn[key] for drawn in draws if key in drawn]):
            label, calls = self._changed(UP, HUGE, count, [key], steps)
            if (gauge := self._gauge(calls[0])) and not gauge.crowded:
                yield label, calls


def _takes_certainty(role: Role) -> bool:
    return role.meets(OF_PROBABILITIES) or (role.meets(LOGARITHMS) and role.meets(GUARDS))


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
