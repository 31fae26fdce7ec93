// Cooperative groups: the grid, the block, tiles of a warp and the coalesced lanes, with their reductions and scans.
#pragma once

#include <float.h>
#include <kernvet/device.h>

namespace cooperative_groups {

struct thread_block {
  KERNVET_INLINE static void sync(int line = __builtin_LINE()) { __syncthreads(line); }
  static unsigned thread_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

struct grid_group {
  KERNVET_INLINE static void sync(int = 0) { kernvet::grid_barrier(); }
  static bool is_valid() { return true; }
  static unsigned long long block_rank() {
    return blockIdx.x + 1ull * gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  }
  static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static unsigned long long size() { return num_blocks() * thread_block::size(); }
  static unsigned long long num_threads() { return size(); }
  static dim3 block_index() { return blockIdx; }
  static dim3 group_dim() { return gridDim; }
  static dim3 dim_blocks() { return gridDim; }
};

// Any lanes of one warp.
class coalesced_group {
 public:
  explicit coalesced_group(unsigned mask, unsigned rank = 0, unsigned siblings = 1)
      : mask_(mask), rank_(rank), siblings_(siblings) {}

  unsigned size() const { return __popc(mask_); }
  unsigned num_threads() const { return size(); }
  unsigned thread_rank() const { return __popc(mask_ & ((1u << kernvet::lane()) - 1)); }
  unsigned meta_group_rank() const { return rank_; }
  unsigned meta_group_size() const { return siblings_; }
  KERNVET_INLINE void sync(int = 0) const { __syncwarp(mask_); }
  KERNVET_INLINE int any(int predicate) const { return __any_sync(mask_, predicate); }
  KERNVET_INLINE int all(int predicate) const { return __all_sync(mask_, predicate); }
  KERNVET_INLINE unsigned ballot(int predicate) const { return by_rank(__ballot_sync(mask_, predicate)); }
  template <class T>
  KERNVET_INLINE unsigned match_any(T value) const {
    return by_rank(__match_any_sync(mask_, value));
  }
  template <class T>
  KERNVET_INLINE T shfl(T value, unsigned rank) const {
    return from(value, rank % size());
  }
  template <class T>
  KERNVET_INLINE T shfl_down(T value, unsigned by) const {
    return from(value, thread_rank() + by);
  }
  template <class T>
  KERNVET_INLINE T shfl_up(T value, unsigned by) const {
    return from(value, thread_rank() - by);
  }
  template <class T>
  KERNVET_INLINE T shfl_xor(T value, unsigned bits) const {
    return from(value, thread_rank() ^ bits);
  }

 private:
  template <class T>
  KERNVET_INLINE T from(T value, unsigned rank) const {
    unsigned rest = mask_, first = __builtin_ctz(mask_);
    if (rank >= size()) return kernvet::shuffle(mask_, value, kernvet::lane());
    if (std::has_single_bit((uint64_t(mask_) >> first) + 1)) return kernvet::shuffle(mask_, value, first + rank);
    while (rank--) rest &= rest - 1;
    return kernvet::shuffle(mask_, value, __builtin_ctz(rest));
  }

  unsigned by_rank(unsigned lanes) const {
    unsigned ranks = 0, rank = 0;
    for (unsigned rest = mask_; rest; rest &= rest - 1) ranks |= (lanes >> __builtin_ctz(rest) & 1) << rank++;
    return ranks;
  }

  unsigned mask_, rank_, siblings_;
};

template <class Parent>
coalesced_group tiled_partition(const Parent& parent, unsigned size) {
  unsigned mask = unsigned((1ull << size) - 1) << (kernvet::lane() & -size);
  return coalesced_group(mask, parent.thread_rank() / size, (parent.size() + size - 1) / size);
}

template <unsigned Size, class Parent = void>
struct thread_block_tile : coalesced_group {
  static_assert(Size <= 32, "kernvet emulates tiles of one warp at most");
  thread_block_tile(coalesced_group lanes) : coalesced_group(lanes) {}
  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
};

template <unsigned Size, class Parent>
thread_block_tile<Size> tiled_partition(const Parent& parent) {
  return tiled_partition(parent, Size);
}

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
KERNVET_INLINE coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

template <class Group>
KERNVET_INLINE void sync(const Group& group, int line = __builtin_LINE()) {
  group.sync(line);
}
template <class Group>
auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <class Group>
auto group_size(const Group& group) {
  return group.size();
}

#define KERNVET_COMBINER(name, result) \
  template <class T> struct name { T operator()(T a, T b) const { return result; } };
KERNVET_COMBINER(plus, a + b)
KERNVET_COMBINER(less, b < a ? b : a)
KERNVET_COMBINER(greater, a < b ? b : a)
KERNVET_COMBINER(bit_and, a & b)
KERNVET_COMBINER(bit_or, a | b)
KERNVET_COMBINER(bit_xor, a ^ b)

template <class T, class Combine = plus<T>>
KERNVET_INLINE T inclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  for (unsigned by = 1; by < group.size(); by *= 2) {
    T earlier = group.shfl_up(value, by);
    if (group.thread_rank() >= by) value = combine(earlier, value);
  }
  return value;
}

template <class T, class Combine = plus<T>>
KERNVET_INLINE T exclusive_scan(const coalesced_group& group, T value, Combine combine = {}) {
  T earlier = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? earlier : T{};
}

template <class T, class Combine>
KERNVET_INLINE T reduce(const coalesced_group& group, T value, Combine combine) {
  return group.shfl(inclusive_scan(group, value, combine), group.size() - 1);
}

}  // namespace cooperative_groups
