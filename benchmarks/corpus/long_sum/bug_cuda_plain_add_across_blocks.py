"""Blocks add to one element with a load and a store."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>

__global__ void add_parts(const float* x, float* y, long cols, int parts) {
  long row = blockIdx.x / parts;
  float total = 0;
  for (long c = blockIdx.x % parts * blockDim.x + threadIdx.x; c < cols; c += parts * blockDim.x) total += x[row * cols + c];
  for (int step = 16; step; step /= 2) total += __shfl_down_sync(0xffffffff, total, step);
  if (threadIdx.x == 0) y[row] += total;
}

torch::Tensor run(torch::Tensor x) {
  auto y = torch::empty({x.size(0)}, x.options());
  cudaMemsetAsync(y.data_ptr<float>(), 0, y.numel() * sizeof(float));
  if (x.numel()) add_parts<<<x.size(0) * 8, 32>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1), 8);
  return y;
}
"""
extension = load_inline("extension", "torch::Tensor run(torch::Tensor x);", SOURCE, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x):
        return extension.run(x.contiguous())
