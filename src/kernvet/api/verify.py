"""`kv.verify` and `kv.assert_close`, which judge one call in the caller's own process."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.api import computed, wording
from kernvet.api.local import LocalServer
from kernvet.api.wording import name_of
from kernvet.assertions import tape
from kernvet.backends import standin, triton
from kernvet.backends.devices import ACCELERATORS
from kernvet.backends.errors import NO_GPU
from kernvet.core.options import Options, among, in_a_call, options_of
from kernvet.core.result import BadInput, Result, Verdict
from kernvet.judge import policy
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.oracle.client import Broken
from kernvet.probes import OF_FILES, PROBES
from kernvet.problems.callables import Surroundings, model_of, module_of
from kernvet.problems.calls import Call
from kernvet.problems.pair import Pair, Problem
from kernvet.process import blame
from kernvet.reports import terminal
from kernvet.tensors import state
from kernvet.tensors.trees import CallArguments
from kernvet.worker import client as worker

CLOSE, VERIFY = "kv.assert_close(actual, reference, *args)", "kv.verify(kernel, reference, *args)"
TORCHS = {"atol", "rtol", "equal_nan", "msg", "check_device", "check_dtype", "check_layout", "check_stride"}
ONE_THREAD = 2**18  # elements: below this, torch's idle threads spin away several times what the work takes
__tracebackhide__ = True  # pytest shows the caller's line, and the report

OPTIONAL = tuple(probe.name for probe in PROBES if probe.name != "given")
Called = Callable[..., Any]


# The habits of `torch.testing.assert_close`, and other slips in a call, each with what to write instead.


def vet_verify(kernel: Any, reference: Any) -> None:
    if not callable(kernel) and callable(reference):
        kind = type(kernel).__name__
        raise BadInput(f"The kernel must be a function or a module, not {kind}. For a result, use {CLOSE}.")
    _vet_class("kernel", kernel)
    _vet_reference(reference, VERIFY)


def vet_assert_close(actual: Any, reference: Any) -> None:
    if callable(actual):
        remedy = f"To judge a kernel, use {VERIFY}" if callable(reference) else f"The order is {CLOSE}"
        raise BadInput(f"The first argument must be a result, not a function or a module. {remedy}.")
    _vet_reference(reference, CLOSE)


def _vet_reference(reference: Any, call: str) -> None:
    if not callable(reference):
        raise BadInput(
            f"The reference must be a function or a module, not {type(reference).__name__}. The tolerance comes from "
            f"running it, so pass it and its arguments in place of its result: {call}."
        )
    _vet_class("reference", reference)


def _vet_class(role: str, called: Any) -> None:
    for base, remedy in ((torch.nn.Module, "an instance"), (torch.autograd.Function, "its `apply`")):
        if isinstance(called, type) and issubclass(called, base):
            raise BadInput(f"The {role} is the class {called.__name__}. Pass {remedy}.")


@contextmanager
def explained(args: tuple[Any, ...], keywords: Collection[str], options: Collection[str]) -> Iterator[None]:
    """A reference that does not take its arguments was more likely called amiss than written so."""
    try:
        yield
    except Broken as broken:
        named = {name for name in keywords if name in broken.cause}  # Python's own complaint has them
        advice = _advice(args, named, options) if broken.exception == TypeError.__name__ else ""
        raise BadInput(f"{broken}. {advice}" if advice else str(broken)) from None


def _advice(args: tuple[Any, ...], refused: set[str], options: Collection[str]) -> str:
    if left := sorted(refused & TORCHS):
        return f"Every keyword goes to the reference, and kernvet needs no {' or '.join(left)}: leave it out."
    if ours := sorted(refused & set(options)):
        return f"Every keyword goes to the reference. kernvet's own come first: kv.using({ours[0]}=...)."
    if not args or (len(args) == 1 and isinstance(args[0], tuple | list)):
        return "Its arguments follow it, one by one."
    return ""


# Puts one call through a session, and leaves the caller's process as it was.


@dataclass(frozen=True)
class Job:
    kernel: Any
    reference: Any
    arguments: CallArguments
    name: str  # of what is judged
    build: Callable[[], nn.Module]  # its model
    outputs: Any
    seed: int
    redraw: bool
    computed: bool = False  # the result was made before kernvet was called
    actual: Any = None  # and is this
    peer: Any = None  # another kernel, whose very bits pass


def run(job: Job, settings: Options) -> tuple[Result, tuple[str, ...]]:
    """The result, and the notes on what was not varied. Raises BadInput."""
    around = Surroundings(job.kernel, job.reference)
    tensors = [*Surroundings(job.arguments).tensors, *around.tensors, *around.weights]
    device, tracking = _device(tensors), torch.is_grad_enabled()
    _require_working(device)
    unrepaired = job.computed and device == "cpu" and triton.has_run_only_unrepaired()
    with _borrowed(around, device, job.kernel, job.reference):
        callers = state.read_flags()  # the kernel keeps the caller's threads
        if sum(tensor.numel() for tensor in tensors) <= ONE_THREAD:
            torch.set_num_threads(1)
        for role, called in (("kernel", job.kernel), ("reference", job.reference)):
            _require_copyable(role, called)
        call = Call(
            job.kernel, job.reference, job.arguments, job.build, job.outputs, device, job.redraw, tracking, job.computed
        )
        call.peer = job.peer
        call.truncating = job.computed and device == "cpu" and triton.has_run_unrepaired()
        server = LocalServer(device, {worker.MODULE: callers}, call.open)
        result = _checked(Pair(Problem("", job.seed, _mode(job.reference), call=True), ""), settings, server)
        result = policy.of_an_unrepaired_result(result) if unrepaired else result
        if job.computed and (reason := computed.unknown(call, job.actual, result.verdict is not Verdict.PASS)):
            result = policy.of_unknown_arguments(result, reason)
        return wording.of_a_call(result, call, job.name), wording.on_variation(call)


@contextmanager
def _borrowed(around: Surroundings, device: str, *called: Any) -> Iterator[None]:
    with (
        tape.paused(),
        state.preserved(),
        around.preserved(),
        warnings.catch_warnings(action="ignore"),  # those that a test suite turns into errors would become verdicts
        triton.borrowed(device),
        standin.borrowed(called) if device == "cpu" and not torch.accelerator.is_available() else nullcontext(),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        yield


def _checked(pair: Pair, settings: Options, server: LocalServer) -> Result:
    with Session(replace(settings, device=server.device), server=server) as session:
        result = check(session, Task(pair, session.options))
    if result.reason == NO_GPU and triton.is_compiling():  # the kernel imported Triton itself, when it was called
        reason = f"{NO_GPU}; {triton.NOT_INTERPRETED}"
        return replace(result, reason=reason, notes=(reason, *result.notes[1:]))
    return result


def _require_working(device: str) -> None:
    try:
        getattr(torch, device.partition(":")[0]).synchronize(device)
    except RuntimeError as error:
        told = f"{device} failed before this call, and only a new process can use it again"
        raise BadInput(f"{told}: {blame.summary(error)}") from None


def _require_copyable(role: str, called: Any) -> None:
    try:
        model_of(called)
    except Exception as error:
        raise BadInput(f"The {role} cannot be copied: {blame.summary(error)}. Pass a function that calls it.") from None


def _mode(reference: Any) -> str:
    module = module_of(reference)
    return "train" if module is not None and module.training else "eval"


def _device(tensors: list[Tensor]) -> str:
    found = sorted({str(tensor.device) for tensor in tensors} - {"cpu"})
    if len(found) > 1 or any(name.partition(":")[0] not in ACCELERATORS for name in found):
        kinds = ", ".join(("cpu", *ACCELERATORS))
        raise BadInput(f"The tensors are on {' and '.join(found)}. A call is judged on one device, of these: {kinds}.")
    return found[0] if found else "cpu"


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

    _settings: Options
    _outputs: Any
    _seed: int
    _redraw: bool
    _may_be_inconclusive: bool
    _envelope: Called | None = None

    def _beside(self, job: Job) -> Job:
        return job if self._envelope is None else replace(job, reference=self._envelope, peer=job.reference)

    def verify(self, kernel: Called, reference: Called, /, *args: Any, **kwargs: Any) -> Result:
        """`kv.verify`, with these options."""
        vet_verify(kernel, reference)
        build = partial(model_of, kernel)
        job = Job(kernel, reference, (args, kwargs), name_of(kernel), build, self._outputs, self._seed, self._redraw)
        result, notes = _run(self._beside(job), self._settings)
        return self._passed(replace(result, notes=(*result.notes, *notes)))

    def assert_close(self, actual: Any, reference: Called, /, *args: Any, **kwargs: Any) -> Result:
        """`kv.assert_close`, with these options. Those that choose probes mean nothing here."""
        vet_assert_close(actual, reference)
        stored: list[str] = []
        build = partial(computed.returning, actual, reference, (args, kwargs), stored)
        job = Job(reference, reference, (args, kwargs), "the result", build, self._outputs, self._seed, False, True)
        result, _ = _run(
            self._beside(replace(job, actual=actual)),
            Options(precision=self._settings.precision, probes=("given",), skip=("random",)),
        )
        differing = {mismatch.output for found in result.findings for mismatch in found.mismatches}
        if differing and differing <= set(stored):
            raise BadInput(
                "The reference returns a tensor that was computed before the call, and the result differs from it. "
                f"The tolerance comes from running the computation, so pass that and its arguments: {CLOSE}."
            )
        findings = tuple(replace(found, replays=0, replays_failed=0) for found in result.findings)
        unchecked = tuple(gap for gap in result.unchecked if gap.probe == "given")
        return self._passed(replace(result, probes=result.probes[:1], findings=findings, unchecked=unchecked))

    def _passed(self, result: Result) -> Result:
        if result.verdict.failed or (result.verdict is not Verdict.PASS and not self._may_be_inconclusive):
            raise Failure(result)
        return result


def _run(job: Job, settings: Options) -> tuple[Result, tuple[str, ...]]:
    with explained(*job.arguments, options=using.__kwdefaults__ or ()):
        return run(job, settings)


def using(
    *,
    outputs: Any = None,
    envelope: Called | None = None,
    precision: str | None = None,
    backward: bool = False,
    graph: bool = False,
    nonfinite: bool = False,
    deterministic: bool = False,
    probes: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    allow: str | Iterable[str] = (),
    require: str | Iterable[str] = (),
    redraw: bool = True,
    seed: int = 0,
) -> Verifier:
    """kernvet's own options, kept apart from the kernel's keywords: `kv.using(seed=1).verify(kernel, reference, x)`.

    `outputs` are the contracts. Where the reference is itself a kernel, `envelope` is the same in torch, and judges
    what differs from it. `allow` takes probes, and "inconclusive". With `redraw=False`, every argument keeps
    its values and sizes. The rest mean what `kernvet check`'s flags of the same names do.
    """
    if envelope is not None:
        _vet_reference(envelope, "kv.using(envelope=reference)")
    allowed = among("allow=", allow, (*OPTIONAL, "inconclusive"))
    chosen = {
        "probes": probes,
        "skip": skip,
        "require": require,
        "allow": [name for name in allowed if name in OPTIONAL],
    }
    demands = {"backward": backward, "graph": graph, "nonfinite": nonfinite, "deterministic": deterministic}
    settings = options_of({**chosen, **demands, "precision": precision or None}, in_a_call, ("given", *OPTIONAL))
    settings = replace(settings, skip=(*settings.skip, *OF_FILES))
    return Verifier(settings, outputs, seed, redraw, "inconclusive" in allowed, envelope)


def verify(kernel: Called, reference: Called, /, *args: Any, **kwargs: Any) -> Result:
    """Judge `kernel(*args, **kwargs)` against `reference(*args, **kwargs)`, with every probe that applies.

    Raises Failure unless it passes, and BadInput if the reference or a contract is broken. For options, see `using`.
    """
    return using().verify(kernel, reference, *args, **kwargs)


def assert_close(actual: Any, reference: Called, /, *args: Any, **kwargs: Any) -> Result:
    """Judge a result that is already computed against `reference(*args, **kwargs)`. Raises as `verify` does."""
    return using().assert_close(actual, reference, *args, **kwargs)
