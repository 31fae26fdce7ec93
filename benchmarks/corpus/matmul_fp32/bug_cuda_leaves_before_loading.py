"""Threads outside the result leave, and their part of each tile is never loaded."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>

#define TILE 16

__global__ void matmul(const float* a, const float* b, float* c, long m, long n, long k) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y;
  long across = (n + TILE - 1) / TILE, row = blockIdx.x / across * TILE + y, col = blockIdx.x % across * TILE + x;
  if (row >= m || col >= n) return;
  float total = 0;
  for (long start = 0; start < k; start += TILE) {
    left[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
    right[y][x] = col < n && start + y < k ? b[(start + y) * n + col] : 0;
    __syncthreads();
    float part = 0;
#pragma unroll
    for (int i = 0; i < TILE; i++) part += left[y][i] * right[i][x];
    total += part;
    __syncthreads();  // before the next tile
  }
  if (row < m && col < n) c[row * n + col] = total;
}

torch::Tensor run(torch::Tensor a, torch::Tensor b) {
  long m = a.size(0), k = a.size(1), n = b.size(1), blocks = ((m + TILE - 1) / TILE) * ((n + TILE - 1) / TILE);
  auto c = torch::empty({m, n}, a.options());
  if (blocks) matmul<<<blocks, dim3(TILE, TILE)>>>(a.data_ptr<float>(), b.data_ptr<float>(), c.data_ptr<float>(), m, n, k);
  return c;
}
"""
extension = load_inline("extension", "torch::Tensor run(torch::Tensor a, torch::Tensor b);", SOURCE, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, a, b):
        return extension.run(a.contiguous(), b.contiguous())
