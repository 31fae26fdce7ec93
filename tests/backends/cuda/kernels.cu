// The kernels of test_kernels.py. They share one signature, so that one function launches them all.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>
#include <torch/extension.h>

#include <cub/cub.cuh>
#include <map>

namespace cg = cooperative_groups;
using namespace nvcuda;

using Kernel = void (*)(const float*, float*, int);
static std::map<std::string, Kernel> kernels;

#define KERNEL(name)                                      \
  __global__ void name(const float* x, float* y, int n);  \
  static bool name##_is_listed = (kernels[#name] = name); \
  __global__ void name(const float* x, float* y, int n)
#define T threadIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define ALL 0xffffffff

// Right ones

KERNEL(tree_sum) {
  __shared__ float part[64], unused[3][5];
  part[T] = x[I];
  for (int step = 32; step; step /= 2) {
    __syncthreads();
    if (T < step) part[T] += part[T + step];
  }
  if (!T) y[blockIdx.x] = part[0];
}

KERNEL(lockstep_sum) {
  extern __shared__ float dynamic[];
  volatile float* part = dynamic;
  part[T] = x[I];
  __syncthreads();
  if (T >= 32) return;
  for (int step = 32; step; step /= 2) part[T] += part[T + step];
  if (!T) y[blockIdx.x] = part[0];
}

KERNEL(atomic_sum) {
  float total = x[I];
  for (int step = 16; step; step /= 2) total += __shfl_xor_sync(ALL, total, step);
  if (T % 32 == 0) atomicAdd(y + blockIdx.x, total);
}

KERNEL(locked_sum) {
  static __device__ int locks[8];
  if (T) return;
  while (atomicCAS(locks, 0, 1)) {}
  for (int i = 0; i < 64; i++) ((volatile float*)y)[blockIdx.x] += x[blockIdx.x * 64 + i];
  __threadfence();
  atomicExch(locks, 0);
}

KERNEL(cub_sum) {
  using Reduce = cub::BlockReduce<float, 64>;
  __shared__ typename Reduce::TempStorage storage;
  float total = Reduce(storage).Sum(x[I]);
  if (!T) y[blockIdx.x] = total;
}

KERNEL(tile_sum) {
  auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  float total = cg::reduce(tile, x[I], cg::plus<float>());
  if (!tile.thread_rank()) atomicAdd(y + blockIdx.x, total);
}

KERNEL(cub_scan) {
  __shared__ cub::BlockScan<float, 64>::TempStorage storage;
  cub::BlockScan<float, 64>(storage).InclusiveSum(x[I], y[I]);
}

KERNEL(grid_reverse) {
  __shared__ float kept[64];
  kept[T] = y[I] = x[I];
  cg::this_grid().sync();
  float other = y[n - 1 - I];
  cg::this_grid().sync();
  y[I] = other + kept[T] - x[I];
}

KERNEL(waits_for_later_block) {
  static __device__ int done[8];
  if (blockIdx.x + 1 < gridDim.x) {
    while (!atomicAdd(done + blockIdx.x + 1, 0)) {}
  }
  y[I] = x[n - 1 - I];
  __syncthreads();
  if (!T) atomicExch(done + blockIdx.x, 1);
}

KERNEL(lanes) {
  int own = T;
  float* row = y + 8 * T;
  row[0] = __shfl_sync(ALL, own, 3, 8), row[1] = __shfl_up_sync(ALL, own, 2, 16), row[2] = __shfl_down_sync(ALL, own, 5, 8);
  row[3] = __popc(__ballot_sync(ALL, own % 3 == 0)), row[4] = __popc(__match_any_sync(ALL, own / 5));
  row[5] = __syncthreads_count(own < 7), row[6] = __reduce_max_sync(ALL, own);
  if (own % 2) row[7] = __popc(__activemask());
}

KERNEL(casts) { y[2 * T] = (int)x[T], y[2 * T + 1] = (long long)x[T]; }
KERNEL(divisions) { y[2 * T] = int(x[2 * T]) / int(x[2 * T + 1]), y[2 * T + 1] = unsigned(n) % (long long)x[2 * T + 1]; }
KERNEL(fast) { y[0] = __powf(x[0], 2), y[1] = __fdividef(x[1], x[1]), y[2] = __sinf(x[2]), y[3] = __expf(x[3]); }
KERNEL(special) { y[3 * T] = erfinvf(x[T]), y[3 * T + 1] = normcdfinvf(fabsf(x[T])), y[3 * T + 2] = erfcxf(40 * fabsf(x[T])); }

KERNEL(narrow) {
  __half2 pair = __floats2half2_rn(x[I], x[I]);
  y[3 * I] = __half2float(__float2half(x[I])), y[3 * I + 1] = __high2float(__hmul2(pair, pair));
  y[3 * I + 2] = __bfloat162float(__float2bfloat16(x[I]) * __float2bfloat16(3));
}

KERNEL(fragments) {
  __shared__ __align__(32) half tiles[2][256];
  for (int i = T; i < 512; i += 32) tiles[i / 256][i % 256] = __float2half(x[i]);
  __syncwarp();
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
  wmma::fill_fragment(c, 1.0f);
  wmma::load_matrix_sync(a, tiles[0], 16), wmma::load_matrix_sync(b, tiles[1], 16);
  wmma::mma_sync(c, a, b, c);
  for (int i = 0; i < c.num_elements; i++) c.x[i] *= 2;
  wmma::store_matrix_sync(y, c, 16, wmma::mem_row_major);
}

KERNEL(same_value_from_all) { y[0] = n; }

KERNEL(exits_before_barrier) {
  if (T >= 5) return;
  __syncthreads();
  y[T] = x[T];
}

// Faulty ones

KERNEL(past_the_end) { y[I] = x[I + 1]; }
KERNEL(before_the_start) { y[int(I) - 1] = 0; }

KERNEL(past_shared) {
  __shared__ float first[32], second[32];
  second[T % 32] = first[T] = x[I];
  __syncthreads();
  y[I] = first[0] + second[0];
}

KERNEL(past_dynamic) {
  extern __shared__ float dynamic[];
  dynamic[2 * T] = x[I];
}

KERNEL(past_local) {
  float own[4];
  for (int i = 0; i < n; i++) own[i] = x[i];
  y[I] = own[T % 4];
}

KERNEL(misaligned) { reinterpret_cast<float4*>(y)[0] = *reinterpret_cast<const float4*>(x + 1); }

KERNEL(divergent) {
  if (T < 32) __syncthreads();
  __syncthreads();
}

KERNEL(asserts) { assert(T < 9); }
KERNEL(inline_ptx) { asm volatile("mov.f32 %0, %1;" : "=f"(y[I]) : "f"(x[I])); }
KERNEL(long_shift) { y[I] = 1u << T; }
KERNEL(to_unsigned) { y[I] = (unsigned)(-fabsf(x[I]) - 2); }

KERNEL(endless) {
  for (int step = 1; step < n; step *= blockDim.y) y[I] += 1;
}

KERNEL(unwritten_shared) {
  __shared__ float part[64];
  if (T < 60) part[T] = x[I];
  __syncthreads();
  y[I] = fmaxf(part[T], 0);
}

KERNEL(absent_lanes) {
  if (T < 20) y[T] = __shfl_down_sync(ALL, x[T], 16);
}

KERNEL(race_in_warp) {
  __shared__ float part[33];
  if (T >= 32) return;
  part[T + 1] = x[I], part[0] = 0;
  y[I] = part[T];
}

KERNEL(race_in_block) {
  __shared__ float first;
  if (!T) first = x[I];
  y[I] = first;
}

KERNEL(race_in_grid) {
  if (!T) y[0] += x[I];
}

KERNEL(too_much_static) {
  __shared__ float part[12000];
  part[T] = x[I];
  __syncthreads();
  y[I] = part[0];
}

__global__ void __launch_bounds__(32) bounded(const float*, float* y, int) { y[T] = 1; }

void launch(std::string name, torch::Tensor x, torch::Tensor y, std::vector<int> grid, int block, int shared, int allowed) {
  Kernel kernel = name == "bounded" ? bounded : kernels.at(name);
  if (allowed) cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, allowed);
  kernel<<<dim3(grid[0], grid[1]), block, shared>>>(x.data_ptr<float>(), (float*)y.data_ptr(), x.numel());
}

// The host's side

template <class scalar_t, int FACTOR>
__global__ void scale(const torch::PackedTensorAccessor32<scalar_t, 2, torch::RestrictPtrTraits> x, scalar_t* __restrict__ y) {
  y[I] = x[blockIdx.x][T] * FACTOR;
}

torch::Tensor dispatched(const torch::Tensor& x) {
  TORCH_CHECK(x.is_cuda() && x.device().type() == torch::kCUDA && !x.is_cpu(), "x must be on the GPU");
  TORCH_CHECK(x.dim() == 2, "x must be a matrix");
  const c10::cuda::CUDAGuard guard(x.device());
  auto y = torch::empty(x.sizes(), torch::dtype(x.dtype()).device(torch::kCUDA));
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.type(), "scale", [&] {
    scale<scalar_t, (3 > 2) + 1><<<x.size(0), x.size(1), 0, at::cuda::getCurrentCUDAStream()>>>(
        x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), y.data_ptr<scalar_t>());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}

__constant__ float weights[4];
KERNEL(weigh) { y[T] += x[T] * weights[T % 4]; }

torch::Tensor through_own_memory(torch::Tensor x, std::vector<float> factors, int extra) {
  auto y = torch::empty_like(x);
  float* scratch;
  cudaMalloc(&scratch, x.nbytes());
  cudaMemset(scratch, 0, x.nbytes() + extra);
  cudaMemcpyToSymbol(weights, factors.data(), factors.size() * sizeof(float));
  weigh<<<1, x.numel()>>>(x.data_ptr<float>(), scratch, 0);
  cudaMemcpy(y.data_ptr(), scratch, x.nbytes(), cudaMemcpyDeviceToDevice);
  cudaFree(scratch);
  return y;
}

void from_the_host(torch::Tensor y) {
  std::vector<float> values(64);
  past_the_end<<<1, 1>>>(values.data(), y.data_ptr<float>(), 0);
}

void on_the_host(torch::Tensor y, bool with_a_kernel, bool of_a_copy) {
  if (with_a_kernel) same_value_from_all<<<1, 1>>>(nullptr, y.data_ptr<float>(), 0);
  (of_a_copy ? y.cpu() : y).data_ptr<float>()[0] = 1;
}

void by_address(int64_t x, torch::Tensor y) { past_the_end<<<1, 1>>>((float*)x, y.data_ptr<float>(), 0); }

void with_a_second_try(torch::Tensor x, torch::Tensor y) {
  past_the_end<<<1, 2048>>>(x.data_ptr<float>(), y.data_ptr<float>(), 0);
  if (cudaGetLastError() != cudaSuccess) past_the_end<<<1, 1>>>(x.data_ptr<float>(), y.data_ptr<float>(), 0);
}

void swallowing(torch::Tensor x) {
  try {
    before_the_start<<<1, 1>>>(NULL, x.data_ptr<float>(), 0);
  } catch (...) {
  }
}

torch::Tensor product(torch::Tensor a, torch::Tensor b, int lda) {
  auto c = torch::empty({a.size(0), a.size(1), b.size(1)}, a.options());
  int m = a.size(1), n = b.size(1), k = a.size(2);
  float one = 1, zero = 0;
  cublasSgemmStridedBatched(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, b.data_ptr<float>(),
                            k, n * k, a.data_ptr<float>(), lda, m * k, &zero, c.data_ptr<float>(), n, m * n, a.size(0));
  return c;
}

// y = a x, and then a += y x', of a row-major a.
void of_vectors(torch::Tensor a, torch::Tensor x, torch::Tensor y) {
  float one = 1, zero = 0, *matrix = a.data_ptr<float>();
  int m = a.size(0), n = a.size(1);
  cublasHandle_t handle;
  cublasCreate(&handle);
  cublasSgemv(handle, CUBLAS_OP_T, n, m, &one, matrix, n, x.data_ptr<float>(), x.stride(0), &zero, y.data_ptr<float>(), 1);
  cublasSger(handle, n, m, &one, x.data_ptr<float>(), x.stride(0), y.data_ptr<float>(), 1, matrix, n);
  cublasDestroy(handle);
}

TORCH_LIBRARY(emulated, m) { m.def("twice(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(emulated, CPU, m) { m.impl("twice", [](const torch::Tensor& x) { return x.clone(); }); }
TORCH_LIBRARY_IMPL(emulated, CUDA, m) { m.impl("twice", dispatched); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("launch", &launch, "Any of the kernels", py::arg("name"), py::arg("x"), py::arg("y"), py::arg("grid"),
        py::arg("block") = 64, py::arg("shared") = 256, py::arg("allowed") = 0);
  m.def("dispatched", dispatched).def("through_own_memory", through_own_memory).def("product", product);
  m.def("from_the_host", from_the_host).def("by_address", by_address).def("swallowing", swallowing);
  m.def("of_vectors", of_vectors);
  m.def("with_a_second_try", with_a_second_try).def("on_the_host", on_the_host);
  m.def("echo", [](int whole, std::optional<double> real, bool flag) { return std::tuple(whole, real, flag); });
}
