// Every access of a kernel's must lie in its thread's stack, or in one region.
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <unordered_set>
#include <utility>

#include "runtime.h"

// Labels inside one object, so that nothing else lies in the margins.
asm(R"(.pushsection .bss
  .balign 1024
  .zero 65536
  .globl _ZN7kernvet14dynamic_sharedE
  .type _ZN7kernvet14dynamic_sharedE, %object
  .size _ZN7kernvet14dynamic_sharedE, 262144
_ZN7kernvet14dynamic_sharedE:
  .zero 262144 + 65536
.popsection)");

namespace kernvet {

std::vector<Region*> active, active_shared;
std::vector<Store> sampled_stores;
bool (*locate)(const void*);
HostAccess host_access;

namespace {

constexpr size_t MOST_PAGES = 1 << 16, PAGE = 4096;  // that a sampled launch may touch
constexpr size_t MOST_FILLED = 256 << 20;            // a larger allocation is left untouched

// The part of a region that the code at one place used last.
struct Window {
  const char* base;
  size_t bytes;
  Region* region;
  uint32_t junk;
};

Window windows[1024];
std::map<const char*, Region> regions, shared_arrays, segments;
Region closure;
size_t static_shared;
bool is_watched;
std::unordered_set<uintptr_t> pages, probed;
int probing = -1;
bool has_moved;

bool holds(const char* base, size_t bytes, const char* address, size_t count = 1) {
  return size_t(address - base) < bytes && count <= size_t(base + bytes - address);
}

Region* find(std::map<const char*, Region>& among, const char* address, size_t margin = 0) {
  auto after = among.upper_bound(address + margin);
  if (after == among.begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return holds(region.base - margin, region.bytes + 2 * margin, address) ? &region : nullptr;
}

Region& enter(std::map<const char*, Region>& among, const void* base, size_t bytes, size_t item, Space space) {
  Region& region = among[(const char*)base];
  region.base = (char*)base, region.bytes = bytes, region.item = std::max<size_t>(item, 1), region.space = space;
  return region;
}

void fill(char* base, size_t bytes, uint32_t word) { std::fill_n((uint32_t*)base, (bytes + 3) / 4, word); }

// A library's constants, and an extension's `__constant__` and `__device__` variables.
Region* segment_at(const char* address) {
  if (Region* known = find(segments, address)) return known;
  auto visit = [](dl_phdr_info* library, size_t, void* wanted) {
    const char* frozen_end = nullptr;
    for (int i = 0; i < library->dlpi_phnum; i++) {
      const auto& header = library->dlpi_phdr[i];
      if (header.p_type == PT_GNU_RELRO) frozen_end = (char*)library->dlpi_addr + header.p_vaddr + header.p_memsz;
    }
    for (int i = 0; i < library->dlpi_phnum; i++) {
      const auto& header = library->dlpi_phdr[i];
      const char *base = (char*)library->dlpi_addr + header.p_vaddr, *end = base + header.p_memsz;
      if (header.p_type != PT_LOAD || !holds(base, end - base, (char*)wanted)) continue;
      const char* writable = header.p_flags & PF_W ? std::clamp(frozen_end, base, end) : end;
      if (base < writable) enter(segments, base, writable - base, 1, Space::Constants).name = "the constants";
      if (writable < end)
        enter(segments, writable, end - writable, 1, Space::Variables).name = "the device's variables";
      return 1;
    }
    return 0;
  };
  dl_iterate_phdr(visit, (void*)address);
  return find(segments, address);
}

const Named* argument_into(const Region& region) {
  for (const Named& argument : run.launch->pointers) {
    if (holds(region.base, region.bytes, argument.pointer)) return &argument;
  }
  return nullptr;
}

void activate(Region& region) {
  if (std::exchange(region.is_active, true)) return;
  active.push_back(&region);
  if (region.space != Space::Shared) return;
  active_shared.push_back(&region);
  fill(region.base, region.bytes, run.timing.junk);
  const Launch& launch = *run.launch;
  static_shared += region.base == dynamic_shared ? 0 : region.bytes;
  if (static_shared > PLAIN_SHARED || static_shared + launch.dynamic_shared > launch.shared_limit) {
    stop(Ending::Rejected,
         format("it needs %zu bytes of static shared memory and %zu of dynamic, and may have %zu", static_shared,
                launch.dynamic_shared, static_shared > PLAIN_SHARED ? PLAIN_SHARED : launch.shared_limit));
  }
}

// The extension's variables lie between its shared arrays.
Window window_into(Region& region, const char* address) {
  const char *base = region.base, *end = base + region.bytes;
  if (region.space == Space::Variables) {
    auto after = shared_arrays.upper_bound(address);
    if (after != shared_arrays.end()) end = std::min(end, after->first - MARGIN);
    if (after != shared_arrays.begin()) --after, base = std::max(base, after->first + after->second.bytes + MARGIN);
  }
  return {base, size_t(end - base), &region, region.space == Space::Shared ? run.timing.junk : GLOBAL_JUNK};
}

[[gnu::cold, gnu::noinline]] void open(Window& window, const char* address, size_t bytes, Access access, Place place) {
  Region* region = find(shared_arrays, address, MARGIN);
  if (!region && holds(closure.base, closure.bytes, address)) region = &closure;
  if (!region) region = region_at(address);
  if (!region) on_the_host([&] { region = locate(address) ? region_at(address) : nullptr; });
  if (!region || !holds(region->base, region->bytes, address, bytes)) {
    stop(Ending::Bounds, run.launch->name + " goes out of bounds: " + who(running->id) + verb(access) +
                             out_of_bounds(address, region) + at(place));
  }
  activate(*region);
  window = window_into(*region, address);
}

[[gnu::cold, gnu::noinline]] void first_store(Region& region, const char* address, Place place) {
  if (region.space == Space::Constants) {
    stop(Ending::Fault, run.launch->name + " stores to a constant, in " + who(running->id) + at(place));
  }
  region.is_stored = true;
  if (run.watch != Watch::Nothing && run.watch != Watch::Sampling && region.space != Space::Shared && !region.initial) {
    region.initial.emplace(region.base, region.base + region.bytes);
  }
}

[[gnu::cold, gnu::noinline]] void load_junk(const Region& region, const char* address, Place place) {
  run.used_junk |= region.space == Space::Shared;
  if (run.undefined.empty())
    note_undefined("loads " + element(region, address) + ", which nothing has written,", place);
}

void sample(Region& region, char* address, size_t bytes, Access access) {
  static uintptr_t last_page;
  if (region.space == Space::Shared || &region == &closure) return;
  if (uintptr_t page = uintptr_t(address) / PAGE; page != std::exchange(last_page, page)) {
    if (pages.insert(page).second && pages.size() > MOST_PAGES) stop(Ending::Budget, "");
  }
  if (access != Access::Store) region.is_loaded = true;
  if (access != Access::Store && region.period && !region.is_stored) {
    for (size_t i = 0; i < bytes; i++) address[i] = region.period[(address + i - region.base) % region.period_bytes];
  }
  if (access != Access::Load) sampled_stores.push_back({address, access == Access::Store ? bytes : 0});
}

[[gnu::noinline]] void watch(Region& region, char* address, size_t bytes, Access access, Place place) {
  if (probing >= 0) has_moved |= probed.insert(uintptr_t(address)).second && probing;
  if (run.watch == Watch::Sampling) return sample(region, address, bytes, access);
  if (running->accesses++; running->hold && running->hold->ordinal == running->accesses) suspend(State::Held);
  if (run.watch == Watch::Tracking) track(region, address, bytes, access, place);
}

[[gnu::noinline]] void touch_from_host(const void* address, Place place) {
  const Region* region = host_access.is_of_an_argument ? nullptr : find(regions, (const char*)address);
  if (region && region->loan && region->loan->stands()) host_access = {place, region->loan->is_argument};
}

bool is_own(const void* address) { return size_t((const char*)address - running->stack) < STACK_BYTES; }

[[gnu::always_inline]] inline void touch(const volatile void* where, size_t bytes, Access access, Place place) {
  char* address = (char*)where;
  if (!running) return touch_from_host(address, place);
  if (is_own(address)) return;
  ticks_left -= ACCESS_TICKS;
  Window& window = windows[uintptr_t(place) / 4 % std::size(windows)];
  if (!holds(window.base, window.bytes, address, bytes)) [[unlikely]]
    open(window, address, bytes, access, place);
  Region& region = *window.region;
  uint32_t junk = window.junk;
  if (is_watched) watch(region, address, bytes, access, place);
  if (access != Access::Load && !region.is_stored) [[unlikely]]
    first_store(region, address, place);
  if (access != Access::Store && *(const uint32_t*)(uintptr_t(address) & ~uintptr_t(3)) == junk) [[unlikely]] {
    load_junk(region, address, place);
  }
}

void touch_volatile(void* address, size_t bytes, Access access, Place place) {
  if (!running || is_own(address)) return;
  if (access == Access::Load) poll(address);
  keep_step();
  touch(address, bytes, access, place);
}

void touch_range(const void* address, size_t bytes, Access access, Place place) {
  if (!bytes) return;
  touch(address, bytes, access, place);
  ticks_left -= bytes / 16;
}

[[noreturn]] void misaligned(const char* address, size_t bytes, Place place) {
  Region* region = find(shared_arrays, address, MARGIN);
  region = region ? region : region_at(address);
  stop(Ending::Fault, run.launch->name + " makes a misaligned access: " + who(running->id) +
                          format(" moves %zu bytes at once from ", bytes) +
                          (region ? element(*region, address) : "an address in no tensor") + at(place));
}

}  // namespace

char* reserve(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  return (char*)memory;
}

Region* region_at(const void* address) {
  Region* region = find(regions, (const char*)address);
  return region ? region : segment_at((const char*)address);
}

void forget_launch() {
  for (Region* region : active) {
    region->is_active = region->is_loaded = region->is_stored = false;
    region->initial.reset(), region->period = nullptr;
  }
  active.clear(), active_shared.clear(), pages.clear(), static_shared = 0;
  std::erase_if(regions, [](const auto& entry) { return entry.second.loan && !entry.second.loan->stands(); });
}

void begin_run() {
  std::fill(std::begin(windows), std::end(windows), Window{});
  closure.base = (char*)run.launch->closure.data(), closure.bytes = run.launch->closure.size();
  enter(shared_arrays, dynamic_shared, run.launch->dynamic_shared, 1, Space::Shared).name = "the dynamic shared memory";
  sampled_stores.clear(), probed.clear(), probing = -1;
  is_watched = run.watch == Watch::Tracking || run.watch == Watch::Sampling || !run.timing.holds.empty();
}

void fill_shared() {
  for (Region* array : active_shared) fill(array->base, array->bytes, run.timing.junk);
  for (Region* array : active_shared) ticks_left -= array->bytes / 64;
}

bool probe_addresses(int step) {
  is_watched = true, probing = step, has_moved &= step > 0;
  return has_moved;
}

std::string element(const Region& region, const char* address) {
  const Named* argument = argument_into(region);
  auto item = ptrdiff_t(argument ? argument->item : region.item);
  ptrdiff_t offset = address - (argument ? argument->pointer : region.base);
  std::string name = argument ? argument->name : region.name;
  if (region.space == Space::Variables || region.space == Space::Constants) return "one of " + region.name;
  return format("%s %td of ", item > 1 ? "element" : "byte", (offset - (offset < 0 ? item - 1 : 0)) / item) + name;
}

std::string out_of_bounds(const char* address, const Region* suspect) {
  auto distance = [=](const char* base, size_t bytes) {
    return address < base ? size_t(base - address) : std::max(size_t(address - base), bytes) - bytes;
  };
  size_t least = suspect ? 0 : SIZE_MAX;
  const Named* stray = nullptr;
  for (const Named& argument : run.launch->pointers) {
    const Region* region = region_at(argument.pointer);
    size_t far = region ? distance(region->base, region->bytes) : distance(argument.pointer, 0);
    if (far < least) least = far, suspect = region, stray = &argument;
  }
  for (const Region* region : active) {
    bool is_data = region->space != Space::Constants && region->space != Space::Variables;
    if (size_t far = distance(region->base, region->bytes); is_data && far < least) least = far, suspect = region;
  }
  if (!suspect && !stray) return "an address in no tensor";
  if (!suspect) return "what " + stray->name + " points to, which is " + (stray->pointer ? "in no tensor," : "null,");
  const Named* argument = argument_into(*suspect);
  size_t left = suspect->base + suspect->bytes - (argument ? argument->pointer : suspect->base);
  return element(*suspect, address) + format(", which has %zu,", left / (argument ? argument->item : suspect->item));
}

// What an extension calls

void lend(void* base, size_t bytes, size_t item, Format format, std::unique_ptr<Loan> loan) {
  Region* around = find(regions, (char*)base);
  if (!bytes || (around && around->space == Space::Allocation)) return;
  Region& region = enter(regions, base, bytes, item, Space::Tensor);
  if (loan && region.loan && region.loan->stands()) loan->is_argument |= region.loan->is_argument;
  region.format = format, region.loan = std::move(loan), region.name = "a tensor";
}

void end_of_call() {
  if (running) return;
  forget_launch();
  std::erase_if(regions, [](const auto& entry) { return entry.second.space == Space::Tensor && !entry.second.loan; });
  for (auto& [base, region] : regions) {
    if (region.loan) region.loan->let_go();
  }
}

void* allocate(size_t bytes) {
  char* memory = bytes < SIZE_MAX / 2 ? reserve(bytes + 2 * PAGE) : nullptr;
  if (!memory) return nullptr;
  if (bytes <= MOST_FILLED) fill(memory + PAGE, bytes, GLOBAL_JUNK);
  forget_launch();
  enter(regions, memory + PAGE, bytes, 1, Space::Allocation).name = "what cudaMalloc gave";
  return memory + PAGE;
}

bool deallocate(void* base) {
  forget_launch();
  auto found = regions.find((char*)base);
  if (found == regions.end() || found->second.space != Space::Allocation) return !base;
  munmap((char*)base - PAGE, found->second.bytes + 2 * PAGE);
  regions.erase(found);
  return true;
}

int declare_shared(const volatile void* base, size_t bytes, size_t item, const char* name) {
  char& is_declared = *((char*)base - MARGIN);
  if (std::exchange(is_declared, true)) return 0;
  enter(shared_arrays, (const void*)base, bytes, item, Space::Shared).name = name;
  std::fill(std::begin(windows), std::end(windows), Window{});
  return 0;
}

uint64_t atomic_load(const volatile void* address, size_t bytes) {
  if (running && uintptr_t(address) % bytes) misaligned((const char*)address, bytes, CALLER);
  touch(address, bytes, Access::Atomic, CALLER);
  uint64_t bits = 0;
  memcpy(&bits, (const void*)address, bytes);
  return bits;
}

void atomic_store(volatile void* address, size_t bytes, uint64_t bits, bool is_float_sum) {
  run.float_atomics |= is_float_sum;
  if (memcmp((void*)address, &bits, bytes) || is_float_sum || !running) {
    memcpy((void*)address, &bits, bytes);
  } else {
    poll(address);
  }
}

}  // namespace kernvet

// The sanitizers' hooks, and the functions that the linker wraps.

using namespace kernvet;

#define ACCESSES(n)                                                                                 \
  KERNVET_API void __tsan_read##n(void* p) { touch(p, n, Access::Load, CALLER); }                   \
  KERNVET_API void __tsan_write##n(void* p) { touch(p, n, Access::Store, CALLER); }                 \
  KERNVET_API void __tsan_volatile_read##n(void* p) { touch_volatile(p, n, Access::Load, CALLER); } \
  KERNVET_API void __tsan_volatile_write##n(void* p) { touch_volatile(p, n, Access::Store, CALLER); }

// The host's own atomics, as in a tensor's reference count.
#define UPDATE(bits, T, name) \
  KERNVET_API T __tsan_atomic##bits##_##name(T* p, T value, int) { return __atomic_##name(p, value, __ATOMIC_SEQ_CST); }
#define SWAP(bits, T, kind)                                                                         \
  KERNVET_API bool __tsan_atomic##bits##_compare_exchange_##kind(T* p, T* old, T value, int, int) { \
    return __atomic_compare_exchange_n(p, old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);   \
  }
#define ATOMICS(bits, T)                                                                                             \
  KERNVET_API T __tsan_atomic##bits##_load(T* p, int) { return __atomic_load_n(p, __ATOMIC_SEQ_CST); }               \
  KERNVET_API void __tsan_atomic##bits##_store(T* p, T value, int) { __atomic_store_n(p, value, __ATOMIC_SEQ_CST); } \
  KERNVET_API T __tsan_atomic##bits##_exchange(T* p, T value, int) {                                                 \
    return __atomic_exchange_n(p, value, __ATOMIC_SEQ_CST);                                                          \
  }                                                                                                                  \
  UPDATE(bits, T, fetch_add) UPDATE(bits, T, fetch_sub) UPDATE(bits, T, fetch_and) UPDATE(bits, T, fetch_or)         \
  UPDATE(bits, T, fetch_xor) SWAP(bits, T, strong) SWAP(bits, T, weak)

struct SourceLocation {
  const char* file;
  uint32_t line, column;
};

struct TypeDescriptor {
  uint16_t kind, info;  // an integer's has its sign in the lowest bit
};

struct TypeMismatch {
  SourceLocation location;
  const TypeDescriptor* type;
  unsigned char log_alignment;
};

struct CastOverflow {
  SourceLocation location;
  const TypeDescriptor *from, *to;
};

extern "C" {

ACCESSES(1)
ACCESSES(2)
ACCESSES(4)
ACCESSES(8)
ACCESSES(16)
ATOMICS(8, uint8_t)
ATOMICS(16, uint16_t)
ATOMICS(32, uint32_t)
ATOMICS(64, uint64_t)

KERNVET_API void __tsan_read_range(void* p, size_t bytes) { touch_range(p, bytes, Access::Load, CALLER); }
KERNVET_API void __tsan_write_range(void* p, size_t bytes) { touch_range(p, bytes, Access::Store, CALLER); }
KERNVET_API void __tsan_init() {}
KERNVET_API void __tsan_vptr_update(void*, void*) {}
KERNVET_API void __tsan_atomic_thread_fence(int) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
KERNVET_API void __tsan_atomic_signal_fence(int) {}

// A pointer that is misaligned, or that has left an array whose size the compiler knows.
KERNVET_API void __ubsan_handle_type_mismatch_v1(const TypeMismatch* check, const char* address) {
  if (!running) return;
  if (size_t alignment = size_t(1) << check->log_alignment; uintptr_t(address) % alignment) {
    if (!is_own(address)) misaligned(address, alignment, CALLER);
  } else if (!find(shared_arrays, address, MARGIN)) {
    stop(Ending::Bounds, run.launch->name + " goes out of bounds: " + who(running->id) +
                             " leaves a local or constant array" + at(CALLER));
  }
}

// x86.h makes the casts to signed integers saturate. Those to unsigned ones cannot be told from them there.
KERNVET_API void __ubsan_handle_float_cast_overflow(const CastOverflow* check, uintptr_t) {
#ifdef __x86_64__
  if (running && !(check->to->info & 1)) {
    stop(Ending::Lacking,
         "a cast of a float that is out of range to an unsigned integer" + at(CALLER) + " is not emulated");
  }
#endif
}

// A GPU shifts every bit out, and a CPU takes the count modulo the width.
KERNVET_API void __ubsan_handle_shift_out_of_bounds(const void*, uintptr_t value, uintptr_t) {
  if (running && value) stop(Ending::Lacking, "a shift by a whole width or more" + at(CALLER) + " is not emulated");
}

KERNVET_API void* __wrap_memmove(void* to, const void* from, size_t bytes) {
  touch_range(from, bytes, Access::Load, CALLER), touch_range(to, bytes, Access::Store, CALLER);
  return memmove(to, from, bytes);
}

KERNVET_API void* __wrap_memcpy(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));

KERNVET_API void* __wrap_memset(void* to, int value, size_t bytes) {
  touch_range(to, bytes, Access::Store, CALLER);
  return memset(to, value, bytes);
}

#define HEAP(name, allocation)                                                                             \
  KERNVET_API void* __wrap_##name(size_t bytes) {                                                          \
    if (running) stop(Ending::Lacking, "an allocation inside a kernel" + at(CALLER) + " is not emulated"); \
    return allocation;                                                                                     \
  }
HEAP(malloc, malloc(bytes))
HEAP(_Znwm, operator new(bytes))
HEAP(_Znam, operator new[](bytes))

[[noreturn]] void __assert_fail(const char*, const char*, unsigned, const char*) noexcept;

KERNVET_API void __wrap___assert_fail(const char* condition, const char* file, unsigned line, const char* function) {
  if (!running) __assert_fail(condition, file, line, function);
  stop(Ending::Fault, run.launch->name + " fails an assertion, in " + who(running->id) + at(CALLER));
}

KERNVET_API void* __wrap___cxa_allocate_exception(size_t bytes) {
  if (running)
    stop(Ending::Fault, run.launch->name + " throws, which no kernel can, in " + who(running->id) + at(CALLER));
  return __cxxabiv1::__cxa_allocate_exception(bytes);
}
}
