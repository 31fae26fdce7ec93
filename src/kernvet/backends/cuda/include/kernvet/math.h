// The functions that CUDA adds to the C library's, and its intrinsics.
#pragma once

#include <kernvet/warp.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#include <cfenv>
#include <limits>

// min and max have CUDA's own overloads, so that a call which is ambiguous there is so here.

#define KERNVET_MIN_MAX(R, A, B)                                            \
  constexpr R min(A a, B b) { return (R)a < (R)b || b != b ? (R)a : (R)b; } \
  constexpr R max(A a, B b) { return (R)a > (R)b || b != b ? (R)a : (R)b; }
#define KERNVET_EACH_PAIR(Narrow, Wide)                                     \
  KERNVET_MIN_MAX(Narrow, Narrow, Narrow) KERNVET_MIN_MAX(Wide, Wide, Wide) \
  KERNVET_MIN_MAX(Wide, Narrow, Wide) KERNVET_MIN_MAX(Wide, Wide, Narrow)
KERNVET_EACH_PAIR(int, unsigned)
KERNVET_EACH_PAIR(long, unsigned long)
KERNVET_EACH_PAIR(long long, unsigned long long)
KERNVET_EACH_PAIR(float, double)
constexpr unsigned umin(unsigned a, unsigned b) { return min(a, b); }
constexpr unsigned umax(unsigned a, unsigned b) { return max(a, b); }
constexpr long long llmin(long long a, long long b) { return min(a, b); }
constexpr long long llmax(long long a, long long b) { return max(a, b); }
constexpr unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
constexpr unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

namespace kernvet {

// Of the x for which erfc(x) = y, by Newton's method on the logarithm.
inline double inverse_erfc(double y) {
  if (!(y > 0 && y < 2)) return y == 0 ? INFINITY : y == 2 ? -INFINITY : NAN;
  if (y > 1) return -inverse_erfc(2 - y);
  double x = sqrt(-log(y));
  for (int step = 0; step < 8; step++) x += log(erfc(x) / y) * erfc(x) * exp(x * x) / M_2_SQRTPI;
  return x;
}

inline double inverse_erf(double y) {
  if (fabs(y) > 0.5) return copysign(inverse_erfc(1 - fabs(y)), y);
  double x = y / M_2_SQRTPI;
  for (int step = 0; step < 6; step++) x -= (erf(x) - y) * exp(x * x) / M_2_SQRTPI;
  return x;
}

inline double scaled_erfc(double x) {
  if (x < 25) return exp(x * x) * erfc(x);
  double small = 0.5 / (x * x);
  return M_2_SQRTPI / 2 / x * (1 - small * (1 - 3 * small * (1 - 5 * small * (1 - 7 * small * (1 - 9 * small)))));
}

inline double sine_of_half_turns(double x) {
  double near = remainder(x, 2);
  return sin(M_PI * (fabs(near) > 0.5 ? copysign(1, near) - near : near));
}

template <class T>
KERNVET_INLINE T saturated(double whole, bool nan_is_zero) {
  using Limits = std::numeric_limits<T>;
  if (whole != whole) return nan_is_zero ? 0 : T(1) << (8 * sizeof(T) - 1);
  return whole <= double(Limits::min()) ? Limits::min() : whole >= double(Limits::max()) ? Limits::max() : T(whole);
}

// The volatile values keep the operation between the two changes of mode.
template <class R, class Operation, class... Operands>
[[gnu::noinline, gnu::no_sanitize_thread]] R directed(int mode, Operation operation, volatile Operands... operands) {
  fesetround(mode);
  volatile R result = operation(operands...);
  fesetround(FE_TONEAREST);
  return result;
}

}  // namespace kernvet

#define KERNVET_FLOAT_OVERLOAD(name) \
  inline float name(float x) { return name##f(x); }
#define KERNVET_REAL(name, result)                          \
  inline double name(double x) { return result; }           \
  inline float name##f(float x) { return name(double(x)); } \
  KERNVET_FLOAT_OVERLOAD(name)

#if __GLIBC_PREREQ(2, 41)
KERNVET_FLOAT_OVERLOAD(sinpi)
KERNVET_FLOAT_OVERLOAD(cospi)
#else
KERNVET_REAL(sinpi, kernvet::sine_of_half_turns(x))
KERNVET_REAL(cospi, kernvet::sine_of_half_turns(0.5 - fabs(remainder(x, 2))))
#endif
#if __GLIBC_PREREQ(2, 42)
KERNVET_FLOAT_OVERLOAD(rsqrt)
#else
KERNVET_REAL(rsqrt, 1 / sqrt(x))
#endif
KERNVET_FLOAT_OVERLOAD(exp10)
KERNVET_REAL(rcbrt, 1 / cbrt(x))
KERNVET_REAL(erfinv, kernvet::inverse_erf(x))
KERNVET_REAL(erfcinv, kernvet::inverse_erfc(x))
KERNVET_REAL(erfcx, kernvet::scaled_erfc(x))
KERNVET_REAL(normcdf, erfc(-x * M_SQRT1_2) / 2)
KERNVET_REAL(normcdfinv, -M_SQRT2 * kernvet::inverse_erfc(2 * x))
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline float rnorm3df(float x, float y, float z) { return rnorm3d(x, y, z); }
inline double norm4d(double x, double y, double z, double w) { return hypot(hypot(x, y), hypot(z, w)); }
inline float norm4df(float x, float y, float z, float w) { return norm4d(x, y, z, w); }
inline double rnorm4d(double x, double y, double z, double w) { return 1 / norm4d(x, y, z, w); }
inline float rnorm4df(float x, float y, float z, float w) { return rnorm4d(x, y, z, w); }
inline float fdividef(float x, float y) { return x / y; }
inline void sincospi(double x, double* sine, double* cosine) { *sine = sinpi(x), *cosine = cospi(x); }
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
inline void sincos(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }

// The fast intrinsics take the steps that a GPU does, each rounded to a float, so they lose what it loses there: in
// the product before the exponential, and in the turns of a large angle. Its approximations themselves are exact here.
// The C library declares most of these names for itself.

inline float kernvet_expf(float x) { return kernvet::on_device ? exp2f(x * float(M_LOG2E)) : expf(x); }
inline float kernvet_exp10f(float x) { return kernvet::on_device ? exp2f(x * float(M_LN10 / M_LN2)) : exp10f(x); }
inline float kernvet_logf(float x) { return kernvet::on_device ? log2f(x) * float(M_LN2) : logf(x); }
inline float kernvet_powf(float x, float y) { return kernvet::on_device ? exp2f(y * log2f(x)) : powf(x, y); }
inline float kernvet_sinf(float x) { return kernvet::on_device ? sinpi(2.0 * (x * float(M_1_PI / 2))) : sinf(x); }
inline float kernvet_cosf(float x) { return kernvet::on_device ? cospi(2.0 * (x * float(M_1_PI / 2))) : cosf(x); }
inline float kernvet_tanf(float x) { return kernvet::on_device ? kernvet_sinf(x) / kernvet_cosf(x) : tanf(x); }
inline void kernvet_sincosf(float x, float* sine, float* cosine) { *sine = kernvet_sinf(x), *cosine = kernvet_cosf(x); }
inline float __fdividef(float x, float y) { return fabsf(y) > 0x1p126f ? x * copysignf(0, y) : x / y; }
inline float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
#define __expf kernvet_expf
#define __exp10f kernvet_exp10f
#define __logf kernvet_logf
#define __log2f log2f
#define __log10f log10f
#define __powf kernvet_powf
#define __sinf kernvet_sinf
#define __cosf kernvet_cosf
#define __tanf kernvet_tanf
#define __sincosf kernvet_sincosf
#define __tanhf tanhf

#ifdef __USE_FAST_MATH__
namespace std {
using ::kernvet_cosf, ::kernvet_expf, ::kernvet_powf, ::kernvet_sinf;
}
#define expf kernvet_expf
#define powf kernvet_powf
#define sinf kernvet_sinf
#define cosf kernvet_cosf
#endif

// Operations and conversions with a rounding in their names

#define KERNVET_LIST(...) __VA_ARGS__
#define KERNVET_DIRECTED(name, mode, R, parameters, operands, result)                                \
  inline R name parameters {                                                                         \
    return kernvet::directed<R>(mode, [] parameters -> R { return result; }, KERNVET_LIST operands); \
  }
#define KERNVET_ROUNDED(name, R, parameters, operands, result)                \
  inline R name##_rn parameters { return result; }                            \
  KERNVET_DIRECTED(name##_rz, FE_TOWARDZERO, R, parameters, operands, result) \
  KERNVET_DIRECTED(name##_rd, FE_DOWNWARD, R, parameters, operands, result)   \
  KERNVET_DIRECTED(name##_ru, FE_UPWARD, R, parameters, operands, result)
#define KERNVET_ARITHMETIC(prefix, T)                        \
  KERNVET_ROUNDED(prefix##add, T, (T a, T b), (a, b), a + b) \
  KERNVET_ROUNDED(prefix##sub, T, (T a, T b), (a, b), a - b) \
  KERNVET_ROUNDED(prefix##mul, T, (T a, T b), (a, b), a * b) \
  KERNVET_ROUNDED(prefix##div, T, (T a, T b), (a, b), a / b) \
  KERNVET_ROUNDED(prefix##rcp, T, (T a), (a), 1 / a)         \
  KERNVET_ROUNDED(prefix##sqrt, T, (T a), (a), sqrt(a))
KERNVET_ARITHMETIC(__f, float)
KERNVET_ARITHMETIC(__d, double)
KERNVET_ROUNDED(__fmaf, float, (float a, float b, float c), (a, b, c), fmaf(a, b, c))
KERNVET_ROUNDED(__fma, double, (double a, double b, double c), (a, b, c), fma(a, b, c))
KERNVET_ROUNDED(__double2float, float, (double a), (a), a)

#define KERNVET_TO_INTEGER(name, From, To, nan_is_zero)                                     \
  inline To name##_rn(From x) { return kernvet::saturated<To>(nearbyint(x), nan_is_zero); } \
  inline To name##_rz(From x) { return kernvet::saturated<To>(trunc(x), nan_is_zero); }     \
  inline To name##_rd(From x) { return kernvet::saturated<To>(floor(x), nan_is_zero); }     \
  inline To name##_ru(From x) { return kernvet::saturated<To>(ceil(x), nan_is_zero); }
#define KERNVET_CONVERSIONS(name, T)                           \
  KERNVET_TO_INTEGER(__float2##name, float, T, sizeof(T) == 4) \
  KERNVET_TO_INTEGER(__double2##name, double, T, false)        \
  KERNVET_ROUNDED(__##name##2float, float, (T a), (a), a)      \
  KERNVET_ROUNDED(__##name##2double, double, (T a), (a), a)
KERNVET_CONVERSIONS(int, int)
KERNVET_CONVERSIONS(uint, unsigned)
KERNVET_CONVERSIONS(ll, long long)
KERNVET_CONVERSIONS(ull, unsigned long long)

inline int __float_as_int(float x) { return std::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return std::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return std::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return std::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return std::bit_cast<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double((long long)high << 32 | unsigned(low));
}

// Integers

inline int __popc(unsigned x) { return std::popcount(x); }
inline int __popcll(unsigned long long x) { return std::popcount(x); }
inline int __clz(int x) { return std::countl_zero(unsigned(x)); }
inline int __clzll(long long x) { return std::countl_zero((unsigned long long)x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned long long __brevll(unsigned long long x) {
  unsigned long long reversed = 0;
  for (int bit = 0; bit < 64; bit++) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline int __rhadd(int a, int b) { return ((long long)a + b + 1) >> 1; }
inline unsigned __sad(int a, int b, unsigned c) { return llabs((long long)a - b) + c; }
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return llabs((long long)a - b) + c; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return ((uint64_t(high) << 32 | low) << (by & 31)) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) >> (by & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned chosen = 0;
  for (int i = 0; i < 4; i++) chosen |= ((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return chosen;
}
inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += uint8_t(a >> shift) * uint8_t(b >> shift);
  return sum;
}
