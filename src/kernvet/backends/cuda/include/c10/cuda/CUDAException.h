#pragma once

#include <c10/util/Exception.h>
#include <kernvet/api.h>

#define C10_CUDA_CHECK(call)                                                                      \
  do {                                                                                            \
    const cudaError_t kernvet_error = call;                                                       \
    TORCH_CHECK(kernvet_error == cudaSuccess, "CUDA error: ", cudaGetErrorString(kernvet_error)); \
  } while (0)
#define C10_CUDA_CHECK_WARN(call) (void)(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
