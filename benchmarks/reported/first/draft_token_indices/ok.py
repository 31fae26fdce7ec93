import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn


@triton.jit
def fill(out, starts, ends, BLOCK: tl.constexpr):
    request = tl.program_id(0)
    begin = tl.load(ends + request)
    count = tl.load(ends + request + 1) - begin
    first = tl.load(starts + request)
    lanes = tl.arange(0, BLOCK)
    for i in range(tl.cdiv(count, BLOCK)):
        at = i * BLOCK + lanes
        tl.store(out + begin + at, first + at, at < count)


class ModelNew(nn.Module):
    def forward(self, starts, rejected):
        kept = starts.diff() - rejected
        assert bool((kept >= 0).all())
        ends = F.pad(kept.cumsum(0), (1, 0))
        out = ends.new_empty(int(ends[-1]))
        fill[(len(kept),)](out, starts.long().contiguous(), ends, 1024)
        return ends, out
