"""What an audit asks of the oracle, about ways to leave work out."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernvet.contracts.comparison import Comparison
from kernvet.core.protocol import Request
from kernvet.oracle.requests import CaseRef, Sizes
from kernvet.problems.pair import Problem

# The most sweeping first. The first three give one answer to all inputs, each at least as near as the one before.
CONSTANTS = ("zeros", "number", "answer")
PARTS = ("output", "input", "parameter")
KINDS = (*CONSTANTS, "identity", *PARTS)


@dataclass(frozen=True)
class Shortcut:
    kind: str
    subject: str = ""  # the input, output or parameter, by the reference's name
    fill: str = ""  # what stands in for it: "zeros", "ones", or its "first" value

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.subject}" if self.subject else self.kind

    @property
    def trivial(self) -> bool:
        """A parameter that is left as it starts changes nothing until it has another value."""
        return self.kind == "parameter" and self.fill == "first"


@dataclass(frozen=True)
class Rule:
    """A harness's."""

    atol: float
    rtol: float
    draws: int
    kernelbench: bool  # which gives the candidate's result to `allclose` second, so that `rtol` scales with that


@dataclass(frozen=True)
class Score:
    share: float = 0.0  # the worst error, as a share of the tolerance
    atol: float = 0.0  # the least at which it would pass, beside the rule's rtol
    both: float = 0.0  # the least at which it would pass, as atol and rtol alike
    outside: int = 0
    elements: int = 0

    def __add__(self, other: "Score") -> "Score":
        worst = max(self.share, other.share), max(self.atol, other.atol), max(self.both, other.both)
        return Score(*worst, self.outside + other.outside, self.elements + other.elements)


@dataclass(frozen=True)
class Scale:
    """The sizes at which a harness is played."""

    sizes: Sizes
    load: float
    pair: Sequence[Sizes] = ()  # if any size is cut: two that show how an error changes
    reach: float = 0.0  # how many such steps lead to the given sizes
    batch: str | None = None  # the one size that is cut, if it is the batch


@dataclass(frozen=True)
class ChooseScale(Request[Scale]):
    problem: Problem


@dataclass(frozen=True)
class Offer:
    shortcuts: Sequence[Shortcut]
    half: bool  # some tensor has 16 bits
    fixed: Sequence[str]  # the inputs that are the same in every draw
    nan: bool  # the reference returns one


@dataclass(frozen=True)
class ListShortcuts(Request[Offer]):
    problem: Problem


@dataclass(frozen=True)
class Play(Request[Sequence[Score]]):
    """Under a harness."""

    problem: Problem
    rule: Rule
    shortcuts: Sequence[Shortcut]


@dataclass(frozen=True)
class Put(Request[tuple[str, Sequence[Comparison]]]):
    """One of `check`'s cases. The reply has its label."""

    ref: CaseRef
    shortcuts: Sequence[Shortcut]


@dataclass(frozen=True)
class FindEffects(Request[Sequence[bool]]):
    """Whether what each leaves out has any effect on the case."""

    ref: CaseRef
    shortcuts: Sequence[Shortcut]


@dataclass(frozen=True)
class TryRemedies(Request[Sequence[tuple[str, Sequence[str]]]]):
    """For each group, the best remedy, and the shortcuts that it leaves open."""

    problem: Problem
    rule: Rule
    groups: Sequence[Sequence[Shortcut]]


@dataclass(frozen=True)
class FindLoss(Request[str]):
    """The line at which the reference's values stop depending on the draw."""

    problem: Problem
    rule: Rule
