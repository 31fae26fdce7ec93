// Shuffles, votes and the other meetings of a warp's lanes.
#pragma once

#include <kernvet/abi.h>

#include <bit>
#include <type_traits>

namespace kernvet {

template <class T>
KERNVET_INLINE uint64_t bits_of(T value) {
  static_assert(sizeof(T) <= 8);
  uint64_t bits = 0;
  __builtin_memcpy(&bits, (const void*)&value, sizeof value);
  return bits;
}

template <class T>
KERNVET_INLINE T from_bits(uint64_t bits) {
  T value;
  __builtin_memcpy((void*)&value, &bits, sizeof value);
  return value;
}

// Of any type, eight bytes at a time.
template <class T>
KERNVET_INLINE T shuffle(unsigned mask, T value, int from) {
  for (size_t done = 0; done < sizeof value; done += 8) {
    uint64_t bits = 0;
    size_t count = sizeof value - done < 8 ? sizeof value - done : 8;
    __builtin_memcpy(&bits, (char*)&value + done, count);
    meet(Meeting::Shuffle, mask, bits);
    bits = offered(from);
    __builtin_memcpy((char*)&value + done, &bits, count);
  }
  return value;
}

// Where a lane reads from, in a warp that is cut into groups of `width`.
inline int lane_at(int source, int width) { return (lane() & -width) | (source & (width - 1)); }
inline int lane_above(unsigned by, int width) {
  return (lane() & (width - 1)) + (by & 31) < width ? lane() + (by & 31) : lane();
}
inline int lane_below(unsigned by, int width) {
  return (lane() & (width - 1)) >= (by & 31) ? lane() - (by & 31) : lane();
}
inline int lane_across(int bits, int width) {
  int other = lane() ^ (bits & 31);
  return other <= (lane() | (width - 1)) ? other : lane();
}

// The lanes that came, and whose offer passes the test.
template <class Test>
KERNVET_INLINE unsigned vote(unsigned mask, uint64_t offer, Test test) {
  unsigned found = 0;
  for (unsigned rest = meet(Meeting::Vote, mask, offer); rest; rest &= rest - 1) {
    found |= unsigned(test(offered(__builtin_ctz(rest)))) << __builtin_ctz(rest);
  }
  return found;
}

template <class T, class Combine>
KERNVET_INLINE T fold(unsigned mask, T value, Combine combine) {
  bool is_first = true;
  vote(mask, bits_of(value), [&](uint64_t bits) {
    value = is_first ? from_bits<T>(bits) : combine(value, from_bits<T>(bits));
    return is_first = false;
  });
  return value;
}

// A narrow integer is shuffled as an int.
template <class T>
using Shuffled = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int, T>;

}  // namespace kernvet

#define KERNVET_SHUFFLE(name, source)                                                          \
  template <class T>                                                                           \
    requires(sizeof(T) <= 8 && !requires(T pair) { pair.y + 0.0; requires sizeof(T) == 8; })   \
  KERNVET_INLINE kernvet::Shuffled<T> name(unsigned mask, T value, int lane, int width = 32) { \
    return kernvet::shuffle<kernvet::Shuffled<T>>(mask, value, kernvet::source(lane, width));  \
  }
KERNVET_SHUFFLE(__shfl_sync, lane_at)
KERNVET_SHUFFLE(__shfl_down_sync, lane_above)
KERNVET_SHUFFLE(__shfl_up_sync, lane_below)
KERNVET_SHUFFLE(__shfl_xor_sync, lane_across)

KERNVET_INLINE void __syncwarp(unsigned mask = ~0u) { kernvet::meet(kernvet::Meeting::Sync, mask, 0); }
KERNVET_INLINE unsigned __activemask() { return kernvet::meet(kernvet::Meeting::Converged, 0, 0); }

KERNVET_INLINE unsigned __ballot_sync(unsigned mask, int predicate) {
  return kernvet::vote(mask, predicate != 0, [](uint64_t offer) { return offer != 0; });
}
KERNVET_INLINE int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
KERNVET_INLINE int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }

template <class T>
KERNVET_INLINE unsigned __match_any_sync(unsigned mask, T value) {
  return kernvet::vote(mask, kernvet::bits_of(value), [=](uint64_t offer) { return offer == kernvet::bits_of(value); });
}
template <class T>
KERNVET_INLINE unsigned __match_all_sync(unsigned mask, T value, int* all) {
  *all =
      !kernvet::vote(mask, kernvet::bits_of(value), [=](uint64_t offer) { return offer != kernvet::bits_of(value); });
  return *all ? mask : 0;
}
KERNVET_INLINE int __uni_sync(unsigned mask, int predicate) {
  int all;
  return __match_all_sync(mask, predicate != 0, &all), all;
}

#define KERNVET_REDUCE(name, T, result)                                 \
  KERNVET_INLINE T __reduce_##name##_sync(unsigned mask, T value) {     \
    return kernvet::fold(mask, value, [](T a, T b) { return result; }); \
  }
KERNVET_REDUCE(add, int, a + b)
KERNVET_REDUCE(min, int, a < b ? a : b)
KERNVET_REDUCE(max, int, a < b ? b : a)
KERNVET_REDUCE(add, unsigned, a + b)
KERNVET_REDUCE(min, unsigned, a < b ? a : b)
KERNVET_REDUCE(max, unsigned, a < b ? b : a)
KERNVET_REDUCE(and, unsigned, a & b)
KERNVET_REDUCE(or, unsigned, a | b)
KERNVET_REDUCE(xor, unsigned, a ^ b)
