// The qualifiers and vector types, which the host's code may use too.
#pragma once

#include <kernvet/abi.h>

#define __host__
#define __constant__ __device__
#define __managed__ __device__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#ifdef __CUDACC__  // there, the rewriter reads these
#define __device__ __kernvet_device
#else
#define __device__
#define __global__
#define __shared__
#define __launch_bounds__(...)
#endif

#define KERNVET_VECTORS_BUT_3(name, T)                                          \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct alignas(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  constexpr name##1 make_##name##1(T x) { return {x}; }                         \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }         \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define KERNVET_VECTORS(name, T) \
  struct name##3 { T x, y, z; }; \
  KERNVET_VECTORS_BUT_3(name, T)

KERNVET_VECTORS(char, signed char)
KERNVET_VECTORS(uchar, unsigned char)
KERNVET_VECTORS(short, short)
KERNVET_VECTORS(ushort, unsigned short)
KERNVET_VECTORS(int, int)
KERNVET_VECTORS_BUT_3(uint, unsigned)
KERNVET_VECTORS(long, long)
KERNVET_VECTORS(ulong, unsigned long)
KERNVET_VECTORS(longlong, long long)
KERNVET_VECTORS(ulonglong, unsigned long long)
KERNVET_VECTORS(float, float)
KERNVET_VECTORS(double, double)
