"""What a launch raises when the fault is the kernel's, and which of Triton's errors only decline a size."""

import ast
import re

from kernvet.backends import errors, origins
from kernvet.backends.origins import Owner
from kernvet.core.aborts import Abort

# Triton's checks of a size or a layout, by the function that makes them. Most of these check ranks and types too, so
# the pattern picks the check, from the words of the error that the function itself raised.
SIZE_CHECKS = {
    "arange": "power of 2|must be greater than|fit in int32",
    "validate_block_shape": "power of 2|exceeds",
    "reshape": "number of elements",
    "split": "",
    "cat": "dims",
    "broadcast_impl_shape": "must match the existing size",
    "broadcast_impl_value": "incompatible dimensions",
    "dot": "should have M >=|not compatible for matmul|equal (batch|reduction)|accumulator shape|max_num_imprecise",
    "_store_block_pointer": "^Block shape",
    "_store_legacy": "to have shape",
    "gather": "must match the corresponding",
    "verify_scaled_shape": "",
    "descriptor_gather": "at least",
    "descriptor_scatter": "at least",
    "make_tensor_descriptor": "at least 16 bytes|last dim must be 1",
    "__post_init__": "16-byte aligned|contiguous|must be positive",  # of a TensorDescriptor
}


class KernelCompileError(Exception):
    """Triton's real compiler rejects the kernel, or the kernel needs more than its target has."""

    def __init__(self, message: str, *, passed_over: bool = False, refusal: bool = False) -> None:
        super().__init__(message)
        self.passed_over = passed_over  # whether an autotuner would try another configuration instead
        self.refusal = refusal  # whether other sizes might be accepted


class Race(Abort):
    """What a launch leaves in memory depends on the timing of its programs."""


class FalsePromise(Abort):
    """A kernel asserts or assumes what is not so, or the compiled code relies on a hint that is false."""


def forget(error: BaseException) -> None:
    """The worker looks for stops that were swallowed; those of a replay or a batch are ours to swallow."""
    if isinstance(error, Abort) and error in Abort.recent:
        Abort.recent.remove(error)


def is_refusal(error: BaseException) -> bool | None:
    """None for an exception that is not Triton's."""
    if isinstance(error, KernelCompileError):
        return error.refusal
    if origins.origin(error).package != "triton":
        return None
    from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources

    if isinstance(error, OutOfResources):
        return bool(error.name != "threads")  # those follow from num_warps
    calls: list[ast.AST] = []
    while isinstance(error, CompilationError) and not isinstance(error, CompileTimeAssertionFailure):
        if (inner := error.__cause__ or error.__context__) is None:
            return False
        calls, error = [*calls, error.node], inner
    return isinstance(error, CompileTimeAssertionFailure) or (_declines(error) and not any(map(_is_literal, calls)))


def _declines(error: BaseException) -> bool:
    place = origins.origin(error)
    if place.owner is not Owner.FRAMEWORK:  # a constexpr function of the user's
        return errors.is_refusal(error)
    pattern = SIZE_CHECKS.get(place.function)
    stated = place.stated and isinstance(error, ValueError | AssertionError)
    return stated and pattern is not None and re.search(pattern, str(error)) is not None


def _is_literal(node: ast.AST) -> bool:
    """As in `tl.arange(0, 100)` and `tl.zeros([3, 5], dtype)`, which no size would mend."""
    if not isinstance(node, ast.Call) or not node.args:
        return False
    name = getattr(node.func, "attr", getattr(node.func, "id", ""))
    sizes: list[ast.AST] = [*node.args, *node.keywords] if name == "arange" else [node.args[0]]
    return name in ("arange", "zeros", "full") and not any(
        isinstance(part, ast.Name) for size in sizes for part in ast.walk(size)
    )
