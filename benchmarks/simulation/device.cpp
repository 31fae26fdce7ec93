// Host memory under torch's real CUDA dispatch key, in a build of torch that has no CUDA.
//
// An op on the device is the CPU's kernel: its tensors are relabelled for the length of the call, and what it allocates
// comes from the device's caching allocator.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace {

using namespace c10;

const Device HOST(kCPU), DEVICE(kCUDA, 0);
constexpr int PROCESSES = 64;
constexpr size_t GRAIN = 512;  // as CUDA's allocator rounds and aligns

// What all processes share. __init__.py has the same layout.
struct Ledger {
  int64_t capacity;
  std::atomic<int64_t> to_device, to_host, contexts, peak, compilations, benchmarks;
  int64_t uncapped;
  std::atomic<int64_t> reserved[PROCESSES];  // a process locks its entry's byte of the file for as long as it lives
};

Ledger* ledger;
int ledger_file = -1, entry = 0;
int64_t allocated = 0, most_allocated = 0;
std::string failure;  // it lasts until the process ends
at::Generator default_generator;
thread_local bool in_op = false;

bool locked(int command, int index) {
  struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
  return fcntl(ledger_file, command, &lock) == 0 && lock.l_type != F_UNLCK;
}

int64_t reserved_by_all() {
  int64_t total = 0;
  for (int index = 0; index < PROCESSES; index++)
    if (ledger->reserved[index] && (index == entry || locked(F_GETLK, index))) total += ledger->reserved[index];
  return total;
}

void require_health() {
  if (!failure.empty()) throw AcceleratorError({__func__, __FILE__, __LINE__}, 0, "CUDA error: " + failure);
}

// Memory. A freed block keeps its bytes, and the next request of about its size gets it.

std::recursive_mutex& allocating = *new std::recursive_mutex;
auto& cached = *new std::multimap<size_t, void*>;
auto& in_use = *new std::map<void*, size_t>;

void release_cached() {
  std::lock_guard held(allocating);
  for (auto [size, block] : cached) free(block), ledger->reserved[entry] -= size;
  cached.clear();
}

void* reserve(size_t size) {
  if (reserved_by_all() + int64_t(size) > ledger->capacity) release_cached();
  int64_t total = reserved_by_all() + size;
  bool fits = total <= ledger->capacity || ledger->uncapped;
  TORCH_CHECK_WITH(OutOfMemoryError, fits, "CUDA out of memory. Tried to allocate ", size, " bytes");
  ledger->reserved[entry] += size;
  ledger->peak = std::max<int64_t>(ledger->peak, total);
  return aligned_alloc(GRAIN, size);
}

void give_back(void* block) {
  std::lock_guard held(allocating);
  auto node = in_use.extract(block);
  allocated -= node.mapped();
  cached.emplace_hint(cached.lower_bound(node.mapped()), node.mapped(), block);
}

DataPtr take(size_t bytes, Device label) {
  if (!bytes) return {nullptr, label};
  std::lock_guard held(allocating);
  size_t size = (bytes + GRAIN - 1) / GRAIN * GRAIN;
  void* block;
  if (auto found = cached.lower_bound(size); found != cached.end() && found->first <= size + size / 8) {
    std::tie(size, block) = *found;
    cached.erase(found);
  } else {
    block = reserve(size);
  }
  in_use[block] = size;
  most_allocated = std::max(most_allocated, allocated += size);
  return {block, block, give_back, label};
}

struct DeviceMemory : Allocator {
  DataPtr allocate(size_t bytes) override { return take(bytes, in_op ? HOST : DEVICE); }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
} device_memory;

struct HostMemory : DeviceMemory {
  DataPtr allocate(size_t bytes) override { return in_op ? take(bytes, HOST) : GetDefaultCPUAllocator()->allocate(bytes); }
  DeleterFnPtr raw_deleter() const override { return release; }
  static void release(void* block) {
    std::lock_guard held(allocating);
    in_use.count(block) ? give_back(block) : GetDefaultCPUAllocator()->raw_deleter()(block);
  }
} host_memory;

// Ops

struct OpenTensor : TensorImpl {
  void label(Device device) { _change_backend_component_keys(device), device_opt_ = device; }
};

struct DeviceGenerator : at::CPUGeneratorImpl {
  DeviceGenerator() { label(DEVICE); }
  void label(Device device) { device_ = device; }
};

void label(const Storage& storage, Device device) {
  storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().unsafe_set_device(device);
  if (storage.allocator()) storage.unsafeGetStorageImpl()->set_allocator(&device_memory);
}

void label(const at::Tensor& tensor, Device device) {
  static_cast<OpenTensor*>(tensor.unsafeGetTensorImpl())->label(device);
  if (tensor.has_storage()) label(tensor.storage(), device);
}

template <typename Visit>
void each_tensor(const IValue& value, Visit visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (value.isList())
    for (const IValue& item : value.toListRef()) each_tensor(item, visit);
}

// While it lasts, an op's arguments are the host's.
struct Call {
  std::vector<at::Tensor> tensors, hosts;
  std::vector<Storage> storages;
  at::Generator generator;

  void note(const Argument& declared, IValue& value) {
    if (declared.name() == "generator") {
      value = generator = value.isNone() ? default_generator : value.toGenerator();
      TORCH_CHECK(generator.device().is_cuda(), "Expected a 'cuda' device type for generator but found 'cpu'");
    }
    if (value.isDevice()) value = HOST;
    if (value.isStorage() && value.toStorage().device().is_cuda()) storages.push_back(value.toStorage());
    each_tensor(value, [&](const at::Tensor& tensor) {
      (tensor.is_cuda() ? tensors : hosts).push_back(tensor);
      if (tensor.is_cuda()) storages.push_back(tensor.storage());
    });
  }

  void label_all(Device device) {
    in_op = device == HOST;
    for (auto& tensor : tensors) label(tensor, device);
    for (auto& storage : storages) label(storage, device);
    if (generator.defined()) static_cast<DeviceGenerator*>(generator.unsafeGetGeneratorImpl())->label(device);
  }

  ~Call() { label_all(DEVICE); }
};

// The host checks sizes and axes. Only the device can check what a tensor holds.
bool is_a_device_assertion(std::string_view message, const Call& call) {
  auto has = [&](const char* words) { return message.find(words) != message.npos; };
  bool indexed = std::ranges::any_of(call.tensors, [](auto& tensor) { return isIntegralType(tensor.scalar_type(), false); });
  bool of_an_index = (has("out of bounds") || has("out of range")) && !has("Dimension") && !has("setStorage");
  return (indexed && of_an_index) || has("between 0 and 1") || has("multinomial dist");
}

void require_one_device(const std::string& name, const Call& call, const IValue& first) {
  bool indexes = (name == "aten::index" || name == "aten::_index_put_impl_") && first.toTensor().is_cuda();
  for (auto& host : call.hosts)
    TORCH_CHECK(!host.dim() || (indexes && !host.is_floating_point()),
                "Expected all tensors to be on the same device, but ", name, " found cuda:0 and cpu");
}

void run(const OperatorHandle& op, DispatchKeySet, Stack* stack) {
  const auto& schema = op.schema();
  Call call;
  IValue* arguments = stack->data() + stack->size() - schema.arguments().size();
  for (size_t at = 0; at < schema.arguments().size(); at++) call.note(schema.arguments()[at], arguments[at]);
  if (schema.name() != "aten::copy_")
    require_one_device(schema.name(), call, arguments[0]);
  else if (const auto& target = arguments[0].toTensor(); !call.hosts.empty())
    (target.is_cuda() ? ledger->to_device : ledger->to_host) += target.nbytes();
  require_health();
  call.label_all(HOST);
  try {
    op.redispatchBoxed(DispatchKeySet(DispatchKey::CPU), stack);
  } catch (const Error& error) {
    if (is_a_device_assertion(error.msg(), call)) failure = "device-side assert triggered";
    require_health();
    throw;
  }
  for (size_t at = stack->size() - schema.returns().size(); at < stack->size(); at++)
    each_tensor((*stack)[at], [&](const at::Tensor& made) {
      auto is_it = [&](const at::Tensor& host) { return host.is_same(made); };
      if (std::none_of(call.hosts.begin(), call.hosts.end(), is_it)) call.tensors.push_back(made);
    });
}

// What torch asks of a backend

struct Guard : impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kCUDA; }
  Device exchangeDevice(Device) const override { return DEVICE; }
  Device getDevice() const override { return DEVICE; }
  void setDevice(Device) const override {}
  void uncheckedSetDevice(Device) const noexcept override {}
  Stream getStream(Device) const override { return Stream(Stream::DEFAULT, DEVICE); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
  DeviceIndex deviceCount() const noexcept override { return 1; }
  void record(void**, const Stream&, DeviceIndex, EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  void synchronizeDevice(DeviceIndex) const override { require_health(); }
} guard;

struct Hooks : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return ledger; }
  const at::Generator& getDefaultGenerator(DeviceIndex) const override { return default_generator; }
  at::Generator getNewGenerator(DeviceIndex) const override { return at::make_generator<DeviceGenerator>(); }
};

}  // namespace

extern "C" {

void install() {
  impl::device_guard_impl_registry[size_t(kCUDA)].store(&guard);
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;  // torch has made its own already
  SetAllocator(kCUDA, &device_memory);
  SetCPUAllocator(&host_memory);
  auto& dispatcher = Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    bool whole = name.overload_name.empty() && (name.name == "aten::copy_" || name.name == "aten::convolution" ||
                                                name.name == "aten::convolution_backward");
    if (name.name.starts_with("aten::") && (whole || dispatcher.findOp(name)->hasKernelForDispatchKey(DispatchKey::CPU)))
      new RegistrationHandleRAII(dispatcher.registerImpl(
          name, DispatchKey::CUDA, KernelFunction::makeFromBoxedFunction<run>(), std::nullopt, nullptr, "simulated"));
  }
}

// Without a file that it may write, the process has a card to itself.
Ledger* open_context(const char* path, int64_t capacity) {
  ledger_file = open(path, O_RDWR | O_CLOEXEC);
  int flags = ledger_file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  ledger = static_cast<Ledger*>(mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, flags, ledger_file, 0));
  while (ledger_file >= 0 && entry < PROCESSES - 1 && !locked(F_SETLK, entry)) entry++;
  ledger->capacity = ledger->capacity ? ledger->capacity : capacity;
  ledger->reserved[entry] = 0;
  ledger->contexts++;
  return ledger;
}

void set_generator(GeneratorImpl* made) { default_generator = at::Generator(intrusive_ptr<GeneratorImpl>::reclaim_copy(made)); }
void set_failure(const char* message) { failure = message; }
const char* get_failure() { return failure.c_str(); }
void empty_cache() { release_cached(); }
void reset_peak() { most_allocated = allocated; }
int64_t allocated_bytes() { return allocated; }
int64_t peak_bytes() { return most_allocated; }
int64_t reserved_bytes() { return ledger->reserved[entry]; }
int64_t free_bytes() { return ledger->capacity - reserved_by_all(); }
}
