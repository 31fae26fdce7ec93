"""`kv.Suite`"""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from importlib import metadata
from typing import TYPE_CHECKING, Any, TypeVar

from kernvet.core.result import PRECISIONS, Verdict
from kernvet.problems.steps import Graph, Step

Predicate = Callable[..., object]  # of the config, or of the config and the platform
DECLARABLE = tuple(verdict.value for verdict in Verdict if verdict.failed)


# Gates and known failures: conditions on the config and the platform, never on a case's number.


@dataclass(frozen=True, kw_only=True)
class Platform:
    """Where a suite runs."""

    device: str  # "cpu", "cuda", "npu", ...
    arch: str | None  # such as "sm_90" or "gfx942"; on a CPU, the GPU that --target names

    def version(self, package: str) -> tuple[int, ...]:
        """The release numbers of an installed package, such as (3, 6, 0). Empty if it is not installed."""
        try:
            release = re.search(r"\d+(\.\d+)*", metadata.version(package).rpartition("!")[2])
        except metadata.PackageNotFoundError:
            return ()
        return tuple(map(int, release[0].split("."))) if release else ()


@dataclass(frozen=True, kw_only=True)
class Gate:
    """Cases for which `skip(config)` or `skip(config, platform)` is true are not run."""

    skip: Predicate
    reason: str

    def __post_init__(self) -> None:
        _require("kv.Gate", self.skip, self.reason)


@dataclass(frozen=True)
class Known:
    """Cases for which `when(config)` or `when(config, platform)` is true are expected to get this verdict."""

    when: Predicate
    _: KW_ONLY
    reason: str
    verdict: str = "wrong"

    def __post_init__(self) -> None:
        _require("kv.Known", self.when, self.reason)
        if self.verdict not in DECLARABLE:
            raise ValueError(f"kv.Known(verdict=) does not take {self.verdict!r}. Choose from {', '.join(DECLARABLE)}.")


def holds(predicate: Predicate, config: Any, platform: Platform) -> bool:
    return bool(predicate(config, platform) if _needs(predicate) == 2 else predicate(config))


def _needs(predicate: Predicate) -> int:
    """How many arguments. One with a default, as in `lambda c, d=d:`, is the user's own."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    try:
        parameters = inspect.signature(predicate).parameters.values()
    except ValueError:  # a builtin
        return 1
    return sum(p.kind in positional and p.default is p.empty for p in parameters)


def _require(what: str, predicate: Predicate, reason: str) -> None:
    if not callable(predicate) or _needs(predicate) > 2:
        raise TypeError(f"{what} takes a function of the config, or of the config and the platform.")
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError(f"{what} needs a reason, which the report shows.")


if TYPE_CHECKING:
    from kernvet.space.space import Space

NAME = re.compile(r"\w[\w.+/-]*")  # what fits a shell word, a pytest id and a -k expression alike
ANY_PRECISION = f"one of {', '.join(PRECISIONS)}"
BUILT = "__kernvet_built__"  # in a module: the names of the suites that its top level has built
CASES = 32  # draws; top-ups for the pairs that they miss come on top

Item = TypeVar("Item")


class Suite:
    """A kernel, its reference, and the space of configs on which they must agree.

    `reference` and `kernel` are functions, modules, or module classes that `init(config)` gives arguments to.
    `inputs(config)` returns the call's arguments: a tuple, or a dict of keywords. `outputs` and `gradients` are
    contracts. `probes`, `allow`, `precision` and `backward` mean what `kernvet check`'s flags do; the last two may
    also be functions of the config, and so may `graph`, which is a bool or a kv.Graph.

    `steps(config)`, in place of `inputs`, gives a sequence of kv.Steps to take on one object of each side. After each,
    `invariant(kernel, step)` may assert on the kernel's state. `outputs` is then a dict from methods to contracts.
    """

    __module__ = "kernvet"

    def __init__(
        self,
        name: str,
        *,
        reference: Callable[..., Any],
        kernel: Callable[..., Any],
        space: "Space",
        inputs: Callable[[Any], Any] | None = None,
        steps: Callable[[Any], Iterable[Step]] | None = None,
        invariant: Callable[[Any, Step], object] | None = None,
        init: Callable[[Any], Any] | None = None,
        outputs: Any = None,
        gradients: Mapping[str, Any] | None = None,
        backward: bool | Predicate = False,
        precision: str | Callable[[Any], str | None] | None = None,
        graph: bool | Graph | Callable[[Any], object] = False,
        probes: str | Iterable[str] = (),
        allow: str | Iterable[str] = (),
        gates: Gate | Iterable[Gate] = (),
        known: Known | Iterable[Known] = (),
        family: str | None = None,
        cases: int = CASES,
    ) -> None:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a suite. Use letters, digits and _ . + / -")
        self.name, self.space, self.family, self.cases = name, space, family, cases
        self.reference, self.kernel, self.inputs, self.init = reference, kernel, inputs, init
        self.outputs, self.gradients = outputs, {} if gradients is None else gradients
        self.backward, self.precision = backward, precision
        self.steps, self.invariant, self.graph = steps, invariant, graph
        self.probes, self.allow = _listed("probes", probes, str), _listed("allow", allow, str)
        self.gates, self.known = _listed("gates", gates, Gate), _listed("known", known, Known)
        self._check()
        _note_in_its_file(name)

    def __repr__(self) -> str:
        return f"<kv.Suite {self.name}>"

    def _check(self) -> None:
        classes = any(isinstance(called, type) for called in (self.reference, self.kernel))
        demands = {
            "reference": (callable(self.reference), "a function or a module"),
            "kernel": (callable(self.kernel), "a function or a module"),
            "space": (hasattr(self.space, "draw") and not isinstance(self.space, type), "a kv.Space"),
            "steps": (
                self.steps is None or (callable(self.steps) and not self.inputs),
                "a function, in place of inputs=",
            ),
            "inputs": (callable(self.steps or self.inputs), "a function of the config"),
            "invariant": (
                self.invariant is None or (callable(self.invariant) and self.steps),
                "a function, with steps=",
            ),
            "outputs": (not self.steps or isinstance(self.outputs, Mapping | None), "a dict by method, with steps="),
            "graph": (isinstance(self.graph, bool | Graph) or callable(self.graph), "a bool, a kv.Graph or a function"),
            "init": (self.init is None or (callable(self.init) and classes), "a function, for a module's class"),
            "gradients": (isinstance(self.gradients, Mapping), "a dict from arguments' names to contracts"),
            "backward": (isinstance(self.backward, bool) or callable(self.backward), "a bool or a function"),
            "precision": (self.precision in (None, *PRECISIONS) or callable(self.precision), ANY_PRECISION),
            "family": (isinstance(self.family, str | None), "a name"),
            "cases": (type(self.cases) is int and self.cases >= 0, "a number of draws"),
        }
        for option, (met, wanted) in demands.items():
            if not met:
                raise TypeError(f"kv.Suite({option}=) takes {wanted}, not {getattr(self, option)!r:.60}.")


def _note_in_its_file(name: str) -> None:
    """So that a suite which no name holds, as when a loop binds one name again, is missed aloud."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame:
        frame.f_globals.setdefault(BUILT, []).append(name)


def _listed(option: str, given: Item | Iterable[Item], kind: type[Item]) -> tuple[Item, ...]:
    items: tuple[Any, ...] = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(item, kind) for item in items):
        raise TypeError(f"kv.Suite({option}=) takes a list of {'names' if kind is str else f'kv.{kind.__name__}'}.")
    return items
