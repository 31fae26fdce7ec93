// The part of pybind11 that binds functions of tensors, numbers, strings and their containers. It converts what
// pybind11 does. Any other type fails to compile, and the source is then built with pybind11 itself.
#pragma once

#include <ATen/core/Tensor.h>
#include <Python.h>

#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace kernvet::binder {

// False if the object is of another type. Only with `convert` is a number taken from another kind of number.
bool load(PyObject* object, bool convert, at::Tensor& value);
bool load(PyObject* object, bool convert, bool& value);
bool load(PyObject* object, bool convert, int64_t& value);
bool load(PyObject* object, bool convert, double& value);
bool load(PyObject* object, bool convert, std::string& value);
bool load(PyObject* object, bool convert, c10::Scalar& value);
PyObject* wrap(const at::Tensor& tensor);
bool is_sequence(PyObject* object);

template <class T>
constexpr bool is_vector = false;
template <class T>
constexpr bool is_vector<std::vector<T>> = true;
template <class T>
constexpr bool is_optional = false;
template <class T>
constexpr bool is_optional<std::optional<T>> = true;
template <class T>
struct Owner {
  using Type = T;
};
template <>
struct Owner<c10::IntArrayRef> {
  using Type = std::vector<int64_t>;
};

template <class T>
bool read(PyObject* object, bool convert, T& value) {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    int64_t whole;
    return load(object, convert, whole) && std::in_range<T>(whole) && (value = whole, true);
  } else if constexpr (std::is_same_v<T, float>) {
    double real;
    return load(object, convert, real) && (value = real, true);
  } else if constexpr (is_optional<T>) {
    return object == Py_None || read(object, convert, value.emplace());
  } else if constexpr (is_vector<T>) {
    if (!is_sequence(object)) return false;
    value.resize(PySequence_Size(object));
    for (size_t i = 0; i < value.size(); i++) {
      std::unique_ptr<PyObject, void (*)(PyObject*)> item(PySequence_GetItem(object, i), Py_DecRef);
      if (!item || !read(item.get(), convert, value[i])) return false;
    }
    return true;
  } else {
    return load(object, convert, value);
  }
}

template <class T>
PyObject* write(const T& value) {
  if constexpr (std::is_same_v<T, at::Tensor>) {
    return wrap(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    return PyBool_FromLong(value);
  } else if constexpr (std::is_integral_v<T>) {
    return PyLong_FromLongLong(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    return PyFloat_FromDouble(value);
  } else if constexpr (std::is_convertible_v<T, std::string>) {
    return PyUnicode_FromString(std::string(value).c_str());
  } else if constexpr (std::is_same_v<T, std::nullopt_t>) {
    return Py_NewRef(Py_None);
  } else if constexpr (is_optional<T>) {
    return value ? write(*value) : Py_NewRef(Py_None);
  } else if constexpr (is_vector<T>) {
    PyObject* list = PyList_New(value.size());
    for (size_t i = 0; i < value.size(); i++) PyList_SetItem(list, i, write(value[i]));
    return list;
  } else {
    PyObject* tuple = PyTuple_New(std::tuple_size_v<T>);
    Py_ssize_t i = 0;
    std::apply([&](const auto&... items) { (PyTuple_SetItem(tuple, i++, write(items)), ...); }, value);
    return tuple;
  }
}

struct arg {
  const char* name;
  PyObject* otherwise = nullptr;

  explicit arg(const char* name) : name(name) {}

  template <class T>
  arg& operator=(const T& value) {
    return otherwise = write(value), *this;
  }
};

inline std::nullopt_t none() { return std::nullopt; }

struct Overload {
  size_t count;
  void (*function)();
  // Null, with no error set, if an argument does not convert.
  PyObject* (*call)(void (*function)(), PyObject* const* arguments, bool convert);
  std::vector<arg> names;

  void note(const arg& name) { names.push_back(name); }
  void note(const char*) {}
};

template <class R, class... A, size_t... I>
PyObject* invoke(R (*function)(A...), PyObject* const* arguments, bool convert, std::index_sequence<I...>) {
  std::tuple<typename Owner<std::decay_t<A>>::Type...> values;
  if (!(read(arguments[I], convert, std::get<I>(values)) && ...)) return nullptr;
  if constexpr (std::is_void_v<R>) {
    return function(std::get<I>(values)...), Py_NewRef(Py_None);
  } else {
    return write(function(std::get<I>(values)...));
  }
}

struct module {
  PyObject* object;
  const char* text = nullptr;

  const char*& doc() { return text; }
  void add(const char* name, Overload overload);

  template <class R, class... A, class... Extras>
  module& def(const char* name, R (*function)(A...), const Extras&... extras) {
    Overload overload{sizeof...(A), (void (*)())function,
                      [](void (*erased)(), PyObject* const* arguments, bool convert) {
                        return invoke((R (*)(A...))erased, arguments, convert, std::index_sequence_for<A...>());
                      }};
    (overload.note(extras), ...);
    return add(name, std::move(overload)), *this;
  }

  template <class Lambda, class... Extras>
    requires std::is_class_v<Lambda>
  module& def(const char* name, Lambda lambda, const Extras&... extras) {
    return def(name, +lambda, extras...);
  }
};

using module_ = module;

PyObject* create(const char* name, void (*define)(module&));

}  // namespace kernvet::binder
