// A launch is handed to Python, which has it run, whole or block by block, and reads the reports as JSON.
#include <unwind.h>

#include <cmath>
#include <cstring>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "runtime.h"

namespace kernvet {
namespace {

constexpr int INVALID_VALUE = 1, INVALID_CONFIGURATION = 9;  // as cudaError_t has them
constexpr size_t SMALL_OPERAND = 1 << 22;                    // a routine that is worth running on blank memory

enum Answer { RAN, REJECTED, STOPPED, STOPPED_QUIETLY };

Answer (*announce)(const char* launch);
thread_local Launch prepared;
thread_local int error;
std::map<const void*, size_t> dynamic_limits;
size_t most_shared = MOST_SHARED;
bool is_rejection_read;

class Json {
 public:
  Json& text(const char* key, const std::string& value) {
    std::string quoted;
    for (char letter : value)
      quoted += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
    return raw(key, '"' + quoted + '"');
  }
  Json& number(const char* key, double value) {
    return raw(key, std::isfinite(value) ? format("%.17g", value) : "Infinity");
  }
  Json& raw(const char* key, const std::string& value) {
    fields_ += (fields_.empty() ? "\"" : ", \"") + std::string(key) + "\": " + value;
    return *this;
  }
  std::string str() const { return "{" + fields_ + "}"; }
  const char* kept() const {
    static thread_local std::string latest;
    return (latest = str()).c_str();
  }

 private:
  std::string fields_;
};

std::string spelled(dim3 sizes) { return format("(%u, %u, %u)", sizes.x, sizes.y, sizes.z); }

std::string objection(const Launch& launch) {
  dim3 grid = launch.grid, block = launch.block;
  if (!launch.body) return "what it launches is no kernel";
  if (!launch.blocks() || grid.x >> 31 || grid.y > 65535 || grid.z > 65535) {
    return "its grid is " + spelled(grid) + ", and may be from (1, 1, 1) to (2147483647, 65535, 65535)";
  }
  if (!launch.threads() || launch.threads() > MOST_THREADS || block.x > MOST_THREADS || block.y > MOST_THREADS ||
      block.z > 64) {
    return "its block is " + spelled(block) + ", and may have from 1 to 1024 threads, with at most 64 along z";
  }
  if (launch.most_threads && launch.threads() > launch.most_threads) {
    return "its block is " + spelled(block) +
           format(", and its __launch_bounds__ allow %u threads", launch.most_threads);
  }
  auto raised = dynamic_limits.find(launch.kernel);
  size_t limit = raised == dynamic_limits.end() ? PLAIN_SHARED : raised->second;
  if (launch.dynamic_shared > limit) {
    return format("it asks for %zu bytes of dynamic shared memory, and may have %zu", launch.dynamic_shared, limit);
  }
  return "";
}

// The prepared launch is used up, whatever comes of it.
void submit() {
  struct Reset {
    ~Reset() { prepared = {}; }
  } reset;
  forget_launch();
  dim3 grid = prepared.grid;
  Json told;
  told.text("name", prepared.name).raw("grid", format("[%u, %u, %u]", grid.x, grid.y, grid.z));
  told.number("kernel", double(uintptr_t(prepared.kernel))).number("after_a_check", is_rejection_read);
  told.number("is_rejected", !prepared.rejection.empty());
  Answer answer = announce(told.str().c_str());
  if (answer == REJECTED) error = INVALID_CONFIGURATION, is_rejection_read = false;
  if (answer == STOPPED) throw std::runtime_error("kernvet stopped the launch of " + prepared.name);
}

// Its accesses are the device's, although the host makes them here.
void run_routine() {
  HostAccess before = host_access;
  (*prepared.routine)();
  host_access = before;
}

void check_operands() {
  for (const Operand& operand : prepared.operands) {
    const char* start = (const char*)operand.start;
    Region* region = operand.bytes ? region_at(start) : nullptr;
    if (operand.bytes && operand.on_device && !region && locate(start)) region = region_at(start);
    if (region && !std::exchange(region->is_active, true)) active.push_back(region);
    if (region) (operand.is_written ? region->is_stored : region->is_loaded) = true;
    if (region ? operand.bytes <= size_t(region->base + region->bytes - start) : !operand.on_device || !operand.bytes)
      continue;
    run.ending = Ending::Bounds;
    run.message = prepared.name + " goes out of bounds: it " + (operand.is_written ? "stores to " : "loads ") +
                  out_of_bounds(region ? start + operand.bytes - 1 : start, region) + at(prepared.place);
  }
}

// True if the launch has threads to run.
bool begin(double allowed, Watch watch) {
  run = {.launch = &prepared, .watch = watch, .allowed = allowed};
  if (!prepared.rejection.empty()) {
    run.ending = prepared.name.empty() ? Ending::Lacking : Ending::Rejected, run.message = prepared.rejection;
  } else if (prepared.routine) {
    check_operands();
  }
  return run.ending == Ending::Finished && !prepared.routine;
}

Json report() {
  static const char* const ENDINGS[] = {"", "bounds", "fault", "rejected", "deadlock", "budget", "lacking"};
  if (run.ending == Ending::Rejected) {
    run.message = "a GPU would reject " + prepared.name + at(prepared.place) + ": " + run.message;
  }
  Json told;
  told.text("ending", ENDINGS[int(run.ending)]).text("message", run.message).text("undefined", run.undefined);
  told.number("spent", run.spent).number("projected", run.projected).number("float_atomics", run.float_atomics);
  return told.text("stuck_at", run.stuck_at ? format("<%p>", run.stuck_at) : "");
}

std::string describe(const std::vector<Region*>& regions) {
  std::string all;
  for (const Region* region : regions) {
    if (region->space == Space::Shared || region->space == Space::Constants) continue;
    Json one;
    one.raw("base", std::to_string(uintptr_t(region->base))).raw("bytes", std::to_string(region->bytes));
    one.number("is_tensor", region->space == Space::Tensor).number("is_allocation", region->space == Space::Allocation);
    one.number("is_loaded", region->is_loaded).number("is_stored", region->is_stored);
    all += (all.empty() ? "" : ", ") + one.str();
  }
  return "[" + all + "]";
}

}  // namespace

void prepare(const char* kernel, unsigned most_threads, const char* names, std::initializer_list<Argument> arguments,
             void (*body)(const void*), const void* closure, size_t closure_size) {
  if (running) stop(Ending::Lacking, "a launch from inside a kernel" + at(CALLER) + " is not emulated");
  prepared = {
      .name = kernel, .kernel = _Unwind_FindEnclosingFunction(CALLER), .most_threads = most_threads, .body = body};
  prepared.closure.assign((const char*)closure, (const char*)closure + closure_size);
  prepared.closure.reserve(closure_size + 4);
  std::istringstream words(names);
  std::string name;
  for (const Argument& argument : arguments) {
    words >> name;
    if (argument.item) prepared.pointers.push_back({name, (const char*)argument.pointer, argument.item});
  }
}

void launch(dim3 grid, dim3 block, size_t dynamic, const void*) {
  prepared.grid = grid, prepared.block = block, prepared.dynamic_shared = dynamic, prepared.place = CALLER;
  prepared.shared_limit = dynamic_limits.count(prepared.kernel) ? most_shared : PLAIN_SHARED;
  prepared.name = prepared.body ? prepared.name : "the launch";
  prepared.rejection = objection(prepared);
  submit();
}

void perform_at(Place place, const char* name, std::vector<Operand> operands, double ticks,
                const std::function<void()>& routine) {
  prepared = {.name = name, .place = place, .operands = std::move(operands), .routine = &routine, .ticks = ticks};
  submit();
}

void perform(const char* name, std::initializer_list<Operand> operands, double ticks,
             const std::function<void()>& routine) {
  perform_at(CALLER, name, operands, ticks, routine);
}

// Without a name, the call is not at fault: we lack it.
void reject_call(const char* name, const std::string& why, Place place) {
  int before = error;
  prepared = {.name = name ? name : "", .place = place, .rejection = why};
  submit();
  error = before;
  if (!name) throw std::runtime_error(why);
}

void reject(const char* call, const char* why) { reject_call(call, why, CALLER), error = INVALID_VALUE; }

int allow_dynamic_shared(const void* kernel, int bytes) {
  if (bytes < 0 || size_t(bytes) > most_shared) return error = INVALID_VALUE;
  dynamic_limits[kernel] = bytes;
  return 0;
}

int last_error(bool clear) {
  is_rejection_read |= error != 0;
  return clear ? std::exchange(error, 0) : error;
}

}  // namespace kernvet

// What Python calls. All but the first two are for the launch that was announced.

using namespace kernvet;

extern "C" {

KERNVET_API void kernvet_connect(Answer (*on_launch)(const char*), bool (*on_miss)(const void*)) {
  announce = on_launch, locate = on_miss;
}

// Between calls. Returns where the host touched a tensor's memory in the last, if it did.
KERNVET_API HostAccess kernvet_reset(size_t shared_bytes) {
  end_of_call();
  most_shared = shared_bytes ? shared_bytes : MOST_SHARED, error = 0, is_rejection_read = false;
  return std::exchange(host_access, {});
}

KERNVET_API void kernvet_lend(void* base, size_t bytes) { lend(base, bytes, 1, Format::Other, nullptr); }

// With `for_tests` above zero, conflicts are looked for, and tested with that much more work.
KERNVET_API const char* kernvet_run(double allowed, double for_tests, bool unlucky) {
  Inquiry found;
  std::string touched = "[]";
  if (begin(allowed, for_tests > 0 ? Watch::Saving : Watch::Nothing)) {
    execute(), touched = describe(active);
    if (for_tests > 0 && run.ending == Ending::Finished) found = inquire(for_tests, unlucky);
  } else if (run.ending == Ending::Finished && prepared.ticks > allowed) {
    run.ending = Ending::Budget, run.projected = prepared.ticks;
  } else if (run.ending == Ending::Finished) {
    run_routine(), run.spent = prepared.ticks;
  }
  Json told = report();
  told.raw("regions", touched).text("raced", found.raced).text("unchecked", found.unchecked);
  return told.number("tested", found.spent).kept();
}

// The regions that the arguments point into, however they are packed.
KERNVET_API const char* kernvet_arguments() {
  for (size_t offset = 0; offset + sizeof(void*) <= prepared.closure.size(); offset += sizeof(void*)) {
    Region* region = region_at(*(void**)&prepared.closure[offset]);
    if (region && !std::exchange(region->is_active, true)) active.push_back(region);
  }
  return Json().raw("regions", describe(active)).kept();
}

KERNVET_API void kernvet_repeat(void* base, const char* period, size_t bytes) {
  Region* region = region_at(base);
  region->period = period, region->period_bytes = bytes;
}

// One block, on blank memory. `stores` is the address of `store_count` pairs, each an address and its bytes.
KERNVET_API const char* kernvet_sample(uint64_t block, double allowed) {
  bool was_run = false;
  for (Region* region : active) region->is_loaded = false;
  sampled_stores.clear();
  if (begin(allowed, Watch::Sampling)) {
    execute(block), was_run = true;
  } else if (run.ending == Ending::Finished) {
    was_run = prepared.ticks <= SMALL_OPERAND;
    for (const Operand& operand : prepared.operands) was_run &= operand.bytes <= SMALL_OPERAND;
    if (was_run) run_routine();
    run.projected = prepared.ticks;
  }
  bool to_the_host = false;
  for (const Operand& operand : prepared.operands) to_the_host |= operand.is_written && !region_at(operand.start);
  Json told = report();
  told.raw("regions", describe(active)).number("was_run", was_run).number("to_the_host", to_the_host);
  told.raw("stores", std::to_string(uintptr_t(sampled_stores.data())));
  return told.raw("store_count", std::to_string(sampled_stores.size())).kept();
}
}
