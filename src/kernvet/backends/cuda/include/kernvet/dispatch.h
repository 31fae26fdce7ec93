// AT_DISPATCH on `tensor.type()`, which most sources were written with and newer releases of torch have dropped.
#pragma once

namespace detail {

template <class Type>
auto scalar_type(const Type& type) -> decltype(type.scalarType()) {
  return type.scalarType();
}

}  // namespace detail
