"""Which side of a claim is the kernel's, which is the reference's, and the inputs at which the two part."""

from collections.abc import Collection, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, UntypedStorage

from kernvet.assertions.claims import Claim
from kernvet.assertions.replay import ATTENTION, Replay, computed_from, lineage
from kernvet.assertions.tape import Origin, Step, Tape, Value, View, checksum
from kernvet.contracts.comparison import Obstacle
from kernvet.core.aborts import NotEmulated
from kernvet.numerics.families import Family
from kernvet.numerics.formats import CHEAPER, FP8, FP16, TF32, equal_or_nan, is_fp8
from kernvet.numerics.ops import signature

MOST_WORK = 2**28  # elements that the references of one test may read and write: a noisy run takes some 30 s of that
STEP_WORK = 2**12  # what an op costs however small it is
MOST_ELEMENTS = 2**24  # of one result: its band takes some hundred bytes for each
CASTS = {"_to_copy", "copy", "fill", "full", "full_like", "new_full"}
FUSED = ("rnn", "attention", "transformer")  # in the name of an op whose inner sums get no noise
UNSHARED = {Origin.KERNEL: Obstacle.KERNELS, Origin.DRAWN: Obstacle.RANDOM, Origin.LOST: Obstacle.LOST}


def _is_float(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


@dataclass(eq=False)
class Sides:
    claim: Claim
    kernels: int  # the place of the kernel's side in the claim
    launches: list[Step]  # that only it rests on
    idle: bool  # they changed nothing, and its values are constants that they were handed
    shared: set[Value] = field(default_factory=set)  # of the reference's values, those that the kernel's side read
    own: list[Value] = field(default_factory=list)  # the kernel's side, back to those
    sighted: Container[Value] = ()  # the test's inputs: for one gradient, either side may need only some of them

    @property
    def actual(self) -> Tensor:
        return self.claim.tensors[self.kernels]

    @property
    def expected(self) -> View:
        return self.claim.views[1 - self.kernels]

    @cached_property
    def computed(self) -> list[Value]:
        """All that the expected value was computed from."""
        return computed_from([self.expected.value])

    def reads(self, value: Value) -> list[Value]:
        return [*value.reads, *value.lent.reads] if value.lent and self._was_left(value) else value.reads

    def _was_left(self, value: Value) -> bool:
        return self.idle and value.lent in self.launches

    @property
    def is_sure(self) -> bool:
        """Whether the launches' arguments were seen."""
        return all(launch.results for launch in self.launches)

    def inputs(self) -> list[Value]:
        """With all that they were made from. What was merely in a kernel's reach may be the reference's own work."""
        return computed_from(self.shared if self.is_sure else inputs_among(self.shared))

    def part(self, alike: Mapping[tuple[int, int | None], list[Value]]) -> None:
        """`alike` has values by their bytes: each side may have cast or drawn the same input for itself."""
        computed = set(self.computed)

        def unless_shared(value: Value) -> list[Value]:
            equals = () if value.origin in (Origin.KERNEL, Origin.BLANK) else alike.get(_bytes_of(value), ())
            same = () if self._was_left(value) else computed.intersection([value, *equals])
            self.shared.update(same)
            self.own += [] if same else [value]
            return [] if same else self.reads(value)

        lineage([self.claim.views[self.kernels].value], unless_shared)

    @cached_property
    def reference(self) -> list[Value]:
        return computed_from([self.expected.value], inputs_among(self.shared))

    @cached_property
    def steps(self) -> set[Step]:
        inputs = inputs_among(self.shared)
        return {v.step for v in self.reference if v.step and v.origin is Origin.OP and v not in inputs}

    @cached_property
    def unshared(self) -> list[Value]:
        """What the reference starts from, and no kernel's side had sight of."""
        return [v for v in self.reference if v.origin not in (Origin.OP, Origin.BLANK) and v not in self.sighted]

    def obstacle(self) -> Obstacle | None:
        for value in self.unshared:
            if value.origin in UNSHARED:
                return UNSHARED[value.origin]
            if _is_float(value.dtype) and value.nbytes > value.dtype.itemsize:
                return Obstacle.OUTSIDE
        return None if self.shared else Obstacle.CONSTANT

    def caveat(self, tape: Tape) -> Obstacle | None:
        """Why a right kernel might be outside the envelope."""
        if self._may_be_a_round_trip():
            return Obstacle.MOVED
        overwritten = {value for launch in self.launches for value in launch.overwrites}
        drawn = (v.origin is Origin.DRAWN and v not in overwritten and v not in self.sighted for v in self.own)
        if any(launch.random for launch in self.launches) or (self.is_sure and any(drawn)):
            return Obstacle.RANDOM
        if _has_codes(self.own) and not _has_codes(self.reference):
            return Obstacle.QUANTISED
        if any(word in s.name for s in self.steps if not s.name.startswith(ATTENTION) for word in FUSED):
            return Obstacle.LOST
        numbers = {arg for step in self.steps for arg in step.args.values() if isinstance(arg, float)}
        read_early = tape.first_read is not None and tape.first_read < max(step.number for step in self.steps)
        if numbers & tape.numbers or (read_early and any(_is_float(value.dtype) for value in self.unshared)):
            return Obstacle.OUTSIDE
        return None

    def _may_be_a_round_trip(self) -> bool:
        """A gradient that is passed on is none, and nor is what one launch has gathered from the inputs."""
        if not all(step.name in CASTS or signature(step.func).family is Family.MOVE for step in self.steps):
            return False
        gathers = len(self.launches) == 1 and any(step.name not in {*CASTS, "clone"} for step in self.steps)
        return not (gathers or any(step.backward for step in self.steps))

    @cached_property
    def dtypes(self) -> set[torch.dtype]:
        """The float formats on the kernel's side."""
        handed = (layout.dtype for launch in self.launches for layout in launch.results)
        return set(filter(_is_float, (*handed, *(value.dtype for value in self.own))))

    @cached_property
    def dtype(self) -> torch.dtype:
        """The narrowest in which either side's result has been, as where a test compares `out.float()`."""
        actual, both = self.actual, [tensor.dtype for tensor in self.claim.tensors]
        if not all(dtype.is_floating_point for dtype in both):
            return torch.promote_types(*both)
        narrower = (dtype for dtype in self.dtypes if dtype.is_floating_point and 1 < dtype.itemsize < actual.itemsize)
        through = [dtype for dtype in narrower if equal_or_nan(actual.to(dtype).to(actual.dtype), actual).all()]
        return max([*both, *through], key=lambda dtype: torch.finfo(dtype).eps)

    def precisions(self) -> list[str]:
        """The cheaper arithmetics that the kernel's side shows a sign of, finest first."""
        by_torch = {value.dtype for value in self.own if value.origin in (Origin.OP, Origin.LOST)}
        rounded_to = by_torch if all(launch.halved is False for launch in self.launches) else self.dtypes
        found = [name for name, cheap in CHEAPER.items() if cheap.dtype in rounded_to][-1:]
        if any(map(is_fp8, self.dtypes)):
            return [*found, FP8]
        # A kernel may send through matrix units what its reference sums in other ways.
        return found or ([TF32.name, FP16.name] if any(launch.tf32 for launch in self.launches) else [])


def _has_codes(values: Iterable[Value]) -> bool:
    return any(value.dtype.itemsize == 1 and value.dtype is not torch.bool for value in values)


def _bytes_of(value: Value) -> tuple[int, int | None]:
    if value.checksum is None and value.data is not None:
        value.checksum = checksum(value.data)
    return value.nbytes, value.checksum


def inputs_among(shared: Collection[Value]) -> set[Value]:
    """Those to take as exact. A kernel that also had what one was computed from may have computed it better."""
    later: set[Value] = set()
    for value in sorted(computed_from(shared), key=lambda value: value.step.number if value.step else 0):
        if value.origin is Origin.OP and any(v in later or (v in shared and _is_float(v.dtype)) for v in value.reads):
            later.add(value)
    return set(shared) - later


def sides_of(claim: Claim) -> Sides | Obstacle:
    """The kernel's side rests on a launch that the other does not. Failing that, on a constant that one was handed."""
    if not claim.views or claim.views[0].layout.shape != claim.views[1].layout.shape:
        return Obstacle.OUTSIDE if not claim.views else Obstacle.CONSTANT
    if not claim.tensors or claim.tensors[0].numel() > MOST_ELEMENTS:
        return Obstacle.LARGE
    values = [lineage([view.value], lambda value: value.reads) for view in claim.views]
    first, second = ({v.step for v in side if v.step and v.step.is_kernel} for side in values)
    if idle := not first and not second:
        first, second = ({value.lent for value in side if value.lent} for side in values)
    if first == second:
        return Obstacle.EITHER if first else Obstacle.NO_KERNEL
    if first - second and second - first:
        return Obstacle.KERNELS
    return Sides(claim, int(second > first), sorted(first ^ second, key=lambda step: step.number), idle)


class Recovery:
    """Runs the references of one test again as they were. One that does not give the same bits is lost."""

    def __init__(self, all_sides: Iterable[Sides]) -> None:
        self.obstacles: dict[Sides, Obstacle] = {}
        self.data: dict[Value, UntypedStorage] = {}  # of the computed values that the kernels' sides may have read
        self._alike: dict[tuple[int, int | None], list[Value]] = {}
        wanted = self._affordable(all_sides)
        self._theirs = {v for s in wanted for v in lineage([s.claim.views[s.kernels].value], s.reads)}
        self._sizes = {v.nbytes for v in self._theirs if v.checksum is not None or v.data is not None}
        self._bytes = {_bytes_of(value) for value in self._theirs if value.origin is not Origin.KERNEL}
        for value in {value for sides in wanted for value in sides.computed if value.data is not None}:
            self._alike.setdefault(_bytes_of(value), []).append(value)
        repeated = self._repeated(wanted)
        for sides in wanted:
            sides.part(self._alike)
        sighted = {value for sides in wanted for value in sides.inputs()}
        for sides in wanted:
            sides.sighted = sighted
            if obstacle := sides.obstacle() if sides in repeated else Obstacle.LOST:
                self.obstacles[sides] = obstacle

    def _affordable(self, all_sides: Iterable[Sides]) -> list[Sides]:
        counted: set[Step] = set()
        wanted, work = [], 0.0
        for sides in all_sides:
            steps = {value.step for value in sides.computed if value.step and value.origin is Origin.OP} - counted
            more = sum(step.work + STEP_WORK for step in steps)
            unkept = any(v.data is None and v.origin not in (Origin.OP, Origin.BLANK) for v in sides.computed)
            if unkept or work + more > MOST_WORK:
                self.obstacles[sides] = Obstacle.LARGE
            else:
                wanted.append(sides)
                counted, work = counted | steps, work + more
        return wanted

    def _repeated(self, wanted: list[Sides]) -> set[Sides]:
        outputs = {str(at): (sides.expected, sides.expected.layout.dtype) for at, sides in enumerate(wanted)}
        with suppress(Exception, NotEmulated):
            again = Replay(outputs, {}).as_recorded(self._seen).values()
            return {s for s, t in zip(wanted, again, strict=True) if same(t, s.claim.tensors[1 - s.kernels])}
        return set()

    def _seen(self, value: Value, storage: UntypedStorage) -> None:
        found = (value.nbytes, checksum(storage)) if value.nbytes in self._sizes else None
        if found and found in self._bytes:
            self._alike.setdefault(found, []).append(value)
        if value in self._theirs or found in self._bytes:
            self.data[value] = storage.clone()


def same(first: Tensor, second: Tensor) -> bool:
    """But for the sign of a zero, which a shortcut may change."""
    same_bits = torch.equal(*(tensor.reshape(-1).view(torch.uint8) for tensor in (first, second)))
    return same_bits or (first.itemsize > 1 and bool(equal_or_nan(first, second).all()))
