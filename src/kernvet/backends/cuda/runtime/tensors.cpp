// Linked into each extension that uses torch. It tells the runtime of every tensor whose address is taken, and is the
// other half of the binder.
#include <kernvet/abi.h>
#include <kernvet/binder.h>

#include <map>

KERNVET_API extern PyObject* THPVariableClass;
KERNVET_API PyObject* THPVariable_Wrap(const at::TensorBase&);

namespace torch {
KERNVET_API void translate_exception_to_python(const std::exception_ptr&);
}

namespace {

// A GPU's allocator does not unmap a temporary either, so `x.contiguous().data_ptr()` is good until the call ends.
class StorageLoan : public kernvet::Loan {
 public:
  explicit StorageLoan(const c10::Storage& storage)
      : held_(storage), known_(storage.getWeakStorageImpl()), base_(storage.data()), bytes_(storage.nbytes()) {}

  void let_go() override { held_ = {}; }

  bool stands() const override {
    const c10::StorageImpl* storage = known_._unsafe_get_target();
    return !known_.expired() && storage->data() == base_ && storage->nbytes() == bytes_;
  }

 private:
  c10::Storage held_;
  c10::weak_intrusive_ptr<c10::StorageImpl> known_;
  const void* base_;
  size_t bytes_;
};

kernvet::Format format_of(at::ScalarType type) {
  using kernvet::Format;
  if (type == at::kFloat || type == at::kDouble) return type == at::kFloat ? Format::Float : Format::Double;
  return type == at::kHalf ? Format::Half : type == at::kBFloat16 ? Format::BFloat16 : Format::Other;
}

void* lent(const at::TensorBase& tensor, bool is_argument = false) {
  void* address = tensor.mutable_data_ptr();
  const c10::Storage& storage = tensor.storage();
  auto loan = std::make_unique<StorageLoan>(storage);
  loan->is_argument = is_argument;
  kernvet::lend(storage.mutable_data(), storage.nbytes(), tensor.itemsize(), format_of(tensor.scalar_type()),
                std::move(loan));
  return address;
}

template <class T>
T* lent(const at::TensorBase& tensor) {
  if constexpr (!std::is_void_v<T>) {
    constexpr at::ScalarType wanted = c10::CppTypeToScalarType<T>::value;
    TORCH_CHECK(tensor.scalar_type() == wanted, "expected scalar type ", wanted, " but found ", tensor.scalar_type());
  }
  return static_cast<T*>(lent(tensor));
}

}  // namespace

// These take the place of torch's own, for the same types. The rewriter gives the untyped calls a <void>.
#define LEND(T, name)                                                                       \
  template <> T* at::TensorBase::data_ptr<T>() const { return lent<T>(*this); }             \
  template <> T* at::TensorBase::mutable_data_ptr<T>() const { return lent<T>(*this); }     \
  template <> const T* at::TensorBase::const_data_ptr<T>() const { return lent<T>(*this); } \
  template <> const T* at::TensorBase::const_data_ptr<const T>() const { return lent<T>(*this); }
AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(LEND)
LEND(uint16_t, UInt16)
LEND(uint32_t, UInt32)
LEND(uint64_t, UInt64)
LEND(void, Undefined)

namespace kernvet::binder {
namespace {

struct Function {
  PyMethodDef method;
  std::string name;
  std::vector<Overload> overloads;
};

// In the order of the parameters. Empty if the arguments do not fit them.
std::optional<std::vector<PyObject*>> bound(const Overload& overload, PyObject* positional, PyObject* named) {
  size_t given = PyTuple_Size(positional);
  Py_ssize_t unused = named ? PyDict_Size(named) : 0;
  std::vector<PyObject*> arguments;
  for (size_t i = 0; i < overload.count; i++) {
    const arg* name = i < overload.names.size() ? &overload.names[i] : nullptr;
    PyObject* by_name = i >= given && name && named ? PyDict_GetItemString(named, name->name) : nullptr;
    arguments.push_back(i < given ? PyTuple_GetItem(positional, i)
                        : by_name ? by_name
                        : name    ? name->otherwise
                                  : nullptr);
    if (!arguments.back()) return {};
    unused -= by_name != nullptr;
  }
  return given > overload.count || unused ? std::nullopt : std::optional(arguments);
}

PyObject* mismatch(const Function& function, PyObject* positional, PyObject* named) {
  std::string types;
  for (Py_ssize_t i = 0; i < PyTuple_Size(positional); i++) {
    types += (i ? ", " : "") + std::string(Py_TYPE(PyTuple_GetItem(positional, i))->tp_name);
  }
  return PyErr_Format(PyExc_TypeError, "%s(): incompatible function arguments. It takes %zu, and was given (%s)%s",
                      function.name.c_str(), function.overloads[0].count, types.c_str(),
                      named && PyDict_Size(named) ? " and keywords" : "");
}

PyObject* call(PyObject* capsule, PyObject* positional, PyObject* named) try {
  struct End {
    ~End() { end_of_call(); }
  } end;
  const auto& function = *static_cast<Function*>(PyCapsule_GetPointer(capsule, nullptr));
  for (bool convert : {false, true}) {
    for (const Overload& overload : function.overloads) {
      auto arguments = bound(overload, positional, named);
      PyObject* result = arguments ? overload.call(overload.function, arguments->data(), convert) : nullptr;
      if (result || PyErr_Occurred()) return result;
    }
  }
  return mismatch(function, positional, named);
} catch (...) {
  torch::translate_exception_to_python(std::current_exception());
  return nullptr;
}

bool succeeded() { return PyErr_Occurred() ? (PyErr_Clear(), false) : true; }

}  // namespace

bool load(PyObject* object, bool, at::Tensor& value) {
  PyObject* address =
      PyObject_IsInstance(object, THPVariableClass) > 0 ? PyObject_GetAttrString(object, "_cdata") : nullptr;
  if (!address) return succeeded() && false;
  auto* tensor = static_cast<c10::TensorImpl*>(PyLong_AsVoidPtr(address));
  Py_DecRef(address);
  value = at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(tensor));
  if (value.has_storage() && value.storage().data()) lent(value, true);
  return true;
}

bool load(PyObject* object, bool convert, bool& value) {
  PyNumberMethods* number = Py_TYPE(object)->tp_as_number;
  if (!PyBool_Check(object) && !(convert && number && number->nb_bool)) return false;
  return value = PyObject_IsTrue(object), succeeded();
}

bool load(PyObject* object, bool convert, int64_t& value) {
  if (PyFloat_Check(object) || !(PyIndex_Check(object) || (convert && PyNumber_Check(object)))) return false;
  PyObject* whole = convert ? PyNumber_Long(object) : PyNumber_Index(object);
  if (whole) value = PyLong_AsLongLong(whole), Py_DecRef(whole);
  return succeeded();
}

bool load(PyObject* object, bool convert, double& value) {
  return (convert || PyFloat_Check(object)) && (value = PyFloat_AsDouble(object), succeeded());
}

bool load(PyObject* object, bool, std::string& value) {
  const char* text = PyUnicode_Check(object) ? PyUnicode_AsUTF8(object) : nullptr;
  return succeeded() && text && (value = text, true);
}

bool load(PyObject* object, bool, c10::Scalar& value) {
  if (PyFloat_Check(object)) return value = PyFloat_AsDouble(object), true;
  return PyLong_Check(object) && (value = int64_t(PyLong_AsLongLong(object)), succeeded());
}

bool is_sequence(PyObject* object) {
  if (!PySequence_Check(object) || PyUnicode_Check(object) || PyBytes_Check(object)) return false;
  return PySequence_Size(object), succeeded();
}

PyObject* wrap(const at::Tensor& tensor) { return THPVariable_Wrap(tensor); }

void module::add(const char* name, Overload overload) {
  static std::map<std::pair<PyObject*, std::string>, Function*> functions;
  Function*& function = functions[{object, name}];
  if (!function) {
    function = new Function{{}, name};
    function->method = {function->name.c_str(), (PyCFunction)(void (*)())call, METH_VARARGS | METH_KEYWORDS};
    PyObject* capsule = PyCapsule_New(function, nullptr, nullptr);
    PyModule_AddObject(object, name, PyCFunction_NewEx(&function->method, capsule, PyModule_GetNameObject(object)));
  }
  function->overloads.push_back(std::move(overload));
}

PyObject* create(const char* name, void (*define)(module&)) try {
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, name, nullptr, -1};
  module made{PyModule_Create(&definition)};
  define(made);
  return made.object;
} catch (...) {
  torch::translate_exception_to_python(std::current_exception());
  return nullptr;
}

}  // namespace kernvet::binder
