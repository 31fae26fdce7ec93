"""Float4 accesses where the pointer is aligned, and a scalar tail."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>

__device__ __forceinline__ float gelu(float x) { return 0.5f * x * erfcf(-x * 0.70710678f); }

__global__ void apply(const float* x, float* y, long vectors, long n) {
  long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
  if (i < vectors) {
    float4 v = __ldg(reinterpret_cast<const float4*>(x) + i);
    reinterpret_cast<float4*>(y)[i] = make_float4(gelu(v.x), gelu(v.y), gelu(v.z), gelu(v.w));
  }
  for (long rest = 4 * vectors + i; rest < n; rest += gridDim.x * (long)blockDim.x) y[rest] = gelu(x[rest]);
}

torch::Tensor run(torch::Tensor x) {
  auto y = torch::empty_like(x);
  long n = x.numel(), vectors = reinterpret_cast<uintptr_t>(x.data_ptr()) % 16 ? 0 : n / 4;
  if (n) apply<<<(n + 1023) / 1024, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), vectors, n);
  return y;
}
"""
extension = load_inline("extension", "torch::Tensor run(torch::Tensor x);", SOURCE, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x):
        return extension.run(x.contiguous())
