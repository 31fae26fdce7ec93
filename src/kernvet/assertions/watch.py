"""One test under `pytest --kernvet`: where its kernels run, and the result that its claims add up to."""

import inspect
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch

from kernvet.assertions import claims, judging
from kernvet.assertions.claims import Claims
from kernvet.assertions.judging import Judged, Terms
from kernvet.backends import backend, launches, standin
from kernvet.backends.devices import Device, open_device
from kernvet.core.aborts import Abort
from kernvet.core.case import Emulation
from kernvet.core.result import Assertion, Code, Finding, ProbeSummary, Result, Status, Unchecked, Verdict
from kernvet.core.stop import NONE, Stop, StopKind
from kernvet.core.words import counted, listed
from kernvet.judge import policy
from kernvet.process import blame
from kernvet.process.server import keep_freed_memory
from kernvet.tensors import state
from kernvet.worker.watch import describe

__all__ = ["Watch", "install", "rewrite"]

rewrite = standin.rewrite
PROBE = "given"
HOME = os.getcwd()  # as pytest started: a test may change folders

_functions: list[tuple[object, str, object]] = []  # torch's, each with its owner and its name


def install(asked: str) -> Device:
    """For the rest of this process's life, and before any of the user's files is imported."""
    keep_freed_memory()
    device = open_device(backend.preload(asked, []))
    backend.install(device.kind, nullcontext, partial(launches.profiled, None))
    standin.devices.setting.follows = True
    standin.rewriter.keep_compiled()
    claims.install()
    for owner in (torch, torch.Tensor, torch.nn.functional):
        found = ((name, inspect.getattr_static(owner, name, None)) for name in dir(owner))
        _functions.extend(
            (owner, name, function) for name, function in found if inspect.isroutine(function) and callable(function)
        )
    return device


@contextmanager
def _unpatched() -> Iterator[None]:
    """A test's fixtures are still in place when it is judged, and may have replaced functions of torch's."""
    patched = [
        (owner, name, own, now) for owner, name, own in _functions if (now := vars(owner).get(name, own)) is not own
    ]
    for owner, name, own, _ in patched:
        setattr(owner, name, own)
    try:
        yield
    finally:
        for owner, name, _, now in patched:
            setattr(owner, name, now)


class Watch:
    def __init__(self, path: str, device: Device) -> None:
        self.device, self.claims, self.launches = device, Claims(path), NONE
        self.running = False
        self._swallowed: Abort | None = None

    @contextmanager
    def phase(self) -> Iterator[None]:
        """Races come out the other way, so that the test's own results say whether they matter."""
        Abort.recent.clear()
        self.running = True
        with backend.observe(Emulation(unlucky=True), nullcontext) as seen:
            try:
                with self.claims.recording():
                    yield
            finally:
                self.running, self.launches = False, self.launches + seen()
                caught = (stop for stop in Abort.recent if blame.caught_by_user(stop, self.claims.path))
                self._swallowed = self._swallowed or next(caught, None)
                Abort.recent.clear()

    def result(self, blank: Result, error: BaseException | None, replay: str, precision: str | None) -> Result:
        """`blank` has its names and its seed. `error` is what the test failed with."""
        stop = self._stop(error)
        with (
            _unpatched(),
            state.preserved(),
            warnings.catch_warnings(action="ignore"),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            torch.use_deterministic_algorithms(False)
            terms = Terms(self.device.arithmetic(), blank.seed, precision)
            judged = judging.judge(self.claims, error is not None, terms) if not self.device.has_failed() else []
        self.claims.clear()
        assertions = tuple(replace(each.assertion, path=_spelled(each.assertion.path)) for each in judged)
        faults = policy.faults_of_a_test(stop, self.launches.raced, assertions, error is not None)
        findings = [Finding(probe, verdict, message, replay, "test") for probe, verdict, message in faults]
        wrong = ((a, each) for a, each in zip(assertions, judged, strict=True) if a.verdict.failed)
        findings += [_finding(assertion, each, replay) for assertion, each in wrong]
        doubts = policy.doubts_of_a_test(stop, self.launches.raced, assertions, error is not None)
        verdict, reason = policy.conclude(findings, list(doubts))
        passed = [assertion for assertion in assertions if assertion.verdict is Verdict.PASS]
        worst = max((assertion.error or 0.0 for assertion in passed), default=None)
        status = Status.FAILED if findings else Status.OK if passed else Status.SKIPPED
        summary = f"{len(passed)} of {counted(len(assertions), 'comparison')} within rounding"
        if agreeing := sum(assertion.agrees for assertion in passed):
            summary += f", {agreeing} of them with no reference"
        unjudged = (Unchecked(a.code, f"{a.path}:{a.line}: {a.message}", PROBE) for a in assertions if a.code)
        return replace(
            blank,
            verdict=verdict,
            reason=reason.message if reason else None,
            code=reason.code if reason else None,
            findings=tuple(findings),
            assertions=assertions,
            probes=(ProbeSummary(PROBE, status, summary, worst, reason.code if reason and not passed else None),),
            unchecked=(*dict.fromkeys(unjudged), *(Unchecked(Code.UNSEEN, why) for why in self.launches.unchecked)),
            notes=() if findings else tuple(self.launches.raced),
            error=worst,
            interpreted=bool(self.launches.programs),
            kernel_ran=True if self.launches.programs or any(a.kernels for a in assertions) else None,
            platform={"device": self.device.label(), "torch": str(torch.__version__)},
        )

    def _stop(self, error: BaseException | None) -> Stop | None:
        """How kernvet or the machine ended it, if either did. The test may have caught that."""
        if self.device.kind == "cpu" and type(error).__module__.startswith("torch._dynamo."):
            return Stop(StopKind.LACKING, "torch.compile failed, and may have met the CPU's stand-in for a GPU")
        cause = error if isinstance(error, Abort) else self._swallowed or error
        stop = describe(cause, self.claims.path, self.device, NONE) if cause else None
        return stop if stop and stop.kind is not StopKind.RAISED else None


def _spelled(path: str) -> str:
    return os.path.relpath(path, HOME) if path.startswith(HOME + os.sep) else path


def _finding(assertion: Assertion, judged: Judged, replay: str) -> Finding:
    place, kernels = f"{assertion.path}:{assertion.line}", listed(assertion.kernels[::-1])
    even = f", even in {assertion.precision} arithmetic" if assertion.precision else ""
    told = f"{place}: what {kernels} computed is outside the reference's envelope{even}: {assertion.message}"
    hint = "the test's own tolerance lets this through" if assertion.held else None
    return Finding(PROBE, assertion.verdict, told, replay, place, judged.mismatches, hint=hint)
