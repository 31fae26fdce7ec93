"""The public functions."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import nn

from kernvet.judge.settings import Settings, as_keyword
from kernvet.probes import OF_FILES, PROBES
from kernvet.problems.calls.models import model_of
from kernvet.reports import terminal
from kernvet.results import PRECISIONS, BadInput, Result, Verdict
from kernvet.verifying import mistakes
from kernvet.verifying.running import Job, run
from kernvet.verifying.wording import name_of

__tracebackhide__ = True  # pytest shows the caller's line, and the report

OPTIONAL = tuple(probe.name for probe in PROBES if probe.name != "given")
Called = Callable[..., Any]


class Failure(AssertionError):
    """A kernel did not pass. The message is the report, and `result` holds the evidence."""

    __module__ = "kernvet"

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return terminal.report(self.result).plain


@dataclass(frozen=True)
class Verifier:
    """What `kv.using` returns."""

    _settings: Settings
    _outputs: Any
    _seed: int
    _redraw: bool
    _may_be_inconclusive: bool

    def verify(self, kernel: Called, reference: Called, /, *args: Any, **kwargs: Any) -> Result:
        """`kv.verify`, with these options."""
        mistakes.vet_verify(kernel, reference)
        build = partial(model_of, kernel)
        job = Job(kernel, reference, (args, kwargs), name_of(kernel), build, self._outputs, self._seed, self._redraw)
        result, notes = _run(job, self._settings)
        return self._passed(replace(result, notes=(*result.notes, *notes)))

    def assert_close(self, actual: Any, reference: Called, /, *args: Any, **kwargs: Any) -> Result:
        """`kv.assert_close`, with these options. Those that choose probes mean nothing here."""
        mistakes.vet_assert_close(actual, reference)
        build = partial(_returning, actual, reference)
        job = Job(reference, reference, (args, kwargs), "the result", build, self._outputs, self._seed, False)
        result, _ = _run(job, Settings(precision=self._settings.precision, timing=False, probes=("given",)))
        findings = tuple(replace(found, replays=0, replays_failed=0) for found in result.findings)
        return self._passed(replace(result, probes=result.probes[:1], findings=findings))

    def _passed(self, result: Result) -> Result:
        if result.verdict.failed or (result.verdict is not Verdict.PASS and not self._may_be_inconclusive):
            raise Failure(result)
        return result


def _run(job: Job, settings: Settings) -> tuple[Result, tuple[str, ...]]:
    with mistakes.explained(*job.arguments, options=using.__kwdefaults__ or ()):
        return run(job, settings)


def _returning(actual: Any, reference: Called) -> nn.Module:
    """The reference, so that its effects on inputs and state are there too, but its first result is `actual`."""
    model, results = model_of(reference), [actual]

    def forward(*args: Any, **kwargs: Any) -> Any:
        own = model(*args, **kwargs)
        return results.pop() if results else own

    holder = model_of(forward)
    holder._modules, holder._parameters, holder._buffers = model._modules, model._parameters, model._buffers
    return holder


def _names(option: str, given: str | Iterable[str], known: tuple[str, ...]) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given)
    if unknown := [name for name in names if name not in known]:
        raise BadInput(f"{option}= does not take {unknown[0]!r}. Choose from {', '.join(known)}.")
    return names


def using(
    *,
    outputs: Any = None,
    precision: str | None = None,
    backward: bool = False,
    graph: bool = False,
    nonfinite: bool = False,
    deterministic: bool = False,
    probes: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    allow: str | Iterable[str] = (),
    redraw: bool = True,
    seed: int = 0,
) -> Verifier:
    """kernvet's own options, kept apart from the kernel's keywords: `kv.using(seed=1).verify(kernel, reference, x)`.

    `outputs` are the contracts. `allow` takes probes, and "inconclusive". With `redraw=False`, every argument keeps
    its values and sizes. The rest mean what `kernvet check`'s flags of the same names do.
    """
    allowed = _names("allow", allow, (*OPTIONAL, "inconclusive"))
    settings = Settings(
        precision=precision and _names("precision", precision, PRECISIONS)[0],
        timing=False,
        probes=_names("probes", probes, ("given", *OPTIONAL)),
        skip=_names("skip", skip, OPTIONAL),
        allow=tuple(name for name in allowed if name in OPTIONAL),
        backward=backward,
        graph=graph,
        nonfinite=nonfinite,
        deterministic=deterministic,
    ).vetted(as_keyword)
    settings = replace(settings, skip=(*settings.skip, *OF_FILES))
    return Verifier(settings, outputs, seed, redraw, "inconclusive" in allowed)


def verify(kernel: Called, reference: Called, /, *args: Any, **kwargs: Any) -> Result:
    """Judge `kernel(*args, **kwargs)` against `reference(*args, **kwargs)`, with every probe that applies.

    Raises Failure unless it passes, and BadInput if the reference or a contract is broken. For options, see `using`.
    """
    return using().verify(kernel, reference, *args, **kwargs)


def assert_close(actual: Any, reference: Called, /, *args: Any, **kwargs: Any) -> Result:
    """Judge a result that is already computed against `reference(*args, **kwargs)`. Raises as `verify` does."""
    return using().assert_close(actual, reference, *args, **kwargs)
