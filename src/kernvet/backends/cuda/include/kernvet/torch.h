// What is precompiled: torch without its modules and pybind11, which take most of an extension's time to compile.
#include <Python.h>
#include <kernvet/abi.h>
#include <kernvet/binder.h>
#include <kernvet/dispatch.h>
#include <torch/types.h>

#include <iostream>

namespace at {

template <class T>
struct RestrictPtrTraits {
  using PtrType = T*;
};

}  // namespace at

// The rewriter puts this in the place of torch::cuda.
namespace torch::emulated_cuda {

inline bool is_available() { return true; }
inline c10::DeviceIndex device_count() { return 1; }
inline void synchronize(int64_t = -1) {}

}  // namespace torch::emulated_cuda
