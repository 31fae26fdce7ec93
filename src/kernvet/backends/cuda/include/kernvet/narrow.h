// A 16-bit float, its pair and their functions, which cuda_fp16.h and cuda_bf16.h each define for one format.
// Every operation is made exactly, in a double, and rounded once.
#pragma once

#include <float.h>  // sources count on getting it by way of the headers of CUDA that torch includes
#include <kernvet/types.h>
#include <math.h>

#include <type_traits>
#include <utility>

#ifdef __CUDACC__
#include <kernvet/atomics.h>
#include <kernvet/math.h>
#endif

namespace c10 {
struct Half;
struct BFloat16;
}  // namespace c10

// `converts` says whether it converts to and from the built-in types, which torch's flags switch off.
#define KERNVET_NARROW(T, Pair, Torchs, format, converts)                                            \
  struct T##_raw {                                                                                   \
    unsigned short x;                                                                                \
  };                                                                                                 \
  struct T {                                                                                         \
    unsigned short __x;                                                                              \
    T() = default;                                                                                   \
    constexpr T(T##_raw raw) : __x(raw.x) {}                                                         \
    template <class U> requires(std::is_arithmetic_v<U> && converts)                                 \
    T(U value) : __x(kernvet::narrow(value, format)) {}                                              \
    template <class U> requires std::is_same_v<U, Torchs>                                            \
    T(const U& value) : __x(value.x) {}                                                              \
    template <class U> requires(std::is_arithmetic_v<U> && converts)                                 \
    operator U() const { return kernvet::widen(__x, format); }                                       \
    template <class U> requires std::is_same_v<U, Torchs>                                            \
    operator U() const { return U(__x, U::from_bits()); }                                            \
    operator T##_raw() const { return {__x}; }                                                       \
    KERNVET_INLINE double __exact() const { return kernvet::widen(__x, format); }                    \
    KERNVET_INLINE static T __of(double value, kernvet::Rounding how = kernvet::Rounding::Nearest) { \
      return T##_raw{kernvet::narrow(value, format, how)};                                           \
    }                                                                                                \
  };                                                                                                 \
  struct alignas(4) Pair {                                                                           \
    T x, y;                                                                                          \
    Pair() = default;                                                                                \
    constexpr Pair(const T& x, const T& y) : x(x), y(y) {}                                           \
  };

#define KERNVET_EACH_ROUNDING(name, T, From)                                 \
  inline T name##_rn(From x) { return T::__of(x); }                          \
  inline T name##_rz(From x) { return T::__of(x, kernvet::Rounding::Zero); } \
  inline T name##_rd(From x) { return T::__of(x, kernvet::Rounding::Down); } \
  inline T name##_ru(From x) { return T::__of(x, kernvet::Rounding::Up); }

// `one` and `two` are how the type and its pair are spelled in the names.
#define KERNVET_NARROW_CONVERSIONS(T, Pair, one, two)                                             \
  KERNVET_EACH_ROUNDING(__float2##one, T, float)                                                  \
  KERNVET_EACH_ROUNDING(__int2##one, T, int)                                                      \
  KERNVET_EACH_ROUNDING(__uint2##one, T, unsigned)                                                \
  KERNVET_EACH_ROUNDING(__short2##one, T, short)                                                  \
  KERNVET_EACH_ROUNDING(__ushort2##one, T, unsigned short)                                        \
  KERNVET_EACH_ROUNDING(__ll2##one, T, long long)                                                 \
  inline T __float2##one(float x) { return T::__of(x); }                                          \
  inline T __double2##one(double x) { return T::__of(x); }                                        \
  inline float __##one##2float(T x) { return x.__exact(); }                                       \
  inline short __##one##_as_short(T x) { return x.__x; }                                          \
  inline unsigned short __##one##_as_ushort(T x) { return x.__x; }                                \
  inline T __short_as_##one(short x) { return T##_raw{(unsigned short)x}; }                       \
  inline T __ushort_as_##one(unsigned short x) { return T##_raw{x}; }                             \
  inline Pair make_##two(T x, T y) { return {x, y}; }                                             \
  inline Pair __halves2##two(T x, T y) { return {x, y}; }                                         \
  inline Pair __##one##2##two(T x) { return {x, x}; }                                             \
  inline Pair __floats2##two##_rn(float x, float y) { return {T::__of(x), T::__of(y)}; }          \
  inline Pair __float2##two##_rn(float x) { return __floats2##two##_rn(x, x); }                   \
  inline Pair __float22##two##_rn(float2 v) { return __floats2##two##_rn(v.x, v.y); }             \
  inline float2 __##two##2float2(Pair v) { return {float(v.x.__exact()), float(v.y.__exact())}; } \
  inline float __low2float(Pair v) { return v.x.__exact(); }                                      \
  inline float __high2float(Pair v) { return v.y.__exact(); }                                     \
  inline T __low2##one(Pair v) { return v.x; }                                                    \
  inline T __high2##one(Pair v) { return v.y; }                                                   \
  inline Pair __low2##two(Pair v) { return {v.x, v.x}; }                                          \
  inline Pair __high2##two(Pair v) { return {v.y, v.y}; }                                         \
  inline Pair __lows2##two(Pair a, Pair b) { return {a.x, b.x}; }                                 \
  inline Pair __highs2##two(Pair a, Pair b) { return {a.y, b.y}; }                                \
  inline Pair __lowhigh2highlow(Pair v) { return {v.y, v.x}; }

#define KERNVET_UNARY(T, Pair, name, name2, result) \
  inline T name(T value) {                          \
    double a = value.__exact();                     \
    return T::__of(result);                         \
  }                                                 \
  inline Pair name2(Pair a) { return {name(a.x), name(a.y)}; }
#define KERNVET_BINARY(T, Pair, name, name2, result) \
  inline T name(T left, T right) {                   \
    double a = left.__exact(), b = right.__exact();  \
    return T::__of(result);                          \
  }                                                  \
  inline Pair name2(Pair a, Pair b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define KERNVET_TERNARY(T, Pair, name, name2, result)                    \
  inline T name(T left, T right, T addend) {                             \
    double sum = fma(left.__exact(), right.__exact(), addend.__exact()); \
    return T::__of(result);                                              \
  }                                                                      \
  inline Pair name2(Pair a, Pair b, Pair c) { return {name(a.x, b.x, c.x), name(a.y, b.y, c.y)}; }
#define KERNVET_BASIC(T, Pair, name, result)             \
  KERNVET_BINARY(T, Pair, name, name##2, result)         \
  KERNVET_BINARY(T, Pair, name##_rn, name##2_rn, result) \
  KERNVET_BINARY(T, Pair, name##_sat, name##2_sat, fmin(fmax(result, 0), 1))
#define KERNVET_COMPARISON(T, Pair, name, sign)                                                    \
  inline bool __h##name(T a, T b) { return a.__exact() sign b.__exact(); }                         \
  inline bool __hb##name##2(Pair a, Pair b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  inline Pair __h##name##2(Pair a, Pair b) { return {T::__of(__h##name(a.x, b.x)), T::__of(__h##name(a.y, b.y))}; }
#define KERNVET_FUNCTION(T, Pair, name, result) KERNVET_UNARY(T, Pair, h##name, h2##name, result)

#define KERNVET_NARROW_ARITHMETIC(T, Pair)                                                    \
  KERNVET_BASIC(T, Pair, __hadd, a + b)                                                       \
  KERNVET_BASIC(T, Pair, __hsub, a - b)                                                       \
  KERNVET_BASIC(T, Pair, __hmul, a * b)                                                       \
  KERNVET_BINARY(T, Pair, __hdiv, __h2div, a / b)                                             \
  KERNVET_BINARY(T, Pair, __hmax, __hmax2, fmax(a, b))                                        \
  KERNVET_BINARY(T, Pair, __hmin, __hmin2, fmin(a, b))                                        \
  KERNVET_BINARY(T, Pair, __hmax_nan, __hmax2_nan, a != a || b != b ? NAN : fmax(a, b))       \
  KERNVET_BINARY(T, Pair, __hmin_nan, __hmin2_nan, a != a || b != b ? NAN : fmin(a, b))       \
  KERNVET_TERNARY(T, Pair, __hfma, __hfma2, sum)                                              \
  KERNVET_TERNARY(T, Pair, __hfma_sat, __hfma2_sat, fmin(fmax(sum, 0), 1))                    \
  KERNVET_TERNARY(T, Pair, __hfma_relu, __hfma2_relu, sum < 0 ? 0 : sum)                      \
  KERNVET_UNARY(T, Pair, __hneg, __hneg2, -a)                                                 \
  KERNVET_UNARY(T, Pair, __habs, __habs2, fabs(a))                                            \
  KERNVET_COMPARISON(T, Pair, eq, ==) KERNVET_COMPARISON(T, Pair, lt, <)                      \
  KERNVET_COMPARISON(T, Pair, le, <=) KERNVET_COMPARISON(T, Pair, gt, >)                      \
  KERNVET_COMPARISON(T, Pair, ge, >=)                                                         \
  inline bool __hne(T a, T b) { return __hlt(a, b) || __hgt(a, b); }                          \
  inline bool __hisnan(T a) { return a.__exact() != a.__exact(); }                            \
  inline int __hisinf(T a) { return (a.__exact() == INFINITY) - (a.__exact() == -INFINITY); } \
  KERNVET_FUNCTION(T, Pair, exp, exp(a)) KERNVET_FUNCTION(T, Pair, exp2, exp2(a))             \
  KERNVET_FUNCTION(T, Pair, exp10, exp10(a)) KERNVET_FUNCTION(T, Pair, log, log(a))           \
  KERNVET_FUNCTION(T, Pair, log2, log2(a)) KERNVET_FUNCTION(T, Pair, log10, log10(a))         \
  KERNVET_FUNCTION(T, Pair, sqrt, sqrt(a)) KERNVET_FUNCTION(T, Pair, rsqrt, 1 / sqrt(a))      \
  KERNVET_FUNCTION(T, Pair, rcp, 1 / a) KERNVET_FUNCTION(T, Pair, sin, sin(a))                \
  KERNVET_FUNCTION(T, Pair, cos, cos(a)) KERNVET_FUNCTION(T, Pair, tanh, tanh(a))             \
  KERNVET_FUNCTION(T, Pair, ceil, ceil(a)) KERNVET_FUNCTION(T, Pair, floor, floor(a))         \
  KERNVET_FUNCTION(T, Pair, rint, nearbyint(a)) KERNVET_FUNCTION(T, Pair, trunc, trunc(a))

#define KERNVET_OPERATOR(T, sign, function)                                 \
  inline T operator sign(const T& a, const T& b) { return function(a, b); } \
  inline T& operator sign##=(T& a, const T& b) { return a = function(a, b); }
#define KERNVET_OPERATORS(T, two, divide, all)                                  \
  KERNVET_OPERATOR(T, +, __hadd##two) KERNVET_OPERATOR(T, -, __hsub##two)       \
  KERNVET_OPERATOR(T, *, __hmul##two) KERNVET_OPERATOR(T, /, divide)            \
  inline T operator+(const T& a) { return a; }                                  \
  inline T operator-(const T& a) { return __hneg##two(a); }                     \
  inline bool operator==(const T& a, const T& b) { return all##eq##two(a, b); } \
  inline bool operator<(const T& a, const T& b) { return all##lt##two(a, b); }  \
  inline bool operator<=(const T& a, const T& b) { return all##le##two(a, b); } \
  inline bool operator>(const T& a, const T& b) { return all##gt##two(a, b); }  \
  inline bool operator>=(const T& a, const T& b) { return all##ge##two(a, b); }

#ifdef __CUDACC__
#define KERNVET_NARROW_TO(name, T, To)                                                                \
  inline To name##_rn(T x) { return kernvet::saturated<To>(nearbyint(x.__exact()), sizeof(To) < 8); } \
  inline To name##_rz(T x) { return kernvet::saturated<To>(trunc(x.__exact()), sizeof(To) < 8); }     \
  inline To name##_rd(T x) { return kernvet::saturated<To>(floor(x.__exact()), sizeof(To) < 8); }     \
  inline To name##_ru(T x) { return kernvet::saturated<To>(ceil(x.__exact()), sizeof(To) < 8); }
#define KERNVET_NARROW_ON_DEVICE(T, Pair, one)                                               \
  KERNVET_NARROW_TO(__##one##2int, T, int) KERNVET_NARROW_TO(__##one##2uint, T, unsigned)    \
  KERNVET_NARROW_TO(__##one##2short, T, short) KERNVET_NARROW_TO(__##one##2ll, T, long long) \
  KERNVET_IN_SCOPE(atomicAdd, T, __hadd(old, value), true)                                   \
  KERNVET_IN_SCOPE(atomicAdd, Pair, __hadd2(old, value), true)
#else
#define KERNVET_NARROW_ON_DEVICE(T, Pair, one)
#endif
