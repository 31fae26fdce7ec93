"""Every thread uses the reduction's result, which only the first has."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
#include <cub/cub.cuh>

using Reduce = cub::BlockReduce<float, 128>;

__global__ void __launch_bounds__(128) norm_rows(const float* x, const float* weight, const float* bias, float* y, long n, float eps) {
  __shared__ Reduce::TempStorage storage;
  __shared__ float mean, scale;
  x += blockIdx.x * n, y += blockIdx.x * n;
  float total = 0, squares = 0;
  for (long i = threadIdx.x; i < n; i += 128) total += x[i];
  total = Reduce(storage).Sum(total);
  if (threadIdx.x == 0) mean = total / n;
  __syncthreads();
  for (long i = threadIdx.x; i < n; i += 128) squares += (x[i] - mean) * (x[i] - mean);
  squares = Reduce(storage).Sum(squares);
  if (threadIdx.x == 0) scale = rsqrtf(squares / n + eps);
  __syncthreads();  // for the scale
  for (long i = threadIdx.x; i < n; i += 128) y[i] = (x[i] - mean) * rsqrtf(squares / n + eps) * weight[i] + bias[i];
}

torch::Tensor run(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, double eps) {
  auto y = torch::empty_like(x);
  if (x.numel()) norm_rows<<<x.size(0), 128>>>(x.data_ptr<float>(), weight.data_ptr<float>(), bias.data_ptr<float>(), y.data_ptr<float>(), x.size(1), eps);
  return y;
}
"""
extension = load_inline(
    "extension",
    "torch::Tensor run(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, double eps);",
    SOURCE,
    functions=["run"],
)


class ModelNew(nn.Module):
    def __init__(self, hidden, eps=1e-5):
        super().__init__()
        self.weight = nn.Parameter(1 + 0.1 * torch.randn(hidden))
        self.bias = nn.Parameter(0.1 * torch.randn(hidden))
        self.eps = eps

    def forward(self, x):
        return extension.run(x.contiguous(), self.weight, self.bias, self.eps)
