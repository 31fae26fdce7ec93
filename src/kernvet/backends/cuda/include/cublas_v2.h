// cuBLAS's matrix products.
#pragma once

#include <cuda_bf16.h>
#include <kernvet/api.h>

enum cublasStatus_t {
  CUBLAS_STATUS_SUCCESS = 0,
  CUBLAS_STATUS_NOT_INITIALIZED = 1,
  CUBLAS_STATUS_ALLOC_FAILED = 3,
  CUBLAS_STATUS_INVALID_VALUE = 7,
  CUBLAS_STATUS_ARCH_MISMATCH = 8,
  CUBLAS_STATUS_MAPPING_ERROR = 11,
  CUBLAS_STATUS_EXECUTION_FAILED = 13,
  CUBLAS_STATUS_INTERNAL_ERROR = 14,
  CUBLAS_STATUS_NOT_SUPPORTED = 15,
  CUBLAS_STATUS_LICENSE_ERROR = 16,
};
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };
enum cublasGemmAlgo_t {
  CUBLAS_GEMM_DEFAULT = -1,
  CUBLAS_GEMM_DFALT = -1,
  CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
  CUBLAS_GEMM_DFALT_TENSOR_OP = 99
};
enum cudaDataType { CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_16BF = 14 };
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC = 69,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_32F_FAST_16F = 74,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
};
using cudaDataType_t = cudaDataType;

struct cublasContext {
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};
using cublasHandle_t = cublasContext*;

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return *handle = new cublasContext, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetPointerMode(cublasHandle_t, cublasPointerMode_t) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
  return handle->math = math, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t* math) {
  return *math = handle->math, CUBLAS_STATUS_SUCCESS;
}
inline const char* cublasGetStatusString(cublasStatus_t status) { return status ? "an invalid value" : "success"; }
#define cublasCreate_v2 cublasCreate
#define cublasDestroy_v2 cublasDestroy
#define cublasSetStream_v2 cublasSetStream
#define cublasSgemm_v2 cublasSgemm

namespace kernvet::blas {

inline Format format_of(cudaDataType type) {
  return type == CUDA_R_32F   ? Format::Float
         : type == CUDA_R_64F ? Format::Double
         : type == CUDA_R_16F ? Format::Half
                              : Format::BFloat16;
}

// Older sources name the arithmetic by a data type.
struct Compute {
  Format format;
  bool is_tf32 = false;

  Compute(cudaDataType type) : format(format_of(type)) {}
  Compute(cublasComputeType_t type)
      : format(type == CUBLAS_COMPUTE_16F   ? Format::Half
               : type == CUBLAS_COMPUTE_64F ? Format::Double
                                            : Format::Float),
        is_tf32(type == CUBLAS_COMPUTE_32F_FAST_TF32 || type == CUBLAS_COMPUTE_32F_FAST_16F) {}

  double read(const void* scalar) const {
    if (format == Format::Half) return widen(*static_cast<const uint16_t*>(scalar), format);
    return format == Format::Float ? *static_cast<const float*>(scalar) : *static_cast<const double*>(scalar);
  }
};

inline Matrix matrix(const void* data, cudaDataType type, int leading, cublasOperation_t operation, long long stride,
                     bool is_table) {
  return {data, format_of(type), leading, stride, operation != CUBLAS_OP_N, is_table};
}

KERNVET_INLINE cublasStatus_t product(const char* name, cublasHandle_t handle, int m, int n, int k, const void* alpha,
                                      Matrix a, Matrix b, const void* beta, Matrix c, int batches, Compute compute) {
  if (!handle) return reject(name, "its handle was never made"), CUBLAS_STATUS_NOT_INITIALIZED;
  bool tf32 = compute.is_tf32 || handle->math == CUBLAS_TF32_TENSOR_OP_MATH || handle->math == CUBLAS_TENSOR_OP_MATH;
  bool is_valid = gemm(name, m, n, k, compute.read(alpha), a, b, compute.read(beta), c, batches, tf32);
  return is_valid ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

}  // namespace kernvet::blas

#define KERNVET_SHAPE cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k
#define KERNVET_PRODUCT(type_a, type_b, type_c, stride_a, stride_b, stride_c, is_table, batches, compute) \
  return kernvet::blas::product(__func__, handle, m, n, k, alpha,                                         \
                                kernvet::blas::matrix(a, type_a, lda, op_a, stride_a, is_table),          \
                                kernvet::blas::matrix(b, type_b, ldb, op_b, stride_b, is_table), beta,    \
                                kernvet::blas::matrix(c, type_c, ldc, CUBLAS_OP_N, stride_c, is_table),  \
                                batches, compute)

#define KERNVET_GEMMS(name, T, type)                                                                                  \
  KERNVET_INLINE cublasStatus_t name(KERNVET_SHAPE, const T* alpha, const T* a, int lda, const T* b, int ldb,         \
                                     const T* beta, T* c, int ldc) {                                                  \
    KERNVET_PRODUCT(type, type, type, 0, 0, 0, false, 1, type);                                                       \
  }                                                                                                                   \
  KERNVET_INLINE cublasStatus_t name##StridedBatched(KERNVET_SHAPE, const T* alpha, const T* a, int lda,              \
                                                     long long stride_a, const T* b, int ldb, long long stride_b,     \
                                                     const T* beta, T* c, int ldc, long long stride_c, int batches) { \
    KERNVET_PRODUCT(type, type, type, stride_a, stride_b, stride_c, false, batches, type);                            \
  }                                                                                                                   \
  KERNVET_INLINE cublasStatus_t name##Batched(KERNVET_SHAPE, const T* alpha, const T* const a[], int lda,             \
                                              const T* const b[], int ldb, const T* beta, T* const c[], int ldc,      \
                                              int batches) {                                                          \
    KERNVET_PRODUCT(type, type, type, 0, 0, 0, true, batches, type);                                                  \
  }
KERNVET_GEMMS(cublasSgemm, float, CUDA_R_32F)
KERNVET_GEMMS(cublasDgemm, double, CUDA_R_64F)
KERNVET_GEMMS(cublasHgemm, __half, CUDA_R_16F)

KERNVET_INLINE cublasStatus_t cublasGemmEx(KERNVET_SHAPE, const void* alpha, const void* a, cudaDataType type_a,
                                           int lda, const void* b, cudaDataType type_b, int ldb, const void* beta,
                                           void* c, cudaDataType type_c, int ldc, kernvet::blas::Compute compute,
                                           cublasGemmAlgo_t) {
  KERNVET_PRODUCT(type_a, type_b, type_c, 0, 0, 0, false, 1, compute);
}

KERNVET_INLINE cublasStatus_t cublasSgemmEx(KERNVET_SHAPE, const float* alpha, const void* a, cudaDataType type_a,
                                            int lda, const void* b, cudaDataType type_b, int ldb, const float* beta,
                                            void* c, cudaDataType type_c, int ldc) {
  KERNVET_PRODUCT(type_a, type_b, type_c, 0, 0, 0, false, 1, CUDA_R_32F);
}

KERNVET_INLINE cublasStatus_t cublasGemmStridedBatchedEx(KERNVET_SHAPE, const void* alpha, const void* a,
                                                         cudaDataType type_a, int lda, long long stride_a,
                                                         const void* b, cudaDataType type_b, int ldb,
                                                         long long stride_b, const void* beta, void* c,
                                                         cudaDataType type_c, int ldc, long long stride_c, int batches,
                                                         kernvet::blas::Compute compute, cublasGemmAlgo_t) {
  KERNVET_PRODUCT(type_a, type_b, type_c, stride_a, stride_b, stride_c, false, batches, compute);
}

// A vector with an increment is a transposed matrix of one row.
KERNVET_INLINE cublasStatus_t cublasSgemv(cublasHandle_t handle, cublasOperation_t operation, int rows, int columns,
                                          const float* alpha, const float* a, int lda, const float* x, int step_x,
                                          const float* beta, float* y, int step_y) {
  using kernvet::blas::matrix;
  if (step_x < 0 || step_y < 0) kernvet::not_emulated("a negative increment");
  int m = operation == CUBLAS_OP_N ? rows : columns, k = operation == CUBLAS_OP_N ? columns : rows;
  return kernvet::blas::product(__func__, handle, m, 1, k, alpha, matrix(a, CUDA_R_32F, lda, operation, 0, false),
                                matrix(x, CUDA_R_32F, step_x, CUBLAS_OP_T, 0, false), beta,
                                matrix(y, CUDA_R_32F, step_y, CUBLAS_OP_T, 0, false), 1, CUDA_R_32F);
}

KERNVET_INLINE cublasStatus_t cublasSger(cublasHandle_t handle, int m, int n, const float* alpha, const float* x,
                                         int step_x, const float* y, int step_y, float* a, int lda) {
  using kernvet::blas::matrix;
  if (step_x < 0 || step_y < 0) kernvet::not_emulated("a negative increment");
  float one = 1;
  return kernvet::blas::product(__func__, handle, m, n, 1, alpha, matrix(x, CUDA_R_32F, step_x, CUBLAS_OP_T, 0, false),
                                matrix(y, CUDA_R_32F, step_y, CUBLAS_OP_N, 0, false), &one,
                                matrix(a, CUDA_R_32F, lda, CUBLAS_OP_N, 0, false), 1, CUDA_R_32F);
}
