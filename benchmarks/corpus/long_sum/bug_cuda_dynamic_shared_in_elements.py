"""The dynamic shared memory is sized in elements, not bytes."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>

constexpr int PARTS = 4, THREADS = 64;

__global__ void sum_rows(const float* x, float* y, float* parts, unsigned* arrived, long cols) {
  extern __shared__ float own[];
  volatile float* tree = own;
  long row = blockIdx.x / PARTS;
  int t = threadIdx.x;
  float total = 0;
  for (long c = blockIdx.x % PARTS * THREADS + t; c < cols; c += PARTS * THREADS) total += x[row * cols + c];
  tree[t] = total;
  __syncthreads();
  if (t >= 32) return;
  for (int step = 32; step; step /= 2) {
    if (t < step) tree[t] += tree[t + step];
    __syncwarp();
  }
  if (t) return;
  parts[blockIdx.x] = tree[0];
  __threadfence();
  if (atomicInc(arrived + row, PARTS) < PARTS - 1) return;
  volatile float* all = parts + row * PARTS;
  y[row] = (all[0] + all[1]) + (all[2] + all[3]);
}

torch::Tensor run(torch::Tensor x) {
  long rows = x.size(0);
  auto y = torch::empty({rows}, x.options());
  if (!rows) return y;
  float* parts;
  unsigned* arrived;
  cudaMalloc(&parts, rows * PARTS * sizeof(float)), cudaMalloc(&arrived, rows * sizeof(unsigned));
  cudaMemset(arrived, 0, rows * sizeof(unsigned));
  sum_rows<<<rows * PARTS, THREADS, THREADS>>>(x.data_ptr<float>(), y.data_ptr<float>(), parts, arrived, x.size(1));
  cudaFree(parts), cudaFree(arrived);
  return y;
}
"""
extension = load_inline("extension", "torch::Tensor run(torch::Tensor x);", SOURCE, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x):
        return extension.run(x.contiguous())
