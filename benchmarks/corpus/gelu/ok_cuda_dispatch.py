"""A template for each float type, with a grid-stride loop."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>
#include <ATen/OpMathType.h>
#include <c10/cuda/CUDAGuard.h>

template <typename scalar_t>
__global__ void gelu(const scalar_t* x, scalar_t* y, int64_t n) {
  using wide_t = at::opmath_type<scalar_t>;
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    wide_t value = x[i];
    y[i] = value * normcdf(value);
  }
}

torch::Tensor run(torch::Tensor x) {
  const at::cuda::OptionalCUDAGuard guard(device_of(x));
  auto y = torch::empty_like(x);
  int threads = 256, blocks = std::clamp<int64_t>((x.numel() + threads - 1) / threads, 1, 64);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "gelu", [&] {
    gelu<scalar_t><<<blocks, threads, 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.numel());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}
"""
extension = load_inline("extension", "torch::Tensor run(torch::Tensor x);", SOURCE, functions=["run"])


class ModelNew(nn.Module):
    def forward(self, x):
        return extension.run(x.contiguous())
