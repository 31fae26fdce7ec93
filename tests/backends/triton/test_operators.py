"""The direct way to numpy must be indistinguishable from Triton's own type checks."""

import itertools

import numpy as np
import pytest
import triton.language as tl

from kernvet.backends.triton import formats, language, operators, values


def operands():
    numbers = np.array([-7.5, 3, 1, 2**30, -1, 5, 2, -(2**31)])
    for dtype in (tl.float32, tl.int32, tl.int64, tl.int1, tl.pointer_type(tl.float16)):
        data = numbers.astype(np.int64 if dtype.is_ptr() else float).astype(formats.storage(dtype))
        yield values.tensor(data[1:2], dtype)
        yield values.tensor(data[None, :4], dtype, (4,))
        yield values.tensor(data[4:].reshape(1, 4, 1), dtype, (4, 1))
    yield from (3, -2, 2**24 + 1, 2**31, 0.1, 1e-50, -np.inf, True)


@pytest.mark.parametrize("name", language.BINARY.values())
def test_direct_arithmetic_agrees_with_triton(name):
    compared = 0
    for left, right in itertools.product(operands(), repeat=2):
        if not isinstance(left, tl.tensor) and not isinstance(right, tl.tensor):
            continue
        with np.errstate(all="ignore"):
            if (operator := operators.direct(name, type(left), type(right))) is None:
                continue
            try:
                checked = operators.checked(name, left, right)
            except (TypeError, ValueError, AssertionError):
                with pytest.raises((TypeError, ValueError, AssertionError)):
                    operator(left, right)
                continue
            direct = operator(left, right)
        assert direct.type == checked.type
        np.testing.assert_array_equal(direct.handle.data, checked.handle.data, strict=True)
        compared += 1
    assert (compared > 0) == (name not in ("pow", "lshift", "rshift"))
