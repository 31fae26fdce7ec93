// Atomics, for exactly the types that CUDA has them for: sources define the others themselves.
#pragma once

#include <kernvet/warp.h>

namespace kernvet {

template <class T, class Update>
KERNVET_INLINE T atomically(T* address, Update update, bool is_float_sum = false) {
  T old = from_bits<T>(atomic_load(address, sizeof(T)));
  atomic_store(address, sizeof(T), bits_of<T>(update(old)), is_float_sum);
  return old;
}

}  // namespace kernvet

#define KERNVET_IN_SCOPE(name, T, result, is_float_sum, ...)                          \
  KERNVET_INLINE T name(T* address, __VA_ARGS__ T value) {                            \
    return kernvet::atomically(address, [=](T old) { return result; }, is_float_sum); \
  }
#define KERNVET_ATOMIC(name, ...)             \
  KERNVET_IN_SCOPE(name, __VA_ARGS__)         \
  KERNVET_IN_SCOPE(name##_block, __VA_ARGS__) \
  KERNVET_IN_SCOPE(name##_system, __VA_ARGS__)
#define KERNVET_ORDERED_ATOMICS(T)                               \
  KERNVET_ATOMIC(atomicMin, T, value < old ? value : old, false) \
  KERNVET_ATOMIC(atomicMax, T, value > old ? value : old, false) \
  KERNVET_ATOMIC(atomicAnd, T, old & value, false)               \
  KERNVET_ATOMIC(atomicOr, T, old | value, false)                \
  KERNVET_ATOMIC(atomicXor, T, old ^ value, false)
#define KERNVET_INTEGER_ATOMICS(T)                 \
  KERNVET_ORDERED_ATOMICS(T)                       \
  KERNVET_ATOMIC(atomicAdd, T, old + value, false) \
  KERNVET_ATOMIC(atomicExch, T, value, false)      \
  KERNVET_ATOMIC(atomicCAS, T, old == expected ? value : old, false, T expected, )

KERNVET_INTEGER_ATOMICS(int)
KERNVET_INTEGER_ATOMICS(unsigned)
KERNVET_INTEGER_ATOMICS(unsigned long long)
KERNVET_ORDERED_ATOMICS(long long)
KERNVET_ATOMIC(atomicSub, int, old - value, false)
KERNVET_ATOMIC(atomicSub, unsigned, old - value, false)
KERNVET_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1, false)
KERNVET_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1, false)
KERNVET_ATOMIC(atomicCAS, unsigned short, old == expected ? value : old, false, unsigned short expected, )
KERNVET_ATOMIC(atomicExch, float, value, false)
KERNVET_ATOMIC(atomicAdd, float, old + value, true)
KERNVET_ATOMIC(atomicAdd, double, old + value, true)
