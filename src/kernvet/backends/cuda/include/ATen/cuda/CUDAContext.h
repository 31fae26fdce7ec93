#pragma once

#include <ATen/Context.h>
#include <c10/cuda/CUDAStream.h>
#include <cublas_v2.h>

#define AT_CUDA_CHECK C10_CUDA_CHECK
#define TORCH_CUDABLAS_CHECK(call) TORCH_CHECK((call) == CUBLAS_STATUS_SUCCESS, "CUDA error in cuBLAS")

namespace at::cuda {

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex) {
  static cudaDeviceProp device;
  return &device;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }
inline cublasHandle_t getCurrentCUDABlasHandle() {
  static cublasContext handle;
  return handle = {}, &handle;
}
inline int warp_size() { return 32; }
inline int64_t getNumGPUs() { return 1; }
inline bool is_available() { return true; }

}  // namespace at::cuda
