"""Keeps on disk what an envelope's noisy runs leave, which is most of its cost.

The exact run is always made. It and the transcript are the key, so no file's name or date is taken on trust.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

import torch
from torch import Tensor

from kernvet.core.caches import cache_place
from kernvet.numerics.envelope import Envelope, Run
from kernvet.oracle.transcript import transcript
from kernvet.problems.model import digest
from kernvet.process.channel import Blob
from kernvet.process.sandbox.installed import FAMILIES
from kernvet.runtime.vault import LARGEST, Vault
from kernvet.tensors import flags, transport

# An entry is written if its runs took this long: about eight times what it takes to find and to read.
LEAST_SECONDS, SECONDS_A_BYTE = 0.05, 4e-8
GLANCE = 256  # elements of each output, which go into an entry's name
LAYERS = ("numerics", "contracts", "runtime", "oracle")
TOTALS = ("total", "largest", "unsettled")  # all that runs change in a spread


def _source() -> str:
    """Of the code that makes and spells an entry. Empty if that is not there to be read, as in a zip file."""
    package = Path(__file__).parents[1]
    files = [file for layer in LAYERS for file in sorted((package / layer).rglob("*.py"))]
    texts = [file.read_bytes() for file in files if file.is_file()]
    return hashlib.sha256(b"\0".join(texts)).hexdigest() if texts else ""


SOURCE = _source()  # now, while the files are those that were imported


class Recall:
    """The sampler of one case's envelopes, at every precision and however they are steered."""

    def __init__(self, run: Run, device: str) -> None:
        self._run, self._device, self._vault = run, device, Vault(cache_place("envelopes"))

    def __call__(self, envelope: Envelope, runs: int) -> None:
        name = self._name(envelope, runs)
        secret = self._secret(envelope, name) if self._vault.has(name) else None
        if secret and (content := self._vault.read(name, secret)):
            return _restore(envelope, runs, content)
        began = time.thread_time()  # other work on the machine does not count
        envelope.sample(runs)
        worthwhile = _is_worthwhile(envelope, time.thread_time() - began) and self._vault.is_writable()
        if worthwhile and (secret := secret or self._secret(envelope, name)):
            self._vault.write(name, secret, _content(envelope))

    def _name(self, envelope: Envelope, runs: int) -> str:
        """Quick, so that a miss costs nothing. Envelopes that share a name only take each other's place."""
        truth, settings = envelope.truth, sorted(item for item in os.environ.items() if FAMILIES.fullmatch(item[0]))
        glances = [(name, exact.shape, digest(_glance(exact))) for name, exact in truth.exact.items()]
        steering = [(number, rows.shape, digest(rows)) for number, rows in sorted(truth.steering.items())]
        machine = SOURCE, _torch_build(), self._device, flags.read(), settings
        return _hashed(machine, envelope.arithmetic, envelope.seed, runs, glances, steering).hex()

    def _secret(self, envelope: Envelope, name: str) -> bytes | None:
        """It takes the exact values to know this, and a worker is given none."""
        if not (SOURCE and self._transcript):
            return None
        exact = [(tensor.stride(), digest(tensor)) for tensor in envelope.truth.exact.values()]
        edges = [(type(edge).__name__, edge.tied is None, digest(edge.error)) for edge in envelope.truth.edges]
        return _hashed(name, self._transcript, exact, edges)

    @cached_property
    def _transcript(self) -> bytes | None:
        return transcript(self._run)


def _hashed(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _glance(tensor: Tensor) -> Tensor:
    return tensor.flatten()[:: tensor.numel() // GLANCE + 1]


@cache
def _torch_build() -> str:
    return f"{torch.__version__} {torch.version.git_version} {torch.__config__.show()}"


def _left(envelope: Envelope) -> Iterator[tuple[str, Tensor]]:
    for name, spread in envelope.spreads.items():
        yield from ((f"{total} {name}", getattr(spread, total)) for total in TOTALS)
    yield from ((f"margin {edge}", margin) for edge, margin in envelope.margins.items())


def _is_worthwhile(envelope: Envelope, seconds: float) -> bool:
    size = sum(tensor.nbytes for _, tensor in _left(envelope))
    return size < LARGEST and seconds >= LEAST_SECONDS + SECONDS_A_BYTE * size


def _content(envelope: Envelope) -> bytes:
    manifest, blob = transport.pack(dict(_left(envelope)))
    return json.dumps(manifest).encode() + b"\n" + os.pread(blob.descriptor, os.fstat(blob.descriptor).st_size, 0)


def _restore(envelope: Envelope, runs: int, content: bytes) -> None:
    (manifest, _, data), blob = content.partition(b"\n"), Blob()
    os.pwrite(blob.descriptor, data, 0)
    for label, tensor in transport.unpack(json.loads(manifest), blob).items():
        what, _, which = label.partition(" ")
        if what == "margin":
            envelope.margins[int(which)] = tensor.to(envelope.truth.edges[int(which)].exact.device)
        else:
            spread = envelope.spreads[which]
            setattr(spread, what, tensor.to(spread.exact.device))
            spread.runs = runs
