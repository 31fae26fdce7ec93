"""The product is added to a result that nothing has written."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
#include <ATen/cuda/CUDAContext.h>

torch::Tensor run(torch::Tensor a, torch::Tensor b) {
  int m = a.size(0), k = a.size(1), n = b.size(1);
  auto c = torch::empty({m, n}, a.options());
  float one = 1, zero = 0;
  TORCH_CUDABLAS_CHECK(cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one,
                                   b.data_ptr<float>(), n, a.data_ptr<float>(), k, &one, c.data_ptr<float>(), n));
  return c;
}
"""
extension = load_inline("extension", "torch::Tensor run(torch::Tensor a, torch::Tensor b);", SOURCE, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, a, b):
        return extension.run(a.contiguous(), b.contiguous())
