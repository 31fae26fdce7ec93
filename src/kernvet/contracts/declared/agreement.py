"""All the contracts of one case, together with the envelope that judges what they leave to it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace

import torch
from torch import Tensor

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.contracts.declared.terms import Misfit, Tensors, Terms
from kernvet.numerics.envelope import Band, Envelope, Run, Truth
from kernvet.numerics.formats import Arithmetic


class Agreement:
    """With no terms, it changes nothing."""

    def __init__(self, terms: Iterable[Terms]) -> None:
        self.terms = list(terms)
        self.by_output = {name: terms for terms in self.terms for name in terms.subject.own}
        self.apart = {name for name, terms in self.by_output.items() if terms.apart}

    def can_be_fed(self, name: str) -> bool:
        return name not in self.by_output or self.by_output[name].positional

    def blanked(self, tensors: Tensors) -> dict[str, Tensor]:
        """With zeros where they are undefined."""
        blanked = dict(tensors)
        for name in self.by_output.keys() & tensors.keys():
            mask, tensor = self.by_output[name].defined(name), tensors[name]
            if mask is not None and mask.shape == tensor.shape:
                blanked[name] = torch.where(mask, tensor, torch.zeros_like(tensor))
        return blanked

    def recast(self, tensors: Tensors, *, candidate: bool = False) -> dict[str, Tensor]:
        recast = self.blanked(tensors)
        for terms in self.terms:
            if all(n in recast and recast[n].dim() == own.dim() for n, own in terms.subject.own.items()):
                recast |= (terms.recast_candidate if candidate else terms.recast)(_part(terms, recast))
        return recast

    def following(self, run: Run) -> Run:
        def recast_run(context: AbstractContextManager[object]) -> dict[str, Tensor]:
            tensors = run(context)
            with torch.no_grad(), context:
                return self.recast(tensors)

        return recast_run if self.terms else run

    def envelope(self, truth: Truth, arithmetic: Arithmetic, seed: int) -> Envelope:
        for terms in self.terms:
            truth.edges = [terms.edge(edge) for edge in truth.edges]
        return _Agreed(truth, arithmetic, seed, self) if self.terms else Envelope(truth, arithmetic, seed)

    def judge(
        self, actual: Tensors, arithmetic: Arithmetic, by_value: Callable[[Tensors], Comparison], rival: Tensors | None
    ) -> Comparison:
        """`by_value` judges the recast outputs, less those that are judged apart. Raises Misfit."""
        if not self.terms:
            return by_value(actual)
        faults = [found for terms in self.terms for found in terms.faults(_part(terms, actual), arithmetic)]
        if faults:  # the other outputs may follow from a wrong choice, and would say nothing new
            return Comparison(Standing.OUTSIDE, float("inf"), tuple(faults))
        comparison = Comparison(Standing.INSIDE, zeros_pass=True, rival_passes=None if rival is None else True)
        if actual.keys() - self.apart:
            comparison = by_value(self.recast(actual, candidate=True))
        mismatches = tuple(
            terms.reworded(found, actual) if (terms := self.by_output.get(found.output)) else found
            for found in comparison.mismatches
        )
        if comparison.standing is not Standing.OUTSIDE and (void := next((t.void for t in self.terms if t.void), "")):
            return Comparison(Standing.UNCLEAR, reason=void)
        zeros = {name: torch.zeros_like(actual[name]) for name in self.apart}
        return replace(
            comparison,
            mismatches=mismatches,
            blur=comparison.blur | {terms.subject.path: terms.blur(arithmetic) for terms in self.terms if terms.apart},
            zeros_pass=comparison.zeros_pass and self._would_pass(zeros, arithmetic),
            rival_passes=comparison.rival_passes and self._would_pass(rival or {}, arithmetic),
        )

    def _would_pass(self, other: Tensors, arithmetic: Arithmetic) -> bool:
        apart = [terms for terms in self.terms if terms.apart]
        owns = [pair for terms in apart for pair in terms.subject.own.items()]
        if not all(n in other and (other[n].shape, other[n].dtype) == (own.shape, own.dtype) for n, own in owns):
            return False
        try:
            return not any(terms.faults(_part(terms, other), arithmetic) for terms in apart)
        except Misfit:  # a user's function need not expect an output that we made up
            return False


def _part(terms: Terms, tensors: Tensors) -> Tensors:
    return {name: tensors[name] for name in terms.subject.own}


class _Agreed(Envelope):
    """Has no band for an output that is judged apart. Its truth keeps that output, whose picks steer the others."""

    def __init__(self, truth: Truth, arithmetic: Arithmetic, seed: int, agreement: Agreement) -> None:
        super().__init__(truth, arithmetic, seed)
        self._agreement, self._agreed = agreement, dict[int, dict[str, Band]]()

    def bands(self, runs: int) -> dict[str, Band]:
        if runs not in self._agreed:
            terms, apart = self._agreement.by_output, self._agreement.apart
            bands = {name: band for name, band in super().bands(runs).items() if name not in apart}
            self._agreed[runs] = {n: terms[n].band(n, band) if n in terms else band for n, band in bands.items()}
        return self._agreed[runs]

    def steered(self, steering: Mapping[int, Tensor]) -> Envelope:
        return self._agreement.envelope(super().steered(steering).truth, self.asked, self.seed)
