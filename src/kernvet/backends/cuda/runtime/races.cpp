// A conflict is two threads that touch one cell with nothing to order them, one of them changing it, and not both
// atomically. It is only a suspicion: the launch runs again with the earlier access held back, and it is a race if
// memory then ends otherwise. Values that are undefined are tested in the same way, by giving them other bits.
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "runtime.h"

namespace kernvet {

struct Stamp {
  uint32_t time, thread, ordinal;
  int32_t place;  // from the kernel's body
};

// The last access of each kind, and one more load by a thread that is further away.
struct Cell {
  Stamp store, atomic, load, other;
};

namespace {

constexpr size_t MOST_SUSPICIONS = 8, MOST_HOLDS = 64, MOST_CELLS = 1 << 24;
constexpr uint32_t OTHER_JUNK[] = {0x70007000, 0xf000f000};  // large and finite, since fmaxf drops a NaN

// The conflicts whose earlier access is at one place.
struct Suspicion {
  std::string example;
  std::map<uint32_t, Hold> holds;
  uint64_t seen = 0, next = 0;
};

std::map<int32_t, Suspicion> suspicions;
std::string untracked;

int shift_of(const Region& region) {
  return region.item >= 4 || region.base == dynamic_shared || region.space == Space::Allocation ? 2 : region.item / 2;
}

size_t cells_of(const Region& region) { return (region.bytes >> shift_of(region)) + 1; }

Place place_of(Stamp stamp) { return (const char*)run.launch->body + stamp.place; }

bool in_one_block(Stamp a, Stamp b) { return a.thread / MOST_THREADS == b.thread / MOST_THREADS; }

bool is_ordered(const Region& region, Stamp earlier, Stamp later) {
  if (earlier.time < grid_clock || earlier.thread == later.thread) return true;
  if (!in_one_block(earlier, later)) return region.space == Space::Shared;
  bool in_one_warp = earlier.thread / WARP == later.thread / WARP;
  return earlier.time < clocks->block ||
         (in_one_warp && earlier.time < clocks->warps[later.thread % MOST_THREADS / WARP]);
}

// The examples thin out, so that they come from all over the launch.
[[gnu::noinline]] void suspect(const Region& region, const char* address, Stamp earlier, Access first, Stamp later,
                               Access second) {
  Suspicion& suspicion = suspicions[earlier.place];
  if (suspicion.seen++ < suspicion.next || suspicion.holds.size() >= MOST_HOLDS) return;
  if (!suspicion.holds.emplace(earlier.thread, Hold{earlier.ordinal, !in_one_block(earlier, later)}).second) return;
  suspicion.next = suspicion.seen + suspicion.seen / 4;
  if (suspicion.example.empty()) {
    suspicion.example = who(earlier.thread) + verb(first) + element(region, address) + at(place_of(earlier)) +
                        ", and " + who(later.thread) + verb(second) + "it" + at(place_of(later));
  }
}

// What the written regions hold.
using Memory = std::map<Region*, std::vector<char>>;

Memory memory() {
  Memory copies;
  for (Region* region : active) {
    if (region->initial) copies[region].assign(region->base, region->base + region->bytes);
  }
  return copies;
}

const std::vector<char>& content(const Memory& memory, Region* region) {
  auto found = memory.find(region);
  return found == memory.end() ? *region->initial : found->second;
}

void restore(const Memory& memory) {
  for (Region* region : active) {
    if (region->initial) std::ranges::copy(content(memory, region), region->base);
  }
}

double number(const char* bytes, Format format) {
  if (format == Format::Float) return *(const float*)bytes;
  return format == Format::Double ? *(const double*)bytes : widen(*(const uint16_t*)bytes, format);
}

struct Difference {
  double size = 0;
  std::string where;
};

// Beside the region's largest value. Float atomics rightly round otherwise in another order, and that is no difference.
Difference difference(const Region& region, const char* before, bool float_atomics) {
  Format format =
      region.format == Format::Other && float_atomics && region.space != Space::Tensor ? Format::Float : region.format;
  size_t item = format == Format::Other ? 1 : format == Format::Double ? 8 : format == Format::Float ? 4 : 2;
  double scale = 0, most = 0;
  const char* worst = nullptr;
  for (size_t offset = 0; offset + item <= region.bytes; offset += item) {
    double old = format == Format::Other ? 1 : number(before + offset, format);
    scale = std::isfinite(old) ? std::max(scale, std::abs(old)) : scale;
    if (!memcmp(before + offset, region.base + offset, item)) continue;
    double fresh = format == Format::Other ? 0 : number(region.base + offset, format);
    double gap = std::isnan(old) && std::isnan(fresh) ? 0 : std::isnan(old - fresh) ? INFINITY : std::abs(old - fresh);
    if (gap > most) most = gap, worst = region.base + offset;
  }
  double size = most / std::max(scale, 1e-300), rounding = !float_atomics ? 0 : item == 2 ? 0.05 : 1e-4;
  return size > rounding ? Difference{size, element(region, worst)} : Difference{};
}

class Inquirer {
 public:
  Inquirer(double allowed) : first_(run), result_(memory()), allowed_(allowed) {}

  Inquiry conduct(bool unlucky) {
    if (replay({}, Watch::Tracking)) test_all(unlucky);
    for (Region* region : active) {
      if (region->cells) munmap(std::exchange(region->cells, nullptr), cells_of(*region) * sizeof(Cell));
    }
    restore(unlucky && farthest_ ? other_ : result_);
    run = first_;
    return found_;
  }

 private:
  void test_all(bool unlucky) {
    found_.unchecked = untracked;
    size_t tested = 0;
    for (const auto& [place, suspicion] : suspicions) {
      if (++tested > MOST_SUSPICIONS) {
        found_.unchecked = format("only %zu of its %zu conflicts were tested", MOST_SUSPICIONS, suspicions.size());
        break;
      }
      if (!test({.holds = suspicion.holds}, suspicion.example)) return;
    }
    if (tested && !test({.is_reversed = true}, suspicions.begin()->second.example)) return;
    for (uint32_t junk : OTHER_JUNK) {
      if (unlucky && first_.used_junk && !test({.junk = junk}, "")) return;
    }
  }

  bool replay(Timing timing, Watch watch) {
    restore({});
    run = {.launch = first_.launch, .timing = std::move(timing), .watch = watch, .allowed = allowed_ - found_.spent};
    execute();
    found_.spent += run.spent;
    if (run.ending == Ending::Budget) found_.unchecked = "running it with another timing costs too much";
    if (run.ending == Ending::Lacking) found_.unchecked = "with another timing, " + run.message;
    return run.ending == Ending::Finished;
  }

  // False if no further test is of use.
  bool test(Timing timing, const std::string& conflict) {
    std::string race = first_.launch->name + " has a race: " + conflict + ". With another timing, ";
    if (!replay(std::move(timing), Watch::Saving)) {
      if (run.ending == Ending::Budget || run.ending == Ending::Lacking) return false;
      first_.ending = Ending::Fault;
      first_.message = (conflict.empty() ? first_.undefined + ". With another value there, " : race) + run.message;
      return false;
    }
    Difference most;
    for (Region* region : active) {
      const char* before = region->initial ? content(result_, region).data() : region->base;
      if (before == region->base || !memcmp(before, region->base, region->bytes)) continue;
      if (Difference each = difference(*region, before, first_.float_atomics); each.size > most.size) most = each;
    }
    if (most.size > farthest_) {
      farthest_ = most.size, other_ = memory();
      found_.raced = conflict.empty() ? "" : race + most.where + " ends with another value";
    }
    return farthest_ < 1;
  }

  Run first_;
  Memory result_, other_;
  double allowed_, farthest_ = 0;
  Inquiry found_;
};

}  // namespace

// The run before this one has shown which regions are stored to.
void track(Region& region, const char* address, size_t bytes, Access access, Place place) {
  if (!region.is_stored) return;
  if (!region.cells && cells_of(region) <= MOST_CELLS) region.cells = (Cell*)reserve(cells_of(region) * sizeof(Cell));
  if (!region.cells) {
    if (untracked.empty()) untracked = "what it writes is too large to track";
    return;
  }
  Stamp stamp{now, running->id, running->accesses, int32_t((const char*)place - (const char*)run.launch->body)};
  int shift = shift_of(region);
  Cell* last = region.cells + ((address + bytes - 1 - region.base) >> shift);
  for (Cell* cell = region.cells + ((address - region.base) >> shift); cell <= last; cell++) {
    auto compare = [&](Stamp earlier, Access first) {
      if (!is_ordered(region, earlier, stamp)) suspect(region, address, earlier, first, stamp, access);
    };
    compare(cell->store, Access::Store);
    if (access != Access::Atomic) compare(cell->atomic, Access::Atomic);
    if (access != Access::Load) {
      compare(cell->load, Access::Load), compare(cell->other, Access::Load);
      (access == Access::Atomic ? cell->atomic : cell->store) = stamp;
      continue;
    }
    bool is_of_use = !is_ordered(region, cell->other, stamp);
    bool is_further = in_one_block(cell->other, stamp) && cell->load.thread / WARP != stamp.thread / WARP;
    if (!is_of_use || (is_further && !is_ordered(region, cell->load, stamp))) cell->other = cell->load;
    cell->load = stamp;
  }
}

Inquiry inquire(double allowed, bool unlucky) {
  suspicions.clear(), untracked.clear();
  return Inquirer(allowed).conduct(unlucky);
}

}  // namespace kernvet
