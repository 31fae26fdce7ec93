// Blocks run in turn, a block's warps in turn, and a warp's lanes in turn, each until it must wait.
// A block that waits for another is parked, with its shared memory.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <span>
#include <utility>

#include "runtime.h"

KERNVET_API uint3 threadIdx, blockIdx;
KERNVET_API dim3 blockDim, gridDim;

namespace kernvet {

Run run;
int64_t ticks_left = INT64_MAX;
Thread* running;
Clocks* clocks;
uint32_t now, grid_clock;
bool on_device;

struct Fiber {
  jmp_buf context;
  char* stack;
  bool is_started;
};

namespace {

constexpr size_t MOST_RESIDENT = 32768;  // threads of parked blocks: twice what the emulated GPU says that it holds
constexpr unsigned PATIENT_POLLS = 4, PATIENT_TURNS = 16;  // before a thread, and then its block, gives way
constexpr int64_t PROBE_TICKS = 4'000'000;                 // for which a loop's addresses are watched, twice
constexpr size_t SAMPLE = 3;                               // blocks that end before the rest is projected

struct Block {
  uint64_t number;
  std::vector<Thread> threads;
  Clocks clocks;
  std::vector<std::vector<char>> shared;            // while it is parked
  std::map<uint32_t, std::vector<double>> factors;  // of each warp's matrix product

  bool has(State state) const {
    return std::any_of(threads.begin(), threads.end(), [=](const Thread& thread) { return thread.state == state; });
  }
  void wake(State state) {
    for (Thread& thread : threads) thread.state = thread.state == state ? State::Ready : thread.state;
  }
};

jmp_buf host;
std::vector<Fiber*> idle;
Block* block;
Thread *warp_begin, *warp_end;
const std::function<void()>* errand;
int64_t ticks_given, left_at_last_end;
uint64_t threads_ended;
int probe_step;

bool is_over() { return run.ending != Ending::Finished; }
double spent() { return double(ticks_given - ticks_left); }

void end(Ending ending, const std::string& message) {
  if (!is_over()) run.ending = ending, run.message = message;
}

uint3 unravel(uint64_t number, dim3 sizes) {
  return {unsigned(number % sizes.x), unsigned(number / sizes.x % sizes.y), unsigned(number / sizes.x / sizes.y)};
}

// Fibers. ucontext starts one, and setjmp switches, since that makes no system call.

void enter(Thread& thread, Fiber* fiber) {
  thread.fiber = fiber, thread.stack = fiber->stack;
  running = &thread, threadIdx = thread.index;
}

[[gnu::noinline]] void leave() {
  if (!_setjmp(running->fiber->context)) _longjmp(host, 1);
}

// A lane that ends hands its fiber to the next, if that has not begun.
void serve() {
  for (;;) {
    run.launch->body(run.launch->closure.data());
    running->state = State::Done, threads_ended++, left_at_last_end = ticks_left -= THREAD_TICKS;
    Thread* next = running + 1;
    if (next < warp_end && !next->fiber && next->state == State::Ready && !run.timing.is_reversed) {
      enter(*next, std::exchange(running->fiber, nullptr));
    } else {
      leave();
    }
  }
}

Fiber* idle_fiber() {
  constexpr size_t AT_ONCE = 64;
  if (idle.empty()) {
    char* stacks = reserve(AT_ONCE * STACK_BYTES);
    for (size_t i = 0; stacks && i < AT_ONCE; i++) idle.push_back(new Fiber{{}, stacks + i * STACK_BYTES, false});
  }
  if (idle.empty()) return nullptr;
  Fiber* fiber = idle.back();
  idle.pop_back();
  return fiber;
}

[[gnu::noinline]] void jump_to(Fiber* fiber) {
  if (_setjmp(host)) return;
  if (std::exchange(fiber->is_started, true)) _longjmp(fiber->context, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber->stack, .ss_flags = 0, .ss_size = STACK_BYTES};
  makecontext(&context, serve, 0);
  setcontext(&context);
}

void resume(Thread& first) {
  Fiber* fiber = first.fiber ? first.fiber : idle_fiber();
  if (!fiber) return end(Ending::Lacking, "this machine has no memory for the stacks of so many threads");
  enter(first, fiber);
  on_device = true;
  for (jump_to(fiber); errand; jump_to(fiber)) (*std::exchange(errand, nullptr))();
  if (running->state == State::Done) idle.push_back(std::exchange(running->fiber, nullptr));
  running = nullptr, on_device = false;
}

void abandon(Block& unfinished) {
  for (Thread& thread : unfinished.threads) {
    if (thread.fiber) thread.fiber->is_started = false, idle.push_back(std::exchange(thread.fiber, nullptr));
  }
}

// A warp

template <class Test>
unsigned lanes_where(Test test) {
  unsigned found = 0;
  for (Thread* lane = warp_begin; lane < warp_end; lane++) found |= unsigned(test(*lane)) << (lane - warp_begin);
  return found;
}

unsigned lanes_in(State state) {
  return lanes_where([=](const Thread& lane) { return lane.state == state; });
}

unsigned company_of(const Thread& one) {
  return lanes_where([&](const Thread& lane) {
    bool is_alike = lane.state == State::AtMeeting && lane.meeting == one.meeting && lane.mask == one.mask;
    return is_alike && (one.meeting != Meeting::Converged || lane.place == one.place);
  });
}

void release(unsigned company) {
  for (unsigned rest = company; rest; rest &= rest - 1) {
    Thread& lane = warp_begin[__builtin_ctz(rest)];
    lane.state = State::Ready, lane.present = company, lane.offered = lane.offer;
  }
  clocks->warps[warp_begin->id % MOST_THREADS / WARP] = ++now;
}

// Lanes that have ended are not waited for. If no meeting can be completed, the earliest goes on with those it has.
bool settle_meetings() {
  unsigned waiting = lanes_in(State::AtMeeting);
  if (!waiting || lanes_in(State::Held)) return false;
  unsigned alive = lanes_where([](const Thread& lane) { return lane.state != State::Done; }), earliest = 0;
  bool released = false;
  while (waiting) {
    const Thread& one = warp_begin[__builtin_ctz(waiting)];
    unsigned company = company_of(one);
    waiting &= ~company;
    if (!(one.mask & alive & ~company)) {
      release(company), released = true;
    } else if (!earliest || __builtin_popcount(company) < __builtin_popcount(earliest)) {
      earliest = company;  // the lanes inside a branch are the fewer, as a rule
    }
  }
  if (released || lanes_in(State::Polling)) return released;
  return release(earliest), true;
}

void run_warp(size_t first) {
  warp_begin = &block->threads[first];
  warp_end = warp_begin + std::min<size_t>(WARP, block->threads.size() - first);
  do {
    for (ptrdiff_t i = 0, count = warp_end - warp_begin; i < count && !is_over(); i++) {
      Thread& lane = warp_begin[run.timing.is_reversed ? count - 1 - i : i];
      if (lane.state == State::Ready) resume(lane);
    }
  } while (!is_over() && settle_meetings());
}

// A block

void pass_barrier() {
  const Thread* first = nullptr;
  unsigned threads = 0, agreeing = 0;
  for (const Thread& thread : block->threads) {
    if (thread.state == State::Done) continue;
    first = first ? first : &thread;
    if (thread.line != first->line) {
      return end(Ending::Fault, run.launch->name + " has a divergent barrier: " + who(first->id) + " waits" +
                                    at(first->place) + ", and " + who(thread.id) + at(thread.place));
    }
    threads++, agreeing += thread.offer;
  }
  for (Thread& thread : block->threads) thread.present = threads, thread.offered = agreeing;
  block->wake(State::AtBarrier);
  clocks->block = ++now;
}

bool release_last_hold(Block& within, bool across_blocks) {
  for (auto thread = within.threads.rbegin(); thread != within.threads.rend(); ++thread) {
    if (thread->state == State::Held && (across_blocks || !thread->hold->across_blocks)) {
      return thread->state = State::Ready, true;
    }
  }
  return false;
}

// True if it has ended.
bool advance(Block& next) {
  block = &next, clocks = &next.clocks, blockIdx = unravel(next.number, gridDim);
  size_t warps = (next.threads.size() + WARP - 1) / WARP;
  for (unsigned turns = 0; !is_over();) {
    for (size_t i = 0; i < warps && !is_over(); i++) run_warp(WARP * (run.timing.is_reversed ? warps - 1 - i : i));
    unsigned states = 0;
    for (const Thread& thread : next.threads) states |= 1u << int(thread.state);
    auto any = [=](State state) { return states >> int(state) & 1; };
    if (is_over()) break;
    if (any(State::Polling) && turns++ < PATIENT_TURNS) {
      next.wake(State::Polling);
    } else if (any(State::Held) && release_last_hold(next, false)) {
      turns = 0;
    } else if (any(State::Polling) || any(State::Held) || !any(State::AtBarrier)) {
      return states == 1u << int(State::Done);
    } else {
      pass_barrier();
    }
  }
  return false;
}

void begin(Block& fresh, uint64_t number, const std::vector<Thread>& pattern) {
  fresh.number = number, fresh.threads = pattern, fresh.clocks = {};
  for (Thread& thread : fresh.threads) thread.id += number * MOST_THREADS;
  const auto& holds = run.timing.holds;
  auto hold = holds.lower_bound(fresh.threads.front().id);
  for (; hold != holds.end() && hold->first <= fresh.threads.back().id; ++hold) {
    fresh.threads[hold->first % MOST_THREADS].hold = &hold->second;
  }
  fill_shared();
}

// The grid

class Grid {
 public:
  explicit Grid(std::optional<uint64_t> only) : only_(only), count_(only ? 1 : run.launch->blocks()) {
    for (uint32_t i = 0; i < run.launch->threads(); i++) {
      pattern_.push_back({});
      pattern_.back().index = unravel(i, blockDim), pattern_.back().id = i;
    }
  }

  ~Grid() {
    abandon(current_);
    for (Block& each : parked_) abandon(each);
  }

  void execute() {
    while (!is_over() && (begun_ < count_ || !parked_.empty())) {
      bool has_room = parked_.size() * pattern_.size() < MOST_RESIDENT;
      begun_ < count_&& has_room ? begin_next() : sweep();
    }
    if (run.ending == Ending::Budget && !run.projected) project_from_threads();
  }

 private:
  void begin_next() {
    double before = spent();
    begin(current_, only_.value_or(run.timing.is_reversed ? count_ - 1 - begun_ : begun_), pattern_);
    begun_++;
    if (advance(current_)) {
      project(spent() - before);
    } else if (!is_over()) {
      park(current_), parked_.push_back(std::exchange(current_, {}));
    }
  }

  // From the cheapest recent block, so that a few heavy ones do not condemn a launch.
  void project(double cost) {
    recent_[begun_ % SAMPLE] = cost;
    double total = spent() + *std::min_element(recent_, recent_ + SAMPLE) * (count_ - begun_);
    if (total > run.allowed) run.projected = total, end(Ending::Budget, "");
  }

  void project_from_threads() {
    double ended = std::max<double>(threads_ended, run.stuck_at ? count_ * pattern_.size() : pattern_.size());
    run.projected = spent() * count_ * pattern_.size() / ended;
    if (run.stuck_at && !parked_.empty() && begun_ < count_) give_up();
  }

  void give_up() {
    run.ending = Ending::Lacking;
    run.message = format("more than %zu threads of %s wait at once", MOST_RESIDENT, run.launch->name.c_str());
  }

  void park(Block& waiting) {
    waiting.shared.clear();
    for (Region* array : active_shared) waiting.shared.emplace_back(array->base, array->base + array->bytes);
  }

  void unpark(Block& waiting) {
    fill_shared();
    for (size_t i = 0; i < waiting.shared.size(); i++) std::ranges::copy(waiting.shared[i], active_shared[i]->base);
    waiting.wake(State::Polling);
  }

  // Gives each parked block that can move a turn. If none of them ends, a held thread or the grid's barrier goes on.
  void sweep() {
    size_t before = parked_.size();
    bool moved = false;
    for (auto each = parked_.begin(); each != parked_.end() && !is_over();) {
      if (!each->has(State::Polling) && !each->has(State::Ready)) {
        ++each;
        continue;
      }
      moved = true, unpark(*each);
      each = advance(*each) ? parked_.erase(each) : (park(*each), std::next(each));
    }
    if (parked_.size() < before || is_over()) return;
    for (auto each = parked_.rbegin(); each != parked_.rend(); ++each) {
      if (release_last_hold(*each, true)) return;
    }
    if (!moved) pass_grid_barrier();
  }

  void pass_grid_barrier() {
    if (only_) return run.projected = run.allowed, end(Ending::Budget, "");
    if (begun_ < count_) return give_up();
    if (parked_.size() < count_) {
      const auto& threads = parked_.front().threads;
      const Thread& one = *std::ranges::find(threads, State::AtGridBarrier, &Thread::state);
      return end(Ending::Deadlock,
                 who(one.id) + " waits for the grid" + at(one.place) + ", and some blocks have ended");
    }
    for (Block& each : parked_) each.wake(State::AtGridBarrier);
    grid_clock = ++now;
  }

  std::optional<uint64_t> only_;
  uint64_t count_, begun_ = 0;
  std::vector<Thread> pattern_;
  Block current_{};
  std::list<Block> parked_;
  double recent_[SAMPLE] = {};
};

// A loop is stuck if no thread has ended for most of the budget, and it goes over the same addresses again.
[[gnu::cold, gnu::noinline]] void exhausted(Place place) {
  if (!running) return;
  bool is_stalled = left_at_last_end > 0.75 * run.allowed;
  if (is_stalled && probe_step < 2) {
    probe_addresses(probe_step++);
    ticks_given += PROBE_TICKS, ticks_left += PROBE_TICKS;
    return;
  }
  run.stuck_at = is_stalled && !probe_addresses(probe_step) ? place : nullptr;
  stop(Ending::Budget, "");
}

unsigned meet_at(Meeting kind, unsigned mask, uint64_t offer, Place place) {
  running->meeting = kind, running->mask = mask, running->offer = offer, running->place = place;
  suspend(State::AtMeeting);
  return running->present;
}

}  // namespace

void execute(std::optional<uint64_t> only) {
  gridDim = run.launch->grid, blockDim = run.launch->block;
  left_at_last_end = ticks_left = ticks_given = int64_t(std::clamp(run.allowed, 0.0, 1e18));
  now = grid_clock = 1, threads_ended = probe_step = 0;
  begin_run();
  Grid(only).execute();
  fill_shared();
  run.spent = spent(), ticks_left = INT64_MAX;
}

void suspend(State state) {
  running->state = state, ticks_left -= SWITCH_TICKS;
  leave();
}

// Reductions over volatile memory rely on a warp's lanes moving together.
void keep_step() { meet_at(Meeting::Sync, 0, 0, nullptr); }

void poll(const volatile void* address) {
  Thread& me = *running;
  bool is_again = address == me.polled[0] || address == me.polled[1];
  if (!is_again) me.polled[1] = std::exchange(me.polled[0], address);
  me.polls = is_again ? me.polls + 1 : 0;
  if (me.polls >= PATIENT_POLLS) me.polls = 0, suspend(State::Polling);
}

void on_the_host(const std::function<void()>& what) {
  errand = &what;
  leave();
}

void stop(Ending ending, const std::string& message) {
  end(ending, message);
  _longjmp(host, 1);
}

std::string who(uint32_t thread) {
  uint64_t number = block && thread / MOST_THREADS == uint32_t(block->number * MOST_THREADS) / MOST_THREADS
                        ? block->number
                        : thread / MOST_THREADS;
  uint3 t = unravel(thread % MOST_THREADS, blockDim), b = unravel(number, gridDim);
  return format("thread (%u, %u, %u) of block (%u, %u, %u)", t.x, t.y, t.z, b.x, b.y, b.z);
}

std::string at(Place place) { return format(" at <%p>", place); }

void note_undefined(const std::string& what, Place place) {
  if (run.undefined.empty())
    run.undefined = "in " + run.launch->name + ", " + who(running->id) + " " + what + at(place);
}

// What a kernel calls

Count barrier(int line, bool predicate) {
  running->line = line, running->offer = predicate, running->place = CALLER;
  suspend(State::AtBarrier);
  return {running->present, unsigned(running->offered)};
}

void grid_barrier() {
  running->line = -1, running->place = CALLER;
  suspend(State::AtGridBarrier);
}

int lane() { return running->id % WARP; }

unsigned meet(Meeting kind, unsigned mask, uint64_t offer) { return meet_at(kind, mask, offer, CALLER); }

uint64_t offered(int from) {
  if (running->present >> from & 1) return warp_begin[from].offered;
  run.used_junk = true;
  if (run.undefined.empty()) note_undefined(format("shuffles from lane %d, which takes no part,", from), CALLER);
  return run.timing.junk * 0x100000001ull;
}

void multiply(int m, int n, int k, const double* a, const double* b, const int* places, double* product) {
  Place place = CALLER;
  auto gather = [=] {
    if (meet_at(Meeting::Matrix, ~0u, 0, place) == ~0u) return;
    stop(Ending::Fault,
         run.launch->name + " multiplies fragments without its whole warp, in " + who(running->id) + at(place));
  };
  gather();
  std::vector<double>& all = block->factors[running->id % MOST_THREADS / WARP];
  all.resize(m * k + k * n);
  double *left = all.data(), *right = left + m * k;
  std::copy_n(a, m * k / WARP, left + lane() * m * k / WARP);
  std::copy_n(b, k * n / WARP, right + lane() * k * n / WARP);
  gather();
  for (int i = 0; i < m * n / int(WARP); i++) {
    product[i] = 0;
    for (int j = 0; j < k; j++) product[i] += left[places[i] / n * k + j] * right[j * n + places[i] % n];
  }
  ticks_left -= m * n * k / WARP;
}

void fault(const char* what) {
  stop(Ending::Fault, run.launch->name + " " + what + ", in " + who(running->id) + at(CALLER));
}

void not_emulated(const char* what) {
  std::string message = what + at(CALLER) + " is not emulated";
  if (running) stop(Ending::Lacking, message);
  reject_call(nullptr, message, CALLER);
  __builtin_unreachable();
}

}  // namespace kernvet

extern "C" KERNVET_API void __sanitizer_cov_trace_pc() {
  if (--kernvet::ticks_left < 0) [[unlikely]]
    kernvet::exhausted(CALLER);
}
