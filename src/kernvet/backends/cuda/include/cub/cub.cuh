// CUB's reductions and scans of a warp and of a block. Like CUB's, they use their TempStorage, and do not wait before
// it is used again. A reduction's result is in the first thread alone.
#pragma once

#include <float.h>
#include <kernvet/device.h>

namespace cub {

#define KERNVET_FUNCTOR(name, result) \
  struct name { template <class A, class B> auto operator()(const A& a, const B& b) const { return result; } };
KERNVET_FUNCTOR(Sum, a + b)
KERNVET_FUNCTOR(Max, b > a ? b : a)
KERNVET_FUNCTOR(Min, b < a ? b : a)
KERNVET_FUNCTOR(ArgMax, b.value > a.value || (b.value == a.value && b.key < a.key) ? b : a)
KERNVET_FUNCTOR(ArgMin, b.value < a.value || (b.value == a.value && b.key < a.key) ? b : a)

template <class Key, class Value>
struct KeyValuePair {
  Key key;
  Value value;
  KeyValuePair() = default;
  KeyValuePair(const Key& key, const Value& value) : key(key), value(value) {}
};

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

namespace detail {

inline int rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

// The lanes of the caller's group of `width`, of which only `count` may exist.
struct Lanes {
  int place, count;
  unsigned mask;

  Lanes(int width, int count) : place(kernvet::lane() % width), count(count) {
    mask = unsigned((1ull << count) - 1) << (kernvet::lane() - place);
  }

  template <class T>
  KERNVET_INLINE T from(T value, int other) const {
    return kernvet::shuffle(mask, value, kernvet::lane() + (other >= 0 && other < count ? other - place : 0));
  }

  template <class T, class Combine>
  KERNVET_INLINE T reduce(T value, Combine combine, int valid) const {
    for (int by = 1; by < count; by *= 2) {
      T later = from(value, place + by);
      if (place + by < min(valid, count)) value = combine(value, later);
    }
    return value;
  }

  template <class T, class Combine>
  KERNVET_INLINE T scan(T value, Combine combine) const {
    for (int by = 1; by < count; by *= 2) {
      T earlier = from(value, place - by);
      if (place >= by) value = combine(earlier, value);
    }
    return value;
  }
};

template <class T, int Threads>
struct Partials {
  static constexpr int WARPS = (Threads + 31) / 32;
  alignas(T) char bytes[WARPS * sizeof(T)];

  T& operator[](int warp) { return reinterpret_cast<T*>(bytes)[warp]; }
  static Lanes lanes() { return {32, min(32, Threads - rank() / 32 * 32)}; }

  // For a collective that was given no storage.
  static Partials& of_its_own() {
    static kernvet::Shared<Partials> storage;
    return storage.declare("CUB's own storage"), storage.value;
  }
};

}  // namespace detail

template <class T, int Width = 32, int = 0>
struct WarpReduce {
  struct TempStorage {};
  explicit WarpReduce(TempStorage&) {}

  template <class Combine>
  KERNVET_INLINE T Reduce(T value, Combine combine, int valid = Width) {
    return detail::Lanes(Width, Width).reduce(value, combine, valid);
  }
  KERNVET_INLINE T Sum(T value, int valid = Width) { return Reduce(value, cub::Sum(), valid); }
};

template <class T, int Width = 32, int = 0>
struct WarpScan {
  struct TempStorage {};
  explicit WarpScan(TempStorage&) {}

  template <class Combine>
  KERNVET_INLINE void InclusiveScan(T value, T& result, Combine combine) {
    result = lanes_.scan(value, combine);
  }
  KERNVET_INLINE void InclusiveSum(T value, T& result) { InclusiveScan(value, result, Sum()); }
  KERNVET_INLINE void InclusiveSum(T value, T& result, T& total) {
    InclusiveSum(value, result), total = Broadcast(result, Width - 1);
  }
  KERNVET_INLINE void ExclusiveSum(T value, T& result, T& total) {
    InclusiveSum(value, result, total);
    T earlier = lanes_.from(result, lanes_.place - 1);
    result = lanes_.place ? earlier : T{};
  }
  KERNVET_INLINE void ExclusiveSum(T value, T& result) { ExclusiveSum(value, result, value); }
  KERNVET_INLINE T Broadcast(T value, unsigned lane) { return lanes_.from(value, lane); }

 private:
  detail::Lanes lanes_{Width, Width};
};

template <class T, int X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int Y = 1, int Z = 1, int = 0>
class BlockReduce {
 public:
  using TempStorage = detail::Partials<T, X * Y * Z>;
  BlockReduce() : partials_(TempStorage::of_its_own()) {}
  explicit BlockReduce(TempStorage& storage) : partials_(storage) {}

  template <class Combine>
  KERNVET_INLINE T Reduce(T value, Combine combine, int valid = X * Y * Z) {
    int rank = detail::rank();
    value = TempStorage::lanes().reduce(value, combine, valid - rank / 32 * 32);
    if (rank % 32 == 0) partials_[rank / 32] = value;
    __syncthreads();
    for (int warp = 1; !rank && warp < TempStorage::WARPS && warp * 32 < valid; warp++)
      value = combine(value, partials_[warp]);
    return value;
  }

  template <int Count, class Combine>
  KERNVET_INLINE T Reduce(T (&values)[Count], Combine combine) {
    T value = values[0];
    for (int i = 1; i < Count; i++) value = combine(value, values[i]);
    return Reduce(value, combine);
  }

  KERNVET_INLINE T Sum(T value, int valid = X * Y * Z) { return Reduce(value, cub::Sum(), valid); }
  template <int Count>
  KERNVET_INLINE T Sum(T (&values)[Count]) {
    return Reduce(values, cub::Sum());
  }

 private:
  TempStorage& partials_;
};

template <class T, int X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int Y = 1, int Z = 1, int = 0>
class BlockScan {
 public:
  using TempStorage = detail::Partials<T, X * Y * Z>;
  BlockScan() : partials_(TempStorage::of_its_own()) {}
  explicit BlockScan(TempStorage& storage) : partials_(storage) {}

  template <int Count, class Combine>
  KERNVET_INLINE void InclusiveScan(T (&values)[Count], T (&results)[Count], Combine combine, T& total) {
    T before;
    bool has_before = prefix(values, combine, before, total);
    for (int i = 0; i < Count; i++) before = results[i] = has_before || i ? T(combine(before, values[i])) : values[i];
  }

  template <int Count, class Combine>
  KERNVET_INLINE void ExclusiveScan(T (&values)[Count], T (&results)[Count], T initial, Combine combine, T& total) {
    T before;
    before = prefix(values, combine, before, total) ? T(combine(initial, before)) : initial;
    for (int i = 0; i < Count; i++) results[i] = std::exchange(before, combine(before, values[i]));
  }

  template <class Combine>
  KERNVET_INLINE void InclusiveScan(T value, T& result, Combine combine, T& total) {
    T one[] = {value};
    InclusiveScan(one, one, combine, total), result = one[0];
  }

  template <class Combine>
  KERNVET_INLINE void ExclusiveScan(T value, T& result, T initial, Combine combine, T& total) {
    T one[] = {value};
    ExclusiveScan(one, one, initial, combine, total), result = one[0];
  }

  template <class In, class Out, class Combine>
  KERNVET_INLINE void InclusiveScan(In&& in, Out& out, Combine combine) {
    InclusiveScan(in, out, combine, unused_);
  }
  template <class In, class Out, class Combine>
  KERNVET_INLINE void ExclusiveScan(In&& in, Out& out, T initial, Combine combine) {
    ExclusiveScan(in, out, initial, combine, unused_);
  }
  template <class In, class Out>
  KERNVET_INLINE void InclusiveSum(In&& in, Out& out, T& total) {
    InclusiveScan(in, out, Sum(), total);
  }
  template <class In, class Out>
  KERNVET_INLINE void ExclusiveSum(In&& in, Out& out, T& total) {
    ExclusiveScan(in, out, T{}, Sum(), total);
  }
  template <class In, class Out>
  KERNVET_INLINE void InclusiveSum(In&& in, Out& out) {
    InclusiveSum(in, out, unused_);
  }
  template <class In, class Out>
  KERNVET_INLINE void ExclusiveSum(In&& in, Out& out) {
    ExclusiveSum(in, out, unused_);
  }

 private:
  // Of the values of all earlier threads, if there are any.
  template <int Count, class Combine>
  KERNVET_INLINE bool prefix(T (&values)[Count], Combine combine, T& before, T& total) {
    detail::Lanes lanes = TempStorage::lanes();
    int warp = detail::rank() / 32;
    T value = values[0];
    for (int i = 1; i < Count; i++) value = combine(value, values[i]);
    value = lanes.scan(value, combine), before = lanes.from(value, lanes.place - 1);
    if (lanes.place == lanes.count - 1) partials_[warp] = value;
    __syncthreads();
    total = partials_[0];
    for (int other = 1; other < TempStorage::WARPS; other++) {
      if (other == warp) before = lanes.place ? T(combine(total, before)) : total;
      total = combine(total, partials_[other]);
    }
    return detail::rank() > 0;
  }

  TempStorage& partials_;
  T unused_;
};

}  // namespace cub
