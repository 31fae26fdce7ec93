"""Where an output's rounding comes from: exact runs in which the ops of one site alone are noisy."""

import math
import sys
from collections import defaultdict
from types import FrameType

import torch
from torch import Tensor

from kernvet.numerics.envelope import Band, Envelope
from kernvet.numerics.exact import Exact
from kernvet.numerics.families import Family
from kernvet.numerics.formats import as_real, finite_part, is_discrete, rounded
from kernvet.numerics.noisy import Noisy
from kernvet.numerics.ops import Op
from kernvet.numerics.rules import Noise
from kernvet.numerics.shadow import unfused

MOST_RUNS = 48  # with more sites than this, the ops of one name count as one
SAMPLES = 32  # squared errors that give a share to within a quarter; a small output needs several runs for them
FLIPPED = 8.0  # sigmas: an element that is farther off has crossed a discontinuity, and must not decide the shares
NOISELESS = (Family.MOVE, Family.STEP, Family.COMPARE, Family.PICK)

Site = tuple[str, int | None]  # an op's name, and the line of the file that called it


class _OneSource(Exact):
    def __init__(self, envelope: Envelope, filename: str, noisy: set[Site], number: int) -> None:
        super().__init__({})
        self.filename, self.noisy, self.noise = filename, noisy, Noise(envelope.seed, number)
        self.met: dict[Site, None] = {}
        self._rounding = Noisy(self.noise, envelope.arithmetic, [], {}, {})

    def compute(self, op: Op, family: Family, reads: list[Tensor], results: list[Tensor]) -> list[Tensor]:
        values = super().compute(op, family, reads, results)
        if family in NOISELESS or is_discrete(op.dtype):
            return values
        site = op.signature.name, line_in(self.filename)
        self.met[site] = None
        if site not in self.noisy:
            return values
        dtypes = [self._rounding.arithmetic.computes_in(tensor.dtype) for tensor in results]
        return [
            value if is_discrete(dtype) else rounded(self.noise.dither(value, dtype), dtype)
            for dtype, value in zip(dtypes, self._rounding.compute(op, family, reads, results), strict=False)
        ]


def shares(envelope: Envelope, bands: dict[str, Band], filename: str) -> dict[str, dict[Site, float]]:
    """For each of these outputs, each site's share of its variance, with every element counting alike."""
    survey = _OneSource(envelope, filename, set(), 0)
    _values(envelope, survey)
    groups: dict[Site, set[Site]] = defaultdict(set)
    for name, line in survey.met:
        groups[name, line if len(survey.met) <= MOST_RUNS else None].add((name, line))
    fewest = min(band.exact.numel() for band in bands.values())
    repeats = max(1, min(math.ceil(SAMPLES / fewest), 2 * MOST_RUNS // max(1, len(groups))))
    energy: dict[str, dict[Site, float]] = {name: defaultdict(float) for name in bands}
    for at, (site, members) in enumerate(groups.items()):
        for repeat in range(repeats):
            values = _values(envelope, _OneSource(envelope, filename, members, at * repeats + repeat))
            for name, band in bands.items():
                energy[name][min(members) if len(members) == 1 else site] += _energy(values.get(name), band)
    return {name: {site: e / sum(each.values()) for site, e in each.items() if e} for name, each in energy.items()}


def _values(envelope: Envelope, mode: _OneSource) -> dict[str, Tensor]:
    with unfused():
        outputs = envelope.truth.run(mode)
    return {name: as_real(mode.load(tensor)) for name, tensor in outputs.items() if not is_discrete(tensor.dtype)}


def _energy(values: Tensor | None, band: Band) -> float:
    if values is None or values.shape != band.exact.shape:
        return 0.0
    z = torch.where(band.free, 0.0, finite_part((values - band.exact) / band.sigma))
    return float(z.clamp(-FLIPPED, FLIPPED).square().sum())


def line_in(filename: str) -> int | None:
    """The line of this file that is running."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename != filename:
        frame = frame.f_back
    return frame.f_lineno if frame else None
