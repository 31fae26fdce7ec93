"""Keeps a part of the outputs of many calls, for a test of their distribution."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kernvet.contracts.distribution import window
from kernvet.tensors.trees import Outputs


class Sample:
    def __init__(self, names: Sequence[str] = (), most: int = 0) -> None:
        self._most, self._windows = most, {name: list[Tensor]() for name in names}

    def add(self, outputs: Outputs) -> Outputs:
        """Returns what is left to report."""
        for name in self._windows.keys() & outputs.tensors.keys():
            self._windows[name].append(window(outputs.tensors[name], self._most))
        return Outputs({}, {})

    def stacked(self) -> dict[str, Tensor]:
        return {name: torch.stack(kept) for name, kept in self._windows.items() if len({t.shape for t in kept}) == 1}
