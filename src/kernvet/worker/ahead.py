"""A worker that only imports its candidate, so that the extensions which that builds are cached before its turn."""

import os
import resource
from functools import partial
from types import SimpleNamespace

import torch

from kernvet.backends import compilers, cpp, standin
from kernvet.backends.census import Architecture
from kernvet.problems.formats import open_source
from kernvet.process.channel import Channel
from kernvet.process.service import Phases, Service, serve
from kernvet.worker.models import Builder
from kernvet.worker.requests import BuildAhead

NICENESS = 19  # a kernel that is being timed needs the host for its launches


class Ahead:
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def load(self, request: BuildAhead) -> None:
        if self._kind == "cuda":
            _hide_gpu(request.gpu or Architecture((), ""))
        Builder(open_source(request.problem), request.candidate)


def _hide_gpu(gpu: Architecture) -> None:
    """Another job may be timing on it. What a build asks about it is answered as the GPU would."""
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["HIP_VISIBLE_DEVICES"] = ""
    answers = {"is_available": True, "device_count": 1, "get_device_capability": tuple(gpu.capability)}
    answers["get_device_properties"] = SimpleNamespace(
        gcnArchName=gpu.name, **dict(zip(("major", "minor"), gpu.capability, strict=False))
    )
    for name, answer in answers.items():
        setattr(torch.cuda, name, partial(lambda answer, *args, **kwargs: answer, answer))


def main(channel: Channel, device: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(NICENESS)
    kind = device.partition(":")[0]
    standin.install(kind)
    cpp.install(kind)
    compilers.install(partial(Phases(channel).within, "compiling"))
    serve(channel, Service(Ahead(kind), repr))
