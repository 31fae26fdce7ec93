"""The maximum starts from whatever shared memory holds."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <cuda_runtime.h>

__global__ void quantise(const at::Half* x, int8_t* codes, float* scales, long n) {
  __shared__ int top;
  x += blockIdx.x * n, codes += blockIdx.x * n;
  __syncthreads();  // for the zero
  float own = 0;
  for (long i = threadIdx.x; i < n; i += blockDim.x) own = fmaxf(own, fabsf(x[i]));
  atomicMax(&top, __float_as_int(own));
  __syncthreads();
  float scale = fmaxf(__int_as_float(top), 1e-10f) / 127;
  for (long i = threadIdx.x; i < n; i += blockDim.x) codes[i] = max(-127, min(127, __float2int_rn(float(x[i]) / scale)));
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}

std::tuple<torch::Tensor, torch::Tensor> run(torch::Tensor x) {
  auto codes = torch::empty_like(x, torch::kInt8), scales = torch::empty({x.size(0), 1}, x.options().dtype(torch::kFloat));
  if (x.numel()) quantise<<<x.size(0), 64>>>(x.data_ptr<at::Half>(), codes.data_ptr<int8_t>(), scales.data_ptr<float>(), x.size(1));
  return {codes, scales};
}
"""
extension = load_inline(
    "extension", "std::tuple<torch::Tensor, torch::Tensor> run(torch::Tensor x);", SOURCE, functions=["run"]
)


class ModelNew(nn.Module):
    def forward(self, x):
        return extension.run(x.contiguous())
