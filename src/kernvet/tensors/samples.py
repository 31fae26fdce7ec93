"""What stands for a tensor that is too large to move or to copy: a sample of its elements, or the sum of its bytes."""

from collections.abc import Mapping

import torch
from torch import Tensor

from kernvet.tensors.transport import raw_bytes

SAMPLED = 2**14  # elements: a fault in one of a thousand goes unseen once in ten million calls
INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def sampled(tensors: Mapping[str, Tensor], seed: int) -> dict[str, Tensor]:
    """On their own device. Tensors of one shape give the same places for one seed, however they lie in memory."""
    generator = torch.Generator().manual_seed(seed)
    return {name: _sample(tensor.detach().resolve_conj().resolve_neg(), generator) for name, tensor in tensors.items()}


def _sample(tensor: Tensor, generator: torch.Generator) -> Tensor:
    if tensor.numel() <= SAMPLED:
        return tensor.clone(memory_format=torch.contiguous_format)
    places = torch.randint(tensor.numel(), (SAMPLED,), generator=generator, device="cpu")
    places[-1] = tensor.numel() - 1
    bits = tensor.view(INTEGERS.get(tensor.itemsize, tensor.dtype))  # `take` knows no 8-bit floats
    return bits.take(places.to(tensor.device)).view(tensor.dtype)


def checksum(tensor: Tensor) -> tuple[int, int]:
    """Of its whole storage."""
    data = raw_bytes(tensor)
    words = len(data) // 8 * 8
    return int(data[:words].view(torch.int64).sum()), int(data[words:].sum())
