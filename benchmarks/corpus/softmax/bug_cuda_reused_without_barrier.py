"""The sums overwrite the maximum while other warps still read it."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>

constexpr int THREADS = 128;

__global__ void softmax(const float* x, float* y, long cols) {
  __shared__ float part[THREADS];
  int t = threadIdx.x;
  x += blockIdx.x * cols, y += blockIdx.x * cols;
  float top = -INFINITY, total = 0;
  for (long c = t; c < cols; c += THREADS) top = fmaxf(top, x[c]);
  part[t] = top;
  for (int step = THREADS / 2; step; step /= 2) {
    __syncthreads();
    if (t < step) part[t] = fmaxf(part[t], part[t + step]);
  }
  __syncthreads();
  top = part[0];
  for (long c = t; c < cols; c += THREADS) total += expf(x[c] - top);
  part[t] = total;
  __syncthreads();
  for (int step = THREADS / 2; step; step /= 2) {
    if (t < step) part[t] += part[t + step];
    __syncthreads();  // each level
  }
  for (long c = t; c < cols; c += THREADS) y[c] = expf(x[c] - top) / part[0];
}

torch::Tensor run(torch::Tensor x) {
  auto y = torch::empty_like(x);
  if (x.numel()) softmax<<<x.size(0), THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
  return y;
}
"""
extension = load_inline("extension", "torch::Tensor run(torch::Tensor x);", SOURCE, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x):
        return extension.run(x.contiguous())
