// WMMA. Which lane holds which element is not specified; a 16 x 16 accumulator lies as it does on an A100.
#pragma once

#include <cuda_bf16.h>
#include <kernvet/device.h>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}

inline float __float_to_tf32(float x) { return __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu); }

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  using element_type = T;
  using storage_element_type = std::conditional_t<std::is_same_v<T, precision::tf32>, float, T>;
  static constexpr int __rows = std::is_same_v<Use, matrix_b> ? K : M,
                       __columns = std::is_same_v<Use, matrix_a> ? K : N;
  static constexpr int num_elements = __rows * __columns / 32, num_storage_elements = num_elements;
  static_assert((M == 16 && N == 16 && (K == 16 || K == 8)) || (M * N == 256 && (M == 8 || M == 32) && K == 16) ||
                (M == 8 && N == 8 && K == 4));

  storage_element_type x[num_elements];

  // Where the caller's element lies in the matrix, counted row by row.
  static int __place(int i) {
    int lane = kernvet::lane();
    if (!std::is_same_v<Use, accumulator> || M != 16) return lane * num_elements + i;
    return (lane / 4 + i / 2 % 2 * 8) * 16 + lane % 4 * 2 + i % 2 + i / 4 * 8;
  }

  template <class Pointee, class Move>
  KERNVET_INLINE static void __each(Pointee* matrix, unsigned leading, bool by_rows, Move move) {
    if (uintptr_t(matrix) % 16 || leading * sizeof(Pointee) % 16)
      kernvet::fault("moves a fragment whose rows are misaligned");
    if (kernvet::meet(kernvet::Meeting::Matrix, ~0u, 0) != ~0u)
      kernvet::fault("moves a fragment without its whole warp");
    for (int i = 0; i < num_elements; i++) {
      size_t row = __place(i) / __columns, column = __place(i) % __columns;
      move(i, matrix + (by_rows ? row * leading + column : column * leading + row));
    }
    kernvet::meet(kernvet::Meeting::Matrix, ~0u, 0);
  }

  double __exact(int i) const {
    if constexpr (std::is_same_v<T, precision::tf32>)
      return __uint_as_float(__float_as_uint(x[i]) & ~0x1fffu);
    else if constexpr (std::is_arithmetic_v<T>)
      return x[i];
    else
      return x[i].__exact();
  }

  void __set(int i, double value) {
    if constexpr (std::is_arithmetic_v<storage_element_type>)
      x[i] = value;
    else
      x[i] = T::__of(value);
  }
};

template <class Use, int M, int N, int K, class T, class Layout>
void fill_fragment(fragment<Use, M, N, K, T, Layout>& tile,
                   const typename fragment<Use, M, N, K, T, Layout>::storage_element_type& value) {
  for (auto& element : tile.x) element = value;
}

template <class Use, int M, int N, int K, class T, class Layout>
  requires(!std::is_same_v<Use, accumulator>)
KERNVET_INLINE void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& tile,
                                     const typename fragment<Use, M, N, K, T, Layout>::storage_element_type* matrix,
                                     unsigned leading) {
  tile.__each(matrix, leading, std::is_same_v<Layout, row_major>, [&](int i, auto* element) { tile.x[i] = *element; });
}

template <int M, int N, int K, class T>
KERNVET_INLINE void load_matrix_sync(fragment<accumulator, M, N, K, T>& tile, const std::type_identity_t<T>* matrix,
                                     unsigned leading, layout_t layout) {
  tile.__each(matrix, leading, layout == mem_row_major, [&](int i, const T* element) { tile.x[i] = *element; });
}

template <int M, int N, int K, class T>
KERNVET_INLINE void store_matrix_sync(std::type_identity_t<T>* matrix, const fragment<accumulator, M, N, K, T>& tile,
                                      unsigned leading, layout_t layout) {
  tile.__each(matrix, leading, layout == mem_row_major, [&](int i, T* element) { *element = tile.x[i]; });
}

template <int M, int N, int K, class D, class T, class LayoutA, class LayoutB, class C>
KERNVET_INLINE void mma_sync(fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, T, LayoutA>& a,
                             const fragment<matrix_b, M, N, K, T, LayoutB>& b,
                             const fragment<accumulator, M, N, K, C>& c) {
  double left[M * K / 32], right[K * N / 32], product[M * N / 32];
  int places[M * N / 32];
  for (int i = 0; i < M * K / 32; i++) left[i] = a.__exact(i);
  for (int i = 0; i < K * N / 32; i++) right[i] = b.__exact(i);
  for (int i = 0; i < M * N / 32; i++) places[i] = d.__place(i);
  kernvet::multiply(M, N, K, left, right, places, product);
  for (int i = 0; i < M * N / 32; i++) d.__set(i, product[i] + c.__exact(i));
}

}  // namespace nvcuda::wmma
