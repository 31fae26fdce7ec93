"""Whether two sides returned the same kinds of things, before any value is compared."""

from collections.abc import Mapping

from torch import Tensor

from kernvet.contracts.describe import dtype_name
from kernvet.results import Mismatch

LISTED = 6  # more structural mismatches than this say nothing new


def kind(tensor: Tensor) -> str:
    return f"a {dtype_name(tensor.dtype)} tensor of shape {list(tensor.shape)}"


def mismatches(expected: Mapping[str, str], actual: Mapping[str, str]) -> list[Mismatch]:
    """Both map the path of each leaf to a description of its kind."""
    found = []
    for name in {**expected, **actual}:
        if name not in actual:
            found.append(Mismatch(name, f"missing; the reference returns {expected[name]}"))
        elif name not in expected:
            found.append(Mismatch(name, f"is {actual[name]}; the reference returns nothing here"))
        elif actual[name] != expected[name]:
            found.append(Mismatch(name, f"is {actual[name]}; the reference returns {expected[name]}"))
    return found[:LISTED]
