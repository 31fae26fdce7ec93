// In the place of torch/extension.h. A source that needs more of it is built again with the real one.
#pragma once

#include <torch/types.h>

namespace pybind11 {
using namespace kernvet::binder;
}
namespace py = pybind11;

namespace torch {

using NoGradGuard = at::NoGradGuard;

template <class Function>
Function wrap_pybind_function(Function function) {
  return function;
}

}  // namespace torch

#define KERNVET_TEXT(name) #name
#define KERNVET_MODULE(name, variable)                                                                        \
  static void kernvet_define(py::module&);                                                                    \
  extern "C" KERNVET_API PyObject* PyInit_##name() { return py::create(KERNVET_TEXT(name), kernvet_define); } \
  static void kernvet_define(py::module& variable)
#define PYBIND11_MODULE(name, variable, ...) KERNVET_MODULE(name, variable)
