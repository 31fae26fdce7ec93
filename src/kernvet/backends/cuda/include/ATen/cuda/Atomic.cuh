#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <cuda_bf16.h>

#define KERNVET_TORCH_ATOMIC(name, result, is_sum)                                                             \
  template <class T>                                                                                           \
  KERNVET_INLINE T name(T* address, std::type_identity_t<T> value) {                                           \
    return kernvet::atomically(address, [=](T old) -> T { return result; }, is_sum && !std::is_integral_v<T>); \
  }
KERNVET_TORCH_ATOMIC(gpuAtomicAdd, old + value, true)
KERNVET_TORCH_ATOMIC(gpuAtomicAddNoReturn, old + value, true)
KERNVET_TORCH_ATOMIC(gpuAtomicMul, old * value, true)
KERNVET_TORCH_ATOMIC(gpuAtomicMax, value != value || value > old ? value : old, false)
KERNVET_TORCH_ATOMIC(gpuAtomicMin, value != value || value < old ? value : old, false)

KERNVET_IN_SCOPE(atomicAdd, c10::Half, old + value, true)
KERNVET_IN_SCOPE(atomicAdd, c10::BFloat16, old + value, true)
KERNVET_IN_SCOPE(atomicAdd, int64_t, old + value, false)
