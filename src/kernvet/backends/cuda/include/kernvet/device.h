// What nvcc gives every .cu file, and what the rewriter's code calls.
#pragma once

#include <assert.h>
#include <kernvet/api.h>
#include <kernvet/atomics.h>
#include <kernvet/math.h>
#include <kernvet/warp.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include <utility>

#ifdef __x86_64__
#include <kernvet/x86.h>
#endif

#define __restrict__  // every access is made as it is written

// Constants, so that reading them is not checked. Not macros, since the host's code reuses their names.
KERNVET_API extern const uint3 threadIdx, blockIdx;
KERNVET_API extern const dim3 blockDim, gridDim;
extern const int warpSize;  // no constant expression, as for nvcc. It gets its value after the source

// torch's headers were precompiled as the host's.
#ifdef C10_HOST_DEVICE
#undef C10_HOST_DEVICE
#undef C10_DEVICE
#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#endif

KERNVET_INLINE void __syncthreads(int line = __builtin_LINE()) { kernvet::barrier(line, false); }
KERNVET_INLINE int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
  return kernvet::barrier(line, predicate).agreeing;
}
KERNVET_INLINE int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
  return kernvet::barrier(line, predicate).agreeing > 0;
}
KERNVET_INLINE int __syncthreads_and(int predicate, int line = __builtin_LINE()) {
  return kernvet::barrier(line, !predicate).agreeing == 0;
}

// Memory here is sequentially consistent, so a fence only binds the compiler.
KERNVET_INLINE void __threadfence() { asm volatile("" ::: "memory"); }
KERNVET_INLINE void __threadfence_block() { __threadfence(); }
KERNVET_INLINE void __threadfence_system() { __threadfence(); }
KERNVET_INLINE void __nanosleep(unsigned) { __threadfence(); }
[[noreturn]] KERNVET_INLINE void __trap() { kernvet::fault("traps"); }
KERNVET_INLINE void __builtin_assume(bool holds) {
  if (!holds) kernvet::fault("assumes what is not so");
}

#define KERNVET_LOAD(name) \
  template <class T> KERNVET_INLINE T name(const T* address) { return *address; }
#define KERNVET_STORE(name) \
  template <class T> KERNVET_INLINE void name(T* address, std::type_identity_t<T> value) { *address = value; }
KERNVET_LOAD(__ldg)
KERNVET_LOAD(__ldca)
KERNVET_LOAD(__ldcg)
KERNVET_LOAD(__ldcs)
KERNVET_LOAD(__ldlu)
KERNVET_LOAD(__ldcv)
KERNVET_STORE(__stwb)
KERNVET_STORE(__stcg)
KERNVET_STORE(__stcs)
KERNVET_STORE(__stwt)

namespace kernvet {

template <class T>
struct Shared {
  alignas(128) char before[MARGIN];
  T value;
  char after[MARGIN];

  KERNVET_INLINE int declare(const char* name) {
    return declare_shared(&value, sizeof value, sizeof(std::remove_all_extents_t<T>), name);
  }
};

template <class T>
Argument argument(const T& value) {
  using Pointee = std::remove_pointer_t<T>;
  if constexpr (!std::is_pointer_v<T> || std::is_function_v<Pointee>) {
    return {nullptr, 0};
  } else if constexpr (requires {
                         sizeof(Pointee);
                         requires !std::is_void_v<Pointee>;
                       }) {
    return {value, sizeof(Pointee)};
  } else {
    return {value, 1};
  }
}

template <class Closure>
[[gnu::flatten]] void enter(const void* closure) {
  (*static_cast<const Closure*>(closure))();
}

// A kernel's function only records its body and its arguments. `<<<...>>>` then launches them.
template <class Body, class... Arguments>
KERNVET_INLINE void record(const char* kernel, std::initializer_list<long> bounds, const char* names, Body,
                           Arguments... arguments) {
  auto closure = [=]() mutable { Body{}(arguments...); };
  struct Once {
    mutable decltype(closure) call;
    void operator()() const { call(); }
  } once{closure};
  prepare(kernel, bounds.size() ? *bounds.begin() : 0, names, {argument(arguments)...}, enter<Once>, &once,
          sizeof once);
}

template <class... Parameters, size_t... I>
KERNVET_INLINE void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<std::decay_t<Parameters>*>(arguments[I])...);
}

}  // namespace kernvet

template <class... Parameters>
KERNVET_INLINE cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void** arguments,
                                            size_t shared = 0, cudaStream_t = nullptr) {
  kernvet::call(kernel, arguments, std::index_sequence_for<Parameters...>());
  kernvet::launch(grid, block, shared);
  return cudaPeekAtLastError();
}

#define cudaLaunchCooperativeKernel cudaLaunchKernel
