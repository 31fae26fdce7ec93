// Runs CUDA kernels on one core. The extension is built with the sanitizers' hooks, and this library answers them.
//
//   launch.cpp     one launch, and what Python is told of it
//   scheduler.cpp  blocks, warps and threads, as fibers
//   memory.cpp     the check of each access
//   races.cpp      conflicts, and the other timings that test them
//   library.cpp    number formats and cuBLAS
#pragma once

#include <kernvet/abi.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace kernvet {

using Place = const void*;  // an address in the extension's code. Python turns it into a line
#define CALLER __builtin_return_address(0)

// Work is counted in ticks. A basic block is one.
constexpr int64_t ACCESS_TICKS = 2, THREAD_TICKS = 8, SWITCH_TICKS = 25;
constexpr unsigned WARP = 32, MOST_THREADS = 1024;
constexpr size_t STACK_BYTES = (576 << 10) + 320;  // a thread's limit is 512 KiB; the odd size spreads cache sets
constexpr size_t PLAIN_SHARED = 48 << 10, MOST_SHARED = 227 << 10;
constexpr uint32_t SHARED_JUNK = 0x7ffd7ffd;  // NaN as a float, a half and a bfloat16
constexpr uint32_t GLOBAL_JUNK = 0x7fedbeef;  // what torch's allocator fills new tensors with

template <class... Values>
std::string format(const char* pattern, Values... values) {
  char text[1024];
  snprintf(text, sizeof text, pattern, values...);
  return text;
}

// The launch

struct Named {
  std::string name;
  const char* pointer;
  size_t item;
};

struct Launch {
  std::string name;
  const void* kernel = nullptr;
  unsigned most_threads = 0;
  std::vector<Named> pointers;
  void (*body)(const void*) = nullptr;
  std::vector<char> closure;
  dim3 grid, block;
  size_t dynamic_shared = 0, shared_limit = 0;
  Place place = nullptr;
  // Of a library's routine, which has no body
  std::vector<Operand> operands;
  const std::function<void()>* routine = nullptr;
  double ticks = 0;
  std::string rejection;

  uint64_t blocks() const { return uint64_t(grid.x) * grid.y * grid.z; }
  uint64_t threads() const { return uint64_t(block.x) * block.y * block.z; }
};

// One run of it

enum class Ending { Finished, Bounds, Fault, Rejected, Deadlock, Budget, Lacking };

struct Hold {
  uint32_t ordinal;  // of the access, among its thread's
  bool across_blocks;
};

struct Timing {
  bool is_reversed = false;
  std::map<uint32_t, Hold> holds;  // by thread
  uint32_t junk = SHARED_JUNK;     // stands for values that are undefined
};

enum class Watch { Nothing, Saving, Tracking, Sampling };

struct Run {
  const Launch* launch = nullptr;
  Timing timing;
  Watch watch = Watch::Nothing;
  double allowed = 0, spent = 0, projected = 0;
  Ending ending = Ending::Finished;
  std::string message;
  std::string undefined;  // the first use of a value that nothing gave
  bool used_junk = false, float_atomics = false;
  Place stuck_at = nullptr;
};

extern Run run;
extern int64_t ticks_left;

// scheduler.cpp

enum class State { Ready, AtMeeting, AtBarrier, AtGridBarrier, Polling, Held, Done };

struct Thread {
  struct Fiber* fiber;
  char* stack;
  uint3 index;
  uint32_t id;  // the block's number above its own, which has ten bits
  State state;
  Meeting meeting;
  unsigned mask, present;
  uint64_t offer, offered;
  int line;
  Place place;
  uint32_t accesses, polls;
  const volatile void* polled[2];
  const Hold* hold;
};

// When a block's threads, each warp's, and the whole grid's last met.
struct Clocks {
  uint32_t block, warps[MOST_THREADS / WARP];
};

extern Thread* running;
extern Clocks* clocks;
extern uint32_t now, grid_clock;

// All blocks, or only that one. `run` then says how it ended.
void execute(std::optional<uint64_t> only = {});
void suspend(State state);
void keep_step();
void poll(const volatile void* address);
void on_the_host(const std::function<void()>& errand);
[[noreturn]] void stop(Ending ending, const std::string& message);
void note_undefined(const std::string& what, Place place);
std::string who(uint32_t thread);
std::string at(Place place);

// memory.cpp

enum class Access { Load, Store, Atomic };
enum class Space { Tensor, Allocation, Variables, Constants, Shared };

inline const char* verb(Access access) {
  return access == Access::Load ? " loads " : access == Access::Store ? " stores to " : " atomically updates ";
}

struct Region {
  char* base = nullptr;
  size_t bytes = 0, item = 1;
  Space space = Space::Constants;
  Format format = Format::Other;
  std::string name;
  std::unique_ptr<Loan> loan;
  // In this launch
  bool is_active = false, is_loaded = false, is_stored = false;
  std::optional<std::vector<char>> initial;
  struct Cell* cells = nullptr;
  const char* period = nullptr;  // on blank memory, the bytes that it stands for, over and over
  size_t period_bytes = 0;
};

struct Store {
  const char* address;
  size_t bytes;
};

// Where the host's own code touched a tensor's memory.
struct HostAccess {
  Place place;
  bool is_of_an_argument;
};

extern std::vector<Region*> active, active_shared;
extern std::vector<Store> sampled_stores;
extern bool (*locate)(const void* address);  // Python's search for a tensor whose address went by another way
extern HostAccess host_access;

void forget_launch();
void begin_run();
void fill_shared();
Region* region_at(const void* address);
std::string element(const Region& region, const char* address);
std::string out_of_bounds(const char* address, const Region* suspect);
// Starts to collect addresses; then only counts those that are new; then says whether there were any.
bool probe_addresses(int step);

// races.cpp

struct Inquiry {
  std::string raced, unchecked;
  double spent = 0;
};

void track(Region& region, const char* address, size_t bytes, Access access, Place place);
// After a run that saved what it overwrote. With `unlucky`, memory is left as the most different timing left it.
Inquiry inquire(double allowed, bool unlucky);

// launch.cpp

void reject_call(const char* name, const std::string& why, Place place);
void perform_at(Place place, const char* name, std::vector<Operand> operands, double ticks,
                const std::function<void()>& routine);

char* reserve(size_t bytes);

}  // namespace kernvet
