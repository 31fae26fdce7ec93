"""Bfloat16 pairs, gathered element by element, with a fast exponential."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
#include <cuda_bf16.h>

__device__ float silu(float x) { return x / (1 + __expf(-x)); }

__global__ void swiglu(const __nv_bfloat16* x, __nv_bfloat16* y, long count, long n) {
  long i = 2 * (blockIdx.x * (long)blockDim.x + threadIdx.x), j = min(i + 1, count - 1);
  if (i >= count) return;
  long first = i / n * n + i, second = j / n * n + j;
  float2 gate = __bfloat1622float2(__halves2bfloat162(x[first], x[second]));
  __nv_bfloat162 result = __hmul2(__floats2bfloat162_rn(silu(gate.x), silu(gate.y)), __halves2bfloat162(x[first + n], x[second + n]));
  y[i] = result.x, y[j] = result.y;
}

torch::Tensor run(torch::Tensor x) {
  auto y = torch::empty({x.size(0), x.size(1) / 2}, x.options());
  if (y.numel()) {
    swiglu<<<(y.numel() + 255) / 256, 128>>>((__nv_bfloat16*)x.data_ptr<at::BFloat16>(), (__nv_bfloat16*)y.data_ptr(), y.numel(), y.size(1));
  }
  return y;
}
"""
extension = load_inline("extension", "torch::Tensor run(torch::Tensor x);", SOURCE, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x):
        return extension.run(x.contiguous())
