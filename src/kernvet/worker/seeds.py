"""A trusted process that builds, once, what sandboxed candidates are shown read-only. It loads no user's file."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from kernvet.backends.backend import prepare
from kernvet.backends.cuda import toolkit
from kernvet.process.channel import Channel
from kernvet.process.sandbox import installed
from kernvet.process.service import Phases, Service, serve
from kernvet.worker.requests import Sow, Sown


class Sower:
    def sow(self, request: Sow) -> Sown:
        versions = hashlib.sha256(repr((sys.version, torch.__version__, torch.__file__)).encode()).hexdigest()[:16]
        home = Path(request.seeds, f"{request.name}-{versions}")
        with open(home.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            home.mkdir(exist_ok=True)
            os.environ.clear()
            os.environ.update(request.environment)
            installed.move_to(str(home))
            SEEDS[request.name](home)
        return Sown(str(home))


def _check_interpreter(home: Path) -> None:
    from kernvet.backends.triton import selfcheck

    selfcheck.broken_repair()


def _precompile_headers(home: Path) -> None:
    if not (done := home.with_suffix(".done")).exists() or not any(home.iterdir()):
        shutil.rmtree(home)  # a build that was killed leaves half a header
        home.mkdir()
        torch.compile(lambda x: x.exp() + 1)(torch.ones(64))
        done.touch()


SEEDS: dict[str, Callable[[Path], None]] = {
    "interpreter": _check_interpreter,
    "inductor": _precompile_headers,
    "cuda": lambda home: toolkit.sow(home.parent),
}


def main(channel: Channel, device: str) -> None:
    prepare(device, Phases())
    serve(channel, Service(Sower(), repr))
