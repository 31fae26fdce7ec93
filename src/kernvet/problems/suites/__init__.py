"""`kv.Suite`, and the import of a file that declares some. Only `source` imports torch."""

import ast
import functools
import importlib
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import KW_ONLY, dataclass
from importlib import metadata
from importlib.machinery import PathFinder
from itertools import takewhile
from types import CodeType, ModuleType
from typing import Any, TypeVar

from kernvet.core.result import PRECISIONS, BadInput, Remedy, Verdict
from kernvet.problems import text
from kernvet.problems.pair import require_file
from kernvet.problems.steps import Graph, Step
from kernvet.problems.text import Unreadable
from kernvet.process import blame
from kernvet.process.blame import FRAMEWORKS
from kernvet.process.server import Stock
from kernvet.space.space import Space

Predicate = Callable[..., object]  # of the config, or of the config and the platform
DECLARABLE = tuple(verdict.value for verdict in Verdict if verdict.failed)
NAME = re.compile(r"\w[\w.+/-]*")  # what fits a shell word, a pytest id and a -k expression alike
ANY_PRECISION = f"one of {', '.join(PRECISIONS)}"
BUILT = "__kernvet_built__"  # in a module: the names of the suites that its top level has built
CASES = 32  # draws; top-ups for the pairs that they miss come on top

Item = TypeVar("Item")

MODULE = "kernvet_suite"
DEEPEST = 3  # levels of lists, tuples and dicts that are searched

_folders: list[str] = []  # that files have been imported from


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


# The suite.


class Suite:
    """A kernel, its reference, and the space of configs on which they must agree.

    `reference` and `kernel` are functions, modules, or module classes that `init(config)` gives arguments to.
    `inputs(config)` returns the call's arguments: a tuple, or a dict of keywords. `outputs` and `gradients` are
    contracts. `probes`, `allow`, `require`, `precision` and `backward` mean what `kernvet check`'s flags do; the last
    two may also be functions of the config, and so may `graph`, which is a bool or a kv.Graph.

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
        space: Space,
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
        require: str | Iterable[str] = (),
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
        self.require = _listed("require", require, str)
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


# Runs a suite file as a module, the same way in every role.


def place(path: str) -> tuple[str, str]:
    """The folder to import a file from, and its dotted name there: as pytest, above its outermost package."""
    folder, name = os.path.split(os.path.splitext(os.path.abspath(path))[0])
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder).isidentifier():
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    return folder, name


def compiled(path: str, rewrite: Callable[[ast.Module], ast.Module] = lambda tree: tree) -> CodeType:
    return compile(rewrite(text.parse(path)), os.path.abspath(path), "exec", dont_inherit=True)


def execute(code: CodeType) -> ModuleType:
    folder, name = place(code.co_filename)
    module = sys.modules[MODULE] = ModuleType(MODULE)
    module.__file__, module.__package__ = code.co_filename, name.rpartition(".")[0]
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    kept, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # leave the user's folders as they are
    try:
        exec(code, vars(module))
    finally:
        sys.dont_write_bytecode = kept
    return module


def held_by(value: Any, depth: int = DEEPEST) -> Iterator[Suite]:
    """The suites that a module-level name stands for. By type, since `isinstance` would wake a lazy proxy."""
    if issubclass(kind := type(value), Suite):
        yield value
    elif depth and issubclass(kind, dict | list | tuple):
        for item in list(value.values() if issubclass(kind, dict) else value):
            yield from held_by(item, depth - 1)


def suites_in(names: Mapping[str, Any], path: str) -> dict[str, Suite]:
    found: dict[str, Suite] = {}
    for suite in (suite for value in list(names.values()) for suite in held_by(value)):
        if found.setdefault(suite.name, suite) is not suite:
            raise BadInput(f"{path} has two suites named {suite.name}. Rename one.")
    if lost := [name for name in names.get(BUILT, ()) if name not in found]:
        raise BadInput(f"{path} builds the suite {lost[0]}, which would never run: no top-level name or list holds it.")
    return found


# The imports that a suite file starts with. Those of a large library take many times as long as a case.


def stock_of(path: str, imports: Sequence[str]) -> Stock | None:
    """None unless they lead to a package, since a lone module is not worth a server."""
    folders = [place(path)[0], *imports]
    if not _reaches_a_package(path, folders, set()):
        return None
    return Stock("\n".join(map(ast.unparse, _leading_imports(path))), tuple(folders))


def _reaches_a_package(path: str, folders: list[str], seen: set[str]) -> bool:
    names = {module.partition(".")[0] for line in _leading_imports(path) for module in _modules(line)}
    names -= FRAMEWORKS | seen
    seen |= names
    origins = [getattr(PathFinder.find_spec(name, folders), "origin", None) or "" for name in names]
    lone = [origin for origin in origins if origin.endswith(".py") and not origin.endswith("__init__.py")]
    return len(lone) < len(origins) or any(_reaches_a_package(origin, folders, seen) for origin in lone)


def _leading_imports(path: str) -> list[ast.stmt]:
    """Any other statement may set what a later import reads."""
    try:
        tree = text.parse(path)
    except (text.Unreadable, SyntaxError):  # whoever runs the file says so
        return []
    return list(takewhile(_modules, tree.body[ast.get_docstring(tree) is not None :]))


def _modules(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(str(module), level=0):
            return [module]
    return []


# The judge's import of a suite file, which serves only to plan.


def families_of(suites: Iterable[Suite]) -> list[tuple[str, list[Suite]]]:
    """The suites that name one family, and those that name none and share a kernel."""
    families: dict[Any, tuple[str, list[Suite]]] = {}
    for suite in suites:
        kernel: Any = suite.kernel
        while isinstance(kernel, functools.partial):
            kernel = kernel.func
        # A bound method, such as an autograd function's `apply`, is a new object each time that it is named.
        identity = (id(kernel.__self__), kernel.__name__) if hasattr(kernel, "__self__") else id(kernel)
        name = suite.family or getattr(kernel, "__name__", type(kernel).__name__)
        families.setdefault(suite.family or identity, (suite.name if name == "<lambda>" else name, []))[1].append(suite)
    return list(families.values())


def load_suites(path: str) -> list[Suite]:
    """The file's module-level suites, in order. Raises BadInput."""
    require_file(path)
    try:
        # A library may warn here that it falls back to the CPU. Where it runs, it is shown a GPU.
        with quietly(), warnings.catch_warnings(action="ignore"):
            module = _imported(path)
    except (Unreadable, KeyboardInterrupt):
        raise
    except BaseException as error:  # SystemExit and pytest's skips too
        raise BadInput(f"{path} is broken: {blame.summary(error, os.path.abspath(path))}") from None
    if not (found := suites_in(vars(module), path)):
        raise BadInput(f"{path} has no kv.Suite at its top level. Assign one to a name there.", remedy=Remedy.CHECK)
    return list(found.values())


def standing_in(path: str, error: BaseException) -> ModuleType | None:
    """The file as the CPU runs it for an accelerator, if the lack of one is why its import raised `error`."""
    if "torch" not in sys.modules and "triton" not in sys.modules:
        return None
    return importlib.import_module(f"{__package__}.source").retry(path, error)


def _imported(path: str) -> ModuleType:
    """A file that another imports, or will, is one module, so that their suites share its kernel."""
    folder, name = place(path)
    _forget_neighbours(folder)
    held = sys.modules.get(name)
    if held and held.__name__ == name and getattr(held, "__file__", None) == os.path.abspath(path):
        return held
    try:
        module = execute(compiled(path))
    except Exception as error:
        if (retried := standing_in(path, error)) is None:
            raise
        module = retried
    if name not in sys.stdlib_module_names and (held is None or held.__name__ == MODULE):
        sys.modules[name] = module
    return module


def _forget_neighbours(folder: str) -> None:
    """Each folder may have a `kernels.py` of its own."""
    others = set(_folders) - {folder}
    for name in (entry.removesuffix(".py") for entry in (os.listdir(folder) if others else ())):
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and place(file)[0] in others:
            for held in [held for held in sys.modules if held.partition(".")[0] == name]:
                del sys.modules[held]
    _folders.append(folder)


@contextmanager
def quietly() -> Iterator[None]:
    """What a file prints, or a compiler that it starts, must not land among the JSON."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
