"""Puts one call through a session, and leaves the caller's process as it was."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.judge.session import Session
from kernvet.judge.settings import Settings
from kernvet.problems.calls.call import Call, lent
from kernvet.problems.calls.models import model_of, module_of
from kernvet.problems.calls.surroundings import Surroundings
from kernvet.problems.calls.variation import Variation
from kernvet.problems.files import CallArguments
from kernvet.problems.pair import Pair, Problem
from kernvet.results import BadInput, Result
from kernvet.runtime import blame, flags
from kernvet.runtime.devices import ACCELERATORS
from kernvet.runtime.local import LocalServer
from kernvet.runtime.standin.shortfalls import NO_GPU
from kernvet.runtime.trees import Arguments
from kernvet.verifying import tritons, wording
from kernvet.worker import client as worker

ONE_THREAD = 2**18  # elements: below this, torch's idle threads spin away several times what the work takes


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


def run(job: Job, settings: Settings) -> tuple[Result, tuple[str, ...]]:
    """The result, and the notes on what was not varied. Raises BadInput."""
    around = Surroundings(job.kernel, job.reference)
    tensors = [*Surroundings(job.arguments).tensors, *around.tensors, *around.weights]
    device = _device(tensors)

    def describe(given: Arguments) -> Call:
        variation = Variation(job.kernel, job.reference, given, device, job.redraw)
        return Call(job.kernel, job.reference, given, variation, job.outputs, job.build)

    with _borrowed(around, device):
        server = LocalServer(device, {worker.MODULE: flags.read()})  # the kernel keeps the caller's threads
        if sum(tensor.numel() for tensor in tensors) <= ONE_THREAD:
            torch.set_num_threads(1)
        for role, called in (("kernel", job.kernel), ("reference", job.reference)):
            _require_copyable(role, called)
        with lent(job.arguments, describe) as (path, call):
            result = _checked(Pair(Problem(path, job.seed, _mode(job.reference)), path), settings, server)
            return wording.of_a_call(result, call, job.name), wording.on_variation(call)


@contextmanager
def _borrowed(around: Surroundings, device: str) -> Iterator[None]:
    with (
        flags.preserved(),
        around.preserved(),
        warnings.catch_warnings(action="ignore"),  # those that a test suite turns into errors would become verdicts
        tritons.readied(device),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        yield


def _checked(pair: Pair, settings: Settings, server: LocalServer) -> Result:
    try:
        with Session(replace(settings, device=server.device), server=server) as session:
            result = session.check(pair)
    except BadInput as error:
        raise BadInput(wording.reworded(str(error))) from None
    if result.reason == NO_GPU and tritons.is_compiling():  # the kernel imported Triton itself, when it was called
        reason = f"{NO_GPU}; {tritons.NOT_INTERPRETED}"
        return replace(result, reason=reason, notes=(reason, *result.notes[1:]))
    return result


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
