"""liger-kernel's norms, activations and rotary embedding. Each reference takes its kernel's arguments."""

import functools

import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger

import kernvet as kv

DTYPE = kv.Choice([torch.float32, torch.bfloat16])
EPS = 1e-6


def suite(kernel, reference, inputs, space, known=()):
    return kv.Suite(
        kernel.__name__, reference=reference, kernel=kernel, space=space, inputs=inputs, backward=True, known=known
    )


def on_copies(kernel):
    """For one that works in place, forward or backward. The product with 1 gives it its own upstream gradient."""

    @functools.wraps(kernel)
    def call(*args):
        result = kernel(*(arg.clone() if torch.is_tensor(arg) else arg for arg in args))
        return tuple(part * 1 for part in result) if isinstance(result, tuple) else result * 1

    return call


# Operators on rows

ROWS = kv.Space(dtype=DTYPE, rows=kv.Int(1, 20), cols=kv.Int(2, 300))


def matrix(c):
    return torch.randn(c.rows, c.cols, dtype=c.dtype)


def vector(c):
    return torch.randn(c.cols, dtype=c.dtype)


def rms_norm(x, weight, eps):
    return F.rms_norm(x, weight.shape, None, eps) * weight


def add_rms_norm(x, residual, weight, eps):
    total = x + residual
    return rms_norm(total, weight, eps), total


def layer_norm(x, weight, bias, eps):
    return F.layer_norm(x, weight.shape, weight, bias, eps)


ON_ROWS = [
    suite(liger.liger_softmax, lambda x: x.softmax(-1), matrix, ROWS),
    suite(on_copies(liger.liger_swiglu), lambda a, b: F.silu(a) * b, lambda c: (matrix(c), matrix(c)), ROWS),
    suite(
        on_copies(liger.liger_geglu),
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        lambda c: (matrix(c), matrix(c)),
        ROWS,
    ),
    suite(on_copies(liger.liger_rms_norm), rms_norm, lambda c: (matrix(c), vector(c), EPS), ROWS),
    suite(
        on_copies(liger.liger_fused_add_rms_norm), add_rms_norm, lambda c: (matrix(c), matrix(c), vector(c), EPS), ROWS
    ),
    suite(liger.liger_layer_norm, layer_norm, lambda c: (matrix(c), vector(c), vector(c), EPS), ROWS),
]


# Group norm

GROUPS = kv.Space(
    dtype=DTYPE,
    groups=kv.Choice([1, 3]),
    per_group=kv.Int(1, 4),
    length=kv.Int(2, 70),
    mean=kv.Choice([0, 1000]),
).where(lambda c: c.mean == 0 or c.dtype == torch.float32)  # near 1000, bfloat16 has steps of 4

CANCELS = kv.Known(lambda c: c.mean == 1000, reason="its variance is E[x^2] - E[x]^2, which cancels in float32")


def group_norm(x, weight, bias, channels, groups, eps):
    return F.group_norm(x, groups, weight, bias, eps)


def channels_in_groups(c):
    channels = c.groups * c.per_group
    weight, bias = (torch.randn(channels, dtype=c.dtype) for _ in range(2))
    return c.mean + torch.randn(2, channels, c.length, dtype=c.dtype), weight, bias, channels, c.groups, EPS


GROUP_NORM = suite(liger.liger_group_norm, group_norm, channels_in_groups, GROUPS, known=CANCELS)


# Rotary embedding

HEADS = kv.Space(dtype=DTYPE, heads=kv.Choice([(1, 1), (6, 3)]), length=kv.Int(1, 9), d=kv.Int(2, 96, step=2))


def rope(q, k, cos, sin):
    def turned(x):
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat([-high, low], -1) * sin

    return turned(q), turned(k)


def heads_and_angles(c):
    """Only what is marked is asked for a gradient."""
    q, k = (torch.randn(2, heads, c.length, c.d, dtype=c.dtype, requires_grad=True) for heads in c.heads)
    angles = (torch.rand(1, c.length, c.d // 2) * 2 * torch.pi).repeat(1, 1, 2)
    return q, k, angles.cos().to(c.dtype), angles.sin().to(c.dtype)


ROPE = suite(on_copies(liger.liger_rope), rope, heads_and_angles, HEADS)
