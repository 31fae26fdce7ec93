"""Which of KernelBench's problems would be timed at their given size on an 80 GB card, in its harness's train mode.

python benchmarks/simulation python benchmarks/fitting.py KERNELBENCH [PATTERN...]

KERNELBENCH holds level1 to level3. Nothing runs at the given size: kernvet's own budget says whether it would be tried,
and a run on the meta device says what the reference holds at once. The candidate is taken to need as much. Attention
counts as if it were not fused; cuDNN's workspaces do not count.
"""

import sys
import warnings
import weakref
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from kernvet.backends.backend import prepare
from kernvet.backends.devices import Device
from kernvet.numerics.ops import bind, signature, tensors_in
from kernvet.oracle import store
from kernvet.oracle.sizes import reduction
from kernvet.oracle.sizes.cost import Dry
from kernvet.problems.formats import open_source
from kernvet.problems.pair import Problem
from kernvet.process.service import Phases

GB, HOST_BYTES, CONTEXT_BYTES = 10**9, 2**37, 6 * 10**8


class Holding(Dry):
    """Counts the bytes that are alive, and notes whether the call draws random numbers."""

    def __init__(self) -> None:
        super().__init__({})
        self.live = self.peak = 0
        self.drawn, self._known = "", weakref.WeakSet[torch.UntypedStorage]()

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        returned = super().run(func, args, kwargs)
        for storage in (tensor.untyped_storage() for tensor in tensors_in(returned)):
            if storage not in self._known:
                self._known.add(storage)
                self.live += storage.nbytes()
                weakref.finalize(storage, self._free, storage.nbytes())
        if self.calling:
            self.peak = max(self.peak, self.live)
            if signature(func).is_random and bind(func, args, kwargs).get("dropout_p", 1):
                self.drawn = signature(func).name
        return returned

    def _free(self, size: int) -> None:
        self.live -= size


def obstacle(path: Path, device: Device) -> tuple[str, float]:
    """Empty if there is none. With the gigabytes that a timing needs."""
    problem = Problem(str(path), mode="train")
    budget = reduction.Budget(problem, device, open_source)
    if (full := budget.reduction.full).stopped_at:
        return f"the meta device cannot weigh it: {full.stopped_at}", 0.0
    with Holding() as holding, torch.no_grad():
        source = open_source(problem)
        (args, kwargs), model = source.inputs(0), source.constructor(0)().train()
        holding.calling = True
        model(*args, **kwargs)
    held = full.held
    side = max(holding.peak, held.weights + 2 * held.inputs) + 2 * device.cache_bytes  # a draw lies beside the last
    need = (2 * side + held.weights + store.KEPT_BYTES + 3 * CONTEXT_BYTES) / GB
    if holding.drawn:
        return f"the reference is random ({holding.drawn}), and is judged only at a reduced size", need
    if not budget.affords(budget.sizes()):
        return "no size is small enough for an envelope", need
    if not budget.reaches(HOST_BYTES, confirming=False):
        return "the given size is not tried", need
    return "the two sides do not fit together" * (need * GB > device.room()), need


def main(folder: str, *patterns: str) -> None:
    paths = sorted(Path(folder).glob("level[123]/*.py"), key=lambda path: (path.parent, int(path.name.split("_")[0])))
    paths = [path for path in paths if not patterns or any(text in str(path) for text in patterns)]
    if not paths:
        sys.exit(f"{folder} has no such problems in folders level1 to level3")
    warnings.simplefilter("ignore")
    device, timed = prepare("cuda", Phases(), for_reference=True), 0
    for path in paths:
        try:
            with patch.object(reduction, "machine_memory", lambda: HOST_BYTES), device.spared():
                why, need = obstacle(path, device)
        except Exception as error:
            why, need = f"{type(error).__name__}: {error}"[:200], 0.0
        timed += not why
        print(f"{path.parent.name}/{path.stem}\t{need:.1f} GB\t{why or 'timed'}", flush=True)
    print(f"{timed} of {len(paths)} are timed at their given size")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
