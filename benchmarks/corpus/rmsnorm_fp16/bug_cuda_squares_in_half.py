"""The squares are made in float16, and overflow."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
#include <cuda_fp16.h>

__global__ void rmsnorm(const __half* x, const __half* weight, __half* y, long n, float eps) {
  x += blockIdx.x * n, y += blockIdx.x * n;
  float squares = 0;
  for (long i = threadIdx.x; i < n; i += 32) squares += __half2float(__hmul(x[i], x[i]));
  for (int step = 16; step; step /= 2) squares += __shfl_xor_sync(0xffffffff, squares, step);
  float scale = rsqrtf(squares / n + eps);
  for (long i = threadIdx.x; i < n; i += 32) y[i] = __hmul(__float2half(__half2float(x[i]) * scale), weight[i]);
}

static __half* halves(const torch::Tensor& x) { return reinterpret_cast<__half*>(x.data_ptr<at::Half>()); }

torch::Tensor run(torch::Tensor x, torch::Tensor weight, double eps) {
  auto y = torch::empty_like(x);
  if (x.numel()) rmsnorm<<<x.size(0), 32>>>(halves(x), halves(weight), halves(y), x.size(1), eps);
  return y;
}
"""
extension = load_inline(
    "extension", "torch::Tensor run(torch::Tensor x, torch::Tensor weight, double eps);", SOURCE, functions=["run"]
)


class ModelNew(nn.Module):
    def __init__(self, hidden, eps=1e-6):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(hidden, dtype=torch.float16))
        self.eps = eps

    def forward(self, x):
        return extension.run(x.contiguous(), self.weight, self.eps)
