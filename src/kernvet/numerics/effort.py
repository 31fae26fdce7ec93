"""What an op costs beyond the elements that it reads and writes, in the same unit."""

import math
from typing import Any

from kernvet.numerics.families import Family
from kernvet.numerics.ops import signature, tensors_in

PRODUCTS_AN_ELEMENT = 64  # multiply-adds of a matrix product that take as long


def products(func: Any, args: dict[str, Any], results: float) -> float:
    known = signature(func)
    if "attention" in known.name and {"query", "key"} <= args.keys():
        return 2 * args["query"].numel() * args["key"].shape[-2] / PRODUCTS_AN_ELEMENT
    if known.family is Family.CONV:
        positions = args["input"].numel() if args["transposed"] else results
        return positions * math.prod(args["weight"].shape[1:]) / PRODUCTS_AN_ELEMENT
    if known.family in (Family.MATMUL, Family.LINALG) and "fft" not in known.name:
        first = list(tensors_in(list(args.values())))["add" in known.name]
        return results * (first.shape[-1] if first.dim() else 1) / PRODUCTS_AN_ELEMENT
    return 0
