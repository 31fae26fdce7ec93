"""One output over several draws: the room that honest rounding needs, and what a pair does to it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from kernvet.contracts.advice import Room, Tolerance
from kernvet.contracts.close import MAX_Z
from kernvet.numerics import pairs
from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import as_real, finite_part, widest

# Sigmas between an honest kernel and the reference's own result. That is two units in the last place where only
# the result is rounded, and about three times what the corpus's correct kernels use.
HONEST_Z = 4.0
FLIP = 32.0  # times the usual relative sigma: an element this loose sits behind a discontinuity that may flip


@dataclass
class Draws:
    """Flat tensors on the host, one a draw, of the elements that are finite and judged."""

    discontinuous: bool  # the reference rounds, compares or picks values that have rounding in them
    sizes: list[Tensor] = field(default_factory=list)
    needs: list[Tensor] = field(default_factory=list)
    exact_gaps: list[Tensor] = field(default_factory=list)
    # By precision, None for the allowed one: each simulated run's sizes, and its distances from the reference's own.
    runs: dict[str | None, list[tuple[Tensor, Tensor]]] = field(default_factory=lambda: defaultdict(list))
    signs: set[bool] = field(default_factory=set)
    eps: float = 0.0
    elements: int = 0
    flips: int = 0
    has_nan: bool = False
    _kept: Tensor | None = None

    def add(self, band: Band) -> None:
        own, real = band.own.to(widest(band.own.dtype)), as_real(band.own)
        sigma, free, exact = band.sigma, band.free, band.exact
        if own.is_complex():
            sigma, free, exact = sigma.norm(dim=-1), free.any(-1), torch.view_as_complex(exact.contiguous())
        kept = own.isfinite() & exact.isfinite() & ~free
        if self.discontinuous and kept.any():
            looseness = finite_part(sigma / (own.abs() + own[kept].abs().mean()))
            flips = kept & (looseness > FLIP * max(float(looseness[kept].median()), torch.finfo(band.own.dtype).eps))
            kept, self.flips = kept & ~flips, self.flips + int(flips.sum())
        self._kept, self.elements = kept, self.elements + own.numel()
        self.eps, self.has_nan = torch.finfo(band.own.dtype).eps, self.has_nan or bool(own.isnan().any())
        self.signs |= {sign for sign, some in ((True, real > 0), (False, real < 0)) if some.any()}
        # Where the reference's own result is far off, as some of torch's 16-bit kernels are, so is the comparison.
        own_error = (own - exact).abs()[kept]
        excess = max(1.0, float((own_error / sigma[kept]).max()) / (MAX_Z / 2)) if kept.any() else 1.0
        self.sizes.append(own.abs()[kept].cpu())
        self.needs.append((HONEST_Z * excess * sigma[kept]).cpu())
        self.exact_gaps.append(self._gaps(exact.to(band.own.dtype), band.own))

    def add_run(self, precision: str | None, result: Tensor, own: Tensor) -> None:
        """A simulated kernel's result for the draw that was added last."""
        if result.shape != own.shape:
            return
        gaps = self._gaps(result, own)
        if precision is None:
            flips = (gaps > FLIP / HONEST_Z * self.needs[-1]) & self.discontinuous
            gaps, self.flips = gaps.masked_fill(flips, 0.0), self.flips + int(flips.sum())
            self.needs[-1] = torch.maximum(self.needs[-1], finite_part(gaps))
        self.runs[precision].append((self.sizes[-1], gaps))

    def _gaps(self, result: Tensor, own: Tensor) -> Tensor:
        return (result.to(widest(own.dtype)) - own.to(widest(own.dtype))).abs()[self._kept].cpu()

    @cached_property
    def all_sizes(self) -> Tensor:
        return torch.cat(self.sizes)

    def needed(self) -> tuple[float, float]:
        least_rtol = HONEST_Z * self.eps / 2
        return pairs.tightest(self.all_sizes, torch.cat(self.needs), least_rtol, crosses_zero=len(self.signs) > 1)

    def under(self, atol: float, rtol: float) -> Tolerance:
        def passes(sizes: Tensor, gaps: Tensor) -> bool:
            return bool((gaps <= atol + rtol * sizes).all())

        sizes, honest = self.all_sizes, self.runs[None]
        failed, exact_fails = sum(not passes(*run) for run in honest), not passes(sizes, torch.cat(self.exact_gaps))
        room = Room.ENOUGH if passes(sizes, torch.cat(self.needs)) else Room.NARROW
        could_be_zero = sizes[sizes > 0] <= atol + rtol * sizes[sizes > 0]
        return Tolerance(
            atol=atol,
            rtol=rtol,
            room=Room.TOO_TIGHT if failed or exact_fails else room,
            honest_failed=failed,
            honest_runs=len(honest),
            exact_fails=exact_fails,
            factor=rtol + atol / float(sizes.max()) if sizes.any() else None,
            offset=atol + rtol * float(sizes.min()),
            zero_share=float(could_be_zero.double().mean()) if sizes.any() else 0.0,
            zeros_pass=bool(could_be_zero.all()),
            precisions=tuple(name for name, runs in self.runs.items() if name and all(passes(*run) for run in runs)),
        )
