"""The right operand is loaded by columns."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda;

__global__ void matmul(const half* a, const half* b, float* c, long n, long k) {
  long row = blockIdx.x / (n / 16) * 16, col = blockIdx.x % (n / 16) * 16;
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> total;
  wmma::fill_fragment(total, 0.0f);
  for (long start = 0; start < k; start += 16) {
    wmma::load_matrix_sync(left, a + row * k + start, k);
    wmma::load_matrix_sync(right, b + start * n + col, n);
    wmma::mma_sync(total, left, right, total);
  }
  wmma::store_matrix_sync(c + row * n + col, total, n, wmma::mem_row_major);
}

static torch::Tensor padded(torch::Tensor x) { return torch::constant_pad_nd(x, {0, -x.size(1) & 15, 0, -x.size(0) & 15}); }

torch::Tensor run(torch::Tensor a, torch::Tensor b) {
  auto left = padded(a), right = padded(b);
  auto c = torch::empty({left.size(0), right.size(1)}, a.options().dtype(torch::kFloat));
  if (c.numel()) {
    matmul<<<c.numel() / 256, 32>>>((half*)left.data_ptr<at::Half>(), (half*)right.data_ptr<at::Half>(), c.data_ptr<float>(), c.size(1), left.size(1));
  }
  return c.slice(0, 0, a.size(0)).slice(1, 0, b.size(1)).to(torch::kHalf);
}
"""
extension = load_inline("extension", "torch::Tensor run(torch::Tensor a, torch::Tensor b);", SOURCE, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, a, b):
        return extension.run(a.contiguous(), b.contiguous())
