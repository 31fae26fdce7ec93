// The 16-bit formats, and cuBLAS's matrix product.
#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime.h"

namespace kernvet {
namespace {

constexpr double PRODUCTS_PER_TICK = 8;

size_t size_of(Format format) { return format == Format::Double ? 8 : format == Format::Float ? 4 : 2; }

double rounded(double magnitude, Rounding rounding, bool is_negative) {
  if (rounding == Rounding::Nearest) return magnitude + 0x1p52 - 0x1p52;
  bool away = rounding == (is_negative ? Rounding::Down : Rounding::Up);
  return away ? std::ceil(magnitude) : std::floor(magnitude);
}

double load(const char* base, int64_t index, Format format) {
  if (format == Format::Float) return ((const float*)base)[index];
  return format == Format::Double ? ((const double*)base)[index] : widen(((const uint16_t*)base)[index], format);
}

void store(char* base, int64_t index, Format format, double value) {
  if (format == Format::Float) {
    ((float*)base)[index] = value;
  } else if (format == Format::Double) {
    ((double*)base)[index] = value;
  } else {
    ((uint16_t*)base)[index] = narrow(value, format);
  }
}

// One operand, as the product sees it.
struct View {
  Matrix matrix;
  int64_t rows, columns;

  int64_t stored_rows() const { return matrix.is_transposed ? columns : rows; }
  int64_t index(int64_t row, int64_t column) const {
    return matrix.is_transposed ? row * matrix.leading + column : column * matrix.leading + row;
  }
  char* base(int batch) const {
    return matrix.is_table ? ((char* const*)matrix.data)[batch]
                           : (char*)matrix.data + batch * matrix.stride * int64_t(size_of(matrix.format));
  }
  size_t bytes() const { return rows && columns ? (index(rows - 1, columns - 1) + 1) * size_of(matrix.format) : 0; }

  template <class T>
  std::vector<T> dense(int batch, bool tf32) const {
    std::vector<T> values(rows * columns);
    for (int64_t column = 0; column < columns; column++) {
      for (int64_t row = 0; row < rows; row++) {
        T value = load(base(batch), index(row, column), matrix.format);
        if (tf32) value = std::bit_cast<float>((std::bit_cast<uint32_t>(float(value)) + 0x1000) & ~0x1fffu);
        values[column * rows + row] = value;
      }
    }
    return values;
  }
};

// The sums are made in runs, as a tiled kernel's are, so a long one gathers no more rounding than a GPU's.
template <class T>
[[gnu::optimize("O3")]] void product(double alpha, View a, View b, double beta, View c, int batch, bool tf32) {
  constexpr int64_t RUN = 64;
  std::vector<T> left = a.dense<T>(batch, tf32), right = b.dense<T>(batch, tf32), partial(c.rows);
  std::vector<double> sums(c.rows);
  for (int64_t column = 0, m = c.rows, k = a.columns; column < c.columns; column++) {
    std::fill(sums.begin(), sums.end(), 0);
    for (int64_t start = 0; start < k; start += RUN) {
      T* __restrict run = partial.data();
      std::fill_n(run, m, 0);
      for (int64_t i = start; i < std::min(k, start + RUN); i++) {
        const T *from = &left[i * m], factor = right[column * k + i];
        for (int64_t row = 0; row < m; row++) run[row] += from[row] * factor;
      }
      for (int64_t row = 0; row < m; row++) sums[row] += run[row];
    }
    for (int64_t row = 0; row < m; row++) {
      double old = beta == 0 ? 0 : beta * load(c.base(batch), c.index(row, column), c.matrix.format);
      store(c.base(batch), c.index(row, column), c.matrix.format, alpha * sums[row] + old);
    }
  }
}

}  // namespace

float widen(uint16_t bits, Format format) {
  if (format == Format::BFloat16) return std::bit_cast<float>(uint32_t(bits) << 16);
  uint32_t sign = uint32_t(bits & 0x8000) << 16, rest = uint32_t(bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | rest);
  return std::bit_cast<float>(sign | rest) * 0x1p112f;
}

uint16_t narrow(double value, Format format, Rounding rounding) {
  int digits = format == Format::Half ? 10 : 7, least = format == Format::Half ? -14 : -126;
  int64_t infinity = 0x7fff >> digits << digits;
  uint16_t sign = std::signbit(value) << 15;
  if (std::isnan(value)) return 0x7fff;
  if (std::isinf(value)) return sign | infinity;
  int exponent = std::max(int(std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023, least);
  double scale = std::bit_cast<double>(uint64_t(1023 + digits - exponent) << 52);
  int64_t bits = (int64_t(exponent - least) << digits) + int64_t(rounded(std::abs(value) * scale, rounding, sign));
  bool overflows = rounding == Rounding::Nearest || rounding == (sign ? Rounding::Down : Rounding::Up);
  return sign | std::min(bits, infinity - !overflows);
}

bool gemm(const char* name, int m, int n, int k, double alpha, Matrix a, Matrix b, double beta, Matrix c, int batches,
          bool tf32) {
  View views[] = {{a, m, k}, {b, k, n}, {c, m, n}};
  if (std::min({m, n, k, batches}) < 0) return reject_call(name, "a size is negative", CALLER), false;
  std::vector<Operand> operands;
  for (const View& view : views) {
    if (int64_t least = std::max<int64_t>(1, view.stored_rows()); view.matrix.leading < least) {
      auto why = format("ld%c is %ld, and must be at least %ld", "abc"[&view - views], view.matrix.leading, least);
      return reject_call(name, why, CALLER), false;
    }
    for (int batch = 0; batch < batches && m && n; batch++) {
      operands.push_back({view.base(batch), view.bytes(), &view == &views[2], true});
      if (&view == &views[2] && beta != 0) operands.push_back({view.base(batch), view.bytes(), false, true});
    }
  }
  double ticks = batches * (1.0 * m * n * k / PRODUCTS_PER_TICK + 2.0 * m * k + 2.0 * k * n + 2.0 * m * n);
  perform_at(CALLER, name, std::move(operands), ticks, [&] {
    for (int batch = 0; batch < batches && m && n; batch++) {
      auto of_format = c.format == Format::Double ? product<double> : product<float>;
      of_format(alpha, views[0], views[1], beta, views[2], batch, tf32 && a.format == Format::Float);
    }
  });
  return true;
}

}  // namespace kernvet
