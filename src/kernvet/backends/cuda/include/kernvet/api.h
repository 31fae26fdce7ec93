// CUDA's runtime API. Work is done when it is asked for, so streams and events order nothing.
#pragma once

#include <kernvet/types.h>
#include <string.h>

#include <algorithm>

#define CUDA_VERSION 12080
#define CUDART_VERSION CUDA_VERSION

enum cudaError {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidDevice = 101,
  cudaErrorNotReady = 600,
  cudaErrorNotSupported = 801,
  cudaErrorUnknown = 999,
};
using cudaError_t = cudaError;
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

inline cudaError_t cudaGetLastError() { return cudaError_t(kernvet::last_error(true)); }
inline cudaError_t cudaPeekAtLastError() { return cudaError_t(kernvet::last_error(false)); }
inline const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaError" : "cudaSuccess"; }
inline const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorInvalidConfiguration ? "invalid configuration argument"
         : error                                ? "invalid argument"
                                                : "no error";
}

#define KERNVET_SUCCEEDS(name, ...) \
  inline cudaError_t name(__VA_ARGS__) { return cudaSuccess; }

// Streams and events

#define cudaStreamDefault 0
#define cudaStreamNonBlocking 1
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)
#define cudaEventDefault 0
#define cudaEventBlockingSync 1
#define cudaEventDisableTiming 2

inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = cudaStreamPerThread, cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
inline cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return cudaStreamCreate(stream);
}
inline cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* most) { return *least = *most = 0, cudaSuccess; }
inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned = 0) { return *event = cudaEvent_t(1), cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t, cudaEvent_t) { return *ms = 1, cudaSuccess; }
KERNVET_SUCCEEDS(cudaDeviceSynchronize)
KERNVET_SUCCEEDS(cudaStreamDestroy, cudaStream_t)
KERNVET_SUCCEEDS(cudaStreamSynchronize, cudaStream_t)
KERNVET_SUCCEEDS(cudaStreamQuery, cudaStream_t)
KERNVET_SUCCEEDS(cudaStreamWaitEvent, cudaStream_t, cudaEvent_t, unsigned = 0)
KERNVET_SUCCEEDS(cudaEventRecord, cudaEvent_t, cudaStream_t = nullptr)
KERNVET_SUCCEEDS(cudaEventSynchronize, cudaEvent_t)
KERNVET_SUCCEEDS(cudaEventQuery, cudaEvent_t)
KERNVET_SUCCEEDS(cudaEventDestroy, cudaEvent_t)

// Memory

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};
#define cudaHostAllocDefault 0

template <class T>
cudaError_t cudaMalloc(T** pointer, size_t bytes) {
  *pointer = static_cast<T*>(bytes ? kernvet::allocate(bytes) : nullptr);
  return *pointer || !bytes ? cudaSuccess : cudaErrorMemoryAllocation;
}
template <class T>
cudaError_t cudaMallocAsync(T** pointer, size_t bytes, cudaStream_t) {
  return cudaMalloc(pointer, bytes);
}
template <class T>
cudaError_t cudaMallocManaged(T** pointer, size_t bytes, unsigned = 0) {
  return cudaMalloc(pointer, bytes);
}
template <class T>
cudaError_t cudaMallocHost(T** pointer, size_t bytes, unsigned = 0) {
  return cudaMalloc(pointer, bytes);
}
template <class T>
cudaError_t cudaHostAlloc(T** pointer, size_t bytes, unsigned) {
  return cudaMalloc(pointer, bytes);
}
inline cudaError_t cudaFree(void* pointer) {
  return kernvet::deallocate(pointer) ? cudaSuccess : cudaErrorInvalidValue;
}
inline cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) { return cudaFree(pointer); }
inline cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }
inline cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return *free = *total = size_t(80) << 30, cudaSuccess;
}

KERNVET_INLINE cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  kernvet::perform("cudaMemset", {{to, bytes, true, true}}, bytes / 16.0, [=] { memset(to, value, bytes); });
  return cudaSuccess;
}
KERNVET_INLINE cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t = nullptr) {
  return cudaMemset(to, value, bytes);
}

KERNVET_INLINE cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                                        size_t height, cudaMemcpyKind) {
  if (width > to_pitch || width > from_pitch) return cudaErrorInvalidValue;
  auto span = [=](size_t pitch) { return height && width ? (height - 1) * pitch + width : 0; };
  kernvet::perform("cudaMemcpy", {{to, span(to_pitch), true, false}, {from, span(from_pitch), false, false}},
                   width * height / 16.0, [=] {
                     for (size_t i = 0; i < height; i++)
                       memmove((char*)to + i * to_pitch, (char*)from + i * from_pitch, width);
                   });
  return cudaSuccess;
}
KERNVET_INLINE cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                                             size_t width, size_t height, cudaMemcpyKind kind, cudaStream_t = nullptr) {
  return cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
}
KERNVET_INLINE cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpy2D(to, bytes, from, bytes, bytes, 1, kind);
}
KERNVET_INLINE cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                           cudaStream_t = nullptr) {
  return cudaMemcpy(to, from, bytes, kind);
}

template <class T>
KERNVET_INLINE cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                              cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  if (offset + bytes > sizeof symbol)
    return kernvet::reject("cudaMemcpyToSymbol", "it copies more than the symbol holds"), cudaErrorInvalidValue;
  return cudaMemcpy((char*)&symbol + offset, from, bytes, kind);
}
template <class T>
KERNVET_INLINE cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                                cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  if (offset + bytes > sizeof symbol)
    return kernvet::reject("cudaMemcpyFromSymbol", "it copies more than the symbol holds"), cudaErrorInvalidValue;
  return cudaMemcpy(to, (const char*)&symbol + offset, bytes, kind);
}
template <class T>
KERNVET_INLINE cudaError_t cudaMemcpyToSymbolAsync(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                                   cudaMemcpyKind kind = cudaMemcpyHostToDevice,
                                                   cudaStream_t = nullptr) {
  return cudaMemcpyToSymbol(symbol, from, bytes, offset, kind);
}
template <class T>
cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
  return *address = (void*)&symbol, cudaSuccess;
}

// The device: the A100 that `torch.cuda` describes.

struct cudaDeviceProp {
  char name[256] = "NVIDIA GPU emulated on the CPU";
  int major = 8, minor = 0, multiProcessorCount = 8, warpSize = 32;
  int maxThreadsPerBlock = 1024, maxThreadsPerMultiProcessor = 2048, maxBlocksPerMultiProcessor = 32;
  int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {2147483647, 65535, 65535};
  int regsPerBlock = 65536, regsPerMultiprocessor = 65536, l2CacheSize = 40 << 20, cooperativeLaunch = 1;
  size_t sharedMemPerBlock = 49152, sharedMemPerBlockOptin = 166912, sharedMemPerMultiprocessor = 167936;
  size_t totalGlobalMem = size_t(80) << 30, totalConstMem = 65536;
};

#define KERNVET_ATTRIBUTES(each)                                                                                 \
  each(MaxThreadsPerBlock, maxThreadsPerBlock) each(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor)    \
  each(MaxBlockDimX, maxThreadsDim[0]) each(MaxBlockDimY, maxThreadsDim[1]) each(MaxBlockDimZ, maxThreadsDim[2]) \
  each(MaxGridDimX, maxGridSize[0]) each(MaxGridDimY, maxGridSize[1]) each(MaxGridDimZ, maxGridSize[2])          \
  each(MaxSharedMemoryPerBlock, sharedMemPerBlock) each(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin)    \
  each(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor) each(TotalConstantMemory, totalConstMem)    \
  each(MultiProcessorCount, multiProcessorCount) each(MaxBlocksPerMultiprocessor, maxBlocksPerMultiProcessor)    \
  each(ComputeCapabilityMajor, major) each(ComputeCapabilityMinor, minor) each(WarpSize, warpSize)               \
  each(MaxRegistersPerBlock, regsPerBlock) each(L2CacheSize, l2CacheSize) each(CooperativeLaunch, cooperativeLaunch)
#define KERNVET_ATTRIBUTE_NAME(name, field) cudaDevAttr##name,
#define KERNVET_ATTRIBUTE_VALUE(name, field) int(device.field),

enum cudaDeviceAttr { KERNVET_ATTRIBUTES(KERNVET_ATTRIBUTE_NAME) };

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  constexpr cudaDeviceProp device;
  constexpr int values[] = {KERNVET_ATTRIBUTES(KERNVET_ATTRIBUTE_VALUE)};
  return *value = values[attribute], cudaSuccess;
}
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int) { return *device = {}, cudaSuccess; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
KERNVET_SUCCEEDS(cudaSetDevice, int)

// Kernels

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout };
enum cudaFuncCache {
  cudaFuncCachePreferNone,
  cudaFuncCachePreferShared,
  cudaFuncCachePreferL1,
  cudaFuncCachePreferEqual
};
enum { cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1 = 0, cudaSharedmemCarveoutMaxShared = 100 };

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  return cudaError_t(kernvet::allow_dynamic_shared((const void*)kernel, value));
}
template <class Kernel>
KERNVET_SUCCEEDS(cudaFuncSetCacheConfig, Kernel*, cudaFuncCache)
KERNVET_SUCCEEDS(cudaDeviceSetCacheConfig, cudaFuncCache)

template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int threads, size_t shared) {
  constexpr cudaDeviceProp device;
  *blocks =
      std::min<size_t>({size_t(device.maxBlocksPerMultiProcessor), size_t(device.maxThreadsPerMultiProcessor / threads),
                        device.sharedMemPerMultiprocessor / (shared + 1024)});
  return cudaSuccess;
}
template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, Kernel kernel, size_t shared = 0,
                                               int most = 0) {
  *threads = most ? std::min(most, 256) : 256;  // small enough for the usual __launch_bounds__
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, *threads, shared);
  return *blocks *= cudaDeviceProp().multiProcessorCount, cudaSuccess;
}
